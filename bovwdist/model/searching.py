"""What a model finds among its images: hits, neighbours, pairs and copies."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Unpack

import numpy as np

from bovwdist.arguments import Image, checked_box, checked_image, images_in, locations_in
from bovwdist.artifacts.inverted_file import InvertedFile
from bovwdist.artifacts.vectors import Vectors
from bovwdist.classifiers.knn import Knn
from bovwdist.engine.executor import Engine
from bovwdist.engine.progress import Progress
from bovwdist.errors import BovwWarning, InputError, OutOfReach, UnreadableImage
from bovwdist.inputs.decoding.pixels import Content
from bovwdist.inputs.survey import Location
from bovwdist.launch.connect import Placement, PlacementOptions
from bovwdist.model.base import FinishedRun
from bovwdist.retrieval.metrics import require_metric
from bovwdist.serving import export
from bovwdist.serving.arrays import search_vectors_of
from bovwdist.serving.class_scores import Evaluation
from bovwdist.serving.copies import (
    Copy,
    Findings,
    KnownCopies,
    described,
    record_copies,
    recorded_copies,
    search_copies,
)
from bovwdist.serving.destinations import Destination
from bovwdist.serving.hits import Hit
from bovwdist.serving.query_files import RunHandle, ask_all, list_queries, name_of
from bovwdist.serving.search_scores import query_precisions, read_truth
from bovwdist.serving.searching import Searcher, SearchOptions
from bovwdist.stages.neighbours import Graph, GraphRequest, Measure, build_graphs
from bovwdist.stages.object_pairs import object_graph
from bovwdist.stages.retrieval import mean_row
from bovwdist.storage import files
from bovwdist.text import counted, examples

_MOST_NEIGHBOURS = 1000


class Searching(FinishedRun):
    @cached_property
    def searcher(self) -> Searcher:
        """It holds the index once a search has loaded it."""
        self.fitted.variant.require_usable()
        return Searcher(self.fitted, self.catalogue)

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
        related: bool = False,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> list[list[str]]:
        """Return the paths of each group of copies, with the file to keep first.

        With `related`, return the groups that are merely alike, none of which is safe to delete. The other parameters
        are those of `find_duplicates`.
        """
        found = self.find_duplicates(against, progress=progress, **placement)
        return [[copy["path"] for copy in group] for group in (found.related if related else found.copies)]

    def copies(
        self,
        against: Location | Iterable[Location] = (),
        *,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> list[list[Copy]]:
        """Return the `copies` that `find_duplicates` finds, with a dictionary for each member."""
        return self.find_duplicates(against, progress=progress, **placement).copies

    def find_duplicates(
        self,
        against: Location | Iterable[Location] = (),
        *,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> Findings:
        """Find the files that can be deleted without loss, and the images that are merely alike. It reads their files.

        Parameters
        ----------
        against : path or URL, or several
            Other images. Then only the groups that have both some of these and some of the run's are given.

        Returns
        -------
        copies, related : list of list of dict
            A group of copies has the file to keep first. Each member has its `path`, `kind`, `width`, `height`,
            `bytes`, `label`, `split`, `labels_conflict` and `row`.

        Warns
        -----
        BovwWarning
            If some of their files have changed or gone since the run. They are left out.
        """
        collection, others = self.catalogue.collection, locations_in(against)
        work = partial(search_copies, collection=collection, against=others)
        try:
            found = self._compute("duplicates", work, Placement(**placement), progress)
        except OutOfReach as error:
            raise OutOfReach(f"{error}. {self.catalogue.if_moved}") from error
        findings = described(found, self.catalogue, self.holdout)
        if not others:
            record_copies(self.store, self.run, found, findings)
        if found.unread:
            paths = [collection.manifest.paths[row] for row in found.unread]
            left_out = f"{counted(len(paths), 'image')}, {examples(paths)}"
            caveat = f"Left out, since it cannot read them as the run saw them: {left_out}. `update` takes in changes."
            warnings.warn(caveat, BovwWarning, stacklevel=2)
        return findings

    def known_duplicates(self) -> KnownCopies | None:
        """Return what `duplicates` last found, by row, or `None` if it has not been called."""
        return recorded_copies(self.store, self.run)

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
                "pairs", search_vectors_of(self.catalogue), Measure.of("cosine", False), k, where, progress
            )
        with self._revoking_damage():
            return export.write_pairs(destination, graph, self.catalogue)

    def _evaluate_search(self, engine: Engine, sources: list[str], truth: Location, mode: str | None) -> Evaluation:
        options = SearchOptions(mode=mode, exclude_self=True)
        kind = self.searcher.mode_for(options).kind
        queries = list_queries(sources, self.searcher.limits)
        paths = list(self.catalogue.collection.manifest.paths)
        matches = read_truth(files.absolute(truth), list(map(name_of, queries)), paths)
        asked = [query for query in queries if name_of(query) in matches]
        ask = partial(query_precisions, options=options, truth=matches)
        with self._revoking_damage():
            by_query = ask_all(engine, self._handle, self.searcher, asked, ask)
        return {"retrieval": [mean_row(kind, list(by_query.values()), len(asked))]}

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


def _require_neighbour_count(k: int) -> None:
    if not 1 <= k <= _MOST_NEIGHBOURS:
        raise InputError(f"k must be from 1 to {_MOST_NEIGHBOURS:,}, not {k}")
