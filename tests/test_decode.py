import struct
import zlib

import cv2
import numpy as np
import psutil
import pytest
from pictures import encoded, scene
from PIL import Image, ImageOps

from bovwdist.errors import UnreadableImage
from bovwdist.images import isolated
from bovwdist.images.decode import decode
from bovwdist.images.isolated import decode_isolated

PICTURE = cv2.GaussianBlur(scene(0, (96, 64)), (0, 0), 1.5)
GRAY = PICTURE[..., 1].copy()


def read(data, side=640):
    return decode(data, side, 250)


def assert_close(found, expected, gap=1):
    expected = expected if expected.ndim == 3 else np.dstack([expected] * 3)
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).mean() <= gap


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        *(("RGB", name, {}) for name in ("PNG", "TIFF", "BMP", "PPM", "GIF")),
        *(("RGB", name, {"quality": 95}) for name in ("JPEG", "WEBP", "AVIF", "HEIF")),
        ("RGB", "JPEG", {"progressive": True, "quality": 95}),
        ("CMYK", "JPEG", {"quality": 95}),
        ("RGBA", "PNG", {}),
        *(
            ("RGB", name, {"save_all": True, "append_images": [Image.new("RGB", (96, 64))]})
            for name in ("GIF", "TIFF", "PNG")
        ),
    ],
)
def test_every_format_gives_the_same_picture(mode, format, options):
    assert_close(read(encoded(Image.fromarray(PICTURE).convert(mode), format, **options)), PICTURE, gap=8)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(format, orientation):
    marked = Image.fromarray(PICTURE)
    marked.getexif()[0x0112] = orientation
    data, upright = encoded(PICTURE, format, exif=marked.getexif()), ImageOps.exif_transpose(marked)
    assert_close(read(data), np.asarray(upright), gap=8)
    assert_close(read(data, 48), np.asarray(upright.reduce(2)), gap=8)


@pytest.mark.parametrize(("order", "mark"), [("<", b"II"), (">", b"MM")])
@pytest.mark.parametrize(("kind", "form"), [(3, "Hxx"), (4, "I")])
@pytest.mark.parametrize(("orientation", "shape"), [(1, (64, 96, 3)), (6, (96, 64, 3))])
def test_exif_in_either_byte_order_and_width(order, mark, kind, form, orientation, shape):
    exif = b"Exif\0\0" + mark + struct.pack(f"{order}HIHHHI{form}I", 42, 8, 1, 0x0112, kind, 1, orientation, 0)
    assert read(encoded(PICTURE, "JPEG", exif=exif)).shape == shape


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_drawing_on_a_transparent_ground_is_flattened_onto_white(mode):
    ink = (GRAY > 128).astype(np.uint8) * 255
    drawing = Image.fromarray(np.dstack([ink * 0] * 3 + [ink]))
    assert_close(read(encoded(drawing.quantize() if mode == "P" else drawing.convert(mode))), 255 - ink)


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".pnm"])
@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize("image", [GRAY, PICTURE], ids=["grey", "colour"])
def test_deep_files(suffix, white, image):
    deep = np.rint((image[..., ::-1] if image.ndim == 3 else image) / 255 * white).astype(np.uint16)
    assert_close(read(cv2.imencode(suffix, deep)[1].tobytes()), image)


@pytest.mark.parametrize(
    ("data", "reason"),
    [(b"", "empty file"), (b"<html>404</html>", "not an image"), (encoded(scene(0), "JPEG")[:3000], "truncated")],
    ids=["empty", "html", "half"],
)
def test_broken_files_give_their_reason(data, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode_isolated(data, 640, 250, 30)


def test_a_header_past_the_limit_is_refused_undecoded():
    header = b"IHDR" + struct.pack(">II5B", 60_000, 60_000, 8, 0, 0, 0, 0)
    data = encoded(GRAY)
    with pytest.raises(UnreadableImage, match="more than 250 megapixels"):
        read(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_a_large_photo_is_shrunk():
    large = cv2.resize(PICTURE, None, fx=40, fy=40, interpolation=cv2.INTER_CUBIC)
    assert_close(read(encoded(large, "JPEG"), 96), PICTURE, gap=2)


def test_a_decoder_that_takes_too_long_costs_only_that_file():
    files = [encoded(PICTURE), encoded(Image.new("1", (15_000, 15_000)), transparency=0), encoded(GRAY)]
    before, slow, after = isolated.decode_all_isolated(files, 640, 250, 0.2)
    assert "took over 0.2 seconds" in str(slow)
    assert_close(before, PICTURE, gap=0)
    assert_close(after, GRAY, gap=0)


def test_a_decoder_that_crashes_costs_only_that_file(monkeypatch):
    def doomed(take=isolated._take):
        helper = take()
        psutil.Process(helper.pid).send_signal(11)
        return helper

    with monkeypatch.context() as patch:
        patch.setattr(isolated, "_take", doomed)
        with pytest.raises(UnreadableImage, match="crashes its decoder"):
            decode_isolated(encoded(PICTURE), 640, 250, 30)
    assert_close(decode_isolated(encoded(PICTURE), 640, 250, 30), PICTURE, gap=0)


def test_pillows_own_guard_neither_refuses_a_file_nor_is_left_off(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert_close(read(encoded(PICTURE, "TIFF")), PICTURE, gap=0)
    assert Image.MAX_IMAGE_PIXELS == 100
