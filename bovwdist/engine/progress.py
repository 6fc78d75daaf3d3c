"""The driver's live account of a run: its stages, its workers and its notes."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bovwdist.engine.tasks import Stage
from bovwdist.store import runs
from bovwdist.store.outputs import Output
from bovwdist.store.summary import ImageAccount, RunDescription, RunSummary, StageRow, WorkerRow
from bovwdist.version import __version__

logger = logging.getLogger(__name__)
_TIMELINE_TASKS = 400  # the newest only, so the file stays small


@dataclass
class _Tally:
    stage: Stage
    computed_tasks: int = 0
    reused_tasks: int = 0
    total: int = 0  # these three are in the stage's unit
    computed: int = 0
    reused: int = 0
    seconds: float = 0.0  # before `active_since`
    active_since: float | None = None
    open_blocks: int = 0  # of `Progress.timing`

    def row(self) -> StageRow:
        is_active = self.active_since is not None
        seconds = self.seconds + (time.monotonic() - self.active_since if self.active_since is not None else 0)
        rate = self.computed / seconds if seconds else 0  # reused work says nothing of speed
        remaining = self.total - self.computed - self.reused
        is_even = self.stage.unit != "tasks"  # plain tasks differ in size, and more of them follow as each ends
        return {
            "name": self.stage.name,
            "computed": self.computed_tasks,
            "reused": self.reused_tasks,
            "seconds": round(seconds, 2),
            "done": self.computed + self.reused,
            "total": self.total,
            "unit": self.stage.unit,
            "active": is_active,
            "rate": round(rate, 2),
            "seconds_left": round(remaining / rate, 1) if is_even and is_active and rate and remaining else None,
        }


class Progress:
    """Any thread may take a `snapshot` while the run goes on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.start_over()

    def start_over(self) -> None:
        """As the account of a new run."""
        with self._lock:
            self._tallies: dict[str, _Tally] = {}
            self._timeline: deque[dict[str, Any]] = deque(maxlen=_TIMELINE_TASKS)
            self._summary = runs.blank_summary(runs.new_run_id(), "running")
            self._summary |= {"version": __version__, "driver": runs.driver_identity()}

    @property
    def run(self) -> str:
        return self._summary["run"]

    def describe(self, description: RunDescription) -> None:
        with self._lock:
            self._summary |= {**description}

    def show_images(self, account: ImageAccount) -> None:
        with self._lock:
            self._summary |= {**account}

    def show_workers(self, workers: list[WorkerRow], dask_dashboard: str) -> None:
        with self._lock:
            self._summary |= {"workers": workers, "dask_dashboard": dask_dashboard}

    def show_convergence(self, vocabulary: str, objectives: Sequence[float]) -> None:
        with self._lock:
            self._summary["convergence"] = self._summary["convergence"] | {vocabulary: list(objectives)}

    def note(self, text: str) -> None:
        """Tell the user something, once."""
        with self._lock:
            if text not in self._summary["notes"]:
                logger.info("%s", text)
                self._summary["notes"] = [*self._summary["notes"], text]

    def advise(self, text: str) -> None:
        """A note that is shown at once, since the user may want to stop the run."""
        self.describe({"advice": text})
        self.note(text)

    @contextlib.contextmanager
    def timing(self, stage: Stage) -> Iterator[None]:
        """Count the block's time towards the stage. Blocks of one stage may nest or overlap."""
        with self._lock:
            tally = self._tally(stage)
            tally.open_blocks += 1
            tally.active_since = tally.active_since or time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                tally.open_blocks -= 1
                if is_last := not tally.open_blocks:
                    assert tally.active_since
                    tally.seconds += time.monotonic() - tally.active_since
                    tally.active_since = None
            if is_last:
                logger.info("%(name)s: %(computed)d tasks computed, %(reused)d reused, %(seconds).1f s", tally.row())

    def _tally(self, stage: Stage) -> _Tally:
        return self._tallies.setdefault(stage.name, _Tally(stage))

    def expect(self, stage: Stage, size: int) -> None:
        """Sizes are in the stage's unit."""
        with self._lock:
            self._tally(stage).total += size

    def count_found(self, stage: Stage, size: int) -> None:
        """Work that is not a task, and whose extent shows only as it is done."""
        with self._lock:
            self._tally(stage).total += size
            self._tally(stage).computed += size

    def count_reused(self, stage: Stage, size: int) -> None:
        with self._lock:
            tally = self._tally(stage)
            tally.reused_tasks += 1
            tally.total += size
            tally.reused += size

    def count_computed(self, stage: Stage, size: int, outputs: Sequence[Output] = ()) -> None:
        """A task that was expected has finished."""
        with self._lock:
            tally = self._tally(stage)
            tally.computed_tasks += 1
            tally.computed += size
            if outputs:
                cost = outputs[0].cost  # each part has an equal share of the task's
                self._timeline.append({"stage": stage.name, **cost, "seconds": cost["seconds"] * len(outputs)})

    def computed(self, stage: Stage) -> int:
        """How much of a stage was not reused, in its unit."""
        return self._tallies[stage.name].computed

    def snapshot(self) -> RunSummary:
        now = time.time()
        with self._lock:
            return self._summary | {
                "heartbeat": now,
                "seconds": round(now - self._summary["started"], 2),
                "stages": [tally.row() for tally in self._tallies.values()],
                "timeline": list(self._timeline),
            }
