"""What a visual word looks like: the patches nearest to it, among a few dozen of the run's images."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.artifacts.vocabulary import load_encoder
from bovwdist.features.resizing import resized
from bovwdist.inputs.decoding.decode import jpeg_bytes
from bovwdist.inputs.decoding.pixels import pixels_of
from bovwdist.model import Model
from bovwdist.serving.originals import read_originals

_SAMPLED_IMAGES = 48
_DESCRIPTORS_PER_IMAGE = 1000
_PATCHES_PER_WORD = 24
_SHOWN_SIDE = 96  # pixels


class _QuantizedImage(NamedTuple):
    """An image, and for each of its descriptors the position, the nearest word and the distance to that word."""

    row: int
    pixels: np.ndarray
    points: np.ndarray  # (descriptors, 2), as fractions of width and height
    words: np.ndarray
    distances: np.ndarray


class Patches:
    """A sample of a run's images, with their descriptors assigned to one channel's words.

    Attributes
    ----------
    caveat : str or None
        What to tell the user if thumbnails had to stand in for some images.
    """

    def __init__(self, model: Model, channel_name: str) -> None:
        variant = model.fitted.variant
        variant.require_usable()
        channel = variant.channels[channel_name]
        encoder = load_encoder(model.fitted.vocabularies[channel_name], channel.encoding)
        extractors = dict(zip(variant.channels, model.fitted.extractors(), strict=True))
        extractor = extractors[channel_name].at_one_scale()  # so that all patches have one size
        rows = np.flatnonzero(model.catalogue.vectors.described)[:_SAMPLED_IMAGES]
        originals = read_originals(model.catalogue, rows.tolist())

        self.caveat = originals.caveat
        self._patch_side = extractor.patch_side
        self._images: list[_QuantizedImage] = []
        for row, content in originals.contents.items():
            pixels = pixels_of(content, variant.images.max_side, variant.limits)
            descriptors = extractor.describe(pixels)
            if not len(descriptors.rows):
                continue
            step = math.ceil(len(descriptors.rows) / _DESCRIPTORS_PER_IMAGE)
            descriptors = descriptors.take(slice(None, None, step))
            words, distances = encoder.nearest_words(descriptors)
            working_pixels = extractor.at_working_size(pixels)
            self._images.append(_QuantizedImage(row, working_pixels, descriptors.points, words, distances))

    def of(self, word: int) -> list[tuple[int, bytes]]:
        """Return a word's patches as (row, JPEG), the most typical first. Each image gives at most one."""
        candidates = []
        for image in self._images:
            members = np.flatnonzero(image.words == word)
            if len(members):
                nearest = members[image.distances[members].argmin()]
                candidates.append((image.distances[nearest], image, image.points[nearest]))
        candidates.sort(key=lambda candidate: candidate[0])
        return [(image.row, self._cut(image.pixels, point)) for _, image, point in candidates[:_PATCHES_PER_WORD]]

    def _cut(self, pixels: np.ndarray, point: np.ndarray) -> bytes:
        height, width = pixels.shape[:2]
        centre = point * (width, height) - 0.5  # OpenCV puts the first pixel's centre at 0
        patch = cv2.getRectSubPix(pixels, (self._patch_side, self._patch_side), centre.tolist())
        return jpeg_bytes(resized(patch, _SHOWN_SIDE), 90)


_cached_patches = lru_cache(maxsize=8)(Patches)


def patches_for(model: Model, channel_name: str) -> Patches:
    """Return a channel's `Patches`. They are cached, unless some images were out of reach and may come back."""
    patches = _cached_patches(model, channel_name)
    if patches.caveat:
        _cached_patches.cache_clear()
    return patches
