"""Object search and `duplicates` among 100,000 images, which are derived from the public sets."""

import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import bovwdist, compile_kernels, dataset, run, search_map
from bovwdist import load

_COUNT = 100_000
_FOLDER_SIZE = 10_000
_PANEL = (128, 96)


def _panel(photo: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A part of a photo, turned, and stretched along any axis so that it is no copy."""
    height, width = photo.shape[:2]
    turns = [cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2] for degrees in random.uniform(0, 360, 2)]
    linear = turns[0] @ np.diag([random.uniform(0.7, 0.9), random.uniform(1.1, 1.4)]) @ turns[1]
    centre = random.uniform(0.3, 0.7, 2) * (width, height)
    shift = np.array(_PANEL) / 2 - linear @ centre
    return cv2.warpAffine(photo, np.column_stack([linear, shift]), _PANEL, borderMode=cv2.BORDER_REFLECT)


def write_mosaics(folder: Path) -> list[Path]:
    """Images of 256x192, each of four warped parts of photos. Returns their folders."""
    random = np.random.default_rng(0)
    paths = sorted(dataset("corel10k").iterdir()) + sorted(dataset("flowers17").glob("*/*"))
    photos = [cv2.imread(str(path)) for path in paths]
    folders = [folder / str(number) for number in range(_COUNT // _FOLDER_SIZE)]
    for part in folders:
        part.mkdir(parents=True)
        for number in range(_FOLDER_SIZE):
            panels = [_panel(photos[row], random) for row in random.integers(len(photos), size=4)]
            cv2.imwrite(str(part / f"mosaic-{number}.jpg"), np.vstack([np.hstack(panels[:2]), np.hstack(panels[2:])]))
    return folders


def distractors(scratch: Path) -> Iterator[str]:
    """Buildings among 10,000 and 100,000 derived images: mAP, the time of a query, and `duplicates`."""
    buildings = dataset("buildings")
    folders = write_mosaics(scratch / "mosaics")
    compile_kernels(scratch)
    for chosen in (folders[:1], folders):
        store = scratch / f"store-{len(chosen)}"
        indexed = run([buildings / "images", *chosen], store, "objects", flags=("--labels", "none"))
        count = indexed.output["images"]["ok"]
        yield f"{count:,} images: {indexed}; {indexed.stages}"
        yield f"mAP {search_map(store, buildings):.3f}"
        model = load(store)
        seconds = []
        for query in sorted((buildings / "queries").iterdir()):
            started = time.perf_counter()
            model.search(query)
            seconds.append(time.perf_counter() - started)
        yield f"a query: median {np.median(seconds):.2f} s, longest {max(seconds[1:]):.2f} s, first {seconds[0]:.1f} s"
        checked = bovwdist("duplicates", store)
        yield f"duplicates: {checked}; {1000 * checked.seconds / count:.2f} ms an image; {len(checked.output)} groups"
