"""Runs the tasks whose outputs the store lacks, and reuses all others."""

import contextlib
import contextvars
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from bovwdist.engine.dispatch import Dispatcher
from bovwdist.engine.progress import Progress
from bovwdist.engine.tasks import Address, Assignment, Call, Stage, Task, covers
from bovwdist.errors import Damage
from bovwdist.inputs.archives import DamagedCopy
from bovwdist.launch.connect import Placement
from bovwdist.storage.filesystems import overlapped
from bovwdist.store import Store, arrays, runs
from bovwdist.store.outputs import DamagedOutput, Output, Result, fingerprint

Key = TypeVar("Key")
Value = TypeVar("Value")
Execute = Callable[[Sequence[Assignment]], Iterable[tuple[int, list[Output]]]]  # gives each one's index as it ends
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
        self._under_way: dict[str, Future[None]] = {}  # by key, the end of the call that is computing it
        self._bookkeeping = threading.Lock()
        self._scratch: set[str] = set()  # keys
        self._inherited: list[Output] = []
        self._has_unrecorded_reuse = False
        self._stages_in_store: list[str] | None = None  # when the work began

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self.dispatcher.__exit__(*details)

    def run(self, stage: Stage, tasks: Iterable[Task]) -> list[Output]:
        """Return each task's output."""
        return [output for [output] in self.run_parts(stage, tasks)]

    def run_keyed(self, stage: Stage, tasks: Mapping[Key, Task]) -> dict[Key, Output]:
        return dict(zip(tasks, self.run(stage, tasks.values()), strict=True))

    def run_parts(self, stage: Stage, tasks: Iterable[Task]) -> list[list[Output]]:
        """Run tasks that have several parts, and return each task's outputs.

        Scratch parts that were not computed are left out.
        """
        return self._run(stage, list(tasks), partial(self.dispatcher.as_completed, stage.name))

    def run_on_driver(self, stage: Stage, task: Task) -> Output:
        """Run a task in the driver's process. For small tasks, and those that submit others."""
        [[output]] = self._run(stage, [task], lambda assignments: enumerate(work() for work in assignments))
        return output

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

    @contextlib.contextmanager
    def in_background(self, chain: Callable[[], Value]) -> Iterator[Callable[[], Value]]:
        """Run a chain of stages beside the block, so that a lone task in either leaves no worker idle.

        They may share tasks. The function that it gives waits for the chain's result.
        """
        outcome: Future[Value] = Future()

        def run_chain() -> None:
            try:
                outcome.set_result(chain())
            except BaseException as error:
                outcome.set_exception(error)

        # A pool's thread would hold up Ctrl-C.
        thread = threading.Thread(target=contextvars.copy_context().run, args=[run_chain], daemon=True)
        thread.start()
        try:
            yield outcome.result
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

    def store_had(self, stage: Stage) -> bool:
        """Whether the store held any of this stage's outputs when the work began."""
        if self._stages_in_store is None:
            self._stages_in_store = self.store.stages()
        return stage.name in self._stages_in_store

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
            self._remove_scratch()
            self._record_use()
            if not (gone := self._without_receipt()):
                return result
            repairs.update(gone)
            if max(repairs.values()) > _REPAIRS_PER_OUTPUT:
                raise Damage(f"receipts keep vanishing from {self.store.root}")
            self._outputs = {key: output for key, output in self._outputs.items() if key not in gone}

    def _run(self, stage: Stage, tasks: Sequence[Task], execute: Execute) -> list[list[Output]]:
        """Compute the tasks' missing outputs. An output that another chain is computing is waited for."""
        ended: Future[None] = Future()
        with contextlib.ExitStack() as timings:
            timings.enter_context(self.progress.timing(stage))
            addresses = [task.addresses(stage) for task in tasks]
            for other in {address.stage for of_task in addresses for address in of_task} - {stage}:
                timings.enter_context(self.progress.timing(other))
            keys = [key for of_task in addresses for _, key in of_task]
            with self._bookkeeping:
                awaited_calls = {self._under_way[key] for key in keys if key in self._under_way}
                assignments = self._remaining(tasks, addresses)
                claimed = [key for assignment in assignments for _, key in assignment.addresses]
                self._under_way |= dict.fromkeys(claimed, ended)
            try:
                for index, outputs in execute(assignments):
                    self._accept(assignments[index], outputs)
                ended.set_result(None)
            except BaseException as error:
                ended.set_exception(error)
                raise
            finally:
                with self._bookkeeping:
                    for key in claimed:
                        del self._under_way[key]
            for call in awaited_calls:
                call.result()
        return [
            [self._outputs[key] for stage, key in of_task if key in self._outputs or not stage.is_scratch]
            for of_task in addresses
        ]

    def _remaining(self, tasks: Sequence[Task], addresses: Sequence[Sequence[Address]]) -> list[Assignment]:
        """Return the work that is left once the store has been asked. Of tasks with one address, the first takes it."""
        first_takers: dict[Address, int] = {}
        keys_by_stage = defaultdict(list)
        for index, address in ((index, address) for index, of_task in enumerate(addresses) for address in of_task):
            if not (address in first_takers or address.key in self._outputs or address.key in self._under_way):
                first_takers[address] = index
                keys_by_stage[address.stage].append(address.key)
        stored: dict[str, Output] = {}
        for stage, keys in keys_by_stage.items():
            stored |= self._stored(stage, keys)

        assignments = []
        for index, (task, of_task) in enumerate(zip(tasks, addresses, strict=True)):
            taken = {address: part for part, address in enumerate(of_task) if first_takers.get(address) == index}
            self._reuse([stored[key] for _, key in taken if key in stored and task.is_served_by(stored[key])])
            missing = {address: part for address, part in taken.items() if address.key not in self._outputs}
            if all(address.stage.is_scratch for address in missing):
                missing = {}
            self._scratch |= {key for stage, key in taken if stage.is_scratch}
            for stage in dict.fromkeys(address.stage for address in taken):
                if any(address.stage == stage for address in missing):
                    self.progress.expect(stage, task.size)
                else:
                    self.progress.count_reused(stage, task.size)
            if missing:
                assignments.append(Assignment(self.store, self._owner.run, task, missing))
        if assignments and self._has_unrecorded_reuse:  # a receipt names the run that made it, not those that reuse it
            self._record_use()
        return assignments

    def _stored(self, stage: Stage, keys: Sequence[str]) -> dict[str, Output]:
        """Return the outputs that the store already has.

        A small stage that is new to the store is not looked up. A concurrent run may have begun a large one.
        """
        is_new = not self.store_had(stage) and len(keys) < _LARGE_STAGE
        return {} if is_new else self.store.receipts(stage.name, keys)

    def _reuse(self, outputs: Sequence[Output]) -> None:
        self._outputs |= {output.key: output for output in outputs}
        self._has_unrecorded_reuse |= bool(outputs)

    def _accept(self, assignment: Assignment, outputs: Sequence[Output]) -> None:
        with self._bookkeeping:
            self._outputs |= {output.key: output for output in outputs}
        first, *others = assignment.stages
        self.progress.count_computed(first, assignment.size, outputs)
        for stage in others:
            self.progress.count_computed(stage, assignment.size)

    def _remove_scratch(self) -> None:
        outputs = [self._outputs.pop(key) for key in self._scratch & self._outputs.keys()]
        overlapped(self.store.root, self.store.remove_output, outputs)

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
        """Return the keys of outputs that have lost their receipts.

        `verify` may have revoked them since they were met, or `clean` may have taken them while the driver stalled.
        """
        stages = {output.stage for output in self._outputs.values()}
        return set(self._outputs).difference(*overlapped(self.store.root, self.store.receipt_keys, stages))
