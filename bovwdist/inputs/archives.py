"""Zip and tar archives, read in place. No member's name ever becomes a path on disk."""

import bisect
import bz2
import gzip
import io
import lzma
import posixpath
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
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # a zip member's signature, and the lengths of its name and extra field
_LONGEST_LABEL_BYTES = 1000
_REPLACED = "it has been replaced since it was listed"
_lock = threading.Lock()


class DamagedCopy(Damage):
    """The store's own plain copy of a compressed tar."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.url = url

    def __str__(self) -> str:
        return f"the store is damaged: {self.url} is missing, or is not what was written. A run or an update mends it"

    def discard(self, store: Store) -> None:
        store.remove(self.url.removeprefix(f"{store.root}/"))


class Member(NamedTuple):
    name: str
    size: int
    offset: int  # of the data in a tar; the member's number in a zip
    label: str = ""  # the text of a WebDataset's `.cls` member
    is_name_guessed: bool = False  # a zip does not say how the name is encoded


def is_archive(url: str) -> bool:
    return url.lower().endswith((".zip", ".tar", *_DECOMPRESSORS))


def _is_zip(url: str) -> bool:
    return url.lower().endswith(".zip")


def is_compressed_tar(url: str) -> bool:
    return url.lower().endswith(tuple(_DECOMPRESSORS))


def open_stream(url: str) -> IO[bytes]:
    """The archive's bytes, with any compression around a tar taken off."""
    raw = files.reading(url, ahead=not _is_zip(url))
    return next((opener(raw) for end, opener in _DECOMPRESSORS.items() if url.lower().endswith(end)), raw)


def members(url: str, archive_size: int, max_expansion: float) -> Iterator[Member]:
    expanded, allowed = 0, max(archive_size * max_expansion, _ALWAYS_ALLOWED_BYTES)
    try:
        with open_stream(url) as stream:
            for member in _zip_members(stream) if _is_zip(url) else _tar_members(stream):
                if (expanded := expanded + member.size + tarfile.BLOCKSIZE) > allowed:
                    raise InputError(f"{url} expands more than {max_expansion:g} times (limits.archive_expansion)")
                parts = posixpath.normpath("/" + member.name.replace("\\", "/"))  # keeps ".." inside
                yield member._replace(name=parts.lstrip("/"))
    except _BROKEN as error:
        raise InputError(f"cannot read the archive {url}: {error}") from error


def _zip_members(stream: IO[bytes]) -> Iterator[Member]:
    for number, info in enumerate(zipfile.ZipFile(stream).infolist()):
        if not info.is_dir() and info.external_attr >> 28 != 0xA:  # not a symbolic link
            name = _zip_name(info)
            is_utf8 = info.flag_bits & _UTF8_FLAG or (_is_from_unix(info) and encodable(name) == name)
            yield Member(name, info.file_size, number, is_name_guessed=not (is_utf8 or name.isascii()))


def _is_from_unix(info: zipfile.ZipInfo) -> bool:
    return info.create_system == 3


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Zip tools on macOS and Linux write a name's own bytes without saying so, and zipfile takes those for DOS text."""
    from_unix_unmarked = _is_from_unix(info) and not info.flag_bits & _UTF8_FLAG
    return info.filename.encode("cp437").decode(errors="surrogateescape") if from_unix_unmarked else info.filename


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
            if info.isreg():
                is_label = info.name.endswith(".cls") and info.size <= _LONGEST_LABEL_BYTES
                label = (
                    stream.read(info.size).decode(errors="surrogateescape") if is_label else ""
                )  # it follows its header
                yield Member(info.name, info.size, info.offset_data, label.strip())


def read_member(file: File) -> bytes:
    try:
        if _is_zip(file.archive):
            with _lock:
                directory = _zip_directory(file.archive, file.stamp)
            return directory.read(file)
        if is_compressed_tar(file.archive):
            with _lock:
                return _read_onwards(_decompressing(file.archive, file.stamp), file)
        return _read_range(file.archive, file.offset, file.offset + file.size)
    except OSError as error:
        raise not_as_listed(file.archive, faults.describe(error)) from error


def not_as_listed(archive: str, cause: str) -> Damage | OutOfReach:
    """No member is to blame for what has become of its archive."""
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


def _read_onwards(stream: IO[bytes], file: File) -> bytes:
    try:
        stream.seek(file.offset)  # cheap going forwards, which is the order of a listing
        return stream.read(file.size)
    except _BROKEN as error:
        raise _unreadable(error) from error


class _ZipDirectory:
    """Fetches a member by one request for just its bytes, and so several at once. `ZipFile.open` can do neither."""

    def __init__(self, url: str) -> None:
        self._url, self._stamp = url, files.stamp_of(files.info(url))
        try:
            with open_stream(url) as stream, zipfile.ZipFile(stream) as archive:
                self._members = archive.infolist()
                self._starts = sorted([*(member.header_offset for member in self._members), archive.start_dir])
        except zipfile.BadZipFile as error:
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
        """Its header and its data, which end where the next record starts."""
        start = member.header_offset
        if not 0 <= start < self._starts[-1]:
            raise _unreadable("it lies outside the archive")
        next_start = self._starts[bisect.bisect_right(self._starts, start)]
        longest = _LOCAL_HEADER.size + 2 * 0xFFFF + member.compress_size
        return _read_range(self._url, start, min(next_start, start + longest))


def _unzipped(record: bytes, member: zipfile.ZipInfo, size: int) -> bytes:
    signature, *lengths = _LOCAL_HEADER.unpack_from(record)
    if signature != b"PK\x03\x04":
        raise zipfile.BadZipFile("its header is damaged")
    data = io.BytesIO(record[_LOCAL_HEADER.size + sum(lengths) :])
    return zipfile.ZipExtFile(data, "r", member).read(size)
