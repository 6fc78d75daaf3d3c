"""The one rule for copies: a file is spare only if another holds all that it shows, in at least as much real detail.

Each of the two is explained as an edit of the other. The spare one must show nothing of its own, and there must be a
sign that it was made from the other, or is the poorer of two that were made from one picture. People delete files on
this answer, so doubt means no.
"""

import enum
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from bovwdist.matching import differences
from bovwdist.matching.affine import zoom_of
from bovwdist.matching.compression import steps_at
from bovwdist.matching.differences import Differences
from bovwdist.matching.explanation import Explanation, explain
from bovwdist.matching.picture import Picture
from bovwdist.matching.registration import footprint, is_whole_pixels, register
from bovwdist.provenance import Provenance

WHOLE = 0.9  # of a picture must be in its copy for that to be more than a part of it
_LEAST_SHARED = 0.1  # of each of the two
# These are shares of coefficients that lie beyond rounding.
_EXACT, _NEARLY_EXACT, _EXPLAINED = 0.003, 0.03, 0.12
_CLEAR_TRACE = 0.12  # is the least gap between two traces that says which inherits
_STRONG_TRACE = 0.2  # a weaker one can come from clipping, or from coarse steps on the same grid
_REDUCED = 0.8
_FINE_STEPS, _FAIR_STEPS = steps_at(94)[:3].sum(), steps_at(70)[:3].sum()


class Spare(enum.IntEnum):
    """Whether one file is a spare copy of another."""

    NO = 0
    PART = 1
    SAME_PICTURE = 2


def compare(a: Picture, b: Picture, mapping: np.ndarray) -> tuple[Spare, Spare]:
    """Return whether `a` is spare beside `b`, and `b` beside `a`. Both are, if nothing tells which came first.

    The mapping goes from `a` to `b`, and need only be as good as their thumbnails allow.
    """
    if not (_may_lose(a.provenance, b.provenance) or _may_lose(b.provenance, a.provenance)):
        return Spare.NO, Spare.NO
    mapping = register(a.gray, b.gray, mapping)
    sides = _Side(a, b, cv2.invertAffineTransform(mapping)), _Side(b, a, mapping)
    if min(side.shared for side in sides) < _LEAST_SHARED:
        return Spare.NO, Spare.NO
    first, second = _Pair(*sides), _Pair(*sides[::-1])
    return first.verdict(), second.verdict()


def shows_nothing_more(child: Picture, parent: Picture, mapping: np.ndarray) -> bool:
    """Whether the child shows only what the parent does, whichever is the better. The mapping goes to the child."""
    return _Side(child, parent, mapping).shows_nothing_more


def _may_lose(spare: Provenance, kept: Provenance) -> bool:
    """Whether a file holds nothing beside its pixels that the other lacks. Two capture times are two photographs."""
    keeps_time = kept.captured.startswith(spare.captured)
    return keeps_time and not spare.has_unread_data and kept.is_transparent >= spare.is_transparent


@dataclass(frozen=True)
class _Side:
    """One of the two pictures, taken as the child of the other. The mapping goes from the parent to the child."""

    child: Picture
    parent: Picture
    mapping: np.ndarray

    @cached_property
    def shared(self) -> float:
        """The share of the child that lies on the parent."""
        return float(footprint(self.mapping, (64, 64), 0).mean())

    @cached_property
    def _fit(self) -> tuple[Explanation, Differences]:
        """Any differences would bend the edit, so it is fitted again without them."""
        explanation = explain(self.child, self.parent, self.mapping)
        found = differences.find_differences(self.child, self.parent, self.mapping, explanation)
        if (found.mask & ~found.outside).any():
            explanation = explain(self.child, self.parent, self.mapping, differences.surroundings(found.mask))
            found = differences.find_differences(self.child, self.parent, self.mapping, explanation)
        return explanation, found

    @property
    def explanation(self) -> Explanation:
        return self._fit[0]

    @property
    def differences(self) -> Differences:
        return self._fit[1]

    @cached_property
    def shows_nothing_more(self) -> bool:
        explanation, found = self._fit
        if found.mask.any() and (self.parent.is_document or not differences.is_mark(self.child, explanation, found)):
            return False
        if found.outside.any() and not differences.has_added_border(self.child, explanation, found):
            return False
        marked = differences.surroundings(found.mask)
        return not (
            differences.has_other_light(explanation, found, marked)
            or differences.has_other_colours(self.child, self.parent, self.mapping, marked)
        )

    @property
    def is_grey(self) -> bool:
        return differences.is_grey(self.child, ~self.differences.outside)

    @cached_property
    def own_detail(self) -> tuple[float, float]:
        """The root mean square of what the parent does not explain, where the picture is flat and where it is not."""
        found = self.differences
        squares = found.typical(found.excess)[np.argsort(found.typical(found.contrast))] ** 2
        flat, _, detailed = (float(np.sqrt(part.mean())) for part in np.array_split(squares, 3))
        return flat, detailed

    @property
    def has_seam(self) -> bool:
        """Whether the parent's outline is an edge in the child, as it is where one picture was pasted into another."""
        edges = cv2.morphologyEx(self.child.gray, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        rings = [
            footprint(self.mapping, edges.shape, margin + 1) & ~footprint(self.mapping, edges.shape, margin)
            for margin in (0, 3)
        ]
        return all(ring.any() for ring in rings) and np.median(edges[rings[0]]) > 2 * np.median(edges[rings[1]]) + 4


@dataclass(frozen=True)
class _Pair:
    """Asks whether the child of `spare` can go, if the child of `kept` stays."""

    spare: _Side
    kept: _Side

    @property
    def _swapped(self) -> "_Pair":
        return _Pair(self.kept, self.spare)

    def verdict(self) -> Spare:
        if not (_may_lose(self.spare.child.provenance, self.kept.child.provenance) and self.spare.shows_nothing_more):
            return Spare.NO
        if (self.kept.is_grey and not self.spare.is_grey) or not self._is_the_lesser():
            return Spare.NO
        return Spare.SAME_PICTURE if self.kept.shared > WHOLE else Spare.PART

    def _is_the_lesser(self) -> bool:
        """Weigh the signs in order of their strength. The first that speaks for either side decides."""
        for sign in (_Pair._inherits_rounding, _Pair._is_saved_from, _Pair._is_altered, _Pair._is_poorer):
            if sign(self._swapped):
                return False
            if sign(self):
                return sign in (_Pair._inherits_rounding, _Pair._is_saved_from) or not self._is_pasted
        return self._is_equal and not self._is_pasted

    @property
    def _is_pasted(self) -> bool:
        return bool(self.kept.differences.outside.any()) and self.kept.has_seam

    def _inherits_rounding(self) -> bool:
        """Whether the spare one still carries the rounding of the other's JPEG."""
        own, other = self.spare.explanation.rounding, self.kept.explanation.rounding
        is_clear = other.trace > max(_STRONG_TRACE, own.trace + _CLEAR_TRACE)
        return other.is_inherited and other.beyond < _EXPLAINED and is_clear

    def _is_saved_from(self) -> bool:
        """Whether the spare one differs from an edit of the other by its own rounding, and not the other way round."""
        own, other = self.spare.explanation.rounding, self.kept.explanation.rounding
        if not (own.beyond < min(_EXPLAINED, 0.6 * other.beyond - 0.005) and self._is_tested):
            return False
        return own.is_even or (own.beyond < _NEARLY_EXACT and own.trace < other.trace + _CLEAR_TRACE)

    @property
    def _is_tested(self) -> bool:
        """Whether the explanation counts. A filter can be undone, so with fine steps it explains either way."""
        return self.spare.explanation.is_plain or self.spare.child.steps[:3].sum() > _FINE_STEPS

    def _is_altered(self) -> bool:
        """Whether the spare one has gained a mark or a border, or lost its colour or its camera's metadata."""
        own, other = self.spare.explanation.rounding, self.kept.explanation.rounding
        if own.beyond > other.beyond + _NEARLY_EXACT or own.is_inherited > other.is_inherited:
            return False
        if not self.spare.shows_nothing_more:
            return False
        is_stripped = self.kept.child.provenance.is_from_camera > self.spare.child.provenance.is_from_camera
        is_explained = own.beyond < _EXPLAINED and (own.is_even or self.spare.explanation.is_plain)
        is_edited = self.spare.differences.mask.any() or self.spare.is_grey > self.kept.is_grey
        is_unpacked = self.kept.child.provenance.has_other_loss and self.spare.child.is_lossless
        is_edited = is_edited or is_unpacked
        return is_stripped or bool(self.spare.differences.outside.any()) or (is_edited and is_explained)

    def _is_poorer(self) -> bool:
        """Whether the spare one has less real detail, as the smaller or the coarser of two saves of one picture has."""
        spare, kept = self.spare.child, self.kept.child
        own, other = self.spare.explanation.rounding, self.kept.explanation.rounding
        zoom = zoom_of(self.spare.mapping, kept.shape, spare.shape)
        if own.is_inherited and own.trace > other.trace + _CLEAR_TRACE:
            return False
        if self._may_share_a_source and other.beyond > own.beyond + _NEARLY_EXACT:
            return True
        if zoom < _REDUCED:
            # Noise is spread evenly, and real detail is not.
            flat, detailed = self.kept.own_detail
            return detailed > max(2, 2.5 * flat, 3 * self.spare.own_detail[1])
        is_transcoded = spare.provenance.has_other_loss and not kept.provenance.has_other_loss
        return is_transcoded and zoom < 1.02 and kept.worst_steps[:3].sum() <= _FAIR_STEPS and own.beyond > _EXPLAINED

    @property
    def _may_share_a_source(self) -> bool:
        """Whether the two differ by no more than the rounding of both."""
        spare, explanation = self.spare, self.spare.explanation
        if is_whole_pixels(spare.mapping, spare.parent.shape, spare.child.shape):
            return explanation.is_plain and explanation.rounding.beyond_both < _EXACT
        return self._is_tested and explanation.rounding.beyond_both < _NEARLY_EXACT

    @property
    def _is_equal(self) -> bool:
        return self._may_share_a_source and self._swapped._may_share_a_source
