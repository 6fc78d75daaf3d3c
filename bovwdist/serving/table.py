"""The table of a run's images. Exported vectors, and the arrays in Python, are in its order."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.model import Catalogue
from bovwdist.artifacts.status import Status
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


def manifest_rows(manifest: Manifest) -> np.ndarray:
    """For each line of the table. Files that could not be read have no row, come last, and get -1."""
    return np.append(np.flatnonzero(manifest.present), np.full(len(manifest.others("failed")), -1))


def side_names(manifest: Manifest, by_row: Holdout) -> list[str | None]:
    """For each row, "train" or "test". Images that came with a split are shown as they came."""
    sides = np.where(manifest.labels >= 0, by_row.sides, Subset.NONE)
    return list(map(_SIDE_NAMES.get, np.where(manifest.subsets == Subset.NONE, sides, manifest.subsets).tolist()))


def image_rows(catalogue: Catalogue, holdout: Holdout) -> Iterator[ImageRow]:
    manifest, statuses = catalogue.collection.manifest, catalogue.vectors.statuses
    by_row = holdout.of_rows(manifest)
    columns = zip(manifest.paths, side_names(manifest, by_row), by_row.scores.tolist(), strict=True)
    for row, (path, side, score) in enumerate(columns):
        if path:
            shown_score = None if math.isnan(score) else round(score, 6)
            yield ImageRow(
                path, manifest.label(row), statuses.of(row).value, side, by_row.predicted_label(row), shown_score
            )
    yield from (ImageRow(path, None, Status.FAILED.value) for path in manifest.others("failed"))


def data_frame(catalogue: Catalogue, holdout: Holdout) -> "pandas.DataFrame":
    import pandas

    # As objects, since pandas's own strings cannot hold a file name that is not UTF-8.
    table = pandas.DataFrame(list(image_rows(catalogue, holdout)), columns=ImageRow._fields, dtype=object)
    return table.astype({"score": float})
