"""Putting the dashboard together: its guard, its static files, its routes and its error pages."""

import threading
from collections.abc import Collection
from functools import partial
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from bovwdist.dashboard.guard import Guard
from bovwdist.dashboard.reader import Missing, Reader
from bovwdist.dashboard.responses import json_response, page_response
from bovwdist.dashboard.routes import images, mistakes, results, runs, search, vocabulary
from bovwdist.errors import BovwError, Damage, InputError
from bovwdist.report.templating import templates
from bovwdist.store import Store


def create_app(store: Store, token: str | None = None, plugins: Collection[str] = ()) -> FastAPI:
    """Make the web application for one store.

    Parameters
    ----------
    store : Store
    token : str, optional
        What every request must carry. Without one, only requests to a loopback name are answered.
    plugins : collection of str
        The plug-ins that the store's models may import.
    """
    reader = Reader(store, plugins)
    app = FastAPI(openapi_url=None)
    app.middleware("http")(Guard(token))
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.get("/style.css")(_shared_style)
    for module in (runs, results, mistakes, images, search, vocabulary):
        module.add_routes(app, reader)
    for error_class in (BovwError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(error_class, partial(_error_response, reader))
    threading.Thread(target=reader.warm_up, daemon=True).start()
    return app


def _shared_style() -> Response:
    """Serve the shared style sheet. The report embeds it, so it lies among the templates."""
    return Response(templates().get_template("style.css").render(), media_type="text/css")


def _error_response(reader: Reader, request: Request, error: Exception) -> Response:
    if isinstance(error, Damage) and "run" in request.path_params:
        try:
            reader.summary(request.path_params["run"])
        except Missing as missing:  # its parts have gone with it
            error = missing
    status, message = _status_and_message(error)
    if request.scope["path"].startswith("/api/"):
        return json_response({"error": message}, status)
    return page_response(reader, "error", status=status, message=message)


def _status_and_message(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        return 404, "This address is not one of the dashboard's."
    if isinstance(error, Missing):
        return 404, str(error)
    if isinstance(error, InputError):
        return 400, str(error)
    return 500, str(error)
