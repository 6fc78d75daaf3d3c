"""The driver's live account of a run: its stages, its workers and its notes."""

import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bovwdist.engine.tally import Tally
from bovwdist.engine.tasks import PERCENT, Stage
from bovwdist.store import runs
from bovwdist.store.outputs import Output
from bovwdist.store.summary import ImageAccount, RunDescription, RunSummary, WorkerRow
from bovwdist.version import __version__

logger = logging.getLogger(__name__)
_TIMELINE_TASKS = 400  # the newest only, so the file stays small
_EFFICIENCY = 0.9  # the share of the workers' time that goes into tasks
_SECONDS_PER_STAGE = 0.15  # on the driver, and in its first and last tasks
_PACE_LIMITS = (0.5, 2)  # a pass over the images may also be slow for its storage, which later stages do not feel
_TELLING_WORK = 3  # core-seconds: until a few times as many are spent, the estimates keep much of their weight


class Progress:
    """Any thread may take a `snapshot` while the run goes on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.start_over()

    def start_over(self) -> None:
        """Forget all progress, and begin the account of a new run."""
        with self._lock:
            self._tallies: dict[str, Tally] = {}
            self._presumed_workers = 0  # until the cluster says; none while there is no forecast
            self._awaits_estimates = False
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
        """Add a note that is shown at once, since the user may want to stop the run."""
        self.describe({"advice": text})
        self.note(text)

    @contextlib.contextmanager
    def timing(self, stage: Stage) -> Iterator[None]:
        """Count the block's time towards the stage. Blocks of one stage may nest or overlap."""
        with self._lock:
            tally = self._tally(stage)
            tally.open_blocks += 1
            tally.began = tally.began or time.monotonic()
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

    def _tally(self, stage: Stage) -> Tally:
        return self._tallies.setdefault(stage.name, Tally(stage))

    def forecast(self, sizes: Mapping[Stage, int], workers: int, awaits_estimates: bool = False) -> None:
        """Show these stages from now on, each with its size or 0, and the time that is left for all of them."""
        with self._lock:
            self._presumed_workers, self._awaits_estimates = workers, awaits_estimates
            for stage, size in sizes.items():
                self._tally(stage).foreseen = size

    def foresee(self, stage: Stage, size: int) -> None:
        """Work that will come in several calls."""
        with self._lock:
            tally = self._tally(stage)
            tally.foreseen = max(tally.foreseen, tally.expected) + size

    def show_estimates(self, core_seconds: Mapping[Stage, float]) -> None:
        with self._lock:
            self._awaits_estimates = False
            for stage, work in core_seconds.items():
                if stage.name in self._tallies:
                    self._tallies[stage.name].estimated_work = work

    def end_forecast(self) -> None:
        """Stop expecting the stages that have not begun, since they were not needed."""
        with self._lock:
            self._presumed_workers = 0
            self._tallies = {name: tally for name, tally in self._tallies.items() if tally.has_begun}
            for tally in self._tallies.values():
                tally.foreseen = 0

    def expect(self, stage: Stage, size: int) -> None:
        """Sizes are in the stage's unit."""
        with self._lock:
            self._tally(stage).expected += size

    def count_found(self, stage: Stage, size: int) -> None:
        """Work that is not a task, and whose extent shows only as it is done."""
        with self._lock:
            self._tally(stage).expected += size
            self._tally(stage).computed += size

    def count_reused(self, stage: Stage, size: int) -> None:
        with self._lock:
            tally = self._tally(stage)
            tally.reused_tasks += 1
            tally.expected += size
            tally.reused += size

    def count_computed(self, stage: Stage, size: int, outputs: Sequence[Output] = ()) -> None:
        """Count a task that was expected and has now finished."""
        with self._lock:
            tally = self._tally(stage)
            tally.computed_tasks += 1
            tally.computed += size
            if outputs:
                cost = outputs[0].cost  # each part has an equal share of the task's
                self._timeline.append({"stage": stage.name, **cost, "seconds": cost["seconds"] * len(outputs)})
                tally.spent_work += cost["seconds"] * len(outputs)

    def computed(self, stage: Stage) -> int:
        """Return how much of a stage was not reused, in its unit."""
        return self._tallies[stage.name].computed if stage.name in self._tallies else 0

    def snapshot(self) -> RunSummary:
        now = time.time()
        with self._lock:
            return self._summary | {
                "heartbeat": now,
                "seconds": round(now - self._summary["started"], 2),
                "seconds_left": self._seconds_left() if self._presumed_workers and not self._awaits_estimates else None,
                "stages": [
                    tally.row() for tally in sorted(self._tallies.values(), key=lambda each: each.began or math.inf)
                ],
                "timeline": list(self._timeline),
            }

    def _seconds_left(self) -> float:
        """Estimate the time left.

        Each stage's estimate is corrected by how the others have fared, and then replaced by its own rate.
        """
        tallies = self._tallies.values()
        workers = len(self._summary["workers"]) or self._presumed_workers
        measured = [each for each in tallies if each.estimated_work and each.spent_work and each.stage.unit != PERCENT]
        spent = sum(each.spent_work for each in measured)
        estimated = sum(each.work_estimated_for_done for each in measured)
        pace = float(np.clip((spent + _TELLING_WORK) / (estimated + _TELLING_WORK), *_PACE_LIMITS))
        work = sum(tally.work_left(pace, workers) for tally in tallies)
        stages = sum(tally.is_active or not tally.has_begun for tally in tallies)
        return round(work / (workers * _EFFICIENCY) + stages * _SECONDS_PER_STAGE, 1)
