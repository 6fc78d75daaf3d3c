"""TIFFs that Pillow does not read, or should not: float colour, many bands, and camera RAW."""

import io
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from bovwdist.errors import UnreadableImage
from bovwdist.inputs.decoding.depth import to_display_range

RAW = "a camera RAW file; export it as JPEG or TIFF"
_SAMPLE_TYPES = {1: "unsigned integers", 2: "signed integers", 3: "floats", 5: "complex integers", 6: "complex floats"}
_REDUCED, _INTERLEAVED, _GREY, _RGB = 1, 1, 1, 2


def refuse_raw(tags: Mapping[int, Any], data: bytes) -> None:
    """Refuse a camera RAW file. Its first image is a thumbnail, and the sensor's data hangs below that."""
    hangs_below = tags.get(Tag.NewSubfileType) == _REDUCED and Tag.SubIFDs in tags
    if Tag.DNGVersion in tags or hangs_below or data[8:10] == b"CR":
        raise UnreadableImage(RAW)


def tags_of(data: bytes) -> Mapping[int, Any] | None:
    """Return the tags of a TIFF's first image, or `None` if the data has no such image."""
    if not data.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return None
    is_big = 43 in data[2:4]
    tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if is_big else 8])
    (stream := io.BytesIO(data)).seek(tags.next)
    tags.load(stream)
    return tags if Tag.ImageWidth in tags and Tag.ImageLength in tags else None


def pixel_count(tags: Mapping[int, Any]) -> int:
    return tags[Tag.ImageWidth] * tags[Tag.ImageLength]


def decode_unusual(tags: Mapping[int, Any], data: bytes) -> Image.Image:
    """Grey or RGB in a sample type that only OpenCV reads. Of other bands, nothing says which make a picture."""
    bands, colours = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.PhotometricInterpretation)
    is_plain = (bands, colours) in ((1, _GREY), (3, _RGB), (4, _RGB))
    if is_plain and (bands == 1 or tags.get(Tag.PlanarConfiguration, _INTERLEAVED) == _INTERLEAVED):
        values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if values is not None:
            has_alpha = tags.get(Tag.ExtraSamples) != (0,)  # and not a further band, such as infrared
            return from_opencv(values if has_alpha or bands == 1 else values[..., :3])
    bits, kind = (tags.get(tag, (1,))[0] for tag in (Tag.BitsPerSample, Tag.SampleFormat))
    samples = f"{bands} band{'s' * (bands > 1)} of {bits}-bit {_SAMPLE_TYPES.get(kind, 'samples')}"
    raise UnreadableImage(f"a TIFF with {samples}; export it as grey or RGB")


def from_opencv(values: np.ndarray) -> Image.Image:
    """Make an 8-bit image from deep grey, BGR or BGRA values."""
    if values.ndim == 2:
        return Image.fromarray(to_display_range(values))
    image = Image.fromarray(to_display_range(values[..., 2::-1]))
    if values.shape[2] == 4:
        alpha = values[..., 3]
        image.putalpha(Image.fromarray(cv2.convertScaleAbs(alpha, alpha=255 / max(float(alpha.max()), 1))))
    return image
