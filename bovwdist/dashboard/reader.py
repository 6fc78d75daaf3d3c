"""The dashboard's view of a store. A finished run never changes, so it is read once."""

import contextlib
import threading
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from bovwdist.errors import BovwError, InputError
from bovwdist.model import Model
from bovwdist.serving.originals import read_originals
from bovwdist.store import Store, current, layout, runs
from bovwdist.store.summary import RunSummary

_NEWEST_RUNS = 100


class Missing(InputError):
    """The address names something that the store does not have."""


class Reader:
    def __init__(self, store: Store, plugins: Collection[str]) -> None:
        self.store, self._plugins = store, plugins
        self._finished: dict[str, RunSummary] = {}
        self._model, self._loading = lru_cache(maxsize=2)(self._load), threading.Lock()

    def summaries(self) -> list[RunSummary]:
        found = []
        for run in self.store.run_ids()[:_NEWEST_RUNS]:
            with contextlib.suppress(Missing):
                found.append(self.summary(run))
        return found

    def summary(self, run: str) -> RunSummary:
        if run not in self._finished:
            summary = runs.read_summary(self.store, run) if layout.is_run_id(run) else None
            if summary is None:
                raise Missing(f"This store has no run {run}.")
            if summary["state"] != "finished":
                return summary
            self._finished[run] = summary
        return self._finished[run]

    def model(self, run: str) -> Model:
        with self._loading:
            return self._model(run)

    def _load(self, run: str) -> Model:
        if (summary := self.summary(run))["state"] != "finished":
            raise Missing(f"This run has no results: its state is {summary['state']}.")
        return Model(self.store, summary, self._plugins)

    def image(self, run: str, row: int) -> dict[str, object]:
        """Only what the manifest lists is ever served."""
        collection = self.model(run).catalogue.collection
        if not (0 <= row < len(collection.manifest) and collection.readable[row]):
            raise Missing("This run has no such image.")
        return {"row": row, "path": collection.manifest.paths[row], "label": collection.manifest.label(row)}

    def warm_up(self) -> None:
        """Load the current run's index and kernels before anyone asks for them."""
        with contextlib.suppress(BovwError, OSError):
            model = self.model(current.answering(self.store, None)["run"])
            first_row = int(np.argmax(model.catalogue.vectors.described))
            [content] = read_originals(model.catalogue, [first_row]).contents.values()
            for mode in model.searcher.modes:
                model.search(content, mode=mode)
