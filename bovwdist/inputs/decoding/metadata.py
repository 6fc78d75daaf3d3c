"""Read from an opened image where it came from, and how it was compressed."""

import numpy as np
from PIL import ExifTags, Image

from bovwdist.provenance import Provenance

SIDEWAYS = (5, 6, 7, 8)  # of EXIF's orientations
_FROM_RIGHT, _FROM_BOTTOM = (2, 3, 6, 7), (3, 4, 7, 8)  # those that put the first stored pixel there
_TIME_TAGS = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.SubsecTimeOriginal)


def provenance_of(image: Image.Image, data: bytes, orientation: int, is_reduced: bool) -> Provenance:
    """Read an image's camera and compression. If it `is_reduced` as it is decoded, its JPEG blocks are lost."""
    is_lossy_webp = image.format == "WEBP" and data[12:16] != b"VP8L" and b"VP8 " in data
    found = _from_exif(image)._replace(has_other_loss=is_lossy_webp or image.format in ("HEIF", "AVIF"))
    tables = getattr(image, "quantization", None)
    if is_reduced or not tables:
        return found
    steps, (width, height) = np.array(tables[min(tables)], np.float32).reshape(8, 8).clip(1), image.size
    if orientation in SIDEWAYS:
        steps, width, height = steps.T, height, width
    grid = width % 8 * (orientation in _FROM_RIGHT), height % 8 * (orientation in _FROM_BOTTOM)
    return found._replace(steps=steps, grid=grid)


def _from_exif(image: Image.Image) -> Provenance:
    try:
        exif = image.getexif()
        tags, model = exif.get_ifd(ExifTags.IFD.Exif), exif.get(ExifTags.Base.Model)
    except MemoryError:
        raise
    except Exception:  # broken metadata does not make a broken picture
        return Provenance()
    time, fraction = (str(tags.get(tag, exif.get(tag, ""))).strip("\0 ") for tag in _TIME_TAGS)
    captured = f"{time}.{fraction}" if time.strip("0: ") else ""
    return Provenance(captured, is_from_camera=bool(captured or model))
