"""An update: a new run that keeps a model, and the choices that were made with it, and takes in what has changed."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

from bovwdist import pipeline
from bovwdist.cluster.connect import Placement
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.progress import Progress
from bovwdist.errors import BovwWarning, InputError
from bovwdist.stages import changes, scan
from bovwdist.stages.collection import inspect, report_images
from bovwdist.stages.descriptors import Describers
from bovwdist.stages.index import build_index
from bovwdist.stages.resurvey import resurvey
from bovwdist.stages.saved import Catalogue, Fitted
from bovwdist.stages.scan import Survey
from bovwdist.stages.trials import encode_all
from bovwdist.stages.vectors import ENCODE
from bovwdist.store import Store, current, runs
from bovwdist.store.records import DamagedRecord
from bovwdist.store.runs import Summary
from bovwdist.store.sources import NoImages
from bovwdist.text import counted

_INHERITED = ("config", "results", "retrieval", "classes", "confusion", "nested", "convergence")


@dataclass(frozen=True)
class Request:
    sources: list[str]  # in the place of the present ones
    added: list[str]  # beside them
    labels: str | None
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

    def attempt(summary: Summary, on_result: Callable[[], object]) -> None:
        _attempt(store, load(summary), request, where, progress, on_result)

    def succeeds(summary: Summary, predecessor: str | None) -> bool:
        outcomes = []
        attempt(summary, lambda: outcomes.append(current.succeed(store, predecessor, progress.run)))
        return outcomes[0]

    if is_named:
        try:
            answering = current.current_run(store)
        except DamagedRecord:  # naming a run is the way to mend that
            return attempt(chosen, lambda: current.make_current(store, progress.run))
        if succeeds(chosen, answering):
            return
    elif runs.model_run_of(latest := current.answering(store, None)) == runs.model_run_of(chosen):
        while not succeeds(latest, latest["run"]):  # another run has finished first, and must not be undone
            latest = current.answering(store, None)
            progress.start_over()
            progress.note(f"Run {latest['run']} finished while this update was working, so it was built on that one.")
        return
    else:
        attempt(chosen, lambda: None)
    caveat = f"The update {progress.run} has not become current, since run {current.current_run(store)} is more recent."
    warnings.warn(f"{caveat} Update the store again to build on that one.", BovwWarning, stacklevel=3)


def _attempt(
    store: Store, base: Base, request: Request, where: Placement, progress: Progress, on_result: Callable[[], object]
) -> None:
    fitted, before = base.fitted, base.catalogue
    found = _survey(store, before, request, progress)
    model_run = runs.model_run_of(base.summary)
    progress.update(command="update", model_run=model_run)
    progress.update(**{name: base.summary[name] for name in _INHERITED if name in base.summary})
    if base.summary["results"]:
        progress.note(f"The scores are those of run {model_run}, which fitted the model. An update is not scored.")
    with pipeline.session(store, found, where, progress, on_result) as engine:
        engine.inherit([*fitted.outputs, before.collection.manifest.output, *filter(None, [before.index.quantizer])])
        catalogue = engine.complete(lambda: _take_in(engine, found, fitted, before, request.force))
        fitted.write(store, progress.run)
        catalogue.write(store, progress.run)


def _take_in(engine: Engine, found: Survey, fitted: Fitted, before: Catalogue, force: bool) -> Catalogue:
    assert fitted.projection
    variant, earlier = fitted.variant, before.collection.manifest
    manifest = scan.scan(engine, found, variant.limits, earlier)
    changed = changes.between(earlier, manifest)
    if not force:
        changes.require_deliberate(changed, manifest, found)
    scan.remember(engine.store, manifest)

    collection = inspect(engine, manifest, variant.limits)
    [vectors] = encode_all(engine, collection, Describers(engine, collection), [(variant, fitted.vocabularies)])
    report_images(engine, vectors.statuses)
    if not vectors.described.any():
        raise InputError("no features were found in any of the images")
    index = build_index(
        engine, vectors, fitted.projection, fitted.classifier, variant.search, variant.seed, before.index.quantizer
    )
    engine.progress.update(changes=changed.counts() | {"extracted": engine.progress.computed(ENCODE)})
    if fitted.classifier and (unknown := set(manifest.classes) - set(fitted.classifier.classes)):
        engine.progress.note(f"The model does not know {counted(len(unknown), 'class', 'classes')}; `run` refits it.")
    return Catalogue(collection, vectors, index, None, found.sources, found.labels, found.labelling.rules)


def _survey(store: Store, before: Catalogue, request: Request, progress: Progress) -> Survey:
    sources = list(dict.fromkeys([*(request.sources or before.sources), *request.added]))
    try:
        return resurvey(before, sources, request.labels, progress)
    except NoImages as error:
        if request.sources or request.added:
            raise
        raise NoImages(f"{error}. {scan.if_moved(store)}") from None
