"""A run's scores: its tables and its figures."""

import math
from dataclasses import replace
from functools import lru_cache

from fastapi import FastAPI, Response

from bovwdist.dashboard.reader import Missing, Reader
from bovwdist.dashboard.responses import CACHE_FOR_A_DAY, page_response
from bovwdist.report import tables
from bovwdist.report.figures import figures
from bovwdist.report.tables import Table
from bovwdist.store.summary import RunSummary

_SVG_POLICY = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}  # Matplotlib styles inline


def add_routes(app: FastAPI, reader: Reader) -> None:
    """Add the results page and what it links to."""

    @lru_cache(maxsize=64)
    def svg_of(run: str, number: int) -> bytes:
        run_figures = figures(reader.summary(run))
        if not 0 <= number < len(run_figures):
            raise Missing("This run has no such figure.")
        return run_figures[number].svg()

    @app.get("/runs/{run}/results")
    def results(run: str) -> Response:
        summary = reader.summary(run)
        has_predictions = summary["state"] == "finished" and summary["command"] in ("run", "refit")
        classes, numbers = _worst_first(summary)
        links = [None if number is None else f"/runs/{run}/mistakes/{number}" for number in numbers]
        return page_response(
            reader,
            "results",
            run,
            figures=figures(summary),
            has_predictions=has_predictions,
            classes=classes,
            class_links=links if has_predictions else None,
        )

    @app.get("/runs/{run}/figures/{number}")
    def figure(run: str, number: int) -> Response:
        return Response(svg_of(run, number), media_type="image/svg+xml", headers=CACHE_FOR_A_DAY | _SVG_POLICY)


def _worst_first(summary: RunSummary) -> tuple[Table, list[int | None]]:
    """Return the table of classes, and the number of each row's class if it has mistakes."""
    table, recalls = tables.classes(summary), [row.get("recall") for row in summary.get("classes", [])]
    known = {number: recall for number, recall in enumerate(recalls) if recall is not None}
    order = sorted(range(len(recalls)), key=lambda number: known.get(number, math.inf))
    ordered = replace(table, rows=[table.rows[number] for number in order])
    return ordered, [number if known.get(number, 1) < 1 else None for number in order]
