"""The driver's account of a run, which a thread keeps writing to the store as its heartbeat."""

import contextlib
import copy
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bovwdist.cluster.tasks import Stage
from bovwdist.errors import BovwError
from bovwdist.store import Store, faults, runs
from bovwdist.store.outputs import Output
from bovwdist.store.runs import Summary
from bovwdist.version import __version__

Promotion = Callable[[str], bool]  # tries to make a finished run the current one
_TIMELINE_TASKS = 400  # the newest only, so the file stays small


class Progress:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.start_over()

    def start_over(self) -> None:
        """As the account of a new run."""
        with self._lock:
            self._stages: dict[str, dict[str, Any]] = {}
            self._active: dict[str, float] = {}
            self._timeline: deque[dict[str, Any]] = deque(maxlen=_TIMELINE_TASKS)
            self.is_promoted = False
            self._fields = runs.blank_summary(runs.new_run_id(), "running")
            self._fields |= {"version": __version__, "driver": runs.driver_identity()}

    @property
    def run(self) -> str:
        return self._fields["run"]

    def update(self, **fields: Any) -> None:
        with self._lock:
            self._fields |= fields

    def note(self, text: str) -> None:
        with self._lock:
            if text not in self._fields["notes"]:
                self._fields["notes"] = [*self._fields["notes"], text]

    def trace(self, name: str, values: Sequence[float]) -> None:
        with self._lock:
            self._fields["convergence"] = self._fields["convergence"] | {name: list(values)}

    @contextlib.contextmanager
    def timing(self, stage: Stage) -> Iterator[None]:
        blank = {"computed": 0, "reused": 0, "seconds": 0.0, "done": 0, "total": 0, "skipped": 0}
        with self._lock:
            record = self._stages.setdefault(stage.name, {"name": stage.name, **blank, "unit": stage.unit})
            outermost = stage.name not in self._active
            self._active.setdefault(stage.name, time.monotonic())
        try:
            yield
        finally:
            if outermost:
                with self._lock:
                    record["seconds"] += time.monotonic() - self._active.pop(stage.name)

    def count(self, stage: Stage, **amounts: int) -> None:
        """Add to `computed` and `reused`, in tasks, or to `total`, `done` and `skipped`, in the stage's unit."""
        with self._lock:
            for name, amount in amounts.items():
                self._stages[stage.name][name] += amount

    def computed(self, stage: Stage) -> int:
        """How much of a stage was not reused, in its unit."""
        return self._stages[stage.name]["done"] - self._stages[stage.name]["skipped"]

    def finished(self, stage: Stage, size: int, outputs: Sequence[Output]) -> None:
        self.count(stage, computed=1, done=size)
        cost = outputs[0].cost
        with self._lock:
            self._timeline.append({"stage": stage.name, **cost, "seconds": cost["seconds"] * len(outputs)})

    def snapshot(self) -> Summary:
        now = time.time()
        with self._lock:
            stages = [self._stage_row(record) for record in self._stages.values()]
            live = {"heartbeat": now, "seconds": round(now - self._fields["started"], 2), "stages": stages}
            return copy.copy(self._fields) | live | {"timeline": list(self._timeline)}

    def _stage_row(self, record: dict[str, Any]) -> dict[str, Any]:
        row, since = dict(record), self._active.get(record["name"])
        seconds = row["seconds"] + (time.monotonic() - since if since else 0)
        rate = (row["done"] - row.pop("skipped")) / seconds if seconds else 0  # reused work says nothing of speed
        is_even = row["unit"] != "tasks"  # plain tasks differ in size, and more of them follow as each ends
        remaining = row["total"] - row["done"]
        left = round(remaining / rate, 1) if is_even and rate and since and remaining else None
        return row | {
            "seconds": round(seconds, 2),
            "active": since is not None,
            "rate": round(rate, 2),
            "seconds_left": left,
        }

    @contextlib.contextmanager
    def published(self, store: Store, look_around: Callable[[], object], promote: Promotion) -> Iterator[None]:
        """Keep the heartbeat going. If the work ends well, record its result, and then `promote` the run."""
        stop, writing = threading.Event(), threading.Lock()

        def beat() -> None:
            while not stop.wait(runs.HEARTBEAT_SECONDS):
                with writing:
                    if not stop.is_set():  # the work itself will meet, and report, any fault of the storage
                        _quietly(lambda: runs.write_heartbeat(store, self.snapshot()))

        def look() -> None:
            while not stop.wait(runs.HEARTBEAT_SECONDS):
                look_around()

        def write_last(summary: Summary) -> None:
            stop.set()
            with writing:
                runs.write_heartbeat(store, summary)

        with faults.as_mistake(f"cannot write to the store {store.root}"):
            runs.write_heartbeat(store, self.snapshot())
        # A question to the scheduler is never answered if the client closes meanwhile, so nothing waits for one.
        for loop in (beat, look):
            threading.Thread(target=loop, name=f"heartbeat-{loop.__name__}", daemon=True).start()
        try:
            yield
            result = self.snapshot() | {"state": "finished"}
            runs.write_result(store, result)
            self.is_promoted = promote(self.run)
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt | SystemExit)
            self.update(
                state="failed",
                error="interrupted; the same command resumes" if interrupted else str(error) or repr(error),
            )
            farewell = threading.Thread(target=_quietly, args=(lambda: write_last(self.snapshot()),), daemon=True)
            farewell.start()
            farewell.join(3)  # the storage may be what failed
            raise
        self.update(state="finished")
        write_last(result)


def _quietly(action: Callable[[], None]) -> None:
    with contextlib.suppress(BovwError, OSError):
        action()
