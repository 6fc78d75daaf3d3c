"""What a model does with labels: it gives them, is scored on them, and doubts them."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Unpack

from bovwdist.arguments import Image
from bovwdist.classify.unknown import DEFAULT_UNKNOWN_RATE
from bovwdist.engine.progress import Progress
from bovwdist.engine.read_only import ReadOnlyEngine
from bovwdist.errors import BovwWarning, InputError
from bovwdist.inputs.survey import LabelRequest
from bovwdist.launch.connect import Placement, PlacementOptions
from bovwdist.model.base import FinishedRun
from bovwdist.pipeline.audit import find_doubts
from bovwdist.serving.class_scores import Evaluation, EvaluationRequest, caveats, score_classifier
from bovwdist.serving.overlap import TrainingImages
from bovwdist.serving.queries import Prediction, predictions_of, unless_in_doubt
from bovwdist.serving.suspects import KnownSuspects, Suspect, described_suspects, record_suspects, recorded_suspects


class Classifying(FinishedRun):
    def predict(
        self,
        images: Image | Iterable[Image],
        *,
        min_score: float = 0,
        unknown_rate: float = DEFAULT_UNKNOWN_RATE,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> list[Prediction]:
        """Label images.

        Parameters
        ----------
        images : one or several
            Either paths and URLs of files, folders and archives; or files' bytes, PIL images and uint8 arrays of shape
            (height, width) or (height, width, 3).
        min_score : float
            An image that scores less gets no label, and the status "unsure".
        unknown_rate : float
            An image that is unlike every class gets no label, and the status "unknown". This is the share of the
            images of the model's own classes that may get it too, and 0 turns it off.

        Returns
        -------
        list of dict
            For each image, its `path`, `label`, `score`, `status`, `runner_up`, `runner_up_score`, `reason`, `nearest`
            and `familiarity`. The score is a calibrated probability among the model's classes. An image whose status is
            not "ok" has no label, and `nearest` is its best class all the same.

        Examples
        --------
        >>> [(row["path"], row["label"]) for row in model.predict("inbox/")]
        """
        if not 0 <= min_score <= 1:
            raise InputError(f"the lowest score is a probability from 0 to 1, not {min_score}")
        _require_rate(unknown_rate)
        self._require_classifier()
        answers = self._answers(images, predictions_of, Placement(**placement), progress)
        return [unless_in_doubt(prediction, min_score, unknown_rate) for _, prediction in answers]

    def audit(self, *, progress: Progress | None = None, **placement: Unpack[PlacementOptions]) -> list[Suspect]:
        """Find the labels that are probably wrong, by five folds of SVMs that have not trained on the image's group.

        Returns
        -------
        list of dict
            The images for which another class scores higher than the label, the most suspect first: `path`, `label`,
            `predicted`, `score` and `row`. The score is the gap between the two classes' SVM scores.

        Examples
        --------
        >>> pandas.DataFrame(model.audit()).head(20)
        """
        work = partial(find_doubts, model=self.fitted, catalogue=self.catalogue, holdout=self.holdout)
        doubts = self._compute("audit", work, Placement(**placement), progress)
        suspects = described_suspects(doubts, self.catalogue.collection.manifest)
        record_suspects(self.store, self.run, suspects)
        return suspects

    def known_suspects(self) -> KnownSuspects | None:
        """Return what `audit` last found, or `None` if it has not been called."""
        return recorded_suspects(self.store, self.run)

    def _evaluate_classifier(
        self, engine: ReadOnlyEngine, sources: list[str], labels: LabelRequest, unknown_rate: float
    ) -> Evaluation:
        _require_rate(unknown_rate)
        self._require_classifier()
        self.fitted.variant.require_usable()
        with self._revoking_damage(), engine:
            training = None
            if self.summary["command"] != "export":
                background = self.summary["related"]["background_share"] if "related" in self.summary else 0
                training = TrainingImages(self.catalogue.collection, self.holdout.contents, background)
            runs_labels = self.catalogue.labels if training else LabelRequest()
            request = EvaluationRequest(sources, labels, runs_labels, unknown_rate)
            evaluation = score_classifier(engine, request, self.fitted, self.summary, training)
        if caveat := " ".join(caveats(evaluation)):
            warnings.warn(caveat, BovwWarning, stacklevel=3)
        return evaluation

    def _require_classifier(self) -> None:
        if self.fitted.classifier is None:
            raise InputError(f"run {self.run} has no classifier, since it had fewer than two classes; search works")


def _require_rate(unknown_rate: float) -> None:
    if not 0 <= unknown_rate < 1:
        raise InputError(f"the unknown rate is a share of at least 0 and under 1, such as 0.02, not {unknown_rate}")
