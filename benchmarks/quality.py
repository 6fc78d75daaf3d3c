"""How right the presets are, at full size."""

import hashlib
import io
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image, ImageOps

from benchmarks.clutter import objects_in_clutter
from benchmarks.harness import bovwdist, compile_kernels, dataset, run, search_map, shuffled, size_of
from benchmarks.trust import grouping_share
from bovwdist import load
from bovwdist import run as run_in_process
from bovwdist.stages import streaming

ALTERATIONS = ("exact", "recompressed", "resized", "cropped", "rotated", "turned", "mirrored", "mirrored and cropped")
_COREL_TRAINING_IMAGES = 5000
_TEST_FLOWERS_PER_CLASS = 12
_ORIGINALS = 2000
_COPIES = 200


def tables(scratch: Path) -> Iterator[str]:
    """The 2017 paper's grid on Corel-10K."""
    done = run([dataset("corel10k")], scratch, "fisher-2017-tables")
    yield str(done)
    for row in done.output["results"]:
        yield f"{row['encoding']}, {row['kernel']}: accuracy {row['accuracy']:.1%}, class mAP {row['map']:.1%}"


def shoes(scratch: Path) -> Iterator[str]:
    """The whole 2012 preset on the shoes."""
    done = run([dataset("shoes3")], scratch, "knn-2012")
    rows = done.output["results"]
    wanted = {"words": 500, "metric": "cosine", "k": 1, "normalize": False}
    [nearest_neighbour] = [row for row in rows if wanted.items() <= row.items()]
    best_knn = max(row["accuracy"] for row in rows if row["classifier"] == "knn")
    best_svm = max(row["accuracy"] for row in rows if row["classifier"] == "svm")
    yield f"{done}; 1-NN cosine at 500 words {nearest_neighbour['accuracy']:.3f}"
    yield f"nested estimate {done.output['nested']['accuracy']:.3f}"
    yield f"knn at best {best_knn:.3f}, svm at best {best_svm:.3f}"


def photos(scratch: Path) -> Iterator[str]:
    """The default preset on Corel-10K: scores, search time, and the streaming SVM against the Gram solver."""
    images = dataset("corel10k")
    store = scratch / "store"
    split = "split.train_per_class=50"
    compile_kernels(scratch)
    done = run([images], store, "photos", split)
    yield f"{done}, store {size_of(store)}, accuracy {done.accuracy:.2%}"
    yield ", ".join(f"{row['mode']} precision@12 {row['precision_at']['12']:.3f}" for row in done.output["retrieval"])
    model = load(store)
    times = []
    for path in sorted(images.iterdir())[::100]:
        started = time.perf_counter()
        model.search(path)
        times.append(1000 * (time.perf_counter() - started))
    yield f"a search: median {np.median(times):.0f} ms, 95% within {np.quantile(times, 0.95):.0f} ms"
    for parts in (1, 8):
        with mock.patch.multiple(streaming, PART_ROWS=_COREL_TRAINING_IMAGES // parts, ROWS_PER_CLASS=1):
            [streamed] = run_in_process(images, store, overrides=[split, "svm.gram_limit=0"]).summary["results"]
        yield f"streaming SVM in {parts} parts: accuracy {streamed['accuracy']:.2%}"


def objects(scratch: Path) -> Iterator[str]:
    """The preset objects on UKBench, buildings, logos, and UKBench's objects in clutter."""
    compile_kernels(scratch)
    done = run([dataset("ukbench500")], scratch / "ukbench", "objects", flags=("--labels", "blocks:4"))
    scores = ", ".join(f"{row['mode']} {row['precision_at']['3']:.3f}" for row in done.output["retrieval"])
    yield f"UKBench: {done}; precision@3 {scores}"
    for folder in (dataset("buildings"), dataset("logos"), objects_in_clutter(scratch / "clutter", seed=1)):
        store = scratch / f"{folder.name}-store"
        indexed = run([folder / "images"], store, "objects", flags=("--labels", "none"))
        postings = sum(path.stat().st_size for path in store.glob("data/postings/**/*") if path.is_file())
        kilobytes = postings / indexed.output["images"]["ok"] / 1000
        yield f"{folder.name}: mAP {search_map(store, folder):.3f}; {kilobytes:.1f} kB an image; {indexed}"


def leaks(scratch: Path) -> Iterator[str]:
    """17 kinds of flowers with a given split, before and after resized training images join the test set."""
    random = np.random.default_rng(0)
    images = scratch / "images"
    for folder in sorted(dataset("flowers17").iterdir()):
        for rank, path in enumerate(shuffled(sorted(folder.iterdir()), random)):
            subset = "test" if rank < _TEST_FLOWERS_PER_CLASS else "train"
            target = images / subset / folder.name
            target.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
    compile_kernels(scratch)
    for planted in (0, 100):
        for path in shuffled(sorted(images.glob("train/*/*")), random)[:planted]:
            (images / "test" / path.parent.name / path.name).write_bytes(altered(path.read_bytes(), "resized", random))
        done = run([images], scratch / str(planted), "photos")
        score = done.output["headline"]
        yield f"{planted} planted: accuracy {score['accuracy']:.2%} on {score['tested']} images"
        yield f"the check took {grouping_share(done):.1%} of {done}"


def altered(data: bytes, how: str, random: np.random.Generator) -> bytes:
    if how == "exact":
        return data
    image = Image.open(io.BytesIO(data)).convert("RGB")
    if how == "resized":
        image = image.resize((np.array(image.size) * random.choice([0.5, 0.7, 1.5])).astype(int).tolist())
    if "cropped" in how:
        kept = image.size * random.uniform(0.6, 0.9, 2)
        corner = (image.size - kept) * random.random(2)
        image = image.crop((*corner, *(corner + kept)))
    if how in ("rotated", "turned"):
        degrees = random.uniform(5, 45) * random.choice([-1, 1]) if how == "rotated" else random.choice([90, 180, 270])
        image = image.rotate(degrees, Image.Resampling.BILINEAR, expand=how == "turned" or random.random() < 0.5)
    if "mirrored" in how:
        image = ImageOps.mirror(image)
    quality = int(random.integers(20, 50)) if how == "recompressed" else 85
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def plant(folder: Path, seed: int) -> dict[tuple[str, str], str]:
    """2,000 Corel images of distinct bytes and 200 altered copies. Returns the true pairs, and how each was made."""
    random = np.random.default_rng(seed)
    planted = {}
    distinct = {hashlib.sha256(path.read_bytes()).digest(): path for path in sorted(dataset("corel10k").iterdir())}
    folder.mkdir()
    for number, path in enumerate(shuffled(list(distinct.values()), random)[:_ORIGINALS]):
        shutil.copyfile(path, folder / path.name)
        if number < _COPIES:
            copy = folder / f"copy-{path.name}"
            how = ALTERATIONS[number % len(ALTERATIONS)]
            copy.write_bytes(altered(path.read_bytes(), how, random))
            planted[str(folder / path.name), str(copy)] = how
    return planted


def duplicates(scratch: Path) -> Iterator[str]:
    """200 altered copies among 2,000 Corel images. Corel's own copies count as false."""
    planted = plant(scratch / "images", seed=0)
    run([scratch / "images"], scratch / "store", "photos", flags=("--labels", "none"))
    done = bovwdist("duplicates", scratch / "store")
    found = {pair for group in done.output for pair in combinations(sorted(group), 2)}
    true = len(found & planted.keys())
    yield f"{done}; found {true} of {len(planted)}; {true} of {len(found)} reported pairs were planted"
    yield f"missed: {dict(Counter(how for pair, how in planted.items() if pair not in found))}"
    yield f"not planted: {sorted(tuple(Path(path).name for path in pair) for pair in found - planted.keys())}"
