"""Self-contained HTML: the report and a search's hits. The dashboard uses the same parts."""

import base64
import io
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from bovwdist import text
from bovwdist.arguments import Image
from bovwdist.artifacts.headline import headline
from bovwdist.errors import InputError
from bovwdist.inputs.decoding.decode import jpeg_bytes
from bovwdist.inputs.decoding.pixels import Content, pixels_of
from bovwdist.model import Model
from bovwdist.report import figures, papers, tables
from bovwdist.retrieval.geometry import FEWEST_INLIERS
from bovwdist.serving.originals import Originals, matched_points, read_originals
from bovwdist.serving.searching import Hit
from bovwdist.store.summary import RunSummary

_PICTURE_SIDE = 400
_MATCHED_HITS, _DRAWN_MATCHES = 6, 60
_SAMPLE_QUERIES = 4


@cache
def templates(*packages: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in (*packages, "bovwdist.report")]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    environment.filters |= {name: getattr(text, name) for name in ("percent", "duration", "byte_size", "counted")}
    environment.filters |= {"number": "{:,}".format, "data_url": data_url, "csv": _csv, "basename": os.path.basename}
    environment.filters["moment"] = lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
    environment.globals |= {"tables": tables, "papers": papers, "headline": headline}
    return environment


def data_url(data: bytes, kind: str = "image/jpeg") -> Markup:
    return Markup(f"data:{kind};base64,{base64.b64encode(data).decode()}")


def _csv(table: tables.Table) -> Markup:
    text.write_csv(buffer := io.BytesIO(), table.header, table.rows)
    return data_url(buffer.getvalue(), "text/csv")


def all_tables(summary: RunSummary) -> list[tables.Table]:
    makers = (tables.results, tables.retrieval, tables.classes, tables.confusion)
    return [table for table in (*papers.tables(summary), *(make(summary) for make in makers)) if table.rows]


def _render(template: str, model: Model, /, **values: Any) -> bytes:
    def thumbnail(row: int) -> Markup:
        return data_url(model.catalogue.collection.thumbnail(row))

    return templates().get_template(template).render(run=model.summary, thumbnail=thumbnail, **values).encode()


def report_page(model: Model) -> bytes:
    drawn = [(figure.title, data_url(figure.svg(), "image/svg+xml")) for figure in figures.figures(model.summary)]
    searches, caveat = _sample_searches(model)
    return _render("report.html", model, figures=drawn, searches=searches, caveat=caveat)


def _sample_searches(model: Model) -> tuple[list[dict[str, Any]], str | None]:
    """Rows are in order of content hash, so the first few are a fair draw."""
    try:
        model.fitted.variant.require_usable()
        catalogue = model.catalogue
    except InputError:  # an exported model, or a plug-in that has not been allowed
        return [], None
    manifest, searches = catalogue.collection.manifest, []
    queries = read_originals(catalogue, np.flatnonzero(catalogue.vectors.described)[:_SAMPLE_QUERIES].tolist())
    queries.warn()
    for row, content in queries.contents.items():
        hits = [hit for hit in model.search(content, top=8) if hit["row"] != row][:7]
        searches.append(
            {"query": {"row": row, "path": manifest.paths[row], "label": manifest.label(row)}, "hits": hits}
        )
    return searches, queries.caveat


def hits_page(model: Model, image: Image, hits: Sequence[Hit], mode: str | None = None) -> bytes:
    content = model.content_of(image)
    name = "the query" if isinstance(image, Content) else os.fspath(image)
    values = {
        "query": picture(model, content),
        "name": name,
        "mode": mode or next(iter(model.searcher.modes)),
        "hits": hits,
    }
    originals = read_originals(model.catalogue, [hit["row"] for hit in hits[:_MATCHED_HITS]])
    originals.warn()
    matched = matches(model, content, hits[:_MATCHED_HITS], originals)
    return _render("hits.html", model, matches=matched, caveat=originals.caveat, **values)


def picture(model: Model, content: Content) -> dict[str, Any]:
    pixels = pixels_of(content, _PICTURE_SIDE, model.fitted.variant.limits)
    return {"source": data_url(jpeg_bytes(pixels, 85)), "aspect": pixels.shape[1] / pixels.shape[0]}


def matches(model: Model, content: Content, hits: Sequence[Hit], originals: Originals) -> list[dict[str, Any]]:
    """For the hits that geometry confirms: the picture, and the points to join."""
    found, pictures = [], [originals.contents[hit["row"]] for hit in hits]
    for hit, original, points in zip(
        hits, pictures, matched_points(content, pictures, model.fitted.variant.limits), strict=True
    ):
        if len(points) >= FEWEST_INLIERS:
            drawn = points[:: -(-len(points) // _DRAWN_MATCHES)].tolist()
            found.append(dict(hit) | picture(model, original) | {"points": drawn, "count": len(points)})
    return found
