"""Setting up every worker, whoever started it."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

from distributed import Client, Status, WorkerPlugin

from bovwdist import version
from bovwdist.cluster.head_start import THREAD_LIMITS
from bovwdist.errors import InputError

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's mallopt
_TRIES = 3
_REFUSALS = "bovwdist-refusals"


def prepare_workers(client: Client, note: Callable[[str], None]) -> None:
    """For the workers that are there, and for all that join later."""
    plugin = WorkerSetup(version.__version__)
    client.subscribe_topic(_REFUSALS, lambda event: note(f"Refused: {event[1]}."))
    try:
        for _ in range(_TRIES - 1):
            with contextlib.suppress(OSError):  # a worker died at that very moment
                return client.register_plugin(plugin)
        client.register_plugin(plugin)
    except (InputError, ImportError) as error:
        with contextlib.suppress(Exception):  # the workers that refused it cannot remove it
            client.unregister_worker_plugin(plugin.name)
        raise InputError(
            str(error) if isinstance(error, InputError) else f"a worker lacks a package: {error}"
        ) from error


class WorkerSetup(WorkerPlugin):
    """Dask supplies the parallelism. Threads inside a task would fight it, and would change the last bits of sums."""

    name = "bovwdist"  # so each run's takes the place of the one before

    def __init__(self, driver_version: str) -> None:
        self.driver_version = driver_version

    async def setup(self, worker: Any) -> None:
        if version.__version__ != self.driver_version:
            refusal = (
                f"the worker {worker.name} has bovwdist {version.__version__}, and this run has {self.driver_version}"
            )
            await worker.scheduler.log_event(topic=_REFUSALS, msg=refusal)
            if not worker.periodic_callbacks["heartbeat"].is_running():  # it is joining, and Dask would only log this
                worker.status = Status.paused
                worker.loop.add_callback(worker.close, reason=refusal)
            raise InputError(refusal)
        os.environ.update(THREAD_LIMITS)  # for libraries that load later
        import cv2
        from threadpoolctl import threadpool_limits

        threadpool_limits(1)
        cv2.setNumThreads(1)
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """Dask has glibc return memory at once, so each image's buffers would be faulted in anew, page by page."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 256 << 20)
