"""Find the links between an album's related images."""

from dataclasses import dataclass

import numpy as np

from bovwdist.artifacts.album import Album, Thumbnails
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.errors import OutOfReach
from bovwdist.matching.groups import Links, first_of_group
from bovwdist.matching.picture import Picture
from bovwdist.matching.proposals import PROPOSALS_PER_IMAGE, Proposals
from bovwdist.matching.relation import COMPARED_SIDE, Doubt, Relation, Verdict, judge_files, judge_thumbnails
from bovwdist.stages.comparing import batches_of, in_given_order, judge_by_files, judge_each
from bovwdist.stages.proposing import describe_pages, propose
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Result

ALIGN = Stage("align", 2, Step.READ)
COMPARE = Stage("compare", 2, Step.READ)
_ALIGNED_PER_TASK = (512, 8192)  # pairs, at least and at most
_STAND_INS = 8  # images that speak for a large group, when groups are matched with each other


def link_images(
    engine: Engine, album: Album, level: Relation, settled: np.ndarray | None = None, needs_files: bool = True
) -> Links:
    """Find enough links to join all the images that are related at `level`. Weaker links that turn up are given too.

    Each image proposes only its few best partners, so many versions of one photograph can form several groups. Groups
    are therefore matched with each other in further rounds, until no more of them join.

    Parameters
    ----------
    settled : ndarray of bool, shape (images,), optional
        The images among which no links are wanted. Each is still linked with the others.
    needs_files : bool
        If false, a doubt that needs a file which is out of reach counts as a relation.
    """
    if not album.pages:
        return Links.none()
    images, pages = np.arange(album.count), describe_pages(engine, album)
    judge = _Judge(engine, album, needs_files)

    def unless_settled(groups: np.ndarray) -> np.ndarray:
        return groups if settled is None else np.where(settled, -1, groups)

    links = judge.links_among(propose(engine, pages, np.ones(album.count, bool), unless_settled(images)))
    for joining in sorted({Relation.COPY, level}, reverse=True):
        groups, before = first_of_group(links.pairs_at(joining), album.count), images
        while not np.array_equal(groups, before) and len(np.unique(groups[stand_ins := _stand_ins(groups)])) > 1:
            links = links.plus(judge.links_among(propose(engine, pages, stand_ins, unless_settled(groups))))
            groups, before = first_of_group(links.pairs_at(joining), album.count), groups
    return links


def _stand_ins(groups: np.ndarray) -> np.ndarray:
    """Return a mask of the first images of each group that is large enough to have used up their proposals."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return (np.bincount(groups)[groups] > PROPOSALS_PER_IMAGE) & (ranks < _STAND_INS)


@dataclass
class _Judge:
    """Has proposals judged, first by their thumbnails and then, where a doubt remains, by their files."""

    engine: Engine
    album: Album
    needs_files: bool

    def __post_init__(self) -> None:
        self._judged = np.zeros(0, np.int64)

    def links_among(self, proposals: Proposals) -> Links:
        """Judge the proposals, and return those that are links. Pairs that an earlier call has judged are left out."""
        keys = proposals.pairs @ [self.album.count, 1]
        is_new = ~np.isin(keys, self._judged)
        self._judged = np.concatenate([self._judged, keys[is_new]])
        if not is_new.any():
            return Links.none()
        pairs, mappings, _ = proposals.take(np.flatnonzero(is_new))
        batches = batches_of(pairs, _ALIGNED_PER_TASK)
        tasks = [
            Task(_align, self.album.thumbnails_of(pairs[batch]), pairs[batch], mappings[batch]) for batch in batches
        ]
        outputs = self.engine.run(ALIGN, tasks)
        columns = relations, doubts, shares, mappings = [
            in_given_order(outputs, name, batches) for name in Verdict._fields
        ]
        if len(doubtful := np.flatnonzero(doubts)):
            relations[doubtful] = self._by_files(pairs[doubtful], [column[doubtful] for column in columns])
        return Links(pairs, relations, shares, mappings).take(relations > Relation.NONE)

    def _by_files(self, pairs: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
        try:
            return judge_by_files(self.engine, COMPARE, self.album, pairs, _compare, *columns)
        except OutOfReach:
            if self.needs_files:
                raise
            return np.full(len(pairs), Relation.RELATED)


def _align(thumbnails: Thumbnails, pairs: np.ndarray, mappings: np.ndarray) -> Result:
    gray = thumbnails.read()
    verdicts = [judge_thumbnails(gray[a], gray[b], each) for (a, b), each in zip(pairs.tolist(), mappings, strict=True)]
    columns = zip(Verdict._fields, zip(*verdicts, strict=True), (np.int8, np.int8, np.float32, np.float32), strict=True)
    return Result({name: np.array(column, dtype) for name, column, dtype in columns})


def _compare(files: Shard, pairs: np.ndarray, *columns: np.ndarray) -> Result:
    """Settle each verdict's doubts. A pair with a file that cannot be read counts as related."""

    def judge(a: Picture, b: Picture, index: int) -> Relation:
        relation, doubt, share, mapping = (column[index] for column in columns)
        return judge_files(a, b, Verdict(Relation(int(relation)), Doubt(int(doubt)), share, mapping))

    return judge_each(files, pairs, COMPARED_SIDE, judge, Relation.RELATED)
