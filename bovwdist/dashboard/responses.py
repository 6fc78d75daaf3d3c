"""What the routes answer with: pages, JSON, and one page of a long list."""

import json
import math
from typing import NamedTuple

from fastapi import Response
from fastapi.responses import HTMLResponse

from bovwdist.dashboard.reader import Reader
from bovwdist.report.templating import templates

CACHE_FOR_A_DAY = {"Cache-Control": "private, max-age=86400"}  # for the parts of a finished run, which never change


def page_response(
    reader: Reader, template: str, run: str | None = None, status: int = 200, **values: object
) -> HTMLResponse:
    """Render a template with these values. The page of a run also gets its summary and its addresses."""
    if run:
        base = f"/runs/{run}"
        values |= {"run": reader.summary(run), "base": base, "thumbnail": lambda row: f"{base}/thumbnails/{row}"}
        values["copy_source"] = lambda copy: f"{base}/thumbnails/{copy['row']}"
    environment = templates("bovwdist.dashboard")
    html = environment.get_template(f"{template}.html").render(store=reader.store.root, page=template, **values)
    return HTMLResponse(html, status)


def json_response(value: object, status: int = 200) -> Response:
    """Answer with JSON in ASCII. FastAPI's own would fail on a file name that is not UTF-8."""
    return Response(json.dumps(value), status, media_type="application/json")


class Paging(NamedTuple):
    """One page of a list. Pages count from 1."""

    number: int
    last: int
    total: int  # items on all pages
    span: slice  # the items on this page

    @classmethod
    def of(cls, total: int, number: int, per_page: int) -> "Paging":
        """Return the page with this number, or the nearest one that exists."""
        last = max(1, math.ceil(total / per_page))
        number = min(max(number, 1), last)
        start = (number - 1) * per_page
        return cls(number, last, total, slice(start, start + per_page))
