"""How a source's folders are arranged: wrappers, a train and test split, and the folders left for classes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

TRAIN, VALIDATION, TEST = "train", "val", "test"
_SIDE_WORDS = {
    TRAIN: "train|training",
    VALIDATION: "val|valid|validation",
    TEST: "test|testing",
}
Folders = tuple[str, ...]


class Place(NamedTuple):
    side: str  # TRAIN, VALIDATION, TEST, or "" outside any split
    folders: Folders  # from the level of the classes down to the file


def side_named(name: str) -> str:
    """`train`, `Test`, `seg_train`, `val2017` and `training_set` all name a side."""
    for side, words in _SIDE_WORDS.items():
        if re.fullmatch(rf"(.+[_\- ])?({words})([_\- ]?(set|data|images|\d+))?", name.lower()):
            return side
    return ""


def arrange(files: Sequence[Folders]) -> list[Place]:
    """`files` holds the folders between the source and each image."""
    files = _unwrapped(files)
    tops = {folders[0] for folders in files if folders}
    nested = {folders[0] for folders in files if len(folders) > 1}
    sides = {top: side_named(top) for top in tops}
    # A class may be called "train", so the name alone does not make a split.
    if is_split(list(sides.values())) and (all(sides.values()) or any(sides[top] == TRAIN for top in nested)):
        return _within_sides(files, sides)
    seconds = [side_named(second) for second in {folders[1] for folders in files if len(folders) > 1}]
    if is_split(seconds) and all(seconds) and nested == tops:  # CLASS/train/ beside CLASS/test/
        return [Place(side_named(f[1]), (f[0], *f[2:])) if len(f) > 1 else Place("", f) for f in files]
    return [Place("", folders) for folders in files]


def is_split(sides: Sequence[str]) -> bool:
    return TRAIN in sides and (TEST in sides or VALIDATION in sides)


def _within_sides(files: Sequence[Folders], sides: dict[str, str]) -> list[Place]:
    places = [Place("", ())] * len(files)
    classes: set[str] = set()
    for top in sorted(filter(sides.get, sides), key=lambda name: sides[name] != TRAIN):
        members = [index for index, folders in enumerate(files) if folders[:1] == (top,)]
        inside = [files[index][1:] for index in members]
        if not any(folders[0] in classes for folders in inside if folders):
            inside = _unwrapped(inside)
        classes |= {folders[0] for folders in inside if folders}
        for index, folders in zip(members, inside, strict=True):
            places[index] = Place(sides[top], folders)
    return places


def _unwrapped(files: Sequence[Folders]) -> list[Folders]:
    """Drop every only folder whose images lie mostly in its subfolders. Stray images beside it get no folder."""
    files = list(files)
    while len({folders[0] for folders in files if folders}) == 1:
        depths = [len(folders) for folders in files if folders]
        if 2 * sum(depth > 1 for depth in depths) <= len(depths):
            break
        files = [folders[1:] for folders in files]
    return files


def repeated_subfolders(places: Sequence[Place]) -> list[str]:
    """Names that every class folder holds, with nothing else: either level could then be the classes."""
    children: dict[str, set[str]] = {}
    for _, folders in places:
        if folders:
            children.setdefault(folders[0], set()).add(folders[1] if len(folders) > 1 else "")
    first, *others = children.values() or [set()]
    return sorted(first) if others and len(first) > 1 and "" not in first and all(o == first for o in others) else []
