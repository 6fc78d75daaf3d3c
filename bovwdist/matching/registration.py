"""Register two images to a small fraction of a pixel, and draw one in the other's frame as an editor would have."""

from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image
from PIL.Image import Resampling

from bovwdist.matching.affine import CORNERS, area_ratio, square, warp_of, zoom_of
from bovwdist.matching.alignment import align

_COARSE_PIXELS = (80**2, 240**2)  # block matching works at each of these sizes in turn
_FINE_SIDES = (400, 1600)  # and then Gauss-Newton steps at each of these
_STEPS, _SETTLED = 5, 0.02  # at most, and the movement in pixels that ends them
_SAMPLES = 20_000
_WHOLE_PIXEL = 0.25  # an edge that lies this close to a border between pixels was cut there


def register(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> np.ndarray:
    """Refine a mapping between two grey images, from one that is as good as their thumbnails allow."""
    if zoom_of(mapping, a.shape, b.shape) > 1.001:  # the work is done in the frame that has fewer pixels
        return cv2.invertAffineTransform(register(b, a, cv2.invertAffineTransform(mapping)))
    for pixels in _COARSE_PIXELS[: 1 + (b.size > _COARSE_PIXELS[1])]:
        side = 2 * np.sqrt(pixels)
        mapping = align(reduced(a, side), reduced(b, side), mapping, pixels).mapping
    for side in _FINE_SIDES[: 1 + (max(b.shape) > _FINE_SIDES[0])]:
        target = reduced(b, side).astype(np.float32)
        source = reduced(a, 2 * max(a.shape) * zoom_of(mapping, a.shape, target.shape)).astype(np.float32)
        for _ in range(_STEPS):
            mapping, movement = _improved(source, target, mapping)
            if movement < _SETTLED:
                break
    return _on_whole_pixels(mapping, a.shape, b.shape)


def reduced(image: np.ndarray, side: float) -> np.ndarray:
    """Return the image with a long side of no more than `side`."""
    factor = side / max(image.shape[:2])
    size = [max(1, round(length * factor)) for length in image.shape[1::-1]]
    return image if factor >= 1 else cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def redraw(source: np.ndarray, mapping: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resample one plane into a frame of this shape, as faithfully as can be. Its edges are repeated."""
    if is_whole_pixels(mapping, source.shape, shape):
        return _warped(source, mapping, shape, cv2.INTER_NEAREST)
    if _is_upright(mapping):
        return _resized(source, mapping, shape, Resampling.LANCZOS)
    scales = np.linalg.norm(warp_of(mapping, source.shape, shape)[:2, :2], axis=0)
    if scales.min() < 0.9:
        size = np.maximum(np.rint(source.shape[::-1] * np.minimum(scales, 1)), 1).astype(int).tolist()
        source = np.asarray(Image.fromarray(source).resize(size, Resampling.LANCZOS))
    return _warped(source, mapping, shape, cv2.INTER_CUBIC)


def other_redrawings(source: np.ndarray, mapping: np.ndarray, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yield what the other common filters give. OpenCV's do not smooth an image before they reduce it."""
    if is_whole_pixels(mapping, source.shape, shape):
        return
    if _is_upright(mapping):
        for resampling in (Resampling.BICUBIC, Resampling.BILINEAR, Resampling.BOX):
            yield _resized(source, mapping, shape, resampling)
    for flags in (cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_NEAREST):
        yield _warped(source, mapping, shape, flags)


def _warped(source: np.ndarray, mapping: np.ndarray, shape: tuple[int, ...], flags: int) -> np.ndarray:
    warp = warp_of(mapping, source.shape, shape)[:2]
    return cv2.warpAffine(source, warp, shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def is_whole_pixels(mapping: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether the mapping only moves, flips and turns pixels, and so needs no resampling."""
    warp = warp_of(mapping, source, target)
    return bool(np.abs(warp - np.rint(warp)).max() < 1e-3 and area_ratio(warp) < 1.5)


def footprint(mapping: np.ndarray, shape: tuple[int, ...], margin: float) -> np.ndarray:
    """Return a mask of the target's pixels whose centres lie on the source, or up to `margin` pixels outside it."""
    # The footprint is convex, so each row has one run of such pixels.
    to_source = np.linalg.inv(warp_of(mapping, (1, 1), shape))
    first, last = np.zeros(shape[0]), np.full(shape[0], shape[1] - 1.0)
    for across, down, offset in to_source[:2].tolist():
        reach = max(0.5 + margin * np.hypot(across, down), 0) * np.array([[-1], [1]])
        ends = (reach - down * np.arange(shape[0]) - offset) / (across if abs(across) > 1e-12 else 1e-12)
        first, last = np.maximum(first, ends.min(axis=0)), np.minimum(last, ends.max(axis=0))
    columns = np.arange(shape[1], dtype=np.float32)
    return (columns >= np.ceil(first, dtype=np.float32)[:, None]) & (
        columns <= np.floor(last, dtype=np.float32)[:, None]
    )


def _is_upright(mapping: np.ndarray) -> bool:
    """Whether the mapping keeps edges exactly along the axes."""
    return np.count_nonzero(np.abs(mapping[:, :2]) > 1e-9) == 2


def _resized(source: np.ndarray, mapping: np.ndarray, shape: tuple[int, ...], resampling: Resampling) -> np.ndarray:
    """Resample under an upright mapping. Only the pixels that the source covers are computed."""
    if abs(mapping[0, 0]) < abs(mapping[0, 1]):
        source, mapping = source.T, mapping[:, [1, 0, 2]]
    scales, offsets = np.diag(mapping), mapping[:, 2]
    source = source[:: int(np.sign(scales[1])), :: int(np.sign(scales[0]))]
    size = np.array(shape[1::-1])
    starts, lengths = (offsets + np.minimum(scales, 0)) * size, np.abs(scales) * size
    first = np.clip(np.ceil(starts - 0.01), 0, size - 1).astype(int)
    end = np.clip(np.floor(starts + lengths + 0.01), first + 1, size).astype(int)
    box = np.clip((np.array([first, end]) - starts) / lengths, 0, 1) * source.shape[::-1]
    image = Image.fromarray(np.ascontiguousarray(source))
    covered = image.resize((end - first).tolist(), resampling, tuple(box.ravel()))
    return np.pad(np.asarray(covered), np.column_stack([first, size - end])[::-1], "edge")


def _improved(source: np.ndarray, target: np.ndarray, mapping: np.ndarray) -> tuple[np.ndarray, float]:
    """Take one robust Gauss-Newton step. Return the mapping, and how far it has moved in the target's pixels."""
    height, width = target.shape
    drawn, target = (cv2.GaussianBlur(each, (0, 0), 0.8) for each in (redraw(source, mapping, target.shape), target))
    inside = footprint(mapping, target.shape, -3)
    inside[:2] = inside[-2:] = inside[:, :2] = inside[:, -2:] = False
    y, x = np.divmod(np.flatnonzero(inside)[:: np.count_nonzero(inside) // _SAMPLES * 2 + 1], width)
    if len(x) < 64:
        return mapping, 0
    value, left, right = drawn[y, x], drawn[y, x - 1], drawn[y, x + 1]
    up, down = drawn[y - 1, x], drawn[y + 1, x]
    place = np.array([(x + 0.5) / width, (y + 0.5) / height, np.ones(len(x))], np.float32)
    # Beside the map's six terms, the others allow for another tone and another sharpness.
    others = [value, value**2 / 255, place[2] * 100, left + right + up + down - 4 * value]
    terms = np.array([*(place * (left - right) / 2), *(place * (up - down) / 2), *others], np.float64)
    change = robust_fit(terms, target[y, x] - value)[:6].reshape(2, 3)
    movement = float(np.abs(change @ CORNERS).max())
    if movement > 3:  # the step is only valid over about a pixel
        return mapping, 0
    return mapping + change / [[width], [height]] @ square(mapping), movement


def robust_fit(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Fit values to rows of terms by least squares, in which outliers count little and unused terms stay at zero."""
    weighted = terms
    for _ in range(3):
        weights = np.linalg.solve(weighted @ terms.T + np.eye(len(terms)), weighted @ values)
        errors = np.abs(weights @ terms - values)
        weighted = terms / (1 + (errors / (4 * np.median(np.append(errors[::7], 0)) + 1)) ** 2)
    return weights


def _on_whole_pixels(mapping: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """Round a nearly upright mapping, if it puts one image's corners on corners of the other's pixels."""
    inverse = cv2.invertAffineTransform(mapping)
    coarseness = 1 / zoom_of(mapping, source, target)
    trials = [(mapping, target, 1.0), (inverse, source, coarseness)]
    for trial, (height, width), unit in trials if area_ratio(mapping) < 1.005 else trials[::-1]:
        corners = trial @ CORNERS * [[width], [height]]
        whole = np.rint(corners)
        is_rectangle = len(np.unique(whole[0])) == len(np.unique(whole[1])) == 2
        if is_rectangle and np.abs(corners - whole).max() < _WHOLE_PIXEL * unit:
            whole /= [[width], [height]]
            rounded = np.column_stack([whole[:, 1] - whole[:, 0], whole[:, 2] - whole[:, 0], whole[:, 0]])
            return rounded if trial is mapping else cv2.invertAffineTransform(rounded)
    return mapping
