"""A run's images: their thumbnails, and the groups of copies among them."""

from fastapi import FastAPI, Response

from bovwdist.dashboard.reader import Missing, Reader
from bovwdist.dashboard.responses import CACHE_FOR_A_DAY, Paging, page_response
from bovwdist.serving.copies import Copy, KnownCopies, recorded_group

_GROUPS_PER_PAGE = 30
_PREVIEWED_COPIES, _COPIES_PER_PAGE = 6, 96


def add_routes(app: FastAPI, reader: Reader) -> None:
    """Add the thumbnails and the duplicates page."""

    @app.get("/runs/{run}/thumbnails/{row}")
    def thumbnail(run: str, row: int) -> Response:
        return Response(reader.thumbnail(run, row), media_type="image/jpeg", headers=CACHE_FOR_A_DAY)

    @app.get("/runs/{run}/duplicates")
    def duplicates(run: str, page: int = 1) -> Response:
        known = reader.model(run).known_duplicates()
        paging = Paging.of(len(known.groups) if known else 0, page, _GROUPS_PER_PAGE)
        shown = range(paging.total)[paging.span]
        groups = {number: members(run, known, number, slice(_PREVIEWED_COPIES)) for number in shown} if known else {}
        return page_response(reader, "duplicates", run, known=known, groups=groups, paging=paging)

    @app.get("/runs/{run}/duplicates/{number}")
    def group(run: str, number: int, page: int = 1) -> Response:
        known = reader.model(run).known_duplicates()
        if not (known and 0 <= number < len(known.groups)):
            raise Missing("This run has no such group of copies.")
        paging = Paging.of(len(known.groups[number]), page, _COPIES_PER_PAGE)
        copies = members(run, known, number, paging.span)
        return page_response(reader, "group", run, known=known, copies=copies, paging=paging)

    def members(run: str, known: KnownCopies, number: int, span: slice) -> list[Copy]:
        return recorded_group(known, number, span, reader.model(run).catalogue.collection.manifest)
