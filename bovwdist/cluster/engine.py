"""Runs the tasks whose outputs the store lacks. The cluster starts only when there is one."""

import concurrent.futures
import contextlib
import os
import queue
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from bovwdist.cluster.autoscaler import Autoscaler
from bovwdist.cluster.connect import Placement, connect
from bovwdist.cluster.progress import Progress
from bovwdist.cluster.tasks import Call, Job, Stage, Task, submit
from bovwdist.errors import BovwError, Damage, OutOfMemory
from bovwdist.store import Store, arrays, runs
from bovwdist.store.archives import DamagedCopy
from bovwdist.store.filesystems import overlapped
from bovwdist.store.outputs import DamagedOutput, Output, Result, fingerprint

if TYPE_CHECKING:
    from distributed import Client, Future

Key = TypeVar("Key")
Value = TypeVar("Value")
Fetch = concurrent.futures.Future[list[Any]]
NO_WORKER_SECONDS = float(os.environ.get("BOVWDIST_WORKER_WAIT_SECONDS", 1800))
_IN_FLIGHT = 4096  # tasks at the scheduler at once, whatever the size of the collection
_SENT_AT_ONCE = 256
_REPAIRS_PER_OUTPUT = 3
_LARGE_STAGE = 32  # tasks


class Owner(NamedTuple):
    """`clean` keeps an engine's outputs for as long as it keeps this run."""

    run: str
    purpose: str = "run"  # or that of a later command on it


class Engine(contextlib.ExitStack):
    def __init__(self, store: Store, placement: Placement, progress: Progress, owner: Owner | None = None) -> None:
        super().__init__()
        self._owner = owner or Owner(progress.run)
        self._inherited: list[Output] = []
        self._has_unrecorded_reuse = False
        self.store, self.progress, self.placement = store, progress, placement
        self._client: Client | None = None
        self._autoscaler: Autoscaler | None = None
        self._known: dict[str, Output] = {}  # met earlier in this run
        self._earlier_stages: list[str] | None = None  # those that had receipts when the work began
        self._started: dict[str, tuple[Job, Fetch]] = {}
        self._worker_addresses: dict[str, set[str]] = {}
        self._workers_seen = time.monotonic()

    @property
    def client(self) -> "Client":
        if self._client is None:
            self._client, self._autoscaler = self.enter_context(connect(self.placement, self.progress.note))
            self.callback(self._abandon_started)
            self._workers_seen = time.monotonic()
        return self._client

    def inherit(self, outputs: Iterable[Output]) -> None:
        """Rely on another run's outputs, even if that run is removed."""
        self._inherited += outputs
        self._record_use()

    def _record_use(self) -> None:
        runs.record_use(self.store, *self._owner, [*self._inherited, *self._known.values()])
        self._has_unrecorded_reuse = False

    def run(self, stage: Stage, tasks: Iterable[Task]) -> list[Output]:
        return [outputs[0] for outputs in self.run_parts(stage, tasks)]

    def run_parts(self, stage: Stage, tasks: Iterable[Task]) -> list[list[Output]]:
        with self.progress.timing(stage):
            keys, jobs = self._remaining(stage, list(tasks))
            for index, outputs in self._execute(stage, jobs):
                self._accept(stage, jobs[index], outputs)
        return [[self._known[key] for key in own] for own in keys]

    def run_keyed(self, stage: Stage, tasks: Mapping[Key, Task]) -> dict[Key, Output]:
        return dict(zip(tasks, self.run(stage, tasks.values()), strict=True))

    def start(self, stage: Stage, task: Task) -> None:
        """Let a long task begin beside other stages. A later `run` of it only waits."""
        with self.progress.timing(stage):
            for job in self._remaining(stage, [task])[1]:
                self._started[job.keys[0]] = job, self._fetch(self._submit(stage, [job]))

    def call(self, stage: Stage, calls: Sequence[Call]) -> list[Any]:
        """Work that leaves no receipt: its small results come back to the driver."""
        results = {}
        with self.progress.timing(stage):
            self.progress.count(stage, total=sum(call.size for call in calls))
            for index, result in self._execute(stage, calls):
                results[index] = result
                self.progress.count(stage, computed=1, done=calls[index].size)
        return [results[index] for index in range(len(calls))]

    def drive(self, stage: Stage, task: Task) -> Output:
        """Run a task on the driver: a trifle, or one that steers the workers."""
        with self.progress.timing(stage):
            keys, jobs = self._remaining(stage, [task])
            for job in jobs:
                self._accept(stage, job, job())
        return self._known[keys[0][0]]

    def keep(self, stage: Stage, result: Result) -> Output:
        """Store what the driver has made itself, addressed by its content."""

        def kept(digest: str) -> Result:
            return result

        digests = {name: arrays.digest_of(array) for name, array in result.arrays.items()}
        return self.drive(stage, Task(kept, fingerprint([digests, result.info])))

    def complete(self, work: Callable[[], Value]) -> Value:
        """Run `work`, and record what it used. If some of that is damaged or gone, start over and reuse the rest."""
        repairs = Counter[str]()
        while True:
            self._earlier_stages = None
            try:
                result = work()
            except (DamagedOutput, DamagedCopy) as damage:
                repairs[name := self._discard(damage)] += 1
                if repairs[name] > _REPAIRS_PER_OUTPUT:
                    raise
                continue
            self._record_use()
            if not (gone := self._without_receipt()):
                return result
            repairs.update(gone)
            if max(repairs.values()) > _REPAIRS_PER_OUTPUT:
                raise Damage(f"receipts keep vanishing from {self.store.root}")
            self._known = {key: output for key, output in self._known.items() if key not in gone}

    def _discard(self, damage: DamagedOutput | DamagedCopy) -> str:
        self._abandon_started()  # they may be reading it too
        if isinstance(damage, DamagedCopy):
            damage.discard(self.store)
            self.progress.note("The store's copy of an archive was found damaged, and was made again.")
            return damage.url
        self.store.revoke(damage.output)
        self._known.pop(damage.output.key, None)
        self.progress.note(f"Damaged output of the stage {damage.output.stage} was found and computed again.")
        return damage.output.key

    def _abandon_started(self) -> None:
        while self._started:
            _, (_, fetch) = self._started.popitem()
            fetch.cancel()

    def _without_receipt(self) -> set[str]:
        """The keys of outputs that `verify` has revoked since they were met, or that `clean` took while we stalled."""
        stages = {output.stage for output in self._known.values()}
        return set(self._known).difference(*overlapped(self.store.root, self.store.receipt_keys, stages))

    def _stored(self, stage: Stage, keys: Sequence[str]) -> dict[str, Output]:
        """A new store is not asked for one receipt after another. Large stages are, as another run may be at them."""
        if self._earlier_stages is None:
            self._earlier_stages = self.store.stages()
        is_new = stage.name not in self._earlier_stages and len(keys) < _LARGE_STAGE
        return {} if is_new else self.store.receipts(stage.name, keys)

    def _remaining(self, stage: Stage, tasks: Sequence[Task]) -> tuple[list[list[str]], list[Job]]:
        keys = self._keys(stage, tasks)
        for job, fetch in [self._started.pop(own[0]) for own in keys if own[0] in self._started]:
            self._accept(stage, job, self._await(fetch)[0])
        stored = self._stored(stage, list({key for own in keys for key in own if key not in self._known}))
        jobs, claimed = [], set[str]()
        for task, own in zip(tasks, keys, strict=True):
            new = {key: index for index, key in enumerate(own) if key not in self._known and key not in claimed}
            claimed.update(new)
            reused = {key: stored[key] for key in new if key in stored and task.is_served_by(stored[key])}
            self._known |= reused
            self._has_unrecorded_reuse |= bool(reused)
            if missing := {key: index for key, index in new.items() if key not in self._known}:
                jobs.append(Job(self.store, self._owner.run, stage, task, missing))
                self.progress.count(stage, total=task.size)
            elif new:
                self.progress.count(stage, reused=1, total=task.size, done=task.size, skipped=task.size)
        if jobs and self._has_unrecorded_reuse:  # a receipt names the run that made it, but not those that reuse it
            self._record_use()
        return keys, jobs

    def _keys(self, stage: Stage, tasks: Sequence[Task]) -> list[list[str]]:
        """An update keeps what an earlier release computed, so that an upgrade does not make it encode everything."""
        keys = [task.keys(stage) for task in tasks]
        if self._inherited and stage.kept_by_update:
            present = self.store.receipt_keys(stage.name)
            for version in stage.kept_by_update:
                for index, task in enumerate(tasks):
                    if not present.issuperset(keys[index]) and present.issuperset(earlier := task.keys(stage, version)):
                        keys[index] = earlier
        return keys

    def _accept(self, stage: Stage, job: Job, outputs: Sequence[Output]) -> None:
        self._known |= {output.key: output for output in outputs}
        self.progress.finished(stage, job.size, outputs)

    def _execute(self, stage: Stage, calls: Sequence[Callable[[], Any]]) -> Iterator[tuple[int, Any]]:
        """Each call's index and result, as it finishes."""
        waiting = enumerate(calls)
        running: dict[Future, int] = {}
        done: queue.SimpleQueue[Future] = queue.SimpleQueue()
        try:
            while True:
                while len(running) + _SENT_AT_ONCE <= _IN_FLIGHT and (batch := dict(islice(waiting, _SENT_AT_ONCE))):
                    for index, future in zip(batch, self._submit(stage, list(batch.values())), strict=True):
                        running[future] = index
                        future.add_done_callback(done.put)
                if not running:
                    return
                finished = [self._wait(done)]
                while not done.empty():
                    finished.append(done.get())
                for future, result in zip(finished, self.results(finished), strict=True):
                    yield running.pop(future), result
        finally:
            if running:
                with contextlib.suppress(Exception):
                    self.client.cancel(list(running))

    def _submit(self, stage: Stage, calls: Sequence[Callable[[], Any]]) -> list["Future"]:
        with self._explained():
            return submit(self.client, stage.name, calls)

    def results(self, futures: Sequence["Future"]) -> list[Any]:
        """Like `Client.gather`, but it gives up, with a reason, when nothing can ever finish."""
        return self._await(self._fetch(futures))

    def _fetch(self, futures: Sequence["Future"]) -> Fetch:
        """Fetch results as they come, and let go of them. Dask would compute one again if its worker then left."""
        import asyncio

        async def gather() -> list[Any]:
            try:
                return await self.client.gather(list(futures), asynchronous=True)
            finally:
                for future in futures:
                    future.release()

        with self._explained():
            return asyncio.run_coroutine_threadsafe(gather(), self.client.loop.asyncio_loop)

    def _await(self, fetch: Fetch) -> list[Any]:
        done: queue.SimpleQueue[Fetch] = queue.SimpleQueue()
        fetch.add_done_callback(done.put)
        with self._explained():
            return self._wait(done).result()

    def _wait(self, done: "queue.SimpleQueue[Value]") -> Value:
        while True:
            try:
                return done.get(timeout=1)
            except queue.Empty:
                pass
            if self.client.status not in ("running", "connecting"):
                raise BovwError("the connection to the scheduler was lost; the same command resumes")
            if self._autoscaler:
                with self._explained():
                    self._autoscaler.raise_failure()
            if not self.look_at_workers():
                self._bear_with_no_workers()

    def _bear_with_no_workers(self) -> None:
        if (idle := time.monotonic() - self._workers_seen) < min(10, NO_WORKER_SECONDS):
            return
        if self._autoscaler and self._autoscaler.is_queueing:
            self.progress.note("The run has had to wait for its jobs to leave the queue.")
            self._workers_seen = time.monotonic()
        elif idle > NO_WORKER_SECONDS:
            raise BovwError(f"the cluster has had no worker for {idle:,.0f} seconds; the same command resumes")
        else:
            self.progress.note("The run has had to wait for workers to join the cluster.")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        try:
            yield
        except KilledWorker as error:
            raise BovwError(
                f"every worker that ran the task {error.task} died, most likely for lack of memory; "
                "try fewer workers, a smaller images.max_side or, in a queue, a longer walltime. Finished work is kept"
            ) from error
        except MemoryError as error:
            raise OutOfMemory("a worker ran out of memory; try fewer workers, and the same command resumes") from error
        except (concurrent.futures.CancelledError, CommClosedError, ClosedClientError) as error:
            raise BovwError("the connection to the scheduler was lost; the same command resumes") from error

    def look_at_workers(self) -> int:
        """Copy the scheduler's view of its workers into the progress, and return their number."""
        if self._client is None:
            return 0
        try:
            workers, link = self._client.scheduler_info(n_workers=-1)["workers"], self._client.dashboard_link
        except Exception:  # the scheduler is away, which the tasks' own futures will report
            return 0
        rows = []
        for address, worker in workers.items():
            lives = self._worker_addresses.setdefault(str(worker["name"]), set())
            lives.add(address)
            row = {"name": str(worker["name"]), "address": address, "threads": worker["nthreads"]}
            rows.append(row | {"memory": worker["metrics"].get("memory", 0), "restarts": len(lives) - 1})
        if rows:
            self._workers_seen = time.monotonic()
        self.progress.update(workers=rows, dask_dashboard=link)
        return len(rows)
