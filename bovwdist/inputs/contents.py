"""Reading images' files, and deciding whether a file that cannot be read is itself to blame.

It is only if its storage is seen to work. Otherwise an unmounted disk, or keys that have been withdrawn, would pass
for a great many bad files, and a run would finish without them.
"""

import contextlib
import errno
import hashlib
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from bovwdist.errors import InputError, OutOfReach, StorageError, UnreadableFile
from bovwdist.inputs import archives
from bovwdist.inputs.names import is_image
from bovwdist.settings import Limits
from bovwdist.storage import faults, files
from bovwdist.storage.filesystems import is_web_service, overlapped
from bovwdist.store.columns import File

ID_BYTES = 16
_READ_AHEAD, _READ_AHEAD_BYTES = 32, 128 << 20
_WITNESSES = 8
CHANGED = "the file has changed since it was listed"


class Withheld(UnreadableFile):
    """It is there, but its permissions or a bad sector keep it from being read."""


def content_id(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:ID_BYTES]


def is_unchanged(data: bytes | UnreadableFile, listed_id: np.ndarray) -> bool:
    return isinstance(data, bytes) and content_id(data) == listed_id.tobytes()


def reason_for(error: OSError) -> str:
    cause = faults.describe(error)
    return f"cannot read: {cause if cause.startswith('HTTP') else cause.lower()}"


def read_named(url: str, limits: Limits) -> bytes:
    """Read a file that the user has named, so that any fault in it is the call's."""
    shown = files.without_query(url)
    with faults.as_mistake(f"cannot read {shown}"):
        entry = files.info(url)
        if entry["type"] == "directory":
            raise InputError(f"{shown} is a folder, and one image is wanted")
        if refusal := _too_large(entry["size"], limits):
            raise InputError(f"{shown}: {refusal}")
        return files.read(url)


def read_all(wanted: Sequence[File], limits: Limits) -> Iterator[bytes | UnreadableFile]:
    """Yield each file's bytes, or what is wrong with it. Remote files are fetched several at a time."""

    def attempt(file: File) -> bytes | UnreadableFile:
        try:
            return read_file(file, limits, wanted)
        except UnreadableFile as error:
            return error

    start = 0
    while start < len(wanted):
        group = _fetched_together(wanted[start : start + _READ_AHEAD])
        yield from overlapped(group[0].archive or group[0].path, attempt, group)
        start += len(group)


def _fetched_together(upcoming: Sequence[File]) -> Sequence[File]:
    """Return as many of the upcoming files as are worth holding in memory at once."""
    first = upcoming[0]
    if not is_web_service(first.archive or first.path) or archives.is_compressed_tar(first.archive):
        return upcoming[:1]
    fitting = int(np.searchsorted(np.cumsum([file.size for file in upcoming]), _READ_AHEAD_BYTES))
    return upcoming[: max(fitting, 1)]


def read_file(file: File, limits: Limits, others: Sequence[File] = ()) -> bytes:
    """Raises `UnreadableFile` if the file is to blame, and else a `StorageError`. `others` may bear witness."""
    if refusal := _too_large(file.size, limits):
        raise UnreadableFile(refusal)
    if file.archive:
        return archives.read_member(file)
    try:
        return _read_plain(file.path)
    except OSError as error:
        if not _storage_works(file.path, isinstance(error, PermissionError), others):
            shown = files.without_query(file.path)
            raise OutOfReach(f"cannot read {shown}, nor what lay beside it ({faults.describe(error)})") from error
    try:
        return _read_plain(file.path)  # the storage may have come back just before it was asked
    except OSError as error:
        raise (UnreadableFile if isinstance(error, FileNotFoundError) else Withheld)(reason_for(error)) from error


def _read_plain(url: str, end: int | None = None) -> bytes:
    """Raises `OSError` for all that may be one file's fault, which on a disk includes an I/O error."""
    try:
        return files.read(url) if end is None else files.read(url, 0, end)
    except StorageError as error:
        if files.is_local(url) and isinstance(cause := error.__cause__, OSError) and cause.errno == errno.EIO:
            raise cause from None
        raise


def _too_large(size: int | None, limits: Limits) -> str | None:
    is_within = (size or 0) <= limits.file_megabytes * 1e6
    return None if is_within else f"larger than {limits.file_megabytes:g} MB (limits.file_megabytes)"


def _storage_works(url: str, was_denied: bool, others: Sequence[File]) -> bool:
    folder = posixpath.dirname(url)
    # A folder may hold millions of files, so those at hand are asked before it is listed.
    if _any_readable(file.path for file in others if posixpath.dirname(file.path) == folder and file.path != url):
        return True
    try:
        if was_denied and files.is_local(url):
            return files.exists(url)
        names = files.names_in(folder)
    except OSError:
        return False
    images = (f"{folder}/{name}" for name in names if is_image(name))
    return _any_readable(other for other in images if other != url)


def _any_readable(urls: Iterable[str]) -> bool:
    for url in islice(urls, _WITNESSES):
        with contextlib.suppress(OSError):
            _read_plain(url, end=1)
            return True
    return False
