"""The files of a run's images, for showing them and for matching their keypoints with a query's."""

import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.model import Catalogue
from bovwdist.errors import BovwError, BovwWarning, UnreadableFile
from bovwdist.features.sift import Sift
from bovwdist.inputs.contents import CHANGED, is_unchanged, read_file
from bovwdist.inputs.decoding.pixels import Content, pixels_of
from bovwdist.retrieval.objects import two_images
from bovwdist.retrieval.objects.keypoints import Keypoints, extent_of, from_stored
from bovwdist.settings import Limits
from bovwdist.storage import faults
from bovwdist.storage.filesystems import overlapped
from bovwdist.text import counted

_MATCHING_SIDE = 512
_MATCHING_SIFT = Sift(side=_MATCHING_SIDE, max_points=1000, contrast=0.02)


class Originals(NamedTuple):
    """Images' files, with a thumbnail for each that is out of reach or has changed."""

    contents: dict[int, bytes]  # by row
    caveat: str | None  # what to tell the user if there are any thumbnails

    def warn(self) -> None:
        if self.caveat:
            warnings.warn(self.caveat, BovwWarning, stacklevel=2)


def read_originals(catalogue: Catalogue, rows: Sequence[int]) -> Originals:
    if not rows:
        return Originals({}, None)
    collection = catalogue.collection
    attempts = overlapped(collection.manifest.paths[rows[0]], partial(_file_or_problem, collection), rows)
    contents = {row: data for row, data in zip(rows, attempts, strict=True) if isinstance(data, bytes)}
    if not (problems := [problem for problem in attempts if isinstance(problem, str)]):
        return Originals(contents, None)

    missing = [row for row in rows if row not in contents]
    contents |= zip(missing, overlapped(collection.manifest.output.root, collection.thumbnail, missing), strict=True)
    caveat = (
        f"Thumbnails stand in for {counted(len(missing), 'image')} out of reach, and match less well: {problems[0]}."
    )
    return Originals({row: contents[row] for row in rows}, f"{caveat} {catalogue.if_moved}.")


def matched_points(query: Content, others: Iterable[bytes], limits: Limits) -> list[np.ndarray]:
    """Return for each of the others the points that geometry confirms: x and y in the query, and then in the other.

    They are in fractions of the images' sides.
    """

    def keypoints(content: Content) -> tuple[Keypoints, np.ndarray]:
        pixels = pixels_of(content, _MATCHING_SIDE, limits)
        extent = extent_of(pixels.shape[1], pixels.shape[0])
        return from_stored(_MATCHING_SIFT.extract(pixels), extent), extent

    in_query, query_extent = keypoints(query)
    return [
        np.hstack(two_images.inliers(in_query, in_other)) / np.append(query_extent, extent)
        for in_other, extent in map(keypoints, others)
    ]


def _file_or_problem(collection: Collection, row: int) -> bytes | str:
    manifest = collection.manifest
    try:
        with faults.impatiently():
            data = read_file(manifest.file(row), collection.limits)
    except UnreadableFile as error:
        return f"{manifest.paths[row]}: {error}"
    except BovwError as error:
        return str(error)
    return data if is_unchanged(data, manifest.ids[row]) else f"{manifest.paths[row]}: {CHANGED}"
