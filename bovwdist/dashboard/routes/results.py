"""A run's scores: its tables, its figures, and the images in each cell of its confusion matrix."""

from functools import lru_cache

from fastapi import FastAPI, Response

from bovwdist.dashboard.reader import Missing, Reader
from bovwdist.dashboard.responses import CACHE_FOR_A_DAY, Paging, page_response
from bovwdist.report.figures import figures

_IMAGES_PER_PAGE = 96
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
        has_predictions = summary["state"] == "finished" and summary["command"] == "run"
        return page_response(reader, "results", run, figures=figures(summary), has_predictions=has_predictions)

    @app.get("/runs/{run}/figures/{number}")
    def figure(run: str, number: int) -> Response:
        return Response(svg_of(run, number), media_type="image/svg+xml", headers=CACHE_FOR_A_DAY | _SVG_POLICY)

    @app.get("/runs/{run}/confusion/{true}/{predicted}")
    def confusion_cell(run: str, true: int, predicted: int, page: int = 1) -> Response:
        """`predicted` is -1 for the images without features."""
        catalogue = reader.model(run).catalogue
        manifest = catalogue.collection.manifest
        classes = manifest.classes
        is_in_matrix = 0 <= true < len(classes) and -1 <= predicted < len(classes)
        if catalogue.assessment is None or not is_in_matrix:
            raise Missing("This run has no such cell.")

        tested_rows, predictions = catalogue.assessment.read_each("rows", "predicted")
        rows = tested_rows[(manifest.labels[tested_rows] == true) & (predictions == predicted)]
        paging = Paging.of(len(rows), page, _IMAGES_PER_PAGE)
        return page_response(
            reader,
            "cell",
            run,
            true_class=classes[true],
            predicted_class=classes[predicted] if predicted >= 0 else None,
            images=reader.images(run, rows[paging.span].tolist()),
            paging=paging,
        )
