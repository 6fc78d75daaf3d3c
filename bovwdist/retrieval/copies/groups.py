"""From pairs of copies to groups, each with its best copy first.

Being the same picture is transitive, and containing one is not. So a part joins only one of the pictures that hold it.
"""

import enum
from typing import NamedTuple

import numpy as np

from bovwdist.matching.comparison import WHOLE
from bovwdist.matching.groups import first_of_group


class CopyKind(enum.StrEnum):
    """How an image relates to the best copy in its group. That one has the same bytes only if another has its bytes."""

    SAME_BYTES = "same bytes"
    SAME_PICTURE = "same picture"
    PART = "part of it"


class Confirmed(NamedTuple):
    """(pairs, 2) each, with a value for both images of a pair."""

    images: np.ndarray
    inside: np.ndarray
    is_marked: np.ndarray


Group = list[tuple[int, CopyKind]]


def grouped(pairs: Confirmed, contents: np.ndarray, merit: np.ndarray) -> list[Group]:
    """`contents` has the first image with each one's bytes. Among whole, unmarked copies, `merit` decides."""
    count, images = len(contents), np.arange(len(contents))
    is_same = pairs.inside.min(axis=1) >= WHOLE
    same_pairs = np.concatenate([np.column_stack([images, contents]), pairs.images[is_same]])
    pictures = first_of_group(same_pairs, count)

    containers = _containers(pictures[pairs.images[~is_same]], pairs.inside[~is_same])
    groups = first_of_group(np.concatenate([same_pairs, containers]), count)

    is_part = np.isin(pictures, containers[:, 0])
    is_marked = np.isin(contents, contents[pairs.images[pairs.is_marked]])
    members = np.flatnonzero(np.bincount(groups)[groups] > 1)
    members = members[np.lexsort((-merit[members], is_marked[members], is_part[members], groups[members]))]
    by_group = np.split(members, np.flatnonzero(np.diff(groups[members])) + 1)
    return [_with_kinds(group, contents, pictures) for group in by_group if len(group)]


def _containers(overlapping: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """(parts, 2): each picture that is a part of others, and the one of those that it fills the most of."""
    fullest_first = np.argsort(-inside.min(axis=1), kind="stable")
    overlapping, inside = overlapping[fullest_first], inside[fullest_first]
    part_first = np.argsort(-inside, axis=1, kind="stable")
    pairs = np.take_along_axis(overlapping, part_first, axis=1)
    parts, wholes = pairs.T
    is_within = inside.max(axis=1) >= WHOLE
    # Overlaps must not chain, or the tiles of a map would all be parts of the last one.
    pairs = pairs[(parts != wholes) & (is_within | ~np.isin(wholes, parts[parts != wholes]))]
    _, first_of_each_part = np.unique(pairs[:, 0], return_index=True)
    return pairs[first_of_each_part]


def _with_kinds(group: np.ndarray, contents: np.ndarray, pictures: np.ndarray) -> Group:
    best, *others = group.tolist()

    def kind_of(image: int) -> CopyKind:
        if contents[image] == contents[best]:
            return CopyKind.SAME_BYTES
        return CopyKind.SAME_PICTURE if pictures[image] == pictures[best] else CopyKind.PART

    kinds = list(map(kind_of, others))
    first_kind = CopyKind.SAME_BYTES if CopyKind.SAME_BYTES in kinds else CopyKind.SAME_PICTURE
    return [(best, first_kind), *zip(others, kinds, strict=True)]
