"""A run's results in files that other tools read. Each is streamed, so size is no limit."""

import dataclasses
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bovwdist.errors import InputError
from bovwdist.stages.neighbours import Graph
from bovwdist.stages.saved import FAILED, Catalogue, Fitted
from bovwdist.store import Store, files, runs
from bovwdist.store.manifest import Manifest
from bovwdist.store.runs import Summary
from bovwdist.text import write_csv

_ROWS_AT_ONCE = 1024
_EXPORTED = "exported.json"


def write_table(location: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with files.exporting(location) as file:
        write_csv(file, header, rows)


def table_rows(catalogue: Catalogue) -> Iterator[tuple[str, str | None, str]]:
    """Path, label and status of every image, in the order of the exported vectors."""
    manifest = catalogue.collection.manifest
    for row, path in enumerate(manifest.paths):
        if path:
            yield path, manifest.label(row), str(catalogue.statuses[row])
    yield from ((path, None, FAILED) for path in manifest.others("failed"))


def write_vectors(location: str, catalogue: Catalogue) -> None:
    """An image that is not `ok` has zeros."""
    manifest, vectors = catalogue.collection.manifest, catalogue.vectors
    rows, unread = np.flatnonzero(manifest.present), len(manifest.others("failed"))
    with files.exporting(location) as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(rows) + unread, vectors.width)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            own = rows[start : start + _ROWS_AT_ONCE]
            block, described = np.zeros((len(own), vectors.width), "<f4"), vectors.described[own]
            if described.any():
                block[described] = vectors.block(own[described]).read()
            file.write(block.tobytes())
        for _ in range(unread):
            file.write(bytes(4 * vectors.width))


def write_model(location: str, fitted: Fitted, summary: Summary) -> None:
    """A store with one run, which holds the model and says nothing of the images or the machine."""
    target = Store.at(location)
    if files.names_in(f"{target.root}/runs") and not files.exists(f"{target.root}/{_EXPORTED}"):
        raise InputError(f"{target.root} is a store with runs of its own; export the model to a new folder")
    fitted = dataclasses.replace(fitted, projection=None)
    target.create()
    target.write_json(_EXPORTED, {"run": summary["run"]})
    for output in fitted.outputs:
        output.copy_to(target.root)
    fitted.write(target, summary["run"])
    kept = ("run", "state", "version", "started", "seconds", "config", "images", "results", "retrieval", "classes")
    shown = {"stages": [], "notes": [], "failures": [], "command": "export"}
    target.write_json(f"runs/{summary['run']}/progress.json", {k: summary[k] for k in kept if k in summary} | shown)
    runs.record_use(target, summary["run"], "run", fitted.outputs)


def graph_rows(graph: Graph, manifest: Manifest) -> Iterator[tuple[str, str, int, float]]:
    """Path, neighbor, rank from 1, and distance."""
    paths = list(manifest.paths)
    for part in graph:
        for row, others, distances in zip(*map(part.read, ("rows", "neighbors", "distances")), strict=True):
            for rank, (other, distance) in enumerate(zip(others.tolist(), distances.tolist(), strict=True), 1):
                if other >= 0:
                    yield paths[row], paths[other], rank, float(f"{distance:.9g}")


def write_pairs(location: str, graph: Graph, catalogue: Catalogue) -> tuple[str, list[str]]:
    """Each pair once, as two names and a space. Returns the folder that they are relative to, and those left out."""
    manifest = catalogue.collection.manifest
    present = set(manifest.paths)
    roots = [posixpath.dirname(source) if source in present else source for source in catalogue.sources]
    root = "/".join(os.path.commonprefix([root.split("/") for root in roots]))  # noqa: RUF071 (of lists, and URLs too)
    pairs = dict.fromkeys(tuple(sorted(row[:2])) for row in graph_rows(graph, manifest))
    names = {path: path[len(root) + 1 :] for pair in pairs for path in pair}
    # The format has no quoting, and takes a line that starts with # for a comment.
    unfit = {path for path, name in names.items() if len(name.split()) != 1 or name != name.strip() or name[0] == "#"}
    lines = [f"{names[a]} {names[b]}\n" for a, b in pairs if a not in unfit and b not in unfit]
    if unfit and not lines:
        raise InputError(f"a pairs file cannot hold a name with a space, such as {names[min(unfit)]!r}")
    with files.exporting(location) as file:
        file.write("".join(lines).encode(errors="surrogateescape"))
    return root, sorted(unfit)
