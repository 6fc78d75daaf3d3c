"""A small labelled collection for the demo: random views of real photographs that our dependencies ship.

scikit-learn's `china.jpg` and `flower.jpg` are by the Flickr users danielbuechele and vultilion, under CC BY 2.0.
Matplotlib's `grace_hopper.jpg` is the US Navy's, and in the public domain.
"""

import io
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from bovwdist.errors import InputError

VIEWS_PER_CLASS = 24
_SIZE = (192, 144)
# The package, its photograph, and a subject's centre and width in pixels.
_SUBJECTS = {
    "pagoda": ("sklearn", "datasets/images/china.jpg", (190, 190), 260),
    "lake": ("sklearn", "datasets/images/china.jpg", (500, 260), 200),
    "flower": ("sklearn", "datasets/images/flower.jpg", (320, 210), 320),
    "portrait": ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg", (260, 200), 300),
    "uniform": ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg", (270, 470), 250),
}


def make_demo(folder: Path) -> tuple[Path, Path]:
    """The folder of class folders, and a query that is not in it."""
    random, images, query = np.random.default_rng(0), folder / "images", folder / "query.jpg"
    contents = {}
    for label, (package, name, centre, width) in _SUBJECTS.items():
        spec = find_spec(package)
        assert spec
        photograph = np.asarray(Image.open(Path(str(spec.origin)).parent / name))
        targets = [images / label / f"{label}-{number:02}.jpg" for number in range(VIEWS_PER_CLASS)]
        for target in targets + [query] * (label == "pagoda"):
            Image.fromarray(_view(photograph, centre, width, random)).save(buffer := io.BytesIO(), "JPEG", quality=90)
            contents[target] = buffer.getvalue()
    for path in (query, *images.rglob("*.*")):
        if path.is_file() and not path.name.startswith(".") and path.read_bytes() != contents.get(path):
            raise InputError(f"{path} is not the demo's own; give the demo a new folder")
    for path, data in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return images, query


def _view(photograph: np.ndarray, centre: tuple[int, int], width: int, random: np.random.Generator) -> np.ndarray:
    middle = centre + random.uniform(-0.15, 0.15, 2) * width
    warp = cv2.getRotationMatrix2D(
        middle.tolist(), random.uniform(-15, 15), 2 * _SIZE[0] / width * random.uniform(0.9, 1.6)
    )
    warp[:, 2] += _SIZE - middle
    large = cv2.warpAffine(photograph, warp, (2 * _SIZE[0], 2 * _SIZE[1]), borderMode=cv2.BORDER_REFLECT)
    return cv2.convertScaleAbs(cv2.resize(large, _SIZE, interpolation=cv2.INTER_AREA), alpha=random.uniform(0.75, 1.15))
