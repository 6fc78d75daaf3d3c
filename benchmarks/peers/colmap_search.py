"""COLMAP's vocabulary-tree search, on one core. Needs pycolmap.

    python -m benchmarks.peers.colmap_search FOLDER

FOLDER holds images/, queries/ and truth.csv, whose columns are `query` and `match`. The vocabulary is trained on
images/, so nothing is downloaded. It prints the scores and each step's CPU time as JSON.
"""

import argparse
import csv
import json
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import CpuClock

MAX_SIDE = 640
MAX_POINTS = 2000
WORDS = 4096
SAMPLE_PER_WORD = 40
ROUNDS = 10
SIFT_WIDTH = 128
HAMMING_BITS = 64
VERIFIED_HITS = 100
_ERRORS_ONLY = 2  # a level of glog

Truth = Mapping[str, set[str]]  # each query's matches. All names are relative to FOLDER, as COLMAP's are


def read_truth(folder: Path) -> Truth:
    """Queries that match nothing are left out."""
    truth = defaultdict(set)
    with open(folder / "truth.csv", newline="") as table:
        for row in csv.DictReader(table):
            if row["match"]:
                truth[f"queries/{row['query']}"].add(f"images/{row['match']}")
    return truth


def extract(folder: Path, names: Sequence[str], database_file: Path) -> None:
    import pycolmap

    options = pycolmap.FeatureExtractionOptions(num_threads=1, use_gpu=False, max_image_size=MAX_SIDE)
    options.sift.max_num_features = MAX_POINTS
    pycolmap.extract_features(database_file, folder, names, extraction_options=options)


def fit_vocabulary(database: Any, image_ids: Sequence[int], vocabulary_file: Path) -> None:
    import pycolmap

    by_image = [database.read_descriptors(image_id).to_float() for image_id in image_ids]
    rows = np.vstack([descriptors.data for descriptors in by_image])
    sample = np.random.default_rng(0).permutation(rows)[: WORDS * SAMPLE_PER_WORD]
    index = pycolmap.VisualIndex.create(SIFT_WIDTH, HAMMING_BITS)
    options = index.BuildOptions(num_visual_words=WORDS, num_iterations=ROUNDS, num_rounds=1, num_threads=1)
    index.build(options, pycolmap.FeatureDescriptorsFloat(by_image[0].type, sample))
    index.write(vocabulary_file)


def search(database: Any, ids: Mapping[str, int], truth: Truth, vocabulary_file: Path) -> dict[str, list[str]]:
    """Each query's hits, the best first."""
    import pycolmap

    options = pycolmap.VocabTreePairingOptions(
        num_images=len(ids), num_images_after_verification=VERIFIED_HITS, vocab_tree_path=vocabulary_file, num_threads=1
    )
    pairs = pycolmap.VocabTreePairGenerator(options, database, [ids[query] for query in truth]).all_pairs()
    names = {image_id: name for name, image_id in ids.items()}
    hits: dict[str, list[str]] = {query: [] for query in truth}
    for query_id, hit_id in pairs:
        if names[hit_id].startswith("images/"):  # COLMAP indexes the queries too
            hits[names[query_id]].append(names[hit_id])
    return hits


def scores(hits: Mapping[str, Sequence[str]], truth: Truth) -> dict[str, float]:
    """The mean average precision, and the fraction of queries whose first hit is a match."""
    average_precisions = []
    is_first_right = []
    for query, matches in truth.items():
        ranks = 1 + np.flatnonzero([hit in matches for hit in hits[query]])
        precisions = np.arange(1, len(ranks) + 1) / ranks
        average_precisions.append(precisions.sum() / len(matches))
        is_first_right.append(1 in ranks)
    return {"map": round(float(np.mean(average_precisions)), 3), "top1": round(float(np.mean(is_first_right)), 3)}


def evaluate(folder: Path, scratch: Path) -> dict[str, float]:
    import pycolmap

    pycolmap.logging.minloglevel = _ERRORS_ONLY
    truth = read_truth(folder)
    images = [f"images/{path.name}" for path in sorted((folder / "images").iterdir())]
    clock = CpuClock()
    extract(folder, [*images, *truth], scratch / "db")
    clock.lap("extract_seconds")
    with pycolmap.Database.open(scratch / "db") as database:
        ids = {image.name: image.image_id for image in database.read_all_images()}
        fit_vocabulary(database, [ids[name] for name in images], scratch / "words.bin")
        clock.lap("vocabulary_seconds")
        hits = search(database, ids, truth, scratch / "words.bin")
        clock.lap("index_and_query_seconds")
    return scores(hits, truth) | {step: round(seconds, 1) for step, seconds in clock.seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(evaluate(parser.parse_args().folder, Path(scratch))))


if __name__ == "__main__":
    main()
