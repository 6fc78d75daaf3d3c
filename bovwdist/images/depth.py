"""From 16-bit or float values to the picture that their 8-bit form would show."""

import math

import cv2
import numpy as np

_SENSOR_DEPTHS = (8, 10, 12, 14, 16)
_SAMPLED_VALUES = 250_000
_EXTREME_SHARE = 0.002  # at each end, of the values that never set the scale
_NARROW = 1 / 8  # of its depth's range: a picture that uses less is stretched


def eight_bits(values: np.ndarray) -> np.ndarray:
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
    """Without hot and dead pixels, and without a mark for missing data."""
    step = math.ceil(math.sqrt(values.size / _SAMPLED_VALUES))
    sample = values[::step, ::step].astype(np.float64)
    if not len(sample := np.sort(sample[np.isfinite(sample)])):
        return 0, 0
    extreme = min(max(3, math.ceil(_EXTREME_SHARE * len(sample))), len(sample) // 4)
    bulk = _without_marks(sample[extreme : len(sample) - extreme])
    if bulk[0] == bulk[-1]:  # the few are the picture, as stars are
        return float(sample[0]), float(sample[-1])
    return float(bulk[0]), float(bulk[-1])


def _without_marks(ascending: np.ndarray) -> np.ndarray:
    """A mark is one value, such as -9999 or 65535, which lies far from all others however many pixels have it."""
    least, most = ascending[0], ascending[-1]
    inner = ascending[(ascending > least) & (ascending < most)]
    if not len(inner) or inner[0] == inner[-1]:
        return ascending
    reach = 2 * (inner[-1] - inner[0])
    return ascending[(ascending >= inner[0] - reach) & (ascending <= inner[-1] + reach)]
