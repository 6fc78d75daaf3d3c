"""JPEG's quantisation, as evidence of which of two images was made from the other.

JPEG rounds each cosine coefficient of a block to a multiple of a step. So the image that a JPEG was made from differs
from it by up to half a step, spread evenly. An image that was made from the JPEG differs by much less, since it has
inherited the rounding; and one that shares only an ancestor with it often differs by more.
"""

from typing import NamedTuple

import numpy as np

BLOCK = 8
_COSINES = np.cos(np.pi * np.arange(BLOCK)[:, None] * (np.arange(BLOCK) + 0.5) / BLOCK) / 2
_COSINES[0] /= np.sqrt(2)
_TRANSFORM = np.kron(_COSINES, _COSINES).astype(np.float32)
# This is the standard's example table for brightness, which libjpeg scales by its quality.
STANDARD_STEPS = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ],
    np.float32,
).ravel()
LOW_FREQUENCIES = [1, 2, 8, 9, 10, 16, 17]
_PIXEL_ROUNDING = 0.8  # moves a coefficient by up to about this much
_SAMPLED_BLOCKS = 400
_FEWEST_COEFFICIENTS = 40
_ON_LATTICE = 0.65  # is the mean cosine of the coefficients' phases, where they are multiples of a step


class Rounding(NamedTuple):
    """How the differences between a JPEG's coefficients and another image's compare with the JPEG's steps.

    Attributes
    ----------
    beyond : float
        The share that exceeds half a step.
    beyond_both : float
        The share that exceeds half a step of each file. It is 0 if both were made from one image.
    trace : float
        The mean cosine of the differences, as phases of a step. It is 0 if the JPEG was made from the other image,
        however much noise came between, and above 0 if the other image has inherited the JPEG's rounding.
    error : float
        The standard error of `trace`.
    """

    beyond: float = 1.0
    beyond_both: float = 1.0
    trace: float = 0.0
    error: float = 1.0

    @property
    def is_even(self) -> bool:
        """Whether the differences are spread evenly over a step, as far as can be told."""
        return abs(self.trace) < 0.04 + 2 * self.error

    @property
    def is_inherited(self) -> bool:
        """Whether the other image carries this rounding. If it does and differs little, the trace is strong."""
        return self.trace > max(0.05 + 3 * self.error, 0.3 - 3 * self.beyond)


def steps_at(quality: int) -> np.ndarray:
    """Return the 64 steps that libjpeg uses at this quality."""
    scale = 5000 // quality if quality < 50 else 200 - 2 * quality
    return np.clip((STANDARD_STEPS * scale + 50) // 100, 1, 255)


_LOW_STEPS = np.array([steps_at(quality)[LOW_FREQUENCIES] for quality in range(1, 81)])


def blocks_of(plane: np.ndarray, numbers: np.ndarray | None = None) -> np.ndarray:
    """Cut a plane whose sides are multiples of 8 into rows of 64 values: all its blocks, or those of these numbers."""
    blocks = plane.reshape(len(plane) // BLOCK, BLOCK, -1, BLOCK).swapaxes(1, 2)
    return (blocks if numbers is None else blocks[np.divmod(numbers, blocks.shape[1])]).reshape(-1, BLOCK**2)


def coefficients_of(blocks: np.ndarray) -> np.ndarray:
    return blocks @ _TRANSFORM.T


def beyond_rounding(difference: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return what is left of a plane of differences once each coefficient has been forgiven half a step."""
    coefficients = coefficients_of(blocks_of(difference))
    coefficients -= np.clip(coefficients, -steps / 2, steps / 2)
    blocks = (coefficients @ _TRANSFORM).reshape(len(difference) // BLOCK, -1, BLOCK, BLOCK)
    return blocks.swapaxes(1, 2).reshape(difference.shape)


def is_telling(coefficients: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return a mask of the coefficients that a JPEG has not rounded to zero, since the others say little."""
    return (np.abs(coefficients) > np.maximum(steps / 2, 2)) | (np.arange(BLOCK**2) == 0)


def rounding_of(coefficients: np.ndarray, others: np.ndarray, steps: np.ndarray, other_steps: np.ndarray) -> Rounding:
    """Compare the coefficients of a file that has these steps with another's."""
    blocks, columns = np.nonzero(is_telling(coefficients, steps))
    if not len(blocks):
        return Rounding()
    steps, others = steps[columns], others[blocks, columns]
    differences = np.abs(coefficients[blocks, columns] - others)
    excess = differences - steps / 2 - _PIXEL_ROUNDING
    # Where the other has nothing, the difference is the coefficient itself, and so a multiple of the step.
    phases = (2 * np.pi * differences / steps)[(steps > 1) & (np.abs(others) > np.maximum(steps / 2, 2))]
    return Rounding(
        beyond=float(np.mean(excess > 0)),
        beyond_both=float(np.mean(excess > other_steps[columns] / 2)),
        trace=float(np.cos(phases).sum() / max(len(phases), 1)),
        error=float(np.sqrt(0.5 / max(len(phases), 0.5))),
    )


def steps_at_scale(steps: np.ndarray, zoom: float) -> np.ndarray:
    """Return the steps that would do about as much harm to an image that has been resized by this factor."""
    frequencies = np.minimum(np.rint(np.arange(BLOCK) * zoom), BLOCK - 1).astype(int)
    return zoom * steps.reshape(BLOCK, BLOCK)[np.ix_(frequencies, frequencies)].ravel()


def earlier_steps(plane: np.ndarray) -> np.ndarray | None:
    """Return the steps of a coarse JPEG that a plane still shows, though it has been saved again since."""
    count = plane.size // BLOCK**2
    low = coefficients_of(blocks_of(plane, np.arange(0, count, count // _SAMPLED_BLOCKS * 2 + 1)))[:, LOW_FREQUENCIES]
    rows, columns = np.nonzero(np.abs(low) > 2)
    multiples = low[rows, columns] / _LOW_STEPS[:, columns]
    is_nonzero = np.abs(multiples) > 0.5
    counts = is_nonzero.sum(axis=1)
    agreement = np.sum(np.cos(2 * np.pi * multiples), axis=1, where=is_nonzero) / np.maximum(counts, 1)
    agreement[counts < _FEWEST_COEFFICIENTS] = 0
    if agreement.max() < _ON_LATTICE:
        return None
    return steps_at(1 + int(np.argmax(agreement >= agreement.max() - 0.02)))
