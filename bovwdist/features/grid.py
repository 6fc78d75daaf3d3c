"""Dense descriptors at several scales: the image shrinks by sqrt(2) from one scale to the next."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from bovwdist.features.descriptors import Descriptors
from bovwdist.features.resizing import shrunk
from bovwdist.kernels import aligned


def grid_count(length: int, span: int, step: int) -> int:
    """How many descriptors that cover `span` pixels fit along an axis."""
    return max(0, (length - span) // step + 1)


def describe_scales(
    image: np.ndarray, scales: int, span: int, step: int, width: int, fill: Callable[[np.ndarray, np.ndarray], None]
) -> Descriptors:
    """`fill(level, out)` writes the descriptors of one scale, a float32 image, in reading order."""
    factors = [2 ** (-scale / 2) for scale in range(scales)]
    levels = [shrunk(image, factor) for factor in factors if round(min(image.shape[:2]) * factor) >= span]
    if not levels:
        return Descriptors.none(width)
    points = [_centres(*level.shape[:2], span, step) for level in levels]
    rows, start = aligned(sum(map(len, points)), width), 0
    for level, centres in zip(levels, points, strict=True):
        fill(level, rows[start : start + len(centres)])
        start += len(centres)
    return Descriptors(rows, np.concatenate(points))


@lru_cache(maxsize=64)
def _centres(height: int, width: int, span: int, step: int) -> np.ndarray:
    x, y = ((np.arange(grid_count(length, span, step)) * step + span / 2) / length for length in (width, height))
    return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2).astype(np.float32)
