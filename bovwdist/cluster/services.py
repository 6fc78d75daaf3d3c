"""A scheduler and workers as processes of their own, and one node of a job that spans several."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from bovwdist.cluster.connect import DASK_SETTINGS
from bovwdist.cluster.local import PRIVATE_HTTP, WORKER_OPTIONS, default_workers, end_workers
from bovwdist.cluster.security import is_loopback, security_from_environment
from bovwdist.errors import BovwError, InputError

PORT = 8786
MAIN_HOST_VARIABLE = "BOVWDIST_MAIN_HOST"
_SCHEDULER_WAIT_SECONDS = 900  # the main node of a batch job may start last


def serve_scheduler(host: str, port: int) -> None:
    from distributed import Scheduler

    security = security_from_environment(required=not is_loopback(host))
    options = {"host": host, "port": port, "protocol": "tls" if security else "tcp", "security": security}
    _serve(lambda: [Scheduler(dashboard=True, dashboard_address=PRIVATE_HTTP, **options)])


def serve_workers(address: str, count: int | None, name: str | None) -> None:
    from distributed import Nanny

    where = urlsplit(address if "://" in address else f"//{address}")
    security = security_from_environment(required=where.scheme == "tls" or not is_loopback(where.hostname or ""))
    address, count = f"{'tls' if security else 'tcp'}://{where.netloc}", count or default_workers()
    name = name or f"{socket.gethostname()}-{os.getpid()}"
    options = WORKER_OPTIONS | {"security": security, "death_timeout": _SCHEDULER_WAIT_SECONDS}
    names = [name] if count == 1 else [f"{name}-{number}" for number in range(count)]
    _serve(lambda: [Nanny(address, name=own, **options) for own in names], are_workers=True)


def _serve(make_servers: Callable[[], list[Any]], are_workers: bool = False) -> None:
    """Until the servers end of themselves, or a signal comes."""
    import dask

    async def live(server: Any) -> None:
        await server
        await server.finished()

    async def main() -> None:
        servers, stop = make_servers(), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        living = asyncio.gather(*map(live, servers))
        living.add_done_callback(lambda _: stop.set())
        await stop.wait()
        if living.done():
            living.result()
        await (end_workers(servers) if are_workers else servers[0].close())

    patient = {"distributed.comm.timeouts.connect": _SCHEDULER_WAIT_SECONDS} if are_workers else {}
    try:
        with dask.config.set(DASK_SETTINGS | patient):
            asyncio.run(main())
    except (RuntimeError, OSError, TimeoutError) as error:
        raise BovwError(f"{error} {error.__cause__ or ''}".strip()) from error


def node_role(environment: Mapping[str, str]) -> tuple[bool, str]:
    """Whether this is the main node of an AWS Batch, Kubernetes or Slurm job, and the main node's address."""
    if "AWS_BATCH_JOB_NODE_INDEX" in environment:
        if environment["AWS_BATCH_JOB_NODE_INDEX"] == environment["AWS_BATCH_JOB_MAIN_NODE_INDEX"]:
            return True, environment.get(MAIN_HOST_VARIABLE) or socket.gethostbyname(socket.gethostname())
        return False, environment["AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS"]
    index = environment.get("JOB_COMPLETION_INDEX") or environment.get("SLURM_NODEID")
    if index is None or MAIN_HOST_VARIABLE not in environment:
        raise InputError("`node` runs inside a job that `submit` has made, and the variables of one are not set")
    return index == "0", environment[MAIN_HOST_VARIABLE]


def run_node(arguments: Sequence[str], listen: str, port: int, workers: int | None) -> int:
    """Every node brings workers. The main one adds the scheduler and the command, whose exit status it returns."""
    security_from_environment(required=True)
    is_main, host = node_role(os.environ)
    address = f"tls://{host}:{port}"
    if not is_main:
        serve_workers(address, workers, None)
        return 0
    with contextlib.ExitStack() as stack:

        def start(*own: str, **changes: str) -> subprocess.Popen[bytes]:
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-m", "bovwdist", *own], env=os.environ | changes)
            )
            stack.callback(process.terminate)
            return process

        start("scheduler", "--host", listen, "--port", str(port))
        start("worker", address, *(["--workers", str(workers)] if workers else []))
        command, *rest = arguments
        return start(command, "--scheduler", address, *rest, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="300s").wait()
