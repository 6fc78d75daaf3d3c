"""A run's images: their thumbnails, and the groups of copies among them."""

from fastapi import FastAPI, Response

from bovwdist.dashboard.reader import Missing, Reader
from bovwdist.dashboard.responses import CACHE_FOR_A_DAY, Paging, page_response
from bovwdist.serving.copies import Copy, KnownCopies, RecordedGroups, recorded_group

_GROUPS_PER_PAGE = 30
_PREVIEWED_COPIES, _COPIES_PER_PAGE = 6, 96


def add_routes(app: FastAPI, reader: Reader) -> None:
    """Add the thumbnails and the pages of copies and of related images."""

    @app.get("/runs/{run}/thumbnails/{row}")
    def thumbnail(run: str, row: int) -> Response:
        return Response(reader.thumbnail(run, row), media_type="image/jpeg", headers=CACHE_FOR_A_DAY)

    _add_group_routes(app, reader, "duplicates", related=False)
    _add_group_routes(app, reader, "related", related=True)


def _add_group_routes(app: FastAPI, reader: Reader, address: str, related: bool) -> None:
    """Add the list of one kind of group, and the page of a single one."""

    @app.get(f"/runs/{{run}}/{address}")
    def groups(run: str, page: int = 1) -> Response:
        known, recorded = findings(run)
        paging = Paging.of(len(recorded.groups), page, _GROUPS_PER_PAGE)
        numbers = range(paging.total)[paging.span]
        shown = {number: members(run, recorded, number, slice(_PREVIEWED_COPIES)) for number in numbers}
        return page_response(
            reader, "duplicates", run, groups=shown, paging=paging, known=known, recorded=recorded, related=related
        )

    @app.get(f"/runs/{{run}}/{address}/{{number}}")
    def group(run: str, number: int, page: int = 1) -> Response:
        known, recorded = findings(run)
        if not 0 <= number < len(recorded.groups):
            raise Missing("This run has no such group.")
        paging = Paging.of(len(recorded.groups[number]), page, _COPIES_PER_PAGE)
        copies = members(run, recorded, number, paging.span)
        return page_response(reader, "group", run, known=known, related=related, copies=copies, paging=paging)

    def findings(run: str) -> tuple[KnownCopies | None, RecordedGroups]:
        known = reader.model(run).known_duplicates()
        recorded = (known.related if related else known.copies) if known else None
        return known, recorded or RecordedGroups([], None, None)

    def members(run: str, recorded: RecordedGroups, number: int, span: slice) -> list[Copy]:
        return recorded_group(recorded, number, span, reader.model(run).catalogue.collection.manifest)
