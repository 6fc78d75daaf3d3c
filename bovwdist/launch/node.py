"""One node of a job that spans several. Every node brings workers, and the main one adds the scheduler and the driver.

The scheduler lives in the main node's own process. Each other node holds a connection to it, on which the driver's
exit status arrives. So it can tell a run that has ended from one that has lost its main node.
"""

import asyncio
import contextlib
import ctypes
import os
import random
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from bovwdist.errors import BovwError, InputError
from bovwdist.launch.dask_internals import add_handler
from bovwdist.launch.dask_options import DASK_SETTINGS
from bovwdist.launch.security import security_from_environment
from bovwdist.launch.services import PORT, SCHEDULER_WAIT_SECONDS, new_scheduler, stop_signal

if TYPE_CHECKING:
    from distributed import Scheduler, Security
    from distributed.comm import Comm

Value = TypeVar("Value")
MAIN_HOST_VARIABLE = "BOVWDIST_MAIN_HOST"
MAIN_NODE_LOST = 75  # EX_TEMPFAIL: a status of its own, so that Kubernetes does not count it as this node's failure
_SHARED_HOST_PORTS = range(20_000, 32_768)  # below those that Linux gives to outgoing connections
_CANDIDATE_PORTS = 16
_WORKER_STARTS = 4
_LATE_NODE_SECONDS = 300
_STOP_SECONDS = 15
_EXIT_STATUS_OP = "bovwdist_exit_status"
_PR_SET_PDEATHSIG = 1


class MainNodeLost(BovwError):
    """The run has not ended, and this node can do no more for it."""


@dataclass(frozen=True)
class Role:
    """A node's part in its job, and where it finds the scheduler."""

    is_main: bool
    main_host: str
    ports: Sequence[int] = (PORT,)  # the scheduler takes the first that is free, and the other nodes try them all
    nodes_to_await: int = 0  # before the main node exits; Kubernetes and AWS Batch stop the others themselves


def node_role(environment: Mapping[str, str]) -> Role:
    """Read this node's role from the variables that AWS Batch, Kubernetes or Slurm sets."""
    host = environment.get(MAIN_HOST_VARIABLE)
    if "AWS_BATCH_JOB_NODE_INDEX" in environment:
        if environment["AWS_BATCH_JOB_NODE_INDEX"] == environment["AWS_BATCH_JOB_MAIN_NODE_INDEX"]:
            return Role(True, host or socket.gethostbyname(socket.gethostname()))
        return Role(False, environment["AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS"])
    if host and "JOB_COMPLETION_INDEX" in environment:
        return Role(environment["JOB_COMPLETION_INDEX"] == "0", host)
    if host and "SLURM_NODEID" in environment:
        # Jobs may share a host. Each has its own secret, so TLS keeps a node from joining another job's scheduler.
        ports = random.Random(environment.get("SLURM_JOB_ID", "")).sample(_SHARED_HOST_PORTS, _CANDIDATE_PORTS)
        nodes = int(environment.get("SLURM_STEP_NUM_NODES") or environment.get("SLURM_NNODES", "1"))
        return Role(environment["SLURM_NODEID"] == "0", host, ports, nodes_to_await=nodes - 1)
    raise InputError("`node` runs inside a job that `submit` has made, and the variables of one are not set")


def run_node(arguments: Sequence[str], listen: str, port: int | None, workers: int | None) -> int:
    """Run this node's part of a job, and return the driver's exit status.

    A node that does not learn that status raises `BovwError`.

    Parameters
    ----------
    arguments
        The bovwdist command that the main node runs as the driver.
    listen, port
        Where the scheduler listens. Without a port, the node's role gives the candidates.
    workers
        How many this node starts. By default, as many as the machine allows.
    """
    import dask

    security = security_from_environment(required=True)
    role = node_role(os.environ)
    ports = [port] if port else role.ports

    async def main() -> int:
        stop = stop_signal()
        if role.is_main:
            work = _lead(role, listen, ports, security, workers, arguments)
        else:
            work = _follow(role.main_host, ports, security, workers)
        return await _first_of(work, _failure_after(stop.wait(), "this node was stopped before the run had ended"))

    with dask.config.set(DASK_SETTINGS):
        return asyncio.run(main())


async def _lead(
    role: Role, listen: str, ports: Sequence[int], security: "Security", workers: int | None, arguments: Sequence[str]
) -> int:
    announcer = _Announcer()
    scheduler = await _start_scheduler(listen, ports, security, announcer)
    address = f"tls://{role.main_host}:{scheduler.port}"
    command, *rest = arguments
    long_timeout = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "300s"}  # a new pod's name is slow to resolve
    try:
        async with _child([command, "--scheduler", address, *rest], long_timeout) as driver:
            scheduler_loss = _failure_after(scheduler.finished(), "the scheduler was shut down")
            code = await _first_of(driver.wait(), _keep_workers(address, workers), scheduler_loss)
        status = code if code >= 0 else 128 - code  # as a shell reports a signal
        await announcer.announce(status, role.nodes_to_await if status == 0 else 0)
        return status
    finally:
        await scheduler.close()


async def _start_scheduler(
    listen: str, ports: Sequence[int], security: "Security", announcer: "_Announcer"
) -> "Scheduler":
    for port in ports:
        scheduler = new_scheduler(listen, port, security)
        add_handler(scheduler, _EXIT_STATUS_OP, announcer.answer)
        try:
            return await scheduler
        except (RuntimeError, OSError) as error:
            cause = error.__cause__ or error
    raise BovwError(f"the scheduler cannot listen on {listen}:{port}: {cause}")


class _Announcer:
    """Gives the driver's exit status to the other nodes."""

    def __init__(self) -> None:
        self._status: asyncio.Future[int] = asyncio.Future()
        self._asked = 0
        self._answered = 0

    async def answer(self, comm: "Comm") -> None:
        self._asked += 1
        with contextlib.suppress(OSError):  # that node has gone
            await comm.write(await asyncio.shield(self._status))
        self._answered += 1

    async def announce(self, status: int, nodes_to_await: int) -> None:
        """A node that started late would otherwise wait for a scheduler that has gone, and fail the job."""
        self._status.set_result(status)
        deadline = time.monotonic() + _LATE_NODE_SECONDS
        while self._answered < max(self._asked, nodes_to_await) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)


async def _follow(host: str, ports: Sequence[int], security: "Security", workers: int | None) -> int:
    try:
        async with asyncio.timeout(SCHEDULER_WAIT_SECONDS):
            address, comm = await _first_of(*(_reach(f"tls://{host}:{port}", security) for port in ports))
    except TimeoutError:
        raise MainNodeLost(f"the main node, {host}, has not answered in {SCHEDULER_WAIT_SECONDS} seconds") from None
    try:
        await comm.write({"op": _EXIT_STATUS_OP, "reply": False})
        return await _first_of(comm.read(), _keep_workers(address, workers))
    except OSError as error:  # Dask's TCP keep-alive raises it even if the host vanishes
        raise MainNodeLost("the main node was lost before the run had ended") from error
    finally:
        comm.abort()


async def _reach(address: str, security: "Security") -> tuple[str, "Comm"]:
    from distributed.comm import connect

    while True:
        with contextlib.suppress(OSError):  # in short tries, since Dask's own pauses grow without limit
            return address, await connect(address, timeout=5, **security.get_connection_args("worker"))
        await asyncio.sleep(0.5)


async def _keep_workers(address: str, count: int | None) -> Any:
    """Never returns. AWS Batch would not restart a node, and restarting the main one would interrupt the run."""
    arguments = ["worker", address]
    if count:
        arguments += ["--workers", str(count)]
    for _ in range(_WORKER_STARTS):
        async with _child(arguments, {}) as process:
            await process.wait()
    raise BovwError(f"this node's workers have ended {_WORKER_STARTS} times")


@contextlib.asynccontextmanager
async def _child(arguments: Sequence[str], variables: Mapping[str, str]) -> AsyncIterator[asyncio.subprocess.Process]:
    """A bovwdist command, which gets SIGTERM when the block is left or this process is killed."""
    libc = ctypes.CDLL(None)
    end_with_parent = (lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)) if sys.platform == "linux" else None
    command = [sys.executable, "-m", "bovwdist", *arguments]
    environment = {**os.environ, **variables}
    process = await asyncio.create_subprocess_exec(*command, env=environment, preexec_fn=end_with_parent)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
            try:
                await asyncio.wait_for(process.wait(), _STOP_SECONDS)
            except TimeoutError:
                process.kill()


async def _failure_after(event: Awaitable[object], message: str) -> Any:
    await event
    raise BovwError(message)


async def _first_of(*awaitables: Awaitable[Value]) -> Value:
    """The outcome of the first to end, once the others have been cancelled and have cleaned up."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()
