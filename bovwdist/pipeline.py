"""A run, from a config to the stages that it needs."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from bovwdist.cluster.connect import Placement
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.progress import Progress, Promotion
from bovwdist.config import Config
from bovwdist.destinations import identity_of
from bovwdist.features import plugins
from bovwdist.images.label_table import LabelTable
from bovwdist.stages import changes, notes
from bovwdist.stages.collection import inspect, report_images
from bovwdist.stages.index import build_index, fit_projection, project
from bovwdist.stages.retrieval import score_retrieval
from bovwdist.stages.saved import Catalogue, Fitted
from bovwdist.stages.scan import LabelRequest, Location, Survey, remember, scan, survey
from bovwdist.stages.selection import refit, select
from bovwdist.stages.trials import Trial, prepare_trials
from bovwdist.store import Store, current, migration
from bovwdist.text import counted, examples


def prepare(images: Iterable[Location], config: Config, labels: LabelRequest, progress: Progress) -> Survey:
    """Raise every mistake that can be found before work starts."""
    for channel in (channel for variant in config.variants for channel in variant.channels.values()):
        if plugins.is_plugin(channel.features):
            plugins.extractor_for(channel.features)
    return survey(images, labels, config.variants[0].limits, progress)


def run(store: Store, found: Survey, config: Config, placement: Placement, progress: Progress) -> None:
    first = config.variants[0]
    progress.update(command="run", config={"name": config.name, "paper": first.paper, "tables": config.tables})
    changes.require_sources_visible(store, found)
    with session(store, found, placement, progress, partial(current.make_current, store)) as engine:
        fitted, catalogue = engine.complete(lambda: fit_and_index(engine, found, config))
        fitted.write(store, progress.run)
        catalogue.write(store, progress.run)


def fit_and_index(engine: Engine, found: Survey, config: Config) -> tuple[Fitted, Catalogue]:
    limits, note = config.variants[0].limits, engine.progress.note
    manifest = scan(engine, found, limits)
    remember(engine.store, manifest)
    collection = inspect(engine, manifest, limits)
    classifies = _class_count(collection.labels) > 1
    variants = config.variants if classifies else config.variants[:1]
    feasible = _feasible(engine, prepare_trials(engine, collection, variants, classifies), config)
    saved = feasible[0]
    report_images(engine, saved.data.vectors.statuses)
    if trials := [trial for trial in feasible if _can_train(trial)]:
        engine.progress.update(copies=notes.copies_in(collection, saved.data.originals))
        for text in (*notes.on_labels(collection, saved.data.originals), *sorted(notes.on_split(collection, trials))):
            note(text)
        if (saved := select(engine, config, trials)).data is not feasible[0].data:
            report_images(engine, saved.data.vectors.statuses)
    else:
        cause = "Fewer than two classes have usable images" if collection.manifest.classes else "There are no labels"
        note(f"{cause}, so there is no classifier. Search works.")
        if len(config.variants) > 1:
            note("Nothing can compare the variants of the sweep, so the first is saved.")

    variant, vectors, classifier = saved.variant, saved.data.vectors, None
    projection = fit_projection(engine, vectors, variant.search, variant.seed)
    if trials:
        scores = score_retrieval(engine, collection, saved, project(engine, vectors, projection))
        engine.progress.update(retrieval=scores)
        classifier = refit(engine, saved)
    index = build_index(engine, collection, vectors, projection, classifier, variant)
    fitted = Fitted(variant, saved.data.vocabularies, classifier, projection)
    rules = found.labelling.rules
    return fitted, Catalogue(collection, vectors, index, saved.assessment, found.sources, found.request, rules)


def _class_count(labels: np.ndarray) -> int:
    return len(np.unique(labels[labels >= 0]))


def _can_train(trial: Trial) -> bool:
    data = trial.data
    return _class_count(data.labels[data.usable]) > 1 and bool((data.usable & data.partition.trainable).any())


def _feasible(engine: Engine, trials: Sequence[Trial], config: Config) -> list[Trial]:
    """In a sweep, a vocabulary too large for the data is skipped. If nothing is left, it is the error."""
    errors = {trial.index: trial.data.too_few for trial in trials if trial.data.too_few}
    if not (feasible := [trial for trial in trials if trial.index not in errors]):
        raise errors[0]
    for error in errors.values():
        engine.progress.note(f"Skipped in the sweep: {error}.")
    engine.progress.update(skipped=[{"settings": config.choices[i], "reason": str(e)} for i, e in errors.items()])
    return feasible


@contextlib.contextmanager
def session(
    store: Store, found: Survey, placement: Placement, progress: Progress, promote: Promotion
) -> Iterator[Engine]:
    """A run from its first heartbeat to its result, after which `promote` may make it current."""
    labelling = found.labelling
    progress.update(store=store.root, sources=found.sources, labels=labelling.scheme)
    if isinstance(table := found.scheme, LabelTable):
        progress.update(label_table=identity_of(table.data))
    classes = counted(len(set(labelling.labels) - {""}), "class", "classes")
    for text in (f"Labels: {labelling.scheme} ({classes}).", *labelling.notes, *found.listing.notes):
        progress.note(text)
    if empty := found.empty_sources:
        progress.note(f"No images were found in {examples(empty)}.")
    migration.make_writable(store)
    engine = Engine(store, placement, progress)
    # The driver's few sums must not depend on its number of cores either.
    with threadpool_limits(1), progress.published(store, engine.look_at_workers, promote), engine:
        yield engine
