"""The Python interface: `run`, `load`, and the fitted model that labels and searches."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar, Unpack

import numpy as np
from threadpoolctl import threadpool_limits

from bovwdist.arguments import Image, checked_box, checked_image, images_in, locations_in
from bovwdist.artifacts.inverted_file import InvertedFile
from bovwdist.artifacts.model import Catalogue
from bovwdist.artifacts.vectors import Vectors
from bovwdist.classifiers.knn import Knn
from bovwdist.config.loading import ConfigSource, load_config
from bovwdist.engine.executor import Engine, Owner
from bovwdist.engine.progress import Progress
from bovwdist.errors import BovwWarning, InputError, OutOfReach, UnreadableImage
from bovwdist.inputs.contents import read_named
from bovwdist.inputs.decoding.pixels import Content
from bovwdist.inputs.survey import LabelRequest, Location
from bovwdist.launch.connect import Placement, PlacementOptions
from bovwdist.pipeline import run as running
from bovwdist.pipeline import update as updating
from bovwdist.pipeline.saved import read_catalogue, read_model
from bovwdist.retrieval.metrics import require_metric
from bovwdist.serving import export
from bovwdist.serving.copies import Copy, KnownCopies, described_copies, record_copies, recorded_copies, search_copies
from bovwdist.serving.destinations import Destination
from bovwdist.serving.hits import Hit
from bovwdist.serving.prediction import predict_sources
from bovwdist.serving.queries import Prediction, predict_contents
from bovwdist.serving.query_files import RunHandle, ask_all, list_queries, name_of
from bovwdist.serving.search_scores import query_precisions, read_truth
from bovwdist.serving.searching import Searcher, SearchOptions
from bovwdist.stages.neighbours import Graph, GraphRequest, Measure, build_graphs
from bovwdist.stages.object_pairs import object_graph
from bovwdist.stages.retrieval import mean_row
from bovwdist.storage import files
from bovwdist.store import Store, current, migration, runs
from bovwdist.store.outputs import DamagedOutput
from bovwdist.store.summary import RetrievalRow, RunSummary
from bovwdist.text import counted, examples

Value = TypeVar("Value")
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
    **placement: Unpack[PlacementOptions],
) -> "Model":
    """Train, evaluate and index. Calling it again resumes, and computes only what has changed.

    Parameters
    ----------
    images : path or URL, or several
        Folders, archives or files. They are only read.
    out : path or URL
        The store, which holds all results.
    config : str, path or dict, default "photos"
        A preset's name, a TOML file, or its tables.
    labels : str or path, optional
        "folder", "prefix", "name", "blocks:N", "cls", "none", or a table. By default the scheme is guessed, where that
        is safe.
    label_column, path_column : str, optional
        The table's columns, if they cannot be told by their headers.
    overrides : dict or list of str
        Settings to change, as ``{"svm.kernel": "linear"}`` or ``["svm.kernel=linear"]``. A list as a value is a sweep.
    progress : Progress, optional
        For the command line, which draws it.
    **placement
        At most one of `workers`, the number to start here; `scheduler`, an address; `cluster`, a cluster file; and
        `client`, a `distributed.Client`. By default this machine gets a worker for each core.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        For a mistake in the call, the config or the input.
    BovwError
        If the work could not be done. What was finished is kept.

    Examples
    --------
    >>> model = bovwdist.run("photos/", out="work/", overrides={"svm.c": [1, 10]})
    >>> model.summary["headline"]["accuracy"]
    """
    where, progress = Placement(**placement), progress or Progress()
    settings = load_config(config, overrides)
    store = Store.at(out)
    label_request = LabelRequest.of(labels, path_column, label_column)
    survey = running.prepare(locations_in(images), settings, label_request, progress)
    running.run(store, survey, settings, where, progress)
    plugins = {kind.kind for variant in settings.variants for kind in variant.kinds}
    return Model(store, runs.read_result(store, progress.run), plugins)


def load(store: Location, run: str | None = None, *, plugins: Iterable[str] = ()) -> "Model":
    """Open a finished run.

    Parameters
    ----------
    store : path or URL
        A store, or an exported model.
    run : str, optional
        A run's id. By default, the current run.
    plugins : list of str
        Plug-ins that the model names, and that may be imported. Installed ones need not be listed.

    Returns
    -------
    Model

    Examples
    --------
    >>> bovwdist.load("work/").predict("new.jpg")
    """
    opened = Store.open(store)
    return Model(opened, current.answering(opened, run), plugins, is_named=run is not None)


class Model:
    """A finished run, which labels and searches. `run` and `load` make one.

    The methods that may need workers take `progress` and `**placement` as `run` does.

    Attributes
    ----------
    run : str
        The run's id.
    summary : RunSummary
        A dictionary of its settings, its scores and what became of each file.
    classes : list of str
        Those that the classifier knows. It is empty if the run had no labels.
    """

    def __init__(self, store: Store, summary: RunSummary, plugins: Iterable[str] = (), is_named: bool = False) -> None:
        self.store, self.summary, self.run = store, summary, summary["run"]
        self._plugins = list(plugins)
        self._is_named = is_named  # the user chose this very run, by its id
        self.fitted = read_model(store, self.run, self._plugins)

    def __repr__(self) -> str:
        return f"Model({self.store.root!r}, run={self.run!r})"

    @property
    def classes(self) -> list[str]:
        """Those that the classifier knows."""
        return self.fitted.classifier.classes if self.fitted.classifier else []

    @cached_property
    def catalogue(self) -> Catalogue:
        """The run's images, their vectors and their index. An exported model has none."""
        return read_catalogue(self.store, self.summary, self.fitted.variant)

    @cached_property
    def searcher(self) -> Searcher:
        """It holds the index once a search has loaded it."""
        self.fitted.variant.require_usable()
        return Searcher(self.fitted, self.catalogue)

    def predict(
        self,
        images: Image | Iterable[Image],
        *,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> list[Prediction]:
        """Label images.

        Parameters
        ----------
        images : one or several
            Either paths and URLs of files, folders and archives; or files' bytes, PIL images and uint8 arrays of shape
            (height, width) or (height, width, 3).

        Returns
        -------
        list of dict
            For each image, its `path`, `label`, `score`, `status`, `runner_up`, `runner_up_score` and `reason`. The
            score is a calibrated probability. An image whose status is not "ok" has no label.

        Examples
        --------
        >>> [(row["path"], row["label"]) for row in model.predict("inbox/")]
        """
        self.fitted.variant.require_usable()
        engine = Engine(self.store, Placement(**placement), progress or Progress())
        if self.fitted.classifier is None:
            raise InputError(f"run {self.run} has no classifier, since it had fewer than two classes; search works")
        given = images_in(images)
        with self._revoking_damage():
            if all(isinstance(image, Content) for image in given):
                return predict_contents(given, self.fitted)
            if any(isinstance(image, Content) for image in given):
                raise InputError("give predict either paths, or images in memory, not a mix")
            return predict_sources(engine, locations_in(given), self.fitted)

    def search(
        self,
        image: Image | Iterable[Image],
        top: int = 12,
        mode: str | None = None,
        verify: bool = False,
        *,
        box: Sequence[int] | None = None,
        label: str | None = None,
        exclude_self: bool = False,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> list[Hit]:
        """Find the run's images that are most like a query, or that hold its object.

        Parameters
        ----------
        image : one query or several
            Paths and URLs of files, folders and archives; or one file's bytes, PIL image or uint8 array.
        top : int
            How many hits for each query.
        mode : {"similar", "class-colour", "blend", "object"}, optional
            By default, the config's.
        verify : bool
            Re-rank by geometrically matched keypoints. This reads the hits' files. Object search has no need of it.
        box : (x, y, width, height), optional
            Search for this part of the query, in pixels of the upright image.
        label : str, optional
            Only images with this label are hits.
        exclude_self : bool
            A query that is one of the run's files is no hit of its own.

        Returns
        -------
        list of dict
            Each query's hits in turn, the best first: `query`, `path`, `label`, `score` and `row`. Verification adds
            `inliers`. Object search adds those and `outline`, which is the query's four corners in the hit's pixels,
            or None. A query without features has no hits.

        Examples
        --------
        >>> model.search("query.jpg", top=5, mode="object", box=(40, 60, 200, 120))[0]["outline"]
        """
        options = SearchOptions(top, mode, verify, checked_box(box), label, exclude_self)
        self.searcher.mode_for(options)
        engine = Engine(self.store, Placement(**placement), progress or Progress())
        with self._revoking_damage():
            if isinstance(image, Content):
                return self._search_one(image, None, options)
            sources = locations_in([checked_image(query) for query in images_in(image)], "several queries")
            queries = list_queries(sources, self.searcher.limits)
            if [query.path for query in queries] == sources[:1]:
                return self._search_one(self.content_of(sources[0]), name_of(queries[0]), options)
            by_query = ask_all(engine, self._handle, self.searcher, queries, partial(Searcher.search, options=options))
        if featureless := [name for name, hits in by_query.items() if not hits]:
            caveat = f"No hits, for lack of features, for {counted(len(featureless), 'query', 'queries')}"
            warnings.warn(f"{caveat}: {examples(featureless)}.", BovwWarning, stacklevel=2)
        return [hit for hits in by_query.values() for hit in hits]

    def evaluate(
        self,
        images: Location | Iterable[Location],
        *,
        truth: Location,
        mode: str | None = None,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> dict[str, list[RetrievalRow]]:
        """Score search on queries whose right hits are known.

        Parameters
        ----------
        images : path or URL, or several
            The queries' files, folders or archives. One that is among the run's files is no hit of its own.
        truth : path or URL
            A table with the columns `query` and `match`, and a row for each right hit.
        mode : str, optional
            By default, the config's.

        Returns
        -------
        dict
            `retrieval`, as in the summary. Queries without a match in the table are not asked.

        Examples
        --------
        >>> model.evaluate("queries/", truth="truth.csv")["retrieval"][0]["map"]
        """
        options = SearchOptions(mode=mode, exclude_self=True)
        kind = self.searcher.mode_for(options).kind
        engine = Engine(self.store, Placement(**placement), progress or Progress())
        queries = list_queries(locations_in(images), self.searcher.limits)
        paths = list(self.catalogue.collection.manifest.paths)
        matches = read_truth(files.absolute(truth), list(map(name_of, queries)), paths)
        asked = [query for query in queries if name_of(query) in matches]
        ask = partial(query_precisions, options=options, truth=matches)
        with self._revoking_damage():
            by_query = ask_all(engine, self._handle, self.searcher, asked, ask)
        return {"retrieval": [mean_row(kind, list(by_query.values()), len(asked))]}

    def content_of(self, image: Image) -> Content:
        """An image in memory as it is, or else the bytes of the file that it names."""
        if isinstance(image, Content):
            return image
        return read_named(files.absolute(checked_image(image)), self.fitted.variant.limits)

    def neighbors(
        self,
        k: int = 10,
        metric: str | None = None,
        normalize: bool | None = None,
        *,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> Iterator[tuple[str, str, int, float]]:
        """Compute the exact k-NN graph of the run's images. It is kept in the store.

        Parameters
        ----------
        k : int
            Neighbours for each image, up to 1,000.
        metric : str, optional
            As for `pairwise_distances`. By default that of the run's k-NN classifier, or else "cosine".
        normalize : bool, optional
            Bring the vectors to unit length first. By default, as the run's k-NN classifier does.

        Returns
        -------
        iterator of (path, neighbor, rank, distance)
            Ranks count from 1.
        """
        variant = self.fitted.variant
        defaults = variant.classifier if isinstance(variant.classifier, Knn) else Knn()
        metric = metric or defaults.metric
        require_metric(metric)
        variant.require_suited_metric(metric)
        measure = Measure.of(metric, defaults.normalize if normalize is None else normalize)
        graph = self._graph("neighbors", self.catalogue.vectors, measure, k, Placement(**placement), progress)
        return self._guarded(export.graph_rows(graph, self.catalogue.collection.manifest))

    def duplicates(
        self,
        against: Location | Iterable[Location] = (),
        *,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> list[list[str]]:
        """As `copies`, with only each one's path."""
        return [[copy["path"] for copy in group] for group in self.copies(against, progress=progress, **placement)]

    def copies(
        self,
        against: Location | Iterable[Location] = (),
        *,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> list[list[Copy]]:
        """Find the run's copies: exact, resized, cropped, turned, mirrored or marked. It reads their files.

        Parameters
        ----------
        against : path or URL, or several
            Other images. Then only the groups that have both some of these and some of the run's are given.

        Returns
        -------
        list of list of dict
            Groups that show one picture, with the best copy first. Each has its `path`, `kind`, `width`, `height`,
            `bytes`, `label`, `split` and `row`.

        Warns
        -----
        BovwWarning
            If some files have changed or gone since the run. They are left out.
        """
        collection, others = self.catalogue.collection, locations_in(against)
        work = partial(search_copies, collection=collection, against=others)
        try:
            found = self._compute("duplicates", work, Placement(**placement), progress)
        except OutOfReach as error:
            advice = f"{self.catalogue.if_moved}. If some were deleted, just update the store"
            raise OutOfReach(f"{error}. {advice}") from error
        groups = described_copies(found, self.catalogue, self.fitted.variant.split.kind == "holdout")
        if not others:
            record_copies(self.store, self.run, found, groups)
        if found.unread:
            paths = [collection.manifest.paths[row] for row in found.unread]
            left_out = f"{counted(len(paths), 'image')}, {examples(paths)}"
            caveat = f"Left out, since it cannot read them as the run saw them: {left_out}. `update` takes in changes."
            warnings.warn(caveat, BovwWarning, stacklevel=2)
        return groups

    def known_duplicates(self) -> KnownCopies | None:
        """What `duplicates` last found, by row. `None` if it has not been called."""
        return recorded_copies(self.store, self.run)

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
        **placement: Unpack[PlacementOptions],
    ) -> "Model":
        """Take in added, changed, renamed and removed images, as a new run with the same model.

        Parameters
        ----------
        images : path or URL, or several
            All the sources, if they are not the run's own.
        add : path or URL, or several
            Sources to join the present ones.
        labels, label_column, path_column : optional
            As for `run`. By default, images are labelled as the run labelled them.
        force : bool
            Remove images even if they are most of them, or their folder cannot be seen.

        Returns
        -------
        Model
            Of the new run. Its summary has the `changes`.

        Examples
        --------
        >>> model = model.update(add="more-photos/")
        """
        label_request = LabelRequest.of(labels, path_column, label_column)
        request = updating.UpdateRequest(locations_in(images), locations_in(add), label_request, force, self._plugins)
        progress = progress or Progress()
        updating.update(self.store, self.summary, self._is_named, request, Placement(**placement), progress)
        return Model(self.store, runs.read_result(self.store, progress.run), self._plugins)

    def export(
        self, vectors: Location | None = None, table: Location | None = None, model: Location | None = None
    ) -> None:
        """Write results for other tools.

        Parameters
        ----------
        vectors : path or URL, optional
            A .npy file of float32, with shape (images, length). An image that is not "ok" has zeros.
        table : path or URL, optional
            A CSV file of each image's path, label and status, in the same order.
        model : path or URL, optional
            A folder for the vocabularies and the classifier, which `load` opens.
        """
        vectors_file, table_file = Destination.each_checked([vectors, table], self.store)
        folder = export.model_folder(os.fspath(model)) if model else None
        with self._revoking_damage():
            if vectors_file:
                export.write_vectors(vectors_file, self.catalogue)
            if table_file:
                export.write_table(table_file, ("path", "label", "status"), export.table_rows(self.catalogue))
            if folder:
                export.export_model(folder, self.fitted, self.summary)

    def export_pairs(
        self, pairs: Location, k: int = 10, *, progress: Progress | None = None, **placement: Unpack[PlacementOptions]
    ) -> tuple[str, list[str]]:
        """Write each image with its most similar ones, as COLMAP and hloc read them: by object search, if it can.

        Parameters
        ----------
        pairs : path or URL
            The text file to write.
        k : int
            Pairs for each image.

        Returns
        -------
        root : str
            The folder that the names in the file are relative to.
        left_out : list of str
            Paths that the format cannot hold, such as those with a space.
        """
        destination = Destination.checked(pairs, self.store)
        where, manifest, index = Placement(**placement), self.catalogue.collection.manifest, self.catalogue.index
        if self.fitted.word_tree:
            _require_neighbour_count(k)
            inverted_file = InvertedFile.of(self.fitted.word_tree, index.postings, manifest)
            work = partial(object_graph, inverted_file=inverted_file, described=self.catalogue.vectors.described, k=k)
            graph = self._compute(f"pairs-object-0-{k}", work, where, progress)
        else:
            graph = self._graph(
                "pairs", Vectors(manifest, [index.shards]), Measure.of("cosine", False), k, where, progress
            )
        with self._revoking_damage():
            return export.write_pairs(destination, graph, self.catalogue)

    @property
    def _handle(self) -> RunHandle:
        return RunHandle(self.store, self.run, tuple(self._plugins))

    def _search_one(self, content: Content, path: str | None, options: SearchOptions) -> list[Hit]:
        try:
            return self.searcher.search(content, path, options)
        except UnreadableImage as error:
            raise UnreadableImage(f"{path or 'the query'}: {error}") from None

    def _graph(
        self, purpose: str, vectors: Vectors, measure: Measure, k: int, where: Placement, progress: Progress | None
    ) -> Graph:
        _require_neighbour_count(k)
        request = GraphRequest(vectors, np.flatnonzero(self.catalogue.vectors.described), [measure], k)
        name = f"{purpose}-{measure.metric}-{measure.normalize:d}-{k}"
        [graphs] = self._compute(name, partial(build_graphs, requests=[request]), where, progress)
        return graphs[measure]

    def _compute(
        self, purpose: str, work: Callable[[Engine], Value], where: Placement, progress: Progress | None
    ) -> Value:
        """Work on a finished run, whose outputs are kept for as long as that run is."""
        migration.make_writable(self.store)
        engine = Engine(self.store, where, progress or Progress(), Owner(self.run, purpose))
        with threadpool_limits(1), engine:
            return engine.complete(lambda: work(engine))

    def _guarded(self, rows: Iterator[Value]) -> Iterator[Value]:
        with self._revoking_damage():
            yield from rows

    @contextlib.contextmanager
    def _revoking_damage(self) -> Iterator[None]:
        """So that the next run computes it again."""
        try:
            yield
        except DamagedOutput as damage:
            with contextlib.suppress(OSError):  # a reader may have no right to write
                self.store.revoke(damage.output)
            raise


def _require_neighbour_count(k: int) -> None:
    if not 1 <= k <= _MOST_NEIGHBOURS:
        raise InputError(f"k must be from 1 to {_MOST_NEIGHBOURS:,}, not {k}")
