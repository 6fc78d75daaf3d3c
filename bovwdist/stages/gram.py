"""A Gram matrix, in tiles of the upper triangle. Only the tiles that some fit reads are computed."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from bovwdist.artifacts.vectors import Block, Vectors
from bovwdist.classify import svm, svm_kernels
from bovwdist.encoding.levels import cosines
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.simd.product import integers_pay
from bovwdist.store.outputs import Output, Result, fingerprint

GRAM = Stage("gram", 3, Step.CLASSIFY)
GRAM_TILE_ROWS = 2560  # at most
_BLOCKS = 10  # give 55 tiles, which one wave of a cluster's workers can take
_FEWEST_ROWS, _FEWEST_SHORT_ROWS = 1700, 1000  # in a smaller tile, reading would cost much of what multiplying does


@dataclass(frozen=True)
class GramRequest:
    blocks: Sequence[Block]
    kernel: str
    training: np.ndarray  # rows; a tile is needed if either of its blocks holds one


@dataclass(frozen=True)
class Gram:
    block_rows: Sequence[np.ndarray]  # the manifest's rows in each block
    tiles: dict[tuple[int, int], Output]  # by two blocks' numbers, the lower first

    @cached_property
    def digest(self) -> str:
        return fingerprint([self.block_rows, sorted(self.tiles.items())])

    def in_order(self, rows: np.ndarray) -> np.ndarray:
        """Return `rows` in the order that `take` uses."""
        return np.concatenate([block[np.isin(block, rows)] for block in self.block_rows])

    def take(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Read these rows and columns of the whole matrix, in fixed point. One tile is held at a time."""
        down, across = self._positions(rows), self._positions(columns)
        tops, lefts = np.cumsum([0, *map(len, down)]), np.cumsum([0, *map(len, across)])
        matrix = np.empty((tops[-1], lefts[-1]), np.int16)
        for (first, second), output in self.tiles.items():
            # A tile also serves, transposed, for its mirror image below the diagonal.
            uses = [(i, j) for i, j in {(first, second), (second, first)} if len(down[i]) and len(across[j])]
            if not uses:
                continue
            tile = output.read_rows("products", np.arange(len(self.block_rows[first])))
            for i, j in uses:
                part = tile if i == first else cv2.transpose(tile)  # several times faster than NumPy's
                if part.shape != (len(down[i]), len(across[j])):
                    part = part[np.ix_(down[i], across[j])]
                matrix[tops[i] : tops[i + 1], lefts[j] : lefts[j + 1]] = part
        return matrix

    def _positions(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the positions of these rows within each block."""
        return [np.flatnonzero(np.isin(block, rows)) for block in self.block_rows]


def tile_blocks(vectors: Vectors, groups: Sequence[np.ndarray]) -> list[Block]:
    """Return each group of ascending rows, cut into blocks of its own."""
    fewest_rows = _FEWEST_SHORT_ROWS if vectors.is_short else _FEWEST_ROWS
    total = sum(map(len, groups))
    blocks = []
    for rows in filter(len, groups):
        count = max(1, min(len(rows) // fewest_rows, round(_BLOCKS * len(rows) / total)))
        blocks += vectors.blocks(rows, min(-(-len(rows) // count), GRAM_TILE_ROWS))
    return blocks


def compute_grams(engine: Engine, requests: Iterable[GramRequest], stage: Stage = GRAM) -> list[Gram]:
    requests = list(requests)
    tasks = {}
    for number, request in enumerate(requests):
        blocks, kernel = request.blocks, svm_kernels.base_kernel(request.kernel)
        for i, j in _needed_tiles(request):
            tasks[number, i, j] = Task(_tile, blocks[i], blocks[j] if j != i else None, kernel)
    tiles: list[dict[tuple[int, int], Output]] = [{} for _ in requests]
    for (number, i, j), output in (engine.run_keyed(stage, tasks) if tasks else {}).items():
        tiles[number][i, j] = output
    return [Gram([block.rows for block in request.blocks], tiles[number]) for number, request in enumerate(requests)]


def _needed_tiles(request: GramRequest) -> list[tuple[int, int]]:
    """Return the tiles that involve training images.

    The diagonal costs half as much, so it goes last and evens out the workers' finish.
    """
    trains = [np.isin(block.rows, request.training).any() for block in request.blocks]
    above_diagonal = list(itertools.combinations(range(len(trains)), 2))
    diagonal = [(i, i) for i in range(len(trains))]
    return [(i, j) for i, j in above_diagonal + diagonal if trains[i] or trains[j]]


def _kernel_matrix(first: Block, second: Block | None, kernel: str) -> np.ndarray:
    """Return a base kernel between two blocks, or within one."""
    if kernel == "linear" and first.is_short and integers_pay(len(first), len(second or first)):
        levels = first.read_short()
        return cosines(levels, second.read_short() if second else levels)
    left = svm_kernels.normalise(first.read(), kernel)
    right = svm_kernels.normalise(second.read(), kernel) if second else left
    return svm_kernels.gram(left, right, kernel)


def _tile(first: Block, second: Block | None, kernel: str) -> Result:
    return Result({"products": svm.fixed_point(_kernel_matrix(first, second, kernel))}, compress=False)
