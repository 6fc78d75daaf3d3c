"""How a source's folders are arranged: wrappers, a train and test split, and the folders left for classes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# The subsets of a split.
TRAIN = "train"
VALIDATION = "val"
TEST = "test"
_SUBSET_WORDS = {
    TRAIN: "train|training|trainval",
    VALIDATION: "val|valid|validation|dev|eval",
    TEST: "test|testing|holdout",
}
_SHARD = re.compile(r"(?P<name>.*?)[-_.]?([0-9][-\w]*|(shard|part)[-_]\w+)\.(tar|tgz|tar\.\w+)", re.IGNORECASE)
Folders = tuple[str, ...]


class Place(NamedTuple):
    """The place of an image in its source's layout of subsets and class folders."""

    subset: str  # TRAIN, VALIDATION, TEST, or "" outside any split
    folders: Folders  # from the level of the classes down to the file


def subset_named(name: str) -> str:
    """Return the subset that a name such as `Test`, `seg_train`, `val2017` or `training_set` means, or "" for none."""
    for subset, words in _SUBSET_WORDS.items():
        if re.fullmatch(rf"(.+[_\- ])?({words})([_\- ]?(set|data|images|\d+))?", name.lower()):
            return subset
    return ""


@dataclass(frozen=True)
class Layout:
    """Which of a source's folder levels are wrappers, subsets and classes.

    A wrapper is a folder that only holds the others, such as the top folder of an archive. The fields' names are
    those of the saved form.
    """

    wrappers: Folders = ()
    split_level: int | None = None  # 0 for train/CLASS, and 1 for CLASS/train
    wrappers_in_side: dict[str, Folders] = field(default_factory=dict)  # those inside each subset's folder
    unlabelled: tuple[str, ...] = ()  # subsets whose only folder is no training class, as in test/unknown

    @classmethod
    def of(cls, image_folders: Sequence[Folders]) -> "Layout":
        """Infer the layout from the folders between the source and each image."""
        wrappers = _wrappers_of(image_folders)
        distinct = {_inside(folders, wrappers) for folders in set(image_folders)}
        tops = {folders[0] for folders in distinct if folders}
        tops_with_subfolders = {folders[0] for folders in distinct if len(folders) > 1}

        # A class may be called "train", so the name alone does not make a split.
        subsets = {top: subset_named(top) for top in tops}
        training_has_classes = any(subsets[top] == TRAIN for top in tops_with_subfolders)
        if is_split(subsets.values()) and (all(subsets.values()) or training_has_classes):
            unwrapped = [_inside(folders, wrappers) for folders in image_folders]
            return cls._with_subsets(wrappers, unwrapped, subsets)

        second_level = {folders[1] for folders in distinct if len(folders) > 1}
        inner_subsets = [subset_named(name) for name in second_level]
        if is_split(inner_subsets) and all(inner_subsets) and tops_with_subfolders == tops:
            return cls(wrappers, split_level=1)
        return cls(wrappers)

    @classmethod
    def _with_subsets(cls, wrappers: Folders, image_folders: Sequence[Folders], subsets: dict[str, str]) -> "Layout":
        """Return the layout of SUBSET/CLASS. `subsets` gives the subset that each top folder names."""
        subset_wrappers: dict[str, Folders] = {}
        training_classes: set[str] = set()
        unlabelled = []
        subset_folders = [top for top, subset in subsets.items() if subset]
        training_first = sorted(subset_folders, key=lambda top: (subsets[top] != TRAIN, top))
        for top in training_first:
            members = [folders[1:] for folders in image_folders if folders[:1] == (top,)]
            # A subset's only folder is no wrapper if it is a training class.
            starts_with_class = any(folders[0] in training_classes for folders in members if folders)
            subset_wrappers[top] = () if starts_with_class else _wrappers_of(members)
            unwrapped = {_inside(folders, subset_wrappers[top]) for folders in set(members)}
            classes = {folders[0] for folders in unwrapped if folders}
            if subsets[top] == TRAIN:
                training_classes |= classes
            elif len(classes) == 1 and training_classes and classes.isdisjoint(training_classes):
                unlabelled.append(top)
        return cls(wrappers, 0, subset_wrappers, tuple(unlabelled))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Layout":
        """Read a layout from its saved form, in which tuples have become lists."""
        subset_wrappers = {subset: tuple(wrappers) for subset, wrappers in saved["wrappers_in_side"].items()}
        return cls(tuple(saved["wrappers"]), saved["split_level"], subset_wrappers, tuple(saved["unlabelled"]))

    def place(self, folders: Folders) -> Place:
        """Return the subset and the class folders of an image that lies in `folders`."""
        folders = _inside(folders, self.wrappers)
        if self.split_level == 0:
            subset = subset_named(folders[0]) if folders else ""
            if not subset:
                return Place("", ())
            if folders[0] in self.unlabelled:
                return Place(subset, ())
            return Place(subset, _inside(folders[1:], self.wrappers_in_side.get(folders[0], ())))
        if self.split_level == 1 and len(folders) > 1:
            return Place(subset_named(folders[1]), (folders[0], *folders[2:]))
        return Place("", folders)


def is_shard(name: str) -> bool:
    """Whether the name is that of a WebDataset's numbered tar."""
    return _SHARD.fullmatch(name) is not None


def without_shards(folders: Sequence[str]) -> Folders:
    """Drop the names of numbered tars, which are no classes. One such as train-0003.tar leaves its subset."""
    kept = []
    for folder in folders:
        shard = _SHARD.fullmatch(folder)
        if not shard:
            kept.append(folder)
        elif subset := subset_named(shard["name"]):
            kept.append(subset)
    return tuple(kept)


def is_split(subsets: Collection[str]) -> bool:
    """Whether there is a training subset, and one to hold out."""
    return TRAIN in subsets and (TEST in subsets or VALIDATION in subsets)


def _wrappers_of(image_folders: Sequence[Folders]) -> Folders:
    """Return the wrapper folders from the top down.

    A wrapper is alone on its level, and has most of its images in subfolders.
    """
    wrappers: Folders = ()
    while True:
        tops = {folders[0] for folders in image_folders if folders}
        if len(tops) != 1:
            return wrappers
        depths = [len(folders) for folders in image_folders if folders]
        in_subfolders = sum(depth > 1 for depth in depths)
        if in_subfolders <= len(depths) / 2:
            return wrappers
        wrappers = (*wrappers, *tops)
        image_folders = [folders[1:] for folders in image_folders]


def _inside(folders: Folders, wrappers: Folders) -> Folders:
    """Return the folders below the wrappers. Stray images beside a wrapper get none."""
    return folders[len(wrappers) :] if folders[: len(wrappers)] == wrappers else ()


def repeated_subfolders(places: Sequence[Place]) -> list[str]:
    """Names that every class folder holds, with nothing else: either level could then be the classes."""
    children: dict[str, set[str]] = {}
    for _, folders in places:
        if folders:
            children.setdefault(folders[0], set()).add(folders[1] if len(folders) > 1 else "")
    if len(children) < 2:
        return []
    first, *others = children.values()
    has_loose_images = "" in first
    if len(first) > 1 and not has_loose_images and all(other == first for other in others):
        return sorted(first)
    return []
