"""A compressed index for large collections: faiss's inverted lists of 4-bit scalar codes.

Only centroids, ranges and codes are stored, as plain arrays. The faiss object is rebuilt from them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

_ROWS_PER_LIST = 40  # faiss wants this many training rows for each list
_PROBED_SHARE = 0.04
_FEWEST_PROBES = 32


def train(sample: np.ndarray, collection_size: int, seed: int) -> dict[str, np.ndarray]:
    import faiss

    lists = max(1, min(int(2 * np.sqrt(collection_size)), len(sample) // _ROWS_PER_LIST))
    index = _empty(sample.shape[1], lists)
    index.cp.seed, index.cp.min_points_per_centroid = seed % 2**31, 1
    # Sixteen levels would be wasted on the rare extremes.
    index.sq.rangestat, index.sq.rangestat_arg = faiss.ScalarQuantizer.RS_meanstd, 2.7
    index.train(sample)
    return {"centroids": index.quantizer.reconstruct_n(0, lists), "ranges": faiss.vector_to_array(index.sq.trained)}


def _empty(dimensions: int, lists: int) -> Any:
    import faiss

    return faiss.index_factory(dimensions, f"IVF{lists},SQ4")


def trained_index(parameters: Mapping[str, np.ndarray]) -> Any:
    import faiss

    lists, dimensions = parameters["centroids"].shape
    index = _empty(dimensions, lists)
    index.quantizer.add(parameters["centroids"])
    faiss.copy_array_to_vector(parameters["ranges"], index.sq.trained)
    index.is_trained = True
    index.nprobe = max(_FEWEST_PROBES, int(lists * _PROBED_SHARE))
    return index


def encode(index: Any, vectors: np.ndarray) -> np.ndarray:
    """Return one row of bytes per vector: its list, then its code."""
    return index.sa_encode(vectors)


class CompressedIndex:
    def __init__(self, parameters: Mapping[str, np.ndarray], codes: np.ndarray, rows: np.ndarray) -> None:
        self._index = trained_index(parameters)
        self._index.add_sa_codes(codes, rows.astype(np.int64))

    def candidates(self, query: np.ndarray, count: int) -> np.ndarray:
        """Ascending rows that are probably the nearest: `count` of them, if the index holds as many."""
        import faiss

        probes = self._index.nprobe
        while True:
            rows = self._index.search(query[None], count, params=faiss.SearchParametersIVF(nprobe=probes))[1][0]
            if rows[-1] >= 0 or probes >= self._index.nlist:
                return np.sort(rows[rows >= 0])
            probes *= 4
