"""SVM kernels. Each is 1 between a vector and itself, and acts on magnitudes, with the sign restored."""

import numpy as np

from bovwdist.classify.descent import GRAM_UNIT
from bovwdist.classify.svm import fixed_point, floating_point
from bovwdist.normalization import signed_root, unit_rows
from bovwdist.retrieval.neighbours import pairwise_distances
from bovwdist.simd.product import dot_products

EXPLICIT = ("linear", "hellinger", "chi2")  # have a feature map, so a model is one weight vector per class
RADIAL = ("rbf", "cauchy")  # functions of the linear kernel
_SLAB = 4096  # columns mapped at once

# Vedaldi and Zisserman's homogeneous kernel map. 2xy / (x + y) is sqrt(xy) sech(w / 2) with w = log(x / y);
# the map keeps the first two terms of that function's Fourier series.
_PERIOD = 7.92
_FREQUENCY = 2 * np.pi / _PERIOD
_GRID = (np.arange(4096) + 0.5) / 4096 * _PERIOD - _PERIOD / 2
_TERMS = np.array([np.mean(1 / np.cosh(_GRID / 2)), 2 * np.mean(np.cos(_FREQUENCY * _GRID) / np.cosh(_GRID / 2))])
_AMPLITUDES = np.sqrt(_TERMS / _TERMS.sum()).astype(np.float32)


def base_kernel(kernel: str) -> str:
    """Return the kernel whose Gram matrix is stored."""
    return "linear" if kernel in RADIAL else kernel


def normalise(rows: np.ndarray, kernel: str) -> np.ndarray:
    """Normalise rows in place.

    The linear kernel takes unit L2 length. The others take unit L1, which their maps turn into unit L2.
    """
    if base_kernel(kernel) == "linear":
        return unit_rows(rows)
    for row in rows:
        row /= np.abs(row).sum() or 1
    return rows


def _mapped(rows: np.ndarray, kernel: str) -> np.ndarray:
    if kernel == "linear":
        return rows
    root = signed_root(rows)
    if kernel == "hellinger":
        return root
    phase = np.float32(_FREQUENCY) * np.log(np.maximum(np.abs(rows), np.float32(1e-30)))
    mapped = np.empty((len(rows), 3, rows.shape[1]), np.float32)
    np.multiply(root, _AMPLITUDES[0], out=mapped[:, 0])
    root *= _AMPLITUDES[1]
    np.multiply(root, np.cos(phase), out=mapped[:, 1])
    np.multiply(root, np.sin(phase), out=mapped[:, 2])
    return mapped.reshape(len(rows), -1)


def mapped_width(width: int, kernel: str) -> int:
    return width * (3 if kernel == "chi2" else 1)


def feature_map(rows: np.ndarray, kernel: str) -> np.ndarray:
    """Unit vectors whose dot products are an EXPLICIT kernel. `rows` is overwritten."""
    return _mapped(normalise(rows, kernel), kernel)


def gram(a: np.ndarray, b: np.ndarray, kernel: str) -> np.ndarray:
    """Return a base kernel between normalised rows. Passing one array twice halves the work."""
    if kernel == "intersection":  # between unit-L1 vectors, sum min(x, y) = 1 - |x - y| / 2
        return 1 - pairwise_distances(a, b, "manhattan") / 2
    if kernel == "linear":
        return dot_products(a, b)
    products = np.zeros((len(a), len(b)), np.float32)
    for start in range(0, a.shape[1], _SLAB):
        left = _mapped(a[:, start : start + _SLAB], kernel)
        products += dot_products(left, left if b is a else _mapped(b[:, start : start + _SLAB], kernel))
    return products


def mean_squared_distance(linear_gram: np.ndarray) -> float:
    """Return the mean squared distance between unit vectors, from their Gram matrix in fixed point."""
    return max(2 - 2 * float(linear_gram.mean(dtype=np.float64)) / GRAM_UNIT, 1e-6)


def finish(base: np.ndarray, kernel: str, sigma_squared: float) -> np.ndarray:
    """Turn the base kernel into exp(-d**2 / sigma**2) or 1 / (1 + d**2 / sigma**2). Both are in fixed point."""
    if kernel not in RADIAL:
        return base
    every_value = floating_point(np.arange(1 << 16, dtype=np.uint16).view(np.int16))
    scaled_distances = (1 - every_value) * np.float32(2 / sigma_squared)
    table = fixed_point(np.exp(-scaled_distances) if kernel == "rbf" else 1 / (1 + scaled_distances))
    return table[base.view(np.uint16)]
