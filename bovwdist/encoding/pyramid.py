"""Spatial pyramids. Descriptors are summed once, per cell of the finest cut, and regions add up their cells."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np


class Pyramid:
    def __init__(self, grids: Sequence[tuple[int, int]]) -> None:
        """Lay out the pyramid's cells. `grids` gives each level as (rows, columns)."""
        y_starts = _starts([rows for rows, _ in grids])
        x_starts = _starts([columns for _, columns in grids])
        self._y_cuts = np.array(y_starts[1:], np.float32)
        self._x_cuts = np.array(x_starts[1:], np.float32)
        corners = [(y, x) for y in y_starts for x in x_starts]  # of the cells
        self.cell_count = len(corners)

        membership = []
        for rows, columns in grids:
            region_of_cell = np.array([int(y * rows) * columns + int(x * columns) for y, x in corners])
            membership += [region_of_cell == region for region in range(rows * columns)]
        self.membership = np.array(membership, float)  # (regions, cells)

    def cells(self, points: np.ndarray) -> np.ndarray:
        """Return the cell that each point lies in, in reading order."""
        cells = np.zeros(len(points), np.int64)
        for cut in self._y_cuts:
            cells += (points[:, 1] >= cut) * (len(self._x_cuts) + 1)
        for cut in self._x_cuts:
            cells += points[:, 0] >= cut
        return cells

    def pool(self, per_cell: np.ndarray) -> np.ndarray:
        """Sum the entries of the cells into those of the regions, along the first axis."""
        return per_cell if self.membership.size == 1 else np.tensordot(self.membership, per_cell, axes=1)


def _starts(divisions: Sequence[int]) -> list[Fraction]:
    """Return where the cells start along an axis that is divided evenly in each of these ways."""
    return sorted({Fraction(part, count) for count in divisions for part in range(count)})
