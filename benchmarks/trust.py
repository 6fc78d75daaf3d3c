"""Whether a run's figures hold on new images, and whether `predict` knows what it has not seen."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Finished, bovwdist, compile_kernels, dataset, run, shuffled

_GROUPING_STAGES = ("regions", "match", "align", "compare")
_NEW_SHARE = 0.2  # of each class is kept from the run


def grouping_share(done: Finished) -> float:
    """Return the share of a run's time that it spent on finding related images."""
    return sum(stage["seconds"] for stage in done.output["stages"] if stage["name"] in _GROUPING_STAGES) / done.seconds


def related(scratch: Path) -> Iterator[str]:
    """The tiles with and without their groups, and what finding related images costs on Corel-10K."""
    compile_kernels(scratch)
    tiles = dataset("tiles")
    by_tile = ("--labels", tiles / "tiles.csv", "--group-column", "tile")
    for name, settings, flags in (
        ("related images", [], ()),
        ("--group-column tile", [], by_tile),
        ("the tiles' groups alone", ["split.related=false"], by_tile),
        ("copies alone", ["split.related=false"], ()),
    ):
        runs = [
            run([tiles / "images"], scratch / "tiles", "photos", f"seed={seed}", *settings, flags=flags)
            for seed in range(3)
        ]
        accuracies = [done.accuracy for done in runs]
        yield f"tiles, {name}: {np.mean(accuracies):.1%}, the mean of {', '.join(f'{a:.1%}' for a in accuracies)}"
    done = run([dataset("corel10k")], scratch / "corel", "photos", "split.train_per_class=50")
    found = done.output["related"]
    yield f"Corel-10K: accuracy {done.accuracy:.2%}; {found['images']} images in {found['groups']} groups"
    yield f"finding them took {grouping_share(done):.1%} of {done}"


def unknown(scratch: Path) -> Iterator[str]:
    """What `predict` calls unknown among new images of a model's classes, and among other things."""
    others = {"buildings": dataset("buildings") / "images", "objects": dataset("ukbench500")}
    for name, foreign in (("shoes3", others | {"flowers": dataset("flowers17")}), ("flowers17", others)):
        store, new = _train_on_most(scratch / name, _by_folder(dataset(name)), "photos")
        shares = {"its own": _unknown_share(store, new)} | {
            key: _unknown_share(store, [at]) for key, at in foreign.items()
        }
        yield f"{name}: unknown are {', '.join(f'{share:.1%} of {key}' for key, share in shares.items())}"
    yield from _half_of_corel(scratch, "photos")


def unknown_neural(scratch: Path) -> Iterator[str]:
    """The same with `neural`, for half of Corel-10K's classes."""
    yield from _half_of_corel(scratch, "neural", halves=1)


def few_labels(scratch: Path) -> Iterator[str]:
    """Labels for 60 shoes and 85 flowers, given after a run without any. The other images test the result."""
    for name, each in (("shoes3", 20), ("flowers17", 5)):
        classes, random = _by_folder(dataset(name)), np.random.default_rng(0)
        labels = {path: label for label, paths in classes.items() for path in shuffled(paths, random)[:each]}
        table, store = scratch / f"{name}.csv", scratch / name
        table.write_text("path,label\n" + "".join(f'"{path}",{label}\n' for path, label in labels.items()))
        run([dataset(name)], store, "photos", flags=("--labels", "none"))
        done = bovwdist("update", store, "--labels", table, "--refit")
        rows = [row for row in bovwdist("predict", store, dataset(name)).output if Path(row["path"]) not in labels]
        is_right = np.array([row["nearest"] == Path(row["path"]).parent.name for row in rows])
        scores = np.array([row["score"] for row in rows])
        yield f"{name}: the headline is {done.accuracy:.1%}, and {is_right.mean():.1%} of the others are right"
        yield f"their mean score is {scores.mean():.1%}; above 0.9, {is_right[scores > 0.9].mean():.1%} are right"
        yield f"{np.mean([row['status'] == 'unknown' for row in rows]):.1%} are called unknown"


def _half_of_corel(scratch: Path, preset: str, halves: int = 2) -> Iterator[str]:
    classes = {str(label): sorted(dataset("corel10k").glob(f"{label}_*")) for label in range(100)}
    for name, labels in [("first", list(classes)[:50]), ("odd", list(classes)[1::2])][:halves]:
        store, new = _train_on_most(scratch / f"{name}-{preset}", {label: classes[label] for label in labels}, preset)
        foreign = [path for label in classes.keys() - set(labels) for path in classes[label][::5]]
        own, other = (
            [row["familiarity"] for row in bovwdist("predict", store, *paths).output] for paths in (new, foreign)
        )
        auroc = roc_auc_score([1] * len(own) + [0] * len(other), own + other)
        false_alarms, caught = (np.mean(np.array(values) < 0.02) for values in (own, other))
        yield f"Corel's {name} half, {preset}: AUROC {auroc:.3f}; {false_alarms:.1%} false alarms, {caught:.1%} caught"


def _by_folder(folder: Path) -> dict[str, list[Path]]:
    return {child.name: sorted(child.iterdir()) for child in sorted(folder.iterdir())}


def _train_on_most(scratch: Path, classes: dict[str, list[Path]], preset: str) -> tuple[Path, Sequence[Path]]:
    """Return a store, and the images that were kept from its run."""
    random, new = np.random.default_rng(0), []
    for label, paths in classes.items():
        paths, count = shuffled(paths, random), round(_NEW_SHARE * len(paths))
        new += paths[:count]
        (scratch / "images" / label).mkdir(parents=True)
        for path in paths[count:]:
            (scratch / "images" / label / path.name).symlink_to(path)
    run([scratch / "images"], scratch / "store", preset)
    return scratch / "store", new


def _unknown_share(store: Path, images: Iterable[Path]) -> float:
    return float(np.mean([row["status"] == "unknown" for row in bovwdist("predict", store, *images).output]))
