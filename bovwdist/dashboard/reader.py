"""The dashboard's view of a store. A finished run never changes, so it is read once."""

import contextlib
import threading
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from bovwdist.errors import BovwError, InputError
from bovwdist.model import Model
from bovwdist.store import Store, runs
from bovwdist.store.runs import Summary

_NEWEST_RUNS = 100


class Missing(InputError):
    """The address names something that the store does not have."""


class Reader:
    def __init__(self, store: Store, plugins: Collection[str]) -> None:
        self.store, self._plugins = store, plugins
        self._finished: dict[str, Summary] = {}
        self._model, self._loading = lru_cache(maxsize=2)(self._load), threading.Lock()

    def summaries(self) -> list[Summary]:
        found = []
        for run in runs.run_ids(self.store)[:_NEWEST_RUNS]:
            with contextlib.suppress(Missing):
                found.append(self.summary(run))
        return found

    def summary(self, run: str) -> Summary:
        if run not in self._finished:
            try:
                if not runs.is_run_id(run):
                    raise FileNotFoundError
                summary = runs.read_summary(self.store, run)
            except (FileNotFoundError, ValueError):
                raise Missing(f"This store has no run {run}.") from None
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
        """Load the newest run's index and kernels before anyone asks for them."""
        with contextlib.suppress(BovwError, OSError):
            model = self.model(runs.find_summary(self.store, None, finished=True)["run"])
            content = model.searcher.picture(int(np.argmax(model.catalogue.vectors.described)))
            for mode in model.searcher.modes:
                model.search(content, mode=mode)
