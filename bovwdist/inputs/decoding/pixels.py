"""An image that a caller gives, as a file's bytes or as pixels, at the working size."""

import numpy as np
from PIL.Image import Image

from bovwdist.features.resizing import no_larger_than
from bovwdist.inputs.decoding.decode import from_memory
from bovwdist.inputs.decoding.isolated import decode_isolated
from bovwdist.settings import Limits

Content = bytes | np.ndarray | Image


def pixels_of(content: Content, max_side: int, limits: Limits) -> np.ndarray:
    """(height, width, 3) uint8, as a run would decode the same picture."""
    if isinstance(content, bytes):
        return decode_isolated(content, max_side, limits.megapixels, limits.decode_seconds)
    image = from_memory(content, max_side)
    if isinstance(content, np.ndarray):
        image = no_larger_than(image, max_side)
    return image if image.ndim == 3 else np.repeat(image[..., None], 3, axis=2)
