"""Who may ask: this machine's own browser by a loopback name, or else whoever holds the token."""

import hmac
from collections.abc import Awaitable, Callable
from urllib.parse import quote, unquote

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from bovwdist.launch.security import is_loopback

_COOKIE = "bovwdist-token"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, token: str | None) -> None:
        self._token = token

    async def __call__(self, request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        response = self._intercept(request) or await proceed(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _intercept(self, request: Request) -> Response | None:
        if self._token is None:
            # Another site can point a name of its own at 127.0.0.1, but the browser still sends that name.
            host, _, port = (header := request.headers.get("host", "")).rpartition(":")
            known = is_loopback(host if port.isdecimal() else header)
            return None if known else PlainTextResponse("This dashboard answers only to localhost.", 403)
        if self._is_token(request.query_params.get("token", "")):
            response = RedirectResponse("/" + request.scope["path"].lstrip("/\\"), 303)  # out of the address bar
            response.set_cookie(_COOKIE, quote(self._token), httponly=True, samesite="lax")
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(bearer) or self._is_token(unquote(request.cookies.get(_COOKIE, ""))):
            return None
        return PlainTextResponse("A token is needed: open /?token=TOKEN.", 401, {"WWW-Authenticate": "Bearer"})

    def _is_token(self, offered: str) -> bool:
        return hmac.compare_digest(offered.encode(), str(self._token).encode())
