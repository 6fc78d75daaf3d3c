"""Colour on a regular grid: the mean and deviation of L, a and b in 4 x 4 cells, as fractions of the 8-bit range."""

import math
from typing import ClassVar

import cv2
import numpy as np

from bovwdist.features.grid import DenseDescriptors, DenseExtractor, Grid
from bovwdist.features.resizing import eight_bits
from bovwdist.simd import kernel


class DenseColour(DenseExtractor):
    kind: str = "dense-colour"

    width: ClassVar[int] = 96

    def compute(self, rgb: np.ndarray) -> DenseDescriptors:
        lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)
        return DenseDescriptors(lab, self.scales, Grid(self.width, self.step, self.patch_side), self._fill)

    @property
    def patch_side(self) -> int:
        return 4 * self.bin_size

    def _fill(self, level: np.ndarray, step: int, out: np.ndarray) -> None:
        spacing = math.gcd(step, self.bin_size)  # of the cells that some descriptor uses
        columns = Grid(self.width, step, self.patch_side).along(level.shape[1])
        moments = _cell_moments(eight_bits(level), self.bin_size, spacing)
        _gather_cells(moments, self.bin_size // spacing, step // spacing, columns, out)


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
