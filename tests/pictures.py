"""Images that tests make for themselves."""

import functools
import io
import struct

import cv2
import numpy as np
from PIL import Image, ImageDraw, TiffImagePlugin

CLASSES = ("rings", "stripes", "tiles")


def texture(kind, seed, size=(80, 64)):
    random = np.random.default_rng([seed, CLASSES.index(kind)])
    x, y = np.meshgrid(np.arange(size[0]) + random.uniform(0, 20), np.arange(size[1]) + random.uniform(0, 20))
    wave = {
        "rings": np.sin(np.hypot(x - 50, y - 40) / 1.3),
        "stripes": np.sin((x + 0.2 * y) / 3.5),
        "tiles": np.sin(x / 2.2) * np.sin(y / 2.2),
    }[kind]
    image = (wave[..., None] + 1.3) * random.uniform(50, 100, 3) + random.normal(0, 16, (*wave.shape, 3))
    return image.clip(0, 255).astype(np.uint8)


def scene(seed, size=(200, 150)):
    """Overlapping shapes: rich in keypoints, and unlike any other seed's."""
    random = np.random.default_rng(seed)
    image = np.full((size[1] * 2, size[0] * 2, 3), random.integers(256, size=3), np.uint8)
    for _ in range(120):
        corners = random.uniform(0, 1, 2) * image.shape[1::-1] + random.normal(0, size[0] / 6, (3, 2))
        cv2.fillPoly(image, [corners.astype(np.int32)], random.integers(256, size=3).tolist())
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


def tiff(values, photometric):
    """Of any bands and sample type, which Pillow cannot write."""
    (height, width, bands), tags = values.shape, TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: width, 257: height, 258: (8 * values.itemsize,) * bands, 259: 1, 262: photometric, 273: 0})
    tags.update({277: bands, 278: height, 279: values.nbytes, 339: (3 if values.dtype.kind == "f" else 1,) * bands})
    return b"II*\0" + struct.pack("<I", 8) + tags.tobytes(8) + values.tobytes()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else encoded(content))
    return path


def collection(folder, per_class=12):
    for kind in CLASSES:
        for number in range(per_class):
            save(folder / kind / f"{number}.png", texture(kind, number))
    return folder


def photo(seed, size=(200, 150)):
    """A scene with a grain of its own all over, as a photograph has."""
    grain = cv2.resize(np.random.default_rng([seed, 1]).normal(0, 14, (36, 48)), size, interpolation=cv2.INTER_CUBIC)
    return (0.8 * scene(seed, size) + 25 + grain[..., None]).clip(0, 255).astype(np.uint8)


def _turned(image, degrees):
    return np.asarray(Image.fromarray(image).rotate(degrees, Image.BICUBIC))


def _cropped(image, random, share):
    height, width = (round(share * length) for length in image.shape[:2])
    top, left = random.integers(image.shape[0] - height), random.integers(image.shape[1] - width)
    return image[top : top + height, left : left + width]


def _noisy(image, random, deviation):
    return (image + random.normal(0, deviation, image.shape)).clip(0, 255).astype(np.uint8)


def _next_frame(image, random):
    moved = _cropped(_turned(image, 1), random, 0.95).copy()
    moved[50:100, 70:130] = moved[44:94, 58:118]
    return _noisy(moved, random, 4)


# Each makes, from a photo and a random generator, an image that is related to it.
VERSIONS = {
    "mirrored": lambda image, random: image[:, ::-1].copy(),
    "quarter turn": lambda image, random: np.rot90(image).copy(),
    "rotated": lambda image, random: _turned(image, random.uniform(8, 40)),
    "cropped": lambda image, random: _cropped(image, random, 0.75).copy(),
    "noisy": lambda image, random: _noisy(image, random, 25),
    "dark": lambda image, random: _noisy(image // 4, random, 1),
    "bright": lambda image, random: cv2.convertScaleAbs(image, alpha=1.4),
    "next frame": _next_frame,
    "all at once": lambda image, random: _noisy(_cropped(_turned(image[:, ::-1], 100), random, 0.85), random, 8),
}


def viewpoint(image, random):
    """The same scene from elsewhere: near and far parts have moved against each other."""
    size = image.shape[1::-1]
    shifts = cv2.resize(random.normal(0, 0.04 * size[0], (3, 4, 2)), size, interpolation=cv2.INTER_CUBIC)
    places = (np.indices(size).T + shifts).astype(np.float32)
    return cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


@functools.cache
def _digits():
    from sklearn.datasets import load_digits

    return load_digits()


def digit(number):
    """A handwritten digit of 28x28, from the UCI set that scikit-learn ships."""
    ink = cv2.resize(_digits().images[number] * 255 / 16, (20, 20), interpolation=cv2.INTER_CUBIC)
    return np.dstack([np.pad(ink.clip(0, 255).astype(np.uint8), 4)] * 3)


def form(seed):
    """An invoice on one template, with amounts of its own."""
    page = Image.new("RGB", (620, 877), "white")
    pen = ImageDraw.Draw(page)
    pen.rectangle((40, 40, 580, 140), "navy")
    for line, amount in enumerate(np.random.default_rng(seed).integers(10**9, size=12)):
        pen.text((60, 200 + 40 * line), f"Item {line}        {amount:,}", "black", font_size=14)
    return np.asarray(page)


def product(seed):
    """One outline on a white ground, with a pattern of its own."""
    outline = cv2.ellipse(np.zeros((150, 200), np.uint8), (100, 80), (75, 42), -10, 0, 360, 1, -1)
    return np.where(outline[..., None], photo(seed) // 2, 255).astype(np.uint8)
