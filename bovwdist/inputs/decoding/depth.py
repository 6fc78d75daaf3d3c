"""From 16-bit or float values to the picture that their 8-bit form would show."""

import math

import cv2
import numpy as np

_SENSOR_DEPTHS = (8, 10, 12, 14, 16)
_SAMPLED_VALUES = 250_000
_EXTREME_SHARE = 0.002  # at each end, of the values that never set the scale
_FEWEST_EXTREMES = 3
_MARKS, _STRAY_SHARE = 2, 0.02  # at each end, the levels and then the share of values that may lie beyond a gap
_NARROW = 1 / 8  # of its depth's range: a picture that uses less is stretched


def to_display_range(values: np.ndarray) -> np.ndarray:
    """Cameras save 10, 12 or 14 bits in 16-bit files, so white is the least such depth that holds the picture."""
    low, high = usual_range(values)
    is_float = values.dtype.kind == "f"
    whites = [1] * is_float + [2**depth - 1 for depth in _SENSOR_DEPTHS]
    black, white = 0.0, float(next((white for white in whites if high <= white), math.inf))
    is_narrow = high - low < _NARROW * white and (is_float or white > 255)
    if low < high and (low < 0 or is_narrow):
        black, white = low, high
    with np.errstate(over="ignore"):
        scaled = np.nan_to_num((values.astype(np.float32) - np.float32(black)) * np.float32(255 / (white - black)))
    return cv2.convertScaleAbs(scaled.clip(0, 255).reshape(len(values), -1)).reshape(values.shape)


def usual_range(values: np.ndarray) -> tuple[float, float]:
    """Return the range of the values, without hot and dead pixels and without a mark for missing data."""
    step = math.ceil(math.sqrt(values.size / _SAMPLED_VALUES))
    sample = values[::step, ::step].astype(np.float64)
    if not len(sample := np.sort(sample[np.isfinite(sample)])):
        return 0, 0
    bulk = _trimmed(_connected(sample), _EXTREME_SHARE)
    if bulk[0] == bulk[-1]:  # the few are the picture, as stars are
        bulk = _trimmed(sample, 0)
    return float(bulk[0]), float(bulk[-1])


def _trimmed(ascending: np.ndarray, share: float) -> np.ndarray:
    count = min(max(_FEWEST_EXTREMES, math.ceil(share * len(ascending))), len(ascending) // 4)
    return ascending[count : len(ascending) - count]


def _connected(ascending: np.ndarray) -> np.ndarray:
    """Drop the values that a wide gap parts from the rest.

    They are a hot column, or a mark such as -9999 on any number of pixels.
    """
    levels = np.unique(ascending)
    if len(levels) < 4 * _MARKS:
        return ascending
    core = _trimmed(ascending[(ascending >= levels[_MARKS]) & (ascending <= levels[-1 - _MARKS])], _STRAY_SHARE)
    gaps = np.flatnonzero(np.diff(levels) > 2 * (core[-1] - core[0]))
    low = max(levels[gaps + 1][levels[gaps + 1] <= core[0]], default=levels[0])
    high = min(levels[gaps][levels[gaps] >= core[-1]], default=levels[-1])
    return ascending[(ascending >= low) & (ascending <= high)]
