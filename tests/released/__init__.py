"""Stores that a released bovwdist wrote, and the answers that it gave from them.

    python tests/released 0.2.0

makes `0.2.0.tar.xz` with the `bovwdist` on the PATH. Run it once for each release, on a host with a neutral name.
An archive is never made again: it stands for what users have on their disks.
"""

import csv
import json
from pathlib import Path

import numpy as np

ARCHIVES = Path(__file__).parent
HOME = Path("/srv/bovwdist")  # where the stores believe that their images are

_FEW_WORDS = ["vocabulary.words=4", "vocabulary.sample_per_word=40", "vocabulary.pca=8"]
_SHORT_SWEEP = ["vocabulary.words=[8,12]", "knn.k=[1,3]", "knn.metric=[cosine,chi2]", "svm.kernel=[linear,rbf]"]
_SMALL_OBJECTS = [*_FEW_WORDS, "features.max_points=40", "search.max_points=40", "search.words=64"]
_TINY_NETWORK = [f"channels.network.features.model={HOME}/network", "channels.network.features.side=32"]
# For each store: its source, preset, settings and further options.
RUNS = {
    "photos": ("images", "photos", _FEW_WORDS, []),
    "objects": ("images", "objects", [*_FEW_WORDS, "features.max_points=40", "search.scan_limit=10"], []),
    "fisher-2017": ("images", "fisher-2017", _FEW_WORDS, ["--labels", "labels.csv"]),
    "fisher-2017-tables": ("images.tar.gz", "fisher-2017-tables", _FEW_WORDS, []),
    "knn-2012": ("images", "knn-2012", [*_SHORT_SWEEP, "features.max_points=40"], []),
    "updated": ("growing", "photos", _FEW_WORDS, []),
    "neural": ("images", "neural", [*_FEW_WORDS, *_TINY_NETWORK], []),
    "objects-neural": ("images", "objects-neural", [*_SMALL_OBJECTS, *_TINY_NETWORK], []),
    "refitted": ("growing", "photos", _FEW_WORDS, []),
    "smoothed": ("many", "photos", [*_FEW_WORDS, "channels.palette.weight=0", "channels.shape.weight=0"], []),
}
_ADDED_IN = dict.fromkeys(("neural", "objects-neural", "refitted", "smoothed"), "0.2.0")
RELEASES = sorted(path.name.removesuffix(".tar.xz") for path in ARCHIVES.glob("*.tar.xz"))
STORES = [(release, name) for release in RELEASES for name in RUNS if _ADDED_IN.get(name, "") <= release]
EXPORTED = "exported"
TWINS = "twins"  # two copies of one file, which `duplicates` has found


def run_arguments(name, home):
    source, preset, settings, options = RUNS[name]
    options = [home / option if option.endswith(".csv") else option for option in options]
    flags = [part for setting in [*settings, "search.dimensions=16"] for part in ("--set", setting)]
    return [home / source, "--out", home / "stores" / name, "--config", preset, *flags, *options]


def _rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def answers_of_model(command, store, queries):
    """`command` runs bovwdist and returns what it printed."""
    status = json.loads(command("status", store, "--json"))
    return {
        "status": {key: status[key] for key in ("run", "state", "images", "results", "retrieval", "classes")},
        "predict": json.loads(command("predict", store, queries, "--json")),
        "verify": json.loads(command("verify", store, "--json"))["damaged"],
        "clean": json.loads(command("clean", store, "--dry-run", "--json"))["runs"],
    }


def answers_of_store(command, store, queries, out, placement):
    """Those that need no image of the collection."""
    answers = answers_of_model(command, store, queries)
    modes = [row["mode"] for row in answers["status"]["retrieval"]]
    for mode in dict.fromkeys(["similar", "class-colour", "blend", *modes]):
        found = command("search", store, queries / "tiles.png", "--mode", mode, "--top", 4, "--json")
        answers[f"search {mode}"] = json.loads(found)
    answers["neighbors"] = json.loads(command("neighbors", store, "--k", 2, "--json", *placement))
    files = ["--vectors", out / "vectors.npy", "--table", out / "table.csv", "--pairs", out / "pairs.txt"]
    command("export", store, *files, "--k", 1, "--model", out / "model", *placement)
    answers["export"] = {
        "vectors": np.load(out / "vectors.npy")[:, :16].tolist(),
        "table": _rows(out / "table.csv"),
        "pairs": (out / "pairs.txt").read_text(),
        "model": json.loads(command("predict", out / "model", queries, "--json")),
    }
    command("report", store, "--html", out / "report.html", "--csv", out / "tables")
    answers["report"] = {path.stem: _rows(path) for path in sorted((out / "tables").iterdir())}
    return answers


def answers_with_images(command, store, queries, placement):
    verified = json.loads(command("search", store, queries / "scene.png", "--mode", "similar", "--verify", "--json"))
    return {
        "duplicates": json.loads(command("duplicates", store, "--json", *placement)),
        "search --verify": {hit["path"]: hit["inliers"] > 0 for hit in verified[:2]},
    }
