import json
import subprocess
import sys

import psutil
import pytest
from distributed import Client
from support import (
    COMMAND,
    SECRET,
    SMALL,
    SMALL_FLAGS,
    assert_same_run,
    family,
    free_port,
    is_listening,
    started,
    tool,
    wait_for,
)

import bovwdist
from bovwdist import InputError
from bovwdist.launch.security import SECRET_VARIABLE, security_from

QUIET = {"stderr": subprocess.DEVNULL}
OLD_WORKER = (
    "import bovwdist.version as v, sys; v.__version__ = '0.0.1'; from distributed.cli.dask_worker import main; main()"
)


def test_a_local_cluster_listens_on_loopback_only(client):
    sockets = [
        own for process in family(psutil.Process()) for own in process.net_connections() if own.status == "LISTEN"
    ]
    assert len(sockets) >= 4
    assert {own.laddr.ip for own in sockets} <= {"127.0.0.1", "::1"}


def test_nothing_goes_beyond_loopback_without_a_secret(cli):
    for command in (["scheduler", "--host", "0.0.0.0"], ["worker", "tls://127.0.0.1:1"]):
        outcome = cli(*command)
        assert (outcome.status, SECRET_VARIABLE in outcome.err) == (2, True)


def test_a_tls_cluster_admits_only_holders_of_its_secret(model, images, tmp_path, monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, SECRET)
    address = f"tls://127.0.0.1:{(port := free_port())}"
    with (
        started([*COMMAND, "scheduler", "--port", port], **QUIET),
        started([*COMMAND, "worker", address, "--workers", 1], **QUIET),
    ):
        assert_same_run(bovwdist.run(images, tmp_path, SMALL, scheduler=address), model)
        with pytest.raises(OSError, match=r"(?i)connect|closed|certificate"):
            Client(address, security=security_from(SECRET + "?"), timeout=2)
        with pytest.raises(OSError, match=r"(?i)connect|closed"):
            Client(f"tcp://127.0.0.1:{port}", timeout=2)


def test_a_worker_of_another_version_is_refused_by_name(images, tmp_path):
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    old = [
        sys.executable,
        "-c",
        OLD_WORKER,
        address,
        "--no-nanny",
        "--host",
        "127.0.0.1",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    with started([*COMMAND, "scheduler", "--port", port], **QUIET):
        wait_for(lambda: is_listening(port))
        with started([*old, "--name", "early"], **QUIET), Client(address, set_as_default=False) as client:
            client.wait_for_workers(1)
            with pytest.raises(InputError, match=r"the worker early has bovwdist 0\.0\.1"):
                bovwdist.run(images, tmp_path, SMALL, client=client)

        command = [*COMMAND, "run", images, "--out", tmp_path, *SMALL_FLAGS, "--scheduler", address, "--json"]
        with (
            started(command, stdout=subprocess.PIPE, **QUIET) as driver,
            Client(address, set_as_default=False) as client,
        ):
            wait_for(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
            with started([*old, "--name", "late"], **QUIET) as late:
                late.wait(60)
            with started([*COMMAND, "worker", address, "--workers", 1], **QUIET):
                summary = json.loads(driver.communicate()[0])
    assert any("the worker late has bovwdist 0.0.1" in note for note in summary["notes"])
    assert summary["images"]["ok"] == 36


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('kind = "slrum"\nmax_workers = 1', "kind"),
        ('kind = "slurm"\nmax_workers = 1\nmin_workers = 2', "above max_workers"),
        ('kind = "slurm"\nmax_workers = 1\noptions.security = false', "always uses mutual TLS"),
    ],
)
def test_mistakes_in_a_cluster_file(images, tmp_path, text, message):
    (tmp_path / "cluster.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        bovwdist.run(images, tmp_path / "store", cluster=tmp_path / "cluster.toml")


def test_a_callers_cluster_is_left_as_it_was_found(images, tmp_path):
    def state(dask_worker):
        import os

        import cv2
        import scipy.linalg  # noqa: F401
        from PIL import Image
        from threadpoolctl import threadpool_info

        threads = {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}
        variables = {name: value for name, value in os.environ.items() if name.endswith("_THREADS")}
        helpers = len(psutil.Process().children())
        return sorted(dask_worker.plugins), Image.MAX_IMAGE_PIXELS, cv2.getNumThreads(), threads, variables, helpers

    def plugins(dask_scheduler):
        return [name for name in (*dask_scheduler.plugins, *dask_scheduler.worker_plugins) if "bovwdist" in name]

    address = f"tcp://127.0.0.1:{(port := free_port())}"
    worker = [tool("dask"), "worker", address, "--no-nanny", "--nthreads", 1, "--host", "127.0.0.1", "--no-dashboard"]
    worker += ["--dashboard-address", "127.0.0.1:0"]
    with (
        started([*COMMAND, "scheduler", "--port", port], **QUIET),
        started(worker, {"OPENBLAS_NUM_THREADS": "2"}, **QUIET),
        Client(address, set_as_default=False) as client,
    ):
        client.wait_for_workers(1)
        before = client.run(state)
        bovwdist.run(images, tmp_path / "first", SMALL, client=client)
        assert (client.run(state), client.run_on_scheduler(plugins)) == (before, [])

        command = [*COMMAND, "run", images, "--out", tmp_path / "killed", *SMALL_FLAGS, "--scheduler", address]
        with started(command, **QUIET):
            wait_for(lambda: len(client.run_on_scheduler(plugins)) == 2)
        wait_for(lambda: not client.run_on_scheduler(plugins))
        wait_for(lambda: all(own[:-1] == before[name][:-1] for name, own in client.run(state).items()))
