"""The compiled steps of dual coordinate descent. The Gram matrix holds int16, in units of 1 / `GRAM_UNIT`."""

from typing import Any, NamedTuple

import numpy as np

from bovwdist.simd import kernel, subroutine

GRAM_UNIT = 32767
_NEWCOMERS = 384  # violators of each sign that are admitted to a class's working set in one round
_LARGEST_WORKING_SET = 2048
_SWEEPS = 60  # over a working set, per round
_STRIP = 1024  # columns of the scores that are brought up to date at once, while they are in cache
_SETTLED, _POSITIVE_VIOLATOR, _NEGATIVE_VIOLATOR, _FREE = range(4)


class Room(NamedTuple):
    """Scratch space. The first three are by image, and the others by member of the working set."""

    states: np.ndarray
    violations: np.ndarray
    members: np.ndarray
    block: np.ndarray  # the members' part of the Gram matrix, with the bias
    is_copied: np.ndarray  # each row of the block
    scores: np.ndarray
    order: np.ndarray

    @classmethod
    def for_images(cls, count: int) -> "Room":
        size = min(count, _LARGEST_WORKING_SET)
        return cls(
            states=np.empty(count, np.uint8),
            violations=np.empty(count, np.float32),
            members=np.empty(count + 1, np.uint32),
            block=np.empty(size * size, np.float32),
            is_copied=np.empty(size, np.bool_),
            scores=np.empty(size, np.float32),
            order=np.empty(size, np.uint32),
        )


@kernel
def improve_class(
    gram: np.ndarray,
    bias: float,
    positive: np.ndarray,
    costs: np.ndarray,
    coefficients: np.ndarray,
    all_scores: np.ndarray,
    tolerance: float,
    seed: int,
    room: Room,
) -> None:
    """Optimise the coefficients of a working set: the worst violators of either sign, and the free support vectors."""
    states, violations, members, block, is_copied, scores, order = room
    if _assess_images(positive, costs, coefficients, all_scores, states, violations) < tolerance:
        return
    size: Any = np.int64(0)  # for a plain 0, Numba would compile `_admit` once more
    for state in range(_POSITIVE_VIOLATOR, _FREE + 1):
        most = _LARGEST_WORKING_SET - size if state == _FREE else _NEWCOMERS
        size += _admit(states, state, violations, most, members[size:])
    for member in range(size):
        order[member] = member
        is_copied[member] = False
        scores[member] = all_scores[members[member]]

    random = np.uint64(seed)
    for _ in range(_SWEEPS):
        worst = 0.0
        for turn in range(size):
            # Fisher and Yates' shuffle, a step at a time, by Knuth's linear congruential generator.
            random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            drawn = turn + np.int64((random >> np.uint64(32)) * np.uint64(size - turn) >> np.uint64(32))
            member = order[drawn]
            order[drawn] = order[turn]
            order[turn] = member

            image = members[member]
            sign = 1.0 if positive[image] else -1.0
            alpha = sign * coefficients[image]
            shortfall = 1 - sign * scores[member]
            if (shortfall <= 0 and alpha <= 0) or (shortfall >= 0 and alpha >= costs[image]):
                continue
            worst = max(worst, abs(shortfall))
            if abs(shortfall) < tolerance / 10:
                continue

            row = block[member * size : (member + 1) * size]
            if not is_copied[member]:  # many members never move, and their rows are never fetched
                is_copied[member] = True
                source = gram[image]
                for other in range(size):
                    row[other] = np.float32(source[members[other]]) * np.float32(1 / GRAM_UNIT) + np.float32(bias)
            target = np.float32(sign * min(max(alpha + shortfall / row[member], 0.0), costs[image]))
            step = target - coefficients[image]
            coefficients[image] = target
            for other in range(size):
                scores[other] += step * row[other]
        if worst < tolerance / 2:
            break


@subroutine
def _assess_images(
    positive: np.ndarray,
    costs: np.ndarray,
    coefficients: np.ndarray,
    scores: np.ndarray,
    states: np.ndarray,
    violations: np.ndarray,
) -> float:
    """Fill in how far each image is from the optimality conditions, and return the worst."""
    worst = np.float32(0)
    for image in range(len(scores)):
        shortfall = np.float32(1) - (scores[image] if positive[image] else -scores[image])
        can_grow = abs(coefficients[image]) < costs[image]
        can_shrink = coefficients[image] != 0
        violates = ((shortfall > 0) & can_grow) | ((shortfall < 0) & can_shrink)
        violations[image] = abs(shortfall) if violates else np.float32(0)
        violator = _POSITIVE_VIOLATOR if positive[image] else _NEGATIVE_VIOLATOR
        states[image] = _FREE if can_grow & can_shrink else violator if violates else _SETTLED
        worst = max(worst, violations[image])
    return float(worst)


@subroutine
def _admit(states: np.ndarray, state: int, violations: np.ndarray, most: int, admitted: np.ndarray) -> int:
    """List up to `most` of the worst images in this state, and return their number."""
    count = 0
    for image in range(len(states)):
        admitted[count] = image
        count += states[image] == state
    if count <= most:
        return count

    # Bisect for the cut: more than `most` lie above `low`, and no more than that above `high`.
    low, high = np.float32(-1), np.float32(0)
    for index in range(count):
        high = max(high, violations[admitted[index]])
    above_high = 0
    for _ in range(16):
        middle = (low + high) / np.float32(2)
        above = 0
        for index in range(count):
            above += violations[admitted[index]] > middle
        if above > most:
            low = middle
        else:
            high, above_high = middle, above

    kept = 0
    places_at_the_cut = most - above_high
    for index in range(count):
        violation = violations[admitted[index]]
        is_at_the_cut = places_at_the_cut > 0 and low < violation <= high
        places_at_the_cut -= is_at_the_cut
        admitted[kept] = admitted[index]
        kept += is_at_the_cut or violation > high
    return kept


@kernel
def add_scores(coefficients: np.ndarray, gram: np.ndarray, bias: float, scores: np.ndarray) -> None:
    """scores += coefficients @ (gram + bias), where most coefficients are zero."""
    for start in range(0, gram.shape[1], _STRIP):
        for image in range(len(gram)):
            row = gram[image][start : start + _STRIP]
            for index in range(len(coefficients)):
                coefficient = coefficients[index, image]
                if coefficient != 0:
                    factor = coefficient * np.float32(1 / GRAM_UNIT)
                    strip = scores[index][start : start + _STRIP]
                    for column in range(len(row)):
                        strip[column] += factor * np.float32(row[column])
    for index in range(len(coefficients)):
        total = 0.0
        for image in range(len(gram)):
            total += coefficients[index, image]
        strip = scores[index]
        for column in range(len(strip)):
            strip[column] += np.float32(bias * total)
