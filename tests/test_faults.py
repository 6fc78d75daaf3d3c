"""Real processes, really killed. BOVWDIST_FAULT_ROUNDS lengthens the seeded test."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time

import psutil
import pytest
from pictures import collection
from support import (
    COMMAND,
    SMALL_FLAGS,
    assert_same_run,
    family,
    free_port,
    is_gone,
    is_listening,
    kill,
    started,
    wait_for,
)

import bovwdist
from bovwdist.storage import files
from bovwdist.store import Store, current
from bovwdist.upkeep import verification

FLAGS = [*SMALL_FLAGS, "--set", "features.side=160", "--set", "features.step=1"]  # long enough to interrupt


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return collection(tmp_path_factory.mktemp("many"), 60)


@pytest.fixture(scope="module")
def unbroken(many, client, tmp_path_factory):
    return bovwdist.run(many, tmp_path_factory.mktemp("unbroken"), "fisher-2017", overrides=FLAGS[3::2], client=client)


def driver(images, store, *more, env=None):
    command = [*COMMAND, "run", images, "--out", store, *FLAGS, "--json", *(more or ("--workers", 2))]
    return started(command, env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def wait_for_vectors(store):
    wait_for(lambda: len(Store(str(store)).receipt_keys("encode")) >= 2)


def workers_of(process):
    found = []
    for own in family(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [own] * all("forkserver" in " ".join(each.cmdline()) for each in (own, own.parent()))
    return found


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda own: own.name)
def test_a_stopped_driver_leaves_no_process_and_resumes(many, unbroken, tmp_path, cli, on_cluster, number):
    with driver(many, tmp_path) as process:
        wait_for_vectors(tmp_path)
        everyone = family(process)
        process.send_signal(number)
        wait_for(lambda: all(map(is_gone, everyone)), 20)
        assert process.wait() != 0
        assert "Traceback" not in process.stderr.read()
    assert cli("status", tmp_path, "--json").json["state"] == "failed"
    summary = cli("run", many, "--out", tmp_path, *FLAGS, *on_cluster, "--json").json
    assert next(stage for stage in summary["stages"] if stage["name"] == "encode")["reused"] >= 2
    assert_same_run(bovwdist.load(tmp_path), unbroken)


def test_a_killed_worker_costs_only_its_task(many, unbroken, tmp_path):
    with driver(many, tmp_path) as process:
        wait_for_vectors(tmp_path)
        workers_of(process)[0].kill()
        out, errors = process.communicate()
    assert process.returncode == 0, errors
    assert len(list(tmp_path.glob("data/encode/*"))) <= 16 + 1
    assert json.loads(out)["state"] == "finished"
    assert_same_run(bovwdist.load(tmp_path), unbroken)


def test_a_worker_killed_while_starting_is_replaced(many, unbroken, tmp_path):
    with driver(many, tmp_path) as process:
        kill(wait_for(lambda: workers_of(process)))
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert_same_run(bovwdist.load(tmp_path), unbroken)


def test_a_lost_scheduler_or_a_cluster_without_workers_ends_the_run(many, tmp_path):
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with started([*COMMAND, "scheduler", "--port", port], stderr=subprocess.DEVNULL) as scheduler:
        wait_for(lambda: is_listening(port))
        with driver(many, tmp_path, "--scheduler", address, env={"BOVWDIST_WORKER_WAIT_SECONDS": "1"}) as process:
            assert "has had no worker" in process.communicate(timeout=60)[1]
        worker = started([*COMMAND, "worker", address, "--workers", 1], stderr=subprocess.DEVNULL)
        with worker, driver(many, tmp_path, "--scheduler", address) as process:
            wait_for_vectors(tmp_path)
            scheduler.kill()
            assert "the same command resumes" in process.communicate(timeout=90)[1].splitlines()[-1]
            assert process.returncode == 1


def damage(store, draw):
    chunks = sorted(url for url in files.tree(f"{store}/data") if "/c." in url)
    for url in draw.sample(chunks, min(3, len(chunks))):
        if draw.random() < 0.5:
            files.remove(url)
        else:
            data = bytearray(files.read(url))
            data[draw.randrange(len(data))] ^= 1 << draw.randrange(8)
            files.write(url, bytes(data))


@pytest.mark.parametrize("seed", range(int(os.environ.get("BOVWDIST_FAULT_ROUNDS", 1))))
def test_random_faults_end_with_the_unbroken_run(many, unbroken, minio, seed):
    draw, store = random.Random(seed), f"s3://bucket/faults-{seed}"
    faults, finished = draw.sample(["worker", "worker", "driver", "storage", "chunks", "chunks"], 6), False
    while faults or not finished:
        with driver(many, store) as process:
            wait_for(lambda process=process: workers_of(process) or process.poll() is not None)
            killed = False
            while faults and not killed:
                time.sleep(draw.uniform(0.2, 3))
                fault = faults.pop()
                if fault == "chunks":
                    damage(store, draw)
                elif fault == "storage":
                    minio.stop()
                    time.sleep(draw.uniform(0, 2))
                    minio.start()
                elif fault == "worker":
                    kill(workers_of(process)[:1])
                else:
                    killed = True
                    process.kill()
            errors = process.communicate()[1]
        assert killed or process.returncode == 0, errors
        # Damage that no task happened to read is for `verify` to find.
        finished = not killed and not verification.verify(store).damaged
    assert current.of_interest(Store(store), None)["state"] == "finished"
    assert_same_run(bovwdist.load(store), unbroken)
