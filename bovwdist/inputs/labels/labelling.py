"""From paths to labels, and to a subset of the split where the folders give one."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import Any

from bovwdist.errors import InputError
from bovwdist.inputs.labels import layout, schemes
from bovwdist.inputs.labels.groups import BY_PATTERN, NamedGroups, groups_by_pattern
from bovwdist.inputs.labels.label_table import LabelTable, match_table
from bovwdist.inputs.labels.layout import TEST, TRAIN, VALIDATION, Folders, Layout, Place
from bovwdist.inputs.labels.schemes import Images
from bovwdist.text import counted, examples, natural_key, plain_label

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.\w+)$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """A folder or an archive that the user has named, with its images."""

    root: str
    paths: Sequence[str]  # each starts with root and a slash
    cls_labels: Mapping[str, str] = field(default_factory=dict)  # by path, the label in an image's `.cls` member


@dataclass(frozen=True)
class Rule:
    """All that was decided about one source, so that its images can be labelled in the same way later."""

    collection: str  # its name; the sources that are the subsets of one split share it
    above: Folders  # if the source is a part of a split: its subset, and perhaps its class
    layout: Layout
    scheme: str = "none"
    is_class: bool = False  # the source itself is the class folder
    qualifies_numbers: bool = False  # class 3 is called COLLECTION/3
    skips_shards: bool = True  # numbered tars are not taken for folders

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Rule":
        """Read a rule from its saved form, in which tuples have become lists."""
        return replace(cls(**saved), above=tuple(saved["above"]), layout=Layout.from_json(saved["layout"]))


@dataclass
class Labelling:
    """Each image's label and subset, and how they were decided."""

    scheme: str
    labels: list[str]  # per image, in the order of the sources; "" for none
    subsets: list[str]  # TRAIN, TEST or ""
    notes: list[str] = field(default_factory=list)
    rules: dict[str, Rule] = field(default_factory=dict)  # by source
    groups: NamedGroups = field(default_factory=dict)


def label_images(
    sources: Sequence[Source], scheme: str | LabelTable, kept: Mapping[str, Rule] = MappingProxyType({})
) -> Labelling:
    """Give each image a label, and a subset if the folders or the table hold a split.

    Parameters
    ----------
    sources
        The images. The result follows their order.
    scheme
        A value of `--labels`, such as "auto" or "folder", or a table.
    kept
        An earlier run's rules, by source. Nothing is decided anew about a source that has one.
    """
    asks_for_folders = isinstance(scheme, str) and scheme.startswith("folder")
    rules = _rules_with_layouts(sources, kept, skips_shards=not asks_for_folders)
    places = {source.root: _places(source, rules[source.root]) for source in sources}
    paths = [path for source in sources for path in source.paths]
    subsets = [place.subset for source in sources for place in places[source.root]]
    if isinstance(scheme, LabelTable):
        table = match_table(scheme, paths, [source.root for source in sources])
        if any(table.subsets):
            subsets = table.subsets
        result = Labelling(scheme.location, table.labels, subsets, table.notes, rules, table.groups)
    else:
        collections = _collections(sources, rules, places)
        rules, notes = _with_schemes(collections, scheme, rules, kept)
        rules, labels = _labelled(sources, collections, rules, kept)
        used = " and ".join(dict.fromkeys(rule.scheme for rule in rules.values()))
        result = Labelling(used, labels, subsets, notes, rules)
        if scheme not in ("auto", "none") and not any(labels):
            raise InputError(f"--labels {scheme} gives no image a label; the first is {paths[0]}")
        missing = [path for path, label in zip(paths, labels, strict=True) if not label]
        if missing and any(labels):
            result.notes.append(f"No label for {counted(len(missing), 'image')}: {examples(missing)}.")
    plain_labels = {label: plain_label(label) for label in set(result.labels)}
    result.labels = [plain_labels[label] for label in result.labels]
    _settle_subsets(result)
    result.notes += _notes_on_look_alikes(result.labels)
    if not kept:
        result.notes += _notes_on_unseen_classes(result, is_guess=scheme == "auto")
    return result


def with_pattern(labelling: Labelling, sources: Sequence[Source], group_pattern: str | None) -> Labelling:
    """Add the groups that a value of `--group-pattern` finds in the paths."""
    if not group_pattern:
        return labelling
    groups, note = groups_by_pattern(group_pattern, {source.root: source.paths for source in sources})
    return replace(labelling, groups=labelling.groups | {BY_PATTERN: groups}, notes=[*labelling.notes, note])


def _rules_with_layouts(sources: Sequence[Source], kept: Mapping[str, Rule], skips_shards: bool) -> dict[str, Rule]:
    """Return each source's rule, with no scheme yet.

    A source is its own collection, unless they are parts of one split.
    """
    roots = [source.root for source in sources]
    names = dict(zip(roots, _distinct_names(roots), strict=True))
    new = [source for source in sources if source.root not in kept]
    rules = dict(kept)
    if places_in_split := _places_in_a_split([PurePosixPath(source.root) for source in new]):
        parts = list(zip(new, places_in_split, strict=True))
        image_folders = []
        for source, above in parts:
            image_folders += _folders(source, above, skips_shards)
        shared_layout = Layout.of(image_folders)
        for source, above in parts:
            rules[source.root] = Rule(names[new[0].root], above, shared_layout, skips_shards=skips_shards)
    else:
        for source in new:
            source_layout = Layout.of(_folders(source, (), skips_shards))
            rules[source.root] = Rule(names[source.root], (), source_layout, skips_shards=skips_shards)
    return {root: rules[root] for root in roots}


def _places_in_a_split(roots: Sequence[PurePosixPath]) -> list[Folders]:
    """Return each source's `Rule.above`, for sources such as `train test` or `train/* test/*`. Otherwise nothing."""
    names = ["".join(layout.without_shards([root.name])) for root in roots]  # a numbered tar may leave no name
    subsets = [layout.subset_named(name.partition(".")[0]) for name in names]
    if all(subsets) and layout.is_split(subsets):
        return [(subset,) for subset in subsets]
    subsets = [layout.subset_named(root.parent.name) for root in roots]
    if all(subsets) and layout.is_split(subsets) and len(set(names)) > 1:
        return [(subset, name) if name else (subset,) for subset, name in zip(subsets, names, strict=True)]
    return []


def _folders(source: Source, above: Folders, skips_shards: bool) -> list[Folders]:
    """Return for each image the folders that lie between its collection and it."""

    @cache  # so that a folder's files share one tuple
    def folders_in(parent: str) -> Folders:
        folders = [name for name in parent.split("/") if name]  # a bucket's key may hold `//`
        return (*above, *(layout.without_shards(folders) if skips_shards else folders))

    return [folders_in(path[len(source.root) + 1 : path.rfind("/") + 1]) for path in source.paths]


def _places(source: Source, rule: Rule) -> list[Place]:
    place = cache(rule.layout.place)
    return [place(folders) for folders in _folders(source, rule.above, rule.skips_shards)]


def _collections(
    sources: Sequence[Source], rules: Mapping[str, Rule], places: Mapping[str, list[Place]]
) -> dict[tuple[str, ...], Images]:
    """Return each collection's images, by the roots of its sources."""
    members = defaultdict(list)
    for source in sources:
        rule = rules[source.root]
        members[rule.collection if rule.above else source.root].append(source)
    collections = {}
    for group in members.values():
        has_cls_labels = any(source.cls_labels for source in group)
        collections[tuple(source.root for source in group)] = Images(
            rules[group[0].root].collection,
            [path for source in group for path in source.paths],
            [place for source in group for place in places[source.root]],
            [source.cls_labels.get(path, "") for source in group for path in source.paths] if has_cls_labels else [],
        )
    return collections


def _with_schemes(
    collections: Mapping[tuple[str, ...], Images], asked: str, rules: Mapping[str, Rule], kept: Mapping[str, Rule]
) -> tuple[dict[str, Rule], list[str]]:
    """Return the rules with each new collection's scheme, and notes on the guesses that were not made."""
    new = {roots: images for roots, images in collections.items() if roots[0] not in kept}
    class_folders = set()  # the collections that are one class each
    if asked != "auto":
        chosen = dict.fromkeys(new, schemes.Guess(asked))
        if asked in ("folder", "folder:1"):
            class_folders = {roots for roots, images in new.items() if _has_only_loose_images(images)}
    elif _are_class_folders(collections, kept):
        chosen = dict.fromkeys(new, schemes.Guess("folder"))
        class_folders = set(new)
    elif kept:
        earlier = {rule.scheme for rule in kept.values()}
        chosen = {roots: schemes.guess_among(images, earlier) for roots, images in new.items()}
    else:
        chosen = {roots: schemes.guess(images) for roots, images in new.items()}

    completed = dict(rules)
    for roots, guess in chosen.items():
        for root in roots:
            completed[root] = replace(rules[root], scheme=guess.scheme, is_class=roots in class_folders)
    # `a/cat` and `b/cat` are one class. Numbers are not, nor is a name that every source has.
    names = {roots[0]: _ARCHIVE_SUFFIX.sub("", PurePosixPath(roots[0]).name) for roots in class_folders}
    names_differ = len(set(names.values())) > 1
    for root, name in names.items():
        if names_differ and not name.isdecimal():
            completed[root] = replace(completed[root], collection=name)
    return completed, [guess.note for guess in chosen.values() if guess.note]


def _has_only_loose_images(images: Images) -> bool:
    return not any(place.subset or place.folders for place in images.places)


def _are_class_folders(collections: Mapping[tuple[str, ...], Images], kept: Mapping[str, Rule]) -> bool:
    """Whether the sources are what `photos/*` gives: several, most with their images loose in them."""
    if len(collections) < 2 or not all(rule.is_class for rule in kept.values()):
        return False
    names = [PurePosixPath(roots[0]).name for roots in collections]
    if any(map(layout.is_shard, names)) or all(map(schemes.is_dated, names)):
        return False
    if all(map(_ARCHIVE_SUFFIX.search, names)) and len({re.sub(r"[0-9]", "", name) for name in names}) == 1:
        return False  # numbered parts of one download
    if any(images.cls_labels or schemes.has_class_numbers(images) for images in collections.values()):
        return False
    return sum(images.is_flat for images in collections.values()) > len(collections) / 2


def _labelled(
    sources: Sequence[Source],
    collections: Mapping[tuple[str, ...], Images],
    rules: dict[str, Rule],
    kept: Mapping[str, Rule],
) -> tuple[dict[str, Rule], list[str]]:
    """The final rules, and each image's label.

    Class 3 of one collection is not class 3 of another, while a shared word is the same class.
    """
    by_path: dict[str, str] = {}
    numbers = Counter[str]()  # how many collections have each numbered class
    for roots, images in collections.items():
        rule = rules[roots[0]]
        labels = [rule.collection] * len(images.paths) if rule.is_class else schemes.apply(rule.scheme, images)
        by_path |= zip(images.paths, labels, strict=True)
        if rule.scheme != "cls":  # the tars of a WebDataset share their numbers
            numbers.update(label for label in set(labels) if label.isdecimal())
    if any(count > 1 for count in numbers.values()):
        rules = {root: kept.get(root) or replace(rule, qualifies_numbers=True) for root, rule in rules.items()}
    labels = []
    for source, rule in zip(sources, rules.values(), strict=True):
        for path in source.paths:
            label = by_path[path]
            labels.append(f"{rule.collection}/{label}" if rule.qualifies_numbers and label.isdecimal() else label)
    return rules, labels


def _distinct_names(roots: Sequence[str]) -> list[str]:
    """Name the sources by the fewest last parts of their paths that tell them apart."""
    split_roots = [_ARCHIVE_SUFFIX.sub("", root).split("/") for root in roots]
    for depth in range(1, max(map(len, split_roots)) + 1):
        names = ["/".join(parts[-depth:]) for parts in split_roots]
        if len(set(names)) == len(names):
            return names
    return list(roots)


def _settle_subsets(result: Labelling) -> None:
    """Leave only TRAIN and TEST, and only if both have labelled images."""
    labelled = {subset for subset, label in zip(result.subsets, result.labels, strict=True) if label}
    if not layout.is_split(labelled):
        result.subsets = [""] * len(result.subsets)
        return
    held_out = TEST if TEST in labelled else VALIDATION
    result.subsets = [TEST if subset == held_out else TRAIN for subset in result.subsets]
    joins = f"; {VALIDATION} joins the training images" if {TEST, VALIDATION} <= labelled else ""
    result.notes.append(f"The images come with their own split, which is used: {held_out} is held out{joins}.")


def _notes_on_look_alikes(labels: Sequence[str]) -> Iterator[str]:
    spellings = defaultdict(list)
    for label in sorted(set(labels)):
        spellings[unicodedata.normalize("NFKC", label).casefold().removesuffix(".0")].append(label)
    alike = [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]
    if alike:
        yield f"Labels that differ only in case or form are separate classes: {examples(alike)}."


def _notes_on_unseen_classes(result: Labelling, is_guess: bool) -> Iterator[str]:
    """Note the classes that are tested and never trained on, since they can only count as errors."""
    pairs = set(zip(result.subsets, result.labels, strict=True)) if any(result.subsets) else set()
    trained = {label for subset, label in pairs if subset == TRAIN and label}
    tested = {label for subset, label in pairs if subset == TEST and label}
    unseen = sorted(tested - trained, key=natural_key)
    if unseen:
        if is_guess and not tested & trained:
            raise InputError(
                f"no class of the test subset ({examples(unseen)}) is one of the training subset "
                f"({examples(sorted(trained, key=natural_key))}). Rename them, leave that subset out, "
                f"or give --labels {result.scheme.partition(' ')[0]} to take them as they are"
            )
        yield f"The training subset lacks these classes of the test subset, which count as errors: {examples(unseen)}."
