"""Listing and labelling a run's sources again, by the choices that the run made.

What it guessed from the folders is not guessed anew, since one stray file could then change every label.
"""

import dataclasses
import posixpath

from bovwdist.artifacts.model import Catalogue
from bovwdist.engine.progress import Progress
from bovwdist.inputs.labels.labelling import Rule, Source, label_images, with_pattern
from bovwdist.inputs.labels.schemes import is_scheme
from bovwdist.inputs.labels.table_columns import ColumnNames
from bovwdist.inputs.listing import Listing
from bovwdist.inputs.survey import LabelRequest, Survey
from bovwdist.stages.listing import list_sources
from bovwdist.storage import files


def resurvey(before: Catalogue, used: str, sources: list[str], asked: LabelRequest, progress: Progress) -> Survey:
    """List and label a run's sources again.

    `used` is the scheme that the run settled on. If another is `asked` for, the labels are decided anew.
    """
    scheme = _with_earlier_columns(asked, before.labels).read()
    listing = list_sources(sources, before.collection.limits, progress, _folders_of_archives(before))
    pattern = before.labels.group_pattern if asked.group_pattern is None else asked.group_pattern
    rules = {} if asked.where else _rules(before, used, listing)
    labelling = with_pattern(label_images(listing.sources, scheme, rules), listing.sources, pattern)
    found = Survey(sources, scheme, listing, labelling, pattern)
    return _with_blocks_kept(found, before) if not asked.where and used.startswith("blocks:") else found


def _with_earlier_columns(asked: LabelRequest, earlier: LabelRequest) -> LabelRequest:
    """Fill in the label table's columns from the earlier request.

    A table of the same name is the same table, though it may have moved.
    """
    where = asked.where or earlier.where
    if len({posixpath.basename(files.without_query(place or "")) for place in (where, earlier.where)}) > 1:
        return asked
    return LabelRequest(
        where, ColumnNames(*(new or old for new, old in zip(asked.columns, earlier.columns, strict=True)))
    )


def _rules(before: Catalogue, used: str, listing: Listing) -> dict[str, Rule]:
    if before.rules and listing.images.keys() <= before.rules.keys():
        return before.rules
    earlier = _earlier_sources(before)
    # Format 1 does not record its rules, but the same paths and scheme lead to them again.
    scheme = used if is_scheme(used) else "auto" if before.labels.where == "auto" else "none"
    rules = before.rules or label_images(earlier, scheme).rules
    return rules | _moved(rules, earlier, listing)


def _earlier_sources(before: Catalogue) -> list[Source]:
    manifest = before.collection.manifest
    paths = [*filter(None, manifest.paths), *manifest.others("failed")]
    roots = dict.fromkeys(before.roots)
    by_root: dict[str, list[str]] = {root: [] for root in roots}
    for path in paths:
        by_root.get(next((root for root in roots if path.startswith(f"{root}/")), ""), []).append(path)
    return [Source(root, within) for root, within in by_root.items() if within]


def _folders_of_archives(before: Catalogue) -> set[str]:
    listed = before.collection.manifest.files
    members = [file.path for file in listed if file.archive] if listed.archives else []
    return {root for root in before.sources if any(path.startswith(f"{root}/") for path in members)}


def _moved(rules: dict[str, Rule], earlier: list[Source], listing: Listing) -> dict[str, Rule]:
    """Give each new source the rule of the missing one with which it shares the most names."""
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
    note = f"Images keep their blocks, and new ones have no label. `--labels {labelling.scheme}` counts them off again."
    kept = dataclasses.replace(
        labelling, labels=[known.get(path, "") for path in paths], notes=[*labelling.notes, note]
    )
    return dataclasses.replace(found, labelling=kept)
