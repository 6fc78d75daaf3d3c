"""The ways to read a label off a path, and which of them it is safe to guess."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from bovwdist.errors import InputError
from bovwdist.inputs.labels.layout import TRAIN, Place, is_shard, repeated_subfolders, subset_named
from bovwdist.text import examples, natural_key

_SCHEME = re.compile(r"auto|none|prefix|name|cls|folder(:[1-9][0-9]?)?|blocks:[1-9][0-9]{0,8}")
_NUMBERED = re.compile(r"[0-9]+_[0-9]+")
_CAMERA_COUNTER = re.compile(r"(000|[1-9][0-9]{2})_[0-9]{4}")  # as in 100_0042.JPG
# A number; or the marks that copying leaves, with any number that is set off before them: cat_1 (2), cat_1 - Copy.
_TRAILING_NUMBER = re.compile(
    r"([\s_.-]*[0-9]+|([\s_.-]+[0-9]+)?(\s*\([0-9]+\)|[\s_-]+copy( [0-9]+)?)+)(\.(jpe?g|png))?$", re.IGNORECASE
)
# 2024, 2024-05 and 20240510, with any title after a full date; and DCIM's 202405__ and 100CANON.
_DATED_FOLDER = re.compile(
    r"(19[89]|20[0-3])[0-9]([-_. ]?[01][0-9]([-_. ]?[0-3][0-9]([^0-9].*)?|_[_a-z])?)?|[1-9][0-9]{2}[A-Z_][A-Z0-9_]{4}"
)
_LARGEST_SPARSE_CLASS = 999


class Images(NamedTuple):
    """The images of one collection: a source, or the sources that make up one split."""

    name: str
    paths: Sequence[str]
    places: Sequence[Place]
    cls_labels: Sequence[str]  # the labels of WebDataset's `.cls` members; empty if there are none

    @property
    def is_flat(self) -> bool:
        """Whether most lie in no class folder."""
        in_folders = sum(bool(place.folders) for place in self.places)
        return in_folders < len(self.places) / 2


class Guess(NamedTuple):
    """A scheme, with a note for the user if a likely one was passed over."""

    scheme: str
    note: str = ""


def is_scheme(text: str) -> bool:
    """Whether a value of `--labels` names a scheme, and not a table."""
    return _SCHEME.fullmatch(text) is not None


def guess(images: Images) -> Guess:
    """Choose a scheme whose classes a person would accept, or "none". Raises `InputError` if two are as likely."""
    if images.cls_labels:
        return Guess("cls")
    classes = sorted({place.folders[0] for place in images.places if place.folders}, key=natural_key)
    if len(classes) < 2 and all(map(is_numbered, images.paths)):
        if _are_class_numbers([stem_of(path) for path in images.paths]):
            return Guess("prefix")
        shown = examples([stem_of(path) for path in images.paths[:4]])
        return Guess("none", f"Names such as {shown} look like a camera's. If they are classes, give --labels prefix.")
    if sum(map(is_dated, classes)) > len(classes) / 2:
        return Guess(
            "none",
            f"Folders such as {examples(classes)} look like a camera's. If they are classes, give --labels folder.",
        )
    if repeated := repeated_subfolders(images.places):
        raise InputError(
            f"which folders of {images.name} are the classes? Give --labels folder for "
            f"{examples(classes)}, or --labels folder:2 for {examples(repeated)}"
        )
    if len(classes) > 1 and (inside := _inside_a_training_folder(images)):
        raise InputError(
            f"{images.name} has a training folder, but no test folder beside it. Name only that folder as the source "
            f"for the classes {examples(inside)}, or give --labels folder for {examples(classes)}"
        )
    if not classes and any(map(is_shard, images.paths[0].split("/"))):
        return Guess("none", "Numbered tars are taken for shards. If they are classes, give --labels folder.")
    return Guess("folder" if classes else "none")


def _inside_a_training_folder(images: Images) -> list[str]:
    """Return the subfolders of a training folder, if it has several and no loose image.

    Otherwise "train" may be a class.
    """
    subfolders = set()
    for _, folders in set(images.places):
        if folders and subset_named(folders[0]) == TRAIN:
            if len(folders) == 1:
                return []
            subfolders.add(folders[1])
    return sorted(subfolders, key=natural_key) if len(subfolders) > 1 else []


def has_class_numbers(images: Images) -> bool:
    """Whether the files are named CLASS_NUMBER, with more than one class."""
    if not all(map(is_numbered, images.paths)):
        return False
    stems = [stem_of(path) for path in images.paths]
    prefixes = {stem.partition("_")[0] for stem in stems}
    return len(prefixes) > 1 and _are_class_numbers(stems)


def guess_among(images: Images, earlier: Collection[str]) -> Guess:
    """Choose a scheme for a source that joins others: one of their `earlier` schemes, or "none"."""
    if "prefix" in earlier and any(map(is_numbered, images.paths)):
        return Guess("prefix")
    found = guess(images) if set(earlier) - {"none", "prefix"} else Guess("none")
    return found if found.scheme in earlier else Guess("none")


def is_numbered(path: str) -> bool:
    """Whether a file's name is two numbers, such as `12_345.jpg`."""
    return _NUMBERED.fullmatch(stem_of(path)) is not None


def is_dated(folder: str) -> bool:
    """Whether a folder is named by a date, or as a camera names one."""
    return _DATED_FOLDER.fullmatch(folder) is not None


def _are_class_numbers(stems: Sequence[str]) -> bool:
    """Classes have small numbers, or fill their range, and have several images each. Dates and counters do not."""
    numbers = {int(stem.partition("_")[0]) for stem in stems}
    is_small = max(numbers) <= max(_LARGEST_SPARSE_CLASS, 2 * len(numbers))
    has_several_each = len(stems) >= 2 * len(numbers)
    return is_small and has_several_each and not all(map(_CAMERA_COUNTER.fullmatch, stems))


def stem_of(path: str) -> str:
    """Return a file's name without its suffix."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def apply(scheme: str, images: Images) -> list[str]:
    """Return each image's label under a scheme, or "" for none."""
    kind, _, number = scheme.partition(":")
    match kind:
        case "folder":
            level = int(number or 1)
            return [folders[level - 1] if len(folders) >= level else "" for _, folders in images.places]
        case "prefix":
            return [stem.partition("_")[0] if "_" in stem else "" for stem in map(stem_of, images.paths)]
        case "name":
            return [_TRAILING_NUMBER.sub("", stem_of(path)) for path in images.paths]
        case "blocks":
            rank = {path: index for index, path in enumerate(sorted(images.paths, key=natural_key))}
            return [str(rank[path] // int(number)) for path in images.paths]
        case "cls" if images.cls_labels:
            return list(images.cls_labels)
    return [""] * len(images.paths)
