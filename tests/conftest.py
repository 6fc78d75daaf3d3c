import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pictures
import pytest
from forked import OUTAGE_SECONDS
from support import COMMAND, SMALL, Minio, Proxy, free_port, is_listening, started, wait_for

import bovwdist
from bovwdist.cli import main
from bovwdist.launch.connect import Placement, connect

# Before any worker starts, so that no S3 client of any test looks beyond loopback, or at real credentials.
S3_PORT = free_port()
for name in [name for name in os.environ if name.startswith(("AWS_", "BOVWDIST_CLUSTER", "BOVWDIST_DASHBOARD"))]:
    del os.environ[name]
os.environ |= {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{S3_PORT}",
    "AWS_ACCESS_KEY_ID": "dummy-key-id",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@pytest.fixture(scope="session")
def client():
    with connect(Placement(workers=2), print) as connection:
        yield connection.client


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return pictures.collection(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="session")
def model(images, client, tmp_path_factory):
    """A finished run that no test changes."""
    return bovwdist.run(images, tmp_path_factory.mktemp("store"), SMALL, client=client)


@pytest.fixture
def run(client, tmp_path):
    def run(images, overrides=(), config=SMALL, out="store", **options):
        return bovwdist.run(images, tmp_path / out, config, overrides=overrides, client=client, **options)

    return run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    def cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["bovwdist", *map(str, arguments)])
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return Outcome(end.value.code or 0, *capsys.readouterr())

    return cli


@pytest.fixture
def on_cluster(client):
    return "--scheduler", client.scheduler.address


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio") / "data", S3_PORT)
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def proxy(minio):
    with Proxy(minio.port) as server:
        yield server


@pytest.fixture(scope="module")
def behind_proxy(proxy):
    """The flags for a cluster whose workers reach S3 through the proxy."""
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    environment = {"AWS_ENDPOINT_URL": proxy.url, "BOVWDIST_OUTAGE_SECONDS": str(OUTAGE_SECONDS)}
    with (
        started([*COMMAND, "scheduler", "--port", port], stderr=subprocess.DEVNULL),
        started([*COMMAND, "worker", address, "--workers", 2], environment, stderr=subprocess.DEVNULL),
    ):
        wait_for(lambda: is_listening(port))
        yield "--scheduler", address


@pytest.fixture(scope="session")
def data():
    return Path(os.environ.get("BOVWDIST_DATA") or pytest.skip("BOVWDIST_DATA is not set"))
