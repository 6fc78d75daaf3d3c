"""The ways to read a label off a path, and which of them it is safe to guess."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from bovwdist.errors import InputError
from bovwdist.images.layout import Place, repeated_subfolders
from bovwdist.text import examples, natural_key

_SCHEME = re.compile(r"auto|none|prefix|name|cls|folder(:[1-9][0-9]?)?|blocks:[1-9][0-9]{0,8}")
_NUMBERED = re.compile(r"[0-9]+_[0-9]+")
_CAMERA_COUNTER = re.compile(r"[1-9][0-9]{2}_[0-9]{4}")  # as in 100_0042.JPG
_TRAILING_NUMBER = re.compile(r"[\s_.-]*(\([0-9]+\)|[0-9]+)$")
# 2024, 2024-05 and 20240510, with any title after a full date; and DCIM's 100CANON.
_DATED_FOLDER = re.compile(
    r"(19[89]|20[0-3])[0-9]([-_. ]?[01][0-9]([-_. ]?[0-3][0-9]([^0-9].*)?)?)?|[1-9][0-9]{2}[A-Z_][A-Z0-9_]{4}"
)
_LARGEST_SPARSE_CLASS = 999


class Images(NamedTuple):
    """Those of one collection."""

    name: str
    paths: Sequence[str]
    places: Sequence[Place]
    stated: Sequence[str]  # the labels of WebDataset's `.cls` members; empty if there are none

    @property
    def is_flat(self) -> bool:
        """Whether most lie in no class folder."""
        return 2 * sum(bool(place.folders) for place in self.places) < len(self.places)


class Guess(NamedTuple):
    scheme: str
    note: str = ""


def is_scheme(text: str) -> bool:
    return _SCHEME.fullmatch(text) is not None


def guess(images: Images) -> Guess:
    """A scheme whose classes a person would accept, or none. Raises a question where two are as likely."""
    if images.stated:
        return Guess("cls")
    classes = sorted({place.folders[0] for place in images.places if place.folders}, key=natural_key)
    if len(classes) < 2 and all(map(is_numbered, images.paths)):
        if _are_class_numbers([stem_of(path) for path in images.paths]):
            return Guess("prefix")
        shown = examples([stem_of(path) for path in images.paths[:4]])
        return Guess("none", f"Names such as {shown} look like a camera's. If they are classes, give --labels prefix.")
    if classes and all(map(is_dated, classes)):
        return Guess(
            "none",
            f"Folders such as {examples(classes)} look like a camera's. If they are classes, give --labels folder.",
        )
    if repeated := repeated_subfolders(images.places):
        raise InputError(
            f"which folders of {images.name} are the classes? Give --labels folder for "
            f"{examples(classes)}, or --labels folder:2 for {examples(repeated)}"
        )
    return Guess("folder" if classes else "none")


def guess_among(images: Images, earlier: Collection[str]) -> Guess:
    """A source that joins others takes one of their schemes, or none."""
    if "prefix" in earlier and any(map(is_numbered, images.paths)):
        return Guess("prefix")
    found = guess(images) if set(earlier) - {"none", "prefix"} else Guess("none")
    return found if found.scheme in earlier else Guess("none")


def is_numbered(path: str) -> bool:
    return _NUMBERED.fullmatch(stem_of(path)) is not None


def is_dated(folder: str) -> bool:
    return _DATED_FOLDER.fullmatch(folder) is not None


def _are_class_numbers(stems: Sequence[str]) -> bool:
    """Classes have small numbers, or fill their range, and have several images each. Dates and counters do not."""
    numbers = {int(stem.partition("_")[0]) for stem in stems}
    is_small = max(numbers) <= max(_LARGEST_SPARSE_CLASS, 2 * len(numbers))
    return is_small and len(stems) >= 2 * len(numbers) and not all(map(_CAMERA_COUNTER.fullmatch, stems))


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def apply(scheme: str, images: Images) -> list[str]:
    """Each image's label, or "" for none."""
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
        case "cls" if images.stated:
            return list(images.stated)
    return [""] * len(images.paths)
