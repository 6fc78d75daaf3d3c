"""Which side of the split each image was on, and what a classifier that had not seen it made of it.

It is kept by content and not by row, so it outlives updates, in which files are renamed, removed and brought back.
"""

from dataclasses import dataclass

import numpy as np

from bovwdist.classify.calibration import probabilities
from bovwdist.evaluation.splits import Subset, content_keys
from bovwdist.store.columns import Texts
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output, Result

_COLUMNS = ("contents", "pictures", "sides", "predicted", "scores")
NO_CONTENTS = np.zeros(0, np.uint64)  # the `content_keys` of no image


@dataclass(frozen=True)
class Holdout:
    """Each array has an entry for every image."""

    contents: np.ndarray  # their `content_keys`
    pictures: np.ndarray  # the key of the first image of its group
    sides: np.ndarray  # `Subset`, which is NONE under cross-validation
    predicted: np.ndarray  # an index into `classes`, or -1
    scores: np.ndarray  # that class's probability, or NaN
    classes: list[str]

    @classmethod
    def blank(cls, contents: np.ndarray, classes: list[str]) -> "Holdout":
        """Make a holdout for images of which nothing is known."""
        count = len(contents)
        sides, predicted = np.full(count, Subset.NONE, np.int8), np.full(count, -1, np.int32)
        return cls(contents, contents.copy(), sides, predicted, np.full(count, np.nan, np.float32), classes)

    @classmethod
    def none(cls) -> "Holdout":
        return cls.blank(NO_CONTENTS, [])

    @classmethod
    def load(cls, output: Output) -> "Holdout":
        *columns, classes = output.read_each(*_COLUMNS, "classes")
        return cls(**dict(zip(_COLUMNS, columns, strict=True)), classes=list(Texts(classes)))

    def saved(self) -> Result:
        return Result({name: getattr(self, name) for name in _COLUMNS} | {"classes": Texts.of(self.classes).packed})

    def take(self, entries: np.ndarray) -> "Holdout":
        return Holdout(**{name: getattr(self, name)[entries] for name in _COLUMNS}, classes=self.classes)

    def followed_by(self, other: "Holdout") -> "Holdout":
        columns = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _COLUMNS}
        return Holdout(**columns, classes=self.classes)

    def of_rows(self, manifest: Manifest) -> "Holdout":
        """Return a holdout with an entry for each row of the manifest. The entry of a new image is blank."""
        keys = content_keys(manifest.ids)
        padded = self.followed_by(Holdout.blank(keys, self.classes))
        distinct, first = np.unique(padded.contents, return_index=True)
        return padded.take(first[np.searchsorted(distinct, keys)])

    def fill_in(self, assessment: Output, inverse_temperature: float) -> None:
        """Copy the predictions from an assessment, whose rows these entries are."""
        rows, predicted, scores = assessment.read_each("rows", "predicted", "scores")
        has_features = predicted >= 0
        rows, scores = rows[has_features], scores[has_features]
        self.predicted[rows] = predicted[has_features]
        self.scores[rows] = probabilities(scores, inverse_temperature).max(axis=1)

    def predicted_label(self, entry: int) -> str | None:
        return self.classes[self.predicted[entry]] if self.predicted[entry] >= 0 else None
