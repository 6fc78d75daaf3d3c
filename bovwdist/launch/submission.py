"""A run as a job of Slurm, Kubernetes or AWS Batch. Every job is the same command line, on one node or several."""

import json
import os
import re
import secrets
import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bovwdist.errors import BovwError, InputError, lacks_extra
from bovwdist.launch.kubernetes.job import SHARED_TLS_SECRET, KubernetesJob
from bovwdist.launch.kubernetes.pods import Pods
from bovwdist.launch.node import MAIN_HOST_VARIABLE
from bovwdist.launch.security import SECRET_VARIABLE

_BATCH_ATTEMPTS = 10  # the most that Batch allows; it counts a reclaimed Spot instance like any other failure


@dataclass(frozen=True)
class Submission:
    """A run to submit, and what it asks of the batch system. `cpus` and `memory_gb` are for each node."""

    arguments: list[str]  # of `bovwdist run`, without the word itself
    nodes: int
    cpus: int
    memory_gb: int
    hours: int
    queue: str | None = None
    job_definition: str | None = None
    pods: Pods | None = None
    name: str = field(default_factory=lambda: f"bovwdist-{secrets.token_hex(4)}")

    @property
    def command(self) -> list[str]:
        """The bovwdist command that every node runs."""
        workers = ["--workers", str(self.cpus)]
        if self.nodes == 1:
            return ["run", *workers, *self.arguments]
        return ["node", *workers, "--", "run", *self.arguments]


def slurm_script(job: Submission) -> str:
    """Return the job as a script for `sbatch`."""
    if job.queue and not re.fullmatch(r"[\w,.-]+", job.queue):
        raise InputError(f"{job.queue!r} is not the name of a partition")
    directives = {
        "job-name": job.name,
        "nodes": job.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": job.cpus,
        "mem": f"{job.memory_gb}G",
        "time": f"{job.hours}:00:00",
        "partition": job.queue,
    }
    lines = ["#!/bin/bash", *(f"#SBATCH --{key}={value}" for key, value in directives.items() if value)]
    lines += ["#SBATCH --requeue", "set -euo pipefail"]
    command = shlex.join([sys.executable, "-m", "bovwdist", *job.command])
    if job.nodes > 1:
        lines.append(f"export {SECRET_VARIABLE}=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \\n')")
        lines.append(f"export {MAIN_HOST_VARIABLE}=$(hostname)")
        # Without --wait=0, a site's WaitTime could kill the main node while it waits for one that started late.
        command = f"srun --cpus-per-task={job.cpus} --kill-on-bad-exit --wait=0 {command}"
    return "\n".join([*lines, f"exec {command}", ""])


def kubernetes_job(job: Submission) -> KubernetesJob:
    """Return the job as a Kubernetes Job."""
    if not job.pods:
        raise InputError("a Kubernetes job needs --image")
    return KubernetesJob(job.name, job.command, job.nodes, job.hours, job.pods)


def batch_request(job: Submission) -> dict[str, Any]:
    """Return the job as the arguments of AWS Batch's SubmitJob."""
    if not (job.queue and job.job_definition):
        raise InputError("an AWS Batch job needs --queue and --job-definition")
    needs = [{"type": "VCPU", "value": str(job.cpus)}, {"type": "MEMORY", "value": str(1024 * job.memory_gb)}]
    container = {"command": job.command, "resourceRequirements": needs}
    # The first rule that matches decides, and a failure that matches none is retried.
    retries = [{"onStatusReason": "Host EC2*", "action": "RETRY"}, {"onExitCode": "2", "action": "EXIT"}]
    request: dict[str, Any] = {
        "jobName": job.name,
        "jobQueue": job.queue,
        "jobDefinition": job.job_definition,
        "retryStrategy": {"attempts": _BATCH_ATTEMPTS, "evaluateOnExit": retries},
        "timeout": {"attemptDurationSeconds": 3600 * job.hours},
    }
    if job.nodes == 1:
        return request | {"containerOverrides": container}
    every_node = [{"targetNodes": "0:", "containerOverrides": container}]
    return request | {"nodeOverrides": {"numNodes": job.nodes, "nodePropertyOverrides": every_node}}


def render(target: str, job: Submission, note: Callable[[str], None]) -> str:
    """Return the text that `submit` would send to `target`: "slurm", "kubernetes" or "aws-batch"."""
    if target == "slurm":
        return slurm_script(job)
    if target == "kubernetes":
        resources = kubernetes_job(job).resources()
        if job.nodes > 1:
            command = (
                f'kubectl create secret generic {SHARED_TLS_SECRET} --from-literal=secret="$(openssl rand -hex 32)"'
            )
            note(f"To apply this yourself, its namespace needs a Secret: {command}")
        return "---\n".join(f"{json.dumps(resource, indent=2)}\n" for resource in resources)
    return json.dumps(batch_request(job), indent=2) + "\n"


def submit(target: str, job: Submission, note: Callable[[str], None]) -> str:
    """Send the job to `target`, and return its id there."""
    if target == "slurm":
        return _submit_to_slurm(slurm_script(job))
    if target == "kubernetes":
        return kubernetes_job(job).submit(note)
    return _submit_to_batch(batch_request(job))


def _submit_to_slurm(script: str) -> str:
    try:
        done = subprocess.run(["sbatch", "--parsable"], input=os.fsencode(script), capture_output=True, check=True)
    except subprocess.CalledProcessError as error:
        raise BovwError(f"Slurm refused the job: {error.stderr.decode(errors='replace').strip()}") from error
    except FileNotFoundError as error:
        raise InputError("sbatch is not on the PATH; submit from a login node") from error
    return done.stdout.decode().strip()


def _submit_to_batch(request: dict[str, Any]) -> str:
    try:
        import botocore.session
        from botocore import exceptions
    except ImportError as error:
        raise lacks_extra("submitting to aws-batch", "s3") from error

    try:
        client = botocore.session.get_session().create_client("batch", region_name=_batch_region(request))
        return client.submit_job(**request)["jobId"]
    except exceptions.NoRegionError as error:
        raise InputError("AWS Batch needs a region: give --queue as an ARN, or set AWS_REGION") from error
    except exceptions.ClientError as error:
        is_mistake = error.response["ResponseMetadata"]["HTTPStatusCode"] in (400, 401, 403, 404)
        error_class = InputError if is_mistake else BovwError
        raise error_class(f"AWS Batch refused the job: {error}") from error
    except (exceptions.ProfileNotFound, exceptions.NoCredentialsError, ValueError) as error:  # the last for a region
        raise InputError(f"cannot submit to AWS Batch: {error}") from error
    except exceptions.BotoCoreError as error:
        raise BovwError(f"cannot submit to AWS Batch: {error}") from error


def _batch_region(request: dict[str, Any]) -> str | None:
    """Return the region of a Batch request.

    `None` leaves it to botocore, which reads AWS_DEFAULT_REGION and the profile, but not AWS_REGION.
    """
    for name in (request["jobQueue"], request["jobDefinition"]):
        if arn := re.match(r"arn:[^:]+:batch:([^:]+):", name):
            return arn[1]
    return os.environ.get("AWS_REGION") or None
