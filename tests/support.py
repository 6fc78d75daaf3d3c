"""Settings, processes and servers that several tests share."""

import contextlib
import http.client
import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import psutil
import pytest
from fastapi.testclient import TestClient

from bovwdist.config.tables import leaves
from bovwdist.dashboard.app import create_app

SMALL = {
    "features": {"kind": "dense-sift", "step": 4, "bin_size": 4, "scales": 2},
    "vocabulary": {"words": 8, "pca": 16, "sample_per_word": 300, "rounds": 12},
    "search": {"dimensions": 24},
}
SMALL_FLAGS = ["--config", "fisher-2017", "--set", "svm.kernel=linear"]
SMALL_FLAGS += [part for key, value in leaves(SMALL) for part in ("--set", f"{'.'.join(key)}={value}")]
COMMAND = [sys.executable, "-m", "bovwdist"]
SECRET = "a secret that only these tests know, and long enough"


def lacking(what):
    (pytest.fail if os.environ.get("BOVWDIST_REQUIRE_TOOLS") else pytest.skip)(f"needs {what}")


def require_networks():
    if not (find_spec("torch") and find_spec("transformers")):
        lacking("the extra [neural]")


def tool(name):
    return shutil.which(name) or shutil.which(name, path=os.path.dirname(sys.executable)) or lacking(name)


def computed(summary):
    return {stage["name"]: stage["computed"] for stage in summary["stages"] if stage["computed"]}


def vectors_of(model):
    vectors = model.catalogue.vectors
    return vectors.block(np.flatnonzero(vectors.described)).read()


def assert_same_run(first, second):
    np.testing.assert_array_equal(vectors_of(first), vectors_of(second))
    assert first.summary["results"] == second.summary["results"]
    assert first.summary["retrieval"] == second.summary["retrieval"]


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [own := psutil.Process(process.pid), *own.children(recursive=True)]
    return []


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@contextlib.contextmanager
def started(command, env=None, **options):
    """A process that is ended, with all that it started, when the block is left."""
    with subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}), text=True, **options) as process:
        try:
            yield process
        finally:
            kill(family(process) if process.poll() is None else [])


class Minio:
    def __init__(self, folder, port):
        self.folder, self.port, self._stack = folder, port, contextlib.ExitStack()
        (folder / "bucket").mkdir(parents=True)

    def start(self):
        quiet = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        keys = {
            "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
        }
        command = [tool("minio"), "server", self.folder, "--address", f"127.0.0.1:{self.port}", "--quiet"]
        command += ["--certs-dir", self.folder.parent / "certs"]
        self._stack.enter_context(started(command, quiet | keys, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        wait_for(self._is_ready)

    def stop(self):
        self._stack.close()

    def _is_ready(self):
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{self.port}/minio/health/cluster", timeout=2).status == 200


class Exchange(NamedTuple):
    method: str
    path: str
    headers: dict
    bytes_fetched: int
    began: float
    ended: float


class Proxy(http.server.ThreadingHTTPServer):
    """Passes requests on to a loopback port, unless `refusal(method, path)` gives a status and S3's code for it."""

    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.refusal, self.log = upstream, None, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def handle_error(self, *details):
        """Clients are killed in mid-request."""

    @contextlib.contextmanager
    def refusing(self, refusal):
        self.refusal = refusal
        try:
            yield
        finally:
            self.refusal = None


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        began = time.monotonic()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        rule = self.server.refusal
        if refusal := rule and rule(self.command, self.path):
            status, headers = refusal[0], {}
            data = f"<Error><Code>{refusal[1]}</Code><Message>Refused.</Message></Error>".encode()
        else:
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as upstream:
                sent = {name: value for name, value in self.headers.items() if name != "Expect"}
                upstream.request(self.command, self.path, body, sent)
                answer = upstream.getresponse()
                status, headers, data = answer.status, dict(answer.getheaders()), answer.read()
        self.server.log.append(Exchange(self.command, self.path, self.headers, len(data), began, time.monotonic()))
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(data)} | headers).items():
            if name not in ("Transfer-Encoding", "Connection"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *details):
        pass


def page_of(model, address):
    return TestClient(create_app(model.store), base_url="http://localhost").get(address).text
