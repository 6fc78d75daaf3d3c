"""The autoscaler's decisions, turn by turn, with stand-ins for the clock, the scheduler and the queue."""

import logging
import math
from types import SimpleNamespace

import pytest

from bovwdist.errors import BovwError
from bovwdist.launch import autoscaler
from bovwdist.launch.cluster_file import ClusterFile
from bovwdist.launch.dask_internals import Load


class Cluster:
    """Both the pool and the client. A job's worker joins at once."""

    workers_per_job = 1
    walltime = math.inf
    advice = ""

    def __init__(self):
        self.now = 0
        self.submitted = 0
        self.jobs = []
        self.workers_wanted = 1
        self.is_down = False

    def submit(self):
        self.submitted += 1
        self.jobs.append(f"job-{self.submitted}")
        return self.jobs[-1]

    def poll(self):
        return autoscaler.PoolState(list(self.jobs), queued=[])

    def cancel(self, name):
        if self.is_down:
            raise BovwError("no answer")
        self.jobs = [job for job in self.jobs if job != name]

    def run_on_scheduler(self, function, *arguments):
        return Load(self.workers_wanted, {job: f"tls://{job}" for job in self.jobs}, set())

    def run(self, function, workers, on_error):
        return dict.fromkeys(workers, False)

    def wait(self, scaler, seconds):
        for _ in range(seconds):
            self.now += 1
            scaler._take_turn()


@pytest.fixture
def cluster(monkeypatch):
    cluster = Cluster()
    monkeypatch.setattr(autoscaler, "time", SimpleNamespace(monotonic=lambda: cluster.now))
    monkeypatch.setattr(autoscaler, "IDLE_SECONDS", 10)
    monkeypatch.setattr(autoscaler.Autoscaler, "_keep_scaling", lambda self: None)
    return cluster


def scaler_of(cluster):
    limits = ClusterFile(kind="slurm", min_workers=0, max_workers=2)
    return autoscaler.Autoscaler(cluster, cluster, limits, lambda note: None)


def test_each_job_that_is_submitted_replaced_or_cancelled_is_logged(cluster, caplog):
    with caplog.at_level(logging.INFO, "bovwdist"), scaler_of(cluster) as scaler:
        cluster.wait(scaler, 1)
        cluster.jobs.clear()
        cluster.wait(scaler, 5)
        cluster.workers_wanted = 0
        cluster.wait(scaler, 20)
        cluster.workers_wanted = 1
        cluster.wait(scaler, 1)
    assert caplog.messages == [
        "Submitted job job-1",
        "Job job-1 has ended, and is replaced if its workers are still needed",
        "Cancelled job job-1: it has ended",
        "Submitted job job-2",
        "Draining job job-2: it is idle",
        "Cancelled job job-2: it is drained",
        "Submitted job job-3",
        "Cancelled job job-3: the run has ended",
    ]


@pytest.mark.parametrize("seconds_left", [0, 70])
def test_a_job_that_could_not_be_cancelled_is_cancelled_later(cluster, seconds_left):
    cluster.workers_wanted = 0
    with scaler_of(cluster) as scaler:
        cluster.is_down = True
        cluster.wait(scaler, 20)
        cluster.is_down = False
        cluster.wait(scaler, seconds_left)
        assert cluster.jobs == ([] if seconds_left else ["job-1"])
    assert cluster.jobs == []
