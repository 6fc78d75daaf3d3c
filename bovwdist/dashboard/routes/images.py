"""A run's images: their thumbnails, and the groups of copies among them."""

from fastapi import FastAPI, Response

from bovwdist.dashboard.reader import Reader
from bovwdist.dashboard.responses import CACHE_FOR_A_DAY, Paging, page_response

_GROUPS_PER_PAGE = 30
_IMAGES_PER_GROUP = 96


def add_routes(app: FastAPI, reader: Reader) -> None:
    """Add the thumbnails and the duplicates page."""

    @app.get("/runs/{run}/thumbnails/{row}")
    def thumbnail(run: str, row: int) -> Response:
        return Response(reader.thumbnail(run, row), media_type="image/jpeg", headers=CACHE_FOR_A_DAY)

    @app.get("/runs/{run}/duplicates")
    def duplicates(run: str, page: int = 1) -> Response:
        known = reader.model(run).known_duplicates()
        groups = known.groups if known else []
        paging = Paging.of(len(groups), page, _GROUPS_PER_PAGE)
        galleries = [reader.images(run, group[:_IMAGES_PER_GROUP]) for group in groups[paging.span]]
        return page_response(reader, "duplicates", run, known=known, groups=galleries, paging=paging)
