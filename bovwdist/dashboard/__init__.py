"""The dashboard. It only reads the store, so it works during a run, after a crash and for a job elsewhere."""

import os
import secrets
import socket
from collections.abc import Callable, Collection

from bovwdist.errors import InputError
from bovwdist.launch.security import is_loopback
from bovwdist.store import Store

TOKEN_VARIABLE = "BOVWDIST_DASHBOARD_TOKEN"
_SHORTEST_TOKEN = 16


def serve(location: str, host: str, port: int, plugins: Collection[str], announce: Callable[[str], None]) -> None:
    import uvicorn

    from bovwdist.dashboard.app import create_app

    store, given = Store.at(location), os.environ.get(TOKEN_VARIABLE)  # a submitted job may not have made it yet
    if given and len(given) < _SHORTEST_TOKEN:
        raise InputError(f"{TOKEN_VARIABLE} needs at least {_SHORTEST_TOKEN} characters")
    made = None if given or is_loopback(host) else secrets.token_urlsafe(24)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}; choose another --port") from error
    app = create_app(store, given or made, plugins)
    query = f"?token={made or '$' + TOKEN_VARIABLE}" if given or made else ""
    announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/{query}")
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)).run([listener])
