"""What every extractor returns."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Descriptors(NamedTuple):
    """An image's local descriptors, and where each lies.

    Attributes
    ----------
    rows : ndarray of float32, shape (n, width)
    points : ndarray of float32, shape (n, 2)
        x and y, as fractions of the image's width and height.
    """

    rows: np.ndarray
    points: np.ndarray

    @classmethod
    def none(cls, width: int = 0) -> "Descriptors":
        return cls(np.zeros((0, width), np.float32), np.zeros((0, 2), np.float32))

    @classmethod
    def joined(cls, parts: Sequence["Descriptors"]) -> "Descriptors":
        if not parts:
            return cls.none()
        return cls(np.concatenate([part.rows for part in parts]), np.concatenate([part.points for part in parts]))

    def take(self, indices: np.ndarray | slice) -> "Descriptors":
        return Descriptors(self.rows[indices], self.points[indices])


class LazyDescriptors(Protocol):
    """Descriptors whose rows may be computed only when they are asked for."""

    @property
    def rows(self) -> np.ndarray: ...

    @property
    def points(self) -> np.ndarray: ...

    def take(self, indices: np.ndarray) -> Descriptors: ...
