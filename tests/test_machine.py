"""A machine of 64 cores and 256 GiB, under each kind of limit."""

import os
import subprocess
import sys

import pytest

from bovwdist.launch import machine
from bovwdist.launch.connect import Placement
from bovwdist.launch.local import default_workers

GIB = 2**30
V2 = ["/ {}/unified rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"]


def v1(root):
    return [f"{root} {{}}/{names} rw - cgroup cgroup rw,{names}" for names in ("cpuset", "cpu,cpuacct", "memory")]


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr("dask.system.cpu_count", lambda: 64)
    monkeypatch.setattr("distributed.system.memory_limit", lambda: 256 * GIB)
    monkeypatch.setattr(machine, "_PROCESS", tmp_path)
    for name in [name for name in os.environ if name.startswith(("SLURM_", "PBS_", "SGE_", "LSB_"))]:
        monkeypatch.delenv(name)
    return tmp_path


def found():
    return machine.usable_cores(), machine.usable_memory() / GIB


@pytest.mark.parametrize(
    ("cgroups", "mounts", "files", "expected"),
    [
        pytest.param("0::/", V2, {"unified/cpu.max": "max 100000", "unified/memory.max": "max"}, (64, 256), id="free"),
        pytest.param(
            "0::/", V2, {"unified/cpu.max": "250000 100000", "unified/memory.max": 8 * GIB}, (3, 8), id="v2 container"
        ),
        pytest.param(
            "0::/user.slice/job:1/step",
            V2,
            {
                "unified/user.slice/cpu.max": "400000 100000",
                "unified/user.slice/job:1/memory.high": 6 * GIB,
                "unified/user.slice/job:1/step/cpu.max": "800000 100000",
                "unified/user.slice/job:1/step/memory.max": 12 * GIB,
                "unified/user.slice/job:2/memory.max": GIB,
            },
            (4, 6),
            id="v2 ancestors",
        ),
        pytest.param(
            "3:cpu,cpuacct:/docker/a\n2:memory:/docker/a\n1:cpuset:/docker/a",
            v1("/docker/a"),
            {
                "cpu,cpuacct/cpu.cfs_quota_us": 25000,
                "cpu,cpuacct/cpu.cfs_period_us": 50000,
                "memory/memory.limit_in_bytes": 2 * GIB,
            },
            (1, 2),
            id="v1 container",
        ),
        pytest.param(
            "3:cpu,cpuacct:/\n2:memory:/slurm/job/step\n0::/system.slice",
            v1("/") + V2,
            {
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "memory/slurm/job/memory.limit_in_bytes": 16 * GIB,
                "memory/slurm/job/step/memory.limit_in_bytes": 2**63 - 4096,
            },
            (64, 16),
            id="v1 ancestors",
        ),
        pytest.param("2:memory:/a", v1("/b"), {"memory/memory.limit_in_bytes": GIB}, (64, 256), id="another's mount"),
    ],
)
def test_cgroups(host, cgroups, mounts, files, expected):
    mounts = ["/ / rw - tmpfs  rw", *(line.format(host) for line in mounts)]
    files = files | {"cgroup": cgroups, "mountinfo": "\n".join(f"30 20 0:26 {line}" for line in mounts)}
    for name, content in files.items():
        (host / name).parent.mkdir(parents=True, exist_ok=True)
        (host / name).write_text(f"{content}\n")
    assert found() == expected


@pytest.mark.parametrize(
    ("variables", "expected", "workers"),
    [
        ("", (64, 256), 64),
        ("SLURM_JOB_ID=1 SLURM_CPUS_PER_TASK=4 SLURM_CPUS_ON_NODE=16 SLURM_MEM_PER_CPU=2048", (4, 8), 4),
        ("SLURM_JOB_ID=1 SLURM_CPUS_ON_NODE=16 SLURM_MEM_PER_NODE=3072", (16, 3), 2),
        ("SLURM_JOB_ID=1 SLURM_CPUS_ON_NODE=16 SLURM_MEM_PER_NODE=512", (16, 0.5), 1),
        ("SLURM_JOB_ID=1 SLURM_CPUS_PER_TASK= SLURM_CPUS_ON_NODE=8 SLURM_MEM_PER_NODE=0", (8, 256), 8),
        ("PBS_JOBID=1.head PBS_NUM_PPN=5", (5, 256), 5),
        ("PBS_JOBID=1.head NCPUS=6", (6, 256), 6),
        ("NCPUS=6", (64, 256), 64),
        ("SGE_ROOT=/sge NSLOTS=7", (7, 256), 7),
        ("LSB_JOBID=1 LSB_DJOB_NUMPROC=200", (64, 256), 64),
    ],
)
def test_a_jobs_allocation(host, monkeypatch, variables, expected, workers):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert found() == expected
    assert default_workers() == workers
    assert Placement().local_cores == expected[0]


@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity")
def test_affinity():
    script = "import os; from bovwdist.launch.machine import usable_cores\n"
    script += "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(usable_cores())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
