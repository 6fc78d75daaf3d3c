"""An update: a new run that keeps a model, and the choices that were made with it, and takes in what has changed."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bovwdist import pipeline
from bovwdist.cluster.connect import Placement
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.progress import Progress, Promotion
from bovwdist.errors import BovwWarning, InputError, OutOfReach
from bovwdist.stages import changes, scan
from bovwdist.stages.collection import inspect, report_images
from bovwdist.stages.descriptors import Describers
from bovwdist.stages.index import build_index
from bovwdist.stages.resurvey import resurvey
from bovwdist.stages.saved import Catalogue, Fitted
from bovwdist.stages.scan import LabelRequest, Survey
from bovwdist.stages.trials import encode_all
from bovwdist.stages.vectors import ENCODE
from bovwdist.store import Store, current, files, runs
from bovwdist.store.records import DamagedRecord
from bovwdist.store.runs import Summary
from bovwdist.store.sources import NoImages
from bovwdist.text import counted

_INHERITED = ("config", "results", "headline", "retrieval", "classes", "confusion", "nested", "convergence")


@dataclass(frozen=True)
class Request:
    sources: list[str]  # in the place of the present ones
    added: list[str]  # beside them
    labels: LabelRequest
    force: bool


@dataclass(frozen=True)
class Base:
    """The run that an update builds on."""

    summary: Summary
    fitted: Fitted
    catalogue: Catalogue


def update(
    store: Store,
    chosen: Summary,
    is_named: bool,
    load: Callable[[Summary], Base],
    request: Request,
    where: Placement,
    progress: Progress,
) -> None:
    """Build on the run `chosen`, or on a later update of its model. Only a named run takes another model's place."""
    attempt = partial(_attempt, store, request, where, progress)
    if is_named:
        progress.update(named_run=chosen["run"])
        became_current = attempt(load(chosen), _replacing_whichever_is_current(store))
    elif runs.model_run_of(latest := current.answering(store, None)) != runs.model_run_of(chosen):
        became_current = attempt(load(chosen), lambda run: False)
    else:
        while not (became_current := attempt(load(latest), partial(current.succeed, store, latest["run"]))):
            latest = current.answering(store, None)
            progress.start_over()
            progress.note(f"Run {latest['run']} finished while this update was working, so it was built on that one.")
    if not became_current:
        caveat = f"The update {progress.run} has not become current, since run {current.current_run(store)} is newer."
        warnings.warn(f"{caveat} Update the store again to build on that one.", BovwWarning, stacklevel=3)


def _replacing_whichever_is_current(store: Store) -> Promotion:
    try:
        return partial(current.succeed, store, current.current_run(store))
    except DamagedRecord:  # naming a run is the way to mend that
        return partial(current.make_current, store)


def _attempt(
    store: Store, request: Request, where: Placement, progress: Progress, base: Base, promote: Promotion
) -> bool:
    """Whether the new run has become current."""
    fitted, before = base.fitted, base.catalogue
    found = _survey(base, request, progress)
    model_run = runs.model_run_of(base.summary)
    progress.update(command="update", model_run=model_run)
    progress.update(**{name: base.summary[name] for name in _INHERITED if name in base.summary})
    if base.summary["results"]:
        progress.note(f"The scores are those of run {model_run}, which fitted the model. An update is not scored.")
    with pipeline.session(store, found, where, progress, promote) as engine:
        engine.inherit([*fitted.outputs, before.collection.manifest.output, *filter(None, [before.index.quantizer])])
        catalogue = engine.complete(lambda: _take_in(engine, found, fitted, before, request.force))
        fitted.write(store, progress.run)
        catalogue.write(store, progress.run)
    return progress.is_promoted


def _take_in(engine: Engine, found: Survey, fitted: Fitted, before: Catalogue, force: bool) -> Catalogue:
    assert fitted.projection
    variant, earlier, quantizer = fitted.variant, before.collection.manifest, before.index.quantizer
    manifest = scan.scan(engine, found, variant.limits, earlier)
    changed = changes.between(earlier, manifest)
    if not force:
        changes.require_deliberate(changed, manifest, found, before.sources)
    scan.remember(engine.store, manifest)

    collection = inspect(engine, manifest, variant.limits)
    [vectors] = encode_all(engine, collection, Describers(engine, collection), [(variant, fitted.vocabularies)])
    report_images(engine, vectors.statuses)
    if not vectors.described.any():
        raise InputError("no features were found in any of the images")
    index = build_index(engine, collection, vectors, fitted.projection, fitted.classifier, variant, quantizer)
    engine.progress.update(changes=changed.counts() | {"extracted": engine.progress.computed(ENCODE)})
    if fitted.classifier and (unknown := set(manifest.classes) - set(fitted.classifier.classes)):
        engine.progress.note(f"The model does not know {counted(len(unknown), 'class', 'classes')}; `run` refits it.")
    return Catalogue(collection, vectors, index, None, found.sources, found.request, found.labelling.rules)


def _survey(base: Base, request: Request, progress: Progress) -> Survey:
    before = base.catalogue
    sources = list(dict.fromkeys([*(request.sources or before.sources), *request.added]))
    sources = [files.recordable(source) for source in sources]
    try:
        return resurvey(before, base.summary["labels"], sources, request.labels, progress)
    except NoImages as error:
        if request.sources or request.added:
            raise
        raise OutOfReach(f"{error}. {before.if_moved}") from None
