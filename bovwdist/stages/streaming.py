"""The SVM for more images than a Gram matrix holds: passes over the vector shards, in constant memory.

The images are cut into parts. In each pass every part proposes better coefficients for its own images, block by
block. Together the proposals overshoot, so each class takes the fraction of them that is best for the whole problem.
The optimum is the Gram solver's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bovwdist.artifacts.vectors import Block, Vectors
from bovwdist.classify import svm, svm_kernels
from bovwdist.encoding.levels import cosines, unit_floats
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.simd.product import dot_products, integers_pay
from bovwdist.store.arrays import pack_ragged
from bovwdist.store.outputs import Output, Result

STREAM = Stage("stream", 5, Step.CLASSIFY)
PASSES = 5
PART_ROWS = 25_000
ROWS_PER_CLASS = 250  # a part may hold this many: parts that each see little of a class need many more passes to agree
_BLOCK_ROWS = 1024
_SETTLED_GAIN = 0.01  # a pass that raises the dual by a larger fraction of it has not converged


@dataclass(frozen=True)
class _Part:
    blocks: Sequence[Block]
    labels: np.ndarray
    costs: np.ndarray
    kernel: str
    width: int  # after the kernel's map
    class_count: int
    part_count: int


def fit_streaming(
    engine: Engine, vectors: Vectors, rows: np.ndarray, labels: np.ndarray, parameters: svm.Parameters, seed: int
) -> Output:
    """Fit an SVM by streaming over the shards.

    The output has `weights`, and the `classes` that they score with their `gains`. `labels` go with `rows`.
    """
    kernel = parameters.kernel
    classes, labels = np.unique(labels, return_inverse=True)
    costs = svm.image_costs(labels, parameters.c, parameters.balanced)
    gains = svm.class_gains(labels, parameters.balanced)
    width = svm_kernels.mapped_width(vectors.width, kernel)
    count = -(-len(rows) // max(PART_ROWS, ROWS_PER_CLASS * len(classes)))
    parts = [
        _Part(vectors.blocks(rows[span], _BLOCK_ROWS), labels[span], costs[span], kernel, width, len(classes), count)
        for span in np.array_split(np.arange(len(rows)), count)
    ]
    proposals: Sequence[Output | None] = [None] * count
    model = None
    engine.progress.foresee(STREAM, PASSES * len(rows))
    with engine.progress.timing(STREAM):
        for turn in range(PASSES):
            pairs = zip(parts, proposals, strict=True)
            tasks = [Task(_propose, part, last, model, seed + turn, size=len(part.labels)) for part, last in pairs]
            proposals = engine.run(STREAM, tasks)
            [model] = engine.run(STREAM, [Task(_settle, proposals, model, classes, gains, size=0)])
    assert model
    return model


def _propose(part: _Part, last: Output | None, model: Output | None, seed: int) -> Result:
    """Few coefficients are not zero. Each block keeps their `places`, and their `values` before and after."""
    start = model.read("weights") if model else np.zeros((part.class_count, part.width + 1), np.float32)
    accepted = model.read("fractions") if model else np.zeros(0)
    weights = start.copy()
    growth = np.zeros(part.class_count)  # of the sum of each class's dual variables
    edges = np.cumsum([0, *map(len, part.blocks)])
    places, values = {}, {}
    for index in np.random.default_rng(seed).permutation(len(part.blocks)):
        span = slice(edges[index], edges[index + 1])
        features, gram = _features_and_gram(part.blocks[index], part.kernel)
        before = np.zeros((part.class_count, len(features)), np.float32)
        if last:
            _restore(before, last, index, accepted)
        after = before.copy()
        labels, costs = part.labels[span], part.costs[span]
        svm.improve_on_block(features, gram, labels, costs, after, weights, seed, part.part_count)
        growth += (np.abs(after) - np.abs(before)).sum(axis=1)
        places[index] = np.flatnonzero(np.logical_or(before, after))
        values[index] = np.column_stack([before.flat[places[index]], after.flat[places[index]]])

    all_places, offsets = pack_ragged([places[index] for index in sorted(places)])
    all_values, _ = pack_ragged([values[index] for index in sorted(values)])
    change = weights - start
    change[:, -1] /= part.part_count
    return Result({"places": all_places, "values": all_values, "offsets": offsets, "change": change, "growth": growth})


def _features_and_gram(block: Block, kernel: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a block's features and their Gram matrix.

    The block is read once, and multiplied in its short form where that pays.
    """
    if kernel == "linear" and block.is_short and integers_pay(len(block), len(block)):
        levels = block.read_short()
        return unit_floats(levels), svm.fixed_point(cosines(levels, levels))
    features = svm_kernels.feature_map(block.read(), kernel)
    return features, svm.fixed_point(dot_products(features, features))


def _restore(coefficients: np.ndarray, proposal: Output, block: int, accepted: np.ndarray) -> None:
    """Fill in a block's coefficients: each class has gone the `accepted` fraction of the way that was proposed."""
    [places] = proposal.read_ragged("places", np.array([block]))
    [values] = proposal.read_ragged("values", np.array([block]))
    fractions = accepted[places // coefficients.shape[1]]
    coefficients.flat[places] = (1 - fractions) * values[:, 0] + fractions * values[:, 1]


def _settle(proposals: Sequence[Output], model: Output | None, classes: np.ndarray, gains: np.ndarray) -> Result:
    change = reduce(np.add, (proposal.read("change") for proposal in proposals))
    growth = reduce(np.add, (proposal.read("growth") for proposal in proposals))
    weights = model.read("weights") if model else np.zeros_like(change)
    fractions = svm.best_fractions(weights, change, growth)
    gain = svm.dual_gain(weights, change, growth, fractions)
    dual = gain + (model.info["dual"] if model else 0)
    arrays = {
        "classes": classes,
        "gains": gains,
        "weights": weights + fractions[:, None] * change,
        "fractions": fractions,
    }
    return Result(arrays, {"dual": dual, "converged": gain <= _SETTLED_GAIN * dual})
