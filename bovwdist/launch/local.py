"""A cluster of this machine's cores, on loopback."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any

import psutil

from bovwdist.errors import BovwError
from bovwdist.launch.dask_options import PRIVATE_HTTP, WORKER_OPTIONS
from bovwdist.launch.head_start import environment_restored, is_forking
from bovwdist.launch.machine import usable_cores, usable_memory

if TYPE_CHECKING:
    from distributed import Client, Nanny

_BYTES_PER_WORKER = 1_500_000_000
_FAILED_STARTS = 4


def default_workers() -> int:
    return max(1, min(usable_cores(), usable_memory() // _BYTES_PER_WORKER))


@contextlib.contextmanager
def local_client(workers: int) -> Iterator["Client"]:
    import dask
    from distributed import Client, LocalCluster

    options: dict[str, Any] = {"host": "127.0.0.1", "silence_logs": logging.CRITICAL}
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment_restored())  # Dask's nanny sets thread limits in the caller's own
        stack.enter_context(_main_module_hidden())
        if is_forking.get():
            stack.enter_context(dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}))
        cluster = stack.enter_context(LocalCluster(n_workers=0, dashboard_address=PRIVATE_HTTP, **options))
        client = stack.enter_context(Client(cluster, set_as_default=False))
        crew = _Crew(cluster.scheduler_address, options | WORKER_OPTIONS)
        stack.callback(cluster.sync, crew.dismiss)
        keepers = [asyncio.run_coroutine_threadsafe(crew.keep(n), cluster.loop.asyncio_loop) for n in range(workers)]
        while len(cluster.scheduler.workers) < workers:
            for keeper in keepers:
                if keeper.done():
                    raise BovwError(f"a worker cannot start on this machine: {keeper.exception()}")
            time.sleep(0.02)
        yield client


class _Crew:
    """A nanny replaces a worker that dies, but not one that dies while starting. So nannies are replaced too."""

    def __init__(self, scheduler: str, options: dict[str, Any]) -> None:
        self._scheduler, self._options, self._dismissed = scheduler, options, False
        self._nannies: dict[int, Nanny] = {}

    async def keep(self, name: int) -> None:
        from distributed import Nanny

        failures = 0
        while not self._dismissed:
            nanny = self._nannies[name] = Nanny(self._scheduler, name=name, **self._options)
            try:
                await nanny
                await nanny.finished()
            except Exception as error:
                if (failures := failures + 1) == _FAILED_STARTS:
                    raise error.__cause__ or error from None

    async def dismiss(self) -> None:
        self._dismissed = True
        await end_workers(self._nannies.values())


async def end_workers(nannies: Iterable["Nanny"]) -> None:
    """Workers hold nothing that is not in the store, and a polite stop would wait for their running tasks."""
    from distributed.core import Status

    logging.getLogger("distributed.batched").setLevel(logging.WARNING)  # it reports each closed connection
    for nanny in (nannies := list(nannies)):
        if nanny.status == Status.running:
            nanny.status = Status.closing_gracefully  # so that it starts no replacement
        with contextlib.suppress(psutil.Error):
            for process in [*(worker := psutil.Process(nanny.pid)).children(), worker] if nanny.pid else ():
                process.kill()
    await asyncio.wait([asyncio.ensure_future(nanny.close()) for nanny in nannies], timeout=5)


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keep workers from running the caller's script again, so that it needs no `__main__` guard."""
    main = sys.modules["__main__"]
    before, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = before
