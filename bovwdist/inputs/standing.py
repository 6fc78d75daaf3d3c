"""How listed files stand now: whether they are unchanged, which are one file, and which people would rather keep."""

import os
import posixpath
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from bovwdist.inputs.contents import is_unchanged, read_all
from bovwdist.settings import Limits
from bovwdist.storage import files
from bovwdist.store.columns import File
from bovwdist.text import natural_key

_BACKUP_FOLDER = re.compile(
    r"(?<![a-z])(back[-_ ]?ups?|bak|old|archived?|cop(y|ies)|dup(licate)?s?|trash|te?mp|cache|downloads)(?![a-z])", re.I
)
_COPY_NAME = re.compile(
    r"(?<![a-z])(copy|kopie|copie|copia|bak|backup|dup(licate)?|old|edited)(?![a-z])|\(\d+\)$|~$", re.I
)


class Standing(NamedTuple):
    """A listed file that still has its listed content.

    Attributes
    ----------
    path : str
    identity : hashable
        It is equal for the paths that lead to one file, through symbolic links, hard links or two mounts of a disk.
    is_indirect : bool
        Whether the path goes through a symbolic link, or into an archive.
    modified : float
        It is 0 for a file that is not local.
    """

    path: str
    identity: Hashable
    is_indirect: bool
    modified: float = 0


def standings_of(listed: Sequence[File], ids: np.ndarray, limits: Limits) -> list[Standing | None]:
    """Look at each file again. One that has changed or gone since it was listed has no standing."""
    is_same = list(map(_has_same_stamp, listed))
    doubtful = [index for index, same in enumerate(is_same) if not same]
    for index, data in zip(doubtful, read_all([listed[index] for index in doubtful], limits), strict=True):
        is_same[index] = is_unchanged(data, ids[index])
    return [_standing(file) if same else None for file, same in zip(listed, is_same, strict=True)]


def identical_in_order(standings: Sequence[Standing]) -> list[int]:
    """Order files that have the same bytes: first the real file with the plain name, outside any backup folder."""
    stems = {_stem(standing.path) for standing in standings}

    def key(index: int) -> tuple:
        standing = standings[index]
        stem = _stem(standing.path)
        extends_another = any(stem[:end] in stems and not stem[end].isalnum() for end in range(1, len(stem)))
        return standing.is_indirect, *_signs_of_a_copy(standing.path), extends_another, natural_key(standing.path)

    return sorted(range(len(standings)), key=key)


def preference(standing: Standing) -> tuple:
    """Return a key for files whose pixels do not tell which was made from which. The older one comes first."""
    return *_signs_of_a_copy(standing.path), standing.modified, natural_key(standing.path)


def _has_same_stamp(file: File) -> bool:
    """Whether a local file's size, times and inode are as they were listed, so that it need not be read."""
    if file.archive or not (file.stamp and files.is_local(file.path)):
        return False
    try:
        return files.stamp_of(files.info(file.path)) == file.stamp
    except OSError:
        return False


def _standing(file: File) -> Standing | None:
    if file.archive or not files.is_local(file.path):
        return Standing(
            file.path, (files.resolved(file.archive), file.offset) if file.archive else file.path, bool(file.archive)
        )
    try:
        status = os.stat(file.path)
    except OSError:
        return None
    is_indirect = files.resolved(file.path) != file.path
    return Standing(file.path, (status.st_dev, status.st_ino), is_indirect, status.st_mtime)


def _signs_of_a_copy(path: str) -> tuple[int, bool]:
    return len(_BACKUP_FOLDER.findall(posixpath.dirname(path))), bool(_COPY_NAME.search(_stem(path)))


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]
