"""Colour evidence: the 2017 paper's histogram, a finer one, and a dense local descriptor."""

import math

import cv2
import numpy as np

from bovwdist.features.descriptors import Descriptors
from bovwdist.features.grid import DenseDescriptors, Grid
from bovwdist.features.resizing import eight_bits
from bovwdist.kernels import kernel

PAPER_BINS = 72
DENSE_WIDTH = 96
_FINE_BINS = [20, 10, 5]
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


def fine_histogram(rgb: np.ndarray) -> Descriptors:
    """One descriptor for the whole image: the root of a 20 x 10 x 5 HSV histogram, at unit length."""
    hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL)
    counts = cv2.calcHist([hsv], [0, 1, 2], None, _FINE_BINS, [0, 256] * 3).reshape(1, -1)
    return Descriptors(np.sqrt(counts / counts.sum()), np.full((1, 2), 0.5, np.float32))


def dense_colour(rgb: np.ndarray, step: int, cell: int, scales: int) -> DenseDescriptors:
    """Mean and deviation of L, a and b in 4 x 4 cells of `cell` pixels, as fractions of the 8-bit range."""
    lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)

    def fill(level: np.ndarray, step: int, out: np.ndarray) -> None:
        spacing, columns = math.gcd(step, cell), Grid(DENSE_WIDTH, step, 4 * cell).along(level.shape[1])
        _gather_cells(_cell_moments(eight_bits(level), cell, spacing), cell // spacing, step // spacing, columns, out)

    return DenseDescriptors(lab, scales, Grid(DENSE_WIDTH, step, 4 * cell), fill)


@kernel
def _cell_moments(lab: np.ndarray, cell: int, spacing: int) -> np.ndarray:
    """Three means, then three deviations, of the cell at every `spacing`-th pixel. The sums are exact."""
    height, width = lab.shape[:2]
    moments = np.empty(((height - cell) // spacing + 1, (width - cell) // spacing + 1, 6), np.float32)
    sums, squares = np.empty(3 * width, np.int32), np.empty(3 * width, np.int32)
    area = cell * cell
    scale = np.float32(1 / (255 * area))
    for row in range(moments.shape[0]):
        sums[:], squares[:] = 0, 0
        for y in range(row * spacing, row * spacing + cell):
            line = lab[y].ravel()
            for index in range(len(line)):
                sums[index] += line[index]
                squares[index] += np.int32(line[index]) * np.int32(line[index])
        for column in range(moments.shape[1]):
            for plane in range(3):
                first = second = 0
                for x in range(column * spacing, column * spacing + cell):
                    first += sums[np.uint64(3 * x + plane)]
                    second += squares[np.uint64(3 * x + plane)]
                moments[row, column, plane] = np.float32(first) * scale
                moments[row, column, 3 + plane] = np.sqrt(np.float32(area * second - first * first)) * scale
    return moments


@kernel
def _gather_cells(moments: np.ndarray, cell: int, step: int, columns: int, out: np.ndarray) -> None:
    for index in range(len(out)):
        top, left = index // columns * step, index % columns * step
        for part in range(16):
            y, x = np.uint64(top + part // 4 * cell), np.uint64(left + part % 4 * cell)
            for moment in range(6):
                out[index, 6 * part + moment] = moments[y, x, moment]
