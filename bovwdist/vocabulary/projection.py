"""PCA and whitening from summed moments, and the descriptor's position as two more coordinates.

It may also fold, for a vocabulary that is closed under mirroring. The principal axes of descriptors and their mirror
images are each even or odd, so a mirror only changes the signs of some coordinates. Each descriptor is then replaced by
whichever of the two has its first odd coordinate positive. So K words do the work of K mirrored pairs, and an image
gets the vector of its mirror image, at the cost and the length of K plain words.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bovwdist.errors import InputError
from bovwdist.features.descriptors import Descriptors
from bovwdist.normalization import unit_rows
from bovwdist.simd import aligned, kernel, padded
from bovwdist.simd.product import BLOCK, Affine, Quantized, multiply
from bovwdist.simd.simd import LANES, load, store

_WHITENING_FLOOR = 0.01  # of the largest eigenvalue, so that noise is not blown up


@dataclass(frozen=True)
class Moments:
    count: int
    total: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Moments":
        rows = rows.astype(np.float64)
        return cls(len(rows), rows.sum(axis=0), rows.T @ rows)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.count + other.count, self.total + other.total, self.products + other.products)

    def permuted(self, order: np.ndarray) -> "Moments":
        return Moments(self.count, self.total[order], self.products[np.ix_(order, order)])

    @property
    def mean(self) -> np.ndarray:
        return self.total / self.count

    @property
    def covariance(self) -> np.ndarray:
        return self.products / self.count - np.outer(self.mean, self.mean)


@dataclass(frozen=True)
class Projection:
    mean: np.ndarray  # (input width,)
    axes: np.ndarray  # (input width, output width); no columns means no PCA
    unit_length: bool = False
    xy_scale: float = 0
    parities: np.ndarray | None = None  # if it folds: 1 for each axis that a mirror keeps, and -1 for the others

    @classmethod
    def fit(
        cls, moments: Moments, dimensions: int, whiten: bool, xy: float, mirror_order: np.ndarray | None = None
    ) -> "Projection":
        """Keep up to `dimensions` axes; 0 keeps the descriptor as it is, unless it is to be whitened or folded.

        With `xy` = 1, x and y each spread as widely as the descriptor's largest component. With a `mirror_order`, as
        an extractor has one, it folds.
        """
        if mirror_order is None:
            variances, axes = np.linalg.eigh(moments.covariance)
        else:
            mirror_order = _checked_order(mirror_order, len(moments.total))
            moments += moments.permuted(mirror_order)
            variances, axes = _even_and_odd_axes(moments.covariance, mirror_order)
        needs_axes = whiten or mirror_order is not None
        kept = dimensions or (len(axes) if needs_axes else 0)
        variances = np.maximum(variances[::-1], 1e-20)  # the largest first
        axes = axes[:, ::-1][:, :kept]
        largest_entries = axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]
        axes = axes * np.sign(largest_entries)  # LAPACK's sign is arbitrary
        parities = None if mirror_order is None else np.rint(np.vecdot(axes.T, axes[mirror_order].T)).astype(np.int8)

        spread = np.sqrt(variances[0])  # of the first coordinate, once it is projected
        if whiten:
            scales = 1 / np.sqrt(variances[:kept] + _WHITENING_FLOOR * variances[0])
            axes = axes * scales
            typical_length = np.sqrt(variances[:kept] @ scales**2)
            spread = spread * scales[0] / typical_length
        xy_scale = float(xy * spread * np.sqrt(12))  # a uniform position has variance 1/12
        return cls(moments.mean.astype(np.float32), axes.astype(np.float32), whiten, xy_scale, parities)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"mean": self.mean, "axes": self.axes}
        return arrays if self.parities is None else arrays | {"parities": self.parities}

    def info(self) -> dict[str, Any]:
        """Return the parts of the projection's saved form that are not arrays."""
        return {"unit_length": self.unit_length, "xy_scale": self.xy_scale, "width": self.width}

    @classmethod
    def from_saved(cls, arrays: Mapping[str, np.ndarray], info: Mapping[str, Any]) -> "Projection":
        return cls(arrays["mean"], arrays["axes"], info["unit_length"], info["xy_scale"], arrays.get("parities"))

    @property
    def width(self) -> int:
        return (self.axes.shape[1] or len(self.mean)) + (2 if self.xy_scale else 0)

    @cached_property
    def _affine(self) -> Affine:
        """The projection as an affine map, with columns of zeros for the position."""
        axes = np.pad(self.axes, [(0, 0), (0, self.width - self.axes.shape[1])])
        return Affine.of(self.mean, axes.T, np.zeros(self.width))

    @cached_property
    def _mirror_signs(self) -> np.ndarray:
        """What a mirror multiplies each coordinate by, x and y included."""
        assert self.parities is not None
        return padded(np.append(self.parities, [-1, 1] if self.xy_scale else []), fill=1)

    def apply(self, descriptors: Descriptors) -> np.ndarray:
        """Project descriptors for a vocabulary. The rows have `width` columns, then zeros up to whole SIMD vectors."""
        rows = np.ascontiguousarray(descriptors.rows, np.float32)
        if self.axes.size:
            rows = padded(rows) if rows.shape[1] % LANES else rows
            projected = aligned(len(rows), len(self._affine.steps))
            multiply(rows, self._affine, Quantized.empty(BLOCK, rows.shape[1]), projected)
            if self.unit_length:
                unit_rows(projected)
        else:
            projected = padded(np.pad(rows, [(0, 0), (0, 2)]) if self.xy_scale else rows)
        if self.xy_scale:
            projected[:, self.width - 2 : self.width] = (descriptors.points - np.float32(0.5)) * self.xy_scale
        if self.parities is not None:
            _fold(projected, self._mirror_signs, int(self._mirror_signs.argmin()))
        return projected


def _checked_order(mirror_order: np.ndarray, width: int) -> np.ndarray:
    order, columns = np.asarray(mirror_order), np.arange(width)
    is_permutation = order.dtype.kind in "iu" and order.ndim == 1 and np.array_equal(np.sort(order), columns)
    if not is_permutation or not np.array_equal(order[order], columns):
        raise InputError(f"mirror_order must list the descriptors' {width} columns, so that mirroring twice undoes it")
    return order


def _even_and_odd_axes(covariance: np.ndarray, mirror_order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return variances and axes as `eigh` does, with each axis even or odd.

    `eigh` alone would mix the two kinds wherever their variances are equal.
    """
    parities, basis = np.linalg.eigh(np.eye(len(covariance))[mirror_order])
    variances, axes = np.empty(len(covariance)), np.empty_like(covariance)
    for is_of_parity in (parities > 0, parities < 0):
        subspace = basis[:, is_of_parity]
        variances[is_of_parity], rotation = np.linalg.eigh(subspace.T @ covariance @ subspace)
        axes[:, is_of_parity] = subspace @ rotation
    ascending = np.argsort(variances, kind="stable")
    return variances[ascending], axes[:, ascending]


@kernel
def _fold(rows: np.ndarray, signs: np.ndarray, first_odd: int) -> None:
    """Mirror the rows whose first odd coordinate is negative. Half are, so a branch would often be mispredicted."""
    width = rows.shape[1]
    for row in range(len(rows)):
        is_mirrored = np.float32(rows[row, first_odd] < 0)
        for column in range(0, width, LANES):
            factors = 1 + is_mirrored * (load(signs, column) - 1)
            store(rows, row * width + column, load(rows, row * width + column) * factors)
