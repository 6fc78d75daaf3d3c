"""The SVM for more images than a Gram matrix holds: passes over the vector shards, in constant memory.

The images are cut into parts. In each pass every part proposes better coefficients for its own images, block by
block. Together the proposals overshoot, so each class takes the share of them that is best for the whole problem.
The optimum is the Gram solver's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bovwdist.artifacts.vectors import Block, Vectors
from bovwdist.classify import kernels, svm
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.store.arrays import pack_ragged
from bovwdist.store.outputs import Output, Result

STREAM = Stage("stream", 4, Step.CLASSIFY, "images")
PASSES = 5
PART_ROWS = 25_000
ROWS_PER_CLASS = 250  # a part may hold this many: parts that each see little of a class need many more passes to agree
_BLOCK_ROWS = 1024
_SETTLED_GAIN = 0.01  # a pass that raises the dual by a larger share of it has not converged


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
    """An output with `weights`, and the `classes` that they score with their `gains`. `labels` go with `rows`."""
    (classes, labels), (kernel, c, _, balanced) = np.unique(labels, return_inverse=True), parameters
    costs, gains = svm.image_costs(labels, c, balanced), svm.class_gains(labels, balanced)
    width = kernels.mapped_width(vectors.width, kernel)
    count = -(-len(rows) // max(PART_ROWS, ROWS_PER_CLASS * len(classes)))
    parts = [
        _Part(vectors.blocks(rows[own], _BLOCK_ROWS), labels[own], costs[own], kernel, width, len(classes), count)
        for own in np.array_split(np.arange(len(rows)), count)
    ]
    proposals: Sequence[Output | None] = [None] * count
    model = None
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
    accepted = model.read("shares") if model else np.zeros(0)
    weights, growth = start.copy(), np.zeros(part.class_count)
    edges, kept = np.cumsum([0, *map(len, part.blocks)]), {}
    for index in np.random.default_rng(seed).permutation(len(part.blocks)):
        span, features = slice(*edges[index : index + 2]), kernels.feature_map(part.blocks[index].read(), part.kernel)
        before = np.zeros((part.class_count, len(features)), np.float32)
        if last:
            [places], [values] = (last.read_ragged(name, np.array([index])) for name in ("places", "values"))
            shares = accepted[places // len(features)]
            before.flat[places] = (1 - shares) * values[:, 0] + shares * values[:, 1]
        after = before.copy()
        svm.improve_on_block(features, part.labels[span], part.costs[span], after, weights, seed, part.part_count)
        growth += (np.abs(after) - np.abs(before)).sum(axis=1)
        places = np.flatnonzero(np.logical_or(before, after))
        kept[index] = places, np.column_stack([before.flat[places], after.flat[places]])
    (places, offsets), (values, _) = map(pack_ragged, zip(*(kept[index] for index in sorted(kept)), strict=True))
    change = weights - start
    change[:, -1] /= part.part_count
    return Result({"places": places, "values": values, "offsets": offsets, "change": change, "growth": growth})


def _settle(proposals: Sequence[Output], model: Output | None, classes: np.ndarray, gains: np.ndarray) -> Result:
    change, growth = (reduce(np.add, (own.read(name) for own in proposals)) for name in ("change", "growth"))
    weights = model.read("weights") if model else np.zeros_like(change)
    shares = svm.best_shares(weights, change, growth)
    gain = svm.dual_gain(weights, change, growth, shares)
    dual = gain + (model.info["dual"] if model else 0)
    arrays = {"classes": classes, "gains": gains, "weights": weights + shares[:, None] * change, "shares": shares}
    return Result(arrays, {"dual": dual, "converged": gain <= _SETTLED_GAIN * dual})
