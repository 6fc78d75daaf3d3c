"""Solving SVMs on a Gram matrix. A large one is spread over tasks by its classes, and its weights by its images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeVar

import numpy as np

from bovwdist.artifacts.vectors import Block
from bovwdist.batches import evenly_batched
from bovwdist.classify import svm, svm_kernels
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.stages.assess import class_scores
from bovwdist.stages.gram import GRAM_TILE_ROWS, Gram
from bovwdist.store.outputs import Output, Result, fingerprint, read_from_each

Key = TypeVar("Key")
SVM = Stage("svm", 4, Step.CLASSIFY)
WEIGHTS = Stage("weights", 1, Step.CLASSIFY)
_COEFFICIENTS_PER_TASK = 200_000
_MOST_CLASS_GROUPS = 8  # each reads the whole matrix
_PRODUCTS_PER_TASK = 8e9  # towards the weights
_MAPPED_ROWS = 256  # the chi-square map triples a row


@dataclass(frozen=True)
class Problem:
    gram: Gram
    rows: np.ndarray  # in the Gram matrix's order, as are the `testing` ones
    labels: np.ndarray
    testing: np.ndarray | None  # the rows to score, unless a model is wanted
    parameters: svm.Parameters
    seed: int

    @cached_property
    def digest(self) -> str:
        return fingerprint([self.gram, self.rows, self.labels, self.testing, self.parameters, self.seed])

    @property
    def classes(self) -> np.ndarray:
        return np.unique(self.labels)

    @property
    def gains(self) -> np.ndarray:
        return svm.class_gains(self.labels, self.parameters.balanced)


def solve_all(engine: Engine, problems: Mapping[Key, Problem]) -> dict[Key, list[Output]]:
    """Solve the problems.

    Each gives an output for each group of its classes, with their test scores or else their coefficients.
    """
    tasks = {}
    for key, problem in sorted(problems.items(), key=lambda item: -len(item[1].rows)):  # the longest first
        classes = problem.classes
        count = np.clip(round(len(classes) * len(problem.rows) / _COEFFICIENTS_PER_TASK), 1, _MOST_CLASS_GROUPS)
        for number, group in enumerate(np.array_split(classes, count)):
            tasks[key, number] = Task(_solve, problem, group)
    solutions: dict[Key, list[Output]] = {key: [] for key in problems}
    for (key, _), output in engine.run_keyed(SVM, tasks).items():
        solutions[key].append(output)
    return solutions


def join_model(engine: Engine, problem: Problem, solutions: Sequence[Output], blocks: Sequence[Block]) -> Output:
    """`weights` where the kernel has a feature map; otherwise `coefficients`, by ascending row.

    `blocks` hold the problem's rows, in its order.
    """
    kernel = problem.parameters.kernel
    if kernel not in svm_kernels.EXPLICIT:
        return engine.run(WEIGHTS, [Task(_with_coefficients, problem, solutions)])[0]

    products = len(problem.classes) * len(problem.rows) * svm_kernels.mapped_width(blocks[0].width, kernel)
    groups = np.array_split(np.arange(len(blocks)), np.clip(round(products / _PRODUCTS_PER_TASK), 1, len(blocks)))
    starts = np.cumsum([0, *map(len, blocks)])
    tasks = [
        Task(_with_weights, problem, solutions, [blocks[index] for index in group], int(starts[group[0]]))
        for group in groups
    ]
    parts = engine.run(WEIGHTS, tasks)
    return parts[0] if len(parts) == 1 else engine.run(WEIGHTS, [Task(_with_summed_weights, problem, parts)])[0]


def _solve(problem: Problem, classes: np.ndarray) -> Result:
    kernel, c, width, balanced = problem.parameters
    base = problem.gram.take(problem.rows, problem.rows)
    sigma_squared = width * svm_kernels.mean_squared_distance(base) if kernel in svm_kernels.RADIAL else 1.0
    costs = svm.image_costs(problem.labels, c, balanced)
    solution = svm.solve(svm_kernels.finish(base, kernel, sigma_squared), problem.labels, classes, costs, problem.seed)
    info = {"converged": solution.converged, "sigma_squared": sigma_squared}
    if problem.testing is None:
        return Result({"coefficients": solution.coefficients}, info)

    margins = []
    for columns in np.array_split(problem.testing, max(1, len(problem.testing) // (2 * GRAM_TILE_ROWS))):
        matrix = svm_kernels.finish(problem.gram.take(problem.rows, columns), kernel, sigma_squared)
        margins.append(svm.decision(solution.coefficients, matrix).T)
    gains = problem.gains[np.isin(problem.classes, classes)]
    return Result(
        class_scores(problem.testing, svm.with_class_gains(np.concatenate(margins), gains), classes).arrays, info
    )


def _with_coefficients(problem: Problem, solutions: Sequence[Output]) -> Result:
    coefficients = np.concatenate(read_from_each(solutions, "coefficients"))
    return _model(problem, solutions, coefficients=coefficients[:, np.argsort(problem.rows)])


def _with_weights(problem: Problem, solutions: Sequence[Output], blocks: Sequence[Block], start: int) -> Result:
    """Return what these blocks add to the weights. They begin at `start` among the problem's rows."""
    coefficients = np.concatenate(read_from_each(solutions, "coefficients"))
    weights = np.zeros((), np.float32)
    for block in blocks:
        for vectors in evenly_batched(block.read(), _MAPPED_ROWS):
            features = svm_kernels.feature_map(vectors, problem.parameters.kernel)
            weights = weights + svm.weights_of(coefficients[:, start : start + len(vectors)], features)
            start += len(vectors)
    return _model(problem, solutions, weights=weights)


def _with_summed_weights(problem: Problem, parts: Sequence[Output]) -> Result:
    return _model(problem, parts, weights=reduce(np.add, (part.read("weights") for part in parts)))


def _model(problem: Problem, parts: Sequence[Output], **arrays: np.ndarray) -> Result:
    info = parts[0].info | {"converged": all(part.info["converged"] for part in parts)}
    return Result({"classes": problem.classes, "gains": problem.gains, **arrays}, info)
