"""k-NN as a classifier. One graph per metric serves every k."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from bovwdist.classify import voting
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.evaluation import scores as measure
from bovwdist.stages.assess import ASSESS, assessment_task, scored
from bovwdist.stages.neighbours import Graph, GraphRequest, Measure, build_graphs, read_graph
from bovwdist.stages.trials import FoldScores, Representation, Trial
from bovwdist.store.outputs import Output, Result

VOTE = Stage("vote", 2)
_SPARE_NEIGHBOURS = 8


def measure_of(trial: Trial) -> Measure:
    return Measure.of(trial.variant.knn.metric, trial.variant.knn.normalize)


class Votes:
    """Scores the trials as it is made."""

    def __init__(self, engine: Engine, trials: Sequence[Trial]) -> None:
        self._engine = engine
        by_data, polls = defaultdict(list), defaultdict(list)
        for trial in trials:
            by_data[trial.data].append(trial)
            polls[trial.data, measure_of(trial), _highest_wins(trial), trial.per_class].append(trial)
        requests = [_request(data, own) for data, own in by_data.items()]
        self._graphs = dict(zip(by_data, build_graphs(engine, requests), strict=True))

        tasks = []
        for (data, how, highest_wins, per_class), own in polls.items():
            kind, ks = data.variant.split.kind, sorted({trial.variant.knn.k for trial in own})
            validating = np.flatnonzero(data.partition.trainable & (kind == "holdout"))
            rows = (_tested(data), validating)
            graph = self._graphs[data][how]
            nesting = {"leave-one-out": (data.originals, None), "k-fold": (None, data.partition.folds)}
            tasks.append(Task(_poll, graph, data.labels, *rows, ks, highest_wins, per_class, *nesting.get(kind, ())))
        self._polls = engine.run(VOTE, tasks)
        for own, output in zip(polls.values(), self._polls, strict=True):
            for trial in own:
                trial.scores = dict(output.info["scores"][str(trial.variant.knn.k)])
                if "by_fold" in output.info:
                    column = list(output.info["scores"]).index(str(trial.variant.knn.k))
                    validation = {fold: scores[column] for fold, scores in output.info["by_fold"]}
                    trial.by_fold = FoldScores(validation, partial(_predictions_in, output, column))

    def assess(self, trial: Trial, class_count: int) -> None:
        """The details, which only the saved variant needs."""
        data, tested = trial.data, _tested(trial.data)
        if len(tested):
            graph = self._graphs[data][measure_of(trial)]
            task = Task(_shares, graph, data.labels, class_count, trial.variant.knn.k, _highest_wins(trial))
            parts = self._engine.run(VOTE, [task])
            [trial.assessment] = self._engine.run(ASSESS, [assessment_task(trial, parts, tested, class_count)])

    def nested_estimate(self, trial: Trial) -> dict[str, object]:
        """Leave-one-out accuracy when each image's variant is chosen without that image."""
        polls = [poll for poll in self._polls if "without" in poll.specs]
        truth = trial.data.labels[_tested(trial.data)]
        return self._engine.run(VOTE, [Task(_nested, polls, truth, trial.per_class)])[0].info


def _predictions_in(poll: Output, column: int) -> np.ndarray:
    return poll.read("predicted")[:, column]


def _highest_wins(trial: Trial) -> bool:
    return trial.variant.knn.ties == "highest-class"


def _tested(data: Representation) -> np.ndarray:
    return np.flatnonzero(data.labels >= 0 if data.variant.split.kind == "leave-one-out" else data.partition.tested)


def _request(data: Representation, trials: Sequence[Trial]) -> GraphRequest:
    """No image finds its own copy. In a holdout, training images find one another: that is the validation."""
    kind = data.variant.split.kind
    groups = data.partition.folds if kind == "k-fold" else data.originals
    k = max(trial.variant.knn.k for trial in trials)
    k += {"leave-one-out": 1, "k-fold": k + _SPARE_NEIGHBOURS}.get(kind, 0)  # nested selection sets some aside
    measures = sorted(set(map(measure_of, trials)))
    return GraphRequest(data.vectors, np.flatnonzero(data.usable), measures, k, groups, data.partition.trainable)


def _neighbour_rows(graph: Graph, row_count: int) -> np.ndarray:
    rows, found = read_graph(graph)
    neighbours = np.full((row_count, found.shape[1]), -1)
    neighbours[rows] = found
    return neighbours


def _labels_of(neighbours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.where(neighbours >= 0, labels[neighbours], -1).astype(np.int32)


def _outside(neighbours: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    """Each list without the rows of this mask, filled up with -1."""
    kept = np.where((neighbours >= 0) & ~excluded[neighbours], neighbours, -1)
    return np.take_along_axis(kept, np.argsort(kept < 0, axis=1, kind="stable"), axis=1)


def _poll(
    graph: Graph,
    labels: np.ndarray,
    tested: np.ndarray,
    validating: np.ndarray,
    ks: list[int],
    highest_wins: bool,
    per_class: bool,
    originals: np.ndarray | None = None,
    folds: np.ndarray | None = None,
) -> Result:
    """With `originals` or with `folds`, also what nested selection needs under leave-one-out or under k-fold."""
    neighbours, columns = _neighbour_rows(graph, len(labels)), np.array(ks) - 1
    predicted = voting.predictions(_labels_of(neighbours, labels), highest_wins)[:, columns]
    scores, arrays = {}, {}
    for k, own in zip(ks, predicted.T, strict=True):
        scores[k] = measure.accuracy_row(labels[tested], own[tested], per_class) if len(tested) else {}
        if len(validating):
            scores[k]["validation"] = measure.accuracy(labels[validating], own[validating], per_class)
    if folds is not None:
        by_fold = []
        for fold in np.unique(folds[tested]).tolist():
            inner = tested[folds[tested] != fold]
            votes = voting.predictions(_labels_of(_outside(neighbours[inner], folds == fold), labels), highest_wins)
            by_fold.append((fold, [measure.accuracy(labels[inner], votes[:, column], per_class) for column in columns]))
        return Result({"predicted": predicted[tested]}, {"scores": scores, "by_fold": by_fold})
    if originals is not None:
        credit = np.zeros(len(labels))
        credit[tested] = measure.credit(labels[tested], per_class)
        without = voting.scores_without_each(neighbours, labels, originals, credit, highest_wins)
        arrays = {"without": without[np.ix_(tested, columns)].round(10), "predicted": predicted[tested]}
    return Result(arrays, {"scores": scores})


def _shares(graph: Graph, labels: np.ndarray, class_count: int, k: int, highest_wins: bool) -> Result:
    rows, neighbours = read_graph(graph)
    voters = _labels_of(neighbours[:, :k], labels)
    heard = voters[:, 0] >= 0
    return scored(rows[heard], voting.vote_shares(voters[heard], class_count, highest_wins), np.arange(class_count))


def _nested(polls: Sequence[Output], truth: np.ndarray, per_class: bool) -> Result:
    best, predicted = np.full(len(truth), -1.0), np.full(len(truth), -1)
    for poll in polls:
        for without, own in zip(poll.read("without").T, poll.read("predicted").T, strict=True):
            predicted, best = np.where(without > best, own, predicted), np.maximum(best, without)
    return Result(info=measure.accuracy_row(truth, predicted, per_class))
