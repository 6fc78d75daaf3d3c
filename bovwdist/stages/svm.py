"""From vectors to SVMs: tuned within the training images, scored on the held-out ones, and refitted on all."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from bovwdist.classify import kernels, svm, tuning
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.errors import InputError
from bovwdist.evaluation.splits import ranks_in_class, stratified_folds, stratified_sample
from bovwdist.settings import Svm
from bovwdist.stages.assess import ASSESS, assessment_task, scored
from bovwdist.stages.gram import TILE_ROWS, Gram, GramRequest, compute_grams
from bovwdist.stages.streaming import fit_streaming
from bovwdist.stages.trials import FoldScores, Trial
from bovwdist.stages.vectors import Block
from bovwdist.store.outputs import Output, Result

TUNE, SVM = Stage("tune", 2, "fits"), Stage("svm", 3, "fits")
_MAPPED_ROWS = 256  # the chi-square map triples a row


@dataclass(eq=False)
class Fit:
    """One SVM to train. With rows to test it yields their scores; with none, a model."""

    trial: Trial
    training: np.ndarray
    testing: np.ndarray | None
    choice: tuning.Choice = field(init=False)
    outputs: list[Output] = field(default_factory=list)
    converged: bool = field(init=False)

    def __post_init__(self) -> None:
        self.choice = tuning.untuned(self.settings)
        if self.streams and self.settings.kernel not in kernels.EXPLICIT:
            raise InputError(
                f"the kernel {self.settings.kernel} needs a Gram matrix, and {len(self.training):,} images are past "
                f"svm.gram_limit ({self.settings.gram_limit:,}); use one of {', '.join(kernels.EXPLICIT)}"
            )

    @property
    def settings(self) -> Svm:
        return self.trial.variant.svm

    @property
    def chosen(self) -> svm.Parameters:
        return svm.Parameters(self.settings.kernel, self.choice.c, self.choice.width, self.settings.balanced)

    @property
    def streams(self) -> bool:
        return len(self.training) > self.settings.gram_limit

    @property
    def on_weights(self) -> bool:
        """Whether test images are scored by a weight vector, since there are too many for the Gram matrix."""
        too_many = self.trial.data.usable.sum() > self.settings.gram_limit
        return self.streams or (too_many and self.settings.kernel in kernels.EXPLICIT)

    @cached_property
    def blocks(self) -> list[Block]:
        """The same for every fold and the refit, so that they share tiles. Training rows have blocks of their own."""
        data = self.trial.data
        groups = (data.usable & data.partition.trainable, data.usable & ~data.partition.trainable)
        if self.on_weights:
            return data.vectors.blocks(self.training, TILE_ROWS)
        return [block for group in groups for block in data.vectors.blocks(np.flatnonzero(group), TILE_ROWS)]


def fold_fits(trial: Trial) -> list[Fit]:
    data, fits = trial.data, []
    for training, testing in data.partition.rounds():
        testing[non_exclusive_rows(trial)] = True
        if (training & data.usable).any():
            fits.append(Fit(trial, np.flatnonzero(training & data.usable), np.flatnonzero(testing & data.usable)))
    return fits


def final_fit(trial: Trial) -> Fit:
    return Fit(trial, np.flatnonzero(trial.data.usable), None)


def non_exclusive_rows(trial: Trial) -> np.ndarray:
    """The 2017 paper's second test set, which is drawn from the training images."""
    data, split = trial.data, trial.variant.split
    if split.kind != "holdout" or not split.non_exclusive_per_class:
        return np.zeros(0, np.int64)
    rows = np.flatnonzero(data.partition.trainable)
    return rows[ranks_in_class(data.labels[rows], data.lot[rows])[0] < split.non_exclusive_per_class]


def train(engine: Engine, fits: Sequence[Fit], validate: bool, later: Sequence[Fit] = ()) -> None:
    """Fill in each fit's choice and outputs. With `validate`, fits that need no tuning get a validation score too.

    Those in `later` are only started, and another call collects them.
    """
    in_memory = [fit for fit in (*fits, *later) if not fit.streams]
    requests = [GramRequest(fit.blocks, fit.settings.kernel, fit.training) for fit in in_memory]
    grams = dict(zip(in_memory, compute_grams(engine, requests), strict=True))
    _tune(engine, [fit for fit in (*fits, *later) if validate or tuning.needs_tuning(fit.settings)], grams)

    tasks = {}
    for fit in sorted(in_memory, key=lambda fit: -len(fit.training)):
        data, gram = fit.trial.data, grams[fit]
        problem = _Problem(gram, rows := gram.in_order(fit.training), data.labels[rows], fit.chosen, data.seed)
        wants_model = fit.testing is None or fit.on_weights
        tasks[fit] = (
            Task(_fit_model, problem, fit.blocks) if wants_model else Task(_fit_and_score, problem, fit.testing)
        )
    for fit in tasks.keys() & later:
        engine.start(SVM, tasks.pop(fit))
    outputs = engine.run_keyed(SVM, tasks)
    for fit in fits:
        data, kernel = fit.trial.data, fit.settings.kernel
        if fit.streams:
            labels = data.labels[fit.training]
            outputs[fit] = fit_streaming(engine, data.vectors, fit.training, labels, fit.chosen, data.seed)
        fit.outputs = [outputs[fit]]
        fit.converged = outputs[fit].info["converged"]
        if not fit.converged:
            engine.progress.note(_unconverged(fit))
        if fit.testing is not None and fit.on_weights:
            blocks = data.vectors.blocks(fit.testing, TILE_ROWS)
            fit.outputs = engine.run(ASSESS, [Task(_score_block, block, outputs[fit], kernel) for block in blocks])


def _unconverged(fit: Fit) -> str:
    which = "The saved SVM" if fit.testing is None else "A scored SVM"
    remedy = f"Up to {fit.settings.gram_limit:,} images (svm.gram_limit), it is solved exactly" if fit.streams else ""
    return (
        f"{which} ({fit.settings.kernel} kernel, C = {fit.choice.c:g}) stopped before it had converged, so it may "
        f"score below its best. {remedy or 'A smaller svm.c converges sooner'}."
    )


def assess_fits(engine: Engine, trials: Sequence[Trial], fits: Sequence[Fit], class_count: int) -> None:
    tasks = {}
    for trial in trials:
        own = [fit for fit in fits if fit.trial is trial]
        parts = [output for fit in own for output in fit.outputs]
        for name, rows in (
            ("held_out", np.flatnonzero(trial.data.partition.tested)),
            ("seen", non_exclusive_rows(trial)),
        ):
            if len(rows):
                tasks[trial, name] = assessment_task(trial, parts, rows, class_count)
        if trial.variant.split.kind == "holdout" and own:
            trial.scores |= {"validation": own[0].choice.accuracy, "c": own[0].choice.c}
        trial.scores["converged"] = all(fit.converged for fit in own)
    for (trial, name), output in engine.run_keyed(ASSESS, tasks).items():
        if name == "held_out":
            trial.assessment, trial.scores = output, output.info["scores"] | trial.scores
            folds = trial.data.partition.folds
            tested = [fit for fit in fits if fit.trial is trial and fit.testing is not None and len(fit.testing)]
            validation = {int(folds[fit.testing].max()): fit.choice.accuracy for fit in tested}
            trial.by_fold = FoldScores(validation, partial(output.read, "predicted"))
        else:
            trial.scores["non_exclusive"] = output.info["scores"]


def _tune(engine: Engine, fits: Sequence[Fit], grams: dict[Fit, Gram]) -> None:
    if not fits:
        return
    chosen = {}
    for fit in fits:
        data, rows = fit.trial.data, fit.training
        chosen[fit] = rows[stratified_sample(data.labels[rows], data.lot[rows], fit.settings.validation_images)]
    lacking = [fit for fit in fits if fit not in grams]
    requests = [
        GramRequest(fit.trial.data.vectors.blocks(chosen[fit], TILE_ROWS), fit.settings.kernel, chosen[fit])
        for fit in lacking
    ]
    grams, tasks = grams | dict(zip(lacking, compute_grams(engine, requests), strict=True)), {}
    for fit in fits:
        data, rows = fit.trial.data, grams[fit].in_order(chosen[fit])
        labels = data.labels[rows]
        folds = stratified_folds(labels, data.lot[rows], tuning.INNER_FOLDS)
        tasks[fit] = Task(
            _cross_validate, grams[fit], rows, labels, folds, fit.settings, fit.trial.per_class, data.seed
        )
    for fit, output in engine.run_keyed(TUNE, tasks).items():
        fit.choice = tuning.Choice(**output.info)


def _cross_validate(
    gram: Gram, rows: np.ndarray, labels: np.ndarray, folds: np.ndarray, settings: Svm, per_class: bool, seed: int
) -> Result:
    return Result(info=tuning.tune(gram.take(rows, rows), labels, folds, settings, per_class, seed)._asdict())


@dataclass(frozen=True)
class _Problem:
    gram: Gram
    rows: np.ndarray  # in the Gram matrix's order
    labels: np.ndarray
    parameters: svm.Parameters
    seed: int

    def solve(self) -> tuple[svm.Solution, dict[str, np.ndarray], float]:
        """The solution; the `classes` that occur, with their `gains`; and the kernel's sigma squared."""
        kernel, c, width, balanced = self.parameters
        base, (classes, labels) = self.gram.take(self.rows, self.rows), np.unique(self.labels, return_inverse=True)
        sigma_squared = width * kernels.mean_squared_distance(base) if kernel in kernels.RADIAL else 1.0
        matrix, costs = kernels.finish(base, kernel, sigma_squared), svm.image_costs(labels, c, balanced)
        solution = svm.solve(matrix, labels, len(classes), costs, self.seed)
        return solution, {"classes": classes, "gains": svm.class_gains(labels, balanced)}, sigma_squared


def _fit_and_score(problem: _Problem, testing: np.ndarray) -> Result:
    (coefficients, converged), known, sigma_squared = problem.solve()
    testing, scores = problem.gram.in_order(testing), []
    for columns in np.array_split(testing, max(1, len(testing) // (2 * TILE_ROWS))):
        matrix = kernels.finish(problem.gram.take(problem.rows, columns), problem.parameters.kernel, sigma_squared)
        scores.append(svm.decision(coefficients, matrix).T)
    result = scored(testing, svm.evened(np.concatenate(scores), known["gains"]), known["classes"])
    return Result(result.arrays, {"converged": converged})


def _fit_model(problem: _Problem, blocks: Sequence[Block]) -> Result:
    """Weights where the kernel has a feature map; otherwise coefficients, by ascending row."""
    (coefficients, converged), known, sigma_squared = problem.solve()
    kernel = problem.parameters.kernel
    if kernel not in kernels.EXPLICIT:
        by_row = coefficients[:, np.argsort(problem.rows)]
        return Result(known | {"coefficients": by_row}, {"sigma_squared": sigma_squared, "converged": converged})
    weights, done = np.zeros((), np.float32), 0
    for block in blocks:
        for rows in np.array_split(block.read(), -(-len(block) // _MAPPED_ROWS)):
            own, done = coefficients[:, done : done + len(rows)], done + len(rows)
            weights = weights + svm.weights_of(own, kernels.feature_map(rows, kernel))
    return Result(known | {"weights": weights}, {"converged": converged})


def _score_block(block: Block, model: Output, kernel: str) -> Result:
    scores = svm.linear_scores(kernels.feature_map(block.read(), kernel), model.read("weights"))
    return scored(block.rows, svm.evened(scores, model.read("gains")), model.read("classes"))
