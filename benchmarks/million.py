"""Search in a million vectors. They are mixed from real ones, so they measure cost and the index's recall only."""

import json
import sys
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.harness import dataset, measure, module_command, run
from bovwdist import load
from bovwdist.artifacts.index import Index
from bovwdist.artifacts.vectors import Vectors
from bovwdist.engine.executor import Engine
from bovwdist.engine.progress import Progress
from bovwdist.evaluation.ranking import best_first
from bovwdist.inputs.contents import ID_BYTES
from bovwdist.launch.connect import Placement
from bovwdist.normalization import unit_rows
from bovwdist.serving.searching import Similarity
from bovwdist.stages.index import compress
from bovwdist.stages.manifest import SHARD_IMAGES
from bovwdist.store import Store
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Result

VECTORS = 1_000_000
QUERIES = 200
HITS = 10
NEIGHBOURHOOD = 200  # a mix is a real vector plus a few of its so many nearest
_MIXED_NEIGHBOURS = 3
_LARGEST_WEIGHT = 0.7
_RECORD = "queries.json"


def million(scratch: Path) -> Iterator[str]:
    """Search in a million vectors, each a mix of Corel-10K's projected ones, through the compressed index."""
    run([dataset("corel10k")], scratch / "real", "photos", flags=("--labels", "none"))
    catalogue = load(scratch / "real").catalogue
    manifest = catalogue.collection.manifest
    real = Vectors(manifest, [catalogue.index.shards]).block(np.arange(len(manifest))).read()
    store = Store(str(scratch / "mixed"))
    _index_mixes(real, store)
    done = measure(module_command("benchmarks.million", store.root))
    figures = "median {median_ms:.0f} ms, slowest {slowest_ms:.0f} ms, recall@10 {recall:.3f}".format(**done.output)
    yield f"{figures}; loading and {QUERIES} queries {done}"


def _index_mixes(real: np.ndarray, store: Store) -> None:
    """Save the mixes, their compressed index, and queries with their exact hits."""
    random = np.random.default_rng(0)
    nearest = np.argsort(-real @ real.T, axis=1)[:, :NEIGHBOURHOOD]

    def mixes(count: int) -> np.ndarray:
        centres = random.integers(len(real), size=count)
        neighbours = nearest[centres[:, None], random.integers(1, NEIGHBOURHOOD, (count, _MIXED_NEIGHBOURS))]
        weights = random.uniform(0, _LARGEST_WEIGHT, (count, _MIXED_NEIGHBOURS, 1)).astype(np.float32)
        return unit_rows(real[centres] + (real[neighbours] * weights).sum(axis=1))

    store.mark()
    queries = mixes(QUERIES)
    bounds = np.append(np.arange(0, VECTORS, SHARD_IMAGES), VECTORS)
    similarities = np.empty((QUERIES, VECTORS), np.float32)
    shards = {}
    for index, (start, end) in enumerate(pairwise(bounds)):
        vectors = mixes(end - start)
        similarities[:, start:end] = queries @ vectors.T
        shards[index] = store.save("index", str(index), Result({"vectors": vectors}), {})
    columns = {"ids": random.integers(256, size=(VECTORS, ID_BYTES), dtype=np.uint8), "bounds": bounds}
    manifest = Manifest(store.save("manifest", "0", Result(columns), {}))
    with Engine(store, Placement(), Progress()) as engine:
        described = np.ones(VECTORS, bool)
        quantizer, codes = compress(engine, Vectors(manifest, [shards]), described, seed=0, quantizer=None)
    record = {
        "queries": queries.tolist(),
        "exact": [np.argpartition(-scores, HITS)[:HITS].tolist() for scores in similarities],
        "manifest": manifest.output,
        "shards": list(shards.values()),
        "quantizer": quantizer,
        "codes": list(codes.values()),
    }
    store.write_record(_RECORD, record)


def _time_queries(store: Store) -> dict[str, float]:
    """This runs in a separate process, so that its memory can be measured."""
    record = store.read_record(_RECORD)
    index = Index(dict(enumerate(record["shards"])), {}, record["quantizer"], dict(enumerate(record["codes"])))
    manifest = Manifest(record["manifest"])
    similarity = Similarity(manifest, index, np.ones(len(manifest), bool))
    milliseconds = []
    recalls = []
    for query, exact in zip(np.array(record["queries"], np.float32), record["exact"], strict=True):
        started = time.perf_counter()
        rows, scores = similarity.near(query, HITS)
        milliseconds.append(1000 * (time.perf_counter() - started))
        recalls.append(np.isin(rows[best_first(scores, HITS)], exact).mean())
    return {
        "median_ms": float(np.median(milliseconds)),
        "slowest_ms": max(milliseconds[1:]),  # the first query loads the index
        "recall": float(np.mean(recalls)),
    }


if __name__ == "__main__":
    print(json.dumps(_time_queries(Store(sys.argv[1]))))
