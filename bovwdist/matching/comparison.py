"""Whether two images are one picture under a given map. People delete files on this answer, so doubt means no.

Copies agree in fine detail everywhere. A photograph may also carry a watermark or a caption; a document may not, since
there a few strokes are all that tells two apart.
"""

from typing import NamedTuple

import cv2
import numpy as np

SAME_FRAME = np.array([[1.0, 0, 0], [0, 1, 0]])
WHOLE = 0.9  # of a picture must lie within another for it to be no more than that one
_COARSE_SIDE = 256  # where sharpening, grain and JPEG leave a photograph's detail alone
_TILE = 8
_LEAST_AGREEMENT, _HOPELESS_AGREEMENT = 0.85, 0.5  # correlations of detail
_WORST_TILE = 0.35  # its error, over its energy
_WORST_TINT, _WORST_LOCAL_TINT = 5, 25  # levels of chroma, on average and in any one cell
_WORST_TONE, _WORST_GREY_TONE = 80, 40  # levels of brightness in any one cell; the second if only one has colour
_LARGE_ERROR = 24  # levels of brightness
_SOFTENING = 0.3
_LEAST_INSIDE, _LEAST_COVERED = 0.65, 0.1  # of the picture that lies more within the other, and of that other
_DOCUMENT_GROUND = 0.5  # of the pixels have one brightness
_SMALLEST_WITH_BARS = 64  # pixels; a smaller image would have too few left without its ground
_LARGEST_MARK = 0.25  # of the picture
_THICKEST_STROKE = 0.03  # of its long side


class Likeness(NamedTuple):
    """Each is a pair, with a value for the first image and one for the second."""

    inside: tuple[float, float]  # the fraction of its picture that the other shows too
    is_marked: tuple[bool, bool]


class _Overlay(NamedTuple):
    """Two images in one frame, as float32 brightness and chroma."""

    a: np.ndarray
    b: np.ndarray
    shared: np.ndarray  # mask

    def reduced(self, side: int) -> "_Overlay":
        a, b, shared = (_within(values, side) for values in (self.a, self.b, self.shared.astype(np.float32)))
        return _Overlay(a, b, shared > 0.999)


def compare(a: np.ndarray, b: np.ndarray, mapping: np.ndarray, is_exact: bool = False) -> Likeness | None:
    """`mapping` is affine from `a` to `b`, in fractions of their sides. It is refined first, unless it `is_exact`."""
    if abs(np.linalg.det(pixel_warp(mapping, a, b))) > 1:  # compare in the frame that shows less detail
        found = _compare_in_second(b, a, cv2.invertAffineTransform(mapping), is_exact)
        return found and Likeness(found.inside[::-1], found.is_marked[::-1])
    return _compare_in_second(a, b, mapping, is_exact)


def _compare_in_second(a: np.ndarray, b: np.ndarray, mapping: np.ndarray, is_exact: bool) -> Likeness | None:
    a = _at_scale_of(a, b, mapping)
    if not is_exact:
        mapping = _refined(a, b, mapping)
    warp = pixel_warp(mapping, a, b)
    a_picture, b_picture = picture_mask(a), picture_mask(b)
    a_in_b = _warped(a_picture, warp, b, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
    shared_area = np.count_nonzero(a_in_b & b_picture)
    inside = (
        shared_area / (abs(np.linalg.det(warp)) * np.count_nonzero(a_picture)),
        shared_area / np.count_nonzero(b_picture),
    )
    shared = _eroded(a_in_b & b_picture, 2)
    if max(inside) < _LEAST_INSIDE or min(inside) < _LEAST_COVERED or shared.sum() < 2 * _TILE**2:
        return None

    a, b = (cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb).astype(np.float32) for image in (a, b))
    overlay = _Overlay(_warped(a, warp, b, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE), b, shared)
    agreement, is_bad = _detail_errors(overlay.reduced(_COARSE_SIDE))
    if agreement < _HOPELESS_AGREEMENT or not _colours_agree(overlay):
        return None

    errors = _large_errors(overlay)
    if _is_recoloured(overlay._replace(shared=shared & (errors == 0))):
        return None
    is_clean = agreement > _LEAST_AGREEMENT and not is_bad.any() and not errors.any()
    if _is_document(overlay.b[..., 0][overlay.shared]):
        whole = overlay._replace(
            shared=_eroded(_warped(np.ones_like(a_picture), warp, b, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT), 2)
        )
        is_marked = (False, False) if is_clean and not _differs_in_margins(whole, overlay) else None
    else:
        is_marked = (False, False) if is_clean else _marked_one(overlay, errors)
    return is_marked and Likeness(inside, is_marked)


def _differs_in_margins(whole: _Overlay, pictures: _Overlay) -> bool:
    """Or in its finest detail. Margins count if both have the same ground, and so are no bars."""
    is_same_ground = np.abs(whole.a[..., 0] - whole.b[..., 0])[whole.shared].mean() < _LARGE_ERROR / 2
    return bool(_detail_errors(whole if is_same_ground else pictures)[1].any())


def pixel_warp(mapping: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(3, 3): the mapping, from the pixels of `a` to those of `b`."""
    return _to_pixels(b) @ np.vstack([mapping, [0, 0, 1]]) @ np.linalg.inv(_to_pixels(a))


def _to_pixels(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    return np.array([[width, 0, -0.5], [0, height, -0.5], [0, 0, 1]])


def _warped(image: np.ndarray, warp: np.ndarray, onto: np.ndarray, flags: int, border: int) -> np.ndarray:
    return cv2.warpAffine(image, warp[:2], onto.shape[1::-1], flags=flags, borderMode=border)


def _within(image: np.ndarray, side: int) -> np.ndarray:
    return _scaled(image, *[side / max(image.shape[:2])] * 2)


def _scaled(image: np.ndarray, across: float, down: float) -> np.ndarray:
    """Never larger."""
    size = max(1, round(image.shape[1] * min(across, 1))), max(1, round(image.shape[0] * min(down, 1)))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _at_scale_of(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> np.ndarray:
    """So that warping `a` onto `b` skips none of its pixels."""
    return _scaled(a, *np.linalg.norm(pixel_warp(mapping, a, b)[:2, :2], axis=0))


def _eroded(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.erode(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8), borderValue=0) > 0


def _refined(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> np.ndarray:
    """Keypoints place the map to about a pixel, and the enhanced correlation coefficient to a fraction of one."""
    factor = _COARSE_SIDE / max(b.shape[:2])
    a, b = (cv2.cvtColor(_scaled(image, factor, factor), cv2.COLOR_RGB2GRAY) for image in (a, b))
    start = np.linalg.inv(pixel_warp(mapping, a, b))[:2].astype(np.float32)
    rounds = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-4)
    # The outermost strokes of a document are what places it best. The edge of a turned photograph would mislead.
    mask = np.ones_like(a) if _is_document(a) else _eroded(picture_mask(a), 2).view(np.uint8)
    try:
        _, found = cv2.findTransformECC(b, a, start, cv2.MOTION_AFFINE, rounds, mask, 3)
    except cv2.error:  # the two do not correlate, which comparing them will show
        return mapping
    if not 0.5 < np.linalg.det(found[:, :2]) * np.linalg.det(pixel_warp(mapping, a, b)) < 2:
        return mapping
    return (np.linalg.inv(_to_pixels(b)) @ np.linalg.inv(np.vstack([found, [0, 0, 1]])) @ _to_pixels(a))[:2]


def picture_mask(image: np.ndarray) -> np.ndarray:
    """Without the black or white that bars, or the corners of a turned picture, are filled with."""
    gray = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    corners = gray[[0, 0, -1, -1], [0, -1, 0, -1]]
    for is_fill in (lambda values: values <= 16, lambda values: values >= 239):
        if is_fill(corners).sum() >= 3 and max(gray.shape) >= _SMALLEST_WITH_BARS:
            outlines, _ = cv2.findContours((~is_fill(gray)).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            if outlines:
                return cv2.fillConvexPoly(np.zeros_like(gray), cv2.convexHull(np.concatenate(outlines)), 1)
    return np.ones_like(gray)


def _detail_errors(overlay: _Overlay) -> tuple[float, np.ndarray]:
    """The correlation of the two's detail, and a mask of the tiles where it differs."""
    weight = overlay.shared.astype(np.float32)
    near, far = (cv2.GaussianBlur(weight, (0, 0), sigma) + 1e-6 for sigma in (1, 3))

    def detail(image: np.ndarray) -> np.ndarray:
        smooth = cv2.GaussianBlur(image[..., 0] * weight, (0, 0), 1) / near * weight
        return smooth - cv2.GaussianBlur(smooth, (0, 0), 3) / far * weight

    a, b = detail(overlay.a), detail(overlay.b)
    a_energy, b_energy = (float(np.sum(values**2)) + 1e-3 for values in (a, b))
    agreement = float(np.sum(a * b) / np.sqrt(a_energy * b_energy))
    a *= np.sqrt(b_energy / a_energy)
    error, local_energy = (cv2.blur(values, (_TILE, _TILE)) for values in ((a - b) ** 2, a**2 + b**2))
    noise = b_energy / max(weight.sum(), 1) + 8
    return agreement, error > _WORST_TILE * (local_energy + noise)


def _colours_agree(overlay: _Overlay) -> bool:
    """A copy that was saved in grey has none to differ in. JPEG blurs fine colour, so this blurs it too."""
    coarse = overlay.reduced(12)
    a, b = coarse.a[coarse.shared], coarse.b[coarse.shared]
    return not len(a) or is_grey(a) or is_grey(b) or np.abs(a - b)[:, 1:].mean() < _WORST_TINT


def _is_recoloured(overlay: _Overlay) -> bool:
    """As one product is in another finish: the detail is the same, but some region's colour is not."""
    coarse = overlay.reduced(16)
    a, b = coarse.a[coarse.shared], coarse.b[coarse.shared]
    if not len(a):
        return False
    tone, *tint = np.abs(a - b).max(axis=0)
    if is_grey(a) != is_grey(b):
        return bool(tone > _WORST_GREY_TONE)
    return bool(tone > _WORST_TONE or max(tint) > _WORST_LOCAL_TINT)


def is_grey(ycrcb: np.ndarray) -> bool:
    return bool(np.abs(ycrcb[..., 1:] - np.float32(128)).mean() < 0.5)


def _large_errors(overlay: _Overlay) -> np.ndarray:
    """By how much `a` is brighter than `b`, where neither a change of tone nor a slight shift explains it; else 0."""
    a, b = (cv2.GaussianBlur(image[..., 0], (0, 0), 0.8) for image in (overlay.a, overlay.b))
    a, b = _in_one_tone(a, b, overlay.shared)
    nearby = np.ones((3, 3), np.uint8)
    (a_low, a_high), (b_low, b_high) = ((cv2.erode(image, nearby), cv2.dilate(image, nearby)) for image in (a, b))
    excess = np.maximum.reduce([a - b_high, b_low - a, b - a_high, a_low - b])
    # Resampling makes one's lines and edges softer than the other's.
    common_contrast = np.minimum(
        *(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, nearby, iterations=2) for image in (a, b))
    )
    is_large = (excess > _LARGE_ERROR + _SOFTENING * common_contrast) & overlay.shared
    is_large &= cv2.blur(is_large.astype(np.float32), (5, 5)) > 0.15  # a lone pixel is noise
    return np.where(is_large, a - b, 0)


def _in_one_tone(a: np.ndarray, b: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One is mapped by a parabola onto the other, whichever way fits better: clipping cannot be undone."""
    step = max(1, int(shared.sum()) // 2000)
    a_values, b_values = a[shared][::step], b[shared][::step]
    (a_curve, a_error), (b_curve, b_error) = _tone_curve(a_values, b_values), _tone_curve(b_values, a_values)
    return (_toned(a, a_curve), b) if a_error < b_error else (a, _toned(b, b_curve))


def _tone_curve(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """With its mean error. Large errors are weighted down, so that a mark does not bend it."""
    powers, weights = np.vander(source / 255, 3), np.ones(len(source))
    for _ in range(3):
        curve = np.linalg.lstsq(powers * weights[:, None], target * weights)[0]
        errors = np.abs(powers @ curve - target)
        weights = 1 / np.maximum(errors, 3)
    return curve.astype(np.float32), float(errors.mean())


def _toned(image: np.ndarray, curve: np.ndarray) -> np.ndarray:
    return np.clip(np.polyval(curve, image / np.float32(255)), 0, 255)


def _is_document(brightness: np.ndarray) -> bool:
    values = brightness.ravel()[::7]
    return bool(np.mean(np.abs(values - np.median(values)) <= 2) > _DOCUMENT_GROUND)


def _marked_one(overlay: _Overlay, errors: np.ndarray) -> tuple[bool, bool] | None:
    """Which of the two has a watermark or a caption, if that is all that they differ by."""
    is_error = errors != 0
    side = max(errors.shape)
    reach = np.ones((2 * round(0.02 * side) + 3,) * 2, np.uint8)
    rest = overlay.shared & ~(cv2.dilate(is_error.view(np.uint8), reach) > 0)
    if (
        not is_error.any()
        or is_error.sum() > _LARGEST_MARK * overlay.shared.sum()
        or 2 * rest.sum() < overlay.shared.sum()
    ):
        return None
    agreement, is_bad = _detail_errors(overlay._replace(shared=rest).reduced(_COARSE_SIDE))
    if agreement < _LEAST_AGREEMENT or is_bad.any():
        return None

    # A mark is made of strokes, or is a band along the edge. A thing that has moved is neither.
    is_solid = _eroded(is_error, max(2, round(_THICKEST_STROKE * side / 2)))
    rows = np.flatnonzero(overlay.shared.any(axis=1))
    is_in_middle = np.abs(np.arange(len(errors)) - rows.mean()) < 0.3 * len(rows)
    is_band = not is_error[is_in_middle].any() and is_error.any(axis=0).sum() > 0.8 * overlay.shared.any(axis=0).sum()
    if is_solid.sum() > 0.03 * is_error.sum() and not is_band:
        return None
    a_ink, b_ink = _ink_fraction(overlay.a, overlay.b, errors), _ink_fraction(overlay.b, overlay.a, -errors)
    return None if max(a_ink, b_ink) < 0.85 else (a_ink >= b_ink, a_ink < b_ink)


def _ink_fraction(marked: np.ndarray, plain: np.ndarray, errors: np.ndarray) -> float:
    """The fraction of the errors that translucent white explains, or else opaque black and white."""
    is_error = errors != 0
    is_brighter = errors[is_error] > 0
    marked_chroma, plain_chroma = (np.abs(image[is_error][:, 1:] - 128).sum(axis=1) for image in (marked, plain))
    is_paler = marked_chroma < plain_chroma + 8
    brightness, nearby = np.ascontiguousarray(marked[..., 0]), np.ones((3, 3), np.uint8)  # a stroke's edge is smoothed
    lightest, darkest = cv2.dilate(brightness, nearby)[is_error], cv2.erode(brightness, nearby)[is_error]
    is_opaque = np.where(is_brighter, lightest > 215, darkest < 40)
    translucent = np.mean(is_paler & is_brighter) ** 3  # cubed, since half of any errors are brighter
    return float(max(translucent, np.mean(is_paler & is_opaque)))
