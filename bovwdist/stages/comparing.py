"""Have the workers judge pairs of images by their files."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from bovwdist.artifacts.album import Album
from bovwdist.batches import evenly_batched
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Task
from bovwdist.matching.groups import first_of_group
from bovwdist.matching.picture import Picture
from bovwdist.stages.reading import ShardReader
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result, read_from_each

_TASKS = 16  # that pairs are spread over, within the limits of a task's size
_PAIRS_PER_TASK = (4, 128)
_HELD_PICTURES = 4


def batches_of(pairs: np.ndarray, limits: tuple[int, int]) -> list[np.ndarray]:
    """Return the indices of the pairs for each task. Pairs that share images go together, so each is read seldom."""
    images, numbers = np.unique(pairs, return_inverse=True)
    numbers = numbers.reshape(pairs.shape)
    order = np.lexsort((numbers[:, 0], first_of_group(numbers, len(images))[numbers[:, 0]]))
    return evenly_batched(order, int(np.clip(len(pairs) // _TASKS, *limits)))


def in_given_order(outputs: Sequence[Output], name: str, batches: Sequence[np.ndarray]) -> np.ndarray:
    """Join an array of each batch's output, in the order of the pairs that the batches were made from."""
    return np.concatenate(read_from_each(outputs, name))[np.argsort(np.concatenate(batches))]


def judge_by_files(
    engine: Engine, stage: Stage, album: Album, pairs: np.ndarray, judge: Callable[..., Result], *columns: np.ndarray
) -> np.ndarray:
    """Return a verdict for each pair. `judge` takes a batch's files, its pairs among those, and its `columns`."""
    batches, tasks = batches_of(pairs, _PAIRS_PER_TASK), []
    for batch in batches:
        images, positions = np.unique(pairs[batch], return_inverse=True)
        files, values = album.files_of(images), [column[batch] for column in columns]
        tasks.append(Task(judge, files, positions.reshape(-1, 2), *values, wanted=files.wanted))
    return in_given_order(engine.run(stage, tasks), "verdicts", batches)


def judge_each(
    files: Shard, pairs: np.ndarray, side: int, judge: Callable[[Picture, Picture, int], Any], unread: Any
) -> Result:
    """Call `judge` with each pair's pictures and its index. A pair with an unreadable file gets `unread`."""
    reader = ShardReader(files)

    @lru_cache(maxsize=_HELD_PICTURES)
    def picture(position: int) -> Picture | None:
        for _, by_side in reader.pixels([side], [position]):
            return Picture(by_side[side], reader.facts_of(position).provenance)
        return None

    verdicts = []
    for index, positions in enumerate(pairs.tolist()):
        a, b = map(picture, positions)
        verdicts.append(judge(a, b, index) if a and b else unread)
    return reader.accounted(Result({"verdicts": np.array(verdicts, np.int8)}))
