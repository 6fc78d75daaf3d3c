"""Training SVMs: each is tuned within its training images, then solved on a Gram matrix or by streaming."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.split import Representation
from bovwdist.artifacts.vectors import Block
from bovwdist.classify import svm, svm_kernels, tuning
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.errors import InputError
from bovwdist.evaluation.splits import stratified_folds, stratified_sample
from bovwdist.stages.assess import ASSESS, class_scores
from bovwdist.stages.gram import GRAM_TILE_ROWS, Gram, GramRequest, compute_grams, tile_blocks
from bovwdist.stages.solving import Problem, join_model, solve_all
from bovwdist.stages.streaming import fit_streaming
from bovwdist.store.outputs import Output, Result

TUNE = Stage("tune", 3, Step.CLASSIFY)


@dataclass(frozen=True, eq=False)
class SvmRequest:
    """One SVM to train. With rows to test it yields their scores; with none, a model."""

    data: Representation
    training: np.ndarray
    testing: np.ndarray | None
    grid: tuning.ParameterGrid
    per_class: bool
    validation_images: int
    gram_limit: int

    def __post_init__(self) -> None:
        if self.streams and self.grid.kernel not in svm_kernels.EXPLICIT:
            raise InputError(
                f"the kernel {self.grid.kernel} needs a Gram matrix, and {len(self.training):,} images are past "
                f"svm.gram_limit ({self.gram_limit:,}); use one of {', '.join(svm_kernels.EXPLICIT)}"
            )

    @property
    def streams(self) -> bool:
        return len(self.training) > self.gram_limit

    @property
    def scores_by_weights(self) -> bool:
        """Whether test images are scored by a weight vector, since there are too many for the Gram matrix."""
        too_many = self.data.usable.sum() > self.gram_limit
        return self.streams or (too_many and self.grid.kernel in svm_kernels.EXPLICIT)

    @cached_property
    def blocks(self) -> list[Block]:
        """The same for every fold and the refit, so that they share tiles. Training rows have blocks of their own."""
        if self.scores_by_weights:
            return tile_blocks(self.data.vectors, [self.training])
        usable, trainable = self.data.usable, self.data.split.partition.trainable
        return tile_blocks(self.data.vectors, [np.flatnonzero(usable & trainable), np.flatnonzero(usable & ~trainable)])


class TrainedSvm(NamedTuple):
    choice: tuning.Choice
    converged: bool
    outputs: list[Output]  # the test rows' scores, or else the model


def train_svms(engine: Engine, requests: Sequence[SvmRequest], validate: bool) -> dict[SvmRequest, TrainedSvm]:
    """Tune and train each request's SVM. With `validate`, those that need no tuning get a validation score too."""
    in_memory = [request for request in requests if not request.streams]
    wanted = [GramRequest(request.blocks, request.grid.kernel, request.training) for request in in_memory]
    grams = dict(zip(in_memory, compute_grams(engine, wanted), strict=True))

    choices = {request: request.grid.untuned for request in requests}
    choices |= _tune(engine, [request for request in requests if validate or request.grid.needs_tuning], grams)

    problems = {request: _problem(request, grams[request], choices[request]) for request in in_memory}
    solutions = solve_all(engine, problems)

    trained = {}
    for request, choice in choices.items():
        if request.streams:
            outputs = [_stream(engine, request, choice)]
        elif problems[request].testing is None:
            outputs = [join_model(engine, problems[request], solutions[request], request.blocks)]
        else:
            outputs = solutions[request]
        converged = all(output.info["converged"] for output in outputs)
        if not converged:
            engine.progress.note(_unconverged(request, choice))
        trained[request] = TrainedSvm(choice, converged, _with_test_scores(engine, request, outputs))
    return trained


def _tune(
    engine: Engine, requests: Sequence[SvmRequest], grams: Mapping[SvmRequest, Gram]
) -> dict[SvmRequest, tuning.Choice]:
    if not requests:
        return {}
    samples = {request: _validation_rows(request) for request in requests}
    lacking = {
        request: GramRequest(tile_blocks(request.data.vectors, [rows]), request.grid.kernel, rows)
        for request, rows in samples.items()
        if request not in grams
    }
    grams = {**grams, **dict(zip(lacking, compute_grams(engine, lacking.values()), strict=True))}

    tasks = {}
    for request in requests:
        gram, split = grams[request], request.data.split
        rows = gram.in_order(samples[request])
        labels = split.labels[rows]
        folds = stratified_folds(labels, split.split_hash[rows], tuning.INNER_FOLDS)
        tasks[request] = Task(_cross_validate, gram, rows, labels, folds, request.grid, request.per_class, split.seed)
    return {request: tuning.Choice(**output.info) for request, output in engine.run_keyed(TUNE, tasks).items()}


def _validation_rows(request: SvmRequest) -> np.ndarray:
    split, rows = request.data.split, request.training
    return rows[stratified_sample(split.labels[rows], split.split_hash[rows], request.validation_images)]


def _problem(request: SvmRequest, gram: Gram, choice: tuning.Choice) -> Problem:
    split, rows = request.data.split, gram.in_order(request.training)
    testing = None if request.testing is None or request.scores_by_weights else gram.in_order(request.testing)
    return Problem(gram, rows, split.labels[rows], testing, request.grid.at(choice), split.seed)


def _stream(engine: Engine, request: SvmRequest, choice: tuning.Choice) -> Output:
    split, rows = request.data.split, request.training
    return fit_streaming(engine, request.data.vectors, rows, split.labels[rows], request.grid.at(choice), split.seed)


def _with_test_scores(engine: Engine, request: SvmRequest, outputs: list[Output]) -> list[Output]:
    if request.testing is None or not request.scores_by_weights:
        return outputs
    [model] = outputs
    blocks = request.data.vectors.blocks(request.testing, GRAM_TILE_ROWS)
    return engine.run(ASSESS, [Task(_score_block, block, model, request.grid.kernel) for block in blocks])


def _unconverged(request: SvmRequest, choice: tuning.Choice) -> str:
    which = "The saved SVM" if request.testing is None else "A scored SVM"
    if request.streams:
        remedy = f"Up to {request.gram_limit:,} images (svm.gram_limit), it is solved exactly"
    else:
        remedy = "A smaller svm.c converges sooner"
    return (
        f"{which} ({request.grid.kernel} kernel, C = {choice.c:g}) stopped before it had converged, so it may "
        f"score below its best. {remedy}."
    )


def _cross_validate(
    gram: Gram,
    rows: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    grid: tuning.ParameterGrid,
    per_class: bool,
    seed: int,
) -> Result:
    return Result(info=tuning.tune(gram.take(rows, rows), labels, folds, grid, per_class, seed)._asdict())


def _score_block(block: Block, model: Output, kernel: str) -> Result:
    weights, gains, classes = model.read_each("weights", "gains", "classes")
    margins = svm.linear_scores(svm_kernels.feature_map(block.read(), kernel), weights)
    return class_scores(block.rows, svm.with_class_gains(margins, gains), classes)
