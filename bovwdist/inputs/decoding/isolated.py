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

from bovwdist.errors import OutOfMemory, UnreadableImage
from bovwdist.inputs.decoding.decode import Decoded, decode_with_size, has_memory_for, lack_of_memory

Answer = Decoded | UnreadableImage | OutOfMemory
_WALL_CLOCK_FACTOR = 10  # ends a decoder that is stuck without computing
_FAULTS = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGFPE, -signal.SIGILL, -signal.SIGBUS}
_idle: list[subprocess.Popen[bytes]] = []
_lock = threading.Lock()


def decode_isolated(data: bytes, max_side: int, max_megapixels: float, seconds: float) -> Decoded:
    """Decode one file in a helper process.

    `seconds` are of CPU time, so that neither a pause nor a busy machine counts against the file.
    """
    [answer] = decode_all_isolated([data], max_side, max_megapixels, seconds)
    if isinstance(answer, Exception):
        raise answer
    return answer


def decode_all_isolated(files: Sequence[bytes], max_side: int, max_megapixels: float, seconds: float) -> list[Answer]:
    """Decode several small files in one exchange with a helper, which costs more than decoding one of them."""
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
            if status == -signal.SIGVTALRM:
                break
            continue
        except BaseException:
            _end(helper)
            raise
        with _lock:
            _idle.append(helper)
        return answers
    if status in (-signal.SIGVTALRM, -signal.SIGALRM):
        return [UnreadableImage(f"decoding took over {seconds:g} seconds (limits.decode_seconds)")]
    if status in _FAULTS and has_memory_for():  # a decoder may also crash where an allocation fails
        return [UnreadableImage("the file crashes its decoder")]
    return [lack_of_memory()]  # it was killed from outside, twice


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
def end_idle_helpers() -> None:
    with _lock:
        while _idle:
            _idle[-1].kill()
            _end(_idle.pop())


os.register_at_fork(after_in_child=_idle.clear)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides; its exit closes the pipe
    for number in (signal.SIGALRM, signal.SIGVTALRM):
        signal.signal(number, signal.SIG_DFL)  # with no handler, a timer ends the process even inside C code
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a C library prints must stay out of the answers
    answers.write(b"!")
    while True:
        answers.flush()
        files, max_side, max_megapixels, seconds = pickle.load(requests)
        found: list[Answer] = []
        for data in files:
            _set_timers(seconds)
            try:
                found.append(decode_with_size(data, max_side, max_megapixels))
            except (UnreadableImage, OutOfMemory) as error:
                found.append(error)
        _set_timers(0)
        pickle.dump(found, answers, pickle.HIGHEST_PROTOCOL)


def _set_timers(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, _WALL_CLOCK_FACTOR * seconds)


if __name__ == "__main__":
    _serve()
