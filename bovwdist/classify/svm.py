"""One-vs-rest SVMs with the hinge loss, by dual coordinate descent on one shared Gram matrix.

The bias is a constant feature of 1, so a class scores `coefficients @ (gram + 1)` and its dual has only
box constraints. A coefficient is the dual variable times its image's sign in that class.
"""

from typing import NamedTuple

import numpy as np

from bovwdist.simd import kernel
from bovwdist.simd.product import dot_products

TOLERANCE = 0.01  # the largest violation of the optimality conditions that is left
_NEWCOMERS = 384  # violators admitted to a class's working set in one round
_LARGEST_WORKING_SET = 2048
_SWEEPS = 60  # over a working set, per round
_ROUNDS = 200
_SPARSE = 0.12  # the share of coefficients that move, below which a sparse product is the faster


class Parameters(NamedTuple):
    kernel: str
    c: float
    width: float
    balanced: bool


class Solution(NamedTuple):
    coefficients: np.ndarray  # (classes, images)
    converged: bool


def image_costs(labels: np.ndarray, c: float, balanced: bool) -> np.ndarray:
    """The price of each image's margin violation. Balanced, every class weighs the same in total."""
    counts = np.bincount(labels)
    shares = len(labels) / np.count_nonzero(counts) / counts[labels] if balanced else np.ones(len(labels))
    return (c * shares).astype(np.float32)


def class_gains(labels: np.ndarray, balanced: bool) -> np.ndarray:
    """For each class that occurs, the factor by which `evened` stretches its scores."""
    counts = np.unique(labels, return_counts=True)[1]
    return (np.sqrt(counts.mean() / counts) if balanced else np.ones(len(counts))).astype(np.float32)


def evened(scores: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Give small classes a wider margin. `scores` is (images, classes).

    Long vectors separate any training set, and then costs change nothing, while a class of few images still scores
    its new ones low. Stretching scores away from -1 is the same as training with uneven margins.
    """
    return (scores + 1) * gains - 1


def decision(coefficients: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """(classes, columns of gram)"""
    return coefficients @ gram + coefficients.sum(axis=1)[:, None]


def solve(gram: np.ndarray, labels: np.ndarray, class_count: int, costs: np.ndarray, seed: int) -> Solution:
    coefficients = np.zeros((class_count, len(labels)), np.float32)
    return Solution(coefficients, improve(gram, labels, costs, coefficients, np.zeros_like(coefficients), seed))


def improve(
    gram: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    coefficients: np.ndarray,
    scores: np.ndarray,
    seed: int,
    tolerance: float = TOLERANCE,
) -> bool:
    """Optimise `coefficients` in place, and say whether they converged within the rounds that are allowed.

    `scores` are the current ones, and may include other images' terms.

    Each class solves for a small working set, whose part of the matrix fits in cache. One product then
    brings all classes' scores up to date, and shows which images were wrongly left out.
    """
    from scipy.sparse import csc_array

    gram, labels = np.ascontiguousarray(gram, np.float32), labels.astype(np.int64)
    active = np.arange(len(coefficients))
    scratch = np.empty(min(len(labels), _LARGEST_WORKING_SET) ** 2, np.float32)
    for turn in range(_ROUNDS):
        before = coefficients[active]
        for label in active:
            stream = (seed + 1009 * turn + 7_919_003 * int(label)) % 2**32
            _improve_class(gram, labels == label, costs, coefficients[label], scores[label], tolerance, stream, scratch)
        steps = coefficients[active] - before
        moved = steps.any(axis=1)
        active, steps = active[moved], steps[moved]
        if not len(active):
            return True
        scores[active] += decision(csc_array(steps) if np.count_nonzero(steps) < _SPARSE * steps.size else steps, gram)
    return False


@kernel
def _improve_class(
    gram: np.ndarray,
    positive: np.ndarray,
    costs: np.ndarray,
    coefficients: np.ndarray,
    scores: np.ndarray,
    tolerance: float,
    seed: int,
    scratch: np.ndarray,
) -> None:
    np.random.seed(seed)
    members = _working_set(positive, costs, coefficients, scores, tolerance)
    size = len(members)
    block, is_copied = scratch[: size * size].reshape(size, size), np.zeros(size, np.bool_)
    own_scores, order = scores[members], np.arange(size)
    for _ in range(_SWEEPS):
        worst = 0.0
        np.random.shuffle(order)
        for member in order:
            image = members[member]
            sign = 1.0 if positive[image] else -1.0
            alpha, shortfall = sign * coefficients[image], 1 - sign * own_scores[member]
            if (shortfall <= 0 and alpha <= 0) or (shortfall >= 0 and alpha >= costs[image]):
                continue
            worst = max(worst, abs(shortfall))
            if abs(shortfall) < tolerance / 10:
                continue
            row = block[member]
            if not is_copied[member]:  # many members never move, and their rows are never fetched
                is_copied[member], source = True, gram[image]
                for other in range(size):
                    row[other] = source[np.uint64(members[other])] + np.float32(1)
            target = np.float32(sign * min(max(alpha + shortfall / row[member], 0.0), costs[image]))
            step, coefficients[image] = target - coefficients[image], target
            for other in range(size):
                own_scores[other] += step * row[other]
        if worst < tolerance / 2:
            break


@kernel
def _working_set(
    positive: np.ndarray, costs: np.ndarray, coefficients: np.ndarray, scores: np.ndarray, tolerance: float
) -> np.ndarray:
    """The worst violators of either sign and the free support vectors; nobody if the class is solved."""
    violations, is_free = np.zeros(len(scores), np.float32), np.zeros(len(scores), np.bool_)
    for image in range(len(scores)):
        shortfall = 1 - scores[image] if positive[image] else 1 + scores[image]
        can_grow, can_shrink = abs(coefficients[image]) < costs[image], coefficients[image] != 0
        is_free[image] = can_grow and can_shrink
        if (shortfall > 0 and can_grow) or (shortfall < 0 and can_shrink):
            violations[image] = abs(shortfall)
    if violations.max() < tolerance:
        return np.zeros(0, np.int64)
    chosen = np.zeros(len(scores), np.bool_)
    for side in (True, False):
        _admit(chosen, np.flatnonzero((positive == side) & ~is_free & (violations > 0)), violations, _NEWCOMERS)
    _admit(chosen, np.flatnonzero(is_free), violations, _LARGEST_WORKING_SET - chosen.sum())
    return np.flatnonzero(chosen)


@kernel
def _admit(chosen: np.ndarray, images: np.ndarray, violations: np.ndarray, room: int) -> None:
    """Mark the `room` worst of `images`, finding the cut by bisection."""
    values, low, high = violations[images], np.float32(-1), np.float32(-1)
    if len(images) > room:
        high = values.max()
        for _ in range(16):
            middle = (low + high) / np.float32(2)
            low, high = (middle, high) if np.count_nonzero(values > middle) > room else (low, middle)
    room -= int(np.count_nonzero(values > high))
    for index in range(len(images)):
        at_the_cut = room > 0 and low < values[index] <= high
        room -= at_the_cut
        chosen[images[index]] |= at_the_cut or values[index] > high


def improve_on_block(
    features: np.ndarray,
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
    scores, before = np.ascontiguousarray(linear_scores(features, weights).T), coefficients.copy()
    improve(dot_products(features, features) + (parts - 1), labels, costs, coefficients, scores, seed, 10 * TOLERANCE)
    change = weights_of(coefficients - before, features)
    change[:, -1] *= parts
    weights += change


def best_shares(weights: np.ndarray, change: np.ndarray, growth: np.ndarray) -> np.ndarray:
    """For each class, the share of a step that raises the dual most: sum |coefficients| - |weights|**2 / 2.

    The whole step adds `change` to the weights and `growth` to that sum. No share past 1 keeps the constraints.
    """
    slope, curvature = growth - np.vecdot(weights, change), np.vecdot(change, change)
    return np.clip(slope / np.maximum(curvature, 1e-12), 0, 1).astype(np.float32)


def dual_gain(weights: np.ndarray, change: np.ndarray, growth: np.ndarray, shares: np.ndarray) -> float:
    """By how much those shares of the step raise the duals of all classes together."""
    slope, curvature = growth - np.vecdot(weights, change), np.vecdot(change, change)
    return float(np.sum(shares * slope - shares**2 * curvature / 2))


def weights_of(coefficients: np.ndarray, features: np.ndarray) -> np.ndarray:
    return np.hstack([coefficients @ features, coefficients.sum(axis=1, keepdims=True)])


def linear_scores(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(images, classes)"""
    return features @ weights[:, :-1].T + weights[:, -1]
