"""How much of this machine is ours: the least of its hardware, the process's cgroups and a batch job's allocation."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from bovwdist.launch.dask_internals import cpu_count, memory_limit

_PROCESS = Path("/proc/self")
# A variable that marks a queue's job, and one that holds its cores. The first pair that is set counts.
_JOB_CORES = (
    ("SLURM_JOB_ID", "SLURM_CPUS_PER_TASK"),
    ("SLURM_JOB_ID", "SLURM_CPUS_ON_NODE"),
    ("PBS_JOBID", "PBS_NUM_PPN"),  # Torque
    ("PBS_JOBID", "NCPUS"),  # PBS Pro
    ("SGE_ROOT", "NSLOTS"),
    ("LSB_JOBID", "LSB_DJOB_NUMPROC"),
)
_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")  # the last is cgroup v1's
_MEBIBYTE = 2**20


def usable_cores() -> int:
    """Return how many cores this process may use."""
    quotas = [_quota(group) for group in _cgroups("cpu")]
    return _least(cpu_count(), _job_cores(), *quotas)


def usable_memory() -> int:
    """Return how many bytes of memory this process may use."""
    limits = []
    for group in _cgroups("memory"):
        for name in _MEMORY_FILES:
            limits += _numbers(group / name)
    return _least(memory_limit(), _job_memory(), *limits)


def _least(*limits: int) -> int:
    """Return the tightest limit. Zero means no limit."""
    return min(filter(None, limits))


def _job_cores() -> int:
    for job_variable, cores_variable in _JOB_CORES:
        if job_variable in os.environ and _variable(cores_variable):
            return _variable(cores_variable)
    return 0


def _job_memory() -> int:
    """Return the bytes that a batch job was given, which only Slurm states."""
    return _MEBIBYTE * (_variable("SLURM_MEM_PER_NODE") or _variable("SLURM_MEM_PER_CPU") * _job_cores())


def _variable(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and of its ancestors, whose limits bind it too."""
    paths: dict[str, Path] = {}  # by v1 controller; v2's single hierarchy has no name
    for line in _text(_PROCESS / "cgroup").splitlines():
        _, names, path = line.split(":", 2)
        paths |= dict.fromkeys(names.split(","), Path(path))
    for line in _text(_PROCESS / "mountinfo").splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            cgroup_path = paths.get("" if kind == "cgroup2" else controller)
            if cgroup_path and cgroup_path.is_relative_to(root):  # a container mounts only its own part of the tree
                below = cgroup_path.relative_to(root)
                yield from (mount / group for group in (below, *below.parents))


def _quota(group: Path) -> int:
    """Return a cgroup's CPU quota in cores, rounded up. 0 if it has none."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        match [number for name in names for number in _numbers(group / name)]:
            case [quota, period]:
                return math.ceil(quota / period)
    return 0


def _numbers(file: Path) -> list[int]:
    """Leaves out "max" and -1, which mean no limit."""
    return [int(word) for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    """Empty where the system has no such file."""
    with contextlib.suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""
