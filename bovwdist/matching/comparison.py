"""The one rule for copies: a file is spare only if another holds all that it shows, in at least as much real detail.

Each of the two is explained as an edit of the other. The spare one must show nothing of its own. There must also be a
sign that it was made from the other, or that it is the poorer of two files that were made from one picture. People
delete files on this answer, so doubt means no.

In each function, `spare` is the derivation of the file that would go, and `kept` that of the one that would stay.
"""

import enum

import numpy as np

from bovwdist.matching.compression import steps_at
from bovwdist.matching.derivation import Derivation
from bovwdist.matching.picture import Picture
from bovwdist.matching.registration import register
from bovwdist.provenance import Provenance

_WHOLE = 0.9  # of a picture must be in its copy for that to be more than a part of it
_LEAST_SHARED = 0.1  # of each of the two
_SMALLEST_SIDE = 16  # pixels

# These are shares of a file's coefficients that lie beyond its rounding.
_EXACT = 0.003
_EXACT_BUT_FOR_CLIPPING = 0.015
_NEARLY_EXACT = 0.03
_EXPLAINED = 0.12
_BETTER = 0.6  # is the most that the better of two explanations leaves, of what the worse one does
_FAR_FINER = 0.2  # is the gap between two saves of one picture, of which one has far finer steps

_CLEAR_TRACE = 0.12  # is the least gap between two traces that says which file has inherited
_STRONG_TRACE = 0.2  # a weaker one can come from clipping, or from coarse steps on one grid
_MORE_DETAIL, _MUCH_MORE_DETAIL = 3, 10  # between what each file has and the other lacks
_SOME_DETAIL, _REAL_DETAIL = 0.3, 0.6  # as `Picture.detail_beyond` measures it
_ENLARGED, _RESIZED = 1.02, 0.2  # a zoom, and a change of zoom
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
    if min(*a.shape, *b.shape) < _SMALLEST_SIDE:
        return Spare.NO, Spare.NO
    if not (_holds_no_more(a.provenance, b.provenance) or _holds_no_more(b.provenance, a.provenance)):
        return Spare.NO, Spare.NO
    of_b = Derivation(b, a, register(a.gray, b.gray, mapping))
    of_a = of_b.reversed()
    if min(of_a.shared, of_b.shared) < _LEAST_SHARED:
        return Spare.NO, Spare.NO
    return _verdict(of_a, of_b), _verdict(of_b, of_a)


def _holds_no_more(spare: Provenance, kept: Provenance) -> bool:
    """Whether a file holds nothing beside its pixels that the other lacks. Two capture times are two photographs."""
    keeps_time = kept.captured.startswith(spare.captured)
    return keeps_time and not spare.has_unread_data and kept.is_transparent >= spare.is_transparent


def _verdict(spare: Derivation, kept: Derivation) -> Spare:
    if not (_holds_no_more(spare.child.provenance, kept.child.provenance) and spare.shows_nothing_more):
        return Spare.NO
    if kept.is_grey > spare.is_grey or _may_be_another_shot(spare, kept) or not _is_the_lesser(spare, kept):
        return Spare.NO
    return Spare.SAME_PICTURE if kept.shared > _WHOLE else Spare.PART


def _may_be_another_shot(spare: Derivation, kept: Derivation) -> bool:
    """Whether the frames lie as in a closer shot, a pan or a shake, and nothing proves the spare one to be an edit."""
    is_closer = spare.zoom > _ENLARGED and kept.shared <= _WHOLE
    is_panned = spare.has_border and kept.has_border and not spare.is_tilted
    is_shaken = spare.is_resampled and max(spare.zoom, kept.zoom) < _ENLARGED and not spare.is_tilted
    if not (is_closer or is_panned or is_shaken):
        return False
    return spare.rounding.beyond > _EXACT_BUT_FOR_CLIPPING and not _inherits_rounding(spare, kept)


def _is_the_lesser(spare: Derivation, kept: Derivation) -> bool:
    """Weigh the signs in order of their strength. The first that speaks for either file decides."""
    for sign in (_inherits_rounding, _is_saved_from):
        if sign(kept, spare) or sign(spare, kept):
            return not sign(kept, spare)
    if kept.has_border and kept.has_seam:  # the spare one was pasted into the other
        return False
    for sign in (_is_altered, _is_poorer):
        if sign(kept, spare) or sign(spare, kept):
            return not sign(kept, spare)
    return _may_share_a_source(spare, _EXACT) and _may_share_a_source(kept, _EXACT)


def _inherits_rounding(spare: Derivation, kept: Derivation) -> bool:
    """Whether the spare one still carries the rounding of the other's JPEG."""
    own, other = spare.rounding, kept.rounding
    is_clear = other.trace > max(_STRONG_TRACE, own.trace + _CLEAR_TRACE)
    return other.is_inherited and other.beyond < _EXPLAINED and is_clear


def _is_saved_from(spare: Derivation, kept: Derivation) -> bool:
    """Whether the spare one differs from an edit of the other by its own rounding, and not the other way round."""
    own, other = spare.rounding, kept.rounding
    if not (own.beyond < min(_EXPLAINED, _BETTER * other.beyond - 0.005) and _is_telling(spare)):
        return False
    if kept.zoom > _ENLARGED and other.beyond < _EXPLAINED and own.beyond > _EXACT:
        return False  # an enlargement can be undone almost exactly
    if own.beyond < _NEARLY_EXACT:
        return own.is_even or own.trace < other.trace + _CLEAR_TRACE
    # Two JPEGs on one grid can cancel each other's traces.
    return own.is_even and (spare.is_resampled or other.is_even)


def _is_altered(spare: Derivation, kept: Derivation) -> bool:
    """Whether the spare one has gained a mark or a border, lost its colour or its metadata, or been unpacked."""
    own, other = spare.rounding, kept.rounding
    if own.beyond > other.beyond + _NEARLY_EXACT or own.is_inherited > other.is_inherited:
        return False
    if not spare.shows_nothing_more or _may_have_more_detail(spare, kept):
        return False
    if spare.has_border or kept.child.provenance.is_from_camera > spare.child.provenance.is_from_camera:
        return True
    is_unpacked = kept.child.provenance.has_other_loss and spare.child.is_lossless
    is_explained = own.beyond < _EXPLAINED and (own.is_even or spare.is_plain)
    return is_explained and (spare.is_marked or spare.is_grey > kept.is_grey or is_unpacked)


def _may_have_more_detail(spare: Derivation, kept: Derivation) -> bool:
    """Whether the spare one has more pixels, and it is not clear that they are only an enlargement."""
    if spare.zoom < _ENLARGED or spare.rounding.beyond < _EXPLAINED:
        return False
    return spare.rounding.beyond > _BETTER * kept.rounding.beyond or spare.finer_detail > _REAL_DETAIL


def _is_poorer(spare: Derivation, kept: Derivation) -> bool:
    """Whether the spare one has less real detail, as the smaller or the coarser of two saves of one picture has."""
    own, other = spare.rounding, kept.rounding
    if not own.is_even and own.trace > max(other.trace, 0) + _CLEAR_TRACE and own.beyond > _EXACT:
        # The other may have been made from it. The clipped ripples around print leave such a trace too.
        return _has_lost_detail(spare, kept, _MUCH_MORE_DETAIL)
    gap = other.beyond - own.beyond
    if kept.zoom > 1 + _RESIZED and other.beyond < _EXPLAINED:
        return False  # the other has more pixels, but no more detail
    is_coarser = (gap > _NEARLY_EXACT and _may_share_a_source(spare, _EXACT)) or (
        gap > _FAR_FINER and _may_share_a_source(spare, _EXACT_BUT_FOR_CLIPPING) and not own.is_inherited
    )
    is_enlarged = spare.zoom > 1 + _RESIZED and spare.is_plain and own.beyond < _EXPLAINED and other.beyond < _EXPLAINED
    return is_coarser or is_enlarged or _has_lost_detail(spare, kept, _MORE_DETAIL) or _is_transcoded(spare, kept)


def _has_lost_detail(spare: Derivation, kept: Derivation, ratio: float) -> bool:
    """Whether the spare one was reduced, and perhaps enlarged again, so that it lacks detail which the other has."""
    if abs(spare.zoom - 1) < _RESIZED:
        return False
    flat, detailed = kept.own_detail  # noise is spread evenly, and real detail is not
    if detailed < max(2, 2.5 * flat, ratio * spare.own_detail.detailed):
        return False
    if spare.zoom > 1:
        return spare.finer_detail < _REAL_DETAIL
    is_much_more = detailed > _MUCH_MORE_DETAIL * spare.own_detail.detailed
    return kept.finer_detail > (_SOME_DETAIL if is_much_more else _REAL_DETAIL)


def _is_transcoded(spare: Derivation, kept: Derivation) -> bool:
    """Whether the spare one has the loss of WebP, HEIC or AVIF, beside a file of fair quality that has none of it."""
    has_lost = spare.child.provenance.has_other_loss > kept.child.provenance.has_other_loss
    is_fair = bool(kept.child.worst_steps[:3].sum() <= _FAIR_STEPS)
    return has_lost and is_fair and spare.zoom < _ENLARGED and spare.rounding.beyond > _EXPLAINED


def _may_share_a_source(derivation: Derivation, tolerance: float) -> bool:
    """Whether the two differ by no more than the rounding of both. Resampling widens the tolerance."""
    if derivation.is_resampled:
        is_explained = _is_telling(derivation) and not derivation.is_toned
        return is_explained and derivation.rounding.beyond_both < _NEARLY_EXACT
    return derivation.is_plain and derivation.rounding.beyond_both < tolerance


def _is_telling(derivation: Derivation) -> bool:
    """Whether an explanation counts. A filter can be undone, so with fine steps it explains either file."""
    return derivation.is_plain or bool(derivation.child.steps[:3].sum() > _FINE_STEPS)
