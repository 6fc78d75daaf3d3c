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

VOTE = Stage("vote", 3, Step.CLASSIFY)


def tested_rows(split: Split) -> np.ndarray:
    """Return the rows that are scored. The 2012 paper's leave-one-out also scores a class's only picture."""
    scores_all = split.settings.kind == "leave-one-out" and not split.settings.related
    return np.flatnonzero(split.labels >= 0 if scores_all else split.partition.tested)


def poll_task(graph: Graph, split: Split, ks: Sequence[int], highest_wins: bool, per_class: bool) -> Task:
    """Make the task that counts the votes.

    Its output has the `scores` for each of `ks`, and what nested selection needs under that kind of split.
    """
    poll = _Poll(graph, split.labels, split.groups, tested_rows(split), ks, highest_wins, per_class)
    match split.settings.kind:
        case "holdout":
            return Task(_poll_holdout, poll, np.flatnonzero(split.partition.trainable), split.partition.as_given)
        case "k-fold":
            return Task(_poll_folds, poll, split.partition.folds)
        case "leave-one-out":
            return Task(_poll_leaving_one_out, poll)


def vote_shares(graph: Graph, labels: np.ndarray, class_count: int, k: int, highest_wins: bool) -> Result:
    """Return the shares of each image's vote, in the form of a classifier's scores."""
    rows, neighbours = read_graph(graph)
    voters = _labels_of(neighbours[:, :k], labels)
    has_voters = voters[:, 0] >= 0
    shares = voting.vote_shares(voters[has_voters], class_count, highest_wins)
    return class_scores(rows[has_voters], shares, np.arange(class_count))


@dataclass(frozen=True)
class _Poll:
    graph: Graph
    labels: np.ndarray
    groups: np.ndarray
    tested: np.ndarray
    ks: Sequence[int]
    highest_wins: bool
    per_class: bool

    @property
    def columns(self) -> np.ndarray:
        return np.array(self.ks) - 1

    def neighbours(self) -> np.ndarray:
        """Return the neighbours of every row of the manifest, nearest first and filled up with -1."""
        rows, found = read_graph(self.graph)
        neighbours = np.full((len(self.labels), found.shape[1]), -1)
        neighbours[rows] = found
        return neighbours

    def predictions(self, neighbours: np.ndarray) -> np.ndarray:
        """Return the predicted labels, with a column for each k."""
        return voting.predictions(_labels_of(neighbours, self.labels), self.highest_wins)[:, self.columns]

    def scores(self, predicted: np.ndarray, rows: np.ndarray) -> list[Scores]:
        """Score these rows for each k."""
        if not len(rows):
            return [{} for _ in self.ks]
        return [
            accuracy_row(self.labels[rows], column, self.groups[rows], self.per_class) for column in predicted[rows].T
        ]

    def accuracies(self, rows: np.ndarray, predicted: np.ndarray) -> list[float]:
        """Return the accuracy for each k, given the predictions of just these rows."""
        return [accuracy(self.labels[rows], column, self.per_class) for column in predicted.T]


def _poll_holdout(poll: _Poll, training: np.ndarray, as_given: np.ndarray) -> Result:
    """Training images find one another, and that is the validation."""
    predicted = poll.predictions(poll.neighbours())
    scores = poll.scores(predicted, poll.tested)
    if len(training):
        for row, validation in zip(scores, poll.accuracies(training, predicted[training]), strict=True):
            row["validation"] = validation
    if len(as_given):
        for row, given in zip(scores, poll.scores(predicted, as_given), strict=True):
            row["as_given"] = given
    return Result(info={"scores": scores})


def _poll_folds(poll: _Poll, folds: np.ndarray) -> Result:
    """Count the votes under k-fold.

    `by_fold` has the accuracies among the other folds, when this one neither votes nor is tested.
    """
    neighbours = poll.neighbours()
    predicted = poll.predictions(neighbours)
    by_fold = []
    for fold in np.unique(folds[poll.tested]).tolist():
        others = poll.tested[folds[poll.tested] != fold]
        voters = _without(neighbours[others], folds == fold)
        by_fold.append((fold, poll.accuracies(others, poll.predictions(voters))))
    return Result(
        {"predicted": predicted[poll.tested]}, {"scores": poll.scores(predicted, poll.tested), "by_fold": by_fold}
    )


def _poll_leaving_one_out(poll: _Poll) -> Result:
    """Count the votes under leave-one-out.

    `without` has, for each tested image and k, the accuracy that the others reach without it.
    """
    neighbours = poll.neighbours()
    predicted = poll.predictions(neighbours)
    credits = np.zeros(len(poll.labels))
    credits[poll.tested] = credit(poll.labels[poll.tested], poll.per_class)
    without = voting.scores_without_each(neighbours, poll.labels, poll.groups, credits, poll.highest_wins)
    arrays = {"without": without[np.ix_(poll.tested, poll.columns)].round(10), "predicted": predicted[poll.tested]}
    return Result(arrays, {"scores": poll.scores(predicted, poll.tested)})


def _labels_of(neighbours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.where(neighbours >= 0, labels[neighbours], -1).astype(np.int32)


def _without(neighbours: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    """Return each list without the rows of this mask, filled up with -1."""
    kept = np.where((neighbours >= 0) & ~excluded[neighbours], neighbours, -1)
    return np.take_along_axis(kept, np.argsort(kept < 0, axis=1, kind="stable"), axis=1)
