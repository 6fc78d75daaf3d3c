"""The few calls that bovwdist makes to the API server. deploy/kubernetes/access.yaml grants them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

from bovwdist.errors import BovwError, InputError, lacks_extra
from bovwdist.launch.dask_internals import new_loop_runner

Resource = dict[str, Any]
Value = TypeVar("Value")
_REQUEST_SECONDS = 30
_OPERATOR_FINALIZER = "kopf.zalando.org/KopfFinalizerMarker"
_MERGE_PATCH = "application/merge-patch+json"
_MISTAKES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)


class ResourceKind(NamedTuple):
    """A kind of Kubernetes object, with its API version."""

    version: str
    name: str

    @property
    def plural(self) -> str:
        """The kind's name in the API's paths."""
        return f"{self.name.lower()}s"

    def resource(self, name: str, namespace: str, **fields: Any) -> Resource:
        """Return an object of this kind, with `fields` such as `spec`."""
        metadata = {"name": name, "namespace": namespace}
        return {"apiVersion": self.version, "kind": self.name, "metadata": metadata, **fields}


POD = ResourceKind("v1", "Pod")
SECRET = ResourceKind("v1", "Secret")
SERVICE = ResourceKind("v1", "Service")
EVENT = ResourceKind("v1", "Event")
DEPLOYMENT = ResourceKind("apps/v1", "Deployment")
JOB = ResourceKind("batch/v1", "Job")
DASK_CLUSTER = ResourceKind("kubernetes.dask.org/v1", "DaskCluster")
WORKER_GROUP = ResourceKind("kubernetes.dask.org/v1", "DaskWorkerGroup")


class NotFound(InputError):
    """No such object, namespace or kind."""


def is_over_quota(message: str) -> bool:
    """Whether the server's message says that the namespace's quota is used up."""
    return "exceeded quota" in message


@contextlib.contextmanager
def open_api(namespace: str) -> Iterator["Api"]:
    """Connect to the API server that the kubeconfig or the pod's service account names."""
    runner = new_loop_runner()
    runner.start()  # a port forward lives as long as its event loop
    try:
        yield Api(namespace, runner)
    finally:
        runner.stop()


class Api:
    """Blocking calls in one namespace. Every failure is a `BovwError` in the server's own words."""

    def __init__(self, namespace: str, runner: Any) -> None:
        try:
            import kr8s.asyncio
        except ImportError as error:
            raise lacks_extra("Kubernetes", "kubernetes") from error

        self.namespace = namespace
        self._runner = runner
        self._client = self._run("connect to Kubernetes", kr8s.asyncio.api)

    def create(self, resource: Resource, owner: Resource | None = None) -> Resource:
        """Create a resource, and return it as the server has it. Kubernetes deletes it with its `owner`."""
        if owner:
            reference = {key: owner[key] for key in ("apiVersion", "kind")}
            reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
            resource = resource | {"metadata": resource["metadata"] | {"ownerReferences": [reference]}}
        return self._request("create", "POST", ResourceKind(resource["apiVersion"], resource["kind"]), json=resource)

    def select(self, kind: ResourceKind, labels: str = "", fields: str = "") -> list[Resource]:
        """List the resources of a kind that match a label selector and a field selector."""
        return self._request("list", "GET", kind, params={"labelSelector": labels, "fieldSelector": fields})["items"]

    def delete(self, kind: ResourceKind, name: str) -> None:
        """Delete a resource with its dependents. It may have gone already."""
        with contextlib.suppress(NotFound):
            deleted = self._request("delete", "DELETE", kind, f"/{name}", params={"propagationPolicy": "Background"})
            # The operator never lifts its finalizer if it is down, or was retrying a step. It has nothing to clean up.
            finalizers = deleted["metadata"].get("finalizers", [])
            if _OPERATOR_FINALIZER in finalizers:
                finalizers.remove(_OPERATOR_FINALIZER)
                patch = {"metadata": {"finalizers": finalizers}}
                headers = {"Content-Type": _MERGE_PATCH}
                self._request("patch", "PATCH", kind, f"/{name}", json=patch, headers=headers)

    def forward(self, pod: Resource, port: int) -> int:
        """Forward a port on loopback to `port` of the pod, and return the local one."""
        from kr8s.asyncio.objects import Pod

        async def start() -> int:
            # Otherwise each connection that breaks prints a traceback. Dask reports those that matter.
            asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
            return await Pod(pod, api=self._client).portforward(port, local_port=None).start()

        # kr8s hides a refusal. A bare request meets the same one, or else is only told to upgrade its connection.
        try:
            self._request("forward a port of", "GET", POD, f"/{pod['metadata']['name']}/portforward")
        except BovwError as error:
            if _status_of(error.__cause__) == HTTPStatus.FORBIDDEN:
                raise
        return self._run("forward a port", start)

    def _request(self, verb: str, method: str, kind: ResourceKind, path: str = "", **options: Any) -> Resource:
        async def send() -> Resource:
            where = {"version": kind.version, "namespace": self.namespace, "url": kind.plural + path}
            async with self._client.call_api(method, **where, **options) as response:
                return response.json()

        return self._run(f"{verb} {kind.plural} in the namespace {self.namespace}", send)

    def _run(self, action: str, call: Callable[[], Awaitable[Value]]) -> Value:
        try:
            return self._runner.run_sync(lambda: asyncio.wait_for(call(), _REQUEST_SECONDS))
        except Exception as error:  # kr8s passes on those of httpx, ssl and the kubeconfig's parser
            raise _explained(action, error) from error


def _status_of(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _explained(action: str, error: Exception) -> BovwError:
    status = _status_of(error)
    message = f"cannot {action}: {str(error) or type(error).__name__}"
    if status == HTTPStatus.NOT_FOUND:
        return NotFound(message)
    if status == HTTPStatus.FORBIDDEN and "cannot" in str(error):
        return InputError(f"{message}; the role bovwdist-driver in deploy/kubernetes/access.yaml has this right")
    is_mistake = status in _MISTAKES or isinstance(error, ValueError)  # the latter for a kubeconfig that is unusable
    if is_mistake and not is_over_quota(message):
        return InputError(message)
    return BovwError(message)
