"""Following runs: their list, a run's overview and a comparison of two, as pages, JSON and metrics."""

import json

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse

from bovwdist.artifacts.headline import headline_row, saved_row
from bovwdist.config.tables import leaves
from bovwdist.dashboard import metrics
from bovwdist.dashboard.reader import Reader
from bovwdist.dashboard.responses import json_response, page_response
from bovwdist.errors import Damage
from bovwdist.store import current
from bovwdist.store.summary import RunSummary

_LISTED_KEYS = ("run", "state", "started", "seconds", "images", "error", "model_run")


def add_routes(app: FastAPI, reader: Reader) -> None:
    """Add the addresses that need only the runs' summaries."""

    @app.get("/")
    def runs() -> Response:
        current_run = caveat = None
        try:
            current_run = current.current_run(reader.store)
        except Damage as damage:
            caveat = str(damage)
        return page_response(reader, "runs", runs=reader.summaries(), current_run=current_run, caveat=caveat)

    @app.get("/runs/{run}")
    def overview(run: str) -> Response:
        return page_response(reader, "overview", run, settings_of=_shown_settings)

    @app.get("/compare")
    def compare(a: str, b: str) -> Response:
        both = [reader.summary(a), reader.summary(b)]
        first, second = map(_shown_settings, both)
        side_by_side = [(key, first.get(key), second.get(key)) for key in first | second]
        differences = [(key, left, right) for key, left, right in side_by_side if left != right]
        return page_response(reader, "compare", both=both, differences=differences)

    @app.get("/api/runs")
    def runs_json() -> Response:
        current_run = current.known_current_run(reader.store)
        return json_response([_list_entry(summary, current_run) for summary in reader.summaries()])

    @app.get("/api/runs/{run}")
    def run_json(run: str) -> Response:
        return json_response(reader.summary(run))

    @app.get("/metrics")
    def prometheus() -> Response:
        return PlainTextResponse(metrics.exposition(reader.summaries()), media_type="text/plain; version=0.0.4")


def _list_entry(summary: RunSummary, current_run: str | None) -> dict[str, object]:
    return {
        **{key: summary.get(key) for key in _LISTED_KEYS},
        "saved": saved_row(summary),
        "headline": headline_row(summary),
        "current": summary["run"] == current_run,
    }


def _shown_settings(summary: RunSummary) -> dict[str, str]:
    """All that the user chose, as text by dotted key."""
    settings: dict[str, object] = {
        "config": summary["config"]["name"],
        "labels": summary.get("labels"),
        "sources": summary.get("sources"),
    }
    for key, value in leaves(summary["config"]["tables"]):
        settings[".".join(key)] = value
    return {key: _as_text(value) for key, value in settings.items() if value is not None}


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
