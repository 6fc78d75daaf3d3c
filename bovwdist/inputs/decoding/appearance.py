"""A picture as a viewer shows it: on a ground that lets it be seen, and in sRGB."""

import io
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageCms

_LIGHT, _DARK = 220, 64  # grey levels that vanish on white, and on black
_MUCH, _SOME = 0.3, 0.05  # shares of the visible pixels
_MUCH_OUTLINE = 0.15
_SAME_COLOUR = 2  # levels


def is_transparent(image: Image.Image) -> bool:
    return image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema()[0] != 255


def flattened(image: Image.Image) -> Image.Image:
    """Flatten a transparent image onto white.

    If white would hide much of the drawing, black is used; and if black would too, grey.
    """
    drawing = image.convert("RGBA")
    if drawing.getchannel("A").getextrema()[0] == 255:
        return drawing.convert("RGB")
    gray, visible = np.asarray(drawing.convert("L")), np.asarray(drawing.getchannel("A")) > 0
    outline = visible & ~cv2.erode(visible.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    is_light = gray >= _LIGHT
    light, dark = _share(is_light, visible), _share(gray < _DARK, visible)
    hides_drawing = light > _MUCH or (light > _SOME and _share(is_light, outline) > _MUCH_OUTLINE)
    ground = "white" if not hides_drawing else "black" if dark < _SOME else "gray"
    flat = Image.new("RGB", image.size, ground)
    flat.paste(drawing, mask=drawing)
    return flat


def _share(mask: np.ndarray, among: np.ndarray) -> float:
    return np.count_nonzero(mask & among) / max(int(np.count_nonzero(among)), 1)


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert a grey, RGB or CMYK image to sRGB. A profile that is broken, or is for another mode, is passed over."""
    if profile and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return a profile's transform to sRGB. It is `None` if the profile is unusable, or is sRGB under some name."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    probe = Image.fromarray(np.mgrid[0:256:51, 0:256:51, 0:256:51].reshape(3, 1, -1).T.astype(np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _SAME_COLOUR else None
