"""A cluster of the Dask operator's resources.

dask-kubernetes' `KubeCluster` and its autoscaler speak plain TCP and HTTP only. So the driver makes the resources
itself and scales them over TLS. Each pod of workers is a group of its own, which can go without asking the scheduler.
"""

import contextlib
import itertools
import math
import secrets
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from bovwdist.errors import BovwError, InputError
from bovwdist.launch.autoscaler import Pool, PoolState
from bovwdist.launch.cluster_file import ClusterFile, explaining
from bovwdist.launch.kubernetes.api import (
    DASK_CLUSTER,
    DEPLOYMENT,
    POD,
    SERVICE,
    WORKER_GROUP,
    Api,
    NotFound,
    Resource,
    ResourceKind,
    open_api,
)
from bovwdist.launch.kubernetes.diagnosis import (
    Phase,
    PodState,
    Settling,
    deployment_state,
    last_warning,
    newest,
    operator_error,
)
from bovwdist.launch.kubernetes.pods import Pods, tls_secret_resource
from bovwdist.launch.security import security_from
from bovwdist.launch.services import PORT

if TYPE_CHECKING:
    from distributed import Client, Security

OPERATOR_SECONDS = 30  # within which a running operator has acted on a new resource
_START_SECONDS = 600  # for the scheduler, once it has a node: its image may be large
_CLUSTER_LABEL = "dask.org/cluster-name"
_GROUP_LABEL = "dask.org/workergroup-name"


def cluster_resource(name: str, pods: Pods) -> Resource:
    """A DaskCluster with a scheduler and no workers.

    The scheduler has no readiness probe, which would open no TLS session. Its clients try until it answers.
    """
    port = {"name": "tcp-comm", "protocol": "TCP"}
    scheduler = pods.spec("scheduler", ["scheduler", "--host", "0.0.0.0"], name, ports=[port | {"containerPort": PORT}])
    selector = {_CLUSTER_LABEL: name, "dask.org/component": "scheduler"}
    service = {"type": "ClusterIP", "selector": selector, "ports": [port | {"port": PORT, "targetPort": "tcp-comm"}]}
    spec = {"scheduler": {"spec": scheduler, "service": service}, "worker": _workers(name, "default", pods, replicas=0)}
    return DASK_CLUSTER.resource(name, pods.namespace, spec=spec)


def worker_resource(cluster: str, name: str, pods: Pods, replicas: int = 1) -> Resource:
    """Return a DaskWorkerGroup of `replicas` pods."""
    spec = {"cluster": cluster, "worker": _workers(cluster, name, pods, replicas)}
    group = WORKER_GROUP.resource(name, pods.namespace, spec=spec)
    group["metadata"]["labels"] = {_CLUSTER_LABEL: cluster}
    return group


def _workers(cluster: str, name: str, pods: Pods, replicas: int) -> Resource:
    address = f"tls://{_scheduler_host(cluster, pods)}:{PORT}"
    arguments = ["worker", address, "--workers", str(pods.cpus), "--name", name]
    return {"replicas": replicas, "spec": pods.spec("worker", arguments, cluster)}


def _scheduler_host(cluster: str, pods: Pods) -> str:
    return f"{cluster}-scheduler.{pods.namespace}.svc"


@contextlib.contextmanager
def kubernetes_cluster(settings: ClusterFile, note: Callable[[str], None]) -> Iterator[tuple["Client", Pool]]:
    """Create a DaskCluster, and yield its client and its pool of workers. It is deleted afterwards."""
    with explaining("the cluster file's options"):
        pods = Pods.model_validate(settings.options)
    name = f"bovwdist-{secrets.token_hex(4)}"
    secret = secrets.token_hex(32)
    with open_api(pods.namespace) as api:
        try:
            api.select(WORKER_GROUP, f"{_CLUSTER_LABEL}={name}")
        except NotFound as error:
            raise InputError("the Dask operator is not installed: Kubernetes knows no DaskWorkerGroup") from error
        resource = api.create(cluster_resource(name, pods))
        try:
            api.create(tls_secret_resource(name, pods.namespace, secret), owner=resource)
            # The operator would make this group with no owner at first, and a cluster that ended then would leave it.
            with contextlib.suppress(BovwError):  # the operator came first
                api.create(worker_resource(name, f"{name}-default", pods, replicas=0), owner=resource)
            cluster = _Cluster(api, pods, resource)
            with cluster.connect(security_from(secret), note) as client:
                yield client, cluster
        finally:
            try:
                api.delete(DASK_CLUSTER, name)
            except BovwError as error:
                note(f"The DaskCluster {name} is left behind: {error}.")


class _Cluster:
    """A DaskCluster, and the `Pool` of its worker groups."""

    walltime = math.inf
    advice = "`kubectl get events` says why"

    def __init__(self, api: Api, pods: Pods, resource: Resource) -> None:
        self._api = api
        self._pods = pods
        self._resource = resource
        self._name: str = resource["metadata"]["name"]
        self.workers_per_job = pods.cpus
        self._group_names = (f"{self._name}-w{number:04}" for number in itertools.count())
        self._created = {self._name: time.monotonic()}  # the cluster's, and each group's
        self._forwarded_ports: dict[str, int] = {}  # by the name of the scheduler's pod
        self._settling = Settling()

    def connect(self, security: "Security", note: Callable[[str], None]) -> "Client":
        """Wait for the scheduler's pod, and connect to it. Time spent waiting for a node does not count."""
        from distributed import Client

        deadline = time.monotonic() + _START_SECONDS
        problem = None
        while time.monotonic() < deadline:
            pod = newest(self._members(POD)[self._name])
            has_service = self._members(SERVICE)[self._name]
            state = self._state(self._name, self._members(DEPLOYMENT)[self._name] if has_service else [], pod)
            if state.phase == Phase.FAULTY:
                raise BovwError(f"the scheduler cannot start: {state.cause}")
            if state.phase == Phase.QUEUED:
                note(f"The scheduler has had to wait for a node ({state.cause}).")
                deadline = time.monotonic() + _START_SECONDS
            if pod and state.phase == Phase.RUNNING:
                try:
                    address = self._address(pod)
                    _check_reachable(address, security)
                    return Client(address, security=security, set_as_default=False)
                except OSError as error:
                    problem = str(error)
                    self._forwarded_ports.clear()  # kr8s does not tell if the port that it drew was taken
            time.sleep(0.5)
        problem = problem or (pod and last_warning(self._api, pod["metadata"]["name"])) or self.advice
        raise BovwError(f"the scheduler has not answered in {_START_SECONDS} seconds: {problem}")

    def _address(self, pod: Resource) -> str:
        """Return the scheduler's address.

        The Service's name resolves only inside Kubernetes, so elsewhere a port is forwarded.
        """
        host = _scheduler_host(self._name, self._pods)
        with contextlib.suppress(socket.gaierror):
            socket.getaddrinfo(host, PORT)
            return f"tls://{host}:{PORT}"
        name = pod["metadata"]["name"]
        if name not in self._forwarded_ports:
            self._forwarded_ports[name] = self._api.forward(pod, PORT)
        return f"tls://127.0.0.1:{self._forwarded_ports[name]}"

    def submit(self) -> str:
        name = next(self._group_names)
        self._created[name] = time.monotonic()
        self._api.create(worker_resource(self._name, name, self._pods), owner=self._resource)
        return name

    def poll(self) -> PoolState:
        groups = [group["metadata"] for group in self._members(WORKER_GROUP)[self._name]]
        staying = {group["name"] for group in groups if "deletionTimestamp" not in group}
        deployments = self._members(DEPLOYMENT)
        pods = self._members(POD)
        states = {
            name: self._state(name, deployments[name], newest(pods[name])) for name in staying & self._created.keys()
        }
        return PoolState(
            alive=states.keys(),
            queued=[name for name, state in states.items() if state.phase == Phase.QUEUED],
            faults={name: state.cause for name, state in states.items() if state.phase == Phase.FAULTY},
        )

    def cancel(self, name: str) -> None:
        self._api.delete(WORKER_GROUP, name)

    def _members(self, kind: ResourceKind) -> defaultdict[str, list[Resource]]:
        """Return the cluster's resources by the name of their worker group.

        Those of no group, such as the scheduler's, are under the cluster's name.
        """
        members = defaultdict(list)
        for resource in self._api.select(kind, f"{_CLUSTER_LABEL}={self._name}"):
            members[resource["metadata"]["labels"].get(_GROUP_LABEL, self._name)].append(resource)
        return members

    def _state(self, name: str, deployments: list[Resource], pod: Resource | None) -> PodState:
        """Return the state of the one Deployment that the operator makes for the scheduler, or for a worker group."""
        if deployments:
            return self._settling.settled(name, deployment_state(deployments[0], pod))
        if time.monotonic() - self._created[name] < OPERATOR_SECONDS:
            return PodState(Phase.STARTING)
        kind = DASK_CLUSTER if name == self._name else WORKER_GROUP
        for resource in self._api.select(kind, fields=f"metadata.name={name}"):
            if error := operator_error(resource):
                return PodState(Phase.FAULTY, f"the Dask operator reports: {error}")
        return PodState(
            Phase.FAULTY, f"the Dask operator has made no pod; does it run, and watch {self._pods.namespace}?"
        )


def _check_reachable(address: str, security: "Security") -> None:
    """Try a connection briefly. A `Client` with so short a timeout would keep it for the whole run."""
    from distributed import Client

    Client(address, security=security, timeout=5, set_as_default=False).close()
