"""A run: from images to a model, its scores and a search index."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.classifier import Trial
from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.model import Catalogue, FittedModel
from bovwdist.artifacts.split import Representation
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.variant import Config, Variant
from bovwdist.artifacts.vectors import Encoded
from bovwdist.engine.executor import Engine
from bovwdist.engine.progress import Progress
from bovwdist.inputs.survey import LabelRequest, Location, Survey
from bovwdist.launch.connect import Placement
from bovwdist.pipeline import changes, notes
from bovwdist.pipeline.session import Outcome, execute
from bovwdist.stages.encoding import encode
from bovwdist.stages.extraction import extract
from bovwdist.stages.index import build_index, fit_projection, project
from bovwdist.stages.inspection import inspect, report_images
from bovwdist.stages.listing import survey_images
from bovwdist.stages.retrieval import score_retrieval
from bovwdist.stages.sampling import draw_samples
from bovwdist.stages.scan import remember, scan
from bovwdist.stages.selection import Selection, refit, select
from bovwdist.stages.splitting import Setup, split_images
from bovwdist.stages.vocabulary import Vocabularies, fit_vocabularies
from bovwdist.store import Store, current
from bovwdist.store.outputs import Output
from bovwdist.store.summary import ConfigSummary, Findings, RetrievalRow, SkippedVariant


def prepare(images: Iterable[Location], config: Config, labels: LabelRequest, progress: Progress) -> Survey:
    """Raise every mistake that can be found before work starts."""
    for variant in config.variants:
        variant.require_usable()
    return survey_images(images, labels, config.limits, progress)


def run(store: Store, survey: Survey, config: Config, placement: Placement, progress: Progress) -> None:
    changes.require_sources_visible(store, survey)
    described: ConfigSummary = {"name": config.name, "paper": config.variants[0].paper, "tables": config.tables}
    progress.describe({"command": "run", "config": described})
    work = partial(fit_and_index, survey=survey, config=config)
    execute(Engine(store, placement, progress), survey, work, promote=partial(current.make_current, store))


def fit_and_index(engine: Engine, survey: Survey, config: Config) -> Outcome:
    """Every stage of a run, in order."""
    manifest = scan(engine, survey, config.limits)
    remember(engine.store, manifest)
    collection = inspect(engine, manifest, config.limits)

    has_classes = len(np.unique(collection.labels[collection.labels >= 0])) > 1
    variants = config.variants if has_classes else config.variants[:1]
    setups = split_images(engine, collection, variants, evaluate=has_classes)
    descriptors = extract(engine, collection.shards(), variants)
    samples = draw_samples(engine, collection, descriptors, setups)
    vocabularies = fit_vocabularies(engine, samples)
    trials, skipped = _feasible(
        engine, config, vocabularies, encode(engine, collection, descriptors, vocabularies.fitted)
    )

    report_images(engine, trials[0].data.vectors.statuses)
    trainable = [trial for trial in trials if trial.data.can_train]
    for text in notes.on_trials(collection, config, trainable):
        engine.progress.note(text)
    selection = select(engine, config, trainable) if trainable else None
    saved = selection.saved if selection else trials[0]
    variant, vectors = config.variants[saved.variant_index], saved.data.vectors
    report_images(engine, vectors.statuses)

    classifier, search = engine.side_by_side(
        lambda: refit(engine, selection) if selection else None,
        lambda: _prepare_search(engine, collection, vectors, variant, selection),
    )
    model = FittedModel(variant, saved.data.vocabularies, classifier, search.projection)
    index = build_index(engine, collection, vectors, search.projected, model)

    findings: Findings = {"retrieval": search.scores}
    if skipped:
        findings["skipped"] = skipped
    if selection:
        findings |= selection.findings
        findings["copies"] = notes.copies_in(collection, saved.data.split.originals)
    details = selection.details if selection else None
    catalogue = Catalogue(collection, vectors, index, details, survey.sources, survey.request, survey.labelling.rules)
    return Outcome(model, catalogue, findings)


class _Search(NamedTuple):
    projection: Output
    projected: PerShard
    scores: list[RetrievalRow]


def _prepare_search(
    engine: Engine, collection: Collection, vectors: Encoded, variant: Variant, selection: Selection | None
) -> _Search:
    projection = fit_projection(engine, vectors, variant.search, variant.seed)
    projected = project(engine, vectors, projection)
    modes = list(variant.search_modes.values())
    scores = score_retrieval(engine, collection, selection, projected, modes) if selection else []
    return _Search(projection, projected, scores)


def _feasible(
    engine: Engine, config: Config, vocabularies: Vocabularies, representations: Mapping[Setup, Representation]
) -> tuple[list[Trial], list[SkippedVariant]]:
    """A variant whose vocabulary is too large for the images is skipped. If none is left, that is the error."""
    errors = {index: error for setup, error in vocabularies.too_large.items() for index in setup.variant_indices}
    trials = [
        Trial(index, config.variants[index].classifier, data, per_class=config.variants[index].accuracy == "per-class")
        for setup, data in representations.items()
        for index in setup.variant_indices
        if index not in errors
    ]
    if not trials:
        raise errors[0]
    skipped: list[SkippedVariant] = []
    for index, error in sorted(errors.items()):
        engine.progress.note(f"Skipped in the sweep: {error}.")
        skipped.append({"settings": config.choices[index], "reason": str(error)})
    return sorted(trials, key=lambda trial: trial.variant_index), skipped
