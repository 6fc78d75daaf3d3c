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
    mirror_order: ClassVar = np.arange(96).reshape(4, 4, 6)[:, ::-1].ravel()

    def compute(self, rgb: np.ndarray) -> DenseDescriptors:
        lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)
        return DenseDescriptors(lab, self.scales, Grid(self.width, self.step, self.patch_side), self._fill)

    @property
    def patch_side(self) -> int:
        return 4 * self.bin_size

    def _fill(self, level: np.ndarray, step: int, out: np.ndarray) -> None:
        spacing = math.gcd(step, self.bin_size)  # of the cells that some descriptor uses
        columns = Grid(self.width, step, self.patch_side).along(level.shape[1])
        rows_of_cells, columns_of_cells = ((length - self.bin_size) // spacing + 1 for length in level.shape[:2])
        moments = np.empty((rows_of_cells, columns_of_cells, 6), np.float32)
        lab = eight_bits(level).reshape(len(level), -1)
        _cell_moments(lab, self.bin_size, spacing, np.empty((2, lab.shape[1]), np.int32), moments)
        _gather_cells(moments, self.bin_size // spacing, step // spacing, columns, out)


@kernel
def _cell_moments(lab: np.ndarray, cell: int, spacing: int, scratch: np.ndarray, moments: np.ndarray) -> None:
    """Three means, then three deviations, of the cell at every `spacing`-th pixel. The sums are exact."""
    sums, squares = scratch[0], scratch[1]  # down each column of a row of cells
    area = cell * cell
    scale = np.float32(1 / (255 * area))
    for row in range(moments.shape[0]):
        for index in range(len(sums)):
            sums[index] = squares[index] = 0
        for y in range(row * spacing, row * spacing + cell):
            line = lab[y]
            for index in range(len(line)):
                sums[index] += line[index]
                squares[index] += np.int32(line[index]) * np.int32(line[index])
        for column in range(moments.shape[1]):
            for plane in range(3):
                total = total_of_squares = 0
                for x in range(column * spacing, column * spacing + cell):
                    total += sums[np.uint64(3 * x + plane)]
                    total_of_squares += squares[np.uint64(3 * x + plane)]
                moments[row, column, plane] = np.float32(total) * scale
                moments[row, column, 3 + plane] = np.sqrt(np.float32(area * total_of_squares - total * total)) * scale


@kernel
def _gather_cells(moments: np.ndarray, cell: int, step: int, columns: int, out: np.ndarray) -> None:
    for index in range(len(out)):
        top, left = index // columns * step, index % columns * step
        for part in range(16):
            y, x = np.uint64(top + part // 4 * cell), np.uint64(left + part % 4 * cell)
            for moment in range(6):
                out[index, 6 * part + moment] = moments[y, x, moment]
