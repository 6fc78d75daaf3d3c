"""The Python interface: `run`, `load`, and the fitted model that labels and searches."""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from bovwdist import export, pipeline
from bovwdist.cluster.connect import Placement
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.progress import Progress
from bovwdist.cluster.tasks import Call, Stage
from bovwdist.config import ConfigSource, load_config
from bovwdist.errors import InputError, UnreadableImage
from bovwdist.features.plugins import require_trusted
from bovwdist.retrieval.metrics import require_metric
from bovwdist.stages import queries
from bovwdist.stages.neighbours import Graph, GraphRequest, Measure, build_graphs
from bovwdist.stages.saved import FAILED, Catalogue, Fitted
from bovwdist.stages.scan import Location, list_sources, survey
from bovwdist.stages.searching import Searcher
from bovwdist.stages.vectors import Vectors
from bovwdist.store import Store, files, runs
from bovwdist.store.outputs import DamagedOutput
from bovwdist.store.runs import Summary
from bovwdist.store.sources import File, read_one
from bovwdist.text import natural_key

Value = TypeVar("Value")
Image = Location | bytes | np.ndarray
PREDICT = Stage("predict", 1, "images")
_IN_PROCESS_IMAGES = 200  # fewer are done before a cluster would have started
_IMAGES_PER_CALL = 64
_MOST_NEIGHBOURS = 1000


def run(
    images: Location | Iterable[Location],
    out: Location,
    config: ConfigSource = None,
    *,
    labels: Location | None = None,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    progress: Progress | None = None,
    **placement: Any,
) -> "Model":
    """Train, evaluate and index. `placement` is one of `workers`, `scheduler`, `cluster` and `client`."""
    where, settings, progress = Placement(**placement), load_config(config, overrides), progress or Progress()
    store = Store.at(out)
    found = pipeline.prepare([images] if isinstance(images, str | os.PathLike) else images, settings, labels, progress)
    pipeline.run(store, found, settings, where, progress)
    named = {channel.features.kind for variant in settings.variants for channel in variant.channels.values()}
    return load(store.root, progress.run, plugins=named)


def load(store: Location, run: str | None = None, *, plugins: Collection[str] = ()) -> "Model":
    """The newest finished run of a store or an exported model. `plugins` names extractors that may be imported."""
    opened = Store.open(store)
    return Model(opened, runs.find_summary(opened, run, finished=True), plugins)


class Model:
    def __init__(self, store: Store, summary: Summary, plugins: Collection[str] = ()) -> None:
        self.store, self.summary, self.run, self._plugins = store, summary, summary["run"], plugins
        self.fitted = Fitted.read(store, self.run)

    def __repr__(self) -> str:
        return f"Model({self.store.root!r}, run={self.run!r})"

    @property
    def classes(self) -> list[str]:
        return self.fitted.classifier.classes if self.fitted.classifier else []

    @cached_property
    def catalogue(self) -> Catalogue:
        if self.summary["command"] == "export":
            raise InputError(f"{self.store.root} is an exported model: it can predict, but it holds no images")
        return Catalogue.read(self.store, self.run, self.fitted.variant)

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self._trusted(), self.catalogue)

    def predict(
        self, images: Image | Iterable[Image], *, progress: Progress | None = None, **placement: Any
    ) -> list[dict[str, Any]]:
        """A row for each image in the given files, folders and archives; or for each array or file's bytes."""
        fitted, where = self._trusted(), Placement(**placement)
        if fitted.classifier is None:
            raise InputError(f"run {self.run} has no classifier, since it had fewer than two classes; search works")
        is_one = isinstance(images, str | os.PathLike | bytes) or (isinstance(images, np.ndarray) and images.ndim < 4)
        given: list[Any] = [images] if is_one else list(images)  # type: ignore[arg-type]
        with self._revoking_damage():
            if all(isinstance(image, bytes | np.ndarray) for image in given):
                return queries.predict_contents(given, fitted)
            if any(isinstance(image, bytes | np.ndarray) for image in given):
                raise InputError("give predict either paths, or arrays and bytes, not a mix")
            return self._predict_files([files.absolute(image) for image in given], where, progress or Progress())

    def _predict_files(self, sources: Sequence[str], where: Placement, progress: Progress) -> list[dict[str, Any]]:
        listing = list_sources(sources, self.fitted.variant.limits, progress)
        found: list[File] = sorted(listing.files, key=lambda file: (file.archive, file.offset))
        batches = [found[start : start + _IMAGES_PER_CALL] for start in range(0, len(found), _IMAGES_PER_CALL)]
        calls = [Call(queries.predict_files, batch, self.fitted, size=len(batch)) for batch in batches]
        if where.is_default and len(found) <= _IN_PROCESS_IMAGES:
            parts = [call() for call in calls]
        else:
            with Engine(self.store, where, progress) as engine:
                parts = engine.call(PREDICT, calls)
        rows = [row for part in parts for row in part]
        rows += [queries.prediction(path, FAILED, reason) for path, reason in listing.failed.items()]
        given = {source: index for index, source in enumerate(sources)}
        places = {file.path: given.get(root, len(given)) for root, own in listing.images.items() for file in own}
        places |= given
        return sorted(rows, key=lambda row: (places.get(row["path"], len(given)), natural_key(row["path"])))

    def search(
        self, image: Image, top: int = 12, mode: str | None = None, verify: bool = False
    ) -> list[dict[str, Any]]:
        """The best hits first. An image without features has none."""
        with self._revoking_damage():
            try:
                return self.searcher.search(self.content_of(image), top, mode, verify)
            except UnreadableImage as error:
                name = "the query" if isinstance(image, bytes | np.ndarray) else os.fspath(image)
                raise UnreadableImage(f"{name}: {error}") from None

    def content_of(self, image: Image) -> queries.Content:
        if isinstance(image, bytes | np.ndarray):
            return image
        return read_one(files.absolute(image), self.fitted.variant.limits)

    def neighbors(
        self,
        k: int = 10,
        metric: str | None = None,
        normalize: bool | None = None,
        *,
        progress: Progress | None = None,
        **placement: Any,
    ) -> Iterator[tuple[str, str, int, float]]:
        """The exact k-NN graph, as (path, neighbor, rank, distance). It is kept in the store."""
        variant = self.fitted.variant
        require_metric(metric := metric or variant.knn.metric)
        variant.require_suited_metric(metric)
        measure = Measure.of(metric, variant.knn.normalize if normalize is None else normalize)
        graph = self._graph("neighbors", self.catalogue.vectors, measure, k, Placement(**placement), progress)
        return self._guarded(export.graph_rows(graph, self.catalogue.collection.manifest))

    def duplicates(self, *, progress: Progress | None = None, **placement: Any) -> list[list[str]]:
        """Groups of paths that are copies of one picture."""
        from bovwdist.stages.duplicates import find_duplicates

        collection, vectors = self.catalogue.collection, self.catalogue.vectors
        groups = self._compute(
            "duplicates", lambda e: find_duplicates(e, collection, vectors.described), Placement(**placement), progress
        )
        paths = list(collection.manifest.paths)
        groups = sorted(
            (sorted(group, key=lambda row: natural_key(paths[row])) for group in groups),
            key=lambda group: natural_key(paths[group[0]]),
        )
        self.store.write_json(f"runs/{self.run}/duplicates.json", groups)
        return [[paths[row] for row in group] for group in groups]

    def known_duplicates(self) -> list[list[int]] | None:
        """Groups of rows, if `duplicates` has been run."""
        [saved] = files.read_many([f"{self.store.root}/runs/{self.run}/duplicates.json"])
        return json.loads(saved) if saved else None

    def update(
        self,
        images: Location | Iterable[Location] = (),
        *,
        labels: Location | None = None,
        progress: Progress | None = None,
        **placement: Any,
    ) -> "Model":
        """Take in added, changed, renamed and removed images, as a new run with the same model."""
        fitted, before, progress = self._trusted(), self.catalogue, progress or Progress()
        where = Placement(**placement)
        sources = [images] if isinstance(images, str | os.PathLike) else list(images) or before.sources
        found = survey(sources, labels or before.labels, fitted.variant.limits, progress)
        pipeline.update(self.store, found, self.summary, fitted, before, where, progress)
        return load(self.store.root, progress.run, plugins=self._plugins)

    def export(
        self, vectors: Location | None = None, table: Location | None = None, model: Location | None = None
    ) -> None:
        with self._revoking_damage():
            if vectors:
                export.write_vectors(os.fspath(vectors), self.catalogue)
            if table:
                export.write_table(os.fspath(table), ("path", "label", "status"), export.table_rows(self.catalogue))
            if model:
                export.write_model(os.fspath(model), self.fitted, self.summary)

    def export_pairs(
        self, pairs: Location, k: int = 10, *, progress: Progress | None = None, **placement: Any
    ) -> tuple[str, list[str]]:
        """Each image with its `k` most similar, for COLMAP and hloc. Returns the image root, and the paths left out."""
        projected = Vectors(self.catalogue.collection.manifest, [self.catalogue.index.shards])
        graph = self._graph("pairs", projected, Measure.of("cosine", False), k, Placement(**placement), progress)
        with self._revoking_damage():
            return export.write_pairs(os.fspath(pairs), graph, self.catalogue)

    def _graph(
        self, purpose: str, vectors: Vectors, measure: Measure, k: int, where: Placement, progress: Progress | None
    ) -> Graph:
        if not 1 <= k <= _MOST_NEIGHBOURS:
            raise InputError(f"k must be from 1 to {_MOST_NEIGHBOURS:,}, not {k}")

        def build(engine: Engine) -> Graph:
            rows = np.flatnonzero(self.catalogue.vectors.described)
            return build_graphs(engine, [GraphRequest(vectors, rows, [measure], k)])[0][measure]

        return self._compute(f"{purpose}-{measure.metric}-{measure.normalize:d}-{k}", build, where, progress)

    def _compute(
        self, purpose: str, work: Callable[[Engine], Value], where: Placement, progress: Progress | None
    ) -> Value:
        with threadpool_limits(1), Engine(self.store, where, progress or Progress()) as engine:
            result = engine.repairing(lambda: work(engine))
            runs.record_use(self.store, self.run, purpose, engine.used)
            return result

    def _trusted(self) -> Fitted:
        for channel in self.fitted.variant.channels.values():
            require_trusted(channel.features, self._plugins)
        return self.fitted

    def _guarded(self, rows: Iterator[Value]) -> Iterator[Value]:
        with self._revoking_damage():
            yield from rows

    @contextlib.contextmanager
    def _revoking_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedOutput as damage:
            with contextlib.suppress(OSError):  # a reader may have no right to write
                self.store.revoke(damage.output)
            raise
