"""Files on a local disk, without fsspec. A write goes to a draft, which gets its name only when it is complete."""

import contextlib
import errno
import os
import posixpath
import uuid
from collections.abc import Callable

_UNSUPPORTED = (errno.EPERM, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


def read(path: str) -> bytes:
    """Read a whole file."""
    with open(path, "rb", buffering=0) as file:
        return file.read()


def write(path: str, data: bytes | memoryview, durable: bool) -> None:
    """Write or replace a file atomically. A `durable` file also outlasts a power cut."""
    _write_draft(path, data, durable, publish=os.replace)


def create(path: str, data: bytes) -> None:
    """Write a durable file atomically, or raise `FileExistsError` if the name is taken."""
    _write_draft(path, data, durable=True, publish=_link)


def draft_of(path: str) -> str:
    """Return a new name beside `path`, for its content while that is incomplete."""
    return f"{path}.{uuid.uuid4().hex[:8]}.part"


def _write_draft(path: str, data: bytes | memoryview, durable: bool, publish: Callable[[str, str], None]) -> None:
    folder = posixpath.dirname(path)
    draft = draft_of(path)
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


def _link(draft: str, path: str) -> None:
    """Unlike a rename, a hard link fails if the name is taken."""
    try:
        os.link(draft, path)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        # exFAT and some network shares have no hard links.
        try:
            os.stat(path)
        except FileNotFoundError:
            os.replace(draft, path)
        else:
            raise FileExistsError(path) from error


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
