"""Self-contained HTML pages: a run's report, and a search's hits."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from bovwdist.arguments import Image
from bovwdist.errors import InputError
from bovwdist.inputs.decoding.pixels import Content
from bovwdist.model import Model
from bovwdist.report import papers, pictures, tables
from bovwdist.report.figures import figures
from bovwdist.report.pictures import GalleryImage
from bovwdist.report.templating import templates
from bovwdist.serving.originals import read_originals
from bovwdist.serving.searching import Hit
from bovwdist.store.summary import RunSummary

_MATCHED_HITS = 6
_SAMPLE_QUERIES = 4
_SAMPLE_HITS = 7


def all_tables(summary: RunSummary) -> list[tables.Table]:
    """Return every table that the report shows."""
    candidates = [
        *papers.tables(summary),
        tables.results(summary),
        tables.retrieval(summary),
        tables.classes(summary),
        tables.confusion(summary),
    ]
    return [table for table in candidates if table.rows]


def report_page(model: Model) -> bytes:
    """Render a run's scores, tables and figures, with a few searches as samples."""
    drawn = [(figure.title, pictures.data_url(figure.svg(), "image/svg+xml")) for figure in figures(model.summary)]
    searches, caveat = _sample_searches(model)
    shown_rows = [image["row"] for search in searches for image in search]
    return _render("report.html", model, shown_rows, figures=drawn, searches=searches, caveat=caveat)


def hits_page(model: Model, image: Image, hits: Sequence[Hit], mode: str | None = None) -> bytes:
    """Render the hits that a search for `image` gave, and the points that the first few share with it."""
    query = model.content_of(image)
    first_hits = hits[:_MATCHED_HITS]
    originals = read_originals(model.catalogue, [hit["row"] for hit in first_hits])
    originals.warn()
    default_mode = next(iter(model.searcher.modes))
    return _render(
        "hits.html",
        model,
        [hit["row"] for hit in hits],
        name="the query" if isinstance(image, Content) else os.fspath(image),
        query=pictures.picture(model, query),
        mode=mode or default_mode,
        hits=hits,
        matches=pictures.matches(model, query, first_hits, originals),
        caveat=originals.caveat,
    )


def _render(template: str, model: Model, shown_rows: Iterable[int], /, **values: object) -> bytes:
    """`shown_rows` are the images whose thumbnails the page asks for."""
    thumbnails = pictures.thumbnail_urls(model, shown_rows)
    page = templates().get_template(template).render(run=model.summary, thumbnail=thumbnails.get, **values)
    return page.encode()


def _sample_searches(model: Model) -> tuple[list[list[GalleryImage]], str | None]:
    """Each query followed by its hits, and a caveat if thumbnails stood in for some queries."""
    try:
        model.fitted.variant.require_usable()
        catalogue = model.catalogue
    except InputError:  # an exported model, or a plug-in that has not been allowed
        return [], None
    # Rows are in order of content hash, so the first few are a fair draw.
    query_rows = np.flatnonzero(catalogue.vectors.described)[:_SAMPLE_QUERIES]
    queries = read_originals(catalogue, query_rows.tolist())
    queries.warn()

    searches = []
    for row, content in queries.contents.items():
        query = pictures.gallery_image(catalogue.collection.manifest, row)
        other_hits = [hit for hit in model.search(content, top=_SAMPLE_HITS + 1) if hit["row"] != row]
        searches.append([query, *other_hits[:_SAMPLE_HITS]])
    return searches, queries.caveat
