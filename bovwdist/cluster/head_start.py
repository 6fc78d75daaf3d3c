"""Importing what local workers need once, on another core, while the command is still importing its own."""

import contextlib
import multiprocessing
import os
import sys
from collections.abc import Iterator

import psutil

THREAD_LIMITS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
_MODULES = ["distributed", "pandas", "zarr", "bovwdist.pipeline", "bovwdist.cluster.worker"]


@contextlib.contextmanager
def forked_workers() -> Iterator[None]:
    """For a process of our own only, since it takes over Python's one fork server."""
    if sys.platform != "linux":  # where forking after these imports is known to be safe
        yield
        return
    from multiprocessing import forkserver

    multiprocessing.set_forkserver_preload(_MODULES)
    with environment_restored():
        # It must import what this process would, and not whatever lies in the working folder.
        os.environ.update(THREAD_LIMITS, PYTHONSAFEPATH="1", PYTHONPATH=os.pathsep.join(filter(None, sys.path)))
        forkserver.ensure_running()
    try:
        import dask

        with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
            yield
    finally:
        for child in psutil.Process().children():  # a run with nothing to do ends before the imports do
            with contextlib.suppress(psutil.Error):
                if "multiprocessing.forkserver" in " ".join(child.cmdline()):
                    child.kill()


@contextlib.contextmanager
def environment_restored() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
