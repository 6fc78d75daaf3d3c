"""Zip and tar archives, read in place. No member's name ever becomes a path on disk."""

import bz2
import gzip
import lzma
import posixpath
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import IO, Any, NamedTuple, Self

from bovwdist.errors import Damage, InputError, OutOfReach, UnreadableFile
from bovwdist.store import Store, faults, files, layout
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
_UTF8_FLAG = 0x800
_LONGEST_LABEL_BYTES = 1000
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


def is_compressed_tar(url: str) -> bool:
    return url.lower().endswith(tuple(_DECOMPRESSORS))


def open_stream(url: str) -> IO[bytes]:
    """The archive's bytes, with any compression around a tar taken off."""
    raw = files.reading(url)
    return next((opener(raw) for end, opener in _DECOMPRESSORS.items() if url.lower().endswith(end)), raw)


def members(url: str, archive_size: int, max_expansion: float) -> Iterator[Member]:
    expanded, allowed = 0, max(archive_size * max_expansion, _ALWAYS_ALLOWED_BYTES)
    try:
        with open_stream(url) as stream:
            for member in _zip_members(stream) if url.lower().endswith(".zip") else _tar_members(stream):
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
        if not file.archive.lower().endswith(".tar"):
            with _lock:
                return _read_in(_opened(file.archive, file.stamp), file)
        data = files.read(file.archive, file.offset, file.offset + file.size) if file.size else b""
    except OSError as error:
        raise not_as_listed(file.archive, faults.describe(error)) from error
    if len(data) != file.size:
        raise not_as_listed(file.archive, "it has been cut short")
    return data


def not_as_listed(archive: str, cause: str) -> Damage | OutOfReach:
    """No member is to blame for what has become of its archive."""
    return DamagedCopy(archive) if layout.is_inflated(archive) else OutOfReach(f"cannot read {archive} ({cause})")


def _read_in(opened: zipfile.ZipFile | IO[bytes], file: File) -> bytes:
    try:
        if isinstance(opened, zipfile.ZipFile):
            with opened.open(opened.infolist()[file.offset]) as member:
                return member.read(file.size)
        opened.seek(file.offset)  # cheap going forwards, which is the order of a listing
        return opened.read(file.size)
    except (*_BROKEN, RuntimeError, IndexError) as error:  # zipfile's word for a password, or a rare method
        reason = "it has a password" if "password" in str(error) else str(error).split(" for file")[0]
        raise UnreadableFile(f"unreadable in its archive: {reason}") from error


@lru_cache(maxsize=32)
def _opened(url: str, stamp: int) -> zipfile.ZipFile | IO[bytes]:
    """`stamp` tells a replaced archive from the one that this process holds open."""
    stream = open_stream(url)
    try:
        return zipfile.ZipFile(stream) if url.lower().endswith(".zip") else stream
    except zipfile.BadZipFile as error:
        raise not_as_listed(url, str(error)) from error
