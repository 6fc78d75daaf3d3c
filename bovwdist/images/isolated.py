"""Decoding in a helper process, so that a file which crashes or hangs its decoder costs only itself."""

import atexit
import contextlib
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np

from bovwdist.errors import UnreadableImage
from bovwdist.images.decode import decode

_FAULTS = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGFPE, -signal.SIGILL, -signal.SIGBUS}
_idle: list[subprocess.Popen[bytes]] = []
_lock = threading.Lock()


def decode_isolated(data: bytes, max_side: int, max_megapixels: float, seconds: float) -> np.ndarray:
    """As `decode`. Raises `OSError` if the helper is killed from outside, which is no fault of the file."""
    for _ in range(2):  # a second, fresh helper tells a bad file from a helper that was already harmed
        helper = _take()
        assert helper.stdin
        assert helper.stdout
        started = time.monotonic()
        try:
            pickle.dump((data, max_side, max_megapixels, seconds), helper.stdin)
            helper.stdin.flush()
            answer = pickle.load(helper.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = _end(helper)
            if time.monotonic() - started >= seconds:
                raise UnreadableImage(f"decoding took over {seconds:g} seconds (limits.decode_seconds)") from None
            continue
        except BaseException:
            _end(helper)
            raise
        with _lock:
            _idle.append(helper)
        if isinstance(answer, str):
            raise UnreadableImage(answer)
        return answer
    if status in _FAULTS:
        raise UnreadableImage("the file crashes its decoder")
    raise OSError(f"the decoder stopped with status {status}; it may have run out of memory")


def _take() -> subprocess.Popen[bytes]:
    with _lock:
        if _idle:
            return _idle.pop()
    # multiprocessing cannot start children inside Dask's daemonic workers.
    helper = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pipesize=1 << 18,  # a preview fits, so it costs one switch between the processes
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
    )
    assert helper.stdout
    helper.stdout.read(1)  # its start-up does not count against the file's time
    return helper


def _end(helper: subprocess.Popen[bytes]) -> int:
    with contextlib.suppress(OSError), helper:
        with contextlib.suppress(subprocess.TimeoutExpired):
            helper.wait(0.2)
        helper.kill()
    return helper.wait()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle[-1].kill()
        _end(_idle.pop())


os.register_at_fork(after_in_child=_idle.clear)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides; its exit closes the pipe
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a C library prints must stay out of the answers
    answers.write(b"!")
    while True:
        answers.flush()
        data, max_side, max_megapixels, seconds = pickle.load(requests)
        faulthandler.dump_traceback_later(seconds, exit=True)  # fires even while C code holds the interpreter
        try:
            pickle.dump(decode(data, max_side, max_megapixels), answers)
        except UnreadableImage as error:
            pickle.dump(str(error), answers)
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    _serve()
