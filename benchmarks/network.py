"""A cluster of several hosts on one machine, each a network namespace with a separate working folder."""

import contextlib
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import COMMAND, Unavailable, dataset, measure, run

_ADDRESSES = {
    "storage": "10.77.0.1",
    "scheduler": "10.77.0.2",
    "worker1": "10.77.0.3",
    "worker2": "10.77.0.4",
    "driver": "10.77.0.5",
}
_STORAGE = f"{_ADDRESSES['storage']}:9000"
_SCHEDULER = f"tls://{_ADDRESSES['scheduler']}:8786"
_UPLOAD = "import sys, s3fs; s3fs.S3FileSystem().put(sys.argv[1] + '/', 'bucket/images/', True, batch_size=16)"
_METRICS = (
    f"import urllib.request as u; print(u.urlopen('http://{_STORAGE}/minio/metrics/v3/api/requests').read().decode())"
)
_PRESET = "fisher-2017"
_SETTING = "svm.kernel=linear"
_START_SECONDS = 5
_RAREST_SHOWN = 0.005  # requests an image


def namespaces(scratch: Path) -> Iterator[str]:
    """Corel-10K from MinIO to MinIO, across network namespaces over TLS. Needs root, ip and minio."""
    if os.geteuid() != 0 or not (shutil.which("ip") and shutil.which("minio")):
        raise Unavailable("root, ip or minio")
    images = dataset("corel10k")
    with contextlib.ExitStack() as stack:
        hosts = _Hosts(scratch, stack)
        hosts.connect()
        hosts.start_services()
        hosts.output("storage", sys.executable, "-c", _UPLOAD, images)
        before = hosts.request_counts()
        flags = ["--config", _PRESET, "--set", _SETTING, "--scheduler", _SCHEDULER, "--json"]
        command = [*COMMAND, "run", "s3://bucket/images", "--out", "s3://bucket/store", *flags]
        done = measure(hosts.command_on("driver", *command))
        after = hosts.request_counts()
        received = int(hosts.output("driver", "cat", "/sys/class/net/eth0/statistics/rx_bytes"))
        sent = int(hosts.output("driver", "cat", "/sys/class/net/eth0/statistics/tx_bytes"))

    local = run([images], scratch / "local", _PRESET, _SETTING)
    is_same = all(done.output[part] == local.output[part] for part in ("results", "retrieval"))
    yield f"{done.seconds:.0f} s, accuracy {done.accuracy:.2%}; as the local run: {is_same}"
    per_image = {name: (count - before.get(name, 0)) / done.output["images"]["ok"] for name, count in after.items()}
    commonest = ", ".join(f"{name} {count:.2f}" for name, count in per_image.items() if count > _RAREST_SHOWN)
    yield f"{sum(per_image.values()):.2f} requests an image: {commonest}"
    yield f"the driver received {received / 1e6:.0f} MB and sent {sent / 1e6:.0f} MB"


class _Hosts:
    """The namespaces, and the services in them. Closing the stack removes them all."""

    def __init__(self, scratch: Path, stack: contextlib.ExitStack) -> None:
        self._scratch = scratch
        self._stack = stack
        self._prefix = f"bovw{secrets.token_hex(2)}"
        password = secrets.token_hex(8)
        self._environment = {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": password,
            "AWS_ENDPOINT_URL": f"http://{_STORAGE}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "BOVWDIST_CLUSTER_SECRET": secrets.token_hex(32),
            "MINIO_ROOT_USER": "dummy",
            "MINIO_ROOT_PASSWORD": password,
            "MINIO_PROMETHEUS_AUTH_TYPE": "public",
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }

    def connect(self) -> None:
        """On a bridge in one more namespace, with no route to anywhere else."""
        for host in ("switch", *_ADDRESSES):
            subprocess.run(["ip", "netns", "add", self._namespace(host)], check=True)
            self._stack.callback(subprocess.run, ["ip", "netns", "delete", self._namespace(host)])
        self._ip("switch", "link add br0 type bridge", "link set br0 up")
        for port, (host, address) in enumerate(_ADDRESSES.items(), 1):
            self._ip("switch", f"link add port{port} type veth peer name eth0 netns {self._namespace(host)}")
            self._ip("switch", f"link set port{port} master br0 up")
            self._ip(host, f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up")

    def start_services(self) -> None:
        (self._scratch / "data/bucket").mkdir(parents=True)
        self._start("storage", "minio", "server", self._scratch / "data", "--address", _STORAGE, "--certs-dir", "certs")
        self._start("scheduler", *COMMAND, "scheduler", "--host", _ADDRESSES["scheduler"])
        for host in ("worker1", "worker2"):
            self._start(host, *COMMAND, "worker", _SCHEDULER, "--workers", 1)
        time.sleep(_START_SECONDS)

    def command_on(self, host: str, *command: object) -> list[str]:
        home = self._scratch / host
        home.mkdir(exist_ok=True)
        variables = [f"{name}={value}" for name, value in (self._environment | {"TMPDIR": home}).items()]
        return ["ip", "netns", "exec", self._namespace(host), "env", "-C", str(home), *variables, *map(str, command)]

    def output(self, host: str, *command: object) -> str:
        return subprocess.run(self.command_on(host, *command), capture_output=True, text=True, check=True).stdout

    def request_counts(self) -> dict[str, float]:
        """What MinIO has served so far, by operation."""
        metrics = self.output("storage", sys.executable, "-c", _METRICS)
        counts = re.findall(r'minio_api_requests_total{name="(\w+)".*} (\S+)', metrics)
        return {name: float(count) for name, count in counts}

    def _namespace(self, host: str) -> str:
        return f"{self._prefix}-{host}"

    def _ip(self, host: str, *steps: str) -> None:
        for step in steps:
            subprocess.run(["ip", "-n", self._namespace(host), *step.split()], check=True)

    def _start(self, host: str, *command: object) -> None:
        process = subprocess.Popen(
            self.command_on(host, *command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
