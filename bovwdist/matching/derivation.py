"""The hypothesis that one picture was made from another, and all that follows from it. Each fact is computed once.

A large picture is judged in three views: the whole of it reduced, a window at full size for the signs of compression,
and another where it differs most in fine detail.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.matching import differences
from bovwdist.matching.affine import CORNERS, square, zoom_of
from bovwdist.matching.compression import Rounding
from bovwdist.matching.differences import Differences
from bovwdist.matching.explanation import Explanation, explain
from bovwdist.matching.picture import Picture
from bovwdist.matching.registration import footprint, is_whole_pixels, reduced

_MOST_IGNORED = 0.7  # of a picture, by the second fit
_LARGE, _OVERVIEW = 1_000_000, 750_000  # pixels
_WINDOW, _SUSPECT_WINDOW, _FILTER_REACH = 448, 48, 8  # pixels
_SAME_TONE = 1  # level of brightness
_LEAST_TILT = 0.02  # radians


class OwnDetail(NamedTuple):
    """The root mean square of what a parent does not explain, in the child's flattest and most detailed thirds."""

    flat: float
    detailed: float


@dataclass(frozen=True)
class Derivation:
    """The mapping goes from the parent to the child."""

    child: Picture
    parent: Picture
    mapping: np.ndarray

    def reversed(self) -> "Derivation":
        return Derivation(self.parent, self.child, cv2.invertAffineTransform(self.mapping))

    @cached_property
    def shared(self) -> float:
        """The share of the child that lies on the parent."""
        return float(footprint(self.mapping, (64, 64), 0).mean())

    @property
    def zoom(self) -> float:
        return zoom_of(self.mapping, self.parent.shape, self.child.shape)

    @property
    def is_resampled(self) -> bool:
        return not is_whole_pixels(self.mapping, self.parent.shape, self.child.shape)

    @property
    def is_tilted(self) -> bool:
        lesser, greater = np.sort(np.abs(self.mapping[0, :2]))
        return bool(lesser > _LEAST_TILT * greater)

    @cached_property
    def has_border(self) -> bool:
        """Whether some of the child lies outside the parent."""
        return bool(differences.outside_of(self.mapping, self.child.shape).any())

    @property
    def _is_large(self) -> bool:
        return self.child.gray.size > _LARGE

    @cached_property
    def _overview(self) -> "Derivation":
        """The whole of both pictures, reduced if the child is large."""
        if not self._is_large:
            return self
        factor = np.sqrt(_OVERVIEW / self.child.gray.size)
        return Derivation(self.child.reduced(factor), self.parent.reduced(factor * self.zoom), self.mapping)

    @cached_property
    def _close_up(self) -> "Derivation":
        """The pictures at their own size. Of a large child, only a window with much detail is taken."""
        if not self._is_large:
            return self
        overview = self._overview
        edges = cv2.morphologyEx(overview.child.gray, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        detail = np.minimum(edges, 32) * overview._is_unmarked * (overview.child.unclipped > 0)
        side = round(_WINDOW * len(detail) / self.child.shape[0])
        return self._around_peak(
            cv2.blur(detail.astype(np.float32), (side, side), borderType=cv2.BORDER_CONSTANT), _WINDOW
        )

    @property
    def _is_unmarked(self) -> np.ndarray:
        """A mask of the child's pixels that lie well within the parent, and away from any mark."""
        return footprint(self.mapping, self.child.shape, -3) & ~differences.surroundings(self._fit[1].mask)

    def _around_peak(self, scores: np.ndarray, side: int) -> "Derivation":
        """Cut both pictures down to a window of the child, around the highest of a plane of scores of any size."""
        centre = (np.array(cv2.minMaxLoc(scores)[3]) + 0.5) / scores.shape[::-1] * self.child.shape[::-1]
        child, from_child = self.child.window(centre - side / 2, centre + side / 2)
        corners = (np.linalg.inv(square(self.mapping)) @ from_child @ CORNERS)[:2].T * self.parent.shape[::-1]
        margin = _FILTER_REACH / min(self.zoom, 1)
        parent, from_parent = self.parent.window(corners.min(axis=0) - margin, corners.max(axis=0) + margin)
        return Derivation(child, parent, (np.linalg.inv(from_child) @ square(self.mapping) @ from_parent)[:2])

    def _has_fine_difference(self) -> bool:
        """Whether a large child differs by something too small for the overview, at the likeliest place."""
        is_unmarked = self._overview._is_unmarked.view(np.uint8)
        scores = differences.fine_errors(self.child, self.parent, self.mapping)
        scores *= cv2.resize(is_unmarked, scores.shape[::-1], interpolation=cv2.INTER_NEAREST)
        return bool(self._around_peak(scores, _SUSPECT_WINDOW)._fit[1].mask.any())

    @cached_property
    def _fit(self) -> tuple[Explanation, Differences]:
        """Any differences would bend the edit, so it is fitted again without them."""
        explanation = explain(self.child, self.parent, self.mapping)
        found = differences.find_differences(self.child, self.parent, self.mapping, explanation)
        ignored = differences.surroundings(found.mask & ~found.outside)
        if 0 < ignored.mean() < _MOST_IGNORED:
            explanation = explain(self.child, self.parent, self.mapping, ignored)
            found = differences.find_differences(self.child, self.parent, self.mapping, explanation)
        return explanation, found

    @property
    def rounding(self) -> Rounding:
        return self._close_up._fit[0].rounding

    @property
    def is_plain(self) -> bool:
        """Whether the edit that explains the child best only resamples."""
        return self._close_up._fit[0].is_plain

    @property
    def is_toned(self) -> bool:
        """Whether that edit changes the brightness, as another exposure would."""
        explanation = self._close_up._fit[0]
        return bool(np.abs(reduced(explanation.expected - explanation.drawn, 16)).mean() > _SAME_TONE)

    @property
    def is_marked(self) -> bool:
        return self.shows_nothing_more and bool(self._overview._fit[1].mask.any())

    @cached_property
    def shows_nothing_more(self) -> bool:
        """Whether the child adds to the parent at most a plain border and, unless it is a document, written marks."""
        if self.has_border and not differences.has_added_border(self.child, self.mapping):
            return False
        return self._overview._matches() and not (self._is_large and self._has_fine_difference())

    def _matches(self) -> bool:
        explanation, found = self._fit
        if found.mask.any() and (self.parent.is_document or not differences.is_mark(self.child, explanation, found)):
            return False
        marked = differences.surroundings(found.mask)
        return not (
            differences.has_other_light(explanation, found, marked)
            or differences.has_other_colours(self.child, self.parent, self.mapping, marked)
        )

    @cached_property
    def is_grey(self) -> bool:
        """Whether the child has no colour where it lies on the parent."""
        child = self._overview.child
        return differences.is_grey(child, footprint(self.mapping, child.shape, 0))

    @cached_property
    def own_detail(self) -> OwnDetail:
        found = self._close_up._fit[1]
        squares = found.typical(found.excess)[np.argsort(found.typical(found.contrast))] ** 2
        flat, _, detailed = (float(np.sqrt(part.sum() / max(len(part), 1))) for part in np.array_split(squares, 3))
        return OwnDetail(flat, detailed)

    @property
    def finer_detail(self) -> float:
        """The child's detail beyond its parent's resolution, which is slight if it is an enlargement."""
        return self._close_up.child.detail_beyond(1 / self.zoom)

    @property
    def has_seam(self) -> bool:
        """Whether the parent's outline is an edge in the child, as it is where one picture was pasted into another."""
        edges = cv2.morphologyEx(self._overview.child.gray, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        on_outline, further_out = (
            edges[footprint(self.mapping, edges.shape, margin + 1) & ~footprint(self.mapping, edges.shape, margin)]
            for margin in (0, 3)
        )
        return bool(len(on_outline) and len(further_out) and np.median(on_outline) > 2 * np.median(further_out) + 4)
