"""A run's vectors in the order of its table, in pieces that are read only when they are asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bovwdist.artifacts.model import Catalogue
from bovwdist.artifacts.vectors import Block, Vectors
from bovwdist.batches import batched
from bovwdist.serving.table import manifest_rows

if TYPE_CHECKING:
    import dask.array

_PIECE_BYTES = 32 << 20


@dataclass(frozen=True)
class Piece:
    """Some lines of the table. An image that is not `ok` has zeros."""

    is_described: np.ndarray
    block: Block | None
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.is_described), self.width

    def read(self) -> np.ndarray:
        values = np.zeros(self.shape, np.float32)
        if self.block:
            values[self.is_described] = self.block.read()
        return values


def search_vectors_of(catalogue: Catalogue) -> Vectors:
    return Vectors(catalogue.collection.manifest, [catalogue.index.shards])


def pieces(vectors: Vectors, described: np.ndarray) -> Iterator[Piece]:
    """Cut the table's vectors into pieces, of which all but the last have one size."""
    size = max(1, _PIECE_BYTES // (4 * vectors.width))
    for rows in batched(manifest_rows(vectors.manifest), size):
        is_described = (rows >= 0) & described[rows]
        yield Piece(is_described, vectors.block(rows[is_described]) if is_described.any() else None, vectors.width)


def lazy_array(vectors: Vectors, described: np.ndarray) -> "dask.array.Array":
    import dask.array

    chunks = [
        dask.array.from_delayed(dask.delayed(piece.read, traverse=False)(), piece.shape, np.float32)
        for piece in pieces(vectors, described)
    ]
    return dask.array.concatenate(chunks)
