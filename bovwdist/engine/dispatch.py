"""Sending calls to a Dask cluster and waiting for their results. The cluster starts with the first."""

import asyncio
import concurrent.futures
import contextlib
import os
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from bovwdist.engine.progress import Progress
from bovwdist.engine.tasks import call_pickled
from bovwdist.errors import BovwError, OutOfMemory
from bovwdist.launch.connect import Connection, Placement, connect
from bovwdist.store.summary import WorkerRow

if TYPE_CHECKING:
    from distributed import Client, Future

Value = TypeVar("Value")
NO_WORKER_SECONDS = float(os.environ.get("BOVWDIST_WORKER_WAIT_SECONDS", 1800))
_NOTEWORTHY_WAIT_SECONDS = 10
_IN_FLIGHT = 4096  # tasks at the scheduler at once, whatever the size of the collection
_SENT_AT_ONCE = 256
_configuring = threading.Lock()  # Dask's configuration is the whole process's
_SCHEDULER_LOST = "the connection to the scheduler was lost; the same command resumes"


class Dispatcher(contextlib.ExitStack):
    """Leaving it stops the cluster, if it started one."""

    def __init__(self, placement: Placement, progress: Progress) -> None:
        super().__init__()
        self._placement, self._progress = placement, progress
        self._connection: Connection | None = None
        self._connecting = threading.Lock()
        self._addresses_by_worker: dict[str, set[str]] = {}  # a worker that restarts gets a new one
        self._workers_last_seen = time.monotonic()
        self._errands: list[tuple[Callable[[], Any], Callable[[Any], None]]] = []

    @property
    def client(self) -> "Client":
        with self._connecting:
            if self._connection is None:
                self._connection = self.enter_context(connect(self._placement, self._progress.note))
                self._workers_last_seen = time.monotonic()
        return self._connection.client

    def with_next_calls(self, errand: Callable[[], Value], on_result: Callable[[Value], None]) -> None:
        """Send a call that nothing waits for, if there is other work for a cluster. It may fail unnoticed."""
        self._errands.append((errand, on_result))

    def _send_errands(self) -> None:
        def deliver(on_result: Callable[[Any], None], future: "Future") -> None:
            with contextlib.suppress(Exception):
                on_result(future.result())

        errands, self._errands = self._errands, []
        for errand, on_result in errands:
            [future] = self.submit("errand", [errand])
            future.add_done_callback(partial(deliver, on_result))

    def as_completed(self, name: str, calls: Sequence[Callable[[], Any]]) -> Iterator[tuple[int, Any]]:
        """Yield each call's index and result, as it finishes. Dask's dashboard shows them under `name`."""
        if calls:
            self._send_errands()
        waiting = enumerate(calls)
        running: dict[Future, int] = {}
        done: queue.SimpleQueue[Future] = queue.SimpleQueue()
        try:
            while True:
                while len(running) + _SENT_AT_ONCE <= _IN_FLIGHT and (batch := dict(islice(waiting, _SENT_AT_ONCE))):
                    for index, future in zip(batch, self.submit(name, list(batch.values())), strict=True):
                        running[future] = index
                        future.add_done_callback(done.put)
                if not running:
                    return
                finished = [self._next_of(done)]
                while not done.empty():
                    finished.append(done.get())
                for future, result in zip(finished, self.gather(finished), strict=True):
                    yield running.pop(future), result
        finally:
            if running:
                with contextlib.suppress(Exception):
                    self.client.cancel(list(running))

    def submit(self, name: str, calls: Sequence[Callable[[], Any]]) -> list["Future"]:
        """Calls travel as bytes. Otherwise Dask pickles each several times over, to hash it and to pass it on."""
        import dask
        from distributed.protocol.pickle import dumps

        pickled = [dumps(call) for call in calls]
        no_bulk_data = {"distributed.admin.large-graph-warning-threshold": "1TB"}
        with _configuring, dask.config.set(no_bulk_data):
            return self.map(name, call_pickled, pickled)

    def map(self, name: str, function: Callable[[Any], Any], items: Sequence[Any]) -> list["Future"]:
        """Submit a call for each item.

        An item may be a future, or a list of them. Reuse is the store's job, so no two keys are ever alike.
        """
        keys = [f"{name}-{uuid.uuid4().hex}" for _ in items]
        with _explained():
            return self.client.map(function, items, key=keys, pure=False)

    def gather(self, futures: Sequence["Future"]) -> list[Any]:
        """Like `Client.gather`, but it gives up, with a reason, when nothing can ever finish.

        The futures are then released. Dask would otherwise compute a result again if its worker left.
        """

        async def fetch() -> list[Any]:
            return await self.client.gather(list(futures), asynchronous=True)

        with _explained():
            done: queue.SimpleQueue[concurrent.futures.Future[list[Any]]] = queue.SimpleQueue()
            asyncio.run_coroutine_threadsafe(fetch(), self.client.loop.asyncio_loop).add_done_callback(done.put)
            results = self._next_of(done).result()
        for future in futures:
            future.release()
        return results

    def look_at_workers(self) -> int:
        """Copy the scheduler's view of its workers into the progress, and return their number."""
        if self._connection is None:
            return 0
        try:
            workers, dashboard = self.client.scheduler_info(n_workers=-1)["workers"], self.client.dashboard_link
        except Exception:  # the scheduler is away, which the tasks' own futures will report
            return 0
        if workers:
            self._workers_last_seen = time.monotonic()
        self._progress.show_workers([self._row_of(*worker) for worker in workers.items()], dashboard)
        return len(workers)

    def _row_of(self, address: str, worker: dict[str, Any]) -> WorkerRow:
        name = str(worker["name"])
        addresses = self._addresses_by_worker.setdefault(name, set())
        addresses.add(address)
        return {
            "name": name,
            "address": address,
            "threads": worker["nthreads"],
            "memory": worker["metrics"].get("memory", 0),
            "restarts": len(addresses) - 1,
        }

    def _next_of(self, done: "queue.SimpleQueue[Value]") -> Value:
        while True:
            try:
                return done.get(timeout=1)
            except queue.Empty:
                pass
            self._require_hope()

    def _require_hope(self) -> None:
        """Raise if the tasks can never finish."""
        assert self._connection
        client, autoscaler = self._connection
        if client.status not in ("running", "connecting"):
            raise BovwError(_SCHEDULER_LOST)
        if autoscaler:
            with _explained():
                autoscaler.raise_failure()
        waited = 0 if self.look_at_workers() else time.monotonic() - self._workers_last_seen
        if waited < min(_NOTEWORTHY_WAIT_SECONDS, NO_WORKER_SECONDS / 3):  # so that no one look at the queue decides
            return
        if autoscaler and autoscaler.is_queueing:
            self._progress.note("The run has had to wait for its jobs to leave the queue.")
            self._workers_last_seen = time.monotonic()
        elif waited > NO_WORKER_SECONDS:
            raise BovwError(f"the cluster has had no worker for {waited:,.0f} seconds; the same command resumes")
        else:
            self._progress.note("The run has had to wait for workers to join the cluster.")


@contextlib.contextmanager
def _explained() -> Iterator[None]:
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
        raise BovwError(_SCHEDULER_LOST) from error
