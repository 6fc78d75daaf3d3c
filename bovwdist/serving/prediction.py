"""Putting files, folders and archives through a model: in this process if they are few, and on the workers if not."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from bovwdist.artifacts.model import FittedModel
from bovwdist.batches import batched
from bovwdist.engine.read_only import ReadOnlyEngine
from bovwdist.engine.tasks import Call, Stage, Step
from bovwdist.errors import UnreadableFile
from bovwdist.inputs.contents import read_all
from bovwdist.inputs.listing import list_each
from bovwdist.serving.queries import Given
from bovwdist.stages.listing import listing_progress
from bovwdist.store.columns import File, in_reading_order
from bovwdist.text import natural_key

Answer = TypeVar("Answer")
Work = Callable[[Sequence[str | None], Iterable[Given], FittedModel], list[Answer]]  # given paths and their contents
PREDICT = Stage("predict", 1, Step.CLASSIFY, "images")
_IMAGES_PER_CALL = 64


def answer_sources(
    engine: ReadOnlyEngine, sources: Sequence[str], model: FittedModel, work: Work[Answer]
) -> list[tuple[str, Answer]]:
    """Answer for the images of each source in turn.

    An image that is given twice is worked on once, and gets two answers.
    """
    with listing_progress(engine.progress) as on_found:
        listings = list_each(sources, model.variant.limits, on_found)
    by_path = answer_files(engine, [file for listing in listings.values() for file in listing.files], model, work)

    answers = []
    for source in sources:
        listing = listings[source]
        failed = listing.failed | {path: reason for path, reason in listing.ignored.items() if path == source}
        rows = [(file.path, copy.copy(by_path[file.path])) for file in listing.files]
        rows += zip(failed, work(list(failed), map(UnreadableFile, failed.values()), model), strict=True)
        answers += sorted(rows, key=lambda row: natural_key(row[0]))
    return answers


def answer_files(
    engine: ReadOnlyEngine, files: Sequence[File], model: FittedModel, work: Work[Answer]
) -> dict[str, Answer]:
    """Apply `work` to the files in batches, and return each file's answer by its path."""
    files = in_reading_order({file.path: file for file in files}.values())
    batches = batched(files, _IMAGES_PER_CALL)
    calls = [Call(_read_and_answer, batch, model, work, size=len(batch)) for batch in batches]
    engine.fit_to(len(files))
    answers = (answer for batch in engine.call(PREDICT, calls) for answer in batch)
    return {file.path: answer for file, answer in zip(files, answers, strict=True)}


def _read_and_answer(files: Sequence[File], model: FittedModel, work: Work[Answer]) -> list[Answer]:
    return work([file.path for file in files], read_all(files, model.variant.limits), model)
