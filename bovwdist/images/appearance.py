"""A picture as a viewer shows it: on a ground that lets it be seen, and in sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_LIGHT, _DARK = 230, 64  # grey levels that vanish on white, and on black
_MUCH_LIGHT, _SOME_DARK = 0.3, 0.05  # shares of the visible pixels
_SAME_COLOUR = 2  # levels


def flattened(image: Image.Image) -> Image.Image:
    """On white; or, if that would hide much of the drawing, on black; or, if that would too, on grey."""
    drawing = image.convert("RGBA")
    levels = drawing.convert("L").histogram(drawing.getchannel("A"))
    if sum(levels[_LIGHT:]) <= _MUCH_LIGHT * sum(levels):
        ground = "white"
    else:
        ground = "black" if sum(levels[:_DARK]) < _SOME_DARK * sum(levels) else "gray"
    flat = Image.new("RGB", image.size, ground)
    flat.paste(drawing, mask=drawing)
    return flat


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """From grey, RGB or CMYK. A profile that is broken, or is for another mode, is passed over."""
    if profile and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """`None` too for the many profiles that are sRGB under some name."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    probe = Image.fromarray(np.mgrid[0:256:51, 0:256:51, 0:256:51].reshape(3, 1, -1).T.astype(np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _SAME_COLOUR else None
