"""Images that tests make for themselves."""

import io
import struct

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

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
