"""A task is a function and its arguments. Together they are the address of its output."""

import os
import pickle
import resource
import socket
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bovwdist.errors import InputError
from bovwdist.store import Store, files
from bovwdist.store.filesystems import overlapped
from bovwdist.store.layout import MARKER
from bovwdist.store.outputs import Output, Result, fingerprint

if TYPE_CHECKING:
    from distributed import Client, Future


@dataclass(frozen=True)
class Stage:
    name: str
    version: int  # raise it whenever the same inputs would give another output
    unit: str = "tasks"
    kept_by_update: tuple[int, ...] = ()  # earlier versions, whose outputs belong with the models of their time


class Task:
    """`function(*arguments)` returns a `Result`.

    With `parts`, `function(*arguments, parts)` returns one `Result` for each. Every part has its own address,
    and only those that are missing are computed, so one pass over the images can feed many encoders.
    `wanted` is a mask of the task's images. It gives the size, and an earlier output with a gap there will not serve.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        parts: Sequence[Any] | None = None,
        wanted: np.ndarray | None = None,
        size: int = 1,
    ) -> None:
        self.function, self.arguments, self.parts, self._wanted = function, arguments, parts, wanted
        self.size = size if wanted is None else int(np.count_nonzero(wanted))

    def is_served_by(self, output: Output) -> bool:
        return self._wanted is None or not self._wanted[list(output.gaps)].any()

    def keys(self, stage: Stage, version: int | None = None) -> list[str]:
        shared = fingerprint([stage.name, version or stage.version, self.function.__name__, self.arguments])
        return [shared] if self.parts is None else [fingerprint([shared, part]) for part in self.parts]


class Call:
    """A function and its arguments, in a form that Dask does not search for futures and nested tasks."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, size: int = 1) -> None:
        self.function, self.arguments, self.size = function, arguments, size

    def __call__(self, *leading: Any) -> Any:
        return self.function(*leading, *self.arguments)


def unique_names(prefix: str, count: int) -> list[str]:
    """Dask keys. Reuse is the store's job, so no two are ever alike."""
    return [f"{prefix}-{uuid.uuid4().hex}" for _ in range(count)]


def submit(client: "Client", prefix: str, calls: Sequence[Callable[[], Any]]) -> list["Future"]:
    """Calls travel as bytes. Otherwise Dask pickles each several times over, to hash it and to pass it on."""
    import dask
    from distributed.protocol.pickle import dumps

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):  # they hold no bulk data
        return client.map(_call_pickled, list(map(dumps, calls)), key=unique_names(prefix, len(calls)), pure=False)


def _call_pickled(call: bytes) -> Any:
    return pickle.loads(call)()


class Job:
    """What is sent to a worker: the parts of a task that remain to be done."""

    def __init__(self, store: Store, run: str, stage: Stage, task: Task, missing: dict[str, int]) -> None:
        self.store, self.stage, self.function, self.arguments = store, stage.name, task.function, task.arguments
        self.run, self.keys, self.size = run, list(missing), task.size
        self.parts = None if task.parts is None else [task.parts[index] for index in missing.values()]

    def __call__(self) -> list[Output]:
        if files.is_local(self.store.root) and not files.exists(f"{self.store.root}/{MARKER}"):
            raise InputError(
                f"a worker on {socket.gethostname()} cannot see {self.store.root}; "
                "the store must be on a shared file system or in object storage"
            )
        started = time.time()
        results: Sequence[Result] = (
            [self.function(*self.arguments)] if self.parts is None else self.function(*self.arguments, self.parts)
        )
        cost = {
            "started": round(started, 3),
            "seconds": round((time.time() - started) / len(results), 4),
            "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            * (1 if sys.platform == "darwin" else 1024),
            "worker": f"{socket.gethostname()}:{os.getpid()}",
            "run": self.run,
        }
        by_key = dict(zip(self.keys, results, strict=True))
        return overlapped(self.store.root, lambda key: self.store.save(self.stage, key, by_key[key], cost), by_key)
