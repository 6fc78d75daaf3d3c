"""Scaling a cluster by whole jobs, each of which brings several workers: a queue's jobs, or Kubernetes' pods.

Dask's own `adapt` counts single workers. It never replaces a job that has ended, and it cancels jobs that are queued
or partly busy. Here a queued job keeps its place, and a running one is drained before it is cancelled: its workers
finish the tasks that they have begun, and take no more.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from bovwdist.errors import BovwError
from bovwdist.launch.cluster_file import ClusterFile

if TYPE_CHECKING:
    from distributed import Client

IDLE_SECONDS = 60  # stages differ widely in their number of tasks, and a job given up must queue again
_TURN_SECONDS = 1
_HANDOVER_SECONDS = 1.5  # for the driver to fetch the last results of a drained job
_RESTART_SECONDS = 60  # within which a nanny has replaced its worker
_LONGEST_DRAIN_SECONDS = 900
_LONGEST_PAUSE_SECONDS = 60  # between two questions to the pool
_FALSE_STARTS = 3
_REFUSALS = 8


class Pool(Protocol):
    """Where jobs come from. Its methods raise `BovwError` when the system refuses them, or does not answer."""

    workers_per_job: int
    walltime: float  # in seconds, or infinite
    advice: str  # on finding out why a job brought no worker

    def submit(self) -> str:
        """Ask for one more job, and return its name. Its workers are called NAME, or NAME-0, NAME-1 and so on."""

    def poll(self) -> "PoolState": ...

    def cancel(self, name: str) -> None:
        """The job may have ended already."""


class PoolState(NamedTuple):
    """The pool's own view of its jobs, by name."""

    alive: Collection[str]
    queued: Collection[str]  # those that only need time to bring workers, however long
    faults: Mapping[str, str] = {}  # why a job that is alive cannot start; its system keeps trying


class Load(NamedTuple):
    """The scheduler's view."""

    workers_wanted: int
    addresses: dict[str, str]  # of each worker, by name
    busy: set[str]  # the addresses that have a task


@dataclass
class _Job:
    name: str
    addresses: list[str] = field(default_factory=list)
    joined: float = math.inf  # when its first worker did
    last_seen: float = math.inf
    last_busy: float = math.inf
    is_draining: bool = False

    @property
    def has_joined(self) -> bool:
        return self.joined < math.inf


class Autoscaler:
    """Scales from a thread of its own while it is entered, and cancels every job when it is left."""

    def __init__(self, client: "Client", pool: Pool, limits: ClusterFile, note: Callable[[str], None]) -> None:
        self._client, self._pool, self._note = client, pool, note
        self._most_jobs = max(1, limits.max_workers // pool.workers_per_job)
        self._fewest_workers = limits.min_workers
        self._jobs: dict[str, _Job] = {}
        self._queued: Collection[str] = ()
        self._false_starts = self._refusals = 0
        self._last_change = self._last_poll = self._next_submission = time.monotonic()
        self._stop, self._submitting = threading.Event(), threading.Lock()
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        self._submit()  # a job that is refused now is a mistake, and not worth trying again
        threading.Thread(target=self._keep_scaling, name="autoscaler", daemon=True).start()
        return self

    def __exit__(self, *details: object) -> None:
        with self._submitting:
            self._stop.set()
        for name in list(self._jobs):
            self._cancel(name)

    @property
    def is_queueing(self) -> bool:
        return any(name in self._jobs for name in self._queued)

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _keep_scaling(self) -> None:
        try:
            while not self._stop.wait(_TURN_SECONDS):
                self._take_turn()
        except Exception as error:
            self._failure = error

    def _take_turn(self) -> None:
        load: Load = self._client.run_on_scheduler(_load)
        now = time.monotonic()
        self._observe(load, now)
        self._forget_ended(now)
        wanted = math.ceil(max(load.workers_wanted, self._fewest_workers) / self._pool.workers_per_job)
        self._choose_to_drain(wanted, now)
        self._drain(now)
        self._grow(wanted, now)

    def _observe(self, load: Load, now: float) -> None:
        for job in list(self._jobs.values()):
            addresses = [address for name, address in load.addresses.items() if f"{name}-".startswith(f"{job.name}-")]
            if job.addresses and not addresses:
                self._last_change = now
            if addresses and not job.addresses:
                job.last_busy, self._false_starts = now, 0
            if addresses:
                job.joined, job.last_seen = min(job.joined, now), now
            if load.busy.intersection(addresses) and not job.is_draining:
                job.last_busy = now
            job.addresses = addresses

    def _forget_ended(self, now: float) -> None:
        """A job without workers may be queued, or have met its walltime, been pre-empted or been cancelled."""
        absent = [job for job in self._jobs.values() if not job.addresses]
        # A queue's controller serves a whole site, so it is asked less often the longer nothing changes.
        pause = min(max(2, (now - self._last_change) / 5), _LONGEST_PAUSE_SECONDS)
        if not absent or now < self._last_poll + pause:
            return
        self._last_poll = now
        try:
            alive, self._queued, faults = self._pool.poll()
            ended = [job for job in absent if job.name not in alive]
        except BovwError as error:
            self._note(f"The state of the jobs is unknown: {error}.")
            ended = [job for job in absent if now - job.last_seen > _RESTART_SECONDS]
        else:
            self._report([faults[job.name] for job in absent if job.name in faults])
        for job in ended:
            self._cancel(job.name)
        if any(job.has_joined for job in ended):
            self._note("Some jobs ended while the run had their workers, and were replaced.")
        elif ended and not any(job.addresses for job in self._jobs.values()):
            self._false_starts += 1
            if self._false_starts == _FALSE_STARTS:
                raise BovwError(f"jobs keep ending before any of their workers joins; {self._pool.advice}")

    def _report(self, faults: Sequence[str]) -> None:
        """The run goes on for as long as some job has workers, or may yet bring them."""
        if faults and len(faults) == len(self._jobs):
            raise BovwError(f"no worker can start: {faults[0]}")
        if faults:
            self._note(f"Some workers could not start: {faults[0]}.")

    def _choose_to_drain(self, wanted: int, now: float) -> None:
        running = [job for job in self._jobs.values() if job.addresses and not job.is_draining]
        walltime = self._pool.walltime
        working_life = walltime - min(walltime / 4, _LONGEST_DRAIN_SECONDS)
        old = [job for job in running if now - job.joined > working_life]
        idle = [job for job in running if now - job.last_busy > IDLE_SECONDS and job not in old]
        surplus = max(0, len(running) - len(old) - wanted)
        for job in old + idle[:surplus]:
            job.is_draining, job.last_busy = True, now

    def _drain(self, now: float) -> None:
        for job in [job for job in self._jobs.values() if job.is_draining]:
            is_executing = self._client.run(_pause, workers=job.addresses, on_error="ignore") if job.addresses else {}
            if any(is_executing.values()):
                job.last_busy = now
            elif now - job.last_busy > _HANDOVER_SECONDS:
                self._client.run_on_scheduler(_retire, job.addresses)
                self._cancel(job.name)

    def _grow(self, wanted: int, now: float) -> None:
        if now < self._next_submission:
            return
        missing = wanted - sum(not job.is_draining for job in self._jobs.values())
        try:
            for _ in range(min(missing, self._most_jobs - len(self._jobs))):
                self._submit()
                self._refusals = 0
        except BovwError as error:  # a site may limit a user's jobs, and the run can go on with those that it has
            self._refusals += 1
            if self._refusals >= _REFUSALS and not self._jobs:
                raise
            self._note(f"The cluster could not grow: {error}.")
            self._next_submission = now + min(2**self._refusals, _LONGEST_PAUSE_SECONDS)

    def _submit(self) -> None:
        with self._submitting:
            if not self._stop.is_set():
                name = self._pool.submit()
                self._jobs[name] = _Job(name)
                self._last_change = time.monotonic()

    def _cancel(self, name: str) -> None:
        try:
            self._pool.cancel(name)
        except BovwError as error:
            self._note(f"A job could not be cancelled: {error}.")
        self._jobs.pop(name, None)


def _load(dask_scheduler: Any) -> Load:
    workers = dask_scheduler.workers.values()
    addresses = {str(worker.name): worker.address for worker in workers}
    busy = {worker.address for worker in workers if worker.processing}
    return Load(max(dask_scheduler.adaptive_target(), len(busy)), addresses, busy)


def _pause(dask_worker: Any) -> bool:
    """Begin no other task, and say whether one is still running."""
    from distributed import Status

    if dask_worker.status == Status.running:
        dask_worker.status = Status.paused
    return bool(dask_worker.state.all_running_tasks)


async def _retire(addresses: Sequence[str], dask_scheduler: Any) -> None:
    """Their results move to other workers. If there is none, they leave all the same, and no task is blamed."""
    await dask_scheduler.retire_workers(list(addresses), close_workers=True)
    for address in addresses:
        await dask_scheduler.remove_worker(address, expected=True, stimulus_id="drained")
