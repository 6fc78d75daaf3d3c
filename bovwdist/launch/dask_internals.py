"""What launching needs of Dask beyond its documented interface. tests/test_library_internals.py holds Dask to each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Load(NamedTuple):
    """The scheduler's view of its workers and their tasks."""

    workers_wanted: int
    addresses: dict[str, str]  # of each worker, by name
    busy: set[str]  # the addresses that have a task


def scheduler_load(dask_scheduler: Any) -> Load:
    """Read the load. For `Client.run_on_scheduler`."""
    workers = dask_scheduler.workers.values()
    addresses = {str(worker.name): worker.address for worker in workers}
    busy = {worker.address for worker in workers if worker.processing}
    return Load(max(dask_scheduler.adaptive_target(), len(busy)), addresses, busy)


def pause_worker(dask_worker: Any) -> bool:
    """Have a worker begin no other task, and say whether one is still running. For `Client.run`."""
    from distributed import Status

    if dask_worker.status == Status.running:
        dask_worker.status = Status.paused
    return bool(dask_worker.state.all_running_tasks)


async def retire_workers(addresses: Sequence[str], dask_scheduler: Any) -> None:
    """Close workers, and move their results to others. For `Client.run_on_scheduler`.

    If there is no other worker they leave all the same, and no task is blamed.
    """
    await dask_scheduler.retire_workers(list(addresses), close_workers=True)
    for address in addresses:
        await dask_scheduler.remove_worker(address, expected=True, stimulus_id="drained")


def is_joining(worker: Any) -> bool:
    """Whether a worker is still registering with its scheduler."""
    return not worker.periodic_callbacks["heartbeat"].is_running()


def remove_worker_plugin(scheduler: Any, name: str) -> None:
    """Remove a plugin from every worker, if it is registered. This function runs within the scheduler."""
    if name in scheduler.worker_plugins:
        scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)


def add_handler(scheduler: Any, operation: str, handler: Callable[..., Any]) -> None:
    """Have the scheduler call `handler(comm)` for each message `{"op": operation}`."""
    scheduler.handlers[operation] = handler


def new_queue_job(cluster: Any, name: str) -> Any:
    """Return a job of a dask-jobqueue cluster, not yet submitted. The cluster does not track it."""
    return cluster.job_cls(cluster.scheduler_address, name, **cluster.new_spec["options"])


def new_loop_runner() -> Any:
    """Return an event loop for a thread of its own, with `start`, `run_sync` and `stop`."""
    from distributed.utils import LoopRunner

    return LoopRunner(asynchronous=False)


def cpu_count() -> int:
    """Return the cores that Dask would use. It knows the affinity, but not every cgroup."""
    import dask.system

    return dask.system.cpu_count()


def memory_limit() -> int:
    """Return the bytes that Dask would use. It knows the rlimit, but only the root cgroup."""
    import distributed.system

    return distributed.system.memory_limit()
