"""Who may use the dashboard: whoever holds its token, or if it has none, a browser that asks for a loopback name."""

import hashlib
import hmac
from collections.abc import Awaitable, Callable
from urllib.parse import quote, unquote, unquote_plus

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from bovwdist.launch.security import is_loopback

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Middleware that turns away the requests that are not allowed, and adds security headers to every response."""

    def __init__(self, token: str | None) -> None:
        self._token = token

    async def __call__(self, request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _check_host(request) if self._token is None else _check_token(request, self._token)
        if response is None:
            response = await call_next(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response


def _check_host(request: Request) -> Response | None:
    """A refusal, or `None` to let the request through.

    Another site can point one of its names at 127.0.0.1, but the browser then still sends that name.
    """
    header = request.headers.get("host", "")
    before_port, _, port = header.rpartition(":")
    host = before_port if port.isdecimal() else header
    if is_loopback(host):
        return None
    return PlainTextResponse("This dashboard answers only to localhost.", 403)


def _check_token(request: Request, token: str) -> Response | None:
    """Return a refusal, a redirect, or `None` to let the request through."""

    def is_token(offered: str) -> bool:
        return hmac.compare_digest(offered.encode(), token.encode())

    # A host's ports share their cookies, so each dashboard's has a name of its own.
    cookie_name = f"bovwdist-{hashlib.sha256(token.encode()).hexdigest()[:8]}"
    parameters = request.scope["query_string"].decode("latin-1").split("&")
    offered = [parameter.removeprefix("token=") for parameter in parameters if parameter.startswith("token=")]
    # It may have been pasted as it is, and then a plus is no space.
    if any(is_token(form) for text in offered for form in (text, unquote(text), unquote_plus(text))):
        # The token moves from the address bar to a cookie. Two leading slashes would lead to another host.
        path = "/" + request.scope["path"].lstrip("/\\")
        others = "&".join(parameter for parameter in parameters if not parameter.startswith("token="))
        response = RedirectResponse(f"{path}?{others}" if others else path, 303)
        response.set_cookie(cookie_name, quote(token, safe=""), httponly=True, samesite="lax")
        return response

    bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
    cookie = unquote(request.cookies.get(cookie_name, ""))
    if is_token(bearer) or is_token(cookie):
        return None
    return PlainTextResponse("A token is needed: open /?token=TOKEN.", 401, {"WWW-Authenticate": "Bearer"})
