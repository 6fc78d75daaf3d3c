import io
import struct
import zlib

import cv2
import numpy as np
import psutil
import pytest
from pictures import encoded, scene, tiff
from PIL import Image, ImageCms, ImageOps

from bovwdist.errors import UnreadableImage
from bovwdist.inputs.decoding import isolated
from bovwdist.inputs.decoding.decode import decode, from_memory
from bovwdist.inputs.decoding.isolated import decode_isolated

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
    (before, *_), slow, (after, *_) = isolated.decode_all_isolated(files, 640, 250, 0.2)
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
    assert_close(decode_isolated(encoded(PICTURE), 640, 250, 30).pixels, PICTURE, gap=0)


def test_pillows_own_guard_neither_refuses_a_file_nor_is_left_off(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert_close(read(encoded(PICTURE, "TIFF")), PICTURE, gap=0)
    assert Image.MAX_IMAGE_PIXELS == 100


FULL = cv2.normalize(GRAY, None, 0, 255, cv2.NORM_MINMAX)


def with_marks(values, where, mark):
    values = values.copy()
    values[where] = mark
    return values


@pytest.mark.parametrize(
    "deep",
    [
        *(with_marks(FULL.astype(np.uint16) * 16, np.s_[5, 5:9], hot) for hot in (4096, 9000, 65535)),
        with_marks(FULL.astype(np.uint16) * 16, np.s_[:1], 65535),
        with_marks(with_marks(FULL.astype(np.uint16) * 16, np.s_[:1], 65535), np.s_[3, 3], 40_000),
        FULL.astype(np.uint16) * 4 + 30_000,
        with_marks(FULL.astype(np.uint16) + 7000, np.s_[:1], 0),
        *(with_marks(FULL / np.float32(255), np.s_[:1], mark) for mark in (-9999, np.nan, np.inf, -3.4e38)),
        with_marks(FULL / np.float32(255), np.s_[5, 5], 1000),
        FULL / np.float32(1e5),
        FULL / 255,
    ],
    ids=range(14),
)
def test_extreme_pixels_and_narrow_bands_give_the_8_bit_picture(deep):
    assert_close(read(cv2.imencode(".tiff", deep)[1].tobytes())[6:], FULL[6:], gap=4)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_a_hot_pixel_in_a_colour_file(suffix):
    deep = with_marks(PICTURE[..., ::-1].astype(np.uint16) * 16, np.s_[5, 5], 65535)
    assert_close(read(cv2.imencode(suffix, deep)[1].tobytes()), PICTURE)
    marked = cv2.imencode(suffix, with_marks(PICTURE[..., ::-1].astype(np.uint16), np.s_[:20], 65535))[1].tobytes()
    assert_close(read(marked)[20:], PICTURE[20:])
    assert_close(from_memory(Image.open(io.BytesIO(marked)))[20:], PICTURE[20:])


@pytest.mark.parametrize("inks", [[255], [0, 255]], ids=["white", "both"])
def test_a_light_drawing_gets_a_ground_that_shows_it(inks):
    drawn = GRAY > 128
    ink = np.resize(np.array(inks, np.uint8), GRAY.shape)
    flat = read(encoded(np.dstack([ink] * 3 + [drawn.astype(np.uint8) * 255])))[..., 0].astype(int)
    [ground] = np.unique(flat[~drawn])
    assert np.abs(flat[drawn] - ground).min() > 100


def swapped_primaries():
    """sRGB with its red and blue exchanged, which is as far from sRGB as a real profile needs to be."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"tXYZ", 1).replace(b"bXYZ", b"rXYZ", 1).replace(b"tXYZ", b"bXYZ", 1)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_colour_profile_gives_the_srgb_export(format):
    assert_close(read(encoded(PICTURE[..., ::-1].copy(), format, icc_profile=swapped_primaries())), PICTURE, gap=8)
    plain = read(encoded(PICTURE, format))
    for profile in (ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"broken"):
        assert_close(read(encoded(PICTURE, format, icc_profile=profile)), plain, gap=0)


def test_a_float_rgb_tiff_is_read_and_one_of_many_bands_is_named():
    assert_close(read(tiff(PICTURE / np.float32(255), photometric=2)), PICTURE)
    with pytest.raises(UnreadableImage, match="13 bands of 16-bit unsigned integers"):
        read(tiff(np.dstack([GRAY] * 13).astype(np.uint16), photometric=1))


def test_a_raw_file_is_not_taken_for_its_thumbnail():
    with pytest.raises(UnreadableImage, match="camera RAW"):
        read(encoded(PICTURE, "TIFF", tiffinfo={50706: b"\1\4\0\0"}))


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"keep_rgb": True}]
)
def test_a_plain_jpeg_has_the_pixels_that_pillow_gives(options):
    data = encoded(scene(0, (101, 67)), "JPEG", **options)
    np.testing.assert_array_equal(decode(data, 640, 250), np.asarray(Image.open(io.BytesIO(data))))
