"""The one path from a file's bytes to an upright, opaque, 8-bit RGB image of the working size."""

import io
import math
import mmap
import sys
import threading
import warnings
from functools import cache
from typing import IO, NamedTuple

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from bovwdist.errors import BovwError, InputError, OutOfMemory, UnreadableImage
from bovwdist.inputs.decoding import tiff
from bovwdist.inputs.decoding.appearance import flattened, in_srgb, is_transparent
from bovwdist.inputs.decoding.depth import to_display_range, usual_range
from bovwdist.inputs.decoding.metadata import SIDEWAYS, provenance_of
from bovwdist.provenance import Provenance
from bovwdist.sizes import long_side_for

pillow_heif.register_heif_opener(thumbnails=False)

# Raster formats only: Pillow hands some others, such as EPS, to outside programs.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF", "HEIF", "JPEG2000", "ICO", "QOI", "PCX", "TGA")
_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N", "F")
_DECODER_BYTES_PER_PIXEL = 16  # a progressive JPEG's coefficients, or JPEG 2000's planes, and the picture itself
_UNKNOWN_PIXELS = 50_000_000  # assumed of a file whose header could not be read
_END_OF_JPEG = b"\xff\xd9"
_lifting_guard = threading.Lock()
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@cache
def image_suffixes() -> set[str]:
    return {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS} | {".mpo"}


def starts_as_image(file: IO[bytes]) -> bool:
    """Whether Pillow knows the header."""
    try:
        _open(file)
    except UnidentifiedImageError:
        return False
    except BovwError:  # from the stream's storage
        raise
    except Exception:  # it has an image's signature, and decoding will say what is wrong with it
        return True
    return True


class Decoded(NamedTuple):
    pixels: np.ndarray
    size: tuple[int, int]  # the upright picture's width and height, before it was reduced
    provenance: Provenance = Provenance()


def decode(data: bytes, max_side: int, max_megapixels: float) -> np.ndarray:
    """Decode a file's first frame into shape (height, width, 3).

    It is no longer than `max_side` unless it is a panorama.
    """
    return decode_with_size(data, max_side, max_megapixels).pixels


def decode_with_size(data: bytes, max_side: int, max_megapixels: float) -> Decoded:
    if not data:
        raise UnreadableImage("empty file")
    with warnings.catch_warnings(action="ignore"):
        try:
            return _blaming(data, max_side, max_megapixels)
        except Image.DecompressionBombError:
            pass
        # limits.megapixels takes the place of Pillow's own guard. That is the whole process's, so it is put back.
        with _lifting_guard:
            guard, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            try:
                return _blaming(data, max_side, max_megapixels)
            finally:
                Image.MAX_IMAGE_PIXELS = guard


def _blaming(data: bytes, max_side: int, max_megapixels: float) -> Decoded:
    """Decode, and tell a bad file from a lack of memory."""
    pixels = _UNKNOWN_PIXELS
    try:
        if tags := tiff.tags_of(data):
            tiff.refuse_raw(tags, data)
            _require_within(pixels := tiff.pixel_count(tags), max_megapixels)
        try:
            image = _open(io.BytesIO(data))
        except UnidentifiedImageError:
            if not tags:
                raise
            image = tiff.decode_unusual(tags, data)
        _require_within(pixels := image.width * image.height, max_megapixels)
        return _decode(image, data, max_side)
    except (UnreadableImage, Image.DecompressionBombError):
        raise
    except UnidentifiedImageError:
        raise UnreadableImage("not an image in a known format") from None
    except MemoryError:
        raise lack_of_memory() from None
    except Exception as error:  # decoders raise whatever their parsing trips over
        if not has_memory_for(pixels):  # libjpeg, for one, then reports a broken stream
            raise lack_of_memory() from None
        reason = str(error).split(" (")[0].strip() or type(error).__name__
        raise UnreadableImage(f"damaged image: {reason}") from error


def _require_within(pixels: int, max_megapixels: float) -> None:
    if pixels > max_megapixels * 1e6:
        raise UnreadableImage(f"more than {max_megapixels:g} megapixels (limits.megapixels)")


def has_memory_for(pixels: int = _UNKNOWN_PIXELS) -> bool:
    """Whether a decoder could have all that it may ask for. No page is touched."""
    try:
        mmap.mmap(-1, max(pixels, 1) * _DECODER_BYTES_PER_PIXEL, mmap.MAP_PRIVATE).close()
    except OSError:
        return False
    return True


def lack_of_memory() -> OutOfMemory:
    return OutOfMemory(
        "there is too little memory to decode it. Allow more or use fewer workers, and the same command resumes; "
        "or leave large images out with limits.megapixels"
    )


def _open(file: IO[bytes]) -> Image.Image:
    return Image.open(file, formats=FORMATS)


def _decode(image: Image.Image, data: bytes, max_side: int) -> Decoded:
    stored_size = image.size
    shrink = min(1, long_side_for(stored_size, max_side) / max(stored_size))
    if shrink == 1 and _is_plain_jpeg(image, data) and (bgr := _decoded_by_opencv(data)) is not None:
        return Decoded(
            cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), stored_size, provenance_of(image, data, 1, is_reduced=False)
        )
    if shrink < 1:  # JPEG can skip detail while it decodes; the margin keeps its blocky reduction out of the result
        image.draft(None, (math.ceil(image.width * shrink * 1.5), math.ceil(image.height * shrink * 1.5)))
    has_more_frames = _has_more_frames(image)
    deep_colour = image.mode in ("RGB", "RGBA") and _has_16_bits(image)
    image.load()
    orientation, profile = _orientation(image), image.info.get("icc_profile")
    provenance = provenance_of(image, data, orientation, is_reduced=shrink < 1)._replace(
        has_unread_data=has_more_frames or deep_colour or image.mode in _DEEP_MODES,
        is_transparent=is_transparent(image),
    )

    if deep_colour:  # Pillow keeps the high byte alone
        image = _deep_colour(data, image)
    elif image.mode in _DEEP_MODES:
        image = _deep_gray(image)
    if image.has_transparency_data:
        image = flattened(image)
    elif image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    width, height = image.size
    if shrink < 1:
        is_as_stored = (width > height) == (stored_size[0] > stored_size[1])  # some decoders turn a picture themselves
        width, height = stored_size if is_as_stored else stored_size[::-1]
        size = (max(1, round(width * shrink)), max(1, round(height * shrink)))
        image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    upright_size = (height, width) if orientation in SIDEWAYS else (width, height)
    return Decoded(np.asarray(in_srgb(image, profile)), upright_size, provenance)


def _is_plain_jpeg(image: Image.Image, data: bytes) -> bool:
    """Whole, in colour, upright and without a colour profile."""
    is_whole_jpeg = image.format == "JPEG" and data.endswith(_END_OF_JPEG)
    return is_whole_jpeg and image.mode == "RGB" and "icc_profile" not in image.info and _orientation(image) == 1


def _decoded_by_opencv(data: bytes) -> np.ndarray | None:
    """Decode a JPEG with OpenCV, which gives the same pixels from the same libjpeg.

    For a small file, Pillow's steps around libjpeg take as long again.
    """
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)


def _has_more_frames(image: Image.Image) -> bool:
    """Whether a file has further frames or pages. Those of an MPO do not count, since they are previews or depths."""
    try:
        return image.format != "MPO" and getattr(image, "is_animated", False)
    except MemoryError:
        raise
    except Exception:  # a broken second frame does not make a broken first one
        return True


def _has_16_bits(image: Image.Image) -> bool:
    """Whether a file has 16 bits, by its decoder's arguments: a raw mode such as RGB;16B, or PPM's largest value."""
    arguments = str([tile.args for tile in getattr(image, "tile", ())])
    return image.format in ("PNG", "TIFF", "PPM") and (";16" in arguments or "65535" in arguments)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except MemoryError:
        raise
    except Exception:  # broken metadata does not make a broken picture
        return 1


def _deep_gray(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    gray = to_display_range(values)
    if "transparency" in image.info:
        gray[values == image.info["transparency"]] = 255
    return Image.fromarray(gray)


def _deep_colour(data: bytes, high_bytes: Image.Image) -> Image.Image:
    coarse = np.asarray(high_bytes)[..., :3]
    low, high = usual_range(coarse)
    if high - low > 63 and len(np.unique(coarse[::4, ::4])) > 32:
        return high_bytes  # all 16 bits are in use, so the high byte is the picture
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.ndim != 3 or values.shape[1::-1] != high_bytes.size:
        return high_bytes
    return tiff.from_opencv(values)


def jpeg_bytes(rgb: np.ndarray, quality: int = 75) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def from_jpeg(thumbnail: np.ndarray) -> np.ndarray:
    """Decode one of the store's own thumbnails in RGB."""
    return np.asarray(Image.open(io.BytesIO(thumbnail.tobytes()), formats=["JPEG"]))


def gray_from_jpeg(thumbnail: np.ndarray) -> np.ndarray:
    """Decode one of the store's own thumbnails in grey."""
    return cv2.imdecode(thumbnail, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION)


def from_memory(image: object, max_side: int = sys.maxsize) -> np.ndarray:
    """Check pixels that a caller holds. A PIL image is treated as its file would be, and reduced to `max_side`."""
    return from_memory_with_size(image, max_side).pixels


def from_memory_with_size(image: object, max_side: int) -> Decoded:
    if isinstance(image, Image.Image):
        if not (image.width and image.height):
            raise UnreadableImage("an image with no pixels")
        try:
            side = min(max_side, max(image.size))
            if _has_16_bits(image) and (file := getattr(image, "fp", None)):  # not yet loaded, and so not yet cut to 8
                file.seek(0)
                return decode_with_size(file.read(), side, math.inf)
            return _decode(image.copy(), b"", side)
        except (OSError, ValueError) as error:  # its file is cut short, or has been closed
            raise UnreadableImage(f"damaged image: {error}") from error
    if not hasattr(image, "__array__"):
        raise InputError(f"an image must be a NumPy array or a PIL image, not {type(image).__name__}")
    array = np.asarray(image)
    if array.dtype != np.uint8 or not array.size or not (array.ndim == 2 or array.shape[2:] == (3,)):
        found = f"{array.dtype} of shape {array.shape}"
        raise UnreadableImage(f"an image must be uint8 of shape (height, width) or (height, width, 3), not {found}")
    return Decoded(np.ascontiguousarray(array), (array.shape[1], array.shape[0]))
