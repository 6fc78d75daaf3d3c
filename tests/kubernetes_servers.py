"""A real Kubernetes control plane and the real Dask operator, in a network namespace of their own.

`Kubelet` stands in for the one node: it binds pods, runs their commands as local processes, and forwards ports.
"""

import asyncio
import base64
import concurrent.futures
import contextlib
import ctypes
import json
import os
import re
import ssl
import subprocess
import sys
import threading
from importlib.resources import files
from pathlib import Path

import httpx
import tornado.web
import tornado.websocket
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support import COMMAND, family, kill, lacking, started, tool, wait_for

ROOT = Path(__file__).parents[1]
SERVER, KUBELET_PORT = "https://127.0.0.1:6443", 10250
IMAGE = "bovwdist"  # the only one that can be pulled
PATHS = {
    "jobs": "/apis/batch/v1",
    "deployments": "/apis/apps/v1",
    "replicasets": "/apis/apps/v1",
    "roles": "/apis/rbac.authorization.k8s.io/v1",
    "rolebindings": "/apis/rbac.authorization.k8s.io/v1",
    "daskclusters": "/apis/kubernetes.dask.org/v1",
    "daskworkergroups": "/apis/kubernetes.dask.org/v1",
}
_CLONE_NEWNET = 0x40000000


class ControlPlane(contextlib.ExitStack):
    """Its users are `admin`, and `driver`, who has only the rights that a test binds."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        # Only this thread enters the namespace, and with it the threads and processes that it starts.
        self._thread = self.enter_context(concurrent.futures.ThreadPoolExecutor(1))

    def inside(self, function, *arguments, **options):
        return self._thread.submit(function, *arguments, **options).result()

    def started(self, command, user, env=None, **options):
        env = {"KUBECONFIG": str(self.folder / f"{user}.json"), **(env or {})}
        stack = contextlib.ExitStack()
        return stack, self.inside(stack.enter_context, started(command, env, **options))

    def _serve(self, name, *command):
        log = self.enter_context((self.folder / f"{name}.log").open("w"))
        stack, _ = self.started(command, "admin", stdout=log, stderr=log, cwd=self.folder)
        self.push(stack)

    def start(self):
        etcd, api_server = tool("etcd"), tool("kube-apiserver")
        if self.inside(ctypes.CDLL(None).unshare, _CLONE_NEWNET):
            lacking("the right to make network namespaces")
        self.inside(subprocess.run, [tool("ip"), "link", "set", "lo", "up"], check=True)
        self._write_credentials()
        self._serve(
            "etcd",
            etcd,
            "--unsafe-no-fsync",
            "--advertise-client-urls=http://127.0.0.1:2379",
            "--listen-client-urls=http://127.0.0.1:2379",
        )
        flags = """--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=10.99.0.1
            --cert-dir=. --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24
            --service-account-issuer=test --service-account-key-file=key.pem --service-account-signing-key-file=key.pem
            --kubelet-preferred-address-types=InternalIP --endpoint-reconciler-type=none"""
        self._serve("api-server", api_server, *flags.split())
        self.http = self.enter_context(
            httpx.Client(
                base_url=SERVER, headers={"Authorization": "Bearer admin"}, verify=False, trust_env=False, timeout=60
            )
        )
        wait_for(lambda: self._answers("/readyz"))
        self.request("POST", "/api/v1/nodes", _NODE)

    def install_operator(self):
        """The controllers start only now, since the garbage collector is slow to notice new kinds."""
        for path in (files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator/crds").iterdir():
            definition = yaml.load(path.read_text(), yaml.CSafeLoader)
            self.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
            wait_for(lambda: self._answers(f"/apis/kubernetes.dask.org/v1/{definition['spec']['names']['plural']}"))  # noqa: B023
        flags = """--kubeconfig=admin.json --leader-elect=false --secure-port=0
            --controllers=deployment,replicaset,job,garbagecollector,resourcequota"""
        self._serve("controllers", tool("kube-controller-manager"), *flags.split())
        flags = "run -m dask_kubernetes.operator.controller --standalone --namespace=operated-*"
        self._serve("operator", sys.executable, "-m", "kopf", *flags.split())

    def _write_credentials(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (self.folder / "key.pem").write_bytes(key)
        (self.folder / "tokens.csv").write_text("admin,admin,1,system:masters\ndriver,driver,2\n")
        for user in ("admin", "driver"):
            config = {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "test", "cluster": {"server": SERVER, "insecure-skip-tls-verify": True}}],
                "users": [{"name": user, "user": {"token": user}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
                "current-context": "test",
            }
            (self.folder / f"{user}.json").write_text(json.dumps(config))

    def _answers(self, path):
        with contextlib.suppress(httpx.HTTPError):
            return self.request("GET", path).is_success

    def request(self, method, path, body=None):
        """An object may have gone since it was listed, so 404 and 409 are left to the caller."""
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        response = self.inside(self.http.request, method, path, json=body, headers={"Content-Type": kind})
        if response.status_code not in (404, 409) and response.is_error:
            raise httpx.HTTPError(response.text)
        return response


_NODE = {
    "metadata": {"name": "node"},
    "status": {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
    },
}


class Namespace:
    """With deploy/kubernetes/access.yaml applied, and its role bound to `driver`."""

    def __init__(self, plane, name):
        self.plane, self.name = plane, name
        plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        account, role = yaml.safe_load_all((ROOT / "deploy/kubernetes/access.yaml").read_text())
        binding = {"metadata": {"name": "driver"}, "subjects": [{"kind": "User", "name": "driver"}]}
        binding["roleRef"] = {"kind": "Role", "name": role["metadata"]["name"]}
        for plural, resource in (("serviceaccounts", account), ("roles", role), ("rolebindings", binding)):
            self.request("POST", plural, resource).raise_for_status()

    def request(self, method, path, body=None):
        prefix = PATHS.get(path.partition("/")[0], "/api/v1")
        return self.plane.request(method, f"{prefix}/namespaces/{self.name}/{path}", body)

    def items(self, plural):
        return self.request("GET", plural).json()["items"]

    def leftovers(self):
        kinds = (
            "daskclusters",
            "daskworkergroups",
            "jobs",
            "deployments",
            "replicasets",
            "pods",
            "services",
            "secrets",
        )
        return [item["metadata"]["name"] for plural in kinds for item in self.items(plural)]


class Kubelet:
    """Every host name of a pod leads to loopback, and s3://bucket/ to `folder`."""

    def __init__(self, namespace, folder):
        self._namespace, self._folder = namespace, folder
        self.has_room = lambda pod: True
        self.arguments = lambda pod, arguments: arguments
        self.processes = {}  # by the pod's name
        self._stopping = set()
        self._statuses, self._stop = {}, threading.Event()

    def __enter__(self):
        self._threads = concurrent.futures.ThreadPoolExecutor(2)
        self._tasks = [
            self._namespace.plane.inside(self._threads.submit, task)
            for task in (self._keep_syncing, lambda: asyncio.run(self._forward_ports()))
        ]
        return self

    def __exit__(self, *details):
        self._stop.set()
        self._threads.shutdown()
        for process in self.processes.values():
            kill(family(process) if process.poll() is None else [])
            process.wait()
        for task in self._tasks:
            task.result()

    def log(self, pod_name):
        return (self._folder / f"{pod_name}.log").read_text()

    def _keep_syncing(self):
        while not self._stop.wait(0.2):
            for pod in self._namespace.items("pods"):
                name = pod["metadata"]["name"]
                if (status := self._sync(pod)) and status != self._statuses.get(name):
                    self._namespace.request("PATCH", f"pods/{name}/status", {"status": status})
                    self._statuses[name] = status

    def _sync(self, pod):
        name, spec = pod["metadata"]["name"], pod["spec"]
        process = self.processes.get(name)
        if "deletionTimestamp" in pod["metadata"]:
            if process and process.poll() is None:
                if name not in self._stopping:
                    self._stopping.add(name)
                    process.terminate()
                return None
            if process and pod["status"]["phase"] == "Running" and spec["restartPolicy"] == "Never":
                return self._ended(pod, process)
            self._namespace.request("DELETE", f"pods/{name}?gracePeriodSeconds=0")
            return None
        if "nodeName" not in spec:
            if not self.has_room(pod):
                reason = {"reason": "Unschedulable", "message": "0/1 nodes are available: 1 Insufficient cpu."}
                return {"conditions": [{"type": "PodScheduled", "status": "False", **reason}]}
            self._namespace.request(
                "POST", f"pods/{name}/binding", {"metadata": {"name": name}, "target": {"name": "node"}}
            )
            return None
        if not process:
            return self._start(pod)
        return None if process.poll() is None else self._ended(pod, process)

    def _start(self, pod):
        name, [container] = pod["metadata"]["name"], pod["spec"]["containers"]
        if container["image"] != IMAGE:
            message = f'Back-off pulling image "{container["image"]}"'
            return _status(pod, "Pending", waiting={"reason": "ImagePullBackOff", "message": message})
        try:
            variables = self._variables(pod, container)
        except KeyError as missing:
            message = f'secret "{missing.args[0]}" not found'
            return _status(pod, "Pending", waiting={"reason": "CreateContainerConfigError", "message": message})
        arguments = [re.sub(r"//[^:/]+\.svc:", "//127.0.0.1:", argument) for argument in container["args"]]
        arguments = [argument.replace("s3://bucket", str(self._folder)) for argument in arguments]
        with (self._folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                [*COMMAND, *self.arguments(pod, arguments)], env=os.environ | variables, stdout=log, stderr=log
            )
        return _status(pod, "Running", running={}) | {"conditions": [{"type": "Ready", "status": "True"}]}

    def _variables(self, pod, container):
        secrets = {
            secret["metadata"]["name"]: {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
            for secret in self._namespace.items("secrets")
        }
        variables = {}
        for reference in (source["secretRef"] for source in container.get("envFrom", ())):
            variables |= secrets.get(reference["name"], {}) if reference.get("optional") else secrets[reference["name"]]
        for variable in container.get("env", ()):
            source = variable.get("valueFrom", {})
            if reference := source.get("secretKeyRef"):
                variables[variable["name"]] = secrets[reference["name"]][reference["key"]]
            else:
                variables[variable["name"]] = index_of(pod) if "fieldRef" in source else variable["value"]
        return variables | {"BOVWDIST_MAIN_HOST": "127.0.0.1"}

    def _ended(self, pod, process):
        code = process.returncode if process.returncode >= 0 else 128 - process.returncode
        message = self.log(pod["metadata"]["name"])[-2000:]
        end = {"exitCode": code, "reason": "Error" if code else "Completed", "message": message}
        if pod["spec"]["restartPolicy"] == "Never":
            return _status(pod, "Failed" if code else "Succeeded", terminated=end)
        status = _status(pod, "Running", waiting={"reason": "CrashLoopBackOff"})
        status["containerStatuses"][0] |= {"restartCount": 1, "lastState": {"terminated": end}}
        return status

    async def _forward_ports(self):
        folder, context = self._namespace.plane.folder, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "apiserver.crt", folder / "apiserver.key")
        application = tornado.web.Application([("/portForward/.*", _PortForward)])
        server = application.listen(KUBELET_PORT, "127.0.0.1", ssl_options=context)
        await asyncio.to_thread(self._stop.wait)
        server.stop()


class _PortForward(tornado.websocket.WebSocketHandler):
    """Each message begins with its channel: 0 for data, and 1 for errors. The first on each holds the port."""

    _writer = None

    async def open(self):
        port = int(self.get_argument("port"))
        try:
            reader, self._writer = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            return self.close()
        for channel in (b"\0", b"\1"):
            self.write_message(channel + port.to_bytes(2, "little"), binary=True)
        self._relay = asyncio.create_task(self._pass_on(reader))

    async def _pass_on(self, reader):
        with contextlib.suppress(OSError, tornado.websocket.WebSocketClosedError):
            while data := await reader.read(1 << 15):
                await self.write_message(b"\0" + data, binary=True)
        self.close()

    def on_message(self, message):
        if self._writer:
            self._writer.write(message[1:])

    def on_close(self):
        if self._writer:
            self._writer.close()


def index_of(pod):
    return pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"]


def _status(pod, phase, **state):
    [container] = pod["spec"]["containers"]
    status = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0}
    return {"phase": phase, "containerStatuses": [status | {"ready": "running" in state, "state": state}]}
