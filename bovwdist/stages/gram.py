"""An SVM's Gram matrix, in tiles of the upper triangle. Only the tiles that some fit reads are computed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bovwdist.artifacts.vectors import Block
from bovwdist.classify import kernels
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.store.outputs import Output, Result, fingerprint

GRAM = Stage("gram", 2, Step.CLASSIFY, "tiles")
GRAM_TILE_ROWS = 2560


@dataclass(frozen=True)
class GramRequest:
    blocks: Sequence[Block]
    kernel: str
    training: np.ndarray  # rows; a tile is needed if either of its blocks holds one


@dataclass(frozen=True)
class Gram:
    block_rows: Sequence[np.ndarray]
    tiles: dict[tuple[int, int], Output]

    @cached_property
    def digest(self) -> str:
        return fingerprint([self.block_rows, sorted(self.tiles.items())])

    def in_order(self, rows: np.ndarray) -> np.ndarray:
        """`rows` in the order that `take` uses."""
        return np.concatenate([own[np.isin(own, rows)] for own in self.block_rows])

    def take(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        down, across = ([np.flatnonzero(np.isin(own, side)) for own in self.block_rows] for side in (rows, columns))
        tops, lefts = (np.cumsum([0, *map(len, side)]) for side in (down, across))
        matrix = np.empty((tops[-1], lefts[-1]), np.float32)
        for (first, second), output in self.tiles.items():
            uses = [(i, j) for i, j in {(first, second), (second, first)} if len(down[i]) and len(across[j])]
            tile = output.read_rows("products", np.arange(len(self.block_rows[first]))) if uses else np.zeros(0)
            for i, j in uses:
                part = tile if i == first else tile.T
                if part.shape != (len(down[i]), len(across[j])):
                    part = part[np.ix_(down[i], across[j])]
                matrix[tops[i] : tops[i + 1], lefts[j] : lefts[j + 1]] = part
        return matrix


def compute_grams(engine: Engine, requests: Iterable[GramRequest]) -> list[Gram]:
    requests, tasks = list(requests), {}
    for number, request in enumerate(requests):
        blocks, kernel = request.blocks, kernels.base_kernel(request.kernel)
        trains = [np.isin(block.rows, request.training).any() for block in blocks]
        # The diagonal costs half as much, so it goes last and evens out the workers' finish.
        for gap in (*range(1, len(blocks)), 0):
            for i in range(len(blocks) - gap):
                if trains[i] or trains[i + gap]:
                    tasks[number, i, i + gap] = Task(_tile, blocks[i], blocks[i + gap] if gap else None, kernel)
    grams = [Gram([block.rows for block in request.blocks], {}) for request in requests]
    for (number, i, j), output in (engine.run_keyed(GRAM, tasks) if tasks else {}).items():
        grams[number].tiles[i, j] = output
    return grams


def _tile(first: Block, second: Block | None, kernel: str) -> Result:
    a = kernels.normalise(first.read(), kernel)
    b = a if second is None else kernels.normalise(second.read(), kernel)
    return Result({"products": kernels.gram(a, b, kernel)})
