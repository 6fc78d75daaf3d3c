"""Spatial pyramids. Descriptors are summed once, per cell of the finest cut, and regions add up their cells."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np


class Pyramid:
    def __init__(self, grids: Sequence[tuple[int, int]]) -> None:
        """`grids` gives each level as (rows, columns)."""
        y_starts, x_starts = (
            sorted({Fraction(i, n) for n in counts for i in range(n)}) for counts in zip(*grids, strict=True)
        )
        self._y_cuts, self._x_cuts = (np.array(starts[1:], np.float32) for starts in (y_starts, x_starts))
        cells = [(y, x) for y in y_starts for x in x_starts]
        regions = [(rows, columns, i, j) for rows, columns in grids for i in range(rows) for j in range(columns)]
        self.cell_count = len(cells)
        self.membership = np.array(
            [[(int(y * rows), int(x * columns)) == (i, j) for y, x in cells] for rows, columns, i, j in regions], float
        )

    def cells(self, points: np.ndarray) -> np.ndarray:
        cells = np.zeros(len(points), np.int64)
        for cut in self._y_cuts:
            cells += (points[:, 1] >= cut) * (len(self._x_cuts) + 1)
        for cut in self._x_cuts:
            cells += points[:, 0] >= cut
        return cells

    def pool(self, per_cell: np.ndarray) -> np.ndarray:
        """From one entry per cell to one per region, along the first axis."""
        return per_cell if self.membership.size == 1 else np.tensordot(self.membership, per_cell, axes=1)
