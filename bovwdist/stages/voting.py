"""Counting the votes in a k-NN graph. One poll scores every k."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bovwdist.artifacts.split import Split
from bovwdist.classify import voting
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.evaluation.scores import Scores, accuracy, accuracy_row, credit
from bovwdist.stages.assess import class_scores
from bovwdist.stages.neighbours import Graph, read_graph
from bovwdist.store.outputs import Result

VOTE = Stage("vote", 2, Step.CLASSIFY)


def tested_rows(split: Split) -> np.ndarray:
    return np.flatnonzero(split.labels >= 0 if split.settings.kind == "leave-one-out" else split.partition.tested)


def poll_task(graph: Graph, split: Split, ks: Sequence[int], highest_wins: bool, per_class: bool) -> Task:
    """Its output has the `scores` for each of `ks`, and what nested selection needs under that kind of split."""
    poll = _Poll(graph, split.labels, tested_rows(split), ks, highest_wins, per_class)
    match split.settings.kind:
        case "holdout":
            return Task(_poll_holdout, poll, np.flatnonzero(split.partition.trainable))
        case "k-fold":
            return Task(_poll_folds, poll, split.partition.folds)
        case "leave-one-out":
            return Task(_poll_leaving_one_out, poll, split.originals)


def vote_shares(graph: Graph, labels: np.ndarray, class_count: int, k: int, highest_wins: bool) -> Result:
    """As a classifier's scores."""
    rows, neighbours = read_graph(graph)
    voters = _labels_of(neighbours[:, :k], labels)
    has_voters = voters[:, 0] >= 0
    shares = voting.vote_shares(voters[has_voters], class_count, highest_wins)
    return class_scores(rows[has_voters], shares, np.arange(class_count))


@dataclass(frozen=True)
class _Poll:
    graph: Graph
    labels: np.ndarray
    tested: np.ndarray
    ks: Sequence[int]
    highest_wins: bool
    per_class: bool

    @property
    def columns(self) -> np.ndarray:
        return np.array(self.ks) - 1

    def neighbours(self) -> np.ndarray:
        """For every row of the manifest, nearest first, and then -1."""
        rows, found = read_graph(self.graph)
        neighbours = np.full((len(self.labels), found.shape[1]), -1)
        neighbours[rows] = found
        return neighbours

    def predictions(self, neighbours: np.ndarray) -> np.ndarray:
        """(rows, ks)"""
        return voting.predictions(_labels_of(neighbours, self.labels), self.highest_wins)[:, self.columns]

    def scores(self, predicted: np.ndarray) -> list[Scores]:
        """For each k, on the tested rows."""
        if not len(self.tested):
            return [{} for _ in self.ks]
        return [accuracy_row(self.labels[self.tested], column, self.per_class) for column in predicted[self.tested].T]

    def accuracies(self, rows: np.ndarray, predicted: np.ndarray) -> list[float]:
        """For each k, given the predictions of just these rows."""
        return [accuracy(self.labels[rows], column, self.per_class) for column in predicted.T]


def _poll_holdout(poll: _Poll, training: np.ndarray) -> Result:
    """Training images find one another, and that is the validation."""
    predicted = poll.predictions(poll.neighbours())
    scores = poll.scores(predicted)
    if len(training):
        for row, validation in zip(scores, poll.accuracies(training, predicted[training]), strict=True):
            row["validation"] = validation
    return Result(info={"scores": scores})


def _poll_folds(poll: _Poll, folds: np.ndarray) -> Result:
    """`by_fold` has the accuracies among the other folds, when this one neither votes nor is tested."""
    neighbours = poll.neighbours()
    predicted = poll.predictions(neighbours)
    by_fold = []
    for fold in np.unique(folds[poll.tested]).tolist():
        others = poll.tested[folds[poll.tested] != fold]
        voters = _without(neighbours[others], folds == fold)
        by_fold.append((fold, poll.accuracies(others, poll.predictions(voters))))
    return Result({"predicted": predicted[poll.tested]}, {"scores": poll.scores(predicted), "by_fold": by_fold})


def _poll_leaving_one_out(poll: _Poll, originals: np.ndarray) -> Result:
    """`without` has, for each tested image and k, the accuracy that the others reach without it."""
    neighbours = poll.neighbours()
    predicted = poll.predictions(neighbours)
    credits = np.zeros(len(poll.labels))
    credits[poll.tested] = credit(poll.labels[poll.tested], poll.per_class)
    without = voting.scores_without_each(neighbours, poll.labels, originals, credits, poll.highest_wins)
    arrays = {"without": without[np.ix_(poll.tested, poll.columns)].round(10), "predicted": predicted[poll.tested]}
    return Result(arrays, {"scores": poll.scores(predicted)})


def _labels_of(neighbours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.where(neighbours >= 0, labels[neighbours], -1).astype(np.int32)


def _without(neighbours: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    """Each list without the rows of this mask, filled up with -1."""
    kept = np.where((neighbours >= 0) & ~excluded[neighbours], neighbours, -1)
    return np.take_along_axis(kept, np.argsort(kept < 0, axis=1, kind="stable"), axis=1)
