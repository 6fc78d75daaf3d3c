"""Blocks of rows that stay in memory while a fit asks for one sum after another."""

import operator
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from bovwdist.batches import batched
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Call
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.outputs import fingerprint
from bovwdist.vocabulary.training import Loader

if TYPE_CHECKING:
    from distributed import Future

_FAN_IN = 16


class Blocks:
    """Loaded by the task that uses them, for sums that take less time than a round trip through the scheduler.

    The other workers have little to do meanwhile, so on a local cluster the task borrows their cores.
    """

    def __init__(self, engine: Engine, loaders: Sequence[Loader]) -> None:
        self._loaders = loaders
        self._root, self._threads = engine.store.root, engine.placement.local_cores

    @cached_property
    def digest(self) -> str:
        return fingerprint(self._loaders)

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the sum of `function(block, *arguments)`, added in an order that no worker count changes."""
        with ThreadPoolExecutor(self._threads) as pool:
            return _add(pool.map(Call(function, *arguments), self._loaded))

    @cached_property
    def _loaded(self) -> list[np.ndarray]:
        return overlapped(self._root, operator.call, self._loaders)


class SpreadBlocks(Blocks):
    """Spread over the workers, and steered from the driver. If a worker dies, Dask loads its blocks again."""

    def __init__(self, engine: Engine, loaders: Sequence[Loader]) -> None:
        super().__init__(engine, loaders)
        self._dispatcher = engine.dispatcher

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        sums = self._dispatcher.map("sums", Call(function, *arguments), self._futures)
        while len(sums) > _FAN_IN:
            sums = self._dispatcher.map("add", _add, batched(sums, _FAN_IN))
        return _add(self._dispatcher.gather(sums))

    @cached_property
    def _futures(self) -> list["Future"]:
        return self._dispatcher.submit("block", self._loaders)


def _add(parts: Iterable[Any]) -> Any:
    return reduce(operator.add, parts)
