"""The nine metrics, exactly, and rows prepared for estimating them quickly.

An estimate of d(x, y), or of its square for `euclidean`, is `base[x] + base[y] + scale * product(x, y)`,
and it is off by at most `slack[x] + slack[y]`. Estimates only decide which pairs are worth the exact formula,
so no result depends on the kernel, the tile or the worker that met a pair.
"""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from bovwdist.errors import InputError
from bovwdist.simd import kernel, strict_kernel

Metric = Literal["euclidean", "manhattan", "chebyshev", "cosine", "pearson", "canberra", "normalized", "clark", "chi2"]
HISTOGRAM_METRICS = ("normalized", "clark", "chi2")
METRICS: tuple[str, ...] = get_args(Metric)
EUCLIDEAN, MANHATTAN, CHEBYSHEV, COSINE, PEARSON, CANBERRA, NORMALIZED, CLARK, CHI2 = range(9)
_EPSILON = 2.0**-23
_LARGEST_VALUE = 1e30
_TAME = (1e-15, 1e15)  # outside this range float32 products under- or overflow


@dataclass(frozen=True)
class Prepared:
    metric: int
    rows: np.ndarray  # as given: float32, or float64 where that holds more
    weights: np.ndarray  # per column, for `normalized`
    shift: np.ndarray  # per row: `cosine` and `pearson` see (row - shift) * gain
    gain: np.ndarray
    operand: np.ndarray  # float32, what the products are taken of
    size: np.ndarray  # per row: its distance from the zero vector, on the estimate's scale
    slack: np.ndarray
    filled: np.ndarray  # per column, how many rows are not zero there

    def __len__(self) -> int:
        return len(self.rows)


def as_rows(vectors: object, name: str = "X") -> np.ndarray:
    rows = np.asarray(vectors.toarray() if hasattr(vectors, "toarray") else vectors)
    if rows.ndim != 2 or not rows.shape[1] or rows.dtype.kind not in "buif":
        raise InputError(
            f"{name} must be a matrix of numbers, one row a vector, not {rows.dtype} of shape {rows.shape}"
        )
    with np.errstate(over="ignore"):
        single = np.ascontiguousarray(rows, np.float32)
    return single if single is rows or np.array_equal(single, rows) else np.ascontiguousarray(rows, np.float64)


def column_weights(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the weights of the metric `normalized`: 1 / (max + min) of each attribute, or 0 where that sum is 0."""
    total = low.astype(np.float64) + high
    return np.divide(1, total, out=np.zeros_like(total), where=total > 0)


def require_metric(metric: str) -> None:
    if metric not in METRICS:
        raise InputError(f"there is no metric {metric!r}; the metrics are {', '.join(METRICS)}")


def prepare(rows: np.ndarray, metric: str, weights: np.ndarray | None = None) -> Prepared:
    require_metric(metric)
    code, width = METRICS.index(metric), rows.shape[1]
    (total, magnitude, energy, count, tiny), filled = _survey(rows)
    low, high = rows.min(axis=1).astype(np.float64), rows.max(axis=1).astype(np.float64)
    peak = np.maximum(-low, high)
    if not (np.isfinite(total).all() and (peak <= _LARGEST_VALUE).all()):
        raise InputError(f"the vectors hold NaN, infinity or values beyond {_LARGEST_VALUE:g}")
    if metric in HISTOGRAM_METRICS and (low < 0).any():
        raise InputError(
            f"the metric {metric} is for histograms, and these vectors are signed; try cosine or manhattan"
        )

    weights = np.ones(width) if weights is None else weights
    shift: np.ndarray = np.zeros(len(rows))
    gain: np.ndarray = np.ones(len(rows))
    operand = rows.astype(np.float32, copy=False)
    tame = (tiny == 0) & (peak <= _TAME[1])
    if code in (COSINE, PEARSON):
        shift = np.where(low == high, low, total / width) if code == PEARSON else shift
        gain, operand = _standardise(rows, shift)
        size: Any = np.full(len(rows), 0.5)
        tame[:] = True
    elif code == NORMALIZED:
        operand = (rows * weights).astype(np.float32)
        size = operand.sum(axis=1, dtype=np.float64)
    else:
        size = {EUCLIDEAN: energy, CANBERRA: count, CLARK: count, CHEBYSHEV: peak}.get(code, magnitude)
    if code == CHEBYSHEV:  # one rounded subtraction, which is the exact result
        slack = size * (0 if rows.dtype == np.float32 else 2 * _EPSILON)
    else:
        slack = size * _EPSILON * (2 * width + 32) + 1e-25
    return Prepared(code, rows, weights, shift, gain, operand, size, np.where(tame, slack, np.inf), filled)


@kernel
def _survey(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Measure the rows in one pass.

    Each row gets its sum, L1 norm, squared L2 norm, non-zeros and tiny non-zeros. Each column gets its non-zeros.
    """
    found, filled = np.empty((5, len(rows))), np.zeros(rows.shape[1], np.int32)
    for index in range(len(rows)):
        row = rows[index]
        total = magnitude = energy = 0.0
        count = tiny = 0
        for column in range(len(row)):
            value = np.float64(row[column])
            total += value
            magnitude += abs(value)
            energy += value * value
            filled[column] += value != 0
            count += value != 0
            tiny += (value != 0) & (abs(value) < _TAME[0])
        found[:, index] = (total, magnitude, energy, np.float64(count), np.float64(tiny))
    return found, filled


@kernel
def _standardise(rows: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gain, operand = np.zeros(len(rows)), np.empty(rows.shape, np.float32)
    for index in range(len(rows)):
        row, offset, energy = rows[index], shift[index], 0.0
        for column in range(len(row)):
            energy += (row[column] - offset) ** 2
        scale = gain[index] = 1 / np.sqrt(energy) if energy > 0 else 0.0
        for column in range(len(row)):
            operand[index, column] = (row[column] - offset) * scale
    return gain, operand


def exact(a: Prepared, b: Prepared, a_rows: np.ndarray, b_rows: np.ndarray) -> np.ndarray:
    """Return the distances of the given pairs, summed in float64 and rounded once, so that equal distances tie."""
    return _exact(a.metric, a.rows, a.shift, a.gain, b.rows, b.shift, b.gain, a.weights, a_rows, b_rows)


@strict_kernel
def _exact(
    metric: int,
    a: np.ndarray,
    a_shift: np.ndarray,
    a_gain: np.ndarray,
    b: np.ndarray,
    b_shift: np.ndarray,
    b_gain: np.ndarray,
    weights: np.ndarray,
    a_rows: np.ndarray,
    b_rows: np.ndarray,
) -> np.ndarray:
    distances = np.empty(len(a_rows), np.float32)
    for pair in range(len(a_rows)):
        i, j = a_rows[pair], b_rows[pair]
        x, y, total = a[i], b[j], 0.0
        if metric == EUCLIDEAN:
            for d in range(len(x)):
                total += (np.float64(x[d]) - y[d]) ** 2
            total = np.sqrt(total)
        elif metric in (MANHATTAN, NORMALIZED):
            for d in range(len(x)):
                total += abs(np.float64(x[d]) - y[d]) * weights[d]
        elif metric == CHEBYSHEV:
            for d in range(len(x)):
                total = max(total, abs(np.float64(x[d]) - y[d]))
        elif metric in (COSINE, PEARSON):
            # For unit u and v, 1 - u.v is |u - v|**2 / 2, which does not cancel.
            x_shift, x_gain, y_shift, y_gain, opposite = a_shift[i], a_gain[i], b_shift[j], b_gain[j], 0.0
            for d in range(len(x)):
                u, v = (x[d] - x_shift) * x_gain, (y[d] - y_shift) * y_gain
                total += (u - v) ** 2
                opposite += (u + v) ** 2
            total = (min(total, opposite) if metric == PEARSON else total) / 2
            total = 1.0 if x_gain == 0 or y_gain == 0 else 0.0 if total < 1e-26 else total
        else:
            for d in range(len(x)):
                gap = abs(np.float64(x[d]) - y[d])
                ratio = gap / max(abs(np.float64(x[d])) + abs(y[d]), 1e-300)
                total += ratio * (1.0 if metric == CANBERRA else ratio if metric == CLARK else gap)
        distances[pair] = total
    return distances
