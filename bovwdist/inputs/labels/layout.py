"""How a source's folders are arranged: wrappers, a train and test split, and the folders left for classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

TRAIN, VALIDATION, TEST = "train", "val", "test"
_SIDE_WORDS = {
    TRAIN: "train|training|trainval",
    VALIDATION: "val|valid|validation|dev|eval",
    TEST: "test|testing|holdout",
}
_SHARD = re.compile(r"(?P<name>.*?)[-_.]?([0-9][-\w]*|(shard|part)[-_]\w+)\.(tar|tgz|tar\.\w+)", re.IGNORECASE)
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


@dataclass(frozen=True)
class Layout:
    wrappers: Folders = ()
    split_level: int | None = None  # 0 for train/CLASS, and 1 for CLASS/train
    wrappers_in_side: dict[str, Folders] = field(default_factory=dict)  # by the side's folder
    unlabelled: tuple[str, ...] = ()  # sides whose only folder is no training class, as in test/unknown

    @classmethod
    def of(cls, files: Sequence[Folders]) -> "Layout":
        """`files` holds the folders between the source and each image."""
        wrappers = _wrappers_of(files)
        distinct = {_inside(folders, wrappers) for folders in set(files)}
        tops = {folders[0] for folders in distinct if folders}
        nested = {folders[0] for folders in distinct if len(folders) > 1}
        sides = {top: side_named(top) for top in tops}
        # A class may be called "train", so the name alone does not make a split.
        if is_split(list(sides.values())) and (all(sides.values()) or any(sides[top] == TRAIN for top in nested)):
            return cls._with_sides(wrappers, [_inside(folders, wrappers) for folders in files], sides)
        seconds = [side_named(second) for second in {folders[1] for folders in distinct if len(folders) > 1}]
        return cls(wrappers, 1 if is_split(seconds) and all(seconds) and nested == tops else None)

    @classmethod
    def _with_sides(cls, wrappers: Folders, files: Sequence[Folders], sides: dict[str, str]) -> "Layout":
        """A side's only folder is no wrapper if it is a class of the training side."""
        in_sides: dict[str, Folders] = {}
        classes: set[str] = set()
        unlabelled = []
        for top in sorted(filter(sides.get, sides), key=lambda name: (sides[name] != TRAIN, name)):
            members = [folders[1:] for folders in files if folders[:1] == (top,)]
            in_sides[top] = (
                () if any(folders[0] in classes for folders in members if folders) else _wrappers_of(members)
            )
            found = {name for folders in set(members) for name in _inside(folders, in_sides[top])[:1]}
            if sides[top] == TRAIN:
                classes |= found
            elif len(found) == 1 and classes and not found & classes:
                unlabelled.append(top)
        return cls(wrappers, 0, in_sides, tuple(unlabelled))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Layout":
        in_sides = {side: tuple(wrappers) for side, wrappers in saved["wrappers_in_side"].items()}
        return cls(tuple(saved["wrappers"]), saved["split_level"], in_sides, tuple(saved["unlabelled"]))

    def place(self, folders: Folders) -> Place:
        folders = _inside(folders, self.wrappers)
        if self.split_level == 0:
            if not folders or not (side := side_named(folders[0])):
                return Place("", ())
            if folders[0] in self.unlabelled:
                return Place(side, ())
            return Place(side, _inside(folders[1:], self.wrappers_in_side.get(folders[0], ())))
        if self.split_level == 1 and len(folders) > 1:
            return Place(side_named(folders[1]), (folders[0], *folders[2:]))
        return Place("", folders)


def is_shard(name: str) -> bool:
    return _SHARD.fullmatch(name) is not None


def without_shards(folders: Sequence[str]) -> Folders:
    """The name of a WebDataset's tar is no class, though it may tell the side: train-0003.tar."""
    kept: list[str] = []
    for folder in folders:
        if shard := _SHARD.fullmatch(folder):
            kept += filter(None, [side_named(shard["name"])])
        else:
            kept.append(folder)
    return tuple(kept)


def is_split(sides: Sequence[str]) -> bool:
    return TRAIN in sides and (TEST in sides or VALIDATION in sides)


def _wrappers_of(files: Sequence[Folders]) -> Folders:
    """Every only folder whose images lie mostly in its subfolders."""
    wrappers: Folders = ()
    while len(tops := {folders[0] for folders in files if folders}) == 1:
        depths = [len(folders) for folders in files if folders]
        if 2 * sum(depth > 1 for depth in depths) <= len(depths):
            break
        wrappers, files = (*wrappers, *tops), [folders[1:] for folders in files]
    return wrappers


def _inside(folders: Folders, wrappers: Folders) -> Folders:
    """Stray images beside a wrapper get no folder."""
    return folders[len(wrappers) :] if folders[: len(wrappers)] == wrappers else ()


def repeated_subfolders(places: Sequence[Place]) -> list[str]:
    """Names that every class folder holds, with nothing else: either level could then be the classes."""
    children: dict[str, set[str]] = {}
    for _, folders in places:
        if folders:
            children.setdefault(folders[0], set()).add(folders[1] if len(folders) > 1 else "")
    first, *others = children.values() or [set()]
    return sorted(first) if others and len(first) > 1 and "" not in first and all(o == first for o in others) else []
