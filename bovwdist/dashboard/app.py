"""The dashboard's pages, and the JSON behind them."""

import json
import threading
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from bovwdist.artifacts.headline import headline_row, saved_row
from bovwdist.artifacts.vocabulary import word_frequencies
from bovwdist.config.tables import leaves
from bovwdist.dashboard import metrics
from bovwdist.dashboard.guard import Guard
from bovwdist.dashboard.patches import patches_for
from bovwdist.dashboard.reader import Missing, Reader
from bovwdist.errors import BovwError, Damage, InputError
from bovwdist.report import pages
from bovwdist.report.figures import figures
from bovwdist.serving.originals import read_originals
from bovwdist.store import Store, current
from bovwdist.store.summary import RunSummary

UPLOAD_BYTES = 50_000_000
_IMAGES_PER_PAGE, _GROUPS_PER_PAGE, _MATCHED_HITS = 96, 30, 2
_UNCHANGING = {"Cache-Control": "private, max-age=86400"}


def create_app(store: Store, token: str | None = None, plugins: Collection[str] = ()) -> FastAPI:
    app, reader = FastAPI(openapi_url=None), Reader(store, plugins)
    app.middleware("http")(Guard(token))
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for add in (_add_errors, _add_monitoring, _add_results, _add_search):
        add(app, reader)
    threading.Thread(target=reader.warm_up, daemon=True).start()
    return app


def _page(reader: Reader, name: str, run: str | None = None, status: int = 200, **values: Any) -> HTMLResponse:
    if run:
        base = f"/runs/{run}"
        values |= {"run": reader.summary(run), "base": base, "thumbnail": lambda row: f"{base}/thumbnails/{row}"}
    template = pages.templates("bovwdist.dashboard").get_template(f"{name}.html")
    return HTMLResponse(template.render(store=reader.store.root, page=name, **values), status)


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")  # escaped, since names may not be UTF-8


def _paged(items: Any, number: int, size: int) -> tuple[Any, dict[str, int]]:
    last = max(1, -(-len(items) // size))
    number = min(max(number, 1), last)
    return items[(number - 1) * size : number * size], {"number": number, "last": last, "total": len(items)}


def _add_errors(app: FastAPI, reader: Reader) -> None:
    def explain(request: Request, error: Exception) -> Response:
        status, message = 500, str(error)
        if isinstance(error, HTTPException):
            status, message = error.status_code, error.detail
        elif isinstance(error, RequestValidationError):
            status, message = 404, "This address is not one of the dashboard's."
        elif isinstance(error, InputError):
            status = 404 if isinstance(error, Missing) else 400
        if request.scope["path"].startswith("/api/"):
            return _json({"error": message}, status)
        return _page(reader, "error", status=status, message=message)

    for kind in (BovwError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, explain)


def _add_monitoring(app: FastAPI, reader: Reader) -> None:
    @app.get("/style.css")
    def style() -> Response:
        return Response(pages.templates().get_template("style.css").render(), media_type="text/css")

    @app.get("/")
    def runs() -> Response:
        try:
            answering, caveat = current.current_run(reader.store), None
        except Damage as damage:
            answering, caveat = None, str(damage)
        return _page(reader, "runs", runs=reader.summaries(), answering=answering, caveat=caveat)

    @app.get("/runs/{run}")
    def overview(run: str) -> Response:
        return _page(reader, "overview", run, settings_of=_settings)

    @app.get("/compare")
    def compare(a: str, b: str) -> Response:
        both = [reader.summary(run) for run in (a, b)]
        first, second = map(_settings, both)
        differing = [
            (key, first.get(key), second.get(key)) for key in first | second if first.get(key) != second.get(key)
        ]
        return _page(reader, "compare", both=both, differences=differing)

    @app.get("/api/runs")
    def runs_json() -> Response:
        brief = ("run", "state", "started", "seconds", "images", "error", "model_run")
        answering = current.known_current_run(reader.store)
        rows = [
            {key: s.get(key) for key in brief}
            | {"saved": saved_row(s), "headline": headline_row(s), "current": s["run"] == answering}
            for s in reader.summaries()
        ]
        return _json(rows)

    @app.get("/api/runs/{run}")
    def run_json(run: str) -> Response:
        return _json(reader.summary(run))

    @app.get("/metrics")
    def prometheus() -> Response:
        return PlainTextResponse(metrics.exposition(reader.summaries()), media_type="text/plain; version=0.0.4")


def _settings(summary: RunSummary) -> dict[str, str]:
    given = {".".join(key): value for key, value in leaves(summary["config"]["tables"])}
    given = {
        "config": summary["config"]["name"],
        "labels": summary.get("labels"),
        "sources": summary.get("sources"),
    } | given
    return {
        key: own if isinstance(own, str) else json.dumps(own, ensure_ascii=False)
        for key, own in given.items()
        if own is not None
    }


def _add_results(app: FastAPI, reader: Reader) -> None:
    @lru_cache(maxsize=64)
    def drawn(run: str, number: int) -> bytes:
        if not 0 <= number < len(own := figures(reader.summary(run))):
            raise Missing("This run has no such figure.")
        return own[number].svg()

    @app.get("/runs/{run}/results")
    def results(run: str) -> Response:
        summary = reader.summary(run)
        browsable = summary["state"] == "finished" and summary["command"] == "run"
        return _page(reader, "results", run, figures=figures(summary), browsable=browsable)

    @app.get("/runs/{run}/figures/{number}")
    def figure(run: str, number: int) -> Response:
        policy = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
        return Response(drawn(run, number), media_type="image/svg+xml", headers=_UNCHANGING | policy)

    @app.get("/runs/{run}/confusion/{true}/{predicted}")
    def confusion(run: str, true: int, predicted: int, page: int = 1) -> Response:
        catalogue = reader.model(run).catalogue
        manifest, assessment = catalogue.collection.manifest, catalogue.assessment
        if assessment is None or not (0 <= true < len(manifest.classes) and -1 <= predicted < len(manifest.classes)):
            raise Missing("This run has no such cell.")
        rows = assessment.read("rows")
        shown, paging = _paged(
            rows[(manifest.labels[rows] == true) & (assessment.read("predicted") == predicted)], page, _IMAGES_PER_PAGE
        )
        names = manifest.classes[true], manifest.classes[predicted] if predicted >= 0 else None
        return _page(
            reader, "cell", run, names=names, paging=paging, images=[reader.image(run, row) for row in shown.tolist()]
        )

    @app.get("/runs/{run}/thumbnails/{row}")
    def thumbnail(run: str, row: int) -> Response:
        reader.image(run, row)
        return Response(
            reader.model(run).catalogue.collection.thumbnail(row), media_type="image/jpeg", headers=_UNCHANGING
        )

    @app.get("/runs/{run}/vocabulary")
    def vocabulary(run: str, channel: str | None = None, word: int | None = None) -> Response:
        model = reader.model(run)
        shares = {
            name: word_frequencies(model.fitted.vocabularies[name]).tolist()
            for name, described in model.fitted.variant.channels.items()
            if described.encoding.words_class
        }
        if word is not None and not 0 <= word < len(shares.get(channel or "", ())):
            raise Missing("This run has no such word.")
        values: dict[str, Any] = {
            "shares": shares,
            "channels": model.fitted.variant.channels,
            "chosen": (channel, word),
            "patches": None,
        }
        if channel and word is not None:
            patches = patches_for(model, channel)
            values |= {"patches": patches.of(word), "caveat": patches.caveat}
        return _page(reader, "vocabulary", run, **values)


def _add_search(app: FastAPI, reader: Reader) -> None:
    def answer(run: str, content: bytes, own_row: int | None = None) -> dict[str, Any]:
        model = reader.model(run)
        count = 12 + (own_row is not None)
        found = {mode: model.search(content, count, mode) for mode in model.searcher.modes}
        modes = {mode: [hit for hit in hits if hit["row"] != own_row][:12] for mode, hits in found.items()}
        return {"prediction": model.predict(content)[0] if model.classes else None, "modes": modes}

    def shown(run: str, content: bytes, image: dict[str, Any] | None, caveat: str | None = None) -> Response:
        model, found = reader.model(run), answer(run, content, image["row"] if image else None)
        best = found["modes"]["similar"][:_MATCHED_HITS]
        originals = read_originals(model.catalogue, [hit["row"] for hit in best])
        found |= {"matches": pages.matches(model, content, best, originals), "caveat": caveat or originals.caveat}
        return _page(
            reader,
            "search",
            run,
            query=pages.picture(model, content),
            image=image,
            offered=model.searcher.modes,
            **found,
        )

    @app.get("/runs/{run}/search")
    def search(run: str, row: int | None = None, page: int = 1) -> Response:
        model = reader.model(run)
        if row is not None:
            image = reader.image(run, row)
            query = read_originals(model.catalogue, [row])
            return shown(run, query.contents[row], image, query.caveat)
        rows, paging = _paged(np.flatnonzero(model.catalogue.vectors.described), page, _IMAGES_PER_PAGE // 2)
        return _page(reader, "search", run, paging=paging, images=[reader.image(run, own) for own in rows.tolist()])

    @app.post("/runs/{run}/search")
    async def search_upload(run: str, request: Request) -> Response:
        return await run_in_threadpool(shown, run, await _upload(request), None)

    @app.post("/api/runs/{run}/search")
    async def search_json(run: str, request: Request) -> Response:
        return _json(await run_in_threadpool(answer, run, await _upload(request)))

    @app.get("/runs/{run}/duplicates")
    def duplicates(run: str, page: int = 1) -> Response:
        known = reader.model(run).known_duplicates()
        groups, paging = _paged(known.groups if known else [], page, _GROUPS_PER_PAGE)
        images = [[reader.image(run, row) for row in group[:_IMAGES_PER_PAGE]] for group in groups]
        return _page(reader, "duplicates", run, known=known, groups=images, paging=paging)


async def _upload(request: Request) -> bytes:
    """The request's body, held in memory and nowhere else."""
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "Another site may not send images here.")
    body, too_large = bytearray(), HTTPException(413, f"An upload may have at most {UPLOAD_BYTES // 10**6} MB.")
    if int(request.headers.get("content-length", 0)) > UPLOAD_BYTES:
        raise too_large
    async for chunk in request.stream():
        body += chunk
        if len(body) > UPLOAD_BYTES:
            raise too_large
    return bytes(body)
