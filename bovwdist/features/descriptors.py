"""What every extractor returns, and the contract that it keeps."""

from typing import NamedTuple, Protocol

import numpy as np


class Descriptors(NamedTuple):
    rows: np.ndarray  # (n, width) float32
    points: np.ndarray  # (n, 2) float32: x and y as fractions of the image's width and height

    @classmethod
    def none(cls, width: int = 0) -> "Descriptors":
        return cls(np.zeros((0, width), np.float32), np.zeros((0, 2), np.float32))

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes

    def take(self, indices: np.ndarray | slice) -> "Descriptors":
        return Descriptors(self.rows[indices], self.points[indices])


class Extractor(Protocol):
    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From an upright 8-bit image, (height, width, 3) in RGB order, to `rows` and `points` as above."""
