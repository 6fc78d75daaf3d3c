"""From paths to labels, and to a side of the split where the folders give one."""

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
from bovwdist.inputs.labels.label_table import LabelTable, match_table
from bovwdist.inputs.labels.layout import TEST, TRAIN, VALIDATION, Folders, Layout, Place
from bovwdist.inputs.labels.schemes import Images
from bovwdist.text import counted, examples, natural_key, plain_label

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.\w+)$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    root: str
    paths: Sequence[str]  # each starts with root and a slash
    stated: Mapping[str, str] = field(default_factory=dict)  # by path, the label in an image's `.cls` member


@dataclass(frozen=True)
class Rule:
    """All that was decided about one source, so that its images can be labelled in the same way later."""

    collection: str  # its name; the sources that are the sides of one split share it
    above: Folders  # if the source is a part of a split: its side, and perhaps its class
    layout: Layout
    scheme: str = "none"
    is_class: bool = False  # the source itself is the class folder
    qualifies_numbers: bool = False  # class 3 is called COLLECTION/3
    skips_shards: bool = True  # numbered tars are not taken for folders

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Rule":
        return replace(cls(**saved), above=tuple(saved["above"]), layout=Layout.from_json(saved["layout"]))


@dataclass
class Labelling:
    scheme: str
    labels: list[str]  # per image, in the order of the sources; "" for none
    sides: list[str]  # TRAIN, TEST or ""
    notes: list[str] = field(default_factory=list)
    rules: dict[str, Rule] = field(default_factory=dict)  # by source


def label_images(
    sources: Sequence[Source], scheme: str | LabelTable, kept: Mapping[str, Rule] = MappingProxyType({})
) -> Labelling:
    """Nothing is decided anew about a source that has a rule in `kept`."""
    asks_for_folders = isinstance(scheme, str) and scheme.startswith("folder")
    rules = _arrangements(sources, kept, skips_shards=not asks_for_folders)
    places = {source.root: _places(source, rules[source.root]) for source in sources}
    paths = [path for source in sources for path in source.paths]
    sides = [place.side for source in sources for place in places[source.root]]
    if isinstance(scheme, LabelTable):
        labels, listed_sides, notes = match_table(scheme, paths, [source.root for source in sources])
        result = Labelling(scheme.location, labels, listed_sides if any(listed_sides) else sides, notes, rules)
    else:
        collections = _collections(sources, rules, places)
        rules, notes = _with_schemes(collections, scheme, rules, kept)
        rules, labels = _labelled(sources, collections, rules, kept)
        used = " and ".join(dict.fromkeys(rule.scheme for rule in rules.values()))
        result = Labelling(used, labels, sides, notes, rules)
        if scheme not in ("auto", "none") and not any(labels):
            raise InputError(f"--labels {scheme} gives no image a label; the first is {paths[0]}")
        if any(labels) and (missing := [path for path, label in zip(paths, labels, strict=True) if not label]):
            result.notes.append(f"No label for {counted(len(missing), 'image')}: {examples(missing)}.")
    result.labels = list(map(cache(plain_label), result.labels))
    _settle_sides(result)
    result.notes += _on_look_alikes(result.labels)
    if not kept:
        result.notes += _on_unseen_classes(result, is_guess=scheme == "auto")
    return result


def _arrangements(sources: Sequence[Source], kept: Mapping[str, Rule], skips_shards: bool) -> dict[str, Rule]:
    """Each source is its own collection, unless the sources are the parts of one split."""
    roots = [source.root for source in sources]
    names = dict(zip(roots, _distinct_names(roots), strict=True))
    new = [source for source in sources if source.root not in kept]
    if above := _places_in_a_split([PurePosixPath(source.root) for source in new]):
        files = [own for source, top in zip(new, above, strict=True) for own in _folders(source, top, skips_shards)]
        shared = Layout.of(files)
        found = [Rule(names[new[0].root], top, shared) for top in above]
    else:
        found = [Rule(names[source.root], (), Layout.of(_folders(source, (), skips_shards))) for source in new]
    rules = {source.root: replace(rule, skips_shards=skips_shards) for source, rule in zip(new, found, strict=True)}
    return {root: kept.get(root) or rules[root] for root in roots}


def _places_in_a_split(roots: Sequence[PurePosixPath]) -> list[Folders]:
    """For sources such as `train test`, or `train/* test/*`; and otherwise none."""
    names = [(layout.without_shards([root.name]) or [""])[0] for root in roots]
    sides = [layout.side_named(name.partition(".")[0]) for name in names]
    if all(sides) and layout.is_split(sides):
        return [(side,) for side in sides]
    sides = [layout.side_named(root.parent.name) for root in roots]
    if all(sides) and layout.is_split(sides) and len(set(names)) > 1:
        return [(side, *filter(None, [name])) for side, name in zip(sides, names, strict=True)]
    return []


def _folders(source: Source, above: Folders, skips_shards: bool) -> list[Folders]:
    """For each image, those between it and its collection."""

    @cache  # so that a folder's files share one tuple
    def parted(parent: str) -> Folders:
        folders = [name for name in parent.split("/") if name]  # a bucket's key may hold `//`
        return (*above, *(layout.without_shards(folders) if skips_shards else folders))

    return [parted(path[len(source.root) + 1 : path.rfind("/") + 1]) for path in source.paths]


def _places(source: Source, rule: Rule) -> list[Place]:
    return list(map(cache(rule.layout.place), _folders(source, rule.above, rule.skips_shards)))


def _collections(
    sources: Sequence[Source], rules: Mapping[str, Rule], places: Mapping[str, list[Place]]
) -> dict[tuple[str, ...], Images]:
    """By the roots of their sources."""
    members = defaultdict(list)
    for source in sources:
        rule = rules[source.root]
        members[rule.collection if rule.above else source.root].append(source)
    collections = {}
    for group in members.values():
        has_stated = any(source.stated for source in group)
        collections[tuple(source.root for source in group)] = Images(
            rules[group[0].root].collection,
            [path for source in group for path in source.paths],
            [place for source in group for place in places[source.root]],
            [source.stated.get(path, "") for source in group for path in source.paths] if has_stated else [],
        )
    return collections


def _with_schemes(
    collections: Mapping[tuple[str, ...], Images], asked: str, rules: Mapping[str, Rule], kept: Mapping[str, Rule]
) -> tuple[dict[str, Rule], list[str]]:
    """The rules with each new collection's scheme, and notes on the guesses that were not made."""
    new = {roots: images for roots, images in collections.items() if roots[0] not in kept}
    if asked != "auto":
        chosen = dict.fromkeys(new, schemes.Guess(asked))
        are_classes = {roots for roots, images in new.items() if not any(map(any, images.places))}
        are_classes = are_classes if asked in ("folder", "folder:1") else set()
    elif _are_class_folders(collections, kept):
        chosen, are_classes = dict.fromkeys(new, schemes.Guess("folder")), set(new)
    else:
        earlier, are_classes = {rule.scheme for rule in kept.values()}, set()
        chosen = {
            roots: schemes.guess_among(own, earlier) if kept else schemes.guess(own) for roots, own in new.items()
        }
    completed = dict(rules)
    for roots, guess in chosen.items():
        completed |= {root: replace(rules[root], scheme=guess.scheme, is_class=roots in are_classes) for root in roots}
    # `a/cat` and `b/cat` are one class. Numbers are not, nor is a name that every source has.
    names = {roots[0]: _ARCHIVE_SUFFIX.sub("", PurePosixPath(roots[0]).name) for roots in are_classes}
    for root, name in names.items():
        if len(set(names.values())) > 1 and not name.isdecimal():
            completed[root] = replace(completed[root], collection=name)
    return completed, [guess.note for guess in chosen.values() if guess.note]


def _are_class_folders(collections: Mapping[tuple[str, ...], Images], kept: Mapping[str, Rule]) -> bool:
    """Whether the sources are what `photos/*` gives: several, most with their images loose in them."""
    if len(collections) < 2 or not all(rule.is_class for rule in kept.values()):
        return False
    names = [PurePosixPath(roots[0]).name for roots in collections]
    if any(map(layout.is_shard, names)) or all(map(schemes.is_dated, names)):
        return False
    if all(map(_ARCHIVE_SUFFIX.search, names)) and len({re.sub(r"[0-9]", "", name) for name in names}) == 1:
        return False  # numbered parts of one download
    if any(images.stated or schemes.has_class_numbers(images) for images in collections.values()):
        return False
    return 2 * sum(images.is_flat for images in collections.values()) > len(collections)


def _labelled(
    sources: Sequence[Source],
    collections: Mapping[tuple[str, ...], Images],
    rules: dict[str, Rule],
    kept: Mapping[str, Rule],
) -> tuple[dict[str, Rule], list[str]]:
    """Class 3 of one collection is not class 3 of another, while a shared word is the same class."""
    by_path: dict[str, str] = {}
    numbers = Counter[str]()
    for roots, images in collections.items():
        rule = rules[roots[0]]
        labels = [rule.collection] * len(images.paths) if rule.is_class else schemes.apply(rule.scheme, images)
        by_path |= zip(images.paths, labels, strict=True)
        if rule.scheme != "cls":  # the tars of a WebDataset share their numbers
            numbers.update(label for label in set(labels) if label.isdecimal())
    if any(count > 1 for count in numbers.values()):
        rules = {root: kept.get(root) or replace(rule, qualifies_numbers=True) for root, rule in rules.items()}
    return rules, [
        f"{rule.collection}/{label}" if rule.qualifies_numbers and label.isdecimal() else label
        for source, rule in zip(sources, rules.values(), strict=True)
        for label in map(by_path.__getitem__, source.paths)
    ]


def _distinct_names(roots: Sequence[str]) -> list[str]:
    parts = [_ARCHIVE_SUFFIX.sub("", root).split("/") for root in roots]
    for depth in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["/".join(own[-depth:]) for own in parts])) == len(names):
            return names
    return list(roots)


def _settle_sides(result: Labelling) -> None:
    """Leave only TRAIN and TEST, and only if both have labelled images."""
    labelled = {side for side, label in zip(result.sides, result.labels, strict=True) if label}
    if not layout.is_split(list(labelled)):
        result.sides = [""] * len(result.sides)
        return
    held_out = TEST if TEST in labelled else VALIDATION
    result.sides = [TEST if side == held_out else TRAIN for side in result.sides]
    joins = f"; {VALIDATION} joins the training images" if {TEST, VALIDATION} <= labelled else ""
    result.notes.append(f"The images come with their own split, which is used: {held_out} is held out{joins}.")


def _on_look_alikes(labels: Sequence[str]) -> Iterator[str]:
    spellings = defaultdict(list)
    for label in sorted(set(labels)):
        spellings[unicodedata.normalize("NFKC", label).casefold().removesuffix(".0")].append(label)
    if alike := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        yield f"Labels that differ only in case or form are separate classes: {examples(alike)}."


def _on_unseen_classes(result: Labelling, is_guess: bool) -> Iterator[str]:
    """A class that is tested and never trained on can only count as errors."""
    pairs = set(zip(result.sides, result.labels, strict=True)) if any(result.sides) else set()
    trained, tested = ({label for own, label in pairs if own == side and label} for side in (TRAIN, TEST))
    if unseen := sorted(tested - trained, key=natural_key):
        if is_guess and not tested & trained:
            raise InputError(
                f"no class of the test side ({examples(unseen)}) is one of the training side "
                f"({examples(sorted(trained, key=natural_key))}). Rename them, leave that side out, "
                f"or give --labels {result.scheme.partition(' ')[0]} to take them as they are"
            )
        yield f"The training side lacks these classes of the test side, which count as errors: {examples(unseen)}."
