"""An update: a new run that keeps a model, and the choices that were made with it, and takes in what has changed."""

import dataclasses
import posixpath
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from bovwdist import pipeline
from bovwdist.cluster.connect import Placement
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.progress import Progress
from bovwdist.errors import BovwWarning, InputError
from bovwdist.images.labels import Rule, Source, is_scheme, label_images
from bovwdist.stages import changes, scan
from bovwdist.stages.collection import inspect, report_images
from bovwdist.stages.descriptors import Describers
from bovwdist.stages.index import build_index
from bovwdist.stages.saved import Catalogue, Fitted
from bovwdist.stages.scan import Survey
from bovwdist.stages.trials import encode_all
from bovwdist.stages.vectors import ENCODE
from bovwdist.store import Store, current, runs
from bovwdist.store.records import DamagedRecord
from bovwdist.store.runs import Summary
from bovwdist.store.sources import Listing, NoImages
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
    found, fitted, before = _survey(store, base, request, progress), base.fitted, base.catalogue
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


def _survey(store: Store, base: Base, request: Request, progress: Progress) -> Survey:
    """What a run guessed from the folders is not guessed again: one stray file could change every label."""
    before = base.catalogue
    sources = list(dict.fromkeys([*(request.sources or before.sources), *request.added]))
    scheme, earlier = scan.read_scheme(request.labels or before.labels), _earlier_sources(before)
    try:
        listing = scan.list_sources(sources, base.fitted.variant.limits, progress, _folders_of_archives(before))
    except NoImages as error:
        if request.sources or request.added:
            raise
        raise NoImages(f"{error}. {scan.if_moved(store)}") from None
    if request.labels:
        return Survey(sources, scheme, listing, label_images(listing.sources, scheme))

    # Format 1 does not record its rules, but the same paths lead to them again.
    rules = before.rules or label_images(earlier, before.labels if is_scheme(before.labels) else "none").rules
    rules = rules | _moved(rules, earlier, listing)
    found = Survey(sources, scheme, listing, label_images(listing.sources, scheme, rules))
    return _with_blocks_kept(found, before) if found.labels.startswith("blocks:") else found


def _earlier_sources(before: Catalogue) -> list[Source]:
    manifest = before.collection.manifest
    paths = [*filter(None, manifest.paths), *manifest.others("failed")]
    roots = dict.fromkeys(before.roots)
    by_root: dict[str, list[str]] = {root: [] for root in roots}
    for path in paths:
        by_root.get(next((root for root in roots if path.startswith(f"{root}/")), ""), []).append(path)
    return [Source(root, own) for root, own in by_root.items() if own]


def _folders_of_archives(before: Catalogue) -> set[str]:
    files = before.collection.manifest.files
    members = [file.path for file in files if file.archive] if files.archives else []
    return {root for root in before.sources if any(path.startswith(f"{root}/") for path in members)}


def _moved(rules: dict[str, Rule], earlier: list[Source], listing: Listing) -> dict[str, Rule]:
    """A new source takes the rule of the missing one with which it shares the most names."""
    missing = {source.root: _names_in(source) for source in earlier if source.root not in listing.images}
    taken = {}
    for source in listing.sources if missing else ():
        if source.root not in rules:
            names, folder = _names_in(source), posixpath.basename(source.root)
            best = max(missing, key=lambda root: (len(missing[root] & names), posixpath.basename(root) == folder))
            if missing[best] & names and best in rules:
                taken[source.root] = rules[best]
    return taken


def _names_in(source: Source) -> set[str]:
    return {path[len(source.root) :] for path in source.paths}


def _with_blocks_kept(found: Survey, before: Catalogue) -> Survey:
    """Blocks are counted off, so a file more or less would shift the label of every one after it."""
    manifest, labelling = before.collection.manifest, found.labelling
    known = {path: manifest.label(row) or "" for row, path in enumerate(manifest.paths)}
    paths = [file.path for file in found.listing.files]
    if all(known.get(path, label) == label for path, label in zip(paths, labelling.labels, strict=True)):
        return found
    note = f"Images keep their blocks, and new ones have no label. `--labels {found.labels}` counts them off again."
    kept = dataclasses.replace(
        labelling, labels=[known.get(path, "") for path in paths], notes=[*labelling.notes, note]
    )
    return dataclasses.replace(found, labelling=kept)
