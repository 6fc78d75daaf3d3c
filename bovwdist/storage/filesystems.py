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
    return "://" not in url


def is_bucket(url: str) -> bool:
    return _protocol(url) in _EXTRAS


def is_web(url: str) -> bool:
    return _protocol(url) in ("http", "https")


def is_web_service(url: str) -> bool:
    """Storage that takes many requests at once: a bucket or a web server."""
    return not is_local(url) and _class_of(_protocol(url)).async_impl


def is_session_based(url: str) -> bool:
    """Remote, with real folders and one request at a time, such as FTP, SFTP and HDFS."""
    return not is_local(url) and not is_web_service(url)


def _protocol(url: str) -> str:
    return "file" if is_local(url) else url.partition("://")[0]


def ask(url: str, request: Callable[[Any, str], Value]) -> Value:
    """`request(filesystem, path)`, tried again for as long as `faults` allows."""

    def attempt() -> Value:
        try:
            return request(*locate(url))
        except Exception as error:
            if classify(error) is not Fault.ANSWER:  # the server may have hung up
                _sessions.by_server.clear()
            raise

    return retry(url, attempt)


def locate(url: str) -> tuple[Any, str]:
    """The file system and the path within it. Each process finds its own credentials."""
    kind = _class_of(protocol := _protocol(url))
    if is_local(url):
        return _shared(protocol), url
    server = kind._get_kwargs_from_urls(url)  # the host, port and user
    if kind.async_impl:
        return _shared(protocol, **server), kind._strip_protocol(url)
    if (key := f"{protocol} {server}") not in _sessions.by_server:
        _sessions.by_server[key] = _connect(protocol, **server)
    return _sessions.by_server[key], kind._strip_protocol(url)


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
    filesystem.dircache.use_listings_cache = False  # it would hide others' new objects. SFTP refuses it as an option
    return filesystem


_shared = lru_cache(_connect)


def overlapped(url: str, action: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """`action` of each item, in order. If the storage at `url` is a web service, they wait for it together.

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
