"""Align two grey images by block matching, and measure how much accidental detail they share.

Two shoes may have one outline, and two tiles the same streaks. So a cell of the overlap confirms the pair only if its
match is unambiguous: the two must agree far better in place than they do a few pixels away, in any direction.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.matching.affine import add_point, area_ratio, mapping_of, sample_patch, solve, warp_of
from bovwdist.simd import kernel, simd, subroutine
from bovwdist.simd.simd import LANES, load, store

_CELL = 8  # pixels
_REACH = 3  # a cell is shifted by up to this many pixels each way
_SHIFTS = 2 * _REACH + 1
_ROUNDS = 3  # of block matching, with a better map after each
_FEWEST_ANCHORS = 4  # cells that it takes to improve the map
_LARGEST_AREA_RATIO = 30
_FINE_BLUR, _COARSE_RADIUS = 0.7, 2  # detail is the band between these, in working pixels
_FLAT_ENERGY = _CELL**2 * 0.3**2  # a cell whose detail is under 0.3 levels of brightness has none
_BOLD_ENERGY = _CELL**2 * 4.0**2  # no noise of compression is this strong
_NOISE = 0.05  # is added to each mismatch, so that no two clean edges decide by their last digits
_LEAST_CORRELATION = 0.5
_LEAST_MARGIN = 0.4  # the logarithm of Lowe's ratio, between a cell's mismatch elsewhere and in place
_X, _Y, _SHIFT_X, _SHIFT_Y, _WEIGHT, _CORRELATION, _MARGIN, _ENERGY = range(8)  # a cell's columns


class Alignment(NamedTuple):
    """What the cells of two images' overlap say. Only the cells in which both have detail are counted.

    Attributes
    ----------
    mapping : ndarray, shape (2, 3)
        The refined affine map from the first image to the second, in fractions of their sides.
    cells : int
    confirming : int
        The cells that match, and match nowhere else nearby.
    contradicting : int
        The cells in which both have bold detail, and yet do not match.
    misfit : float
        The typical distance, in working pixels, between where a cell matches best and where the map puts it. A change
        of viewpoint leaves more than an edit of one photograph does.
    """

    mapping: np.ndarray
    cells: int = 0
    confirming: int = 0
    contradicting: int = 0
    misfit: float = math.inf


class _Scratch(NamedTuple):
    patch: np.ndarray
    frame: np.ndarray
    scores: np.ndarray  # a cell's correlation at each shift
    sums: np.ndarray
    correction: np.ndarray

    @classmethod
    def new(cls) -> "_Scratch":
        floats = [np.empty(shape, np.float32) for shape in ((_CELL, _CELL), (2, 3), (_SHIFTS, LANES))]
        return cls(floats[0], floats[1], floats[2], np.empty((3, 5)), np.empty((2, 3)))


def align(a: np.ndarray, b: np.ndarray, mapping: np.ndarray, working_pixels: int) -> Alignment:
    """Refine a mapping from `a` to `b`, and compare their overlap at a size of up to `working_pixels`."""
    ratio = area_ratio(mapping) * b.size / a.size
    if not 1 / _LARGEST_AREA_RATIO < ratio < _LARGEST_AREA_RATIO:
        return Alignment(mapping)
    if ratio <= 1:
        return _align_onto_second(a, b, mapping, working_pixels)
    found = _align_onto_second(b, a, cv2.invertAffineTransform(mapping), working_pixels)
    return found._replace(mapping=cv2.invertAffineTransform(found.mapping))


def detail_of(gray: np.ndarray, unit: float) -> np.ndarray:
    """Return the band of an image's detail that is matched, where a working pixel is `unit` of its own pixels."""
    fine = cv2.GaussianBlur(gray.astype(np.float32), (2 * math.ceil(1.5 * unit) + 1,) * 2, _FINE_BLUR * unit)
    return fine - cv2.blur(fine, (2 * round(_COARSE_RADIUS * unit) + 1,) * 2)


def _align_onto_second(a: np.ndarray, b: np.ndarray, mapping: np.ndarray, working_pixels: int) -> Alignment:
    """Work in the frame of `b`, which shows the overlap in fewer pixels."""
    unit = max(1, math.sqrt(b.size * min(1, area_ratio(mapping)) / working_pixels))
    shape = max(1, round(b.shape[0] / unit)), max(1, round(b.shape[1] / unit))
    warp = warp_of(mapping, a.shape, shape)
    source = detail_of(a, 1 / math.sqrt(area_ratio(warp)))
    # The spare columns let a vector of shifts be loaded at the end of a row.
    target = np.zeros((shape[0], shape[1] + LANES), np.float32)
    target[:, : shape[1]] = cv2.resize(detail_of(b, unit), shape[::-1])
    energies = cv2.boxFilter(target * target, -1, (_CELL, _CELL), anchor=(0, 0), normalize=False)

    to_source = np.linalg.inv(warp)
    cells = np.empty((target.size // _CELL**2, _ENERGY + 1))
    cells = cells[: _refine(source, target, energies, to_source, _Scratch.new(), cells)]
    is_matching = cells[:, _CORRELATION] > _LEAST_CORRELATION
    anchors = cells[cells[:, _WEIGHT] > _LEAST_MARGIN]
    if len(anchors) < _FEWEST_ANCHORS or not area_ratio(to_source) > 0:
        return Alignment(mapping, len(cells))
    misfits = np.sort(np.hypot(anchors[:, _SHIFT_X], anchors[:, _SHIFT_Y]))
    return Alignment(
        mapping=mapping_of(np.linalg.inv(to_source), a.shape, shape),
        cells=len(cells),
        confirming=int(np.count_nonzero(is_matching & (cells[:, _MARGIN] > _LEAST_MARGIN))),
        contradicting=int(np.count_nonzero(~is_matching & (cells[:, _ENERGY] > _BOLD_ENERGY))),
        misfit=float(misfits[len(misfits) * 2 // 3]),
    )


@kernel
def _refine(
    source: np.ndarray,
    target: np.ndarray,
    energies: np.ndarray,
    to_source: np.ndarray,
    scratch: _Scratch,
    cells: np.ndarray,
) -> int:
    """Match the target's cells and improve the warp `to_source`, in turns. Return the number of cells."""
    height, width = len(target), target.shape[1] - LANES
    count = 0
    for turn in range(_ROUNDS):
        count = anchors = 0
        for top in range(_REACH + (height - 2 * _REACH) % _CELL // 2, height - _REACH - _CELL + 1, _CELL):
            for left in range(_REACH + (width - 2 * _REACH) % _CELL // 2, width - _REACH - _CELL + 1, _CELL):
                cell = cells[count]
                cell[_X], cell[_Y] = left + (_CELL - 1) / 2, top + (_CELL - 1) / 2
                cell[_ENERGY] = energies[top, left]
                if cell[_ENERGY] > _FLAT_ENERGY:
                    cell[_ENERGY] = min(cell[_ENERGY], _sample_cell(source, to_source, cell, scratch))
                if cell[_ENERGY] > _FLAT_ENERGY:
                    _correlate(scratch.patch, target, energies, top - _REACH, left - _REACH, scratch.scores)
                    _describe_cell(scratch.scores, cell)
                    anchors += cell[_WEIGHT] > _LEAST_MARGIN
                    count += 1
        if turn == _ROUNDS - 1 or anchors < _FEWEST_ANCHORS:
            break
        _correct(cells[:count], to_source, scratch)
    return count


@subroutine
def _sample_cell(source: np.ndarray, to_source: np.ndarray, cell: np.ndarray, scratch: _Scratch) -> float:
    """Sample the source's side of a cell, at unit length. Return its energy, or 0 if it lies outside the source."""
    frame, patch = scratch.frame, scratch.patch
    for axis in range(2):
        frame[axis, 0], frame[axis, 1] = _CELL * to_source[axis, 0], _CELL * to_source[axis, 1]
        frame[axis, 2] = to_source[axis, 0] * cell[_X] + to_source[axis, 1] * cell[_Y] + to_source[axis, 2]
        extent = (abs(frame[axis, 0]) + abs(frame[axis, 1])) / 2
        if not extent - 0.5 <= frame[axis, 2] <= source.shape[1 - axis] - 0.5 - extent:
            return 0.0
    sample_patch(source, source.shape[1], frame, patch)
    energy = np.float32(0)
    for y in range(_CELL):
        for x in range(_CELL):
            energy += patch[y, x] * patch[y, x]
    scale = np.float32(1 / np.sqrt(energy + _FLAT_ENERGY / 10))
    for y in range(_CELL):
        for x in range(_CELL):
            patch[y, x] *= scale
    return float(energy)


@subroutine
def _correlate(
    patch: np.ndarray, target: np.ndarray, energies: np.ndarray, top: int, left: int, scores: np.ndarray
) -> None:
    """Correlate a patch with the target at every shift. The shifts along a row are the lanes of a vector."""
    stride = target.shape[1]
    for shift in range(_SHIFTS):
        start = (top + shift) * stride + left
        products = simd.splat(0)
        for y in range(_CELL):
            for x in range(_CELL):
                products += load(target, start + y * stride + x) * patch[y, x]
        store(scores, shift * LANES, products / simd.sqrt(load(energies, start) + _FLAT_ENERGY / 10))


@subroutine
def _describe_cell(scores: np.ndarray, cell: np.ndarray) -> None:
    """Find a cell's best shift to a fraction of a pixel, and how far that stands out from its rivals."""
    best_y = best_x = 0
    for y in range(_SHIFTS):
        for x in range(_SHIFTS):
            if scores[y, x] > scores[best_y, best_x]:
                best_y, best_x = y, x
    rival = np.float32(-1)
    for y in range(_SHIFTS):
        for x in range(_SHIFTS):
            if max(abs(y - best_y), abs(x - best_x)) > 1:
                rival = max(rival, scores[y, x])
    best, in_place = scores[best_y, best_x], scores[_REACH, _REACH]
    cell[_SHIFT_X], cell[_SHIFT_Y] = best_x - _REACH, best_y - _REACH
    if 0 < best_x < _SHIFTS - 1:
        cell[_SHIFT_X] += _vertex(scores[best_y, best_x - 1], best, scores[best_y, best_x + 1])
    if 0 < best_y < _SHIFTS - 1:
        cell[_SHIFT_Y] += _vertex(scores[best_y - 1, best_x], best, scores[best_y + 1, best_x])
    cell[_WEIGHT] = np.log((1 + _NOISE - rival) / (1 + _NOISE - best)) if best > _LEAST_CORRELATION else 0
    cell[_CORRELATION] = in_place
    cell[_MARGIN] = np.log((1 + _NOISE - rival) / (1 + _NOISE - in_place))


@subroutine
def _vertex(before: float, peak: float, after: float) -> float:
    """Return the offset of the top of a parabola through three values."""
    return (after - before) / (2 * (2 * peak - before - after) + 1e-6)


@subroutine
def _correct(cells: np.ndarray, to_source: np.ndarray, scratch: _Scratch) -> None:
    """Fit an affine map to the cells' shifts, by iteratively reweighted least squares, and apply it to the warp."""
    sums, correction = scratch.sums, scratch.correction
    for turn in range(4):
        sums[:] = 0
        for cell in cells:
            x, y = cell[_X], cell[_Y]
            matched_x, matched_y = x + cell[_SHIFT_X], y + cell[_SHIFT_Y]
            miss_x = correction[0, 0] * matched_x + correction[0, 1] * matched_y + correction[0, 2] - x
            miss_y = correction[1, 0] * matched_x + correction[1, 1] * matched_y + correction[1, 2] - y
            trust = 1 / (1 + 4 * (miss_x**2 + miss_y**2)) if turn else 1.0
            add_point(matched_x, matched_y, x, y, cell[_WEIGHT] * trust, sums)
            for offset in (-_CELL, _CELL):  # these hold the map where the cells lie along one line
                add_point(x + offset, y + offset, x + offset, y + offset, 1e-4, sums)
                add_point(x + offset, y - offset, x + offset, y - offset, 1e-4, sums)
        solve(sums, correction)
    for row in range(2):
        first, second = to_source[row, 0], to_source[row, 1]
        to_source[row, 2] += first * correction[0, 2] + second * correction[1, 2]
        for column in range(2):
            to_source[row, column] = first * correction[0, column] + second * correction[1, column]
