"""A small labelled collection for the demo: simulated viewpoints of subjects in photographs that our dependencies ship.

Each view has its own perspective and parallax. Plain crops would be versions of one photograph, which no run tests.

scikit-learn's `china.jpg` and `flower.jpg` are by the Flickr users danielbuechele and vultilion, under CC BY 2.0.
Matplotlib's `grace_hopper.jpg` is the US Navy's, and in the public domain.
"""

import io
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from bovwdist.errors import InputError

VIEWS_PER_CLASS = 24
_VIEW_WIDTH = 192
_VIEW_HEIGHT = 144
_PARALLAX = 0.035  # of a view's width, by which its parts move against each other
_QUERY_CLASS = "pagoda"


class _Subject(NamedTuple):
    """A part of a photograph, in pixels. Its views make one class."""

    package: str
    file: str
    centre: tuple[int, int]
    width: int


_SUBJECTS = {
    "pagoda": _Subject("sklearn", "datasets/images/china.jpg", (190, 190), 260),
    "lake": _Subject("sklearn", "datasets/images/china.jpg", (500, 260), 200),
    "flower": _Subject("sklearn", "datasets/images/flower.jpg", (320, 210), 320),
    "portrait": _Subject("matplotlib", "mpl-data/sample_data/grace_hopper.jpg", (260, 200), 300),
    "uniform": _Subject("matplotlib", "mpl-data/sample_data/grace_hopper.jpg", (270, 470), 250),
}


def make_demo(folder: Path) -> tuple[Path, Path]:
    """Write the demo's images into `folder`. Raise `InputError` if other files are in their place.

    Returns
    -------
    images : Path
        A folder with a subfolder for each class.
    query : Path
        One more view, which is not among the images.
    """
    images = folder / "images"
    query = folder / "query.jpg"
    random = np.random.default_rng(0)
    contents = {}
    for label, subject in _SUBJECTS.items():
        photograph = _read_photograph(subject)
        paths = [images / label / f"{label}-{number:02}.jpg" for number in range(VIEWS_PER_CLASS)]
        if label == _QUERY_CLASS:
            paths.append(query)
        for path in paths:
            contents[path] = _jpeg(_random_view(photograph, subject, random))

    for path in (query, *images.rglob("*.*")):
        is_visible_file = path.is_file() and not path.name.startswith(".")
        if is_visible_file and path.read_bytes() != contents.get(path):
            raise InputError(f"{path} is not the demo's own; give the demo a new folder")

    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return images, query


def _read_photograph(subject: _Subject) -> np.ndarray:
    spec = find_spec(subject.package)  # without importing it, which is slow
    assert spec
    package_folder = Path(str(spec.origin)).parent
    return np.asarray(Image.open(package_folder / subject.file))


def _jpeg(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def _random_view(photograph: np.ndarray, subject: _Subject, random: np.random.Generator) -> np.ndarray:
    centre = subject.centre + random.uniform(-0.15, 0.15, 2) * subject.width
    degrees = random.uniform(-15, 15)
    zoom = random.uniform(0.9, 1.6)
    brightness = random.uniform(0.75, 1.15)

    # Warping does not antialias, so the view is drawn at twice its size and then shrunk.
    large_size = (2 * _VIEW_WIDTH, 2 * _VIEW_HEIGHT)
    warp = cv2.getRotationMatrix2D(centre.tolist(), degrees, large_size[0] / subject.width * zoom)
    warp[:, 2] += np.array(large_size) / 2 - centre  # moves the centre to the middle of the view
    shifts = cv2.resize(
        random.normal(0, _PARALLAX * large_size[0], (3, 4, 2)), large_size, interpolation=cv2.INTER_CUBIC
    )
    places = np.indices(large_size).T + shifts
    sources = cv2.transform(places.astype(np.float32), cv2.invertAffineTransform(warp))
    large = cv2.remap(photograph, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    view = cv2.resize(large, (_VIEW_WIDTH, _VIEW_HEIGHT), interpolation=cv2.INTER_AREA)
    return cv2.convertScaleAbs(view, alpha=brightness)
