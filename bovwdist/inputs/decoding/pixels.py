"""An image that a caller gives, as a file's bytes or as pixels, at the working size."""

import numpy as np
from PIL.Image import Image

from bovwdist.errors import InputError
from bovwdist.features.resizing import no_larger_than
from bovwdist.inputs.decoding.decode import Decoded, from_memory_with_size
from bovwdist.inputs.decoding.isolated import decode_isolated
from bovwdist.settings import Limits

Content = bytes | np.ndarray | Image
Box = tuple[int, int, int, int]  # x, y, width and height, in pixels of the upright image
_LARGEST_SIDE = 8192


def pixels_of(content: Content, max_side: int, limits: Limits) -> np.ndarray:
    """Return uint8 pixels of shape (height, width, 3), as a run would decode the same picture."""
    return decoded(content, max_side, limits).pixels


def decoded(content: Content, max_side: int, limits: Limits) -> Decoded:
    if isinstance(content, bytes):
        return decode_isolated(content, max_side, limits.megapixels, limits.decode_seconds)
    image, size, _ = from_memory_with_size(content, max_side)
    if isinstance(content, np.ndarray):
        image = no_larger_than(image, max_side)
    return Decoded(image if image.ndim == 3 else np.repeat(image[..., None], 3, axis=2), size)


def cropped(content: Content, box: Box, max_side: int, limits: Limits) -> np.ndarray:
    """Return a part of the image, with as much detail as a whole one would have."""
    x, y, box_width, box_height = box
    pixels, (width, height), _ = decoded(content, max_side, limits)
    if min(box_width, box_height) < 1 or min(x, y) < 0 or x + box_width > width or y + box_height > height:
        raise InputError(
            f"the box {x},{y},{box_width},{box_height} does not lie within the query's {width}x{height} pixels"
        )
    if pixels.shape[1] < width:
        side = min(max_side * max(width, height) // max(box_width, box_height), _LARGEST_SIDE)
        pixels = pixels_of(content, side, limits)
    factor = pixels.shape[1] / width
    left, top = int(x * factor), int(y * factor)
    part = pixels[top : top + max(1, round(box_height * factor)), left : left + max(1, round(box_width * factor))]
    return no_larger_than(np.ascontiguousarray(part), max_side)
