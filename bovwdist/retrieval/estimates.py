"""Fast estimates of all distances between two blocks. The emptier the vectors, the more of them a kernel skips."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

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
from bovwdist.simd import aligned, inline, kernel, simd, specialised
from bovwdist.simd.simd import LANES, load, store
from bovwdist.simd.target import CPU_FEATURES

Method = Literal["gemm", "tiles", "used-words", "inverted"]
PANEL = 4 * LANES  # columns whose values of one attribute lie side by side
_TINY = 1e-30  # makes 0 / 0 add nothing
# Measured cycles on AVX2: for a pair of values in the dense kernel, and for a used word against one column.
_CYCLES = {EUCLIDEAN: (0.075, 0.14), COSINE: (0.075, 0.14), MANHATTAN: (0.16, 0.16), NORMALIZED: (0.16, 0.16)}
_CYCLES |= {CANBERRA: (0.7, 0.95), CLARK: (0.6, 0.95), CHI2: (0.55, 0.5)}
_SHARED_WORD_CYCLES = 3.5  # in the inverted index


def methods_for(metric: int) -> list[Method]:
    """Return the methods that can estimate a metric, with the dense one first.

    A maximum, or a centred product, involves the empty words too, and has no other.
    """
    dense: Method = "gemm" if metric in (EUCLIDEAN, COSINE, PEARSON) else "tiles"
    return [dense, "used-words", "inverted"] if metric in _CYCLES else [dense]


def choose_method(a: Prepared, b: Prepared) -> Method:
    dense, *sparse = methods_for(a.metric)
    if not sparse:
        return dense
    every_word, used_word = (cycles / (1.8 if "avx512f" in CPU_FEATURES else 1) for cycles in _CYCLES[a.metric])
    costs: dict[Method, float] = {
        dense: every_word * len(a) * b.rows.size,
        "used-words": used_word * float(a.filled.sum()) * len(b),
        "inverted": _SHARED_WORD_CYCLES * float(a.filled.astype(np.float64) @ b.filled),
    }
    return min(costs, key=costs.__getitem__)


class Products:
    """Strips of `product(a[i], b[j])`, where an estimate is `a_base[i] + b_base[j] + scale * product`."""

    def __init__(self, a: Prepared, b: Prepared, method: Method | None = None) -> None:
        self._a, self._b, self.method = a, b, method or choose_method(a, b)
        metric = a.metric
        self.scale = {EUCLIDEAN: -2, COSINE: -1, PEARSON: -1}.get(metric, 1)
        self.a_base, self.b_base = a.size, b.size
        if self.method == "tiles" and metric in (MANHATTAN, NORMALIZED):  # |x - y| = x + y - 2 min(x, y)
            self.scale = -2
            self.a_base, self.b_base = (rows.operand.sum(axis=1, dtype=np.float64) for rows in (a, b))
        elif self.method == "tiles":
            self.a_base, self.b_base = np.zeros(len(a)), np.zeros(len(b))
        self._panels = _panels(b.operand) if self.method in ("tiles", "used-words") else np.zeros(0)
        self._postings = _postings(b.operand, b.filled) if self.method == "inverted" else ()

    def strip(self, start: int, end: int, first_column: int, scratch: np.ndarray) -> np.ndarray:
        """Rows `start` to `end` against columns from `first_column`, a multiple of PANEL, in whole panels."""
        rows = self._a.operand[start:end]
        columns = len(self._b) - first_column
        out = scratch[: len(rows) * whole_panels(columns)].reshape(len(rows), -1)
        if self.method == "gemm":
            with np.errstate(all="ignore"):  # rows that overflow have infinite slack
                np.matmul(rows, self._b.operand[first_column:].T, out=out[:, :columns])
            out[:, columns:] = 0
            if self._a.metric == PEARSON:
                np.abs(out, out=out)
        elif self.method == "tiles":
            _tile_kernel(self._a.metric)(rows, self._panels[first_column // PANEL :], out)
        elif self.method == "used-words":
            _used_words_kernel(self._a.metric)(*_used_words(rows), self._panels[first_column // PANEL :], out)
        else:
            _inverted_kernel(self._a.metric)(rows, *self._postings, first_column, out)
        return out


def whole_panels(columns: int) -> int:
    return -(-columns // PANEL) * PANEL


def _panels(rows: np.ndarray) -> np.ndarray:
    """Transpose rows into (panels, width, PANEL), so that an attribute's values in 64 consecutive rows are adjacent."""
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


@specialised
def _tile_kernel(metric: int) -> Callable[..., None]:
    def tiles(rows: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
        """Compute the sums densely. A tile of 4 rows by 16 columns stays in registers while all attributes go past."""
        width, last, stride = rows.shape[1], len(rows) - 1, out.shape[1]
        for column in range(0, len(panels) * PANEL, LANES):
            first = column // PANEL * width * PANEL + column % PANEL
            for top in range(0, len(rows), 4):
                i, j, k, m = top, min(top + 1, last), min(top + 2, last), min(top + 3, last)
                a = b = c = d = simd.splat(0)
                for attribute in range(width):
                    y = load(panels, first + attribute * PANEL)
                    a = _fold(metric, a, simd.splat(rows[np.uint64(i), attribute]), y)
                    b = _fold(metric, b, simd.splat(rows[np.uint64(j), attribute]), y)
                    c = _fold(metric, c, simd.splat(rows[np.uint64(k), attribute]), y)
                    d = _fold(metric, d, simd.splat(rows[np.uint64(m), attribute]), y)
                for row, totals in ((i, a), (j, b), (k, c), (m, d)):
                    store(out, row * stride + column, totals)

    return tiles


@kernel
def _used_words(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows in sparse form: where each row's entries start, each entry's place in a panel, and its value."""
    starts = np.zeros(len(rows) + 1, np.int64)
    places, values, count = np.empty(rows.size + 1, np.int32), np.empty(rows.size + 1, np.float32), 0
    for row in range(len(rows)):
        for word in range(rows.shape[1]):
            places[np.uint64(count)], values[np.uint64(count)] = word * PANEL, rows[row, word]
            count += rows[row, word] != 0
        starts[row + 1] = count
    return starts, places, values


@inline
def _correct(metric: int, total: Any, x: Any, y: Any) -> Any:
    """Correct a sum for a word that both sides have.

    The bases count every word as if the other side lacked it. The correction is 0 where `y` is 0.
    """
    if metric == MANHATTAN or metric == NORMALIZED:  # noqa: SIM109
        return total + (simd.absolute(x - y) - simd.absolute(x) - simd.absolute(y))
    if metric == CHI2:
        return total - 4 * x * y / (x + y)
    if metric == CANBERRA or metric == CLARK:  # noqa: SIM109
        ratio = simd.absolute(x - y) / (simd.absolute(x) + simd.absolute(y))
        return total + simd.where_less(0, simd.absolute(y), (ratio * ratio if metric == CLARK else ratio) - 2, 0)
    return total + x * y


@specialised
def _used_words_kernel(metric: int) -> Callable[..., None]:
    def used_words(
        starts: np.ndarray, places: np.ndarray, values: np.ndarray, panels: np.ndarray, out: np.ndarray
    ) -> None:
        """Compute the sums from each row's used words, against 64 columns at a time whether those are empty or not."""
        for panel in range(len(panels)):
            for row in range(len(out)):
                a = b = c = d = simd.splat(0)
                for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                    at, x = panel * panels.shape[1] * PANEL + places[entry], simd.splat(values[entry])
                    a = _correct(metric, a, x, load(panels, at))
                    b = _correct(metric, b, x, load(panels, at + 16))
                    c = _correct(metric, c, x, load(panels, at + 32))
                    d = _correct(metric, d, x, load(panels, at + 48))
                for part, totals in enumerate((a, b, c, d)):
                    store(out, row * out.shape[1] + panel * PANEL + part * LANES, totals)

    return used_words


@kernel
def _postings(rows: np.ndarray, filled: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Invert the rows: return where each word's entries start, the rows that use the word, and their values."""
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


@specialised
def _inverted_kernel(metric: int) -> Callable[..., None]:
    def shared_words(
        rows: np.ndarray, starts: np.ndarray, owners: np.ndarray, values: np.ndarray, first: int, out: np.ndarray
    ) -> None:
        """Add up `_correct` over only those words that both sides use."""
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

    return shared_words
