"""Getting a Dask client: the caller's own, one to a scheduler, or one to a cluster that is started here."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING

import psutil

from bovwdist.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

_BYTES_PER_WORKER = 1_500_000_000
_LOCAL_SETTINGS = {
    "distributed.scheduler.worker-saturation": 1.0,  # a dying worker then takes only its running task with it
    "distributed.scheduler.allowed-failures": 5,
    "distributed.worker.memory.pause": False,  # tasks hold no results, so a paused worker would never recover
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.profile.enabled": False,
}


@dataclass(frozen=True)
class Placement:
    """Where tasks run. With nothing given, on a cluster of this machine's cores."""

    workers: int | None = None
    scheduler: str | None = None
    client: "Client | None" = None

    def __post_init__(self) -> None:
        if len(given := [name for name, value in vars(self).items() if value is not None]) > 1:
            raise InputError(f"give only one of {' and '.join(given)}")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"the number of workers must be at least 1, not {self.workers}")

    @property
    def is_default(self) -> bool:
        return all(value is None for value in vars(self).values())


@contextlib.contextmanager
def connect(placement: Placement) -> Iterator["Client"]:
    from distributed import Client

    from bovwdist.cluster.worker import OneThreadPerTask

    with contextlib.ExitStack() as stack:
        if placement.client is not None:
            client = placement.client
        elif placement.scheduler is not None:
            try:
                client = stack.enter_context(Client(placement.scheduler, timeout=15, set_as_default=False))
            except (OSError, ValueError, TypeError) as error:
                raise InputError(f"cannot connect to the scheduler at {placement.scheduler}: {error}") from error
        else:
            client = stack.enter_context(_local_client(placement.workers))
        client.register_plugin(OneThreadPerTask())
        yield client


def default_workers() -> int:
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return max(1, min(CPU_COUNT, MEMORY_LIMIT // _BYTES_PER_WORKER))


@contextlib.contextmanager
def _local_client(workers: int | None) -> Iterator["Client"]:
    import dask
    from distributed import Client, LocalCluster

    with dask.config.set(_LOCAL_SETTINGS), _environment_restored(), _main_module_hidden():
        cluster = LocalCluster(
            n_workers=workers or default_workers(),
            threads_per_worker=1,
            memory_limit=0,  # one large task, such as an SVM's, may take more than an equal share
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        )
        with cluster, Client(cluster, set_as_default=False) as client:
            try:
                yield client
            finally:
                _end_workers(cluster)


def _end_workers(cluster: "LocalCluster") -> None:  # type: ignore[name-defined]  # noqa: F821
    """Workers hold nothing that is not in the store, and a polite stop would wait for their running tasks."""
    from distributed.core import Status

    for nanny in cluster.workers.values():
        pid, nanny.status = nanny.pid, Status.closing_gracefully  # so that it starts no replacement
        with contextlib.suppress(psutil.Error):
            if pid:
                worker = psutil.Process(pid)
                for process in [*worker.children(), worker]:
                    process.kill()


@contextlib.contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask's nanny sets thread limits in the caller's own environment."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keep workers from running the caller's script again, so that it needs no `__main__` guard."""
    main = sys.modules["__main__"]
    before, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = before
