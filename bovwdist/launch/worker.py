"""Setting up every worker, whoever started it, and leaving a cluster that is not ours as it was found."""

import contextlib
import ctypes
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from distributed import Client, SchedulerPlugin, Status, WorkerPlugin

from bovwdist import version
from bovwdist.errors import InputError
from bovwdist.launch import this_process
from bovwdist.launch.dask_internals import is_joining, remove_worker_plugin
from bovwdist.launch.head_start import THREAD_LIMITS

# glibc's mallopt: each parameter's number, the variable that sets it at start-up, and our value.
_MALLOC_THRESHOLDS = ((-3, "MALLOC_MMAP_THRESHOLD_", 32 << 20), (-1, "MALLOC_TRIM_THRESHOLD_", 256 << 20))
_MALLOC_DEFAULT = 128 << 10
_TRIES = 3
_REFUSALS = "bovwdist-refusals"

# In a worker's process: the commands that are using it, and how to undo what was set for them.
_users: set[tuple[str, str]] = set()
_undo = contextlib.ExitStack()


@contextlib.contextmanager
def prepared_workers(client: Client, note: Callable[[str], None], is_borrowed: bool) -> Iterator[None]:
    """Set up the workers that are there and all that join later. On a borrowed cluster, undo that afterwards."""
    plugin = WorkerSetup(version.__version__)
    client.subscribe_topic(_REFUSALS, lambda event: note(f"Refused: {event[1]}."))
    try:
        _register(client, plugin)
        if is_borrowed:
            client.register_plugin(_Janitor(plugin.name, client.id))
        yield
    finally:
        if is_borrowed:
            _withdraw(client, plugin.name)


def _register(client: Client, plugin: "WorkerSetup") -> None:
    try:
        for _ in range(_TRIES - 1):
            with contextlib.suppress(OSError):  # a worker died at that very moment
                return client.register_plugin(plugin)
        client.register_plugin(plugin)
    except ImportError as error:
        raise InputError(f"a worker lacks a package: {error}") from error


def _withdraw(client: Client, name: str) -> None:
    """Remove a plugin from the workers and the scheduler, as far as can be.

    The scheduler may have gone, and a worker that refused the plugin cannot remove it.
    """
    for remove in (client.unregister_worker_plugin, client.unregister_scheduler_plugin):
        if client.status == "running":
            with contextlib.suppress(Exception):
                remove(name)
    with contextlib.suppress(Exception):
        client.unsubscribe_topic(_REFUSALS)


class _Janitor(SchedulerPlugin):
    """Removes the worker plugin of the same name if its driver is killed."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name = name
        self.client_id = client_id

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self.client_id:
            scheduler.remove_plugin(self.name)
            remove_worker_plugin(scheduler, self.name)


class WorkerSetup(WorkerPlugin):
    """Refuses a worker of another version, and sets the others' thread limits and allocator."""

    def __init__(self, driver_version: str) -> None:
        self.name = f"bovwdist-{uuid.uuid4().hex[:8]}"  # several commands may share a cluster
        self.driver_version = driver_version

    async def setup(self, worker: Any) -> None:
        """Check the version, and apply the settings unless another command has already."""
        if version.__version__ != self.driver_version:
            refusal = (
                f"the worker {worker.name} has bovwdist {version.__version__}, and this run has {self.driver_version}"
            )
            await worker.scheduler.log_event(topic=_REFUSALS, msg=refusal)
            if is_joining(worker):  # Dask would only log the error, and let the worker in
                worker.status = Status.paused
                worker.loop.add_callback(worker.close, reason=refusal)
            raise InputError(refusal)
        this_process.worker_name = str(worker.name)
        if not _users:
            from bovwdist.inputs.decoding.isolated import end_idle_helpers

            _undo.enter_context(_one_thread())
            _undo.enter_context(_freed_memory_kept())
            _undo.callback(end_idle_helpers)
        _users.add((self.name, worker.id))

    def teardown(self, worker: Any) -> None:
        """Undo the settings once no command uses this process."""
        _users.discard((self.name, worker.id))
        if not _users:
            _undo.close()


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Dask supplies the parallelism. Threads inside a task would fight it, and would change the last bits of sums."""
    import cv2
    import scipy.linalg  # noqa: F401 (its BLAS is loaded now, so that it can be given its own limit back)
    from threadpoolctl import threadpool_limits

    variables = {name: os.environ.get(name) for name in THREAD_LIMITS}
    opencv_threads = cv2.getNumThreads()
    os.environ.update(THREAD_LIMITS)  # for libraries that load later
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(opencv_threads)
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _freed_memory_kept() -> Iterator[None]:
    """Dask has glibc return memory at once, so each image's buffers would be faulted in anew, page by page."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt is None:
        yield
        return
    for parameter, _, threshold in _MALLOC_THRESHOLDS:
        mallopt(parameter, threshold)
    try:
        yield
    finally:
        for parameter, variable, _ in _MALLOC_THRESHOLDS:
            mallopt(parameter, int(os.environ.get(variable, _MALLOC_DEFAULT)))
