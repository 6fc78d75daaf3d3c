"""Runs the tasks whose outputs the store lacks, and reuses all others."""

import contextvars
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from bovwdist.engine.dispatch import Dispatcher
from bovwdist.engine.progress import Progress
from bovwdist.engine.tasks import Assignment, Call, Stage, Task, covers
from bovwdist.errors import Damage
from bovwdist.inputs.archives import DamagedCopy
from bovwdist.launch.connect import Placement
from bovwdist.storage.filesystems import overlapped
from bovwdist.store import Store, arrays, runs
from bovwdist.store.outputs import DamagedOutput, Output, Result, fingerprint

Key = TypeVar("Key")
Value = TypeVar("Value")
Other = TypeVar("Other")
_REPAIRS_PER_OUTPUT = 3
_LARGE_STAGE = 32  # tasks


class Owner(NamedTuple):
    """`clean` keeps an engine's outputs for as long as it keeps this run."""

    run: str
    purpose: str = "run"  # or that of a later command on it


class Engine:
    """What a stage hands its tasks to. Leaving it stops the cluster, which starts only when there is work."""

    def __init__(self, store: Store, placement: Placement, progress: Progress, owner: Owner | None = None) -> None:
        self.store, self.placement, self.progress = store, placement, progress
        self.dispatcher = Dispatcher(placement, progress)
        self._owner = owner or Owner(progress.run)
        self._outputs: dict[str, Output] = {}  # by key, all that this run has made or reused
        self._bookkeeping = threading.Lock()
        self._inherited: list[Output] = []
        self._has_unrecorded_reuse = False
        self._stages_in_store: list[str] | None = None  # when the work began

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self.dispatcher.__exit__(*details)

    def run(self, stage: Stage, tasks: Iterable[Task]) -> list[Output]:
        """Each task's output."""
        return [output for [output] in self.run_parts(stage, tasks)]

    def run_keyed(self, stage: Stage, tasks: Mapping[Key, Task]) -> dict[Key, Output]:
        return dict(zip(tasks, self.run(stage, tasks.values()), strict=True))

    def run_parts(self, stage: Stage, tasks: Iterable[Task]) -> list[list[Output]]:
        """For each task, an output for each of its parts."""
        with self.progress.timing(stage):
            with self._bookkeeping:
                keys, assignments = self._remaining(stage, list(tasks))
            for index, outputs in self.dispatcher.as_completed(stage.name, assignments):
                self._accept(stage, assignments[index], outputs)
        return [[self._outputs[key] for key in task_keys] for task_keys in keys]

    def run_on_driver(self, stage: Stage, task: Task) -> Output:
        """Run a task in the driver's process. For small tasks, and those that submit others."""
        with self.progress.timing(stage):
            with self._bookkeeping:
                [[key]], assignments = self._remaining(stage, [task])
            for assignment in assignments:
                self._accept(stage, assignment, assignment())
        return self._outputs[key]

    def save(self, stage: Stage, result: Result) -> Output:
        """Store what the driver has made itself, addressed by its content."""

        def kept(digest: str) -> Result:
            return result

        digests = {name: arrays.digest_of(array) for name, array in result.arrays.items()}
        return self.run_on_driver(stage, Task(kept, fingerprint([digests, result.info])))

    def call(self, stage: Stage, calls: Sequence[Call]) -> list[Any]:
        """Work that leaves no receipt: its small results come back to the driver."""
        results = {}
        with self.progress.timing(stage):
            self.progress.expect(stage, sum(call.size for call in calls))
            for index, result in self.dispatcher.as_completed(stage.name, calls):
                results[index] = result
                self.progress.count_computed(stage, calls[index].size)
        return [results[index] for index in range(len(calls))]

    def side_by_side(self, first: Callable[[], Value], second: Callable[[], Other]) -> tuple[Value, Other]:
        """Run two chains of stages at once, so that a lone task in one leaves no worker idle. They share no task."""
        outcome: Future[Other] = Future()

        def run_second() -> None:
            try:
                outcome.set_result(second())
            except BaseException as error:
                outcome.set_exception(error)

        # A pool's thread would hold up Ctrl-C.
        thread = threading.Thread(target=contextvars.copy_context().run, args=[run_second], daemon=True)
        thread.start()
        try:
            return first(), outcome.result()
        except Exception:
            thread.join()  # the run may start over
            raise

    def adopt(
        self, stage: Stage, earlier: Sequence[Mapping[int, Output]], wanted: Mapping[int, np.ndarray]
    ) -> list[dict[int, Output]]:
        """An earlier run's outputs, for the shards where all still have their receipts and cover the `wanted` images.

        `earlier` has each part's outputs by shard, and so does the result. They are not looked up by their tasks' keys,
        which may change from one release to the next.
        """
        keys = {shard: [part[shard].key for part in earlier] for shard in wanted if shard in earlier[0]}
        adopted: list[dict[int, Output]] = [{} for _ in earlier]
        with self.progress.timing(stage):
            stored = self.store.receipts(stage.name, [key for shard_keys in keys.values() for key in shard_keys])
            for shard, shard_keys in keys.items():
                if all(key in stored and covers(stored[key], wanted[shard]) for key in shard_keys):
                    for part, key in zip(adopted, shard_keys, strict=True):
                        part[shard] = stored[key]
                    self._reuse([stored[key] for key in shard_keys])
                    self.progress.count_reused(stage, int(wanted[shard].sum()))
        return adopted

    def inherit(self, outputs: Iterable[Output]) -> None:
        """Rely on another run's outputs, even if that run is removed."""
        self._inherited += outputs
        self._record_use()

    def complete(self, work: Callable[[], Value]) -> Value:
        """Run `work`, and record what it used. If some of that is damaged or gone, start over and reuse the rest."""
        repairs = Counter[str]()
        while True:
            self._stages_in_store = None
            try:
                result = work()
            except (DamagedOutput, DamagedCopy) as damage:
                name = self._discard(damage)
                repairs[name] += 1
                if repairs[name] > _REPAIRS_PER_OUTPUT:
                    raise
                continue
            self._record_use()
            if not (gone := self._without_receipt()):
                return result
            repairs.update(gone)
            if max(repairs.values()) > _REPAIRS_PER_OUTPUT:
                raise Damage(f"receipts keep vanishing from {self.store.root}")
            self._outputs = {key: output for key, output in self._outputs.items() if key not in gone}

    def _remaining(self, stage: Stage, tasks: Sequence[Task]) -> tuple[list[list[str]], list[Assignment]]:
        """Each task's keys, and the work that is left once the store has been asked."""
        keys = [task.keys(stage) for task in tasks]
        stored = self._stored(stage, list({key for task_keys in keys for key in task_keys if key not in self._outputs}))
        assignments, claimed = [], set[str]()
        for task, task_keys in zip(tasks, keys, strict=True):
            parts = {key: part for part, key in enumerate(task_keys) if key not in self._outputs and key not in claimed}
            claimed.update(parts)
            self._reuse([stored[key] for key in parts if key in stored and covers(stored[key], task.wanted)])
            if missing := {key: part for key, part in parts.items() if key not in self._outputs}:
                assignments.append(Assignment(self.store, self._owner.run, stage, task, missing))
                self.progress.expect(stage, task.size)
            elif parts:
                self.progress.count_reused(stage, task.size)
        if assignments and self._has_unrecorded_reuse:  # a receipt names the run that made it, not those that reuse it
            self._record_use()
        return keys, assignments

    def _stored(self, stage: Stage, keys: Sequence[str]) -> dict[str, Output]:
        """A new store is not asked for one receipt after another. Large stages are, as another run may be at them."""
        if self._stages_in_store is None:
            self._stages_in_store = self.store.stages()
        is_new = stage.name not in self._stages_in_store and len(keys) < _LARGE_STAGE
        return {} if is_new else self.store.receipts(stage.name, keys)

    def _reuse(self, outputs: Sequence[Output]) -> None:
        self._outputs |= {output.key: output for output in outputs}
        self._has_unrecorded_reuse |= bool(outputs)

    def _accept(self, stage: Stage, assignment: Assignment, outputs: Sequence[Output]) -> None:
        with self._bookkeeping:
            self._outputs |= {output.key: output for output in outputs}
        self.progress.count_computed(stage, assignment.size, outputs)

    def _record_use(self) -> None:
        runs.record_use(self.store, *self._owner, [*self._inherited, *self._outputs.values()])
        self._has_unrecorded_reuse = False

    def _discard(self, damage: DamagedOutput | DamagedCopy) -> str:
        """Returns the name of what was damaged."""
        if isinstance(damage, DamagedCopy):
            damage.discard(self.store)
            self.progress.note("The store's copy of an archive was found damaged, and was made again.")
            return damage.url
        self.store.revoke(damage.output)
        self._outputs.pop(damage.output.key, None)
        self.progress.note(f"Damaged output of the stage {damage.output.stage} was found and computed again.")
        return damage.output.key

    def _without_receipt(self) -> set[str]:
        """The keys of outputs that `verify` has revoked since they were met, or that `clean` took while we stalled."""
        stages = {output.stage for output in self._outputs.values()}
        return set(self._outputs).difference(*overlapped(self.store.root, self.store.receipt_keys, stages))
