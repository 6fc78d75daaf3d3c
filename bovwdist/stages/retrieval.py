"""Scoring the search modes, at a cost that is linear in the collection. A query and its copies are no hits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.split import Representation
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.vectors import Block, Vectors, colours_of
from bovwdist.classify.calibration import probabilities
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.evaluation.ranking import precisions
from bovwdist.retrieval.modes.base import Gallery, Query, Scored, SearchMode
from bovwdist.stages.sampling import some_rows
from bovwdist.stages.selection import Selection
from bovwdist.store.outputs import Output, Result
from bovwdist.store.summary import RetrievalRow

RETRIEVAL = Stage("retrieval", 3, Step.INDEX, "queries")
CUTOFFS = (1, 3, 12)
_PAIRS, _FEWEST_QUERIES = 10**8, 500  # all images are queries up to 10,000; beyond that, a seeded sample
_PAIRS_PER_TASK, _FEWEST_PER_TASK = 12_500_000, 32
_MOST_IMAGES = 500_000  # that queries are ranked among, which bounds a task's memory
_BLOCK_ROWS = 65_536


@dataclass(frozen=True)
class _Searched:
    """The images that queries are ranked among. A place is an index into these arrays."""

    rows: np.ndarray
    labels: np.ndarray
    originals: np.ndarray  # equal for copies
    projected: Sequence[Block]
    colours: Sequence[Block]

    def gallery(self) -> Gallery:
        return Gallery(lambda: self.labels, lambda: np.concatenate([block.read() for block in self.colours]))

    def similarities(self, places: np.ndarray) -> np.ndarray:
        """(places, images), for ascending places. One block is held at a time."""
        edges = np.cumsum([0, *map(len, self.projected)])
        spans = list(zip(self.projected, edges, edges[1:], strict=False))
        within = [(block, places[(places >= start) & (places < end)] - start) for block, start, end in spans]
        queries = np.concatenate([block.read()[positions] for block, positions in within if len(positions)])
        similarities = np.empty((len(places), edges[-1]), np.float32)
        for block, start, end in spans:
            np.matmul(queries, block.read().T, out=similarities[:, start:end])
        return similarities


def score_retrieval(
    engine: Engine, collection: Collection, selection: Selection, projected: PerShard, modes: Sequence[SearchMode]
) -> list[RetrievalRow]:
    """A hit is relevant if it has the query's label. Modes that use the classifier are asked held-out images only."""
    manifest, data = collection.manifest, selection.saved.data
    rows, labels = np.flatnonzero(data.usable), data.split.labels
    if len(rows) > _MOST_IMAGES:
        rows = some_rows(manifest, data.usable, _MOST_IMAGES, data.split.seed)
        labels = np.where(np.isin(np.arange(len(labels)), rows), labels, -1)
        engine.progress.note(f"Search is scored within a sample of {len(rows):,} images.")
    searched = _Searched(
        rows,
        labels[rows],
        data.split.originals[rows],
        Vectors(manifest, [projected]).blocks(rows, _BLOCK_ROWS),
        colours_of(collection).blocks(rows, _BLOCK_ROWS),
    )
    queries = _query_rows(data, labels, searched)
    batch_size = max(_FEWEST_PER_TASK, _PAIRS_PER_TASK // max(len(rows), 1))
    batches = [queries[start : start + batch_size] for start in range(0, len(queries), batch_size)]
    tasks = [Task(_ask, batch, searched, selection.details, modes, size=len(batch)) for batch in batches]
    outputs = engine.run(RETRIEVAL, tasks)

    table: list[RetrievalRow] = []
    for mode in modes:
        parts = [output.info[mode.kind] for output in outputs]
        if count := sum(part["queries"] for part in parts):
            *at_cutoffs, mean_average_precision = (np.sum([part["sums"] for part in parts], axis=0) / count).tolist()
            precision_at = dict(zip(map(str, CUTOFFS), at_cutoffs, strict=True))
            table.append(
                {"mode": mode.kind, "precision_at": precision_at, "map": mean_average_precision, "queries": count}
            )
    return table


def _query_rows(data: Representation, labels: np.ndarray, searched: _Searched) -> np.ndarray:
    """Labelled images whose class has another picture to find. Those without features count too, and find nothing."""
    manifest = data.vectors.manifest
    labels_of_pictures, _ = np.unique([searched.labels, searched.originals], axis=1)  # copies count once
    pictures_in_class = np.bincount(labels_of_pictures, minlength=len(manifest.classes))
    other_pictures = pictures_in_class[labels] - data.vectors.described
    eligible = np.flatnonzero((labels >= 0) & (other_pictures > 0))

    most = max(_FEWEST_QUERIES, _PAIRS // max(len(searched.rows), 1))
    draw = data.split.split_hash[eligible] << np.uint64(32)  # its high bits have decided the split
    return np.sort(eligible[np.argsort(draw, kind="stable")[:most]])


def _ask(queries: np.ndarray, searched: _Searched, assessment: Output | None, modes: Sequence[SearchMode]) -> Result:
    """For each mode, how many queries it was asked, and the sums of their `precisions`."""
    gallery, every_place = searched.gallery(), np.arange(len(searched.rows))
    held_out = _held_out_probabilities(queries, assessment)
    places = np.searchsorted(searched.rows, queries).clip(max=len(searched.rows) - 1)
    sums = {mode.kind: np.zeros(len(CUTOFFS) + 1) for mode in modes}

    for row, place, similarities in zip(queries.tolist(), places, searched.similarities(places), strict=True):
        if searched.rows[place] != row:  # it has no features, and so no hits
            continue
        query = Query(
            similarities=partial(Scored, every_place, similarities),
            probabilities=partial(held_out.__getitem__, row),
            colours=partial(lambda place: gallery.colours[place], place),
        )
        is_copy = searched.originals == searched.originals[place]
        classmates = gallery.members_of(searched.labels[place])
        relevant = classmates[~is_copy[classmates]]
        for mode in modes:
            if row in held_out or not mode.needs_classifier:
                hits = mode.score(query, gallery)
                scores = np.full(len(every_place), -np.inf, np.float32)
                scores[hits.rows] = hits.scores
                scores[is_copy] = -np.inf
                sums[mode.kind] += precisions(scores, relevant, CUTOFFS)

    asked = {mode.kind: len(held_out if mode.needs_classifier else queries) for mode in modes}
    return Result(info={name: {"sums": sums[name].tolist(), "queries": asked[name]} for name in sums})


def _held_out_probabilities(queries: np.ndarray, assessment: Output | None) -> dict[int, np.ndarray]:
    """By row, for the held-out queries, from a classifier that has not seen them."""
    if assessment is None:
        return {}
    tested = assessment.read("rows")
    positions = np.flatnonzero(np.isin(tested, queries))
    scores = np.nan_to_num(assessment.read_rows("scores", positions), neginf=0)
    return dict(
        zip(tested[positions].tolist(), probabilities(scores, assessment.info["inverse_temperature"]), strict=True)
    )
