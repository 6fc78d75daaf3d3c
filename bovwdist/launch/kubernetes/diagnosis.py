"""Whether a pod runs, only waits for capacity, or cannot start, and why."""

import enum
import json
import time
from collections.abc import Sequence
from typing import NamedTuple

from bovwdist.launch.kubernetes.api import EVENT, Api, Resource

SETTLING_SECONDS = 5  # a pod may be ahead of its Secret, or of the end of another pod that holds its quota
_NORMAL_WAITS = ("ContainerCreating", "PodInitializing")


class Phase(enum.Enum):
    """How far a pod has come. `QUEUED` waits for a node or a quota, and `FAULTY` cannot start."""

    STARTING = enum.auto()
    QUEUED = enum.auto()
    RUNNING = enum.auto()
    FAULTY = enum.auto()


class PodState(NamedTuple):
    """A pod's phase, with Kubernetes' reason if it is queued or faulty."""

    phase: Phase
    cause: str = ""


def newest(pods: Sequence[Resource]) -> Resource | None:
    """Return the newest of one controller's pods. An evicted pod may linger beside its replacement."""
    staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    return max(staying, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def pod_state(pod: Resource) -> PodState:
    """Read a pod's state from its status."""
    status = pod.get("status", {})
    if status.get("phase") == "Failed" and "reason" in status:  # its node refused or evicted it
        return PodState(Phase.FAULTY, _described(status))
    for container in status.get("containerStatuses", ()):
        if cause := _container_fault(container):
            return PodState(Phase.FAULTY, cause)
    if status.get("phase") != "Pending":
        return PodState(Phase.RUNNING)
    if unscheduled := _condition(pod, "PodScheduled", "False"):
        return PodState(Phase.QUEUED, _described(unscheduled))
    return PodState(Phase.STARTING)


def deployment_state(deployment: Resource, pod: Resource | None) -> PodState:
    """Return the state of a Deployment's pod, or why it has none."""
    if pod:
        return pod_state(pod)
    if refusal := _condition(deployment, "ReplicaFailure", "True"):  # such as a quota, or a missing service account
        return PodState(Phase.FAULTY, refusal["message"])
    return PodState(Phase.STARTING)


def last_warning(api: Api, name: str) -> str | None:
    """Return the latest warning about an object. Only events say why a Job made no pod, or why a pod is stuck."""
    events = api.select(EVENT, fields=f"involvedObject.name={name},type!=Normal")
    latest = max(events, key=lambda event: event["metadata"]["creationTimestamp"], default=None)
    return _last_line(latest["message"]) if latest else None


def operator_error(resource: Resource) -> str | None:
    """Return the operator's last error about a resource, which its framework, kopf, keeps in an annotation."""
    annotations = resource["metadata"].get("annotations", {})
    handlers = [json.loads(text) for key, text in annotations.items() if key.startswith("kopf.zalando.org/dask")]
    return next((_last_line(handler["message"]) for handler in handlers if handler.get("message")), None)


class Settling:
    """Holds back each fault until it has lasted, and calls its pod starting meanwhile."""

    def __init__(self) -> None:
        self._faulty_since: dict[str, float] = {}

    def settled(self, name: str, state: PodState) -> PodState:
        """Return the state to act on, given the one that was just seen for `name`."""
        if state.phase != Phase.FAULTY:
            self._faulty_since.pop(name, None)
            return state
        since = self._faulty_since.setdefault(name, time.monotonic())
        return state if time.monotonic() - since >= SETTLING_SECONDS else PodState(Phase.STARTING)


def _container_fault(container: Resource) -> str | None:
    waiting = container["state"].get("waiting", {})
    ended = container["state"].get("terminated")
    if waiting.get("reason") == "CrashLoopBackOff":
        ended = container.get("lastState", {}).get("terminated")
    if ended and (waiting or container["restartCount"]):
        return f"it keeps ending, with status {ended['exitCode']} ({_described(ended)})"
    return _described(waiting) if waiting.get("reason") not in (None, *_NORMAL_WAITS) else None


def _condition(resource: Resource, kind: str, status: str) -> Resource | None:
    conditions = resource.get("status", {}).get("conditions", ())
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)


def _described(status: Resource) -> str:
    return ": ".join(filter(None, (status.get("reason"), _last_line(status.get("message", "")))))


def _last_line(text: str) -> str:
    """Return the last line of a log or a traceback."""
    return text.strip().rpartition("\n")[2].rstrip(".")
