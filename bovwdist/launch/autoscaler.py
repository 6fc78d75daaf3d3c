"""Scaling a cluster by whole jobs, each of which brings several workers: a queue's jobs, or Kubernetes' pods.

Dask's own `adapt` counts single workers. It never replaces a job that has ended, and it cancels jobs that are queued
or partly busy. Here a queued job keeps its place, and a running one is drained before it is cancelled: its workers
finish the tasks that they have begun, and take no more.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from bovwdist.errors import BovwError
from bovwdist.launch.cluster_file import ClusterFile
from bovwdist.launch.dask_internals import Load, pause_worker, retire_workers, scheduler_load

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)

IDLE_SECONDS = 60  # stages differ widely in their number of tasks, and a job given up must queue again
_TURN_SECONDS = 1
_HANDOVER_SECONDS = 1.5  # for the driver to fetch the last results of a drained job
_RESTART_SECONDS = 60  # within which a nanny has replaced its worker
_LONGEST_DRAIN_SECONDS = 900
_LONGEST_PAUSE_SECONDS = 60  # between two questions to the pool
_MOST_FALSE_STARTS = 3  # times in a row that jobs end before any worker joins
_MOST_REFUSALS = 8  # of submissions in a row, while there is no job


class Pool(Protocol):
    """A source of jobs. Its methods raise `BovwError` when the system refuses them, or does not answer."""

    workers_per_job: int
    walltime: float  # in seconds, or infinite
    advice: str  # on finding out why a job brought no worker

    def submit(self) -> str:
        """Ask for one more job, and return its name. Its workers are called NAME, or NAME-0, NAME-1 and so on."""

    def poll(self) -> "PoolState":
        """Ask the system which jobs it still has."""

    def cancel(self, name: str) -> None:
        """Cancel a job, which may have ended already."""


class PoolState(NamedTuple):
    """The pool's own view of its jobs, by name."""

    alive: Collection[str]
    queued: Collection[str]  # those that only need time to bring workers, however long
    faults: Mapping[str, str] = {}  # why a job that is alive cannot start; its system keeps trying


@dataclass
class _Job:
    name: str
    addresses: list[str] = field(default_factory=list)
    # Times by `time.monotonic`, which are infinite until the first worker joins.
    joined_at: float = math.inf
    last_seen: float = math.inf
    last_busy: float = math.inf
    is_draining: bool = False

    @property
    def has_joined(self) -> bool:
        return self.joined_at < math.inf

    def has_worker(self, worker_name: str) -> bool:
        return worker_name == self.name or worker_name.startswith(f"{self.name}-")


class Autoscaler:
    """Keeps as many jobs as the scheduler has work for, within the cluster file's limits.

    It is a context manager: it scales from a thread while it is entered, and cancels every job when it is left.
    `note` takes the messages that are meant for the user.
    """

    def __init__(self, client: "Client", pool: Pool, limits: ClusterFile, note: Callable[[str], None]) -> None:
        self._client = client
        self._pool = pool
        self._note = note
        self._most_jobs = max(1, limits.max_workers // pool.workers_per_job)
        self._fewest_workers = limits.min_workers
        self._jobs: dict[str, _Job] = {}
        self._queued: Collection[str] = ()
        self._failed_cancels: dict[str, float] = {}  # when the last try was, by the job's name
        self._false_starts = 0
        self._refusals = 0
        now = time.monotonic()
        self._last_change = now
        self._last_poll = now
        self._next_submission = now
        self._stop = threading.Event()
        self._submitting = threading.Lock()
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        self._submit()  # a job that is refused now is a mistake, and not worth trying again
        threading.Thread(target=self._keep_scaling, name="autoscaler", daemon=True).start()
        return self

    def __exit__(self, *details: object) -> None:
        with self._submitting:
            self._stop.set()
        for name in [*self._jobs, *self._failed_cancels]:
            self._cancel(name, "the run has ended")

    @property
    def is_queueing(self) -> bool:
        """Whether some job was still in the queue when the pool was last asked."""
        return any(name in self._jobs for name in self._queued)

    def raise_failure(self) -> None:
        """Raise the error that has stopped the scaling thread, if any has."""
        if self._failure:
            raise self._failure

    def _keep_scaling(self) -> None:
        try:
            while not self._stop.wait(_TURN_SECONDS):
                self._take_turn()
        except Exception as error:
            self._failure = error

    def _take_turn(self) -> None:
        load: Load = self._client.run_on_scheduler(scheduler_load)
        now = time.monotonic()
        self._observe(load, now)
        self._forget_ended(now)
        self._retry_cancels(now)
        workers_wanted = max(load.workers_wanted, self._fewest_workers)
        jobs_wanted = math.ceil(workers_wanted / self._pool.workers_per_job)
        self._choose_to_drain(jobs_wanted, now)
        self._drain(now)
        self._grow(jobs_wanted, now)

    def _observe(self, load: Load, now: float) -> None:
        for job in list(self._jobs.values()):
            addresses = [address for name, address in load.addresses.items() if job.has_worker(name)]
            if job.addresses and not addresses:
                self._last_change = now
            if addresses and not job.addresses:
                job.last_busy = now
                self._false_starts = 0
            if addresses:
                job.joined_at = min(job.joined_at, now)
                job.last_seen = now
            if load.busy.intersection(addresses) and not job.is_draining:
                job.last_busy = now
            job.addresses = addresses

    def _forget_ended(self, now: float) -> None:
        """Forget the jobs that have ended.

        A job without workers may be queued, or have met its walltime, been pre-empted or been cancelled.
        """
        absent = [job for job in self._jobs.values() if not job.addresses]
        # A queue's controller serves a whole site, so it is asked less often the longer nothing changes.
        pause = min(max(2, (now - self._last_change) / 5), _LONGEST_PAUSE_SECONDS)
        if not absent or now < self._last_poll + pause:
            return
        self._last_poll = now
        ended = self._ended_among(absent, now)
        for job in ended:
            logger.info("Job %s has ended, and is replaced if its workers are still needed", job.name)
            self._cancel(job.name, "it has ended")
        if any(job.has_joined for job in ended):
            self._note("Some jobs ended while the run had their workers, and were replaced.")
        elif ended and not any(job.addresses for job in self._jobs.values()):
            self._false_starts += 1
            if self._false_starts == _MOST_FALSE_STARTS:
                raise BovwError(f"jobs keep ending before any of their workers joins; {self._pool.advice}")

    def _ended_among(self, absent: Sequence[_Job], now: float) -> list[_Job]:
        try:
            state = self._pool.poll()
        except BovwError as error:
            self._note(f"The state of the jobs is unknown: {error}.")
            return [job for job in absent if now - job.last_seen > _RESTART_SECONDS]
        self._queued = state.queued
        self._report([state.faults[job.name] for job in absent if job.name in state.faults])
        return [job for job in absent if job.name not in state.alive]

    def _report(self, faults: Sequence[str]) -> None:
        """Report jobs that cannot start. The run goes on for as long as some job has workers, or may yet bring them."""
        if faults and len(faults) == len(self._jobs):
            raise BovwError(f"no worker can start: {faults[0]}")
        if faults:
            self._note(f"Some workers could not start: {faults[0]}.")

    def _choose_to_drain(self, jobs_wanted: int, now: float) -> None:
        """Mark the jobs that are near their walltime, and the idle ones that are not needed."""
        running = [job for job in self._jobs.values() if job.addresses and not job.is_draining]
        walltime = self._pool.walltime
        working_life = walltime - min(walltime / 4, _LONGEST_DRAIN_SECONDS)
        old = [job for job in running if now - job.joined_at > working_life]
        idle = [job for job in running if now - job.last_busy > IDLE_SECONDS and job not in old]
        surplus = max(0, len(running) - len(old) - jobs_wanted)
        for job in old + idle[:surplus]:
            logger.info("Draining job %s: %s", job.name, "its walltime is near" if job in old else "it is idle")
            job.is_draining = True
            job.last_busy = now

    def _drain(self, now: float) -> None:
        """Cancel each marked job once its last task has ended."""
        draining = [job for job in self._jobs.values() if job.is_draining]
        for job in draining:
            if self._pause(job):
                job.last_busy = now
            elif now - job.last_busy > _HANDOVER_SECONDS:
                self._client.run_on_scheduler(retire_workers, job.addresses)
                self._cancel(job.name, "it is drained")

    def _pause(self, job: _Job) -> bool:
        """Have a job's workers begin no other task, and say whether one is still running."""
        if not job.addresses:
            return False
        is_executing = self._client.run(pause_worker, workers=job.addresses, on_error="ignore")
        return any(is_executing.values())

    def _grow(self, jobs_wanted: int, now: float) -> None:
        if now < self._next_submission:
            return
        missing = jobs_wanted - sum(not job.is_draining for job in self._jobs.values())
        room = self._most_jobs - len(self._jobs)
        try:
            for _ in range(min(missing, room)):
                self._submit()
                self._refusals = 0
        except BovwError as error:  # a site may limit a user's jobs, and the run can go on with those that it has
            self._refusals += 1
            if self._refusals >= _MOST_REFUSALS and not self._jobs:
                raise
            self._note(f"The cluster could not grow: {error}.")
            self._next_submission = now + min(2**self._refusals, _LONGEST_PAUSE_SECONDS)

    def _submit(self) -> None:
        with self._submitting:
            if not self._stop.is_set():
                name = self._pool.submit()
                logger.info("Submitted job %s", name)
                self._jobs[name] = _Job(name)
                self._last_change = time.monotonic()

    def _cancel(self, name: str, reason: str) -> None:
        try:
            self._pool.cancel(name)
        except BovwError as error:
            self._note(f"A job could not be cancelled: {error}.")
            self._failed_cancels[name] = time.monotonic()
        else:
            logger.info("Cancelled job %s: %s", name, reason)
            self._failed_cancels.pop(name, None)
        self._jobs.pop(name, None)

    def _retry_cancels(self, now: float) -> None:
        """Kubernetes restarts a pod whose job was not cancelled, and its workers would stay until the run ends."""
        for name, last_try in list(self._failed_cancels.items()):
            if now - last_try > _LONGEST_PAUSE_SECONDS:
                self._cancel(name, "an earlier try failed")
