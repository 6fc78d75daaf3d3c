"""The table of a run's images. Exported vectors, and the arrays in Python, are in its order."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.model import Catalogue
from bovwdist.artifacts.status import Status
from bovwdist.classify.unknown import DEFAULT_UNKNOWN_RATE
from bovwdist.evaluation.splits import Subset
from bovwdist.store.manifest import Manifest

if TYPE_CHECKING:
    import pandas

_SIDE_NAMES = {Subset.TRAIN.value: "train", Subset.TEST.value: "test"}


class ImageRow(NamedTuple):
    path: str
    label: str | None
    status: str
    split: str | None = None
    predicted: str | None = None  # by a classifier that had not trained on it
    score: float | None = None
    nearest: str | None = None  # is `predicted`, unless that is empty since the image is unknown
    group: str | None = None  # is equal for the labelled images that stayed together in the split


def manifest_rows(manifest: Manifest) -> np.ndarray:
    """Return the manifest's row for each line of the table. Files that could not be read come last, and get -1."""
    return np.append(np.flatnonzero(manifest.present), np.full(len(manifest.others("failed")), -1))


def side_names(manifest: Manifest, by_row: Holdout) -> list[str | None]:
    """Return "train", "test" or `None` for each row. Images that came with a split are shown as they came."""
    sides = np.where(manifest.labels >= 0, by_row.sides, Subset.NONE)
    return list(map(_SIDE_NAMES.get, np.where(manifest.subsets == Subset.NONE, sides, manifest.subsets).tolist()))


def image_rows(catalogue: Catalogue, holdout: Holdout, classes: Sequence[str]) -> Iterator[ImageRow]:
    """Yield the table. `classes` are those of the saved classifier, which predicts the unlabelled images."""
    manifest, statuses = catalogue.collection.manifest, catalogue.vectors.statuses
    by_row = holdout.of_rows(manifest)
    nearest = [by_row.predicted_label(row) for row in range(len(manifest))]
    scores, is_unknown = by_row.scores.copy(), np.zeros(len(manifest), bool)
    if predicted := catalogue.index.predicted:
        rows = np.flatnonzero(catalogue.vectors.described & (manifest.labels < 0))
        read = partial(catalogue.index.read, manifest, by_shard=predicted, rows=rows)
        for row, number in zip(rows.tolist(), read("classes").tolist(), strict=True):
            nearest[row] = classes[number]
        has_scores = "scores" in next(iter(predicted.values())).specs  # release 0.2.0 kept only the classes
        scores[rows] = read("scores") if has_scores else np.nan
        is_unknown[rows] = has_scores and read("familiarity") < DEFAULT_UNKNOWN_RATE

    columns = zip(manifest.paths, side_names(manifest, by_row), scores.tolist(), _group_names(by_row), strict=True)
    for row, (path, side, score, group) in enumerate(columns):
        if path:
            shown_score = None if math.isnan(score) else round(score, 6)
            label, status = manifest.label(row), statuses.of(row).value
            predicted_label = None if is_unknown[row] else nearest[row]
            yield ImageRow(path, label, status, side, predicted_label, shown_score, nearest[row], group)
    yield from (ImageRow(path, None, Status.FAILED.value) for path in manifest.others("failed"))


def _group_names(by_row: Holdout) -> list[str | None]:
    """Number the groups of several images from 1. An image that stands alone has no name."""
    _, group_of, sizes = np.unique(by_row.pictures, return_inverse=True, return_counts=True)
    numbers = np.where(sizes > 1, np.cumsum(sizes > 1), 0)[group_of]
    return [str(number) if number else None for number in numbers.tolist()]


def data_frame(catalogue: Catalogue, holdout: Holdout, classes: Sequence[str]) -> "pandas.DataFrame":
    import pandas

    # As objects, since pandas's own strings cannot hold a file name that is not UTF-8.
    table = pandas.DataFrame(list(image_rows(catalogue, holdout, classes)), columns=ImageRow._fields, dtype=object)
    return table.astype({"score": float})
