"""A run as a job of Slurm, Kubernetes or AWS Batch. Every job is the same command line, on one node or several."""

import json
import os
import re
import secrets
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Any

from bovwdist.cluster.kubernetes import Pods, Resource
from bovwdist.cluster.node import MAIN_HOST_VARIABLE
from bovwdist.cluster.security import SECRET_VARIABLE
from bovwdist.errors import BovwError, InputError, lacks_extra

_ATTEMPTS = 3  # a run resumes, so a second attempt costs only what was lost
_TLS_SECRET = "bovwdist-cluster"


@dataclass(frozen=True)
class Submission:
    arguments: list[str]  # of `bovwdist run`, without the word itself
    nodes: int
    cpus: int
    memory_gb: int
    hours: int
    queue: str | None = None
    image: str | None = None
    job_definition: str | None = None
    namespace: str = "default"
    env_from_secrets: list[str] = field(default_factory=list)
    name: str = field(default_factory=lambda: f"bovwdist-{secrets.token_hex(4)}")

    @property
    def command(self) -> list[str]:
        workers = ["--workers", str(self.cpus)]
        return (
            ["run", *workers, *self.arguments] if self.nodes == 1 else ["node", *workers, "--", "run", *self.arguments]
        )


def slurm_script(job: Submission) -> str:
    if job.queue and not re.fullmatch(r"[\w,.-]+", job.queue):
        raise InputError(f"{job.queue!r} is not the name of a partition")
    directives = {"job-name": job.name, "nodes": job.nodes, "ntasks-per-node": 1, "cpus-per-task": job.cpus}
    directives |= {"mem": f"{job.memory_gb}G", "time": f"{job.hours}:00:00", "partition": job.queue}
    lines = ["#!/bin/bash", *(f"#SBATCH --{key}={value}" for key, value in directives.items() if value)]
    lines += ["#SBATCH --requeue", "set -euo pipefail"]
    command = shlex.join([sys.executable, "-m", "bovwdist", *job.command])
    if job.nodes > 1:
        lines.append(f"export {SECRET_VARIABLE}=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \\n')")
        lines.append(f"export {MAIN_HOST_VARIABLE}=$(hostname)")
        # Without --wait=0, a site's WaitTime could kill the main node while it waits for one that started late.
        command = f"srun --cpus-per-task={job.cpus} --kill-on-bad-exit --wait=0 {command}"
    return "\n".join([*lines, f"exec {command}", ""])


def kubernetes_resources(job: Submission) -> list[Resource]:
    """An indexed Job, whose pod 0 is the main node, and a Service that gives the pods names."""
    if not job.image:
        raise InputError("a Kubernetes job needs --image")
    pods = Pods(
        image=job.image,
        namespace=job.namespace,
        cpus=job.cpus,
        memory=f"{job.memory_gb}Gi",
        service_account="bovwdist",
        env_from_secrets=job.env_from_secrets,
    )
    pod: Resource = pods.spec("bovwdist", job.command, _TLS_SECRET if job.nodes > 1 else None) | {
        "restartPolicy": "Never"
    }
    mistake = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [2]}}
    eviction = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    spec: dict[str, Any] = {"backoffLimit": _ATTEMPTS * job.nodes, "podFailurePolicy": {"rules": [eviction, mistake]}}
    spec |= {"activeDeadlineSeconds": 3600 * job.hours, "template": {"spec": pod}}
    metadata = {"name": job.name, "namespace": job.namespace}
    resources = [{"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}]
    if job.nodes > 1:
        pod["subdomain"] = job.name
        pod["containers"][0]["env"].append({"name": MAIN_HOST_VARIABLE, "value": f"{job.name}-0.{job.name}"})
        spec |= {"completionMode": "Indexed", "completions": job.nodes, "parallelism": job.nodes}
        spec["successPolicy"] = {"rules": [{"succeededIndexes": "0"}]}
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": job.name}}
        resources.append({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service})
    return resources


def batch_request(job: Submission) -> dict[str, Any]:
    if not (job.queue and job.job_definition):
        raise InputError("an AWS Batch job needs --queue and --job-definition")
    needs = [{"type": "VCPU", "value": str(job.cpus)}, {"type": "MEMORY", "value": str(1024 * job.memory_gb)}]
    container = {"command": job.command, "resourceRequirements": needs}
    retries = [{"onExitCode": "2", "action": "EXIT"}]
    request: dict[str, Any] = {"jobName": job.name, "jobQueue": job.queue, "jobDefinition": job.job_definition}
    request |= {"retryStrategy": {"attempts": _ATTEMPTS, "evaluateOnExit": retries}}
    request |= {"timeout": {"attemptDurationSeconds": 3600 * job.hours}}
    if job.nodes == 1:
        return request | {"containerOverrides": container}
    every_node = [{"targetNodes": "0:", "containerOverrides": container}]
    return request | {"nodeOverrides": {"numNodes": job.nodes, "nodePropertyOverrides": every_node}}


def render(target: str, job: Submission) -> str:
    if target == "slurm":
        return slurm_script(job)
    if target == "kubernetes":
        return "---\n".join(f"{json.dumps(resource, indent=2)}\n" for resource in kubernetes_resources(job))
    return json.dumps(batch_request(job), indent=2) + "\n"


def submit(target: str, job: Submission) -> str:
    """The job's id."""
    script = render(target, job)
    try:
        if target == "slurm":
            done = subprocess.run(["sbatch", "--parsable"], input=os.fsencode(script), capture_output=True, check=True)
            return done.stdout.decode().strip()
        if target == "kubernetes":
            from kr8s.objects import Job, Service

            resource, *services = kubernetes_resources(job)
            (created := Job(resource)).create()
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job.name, "uid": created.metadata.uid}
            for service in services:
                Service(service | {"metadata": service["metadata"] | {"ownerReferences": [owner]}}).create()
            return job.name
        import botocore.session

        return botocore.session.get_session().create_client("batch").submit_job(**batch_request(job))["jobId"]
    except ImportError as error:
        raise lacks_extra(f"submitting to {target}", "kubernetes" if target == "kubernetes" else "s3") from error
    except subprocess.CalledProcessError as error:
        raise BovwError(f"Slurm refused the job: {error.stderr.decode(errors='replace').strip()}") from error
    except Exception as error:  # each client library has its own
        raise BovwError(f"cannot submit to {target}: {error}") from error
