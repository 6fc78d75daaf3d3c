"""The working loop, on wrong labels that are planted in public sets."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import bovwdist, compile_kernels, dataset, run, shuffled


def _write_labels(table: Path, labels: dict[Path, str]) -> None:
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *labels.items()])


def _audit_and_refit(scratch: Path, images: Path, truth: dict[Path, str], planted: int) -> Iterator[str]:
    """Half of the planted errors are mended before the refit."""
    random, classes = np.random.default_rng(0), set(truth.values())
    wrong = {
        path: str(random.choice(sorted(classes - {truth[path]}))) for path in shuffled(list(truth), random)[:planted]
    }
    table, store = scratch / f"{images.name}.csv", scratch / images.name
    _write_labels(table, truth | wrong)
    first = run([images], store, "photos", flags=("--labels", table))
    audit = bovwdist("audit", store)
    found = sum(Path(row["path"]) in wrong for row in audit.output[:planted])
    yield f"{images.name}: {found} of {planted} planted errors come first, of {len(audit.output)} listed; {audit}"

    _write_labels(table, truth | dict(list(wrong.items())[planted // 2 :]))
    refit = bovwdist("update", store, "--refit")
    yield f"run: {first}, accuracy {first.accuracy:.1%}; refit: {refit}, accuracy {refit.accuracy:.1%}; {refit.stages}"
    yield f"it encodes {refit.output['changes']['extracted']}, in {refit.seconds / first.seconds:.0%} of the time"


def loop(scratch: Path) -> Iterator[str]:
    """`audit` on 50 wrong labels among flowers and 200 in Corel-10K, and then `update --refit`."""
    compile_kernels(scratch)
    flowers, corel = dataset("flowers17"), dataset("corel10k")
    yield from _audit_and_refit(scratch, flowers, {path: path.parent.name for path in sorted(flowers.glob("*/*"))}, 50)
    yield from _audit_and_refit(
        scratch, corel, {path: path.name.split("_")[0] for path in sorted(corel.iterdir())}, 200
    )
