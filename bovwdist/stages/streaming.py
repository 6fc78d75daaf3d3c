"""The SVM for more images than a Gram matrix holds: passes over the vector shards, in constant memory.

The images are cut into parts. In each pass every part improves its own coefficients, block by block, as if it
stood for all images, and the parts' weights are then averaged. This is CoCoA+, and has the same optimum.
"""

from collections.abc import Sequence

import numpy as np

from bovwdist.classify import kernels, svm
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.stages.vectors import Block, Vectors
from bovwdist.store.outputs import Output, Result

STREAM = Stage("stream", 1, "images")
PASSES = 5
PART_ROWS = 25_000
_BLOCK_ROWS = 1024


def fit_streaming(
    engine: Engine, vectors: Vectors, rows: np.ndarray, labels: np.ndarray, parameters: svm.Parameters, seed: int
) -> Output:
    """An output with `weights`, and the `classes` that they score with their `gains`. `labels` go with `rows`."""
    (classes, labels), (kernel, c, _, balanced) = np.unique(labels, return_inverse=True), parameters
    costs, known = (
        svm.image_costs(labels, c, balanced),
        {"classes": classes, "gains": svm.class_gains(labels, balanced)},
    )
    parts = np.array_split(np.arange(len(rows)), -(-len(rows) // PART_ROWS))
    data = [(vectors.blocks(rows[own], _BLOCK_ROWS), labels[own], costs[own] * len(parts)) for own in parts]
    states: Sequence[Output | None] = [None] * len(parts)
    model = None
    for turn in range(PASSES):
        tasks = [
            Task(_one_pass, *own, len(classes), kernel, state, model, seed + turn, size=len(own[1]))
            for own, state in zip(data, states, strict=True)
        ]
        states = engine.run(STREAM, tasks)
        [model] = engine.run(STREAM, [Task(_average, states, known, size=0)])
    assert model
    return model


def _one_pass(
    blocks: Sequence[Block],
    labels: np.ndarray,
    costs: np.ndarray,
    class_count: int,
    kernel: str,
    state: Output | None,
    model: Output | None,
    seed: int,
) -> Result:
    coefficients = state.read("coefficients") if state else np.zeros((class_count, len(labels)), np.float32)
    weights = model.read("weights") if model else None
    edges = np.cumsum([0, *map(len, blocks)])
    for index in np.random.default_rng(seed).permutation(len(blocks)):
        span, features = slice(*edges[index : index + 2]), kernels.feature_map(blocks[index].read(), kernel)
        if weights is None:
            weights = np.zeros((class_count, features.shape[1] + 1), np.float32)
        own = np.ascontiguousarray(coefficients[:, span])
        svm.improve_on_block(features, labels[span], costs[span], own, weights, seed)
        coefficients[:, span] = own
    assert weights is not None
    return Result({"coefficients": coefficients, "weights": weights})


def _average(states: Sequence[Output], known: dict[str, np.ndarray]) -> Result:
    total = states[0].read("weights")
    for state in states[1:]:
        total += state.read("weights")
    return Result(known | {"weights": total / np.float32(len(states))})
