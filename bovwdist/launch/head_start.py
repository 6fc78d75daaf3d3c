"""Importing what local workers need once, on another core, while the command is still importing its own."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from contextvars import ContextVar

import psutil

THREAD_LIMITS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
is_forking = ContextVar("is_forking", default=False)


@contextlib.contextmanager
def forked_workers(is_wanted: bool = True) -> Iterator[None]:
    """Have workers forked from a prepared process.

    This takes over Python's one fork server, so it is only for a process of our own.
    """
    if not is_wanted:
        yield
        return
    token = is_forking.set(sys.platform == "linux" and _start_server())  # elsewhere these imports make a fork unsafe
    try:
        yield
    finally:
        is_forking.reset(token)
        for child in psutil.Process().children():  # a run with nothing to do ends before the imports do
            with contextlib.suppress(psutil.Error):
                if "multiprocessing.forkserver" in " ".join(child.cmdline()):
                    child.kill()


def _start_server() -> bool:
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["bovwdist.launch.preload"])
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # it inherits this, and so prints no traceback
    try:
        with environment_restored():
            # It must import what this process would, and not whatever lies in the working folder.
            os.environ.update(THREAD_LIMITS, PYTHONSAFEPATH="1", PYTHONPATH=os.pathsep.join(filter(None, sys.path)))
            forkserver.ensure_running()
    except OSError:  # TMPDIR is too long for a socket's name
        return False
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
    return True


@contextlib.contextmanager
def environment_restored() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
