"""Find what a child shows that its parent does not. Plain borders and written marks are told from everything else."""

from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.matching import compression
from bovwdist.matching.explanation import Explanation
from bovwdist.matching.picture import Picture
from bovwdist.matching.registration import footprint, is_whole_pixels, redraw, reduced

# A pixel differs if it stands out from the typical error at its contrast. The limits are in levels of brightness.
_LEAST_ERROR, _ERROR_FACTOR = 3.5, 9
_MOST_ERROR, _MOST_ERROR_BY_CONTRAST = 20, 0.3
_CLIPPING_ERROR = 4
_FLAT_CONTRAST = 8
_MOST_SHADING = 0.7  # root mean square, over cells of 16 pixels
_MOST_TONE = 45  # by which a tone curve may move any level
_LEAST_TINT, _TINT_BY_STEP, _TINT_BY_CONTRAST = 5, 0.3, 0.3  # levels of chroma
_GREY = 1.5
_PLAIN_SHARE = 0.75  # of a border's pixels must be its ground
_BORDER_STEP, _RIPPLE, _FLAT = 12, 4, 0.5  # levels of brightness
_LARGEST_MARK, _THICKEST_STROKE = 0.25, 0.06  # of the picture's area, and of its long side
_FEWEST_STROKES = 12  # a mark's area, over the square of its thickness; a disc has under 1
_FAINTEST_MARK = 18  # levels of brightness
_LEAST_INK = 0.85


class Differences(NamedTuple):
    """Where a child departs from its explanation. The planes are in the child's frame.

    Attributes
    ----------
    difference : ndarray of float32
        The difference in brightness, slightly blurred. Outside the parent, it is measured from one plain ground.
    excess : ndarray of float32
        What the child's compression does not account for.
    mask : ndarray of bool
        The pixels at which that stands out.
    contrast : ndarray of float32
        The local range of brightness that both have.
    outside : ndarray of bool
        The pixels that lie outside the parent.
    """

    difference: np.ndarray
    excess: np.ndarray
    mask: np.ndarray
    contrast: np.ndarray
    outside: np.ndarray

    def typical(self, values: np.ndarray) -> np.ndarray:
        """Return a sample of a plane's values from within the parent."""
        step = values.size // 20_000 * 2 + 1
        return values.ravel()[::step][~self.outside.ravel()[::step]]


def outside_of(mapping: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask of the child's pixels that lie outside the parent, by more than registration can be off."""
    return ~footprint(mapping, shape, 0.3)


def find_differences(child: Picture, parent: Picture, mapping: np.ndarray, explanation: Explanation) -> Differences:
    actual, expected = child.gray.astype(np.float32), explanation.expected
    outside = outside_of(mapping, child.shape)
    if outside.any():
        expected = np.where(outside, np.median(actual[outside]), expected)
    difference = actual - expected
    if outside.any() and not is_whole_pixels(mapping, parent.shape, child.shape):
        # Resampling blends the picture's rim with its border. A border that is no wider than that is still checked.
        beyond_rim = ~footprint(mapping, child.shape, 2 * max(1, max(child.shape) / max(parent.shape)))
        difference *= footprint(mapping, child.shape, -3) | (beyond_rim if beyond_rim.any() else outside)
    excess = child.off_grid(compression.beyond_rounding(child.on_grid(difference), child.worst_steps))

    contrast = np.minimum(_local_range(actual), _local_range(expected))
    errors, units = np.abs(cv2.GaussianBlur(excess, (3, 3), 0)), contrast + _FLAT_CONTRAST
    found = Differences(cv2.GaussianBlur(difference, (3, 3), 0), excess, outside, contrast, outside)
    typical = np.quantile(np.append(found.typical(errors) / found.typical(units), 0), 0.8).item()
    limits = np.minimum(
        _LEAST_ERROR + _ERROR_FACTOR * typical * units, _MOST_ERROR + _MOST_ERROR_BY_CONTRAST * contrast
    )
    step = float(child.worst_steps[0])
    limits += np.where(_near_clipping(child), np.float32(_CLIPPING_ERROR + step), np.float32(step / 4))
    mask = np.minimum(errors, np.abs(found.difference)) > limits
    neighbours = cv2.boxFilter(mask.view(np.uint8), -1, (5, 5), normalize=False, borderType=cv2.BORDER_CONSTANT)
    return found._replace(mask=mask & (neighbours > 3))  # a lone pixel is noise


def fine_errors(child: Picture, parent: Picture, mapping: np.ndarray) -> np.ndarray:
    """Return a quick 8-bit score of how much each pixel differs in fine detail, beyond what its contrast excuses."""
    planes = child.gray, redraw(parent.gray, mapping, child.shape)
    difference = cv2.subtract(*planes, dtype=cv2.CV_16S)
    errors = cv2.convertScaleAbs(cv2.GaussianBlur(difference, (3, 3), 0) - cv2.blur(difference, (15, 15)))
    return cv2.subtract(
        errors, cv2.convertScaleAbs(np.minimum(*map(_local_range, planes)), alpha=_MOST_ERROR_BY_CONTRAST)
    )


def surroundings(mask: np.ndarray) -> np.ndarray:
    """Widen a mask by the reach of a mark's soft edge, and of the ripples that JPEG puts around it."""
    if not mask.any():
        return mask
    side = 2 * round(0.01 * max(mask.shape)) + 11
    return cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)).view(bool)


def has_other_light(explanation: Explanation, differences: Differences, ignored: np.ndarray) -> bool:
    """Whether the tone has changed too much for an edit, or broad areas differ as they do in a dissolve."""
    change = reduced(np.where(differences.outside, 0, explanation.expected - explanation.drawn), 32)
    shading = reduced(np.where(ignored, 0, differences.excess), max(ignored.shape) / 16)
    return bool(np.abs(change).max() > _MOST_TONE or np.sqrt(np.mean(shading**2)) > _MOST_SHADING)


def has_added_border(child: Picture, mapping: np.ndarray) -> bool:
    """Whether what lies outside the parent was put there: it is perfectly flat, or plain and starts at an edge.

    A camera that pans over a bare wall gives neither.
    """
    outside = outside_of(mapping, child.shape)
    rim = footprint(mapping, child.shape, -1) & ~footprint(mapping, child.shape, -4)
    ground = np.median(child.gray[outside])
    starts_at_edge = rim.any() and np.median(np.abs(child.gray[rim] - ground)) > _BORDER_STEP
    # JPEG leaves ripples as far as its blocks reach, so a wide border is judged by the rest.
    distant = ~footprint(mapping, child.shape, compression.BLOCK)
    deviation = np.quantile(np.abs(child.gray[distant if distant.mean() > 0.02 else outside] - ground), _PLAIN_SHARE)
    return bool(deviation < (_RIPPLE + child.worst_steps[0] / 4 if starts_at_edge else _FLAT))


def is_grey(picture: Picture, mask: np.ndarray) -> bool:
    """Whether the picture has no colour, but perhaps near the edges of this mask and outside it."""
    return bool(np.abs(picture.chroma[:, ~_at_chroma_size(surroundings(~mask), picture)]).max(initial=0) <= _GREY)


def has_other_colours(child: Picture, parent: Picture, mapping: np.ndarray, ignored: np.ndarray) -> bool:
    """Whether any region of the child has a colour that the parent lacks there. Compression blurs fine colour."""
    shape = child.chroma.shape[1:]
    inside, outside = footprint(mapping, shape, -1), ~footprint(mapping, shape, 1)
    weights = ((inside | outside) & ~_at_chroma_size(ignored, child)).astype(np.float32)
    drawn = np.array([redraw(plane, mapping, shape) for plane in parent.chroma])
    own, others = (planes * (weights * inside) for planes in (child.chroma, drawn))
    gain = np.clip(np.vdot(own, others) / (np.vdot(others, others) + 1), 0.8, 1.2) * (np.abs(own).max() > _GREY)
    for actual, expected in zip(child.chroma, gain * drawn, strict=True):
        if outside.any():
            expected[~footprint(mapping, shape, 0)] = np.median(actual[outside])
        errors = np.abs(cv2.GaussianBlur((actual - expected) * weights, (0, 0), 2))
        contrast = np.minimum(*(_local_range(cv2.GaussianBlur(plane, (3, 3), 0), 11) for plane in (actual, expected)))
        if (errors > _LEAST_TINT + _TINT_BY_STEP * child.worst_steps[0] + _TINT_BY_CONTRAST * contrast).any():
            return True
    return False


def is_mark(child: Picture, explanation: Explanation, differences: Differences) -> bool:
    """Whether the differences are a caption or a watermark: writing in white or black, or a band along an edge."""
    mask = differences.mask
    if mask.mean() > _LARGEST_MARK or not (_is_writing(mask) or _is_band(mask)):
        return False
    if np.quantile(np.abs(differences.difference[mask]), 0.75) < _FAINTEST_MARK:
        return False
    # Writing adds edges. That tells it from the picture which shows through where the other one has writing.
    outline = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).view(bool)
    own, others = (
        _local_range(plane, 3)[outline & ~differences.outside].sum() for plane in (child.gray, explanation.expected)
    )
    return own >= others and _ink_share(child.gray, mask, differences.difference[mask] > 0) > _LEAST_INK


def _is_writing(mask: np.ndarray) -> bool:
    """Whether a mask is made of several thin strokes. A thing that has come into view is not."""
    bordered = cv2.copyMakeBorder(mask.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    thickness = 2 * float(cv2.distanceTransform(bordered, cv2.DIST_L2, 3).max())
    outlines, _ = cv2.findContours(bordered, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    is_thin = thickness < max(_THICKEST_STROKE * max(mask.shape), 16)
    return is_thin and len(outlines) > 1 and mask.sum() > _FEWEST_STROKES * (thickness / 2) ** 2


def _is_band(mask: np.ndarray) -> bool:
    height = len(mask)
    return not mask[height // 5 : height - height // 5].any() and mask.any(axis=0).mean() > 0.8


def _ink_share(gray: np.ndarray, mask: np.ndarray, is_brighter: np.ndarray) -> float:
    """Return the share of the mask that translucent white explains, or else opaque black and white."""
    nearby = np.ones((5, 5), np.uint8)  # a stroke's edge is soft
    is_opaque = np.where(is_brighter, cv2.dilate(gray, nearby)[mask] > 215, cv2.erode(gray, nearby)[mask] < 45)
    return float(
        max(np.mean(is_brighter) ** 3, np.mean(is_opaque))
    )  # cubed, since half of any differences are brighter


def _near_clipping(picture: Picture) -> np.ndarray:
    """Return a mask of the pixels near a colour at the end of its range, where a decoder has cut off its ripples."""
    return cv2.erode(picture.unclipped, np.ones((9, 9), np.uint8)) == 0


def _local_range(plane: np.ndarray, side: int = 5) -> np.ndarray:
    return cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8))


def _at_chroma_size(mask: np.ndarray, picture: Picture) -> np.ndarray:
    return cv2.resize(mask.view(np.uint8), picture.chroma.shape[:0:-1], interpolation=cv2.INTER_NEAREST).view(bool)
