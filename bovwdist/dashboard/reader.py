"""The dashboard's view of a store. A finished run never changes, so it is read once; but it may be removed."""

import contextlib
import threading
from collections.abc import Collection, Iterable
from functools import lru_cache

import numpy as np

from bovwdist.errors import BovwError, InputError
from bovwdist.model import Model
from bovwdist.report.pictures import GalleryImage, gallery_image
from bovwdist.serving.originals import read_originals
from bovwdist.store import Store, current, layout, runs
from bovwdist.store.summary import RunSummary

_NEWEST_RUNS = 100


class Missing(InputError):
    """The address names something that the store does not have."""


class Reader:
    """Reads runs for the routes, from any thread. It raises `Missing` for what the store does not have."""

    def __init__(self, store: Store, plugins: Collection[str]) -> None:
        self.store = store
        self._plugins = plugins
        self._finished: dict[str, RunSummary] = {}
        self._cached_model = lru_cache(maxsize=2)(self._load_model)
        self._loading = threading.Lock()  # a page's thumbnails are asked for together, and must share one model

    def summaries(self) -> list[RunSummary]:
        """Return the summaries of the newest runs, the newest first."""
        summaries = []
        for run in self.store.run_ids()[:_NEWEST_RUNS]:
            try:
                summaries.append(self._finished.get(run) or self.summary(run))
            except Missing:  # it has no heartbeat yet, or is being removed
                pass
            except OSError as error:  # of this one file, since the runs could be listed
                summaries.append(runs.blank_summary(run, "damaged") | {"error": str(error)})
        return summaries

    def summary(self, run: str) -> RunSummary:
        """Return a run's summary, in whatever state it is."""
        if run in self._finished and runs.has_result(self.store, run):
            return self._finished[run]
        self._finished.pop(run, None)
        summary = runs.read_summary(self.store, run) if layout.is_run_id(run) else None
        if summary is None:
            raise Missing(f"This store has no run {run}. If it had one, `clean` has removed it.")
        if summary["state"] == "finished":
            self._finished[run] = summary
        return summary

    def model(self, run: str) -> Model:
        """Return a finished run's model."""
        with self._loading:
            return self._cached_model(run)

    def _load_model(self, run: str) -> Model:
        summary = self.summary(run)
        if summary["state"] != "finished":
            raise Missing(f"This run has no results: its state is {summary['state']}.")
        return Model(self.store, summary, self._plugins)

    def image(self, run: str, row: int) -> GalleryImage:
        """Return the path and label of one of a run's images."""
        self._require_image(run, row)
        return gallery_image(self.model(run).catalogue.collection.manifest, row)

    def images(self, run: str, rows: Iterable[int]) -> list[GalleryImage]:
        """Return `image` for each row."""
        return [self.image(run, row) for row in rows]

    def thumbnail(self, run: str, row: int) -> bytes:
        """Return an image's thumbnail, as JPEG."""
        self._require_image(run, row)
        return self.model(run).catalogue.collection.thumbnail(row)

    def _require_image(self, run: str, row: int) -> None:
        """Refuse a row that is no image of the run. Only what the manifest lists is ever served."""
        collection = self.model(run).catalogue.collection
        if not (0 <= row < len(collection.manifest) and collection.readable[row]):
            raise Missing("This run has no such image.")

    def warm_up(self) -> None:
        """Search the current run once in each mode, so that a user's first search finds all that it needs loaded."""
        with contextlib.suppress(BovwError, OSError):
            model = self.model(current.answering(self.store, None)["run"])
            first_row = int(np.argmax(model.catalogue.vectors.described))
            query = read_originals(model.catalogue, [first_row]).contents[first_row]
            for mode in model.searcher.modes:
                model.search(query, mode=mode)
