"""What a run would reuse and compute. Nothing is written."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypedDict

from threadpoolctl import threadpool_limits

from bovwdist.artifacts.variant import Config
from bovwdist.engine.executor import Engine
from bovwdist.engine.progress import Progress
from bovwdist.engine.tasks import Address, Assignment, Call, Stage, Step, Task
from bovwdist.inputs.survey import Survey
from bovwdist.launch.connect import Placement
from bovwdist.launch.local import default_workers
from bovwdist.pipeline.costs import Workload, estimate
from bovwdist.pipeline.run import fit_and_index
from bovwdist.store import Store, UntouchedStore
from bovwdist.store.outputs import DamagedOutput


class PlannedStage(TypedDict):
    name: str
    reuse: int  # tasks
    compute: int


class PlannedStep(TypedDict):
    name: str
    seconds: float
    bytes: int


class Plan(TypedDict):
    images: int
    ignored: int
    labels: str
    classes: int
    variants: int
    workers: int
    stages: list[PlannedStage]
    steps: list[PlannedStep]
    estimate: dict[str, float]  # the steps' `seconds` and `bytes`, and `memory_per_worker`


class _WorkRemains(Exception):
    def __init__(self, stage: Stage, tasks: int, fraction: float = 1) -> None:
        self.stage, self.tasks, self.fraction = stage, tasks, fraction  # of the stage's tasks


class _Rehearsal(Engine):
    """Follows a run through the store, as far as the first task that is not there."""

    def __init__(self, store: Store, progress: Progress) -> None:
        super().__init__(UntouchedStore(store.root), Placement(), progress)
        self._stages: dict[str, Stage] = {}

    def first_missing(self, survey: Survey, config: Config) -> _WorkRemains | None:
        try:
            fit_and_index(self, survey, config)
        except _WorkRemains as remains:
            return remains
        except DamagedOutput as damage:
            return _WorkRemains(self._stages[damage.output.stage], 1)
        return None

    @contextlib.contextmanager
    def in_background(self, chain: Callable[[], Any]) -> Iterator[Callable[[], Any]]:
        yield chain

    def call(self, stage: Stage, calls: Sequence[Call]) -> NoReturn:
        raise _WorkRemains(stage, len(calls))

    def _remaining(self, tasks: Sequence[Task], addresses: Sequence[Sequence[Address]]) -> list[Assignment]:
        self._stages |= {stage.name: stage for of_task in addresses for stage, _ in of_task}
        if assignments := super()._remaining(tasks, addresses):
            raise _WorkRemains(assignments[0].stages[0], len(assignments), len(assignments) / len(tasks))
        return []


def plan(store: Store, survey: Survey, config: Config, workers: int | None) -> Plan:
    """Say what a run would reuse, and estimate the rest.

    An output's address depends on its inputs' content, so reuse past the first missing stage cannot be known.
    """
    progress, workers = Progress(), workers or default_workers()
    remains = _Rehearsal(store, progress).first_missing(survey, config)
    to_compute = {remains.stage.name: remains.tasks} if remains else {}
    stages: list[PlannedStage] = [
        {"name": row["name"], "reuse": row["reused"], "compute": to_compute.get(row["name"], 0)}
        for row in progress.snapshot()["stages"]
    ]
    steps, memory = _steps_from(remains, survey, config, workers) if remains else ([], 0)
    return {
        "images": len(survey.listing.files),
        "ignored": len(survey.listing.ignored),
        "labels": survey.labelling.scheme,
        "classes": survey.class_count,
        "variants": len(config.variants),
        "workers": workers,
        "stages": stages,
        "steps": steps,
        "estimate": {
            "seconds": round(sum(step["seconds"] for step in steps), 1),
            "bytes": sum(step["bytes"] for step in steps),
            "memory_per_worker": round(memory),
        },
    }


def _steps_from(remains: _WorkRemains, survey: Survey, config: Config, workers: int) -> tuple[list[PlannedStep], float]:
    """Return the steps that are left to do, and the memory that a worker needs."""
    with threadpool_limits(1):
        costs = estimate(Workload.of(survey), config)
    steps: list[PlannedStep] = []
    for step in list(Step)[list(Step).index(remains.stage.step) :]:
        fraction = remains.fraction if step == remains.stage.name else 1  # where the stage is the whole step
        stages = [stage for stage in costs.core_seconds if stage.step == step]
        seconds = fraction * sum(costs.core_seconds[stage] for stage in stages) / workers
        stored = fraction * sum(costs.bytes[stage] for stage in stages)
        steps.append({"name": step.value, "seconds": round(seconds, 1), "bytes": round(stored)})
    return steps, costs.worker_memory
