"""Bytes in and out of any fsspec file system. `faults` decides what each error means."""

import contextlib
import errno
import io
import os
import posixpath
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import IO, Any
from urllib.parse import urlsplit

import xxhash

from bovwdist.errors import InputError, StorageError
from bovwdist.storage.faults import describe, http_status, retry
from bovwdist.storage.filesystems import ask, is_bucket, is_local, is_session_based, is_web, locate, overlapped

_UNSUPPORTED = (errno.EPERM, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)
_VERSION_FIELDS = (
    *("size", "mtime", "created", "ino", "ETag", "etag", "generation"),
    *("LastModified", "last_modified", "Last-Modified", "modify"),
)


def absolute(location: str | os.PathLike[str]) -> str:
    """The form that means the same on every worker: an absolute path, or a URL that holds no secret."""
    url = os.fspath(location).removeprefix("file://")
    if not url:
        raise InputError("a path is empty")
    if is_local(url):
        return os.path.abspath(os.path.expanduser(url))
    if urlsplit(url).password or (is_web(url) and urlsplit(url).username):
        raise InputError("a URL must not hold a password; put credentials in the environment or in fsspec's config")
    return url.rstrip("/")


def without_query(url: str) -> str:
    """A web address's query may be a signature or a token, so this is the form that may be saved or shown."""
    return url.partition("?")[0] if is_web(url) else url


def recordable(location: str | os.PathLike[str]) -> str:
    """The absolute form of a place that a store will record, and that workers and later commands will read."""
    if (url := absolute(location)) != without_query(url):
        raise InputError(
            f"{without_query(url)} was given with a query, which may be a secret and would be saved in the store. "
            "Download it first, or give its bucket's URL and put credentials in the environment"
        )
    return url


def resolved(url: str) -> str:
    """With every link followed."""
    return os.path.realpath(url) if is_local(url) else url


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    if is_local(url) and start is end is None:  # fsspec would double the cost of a small file
        return retry(url, lambda: _read_local(url))
    return ask(url, lambda filesystem, path: filesystem.cat_file(path, start=start, end=end))


def _read_local(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def read_if_present(url: str) -> bytes | None:
    try:
        return read(url)
    except FileNotFoundError:
        return None


def read_many(urls: Sequence[str]) -> list[bytes | None]:
    """`None` for a file that does not exist."""
    return overlapped(urls[0], read_if_present, urls) if urls else []


def reading(url: str, ahead: bool = True) -> IO[bytes]:
    """A stream that can seek. Remote storage is read tens of megabytes `ahead`, or else only where it is asked."""
    options = {} if ahead else {"cache_type": "none"}
    stream = ask(url, lambda filesystem, path: filesystem.open(path, "rb", **options))
    return io.BufferedReader(_RetriedStream(url, stream))


class _RetriedStream(io.RawIOBase):
    """Raises no `OSError`, which zipfile, tarfile and Pillow would take for a damaged file."""

    def __init__(self, url: str, stream: IO[bytes]) -> None:
        self._url, self._stream, self._position = url, stream, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = self._stream.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        def read_here() -> bytes:
            self._stream.seek(self._position)
            return self._stream.read(len(buffer))

        try:
            data = retry(self._url, read_here)
        except OSError as error:
            raise StorageError(f"cannot read on in {self._url}: {describe(error)}") from error
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()


def write(url: str, data: bytes | memoryview, durable: bool = False) -> None:
    """Readers see the old content or the new, never a part. A `durable` file also outlasts a power cut."""
    if is_local(url):
        retry(url, lambda: _write_local(url, data, durable, os.replace))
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
            retry(url, lambda: _write_local(url, data, True, _link))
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


def _link(draft: str, path: str) -> None:
    try:
        os.link(draft, path)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        _require_absent(path)  # exFAT and some network shares have no hard links
        os.replace(draft, path)


def _require_absent(url: str) -> None:
    if exists(url):
        raise FileExistsError(url)


def _write_local(path: str, data: bytes | memoryview, durable: bool, publish: Callable[[str, str], None]) -> None:
    folder, draft = posixpath.dirname(path), _draft_of(path)
    os.makedirs(folder, exist_ok=True)
    try:
        with open(draft, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                _sync(file.fileno())
        publish(draft, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)
    if durable:
        _sync_folder(folder)
        _sync_folder(posixpath.dirname(folder))  # `folder` may be new


def _sync_folder(path: str) -> None:
    with contextlib.suppress(PermissionError):  # the store's parent need not be readable
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def _draft_of(path: str) -> str:
    return f"{path}.{uuid.uuid4().hex[:8]}.part"


@contextlib.contextmanager
def writing(url: str) -> Iterator[IO[bytes]]:
    """A stream whose file appears only when it is complete."""
    with _uploading(url) if is_bucket(url) else _drafting(url) as file:
        yield file


@contextlib.contextmanager
def _uploading(url: str) -> Iterator[IO[bytes]]:
    """With no folder made, which would be a bucket, and no move, which would expand wildcards in the name."""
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
    draft = _draft_of(path)
    filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
    try:
        with filesystem.open(draft, "wb") as file:
            yield file
        (os.replace if is_local(url) else filesystem.mv)(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            filesystem.rm_file(draft)
        raise


def write_many(contents: Mapping[str, bytes | memoryview]) -> None:
    if contents:
        overlapped(next(iter(contents)), lambda url: write(url, contents[url]), contents)


def info(url: str) -> dict[str, Any]:
    """What the storage knows of a file or a folder. Links are followed."""

    def request(filesystem: Any, path: str) -> dict[str, Any]:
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
    """From what `info` or a listing says of a file: it changes whenever the content may have. 0 if nothing tells."""
    known = [str(entry[name]) for name in _VERSION_FIELDS if name in entry]
    return xxhash.xxh3_64_intdigest(repr((known, ())).encode()) if len(known) > 1 else 0


def _has_children(filesystem: Any, path: str) -> bool:
    return any(name.startswith(f"{path}/") for name in filesystem.ls(path, detail=False))


def exists(url: str) -> bool:
    try:
        info(url)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def names_in(url: str) -> list[str]:
    """The names in a folder; none if it does not exist."""
    try:
        entries = ask(url, lambda filesystem, path: filesystem.ls(path, detail=False))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [posixpath.basename(entry.rstrip("/")) for entry in entries]


def remove(url: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        ask(url, lambda filesystem, path: filesystem.rm_file(path))


def tree(url: str) -> dict[str, int]:
    """The size of every file at or under `url`."""
    found, path = ask(url, lambda filesystem, path: (filesystem.find(path, detail=True), path))
    return {url + name[len(path) :]: entry.get("size", 0) for name, entry in found.items()}


def remove_if_empty(folder: str) -> None:
    """Object stores have no folders."""
    if is_local(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
