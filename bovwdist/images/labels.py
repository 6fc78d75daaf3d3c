"""From paths to labels, and to a side of the split where the folders give one."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import Any

from bovwdist.errors import InputError
from bovwdist.images import layout
from bovwdist.images.label_table import LabelTable, match_table
from bovwdist.images.layout import TEST, TRAIN, VALIDATION, Folders, Layout, Place
from bovwdist.text import counted, examples, natural_key

_SCHEME = re.compile(r"auto|none|prefix|folder(:[1-9][0-9]?)?|blocks:[1-9][0-9]{0,8}")
_NUMBERED = re.compile(r"[0-9]+_[0-9]+")


@dataclass(frozen=True)
class Source:
    root: str
    paths: Sequence[str]  # each starts with root and a slash


@dataclass(frozen=True)
class Rule:
    """All that was decided about one source, so that its images can be labelled in the same way later."""

    collection: str  # its name; the sources that are the sides of one split share it
    side: str  # if the source is one of those
    layout: Layout
    scheme: str = "none"
    is_class: bool = False  # the source itself is the class folder
    qualifies_numbers: bool = False  # class 3 is called COLLECTION/3

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Rule":
        return replace(cls(**saved), layout=Layout.from_json(saved["layout"]))


@dataclass
class Labelling:
    scheme: str
    labels: list[str]  # per image, in the order of the sources; "" for none
    sides: list[str]  # TRAIN, TEST or ""
    notes: list[str] = field(default_factory=list)
    rules: dict[str, Rule] = field(default_factory=dict)  # by source


def is_scheme(text: str) -> bool:
    return _SCHEME.fullmatch(text) is not None


def label_images(
    sources: Sequence[Source], scheme: str | LabelTable, kept: Mapping[str, Rule] = MappingProxyType({})
) -> Labelling:
    """Nothing is decided anew about a source that has a rule in `kept`."""
    rules = _arrangements(sources, kept)
    places = {source.root: _places(source, rules[source.root]) for source in sources}
    paths = [path for source in sources for path in source.paths]
    sides = [place.side for source in sources for place in places[source.root]]
    if isinstance(scheme, LabelTable):
        labels, listed_sides, notes = match_table(scheme, paths, [source.root for source in sources])
        result = Labelling(scheme.location, labels, listed_sides if any(listed_sides) else sides, notes, rules)
    else:
        rules, labels = _by_scheme(sources, scheme, rules, places, kept)
        used = " and ".join(dict.fromkeys(rule.scheme for rule in rules.values()))
        result = Labelling(used, labels, sides, rules=rules)
        if scheme not in ("auto", "none") and not any(labels):
            raise InputError(f"--labels {scheme} gives no image a label; the first is {paths[0]}")
        if any(labels) and (missing := [path for path, label in zip(paths, labels, strict=True) if not label]):
            result.notes.append(f"No label for {counted(len(missing), 'image')}: {examples(missing)}.")
    # macOS spells accents as two characters, and other systems as one.
    result.labels = [unicodedata.normalize("NFC", label) for label in result.labels]
    _settle_sides(result)
    return result


def _arrangements(sources: Sequence[Source], kept: Mapping[str, Rule]) -> dict[str, Rule]:
    """Each source is its own collection, unless the sources are the sides of one split."""
    roots = [source.root for source in sources]
    names = dict(zip(roots, _distinct_names(roots), strict=True))
    new = [source for source in sources if source.root not in kept]
    sides = {source.root: layout.side_named(PurePosixPath(source.root).name.split(".")[0]) for source in new}
    if layout.is_split(list(sides.values())) and all(sides.values()):
        shared = Layout.of([folders for source in new for folders in _folders(source, sides[source.root])])
        found = {root: Rule(names[new[0].root], side, shared) for root, side in sides.items()}
    else:
        found = {source.root: Rule(names[source.root], "", Layout.of(_folders(source, ""))) for source in new}
    return {root: kept.get(root) or found[root] for root in roots}


def _folders(source: Source, side: str) -> list[Folders]:
    """For each image, those between it and its collection."""
    above = (side,) if side else ()
    parted = cache(lambda parent: (*above, *parent.split("/")[:-1]))  # so that a folder's files share one tuple
    return [parted(path[len(source.root) + 1 : path.rfind("/") + 1]) for path in source.paths]


def _places(source: Source, rule: Rule) -> list[Place]:
    return list(map(cache(rule.layout.place), _folders(source, rule.side)))


def _by_scheme(
    sources: Sequence[Source],
    scheme: str,
    rules: Mapping[str, Rule],
    places: Mapping[str, list[Place]],
    kept: Mapping[str, Rule],
) -> tuple[dict[str, Rule], list[str]]:
    """The completed rules, and every image's label."""
    collections = defaultdict(list)
    for source in sources:
        rule = rules[source.root]
        collections[rule.collection, bool(rule.side) or source.root].append(source)
    rules, labels, numbers = dict(rules), {}, Counter[str]()
    for (name, _), members in collections.items():
        own_paths = [path for source in members for path in source.paths]
        own_places = [place for source in members for place in places[source.root]]
        if members[0].root not in kept:
            earlier = {rule.scheme for rule in kept.values()}
            chosen = _choose(name, own_paths, own_places, earlier) if scheme == "auto" else scheme
            is_class = chosen in ("folder", "folder:1") and not any(map(any, own_places))
            rules |= {source.root: replace(rules[source.root], scheme=chosen, is_class=is_class) for source in members}
        found = _apply(rules[members[0].root], own_paths, own_places)
        numbers.update(label for label in set(found) if label.isdecimal())
        for source in members:
            labels[source.root], found = found[: len(source.paths)], found[len(source.paths) :]

    # Class 3 of one collection is not class 3 of another, while a shared word is the same class.
    if any(count > 1 for count in numbers.values()):
        rules |= {root: replace(rule, qualifies_numbers=True) for root, rule in rules.items() if root not in kept}
    return rules, [
        f"{rule.collection}/{label}" if rule.qualifies_numbers and label in numbers else label
        for root, rule in rules.items()
        for label in labels[root]
    ]


def _distinct_names(roots: Sequence[str]) -> list[str]:
    parts = [re.sub(r"\.(zip|tar|tgz|tar\.\w+)$", "", root, flags=re.IGNORECASE).split("/") for root in roots]
    for depth in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["/".join(own[-depth:]) for own in parts])) == len(names):
            return names
    return list(roots)


def _stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def _choose(name: str, paths: Sequence[str], places: Sequence[Place], earlier: Collection[str]) -> str:
    """A source that joins others takes one of their `earlier` schemes, or none."""
    classes = {place.folders[0] for place in places if place.folders}
    numbered = (_NUMBERED.fullmatch(_stem(path)) for path in paths)
    if "prefix" in earlier and any(numbered):
        return "prefix"
    if earlier and "folder" not in earlier:
        return "none"
    if not earlier and len(classes) < 2 and all(numbered):
        return "prefix"
    if repeated := layout.repeated_subfolders(places):
        raise InputError(
            f"which folders of {name} are the classes? Give --labels folder for "
            f"{examples(sorted(classes, key=natural_key))}, or --labels folder:2 for {examples(repeated)}"
        )
    return "folder" if classes else "none"


def _apply(rule: Rule, paths: Sequence[str], places: Sequence[Place]) -> list[str]:
    kind, _, number = rule.scheme.partition(":")
    if rule.is_class:
        return [rule.collection] * len(paths)
    if kind == "folder":
        level = int(number or 1)
        return [folders[level - 1] if len(folders) >= level else "" for _, folders in places]
    if kind == "prefix":
        return [stem.partition("_")[0] if "_" in stem else "" for stem in map(_stem, paths)]
    if kind == "blocks":
        rank = {path: index for index, path in enumerate(sorted(paths, key=natural_key))}
        return [str(rank[path] // int(number)) for path in paths]
    return [""] * len(paths)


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
