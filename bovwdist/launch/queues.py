"""What differs between batch systems, beyond the job scripts that dask-jobqueue writes."""

import getpass
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bovwdist.errors import BovwError, InputError

_SECOND, _MINUTE, _HOUR, _DAY = 1, 60, 3600, 86_400
_LISTING_SECONDS = 60


@dataclass(frozen=True)
class Queue:
    """One batch system: how to list its jobs, and how it reads a walltime."""

    cluster_class: str  # dask-jobqueue's
    listing: str  # a command that prints each of a user's jobs on a line that starts with its number
    short_walltimes: tuple[int, int] = (_SECOND, _SECOND)  # the unit of the last part of "N", and of "N:N"
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def seconds_in(self, walltime: str) -> int:
        """Convert a walltime to seconds. Systems agree on H:M:S, but not on shorter forms. Slurm may add days."""
        match = re.fullmatch(r"(?:(?P<days>\d+)-)?(?P<clock>\d+(?::\d+){0,2})", walltime)
        if not match:
            raise InputError(f"options.walltime must be hours:minutes:seconds, such as '04:00:00', not {walltime!r}")
        parts = [int(part) for part in match["clock"].split(":")]
        short_units = (_HOUR, _MINUTE) if match["days"] else self.short_walltimes
        last_unit = _SECOND if len(parts) == 3 else short_units[len(parts) - 1]
        in_last_unit = sum(part * 60**place for place, part in enumerate(reversed(parts)))
        return int(match["days"] or 0) * _DAY + in_last_unit * last_unit

    def job_numbers(self) -> set[int]:
        """Ask the system for the numbers of this user's jobs that are queued or running."""
        command = [word.format(user=getpass.getuser()) for word in self.listing.split()]
        try:
            done = subprocess.run(command, capture_output=True, check=True, timeout=_LISTING_SECONDS)
        except (OSError, subprocess.SubprocessError) as error:
            raise BovwError(f"`{' '.join(command)}` fails") from error
        return {int(number) for number in re.findall(rb"^[^\d\n]*(\d+)", done.stdout, re.MULTILINE)}


QUEUES = {
    "slurm": Queue("SLURMCluster", "squeue --all --noheader --format=%A --user={user}", (_MINUTE, _SECOND)),
    "pbs": Queue("PBSCluster", "qselect -s EHQRSTW -u {user}"),
    "sge": Queue("SGECluster", "qstat -u {user}"),
    "lsf": Queue("LSFCluster", "bjobs -u {user}", (_MINUTE, _MINUTE)),
    "htcondor": Queue("HTCondorCluster", "condor_q {user} -autoformat ClusterId", defaults={"disk": "1GB"}),
    "oar": Queue("OARCluster", "oarstat -u {user}", (_HOUR, _MINUTE)),
    "moab": Queue("MoabCluster", "showq -u {user}"),
}
