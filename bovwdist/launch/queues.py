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
    cluster_class: str  # dask-jobqueue's
    listing: str  # a command that prints each of a user's jobs on a line that starts with its number
    short_walltimes: tuple[int, int] = (_SECOND, _SECOND)  # the unit of the last part of "N", and of "N:N"
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def seconds_in(self, walltime: str) -> int:
        """Every system reads H:M:S alike, and each reads shorter forms in a way of its own. Slurm may add days."""
        if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", walltime)):
            raise InputError(f"options.walltime must be hours:minutes:seconds, such as '04:00:00', not {walltime!r}")
        days, parts = match[1], [int(part) for part in match[2].split(":")]
        units = ((_HOUR, _MINUTE) if days else self.short_walltimes) + (_SECOND,)
        value = sum(part * 60**place for place, part in enumerate(reversed(parts)))
        return int(days or 0) * _DAY + value * units[len(parts) - 1]

    def job_numbers(self) -> set[int]:
        """Of this user's jobs that are queued or running."""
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
