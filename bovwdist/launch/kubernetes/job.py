"""A whole run as a Job. Several nodes make an indexed Job, whose pod 0 is the main node."""

import contextlib
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bovwdist.errors import BovwError
from bovwdist.launch.kubernetes.api import JOB, POD, SERVICE, Api, Resource, is_over_quota, open_api
from bovwdist.launch.kubernetes.diagnosis import Phase, PodState, Settling, last_warning, newest, pod_state
from bovwdist.launch.kubernetes.pods import Pods, tls_secret_resource
from bovwdist.launch.node import MAIN_HOST_VARIABLE, MAIN_NODE_LOST

SHARED_TLS_SECRET = "bovwdist-cluster"  # for a Job that is only printed, so that the print holds no secret
WATCH_SECONDS = 15
_RESTARTS = 3  # of each node; a run resumes, so a restart costs only what was lost


@dataclass(frozen=True)
class KubernetesJob:
    """A bovwdist command that runs on `nodes` pods, for at most `hours`."""

    name: str
    command: Sequence[str]
    nodes: int
    hours: int
    pods: Pods

    def resources(self, tls_secret: str = SHARED_TLS_SECRET) -> list[Resource]:
        """Return the Job and, for several nodes, a Service that gives its pods names."""
        pod = self.pods.spec("bovwdist", self.command, tls_secret if self.nodes > 1 else None)
        pod["restartPolicy"] = "Never"
        rules = [
            {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
            {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [MAIN_NODE_LOST]}},
            {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [2]}},
        ]
        spec: Resource = {"activeDeadlineSeconds": 3600 * self.hours, "podFailurePolicy": {"rules": rules}}
        spec["template"] = {"spec": pod}
        if self.nodes == 1:
            return [JOB.resource(self.name, self.pods.namespace, spec=spec | {"backoffLimit": _RESTARTS})]
        pod["subdomain"] = self.name
        pod["containers"][0]["env"].append({"name": MAIN_HOST_VARIABLE, "value": f"{self.name}-0.{self.name}"})
        spec |= {"completionMode": "Indexed", "completions": self.nodes, "parallelism": self.nodes}
        # Counted over the whole Job, each node that fails with the main one would double the pause before a restart.
        spec |= {"backoffLimitPerIndex": _RESTARTS, "maxFailedIndexes": 0}
        spec["successPolicy"] = {"rules": [{"succeededIndexes": "0"}]}
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": self.name}}
        return [
            JOB.resource(self.name, self.pods.namespace, spec=spec),
            SERVICE.resource(self.name, self.pods.namespace, spec=service),
        ]

    def submit(self, note: Callable[[str], None]) -> str:
        """Create the Job, and return its name. If its first pod cannot start, it is deleted again."""
        job, *dependents = self.resources(tls_secret=self.name)
        if self.nodes > 1:
            dependents.insert(0, tls_secret_resource(self.name, self.pods.namespace, secrets.token_hex(32)))
        with open_api(self.pods.namespace) as api:
            job = api.create(job)
            try:
                for dependent in dependents:
                    api.create(dependent, owner=job)
                self._watch_start(api, note)
            except BovwError:
                with contextlib.suppress(BovwError):  # the first error is the one to report
                    api.delete(JOB, self.name)
                raise
        return self.name

    def _watch_start(self, api: Api, note: Callable[[str], None]) -> None:
        deadline = time.monotonic() + WATCH_SECONDS
        settling = Settling()
        while (state := self._state(api)).phase != Phase.RUNNING:
            if state.phase == Phase.QUEUED:
                return note(f"The job is queued ({state.cause}).")
            if settling.settled(self.name, state).phase == Phase.FAULTY:
                raise BovwError(f"the job cannot start: {state.cause}")
            if state.phase == Phase.STARTING and time.monotonic() > deadline:
                return note(f"The job has not started yet; see `kubectl describe pods -l job-name={self.name}`.")
            time.sleep(0.5)

    def _state(self, api: Api) -> PodState:
        if pod := newest(api.select(POD, f"job-name={self.name}")):
            return pod_state(pod)
        if refusal := last_warning(api, self.name):  # a quota that other jobs hold will come free
            return PodState(Phase.QUEUED if is_over_quota(refusal) else Phase.FAULTY, refusal)
        return PodState(Phase.STARTING)
