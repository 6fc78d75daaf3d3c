"""SIFT keypoints on our own kernels.

The detector is Lowe's, as OpenCV's is. Only the keypoints that are kept get an orientation and a descriptor, and both
come from 16 x 16 gradients of a resampled patch, whatever the keypoint's size.
"""

import math

import numpy as np

from bovwdist.features.base import to_gray
from bovwdist.features.descriptors import Descriptors
from bovwdist.features.gradients import CLIP, octants
from bovwdist.features.scale_space import SIGMA, STEPS, Octave, octaves
from bovwdist.features.sift import STORED_LENGTH, Sift
from bovwdist.simd import kernel, simd, subroutine
from bovwdist.simd.simd import LANES, load, store

_SIDE = LANES  # of a patch, in gradients
_ANGLE_BINS = 36
_SECOND_PEAK = 0.8  # of the highest, from which a peak gives a keypoint too
_MOST_ANGLES = 3
# A patch's side, in deviations of the keypoint's blur. A descriptor has 4 bins of 3 and half a bin around them.
_ANGLE_EXTENT, _DESCRIPTOR_EXTENT = 9, 15
_CENTRES = (np.arange(_SIDE) + 0.5) / _SIDE - 0.5  # of the gradients, in sides of the patch
_BIN_PLACES = (5 * _CENTRES + 2.5).astype(np.float32)  # among 6 bins, of which the outer two are dropped


def _window(sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * (_CENTRES / sigma) ** 2)
    return np.outer(weights, weights).astype(np.float32).ravel()


_ANGLE_WINDOW, _DESCRIPTOR_WINDOW = _window(1.5 / _ANGLE_EXTENT), _window(6 / _DESCRIPTOR_EXTENT)


class FastSift(Sift):
    kind: str = "fast-sift"

    def compute(self, rgb: np.ndarray) -> Descriptors:
        height, width = rgb.shape[:2]
        found = list(octaves(to_gray(rgb), self.contrast))
        contrasts = np.concatenate([np.zeros(0, np.float32), *(octave.extrema[:, 3] for octave in found)])
        weakest = np.sort(contrasts)[-self.max_points] if 0 < self.max_points < len(contrasts) else 0

        parts = [Descriptors(np.zeros((0, self.width), np.uint8), np.zeros((0, 5), np.float32))]
        for number, octave in enumerate(found):
            rows, frames = _described(octave, weakest)
            frames[:, :3] *= 2**number  # into pixels of the doubled image
            frames[:, :2] = (frames[:, :2] + 0.5) / (2 * width, 2 * height)
            frames[:, 2] /= 2 * width
            parts.append(Descriptors(rows, frames))
        rows, frames = Descriptors.joined(parts)
        strongest_first = np.argsort(-frames[:, 4], kind="stable")[: self.max_points or None]
        return Descriptors(rows[strongest_first], frames[strongest_first, :4])


def _described(octave: Octave, weakest: float) -> Descriptors:
    """Describe an octave's keypoints.

    Their `points` are x, y and sigma in the octave's pixels, then the angle and the contrast.
    """
    extrema = octave.extrema[octave.extrema[:, 3] >= weakest]
    _, first = np.unique(extrema[:, :2].copy().view(np.int64), return_index=True)  # two may have moved to one peak
    extrema = extrema[np.sort(first)]
    rows = np.empty((_MOST_ANGLES * len(extrema), 128), np.uint8)
    frames = np.empty((len(rows), 5), np.float32)
    count = _describe(
        octave.layers, octave.width, extrema, np.zeros((4, 2 * _SIDE * (_SIDE + 1)), np.float32), rows, frames
    )
    return Descriptors(rows[:count], frames[:count])


@kernel
def _describe(
    layers: np.ndarray, width: int, extrema: np.ndarray, scratch: np.ndarray, rows: np.ndarray, frames: np.ndarray
) -> int:
    patch, gradients, by_angle, bins = scratch[0], scratch[1], scratch[2], scratch[3]
    count = 0
    for extremum in extrema:
        x, y = extremum[0], extremum[1]
        layer = layers[int(extremum[2] + 0.5)]
        sigma = SIGMA * 2.0 ** (extremum[2] / STEPS)
        _patch_gradients(layer, width, x, y, sigma * _ANGLE_EXTENT / _SIDE, np.float64(0), patch, gradients)
        highest = _count_angles(gradients, by_angle)
        most = count + _MOST_ANGLES
        for index in range(2, _ANGLE_BINS + 2):
            before, peak, after = by_angle[index - 1], by_angle[index], by_angle[index + 1]
            if count < most and peak > before and peak > after and peak >= _SECOND_PEAK * highest:
                place = index - 2 + (before - after) / (2 * (before - 2 * peak + after))
                angle = place * (2 * math.pi / _ANGLE_BINS)
                _patch_gradients(layer, width, x, y, sigma * _DESCRIPTOR_EXTENT / _SIDE, angle, patch, gradients)
                _pool(gradients, bins, rows[count])
                frame = frames[count]
                frame[0], frame[1], frame[2], frame[3], frame[4] = x, y, sigma, angle, extremum[3]
                count += 1
    return count


@subroutine
def _patch_gradients(
    image: np.ndarray, width: int, x: float, y: float, step: float, angle: float, patch: np.ndarray, out: np.ndarray
) -> None:
    """Resample the turned patch, and write its gradients' magnitudes and then their angles. Edges are repeated."""
    along_x, along_y = np.float32(step * math.cos(angle)), np.float32(step * math.sin(angle))
    last_x, last_y = np.float32(width - 1.001), np.float32(len(image) - 1.001)
    for row in range(_SIDE + 1):
        down = np.float32(row - _SIDE // 2)
        for column in range(_SIDE + 1):
            across = np.float32(column - _SIDE // 2)
            at_x = min(max(x + across * along_x - down * along_y, np.float32(0)), last_x)
            at_y = min(max(y + across * along_y + down * along_x, np.float32(0)), last_y)
            left, top = np.uint32(np.int32(at_x)), np.uint32(np.int32(at_y))
            right, bottom = np.uint32(left + 1), np.uint32(top + 1)
            fraction = at_x - np.float32(np.int32(at_x))
            upper = image[top, left] + fraction * (image[top, right] - image[top, left])
            lower = image[bottom, left] + fraction * (image[bottom, right] - image[bottom, left])
            patch[np.uint64(2 * _SIDE * row + column)] = upper + (at_y - np.float32(np.int32(at_y))) * (lower - upper)
    for row in range(_SIDE):
        at = 2 * _SIDE * row
        falling = load(patch, at + 2 * _SIDE + 1) - load(patch, at)
        rising = load(patch, at + 1) - load(patch, at + 2 * _SIDE)
        dx, dy = falling + rising, falling - rising
        store(out, row * _SIDE, simd.sqrt(dx * dx + dy * dy))
        store(out, (_SIDE + row) * _SIDE, octants(dx, dy))


@subroutine
def _count_angles(gradients: np.ndarray, out: np.ndarray) -> float:
    """Write a smoothed histogram of angles, and return its highest value.

    It starts at `out[2]`, with each end repeated beyond the other.
    """
    counts = out[2 * _ANGLE_BINS :]
    for index in range(_ANGLE_BINS + 1):
        counts[index] = 0
    for index in range(_SIDE * _SIDE):
        nearest = np.uint32(np.int32(gradients[_SIDE * _SIDE + index] * np.float32(_ANGLE_BINS / 8) + np.float32(0.5)))
        counts[nearest] += gradients[index] * _ANGLE_WINDOW[index]
    counts[0] += counts[_ANGLE_BINS]
    highest = np.float32(0)
    for index in range(_ANGLE_BINS + 4):
        total = np.float32(0)
        for tap, weight in enumerate((1, 4, 6, 4, 1)):
            total += np.float32(weight) * counts[np.uint32(index + tap + _ANGLE_BINS - 4) % np.uint32(_ANGLE_BINS)]
        out[index] = total
        highest = max(highest, total)
    return float(highest)


@subroutine
def _pool(gradients: np.ndarray, bins: np.ndarray, out: np.ndarray) -> None:
    """Share each gradient among 2 x 2 x 2 of 6 x 6 x 8 bins. The inner 4 x 4 are normalised, clipped and rounded."""
    for index in range(0, 6 * 6 * 8, LANES):
        store(bins, index, simd.splat(0))
    for row in range(_SIDE):
        y_bin = np.int32(_BIN_PLACES[row])
        y_part = _BIN_PLACES[row] - np.float32(y_bin)
        for column in range(_SIDE):
            x_bin = np.int32(_BIN_PLACES[column])
            x_part = _BIN_PLACES[column] - np.float32(x_bin)
            index = row * _SIDE + column
            angle = gradients[np.uint64(_SIDE * _SIDE + index)]
            magnitude = gradients[np.uint64(index)] * _DESCRIPTOR_WINDOW[np.uint64(index)]
            upper_part = magnitude * (angle - np.float32(np.int32(angle)))
            for turn in range(2):
                value = upper_part if turn else magnitude - upper_part
                at = (y_bin * 6 + x_bin) * 8 + (-(np.int32(angle) + turn) & 7)  # anticlockwise, as in OpenCV
                below = value * y_part
                above = value - below
                bins[np.uint64(at)] += above - above * x_part
                bins[np.uint64(at + 8)] += above * x_part
                bins[np.uint64(at + 48)] += below - below * x_part
                bins[np.uint64(at + 56)] += below * x_part

    kept = bins[6 * 6 * 8 :]
    energy = simd.splat(0)
    for part in range(128 // LANES):
        values = load(bins, (part // 2 + 1) * 48 + 8 + part % 2 * LANES)
        store(kept, part * LANES, values)
        energy += values * values
    ceiling = np.float32(CLIP) * np.sqrt(simd.total(energy))
    energy = simd.splat(1e-30)
    for start in range(0, 128, LANES):
        values = simd.minimum(load(kept, start), ceiling)
        store(kept, start, values)
        energy += values * values
    scale = np.float32(STORED_LENGTH) / np.sqrt(simd.total(energy))
    for index in range(128):
        out[index] = min(np.int32(kept[index] * scale + np.float32(0.5)), np.int32(255))
