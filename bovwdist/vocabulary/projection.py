"""PCA and whitening from summed moments, and the descriptor's position as two more coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bovwdist.features.descriptors import Descriptors
from bovwdist.normalization import unit_rows
from bovwdist.simd import aligned, padded
from bovwdist.simd.product import BLOCK, Affine, Quantized, multiply
from bovwdist.simd.simd import LANES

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


@dataclass(frozen=True)
class Projection:
    mean: np.ndarray  # (input width,)
    axes: np.ndarray  # (input width, output width); no columns means no PCA
    unit_length: bool = False
    xy_scale: float = 0

    @classmethod
    def fit(cls, moments: Moments, dimensions: int, whiten: bool, xy: float) -> "Projection":
        """Keep up to `dimensions` axes; 0 keeps the descriptor as it is, unless it is to be whitened.

        With `xy` = 1, x and y each spread as widely as the descriptor's largest component.
        """
        mean = moments.total / moments.count
        variances, axes = np.linalg.eigh(moments.products / moments.count - np.outer(mean, mean))
        kept = dimensions or (len(mean) if whiten else 0)
        variances = np.maximum(variances[::-1], 1e-20)  # the largest first
        axes = axes[:, ::-1][:, :kept]
        largest_entries = axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]
        axes = axes * np.sign(largest_entries)  # LAPACK's sign is arbitrary

        spread = np.sqrt(variances[0])  # of the first coordinate, once it is projected
        if whiten:
            scales = 1 / np.sqrt(variances[:kept] + _WHITENING_FLOOR * variances[0])
            axes = axes * scales
            typical_length = np.sqrt(variances[:kept] @ scales**2)
            spread = spread * scales[0] / typical_length
        xy_scale = float(xy * spread * np.sqrt(12))  # a uniform position has variance 1/12
        return cls(mean.astype(np.float32), axes.astype(np.float32), whiten, xy_scale)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"mean": self.mean, "axes": self.axes}

    def info(self) -> dict[str, Any]:
        """The rest of its saved form."""
        return {"unit_length": self.unit_length, "xy_scale": self.xy_scale, "width": self.width}

    @classmethod
    def from_saved(cls, arrays: Mapping[str, np.ndarray], info: Mapping[str, Any]) -> "Projection":
        return cls(arrays["mean"], arrays["axes"], info["unit_length"], info["xy_scale"])

    @property
    def width(self) -> int:
        return (self.axes.shape[1] or len(self.mean)) + (2 if self.xy_scale else 0)

    @cached_property
    def _affine(self) -> Affine:
        """With columns of zeros for the position."""
        axes = np.pad(self.axes, [(0, 0), (0, self.width - self.axes.shape[1])])
        return Affine.of(self.mean, axes.T, np.zeros(self.width))

    def apply(self, descriptors: Descriptors) -> np.ndarray:
        """`width` columns, then zeros up to whole SIMD vectors: the form that vocabularies work on."""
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
        return projected
