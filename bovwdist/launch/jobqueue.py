"""Workers as jobs of Slurm and its kin, through dask-jobqueue. The scheduler stays in the driver's process."""

import contextlib
import itertools
import logging
import math
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bovwdist.errors import BovwError, InputError, lacks_extra
from bovwdist.launch.autoscaler import Pool, PoolState
from bovwdist.launch.cluster_file import ClusterFile
from bovwdist.launch.dask_internals import new_queue_job
from bovwdist.launch.dask_options import PRIVATE_HTTP
from bovwdist.launch.queues import QUEUES, Queue
from bovwdist.launch.security import security_in

if TYPE_CHECKING:
    from distributed import Client


@contextlib.contextmanager
def queue_cluster(settings: ClusterFile) -> Iterator[tuple["Client", Pool]]:
    """Start a scheduler with TLS, and yield its client and the pool that submits workers' jobs."""
    from distributed import Client

    try:
        import dask_jobqueue
    except ImportError as error:
        raise lacks_extra(f"a {settings.kind} cluster", "jobqueue") from error

    queue = QUEUES[settings.kind]
    cluster_class = getattr(dask_jobqueue, queue.cluster_class)
    command = cluster_class.job_cls.submit_command.split()[0]
    if not shutil.which(command):
        raise InputError(f"{command} is not on the PATH; start a {settings.kind} cluster from a login node")
    options = _job_options(settings)
    walltime = _walltime(settings)
    # The workers read their key from a folder that every node sees and only this user can open.
    shared = Path(options.get("shared_temp_directory", "~")).expanduser()
    with tempfile.TemporaryDirectory(prefix=".bovwdist-tls-", dir=shared) as keys:
        try:
            cluster = cluster_class(**options | {"security": security_in(Path(keys))})
        except (TypeError, ValueError) as error:
            raise InputError(f"dask-jobqueue refuses these options: {str(error).splitlines()[0]}") from error
        with cluster, Client(cluster, set_as_default=False) as client:
            yield client, _QueuePool(cluster, queue, walltime)


def _job_options(settings: ClusterFile) -> dict[str, Any]:
    """Return the user's options, with one thread a worker, and with Dask's web pages kept off the network."""
    defaults = {"python": shlex.quote(sys.executable), "processes": _option(settings, "cores")}
    options = {**defaults, **QUEUES[settings.kind].defaults, **settings.options}
    options |= {"n_workers": 0, "silence_logs": logging.CRITICAL}
    options["scheduler_options"] = options.get("scheduler_options", {}) | {"dashboard_address": PRIVATE_HTTP}
    worker_flags = ["--dashboard-address", PRIVATE_HTTP, "--memory-limit", "0"]
    options["worker_extra_args"] = [*options.get("worker_extra_args", []), *worker_flags]
    if settings.kind == "htcondor":  # its jobs state no limit, though a site may have one to retire before
        options.pop("walltime", None)
    elif settings.kind == "lsf" and math.isfinite(walltime := _walltime(settings)):  # it takes no seconds
        options["walltime"] = math.ceil(walltime / 60)
    return options


def _option(settings: ClusterFile, name: str) -> Any:
    """Read an option from the cluster file, or else from Dask's own configuration, as dask-jobqueue would."""
    import dask

    section = settings.options.get("config_name", settings.kind)
    return settings.options.get(name) or dask.config.get(f"jobqueue.{section}.{name}", None)


def _walltime(settings: ClusterFile) -> float:
    walltime = str(_option(settings, "walltime") or "unlimited")
    if walltime.lower() in ("unlimited", "infinite"):
        return math.inf
    return QUEUES[settings.kind].seconds_in(walltime) or math.inf


def _job_number(job_id: str) -> int:
    """Return the number that starts an id such as HTCondor's `41.0`."""
    return int(re.split(r"\D", job_id)[0])


class _QueuePool:
    """The `Pool` of a batch system's jobs."""

    advice = "the jobs' logs say why, and options.log_directory sets their folder. Often options.interface is wrong"

    def __init__(self, cluster: Any, queue: Queue, walltime: float) -> None:
        self._cluster = cluster
        self._queue = queue
        self.walltime = walltime
        self.workers_per_job: int = new_queue_job(cluster, "").worker_processes
        self._names = (f"job-{number}" for number in itertools.count(1))
        self._jobs: dict[str, Any] = {}

    def submit(self) -> str:
        name = next(self._names)
        job = new_queue_job(self._cluster, name)
        try:
            self._cluster.sync(job.start)
        except (RuntimeError, ValueError) as error:
            raise BovwError(f"the queue refused a worker's job: {str(error).strip().splitlines()[-1]}") from error
        self._jobs[name] = job
        return name

    def poll(self) -> PoolState:
        numbers = self._queue.job_numbers()
        alive = [name for name, job in list(self._jobs.items()) if _job_number(job.job_id) in numbers]
        return PoolState(alive, queued=alive)

    def cancel(self, name: str) -> None:
        if job := self._jobs.pop(name, None):
            self._cluster.sync(job.close)
