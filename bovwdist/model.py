"""The Python interface: `run`, `load`, and the fitted model that labels and searches."""

import contextlib
import io
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from bovwdist import export, pipeline, updating
from bovwdist.cluster.connect import Placement
from bovwdist.cluster.engine import Engine, Owner
from bovwdist.cluster.progress import Progress
from bovwdist.config import ConfigSource, load_config
from bovwdist.destinations import Destination
from bovwdist.errors import BovwWarning, InputError, OutOfReach, UnreadableImage
from bovwdist.features.plugins import require_trusted
from bovwdist.retrieval.metrics import require_metric
from bovwdist.stages import queries
from bovwdist.stages.neighbours import Graph, GraphRequest, Measure, build_graphs
from bovwdist.stages.prediction import predict_sources
from bovwdist.stages.queries import Content
from bovwdist.stages.saved import Catalogue, Fitted
from bovwdist.stages.scan import LabelRequest, Location
from bovwdist.stages.searching import Searcher
from bovwdist.stages.vectors import Vectors
from bovwdist.store import Store, current, files, layout, migration, runs
from bovwdist.store.contents import read_named
from bovwdist.store.outputs import DamagedOutput
from bovwdist.store.runs import Summary
from bovwdist.text import counted, examples, natural_key

if TYPE_CHECKING:
    from bovwdist.stages.duplicates import Duplicates

Value = TypeVar("Value")
Image = Location | Content
_MOST_NEIGHBOURS = 1000


def run(
    images: Location | Iterable[Location],
    out: Location,
    config: ConfigSource = None,
    *,
    labels: Location | None = None,
    label_column: str | None = None,
    path_column: str | None = None,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    progress: Progress | None = None,
    **placement: Any,
) -> "Model":
    """Train, evaluate and index. `placement` is one of `workers`, `scheduler`, `cluster` and `client`."""
    where, settings, progress = Placement(**placement), load_config(config, overrides), progress or Progress()
    store = Store.at(out)
    found = pipeline.prepare(_locations(images), settings, LabelRequest.of(labels, path_column, label_column), progress)
    pipeline.run(store, found, settings, where, progress)
    named = {channel.features.kind for variant in settings.variants for channel in variant.channels.values()}
    return Model(store, runs.read_result(store, progress.run), named)


def load(store: Location, run: str | None = None, *, plugins: Collection[str] = ()) -> "Model":
    """The current run of a store or an exported model. `plugins` names extractors that may be imported."""
    opened = Store.open(store)
    return Model(opened, current.answering(opened, run), plugins, is_named=run is not None)


def _locations(given: Location | Iterable[Location]) -> list[str]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str | Content | io.IOBase)
    locations: list[Any] = list(given) if is_many else [given]  # type: ignore[arg-type]
    for location in locations:
        if not isinstance(location, str | os.PathLike):
            raise InputError(f"images to index are given by their paths, and not as {type(location).__name__}")
    return list(map(files.absolute, locations))


def _each_image(given: Any) -> list[Any]:
    is_stack = isinstance(given, np.ndarray) and (given.ndim == 4 or given.dtype.kind in "OU")
    is_many = isinstance(given, Iterable) and not isinstance(given, str | Content | io.IOBase | Mapping)
    return [_checked(image) for image in (given if is_stack or is_many else [given])]


def _checked(image: Any) -> Any:
    if not isinstance(image, str | os.PathLike | Content):
        kinds = "a path, a file's bytes, a NumPy array or a PIL image"
        raise InputError(f"an image must be {kinds}, not {type(image).__name__}")
    return image


class Model:
    def __init__(self, store: Store, summary: Summary, plugins: Collection[str] = (), is_named: bool = False) -> None:
        self.store, self.summary, self.run, self._plugins = store, summary, summary["run"], plugins
        self._is_named = is_named  # the user chose this very run, by its id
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
        """A row for each image in these files, folders and archives; or for each array, PIL image or bytes."""
        fitted, where = self._trusted(), Placement(**placement)
        if fitted.classifier is None:
            raise InputError(f"run {self.run} has no classifier, since it had fewer than two classes; search works")
        given = _each_image(images)
        with self._revoking_damage():
            if all(isinstance(image, Content) for image in given):
                return queries.predict_contents(given, fitted)
            if any(isinstance(image, Content) for image in given):
                raise InputError("give predict either paths, or images in memory, not a mix")
            return predict_sources(Engine(self.store, where, progress or Progress()), _locations(given), fitted)

    def search(
        self, image: Image, top: int = 12, mode: str | None = None, verify: bool = False
    ) -> list[dict[str, Any]]:
        """The best hits first. An image without features has none."""
        with self._revoking_damage():
            try:
                return self.searcher.search(self.content_of(image), top, mode, verify)
            except UnreadableImage as error:
                name = "the query" if isinstance(image, Content) else os.fspath(image)
                raise UnreadableImage(f"{name}: {error}") from None

    def content_of(self, image: Image) -> Content:
        if isinstance(image, Content):
            return image
        return read_named(files.absolute(_checked(image)), self.fitted.variant.limits)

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

        collection, described = self.catalogue.collection, self.catalogue.vectors.described
        try:
            groups, unread = self._compute(
                "duplicates", lambda e: find_duplicates(e, collection, described), Placement(**placement), progress
            )
        except OutOfReach as error:
            advice = f"{self.catalogue.if_moved}. If some were deleted, just update the store"
            raise OutOfReach(f"{error}. {advice}") from error
        paths = list(collection.manifest.paths)
        groups = [sorted(group, key=lambda row: natural_key(paths[row])) for group in groups]
        groups.sort(key=lambda group: natural_key(paths[group[0]]))
        self.store.write_record(f"runs/{self.run}/{layout.DUPLICATES}", {"groups": groups, "unread": unread})
        if unread:
            left_out = f"{counted(len(unread), 'image')}, {examples([paths[row] for row in unread])}"
            caveat = f"Left out, since it cannot read them as the run saw them: {left_out}. `update` takes in changes."
            warnings.warn(caveat, BovwWarning, stacklevel=2)
        return [[paths[row] for row in group] for group in groups]

    def known_duplicates(self) -> "Duplicates | None":
        """If `duplicates` has been run."""
        from bovwdist.stages.duplicates import Duplicates

        try:
            saved = self.store.read_record(f"runs/{self.run}/{layout.DUPLICATES}")
        except FileNotFoundError:
            return None
        return Duplicates(saved["groups"], saved.get("unread", []))

    def update(
        self,
        images: Location | Iterable[Location] = (),
        *,
        add: Location | Iterable[Location] = (),
        labels: Location | None = None,
        label_column: str | None = None,
        path_column: str | None = None,
        force: bool = False,
        progress: Progress | None = None,
        **placement: Any,
    ) -> "Model":
        """Take in added, changed, renamed and removed images, as a new run with the same model."""
        labelling = LabelRequest.of(labels, path_column, label_column)
        request = updating.Request(_locations(images), _locations(add), labelling, force)
        store, progress = self.store, progress or Progress()
        updating.update(store, self.summary, self._is_named, self._base, request, Placement(**placement), progress)
        return Model(store, runs.read_result(store, progress.run), self._plugins)

    def _base(self, summary: Summary) -> updating.Base:
        model = Model(self.store, summary, self._plugins)
        return updating.Base(summary, model._trusted(), model.catalogue)

    def export(
        self, vectors: Location | None = None, table: Location | None = None, model: Location | None = None
    ) -> None:
        vectors_file, table_file = Destination.each_checked([vectors, table], self.store)
        folder = export.model_folder(os.fspath(model)) if model else None
        with self._revoking_damage():
            if vectors_file:
                export.write_vectors(vectors_file, self.catalogue)
            if table_file:
                export.write_table(table_file, ("path", "label", "status"), export.table_rows(self.catalogue))
            if folder:
                export.write_model(folder, self.fitted, self.summary)

    def export_pairs(
        self, pairs: Location, k: int = 10, *, progress: Progress | None = None, **placement: Any
    ) -> tuple[str, list[str]]:
        """Each image with its `k` most similar, for COLMAP and hloc. Returns the image root, and the paths left out."""
        destination = Destination.checked(pairs, self.store)
        projected = Vectors(self.catalogue.collection.manifest, [self.catalogue.index.shards])
        graph = self._graph("pairs", projected, Measure.of("cosine", False), k, Placement(**placement), progress)
        with self._revoking_damage():
            return export.write_pairs(destination, graph, self.catalogue)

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
        migration.make_writable(self.store)
        engine = Engine(self.store, where, progress or Progress(), Owner(self.run, purpose))
        with threadpool_limits(1), engine:
            return engine.complete(lambda: work(engine))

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
