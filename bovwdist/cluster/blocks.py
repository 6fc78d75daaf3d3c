"""Blocks of rows that stay in memory while a fit asks for one sum after another."""

import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Call, submit, unique_names
from bovwdist.store.filesystems import overlapped
from bovwdist.store.outputs import fingerprint

if TYPE_CHECKING:
    from distributed import Future

Loader = Callable[[], np.ndarray]
_FAN_IN = 16
_scheduler_setting = threading.Lock()


class Blocks:
    """Loaded by the task that uses them, for sums that take less time than a round trip through the scheduler.

    The other workers wait for that task, so it may borrow their `cores`.
    """

    def __init__(self, loaders: Sequence[Loader], root: str, cores: int = 1) -> None:
        self._loaders, self._root, self._cores = loaders, root, cores

    @cached_property
    def digest(self) -> str:
        return fingerprint(self._loaders)

    @cached_property
    def _loaded(self) -> list[np.ndarray]:
        return overlapped(self._root, operator.call, self._loaders)

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The sum of `function(block, *arguments)`, added in an order that no worker count changes."""
        with ThreadPoolExecutor(self._cores) as pool:
            return _add(pool.map(Call(function, *arguments), self._loaded))


class ResidentBlocks(Blocks):
    """Spread over the workers, and steered from the driver. If a worker dies, Dask loads its blocks again."""

    def __init__(self, engine: Engine, loaders: Sequence[Loader]) -> None:
        super().__init__(loaders, engine.store.root)
        self._engine = engine

    @cached_property
    def _blocks(self) -> list["Future"]:
        return submit(self._engine.client, "block", self._loaders)

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        parts = self._map("sums", Call(function, *arguments), self._blocks)
        while len(parts) > _FAN_IN:
            parts = self._map("add", _add, [parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN)])
        return _add(self._engine.results(parts))

    def _map(self, name: str, function: Callable[..., Any], items: Sequence[Any]) -> list["Future"]:
        return self._engine.client.map(function, items, key=unique_names(name, len(items)), pure=False)


def _add(parts: Iterable[Any]) -> Any:
    return reduce(operator.add, parts)


def minibatch_centres(loaders: Sequence[Loader], start: np.ndarray, seed: int) -> np.ndarray:
    """One pass of dask-ml's mini-batch k-means over shuffled blocks.

    Each batch needs the one before, so the pass runs within the calling task and holds one block at a time.
    """
    import dask
    import dask.array
    from dask_ml.wrappers import Incremental
    from sklearn.cluster import MiniBatchKMeans

    words, width = start.shape
    batch = 12 * words  # in a smaller first batch, many words win only their own row, and never another after it
    means = MiniBatchKMeans(words, init=start, n_init=1, compute_labels=False, reassignment_ratio=0, random_state=seed)
    model = Incremental(means, shuffle_blocks=False, random_state=seed)
    with _scheduler_setting, dask.config.set(scheduler="synchronous"):
        pending = np.zeros((0, width), np.float32)
        for index, loader in enumerate(loaders):
            pending = np.concatenate([pending, loader()[:, :width]])
            if len(pending) >= batch or (index == len(loaders) - 1 and not hasattr(model, "estimator_")):
                model.partial_fit(dask.array.from_array(pending, chunks=-1, name=False))
                pending = pending[:0]
    return model.cluster_centers_.astype(np.float32)
