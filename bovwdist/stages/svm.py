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
from bovwdist.stages.gram import GRAM_TILE_ROWS, Gram, GramRequest, compute_grams
from bovwdist.stages.streaming import fit_streaming
from bovwdist.store.outputs import Output, Result

TUNE, SVM = Stage("tune", 2, Step.CLASSIFY, "fits"), Stage("svm", 3, Step.CLASSIFY, "fits")
_MAPPED_ROWS = 256  # the chi-square map triples a row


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
            return self.data.vectors.blocks(self.training, GRAM_TILE_ROWS)
        trainable = self.data.split.partition.trainable
        groups = (self.data.usable & trainable, self.data.usable & ~trainable)
        return [block for group in groups for block in self.data.vectors.blocks(np.flatnonzero(group), GRAM_TILE_ROWS)]


class TrainedSvm(NamedTuple):
    choice: tuning.Choice
    converged: bool
    outputs: list[Output]  # the test rows' scores, or else the model


def train_svms(engine: Engine, requests: Sequence[SvmRequest], validate: bool) -> dict[SvmRequest, TrainedSvm]:
    """With `validate`, those that need no tuning get a validation score too."""
    in_memory = [request for request in requests if not request.streams]
    wanted = [GramRequest(request.blocks, request.grid.kernel, request.training) for request in in_memory]
    grams = dict(zip(in_memory, compute_grams(engine, wanted), strict=True))

    choices = {request: request.grid.untuned for request in requests}
    choices |= _tune(engine, [request for request in requests if validate or request.grid.needs_tuning], grams)

    largest_first = sorted(in_memory, key=lambda request: -len(request.training))
    tasks = {request: _solving(request, grams[request], choices[request]) for request in largest_first}
    solved = engine.run_keyed(SVM, tasks)

    trained = {}
    for request, choice in choices.items():
        output = _stream(engine, request, choice) if request.streams else solved[request]
        if not output.info["converged"]:
            engine.progress.note(_unconverged(request, choice))
        trained[request] = TrainedSvm(choice, output.info["converged"], _with_test_scores(engine, request, output))
    return trained


def _tune(
    engine: Engine, requests: Sequence[SvmRequest], grams: Mapping[SvmRequest, Gram]
) -> dict[SvmRequest, tuning.Choice]:
    if not requests:
        return {}
    samples = {request: _validation_rows(request) for request in requests}
    lacking = {
        request: GramRequest(request.data.vectors.blocks(rows, GRAM_TILE_ROWS), request.grid.kernel, rows)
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


def _solving(request: SvmRequest, gram: Gram, choice: tuning.Choice) -> Task:
    split, rows = request.data.split, gram.in_order(request.training)
    problem = _Problem(gram, rows, split.labels[rows], request.grid.at(choice), split.seed)
    if request.testing is None or request.scores_by_weights:
        return Task(_fit_model, problem, request.blocks)
    return Task(_fit_and_score, problem, request.testing)


def _stream(engine: Engine, request: SvmRequest, choice: tuning.Choice) -> Output:
    split, rows = request.data.split, request.training
    return fit_streaming(engine, request.data.vectors, rows, split.labels[rows], request.grid.at(choice), split.seed)


def _with_test_scores(engine: Engine, request: SvmRequest, solved: Output) -> list[Output]:
    if request.testing is None or not request.scores_by_weights:
        return [solved]
    blocks = request.data.vectors.blocks(request.testing, GRAM_TILE_ROWS)
    return engine.run(ASSESS, [Task(_score_block, block, solved, request.grid.kernel) for block in blocks])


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


class _Dual(NamedTuple):
    coefficients: np.ndarray  # (classes, rows)
    converged: bool
    classes: np.ndarray  # those that occur
    gains: np.ndarray
    sigma_squared: float  # of a radial kernel


@dataclass(frozen=True)
class _Problem:
    gram: Gram
    rows: np.ndarray  # in the Gram matrix's order
    labels: np.ndarray
    parameters: svm.Parameters
    seed: int

    def solve(self) -> _Dual:
        kernel, c, width, balanced = self.parameters
        classes, labels = np.unique(self.labels, return_inverse=True)
        base = self.gram.take(self.rows, self.rows)
        sigma_squared = width * svm_kernels.mean_squared_distance(base) if kernel in svm_kernels.RADIAL else 1.0
        matrix = svm_kernels.finish(base, kernel, sigma_squared)
        solution = svm.solve(matrix, labels, len(classes), svm.image_costs(labels, c, balanced), self.seed)
        return _Dual(*solution, classes, svm.class_gains(labels, balanced), sigma_squared)


def _fit_and_score(problem: _Problem, testing: np.ndarray) -> Result:
    dual = problem.solve()
    testing = problem.gram.in_order(testing)
    margins = []
    for columns in np.array_split(testing, max(1, len(testing) // (2 * GRAM_TILE_ROWS))):
        base = problem.gram.take(problem.rows, columns)
        matrix = svm_kernels.finish(base, problem.parameters.kernel, dual.sigma_squared)
        margins.append(svm.decision(dual.coefficients, matrix).T)
    scores = class_scores(testing, svm.evened(np.concatenate(margins), dual.gains), dual.classes)
    return Result(scores.arrays, {"converged": dual.converged})


def _fit_model(problem: _Problem, blocks: Sequence[Block]) -> Result:
    """`weights` where the kernel has a feature map; otherwise `coefficients`, by ascending row."""
    dual, kernel = problem.solve(), problem.parameters.kernel
    arrays = {"classes": dual.classes, "gains": dual.gains}
    if kernel not in svm_kernels.EXPLICIT:
        arrays["coefficients"] = dual.coefficients[:, np.argsort(problem.rows)]
        return Result(arrays, {"sigma_squared": dual.sigma_squared, "converged": dual.converged})

    weights, start = np.zeros((), np.float32), 0
    for block in blocks:
        for vectors in np.array_split(block.read(), -(-len(block) // _MAPPED_ROWS)):
            coefficients = dual.coefficients[:, start : start + len(vectors)]
            weights = weights + svm.weights_of(coefficients, svm_kernels.feature_map(vectors, kernel))
            start += len(vectors)
    return Result(arrays | {"weights": weights}, {"converged": dual.converged})


def _score_block(block: Block, model: Output, kernel: str) -> Result:
    weights, gains, classes = model.read_each("weights", "gains", "classes")
    margins = svm.linear_scores(svm_kernels.feature_map(block.read(), kernel), weights)
    return class_scores(block.rows, svm.evened(margins, gains), classes)
