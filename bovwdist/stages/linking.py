"""From an album to the links between its related images."""

from dataclasses import dataclass

import numpy as np

from bovwdist.artifacts.album import Album, Thumbnails
from bovwdist.batches import evenly_batched
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.errors import OutOfReach
from bovwdist.matching.groups import Links, first_of_group
from bovwdist.matching.proposals import PROPOSALS_PER_IMAGE, Proposals
from bovwdist.matching.relation import COMPARED_SIDE, Doubt, Relation, Verdict, judge_files, judge_thumbnails
from bovwdist.stages.proposing import describe_pages, propose
from bovwdist.stages.reading import ShardReader
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Result, read_from_each

ALIGN = Stage("align", 1, Step.READ)
COMPARE = Stage("compare", 1, Step.READ)
_ALIGNED_PER_TASK, _COMPARED_PER_TASK = (512, 8192), (16, 128)  # pairs, at least and at most
_TASKS = 16  # that the pairs are spread over, within those limits
_STAND_INS = 8  # images that speak for a large group, when groups are matched with each other


def link_images(
    engine: Engine, album: Album, level: Relation, settled: np.ndarray | None = None, needs_files: bool = True
) -> Links:
    """Find enough links to join all the images that are related at `level`.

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
        """Pairs that an earlier call has judged are left out."""
        keys = proposals.pairs @ [self.album.count, 1]
        is_new = ~np.isin(keys, self._judged)
        self._judged = np.concatenate([self._judged, keys[is_new]])
        if not is_new.any():
            return Links.none()
        pairs, mappings, _ = proposals.take(_by_component(proposals.pairs, is_new, self.album.count))
        tasks = [
            Task(_align, self.album.thumbnails_of(pairs[batch]), pairs[batch], mappings[batch])
            for batch in _batches(np.arange(len(pairs)), _ALIGNED_PER_TASK)
        ]
        outputs = self.engine.run(ALIGN, tasks)
        verdicts = {name: np.concatenate(read_from_each(outputs, name)) for name in Verdict._fields}
        relations = verdicts["relation"]
        if len(doubtful := np.flatnonzero(verdicts["doubt"])):
            relations[doubtful] = self._by_files(pairs, verdicts, doubtful)
        is_link = relations > Relation.NONE
        return Links(pairs[is_link], relations[is_link], verdicts["share"][is_link])

    def _by_files(self, pairs: np.ndarray, verdicts: dict[str, np.ndarray], doubtful: np.ndarray) -> np.ndarray:
        tasks = []
        for batch in _batches(doubtful, _COMPARED_PER_TASK):
            images, positions = np.unique(pairs[batch], return_inverse=True)
            files, columns = self.album.files_of(images), [column[batch] for column in verdicts.values()]
            tasks.append(Task(_compare, files, positions.reshape(-1, 2), columns, wanted=files.wanted))
        try:
            return np.concatenate(read_from_each(self.engine.run(COMPARE, tasks), "relation"))
        except OutOfReach:
            if self.needs_files:
                raise
            return np.full(len(doubtful), Relation.RELATED)


def _by_component(pairs: np.ndarray, is_wanted: np.ndarray, count: int) -> np.ndarray:
    """Order the wanted pairs so that those which share images go to one task, which reads each image once."""
    wanted = np.flatnonzero(is_wanted)
    return wanted[np.argsort(first_of_group(pairs[wanted], count)[pairs[wanted, 0]], kind="stable")]


def _batches(indices: np.ndarray, limits: tuple[int, int]) -> list[np.ndarray]:
    return evenly_batched(indices, int(np.clip(len(indices) // _TASKS, *limits)))


def _align(thumbnails: Thumbnails, pairs: np.ndarray, mappings: np.ndarray) -> Result:
    gray = thumbnails.read()
    verdicts = [judge_thumbnails(gray[a], gray[b], each) for (a, b), each in zip(pairs.tolist(), mappings, strict=True)]
    columns = zip(Verdict._fields, zip(*verdicts, strict=True), (np.int8, np.int8, np.float32, np.float32), strict=True)
    return Result({name: np.array(column, dtype) for name, column, dtype in columns})


def _compare(files: Shard, pairs: np.ndarray, columns: list[np.ndarray]) -> Result:
    """Settle each verdict's doubts. A pair with a file that cannot be read counts as related."""
    reader = ShardReader(files)
    pixels = {position: by_side[COMPARED_SIDE] for position, by_side in reader.pixels([COMPARED_SIDE])}
    relations = np.full(len(pairs), Relation.RELATED, np.int8)
    for index, ((a, b), relation, doubt, share, mapping) in enumerate(zip(pairs.tolist(), *columns, strict=True)):
        if a in pixels and b in pixels:
            verdict = Verdict(Relation(int(relation)), Doubt(int(doubt)), share, mapping)
            relations[index] = judge_files(pixels[a], pixels[b], verdict)
    return reader.accounted(Result({"relation": relations}))
