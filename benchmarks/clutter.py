"""A set for finding small objects: UKBench's, pasted into unrelated photos."""

import csv
import shutil
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import dataset, shuffled

_OBJECTS, _OTHERS = 100, 400
_WIDTH = 640


def objects_in_clutter(folder: Path, seed: int = 0) -> Path:
    """One view of each object is a query. Another lies in a photo, at a third of its width."""
    random = np.random.default_rng(seed)
    views = sorted(dataset("ukbench500").iterdir())
    photos = shuffled(sorted((dataset("logos") / "images").iterdir()), random)[: _OBJECTS + _OTHERS]
    for part in ("images", "queries"):
        (folder / part).mkdir(parents=True)
    truth = [("query", "match")]
    for number, path in enumerate(photos):
        photo = _at_width(cv2.imread(str(path)), _WIDTH)
        if number < _OBJECTS:
            query, pasted = (views[4 * number + view] for view in random.permutation(4)[:2])
            view = _at_width(cv2.imread(str(pasted)), _WIDTH // 3)[: len(photo)]
            top, left = random.integers(np.subtract(photo.shape[:2], view.shape[:2]) + 1)
            photo[top : top + view.shape[0], left : left + view.shape[1]] = view
            shutil.copy(query, folder / "queries")
            truth.append((query.name, f"{number}.jpg"))
        cv2.imwrite(str(folder / "images" / f"{number}.jpg"), photo, [cv2.IMWRITE_JPEG_QUALITY, 90])
    with open(folder / "truth.csv", "w", newline="") as table:
        csv.writer(table).writerows(truth)
    return folder


def _at_width(image: np.ndarray, width: int) -> np.ndarray:
    factor = width / image.shape[1]
    return cv2.resize(
        image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    )
