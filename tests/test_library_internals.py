"""What bovwdist uses of Dask and fsspec beyond their documented interfaces. test_queues.py covers `new_queue_job`."""

import asyncio
import threading

import pytest
from distributed import Client, Event, LocalCluster, Status, Worker, WorkerPlugin
from distributed.comm import connect
from support import wait_for

from bovwdist.launch import dask_internals
from bovwdist.launch.dask_options import PRIVATE_HTTP
from bovwdist.storage import filesystems


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": PRIVATE_HTTP}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster, set_as_default=False) as client:
        yield client


def test_a_worker_is_seen_to_be_busy_then_paused_and_retired(cluster, client):
    def block():
        Event("started").set()
        Event("released").wait(30)

    worker = cluster.workers[0]
    task = client.submit(block)
    assert Event("started", client).wait(30)
    load = client.run_on_scheduler(dask_internals.scheduler_load)
    assert load == (1, {"0": worker.address}, {worker.address})
    assert client.run(dask_internals.pause_worker) == {worker.address: True}
    assert worker.status == Status.paused

    Event("released", client).set()
    task.result()
    assert client.run(dask_internals.pause_worker) == {worker.address: False}
    client.run_on_scheduler(dask_internals.retire_workers, [worker.address])
    assert client.run_on_scheduler(dask_internals.scheduler_load).addresses == {}


class Witness(WorkerPlugin):
    name = "witness"

    def setup(self, worker):
        self.was_joining = dask_internals.is_joining(worker)


def test_a_plugin_can_tell_a_joining_worker_and_be_removed_by_the_scheduler(cluster, client):
    async def join_late():
        async with Worker(cluster.scheduler_address, host="127.0.0.1", dashboard_address=PRIVATE_HTTP) as late:
            return late.plugins["witness"].was_joining

    client.register_plugin(Witness())
    assert not cluster.workers[0].plugins["witness"].was_joining
    assert cluster.sync(join_late)
    wait_for(lambda: len(cluster.scheduler.workers) == 1)
    dask_internals.remove_worker_plugin(cluster.scheduler, "witness")
    wait_for(lambda: "witness" not in cluster.workers[0].plugins)


def test_the_scheduler_calls_an_added_handler(cluster):
    async def answer(comm):
        await comm.write(42)

    async def ask():
        comm = await connect(cluster.scheduler_address)
        await comm.write({"op": "question", "reply": False})
        try:
            return await comm.read()
        finally:
            comm.abort()

    dask_internals.add_handler(cluster.scheduler, "question", answer)
    assert cluster.sync(ask) == 42


def test_a_loop_runner_has_a_thread_of_its_own():
    async def thread():
        return threading.current_thread()

    runner = dask_internals.new_loop_runner()
    runner.start()
    try:
        assert runner.run_sync(lambda: asyncio.wait_for(thread(), 30)) is not threading.current_thread()
    finally:
        runner.stop()


def test_dask_measures_the_machine():
    assert dask_internals.cpu_count() >= 1
    assert dask_internals.memory_limit() > 2**20


@pytest.mark.parametrize(
    ("url", "server", "path"),
    [
        ("s3://bucket/a::b.jpg", {}, "bucket/a::b.jpg"),
        ("https://example.invalid/a.jpg", {}, "https://example.invalid/a.jpg"),
        (
            "ftp://ann@example.invalid:2121/a.jpg",
            {"host": "example.invalid", "port": 2121, "username": "ann"},
            "/a.jpg",
        ),
    ],
)
def test_fsspec_parses_a_url_without_connecting(url, server, path):
    assert filesystems._parse_url(url) == (server, path)
