"""A million real files in tar archives, through `run`, `update` and `search`. They are derived, so only cost counts."""

import io
import tarfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import bovwdist, compile_kernels, dataset, run, size_of

IMAGES_PER_TAR = 10_000
_SIZE = (48, 36)
_CONFIG = """
[features]
kind = "hsv"

[encoding]
kind = "mean"
bits = 8
"""


def million_files(scratch: Path) -> Iterator[str]:
    """50,000 and then a million small JPEGs in tars, with one colour histogram each and labels from their names."""
    compile_kernels(scratch)
    config = scratch / "colour.toml"
    config.write_text(_CONFIG)
    query = next(dataset("corel10k").iterdir())
    for count in (50_000, 1_000_000):
        images, store = scratch / f"tars{count}", scratch / f"store{count}"
        write_tars(images, range(count // IMAGES_PER_TAR))
        done = run([images], store, str(config), flags=("--labels", "prefix"))
        yield f"{count:,}: run {done}, {1000 * done.seconds / count:.3f} ms an image, store {size_of(store)}"
        yield done.stages
        write_tars(images, range(1000, 1001))
        yield f"{count:,}: update with {IMAGES_PER_TAR:,} more {bovwdist('update', store)}"
        yield f"{count:,}: search {bovwdist('search', store, query)}"


def write_tars(folder: Path, numbers: range) -> None:
    folder.mkdir(exist_ok=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(_write_tar, [folder] * len(numbers), numbers))


@cache
def _originals() -> list[tuple[str, np.ndarray]]:
    paths = sorted(dataset("corel10k").iterdir())
    return [(path.name.partition("_")[0], cv2.resize(cv2.imread(str(path)), (96, 72))) for path in paths]


def _write_tar(folder: Path, number: int) -> None:
    """A random crop of each Corel image, turned and tinted so that few are copies of one another."""
    random = np.random.default_rng(number)
    width, height = _SIZE
    with tarfile.open(folder / f"{number:04}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        for index, (label, image) in enumerate(_originals()[:IMAGES_PER_TAR]):
            left, top = random.integers(_SIZE)
            crop = np.rot90(image[top : top + height, left : left + width], random.integers(4))
            data = cv2.imencode(".jpg", cv2.add(crop, (*random.uniform(-8, 8, 3), 0)))[1].tobytes()
            member = tarfile.TarInfo(f"{label}_{number * IMAGES_PER_TAR + index}.jpg")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
