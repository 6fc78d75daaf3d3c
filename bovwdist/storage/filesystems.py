"""From a URL to its fsspec file system, and keeping several requests to it in flight."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, TypeVar

import fsspec
import fsspec.config

from bovwdist.errors import InputError, lacks_extra
from bovwdist.storage.faults import Fault, classify, retry

Item = TypeVar("Item")
Value = TypeVar("Value")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_IN_FLIGHT = 64
_requests_allowed = contextvars.ContextVar("requests_allowed", default=_IN_FLIGHT)


class _Sessions(threading.local):
    """FTP and SFTP talk over one connection, which threads cannot share."""

    def __init__(self) -> None:
        self.by_server: dict[str, Any] = {}


_sessions = _Sessions()


def is_local(url: str) -> bool:
    """Whether it is a path on this machine."""
    return "://" not in url


def is_bucket(url: str) -> bool:
    """Whether it is in S3 or Google Cloud Storage."""
    return _protocol(url) in _EXTRAS


def is_web(url: str) -> bool:
    """Whether it is an HTTP or HTTPS address."""
    return _protocol(url) in ("http", "https")


def is_web_service(url: str) -> bool:
    """Whether its storage takes many requests at once, as a bucket or a web server does."""
    return not is_local(url) and _class_of(_protocol(url)).async_impl


def is_session_based(url: str) -> bool:
    """Whether its storage is remote and takes one request at a time, as FTP, SFTP and HDFS do."""
    return not is_local(url) and not is_web_service(url)


def _protocol(url: str) -> str:
    return "file" if is_local(url) else url.partition("://")[0]


def ask(url: str, request: Callable[[Any, str], Value]) -> Value:
    """Call `request(filesystem, path)` for a URL, and try it again for as long as `faults` allows."""

    def attempt() -> Value:
        try:
            return request(*locate(url))
        except Exception as error:
            if classify(error) is not Fault.ANSWER:  # the server may have hung up
                _sessions.by_server.clear()
            raise

    return retry(url, attempt)


def locate(url: str) -> tuple[Any, str]:
    """Return the file system of a URL, and the path within it. Each process finds its own credentials."""
    protocol = _protocol(url)
    if is_local(url):
        return _shared(protocol), url
    server, path = _parse_url(url)
    if is_web_service(url):
        return _shared(protocol, **server), path
    key = f"{protocol} {server}"
    if key not in _sessions.by_server:
        _sessions.by_server[key] = _connect(protocol, **server)
    return _sessions.by_server[key], path


def _parse_url(url: str) -> tuple[dict[str, Any], str]:
    """The server's host, port and user, and the path.

    These are the only private calls into fsspec. Its public `url_to_fs` also connects, and splits a name at `::`.
    """
    filesystem_class = _class_of(_protocol(url))
    return filesystem_class._get_kwargs_from_urls(url), filesystem_class._strip_protocol(url)


@lru_cache
def _class_of(protocol: str) -> Any:
    try:
        return fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        if protocol in _EXTRAS:
            raise lacks_extra(f"{protocol}://", _EXTRAS[protocol]) from error
        raise InputError(f"{protocol}:// needs another package: {error}") from error
    except ValueError as error:
        raise InputError(f"{protocol}:// is not a kind of storage that fsspec knows") from error


def _connect(protocol: str, **options: Any) -> Any:
    if _EXTRAS.get(protocol) == "s3":
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": _IN_FLIGHT} | configured
        options["max_concurrency"] = 1  # or s3fs asks for a file's size before each read
    filesystem = _class_of(protocol)(skip_instance_cache=True, **options)
    # Cached listings would hide what other processes write. This is set afterwards, as SFTP refuses it as an option.
    filesystem.dircache.use_listings_cache = False
    return filesystem


_shared = lru_cache(_connect)


def overlapped(url: str, action: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Call `action` on each item, and return the results in order. On a web service the calls run in threads.

    Calls may nest, and then share one allowance of threads.
    """
    items = list(items)
    threads = min(len(items), _requests_allowed.get())
    if threads < 2 or not is_web_service(url):
        return [action(item) for item in items]
    context = contextvars.copy_context()
    context.run(_requests_allowed.set, _requests_allowed.get() // threads)
    with contextlib.ExitStack() as stack:
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)  # after a failure, the others do not matter
        return list(pool.map(lambda item: context.copy().run(action, item), items))
