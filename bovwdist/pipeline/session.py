"""The life of a run or an update in the store, from its first heartbeat to its result."""

from collections.abc import Callable
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from bovwdist.artifacts.headline import headline_row
from bovwdist.artifacts.model import Catalogue, FittedModel
from bovwdist.engine.executor import Engine
from bovwdist.engine.heartbeat import Heartbeat
from bovwdist.engine.progress import Progress
from bovwdist.inputs.labels.label_table import LabelTable
from bovwdist.inputs.survey import Survey, identity_of
from bovwdist.pipeline.saved import write_catalogue, write_model
from bovwdist.store import Store, migration, runs
from bovwdist.store.summary import Findings
from bovwdist.text import counted, examples

Promotion = Callable[[str], bool]  # tries to make a finished run the current one


class Outcome(NamedTuple):
    model: FittedModel
    catalogue: Catalogue
    findings: Findings


def execute(engine: Engine, survey: Survey, work: Callable[[Engine], Outcome], promote: Promotion) -> bool:
    """Do the work and save its outcome. Returns whether the run has become current."""
    store, progress = engine.store, engine.progress
    _describe(progress, store, survey)
    migration.make_writable(store)
    with Heartbeat(store, progress, engine.dispatcher.look_at_workers) as heartbeat:
        # The driver's few sums must not depend on its number of cores either.
        with threadpool_limits(1), engine:
            outcome = engine.complete(lambda: work(engine))
            write_model(store, progress.run, outcome.model)
            write_catalogue(store, progress.run, outcome.catalogue)
        progress.end_forecast()
        result = progress.snapshot() | {**outcome.findings, "state": "finished"}
        result["headline"] = headline_row(result)
        runs.write_result(store, result)
        is_current = promote(progress.run)
        heartbeat.end_with(result)
    return is_current


def _describe(progress: Progress, store: Store, survey: Survey) -> None:
    labelling = survey.labelling
    progress.describe({"store": store.root, "sources": survey.sources, "labels": labelling.scheme})
    if isinstance(survey.scheme, LabelTable):
        progress.describe({"label_table": identity_of(survey.scheme.data)})
    progress.note(f"Labels: {labelling.scheme} ({counted(survey.class_count, 'class', 'classes')}).")
    for text in (*labelling.notes, *survey.listing.notes):
        progress.note(text)
    if empty := survey.empty_sources:
        progress.note(f"No images were found in {examples(empty)}.")
