"""How long a run would take on many workers.

    python -m benchmarks.replay IMAGES... [--config NAME] [--set KEY=VALUE]

It makes a real run on one worker, records when each task was sent and how long it ran, and replays that on N workers.
A task waits for its Dask dependencies, and for all that had ended when the driver sent it. The driver's time is kept.
Storage and the network cost nothing extra, and the workers are already up, so this is a projection and a best case.
"""

import argparse
import heapq
import json
import tempfile
import time
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from distributed import Client, LocalCluster, Scheduler, SchedulerPlugin

import bovwdist
from benchmarks.harness import dataset, measure, module_command
from benchmarks.scale import derive

WORKER_COUNTS = (1, 2, 16, 64, 256)


class RecordedTask(NamedTuple):
    key: Hashable
    dependencies: Sequence[Hashable]
    sent: float  # by the wall clock, as is `ended`
    ended: float
    seconds: float  # that it kept its worker busy


class Projection(TypedDict):
    measured_seconds: float
    tasks: int
    projected_seconds: dict[int, float]  # by the number of workers


def many_workers(_: Path) -> Iterator[str]:
    """A projection: the tasks of Corel-10K with the default preset, replayed on up to 256 workers."""
    yield from _projected(dataset("corel10k"))


def paper_workers(scratch: Path) -> Iterator[str]:
    """The same for the 2017 paper's recipe, on Corel-10K and 10,000 derived images of 400x300."""
    derived = derive("ghim200", scratch / "ghim", 10_000, (400, 300))
    yield from _projected(dataset("corel10k"), derived, "--config", "fisher-2017")


def _projected(*arguments: object) -> Iterator[str]:
    projection = measure(module_command("benchmarks.replay", *arguments)).output
    yield f"{projection['tasks']:,} tasks, measured at {projection['measured_seconds']} s on 1 worker"
    yield ", ".join(f"{seconds} s on {workers}" for workers, seconds in projection["projected_seconds"].items())


class Recorder(SchedulerPlugin):
    def __init__(self, scheduler: Scheduler) -> None:
        self.tasks: list[RecordedTask] = []
        self._scheduler = scheduler
        self._sent: dict[Hashable, float] = {}

    def transition(self, key: Hashable, start: str, finish: str, *_: Any, **details: Any) -> None:
        if finish == "waiting":
            self._sent.setdefault(key, time.time())
        elif (start, finish) == ("processing", "memory"):
            seconds = sum(span["stop"] - span["start"] for span in details.get("startstops", ()))
            dependencies = [task.key for task in self._scheduler.tasks[key].dependencies]
            self.tasks.append(RecordedTask(key, dependencies, self._sent.pop(key), time.time(), seconds))


def replay(tasks: Sequence[RecordedTask], began: float, ended: float, workers: int) -> float:
    """The seconds that a run would take on so many workers. Replayed times count from its start."""
    free_at = [0.0] * workers  # a heap
    replayed_ends: dict[Hashable, float] = {}
    not_awaited = deque(sorted(tasks, key=lambda task: task.ended))
    # The last moment that the driver is known to have waited for, as recorded and as replayed.
    recorded_wait = began
    replayed_wait = 0.0
    for task in sorted(tasks, key=lambda task: task.sent):
        while not_awaited and not_awaited[0].ended <= task.sent:
            awaited = not_awaited.popleft()
            recorded_wait = awaited.ended
            replayed_wait = max(replayed_wait, replayed_ends[awaited.key])
        sent = replayed_wait + task.sent - recorded_wait
        inputs_ready = max((replayed_ends.get(key, 0) for key in task.dependencies), default=0)
        start = max(sent, inputs_ready, heapq.heappop(free_at))
        replayed_ends[task.key] = start + task.seconds
        heapq.heappush(free_at, replayed_ends[task.key])
    after_last_task = ended - max(task.ended for task in tasks)
    return max(replayed_ends.values()) + after_last_task


def project(images: Sequence[str], config: str | None = None, overrides: Sequence[str] = ()) -> Projection:
    with (
        LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", n_workers=1, threads_per_worker=1) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as scratch,
    ):
        # This loads the worker's modules and kernels. With another seed, little that it caches serves the timed run.
        bovwdist.run(images, f"{scratch}/warm", config, overrides=[*overrides, "seed=1"], client=client)
        recorder = Recorder(cluster.scheduler)
        cluster.scheduler.add_plugin(recorder)
        began = time.time()
        bovwdist.run(images, f"{scratch}/timed", config, overrides=overrides, client=client)
        ended = time.time()
    projected = {workers: round(replay(recorder.tasks, began, ended, workers), 1) for workers in WORKER_COUNTS}
    return {"measured_seconds": round(ended - began, 1), "tasks": len(recorder.tasks), "projected_seconds": projected}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", nargs="+")
    parser.add_argument("--config")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    print(json.dumps(project(arguments.images, arguments.config, arguments.set)))


if __name__ == "__main__":
    main()
