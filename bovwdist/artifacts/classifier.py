"""The contract that every classifier keeps, what it is given, and what it hands back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from bovwdist.artifacts.detector import UnknownDetector
from bovwdist.artifacts.split import Representation
from bovwdist.classify.calibration import probabilities
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage
from bovwdist.evaluation.scores import Scores
from bovwdist.kinds import Kind
from bovwdist.store.outputs import Output
from bovwdist.store.summary import ResultRow

C = TypeVar("C", bound="Classifier", covariant=True)
_HELD_REFERENCE_BYTES = 1_500_000_000


@dataclass(frozen=True, eq=False)
class Trial(Generic[C]):
    """One variant on one split."""

    variant_index: int
    classifier: C
    data: Representation
    per_class: bool  # accuracy is the mean of the classes' recalls


class FoldScores(NamedTuple):
    validation: dict[int, float | None]  # by fold, the accuracy within its training images
    predictions: Callable[[], np.ndarray]  # of the tested rows


@dataclass(frozen=True)
class Assessment:
    """How a trial has fared on the images that it did not train on."""

    scores: Scores
    # The output of `stages.assess`, if any image was held out. Only the saved variant's is asked for.
    details: Callable[[], Output | None] = lambda: None
    by_fold: FoldScores | None = None  # for nested selection under k-fold
    without_each: Output | None = None  # for nested selection under leave-one-out


class Cost(NamedTuple):
    multiply_adds: Mapping[Stage, float]  # for each of its stages, in their order
    stored_bytes: float
    held_bytes: float


@dataclass(frozen=True)
class Fit:
    """A classifier's saved form, fitted on every labelled image."""

    parameters: Output
    references: tuple[Output, ...] = ()  # the labelled `vectors` in blocks, if it compares new ones with those


class LoadedFit:
    """A fit in memory. Of references that are too many for that, the first stay and the others are read each time."""

    def __init__(self, fit: Fit) -> None:
        self.arrays, self.info = fit.parameters.read_all(), fit.parameters.info
        self._references = fit.references
        self._held: dict[int, np.ndarray] = {}

    def references(self) -> Iterator[np.ndarray]:
        bytes_so_far = 0
        for index, output in enumerate(self._references):
            block = self._held[index] if index in self._held else output.read("vectors")
            bytes_so_far += block.nbytes
            if bytes_so_far <= _HELD_REFERENCE_BYTES:
                self._held[index] = block
            yield block


class Classifier(Kind):
    """Learns classes from vectors. Its settings are in the config's table of the same name."""

    can_leave_one_out: ClassVar[bool] = False  # if not, k-fold stands in, and its scores are for comparison only

    @classmethod
    def assess(cls, engine: Engine, trials: Sequence[Trial[Self]], validate: bool) -> list[Assessment]:
        """Score all of a sweep's trials of this class together, so that they can share work.

        With `validate`, one of them may be chosen, so each needs a score from within its training images.
        """
        raise NotImplementedError

    def fit(self, engine: Engine, trial: Trial[Self]) -> Fit:
        """Train on all of the trial's usable images, held-out ones too."""
        raise NotImplementedError

    def fold_scores(self, engine: Engine, trial: Trial[Self], folds: np.ndarray) -> list[Output]:
        """Return `class_scores` for the rows of each fold, from training on all the other usable rows."""
        raise NotImplementedError

    def scores(self, vectors: np.ndarray, fit: LoadedFit, class_count: int) -> np.ndarray:
        """Return the class scores as (vectors, classes), on the scale of those in `assess`.

        The vectors may be overwritten.
        """
        raise NotImplementedError

    def columns(self) -> ResultRow:
        """Return the settings that its row of the results shows."""
        return {}

    def cost(self, images: int, width: int, classes: int) -> Cost:
        """Estimate the classifier's cost roughly, for `plan` and for the time that is left."""
        raise NotImplementedError

    def sharing_key(self) -> Self:
        """Equal for variants that share the bulk of that cost."""
        return self

    @property
    def distance_metric(self) -> str | None:
        """The one that it compares vectors by, if any."""
        return None


class Answers(NamedTuple):
    """What a classifier makes of some images."""

    scores: np.ndarray  # (images, classes), on the classifier's own scale
    probabilities: np.ndarray
    familiarity: np.ndarray  # (images,), which is NaN if the model cannot tell unknown images


@dataclass(frozen=True)
class TrainedClassifier:
    method: Classifier
    fit: Fit
    classes: list[str]
    inverse_temperature: float  # of the softmax, fitted on held-out images
    detector: UnknownDetector | None

    @property
    def outputs(self) -> list[Output]:
        return [self.fit.parameters, *self.fit.references, *(self.detector.outputs if self.detector else ())]

    def answer(self, vectors: np.ndarray) -> Answers:
        """Classify vectors, which may be overwritten."""
        cosines = self.detector.cosines(vectors) if self.detector else np.zeros(len(vectors))
        scores = self._scores(vectors)
        familiarity = self.detector.familiarity(scores, cosines) if self.detector else np.full(len(vectors), np.nan)
        return Answers(scores, probabilities(scores, self.inverse_temperature), familiarity)

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        """Return only the probabilities of `answer`."""
        return probabilities(self._scores(vectors), self.inverse_temperature)

    def _scores(self, vectors: np.ndarray) -> np.ndarray:
        return self.method.scores(vectors, _loaded(self.fit), len(self.classes))


_loaded = lru_cache(maxsize=2)(LoadedFit)
