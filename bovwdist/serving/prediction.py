"""Labelling files, folders and archives: in this process if they are few, and on the workers if not."""

from collections.abc import Sequence

from bovwdist.artifacts.model import FittedModel
from bovwdist.artifacts.status import Status
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Call, Stage, Step
from bovwdist.inputs.listing import list_each
from bovwdist.serving.queries import Prediction, predict_files, unlabelled
from bovwdist.stages.listing import listing_progress
from bovwdist.store.columns import File
from bovwdist.text import natural_key

PREDICT = Stage("predict", 1, Step.CLASSIFY, "images")
_IN_PROCESS_IMAGES = 200  # fewer are done before a cluster would have started
_IMAGES_PER_CALL = 64


def predict_sources(engine: Engine, sources: Sequence[str], model: FittedModel) -> list[Prediction]:
    """The rows of each source in turn. An image that is given twice is labelled once, and gets two rows."""
    with listing_progress(engine.progress) as on_found:
        listings = list_each(sources, model.variant.limits, on_found)
    distinct = {file.path: file for listing in listings.values() for file in listing.files}
    in_reading_order = sorted(distinct.values(), key=lambda file: (file.archive, file.offset))
    by_path = {prediction["path"]: prediction for prediction in _predict_all(engine, in_reading_order, model)}

    predictions = []
    for source in sources:
        listing = listings[source]
        rows = [by_path[file.path].copy() for file in listing.files]
        rows += [unlabelled(path, Status.FAILED, reason) for path, reason in listing.failed.items()]
        if source in listing.ignored:
            rows.append(unlabelled(source, Status.FAILED, listing.ignored[source]))
        predictions += sorted(rows, key=lambda row: natural_key(row["path"] or ""))
    return predictions


def _predict_all(engine: Engine, files: Sequence[File], model: FittedModel) -> list[Prediction]:
    batches = [files[start : start + _IMAGES_PER_CALL] for start in range(0, len(files), _IMAGES_PER_CALL)]
    calls = [Call(predict_files, batch, model, size=len(batch)) for batch in batches]
    if engine.placement.is_default and len(files) <= _IN_PROCESS_IMAGES:
        results = [call() for call in calls]
    else:
        with engine:
            results = engine.call(PREDICT, calls)
    return [prediction for batch in results for prediction in batch]
