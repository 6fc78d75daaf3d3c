"""Find the segmentation masks among listed images.

A mask is named after a photo: it has the same name beside it, that name with a word such as `_mask`, or that name in a
folder such as `masks/`. Names only raise the suspicion. A file is a mask if it is also made of flat regions, while its
photo has the same shape and is not.
"""

import contextlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.errors import UnreadableFile
from bovwdist.inputs.contents import read_all
from bovwdist.inputs.decoding.pixels import pixels_of
from bovwdist.settings import Limits
from bovwdist.store.columns import File, in_reading_order

_WORD = r"(?:masks?|seg(?:mentation)?s?|gt|ground[-_ ]?truths?|labels?|annotations?|trimaps?)"
_IN_NAME = re.compile(rf"[-_. ]{_WORD}(?:[-_. ]?[0-9]{{1,3}})?$|^{_WORD}[-_. ]", re.IGNORECASE)
_IN_FOLDER = re.compile(rf"(?:^|[-_ ]){_WORD}(?:$|[-_ ]|class|object)", re.IGNORECASE)
_SAMPLED = 18  # suspects of one naming; if they are all masks or none is, the others are taken to be alike
_SIDE = 256
_FLAT_SHARE = 0.4  # of a mask's pixels equal all their neighbours
_SHADED_SHARE = 0.005  # of them, at most, lie within patches that vary
_SMALLEST_REGION = 50  # pixels
_RIPPLE = 20  # levels, by which JPEG disturbs a region beside a sharp edge


class _Suspect(NamedTuple):
    file: File
    namesakes: Sequence[File]  # one of which may be its photo; it may be among them itself


class _Look(NamedTuple):
    is_flat: bool
    aspect: float


def find_masks(files_by_source: dict[str, list[File]], limits: Limits) -> set[str]:
    """Return the paths of the masks."""
    masks: set[str] = set()
    for suspects in _suspects_by_naming(files_by_source).values():
        by_size = sorted(suspects, key=lambda suspect: suspect.file.size)
        sample = by_size if len(by_size) <= _SAMPLED else _ends_and_middle(by_size)
        found = _confirmed(sample, limits)
        if len(found) == len(sample):
            masks.update(suspect.file.path for suspect in suspects)
        elif found:
            masks.update(found if sample is by_size else _confirmed(suspects, limits))
    return masks


def _ends_and_middle(by_size: Sequence[_Suspect]) -> list[_Suspect]:
    """Sample the suspects by size.

    A stray photo would be among the largest files, and a stray mask among the smallest.
    """
    count = _SAMPLED // 3
    middle = np.linspace(count, len(by_size) - count - 1, count, dtype=int)
    return [*by_size[:count], *(by_size[index] for index in middle), *by_size[-count:]]


def _suspects_by_naming(files_by_source: dict[str, list[File]]) -> dict[tuple[str, str], list[_Suspect]]:
    """Group the files that are named as masks would be, by the mark in their names and by their suffix."""
    marked: list[tuple[File, str, str, str]] = []
    plain: dict[str, list[File]] = defaultdict(list)  # by stem
    mark_of_folder = cache(_mark_of_folder)
    for root, files in files_by_source.items():
        start = len(posixpath.dirname(root))  # the source's own name counts too
        for file in files:
            folder, _, name = file.path.rpartition("/")
            stem, _, suffix = name.rpartition(".")
            if mark := "name" if _IN_NAME.search(stem) else mark_of_folder(folder[start:]):
                marked.append((file, _IN_NAME.sub("", stem), mark, suffix))
            if mark != "name":
                plain[stem].append(file)

    suspects = defaultdict(list)
    for file, stem, mark, suffix in marked:
        if (namesakes := plain.get(stem)) and namesakes != [file]:
            suspects[mark, suffix].append(_Suspect(file, namesakes))
    for file, namesakes in _beside_namesakes(plain):
        suspects["", file.path.rpartition(".")[2]].append(_Suspect(file, namesakes))
    return suspects


def _mark_of_folder(folder: str) -> str:
    return next((f"{name}/" for name in folder.split("/") if _IN_FOLDER.search(name)), "")


def _beside_namesakes(by_stem: dict[str, list[File]]) -> Iterator[tuple[File, list[File]]]:
    """Yield each file whose folder has others that differ only in their suffix, with all of those."""
    for files in (files for files in by_stem.values() if len(files) > 1):
        by_folder = defaultdict(list)
        for file in files:
            by_folder[file.path.rpartition("/")[0]].append(file)
        for together in (together for together in by_folder.values() if len(together) > 1):
            yield from ((file, together) for file in together)


def _confirmed(suspects: Sequence[_Suspect], limits: Limits) -> list[str]:
    """Return the paths of the suspects that look like masks of their photos."""
    looks = _looks([suspect.file for suspect in suspects], limits)
    flat = [suspect for suspect in suspects if suspect.file.path in looks and looks[suspect.file.path].is_flat]
    photos = {suspect.file.path: _likeliest_photo(suspect) for suspect in flat}
    looks |= _looks(list(photos.values()), limits)

    def is_mask(path: str) -> bool:
        photo = looks.get(photos[path].path)
        return bool(photo and not photo.is_flat and abs(photo.aspect / looks[path].aspect - 1) < 0.03)

    return list(filter(is_mask, photos))


def _likeliest_photo(suspect: _Suspect) -> File:
    """Choose the namesake outside any folder of masks whose folders are most like the suspect's; then the largest."""
    folders = suspect.file.path.split("/")[:-1]

    def likeness(other: File) -> tuple[int, int, int]:
        others = other.path.split("/")[:-1]
        marks = sum(bool(_IN_FOLDER.search(name)) for name in others)
        return -marks, _shared_start(folders, others) + _shared_start(folders[::-1], others[::-1]), other.size

    return max((other for other in suspect.namesakes if other != suspect.file), key=likeness)


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def _looks(files: Sequence[File], limits: Limits) -> dict[str, _Look]:
    """Look at these files. One that cannot be read is left out, and fails later as any other does."""
    looks, ordered = {}, in_reading_order(set(files))
    for file, data in zip(ordered, read_all(ordered, limits), strict=True):
        with contextlib.suppress(UnreadableFile):
            if isinstance(data, bytes):
                rgb = pixels_of(data, _SIDE, limits)
                looks[file.path] = _Look(_is_flat(rgb), rgb.shape[1] / rgb.shape[0])
    return looks


def _is_flat(rgb: np.ndarray) -> bool:
    """Whether an image is made of regions of one colour each, but for their edges and the ripples of JPEG."""
    ranges = cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).max(axis=2)
    is_flat, gray = ranges == 0, cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    is_region_level = np.bincount(gray[is_flat], minlength=256) > _SMALLEST_REGION
    is_explained = np.convolve(is_region_level, np.ones(2 * _RIPPLE + 1), "same")[gray] > 0
    is_rippled = is_explained & (cv2.dilate(ranges, np.ones((15, 15), np.uint8)) > 2 * _RIPPLE)
    is_shaded = cv2.erode((~is_flat & ~is_rippled).view(np.uint8), np.ones((7, 7), np.uint8)) > 0
    return bool(is_flat.mean() > _FLAT_SHARE and is_shaded.mean() < _SHADED_SHARE)
