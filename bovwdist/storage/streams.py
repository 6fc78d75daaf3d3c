"""Reading a file as a stream, with every read tried again as `faults` allows."""

import contextlib
import io
import os
from typing import IO, Any

from bovwdist.errors import StorageError
from bovwdist.storage.faults import describe, redacted
from bovwdist.storage.filesystems import ask


class RetriedStream(io.RawIOBase):
    """A seekable stream. Its reads raise no `OSError`, which zipfile, tarfile and Pillow would take for damage."""

    def __init__(self, url: str, read_ahead: bool) -> None:
        self._url = url
        self._options = {} if read_ahead else {"cache_type": "none"}
        self._position = 0
        self._filesystem: Any = None
        self._stream: IO[bytes] = io.BytesIO()
        ask(url, self._open)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = self._stream.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        def read_at_position(filesystem: Any, path: str) -> bytes:
            if filesystem is not self._filesystem:  # an open file is of no use once its FTP or SFTP session has ended
                self._open(filesystem, path)
            self._stream.seek(self._position)
            return self._stream.read(len(buffer))

        try:
            data = ask(self._url, read_at_position)
        except OSError as error:
            raise StorageError(redacted(f"cannot read on in {self._url}: {describe(error)}", self._url)) from error
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()

    def _open(self, filesystem: Any, path: str) -> None:
        with contextlib.suppress(Exception):  # its connection may be broken
            self._stream.close()
        self._stream = filesystem.open(path, "rb", **self._options)
        self._filesystem = filesystem
