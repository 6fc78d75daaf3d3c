"""Getting a Dask client: the caller's own, one to a scheduler, or one to a cluster that is started here."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING

import psutil

from bovwdist.cluster.managed import managed_client, read_cluster_file
from bovwdist.cluster.security import SECRET_VARIABLE, security_from_environment
from bovwdist.errors import InputError

if TYPE_CHECKING:
    from distributed import Client, Nanny

_BYTES_PER_WORKER = 1_500_000_000
PRIVATE_HTTP = "127.0.0.1:0"  # Dask's own web pages ask for no password, even under TLS
DASK_SETTINGS = {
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
    cluster: str | os.PathLike[str] | None = None
    client: "Client | None" = None

    def __post_init__(self) -> None:
        if len(given := [name for name, value in vars(self).items() if value is not None]) > 1:
            raise InputError(f"give only one of {' and '.join(given)}")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"the number of workers must be at least 1, not {self.workers}")
        if self.cluster is not None:
            read_cluster_file(os.fspath(self.cluster))

    @property
    def is_default(self) -> bool:
        return all(value is None for value in vars(self).values())


@contextlib.contextmanager
def connect(placement: Placement, note: Callable[[str], None]) -> Iterator["Client"]:
    import dask

    from bovwdist.cluster.worker import prepare_workers

    with contextlib.ExitStack() as stack:
        if placement.client is not None:
            client = placement.client
        elif placement.scheduler is not None:
            client = stack.enter_context(_remote_client(placement.scheduler))
        else:
            stack.enter_context(dask.config.set(DASK_SETTINGS))
            if placement.cluster is not None:
                settings = read_cluster_file(os.fspath(placement.cluster))
                client = stack.enter_context(managed_client(settings, PRIVATE_HTTP))
            else:
                client = stack.enter_context(_local_client(placement.workers))
        prepare_workers(client, note)
        yield client


def _remote_client(address: str) -> "Client":
    """Without a secret in the environment, TLS is as Dask's own configuration has it."""
    from distributed import Client

    security = None if address.startswith("tcp://") else security_from_environment()
    try:
        return Client(address, security=security, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        hint = f"; does {SECRET_VARIABLE} hold the cluster's secret?" if address.startswith("tls://") else ""
        raise InputError(f"cannot connect to the scheduler at {address}: {error}{hint}") from error


def default_workers() -> int:
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    return max(1, min(CPU_COUNT, MEMORY_LIMIT // _BYTES_PER_WORKER))


@contextlib.contextmanager
def _local_client(workers: int | None) -> Iterator["Client"]:
    from distributed import Client, LocalCluster

    with _environment_restored(), _main_module_hidden():
        cluster = LocalCluster(
            n_workers=workers or default_workers(),
            threads_per_worker=1,
            memory_limit=0,  # one large task, such as an SVM's, may take more than an equal share
            host="127.0.0.1",
            dashboard_address=PRIVATE_HTTP,
            silence_logs=logging.CRITICAL,
        )
        with cluster, Client(cluster, set_as_default=False) as client:
            try:
                yield client
            finally:
                end_workers(cluster.workers.values())


def end_workers(nannies: Iterable["Nanny"]) -> None:
    """Workers hold nothing that is not in the store, and a polite stop would wait for their running tasks."""
    from distributed.core import Status

    logging.getLogger("distributed.batched").setLevel(logging.WARNING)  # it reports each closed connection
    for nanny in nannies:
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
