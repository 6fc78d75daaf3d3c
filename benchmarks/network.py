"""A cluster of several hosts on one machine, each a network namespace with a working folder of its own."""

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
from benchmarks.runs import LINEAR

_HOSTS = ("storage", "scheduler", "worker1", "worker2", "driver")
_STORAGE, _SCHEDULER = "10.77.0.1:9000", "tls://10.77.0.2:8786"
_UPLOAD = "import sys, s3fs; s3fs.S3FileSystem().put(sys.argv[1] + '/', 'bucket/images/', True, batch_size=16)"
_METRICS = (
    f"import urllib.request as u; print(u.urlopen('http://{_STORAGE}/minio/metrics/v3/api/requests').read().decode())"
)


def namespaces(scratch: Path) -> Iterator[str]:
    """Corel-10K from MinIO to MinIO, across network namespaces over TLS. Needs root, ip and minio."""
    if os.geteuid() or not (shutil.which("ip") and shutil.which("minio")):
        raise Unavailable("root, ip or minio")
    images, prefix, password = dataset("corel10k"), f"bovw{secrets.token_hex(2)}", secrets.token_hex(8)
    settings = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": password,
        "AWS_ENDPOINT_URL": f"http://{_STORAGE}",
    }
    settings |= {"AWS_EC2_METADATA_DISABLED": "true", "BOVWDIST_CLUSTER_SECRET": secrets.token_hex(32)}
    settings |= {"MINIO_ROOT_USER": "dummy", "MINIO_ROOT_PASSWORD": password, "MINIO_PROMETHEUS_AUTH_TYPE": "public"}
    settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")

    def on(host: str, *command: object) -> list[str]:
        (home := scratch / host).mkdir(exist_ok=True)
        variables = [f"{name}={value}" for name, value in (settings | {"TMPDIR": home}).items()]
        return ["ip", "netns", "exec", f"{prefix}-{host}", "env", "-C", str(home), *variables, *map(str, command)]

    def output(host: str, *command: object) -> str:
        return subprocess.run(on(host, *command), capture_output=True, text=True, check=True).stdout

    def requests() -> dict[str, float]:
        found = re.findall(
            r'minio_api_requests_total{name="(\w+)".*} (\S+)', output("storage", sys.executable, "-c", _METRICS)
        )
        return {name: float(count) for name, count in found}

    with contextlib.ExitStack() as stack:
        _connect_hosts(stack, prefix)
        (scratch / "data/bucket").mkdir(parents=True)
        for command in (
            on("storage", "minio", "server", scratch / "data", "--address", _STORAGE, "--certs-dir", "certs"),
            on("scheduler", *COMMAND, "scheduler", "--host", "10.77.0.2"),
            *(on(host, *COMMAND, "worker", _SCHEDULER, "--workers", 1) for host in ("worker1", "worker2")),
        ):
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.terminate)
        time.sleep(5)
        output("storage", sys.executable, "-c", _UPLOAD, images)
        before, flags = requests(), ["--config", LINEAR[0], "--set", LINEAR[1], "--scheduler", _SCHEDULER, "--json"]
        done = measure(on("driver", *COMMAND, "run", "s3://bucket/images", "--out", "s3://bucket/store", *flags))
        each = {name: (count - before.get(name, 0)) / done.output["images"]["ok"] for name, count in requests().items()}
        received, sent = (
            int(output("driver", "cat", f"/sys/class/net/eth0/statistics/{way}_bytes")) for way in ("rx", "tx")
        )

    local = run([images], scratch / "local", *LINEAR).output
    same = all(done.output[part] == local[part] for part in ("results", "retrieval"))
    yield f"{done.seconds:.0f} s, accuracy {done.output['results'][0]['accuracy']:.2%}; as the local run: {same}"
    yield f"{sum(each.values()):.2f} requests an image: " + ", ".join(
        f"{name} {n:.2f}" for name, n in each.items() if n > 0.005
    )
    yield f"the driver received {received / 1e6:.0f} MB and sent {sent / 1e6:.0f} MB"


def _connect_hosts(stack: contextlib.ExitStack, prefix: str) -> None:
    """On a bridge in a namespace of its own, with no route to anywhere else."""

    def ip(host: str, *steps: str) -> None:
        for step in steps:
            subprocess.run(["ip", "-n", f"{prefix}-{host}", *step.split()], check=True)

    for host in ("switch", *_HOSTS):
        subprocess.run(["ip", "netns", "add", f"{prefix}-{host}"], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", f"{prefix}-{host}"])
    ip("switch", "link add br0 type bridge", "link set br0 up")
    for number, host in enumerate(_HOSTS, 1):
        ip(
            "switch",
            f"link add port{number} type veth peer name eth0 netns {prefix}-{host}",
            f"link set port{number} master br0 up",
        )
        ip(host, f"addr add 10.77.0.{number}/24 dev eth0", "link set eth0 up", "link set lo up")
