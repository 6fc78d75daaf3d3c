"""Explain one picture, the child, as an edit of another, its parent: redrawn, filtered, toned and compressed."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.matching import compression
from bovwdist.matching.affine import zoom_of
from bovwdist.matching.compression import Rounding, blocks_of, coefficients_of
from bovwdist.matching.picture import Picture
from bovwdist.matching.registration import footprint, other_redrawings, redraw, robust_fit

_SAMPLED_BLOCKS = 1000
_GAIN = 0.005  # in the share beyond rounding, by which an edit must beat a simpler one
_FITTED_GAIN = 0.15  # is the fraction that a fitted edit must gain beside
_UNEXPLAINED = 0.4
_EXACT, _EXACT_TRACE = 0.03, 0.2


def _low_pass(cutoff: float) -> np.ndarray:
    """Return the taps of Lanczos's filter, as it acts on an image that is reduced by `cutoff` and enlarged again."""
    places = cutoff * np.arange(-int(3 / cutoff), int(3 / cutoff) + 1)
    taps = np.sinc(places) * np.sinc(places / 3)
    return (taps / taps.sum()).astype(np.float32)


_LOW_PASSES = [_low_pass(cutoff) for cutoff in (0.6, 0.42, 0.3, 0.2)]


class Explanation(NamedTuple):
    """The edit of a parent that comes closest to a child. The planes are in the child's frame.

    Attributes
    ----------
    drawn, expected : ndarray of float32
        The parent's brightness, before and after the edit's filter and tone.
    rounding : Rounding
        How `expected` compares with the child, by the measure of the child's compression.
    error : float
        The distance between the two, over a sample.
    is_plain : bool
        Whether the edit only resamples.
    """

    drawn: np.ndarray
    expected: np.ndarray
    rounding: Rounding
    error: float
    is_plain: bool

    def beats(self, simpler: "Explanation") -> bool:
        """Whether this explains the child clearly better. Where most lies beyond rounding, that share says little."""
        factor = 1 if self.is_plain else 1 - _FITTED_GAIN
        if simpler.rounding.beyond > _UNEXPLAINED:
            return self.error < factor * simpler.error
        return self.rounding.beyond < factor * simpler.rounding.beyond - _GAIN


def explain(child: Picture, parent: Picture, mapping: np.ndarray, ignored: np.ndarray | None = None) -> Explanation:
    """Fit an edit to the child, outside the mask `ignored`. The mapping goes from the parent to the child."""
    shared = footprint(mapping, child.shape, 0)
    core = shared if shared.all() else footprint(mapping, child.shape, -2)
    sample = _Sample(child, core if ignored is None else core & ~ignored)
    parents_steps = compression.steps_at_scale(parent.steps, zoom_of(mapping, parent.shape, child.shape))
    source = parent.gray.astype(np.float32)
    drawn = redraw(source, mapping, child.shape)

    def trial(expected: np.ndarray, steps: np.ndarray = child.steps, is_plain: bool = True) -> Explanation:
        coefficients = sample.coefficients(expected)
        rounding = compression.rounding_of(sample.own, coefficients, steps, parents_steps)
        return Explanation(drawn, expected, rounding, float(np.linalg.norm(sample.own - coefficients)), is_plain)

    def alternatives() -> Iterator[Explanation]:
        yield from map(trial, other_redrawings(source, mapping, child.shape))
        yield trial(sample.fitted(drawn), is_plain=False)

    best = trial(drawn)
    others = alternatives()
    while best.rounding.beyond > _GAIN and (other := next(others, None)):
        best = other if other.beats(best) else best
    if best.rounding.beyond > _EXACT and child.earlier_steps is not None:
        other = trial(drawn, child.earlier_steps + child.steps)
        if other.rounding.beyond < _EXACT and other.rounding.trace < _EXACT_TRACE:
            return other
    return best


class _Sample:
    """Some of a picture's JPEG blocks that lie within a mask. Those that were clipped are avoided."""

    def __init__(self, picture: Picture, mask: np.ndarray) -> None:
        is_whole = blocks_of(picture.on_grid(mask.view(np.uint8), cv2.BORDER_CONSTANT)).all(axis=1)
        is_unclipped = blocks_of(picture.on_grid(picture.unclipped)).all(axis=1)
        is_usable = is_whole & is_unclipped
        numbers = np.flatnonzero(is_usable if 4 * is_usable.sum() > is_whole.sum() else is_whole)
        self._picture, self._numbers = picture, numbers[:: len(numbers) // _SAMPLED_BLOCKS * 2 + 1]
        self.own = self.coefficients(picture.gray)

    def coefficients(self, plane: np.ndarray) -> np.ndarray:
        return coefficients_of(blocks_of(self._picture.on_grid(plane), self._numbers))

    def fitted(self, drawn: np.ndarray) -> np.ndarray:
        """Return `drawn` under the filter and the tone that bring it closest to the picture.

        Coefficients that the picture's JPEG has rounded to zero are left out, or the filter would imitate that loss.
        """
        steps = self._picture.steps
        chosen = compression.is_telling(self.own, steps) | (self._picture.provenance.steps is None)
        scales = np.broadcast_to(1 / np.sqrt(steps + 2), chosen.shape)[chosen]
        terms = np.array([self.coefficients(term)[chosen] * scales for term in _edit_terms(drawn)], np.float64)
        weights = robust_fit(terms, (self.own - self.coefficients(drawn))[chosen] * scales)
        edited = drawn.copy()
        for weight, term in zip(weights.tolist(), _edit_terms(drawn), strict=True):
            cv2.scaleAdd(term, weight, edited, edited)
        return edited.clip(0, 255, edited)


def _edit_terms(drawn: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the planes whose weighted sum is any smooth change of tone, and any symmetric change of sharpness."""
    centred, power = drawn / 128 - 1, np.full_like(drawn, 100)
    for _ in range(4):
        yield power
        power = power * centred
    for size in ((3, 1), (1, 3), (3, 3), (9, 9)):
        yield cv2.GaussianBlur(drawn, size, 0) - drawn
    for taps in _LOW_PASSES:
        yield cv2.sepFilter2D(drawn, -1, taps, taps) - drawn
