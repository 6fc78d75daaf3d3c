"""An engine for commands that must not write to the store, since it may be read-only or an exported model."""

from collections.abc import Iterable, Sequence
from typing import Any

from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Call, Stage, Task
from bovwdist.store.outputs import HeldOutput, Output

_IN_PROCESS_IMAGES = 200  # fewer are done before a cluster would have started


class ReadOnlyEngine(Engine):
    """Reuses the outputs that the store has, and holds the others in memory."""

    _is_in_process = False

    def fit_to(self, image_count: int) -> None:
        """Do all further work in this process if it concerns few images, and the caller has asked for no workers."""
        self._is_in_process = self.placement.is_default and image_count <= _IN_PROCESS_IMAGES

    def call(self, stage: Stage, calls: Sequence[Call]) -> list[Any]:
        return [call() for call in calls] if self._is_in_process else super().call(stage, calls)

    def run(self, stage: Stage, tasks: Iterable[Task]) -> list[Output]:
        keyed = [(task.addresses(stage)[0].key, task) for task in tasks]
        stored = self.store.receipts(stage.name, [key for key, _ in keyed])
        missing = {key: task for key, task in keyed if key not in stored or not task.is_served_by(stored[key])}
        results = self.call(stage, [Call(task.function, *task.arguments, size=task.size) for task in missing.values()])
        stored |= zip(missing, map(HeldOutput.of, results), strict=True)
        return [stored[key] for key, _ in keyed]
