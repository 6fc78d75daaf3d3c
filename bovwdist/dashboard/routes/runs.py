"""Following runs: their list, a run's overview and a comparison of two, as pages, JSON and metrics."""

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse

from bovwdist.artifacts.headline import headline_row, saved_row
from bovwdist.dashboard import metrics
from bovwdist.dashboard.differences import data_differences, distinctions, settings_in_force, written_settings
from bovwdist.dashboard.reader import Reader
from bovwdist.dashboard.responses import json_response, page_response
from bovwdist.dashboard.timeline import timeline_of
from bovwdist.errors import Damage
from bovwdist.store import current
from bovwdist.store.summary import RunSummary

_LISTED_KEYS = ("run", "state", "started", "seconds", "seconds_left", "images", "error", "model_run")


def add_routes(app: FastAPI, reader: Reader) -> None:
    """Add the addresses that need only the runs' summaries."""

    @app.get("/")
    def runs() -> Response:
        current_run = caveat = None
        try:
            current_run = current.current_run(reader.store)
        except Damage as damage:
            caveat = str(damage)
        summaries = reader.summaries()
        return page_response(
            reader,
            "runs",
            runs=summaries,
            distinctions=distinctions(summaries),
            is_store=bool(summaries) or reader.store.format() is not None,
            current_run=current_run,
            caveat=caveat,
        )

    @app.get("/runs/{run}")
    def overview(run: str) -> Response:
        return page_response(reader, "overview", run, settings_of=written_settings, timeline_of=timeline_of)

    @app.get("/compare")
    def compare(a: str, b: str) -> Response:
        both = [reader.summary(a), reader.summary(b)]
        first, second = (settings_in_force(reader, summary) for summary in both)
        side_by_side = [(key, first.get(key), second.get(key)) for key in first | second]
        differences = [(key, left, right) for key, left, right in side_by_side if left != right]
        return page_response(
            reader, "compare", both=both, differences=differences, data=data_differences(reader, *both)
        )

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
