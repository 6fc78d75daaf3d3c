"""Searching a run's images, with an upload or with one of them as the query."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from bovwdist.arguments import checked_box
from bovwdist.dashboard.reader import Reader
from bovwdist.dashboard.responses import Paging, json_response, page_response
from bovwdist.evaluation.splits import content_keys
from bovwdist.inputs.decoding.pixels import Box, Content, cropped
from bovwdist.model import Model
from bovwdist.report import pictures
from bovwdist.report.pictures import GalleryImage
from bovwdist.serving.originals import read_originals

UPLOAD_BYTES = 50_000_000
_IMAGES_PER_PAGE = 48
_HITS = 12
_QUERY_SIDE = 640


@dataclass(frozen=True)
class _Asked:
    """The parameters of a search's address."""

    mode: str | None = None
    box: str = ""  # x, y, width and height
    matches: bool = False


Asked = Annotated[_Asked, Depends()]


def add_routes(app: FastAPI, reader: Reader) -> None:
    """Add the search page and its JSON."""

    @app.get("/runs/{run}/search")
    def search(run: str, asked: Asked, row: int | None = None, page: int = 1) -> Response:
        if row is None:
            return _gallery_page(reader, run, page)
        image = reader.image(run, row)
        original = read_originals(reader.model(run).catalogue, [row])
        return _answer_page(reader, run, original.contents[row], asked, image, original.caveat)

    # Reading a body needs the event loop, and a search would block it.
    @app.post("/runs/{run}/search")
    async def search_upload(run: str, asked: Asked, request: Request) -> Response:
        query = await _read_upload(request)
        return await run_in_threadpool(_answer_page, reader, run, query, asked)

    @app.post("/api/runs/{run}/search")
    async def search_json(run: str, asked: Asked, request: Request) -> Response:
        query = await _read_upload(request)

        def answer() -> dict[str, object]:
            model = reader.model(run)
            modes = [asked.mode] if asked.mode else model.searcher.modes
            hits = {mode: model.search(query, _HITS, mode, box=_box_of(asked)) for mode in modes}
            return {"prediction": model.predict(query)[0] if model.classes else None, "modes": hits}

        return json_response(await run_in_threadpool(answer))


def _gallery_page(reader: Reader, run: str, page: int) -> Response:
    """Render the images that the user can choose a query from."""
    rows = np.flatnonzero(reader.model(run).catalogue.vectors.described)
    paging = Paging.of(len(rows), page, _IMAGES_PER_PAGE)
    images = reader.images(run, rows[paging.span].tolist())
    return page_response(reader, "search", run, images=images, paging=paging)


def _box_of(asked: _Asked) -> Box | None:
    return checked_box(asked.box.split(",")) if asked.box.strip() else None


def _answer_page(
    reader: Reader, run: str, query: bytes, asked: _Asked, image: GalleryImage | None = None, caveat: str | None = None
) -> Response:
    """Render a query's hits.

    `image` is the query's entry in the run, unless it was uploaded. Such an image is left out of its own hits.
    """
    model, box = reader.model(run), _box_of(asked)
    mode = asked.mode or model.searcher.default_mode
    found = model.search(query, _HITS + 1, mode, box=box)
    hits = [hit for hit in found if not image or hit["row"] != image["row"]][:_HITS]
    variant = model.fitted.variant
    part: Content = cropped(query, box, variant.images.max_side, variant.limits) if box else query

    matches = None
    if asked.matches:
        originals = read_originals(model.catalogue, [hit["row"] for hit in hits])
        matches, caveat = pictures.matches(model, part, hits, originals), caveat or originals.caveat
    held_out = _held_out(model, image["row"]) if image and not box else None
    return page_response(
        reader,
        "search",
        run,
        query=pictures.picture(model, query, _QUERY_SIDE),
        part=pictures.picture(model, part) if matches else None,
        image=image,
        box=box,
        held_out=held_out,
        prediction=model.predict(part)[0] if model.classes and not held_out else None,
        mode=mode,
        modes=model.searcher.modes,
        hits=hits,
        size_of=model.searcher.size_of,
        matches=matches,
        caveat=caveat,
    )


def _held_out(model: Model, row: int) -> tuple[str, float] | None:
    """Return a test image's predicted class and its score. The saved model has since been trained on it."""
    holdout = model.holdout
    [key] = content_keys(model.catalogue.collection.manifest.ids[row : row + 1])
    for entry in np.flatnonzero(holdout.contents == key).tolist():
        if label := holdout.predicted_label(entry):
            return label, float(holdout.scores[entry])
    return None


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
