"""A task is a function and its arguments. Together they are the address of its output."""

import enum
import os
import pickle
import resource
import socket
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bovwdist.errors import InputError
from bovwdist.launch import this_process
from bovwdist.storage import files
from bovwdist.storage.filesystems import overlapped
from bovwdist.store import Store
from bovwdist.store.layout import MARKER
from bovwdist.store.outputs import Output, Result, fingerprint

PERCENT = "%"
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Step(enum.StrEnum):
    """The groups of stages that `plan` estimates, in the order of a run."""

    READ = enum.auto()
    VOCABULARY = enum.auto()
    ENCODE = enum.auto()
    CLASSIFY = enum.auto()
    INDEX = enum.auto()


@dataclass(frozen=True)
class Stage:
    name: str
    version: int  # raise it whenever the same inputs would give another output
    step: Step
    unit: str = PERCENT  # of its progress; a count suits only a stage whose extent is known when it starts
    is_scratch: bool = False  # its outputs are made only beside others, and go when the work is done


class Address(NamedTuple):
    stage: Stage
    key: str


class Task:
    """`function(*arguments)` returns a `Result`.

    With `parts`, `function(*arguments, parts)` returns one `Result` for each. Every part has its own address,
    and only those that are missing are computed, so one pass over the images can feed many encoders. `part_stages`
    gives each part's stage, if some are not of the one that runs the task.
    `wanted` is a mask of the task's images. It gives the size, and an earlier output with a gap there will not serve.
    Nor will one that `accepts` turns down.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        parts: Sequence[Any] | None = None,
        part_stages: Sequence[Stage] | None = None,
        wanted: np.ndarray | None = None,
        accepts: Callable[[Output], bool] = lambda output: True,
        size: int = 1,
    ) -> None:
        self.function, self.arguments = function, arguments
        self.parts, self._part_stages = parts, part_stages
        self.wanted, self._accepts = wanted, accepts
        self.size = size if wanted is None else int(np.count_nonzero(wanted))

    def is_served_by(self, earlier: Output) -> bool:
        return covers(earlier, self.wanted) and self._accepts(earlier)

    def addresses(self, stage: Stage) -> list[Address]:
        """Return the address of each part's output."""
        call = fingerprint([self.function.__name__, self.arguments])
        parts = [None] if self.parts is None else self.parts
        stages = self._part_stages or [stage] * len(parts)
        return [
            Address(stage, fingerprint([stage.name, stage.version, call, part]))
            for stage, part in zip(stages, parts, strict=True)
        ]


def covers(output: Output, wanted: np.ndarray | None) -> bool:
    """Whether it has no gap at any image of the mask."""
    return wanted is None or not wanted[list(output.gaps)].any()


class Call:
    """A function and its arguments, in a form that Dask does not search for futures and nested tasks."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, size: int = 1) -> None:
        self.function, self.arguments, self.size = function, arguments, size

    def __call__(self, *leading: Any) -> Any:
        return self.function(*leading, *self.arguments)


def call_pickled(call: bytes) -> Any:
    return pickle.loads(call)()


class Assignment:
    """What is sent to a worker: the parts of a task that remain to be done. Calling it computes and saves them."""

    def __init__(self, store: Store, run: str, task: Task, missing: dict[Address, int]) -> None:
        """Take from a task the parts that are `missing`, which gives the index of each by its address."""
        self.store, self.run = store, run
        self.function, self.arguments, self.size = task.function, task.arguments, task.size
        self.addresses = list(missing)
        self.parts = None if task.parts is None else [task.parts[index] for index in missing.values()]

    @property
    def stages(self) -> list[Stage]:
        return list(dict.fromkeys(address.stage for address in self.addresses))

    def __call__(self) -> list[Output]:
        if files.is_local(self.store.root) and not files.exists(f"{self.store.root}/{MARKER}"):
            raise InputError(
                f"a worker on {socket.gethostname()} cannot see {self.store.root}; "
                "the store must be on a shared file system or in object storage"
            )
        started = time.time()
        results = dict(zip(self.addresses, self._compute(), strict=True))
        cost = {
            "started": round(started, 3),
            "seconds": round((time.time() - started) / len(results), 4),
            "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT,
            "worker": f"{socket.gethostname()}:{os.getpid()}",
            "worker_name": this_process.worker_name,
            "run": self.run,
        }

        def save(address: Address) -> Output:
            return self.store.save(address.stage.name, address.key, results[address], cost)

        return overlapped(self.store.root, save, results)

    def _compute(self) -> Sequence[Result]:
        if self.parts is None:
            return [self.function(*self.arguments)]
        return self.function(*self.arguments, self.parts)
