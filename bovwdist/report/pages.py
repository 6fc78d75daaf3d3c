"""Self-contained HTML pages: a run's report, and a search's hits."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bovwdist.arguments import locations_in
from bovwdist.errors import InputError
from bovwdist.inputs.contents import read_file
from bovwdist.inputs.decoding.pixels import Box, Content, cropped
from bovwdist.inputs.survey import Location
from bovwdist.model import Model
from bovwdist.report import papers, pictures, tables
from bovwdist.report.figures import figures
from bovwdist.report.pictures import GalleryImage, Picture
from bovwdist.report.templating import templates
from bovwdist.serving.copies import Copy, Findings
from bovwdist.serving.hits import Hit, by_query
from bovwdist.serving.originals import read_originals
from bovwdist.serving.query_files import list_queries, name_of
from bovwdist.serving.suspects import Suspect
from bovwdist.stages.inspection import THUMBNAIL_SIDE
from bovwdist.store.columns import File
from bovwdist.store.summary import RunSummary

_MATCHED_HITS = 6
_SHOWN_QUERIES = 200
_SHOWN_GROUPS, _SHOWN_COPIES = 2000, 50
_SHOWN_SUSPECTS = 300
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
        tables.coverage(summary),
        tables.false_alarms(summary),
    ]
    return [table for table in candidates if table.rows]


def report_page(model: Model) -> bytes:
    """Render a run's scores, tables and figures, with a few searches as samples."""
    drawn = [(figure.title, pictures.data_url(figure.svg(), "image/svg+xml")) for figure in figures(model.summary)]
    searches, caveat = _sample_searches(model)
    shown_rows = [image["row"] for search in searches for image in search]
    return _render("report.html", model, shown_rows, figures=drawn, searches=searches, caveat=caveat)


class _Answered(NamedTuple):
    name: str
    picture: Picture
    hits: Sequence[Hit]


def hits_page(
    model: Model,
    sources: Location | Sequence[Location],
    hits: Sequence[Hit],
    mode: str | None = None,
    box: Box | None = None,
) -> bytes:
    """Render the hits that a search gave. For a lone query, it shows the points that the first few share with it."""
    variant = model.fitted.variant
    queries = list_queries(locations_in(sources), variant.limits)
    grouped = by_query(hits)
    shown = [query for query in queries if name_of(query) in grouped or len(queries) == 1][:_SHOWN_QUERIES]

    def content_of(query: File) -> Content:
        content = read_file(query, variant.limits)
        return cropped(content, box, variant.images.max_side, variant.limits) if box else content

    answered = [
        _Answered(name_of(query), pictures.picture(model, content_of(query)), grouped.get(name_of(query), []))
        for query in shown
    ]
    shown_hits = [hit for query in answered for hit in query.hits]
    matches, caveat = None, None
    if len(queries) == 1 and hits and "outline" not in hits[0]:
        originals = read_originals(model.catalogue, [hit["row"] for hit in hits[:_MATCHED_HITS]])
        originals.warn()
        matches = pictures.matches(model, content_of(queries[0]), hits[:_MATCHED_HITS], originals)
        caveat = originals.caveat
    if len(grouped) > len(answered):
        caveat = f"These are the first {len(answered):,} of {len(grouped):,} queries. --csv writes all."
    return _render(
        "hits.html",
        model,
        [hit["row"] for hit in shown_hits],
        queries=answered,
        mode=mode or model.searcher.default_mode,
        size_of=model.searcher.size_of,
        matches=matches,
        checked=len(hits[:_MATCHED_HITS]),
        caveat=caveat,
    )


def copies_page(model: Model, found: Findings, against: Sequence[Location] = ()) -> bytes:
    """Render the copies and the related images. Those that the run was checked `against` are read for it."""
    limits = model.fitted.variant.limits
    shown = Findings(*([group[:_SHOWN_COPIES] for group in groups[:_SHOWN_GROUPS]] for groups in found))
    members = [copy for groups in shown for group in groups for copy in group]
    outside = {copy["path"] for copy in members if copy["row"] is None}
    others = {
        name_of(file): pictures.picture(model, read_file(file, limits), THUMBNAIL_SIDE).source
        for file in list_queries(locations_in(against), limits)
        if name_of(file) in outside
    }
    own = pictures.thumbnail_urls(model, [copy["row"] for copy in members if copy["row"] is not None])

    def source(copy: Copy) -> str:
        return others[copy["path"]] if copy["row"] is None else own[copy["row"]]

    return _render("copies.html", model, (), found=found, shown=shown, source=source)


def audit_page(model: Model, suspects: Sequence[Suspect]) -> bytes:
    """Render each doubtful label beside examples of both classes."""
    shown = suspects[:_SHOWN_SUSPECTS]
    examples = pictures.examples_beside(model, shown, suspects)
    rows = [image["row"] for images in (shown, *examples.values()) for image in images]
    return _render("suspects.html", model, rows, suspects=shown, total=len(suspects), examples=examples)


def _render(template: str, model: Model, shown_rows: Iterable[int], /, **values: object) -> bytes:
    """Render a template. `shown_rows` are the images whose thumbnails the page asks for."""
    thumbnails = pictures.thumbnail_urls(model, shown_rows)
    page = templates().get_template(template).render(run=model.summary, thumbnail=thumbnails.get, **values)
    return page.encode()


def _sample_searches(model: Model) -> tuple[list[list[GalleryImage]], str | None]:
    """Return each query followed by its hits, and a caveat if thumbnails stood in for some queries."""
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
