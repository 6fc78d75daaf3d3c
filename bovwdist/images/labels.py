"""From paths to labels, and to a side of the split where the folders give one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath

from bovwdist.errors import InputError
from bovwdist.images import layout
from bovwdist.images.label_table import LabelTable, match_table
from bovwdist.images.layout import TEST, TRAIN, VALIDATION, Place
from bovwdist.text import counted, examples, natural_key

_SCHEME = re.compile(r"auto|none|prefix|folder(:[1-9][0-9]?)?|blocks:[1-9][0-9]{0,8}")
_NUMBERED = re.compile(r"[0-9]+_[0-9]+")


@dataclass(frozen=True)
class Source:
    root: str
    paths: Sequence[str]  # each starts with root and a slash


@dataclass
class Labelling:
    scheme: str
    labels: list[str]  # per image, in the order of the sources; "" for none
    sides: list[str]  # TRAIN, TEST or ""
    notes: list[str] = field(default_factory=list)


def is_scheme(text: str) -> bool:
    return _SCHEME.fullmatch(text) is not None


def label_images(sources: Sequence[Source], scheme: str | LabelTable) -> Labelling:
    collections = _collections(sources)
    paths = [path for source in sources for path in source.paths]
    places = [place for _, own in collections for place in own]
    sides = [place.side for place in places]
    if isinstance(scheme, LabelTable):
        labels, listed_sides, notes = match_table(scheme, paths, [source.root for source in sources])
        result = Labelling(scheme.location, labels, listed_sides if any(listed_sides) else sides, notes)
    else:
        used, per_collection, start = [], [], 0
        for name, own in collections:
            own_paths, start = paths[start : start + len(own)], start + len(own)
            used.append(_choose(name, own_paths, own) if scheme == "auto" else scheme)
            per_collection.append(_apply(used[-1], name, own_paths, own))
        labels = _joined([name for name, _ in collections], per_collection)
        result = Labelling(" and ".join(dict.fromkeys(used)), labels, sides)
        if scheme not in ("auto", "none") and not any(labels):
            raise InputError(f"--labels {scheme} gives no image a label; the first is {paths[0]}")
        if any(labels) and (missing := [path for path, label in zip(paths, labels, strict=True) if not label]):
            result.notes.append(f"No label for {counted(len(missing), 'image')}: {examples(missing)}.")
    # macOS spells accents as two characters, and other systems as one.
    result.labels = [unicodedata.normalize("NFC", label) for label in result.labels]
    _settle_sides(result)
    return result


def _collections(sources: Sequence[Source]) -> list[tuple[str, list[Place]]]:
    """Each source is its own collection, unless the sources are the sides of one split."""
    parted = cache(lambda parent: tuple(parent.split("/")[:-1]))  # so that a folder's files share one tuple
    folders = [[parted(path[len(s.root) + 1 : path.rfind("/") + 1]) for path in s.paths] for s in sources]
    names = _distinct_names([source.root for source in sources])
    sides = [layout.side_named(PurePosixPath(source.root).name.split(".")[0]) for source in sources]
    if layout.is_split(sides) and all(sides):
        inside = [(side, *own) for side, files in zip(sides, folders, strict=True) for own in files]
        return [(names[0], layout.arrange(inside))]
    return [(name, layout.arrange(files)) for name, files in zip(names, folders, strict=True)]


def _distinct_names(roots: Sequence[str]) -> list[str]:
    parts = [re.sub(r"\.(zip|tar|tgz|tar\.\w+)$", "", root, flags=re.IGNORECASE).split("/") for root in roots]
    for depth in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["/".join(own[-depth:]) for own in parts])) == len(names):
            return names
    return list(roots)


def _stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def _choose(name: str, paths: Sequence[str], places: Sequence[Place]) -> str:
    classes = {place.folders[0] for place in places if place.folders}
    if len(classes) < 2 and all(_NUMBERED.fullmatch(_stem(path)) for path in paths):
        return "prefix"
    if repeated := layout.repeated_subfolders(places):
        raise InputError(
            f"which folders of {name} are the classes? Give --labels folder for "
            f"{examples(sorted(classes, key=natural_key))}, or --labels folder:2 for {examples(repeated)}"
        )
    return "folder" if classes else "none"


def _apply(scheme: str, name: str, paths: Sequence[str], places: Sequence[Place]) -> list[str]:
    kind, _, number = scheme.partition(":")
    if kind == "folder":
        level = int(number or 1)
        if level == 1 and not any(place.folders or place.side for place in places):
            return [name] * len(paths)  # the source itself is the class folder
        return [folders[level - 1] if len(folders) >= level else "" for _, folders in places]
    if kind == "prefix":
        return [stem.partition("_")[0] if "_" in stem else "" for stem in map(_stem, paths)]
    if kind == "blocks":
        rank = {path: index for index, path in enumerate(sorted(paths, key=natural_key))}
        return [str(rank[path] // int(number)) for path in paths]
    return [""] * len(paths)


def _joined(names: Sequence[str], labels: Sequence[list[str]]) -> list[str]:
    """Class 3 of one collection is not class 3 of another, while a shared word is the same class."""
    numbers = Counter(label for own in labels for label in set(own) if label.isdecimal())
    collide = any(count > 1 for count in numbers.values())
    return [
        f"{name}/{label}" if collide and label in numbers else label
        for name, own in zip(names, labels, strict=True)
        for label in own
    ]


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
