"""A run's results in files that other tools read. Each is streamed, so size is no limit."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from bovwdist.artifacts.model import Catalogue, FittedModel
from bovwdist.errors import BovwError, InputError
from bovwdist.inputs.survey import identity_of
from bovwdist.pipeline.saved import write_model
from bovwdist.serving.arrays import pieces
from bovwdist.serving.destinations import Destination
from bovwdist.serving.hits import Hit, ranked
from bovwdist.serving.table import manifest_rows
from bovwdist.stages.neighbours import Graph
from bovwdist.storage import files
from bovwdist.store import Store, current, migration, runs
from bovwdist.store.manifest import Manifest
from bovwdist.store.summary import RunSummary
from bovwdist.text import write_csv

_EXPORTED_KEYS = {
    "version",
    "started",
    "seconds",
    "config",
    "label_table",
    "images",
    "model_run",
    "nested",
    "headline",
    "results",
    "retrieval",
    "classes",
    "coverage",
    "unknown",
}


def write_table(destination: Destination, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with destination.open() as file:
        write_csv(file, header, rows)


def write_hits(destination: Destination, hits: Sequence[Hit]) -> None:
    """Write hits as a table, with an outline's corners in the last eight columns."""
    rows = []
    for rank, hit in ranked(hits):
        outline: list[float | None] = [value for corner in hit.get("outline") or () for value in corner]
        rows.append(
            [hit["query"], rank, hit["path"], hit["label"], hit["score"], hit.get("inliers"), *(outline or [None] * 8)]
        )
    corners = [f"{axis}{corner}" for corner in range(1, 5) for axis in "xy"]
    write_table(destination, ("query", "rank", "path", "label", "score", "inliers", *corners), rows)


def write_vectors(destination: Destination, catalogue: Catalogue) -> None:
    vectors = catalogue.vectors
    with destination.open() as file:
        shape = len(manifest_rows(vectors.manifest)), vectors.width
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for piece in pieces(vectors, vectors.described):
            file.write(piece.read().astype("<f4", copy=False).tobytes())


def model_folder(location: str) -> Store:
    """Open the folder for an exported model. It must be new, or hold exported models only."""
    target = Store.at(location)
    if any(summary["command"] in ("run", "update", "refit") for summary in runs.summaries(target)):
        raise InputError(f"{target.root} is a store with runs of its own; export the model to a new folder")
    return target


def export_model(target: Store, fitted: FittedModel, summary: RunSummary) -> None:
    """Write a run that holds the model and says nothing of the images or the machine. It answers once it is whole."""
    run = summary["run"]
    fitted = dataclasses.replace(fitted, projection=None, smoothing=None, word_tree=None)
    result = runs.blank_summary(run, "finished") | {"command": "export"}
    result |= cast(RunSummary, {key: value for key, value in summary.items() if key in _EXPORTED_KEYS})
    if "label_table" not in summary and "/" in summary.get("labels", ""):  # format 1 knows only its place
        with contextlib.suppress(BovwError, OSError):
            result["label_table"] = identity_of(files.read(summary["labels"]))
    migration.make_writable(target)
    runs.write_heartbeat(target, result | {"state": "failed", "error": "the export was stopped; repeat it"})
    for output in fitted.outputs:
        output.copy_to(target.root, output.folder)
    write_model(target, run, fitted)
    runs.write_result(target, result)
    current.make_current(target, run)
    runs.write_heartbeat(target, result)


def graph_rows(graph: Graph, manifest: Manifest) -> Iterator[tuple[str, str, int, float]]:
    """Path, neighbor, rank from 1, and distance."""
    paths = list(manifest.paths)
    for part in graph:
        for row, others, distances in zip(*part.read_each("rows", "neighbors", "distances"), strict=True):
            for rank, (other, distance) in enumerate(zip(others.tolist(), distances.tolist(), strict=True), 1):
                if other >= 0:
                    yield paths[row], paths[other], rank, float(f"{distance:.9g}")


def write_pairs(destination: Destination, graph: Graph, catalogue: Catalogue) -> tuple[str, list[str]]:
    """Write each pair once, as two names and a space.

    Return the folder that the names are relative to, and the paths that are left out.
    """
    manifest = catalogue.collection.manifest
    root = "/".join(os.path.commonprefix([root.split("/") for root in catalogue.roots]))  # noqa: RUF071 (of lists, and URLs too)
    pairs = dict.fromkeys(tuple(sorted(row[:2])) for row in graph_rows(graph, manifest))
    names = {path: path[len(root) + 1 :] for pair in pairs for path in pair}
    # The format has no quoting, and takes a line that starts with # for a comment.
    unfit = {path for path, name in names.items() if len(name.split()) != 1 or name != name.strip() or name[0] == "#"}
    lines = [f"{names[a]} {names[b]}\n" for a, b in pairs if a not in unfit and b not in unfit]
    if unfit and not lines:
        raise InputError(f"a pairs file cannot hold a name with a space, such as {names[min(unfit)]!r}")
    destination.write("".join(lines).encode(errors="surrogateescape"))
    return root, sorted(unfit)
