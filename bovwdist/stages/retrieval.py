"""Scoring the search modes, at a cost that is linear in the collection. A query and its copies are no hits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

import numpy as np

from bovwdist.classify.calibration import probabilities
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.evaluation.ranking import precisions
from bovwdist.retrieval.search import blend_scores, colour_scores
from bovwdist.settings import SearchMode
from bovwdist.stages.collection import Collection
from bovwdist.stages.sample import some_rows
from bovwdist.stages.status import PerShard
from bovwdist.stages.trials import Trial
from bovwdist.stages.vectors import Block, Vectors, colours_of
from bovwdist.store.outputs import Output, Result

RETRIEVAL = Stage("retrieval", 3, "queries")
CUTOFFS = (1, 3, 12)
_MODES = get_args(SearchMode)
_PAIRS, _FEWEST_QUERIES = 10**8, 500  # all images are queries up to 10,000; beyond that, a seeded sample
_PAIRS_PER_TASK, _FEWEST_PER_TASK = 12_500_000, 32
_MOST_IMAGES = 500_000  # that queries are ranked among, which bounds a task's memory
_GALLERY_ROWS = 65_536


@dataclass(frozen=True)
class _Gallery:
    rows: np.ndarray
    labels: np.ndarray
    originals: np.ndarray  # equal for copies
    projected: Sequence[Block]
    colours: Sequence[Block]


def score_retrieval(engine: Engine, collection: Collection, trial: Trial, index: PerShard) -> list[dict[str, Any]]:
    """A hit is relevant if it has the query's label. Modes that use the classifier are asked held-out images only."""
    manifest, labels, described = collection.manifest, trial.data.labels, trial.data.vectors.described
    if len(rows := np.flatnonzero(described & (labels >= 0))) > _MOST_IMAGES:
        rows = some_rows(manifest, described & (labels >= 0), _MOST_IMAGES, trial.data.seed)
        labels = np.where(np.isin(np.arange(len(labels)), rows), labels, -1)
        engine.progress.note(f"Search is scored within a sample of {len(rows):,} images.")
    originals = trial.data.originals
    projected, colours = Vectors(manifest, [index]), colours_of(collection)
    gallery = _Gallery(
        rows, labels[rows], originals[rows], *(own.blocks(rows, _GALLERY_ROWS) for own in (projected, colours))
    )
    picture_labels = np.unique(labels[rows].astype(np.int64) * len(manifest) + originals[rows]) // len(manifest)
    others = np.bincount(picture_labels, minlength=len(manifest.classes))[labels] - described
    queries = np.flatnonzero((labels >= 0) & (others > 0))
    most = max(_FEWEST_QUERIES, _PAIRS // max(len(rows), 1))
    queries = np.sort(queries[np.argsort(trial.data.lot[queries] << np.uint64(32), kind="stable")[:most]])

    step = max(_FEWEST_PER_TASK, _PAIRS_PER_TASK // max(len(rows), 1))
    batches = [queries[start : start + step] for start in range(0, len(queries), step)]
    blend, assessment = trial.variant.search.blend, trial.assessment
    tasks = [Task(_ask, own, labels[own], gallery, assessment, blend, size=len(own)) for own in batches]
    outputs, scores = engine.run(RETRIEVAL, tasks), []
    for mode in _MODES:
        if count := sum(output.info[mode]["queries"] for output in outputs):
            *means, mean = (np.sum([output.info[mode]["sums"] for output in outputs], axis=0) / count).tolist()
            at = dict(zip(map(str, CUTOFFS), means, strict=True))
            scores.append({"mode": mode, "precision_at": at, "map": mean, "queries": count})
    return scores


def _ask(queries: np.ndarray, truth: np.ndarray, gallery: _Gallery, assessment: Output | None, blend: float) -> Result:
    places = np.searchsorted(gallery.rows, queries).clip(max=len(gallery.rows) - 1)
    similarities, beliefs = _similarities(places, gallery), _beliefs(queries, assessment)
    colours = np.concatenate([block.read() for block in gallery.colours]) if beliefs else np.zeros(0)
    sums = {mode: np.zeros(len(CUTOFFS) + 1) for mode in _MODES}
    members_of = cache(lambda label: np.flatnonzero(gallery.labels == label))
    for row, label, place, similarity in zip(queries.tolist(), truth, places, similarities, strict=True):
        if gallery.rows[place] != row:  # no features, so no hits
            continue
        modes = {"similar": similarity}
        if row in beliefs:
            members = members_of(beliefs[row].argmax())
            modes["class-colour"] = np.full(len(similarity), -np.inf, np.float32)
            modes["class-colour"][members] = colour_scores(colours[place], colours[members])
            modes["blend"] = blend_scores(similarity, gallery.labels, beliefs[row], blend)
        is_copy = gallery.originals == gallery.originals[place]
        relevant = members_of(label)[~is_copy[members_of(label)]]
        for mode, scores in modes.items():
            scores[is_copy] = -np.inf
            sums[mode] += precisions(scores, relevant, CUTOFFS)
    counts = {mode: len(queries if mode == "similar" else beliefs) for mode in _MODES}
    return Result(info={mode: {"sums": sums[mode].tolist(), "queries": counts[mode]} for mode in _MODES})


def _similarities(places: np.ndarray, gallery: _Gallery) -> np.ndarray:
    edges = np.cumsum([0, *map(len, gallery.projected)])
    spans = list(zip(gallery.projected, edges, edges[1:], strict=False))
    asked = [(block, places[(places >= start) & (places < end)] - start) for block, start, end in spans]
    queries = np.concatenate([block.read()[own] for block, own in asked if len(own)])
    similarities = np.empty((len(places), edges[-1]), np.float32)
    for block, start, end in spans:
        np.matmul(queries, block.read().T, out=similarities[:, start:end])
    return similarities


def _beliefs(queries: np.ndarray, assessment: Output | None) -> dict[int, np.ndarray]:
    """Class probabilities of the held-out queries, from a classifier that has not seen them."""
    if assessment is None:
        return {}
    tested = assessment.read("rows")
    places = np.flatnonzero(np.isin(tested, queries))
    scores = np.nan_to_num(assessment.read_rows("scores", places), neginf=0)
    return dict(zip(tested[places].tolist(), probabilities(scores, assessment.info["sharpness"]), strict=True))
