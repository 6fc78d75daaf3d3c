"""Getting a Dask client: the caller's own, one to a scheduler, or one to a cluster that is started here."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from bovwdist.cluster.autoscaler import Autoscaler
from bovwdist.cluster.cluster_file import read_cluster_file
from bovwdist.cluster.jobqueue import queue_cluster
from bovwdist.cluster.local import default_workers, local_client
from bovwdist.cluster.machine import usable_cores
from bovwdist.cluster.security import SECRET_VARIABLE, security_from_environment
from bovwdist.errors import BovwError, InputError

if TYPE_CHECKING:
    from distributed import Client

DASK_SETTINGS = {
    "distributed.scheduler.worker-saturation": 1.0,  # a dying worker then takes only its running task with it
    "distributed.scheduler.allowed-failures": 5,
    "distributed.worker.memory.pause": False,  # tasks hold no results, so a paused worker would never recover
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",  # at Dask's pace, these two cost the driver some 3% of a core
    "distributed.admin.system-monitor.interval": "2s",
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

    @property
    def local_cores(self) -> int:
        """How many cores one task may use while no other runs. Only those of a local cluster are the run's own."""
        return (usable_cores() if self.is_default else self.workers) or 1


class Connection(NamedTuple):
    client: "Client"
    autoscaler: Autoscaler | None = None


@contextlib.contextmanager
def connect(placement: Placement, note: Callable[[str], None]) -> Iterator[Connection]:
    import dask

    from bovwdist.cluster.worker import prepared_workers

    with contextlib.ExitStack() as stack:
        if placement.client is not None:
            connection = Connection(placement.client)
        elif placement.scheduler is not None:
            connection = Connection(stack.enter_context(_remote_client(placement.scheduler)))
        else:
            stack.enter_context(dask.config.set(DASK_SETTINGS))
            if placement.cluster is not None:
                connection = stack.enter_context(_scaled_cluster(os.fspath(placement.cluster), note))
            else:
                connection = Connection(stack.enter_context(local_client(placement.workers or default_workers())))
        is_borrowed = placement.client is not None or placement.scheduler is not None
        stack.enter_context(prepared_workers(connection.client, note, is_borrowed))
        yield connection


@contextlib.contextmanager
def _scaled_cluster(cluster_file: str, note: Callable[[str], None]) -> Iterator[Connection]:
    from bovwdist.cluster.kubernetes.cluster import kubernetes_cluster

    settings = read_cluster_file(cluster_file)
    cluster = kubernetes_cluster(settings, note) if settings.kind == "kubernetes" else queue_cluster(settings)
    with cluster as (client, pool), Autoscaler(client, pool, settings, note) as autoscaler:
        yield Connection(client, autoscaler)


def _remote_client(address: str) -> "Client":
    """Without a secret in the environment, TLS is as Dask's own configuration has it."""
    from distributed import Client

    security = None if address.startswith("tcp://") else security_from_environment()
    try:
        return Client(address, security=security, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        hint = f"; does {SECRET_VARIABLE} hold the cluster's secret?" if address.startswith("tls://") else ""
        # A scheduler that does not answer may only be down, or starting.
        blame = BovwError if isinstance(error, OSError) else InputError
        raise blame(f"cannot connect to the scheduler at {address}: {error}{hint}") from error
