"""Finding copies. Whatever the run's preset, candidates come from a signature that survives turns and mirrors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.config import load_config
from bovwdist.errors import OutOfReach
from bovwdist.features.descriptors import Descriptors
from bovwdist.images.decode import from_jpeg
from bovwdist.retrieval.geometry import Picture, are_copies
from bovwdist.stages.collection import Collection
from bovwdist.stages.descriptors import Describers
from bovwdist.stages.index import fit_projection, project
from bovwdist.stages.neighbours import GraphRequest, Measure, build_graphs, read_graph
from bovwdist.stages.trials import prepare_trials
from bovwdist.stages.vectors import Vectors
from bovwdist.store.contents import is_unchanged, read_all
from bovwdist.store.filesystems import overlapped
from bovwdist.store.outputs import Output, Result, read_from_each

CONFIRM = Stage("confirm", 1, "pairs")
_CANDIDATES = 4  # per image and signature; larger groups join up through their members
_PAIRS_PER_TASK = 2000
_COSINE = Measure("cosine", normalize=False)
_KEYPOINTS = {"kind": "sift", "side": 256, "root": True, "mirror": True, "max_points": 300, "contrast": 0.01}
_SIGNATURES: list[dict[str, Any]] = [
    {
        "features": _KEYPOINTS,
        "vocabulary": {"words": 64, "pca": 64, "whiten": False, "max_images": 2000, "rounds": 10},
        "encoding": {"kind": "fisher"},
    },
    {"features": {"kind": "hsv"}, "encoding": {"kind": "mean"}},
]


class Duplicates(NamedTuple):
    groups: list[list[int]]  # of rows
    unread: list[int]  # rows whose files have changed or gone since the run, and which are left out


def find_duplicates(engine: Engine, collection: Collection, described: np.ndarray) -> Duplicates:
    """Among the rows that the mask `described` holds."""
    manifest, rows = collection.manifest, np.flatnonzero(described)
    _, first, inverse = np.unique(manifest.twins[rows], return_index=True, return_inverse=True)
    links, distinct = [np.column_stack([rows, rows[first][inverse]])], np.sort(rows[first])
    confirmed, unread = _confirmed(engine, collection, distinct) if len(distinct) > 1 else ([], [])
    links += confirmed
    ends = np.concatenate(links).T
    _, groups = connected_components(coo_array((np.ones(ends.shape[1]), ends), (len(manifest),) * 2), directed=False)
    shared = np.flatnonzero(np.bincount(groups)[groups] > 1)
    shared = shared[np.argsort(groups[shared], kind="stable")]
    # People delete files on this answer, so it names only those that are still what was compared.
    stale = _changed_since(collection, shared)
    shared = shared[~np.isin(shared, stale)]
    parts = np.split(shared, np.flatnonzero(np.diff(groups[shared])) + 1)
    return Duplicates([part.tolist() for part in parts if len(part) > 1], sorted({*unread, *stale}))


def _changed_since(collection: Collection, rows: np.ndarray) -> list[int]:
    manifest = collection.manifest
    contents = read_all([manifest.file(row) for row in rows], collection.limits)
    return [row for row, data in zip(rows.tolist(), contents, strict=True) if not is_unchanged(data, manifest.ids[row])]


def _confirmed(engine: Engine, collection: Collection, rows: np.ndarray) -> tuple[list[np.ndarray], list[int]]:
    """Pairs of copies, and the rows that could not be read."""
    common = {"images": {"max_side": 256}, "search": {"whitening": 0.5}}
    variants = [load_config(signature | common).variants[0] for signature in _SIGNATURES]
    [channel] = variants[0].channels.values()
    keypoints = Describers(engine, collection).get(channel.features, variants[0].images.max_side).pieces
    statuses = collection.statuses.after_reading({shard: piece for shard, [piece] in keypoints.items()})
    if 2 * len(unread := rows[~statuses.readable[rows]]) > len(rows):
        example = f"{collection.manifest.paths[unread[0]]} ({statuses.failed[unread[0]]})"
        raise OutOfReach(f"cannot read {len(unread):,} of {len(rows):,} images as the run saw them, such as {example}")
    requests, readable = [], statuses.readable
    for trial in prepare_trials(engine, collection, variants, evaluate=False):
        if not trial.data.too_few:
            vectors, search = trial.data.vectors, trial.variant.search
            readable = readable & vectors.statuses.readable
            short = Vectors(collection.manifest, [project(engine, vectors, fit_projection(engine, vectors, search, 0))])
            requests.append(GraphRequest(short, rows[vectors.described[rows]], [_COSINE], _CANDIDATES))
    found = [np.zeros((0, 2), np.int64)]
    for graphs in build_graphs(engine, [request for request in requests if len(request.rows)]):
        own, neighbours = read_graph(graphs[_COSINE])
        found.append(np.column_stack([own.repeat(_CANDIDATES), neighbours.ravel()])[neighbours.ravel() >= 0])
    pairs = np.unique(np.sort(np.concatenate(found), axis=1), axis=0)

    tasks, manifest = [], collection.manifest
    for start in range(0, len(pairs), _PAIRS_PER_TASK):
        batch = pairs[start : start + _PAIRS_PER_TASK]
        spans = manifest.spans(np.unique(batch)).items()
        places = [(keypoints[i][0], collection.previews[i], own, manifest.rows_in(i)[own]) for i, own in spans]
        tasks.append(Task(_confirm, batch, places, size=len(batch)))
    return read_from_each(engine.run(CONFIRM, tasks), "pairs"), rows[~readable[rows]].tolist()


def _confirm(pairs: np.ndarray, places: Sequence[tuple[Output, Output, np.ndarray, np.ndarray]]) -> Result:
    pictures: dict[int, Picture] = {}

    def load(place: tuple[Output, Output, np.ndarray, np.ndarray]) -> None:
        keypoints, preview, positions, rows = place
        columns = [keypoints.read_ragged(name, positions) for name in ("rows", "points")]
        for row, *found, jpeg in zip(rows, *columns, preview.read_ragged("thumbnails", positions), strict=True):
            pictures[row] = Picture(Descriptors(*found), from_jpeg(jpeg))

    overlapped(places[0][0].root, load, places)
    return Result({"pairs": pairs[[are_copies(pictures[a], pictures[b]) for a, b in pairs]]})
