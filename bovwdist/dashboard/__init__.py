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
    """Serve the dashboard of the store at `location` until interrupted. `announce` is told where it is."""
    import uvicorn

    from bovwdist.dashboard.app import create_app

    store = Store.at(location)  # not opened, since a submitted job may not have made it yet
    token, query = _choose_token(host)
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}; choose another --port") from error
    app = create_app(store, token, plugins)

    url_host = f"[{host}]" if is_ipv6 else host
    bound_port = listener.getsockname()[1]  # port 0 takes any
    announce(f"The dashboard is at http://{url_host}:{bound_port}/{query}")
    if store.format() is None:
        announce(f"Warning: there is no store at {store.root}. Check the name, unless a run is about to make it.")
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listener])


def _choose_token(host: str) -> tuple[str | None, str]:
    """Return the token to require, and the query string to announce. A token that the user chose is never printed."""
    if token := os.environ.get(TOKEN_VARIABLE):
        if len(token) < _SHORTEST_TOKEN:
            raise InputError(f"{TOKEN_VARIABLE} needs at least {_SHORTEST_TOKEN} characters")
        return token, f"?token=${TOKEN_VARIABLE}"
    if is_loopback(host):
        return None, ""
    token = secrets.token_urlsafe(24)
    return token, f"?token={token}"
