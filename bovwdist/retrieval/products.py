"""Fast estimates of all distances between two blocks: by GEMM, by register tiles, or through an inverted index."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np

from bovwdist.kernels import aligned, inline, kernel, simd
from bovwdist.kernels.simd import LANES, load, store
from bovwdist.retrieval.metrics import (
    CANBERRA,
    CHEBYSHEV,
    CHI2,
    CLARK,
    COSINE,
    EUCLIDEAN,
    MANHATTAN,
    NORMALIZED,
    PEARSON,
    Prepared,
)

Method = Literal["gemm", "tiles", "inverted"]
PANEL = 4 * LANES  # columns of one register tile
_TINY = 1e-30  # makes 0 / 0 add nothing
# Measured cycles for one pair of values in a dense kernel, and for one shared word in the inverted index.
_DENSE_CYCLES = {
    EUCLIDEAN: 0.037,
    COSINE: 0.037,
    MANHATTAN: 0.07,
    NORMALIZED: 0.07,
    CANBERRA: 0.3,
    CLARK: 0.3,
    CHI2: 0.3,
}
_SHARED_WORD_CYCLES = 3.5


def choose_method(a: Prepared, b: Prepared) -> Method:
    dense: Method = "gemm" if a.metric in (EUCLIDEAN, COSINE, PEARSON) else "tiles"
    if a.metric not in _DENSE_CYCLES:  # a maximum, or a centred product, involves the empty words too
        return dense
    inverted_cycles = _SHARED_WORD_CYCLES * float(a.filled.astype(np.float64) @ b.filled)
    return "inverted" if inverted_cycles < _DENSE_CYCLES[a.metric] * len(a) * b.rows.size else dense


class Products:
    """Strips of `product(a[i], b[j])`, where an estimate is `a_base[i] + b_base[j] + scale * product`."""

    def __init__(self, a: Prepared, b: Prepared, method: Method | None = None) -> None:
        self._a, self._b, self.method = a, b, method or choose_method(a, b)
        metric, sparse = a.metric, self.method == "inverted"
        self.scale = {EUCLIDEAN: -2, COSINE: -1, PEARSON: -1}.get(metric, 1)
        self.a_base, self.b_base = a.size, b.size
        if self.method == "tiles" and metric in (MANHATTAN, NORMALIZED):  # |x - y| = x + y - 2 min(x, y)
            self.scale = -2
            self.a_base, self.b_base = (side.operand.sum(axis=1, dtype=np.float64) for side in (a, b))
        elif self.method == "tiles":
            self.a_base, self.b_base = np.zeros(len(a)), np.zeros(len(b))
        self._layout = (
            _postings(b.operand, b.filled) if sparse else _panels(b.operand) if self.method == "tiles" else ()
        )

    def strip(self, start: int, end: int, first_column: int, scratch: np.ndarray) -> np.ndarray:
        """Rows `start` to `end` against columns from `first_column`, a multiple of PANEL, in whole panels."""
        rows, columns = self._a.operand[start:end], len(self._b) - first_column
        out = scratch[: len(rows) * whole_panels(columns)].reshape(len(rows), -1)
        if self.method == "gemm":
            with np.errstate(all="ignore"):  # rows that overflow have infinite slack
                np.matmul(rows, self._b.operand[first_column:].T, out=out[:, :columns])
            out[:, columns:] = 0
            if self._a.metric == PEARSON:
                np.abs(out, out=out)
        elif self.method == "tiles":
            _tile_kernel(self._a.metric)(rows, self._layout[first_column // PANEL :], out)
        else:
            _inverted_kernel(self._a.metric)(rows, *self._layout, first_column, out)
        return out


def whole_panels(columns: int) -> int:
    return -(-columns // PANEL) * PANEL


def _panels(rows: np.ndarray) -> np.ndarray:
    """(panels, width, PANEL): for each attribute, its values in 64 consecutive rows."""
    panels = aligned(whole_panels(len(rows)) // PANEL, rows.shape[1], PANEL)
    panels[-1:] = 0
    for index, panel in enumerate(panels):
        block = rows[index * PANEL : (index + 1) * PANEL]
        panel[:, : len(block)] = block.T
    return panels


@inline
def _fold(metric: int, total: Any, x: Any, y: Any) -> Any:
    if metric == MANHATTAN or metric == NORMALIZED:  # noqa: SIM109 (a tuple would not fold away)
        return total + simd.minimum(x, y)
    if metric == CHEBYSHEV:
        return simd.maximum(simd.absolute(x - y), total)
    if metric == CANBERRA:
        return total + simd.absolute(x - y) / (simd.absolute(x) + _TINY + simd.absolute(y))
    ratio = (x - y) / (x + _TINY + y)
    return total + ratio * (ratio if metric == CLARK else x - y)


@inline
def _fold_row(metric: int, totals: Any, value: float, y: Any) -> Any:
    x = simd.splat(value)
    return (
        _fold(metric, totals[0], x, y[0]),
        _fold(metric, totals[1], x, y[1]),
        _fold(metric, totals[2], x, y[2]),
        _fold(metric, totals[3], x, y[3]),
    )


@inline
def _store_row(out: np.ndarray, at: int, totals: Any) -> None:
    for part in range(4):
        store(out, at + part * LANES, totals[part])


@cache
def _tile_kernel(metric: int) -> Callable[..., None]:
    """The metric is a constant in its kernel, so only its own arithmetic is compiled in."""

    def tiles(rows: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
        """4 rows by 64 columns stay in 16 registers while all attributes go past."""
        width, last, stride = rows.shape[1], len(rows) - 1, out.shape[1]
        for panel in range(len(panels)):
            for top in range(0, len(rows), 4):
                i, j, k, m = top, min(top + 1, last), min(top + 2, last), min(top + 3, last)
                zero = simd.splat(0)
                a = b = c = d = (zero, zero, zero, zero)
                for attribute in range(width):
                    at = (panel * width + attribute) * PANEL
                    y = (load(panels, at), load(panels, at + 16), load(panels, at + 32), load(panels, at + 48))
                    a = _fold_row(metric, a, rows[np.uint64(i), attribute], y)
                    b = _fold_row(metric, b, rows[np.uint64(j), attribute], y)
                    c = _fold_row(metric, c, rows[np.uint64(k), attribute], y)
                    d = _fold_row(metric, d, rows[np.uint64(m), attribute], y)
                for row, totals in ((i, a), (j, b), (k, c), (m, d)):
                    _store_row(out, row * stride + panel * PANEL, totals)

    return kernel(_named(tiles, metric))


def _named(function: Callable[..., None], metric: int) -> Callable[..., None]:
    """Numba files cached code under the function's name."""
    function.__qualname__ += f"_{metric}"
    return function


@kernel
def _postings(rows: np.ndarray, filled: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each word, the rows that use it and their values."""
    starts = np.zeros(len(filled) + 1, np.int64)
    starts[1:] = np.cumsum(filled)
    owners, values = np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.float32)
    ends = starts[:-1].copy()
    for row in range(len(rows)):
        for word in range(rows.shape[1]):
            if rows[row, word] != 0:
                owners[ends[word]], values[ends[word]] = row, rows[row, word]
                ends[word] += 1
    for word in range(len(filled)):  # values that float32 rounded to zero
        owners[ends[word] : starts[word + 1]], values[ends[word] : starts[word + 1]] = len(rows) - 1, 0
    return starts, owners, values


@cache
def _inverted_kernel(metric: int) -> Callable[..., None]:
    def shared_words(
        rows: np.ndarray, starts: np.ndarray, owners: np.ndarray, values: np.ndarray, first: int, out: np.ndarray
    ) -> None:
        """The bases count every word as if the other side lacked it; a shared word corrects that."""
        begins = starts[:-1].copy()
        for word in range(len(begins)):
            begins[word] += np.searchsorted(owners[starts[word] : starts[word + 1]], first)
        two, skipped = np.float32(2), np.uint64(first)
        for row in range(len(rows)):
            totals = out[row]
            totals[:] = 0
            for word in range(rows.shape[1]):
                x = rows[row, word]
                if x == 0:
                    continue
                for entry in range(np.uint64(begins[word]), np.uint64(starts[word + 1])):
                    y = values[entry]
                    if metric == MANHATTAN or metric == NORMALIZED:  # noqa: SIM109
                        correction = abs(x - y) - abs(x) - abs(y)
                    elif metric == CANBERRA:
                        correction = abs(x - y) / (abs(x) + abs(y)) - two
                    elif metric == CLARK:
                        correction = ((x - y) / (x + y)) ** 2 - two
                    elif metric == CHI2:
                        correction = -two * two * x * y / (x + y)
                    else:
                        correction = x * y
                    totals[np.uint64(owners[entry]) - skipped] += correction

    return kernel(_named(shared_words, metric))
