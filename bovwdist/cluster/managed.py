"""Clusters that a run starts through a batch system or Kubernetes, from a `--cluster` file. All use mutual TLS."""

import contextlib
import logging
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from bovwdist.cluster.local import PRIVATE_HTTP
from bovwdist.config import read_toml
from bovwdist.errors import BovwError, InputError, lacks_extra
from bovwdist.settings import Table, first_problem

if TYPE_CHECKING:
    from distributed import Client

_QUEUES = {
    "slurm": "SLURM",
    "pbs": "PBS",
    "sge": "SGE",
    "lsf": "LSF",
    "htcondor": "HTCondor",
    "oar": "OAR",
    "moab": "Moab",
}


class ClusterFile(Table):
    kind: Literal["slurm", "pbs", "sge", "lsf", "htcondor", "oar", "moab", "kubernetes"]
    min_workers: int = Field(1, ge=0)
    max_workers: int = Field(ge=1)
    options: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_workers > self.max_workers:
            raise ValueError("min_workers is above max_workers")
        if fixed := sorted({"security", "protocol"} & self.options.keys()):
            raise ValueError(f"options.{fixed[0]} cannot be set: the cluster always uses mutual TLS")
        return self


def read_cluster_file(location: str) -> ClusterFile:
    with explaining(location):
        return ClusterFile.model_validate(read_toml(location))


@contextlib.contextmanager
def explaining(location: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        key, fault = first_problem(error)
        raise InputError(f"{location}: {'.'.join(key)}{' ' * bool(key)}{fault}") from None


@contextlib.contextmanager
def managed_client(settings: ClusterFile) -> Iterator["Client"]:
    extra = "kubernetes" if settings.kind == "kubernetes" else "jobqueue"
    try:
        __import__(f"dask_{extra}")
    except ImportError as error:
        raise lacks_extra(f"a {settings.kind} cluster", extra) from error
    if settings.kind == "kubernetes":
        from bovwdist.cluster.kubernetes import kubernetes_client

        opened = kubernetes_client(settings)
    else:
        opened = _queue_client(settings)
    with opened as client:
        yield client


@contextlib.contextmanager
def _queue_client(settings: ClusterFile) -> Iterator["Client"]:
    import dask_jobqueue
    from distributed import Client

    make, options = getattr(dask_jobqueue, f"{_QUEUES[settings.kind]}Cluster"), dict(settings.options)
    if not shutil.which(command := options.get("submit_command") or make.job_cls.submit_command.split()[0]):
        raise InputError(f"{command} is not on the PATH; start a {settings.kind} cluster from a login node")
    options.setdefault("processes", options.get("cores"))  # one thread each
    options["scheduler_options"] = options.get("scheduler_options", {}) | {"dashboard_address": PRIVATE_HTTP}
    extra = ["--dashboard-address", PRIVATE_HTTP, "--memory-limit", "0"]
    options["worker_extra_args"] = [*options.get("worker_extra_args", []), *extra]
    # The workers read their key from a folder that every node sees and only this user can open.
    shared = Path(options.pop("shared_temp_directory", "~")).expanduser()
    with tempfile.TemporaryDirectory(prefix=".bovwdist-tls-", dir=shared) as keys:
        try:
            cluster = make(
                security=True,
                shared_temp_directory=keys,
                silence_logs=logging.ERROR,
                **{"python": sys.executable} | options,
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"dask-jobqueue refuses these options: {str(error).splitlines()[0]}") from error
        with cluster, Client(cluster, set_as_default=False) as client:
            try:  # a job that the queue refuses would otherwise be waited for
                cluster.scale(max(settings.min_workers, 1))
                cluster.sync(cluster._correct_state)
            except Exception as error:
                raise BovwError(f"the queue refused a worker's job: {str(error).strip().splitlines()[-1]}") from error
            # Stages differ widely in their number of tasks, and a worker given up must queue again.
            cluster.adapt(minimum=settings.min_workers, maximum=settings.max_workers, wait_count=60)
            yield client
