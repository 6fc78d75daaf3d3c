"""A scheduler and workers as processes of their own."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from bovwdist.errors import BovwError
from bovwdist.launch.dask_options import DASK_SETTINGS, PRIVATE_HTTP, WORKER_OPTIONS
from bovwdist.launch.local import default_workers, end_workers
from bovwdist.launch.security import is_loopback, security_from_environment

if TYPE_CHECKING:
    from distributed import Scheduler, Security

PORT = 8786
SCHEDULER_WAIT_SECONDS = 900  # the main node of a batch job may start last
_SCHEDULER_LOST = "the workers have lost their scheduler, or it has sent them away"


def new_scheduler(host: str, port: int, security: "Security | None") -> "Scheduler":
    """Return a scheduler, not yet started, whose web pages stay on loopback."""
    from distributed import Scheduler

    options = {"host": host, "port": port, "protocol": "tls" if security else "tcp", "security": security}
    return Scheduler(dashboard=True, dashboard_address=PRIVATE_HTTP, **options)


def serve_scheduler(host: str, port: int) -> None:
    """Run a scheduler until a signal comes. Beyond loopback it needs the cluster's secret."""
    security = security_from_environment(required=not is_loopback(host))
    _serve(lambda: [new_scheduler(host, port, security)])


def serve_workers(address: str, count: int | None, name: str | None) -> None:
    """Run `count` workers for the scheduler at `address`, until a signal comes or they lose it."""
    from distributed import Nanny

    parsed = urlsplit(address if "://" in address else f"//{address}")
    security = security_from_environment(required=parsed.scheme == "tls" or not is_loopback(parsed.hostname or ""))
    protocol = "tls" if security else "tcp"
    address = f"{protocol}://{parsed.netloc}"
    count = count or default_workers()
    name = name or f"{socket.gethostname()}-{os.getpid()}"
    options = WORKER_OPTIONS | {"security": security, "death_timeout": SCHEDULER_WAIT_SECONDS}
    names = [name] if count == 1 else [f"{name}-{number}" for number in range(count)]
    _serve(lambda: [Nanny(address, name=worker_name, **options) for worker_name in names], are_workers=True)


def stop_signal() -> asyncio.Event:
    """Return an event that Ctrl-C or SIGTERM sets, for as long as the running loop lives."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def _serve(make_servers: Callable[[], list[Any]], are_workers: bool = False) -> None:
    """Run the servers until they end by themselves, or a signal comes."""
    import dask
    from distributed.comm import CommClosedError

    async def live(server: Any) -> None:
        await server
        await server.finished()

    async def main() -> None:
        servers = make_servers()
        stop = stop_signal()
        living = asyncio.gather(*map(live, servers))
        living.add_done_callback(lambda _: stop.set())
        await stop.wait()
        if living.done():
            living.result()
            if are_workers:  # so that whatever supervises this process starts it again
                raise BovwError(_SCHEDULER_LOST)
        if are_workers:
            await end_workers(servers)
        else:
            await servers[0].close()

    long_timeout = {"distributed.comm.timeouts.connect": SCHEDULER_WAIT_SECONDS} if are_workers else {}
    try:
        with dask.config.set(DASK_SETTINGS | long_timeout):
            asyncio.run(main())
    except (RuntimeError, OSError, TimeoutError) as error:
        if are_workers and type(error.__cause__) is CommClosedError:  # as they joined; a subclass is a refused key
            raise BovwError(_SCHEDULER_LOST) from error
        raise BovwError(f"{error} {error.__cause__ or ''}".strip()) from error
