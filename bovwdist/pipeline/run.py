"""A run: from images to a model, its scores and a search index."""

from collections.abc import Iterable
from functools import partial

from bovwdist.artifacts.classifier import Trial
from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.model import FittedModel
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.variant import Config, Variant
from bovwdist.engine.executor import Engine
from bovwdist.engine.progress import Progress
from bovwdist.inputs.survey import LabelRequest, Location, Survey
from bovwdist.launch.connect import Placement
from bovwdist.pipeline import changes, forecast
from bovwdist.pipeline.borrowing import Lender, describe_with_borrowed_words
from bovwdist.pipeline.description import Described, describe_images
from bovwdist.pipeline.session import Outcome, execute
from bovwdist.pipeline.training import Searchable, train
from bovwdist.stages.compilation import compile_kernels
from bovwdist.stages.holdout import record_seen
from bovwdist.stages.index import fit_projection, fit_smoothing, project
from bovwdist.stages.inverted_file import build_postings, fit_word_tree
from bovwdist.stages.listing import survey_images
from bovwdist.stages.scan import remember, scan
from bovwdist.store import Store, current
from bovwdist.store.outputs import Output
from bovwdist.store.summary import ConfigSummary, SkippedVariant


def prepare(images: Iterable[Location], config: Config, labels: LabelRequest, progress: Progress) -> Survey:
    """Raise every mistake that can be found before work starts."""
    for variant in config.variants:
        variant.require_usable()
    return survey_images(images, labels, config.limits, progress)


def run(
    store: Store, survey: Survey, config: Config, lender: Lender | None, placement: Placement, progress: Progress
) -> None:
    """Fit, score and index a collection. With a `lender`, its vocabularies are used and none is fitted."""
    changes.require_sources_visible(store, survey)
    described: ConfigSummary = {"name": config.name, "paper": config.variants[0].paper, "tables": config.tables}
    progress.describe({"command": "run", "config": described})
    if lender:
        progress.describe({"vocabulary_run": lender.run})

    def work(engine: Engine) -> Outcome:
        compile_kernels(engine, config.variants)
        forecast.time_on_a_worker(engine, survey, config)
        return fit_and_index(engine, survey, config, lender)

    engine = Engine(store, placement, progress)
    forecast.foresee_run(engine, survey, config, fits_words=lender is None)
    execute(engine, survey, work, promote=partial(current.make_current, store))


def fit_and_index(engine: Engine, survey: Survey, config: Config, lender: Lender | None = None) -> Outcome:
    """Scan and describe the images, then train, score and index the best variant."""
    manifest = scan(engine, survey, config.limits)
    remember(engine.store, manifest)
    engine.progress.describe({"digests": manifest.digests})
    if lender:
        described = describe_with_borrowed_words(engine, manifest, config, lender)
    else:
        described = describe_images(engine, manifest, config)
    trials, skipped = _feasible(engine, config, described)
    make_searchable = partial(_searchable, engine, config, described)
    outcome = train(engine, survey, config, described.collection, trials, make_searchable, Holdout.none())
    if skipped:
        outcome.findings["skipped"] = skipped
    return outcome


def _searchable(engine: Engine, config: Config, described: Described, trial: Trial) -> Searchable:
    variant, data = config.variants[trial.variant_index], trial.data
    with (
        engine.in_background(lambda: _inverted(engine, described, variant)) as inverting,
        engine.in_background(lambda: record_seen(engine, data.seen)) as recording,
    ):
        projection = fit_projection(engine, data.vectors, variant.search, variant.seed)
        smoothing = fit_smoothing(engine, data.vectors, projection, variant.search, variant.seed)
        projected = project(engine, data.vectors, projection, smoothing)
        word_tree, postings = inverting()
        seen = recording()
    files = {
        name: described.descriptors.files[channel.features.as_stored()]
        for name, channel in variant.channels.items()
        if channel.features.needs_files
    }
    model = FittedModel(variant, data.vocabularies, None, projection, word_tree, seen, files, smoothing)
    return Searchable(model, projected, postings)


def _inverted(engine: Engine, described: Described, variant: Variant) -> tuple[Output | None, PerShard]:
    """Return the words and the postings of object search, if the variant has that."""
    if not variant.object_search:
        return None, {}
    tree = fit_word_tree(engine, described.collection, described.descriptors, variant)
    return tree, build_postings(engine, described.collection, described.descriptors, variant, tree)


def _feasible(engine: Engine, config: Config, described: Described) -> tuple[list[Trial], list[SkippedVariant]]:
    """Return the trials that can run, and the variants that are skipped.

    A variant is skipped if its vocabulary is too large for the images. If none is left, that is the error.
    """
    errors = {index: error for setup, error in described.too_large.items() for index in setup.variant_indices}
    trials = [
        Trial(index, config.variants[index].classifier, data, config.variants[index].is_per_class)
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
