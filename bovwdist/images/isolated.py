"""Decoding in a helper process, so that a file which crashes or hangs its decoder costs only itself."""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence

import numpy as np

from bovwdist.errors import UnreadableImage
from bovwdist.images.decode import decode

Answer = np.ndarray | Exception
_FAULTS = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGFPE, -signal.SIGILL, -signal.SIGBUS}
_idle: list[subprocess.Popen[bytes]] = []
_lock = threading.Lock()


def decode_isolated(data: bytes, max_side: int, max_megapixels: float, seconds: float) -> np.ndarray:
    """As `decode`. Raises `OSError` if the helper is killed from outside, which is no fault of the file."""
    [answer] = decode_all_isolated([data], max_side, max_megapixels, seconds)
    if isinstance(answer, Exception):
        raise answer
    return answer


def decode_all_isolated(files: Sequence[bytes], max_side: int, max_megapixels: float, seconds: float) -> list[Answer]:
    """Several small files in one exchange, which costs more than decoding one of them."""
    for _ in range(2):  # a second, fresh helper tells a bad file from a helper that was already harmed
        helper = _take()
        assert helper.stdin
        assert helper.stdout
        try:
            pickle.dump((files, max_side, max_megapixels, seconds), helper.stdin)
            helper.stdin.flush()
            answers = pickle.load(helper.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = _end(helper)
            if len(files) > 1:  # one by one, to find the culprit
                return [decode_all_isolated([data], max_side, max_megapixels, seconds)[0] for data in files]
            if status == -signal.SIGALRM:
                return [UnreadableImage(f"decoding took over {seconds:g} seconds (limits.decode_seconds)")]
            continue
        except BaseException:
            _end(helper)
            raise
        with _lock:
            _idle.append(helper)
        return answers
    if status in _FAULTS:
        return [UnreadableImage("the file crashes its decoder")]
    return [OSError(f"the decoder stopped with status {status}; it may have run out of memory")]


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
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
    )
    assert helper.stdout
    helper.stdout.read(1)  # its start-up does not count against the file's time
    return helper


def _end(helper: subprocess.Popen[bytes]) -> int:
    with contextlib.suppress(OSError), helper:
        with contextlib.suppress(subprocess.TimeoutExpired):
            helper.wait(1)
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
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a C library prints must stay out of the answers
    answers.write(b"!")
    while True:
        answers.flush()
        files, max_side, max_megapixels, seconds = pickle.load(requests)
        found: list[Answer] = []
        for data in files:
            signal.setitimer(signal.ITIMER_REAL, seconds)  # with no handler, it ends the process even inside C code
            try:
                found.append(decode(data, max_side, max_megapixels))
            except UnreadableImage as error:
                found.append(error)
        signal.setitimer(signal.ITIMER_REAL, 0)
        pickle.dump(found, answers, pickle.HIGHEST_PROTOCOL)


if __name__ == "__main__":
    _serve()
