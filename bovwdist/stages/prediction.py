"""Labelling files, folders and archives: in this process if they are few, and on the workers if not."""

from collections.abc import Sequence
from typing import Any

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Call, Stage
from bovwdist.stages.queries import predict_files, prediction
from bovwdist.stages.saved import Fitted
from bovwdist.stages.scan import LIST, counter_of_files
from bovwdist.stages.status import Status
from bovwdist.store.sources import list_each
from bovwdist.text import natural_key

PREDICT = Stage("predict", 1, "images")
_IN_PROCESS_IMAGES = 200  # fewer are done before a cluster would have started
_IMAGES_PER_CALL = 64


def predict_sources(engine: Engine, sources: Sequence[str], fitted: Fitted) -> list[dict[str, Any]]:
    """The rows of each source in turn. An image that is given twice is labelled once, and gets two rows."""
    with engine.progress.timing(LIST):
        listings = list_each(sources, fitted.variant.limits, counter_of_files(engine.progress))
    distinct = {file.path: file for listing in listings.values() for file in listing.files}
    found = sorted(distinct.values(), key=lambda file: (file.archive, file.offset))
    batches = [found[start : start + _IMAGES_PER_CALL] for start in range(0, len(found), _IMAGES_PER_CALL)]
    calls = [Call(predict_files, batch, fitted, size=len(batch)) for batch in batches]
    if engine.placement.is_default and len(found) <= _IN_PROCESS_IMAGES:
        parts = [call() for call in calls]
    else:
        with engine:
            parts = engine.call(PREDICT, calls)

    by_path = {row["path"]: row for part in parts for row in part}
    rows = []
    for source in sources:
        listing = listings[source]
        own = [dict(by_path[file.path]) for file in listing.files]
        own += [prediction(path, Status.FAILED, reason) for path, reason in listing.failed.items()]
        own += [prediction(source, Status.FAILED, listing.ignored[source])] if source in listing.ignored else []
        rows += sorted(own, key=lambda row: natural_key(row["path"]))
    return rows
