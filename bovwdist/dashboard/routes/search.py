"""Searching a run's images, with an upload or with one of them as the query."""

from typing import TypedDict

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from bovwdist.dashboard.reader import Reader
from bovwdist.dashboard.responses import Paging, json_response, page_response
from bovwdist.model import Model
from bovwdist.report import pictures
from bovwdist.report.pictures import GalleryImage
from bovwdist.serving.hits import Hit
from bovwdist.serving.originals import read_originals
from bovwdist.serving.queries import Prediction

UPLOAD_BYTES = 50_000_000
_IMAGES_PER_PAGE = 48
_HITS = 12
_MATCHED_HITS = 2


class _Answer(TypedDict):
    prediction: Prediction | None  # `None` if the run has no classifier
    modes: dict[str, list[Hit]]


def add_routes(app: FastAPI, reader: Reader) -> None:
    """Add the search page and its JSON."""

    @app.get("/runs/{run}/search")
    def search(run: str, row: int | None = None, page: int = 1) -> Response:
        if row is None:
            return _gallery_page(reader, run, page)
        image = reader.image(run, row)
        original = read_originals(reader.model(run).catalogue, [row])
        return _answer_page(reader, run, original.contents[row], image, original.caveat)

    # Reading a body needs the event loop, and a search would block it.
    @app.post("/runs/{run}/search")
    async def search_upload(run: str, request: Request) -> Response:
        query = await _read_upload(request)
        return await run_in_threadpool(_answer_page, reader, run, query)

    @app.post("/api/runs/{run}/search")
    async def search_json(run: str, request: Request) -> Response:
        query = await _read_upload(request)
        answer = await run_in_threadpool(lambda: _answer(reader.model(run), query))
        return json_response(answer)


def _gallery_page(reader: Reader, run: str, page: int) -> Response:
    """The images that the user can choose a query from."""
    rows = np.flatnonzero(reader.model(run).catalogue.vectors.described)
    paging = Paging.of(len(rows), page, _IMAGES_PER_PAGE)
    images = reader.images(run, rows[paging.span].tolist())
    return page_response(reader, "search", run, images=images, paging=paging)


def _answer(model: Model, query: bytes, query_row: int | None = None) -> _Answer:
    """A query that is one of the run's images is left out of its hits."""
    top = _HITS if query_row is None else _HITS + 1
    hits_by_mode = {}
    for mode in model.searcher.modes:
        other_hits = [hit for hit in model.search(query, top, mode) if hit["row"] != query_row]
        hits_by_mode[mode] = other_hits[:_HITS]
    prediction = model.predict(query)[0] if model.classes else None
    return {"prediction": prediction, "modes": hits_by_mode}


def _answer_page(
    reader: Reader, run: str, query: bytes, image: GalleryImage | None = None, caveat: str | None = None
) -> Response:
    """`image` is the query's entry in the run, unless it was uploaded."""
    model = reader.model(run)
    answer = _answer(model, query, image["row"] if image else None)
    first_hits = answer["modes"]["similar"][:_MATCHED_HITS]
    originals = read_originals(model.catalogue, [hit["row"] for hit in first_hits])
    return page_response(
        reader,
        "search",
        run,
        query=pictures.picture(model, query),
        image=image,
        prediction=answer["prediction"],
        hits_by_mode=answer["modes"],
        modes=model.searcher.modes,
        matches=pictures.matches(model, query, first_hits, originals),
        caveat=caveat or originals.caveat,
    )


async def _read_upload(request: Request) -> bytes:
    """The request's body, held in memory and nowhere else."""
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "Another site may not send images here.")
    _require_small_enough(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _require_small_enough(len(body))  # a chunked request declares no length
    return bytes(body)


def _require_small_enough(size: int) -> None:
    if size > UPLOAD_BYTES:
        raise HTTPException(413, f"An upload may have at most {UPLOAD_BYTES // 10**6} MB.")
