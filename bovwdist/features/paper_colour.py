"""The 2017 paper's colour histogram, by which hits are ranked."""

import cv2
import numpy as np

from bovwdist.simd import kernel

PAPER_BINS = 72
_HUE_ENDS = (0, 25, 40, 120, 190, 270, 295, 315)  # in whole degrees; past the last, the first bin begins again


def paper_histogram(rgb: np.ndarray) -> np.ndarray:
    """The share of pixels in each of 72 bins, numbered 9H + 3S + V."""
    counts = _count_paper_bins(*map(np.ravel, cv2.split(rgb))).sum(axis=0)
    return (counts / counts.sum()).astype(np.float32)


@kernel
def _count_paper_bins(reds: np.ndarray, greens: np.ndarray, blues: np.ndarray) -> np.ndarray:
    """Thresholds are compared in integers, so a pixel exactly on one falls as the formula says."""
    bins, whole = np.empty(len(reds), np.uint8), np.int32
    for index in range(len(bins)):  # free of branches and look-ups, so it vectorises
        red, green, blue = whole(reds[index]), whole(greens[index]), whole(blues[index])
        value = max(red, green, blue)
        chroma = whole(value - min(red, green, blue))
        sixths = whole(
            green - blue if value == red else blue - red + 2 * chroma if value == green else red - green + 4 * chroma
        )
        half_degrees, hue = whole(120 * (sixths + (6 * chroma if sixths < 0 else 0))), whole(0)  # times the chroma
        for end in _HUE_ENDS:
            hue = whole(hue + (half_degrees >= whole((2 * end + 1) * chroma)))
        saturation = whole(whole(5 * chroma) > value) + whole(whole(10 * chroma) > whole(7 * value))
        bins[index] = 9 * (hue & 7) + 3 * saturation + whole(value > 255 // 5) + whole(value > 7 * 255 // 10)
    tallies = np.zeros((4, PAPER_BINS), np.int64)  # neighbours share a bin, and would each wait for the last one's sum
    for index in range(len(bins)):
        tallies[index & 3, bins[index]] += 1
    return tallies
