"""Exact k nearest neighbours, one tile at a time. No matrix larger than a strip of a tile is ever held."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bovwdist.errors import InputError
from bovwdist.retrieval.estimates import PANEL, Method, Products, whole_panels
from bovwdist.retrieval.metrics import EUCLIDEAN, Prepared, as_rows, column_weights, exact, prepare
from bovwdist.simd import aligned, inline, kernel, simd
from bovwdist.simd.simd import LANES, load

TILE_ROWS = 4096
NOBODY = -1
_STRIP_ROWS = 6 * PANEL
_EXACT_BELOW = 10**8  # pairs times width; up to here `pairwise_distances` estimates nothing


class Neighbours(NamedTuple):
    """Nearest first, and equal distances by id. Places that nobody fills hold infinity and NOBODY."""

    distances: np.ndarray  # (rows, k) float32
    ids: np.ndarray  # (rows, k) int64

    @classmethod
    def empty(cls, rows: int, k: int) -> "Neighbours":
        return cls(np.full((rows, k), np.inf, np.float32), np.full((rows, k), NOBODY, np.int64))

    def absorb(self, other: "Neighbours") -> None:
        rows = np.repeat(np.arange(len(other.ids)), other.ids.shape[1])
        _insert_all(self.distances, self.ids, rows, other.ids.ravel(), other.distances.ravel())


class TileEdge(NamedTuple):
    """One edge of a tile. A row may have as neighbours the candidates outside its own group."""

    vectors: Prepared
    ids: np.ndarray  # ascending
    groups: np.ndarray
    candidates: np.ndarray

    @classmethod
    def of(cls, vectors: Prepared, ids: np.ndarray) -> "TileEdge":
        return cls(vectors, ids, ids, np.ones(len(ids), bool))


def nearest_in_tile(a: TileEdge, b: TileEdge, k: int, method: Method | None = None) -> tuple[Neighbours, Neighbours]:
    """Return the nearest of `b` for each row of `a`, and the reverse, from one pass.

    If `b` is `a`, so is the result.
    """
    diagonal = a is b
    products = Products(a.vectors, b.vectors, method)
    a_state = _state(a, products.a_base, k)
    b_state = a_state if diagonal else _state(b, products.b_base, k)
    is_exact = not (a.vectors.slack.any() or b.vectors.slack.any())
    scratch = aligned(_STRIP_ROWS * whole_panels(len(b.ids)))
    found = np.empty((len(scratch), 2), np.int32)
    found_floors = np.empty(len(scratch), np.float32)
    kept = []
    for start in range(0, len(a.ids), _STRIP_ROWS):
        first = start if diagonal else 0
        strip = products.strip(start, start + _STRIP_ROWS, first, scratch)
        count = _scan(strip, start, first, products.scale, diagonal, is_exact, a_state, b_state, found, found_floors)
        kept.append(_still_in_reach(found[:count], found_floors[:count], a_state, b_state))
    pairs, floors = map(np.concatenate, zip(*kept, strict=True))
    pairs, floors = _still_in_reach(pairs, floors, a_state, b_state)
    i, j = pairs.T.astype(np.int64, order="C")
    distances = floors if is_exact else exact(a.vectors, b.vectors, i, j)

    for_a = Neighbours.empty(len(a.ids), k)
    for_b = for_a if diagonal else Neighbours.empty(len(b.ids), k)
    _insert_all(*for_a, i, np.where(b.candidates[j], b.ids[j], NOBODY), distances)
    _insert_all(*for_b, j, np.where(a.candidates[i], a.ids[i], NOBODY), distances)
    return for_a, for_b


class _State(NamedTuple):
    low: np.ndarray  # base - slack, padded to whole panels
    margin: np.ndarray  # 2 * slack
    groups: np.ndarray
    candidates: np.ndarray
    ceilings: np.ndarray  # (rows, k): the k least upper bounds so far, ascending
    reach: np.ndarray  # their last column, padded: no pair beyond it can matter


def _state(edge: TileEdge, base: np.ndarray, k: int) -> _State:
    count = len(edge.ids)
    low = np.zeros(whole_panels(count), np.float32)
    reach = np.full(whole_panels(count), np.inf, np.float32)
    with np.errstate(over="ignore"):
        low[:count] = base - edge.vectors.slack
        margin = (2 * edge.vectors.slack).astype(np.float32)
    ceilings = np.full((count, k), np.inf, np.float32)
    return _State(low, margin, edge.groups.astype(np.int64), edge.candidates, ceilings, reach)


def _still_in_reach(pairs: np.ndarray, floors: np.ndarray, a: _State, b: _State) -> tuple[np.ndarray, np.ndarray]:
    keep = floors <= np.maximum(a.reach[pairs[:, 0]], b.reach[pairs[:, 1]])
    return pairs[keep], floors[keep]


@kernel
def _scan(
    strip: np.ndarray,
    top: int,
    left: int,
    scale: int,
    diagonal: bool,
    is_exact: bool,
    a: _State,
    b: _State,
    found: np.ndarray,
    floors: np.ndarray,
) -> int:
    """List the pairs whose lower bound is within reach of their row or column, and shorten the reaches."""
    a_low, a_margin, a_groups, a_candidates, a_ceilings, a_reach = a
    b_low, b_margin, b_groups, b_candidates, b_ceilings, b_reach = b
    stride = strip.shape[1]
    factor = np.float32(scale)
    count = 0
    for row in range(len(strip)):
        i = top + row
        for start in range(row // LANES * LANES if diagonal else 0, stride, LANES):
            lower = factor * load(strip, row * stride + start) + (a_low[i] + load(b_low, left + start))
            reach = simd.maximum(load(b_reach, left + start), a_reach[i])
            # Rows meet others in order of id, so an exact tie has already lost. NaN is never out of reach.
            out = simd.lanes_at_most(reach, lower) if is_exact else simd.lanes_below(reach, lower)
            within = ~out & (2**LANES - 1)
            while within:
                column = start + simd.lowest_set_bit(within)
                within &= within - 1
                j = left + column
                if j >= len(b_groups) or (diagonal and j <= i) or a_groups[i] == b_groups[j]:
                    continue
                floor = factor * strip[row, column] + (a_low[i] + b_low[j])
                ceiling = floor + a_margin[i] + b_margin[j]
                if not abs(ceiling) < np.inf:
                    floor, ceiling = np.float32(-np.inf), np.float32(np.inf)
                if (b_candidates[j] and floor <= a_reach[i]) or (a_candidates[i] and floor <= b_reach[j]):
                    found[count, 0], found[count, 1], floors[count] = i, j, floor
                    count += 1
                if b_candidates[j] and ceiling < a_reach[i]:
                    a_reach[i] = _lower_ceilings(a_ceilings, i, ceiling)
                if a_candidates[i] and ceiling < b_reach[j]:
                    b_reach[j] = _lower_ceilings(b_ceilings, j, ceiling)
    return count


@inline
def _lower_ceilings(ceilings: np.ndarray, row: int, value: float) -> float:
    """Sort `value` into a row and drop the largest, without a branch to mispredict."""
    for place in range(ceilings.shape[1]):
        held = ceilings[np.uint64(row), place]
        kept = ceilings[np.uint64(row), place] = min(held, value)
        value = max(held, value)
    return kept


@kernel
def _insert_all(
    distances: np.ndarray, ids: np.ndarray, rows: np.ndarray, others: np.ndarray, values: np.ndarray
) -> None:
    k = ids.shape[1]
    for entry in range(len(rows)):
        row, other, value = rows[entry], others[entry], values[entry]
        place = k
        if other == NOBODY:
            continue
        while place and (
            ids[row, place - 1] == NOBODY or (value, other) < (distances[row, place - 1], ids[row, place - 1])
        ):
            place -= 1
            if place + 1 < k:
                distances[row, place + 1], ids[row, place + 1] = distances[row, place], ids[row, place]
        if place < k:
            distances[row, place], ids[row, place] = value, other


def tile_pairs(blocks: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs of blocks in the upper triangle."""
    return ((i, j) for i in range(blocks) for j in range(i, blocks))


def nearest_neighbors(
    X: object, k: int, metric: str = "euclidean", *, tile_rows: int = TILE_ROWS, method: Method | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Find each row's nearest other rows, exactly.

    Parameters
    ----------
    X : array-like or sparse matrix, shape (rows, width)
    k : int
        How many for each row. If there are fewer others, it gets them all.
    metric : str
        As for `pairwise_distances`.
    tile_rows, method : optional
        The size of a tile, and the kernel that estimates it. Neither changes the result.

    Returns
    -------
    distances : ndarray of float32, shape (rows, k)
    indices : ndarray of int64, shape (rows, k)
        The nearest first. Equal distances are ordered by index.

    Examples
    --------
    >>> distances, indices = nearest_neighbors(histograms, 5, metric="chi2")
    """
    rows = as_rows(X)
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number from 1, not {k!r}")
    weights = _weights(metric, rows)
    spans = [slice(start, start + tile_rows) for start in range(0, len(rows), tile_rows)]
    edges = [TileEdge.of(prepare(rows[span], metric, weights), np.arange(len(rows))[span]) for span in spans]
    k = max(0, min(int(k), len(rows) - 1))
    result = Neighbours.empty(len(rows), k)
    by_block = [Neighbours(result.distances[span], result.ids[span]) for span in spans]  # views
    for i, j in tile_pairs(len(edges)) if k else ():
        for_first, for_second = nearest_in_tile(edges[i], edges[j], k, method)
        by_block[i].absorb(for_first)
        if j != i:
            by_block[j].absorb(for_second)
    return result.distances, result.ids


def pairwise_distances(X: object, Y: object = None, metric: str = "euclidean") -> np.ndarray:
    """Measure the distance from each row of one matrix to each row of another.

    Parameters
    ----------
    X : array-like or sparse matrix, shape (rows, width)
    Y : array-like or sparse matrix, shape (other rows, width), optional
        By default, `X` itself.
    metric : str
        "euclidean", "manhattan", "chebyshev", "cosine", "pearson" or "canberra"; or for vectors that are not
        negative, "normalized", "clark" or "chi2".

    Returns
    -------
    ndarray of float32, shape (rows, other rows)
    """
    x = as_rows(X)
    y = x if Y is None else as_rows(Y, "Y")
    if x.shape[1] != y.shape[1]:
        raise InputError(f"X has {x.shape[1]} columns and Y has {y.shape[1]}")
    weights = _weights(metric, x, y)
    a, b = prepare(x, metric, weights), prepare(y, metric, weights)
    if len(x) * y.size <= _EXACT_BELOW:
        return exact(a, b, *np.divmod(np.arange(len(x) * len(y)), max(len(y), 1))).reshape(len(x), len(y))

    products = Products(a, b)
    distances = np.empty((len(x), len(y)), np.float32)
    scratch = aligned(_STRIP_ROWS * whole_panels(len(y)))
    with np.errstate(all="ignore"):
        a_base, b_base = (base.astype(np.float32) for base in (products.a_base, products.b_base))
        a_floor, b_floor = _least_trusted(a), _least_trusted(b)
        for start in range(0, len(x), _STRIP_ROWS):
            span = slice(start, start + _STRIP_ROWS)
            strip = products.strip(start, span.stop, 0, scratch)[:, : len(y)]
            block = np.multiply(strip, products.scale, out=distances[span])
            block += a_base[span, None] + b_base
            i, j = np.nonzero(~(block > a_floor[span, None] + b_floor))  # NaN too
            if a.metric == EUCLIDEAN:
                np.sqrt(block, out=block)
            block[i, j] = exact(a, b, i + start, np.ascontiguousarray(j))
    return distances


def _least_trusted(vectors: Prepared) -> np.ndarray:
    """Far below the sizes of its two vectors, an estimate has lost its digits to cancellation."""
    floors = np.where(vectors.slack > 0, vectors.size / 20, 0)
    return np.where(vectors.slack < np.inf, floors, np.inf).astype(np.float32)


def _weights(metric: str, *blocks: np.ndarray) -> np.ndarray | None:
    filled = [block for block in blocks if len(block)]
    if metric != "normalized" or not filled:
        return None
    return column_weights(
        np.min([b.min(axis=0) for b in filled], axis=0), np.max([b.max(axis=0) for b in filled], axis=0)
    )
