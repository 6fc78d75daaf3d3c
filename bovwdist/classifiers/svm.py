"""One-vs-rest support vector machines."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from bovwdist.artifacts.classifier import Assessment, Classifier, Cost, Fit, FoldScores, LoadedFit, Trial
from bovwdist.artifacts.split import Split
from bovwdist.artifacts.vectors import Block
from bovwdist.classify import svm, svm_kernels, tuning
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Task
from bovwdist.evaluation.scores import Scores
from bovwdist.evaluation.splits import NEVER, ranks_in_class
from bovwdist.settings import Positive
from bovwdist.stages import streaming
from bovwdist.stages.assess import ASSESS, assessment_task
from bovwdist.stages.gram import GRAM
from bovwdist.stages.references import keep_references
from bovwdist.stages.solving import SVM, WEIGHTS
from bovwdist.stages.svm import TUNE, SvmRequest, TrainedSvm, train_svms
from bovwdist.store.outputs import Output, Result
from bovwdist.store.summary import ResultRow

Kernel = Literal["linear", "hellinger", "chi2", "intersection", "rbf", "cauchy"]
_AUTO_CS = (1.0, 0.1, 10.0, 100.0)
_AUTO_WIDTHS = (1.0, 0.25, 4.0)
# As float multiply-adds: an integer one, solving a class for an entry of the Gram matrix, and reading a value.
_INTEGER_PRODUCT, _SOLVING, _READING = 0.6, 20, 150


class Svm(Classifier):
    kind: str = "svm"
    kernel: Kernel = "linear"
    c: Positive | Literal["auto"] = 1
    width: Positive | Literal["auto"] = "auto"
    balanced: bool = False
    validation_images: Annotated[int, Field(ge=10, le=20_000)] = 5000
    gram_limit: Annotated[int, Field(ge=0)] = 20_000

    @classmethod
    def assess(cls, engine: Engine, trials: Sequence[Trial["Svm"]], validate: bool) -> list[Assessment]:
        folds = {trial: trial.classifier._fold_requests(trial) for trial in trials}
        trained = train_svms(engine, [request for group in folds.values() for request in group], validate)

        tasks: dict[tuple[Trial, str], Task] = {}
        for trial, group in folds.items():
            scores = [output for request in group for output in trained[request].outputs]
            split = trial.data.split
            test_sets = {
                "held out": np.flatnonzero(split.partition.tested),
                "seen": _non_exclusive_rows(split),
                "as given": split.partition.as_given,
            }
            tasks |= {
                (trial, name): assessment_task(trial, scores, rows) for name, rows in test_sets.items() if len(rows)
            }
        assessed = engine.run_keyed(ASSESS, tasks)
        return [
            _assessment(
                trial.data.split,
                {request: trained[request] for request in group},
                assessed.get((trial, "held out")),
                assessed.get((trial, "seen")),
                assessed.get((trial, "as given")),
            )
            for trial, group in folds.items()
        ]

    def fit(self, engine: Engine, trial: Trial["Svm"]) -> Fit:
        request = self._request(trial, np.flatnonzero(trial.data.usable), testing=None)
        [trained] = train_svms(engine, [request], validate=False).values()
        [model] = trained.outputs
        if self.kernel in svm_kernels.EXPLICIT:
            return Fit(model)
        return Fit(model, keep_references(engine, trial.data, _normalised, self.kernel))

    def fold_scores(self, engine: Engine, trial: Trial["Svm"], folds: np.ndarray) -> list[Output]:
        """Score each fold by an SVM that is trained on the others.

        The trial's own split decides only how the Gram matrix is cut, so that the run's tiles serve again.
        """
        usable = trial.data.usable
        # Past the limit, each fold would need a Gram matrix of its own.
        solver = self.model_copy(update={"gram_limit": 0}) if usable.sum() > self.gram_limit else self
        requests = [
            solver._request(trial, np.flatnonzero(usable & (folds != fold)), np.flatnonzero(folds == fold))
            for fold in np.unique(folds[folds != NEVER])
        ]
        trained = train_svms(engine, requests, validate=False)
        return [output for request in requests for output in trained[request].outputs]

    def scores(self, vectors: np.ndarray, fit: LoadedFit, class_count: int) -> np.ndarray:
        if self.kernel in svm_kernels.EXPLICIT:
            margins = svm.linear_scores(svm_kernels.feature_map(vectors, self.kernel), fit.arrays["weights"])
        else:
            vectors = svm_kernels.normalise(vectors, self.kernel)
            base = [
                svm_kernels.gram(block, vectors, svm_kernels.base_kernel(self.kernel)) for block in fit.references()
            ]
            matrix = svm_kernels.finish(svm.fixed_point(np.concatenate(base)), self.kernel, fit.info["sigma_squared"])
            margins = svm.decision(fit.arrays["coefficients"], matrix).T
        return svm.with_class_gains(margins, fit.arrays["gains"])

    def columns(self) -> ResultRow:
        return {"kernel": self.kernel}

    def cost(self, images: int, width: int, classes: int) -> Cost:
        width = svm_kernels.mapped_width(width, self.kernel)
        tuned = min(images, self.validation_images)
        tuning_work = {TUNE: 5 * _SOLVING * tuned**2 * classes} if self.c == "auto" else {}
        if images > self.gram_limit:
            passes = 2 * streaming.PASSES * images * width * 1000
            return Cost({**tuning_work, streaming.STREAM: passes, ASSESS: 0}, 0, 0)
        work = {
            GRAM: _INTEGER_PRODUCT * images**2 / 2 * width,
            **tuning_work,
            SVM: _SOLVING * images**2 * classes,
            WEIGHTS: images * width * (classes + _READING),
            ASSESS: 0,
        }
        return Cost(work, stored_bytes=1.2 * images**2, held_bytes=2 * images**2)

    def sharing_key(self) -> Self:
        return self.model_copy(update={"c": 1.0, "width": 1.0})

    def _fold_requests(self, trial: Trial) -> list[SvmRequest]:
        data, requests = trial.data, []
        for is_training, is_tested in data.split.partition.rounds():
            is_tested[_non_exclusive_rows(data.split)] = True
            if len(training := np.flatnonzero(is_training & data.usable)):
                requests.append(self._request(trial, training, np.flatnonzero(is_tested & data.usable)))
        return requests

    def _request(self, trial: Trial, training: np.ndarray, testing: np.ndarray | None) -> SvmRequest:
        cs = _AUTO_CS if self.c == "auto" else (float(self.c),)
        widths = _AUTO_WIDTHS if self.width == "auto" else (float(self.width),)
        grid = tuning.ParameterGrid(
            self.kernel, cs, widths if self.kernel in svm_kernels.RADIAL else widths[:1], self.balanced
        )
        return SvmRequest(trial.data, training, testing, grid, trial.per_class, self.validation_images, self.gram_limit)


def _non_exclusive_rows(split: Split) -> np.ndarray:
    """Return the 2017 paper's second test set, which is drawn from the training images."""
    if split.settings.kind != "holdout" or not split.settings.non_exclusive_per_class:
        return np.zeros(0, np.int64)
    rows = np.flatnonzero(split.partition.trainable)
    ranks, _ = ranks_in_class(split.labels[rows], split.split_hash[rows])
    return rows[ranks < split.settings.non_exclusive_per_class]


def _assessment(
    split: Split,
    folds: Mapping[SvmRequest, TrainedSvm],
    held_out: Output | None,
    seen: Output | None,
    as_given: Output | None,
) -> Assessment:
    scores: Scores = held_out.info["scores"].copy() if held_out else {}
    if split.settings.kind == "holdout" and folds:
        [trained] = folds.values()
        scores |= {"validation": trained.choice.accuracy, "c": trained.choice.c}
    scores["converged"] = all(trained.converged for trained in folds.values())
    if seen:
        scores["non_exclusive"] = seen.info["scores"]
    if as_given:
        scores["as_given"] = as_given.info["scores"]
    if held_out is None:
        return Assessment(scores)

    validation = {
        int(split.partition.folds[request.testing].max()): trained.choice.accuracy
        for request, trained in folds.items()
        if request.testing is not None and len(request.testing)
    }
    return Assessment(scores, lambda: held_out, FoldScores(validation, partial(held_out.read, "predicted")))


def _normalised(block: Block, kernel: str) -> Result:
    return Result({"vectors": svm_kernels.normalise(block.read(), kernel)})
