"""One-vs-rest SVMs with the hinge loss, by dual coordinate descent on one shared Gram matrix.

The bias is a constant feature of 1, so a class scores `coefficients @ (gram + 1)` and its dual has only
box constraints. A coefficient is the dual variable times its image's sign in that class.

Each class is solved by itself, to the same bits whichever others come with it, so classes can be spread over workers.
"""

from typing import NamedTuple

import numpy as np

from bovwdist.classify.descent import GRAM_UNIT, Room, add_scores, improve_class

TOLERANCE = 0.01  # the largest violation of the optimality conditions that is left
_ROUNDS = 200


class Parameters(NamedTuple):
    kernel: str
    c: float
    width: float
    balanced: bool


class Solution(NamedTuple):
    coefficients: np.ndarray  # (classes, images)
    converged: bool


def image_costs(labels: np.ndarray, c: float, balanced: bool) -> np.ndarray:
    """Return the price of each image's margin violation. Balanced, every class weighs the same in total."""
    counts = np.bincount(labels)
    weights = len(labels) / np.count_nonzero(counts) / counts[labels] if balanced else np.ones(len(labels))
    return (c * weights).astype(np.float32)


def class_gains(labels: np.ndarray, balanced: bool) -> np.ndarray:
    """Return for each class that occurs the factor by which `with_class_gains` stretches its scores."""
    counts = np.unique(labels, return_counts=True)[1]
    return (np.sqrt(counts.mean() / counts) if balanced else np.ones(len(counts))).astype(np.float32)


def with_class_gains(scores: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Give small classes a wider margin. `scores` is (images, classes).

    Long vectors separate any training set, and then costs change nothing, while a class of few images still scores
    its new ones low. Stretching scores away from -1 is the same as training with uneven margins.
    """
    return (scores + 1) * gains - 1


def fixed_point(gram: np.ndarray) -> np.ndarray:
    """Kernel values, which lie in [-1, 1], in the 16 bits that they are stored and solved in. `gram` is overwritten.

    That rounds them about as much as their products have, and halves what the solver has to fetch.
    """
    gram *= GRAM_UNIT
    return np.clip(np.rint(gram, out=gram), -GRAM_UNIT, GRAM_UNIT, out=gram).astype(np.int16, order="C")


def floating_point(gram: np.ndarray) -> np.ndarray:
    return gram * np.float32(1 / GRAM_UNIT)


def decision(coefficients: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Return the decision values as (classes, columns), from a Gram matrix in fixed point."""
    scores = np.zeros((len(coefficients), gram.shape[1]), np.float32)
    add_scores(np.ascontiguousarray(coefficients), np.ascontiguousarray(gram), 1.0, scores)
    return scores


def solve(gram: np.ndarray, labels: np.ndarray, classes: np.ndarray, costs: np.ndarray, seed: int) -> Solution:
    """Train each of `classes` against all other labels, on a `fixed_point` matrix."""
    coefficients = np.zeros((len(classes), len(labels)), np.float32)
    problem = _Problem(np.ascontiguousarray(gram), 1.0, labels == classes[:, None], costs, TOLERANCE)
    return Solution(coefficients, _improve(problem, _seeds(seed, classes), coefficients, coefficients.copy()))


def _seeds(seed: int, classes: np.ndarray) -> np.ndarray:
    return seed + 7_919_003 * classes.astype(np.int64)


class _Problem(NamedTuple):
    gram: np.ndarray
    bias: float  # what the constant feature adds to each of its entries
    positive: np.ndarray  # (classes, images)
    costs: np.ndarray
    tolerance: float


def _improve(problem: _Problem, seeds: np.ndarray, coefficients: np.ndarray, scores: np.ndarray) -> bool:
    """Optimise `coefficients` in place, and say whether they converged within the rounds that are allowed.

    `scores` are the current ones, and may include other images' terms.

    Each class solves for a small working set, whose part of the matrix fits in cache. One pass then
    brings all classes' scores up to date, and shows which images were wrongly left out.
    """
    gram, bias, positive, costs, tolerance = problem
    room = Room.for_images(len(costs))
    active = np.arange(len(coefficients))
    for turn in range(_ROUNDS):
        before = coefficients.copy()
        for index in active:
            seed = int(seeds[index]) + 1009 * turn
            improve_class(gram, bias, positive[index], costs, coefficients[index], scores[index], tolerance, seed, room)
        steps = np.subtract(coefficients, before, out=before)
        active = np.flatnonzero(steps.any(axis=1))
        if not len(active):
            return True
        add_scores(steps, gram, bias, scores)
    return False


def improve_on_block(
    features: np.ndarray,
    gram: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    coefficients: np.ndarray,
    weights: np.ndarray,
    seed: int,
    parts: int,
) -> None:
    """One step of the streaming solver: optimise a block's coefficients with all others held still.

    `weights` is (classes, width + 1), the bias last, and stands in for all other images. Both change in place.
    All `parts` of the images push the bias the same way at once, so each counts its own push that many times.
    """
    classes = np.arange(len(weights))
    problem = _Problem(gram, float(parts), labels == classes[:, None], costs, 10 * TOLERANCE)
    scores = np.ascontiguousarray(linear_scores(features, weights).T)
    before = coefficients.copy()
    _improve(problem, _seeds(seed, classes), coefficients, scores)
    change = weights_of(coefficients - before, features)
    change[:, -1] *= parts
    weights += change


def best_fractions(weights: np.ndarray, change: np.ndarray, growth: np.ndarray) -> np.ndarray:
    """For each class, the fraction of a step that raises the dual most: sum |coefficients| - |weights|**2 / 2.

    The whole step adds `change` to the weights and `growth` to that sum. No fraction past 1 keeps the constraints.
    """
    slope, curvature = growth - np.vecdot(weights, change), np.vecdot(change, change)
    return np.clip(slope / np.maximum(curvature, 1e-12), 0, 1).astype(np.float32)


def dual_gain(weights: np.ndarray, change: np.ndarray, growth: np.ndarray, fractions: np.ndarray) -> float:
    """Return how much these fractions of the step raise the dual objectives of all classes together."""
    slope, curvature = growth - np.vecdot(weights, change), np.vecdot(change, change)
    return float(np.sum(fractions * slope - fractions**2 * curvature / 2))


def weights_of(coefficients: np.ndarray, features: np.ndarray) -> np.ndarray:
    return np.hstack([coefficients @ features, coefficients.sum(axis=1, keepdims=True)])


def linear_scores(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the scores of a linear SVM as (images, classes). The last column of the weights is the bias."""
    return features @ weights[:, :-1].T + weights[:, -1]
