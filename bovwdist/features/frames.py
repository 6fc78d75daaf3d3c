"""Where descriptors lie, in the pixels of the upright image: the form in which users are given them."""

from typing import NamedTuple

import numpy as np

FRAME_COLUMNS = ("x", "y", "scale", "angle")


class Features(NamedTuple):
    """An image's descriptors in one channel.

    Attributes
    ----------
    descriptors : ndarray of float32, shape (n, width)
    x, y : ndarray of float32, shape (n,)
        In pixels from the top left corner of the upright image, at its full size.
    scale : ndarray of float32, shape (n,)
        The blur of a SIFT keypoint, in pixels. For a dense descriptor it is a third of a cell, as in VLFeat.
    angle : ndarray of float32, shape (n,)
        In radians, from the x axis towards the y axis. It and the scale are NaN if the extractor has neither.
    """

    descriptors: np.ndarray
    x: np.ndarray
    y: np.ndarray
    scale: np.ndarray
    angle: np.ndarray


def in_pixels(points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Convert points from fractions to (n, 4) frames in pixels.

    The points may lack scale and angle. `sizes` has width and height, as (2,) or (n, 2).
    """
    frames = np.full((len(points), len(FRAME_COLUMNS)), np.nan, np.float32)
    frames[:, : points.shape[1]] = points
    frames[:, :3] *= sizes[..., [0, 1, 0]]
    return frames
