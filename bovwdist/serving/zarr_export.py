"""A run's table, vectors and stored descriptors as one Zarr group. docs/python.md gives its arrays."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.model import Catalogue, FittedModel
from bovwdist.artifacts.vectors import Vectors
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Call, Stage, Step
from bovwdist.features.frames import FRAME_COLUMNS, in_pixels
from bovwdist.serving.arrays import Piece, pieces, search_vectors_of
from bovwdist.serving.table import ImageRow, image_rows, manifest_rows
from bovwdist.serving.zarr_group import ArrayForm, ExportedGroup
from bovwdist.stages.extraction import extract
from bovwdist.stages.inspection import inspect, without_outdated_previews
from bovwdist.store.outputs import Output, read_from_each
from bovwdist.text import encodable

EXPORT = Stage("export", 1, Step.INDEX, "chunks")
_TABLE_CHUNK_ROWS = 65_536
_DESCRIPTOR_CHUNK_BYTES, _CHUNKS_PER_CALL = 4 << 20, 8  # small chunks, so that one image's are quick to fetch


class _Part(NamedTuple):
    """Arrays of the group: those that the driver has at hand, and the calls that write the others."""

    forms: list[ArrayForm]
    values: dict[str, np.ndarray]
    calls: list[Call]


class _Span(NamedTuple):
    """Some of one image's descriptors."""

    output: Output
    start: int
    end: int
    size: np.ndarray  # of the image


def export_zarr(
    engine: Engine, group: ExportedGroup, model: FittedModel, catalogue: Catalogue, holdout: Holdout, run: str
) -> None:
    described = catalogue.vectors.described
    parts = [
        _table(list(image_rows(catalogue, holdout, model.classifier.classes if model.classifier else []))),
        _vectors(group, "vectors", "component", catalogue.vectors, described),
        _vectors(group, "search_vectors", "search_component", search_vectors_of(catalogue), described),
        *_stored_descriptors(engine, group, model, catalogue),
    ]
    forms = [form for part in parts for form in part.forms]
    group.begin(forms)
    engine.call(EXPORT, [call for part in parts for call in part.calls])
    for part in parts:
        for form in part.forms:
            if form.name in part.values:
                group.write_rows(form, 0, part.values[form.name])
    group.finish(forms, {"run": run, "coordinates": "path"})


def _table(rows: Sequence[ImageRow]) -> _Part:
    """Make the export's arrays for the table. An empty cell becomes an empty string, or NaN."""
    columns = dict(zip(ImageRow._fields, zip(*rows, strict=True), strict=True))
    scores = np.array(columns.pop("score"), np.float32)
    values = {name: np.array([encodable(cell or "") for cell in column], object) for name, column in columns.items()}
    values["score"] = scores
    forms = [
        ArrayForm(name, (len(rows),), np.float32 if name == "score" else str, _TABLE_CHUNK_ROWS, ("image",))
        for name in values
    ]
    return _Part(forms, values, [])


def _vectors(group: ExportedGroup, name: str, dimension: str, vectors: Vectors, described: np.ndarray) -> _Part:
    chunks = list(pieces(vectors, described))
    count, size = sum(chunk.shape[0] for chunk in chunks), chunks[0].shape[0]
    form = ArrayForm(name, (count, vectors.width), np.float32, size, ("image", dimension))
    calls = [Call(_write_piece, group, form, number * size, chunk) for number, chunk in enumerate(chunks)]
    return _Part([form], {}, calls)


def _write_piece(group: ExportedGroup, form: ArrayForm, start: int, piece: Piece) -> None:
    group.write_rows(form, start, piece.read())


def _stored_descriptors(
    engine: Engine, group: ExportedGroup, model: FittedModel, catalogue: Catalogue
) -> Iterator[_Part]:
    """Yield the export's part for each channel with stored descriptors.

    Descriptors that `clean --compact` has dropped are extracted again.
    """
    variant = model.variant
    stored = {name: channel.features for name, channel in variant.channels.items() if channel.features.is_stored}
    if not stored:
        return
    variant.require_usable()
    collection = inspect(engine, without_outdated_previews(catalogue.collection))
    shards = list(collection.shards())
    collection, extracted = extract(engine, collection, shards, [variant], model.files_by_extractor)
    for name, extractor in stored.items():
        by_shard = {shard: extracted.source(extractor, variant.images.max_side, shard).pieces for shard in shards}
        yield _descriptors(group, re.sub(r"\W", "_", name), _spans(collection, by_shard))


def _spans(collection: Collection, by_shard: dict[int, Sequence[Output]]) -> list[_Span | None]:
    """Return where the descriptors of each line of the table are stored."""
    manifest = collection.manifest
    all_sizes = read_from_each([collection.previews[shard] for shard in by_shard], "sizes")
    by_row = {}
    for (shard, outputs), sizes in zip(by_shard.items(), all_sizes, strict=True):
        bounds = [
            (output, start, end)
            for output, offsets in zip(outputs, read_from_each(outputs, "offsets"), strict=True)
            for start, end in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True)
        ]
        for row, (output, start, end), size in zip(manifest.rows_in(shard).tolist(), bounds, sizes, strict=True):
            if row >= 0 and end > start:
                by_row[row] = _Span(output, start, end, size)
    return [by_row.get(row) for row in manifest_rows(manifest).tolist()]


def _descriptors(group: ExportedGroup, channel: str, by_image: Sequence[_Span | None]) -> _Part:
    offsets = np.cumsum([0, *(span.end - span.start if span else 0 for span in by_image)])
    spans, total = list(filter(None, by_image)), int(offsets[-1])
    spec = spans[0].output.specs["rows"]
    width, point = spec.shape[1], f"{channel}_keypoint"
    chunk_rows = max(1, _DESCRIPTOR_CHUNK_BYTES // (width * np.dtype(spec.dtype).itemsize))
    forms = [
        ArrayForm(f"{channel}_descriptors", (total, width), spec.dtype, chunk_rows, (point, f"{channel}_dimension")),
        ArrayForm(f"{channel}_keypoints", (total, len(FRAME_COLUMNS)), np.float32, chunk_rows, (point, "frame")),
        ArrayForm(f"{channel}_offsets", (len(offsets),), np.int64, _TABLE_CHUNK_ROWS, ("boundary",)),
    ]
    step = _CHUNKS_PER_CALL * chunk_rows
    calls = [
        Call(_write_descriptors, group, forms[0], forms[1], number * step, batch)
        for number, batch in enumerate(_cut(spans, step))
    ]
    return _Part(forms, {forms[2].name: offsets}, calls)


def _cut(spans: Sequence[_Span], size: int) -> Iterator[list[_Span]]:
    """Batches of exactly `size` descriptors, but for the last. An image may be cut in two."""
    batch: list[_Span] = []
    room = size
    for span in spans:
        while span.end - span.start >= room:
            yield [*batch, span._replace(end=span.start + room)]
            span, batch, room = span._replace(start=span.start + room), [], size
        if span.end > span.start:
            batch.append(span)
            room -= span.end - span.start
    if batch:
        yield batch


def _write_descriptors(
    group: ExportedGroup, descriptors: ArrayForm, keypoints: ArrayForm, start: int, spans: Sequence[_Span]
) -> None:
    rows, frames = [], []
    for _, neighbours in groupby(spans, lambda span: span.output.key):  # which are read together
        of_output = list(neighbours)
        wanted = np.concatenate([np.arange(span.start, span.end) for span in of_output])
        ascending, places = np.unique(wanted, return_inverse=True)
        sizes = np.repeat([span.size for span in of_output], [span.end - span.start for span in of_output], axis=0)
        rows.append(of_output[0].output.read_rows("rows", ascending)[places])
        frames.append(in_pixels(of_output[0].output.read_rows("points", ascending)[places], sizes))
    group.write_rows(descriptors, start, np.concatenate(rows))
    group.write_rows(keypoints, start, np.concatenate(frames))
