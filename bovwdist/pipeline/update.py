"""An update: a new run that keeps a model, or its vocabularies, with their choices, and takes in what has changed."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.model import Catalogue, FittedModel
from bovwdist.artifacts.status import joined_shards
from bovwdist.artifacts.vectors import Encoded
from bovwdist.engine.executor import Engine
from bovwdist.engine.progress import Progress
from bovwdist.errors import BovwWarning, InputError, OutOfReach
from bovwdist.inputs.listing import NoImages
from bovwdist.inputs.survey import LabelRequest, Survey
from bovwdist.launch.connect import Placement
from bovwdist.pipeline import changes, forecast
from bovwdist.pipeline.refit import refit
from bovwdist.pipeline.resurvey import resurvey
from bovwdist.pipeline.saved import read_catalogue, read_holdout, read_model, read_seen
from bovwdist.pipeline.session import Outcome, Promotion, execute
from bovwdist.pipeline.training import Searchable
from bovwdist.stages.encoding import ENCODE, adopt_vectors, encode
from bovwdist.stages.extraction import extract
from bovwdist.stages.holdout import record_seen
from bovwdist.stages.index import build_index, project
from bovwdist.stages.inspection import adopt_previews, inspect, report_images
from bovwdist.stages.inverted_file import adopt_postings, build_postings
from bovwdist.stages.scan import remember, scan
from bovwdist.storage import files
from bovwdist.store import Store, current, runs
from bovwdist.store.records import DamagedRecord
from bovwdist.store.summary import Findings, RunSummary
from bovwdist.text import counted

_INHERITED_FINDINGS = (
    "results",
    "retrieval",
    "classes",
    "confusion",
    "coverage",
    "nested",
    "convergence",
    "related",
    "unknown",
)


@dataclass(frozen=True)
class UpdateRequest:
    sources: list[str]  # in the place of the present ones
    added: list[str]  # beside them
    labels: LabelRequest
    force: bool
    refit: bool
    plugins: Sequence[str]  # that the model may import


@dataclass(frozen=True)
class _Base:
    """The run that an update builds on."""

    summary: RunSummary
    model: FittedModel
    catalogue: Catalogue


def update(
    store: Store, chosen: RunSummary, is_named: bool, request: UpdateRequest, placement: Placement, progress: Progress
) -> None:
    """Build on the run `chosen`, or on a later update of its model. Only a named run takes another model's place."""
    attempt = partial(_attempt, store, request, placement, progress)
    if is_named:
        progress.describe({"named_run": chosen["run"]})
        became_current = attempt(chosen, _replacing_whichever_is_current(store))
    elif runs.model_run_of(latest := current.answering(store, None)) != runs.model_run_of(chosen):
        became_current = attempt(chosen, lambda run: False)
    else:
        while not (became_current := attempt(latest, partial(current.succeed, store, latest["run"]))):
            latest = current.answering(store, None)
            progress.start_over()
            progress.note(f"Run {latest['run']} finished while this update was working, so it was built on that one.")
    if not became_current:
        caveat = f"The update {progress.run} has not become current, since run {current.current_run(store)} is newer."
        warnings.warn(f"{caveat} Update the store again to build on that one.", BovwWarning, stacklevel=3)


def _take_in(engine: Engine, survey: Survey, base: _Base, request: UpdateRequest) -> Outcome:
    """Run every stage of an update, in order. What the base run has for a shard is kept, whichever release made it."""
    model, before, variant = base.model, base.catalogue, base.model.variant
    assert model.projection
    engine.inherit(
        [*model.outputs, before.collection.manifest.output, *filter(None, [before.index.quantizer, before.holdout])]
    )

    manifest = scan(engine, survey, variant.limits, before.collection.manifest)
    changed = changes.between(before.collection.manifest, manifest)
    if not request.force:
        changes.require_deliberate(changed, manifest, survey, before.sources)
    remember(engine.store, manifest)
    engine.progress.describe({"digests": manifest.digests})
    collection = adopt_previews(engine, manifest, before.collection)
    kept = adopt_vectors(engine, collection, before.vectors)
    postings = adopt_postings(engine, collection, before.index.postings) if model.word_tree else {}
    encoded_shards = kept[0].keys()
    done = encoded_shards & postings.keys() if model.word_tree else encoded_shards
    undone = sorted(collection.shards().keys() - done)
    collection, descriptors = extract(engine, collection, undone, [variant], model.files_by_extractor)
    new_shards = [index for index in collection.shards() if index not in encoded_shards]
    collection, [added] = encode(engine, collection, new_shards, descriptors, [(variant, model.vocabularies)])
    collection = inspect(engine, collection)

    channels = [joined_shards(old, new) for old, new in zip(kept, added, strict=True)]
    vectors = Encoded.of(collection, channels, variant.channel_scales)
    report_images(engine, vectors.statuses)
    if not vectors.described.any():
        raise InputError("no features were found in any of the images")

    # A shard that is kept may have been encoded again since, under the same key, to fill a gap.
    unchanged = {
        shard: output
        for shard, output in before.index.shards.items()
        if shard in encoded_shards
        and all(
            now[shard].digest == then[shard].digest for now, then in zip(kept, before.vectors.channels, strict=True)
        )
    }
    projected = project(engine, vectors, model.projection, model.smoothing, unchanged)
    if model.word_tree:
        postings = joined_shards(postings, build_postings(engine, collection, descriptors, variant, model.word_tree))
    searchable = Searchable(model, projected, postings, before.index.quantizer)

    finish = _with_new_classifier if request.refit else _with_same_classifier
    outcome = finish(engine, survey, collection, vectors, searchable, base)
    outcome.findings["changes"] = changed.counts() | {"extracted": engine.progress.computed(ENCODE)}
    return outcome


def _with_same_classifier(
    engine: Engine, survey: Survey, collection: Collection, vectors: Encoded, searchable: Searchable, base: _Base
) -> Outcome:
    model, projected, postings, quantizer = searchable
    index = build_index(engine, collection, vectors, projected, postings, model, quantizer)
    if model.classifier and (unknown := set(collection.manifest.classes) - set(model.classifier.classes)):
        classes = counted(len(unknown), "class", "classes")
        engine.progress.note(f"The model does not know {classes}; `update --refit` trains it again.")
    findings = cast(Findings, {key: value for key, value in base.summary.items() if key in _INHERITED_FINDINGS})
    holdout, rules = base.catalogue.holdout, survey.labelling.rules
    catalogue = Catalogue(collection, vectors, index, None, holdout, survey.sources, survey.request, rules)
    return Outcome(model, catalogue, findings)


def _with_new_classifier(
    engine: Engine, survey: Survey, collection: Collection, vectors: Encoded, searchable: Searchable, base: _Base
) -> Outcome:
    earlier = read_holdout(engine.store, base.summary, base.model.variant, base.catalogue)
    seen = read_seen(engine.store, base.summary, base.model)
    assert seen is not None
    searchable = searchable._replace(model=replace(base.model, seen=base.model.seen or record_seen(engine, seen)))
    outcome = refit(engine, survey, collection, vectors, searchable, base.summary, earlier, seen)
    outcome.findings["convergence"] = base.summary["convergence"]
    return outcome


def _attempt(
    store: Store, request: UpdateRequest, placement: Placement, progress: Progress, on: RunSummary, promote: Promotion
) -> bool:
    """Whether the new run has become current."""
    model = read_model(store, on["run"], request.plugins)
    model.variant.require_usable()
    base = _Base(on, model, read_catalogue(store, on, model.variant))
    survey = _survey(base, request, progress)

    model_run = runs.model_run_of(on)
    if request.refit:
        vocabulary_run = on.get("vocabulary_run", model_run)
        progress.describe({"command": "refit", "config": on["config"], "vocabulary_run": vocabulary_run})
    else:
        progress.describe({"command": "update", "config": on["config"], "model_run": model_run})
        if on["results"]:
            progress.note(f"The scores are those of run {model_run}, which fitted the model. An update is not scored.")
    work = partial(_take_in, survey=survey, base=base, request=request)
    engine = Engine(store, placement, progress)
    forecast.foresee_update(engine, survey, model.variant, request.refit)
    return execute(engine, survey, work, promote)


def _replacing_whichever_is_current(store: Store) -> Promotion:
    try:
        return partial(current.succeed, store, current.current_run(store))
    except DamagedRecord:  # naming a run is the way to mend that
        return partial(current.make_current, store)


def _survey(base: _Base, request: UpdateRequest, progress: Progress) -> Survey:
    before = base.catalogue
    sources = [
        files.recordable(source) for source in dict.fromkeys([*(request.sources or before.sources), *request.added])
    ]
    try:
        return resurvey(before, base.summary["labels"], sources, request.labels, progress)
    except NoImages as error:
        if request.sources or request.added:
            raise
        raise OutOfReach(f"{error}. {before.if_moved}") from None
