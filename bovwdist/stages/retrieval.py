"""Scoring the search modes, at a cost that is linear in the collection. No image of a query's group is a hit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.holdout import NO_CONTENTS
from bovwdist.artifacts.inverted_file import InvertedFile, held_finder
from bovwdist.artifacts.model import FittedModel
from bovwdist.artifacts.split import Representation
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.vectors import Block, Vectors, colours_of
from bovwdist.batches import batched
from bovwdist.classify.calibration import probabilities
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.evaluation.ranking import precisions
from bovwdist.evaluation.splits import content_keys
from bovwdist.retrieval.modes.base import Gallery, Query, Scored, SearchMode
from bovwdist.retrieval.modes.objects import ObjectSearch
from bovwdist.retrieval.objects.keypoints import Keypoints, of_query
from bovwdist.stages.reading import ShardReader
from bovwdist.stages.sampling import draw_distinct_rows
from bovwdist.stages.selection import Selection
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result
from bovwdist.store.summary import RetrievalRow

RETRIEVAL = Stage("retrieval", 3, Step.INDEX, "queries")
CUTOFFS = (1, 3, 12)
_PAIRS, _FEWEST_QUERIES = 10**8, 500  # all images are queries up to 10,000; beyond that, a seeded sample
_PAIRS_PER_TASK, _FEWEST_PER_TASK = 12_500_000, 32
_MOST_IMAGES = 500_000  # that queries are ranked among, which bounds a task's memory
_BLOCK_ROWS = 65_536
OBJECT_QUERIES = 200  # each takes as long as indexing five images does
_MOST_SCORED_ENTRIES = 40_000_000


@dataclass(frozen=True)
class _Searched:
    """The images that queries are ranked among. A place is an index into these arrays."""

    rows: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    projected: Sequence[Block]
    colours: Sequence[Block]

    def gallery(self) -> Gallery:
        return Gallery(lambda: self.labels, lambda: np.concatenate([block.read() for block in self.colours]))

    def similarities(self, places: np.ndarray) -> np.ndarray:
        """Return the similarities as (places, images), for ascending places. One block is held at a time."""
        edges = np.cumsum([0, *map(len, self.projected)])
        spans = list(zip(self.projected, edges, edges[1:], strict=False))
        within = [(block, places[(places >= start) & (places < end)] - start) for block, start, end in spans]
        queries = np.concatenate([block.read()[positions] for block, positions in within if len(positions)])
        similarities = np.empty((len(places), edges[-1]), np.float32)
        for block, start, end in spans:
            np.matmul(queries, block.read().T, out=similarities[:, start:end])
        return similarities


@dataclass(frozen=True)
class _ObjectQueries:
    """A query of object search has more keypoints than the stored ones, so these are read as `search` reads them."""

    images: Shard
    max_side: int
    mode: ObjectSearch
    inverted_file: InvertedFile

    def keypoints(self) -> dict[int, Keypoints]:
        images = ShardReader(self.images).pixels([self.max_side])
        return {index: of_query(by_side[self.max_side], self.mode.max_points) for index, by_side in images}


def score_retrieval(
    engine: Engine,
    collection: Collection,
    selection: Selection,
    model: FittedModel,
    projected: PerShard,
    inverted_file: InvertedFile | None,
) -> list[RetrievalRow]:
    """Score each search mode.

    A hit is relevant if it has the query's label. Modes that use the classifier are asked held-out images only.
    """
    manifest, data, variant = collection.manifest, selection.saved.data, model.variant
    rows, labels = np.flatnonzero(data.usable), data.split.labels
    if len(rows) > _MOST_IMAGES:
        rows = draw_distinct_rows(manifest, data.usable, _MOST_IMAGES, data.split.seed)
        labels = np.where(np.isin(np.arange(len(labels)), rows), labels, -1)
        engine.progress.note(f"Search is scored within a sample of {len(rows):,} images.")
    searched = _Searched(
        rows,
        labels[rows],
        data.split.groups[rows],
        Vectors(manifest, [projected]).blocks(rows, _BLOCK_ROWS),
        colours_of(collection).blocks(rows, _BLOCK_ROWS),
    )
    queries = _query_rows(data, np.where(_may_be_asked(data, model), labels, -1), searched)
    batch_size = max(_FEWEST_PER_TASK, _PAIRS_PER_TASK // max(len(rows), 1))
    by_vector = [mode for mode in variant.search_modes.values() if mode is not variant.object_search]
    tasks = [
        Task(_ask, batch, searched, selection.details, by_vector, None, size=len(batch))
        for batch in batched(np.sort(queries), batch_size)
    ]
    if inverted_file and inverted_file.entry_count > _MOST_SCORED_ENTRIES:
        engine.progress.note("Object search is not scored, since every worker would have to hold its index.")
    elif inverted_file and variant.object_search:
        for batch in batched(np.sort(queries[:OBJECT_QUERIES]), _FEWEST_PER_TASK):
            images = _ObjectQueries(
                collection.as_shard(batch), variant.images.max_side, variant.object_search, inverted_file
            )
            tasks.append(Task(_ask, batch, searched, None, [images.mode], images, size=len(batch)))
    outputs = engine.run(RETRIEVAL, tasks)

    table: list[RetrievalRow] = []
    for mode in variant.search_modes.values():
        parts = [output.info[mode.kind] for output in outputs if mode.kind in output.info]
        if count := sum(part["queries"] for part in parts):
            table.append(mean_row(mode.kind, [part["sums"] for part in parts], count))
    return table


def mean_row(mode: str, sums: Sequence[ArrayLike], queries: int) -> RetrievalRow:
    """Average the sums of some queries' `precisions` over all the queries. The others have found nothing."""
    *at_cutoffs, mean_average_precision = (np.array(sums).sum(axis=0) / queries).tolist()
    precision_at = dict(zip(map(str, CUTOFFS), at_cutoffs, strict=True))
    return {"mode": mode, "precision_at": precision_at, "map": mean_average_precision, "queries": queries}


def _may_be_asked(data: Representation, model: FittedModel) -> np.ndarray:
    """Return a mask without the anchors of smoothing and their copies, which would flatter it as queries.

    No blank image is an anchor. So those are thinned at the same rate, or they could make up most of the queries.
    """
    anchors = model.smoothing.read("contents") if model.smoothing else NO_CONTENTS
    copies, described = data.split.grouping.copies, data.vectors.described
    is_free = ~np.isin(copies, copies[np.isin(content_keys(data.vectors.manifest.ids), anchors)])
    blank = np.flatnonzero(~described & (data.split.labels >= 0))
    kept = np.linspace(0, len(blank), round(len(blank) * is_free[described].mean()), endpoint=False, dtype=int)
    is_free[np.delete(blank, kept)] = False
    return is_free


def _query_rows(data: Representation, labels: np.ndarray, searched: _Searched) -> np.ndarray:
    """Labelled images whose class has another group to find, in random order. One without features finds nothing."""
    manifest = data.vectors.manifest
    labels_of_groups, _ = np.unique([searched.labels, searched.groups], axis=1)
    groups_in_class = np.bincount(labels_of_groups, minlength=len(manifest.classes))
    other_groups = groups_in_class[labels] - data.vectors.described
    eligible = np.flatnonzero((labels >= 0) & (other_groups > 0))

    most = max(_FEWEST_QUERIES, _PAIRS // max(len(searched.rows), 1))
    draw = data.split.split_hash[eligible] << np.uint64(32)  # its high bits have decided the split
    return eligible[np.argsort(draw, kind="stable")[:most]]


def _ask(
    queries: np.ndarray,
    searched: _Searched,
    assessment: Output | None,
    modes: Sequence[SearchMode],
    objects: _ObjectQueries | None,
) -> Result:
    """Ask the queries in each mode. The result has how many each was asked, and the sums of their `precisions`."""
    gallery, every_place = searched.gallery(), np.arange(len(searched.rows))
    held_out = _held_out_probabilities(queries, assessment)
    places = np.searchsorted(searched.rows, queries).clip(max=len(searched.rows) - 1)
    sums = {mode.kind: np.zeros(len(CUTOFFS) + 1) for mode in modes}

    keypoints = objects.keypoints() if objects else {}
    all_similarities = searched.similarities(places)
    for index, (row, place, similarities) in enumerate(zip(queries.tolist(), places, all_similarities, strict=True)):
        if searched.rows[place] != row:  # it has no features, and so no hits
            continue
        is_related = searched.groups == searched.groups[place]
        query = Query(
            similarities=partial(Scored, every_place, similarities),
            probabilities=partial(held_out.__getitem__, row),
            colours=partial(lambda place: gallery.colours[place], place),
            objects=partial(_evidence, objects, keypoints.get(index), searched.rows, is_related),
        )
        classmates = gallery.members_of(searched.labels[place])
        relevant = classmates[~is_related[classmates]]
        for mode in modes:
            if row in held_out or not mode.needs_classifier:
                hits = mode.score(query, gallery)
                scores = np.full(len(every_place), -np.inf, np.float32)
                scores[hits.rows] = hits.scores
                scores[is_related] = -np.inf
                sums[mode.kind] += precisions(scores, relevant, CUTOFFS)

    asked = {mode.kind: len(held_out if mode.needs_classifier else queries) for mode in modes}
    return Result(info={name: {"sums": sums[name].tolist(), "queries": asked[name]} for name in sums})


def _evidence(
    objects: _ObjectQueries | None, keypoints: Keypoints | None, rows: np.ndarray, is_related: np.ndarray
) -> np.ndarray:
    """Return object search's evidence for each of the searched `rows`.

    A query whose file has gone since it was encoded has no keypoints.
    """
    assert objects
    if keypoints is None:
        return np.zeros(len(rows), np.float32)
    allowed = np.zeros(objects.inverted_file.row_count, bool)
    allowed[rows[~is_related]] = True
    return held_finder(objects.inverted_file).find(keypoints, allowed, objects.mode.expansions).scores[rows]


def _held_out_probabilities(queries: np.ndarray, assessment: Output | None) -> dict[int, np.ndarray]:
    """Return by row the class probabilities of the held-out queries, from a classifier that has not seen them."""
    if assessment is None:
        return {}
    tested = assessment.read("rows")
    positions = np.flatnonzero(np.isin(tested, queries))
    scores = np.nan_to_num(assessment.read_rows("scores", positions), neginf=0)
    return dict(
        zip(tested[positions].tolist(), probabilities(scores, assessment.info["inverse_temperature"]), strict=True)
    )
