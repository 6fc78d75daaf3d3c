"""What SIFT's kernels share: the angle of a gradient, and the ceiling of a descriptor's values."""

import math
from typing import Any

import numpy as np

from bovwdist.simd import inline, simd

WHITE = 255
CLIP = 0.2  # of a descriptor's length
_EPSILON = WHITE * float(np.finfo(np.float32).eps)


@inline
def octants(dx: Any, dy: Any) -> Any:
    """Return the gradient's angle in eighths of a turn, never negative, by the cubic that VLFeat uses for atan2."""
    rise, run = simd.absolute(dy) + _EPSILON, simd.absolute(dx)
    ratio = (run - rise) / (run + rise)
    quadrant = simd.maximum(1 + (0.1821 * ratio * ratio - 0.9675) * ratio * (4 / math.pi), 0)
    half_turn = simd.where_less(dx, 0, 4 - quadrant, quadrant)
    return simd.where_less(dy, 0, 8 - half_turn, half_turn)
