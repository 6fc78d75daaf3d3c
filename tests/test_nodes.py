"""The nodes of a job, as local processes that are given the variables of Slurm or AWS Batch."""

import contextlib
import secrets
import signal
import socket
import subprocess

import psutil
import pytest
from distributed import Client, Nanny
from distributed.comm import CommClosedError
from support import COMMAND, SECRET, SMALL_FLAGS, family, free_port, is_gone, is_listening, kill, started, wait_for

import bovwdist
from bovwdist.errors import BovwError
from bovwdist.launch.node import MAIN_HOST_VARIABLE, MAIN_NODE_LOST, node_role
from bovwdist.launch.security import SECRET_VARIABLE, security_from
from bovwdist.launch.services import serve_workers


class Job:
    """Of two nodes, with one worker each."""

    def __init__(self, stack, folder, arguments, number):
        self._stack, self._folder, self._arguments = stack, folder, arguments
        self.variables = {SECRET_VARIABLE: SECRET + secrets.token_hex(4), MAIN_HOST_VARIABLE: "127.0.0.1"}
        self.variables |= {"SLURM_JOB_ID": str(number), "SLURM_STEP_NUM_NODES": "2"}
        self.ports = node_role(self.variables | {"SLURM_NODEID": "0"}).ports

    def start(self, index):
        command = [*COMMAND, "node", "--host", "127.0.0.1", "--workers", 1, "--", "run", *self._arguments]
        log = self._stack.enter_context((self._folder / f"{index}.log").open("w"))
        variables = self.variables | {"SLURM_NODEID": str(index)}
        return self._stack.enter_context(started(command, variables, stdout=subprocess.DEVNULL, stderr=log))

    def log(self, index):
        return (self._folder / f"{index}.log").read_text()

    def client(self, port):
        return client_of(port, self.variables[SECRET_VARIABLE])


def client_of(port, secret):
    wait_for(lambda: is_listening(port))
    return Client(f"tls://127.0.0.1:{port}", security=security_from(secret), set_as_default=False)


@pytest.fixture
def new_job(images, tmp_path):
    with contextlib.ExitStack() as stack:

        def new_job(name="job", source=images, number=None):
            (folder := tmp_path / name).mkdir()
            arguments = [source, "--out", folder / "store", *SMALL_FLAGS]
            return Job(stack, folder, arguments, number or secrets.randbelow(10**9))

        yield new_job


def child_of(node, command):
    def find():
        with contextlib.suppress(psutil.Error):
            return next(
                (child for child in psutil.Process(node.pid).children() if child.cmdline()[3:4] == [command]), None
            )

    return wait_for(find)


def hold(main):
    """Pause the driver, so that the run cannot end."""
    (driver := child_of(main, "run")).suspend()
    return driver


def workers_of(client):
    return set(client.scheduler_info(n_workers=-1)["workers"])


def test_jobs_share_a_host_even_when_they_want_the_same_ports(new_job, tmp_path):
    first = new_job("first")
    second = new_job("second", number=first.variables["SLURM_JOB_ID"])
    assert new_job("third").ports != first.ports == second.ports
    with socket.create_server(("127.0.0.1", first.ports[0])):  # some other program's
        nodes, drivers = [], []
        for job, port in ((first, first.ports[1]), (second, first.ports[2])):
            nodes += [job.start(1), job.start(0)]
            drivers.append(hold(nodes[-1]))
            with job.client(port) as client:
                wait_for(lambda: len(workers_of(client)) == 2)
        for driver in drivers:
            driver.resume()
        assert [node.wait(200) for node in nodes] == [0] * 4
    for name in ("first", "second"):
        summary = bovwdist.load(tmp_path / name / "store").summary
        assert (len(summary["workers"]), summary["results"][0]["accuracy"]) == (2, 1)


def test_dead_workers_are_replaced_and_a_node_that_starts_after_the_end_succeeds(new_job):
    main = (job := new_job()).start(0)
    driver = hold(main)
    with job.client(job.ports[0]) as client:
        before = wait_for(lambda: workers_of(client))
        child_of(main, "worker").kill()
        wait_for(lambda: workers_of(client) - before)
    driver.resume()
    wait_for(lambda: is_gone(driver), 200)
    assert [job.start(1).wait(60), main.wait(60)] == [0, 0]


@pytest.mark.parametrize(
    ("victim", "number", "statuses"),
    [
        ("main", signal.SIGKILL, [-signal.SIGKILL, MAIN_NODE_LOST]),
        ("main", signal.SIGTERM, [1, MAIN_NODE_LOST]),
        ("driver", signal.SIGTERM, [1, 1]),
    ],
)
def test_a_run_that_is_cut_short_fails_on_every_node(new_job, tmp_path, victim, number, statuses):
    job = new_job()
    other, main = job.start(1), job.start(0)
    driver = hold(main)
    with job.client(job.ports[0]) as client:
        wait_for(lambda: len(workers_of(client)) == 2)
    for worker in (workers := [*family(child_of(main, "worker"))[1:], *family(child_of(other, "worker"))[1:]]):
        worker.suspend()  # now the driver can begin, and still not end
    processes = family(main) + family(other)
    try:
        driver.resume()
        wait_for((tmp_path / "job/store/runs").exists)
        (main if victim == "main" else driver).send_signal(number)
        for worker in workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.resume()
        assert [main.wait(60), other.wait(60)] == statuses
        wait_for(lambda: all(map(is_gone, processes)))
    finally:
        kill(processes)
    assert "Stopped. Finished work is kept" in job.log(0)


def test_a_stopped_node_fails_and_a_mistake_ends_every_node_with_2(new_job, tmp_path):
    job = new_job(source=tmp_path / "missing")
    other, main = job.start(1), job.start(0)
    driver = hold(main)
    child_of(other, "worker")
    other.terminate()
    assert other.wait(60) == 1
    assert "stopped before the run had ended" in job.log(1)
    child_of(other := job.start(1), "worker")
    driver.resume()
    assert [main.wait(60), other.wait(60)] == [2, 2]


def test_the_nodes_of_a_batch_job_find_one_another(cli, images, minio):
    flags = ["--nodes", 2, "--cpus", 1, "--queue", "q", "--job-definition", "d", "--dry-run"]
    request = cli("submit", "aws-batch", "s3://bucket/IMAGES", "--out", "s3://bucket/batch", *SMALL_FLAGS, *flags).json
    node, *rest = request["nodeOverrides"]["nodePropertyOverrides"][0]["containerOverrides"]["command"]
    command = [*COMMAND, node, "--host", "127.0.0.1", "--port", port := free_port()]
    command += [images if "IMAGES" in argument else argument for argument in rest]
    job = {SECRET_VARIABLE: SECRET, "AWS_BATCH_JOB_MAIN_NODE_INDEX": "0", "AWS_BATCH_JOB_NUM_NODES": "2"}
    as_child = job | {"AWS_BATCH_JOB_NODE_INDEX": "1", "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS": "127.0.0.1"}
    as_main = job | {"AWS_BATCH_JOB_NODE_INDEX": "0", MAIN_HOST_VARIABLE: "127.0.0.1"}
    with started(command, as_child) as child, started(command, as_main) as main:
        driver = hold(main)
        with client_of(port, SECRET) as client:
            wait_for(lambda: len(workers_of(client)) == 2)
        driver.resume()
        assert [main.wait(200), child.wait(60)] == [0, 0]
    summary = bovwdist.load("s3://bucket/batch").summary
    assert [worker["address"][:6] for worker in summary["workers"]] == ["tls://"] * 2
    assert summary["results"][0]["accuracy"] == 1


def test_a_worker_that_loses_its_scheduler_fails():
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with (
        started([*COMMAND, "scheduler", "--port", port], stderr=subprocess.DEVNULL) as scheduler,
        started([*COMMAND, "worker", address, "--workers", 1], stderr=subprocess.PIPE) as worker,
    ):
        with Client(address, set_as_default=False, timeout=90) as client:
            assert client.submit(abs, -1).result() == 1
        scheduler.kill()
        assert "lost their scheduler" in worker.communicate(timeout=60)[1]
        assert worker.returncode == 1


def test_a_scheduler_that_is_lost_as_a_worker_joins_is_named_too(monkeypatch):
    async def lose(nanny):
        raise CommClosedError("Stream is closed")

    monkeypatch.setattr(Nanny, "start_unsafe", lose)
    with pytest.raises(BovwError, match="lost their scheduler"):
        serve_workers(f"tcp://127.0.0.1:{free_port()}", 1, None)
