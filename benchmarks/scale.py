"""Time and memory at size. Derived images and vectors measure cost only, never accuracy."""

import sys
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import compile_kernels, dataset, measure, run, size_of
from bovwdist import load
from bovwdist.artifacts.index import Index
from bovwdist.artifacts.vectors import Vectors
from bovwdist.engine.executor import Engine
from bovwdist.engine.progress import Progress
from bovwdist.launch.connect import Placement
from bovwdist.normalization import unit_rows
from bovwdist.retrieval.metrics import METRICS
from bovwdist.stages.index import compress
from bovwdist.stages.manifest import SHARD_IMAGES
from bovwdist.store import Store
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Result


def derive(source: str, folder: Path, count: int, size: tuple[int, int]) -> Path:
    """Random crops, some mirrored, that keep the label in their name."""
    paths, random = sorted(dataset(source).glob("*.jpg")), np.random.default_rng(0)
    folder.mkdir()
    for first, path in enumerate(paths[:count]):
        image = cv2.imread(str(path))
        for number in range(first, count, len(paths)):
            top, left, bottom, right = (random.uniform(0, 0.15, 4) * np.tile(image.shape[:2], 2)).astype(int) + 1
            view = cv2.resize(image[top:-bottom, left:-right][:, :: random.choice([-1, 1])], size)
            view[:8, :8] = random.integers(256, size=3)  # so that no two files are the same
            cv2.imwrite(
                str(folder / f"{path.name.partition('_')[0]}_{number}.jpg"), view, [cv2.IMWRITE_JPEG_QUALITY, 85]
            )
    return folder


def large_photos(scratch: Path) -> Iterator[str]:
    """50 photos of 24 megapixels, with the default preset."""
    yield str(run([derive("ghim200", scratch / "images", 50, (6000, 4000))], scratch / "store", "photos"))


def leave_one_out(scratch: Path) -> Iterator[str]:
    """Leave-one-out over 20,000 histograms of 1,000 words, under all nine metrics."""
    images = [dataset("corel10k"), derive("corel10k", scratch / "images", 10_000, (192, 128))]
    for kind in ("sift", "dense-sift"):
        settings = [f"features.kind={kind}", "vocabulary.words=1000", "classifier=knn", "knn.normalize=false"]
        run(images, scratch / "store", "knn-2012", *settings, more=("--labels", "none"))
        done = run(images, scratch / "store", "knn-2012", *settings)
        yield f"{kind}, {len(METRICS)} metrics, from stored vectors: {done}"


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


def million(scratch: Path) -> Iterator[str]:
    """Search in a million vectors, each a mix of Corel-10K's projected ones, through the compressed index."""
    run([dataset("corel10k")], scratch / "real", "photos", more=("--labels", "none"))
    catalogue = load(scratch / "real").catalogue
    real = Vectors(catalogue.collection.manifest, [catalogue.index.shards]).block(np.arange(10_000)).read()
    yield from search_among_mixes(real, scratch, 1_000_000)


def search_among_mixes(real: np.ndarray, scratch: Path, count: int) -> Iterator[str]:
    random, near = np.random.default_rng(0), np.argsort(-real @ real.T, axis=1)[:, :200]

    def mixes(size: int) -> np.ndarray:
        centres = random.integers(len(real), size=size)
        others = near[centres[:, None], random.integers(1, 200, (size, 3))]
        return unit_rows(real[centres] + (real[others] * random.uniform(0, 0.7, (size, 3, 1)).astype("f4")).sum(axis=1))

    (store := Store(str(scratch / "mixed"))).mark()
    queries, bounds = mixes(200), np.append(np.arange(0, count, SHARD_IMAGES), count)
    shards, scores = {}, np.empty((len(queries), count), np.float32)
    for index, (start, end) in enumerate(pairwise(bounds)):
        scores[:, start:end] = queries @ (vectors := mixes(end - start)).T
        shards[index] = store.save("index", str(index), Result({"vectors": vectors}), {})
    columns = {"ids": random.integers(256, size=(count, 16), dtype=np.uint8), "bounds": bounds}
    manifest = Manifest(store.save("manifest", "0", Result(columns), {}))
    with Engine(store, Placement(), Progress()) as engine:
        quantizer, codes = compress(engine, Vectors(manifest, [shards]), np.ones(count, bool), 0, None)
    asked = {"queries": queries.tolist(), "exact": [np.argpartition(-own, 10)[:10].tolist() for own in scores]}
    store.write_record(
        "asked.json",
        asked
        | {
            "manifest": manifest.output,
            "shards": list(shards.values()),
            "quantizer": quantizer,
            "codes": list(codes.values()),
        },
    )
    done = measure([sys.executable, "-m", "benchmarks.scale", store.root])
    yield (
        "median {:.0f} ms, slowest {:.0f} ms, recall@10 {:.3f}".format(*done.output)
        + f"; loading and 200 queries {done}"
    )


def _ask(root: str) -> list[float]:
    """In a process of its own, so that its memory can be told."""
    from bovwdist.evaluation.ranking import best_first
    from bovwdist.serving.searching import Similarity

    saved = Store(root).read_record("asked.json")
    index = Index(dict(enumerate(saved["shards"])), {}, saved["quantizer"], dict(enumerate(saved["codes"])))
    manifest, times, recalls = Manifest(saved["manifest"]), [], []
    similarity = Similarity(manifest, index, np.ones(len(manifest), bool))
    for query, exact in zip(np.array(saved["queries"], np.float32), saved["exact"], strict=True):
        started = time.perf_counter()
        rows, scores = similarity.near(query, 10)
        times.append(1000 * (time.perf_counter() - started))
        recalls.append(np.isin(rows[best_first(scores, 10)], exact).mean())
    return [float(np.median(times)), max(times[1:]), float(np.mean(recalls))]


if __name__ == "__main__":
    print(_ask(sys.argv[1]))
