"""Setting up every worker, whoever started it."""

import ctypes
import os
import sys
from typing import Any

from distributed import WorkerPlugin

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's mallopt


class OneThreadPerTask(WorkerPlugin):
    """Dask supplies the parallelism. Threads inside a task would fight it, and would change the last bits of sums."""

    name = "bovwdist-threads"
    idempotent = True

    def setup(self, worker: Any) -> None:
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))  # for libraries that load later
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
