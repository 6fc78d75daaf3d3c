"""Bytes in and out of any fsspec file system, with patience for storage that comes and goes."""

import contextlib
import errno
import os
import posixpath
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

import fsspec

from bovwdist.errors import BovwError, InputError, lacks_extra

Result = TypeVar("Result")
OUTAGE_SECONDS = float(os.environ.get("BOVWDIST_OUTAGE_SECONDS", 300))
_QUICK_TRIES = 3
_FINAL = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


class StorageError(BovwError):
    """The storage itself is unusable, so no image is to blame."""


def is_local(url: str) -> bool:
    return "://" not in url


def absolute(location: str | os.PathLike[str]) -> str:
    """The form that means the same on every worker: an absolute path, or a URL that holds no secret."""
    url = os.fspath(location).removeprefix("file://")
    if not url:
        raise InputError("a path is empty")
    if is_local(url):
        return os.path.abspath(os.path.expanduser(url))
    if urlsplit(url).password:
        raise InputError("a URL must not hold a password; put credentials in the environment or in fsspec's config")
    return url.rstrip("/")


def locate(url: str) -> tuple[Any, str]:
    """The file system and the path within it. Each process finds its own credentials."""
    if is_local(url):
        return _filesystem("file"), url
    filesystem = _filesystem(url.partition("://")[0])
    return filesystem, filesystem._strip_protocol(url)


@lru_cache
def _filesystem(protocol: str) -> Any:
    try:
        # A cached listing hides others' new objects, and s3fs asks for a file's size before a concurrent read.
        single_request = {"max_concurrency": 1} if _EXTRAS.get(protocol) == "s3" else {}
        return fsspec.filesystem(protocol, use_listings_cache=False, **single_request)
    except ImportError as error:
        if protocol in _EXTRAS:
            raise lacks_extra(f"{protocol}://", _EXTRAS[protocol]) from error
        raise InputError(f"{protocol}:// needs another package: {error}") from error
    except ValueError as error:
        raise InputError(f"{protocol}:// is not a kind of storage that fsspec knows") from error


def patiently(url: str, action: Callable[[], Result], outage_seconds: float | None = None) -> Result:
    """Try again after a passing error, and wait out an outage with growing pauses."""
    deadline = time.monotonic() + (OUTAGE_SECONDS if outage_seconds is None else outage_seconds)
    tries = 0
    while True:
        try:
            return action()
        except (*_FINAL, BovwError):
            raise
        except Exception as error:
            tries += 1
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StorageError(f"no space is left for {url}; free some, and the same command resumes") from error
            if "Credentials" in type(error).__name__:
                raise InputError(f"cannot reach {url}: {error}") from error
            if _is_outage(url, error):
                if time.monotonic() >= deadline:
                    raise StorageError(f"the storage of {url} does not answer: {error}") from error
            elif tries >= _QUICK_TRIES:
                raise
            time.sleep(min(0.05 * 2**tries, 10))


def _is_outage(url: str, error: Exception) -> bool:
    if not isinstance(error, OSError):
        return not is_local(url)  # clients of remote storage raise classes of their own when they cannot connect
    # s3fs turns an answer whose code it does not know, such as a server's that is starting, into a plain I/O error.
    match getattr(error.__cause__, "response", None):
        case {"ResponseMetadata": {"HTTPStatusCode": 429 | 502 | 503 | 504}}:
            return True
    return isinstance(error, ConnectionError | TimeoutError) or error.errno == errno.EBUSY


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    if is_local(url) and start is end is None:  # fsspec would double the cost of a small file
        return patiently(url, lambda: _read_local(url))
    filesystem, path = locate(url)
    return patiently(url, lambda: filesystem.cat_file(path, start=start, end=end))


def _read_local(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def read_many(urls: Sequence[str]) -> list[bytes | None]:
    """`None` for a file that does not exist. Remote requests go out together."""

    def one(url: str) -> bytes | None:
        try:
            return read(url)
        except FileNotFoundError:
            return None

    return _each(one, urls)


def write(url: str, data: bytes | memoryview) -> None:
    """Readers see the old content or the new, never a part."""
    filesystem, path = locate(url)
    if not is_local(url):
        patiently(url, lambda: filesystem.pipe_file(path, bytes(data)))
        return

    def replace() -> None:
        with writing(url) as file:
            file.write(data)

    patiently(url, replace)


@contextlib.contextmanager
def writing(url: str) -> Iterator[IO[bytes]]:
    """A stream whose file appears only when it is complete."""
    filesystem, path = locate(url)
    draft = f"{path}.{uuid.uuid4().hex[:8]}.part"
    filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
    try:
        with filesystem.open(draft, "wb") as file:
            yield file
        (os.replace if is_local(url) else filesystem.mv)(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            filesystem.rm_file(draft)
        raise


@contextlib.contextmanager
def exporting(location: str) -> Iterator[IO[bytes]]:
    """A file that the user has named."""
    url = absolute(location)
    try:
        # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
        special = is_local(url) and os.path.exists(url) and (os.path.islink(url) or not os.path.isfile(url))
        with open(url, "wb") if special else writing(url) as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot write {url}: {error.strerror or error}") from error


def write_many(contents: Mapping[str, bytes | memoryview]) -> None:
    _each(lambda url: write(url, contents[url]), list(contents))


def names_in(url: str) -> list[str]:
    """The names in a folder; none if it does not exist."""
    filesystem, path = locate(url)
    try:
        entries = patiently(url, lambda: filesystem.ls(path, detail=False))
    except FileNotFoundError:
        return []
    return [posixpath.basename(entry.rstrip("/")) for entry in entries]


def exists(url: str) -> bool:
    filesystem, path = locate(url)
    try:
        patiently(url, lambda: filesystem.info(path))
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def remove(url: str) -> None:
    filesystem, path = locate(url)
    with contextlib.suppress(FileNotFoundError):
        patiently(url, lambda: filesystem.rm_file(path))


def tree(url: str) -> dict[str, int]:
    """The size of every file at or under `url`."""
    filesystem, path = locate(url)
    found = patiently(url, lambda: filesystem.find(path, detail=True))
    return {url + name[len(path) :]: entry.get("size", 0) for name, entry in found.items()}


def remove_empty_folders(url: str) -> None:
    """Object stores have none."""
    for folder, _, _ in os.walk(url, topdown=False) if is_local(url) else ():
        os.rmdir(folder)


def _each(action: Callable[[str], Result], urls: Sequence[str]) -> list[Result]:
    if len(urls) < 2 or is_local(urls[0]):
        return [action(url) for url in urls]
    with ThreadPoolExecutor(min(len(urls), 16)) as pool:
        return list(pool.map(action, urls))
