"""Finding copies. Whatever the run's preset, candidates come from signatures that survive turns and mirrors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.vectors import Vectors
from bovwdist.config.variants import variant_of
from bovwdist.engine.executor import Engine
from bovwdist.errors import OutOfReach
from bovwdist.inputs.contents import is_unchanged, read_all
from bovwdist.pipeline.description import encode_setups
from bovwdist.retrieval import resaved
from bovwdist.stages.confirmation import confirm_copies
from bovwdist.stages.extraction import extract
from bovwdist.stages.index import fit_projection, project
from bovwdist.stages.neighbours import Graph, GraphRequest, Measure, build_graphs, read_graph
from bovwdist.stages.sampling import draw_samples
from bovwdist.stages.splitting import split_images
from bovwdist.stages.vocabulary import fit_vocabularies

_CANDIDATES = 4  # per image and signature; larger groups join up through their members
_COSINE = Measure("cosine", normalize=False)
_COMMON = {"images": {"max_side": 256}, "search": {"whitening": 0.5}}
_BY_KEYPOINTS = {
    "features": {"kind": "sift", "side": 256, "root": True, "mirror": True, "max_points": 300, "contrast": 0.01},
    "vocabulary": {"words": 64, "pca": 64, "whiten": False, "max_images": 2000, "rounds": 10},
    "encoding": {"kind": "fisher"},
}
_BY_COLOUR = {"features": {"kind": "hsv"}, "encoding": {"kind": "mean"}}


class Duplicates(NamedTuple):
    groups: list[list[int]]  # of rows
    unread: list[int]  # rows whose files have changed or gone since the run, and which are left out


def find_duplicates(engine: Engine, collection: Collection, described: np.ndarray) -> Duplicates:
    """Among the rows that the mask `described` holds."""
    manifest, rows = collection.manifest, np.flatnonzero(described)
    _, first, inverse = np.unique(manifest.first_copy[rows], return_index=True, return_inverse=True)
    exact_pairs, distinct = np.column_stack([rows, rows[first][inverse]]), np.sort(rows[first])
    other_pairs, unread = _altered_copies(engine, collection, distinct) if len(distinct) > 1 else ([], [])

    group_of = resaved.first_of_group(np.concatenate([exact_pairs, *other_pairs]), len(manifest))
    grouped = np.flatnonzero(np.bincount(group_of)[group_of] > 1)
    grouped = grouped[np.argsort(group_of[grouped], kind="stable")]
    # People delete files on this answer, so it names only those that are still what was compared.
    stale = _changed_since(collection, grouped)
    grouped = grouped[~np.isin(grouped, stale)]
    groups = np.split(grouped, np.flatnonzero(np.diff(group_of[grouped])) + 1)
    return Duplicates([group.tolist() for group in groups if len(group) > 1], sorted({*unread, *stale}))


def _altered_copies(engine: Engine, collection: Collection, rows: np.ndarray) -> tuple[list[np.ndarray], list[int]]:
    """Pairs of copies, and the rows that could not be read."""
    signatures = [variant_of({**_COMMON, **tables}, allowed=()) for tables in (_BY_KEYPOINTS, _BY_COLOUR)]
    setups = split_images(collection, signatures, collection.manifest.first_copy, evaluate=False)
    _, descriptors = extract(engine, collection, list(collection.shards()), signatures)
    [keypoint_pieces] = descriptors.pieces.values()
    keypoints = {shard: piece for shard, [piece] in keypoint_pieces.items()}
    readable = _still_readable(collection, keypoints, rows)

    samples = draw_samples(engine, collection, descriptors, setups)
    vocabularies = fit_vocabularies(engine, samples)
    requests = []
    _, encoded = encode_setups(engine, collection, descriptors, vocabularies)
    for setup, vectors in encoded.items():
        readable = readable & vectors.statuses.readable
        projection = fit_projection(engine, vectors, setup.variant.search, setup.variant.seed)
        projected = Vectors(collection.manifest, [project(engine, vectors, projection)])
        if len(described := rows[vectors.described[rows]]):
            requests.append(GraphRequest(projected, described, [_COSINE], _CANDIDATES))
    candidates = _pairs_in([graphs[_COSINE] for graphs in build_graphs(engine, requests)])
    return confirm_copies(engine, collection, keypoints, candidates), rows[~readable[rows]].tolist()


def _still_readable(collection: Collection, keypoints: PerShard, rows: np.ndarray) -> np.ndarray:
    """The mask of all rows. If most of these are not, the images are out of reach."""
    statuses = collection.statuses.after_reading(keypoints)
    unread = rows[~statuses.readable[rows]]
    if 2 * len(unread) > len(rows):
        example = f"{collection.manifest.paths[unread[0]]} ({statuses.failed[unread[0]]})"
        raise OutOfReach(f"cannot read {len(unread):,} of {len(rows):,} images as the run saw them, such as {example}")
    return statuses.readable


def _pairs_in(graphs: Sequence[Graph]) -> np.ndarray:
    """(pairs, 2): each edge once, with its lower row first."""
    edges = [np.zeros((0, 2), np.int64)]
    for graph in graphs:
        rows, neighbours = read_graph(graph)
        pairs = np.column_stack([rows.repeat(_CANDIDATES), neighbours.ravel()])
        edges.append(pairs[pairs[:, 1] >= 0])
    return np.unique(np.sort(np.concatenate(edges), axis=1), axis=0)


def _changed_since(collection: Collection, rows: np.ndarray) -> list[int]:
    manifest = collection.manifest
    contents = read_all([manifest.file(row) for row in rows], collection.limits)
    return [row for row, data in zip(rows.tolist(), contents, strict=True) if not is_unchanged(data, manifest.ids[row])]
