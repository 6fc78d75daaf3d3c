"""Getting a Dask client: the caller's own, one to a scheduler, or one to a cluster that is started here."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from bovwdist.errors import BovwError, InputError
from bovwdist.launch.autoscaler import Autoscaler
from bovwdist.launch.cluster_file import read_cluster_file
from bovwdist.launch.dask_options import DASK_SETTINGS
from bovwdist.launch.jobqueue import queue_cluster
from bovwdist.launch.local import default_workers, local_client
from bovwdist.launch.machine import usable_cores
from bovwdist.launch.security import SECRET_VARIABLE, security_from_environment

if TYPE_CHECKING:
    from distributed import Client


class PlacementOptions(TypedDict, total=False):
    """The keyword arguments that make a `Placement`."""

    workers: int | None
    scheduler: str | None
    cluster: str | os.PathLike[str] | None
    client: "Client | None"


@dataclass(frozen=True)
class Placement:
    """The choice of where tasks run. With nothing given, they run on a cluster of this machine's cores."""

    workers: int | None = None
    scheduler: str | None = None
    cluster: str | os.PathLike[str] | None = None
    client: "Client | None" = None

    def __post_init__(self) -> None:
        given = [name for name, value in vars(self).items() if value is not None]
        if len(given) > 1:
            raise InputError(f"give only one of {' and '.join(given)}")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"the number of workers must be at least 1, not {self.workers}")
        if self.cluster is not None:
            read_cluster_file(os.fspath(self.cluster))

    @property
    def is_default(self) -> bool:
        """Whether nothing was given."""
        return all(value is None for value in vars(self).values())

    @property
    def local_cores(self) -> int:
        """How many cores one task may use while no other runs. Only those of a local cluster are the run's own."""
        if self.is_default:
            return usable_cores()
        return self.workers or 1


class Connection(NamedTuple):
    """A client, with the autoscaler of its cluster if that came from a cluster file."""

    client: "Client"
    autoscaler: Autoscaler | None = None


@contextlib.contextmanager
def connect(placement: Placement, note: Callable[[str], None]) -> Iterator[Connection]:
    """Reach or start a cluster, and prepare its workers. What was started is stopped when the block is left."""
    import dask

    from bovwdist.launch.worker import prepared_workers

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
    from bovwdist.launch.kubernetes.cluster import kubernetes_cluster

    settings = read_cluster_file(cluster_file)
    cluster = kubernetes_cluster(settings, note) if settings.kind == "kubernetes" else queue_cluster(settings)
    with cluster as (client, pool), Autoscaler(client, pool, settings, note) as autoscaler:
        yield Connection(client, autoscaler)


def _remote_client(address: str) -> "Client":
    """Connect to a scheduler. Without a secret in the environment, TLS follows Dask's own configuration."""
    from distributed import Client

    security = None if address.startswith("tcp://") else security_from_environment()
    try:
        return Client(address, security=security, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        hint = f"; does {SECRET_VARIABLE} hold the cluster's secret?" if address.startswith("tls://") else ""
        # A scheduler that does not answer may only be down, or starting.
        error_class = BovwError if isinstance(error, OSError) else InputError
        raise error_class(f"cannot connect to the scheduler at {address}: {error}{hint}") from error
