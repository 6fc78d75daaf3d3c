"""The 2017 paper's colour histogram, by which hits are ranked."""

import cv2
import numpy as np

from bovwdist.features.resizing import no_larger_than
from bovwdist.simd import is_cold, kernel
from bovwdist.sizes import PREVIEW_SIDE

PAPER_BINS = 72
_HUE_ENDS = (0, 25, 40, 120, 190, 270, 295, 315)  # in whole degrees; past the last, the first bin begins again


def paper_histogram(rgb: np.ndarray) -> np.ndarray:
    """Return the fraction of pixels in each of 72 bins, numbered 9H + 3S + V. A large image is reduced first."""
    tallies = np.zeros((4, PAPER_BINS), np.int64)  # neighbours share a bin, and would each wait for the last one's sum
    reds, greens, blues = map(np.ravel, cv2.split(no_larger_than(rgb, PREVIEW_SIDE)))
    _count_bins(reds, greens, blues, np.empty_like(reds), tallies)
    return (tallies.sum(axis=0) / len(reds)).astype(np.float32)


def has_cold_kernel() -> bool:
    """Whether the histogram's kernel has yet to be compiled. Every run uses it, so this tells a machine's first run."""
    return is_cold(_count_bins)


@kernel
def _count_bins(reds: np.ndarray, greens: np.ndarray, blues: np.ndarray, bins: np.ndarray, tallies: np.ndarray) -> None:
    """Thresholds are compared in integers, so a pixel exactly on one falls as the formula says."""
    i32 = np.int32  # Numba would widen each result to 64 bits, which halves the lanes
    for index in range(len(bins)):  # free of look-ups, so it vectorises
        red, green, blue = i32(reds[index]), i32(greens[index]), i32(blues[index])
        value = max(red, green, blue)
        chroma = i32(value - min(red, green, blue))

        # The hue in sixths of a turn, and then in half degrees, both times the chroma.
        if value == red:
            sixths = i32(green - blue)
        elif value == green:
            sixths = i32(blue - red + 2 * chroma)
        else:
            sixths = i32(red - green + 4 * chroma)
        half_degrees = i32(120 * (sixths + (6 * chroma if sixths < 0 else 0)))

        hue_bin = i32(0)
        for end in _HUE_ENDS:
            hue_bin = i32(hue_bin + (half_degrees >= i32((2 * end + 1) * chroma)))
        saturation_bin = i32(i32(5 * chroma) > value) + i32(i32(10 * chroma) > i32(7 * value))
        value_bin = i32(value > 255 // 5) + i32(value > 7 * 255 // 10)
        bins[index] = 9 * (hue_bin & 7) + 3 * saturation_bin + value_bin
    for index in range(len(bins)):
        tallies[index & 3, bins[index]] += 1
