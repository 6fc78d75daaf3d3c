"""Compare pairs of files by the rule for copies. Verdicts are remembered by content, so no pair is compared twice."""

import numpy as np

from bovwdist.artifacts.album import Album
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.evaluation.splits import content_keys
from bovwdist.matching.comparison import Spare, compare
from bovwdist.matching.picture import Picture
from bovwdist.stages.comparing import judge_by_files, judge_each
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result

CONFIRM = Stage("confirm", 4, Step.INDEX)
VERDICTS = Stage("verdicts", 1, Step.INDEX)
_LARGEST_SIDE = 8192  # up to which a file is compared at its own size
_UNREAD = (-1, -1)


class FileComparer:
    """Says of each pair of an album's images whether the first is spare beside the second, and the other way round."""

    def __init__(self, engine: Engine, album: Album, ids: np.ndarray, earlier: Output | None) -> None:
        """Start from the `earlier` verdicts, which `saved` has returned before.

        `ids` are those of the album's images.
        """
        self._engine, self._album, self._contents = engine, album, content_keys(ids)
        self._known: dict[tuple[int, ...], list[int]] = {}
        if earlier and earlier.info["version"] == CONFIRM.version:
            engine.inherit([earlier])
            self._learn(*earlier.read_each("contents", "verdicts"))

    def __call__(self, pairs: np.ndarray, mappings: np.ndarray) -> np.ndarray:
        keys = list(map(tuple, self._contents[pairs].tolist()))
        if new := [index for index, key in enumerate(keys) if key not in self._known]:
            verdicts = judge_by_files(self._engine, CONFIRM, self._album, pairs[new], _confirm, mappings[new])
            is_read = verdicts[:, 0] >= 0
            self._learn(self._contents[pairs[new]][is_read], verdicts[is_read])
        return np.array([self._known.get(key, [Spare.NO, Spare.NO]) for key in keys])

    def saved(self) -> Output:
        """Store the verdicts on the album's images."""
        contents = np.array(list(self._known), self._contents.dtype).reshape(-1, 2)
        verdicts = np.array(list(self._known.values()), np.int8).reshape(-1, 2)
        is_saved = np.isin(contents, self._contents).all(axis=1) & (contents[:, 0] < contents[:, 1])
        task = Task(_verdicts, contents[is_saved], verdicts[is_saved], CONFIRM.version)
        return self._engine.run(VERDICTS, [task])[0]

    def _learn(self, contents: np.ndarray, verdicts: np.ndarray) -> None:
        for (a, b), both in zip(contents.tolist(), verdicts.tolist(), strict=True):
            self._known |= {(a, b): both, (b, a): both[::-1]}


def _confirm(files: Shard, pairs: np.ndarray, mappings: np.ndarray) -> Result:
    def judge(a: Picture, b: Picture, index: int) -> tuple[Spare, Spare]:
        return compare(a, b, mappings[index].astype(np.float64))

    return judge_each(files, pairs, _LARGEST_SIDE, judge, _UNREAD)


def _verdicts(contents: np.ndarray, verdicts: np.ndarray, version: int) -> Result:
    return Result({"contents": contents, "verdicts": verdicts}, {"version": version})
