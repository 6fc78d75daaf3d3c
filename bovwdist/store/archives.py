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
from typing import IO, Any, NamedTuple

from bovwdist.errors import InputError
from bovwdist.store import files

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".tar.gz": gzip.open,
    ".tgz": gzip.open,
    ".tar.bz2": bz2.open,
    ".tar.xz": lzma.open,
}
_ALWAYS_ALLOWED_BYTES = 100_000_000  # small archives of plain drawings expand enormously, and harmlessly
BROKEN = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)
_lock = threading.Lock()


class Member(NamedTuple):
    name: str
    size: int
    offset: int  # of the data in a tar; the member's number in a zip


def is_archive(url: str) -> bool:
    return url.lower().endswith((".zip", ".tar", *_DECOMPRESSORS))


def is_compressed_tar(url: str) -> bool:
    return url.lower().endswith(tuple(_DECOMPRESSORS))


def open_stream(url: str) -> IO[bytes]:
    """The archive's bytes, with any compression around a tar taken off."""
    filesystem, path = files.locate(url)
    raw = files.patiently(url, lambda: filesystem.open(path, "rb"))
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
    except (*BROKEN, OSError) as error:
        raise InputError(f"cannot read the archive {url}: {error}") from error


def _zip_members(stream: IO[bytes]) -> Iterator[Member]:
    for number, info in enumerate(zipfile.ZipFile(stream).infolist()):
        if not info.is_dir() and info.external_attr >> 28 != 0xA:  # not a symbolic link
            yield Member(_zip_name(info), info.file_size, number)


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Zip tools on macOS and Linux write a name's own bytes without saying so, and zipfile takes those for DOS text."""
    from_unix_unmarked = info.create_system == 3 and not info.flag_bits & 0x800
    return info.filename.encode("cp437").decode(errors="surrogateescape") if from_unix_unmarked else info.filename


def _tar_members(stream: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for info in archive:
            if info.isreg():
                yield Member(info.name, info.size, info.offset_data)


def read_member(url: str, version: int, offset: int, size: int) -> bytes:
    """`version` tells a replaced archive from the one that this process holds open."""
    if url.lower().endswith(".tar"):
        return files.read(url, offset, offset + size)

    def read() -> bytes:
        with _lock:
            try:
                opened = _opened(url, version)
                if isinstance(opened, zipfile.ZipFile):
                    with opened.open(opened.infolist()[offset]) as member:
                        return member.read(size)
                opened.seek(offset)  # cheap going forwards, which is the order of a listing
                return opened.read(size)
            except (*BROKEN, RuntimeError, IndexError) as error:  # zipfile's word for a password, or a rare method
                reason = "it has a password" if "password" in str(error) else str(error).split(" for file")[0]
                raise InputError(f"unreadable in its archive: {reason}") from error

    return files.patiently(url, read)


@lru_cache(maxsize=32)
def _opened(url: str, version: int) -> zipfile.ZipFile | IO[bytes]:
    stream = open_stream(url)
    return zipfile.ZipFile(stream) if url.lower().endswith(".zip") else stream
