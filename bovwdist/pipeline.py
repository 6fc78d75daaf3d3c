"""A run, from a config to the stages that it needs; and an update, which keeps the model and repeats the rest."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from bovwdist.cluster.connect import Placement
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.progress import Progress
from bovwdist.config import Config
from bovwdist.errors import InputError
from bovwdist.features import plugins
from bovwdist.stages import notes
from bovwdist.stages.collection import Collection, inspect, report_images
from bovwdist.stages.descriptors import Describers
from bovwdist.stages.index import build_index, fit_projection, project
from bovwdist.stages.retrieval import score_retrieval
from bovwdist.stages.saved import Catalogue, Fitted, save_run
from bovwdist.stages.scan import Location, Survey, scan, survey
from bovwdist.stages.selection import refit, select
from bovwdist.stages.trials import Trial, encode_all, prepare_trials
from bovwdist.stages.vectors import ENCODE
from bovwdist.store import Store
from bovwdist.store.manifest import Manifest
from bovwdist.store.runs import Summary
from bovwdist.text import counted

_INHERITED = ("config", "results", "retrieval", "classes", "confusion", "nested", "convergence")


def prepare(images: Iterable[Location], config: Config, labels: Location | None, progress: Progress) -> Survey:
    """Raise every mistake that can be found before work starts."""
    for channel in (channel for variant in config.variants for channel in variant.channels.values()):
        if plugins.is_plugin(channel.features):
            plugins.extractor_for(channel.features)
    return survey(images, labels, config.variants[0].limits, progress)


def run(store: Store, found: Survey, config: Config, placement: Placement, progress: Progress) -> None:
    first = config.variants[0]
    progress.update(command="run", config={"name": config.name, "paper": first.paper, "tables": config.tables})
    with _session(store, found, placement, progress) as engine:
        save_run(engine, *engine.repairing(lambda: fit_and_index(engine, found, config)))


def fit_and_index(engine: Engine, found: Survey, config: Config) -> tuple[Fitted, Catalogue]:
    limits, note = config.variants[0].limits, engine.progress.note
    collection = inspect(engine, scan(engine, found, limits), limits)
    classifies = _class_count(collection.labels) > 1
    variants = config.variants if classifies else config.variants[:1]
    feasible = _feasible(engine, prepare_trials(engine, collection, variants, classifies), config)
    saved = feasible[0]
    _report(engine, collection, saved)
    if trials := [trial for trial in feasible if _can_train(trial)]:
        for text in (*notes.on_labels(collection), *sorted(notes.on_split(collection, trials))):
            note(text)
        if (saved := select(engine, config, trials)).data is not feasible[0].data:
            _report(engine, collection, saved)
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
    index = build_index(engine, vectors, projection, classifier, variant.search, variant.seed)
    fitted = Fitted(variant, saved.data.vocabularies, classifier, projection)
    return fitted, Catalogue(collection, vectors, index, saved.assessment, found.sources, found.labels)


def _class_count(labels: np.ndarray) -> int:
    return len(np.unique(labels[labels >= 0]))


def _can_train(trial: Trial) -> bool:
    data = trial.data
    return _class_count(data.labels[data.usable]) > 1 and bool((data.usable & data.partition.trainable).any())


def _report(engine: Engine, collection: Collection, trial: Trial) -> None:
    report_images(engine, collection, trial.data.vectors.described, *trial.data.vectors.channels)


def _feasible(engine: Engine, trials: Sequence[Trial], config: Config) -> list[Trial]:
    """In a sweep, a vocabulary too large for the data is skipped. If nothing is left, it is the error."""
    errors = {trial.index: trial.data.too_few for trial in trials if trial.data.too_few}
    if not (feasible := [trial for trial in trials if trial.index not in errors]):
        raise errors[0]
    for error in errors.values():
        engine.progress.note(f"Skipped in the sweep: {error}.")
    engine.progress.update(skipped=[{"settings": config.choices[i], "reason": str(e)} for i, e in errors.items()])
    return feasible


def update(
    store: Store,
    found: Survey,
    base: Summary,
    fitted: Fitted,
    before: Catalogue,
    placement: Placement,
    progress: Progress,
) -> None:
    progress.update(command="update", model_run=base.get("model_run", base["run"]))
    progress.update(**{name: base[name] for name in _INHERITED if name in base})
    with _session(store, found, placement, progress) as engine:
        save_run(engine, fitted, engine.repairing(lambda: _update(engine, found, fitted, before)))


def _update(engine: Engine, found: Survey, fitted: Fitted, before: Catalogue) -> Catalogue:
    assert fitted.projection
    variant = fitted.variant
    collection = inspect(engine, scan(engine, found, variant.limits), variant.limits)
    [vectors] = encode_all(engine, collection, Describers(engine, collection), [(variant, fitted.vocabularies)])
    report_images(engine, collection, vectors.described, *vectors.channels)
    if not vectors.described.any():
        raise InputError("no features were found in any of the images")
    index = build_index(
        engine, vectors, fitted.projection, fitted.classifier, variant.search, variant.seed, before.index.quantizer
    )
    changes = _changes(before.collection.manifest, collection.manifest)
    engine.progress.update(changes=changes | {"extracted": engine.progress.computed(ENCODE)})
    if fitted.classifier and (unknown := set(collection.manifest.classes) - set(fitted.classifier.classes)):
        engine.progress.note(f"The model does not know {counted(len(unknown), 'class', 'classes')}; `run` refits it.")
    return Catalogue(collection, vectors, index, None, found.sources, found.labels)


def _changes(before: Manifest, after: Manifest) -> dict[str, int]:
    old, new = ({path: m.ids[row].tobytes() for row, path in enumerate(m.paths) if path} for m in (before, after))
    gone, come = ([own[path] for path in own.keys() - other.keys()] for own, other in ((old, new), (new, old)))
    renamed = (Counter(gone) & Counter(come)).total()
    changed = sum(old[path] != new[path] for path in old.keys() & new.keys())
    return {"added": len(come) - renamed, "changed": changed, "renamed": renamed, "removed": len(gone) - renamed}


@contextlib.contextmanager
def _session(store: Store, found: Survey, placement: Placement, progress: Progress) -> Iterator[Engine]:
    labelling = found.labelling
    progress.update(store=store.root, sources=found.sources, labels=labelling.scheme)
    classes = counted(len(set(labelling.labels) - {""}), "class", "classes")
    for text in (f"Labels: {labelling.scheme} ({classes}).", *labelling.notes):
        progress.note(text)
    store.create()
    engine = Engine(store, placement, progress)
    # The driver's few sums must not depend on its number of cores either.
    with threadpool_limits(1), progress.published(store, engine.look_at_workers), engine:
        yield engine
