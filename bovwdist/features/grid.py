"""Dense descriptors at several scales: the image shrinks by sqrt(2) from one scale to the next."""

import math
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from bovwdist.features.base import Extractor
from bovwdist.features.descriptors import Descriptors, LazyDescriptors
from bovwdist.features.resizing import shrunk
from bovwdist.simd import aligned

Fill = Callable[[np.ndarray, int, np.ndarray], None]  # (float32 image, step, room for its descriptors in reading order)
_CALL_PIXELS = 800  # describing this many takes as long as a call does
_CELL_IN_SCALES = 3  # as for a SIFT keypoint


class DenseExtractor(Extractor):
    """Dense descriptors are quick to compute and large to keep. Their values lie in [0, 1], so bytes can hold them."""

    step: Annotated[int, Field(ge=1, le=256)] = 3
    bin_size: Annotated[int, Field(ge=1, le=64)] = 8
    scales: Annotated[int, Field(ge=1, le=16)] = 5

    is_worth_storing: ClassVar[bool] = False

    def pack(self, computed: Descriptors) -> Descriptors:
        return Descriptors(np.rint(computed.rows * 255).astype(np.uint8), computed.points)

    def unpack(self, stored: Descriptors) -> Descriptors:
        return Descriptors(stored.rows / np.float32(255), stored.points)

    def at_one_scale(self) -> Self:
        return self.model_copy(update={"scales": 1})

    def _frames_of(self, computed: LazyDescriptors) -> np.ndarray:
        if not isinstance(computed, DenseDescriptors):
            return computed.points
        scales = self.bin_size / _CELL_IN_SCALES / computed.level_widths
        return np.column_stack([computed.points, scales, np.zeros(len(scales))])


class Grid(NamedTuple):
    """A descriptor of `width` values every `step` pixels. It covers `span`, and depends on `margin` more each way."""

    width: int
    step: int
    span: int
    margin: int = 0

    def along(self, length: int) -> int:
        """Return how many descriptors fit along an axis."""
        return max(0, (length - self.span) // self.step + 1)


class DenseDescriptors:
    """Computed when they are asked for, so that a sample of a few costs only their patches."""

    def __init__(self, image: np.ndarray, scales: int, grid: Grid, fill: Fill) -> None:
        factors = [2 ** (-scale / 2) for scale in range(scales)]
        short_side = min(image.shape[:2])
        self._levels = [shrunk(image, factor) for factor in factors if round(short_side * factor) >= grid.span]
        self._starts, self.points = _layout(tuple(level.shape[:2] for level in self._levels), grid)
        self._grid, self._fill = grid, fill
        self._rows: np.ndarray | None = None

    @property
    def rows(self) -> np.ndarray:
        if self._rows is None:  # in Python 3.11, a cached_property would have all threads take turns
            self._rows = aligned(len(self.points), self._grid.width)
            for level, start, end in zip(self._levels, self._starts, self._starts[1:], strict=False):
                self._fill(level, self._grid.step, self._rows[start:end])
        return self._rows

    @property
    def level_widths(self) -> np.ndarray:
        """The width of the shrunken image that each descriptor is taken from."""
        return np.repeat([level.shape[1] for level in self._levels], np.diff(self._starts))

    def take(self, indices: np.ndarray) -> Descriptors:
        width, step, span, margin = self._grid
        pixels = sum(len(level) * level.shape[1] for level in self._levels)
        pixels_per_patch = (span + 2 * margin) ** 2 + _CALL_PIXELS
        if len(indices) * pixels_per_patch >= pixels:
            return Descriptors(self.rows[indices], self.points[indices])
        rows = np.empty((len(indices), width), np.float32)
        for row, index in zip(rows, indices.tolist(), strict=True):
            scale = bisect_right(self._starts, index) - 1
            level = self._levels[scale]
            y, x = divmod(index - self._starts[scale], self._grid.along(level.shape[1]))
            row[:] = self._describe_one_patch(level, y * step, x * step)
        return Descriptors(rows, self.points[indices])

    def _describe_one_patch(self, level: np.ndarray, top: int, left: int) -> np.ndarray:
        """Compute one descriptor from its own patch, under the coarsest grid that holds it.

        The bits are the same as those from the whole image.
        """
        width, _, span, margin = self._grid
        above, before = min(top, margin), min(left, margin)
        patch = level[top - above : top + span + margin, left - before : left + span + margin].copy()
        step = math.gcd(above, before) or span
        down, across = map(Grid(width, step, span).along, patch.shape[:2])
        rows = np.empty((down * across, width), np.float32)
        self._fill(patch, step, rows)
        return rows[above // step * across + before // step]


@lru_cache(maxsize=12)
def _layout(shapes: tuple[tuple[int, int], ...], grid: Grid) -> tuple[list[int], np.ndarray]:
    """Return where each scale's descriptors start, and the centres of all the descriptors."""
    levels = [np.zeros((0, 2))]
    for shape in shapes:
        y, x = ((np.arange(grid.along(length)) * grid.step + grid.span / 2) / length for length in shape)
        levels.append(np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2))
    points = np.concatenate(levels, dtype=np.float32)
    points.flags.writeable = False  # images of one size share them
    return list(accumulate(map(len, levels))), points
