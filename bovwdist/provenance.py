"""What an image's file says beyond its pixels. The decoder reads it, and the search for copies judges by it."""

from typing import NamedTuple

import numpy as np


class Provenance(NamedTuple):
    """The facts about a file that tell an original from what was made of it.

    Attributes
    ----------
    captured : str
        The camera's capture time, then a dot and any fraction of a second. It is empty if the file has none.
    is_from_camera : bool
        Whether the file has a capture time, or names a camera.
    steps : ndarray of shape (8, 8), or None
        A JPEG's quantisation steps for brightness, upright. A file that was reduced as it was decoded has none.
    grid : tuple of int
        The x and y at which the first whole JPEG block starts in the upright picture.
    has_other_loss : bool
        Whether the file has lost detail to another codec than JPEG.
    has_unread_data : bool
        Whether the file has further frames or pages, or more than 8 bits for a value.
    is_transparent : bool
    """

    captured: str = ""
    is_from_camera: bool = False
    steps: np.ndarray | None = None
    grid: tuple[int, int] = (0, 0)
    has_other_loss: bool = False
    has_unread_data: bool = False
    is_transparent: bool = False
