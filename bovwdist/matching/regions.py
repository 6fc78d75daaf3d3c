"""Describe a thumbnail by a few regions, each with a perceptual hash and an affine frame.

Most regions surround keypoints, and so survive a crop, a rotation and a mirror. The others are the whole picture under
its eight flips and quarter turns, which survive a change of shape and need no keypoints.
"""

import math
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.features.scale_space import STEPS, octaves_from
from bovwdist.matching.affine import FLIPS_AND_TURNS, sample_patch
from bovwdist.simd import kernel, subroutine

WHOLE_REGIONS = 8  # come first, and the very first is the picture as it stands
KEYPOINTS = 40
REGIONS = WHOLE_REGIONS + KEYPOINTS
HASH_BITS = 64
HASH_PARTS = 4  # each has its share of the low frequencies, which are the most stable
_DETECTED_PIXELS = 6000
_SIGMA = 1.05  # of the finest layer; Lowe's 1.6 would need over twice the pixels for as many keypoints
_OCTAVES = 3  # a patch from a coarser one would be larger than the picture
_CONTRAST = 0.002  # is low, so that a dark or a smooth picture has keypoints too
_SIDE = 16  # of a patch, in samples
_EXTENT = 10  # of a keypoint's patch, in deviations of its blur
_FIXED_WAVES = 4  # the lowest have the same signs in every patch that is in its standard pose
_BAR_DEVIATION = 4  # levels of brightness, on average along a bar
_BAR_EDGE = 0.45  # of the picture's outermost lines must differ from its bars
_FAINT = 4.0  # a patch whose coefficients have less energy is flat, and has no hash
_OFFSETS = (np.arange(_SIDE) - (_SIDE - 1) / 2).astype(np.float32)


def _window(sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * (_OFFSETS / sigma) ** 2)
    return np.outer(weights, weights).astype(np.float32)


def _hash_filters() -> np.ndarray:
    """Return low cosine waves under a Gaussian window, made blind to brightness, as (samples, bits)."""
    frequencies = sorted(np.ndindex(_SIDE, _SIDE), key=lambda pair: math.hypot(*pair))[_FIXED_WAVES:][:HASH_BITS]
    waves = np.cos(np.pi * np.arange(_SIDE)[:, None] * (np.arange(_SIDE) + 0.5) / _SIDE)
    window = _window(6).ravel()
    filters = np.array([np.outer(waves[down], waves[across]).ravel() * window for down, across in frequencies])
    filters -= np.outer(filters.sum(axis=1), window / window.sum())
    dealt_into_parts = np.arange(HASH_BITS).reshape(-1, HASH_PARTS).T.ravel()
    return np.ascontiguousarray(filters[dealt_into_parts].T, np.float32)


def _whole_frames() -> np.ndarray:
    return np.array([np.column_stack([turn[:, :2], [0.5, 0.5]]) for turn in FLIPS_AND_TURNS], np.float32)


def _samples_of(frames: np.ndarray) -> np.ndarray:
    """Return where each sample of these whole regions lies in the upright patch."""
    across, down = np.meshgrid(_OFFSETS, _OFFSETS)
    x, y = np.rint(frames[:, :, :2] @ [across.ravel(), down.ravel()] + (_SIDE - 1) / 2).astype(int).swapaxes(0, 1)
    return y * _SIDE + x


_HASH_FILTERS, _WHOLE_FRAMES = _hash_filters(), _whole_frames()
_MIXED_MOMENT = _window(3.5) * np.outer(_OFFSETS, _OFFSETS)
# A patch with half the samples each way is enough to find the angle.
_X_MOMENT = (_window(3.5) * _OFFSETS).reshape(_SIDE // 2, 2, -1, 2).sum(axis=(1, 3))
_Y_MOMENT = _X_MOMENT.T.copy()
_WHOLE_SAMPLES = _samples_of(_WHOLE_FRAMES)


class Regions(NamedTuple):
    """The regions of one image, or with a leading axis those of several.

    Attributes
    ----------
    hashes : ndarray of uint64, shape (regions,)
        The signs of each patch's lowest cosine coefficients. A hash of 0 marks a place without a region.
    frames : ndarray of float16, shape (regions, 2, 3)
        The affine map from each patch, as a unit square around the origin, to fractions of the image's sides.
    """

    hashes: np.ndarray
    frames: np.ndarray

    @classmethod
    def empty(cls, *images: int) -> "Regions":
        shape = (*images, REGIONS)
        return cls(np.zeros(shape, np.uint64), np.zeros((*shape, 2, 3), np.float16))


def find_regions(gray: np.ndarray) -> Regions:
    """Describe an 8-bit thumbnail."""
    patches = np.zeros((REGIONS, _SIDE, _SIDE), np.float32)
    frames = np.zeros((len(patches), 2, 3), np.float32)
    rows, columns = _within_bars(gray)
    reduced = _at_detected_size(gray[rows, columns])
    whole = cv2.resize(cv2.resize(reduced, (4 * _SIDE, 4 * _SIDE)), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    patches[:WHOLE_REGIONS] = whole.ravel()[_WHOLE_SAMPLES].reshape(-1, _SIDE, _SIDE)
    frames[:WHOLE_REGIONS] = _WHOLE_FRAMES
    _add_keypoints(reduced, patches[WHOLE_REGIONS:], frames[WHOLE_REGIONS:])
    for axis, (span, length) in enumerate(zip((columns, rows), gray.shape[::-1], strict=True)):
        if span.stop - span.start < length:
            frames[:, axis] *= (span.stop - span.start) / length
            frames[:, axis, 2] += span.start / length

    coefficients = patches.reshape(len(patches), -1) @ _HASH_FILTERS
    hashes = np.packbits(coefficients > 0, axis=1).view(">u8").ravel().astype(np.uint64)
    hashes[np.vecdot(coefficients, coefficients) < _FAINT] = 0
    return Regions(hashes, frames.astype(np.float16))


def _within_bars(gray: np.ndarray) -> tuple[slice, slice]:
    """Return the rows and the columns of the picture, without any plain bars on two opposite sides or all around."""
    spans = [slice(0, length) for length in gray.shape]
    if abs(int(gray[0, 0]) - int(gray[-1, -1])) <= _BAR_DEVIATION:
        deviations = cv2.absdiff(gray, np.full_like(gray, gray[0, 0]))
        for axis, length in enumerate(gray.shape):
            varied = np.flatnonzero(deviations.mean(axis=1 - axis) > _BAR_DEVIATION)
            if len(varied) < _SIDE or varied[0] == 0 or varied[-1] == length - 1:
                continue
            # A picture starts all along a line, and a product on a plain ground does not.
            if np.mean(deviations.take(varied[[1, -2]], axis) > 2 * _BAR_DEVIATION) > _BAR_EDGE:
                spans[axis] = slice(int(varied[0]), int(varied[-1]) + 1)
    return spans[0], spans[1]


def _at_detected_size(gray: np.ndarray) -> np.ndarray:
    factor = min(2, math.sqrt(_DETECTED_PIXELS / gray.size))
    height, width = (max(1, round(length * factor)) for length in gray.shape)
    return cv2.resize(gray.astype(np.float32), (width, height))


def _add_keypoints(gray: np.ndarray, patches: np.ndarray, frames: np.ndarray) -> None:
    """Fill in the patches and the frames of the strongest keypoints."""
    found = list(islice(octaves_from(gray, 0, _SIGMA, _CONTRAST), _OCTAVES))
    contrasts = np.concatenate([np.zeros(0, np.float32), *(octave.extrema[:, 3] for octave in found)])
    weakest = float(np.sort(contrasts)[-KEYPOINTS]) if len(contrasts) > KEYPOINTS else 0.0
    count = 0
    for number, octave in enumerate(found):
        added = _sample_keypoints(octave.layers, octave.width, octave.extrema, weakest, patches[count:], frames[count:])
        frames[count : count + added] *= 2**number  # into pixels of the finest octave
        count += added
    frames[:count, :, 2] += 0.5
    frames /= np.array(gray.shape[::-1], np.float32)[:, None]


@kernel
def _sample_keypoints(
    layers: np.ndarray, width: int, extrema: np.ndarray, weakest: float, patches: np.ndarray, frames: np.ndarray
) -> int:
    """Sample each keypoint's patch in a standard pose, and return how many there were.

    The patch is rotated so that its centre of brightness lies to the right. It is then flipped if its mixed moment is
    negative, so that a mirror image gives the same patch.
    """
    count, coarse = 0, np.empty(_X_MOMENT.shape, np.float32)
    for extremum in extrema:
        if extremum[3] < weakest or count == len(patches):
            continue
        layer = layers[int(extremum[2] + 0.5) - 1]
        side = np.float32(_EXTENT * _SIGMA * 2.0 ** (extremum[2] / STEPS))
        patch, frame = patches[count], frames[count]
        frame[0, 0], frame[0, 1], frame[0, 2] = side, 0, extremum[0]
        frame[1, 0], frame[1, 1], frame[1, 2] = 0, side, extremum[1]
        sample_patch(layer, width, frame, coarse)
        angle = math.atan2(_moment(coarse, _Y_MOMENT), _moment(coarse, _X_MOMENT))
        frame[0, 0], frame[0, 1] = side * math.cos(angle), -side * math.sin(angle)
        frame[1, 0], frame[1, 1] = side * math.sin(angle), side * math.cos(angle)
        sample_patch(layer, width, frame, patch)
        if _moment(patch, _MIXED_MOMENT) < 0:
            frame[0, 1], frame[1, 1] = -frame[0, 1], -frame[1, 1]
            for row in range(_SIDE // 2):
                for column in range(_SIDE):
                    opposite = _SIDE - 1 - row
                    patch[row, column], patch[opposite, column] = patch[opposite, column], patch[row, column]
        count += 1
    return count


@subroutine
def _moment(patch: np.ndarray, weights: np.ndarray) -> float:
    total = np.float32(0)
    for row in range(len(patch)):
        for column in range(len(patch)):
            total += patch[row, column] * weights[row, column]
    return float(total)
