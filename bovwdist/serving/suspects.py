"""Doubtful labels as people are given them, and the record that keeps the first of them with a run."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from bovwdist.artifacts.model import Catalogue
from bovwdist.pipeline.audit import Doubts
from bovwdist.store import Store, layout
from bovwdist.store.manifest import Manifest

_RECORDED = 2000
_EXAMPLES = 3


class Suspect(TypedDict):
    path: str
    label: str
    predicted: str
    score: float  # by how much the predicted class's SVM outscores the label's
    row: int  # of the manifest


class KnownSuspects(NamedTuple):
    first: list[Suspect]
    total: int


def described_suspects(doubts: Doubts, manifest: Manifest) -> list[Suspect]:
    return [
        {
            "path": manifest.paths[row],
            "label": manifest.classes[manifest.labels[row]],
            "predicted": manifest.classes[predicted],
            "score": round(gap, 4),
            "row": row,
        }
        for row, predicted, gap in zip(*(column.tolist() for column in doubts), strict=True)
    ]


def record_suspects(store: Store, run: str, suspects: Sequence[Suspect]) -> None:
    store.write_record(f"runs/{run}/{layout.AUDIT}", {"first": suspects[:_RECORDED], "total": len(suspects)})


def recorded_suspects(store: Store, run: str) -> KnownSuspects | None:
    try:
        return KnownSuspects(**store.read_record(f"runs/{run}/{layout.AUDIT}"))
    except FileNotFoundError:
        return None


def class_examples(catalogue: Catalogue, names: Collection[str], avoided: Sequence[int]) -> dict[str, list[int]]:
    """Return a few rows of each of these classes. Rows are in order of content hash, so the first are a fair draw."""
    manifest = catalogue.collection.manifest
    labels = np.where(catalogue.vectors.described, manifest.labels, -1)
    labels[list(avoided)] = -1
    numbers = {name: number for number, name in enumerate(manifest.classes) if name in names}
    examples = {name: np.flatnonzero(labels == number)[:_EXAMPLES].tolist() for name, number in numbers.items()}
    return {name: examples.get(name, []) for name in names}
