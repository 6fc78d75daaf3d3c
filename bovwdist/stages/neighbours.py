"""The k-NN graph: tiles of the upper triangle, each reduced to its top k where it is computed, then merged."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.vectors import Block, Vectors
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.normalization import unit_rows
from bovwdist.retrieval.metrics import column_weights, prepare
from bovwdist.retrieval.neighbours import Neighbours, TileEdge, nearest_in_tile, tile_pairs
from bovwdist.store.outputs import Output, Result, fingerprint, read_from_each

NEIGHBOURS, MERGE = Stage("neighbors", 1, Step.CLASSIFY), Stage("merge", 1, Step.CLASSIFY)
_TILE_ROWS = (2560, 16_384)  # larger tiles for larger collections, since their number grows with the square


class Measure(NamedTuple):
    metric: str
    normalize: bool

    @classmethod
    def of(cls, metric: str, normalize: bool) -> "Measure":
        return cls(metric, normalize and metric not in ("cosine", "pearson"))  # which ignore a vector's length

    def scaled(self, vectors: np.ndarray) -> np.ndarray:
        return unit_rows(vectors.copy()) if self.normalize else vectors


@dataclass(frozen=True)
class GraphRequest:
    """A request for the `k` nearest candidates of each of `rows`, outside its own group and under every measure."""

    vectors: Vectors
    rows: np.ndarray
    measures: Sequence[Measure]
    k: int
    groups: np.ndarray | None = None  # per row of the manifest; by default each row is its own
    candidates: np.ndarray | None = None  # mask; by default all
    tile_rows: int | None = None

    @cached_property
    def edges(self) -> list["_Edge"]:
        blocks = self.vectors.blocks(self.rows, self.tile_rows or int(np.clip(len(self.rows) // 16, *_TILE_ROWS)))
        return [
            _Edge(
                block,
                block.rows if self.groups is None else self.groups[block.rows],
                np.ones(len(block), bool) if self.candidates is None else self.candidates[block.rows],
            )
            for block in blocks
        ]


@dataclass(frozen=True)
class _Edge:
    """The rows along one edge of a tile."""

    block: Block
    groups: np.ndarray
    candidates: np.ndarray

    @cached_property
    def digest(self) -> str:
        return fingerprint([self.block, self.groups, self.candidates])

    def prepared(self, vectors: np.ndarray, measure: Measure, weights: np.ndarray | None) -> TileEdge:
        operand = prepare(measure.scaled(vectors), measure.metric, weights)
        return TileEdge(operand, self.block.rows, self.groups, self.candidates)


Graph = list[Output]  # one per block of rows, with `rows`, `distances` and `neighbors`


def build_graphs(engine: Engine, requests: Sequence[GraphRequest]) -> list[dict[Measure, Graph]]:
    tasks = {}
    for number, request in enumerate(requests):
        parts = [(measure, attribute_weights(engine, request, measure)) for measure in request.measures]
        edges = request.edges
        for i, j in tile_pairs(len(edges)):
            tasks[number, i, j] = Task(_tile, edges[i], edges[j] if j != i else None, request.k, parts=parts)
    tiles = defaultdict(list)
    for (number, i, j), outputs in zip(tasks, engine.run_parts(NEIGHBOURS, tasks.values()), strict=True):
        for measure, output in zip(requests[number].measures, outputs, strict=True):
            for edge_number, block in enumerate(dict.fromkeys((i, j))):
                tiles[number, measure, block].append((output, edge_number))

    merges = {
        (number, measure, block): Task(_merge, requests[number].edges[block].block.rows, block_tiles)
        for (number, measure, block), block_tiles in sorted(tiles.items())
    }
    graphs: list[dict[Measure, Graph]] = [{measure: [] for measure in request.measures} for request in requests]
    for (number, measure, _), output in engine.run_keyed(MERGE, merges).items():
        graphs[number][measure].append(output)
    return graphs


def read_graph(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows, and the rows of their neighbours, nearest first, then -1."""
    rows, neighbours = (np.concatenate(read_from_each(graph, name)) for name in ("rows", "neighbors"))
    return rows, neighbours


def attribute_weights(engine: Engine, request: GraphRequest, measure: Measure) -> np.ndarray | None:
    """Return what the metric `normalized` needs to know of the whole collection: of its candidates, that is."""
    if measure.metric != "normalized":
        return None
    tasks = [Task(_extremes, edge, measure) for edge in request.edges if edge.candidates.any()]
    extremes = np.concatenate(read_from_each(engine.run(MERGE, tasks), "extremes"))
    return column_weights(extremes.min(axis=0), extremes.max(axis=0))


def _extremes(edge: _Edge, measure: Measure) -> Result:
    vectors = measure.scaled(edge.block.read()[edge.candidates])
    return Result({"extremes": np.stack([vectors.min(axis=0), vectors.max(axis=0)])})


def _tile(first: _Edge, second: _Edge | None, k: int, parts: Sequence[tuple[Measure, np.ndarray]]) -> list[Result]:
    edges = [(edge, edge.block.read()) for edge in (first, second) if edge]
    results = []
    for measure, weights in parts:
        prepared = [edge.prepared(vectors, measure, weights) for edge, vectors in edges]
        found = nearest_in_tile(prepared[0], prepared[-1], k)[: len(prepared)]
        arrays = {
            f"{name}{edge_number}": array
            for edge_number, nearest in enumerate(found)
            for name, array in nearest._asdict().items()
        }
        results.append(Result(arrays))
    return results


def _merge(rows: np.ndarray, tiles: Sequence[tuple[Output, int]]) -> Result:
    parts = (
        Neighbours(*tile.read_each(*(f"{name}{edge_number}" for name in Neighbours._fields)))
        for tile, edge_number in tiles
    )
    merged = next(parts)
    for part in parts:
        merged.absorb(part)
    return Result({"rows": rows, "distances": merged.distances, "neighbors": merged.ids})
