"""Zip and tar archives, read in place. No member's name ever becomes a path on disk."""

import bisect
import bz2
import gzip
import io
import lzma
import posixpath
import stat
import struct
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import IO, Any, NamedTuple, Self

from bovwdist.errors import Damage, InputError, OutOfReach, UnreadableFile
from bovwdist.storage import faults, files
from bovwdist.store import Store, layout
from bovwdist.store.columns import File
from bovwdist.text import encodable

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".tar.gz": gzip.open,
    ".tgz": gzip.open,
    ".tar.bz2": bz2.open,
    ".tar.xz": lzma.open,
}
_ALWAYS_ALLOWED_BYTES = 100_000_000  # small archives of plain drawings expand enormously, and harmlessly
# bzip2 and gzip raise OSError for bad data, and `files.reading` never does.
_BROKEN = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError)
# zipfile raises the last two for a name that is falsely marked as UTF-8, and for a version that it does not know.
_BROKEN_DIRECTORY = (zipfile.BadZipFile, UnicodeDecodeError, NotImplementedError)
_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800
_UNIX = 3  # as a zip member's `create_system`
_LONGEST_FIELD_BYTES = 0xFFFF  # of a zip member's name, and of its extra field
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # a zip member's signature, and the lengths of its name and extra field
_LONGEST_LABEL_BYTES = 1000
_REPLACED = "it has been replaced since it was listed"
_lock = threading.Lock()


class DamagedCopy(Damage):
    """The store's uncompressed copy of a compressed tar is missing or damaged."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.url = url

    def __str__(self) -> str:
        return f"the store is damaged: {self.url} is missing, or is not what was written. A run or an update mends it"

    def discard(self, store: Store) -> None:
        """Delete the copy, so that it is made again."""
        store.remove(self.url.removeprefix(f"{store.root}/"))


class Member(NamedTuple):
    """A regular file in an archive."""

    name: str
    size: int
    offset: int  # of the data in a tar; the member's number in a zip
    label: str = ""  # the text of a WebDataset's `.cls` member
    is_name_guessed: bool = False  # a zip does not say how the name is encoded


def is_archive(url: str) -> bool:
    """Whether the name is that of a zip or a tar."""
    return url.lower().endswith((".zip", ".tar", *_DECOMPRESSORS))


def _is_zip(url: str) -> bool:
    return url.lower().endswith(".zip")


def is_compressed_tar(url: str) -> bool:
    """Whether the name is that of a compressed tar, which can only be read from its start."""
    return url.lower().endswith(tuple(_DECOMPRESSORS))


def open_stream(url: str) -> IO[bytes]:
    """Open an archive. A compressed tar is decompressed as it is read."""
    stream = files.reading(url, ahead=not _is_zip(url))
    for suffix, decompressor in _DECOMPRESSORS.items():
        if url.lower().endswith(suffix):
            return decompressor(stream)
    return stream


def members(url: str, archive_size: int, max_expansion: float) -> Iterator[Member]:
    """List an archive's regular files, under names that stay inside it.

    Raises `InputError` if it is damaged, or if it expands to more than `max_expansion` times its `archive_size`.
    """
    allowed_bytes = max(archive_size * max_expansion, _ALWAYS_ALLOWED_BYTES)
    expanded_bytes = 0
    list_members = _zip_members if _is_zip(url) else _tar_members
    try:
        with open_stream(url) as stream:
            for member in list_members(stream):
                expanded_bytes += member.size + tarfile.BLOCKSIZE  # so that empty members count too
                if expanded_bytes > allowed_bytes:
                    raise InputError(f"{url} expands more than {max_expansion:g} times (limits.archive_expansion)")
                rooted = posixpath.normpath("/" + member.name.replace("\\", "/"))  # ".." cannot climb above a root
                yield member._replace(name=rooted.lstrip("/"))
    except (*_BROKEN, *_BROKEN_DIRECTORY) as error:
        raise InputError(f"cannot read the archive {url}: {error}") from error


def _zip_members(stream: IO[bytes]) -> Iterator[Member]:
    for number, info in enumerate(zipfile.ZipFile(stream).infolist()):
        unix_mode = info.external_attr >> 16
        if info.is_dir() or stat.S_ISLNK(unix_mode):
            continue
        name = _zip_name(info)
        is_unix_utf8 = info.create_system == _UNIX and encodable(name) == name
        is_certain = _states_encoding(info) or is_unix_utf8 or name.isascii()
        yield Member(name, info.file_size, number, is_name_guessed=not is_certain)


def _states_encoding(info: zipfile.ZipInfo) -> bool:
    """Whether a zip member says how its name is encoded.

    It may do so by a flag, or by an extra field in Unicode, which zipfile reads from Python 3.12 on.
    """
    has_unicode_field = info.filename != info.orig_filename.partition("\0")[0]
    return bool(info.flag_bits & _UTF8_FLAG) or has_unicode_field


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Zip tools on macOS and Linux write a name's own bytes without saying so, and zipfile takes those for DOS text."""
    if info.create_system == _UNIX and not _states_encoding(info):
        return info.filename.encode("cp437").decode(errors="surrogateescape")
    return info.filename


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a header that is cut short or damaged for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except (tarfile.TruncatedHeaderError, tarfile.InvalidHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error)) from None


def _tar_members(stream: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=stream, mode="r:", tarinfo=_StrictHeader) as archive:
        for info in archive:
            if not info.isreg():
                continue
            label = ""
            if info.name.endswith(".cls") and info.size <= _LONGEST_LABEL_BYTES:
                # tarfile has just read the header, so the stream is at the member's data.
                label = stream.read(info.size).decode(errors="surrogateescape")
            yield Member(info.name, info.size, info.offset_data, label.strip())


def read_member(file: File) -> bytes:
    """Read a file out of its archive. Raises `UnreadableFile` only if the member itself is to blame."""
    try:
        if _is_zip(file.archive):
            with _lock:
                directory = _zip_directory(file.archive, file.stamp)
            return directory.read(file)
        if is_compressed_tar(file.archive):
            with _lock:
                return _read_compressed(file)
        return _read_range(file.archive, file.offset, file.offset + file.size)
    except OSError as error:
        raise not_as_listed(file.archive, faults.describe(error)) from error


def not_as_listed(archive: str, cause: str) -> Damage | OutOfReach:
    """Return the error for an archive that has changed or gone since it was listed. No member is to blame for that."""
    return DamagedCopy(archive) if layout.is_inflated(archive) else OutOfReach(f"cannot read {archive} ({cause})")


def _read_range(archive: str, start: int, end: int) -> bytes:
    data = files.read(archive, start, end) if end > start else b""  # S3 answers an empty range with the whole object
    if len(data) != end - start:
        cause = "it has been cut short" if len(data) < end - start else "its server does not send parts of files"
        raise not_as_listed(archive, cause)
    return data


def _unreadable(cause: object) -> UnreadableFile:
    return UnreadableFile(f"unreadable in its archive: {str(cause).split(' for file')[0]}")


# In both caches, `stamp` tells a replaced archive from the one that this process knows.
@lru_cache(maxsize=32)
def _decompressing(url: str, stamp: int) -> IO[bytes]:
    return open_stream(url)


@lru_cache(maxsize=32)
def _zip_directory(url: str, stamp: int) -> "_ZipDirectory":
    return _ZipDirectory(url)


def _read_compressed(file: File) -> bytes:
    stream = _decompressing(file.archive, file.stamp)
    try:
        stream.seek(file.offset)  # cheap going forwards, which is the order of a listing
        return stream.read(file.size)
    except BaseException as error:
        _decompressing.cache_clear()  # a read that fails loses bytes, so later members would seem damaged
        if isinstance(error, _BROKEN):
            raise _unreadable(error) from error
        raise


class _ZipDirectory:
    """Fetches a member by one request for just its bytes, and so several at once. `ZipFile.open` can do neither."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._stamp = files.stamp_of(files.info(url))
        try:
            with open_stream(url) as stream, zipfile.ZipFile(stream) as archive:
                self._members = archive.infolist()
                self._starts = sorted([*(member.header_offset for member in self._members), archive.start_dir])
        except _BROKEN_DIRECTORY as error:
            raise not_as_listed(url, str(error)) from error

    def read(self, file: File) -> bytes:
        if file.offset >= len(self._members):
            raise not_as_listed(self._url, _REPLACED)
        member = self._members[file.offset]
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise _unreadable("it has a password")
        record = self._record_of(member)
        try:
            return _unzipped(record, member, file.size)
        except (*_BROKEN, struct.error, NotImplementedError) as error:
            if files.stamp_of(files.info(self._url)) != self._stamp:
                raise not_as_listed(self._url, _REPLACED) from error
            raise _unreadable(error) from error

    def _record_of(self, member: zipfile.ZipInfo) -> bytes:
        """Read a member's header and data, which end where the next record starts."""
        start = member.header_offset
        if not 0 <= start < self._starts[-1]:
            raise _unreadable("it lies outside the archive")
        next_start = self._starts[bisect.bisect_right(self._starts, start)]
        longest = _LOCAL_HEADER.size + 2 * _LONGEST_FIELD_BYTES + member.compress_size
        return _read_range(self._url, start, min(next_start, start + longest))


def _unzipped(record: bytes, member: zipfile.ZipInfo, size: int) -> bytes:
    signature, name_length, extra_length = _LOCAL_HEADER.unpack_from(record)
    if signature != b"PK\x03\x04":
        raise zipfile.BadZipFile("its header is damaged")
    data = io.BytesIO(record[_LOCAL_HEADER.size + name_length + extra_length :])
    return zipfile.ZipExtFile(data, "r", member).read(size)
