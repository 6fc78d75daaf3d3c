"""One stage's account: how much of it is done, and how much work is left."""

import time
from dataclasses import dataclass

from bovwdist.engine.tasks import PERCENT, Stage
from bovwdist.store.summary import StageRow


@dataclass
class Tally:
    """Sizes are in the unit of the stage's tasks, and work is in core-seconds."""

    stage: Stage
    computed_tasks: int = 0
    reused_tasks: int = 0
    foreseen: int = 0  # before its tasks were known
    expected: int = 0  # of the tasks so far
    computed: int = 0
    reused: int = 0
    estimated_work: float = 0.0
    spent_work: float = 0.0  # none, if its outputs are made in another stage's pass
    seconds: float = 0.0  # before `active_since`
    active_since: float | None = None
    open_blocks: int = 0  # of `Progress.timing`
    began: float | None = None
    percent: int = 0  # the most that has been shown

    @property
    def has_begun(self) -> bool:
        return self.began is not None

    @property
    def is_active(self) -> bool:
        return self.active_since is not None

    @property
    def elapsed(self) -> float:
        return self.seconds + (time.monotonic() - self.active_since if self.active_since is not None else 0)

    @property
    def total(self) -> int:
        """It may shrink, as when some images fail. An update counts what it reuses before it knows the rest."""
        has_ended = not self.is_active and (self.computed or (self.has_begun and self.stage.unit == PERCENT))
        return self.expected if has_ended else max(self.expected, self.foreseen)

    @property
    def remaining(self) -> int:
        return self.total - self.computed - self.reused

    @property
    def work_estimated_for_done(self) -> float:
        return self.estimated_work * self.computed / max(self.total, 1)

    def work_left(self, pace: float, workers: int) -> float:
        """Estimate the stage's remaining work. `pace` is how much longer work has taken than was estimated."""
        estimate = pace * self.estimated_work
        if not self.has_begun:
            return estimate
        by_rate = self.spent_work * self.remaining / self.computed if self.computed else 0
        if self.stage.unit == PERCENT:  # its tasks differ, and more may follow
            return max(by_rate, estimate * (1 - self._fraction(self.reused)) - self.spent_work) if self.is_active else 0
        if self.computed:
            return max(by_rate - self._work_under_way(workers), 0)
        return max(estimate * self._fraction(self.remaining) - self.elapsed * workers, 0)

    def _work_under_way(self, workers: int) -> float:
        """Return the workers' time that no finished task accounts for, up to a task for each."""
        unaccounted = max(self.elapsed * workers - self.spent_work, 0)
        return min(unaccounted, workers * self.spent_work / max(self.computed_tasks, 1))

    def _fraction(self, size: int) -> float:
        return size / max(self.total, 1)

    def row(self) -> StageRow:
        done, total = self.computed + self.reused, self.total
        rate = self.computed / self.elapsed if self.elapsed else 0  # reused work says nothing of speed
        if self.stage.unit == PERCENT:
            is_over = self.has_begun and not self.is_active and not self.remaining
            self.percent = max(self.percent, 100 if is_over else int(99 * self._fraction(done)))
            done, total, rate = self.percent, 100, 0
        return {
            "name": self.stage.name,
            "computed": self.computed_tasks,
            "reused": self.reused_tasks,
            "seconds": round(self.elapsed, 2),
            "done": done,
            "total": total,
            "unit": self.stage.unit,
            "active": self.is_active,
            "pending": not self.has_begun,
            "rate": round(rate, 2),
            "seconds_left": round(self.remaining / rate, 1) if self.is_active and rate and self.remaining else None,
        }
