"""k-NN as a classifier. `neighbours` holds the labels of each image's neighbours, nearest first, then -1."""

import numpy as np

from bovwdist.simd import kernel


@kernel
def predictions(neighbours: np.ndarray, highest_class_wins: bool) -> np.ndarray:
    """Column k - 1 is the winner among the first k. A tie goes to the class with the nearest member, or the highest."""
    winners = np.full(neighbours.shape, -1, np.int32)
    classes = max(neighbours.max(), 0) + 1 if neighbours.size else 0
    votes, nearest = np.zeros(classes, np.int64), np.zeros(classes, np.int64)
    for image in range(len(neighbours)):
        best = -1
        for rank in range(neighbours.shape[1]):
            label = neighbours[image, rank]
            if label >= 0:
                if not votes[label]:
                    nearest[label] = rank
                votes[label] += 1
                wins_tie = best >= 0 and (label > best if highest_class_wins else nearest[label] < nearest[best])
                if best < 0 or votes[label] > votes[best] or (votes[label] == votes[best] and wins_tie):
                    best = label
            winners[image, rank] = best
        for label in neighbours[image]:
            votes[max(label, 0)] = 0
    return winners


def vote_shares(neighbours: np.ndarray, class_count: int, highest_class_wins: bool) -> np.ndarray:
    """Return the shares of the vote as (images, classes). The winner of a tie gets a slight lead."""
    shares = np.zeros((len(neighbours), class_count + 1), np.float32)  # the last column takes the -1s
    images = np.arange(len(neighbours))
    np.add.at(shares, (images[:, None], neighbours), 1 / neighbours.shape[1])
    shares[images, predictions(neighbours, highest_class_wins)[:, -1]] += 0.01 / neighbours.shape[1]
    return shares[:, :-1]


def scores_without_each(
    neighbour_rows: np.ndarray, labels: np.ndarray, groups: np.ndarray, credit: np.ndarray, highest_class_wins: bool
) -> np.ndarray:
    """Entry (i, k - 1) is the leave-one-out score at k of the collection without image i, for nested selection.

    `neighbour_rows` lists one neighbour more than the largest k, since removing an image promotes the next.
    `credit` is what each image adds to the score when it is labelled rightly. Images with the same entry in
    `groups` are related, and none of them is scored for another.
    """
    neighbours = np.where(neighbour_rows >= 0, labels[neighbour_rows], -1).astype(np.int32)

    def earned(voters: np.ndarray) -> np.ndarray:
        return (predictions(np.ascontiguousarray(voters), highest_class_wins) == labels[:, None]) * credit[:, None]

    with_all = earned(neighbours[:, :-1])
    of_groups = np.zeros_like(with_all)
    np.add.at(of_groups, groups, with_all)
    scores = with_all.sum(axis=0) - of_groups[groups]
    for rank in range(neighbours.shape[1] - 1):
        change, removed = earned(np.delete(neighbours, rank, axis=1)) - with_all, neighbour_rows[:, rank]
        for k in range(rank, scores.shape[1]):
            scores[:, k] += np.bincount(removed[removed >= 0], change[removed >= 0, k], len(labels))
    return scores
