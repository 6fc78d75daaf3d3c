"""Whether one picture is another, resized or saved again. Such a pair must not lie across a split.

A short signature proposes the closest pairs, at a cost that grows about as the collection does. The pixels decide.
"""

from functools import lru_cache

import cv2
import numpy as np

from bovwdist.normalization import unit_rows

_FREQUENCIES = 5  # along each axis
SIGNATURE_WIDTH = _FREQUENCIES**2 - 1
RADIUS = 0.12  # between signatures, which have unit length; a copy is typically 0.01 away
SLACK = 2  # the tree is only sure to find pairs within a third of the radius, and so prunes far more


def signature(rgb: np.ndarray) -> np.ndarray:
    """The lowest cosine moments of the brightness, which no change of size or shape alters. Zero if it is flat."""
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    moments = _cosines(gray.shape[0]) @ gray @ _cosines(gray.shape[1]).T
    # A photograph's moments fall with their frequency, and the lowest would otherwise decide alone.
    whitened = (moments * np.hypot(*np.indices(moments.shape, np.float32))).ravel()[1:]
    return unit_rows(whitened) if np.abs(whitened).max() > 0.01 else np.zeros_like(whitened)


def turned_signatures(signatures: np.ndarray, turn: int) -> np.ndarray:
    """Those of the pictures under one of the eight turns and flips: x is flipped, then y, then the two are swapped."""
    moments = np.pad(signatures, [(0, 0), (1, 0)]).reshape(-1, _FREQUENCIES, _FREQUENCIES)
    signs = (-1) ** np.arange(_FREQUENCIES)
    moments = moments * (signs if turn & 1 else 1) * (signs[:, None] if turn & 2 else 1)
    return (moments.swapaxes(1, 2) if turn & 4 else moments).reshape(-1, _FREQUENCIES**2)[:, 1:]


def turn_mapping(turn: int) -> np.ndarray:
    """(3, 3), in fractions of the sides."""
    x_row, y_row = [-1, 0, 1] if turn & 1 else [1, 0, 0], [0, -1, 1] if turn & 2 else [0, 1, 0]
    return np.array([*([y_row, x_row] if turn & 4 else [x_row, y_row]), [0, 0, 1]], float)


@lru_cache(maxsize=512)
def _cosines(length: int) -> np.ndarray:
    centres = (np.arange(length) + 0.5) / length
    return (np.cos(np.pi * np.arange(_FREQUENCIES)[:, None] * centres) / length).astype(np.float32)
