"""Retries of storage, on a clock that the tests move."""

import logging
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.spec import AbstractBufferedFile

from bovwdist.errors import StorageError
from bovwdist.storage import faults, files, filesystems

URL = "s3://bucket/key"


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    def sleep(seconds):
        clock.now += seconds

    clock = SimpleNamespace(now=0, sleep=sleep, monotonic=lambda: clock.now)
    monkeypatch.setattr(faults, "time", clock)
    monkeypatch.setattr(faults, "OUTAGE_SECONDS", 300)
    return clock


def failing(*errors):
    remaining = list(errors)

    def action():
        if remaining:
            raise remaining.pop(0)
        return "done"

    return action


def test_each_retry_is_logged(caplog):
    with caplog.at_level(logging.INFO, "bovwdist"):
        faults.retry(URL, failing(ConnectionError("reset"), TimeoutError("slow")))
    assert caplog.messages == [f"Trying {URL} again in 0.1 s: reset", f"Trying {URL} again in 0.2 s: slow"]


def test_no_signature_is_logged_or_shown(caplog):
    url = "https://example.invalid/labels.csv?signature=SECRET/1"
    error = ValueError("no answer from https://example.invalid/labels.csv?signature=SECRET%2F1")
    with caplog.at_level(logging.INFO, "bovwdist"), pytest.raises(StorageError, match=r"labels\.csv") as raised:
        faults.retry(url, failing(error, error, error))
    assert len(caplog.messages) == 2
    assert "SECRET" not in caplog.text + str(raised.value)


def test_an_outage_is_timed_from_its_first_failure(clock):
    upload = failing(ConnectionError())

    def slow_upload():
        clock.sleep(1000)
        return upload()

    assert faults.retry(URL, slow_upload) == "done"


def test_an_outage_does_not_use_up_the_quick_tries():
    assert faults.retry(URL, failing(*[ConnectionError()] * 5, PermissionError())) == "done"


def test_an_outage_of_hours_can_be_waited_out(monkeypatch, clock):
    monkeypatch.setattr(faults, "OUTAGE_SECONDS", 4 * 3600)
    with pytest.raises(StorageError, match="does not answer"):
        faults.retry(URL, failing(*[ConnectionError()] * 2000))
    assert clock.now == pytest.approx(4 * 3600, abs=10)


def test_a_stream_goes_on_in_a_new_session_when_its_server_hangs_up():
    content = bytes(range(256)) * 400

    class SessionFile(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            if self.fs.has_hung_up:
                raise ConnectionResetError
            return content[start:end]

    class Session(fsspec.AbstractFileSystem):
        has_hung_up = False

        def _open(self, path, mode, **options):
            return SessionFile(self, path, size=len(content), cache_type="none")

    fsspec.register_implementation("session", Session, clobber=True)
    with files.reading("session://images.tar") as stream:
        start = stream.read(10)
        filesystems.locate("session://images.tar")[0].has_hung_up = True
        assert start + stream.read() == content
