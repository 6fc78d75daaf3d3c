"""A cluster of dask-kubernetes' resources.

Its `KubeCluster` and its autoscaler speak plain TCP and HTTP only. So the driver makes the resources itself and
scales them over TLS. Each worker is a group of its own, which the operator can remove without asking the scheduler.
"""

import asyncio
import contextlib
import itertools
import math
import secrets
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field

from bovwdist.cluster.autoscaler import Pool, Survey
from bovwdist.cluster.cluster_file import ClusterFile, explaining
from bovwdist.cluster.security import SECRET_VARIABLE, security_from
from bovwdist.cluster.services import PORT
from bovwdist.errors import BovwError, lacks_extra
from bovwdist.settings import Table

if TYPE_CHECKING:
    from distributed import Client

Resource = dict[str, Any]
_API = "kubernetes.dask.org/v1"
_START_SECONDS = 600


class Pods(Table):
    image: str
    namespace: str = "default"
    cpus: int = Field(1, ge=1)
    memory: str = "4Gi"
    service_account: str = "default"
    env_from_secrets: list[str] = Field(default_factory=list)

    def spec(self, name: str, arguments: list[str], tls_secret: str | None, **container: Any) -> Resource:
        """A pod without privileges, on a read-only file system."""
        reference = {"secretKeyRef": {"name": tls_secret, "key": "secret"}}
        own = {
            "name": name,
            "image": self.image,
            "args": [argument.replace("$", "$$") for argument in arguments],  # Kubernetes would expand $(NAME)
            "env": [{"name": SECRET_VARIABLE, "valueFrom": reference}] if tls_secret else [],
            "envFrom": [{"secretRef": {"name": secret}} for secret in self.env_from_secrets],
            "resources": {
                "requests": {"cpu": str(self.cpus), "memory": self.memory},
                "limits": {"memory": self.memory},
            },
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        }
        return {
            "serviceAccountName": self.service_account,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [own | container],
            "volumes": [{"name": "tmp", "emptyDir": {}}],
        }


def cluster_resource(name: str, pods: Pods) -> Resource:
    port = {"name": "tcp-comm", "protocol": "TCP"}
    scheduler = pods.spec(
        "scheduler",
        ["scheduler", "--host", "0.0.0.0"],
        name,
        ports=[port | {"containerPort": PORT}],
        readinessProbe={"tcpSocket": {"port": "tcp-comm"}, "periodSeconds": 5},
    )
    selector = {"dask.org/cluster-name": name, "dask.org/component": "scheduler"}
    service = {"type": "ClusterIP", "selector": selector, "ports": [port | {"port": PORT, "targetPort": "tcp-comm"}]}
    spec = {"scheduler": {"spec": scheduler, "service": service}, "worker": _workers(name, "default", pods, replicas=0)}
    return {
        "apiVersion": _API,
        "kind": "DaskCluster",
        "metadata": {"name": name, "namespace": pods.namespace},
        "spec": spec,
    }


def worker_resource(cluster: str, name: str, pods: Pods) -> Resource:
    spec = {"cluster": cluster, "worker": _workers(cluster, name, pods, replicas=1)}
    metadata = {"name": name, "namespace": pods.namespace, "labels": {"dask.org/cluster-name": cluster}}
    return {"apiVersion": _API, "kind": "DaskWorkerGroup", "metadata": metadata, "spec": spec}


def _workers(cluster: str, name: str, pods: Pods, replicas: int) -> Resource:
    address = f"tls://{cluster}-scheduler.{pods.namespace}:{PORT}"
    arguments = ["worker", address, "--workers", str(pods.cpus), "--name", name]
    return {"replicas": replicas, "spec": pods.spec("worker", arguments, cluster)}


@contextlib.contextmanager
def kubernetes_cluster(settings: ClusterFile) -> Iterator[tuple["Client", Pool]]:
    from distributed import Client
    from distributed.utils import LoopRunner

    try:
        import dask_kubernetes  # noqa: F401
    except ImportError as error:
        raise lacks_extra("a kubernetes cluster", "kubernetes") from error

    with explaining("the cluster file's options"):
        pods = Pods.model_validate(settings.options)
    cluster, secret, runner = _Cluster(pods), secrets.token_hex(32), LoopRunner(asynchronous=False)
    with contextlib.ExitStack() as stack:
        runner.start()  # a port forward lives as long as its event loop
        stack.callback(runner.stop)
        stack.callback(runner.run_sync, cluster.delete)
        try:
            address = runner.run_sync(cluster.create, secret)
        except Exception as error:
            raise BovwError(f"cannot start a DaskCluster; is the Dask operator installed? {error!r}") from error
        client = stack.enter_context(Client(address, security=security_from(secret), set_as_default=False))
        yield client, _PodPool(cluster, runner)


class _Cluster:
    def __init__(self, pods: Pods) -> None:
        self.pods, self.name = pods, f"bovwdist-{secrets.token_hex(4)}"
        self.groups: dict[str, Any] = {}
        self._numbers = itertools.count()
        self._resource: Any = None

    async def create(self, secret: str) -> str:
        from dask_kubernetes.operator._objects import DaskCluster
        from dask_kubernetes.operator.networking import get_scheduler_address, wait_for_scheduler
        from kr8s.asyncio.objects import Secret

        namespace = self.pods.namespace
        resource = await DaskCluster(cluster_resource(self.name, self.pods), namespace=namespace)
        await resource.create()
        self._resource = resource
        stored = await Secret(
            self._owned({"metadata": {"name": self.name}, "stringData": {"secret": secret}}), namespace
        )
        await stored.create()
        await asyncio.wait_for(wait_for_scheduler(self.name, namespace), _START_SECONDS)
        return (await get_scheduler_address(f"{self.name}-scheduler", namespace)).replace("tcp://", "tls://")

    def _owned(self, resource: Resource) -> Resource:
        """So that Kubernetes removes it with the cluster."""
        owner = {"apiVersion": _API, "kind": "DaskCluster", "name": self.name, "uid": self._resource.metadata.uid}
        return resource | {"metadata": resource["metadata"] | {"ownerReferences": [owner]}}

    async def add_worker(self) -> str:
        from dask_kubernetes.operator._objects import DaskWorkerGroup

        name = f"{self.name}-w{next(self._numbers):04}"
        group = await DaskWorkerGroup(self._owned(worker_resource(self.name, name, self.pods)), self.pods.namespace)
        await group.create()
        self.groups[name] = group
        return name

    async def remove_worker(self, name: str) -> None:
        await self.groups[name].delete()
        del self.groups[name]

    async def delete(self) -> None:
        if self._resource:
            await self._resource.delete()


class _PodPool:
    walltime = math.inf
    advice = "`kubectl describe pods` says why"

    def __init__(self, cluster: _Cluster, runner: Any) -> None:
        self._cluster, self._runner, self.workers_per_job = cluster, runner, cluster.pods.cpus

    def submit(self) -> str:
        return self._runner.run_sync(self._cluster.add_worker)

    def survey(self) -> Survey:
        return Survey(alive=list(self._cluster.groups), queued=())

    def cancel(self, name: str) -> None:
        self._runner.run_sync(self._cluster.remove_worker, name)
