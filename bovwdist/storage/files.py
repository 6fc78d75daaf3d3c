"""Bytes in and out of any fsspec file system. `faults` decides what each error means."""

import contextlib
import io
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import IO, Any
from urllib.parse import urlsplit

import xxhash

from bovwdist.errors import InputError
from bovwdist.storage import disk
from bovwdist.storage.faults import http_status, retry
from bovwdist.storage.filesystems import ask, is_bucket, is_local, is_session_based, is_web, locate, overlapped
from bovwdist.storage.streams import RetriedStream

Entry = dict[str, Any]  # as fsspec describes a file or a folder; the keys differ between back ends
_VERSION_FIELDS = (
    *("size", "mtime", "created", "ino", "ETag", "etag", "generation"),
    *("LastModified", "last_modified", "Last-Modified", "modify"),
)


def absolute(location: str | os.PathLike[str]) -> str:
    """Return the form that means the same on every worker: an absolute path, or a URL that holds no secret."""
    url = os.fspath(location).removeprefix("file://")
    if not url:
        raise InputError("a path is empty")
    if is_local(url):
        return os.path.abspath(os.path.expanduser(url))
    if urlsplit(url).password or (is_web(url) and urlsplit(url).username):
        raise InputError("a URL must not hold a password; put credentials in the environment or in fsspec's config")
    return url.rstrip("/")


def without_query(url: str) -> str:
    """Return the form of a URL that may be saved or shown.

    A web address loses its query, which may be a signature or a token.
    """
    return url.partition("?")[0] if is_web(url) else url


def recordable(location: str | os.PathLike[str]) -> str:
    """Return the absolute form of a place that a store will record, and that workers and later commands will read."""
    url = absolute(location)
    if url != without_query(url):
        raise InputError(
            f"{without_query(url)} was given with a query, which may be a secret and would be saved in the store. "
            "Download it first, or give its bucket's URL and put credentials in the environment"
        )
    return url


def resolved(url: str) -> str:
    """Return the URL with every symbolic link followed."""
    return os.path.realpath(url) if is_local(url) else url


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    """Read a whole file, or its bytes from `start` up to `end`."""
    is_whole = start is None and end is None
    if is_local(url) and is_whole:  # fsspec would double the cost of a small file
        return retry(url, lambda: disk.read(url))
    return ask(url, lambda filesystem, path: filesystem.cat_file(path, start=start, end=end))


def read_if_present(url: str) -> bytes | None:
    """Read a whole file, or return `None` if it does not exist."""
    try:
        return read(url)
    except FileNotFoundError:
        return None


def read_many(urls: Sequence[str]) -> list[bytes | None]:
    """Read several files of one storage at once, with `None` for each that does not exist."""
    return overlapped(urls[0], read_if_present, urls) if urls else []


def reading(url: str, ahead: bool = True) -> IO[bytes]:
    """Open a seekable stream. With `ahead`, remote storage is read tens of megabytes at a time."""
    return io.BufferedReader(RetriedStream(url, read_ahead=ahead))


def write(url: str, data: bytes | memoryview, durable: bool = False) -> None:
    """Write a file atomically: readers never see a part. A `durable` file also outlasts a power cut."""
    if is_local(url):
        retry(url, lambda: disk.write(url, data, durable))
    elif is_session_based(url):
        ask(url, lambda filesystem, path: _write_by_draft(url, data))
    else:
        ask(url, lambda filesystem, path: filesystem.pipe_file(path, bytes(data)))


def _write_by_draft(url: str, data: bytes | memoryview) -> None:
    with _drafting(url) as file:
        file.write(data)


def create(url: str, data: bytes) -> bool:
    """Write a durable file unless it exists, and say whether it is now ours. Of writers that race, one wins."""
    try:
        if is_local(url):
            retry(url, lambda: disk.create(url, data))
        elif is_session_based(url):
            _require_absent(url)
            write(url, data)
        else:
            ask(url, lambda filesystem, path: _put_if_absent(url, filesystem, path, data))
    except FileExistsError:
        return read_if_present(url) == data  # a first try may have arrived, and only its answer been lost
    return True


def _put_if_absent(url: str, filesystem: Any, path: str, data: bytes) -> None:
    try:
        filesystem.pipe_file(path, data, mode="create")
    except Exception as error:
        if http_status(error) != HTTPStatus.NOT_IMPLEMENTED:
            raise
        _require_absent(url)
        filesystem.pipe_file(path, data)


def _require_absent(url: str) -> None:
    if exists(url):
        raise FileExistsError(url)


@contextlib.contextmanager
def writing(url: str) -> Iterator[IO[bytes]]:
    """Open a stream for writing. The file appears only when it is complete."""
    writer = _uploading if is_bucket(url) else _drafting
    with writer(url) as file:
        yield file


@contextlib.contextmanager
def _uploading(url: str) -> Iterator[IO[bytes]]:
    """Write to a bucket. `_drafting` would make a bucket for the folder, and expand wildcards when it renames."""
    filesystem, path = locate(url)
    file = filesystem.open(path, "wb", autocommit=False)
    try:
        with file:
            yield file
        file.commit()
    except BaseException:
        with contextlib.suppress(Exception):
            file.discard()
        raise


@contextlib.contextmanager
def _drafting(url: str) -> Iterator[IO[bytes]]:
    filesystem, path = locate(url)
    draft = disk.draft_of(path)
    filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
    try:
        with filesystem.open(draft, "wb") as file:
            yield file
        rename = os.replace if is_local(url) else filesystem.mv
        rename(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            filesystem.rm_file(draft)
        raise


def write_many(contents: Mapping[str, bytes | memoryview]) -> None:
    """Write several files of one storage at once. `contents` is by URL."""
    if contents:
        overlapped(next(iter(contents)), lambda url: write(url, contents[url]), contents)


def info(url: str) -> Entry:
    """Return what the storage knows of a file or a folder. Links are followed."""

    def request(filesystem: Any, path: str) -> Entry:
        try:
            entry = filesystem.info(path)
        except OSError as error:
            # The answer to HEAD has no body, so a listing must name the cause. And keys that are limited to
            # `images/*` may list that folder, though they may not ask after the bare key `images`.
            if http_status(error) in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN) and _has_children(filesystem, path):
                return {"name": path, "type": "directory", "size": 0}
            raise
        if not is_web(url):
            return entry
        is_index_page = entry.get("mimetype") == "text/html"
        return entry | {"type": "directory" if is_index_page else "file", "size": entry["size"] or 0}

    return ask(resolved(url), request)


def stamp_of(entry: Mapping[str, Any]) -> int:
    """Hash a file's `Entry` into a stamp that changes whenever the content may have.

    The stamp is 0 if the storage gives no version.
    """
    version = [str(entry[name]) for name in _VERSION_FIELDS if name in entry]
    if len(version) < 2:  # the size alone is no version
        return 0
    return xxhash.xxh3_64_intdigest(repr((version, ())).encode())  # stores hold stamps of exactly this form


def _has_children(filesystem: Any, path: str) -> bool:
    return any(name.startswith(f"{path}/") for name in filesystem.ls(path, detail=False))


def exists(url: str) -> bool:
    """Whether a file or a folder is there."""
    try:
        info(url)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def names_in(url: str) -> list[str]:
    """Return the names in a folder, or none if the folder does not exist."""
    try:
        entries = ask(url, lambda filesystem, path: filesystem.ls(path, detail=False))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [posixpath.basename(entry.rstrip("/")) for entry in entries]


def remove(url: str) -> None:
    """Delete a file, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        ask(url, lambda filesystem, path: filesystem.rm_file(path))


def tree(url: str) -> dict[str, int]:
    """Return the size in bytes of every file at or under `url`, by its URL."""

    def request(filesystem: Any, path: str) -> dict[str, int]:
        entries = filesystem.find(path, detail=True)
        return {url + name[len(path) :]: entry.get("size", 0) for name, entry in entries.items()}

    return ask(url, request)


def remove_if_empty(folder: str) -> None:
    """Delete a local folder that holds nothing. Object stores have no folders to delete."""
    if is_local(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
