"""Time and memory at size. Derived images and vectors measure cost only, never accuracy."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import compile_kernels, dataset, run, size_of

_WIDEST_MARGIN = 0.15  # that a crop takes from each edge, as a fraction of the image


def derive(source: str, folder: Path, count: int, size: tuple[int, int]) -> Path:
    """Random crops of a dataset's images at this (width, height), some mirrored, that keep the label in their name."""
    paths = sorted(dataset(source).glob("*.jpg"))
    random = np.random.default_rng(0)
    folder.mkdir()
    for first, path in enumerate(paths[:count]):
        image = cv2.imread(str(path))
        label = path.name.partition("_")[0]
        for number in range(first, count, len(paths)):
            view = _random_view(image, size, random)
            cv2.imwrite(str(folder / f"{label}_{number}.jpg"), view, [cv2.IMWRITE_JPEG_QUALITY, 85])
    return folder


def _random_view(image: np.ndarray, size: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    height, width = image.shape[:2]
    margins = random.uniform(0, _WIDEST_MARGIN, 4) * (height, width, height, width)
    top, left, bottom, right = margins.astype(int) + 1
    direction = random.choice([-1, 1])  # -1 mirrors it
    view = cv2.resize(image[top:-bottom, left:-right][:, ::direction], size)
    view[:8, :8] = random.integers(256, size=3)  # so that no two files are the same
    return view


def camera_like(folder: Path, count: int, size: tuple[int, int] = (2592, 1944)) -> Path:
    """Enlarged photos with a sensor's grain, which makes a JPEG as large and as slow to decode as a camera's."""
    paths = sorted(dataset("flowers17").glob("*/*.jpg"))
    random = np.random.default_rng(0)
    grain = random.normal(8, 4, (size[1], size[0], 1)).clip(0).astype(np.uint8).repeat(3, axis=2)
    for index in random.permutation(len(paths))[:count]:
        target = folder / paths[index].parent.name / paths[index].name
        target.parent.mkdir(parents=True, exist_ok=True)
        enlarged = cv2.resize(cv2.imread(str(paths[index])), size)
        cv2.imwrite(str(target), cv2.add(enlarged, grain), [cv2.IMWRITE_JPEG_QUALITY, 92])
    return folder


def camera(scratch: Path) -> Iterator[str]:
    """1,000 photos of 5 megapixels, with the default preset."""
    compile_kernels(scratch)
    images = camera_like(scratch / "images", 1000)
    done = run([images], scratch / "store", "photos")
    yield f"{done}, accuracy {done.accuracy:.1%}; images {size_of(images)}, store {size_of(scratch / 'store')}"
    yield done.stages


def large_photos(scratch: Path) -> Iterator[str]:
    """50 photos of 24 megapixels, with the default preset."""
    yield str(run([derive("ghim200", scratch / "images", 50, (6000, 4000))], scratch / "store", "photos"))


def leave_one_out(scratch: Path) -> Iterator[str]:
    """Leave-one-out over 20,000 histograms of 1,000 words, under all nine metrics."""
    images = [dataset("corel10k"), derive("corel10k", scratch / "images", 10_000, (192, 128))]
    for kind in ("sift", "dense-sift"):
        settings = [f"features.kind={kind}", "vocabulary.words=1000", "classifier=knn", "knn.normalize=false"]
        run(images, scratch / "store", "knn-2012", *settings, flags=("--labels", "none"))
        done = run(images, scratch / "store", "knn-2012", *settings)
        metrics = {row["metric"] for row in done.output["results"]}
        yield f"{kind}, {len(metrics)} metrics, from stored vectors: {done}"


def paper_size(scratch: Path) -> Iterator[str]:
    """The 2017 paper's whole grid on Corel-10K and 10,000 derived images of 400x300."""
    images = [dataset("corel10k"), derive("ghim200", scratch / "ghim", 10_000, (400, 300))]
    done = run(images, scratch / "store", "fisher-2017-tables")
    yield f"{done}, store {size_of(scratch / 'store')}"
    yield done.stages


def ten_times(scratch: Path) -> Iterator[str]:
    """20,000 and then 200,000 small derived images, with the default preset."""
    compile_kernels(scratch)
    for count in (20_000, 200_000):
        done = run([derive("corel10k", scratch / f"images{count}", count, (96, 64))], scratch / str(count), "photos")
        yield f"{count:,}: {done}, {1000 * done.seconds / count:.1f} ms an image, store {size_of(scratch / str(count))}"
        yield done.stages
