"""A run: from images to a model, its scores and a search index."""

from collections.abc import Iterable
from functools import partial

from bovwdist.artifacts.classifier import Trial
from bovwdist.artifacts.inverted_file import InvertedFile
from bovwdist.artifacts.model import Catalogue, FittedModel
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.variant import Config, Variant
from bovwdist.artifacts.vectors import Encoded
from bovwdist.engine.executor import Engine
from bovwdist.engine.progress import Progress
from bovwdist.inputs.survey import LabelRequest, Location, Survey
from bovwdist.launch.connect import Placement
from bovwdist.pipeline import changes, notes
from bovwdist.pipeline.description import Described, describe_images
from bovwdist.pipeline.session import Outcome, execute
from bovwdist.stages.compilation import compile_kernels
from bovwdist.stages.index import build_index, fit_projection, project
from bovwdist.stages.inspection import report_images
from bovwdist.stages.inverted_file import build_postings, fit_word_tree
from bovwdist.stages.listing import survey_images
from bovwdist.stages.retrieval import score_retrieval
from bovwdist.stages.scan import remember, scan
from bovwdist.stages.selection import calibrated, select
from bovwdist.store import Store, current
from bovwdist.store.outputs import Output
from bovwdist.store.summary import ConfigSummary, Findings, SkippedVariant


def prepare(images: Iterable[Location], config: Config, labels: LabelRequest, progress: Progress) -> Survey:
    """Raise every mistake that can be found before work starts."""
    for variant in config.variants:
        variant.require_usable()
    return survey_images(images, labels, config.limits, progress)


def run(store: Store, survey: Survey, config: Config, placement: Placement, progress: Progress) -> None:
    changes.require_sources_visible(store, survey)
    described: ConfigSummary = {"name": config.name, "paper": config.variants[0].paper, "tables": config.tables}
    progress.describe({"command": "run", "config": described})

    def work(engine: Engine) -> Outcome:
        compile_kernels(engine, config.variants)
        return fit_and_index(engine, survey, config)

    execute(Engine(store, placement, progress), survey, work, promote=partial(current.make_current, store))


def fit_and_index(engine: Engine, survey: Survey, config: Config) -> Outcome:
    """Every stage of a run, in order."""
    manifest = scan(engine, survey, config.limits)
    remember(engine.store, manifest)
    described = describe_images(engine, manifest, config)
    collection = described.collection
    trials, skipped = _feasible(engine, config, described)

    report_images(engine, trials[0].data.vectors.statuses)
    trainable = [trial for trial in trials if trial.data.can_train]
    for text in notes.on_trials(collection, config, trainable):
        engine.progress.note(text)

    is_sweep = len({trial.variant_index for trial in trainable}) > 1
    selection = select(engine, config, trainable) if is_sweep else None
    saved = selection.saved if selection else (trainable or trials)[0]
    variant, vectors = config.variants[saved.variant_index], saved.data.vectors
    report_images(engine, vectors.statuses)

    with (
        engine.in_background(lambda: saved.classifier.fit(engine, saved) if trainable else None) as refitting,
        engine.in_background(lambda: _projected(engine, vectors, variant)) as projecting,
        engine.in_background(lambda: _inverted(engine, described, variant)) as inverting,
    ):
        if trainable and not is_sweep:  # a lone variant is sure to be saved, so nothing has waited for its scores
            selection = select(engine, config, trainable)
        projection, projected = projecting()
        word_tree, postings = inverting()
        inverted_file = InvertedFile.of(word_tree, postings, manifest) if word_tree else None
        retrieval = (
            score_retrieval(engine, collection, selection, variant, projected, inverted_file) if selection else []
        )
        fit = refitting()

    classifier = calibrated(selection, fit) if selection and fit else None
    model = FittedModel(variant, saved.data.vocabularies, classifier, projection, word_tree)
    index = build_index(engine, collection, vectors, projected, postings, model)

    findings: Findings = {"retrieval": retrieval}
    if skipped:
        findings["skipped"] = skipped
    if selection:
        findings |= selection.findings
        findings["copies"] = notes.copies_in(collection, saved.data.split.originals)
    details = selection.details if selection else None
    catalogue = Catalogue(collection, vectors, index, details, survey.sources, survey.request, survey.labelling.rules)
    return Outcome(model, catalogue, findings)


def _projected(engine: Engine, vectors: Encoded, variant: Variant) -> tuple[Output, PerShard]:
    projection = fit_projection(engine, vectors, variant.search, variant.seed)
    return projection, project(engine, vectors, projection)


def _inverted(engine: Engine, described: Described, variant: Variant) -> tuple[Output | None, PerShard]:
    """The words and the postings of object search, if the variant has that."""
    if not variant.object_search:
        return None, {}
    tree = fit_word_tree(engine, described.collection, described.descriptors, variant)
    return tree, build_postings(engine, described.collection, described.descriptors, variant, tree)


def _feasible(engine: Engine, config: Config, described: Described) -> tuple[list[Trial], list[SkippedVariant]]:
    """A variant whose vocabulary is too large for the images is skipped. If none is left, that is the error."""
    errors = {index: error for setup, error in described.too_large.items() for index in setup.variant_indices}
    trials = [
        Trial(index, config.variants[index].classifier, data, per_class=config.variants[index].accuracy == "per-class")
        for setup, data in described.representations.items()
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
