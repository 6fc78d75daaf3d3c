"""The shipped cluster file under every kind of queue. Stand-ins for its commands answer as its manual shows."""

import os
from pathlib import Path
from typing import NamedTuple

import pytest

from bovwdist import InputError
from bovwdist.launch.cluster_file import read_cluster_file
from bovwdist.launch.jobqueue import queue_cluster
from bovwdist.launch.queues import QUEUES

SHIPPED = read_cluster_file(str(Path(__file__).parents[1] / "configs/clusters/slurm.toml"))


class System(NamedTuple):
    commands: str  # that submit, list and cancel
    receipt: str
    listing: str
    directives: list[str]


PBS_DIRECTIVES = ["#PBS -l select=1:ncpus=8:mem=19GB", "#PBS -l walltime=04:00:00"]
SYSTEMS = {
    "slurm": System(
        "sbatch squeue scancel", "Submitted batch job 41", "41", ["--cpus-per-task=8", "--mem=19G", "-t 04:00:00"]
    ),
    "pbs": System("qsub qselect qdel", "41.head1", "41.head1", PBS_DIRECTIVES),
    "moab": System("msub showq canceljob", "Moab.41", "JOBID USERNAME\nMoab.41 user Idle 8 4:00:00", PBS_DIRECTIVES),
    "sge": System(
        "qsub qstat qdel", "Your job 41 has been submitted", "job-ID prior\n---\n  41 0.5 qw", ["h_rt=04:00:00"]
    ),
    "lsf": System("bsub bjobs bkill", "Job <41> is submitted", "JOBID USER\n41 user PEND", ["#BSUB -n 8", "-W 240\n"]),
    "htcondor": System(
        "condor_submit condor_q condor_rm",
        "1 job(s) submitted to cluster 41.",
        "41",
        ["DaskWorkerCores = 8", "Disk = "],
    ),
    "oar": System(
        "oarsub oarstat oardel", "OAR_JOB_ID=41", "Job id  S\n---\n41  W user", ["core=8", "walltime=04:00:00"]
    ),
}


def stand_in(path, answer):
    """It keeps its arguments, and the script that they or its input hold."""
    keep = f'{{ echo "$@"; if [ $# = 0 ]; then cat; elif [ -f "${{!#}}" ]; then cat "${{!#}}"; fi; }} > "{path}.got"'
    path.write_text(f"#!/bin/bash\n{keep}\necho '{answer}'\n")
    path.chmod(0o755)


@pytest.mark.parametrize("kind", QUEUES)
def test_a_job_is_submitted_found_and_cancelled(kind, tmp_path, monkeypatch):
    system = SYSTEMS[kind]
    submit, listing, cancel = (tmp_path / name for name in system.commands.split())
    for path, answer in ((submit, system.receipt), (listing, system.listing), (cancel, "")):
        stand_in(path, answer)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    local = {"scheduler_options": {"host": "127.0.0.1"}, "shared_temp_directory": str(tmp_path)}

    with queue_cluster(SHIPPED.model_copy(update={"kind": kind, "options": SHIPPED.options | local})) as (_, pool):
        name = pool.submit()
        script = submit.with_suffix(".got").read_text()
        worker = ["tls://127.0.0.1", f"--name {name} --nthreads 1", "--nworkers 8", f"--tls-key {tmp_path}"]
        assert [part for part in (*system.directives, *worker) if part not in script] == []
        assert (pool.workers_per_job, pool.walltime, pool.poll().alive) == (8, 4 * 3600, [name])
        stand_in(listing, system.listing.replace("41", "141"))
        assert pool.poll().alive == []
        pool.cancel(name)
        assert cancel.with_suffix(".got").read_text().split()[0] in ("41", "41.0")


@pytest.mark.parametrize(
    ("kind", "walltime", "seconds"),
    [
        ("slurm", "90", 5400),
        ("slurm", "1:30", 90),
        ("slurm", "2-1", 176_400),
        ("slurm", "2-1:30", 178_200),
        ("slurm", "1-00:00:05", 86_405),
        ("pbs", "90", 90),
        ("lsf", "1:30", 5400),
        ("oar", "2", 7200),
        ("sge", "100:00:00", 360_000),
    ],
)
def test_each_system_reads_a_walltime_in_its_own_way(kind, walltime, seconds):
    assert QUEUES[kind].seconds_in(walltime) == seconds


def test_a_walltime_in_words_is_refused():
    with pytest.raises(InputError, match="hours:minutes:seconds"):
        QUEUES["slurm"].seconds_in("4 hours")
