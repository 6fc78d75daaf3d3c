"""Finding copies. Whatever the run's preset, candidates come from a signature that survives turns and mirrors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.config import load_config
from bovwdist.features.descriptors import Descriptors
from bovwdist.images.decode import from_jpeg
from bovwdist.retrieval.geometry import Picture, are_copies
from bovwdist.stages.collection import Collection
from bovwdist.stages.descriptors import Describers
from bovwdist.stages.index import fit_projection, project
from bovwdist.stages.neighbours import GraphRequest, Measure, build_graphs, read_graph
from bovwdist.stages.trials import prepare_trials
from bovwdist.stages.vectors import Vectors
from bovwdist.store.outputs import Output, Result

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


def find_duplicates(engine: Engine, collection: Collection, described: np.ndarray) -> list[list[int]]:
    """Groups of rows, among those that the mask `described` holds."""
    manifest, rows = collection.manifest, np.flatnonzero(described)
    _, first, inverse = np.unique(manifest.twins[rows], return_index=True, return_inverse=True)
    links, distinct = [np.column_stack([rows, rows[first][inverse]])], np.sort(rows[first])
    if len(distinct) > 1:
        links += _confirmed(engine, collection, distinct)
    ends = np.concatenate(links).T
    _, groups = connected_components(coo_array((np.ones(ends.shape[1]), ends), (len(manifest),) * 2), directed=False)
    shared = np.flatnonzero(np.bincount(groups)[groups] > 1)
    shared = shared[np.argsort(groups[shared], kind="stable")]
    return [own.tolist() for own in np.split(shared, np.flatnonzero(np.diff(groups[shared])) + 1) if len(own)]


def _confirmed(engine: Engine, collection: Collection, rows: np.ndarray) -> list[np.ndarray]:
    common = {"images": {"max_side": 256}, "search": {"whitening": 0.5}}
    variants = [load_config(signature | common).variants[0] for signature in _SIGNATURES]
    requests = []
    for trial in prepare_trials(engine, collection, variants, evaluate=False):
        if not trial.data.too_few:
            vectors, search = trial.data.vectors, trial.variant.search
            short = Vectors(collection.manifest, [project(engine, vectors, fit_projection(engine, vectors, search, 0))])
            requests.append(GraphRequest(short, rows[vectors.described[rows]], [_COSINE], _CANDIDATES))
    found = [np.zeros((0, 2), np.int64)]
    for graphs in build_graphs(engine, [request for request in requests if len(request.rows)]):
        own, neighbours = read_graph(graphs[_COSINE])
        found.append(np.column_stack([own.repeat(_CANDIDATES), neighbours.ravel()])[neighbours.ravel() >= 0])
    pairs = np.unique(np.sort(np.concatenate(found), axis=1), axis=0)

    [channel] = variants[0].channels.values()
    keypoints = Describers(engine, collection).get(channel.features, variants[0].images.max_side).pieces
    tasks, manifest = [], collection.manifest
    for start in range(0, len(pairs), _PAIRS_PER_TASK):
        batch = pairs[start : start + _PAIRS_PER_TASK]
        spans = manifest.spans(np.unique(batch)).items()
        places = [(keypoints[i][0], collection.previews[i], own, own + manifest.bounds[i]) for i, own in spans]
        tasks.append(Task(_confirm, batch, places, size=len(batch)))
    return [output.read("pairs") for output in engine.run(CONFIRM, tasks)]


def _confirm(pairs: np.ndarray, places: Sequence[tuple[Output, Output, np.ndarray, np.ndarray]]) -> Result:
    pictures: dict[int, Picture] = {}
    for keypoints, preview, positions, rows in places:
        columns = [keypoints.read_ragged(name, positions) for name in ("rows", "points")]
        for row, *found, jpeg in zip(rows, *columns, preview.read_ragged("thumbnails", positions), strict=True):
            pictures[row] = Picture(Descriptors(*found), from_jpeg(jpeg))
    return Result({"pairs": pairs[[are_copies(pictures[a], pictures[b]) for a, b in pairs]]})
