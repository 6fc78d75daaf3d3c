"""Listing and labelling a run's sources again, by the choices that the run made.

What it guessed from the folders is not guessed anew, since one stray file could then change every label.
"""

import dataclasses
import posixpath

from bovwdist.cluster.progress import Progress
from bovwdist.images.labels import Rule, Source, is_scheme, label_images
from bovwdist.stages.saved import Catalogue
from bovwdist.stages.scan import Survey, list_sources, read_scheme
from bovwdist.store.sources import Listing


def resurvey(before: Catalogue, sources: list[str], labels: str | None, progress: Progress) -> Survey:
    """With `labels`, the user asks for the labels to be decided anew."""
    scheme = read_scheme(labels or before.labels)
    listing = list_sources(sources, before.collection.limits, progress, _folders_of_archives(before))
    if labels:
        return Survey(sources, scheme, listing, label_images(listing.sources, scheme))
    found = Survey(sources, scheme, listing, label_images(listing.sources, scheme, _rules(before, listing)))
    return _with_blocks_kept(found, before) if found.labels.startswith("blocks:") else found


def _rules(before: Catalogue, listing: Listing) -> dict[str, Rule]:
    if before.rules and listing.images.keys() <= before.rules.keys():
        return before.rules
    earlier = _earlier_sources(before)
    # Format 1 does not record its rules, but the same paths lead to them again.
    rules = before.rules or label_images(earlier, before.labels if is_scheme(before.labels) else "none").rules
    return rules | _moved(rules, earlier, listing)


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
    for source in listing.sources:
        if missing and source.root not in rules:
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
