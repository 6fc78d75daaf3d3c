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
    """Return one worker for each usable core, as far as the memory allows."""
    return max(1, min(usable_cores(), usable_memory() // _BYTES_PER_WORKER))


def in_process_client() -> "Client":
    """Return one worker, on a thread of this process."""
    from distributed import Client

    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": PRIVATE_HTTP, "set_as_default": False}
    return Client(processes=False, n_workers=1, threads_per_worker=1, silence_logs=logging.CRITICAL, **options)


@contextlib.contextmanager
def local_client(workers: int) -> Iterator["Client"]:
    """Start a cluster of single-threaded worker processes, and yield its client once all have joined."""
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
        supervisor = _Supervisor(cluster.scheduler_address, options | WORKER_OPTIONS)
        stack.callback(cluster.sync, supervisor.stop)
        loop = cluster.loop.asyncio_loop
        supervisions = [asyncio.run_coroutine_threadsafe(supervisor.keep_alive(name), loop) for name in range(workers)]
        while len(cluster.scheduler.workers) < workers:
            for supervision in supervisions:
                if supervision.done():
                    raise BovwError(f"a worker cannot start on this machine: {supervision.exception()}")
            time.sleep(0.02)
        yield client


class _Supervisor:
    """A nanny replaces a worker that dies, but not one that dies while starting. So nannies are replaced too."""

    def __init__(self, scheduler: str, options: dict[str, Any]) -> None:
        self._scheduler = scheduler
        self._options = options
        self._is_stopping = False
        self._nannies: dict[int, Nanny] = {}

    async def keep_alive(self, name: int) -> None:
        from distributed import Nanny

        failures = 0
        while not self._is_stopping:
            nanny = Nanny(self._scheduler, name=name, **self._options)
            self._nannies[name] = nanny
            try:
                await nanny
                await nanny.finished()
            except Exception as error:
                failures += 1
                if failures == _FAILED_STARTS:
                    raise error.__cause__ or error from None

    async def stop(self) -> None:
        self._is_stopping = True
        await end_workers(self._nannies.values())


async def end_workers(nannies: Iterable["Nanny"]) -> None:
    """Kill the workers. They hold nothing that is not in the store, and a clean stop would wait for their tasks."""
    from distributed import Status

    logging.getLogger("distributed.batched").setLevel(logging.WARNING)  # it reports each closed connection
    nannies = list(nannies)
    for nanny in nannies:
        if nanny.status == Status.running:
            nanny.status = Status.closing_gracefully  # so that it starts no replacement
        if nanny.pid:
            _kill_with_children(nanny.pid)
    await asyncio.wait([asyncio.ensure_future(nanny.close()) for nanny in nannies], timeout=5)


def _kill_with_children(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in [*parent.children(), parent]:
            process.kill()


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keep workers from running the caller's script again, so that it needs no `__main__` guard."""
    main = sys.modules["__main__"]
    before = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = before
