"""Writing a run's progress to the store every few seconds, so that others can follow it and tell when it has died."""

import contextlib
import threading
from collections.abc import Callable
from typing import Self

from bovwdist.engine.progress import Progress
from bovwdist.errors import BovwError
from bovwdist.storage import faults
from bovwdist.store import Store, runs
from bovwdist.store.summary import RunSummary

_FAREWELL_SECONDS = 3


class Heartbeat:
    """Beats while it is entered. If the block fails, the last beat says why."""

    def __init__(self, store: Store, progress: Progress, look_at_workers: Callable[[], object]) -> None:
        self._store, self._progress, self._look_at_workers = store, progress, look_at_workers
        self._stopped, self._writing = threading.Event(), threading.Lock()

    def __enter__(self) -> Self:
        with faults.as_mistake(f"cannot write to the store {self._store.root}"):
            runs.write_heartbeat(self._store, self._progress.snapshot())
        # A question to the scheduler is never answered if the client closes meanwhile, so no beat waits for one.
        for action in (self._beat, self._look_at_workers):
            threading.Thread(target=self._repeat, args=[action], name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or self._stopped.is_set():
            return
        is_interrupt = isinstance(error, KeyboardInterrupt | SystemExit)
        cause = "interrupted; the same command resumes" if is_interrupt else str(error) or repr(error)
        summary = self._progress.snapshot() | {"state": "failed", "error": cause, "seconds_left": None}
        farewell = threading.Thread(target=_quietly, args=[lambda: self.end_with(summary)], daemon=True)
        farewell.start()
        farewell.join(_FAREWELL_SECONDS)  # the storage may be what failed

    def end_with(self, summary: RunSummary) -> None:
        self._stopped.set()
        with self._writing:
            runs.write_heartbeat(self._store, summary)

    def _repeat(self, action: Callable[[], object]) -> None:
        while not self._stopped.wait(runs.HEARTBEAT_SECONDS):
            action()

    def _beat(self) -> None:
        with self._writing:
            if not self._stopped.is_set():
                _quietly(lambda: runs.write_heartbeat(self._store, self._progress.snapshot()))


def _quietly(write: Callable[[], None]) -> None:
    """Write without raising. The work itself will meet, and report, any fault of the storage."""
    with contextlib.suppress(BovwError, OSError):
        write()
