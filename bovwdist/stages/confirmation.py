"""From sketches to confirmed pairs of copies. An image's number here is its place among all the shards' slots."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from bovwdist.batches import batched
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.matching.comparison import compare
from bovwdist.retrieval.copies.groups import Confirmed
from bovwdist.retrieval.copies.proposals import proposals
from bovwdist.retrieval.copies.sketch import Sketches
from bovwdist.stages.reading import ShardReader
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.columns import Files
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result, read_from_each

PROPOSE = Stage("propose", 1, Step.INDEX)
CONFIRM = Stage("confirm", 3, Step.INDEX, "images")
COMPARED_SIDE = 1280  # at which the words on a page can be read
_SEGMENT_SLOTS = 16_384  # whose sketches a task holds, twice over
_PAIRS_PER_TASK = 48


def confirm_copies(
    engine: Engine, shards: Sequence[Shard], sketches: Sequence[Output], is_compared: np.ndarray, contents: np.ndarray
) -> Confirmed:
    """Among the images of the mask whose `contents` differ. New shards come last, so they change no earlier pair."""
    starts = np.cumsum([0, *map(len, shards)])
    images, mappings = _propose(engine, sketches, starts, is_compared)
    order = np.lexsort(images.T[::-1])
    later, earlier = images[order].T
    order = order[is_compared[later] & is_compared[earlier] & (contents[later] != contents[earlier])]
    by_shard = np.split(order, np.searchsorted(images[order, 0], starts[1:-1]))
    batches = [batch for pairs in by_shard for batch in batched(pairs, _PAIRS_PER_TASK)]

    tasks = []
    for batch in batches:
        distinct, positions = np.unique(images[batch], return_inverse=True)
        gathered = _gathered(shards, starts, distinct)
        tasks.append(Task(_confirm, gathered, positions.reshape(-1, 2), mappings[batch], wanted=gathered.wanted))
    outputs = engine.run(CONFIRM, tasks)
    inside = np.concatenate([np.zeros((0, 2), np.float32), *read_from_each(outputs, "inside")])
    is_marked = np.concatenate([np.zeros((0, 2), bool), *read_from_each(outputs, "is_marked")])
    is_copy = inside.any(axis=1)
    return Confirmed(images[order][is_copy], inside[is_copy], is_marked[is_copy])


def _propose(
    engine: Engine, sketches: Sequence[Output], starts: np.ndarray, is_compared: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(pairs, 2) of a later and an earlier image, and their maps. Each two segments of shards meet in one task."""
    segments = [
        list(shards) for _, shards in groupby(range(len(sketches)), lambda shard: starts[shard] // _SEGMENT_SLOTS)
    ]
    meetings = [(later, earlier) for number, later in enumerate(segments) for earlier in segments[: number + 1]]
    tasks = [
        Task(
            _proposals,
            [sketches[shard] for shard in later],
            None if earlier is later else [sketches[shard] for shard in earlier],
            is_compared[starts[earlier[0]] : starts[earlier[-1] + 1]],
        )
        for later, earlier in meetings
    ]
    outputs = engine.run(PROPOSE, tasks)
    offsets = [starts[[later[0], earlier[0]]] for later, earlier in meetings]
    images = [numbers + offset for numbers, offset in zip(read_from_each(outputs, "images"), offsets, strict=True)]
    return np.concatenate(images), np.concatenate(read_from_each(outputs, "mappings"))


def _gathered(shards: Sequence[Shard], starts: np.ndarray, images: np.ndarray) -> Shard:
    numbers = np.searchsorted(starts, images, side="right") - 1
    parts = [shards[number].part(at, at + 1) for number, at in zip(numbers, images - starts[numbers], strict=True)]
    files = Files.of([file for part in parts for file in part.files])
    return Shard(np.concatenate([part.ids for part in parts]), files, np.ones(len(parts), bool), shards[0].limits)


def _proposals(later: Sequence[Output], earlier: Sequence[Output] | None, is_present: np.ndarray) -> Result:
    first = _read_sketches(later)
    found = list(proposals(first, _read_sketches(earlier) if earlier else first, is_present))
    images = np.array([(proposal.later, proposal.earlier) for proposal in found], np.int64).reshape(-1, 2)
    return Result({"images": images, "mappings": np.array([proposal.mapping for proposal in found]).reshape(-1, 2, 3)})


def _read_sketches(outputs: Sequence[Output]) -> Sketches:
    return Sketches.joined(overlapped(outputs[0].root, Output.read_all, outputs))


def _confirm(images: Shard, pairs: np.ndarray, mappings: np.ndarray) -> Result:
    """`inside` is zero for a pair that is none, and for the further maps of one that a map has confirmed."""
    reader = ShardReader(images)
    pixels = {position: by_side[COMPARED_SIDE] for position, by_side in reader.pixels([COMPARED_SIDE])}
    inside, is_marked = np.zeros(pairs.shape, np.float32), np.zeros(pairs.shape, bool)
    confirmed = set()
    for index, ((a, b), mapping) in enumerate(zip(pairs.tolist(), mappings, strict=True)):
        is_open = (a, b) not in confirmed and a in pixels and b in pixels
        if is_open and (likeness := compare(pixels[a], pixels[b], mapping)):
            inside[index], is_marked[index] = likeness
            confirmed.add((a, b))
    return reader.accounted(Result({"inside": inside, "is_marked": is_marked}))
