"""The saved classifier, fitted on every labelled image, and how it scores new vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bovwdist.classify import kernels, svm, voting
from bovwdist.classify.calibration import DEFAULT_SHARPNESS, probabilities
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.retrieval.metrics import prepare
from bovwdist.retrieval.neighbours import Neighbours, Side, nearest_in_tile
from bovwdist.settings import Knn
from bovwdist.stages.gram import TILE_ROWS
from bovwdist.stages.knn import measure_of
from bovwdist.stages.neighbours import GraphRequest, Measure, attribute_weights
from bovwdist.stages.trials import Trial
from bovwdist.stages.vectors import Block
from bovwdist.store.outputs import Output, Result

REFERENCE = Stage("reference", 1)


@dataclass(frozen=True)
class Classifier:
    classes: list[str]
    fit: Output
    references: Sequence[Output]  # the labelled vectors, for k-NN and for kernels with no feature map
    sharpness: float
    kernel: str | None = None
    knn: Knn | None = None

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        """(vectors, classes). `vectors` is overwritten."""
        if self.knn:
            return probabilities(self._votes(vectors, self.knn), self.sharpness)
        scores = svm.evened(self._margins(vectors, str(self.kernel)), _arrays_in(self.fit)["gains"])
        return probabilities(scores, self.sharpness)

    def _margins(self, vectors: np.ndarray, kernel: str) -> np.ndarray:
        fit = _arrays_in(self.fit)
        if "weights" in fit:
            return svm.linear_scores(kernels.feature_map(vectors, kernel), fit["weights"])
        base, vectors = kernels.base_kernel(kernel), kernels.normalise(vectors, kernel)
        parts = [kernels.gram(_arrays_in(part)["vectors"], vectors, base) for part in self.references]
        matrix = kernels.finish(np.concatenate(parts), kernel, self.fit.info["sigma_squared"])
        return svm.decision(fit["coefficients"], matrix).T

    def _votes(self, vectors: np.ndarray, knn: Knn) -> np.ndarray:
        fit, measure, start = _arrays_in(self.fit), Measure.of(knn.metric, knn.normalize), 0
        weights, count = fit.get("attribute_weights"), len(vectors)
        prepared = prepare(measure.scaled(vectors), measure.metric, weights)
        queries = Side(prepared, np.arange(count), np.full(count, -1), np.zeros(count, bool))
        found = Neighbours.empty(count, knn.k)
        for part in self.references:
            known = prepare(_arrays_in(part)["vectors"], measure.metric, weights)
            found.absorb(nearest_in_tile(queries, Side.of(known, start + np.arange(len(known))), knn.k)[0])
            start += len(known)
        voters = np.where(found.ids >= 0, fit["labels"][found.ids], -1).astype(np.int32)
        return voting.vote_shares(voters, len(self.classes), knn.ties == "highest-class")


@lru_cache(maxsize=6)
def _arrays_in(output: Output) -> dict[str, np.ndarray]:
    return output.read_all()


def save_classifier(engine: Engine, trial: Trial, fit: Output | None) -> Classifier:
    """`fit` is the SVM's; k-NN has nothing to fit."""
    data, variant, rows = trial.data, trial.variant, np.flatnonzero(trial.data.usable)
    classes, labels = np.unique(data.labels[rows], return_inverse=True)
    names = [data.vectors.manifest.classes[label] for label in classes]
    sharpness = trial.assessment.info["sharpness"] if trial.assessment else DEFAULT_SHARPNESS
    if fit and "weights" in fit.specs:
        return Classifier(names, fit, [], sharpness, variant.svm.kernel)

    how = variant.svm.kernel if fit else measure_of(trial)
    references = engine.run(REFERENCE, [Task(_keep, block, how) for block in data.vectors.blocks(rows, TILE_ROWS)])
    if fit:
        return Classifier(names, fit, references, sharpness, variant.svm.kernel)
    weights = attribute_weights(engine, GraphRequest(data.vectors, rows, [], 0), measure_of(trial))
    arrays = {"labels": labels} | ({} if weights is None else {"attribute_weights": weights})
    return Classifier(names, engine.keep(REFERENCE, Result(arrays)), references, sharpness, knn=variant.knn)


def _keep(block: Block, how: str | Measure) -> Result:
    return Result(
        {"vectors": kernels.normalise(block.read(), how) if isinstance(how, str) else how.scaled(block.read())}
    )
