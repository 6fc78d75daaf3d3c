"""How large an image is when it is worked on."""

from collections.abc import Sequence

PREVIEW_SIDE = 256  # colour histograms are taken at this size, or at the working size if that is less
SMALLEST_PREVIEW_SIDE = 192
_WIDEST_PLAIN, _WIDEST_PANORAMA = 8, 64  # times as long as high


def long_side_for(size: Sequence[int], side: int) -> int:
    """Return the long side to reduce an image to.

    It is `side`, or more for a panorama, which must stay high enough to hold descriptors.
    """
    aspect = min(max(size) / max(min(size), 1), _WIDEST_PANORAMA)
    return round(side * max(1, aspect / _WIDEST_PLAIN))
