"""A finished run, opened: what each part of `Model` builds on."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TypeVar

from threadpoolctl import threadpool_limits

from bovwdist.arguments import Image, checked_image, images_in, locations_in
from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.model import Catalogue
from bovwdist.engine.executor import Engine, Owner
from bovwdist.engine.progress import Progress
from bovwdist.engine.read_only import ReadOnlyEngine
from bovwdist.errors import InputError
from bovwdist.inputs.contents import read_named
from bovwdist.inputs.decoding.pixels import Content
from bovwdist.launch.connect import Placement
from bovwdist.pipeline.saved import read_catalogue, read_holdout, read_model
from bovwdist.serving.prediction import Answer, Work, answer_sources
from bovwdist.storage import files
from bovwdist.store import Store, migration
from bovwdist.store.outputs import DamagedOutput
from bovwdist.store.summary import RunSummary

Value = TypeVar("Value")


class FinishedRun:
    def __init__(self, store: Store, summary: RunSummary, plugins: Iterable[str] = (), is_named: bool = False) -> None:
        self.store, self.summary, self.run = store, summary, summary["run"]
        self._plugins = list(plugins)
        self._is_named = is_named  # the user chose this very run, by its id
        self.fitted = read_model(store, self.run, self._plugins)

    @property
    def classes(self) -> list[str]:
        """The classes that the classifier knows."""
        return self.fitted.classifier.classes if self.fitted.classifier else []

    @cached_property
    def catalogue(self) -> Catalogue:
        """The run's images, their vectors and their index. An exported model has none."""
        return read_catalogue(self.store, self.summary, self.fitted.variant)

    @cached_property
    def holdout(self) -> Holdout:
        """Each image's side of the split, and its held-out prediction."""
        with self._revoking_damage():
            return read_holdout(self.store, self.summary, self.fitted.variant, self.catalogue)

    def content_of(self, image: Image) -> Content:
        """Return an image in memory as it is, or else the bytes of the file that it names."""
        if isinstance(image, Content):
            return image
        return read_named(files.absolute(checked_image(image)), self.fitted.variant.limits)

    def _answers(
        self, images: Image | Iterable[Image], work: Work[Answer], where: Placement, progress: Progress | None
    ) -> list[tuple[str, Answer]]:
        """Return each image's name for a message, and what the work makes of it."""
        self.fitted.variant.require_usable()
        given = images_in(images)
        with self._revoking_damage():
            if all(isinstance(image, Content) for image in given):
                answers = work([None] * len(given), given, self.fitted)
                return [(f"image {index}", answer) for index, answer in enumerate(answers)]
            if any(isinstance(image, Content) for image in given):
                raise InputError("give either paths, or images in memory, not a mix")
            with ReadOnlyEngine(self.store, where, progress or Progress()) as engine:
                return answer_sources(engine, locations_in(given), self.fitted, work)

    def _compute(
        self, purpose: str, work: Callable[[Engine], Value], where: Placement, progress: Progress | None
    ) -> Value:
        """Work on a finished run, whose outputs are kept for as long as that run is."""
        migration.make_writable(self.store)
        engine = Engine(self.store, where, progress or Progress(), Owner(self.run, purpose))
        with threadpool_limits(1), engine:
            return engine.complete(lambda: work(engine))

    def _guarded(self, rows: Iterator[Value]) -> Iterator[Value]:
        with self._revoking_damage():
            yield from rows

    @contextlib.contextmanager
    def _revoking_damage(self) -> Iterator[None]:
        """Revoke any output that is found damaged within this context, so that the next run computes it again."""
        try:
            yield
        except DamagedOutput as damage:
            with contextlib.suppress(OSError):  # a reader may have no right to write
                self.store.revoke(damage.output)
            raise
