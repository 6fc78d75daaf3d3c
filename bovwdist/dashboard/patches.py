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

_IMAGES, _DESCRIPTORS_PER_IMAGE, _PATCHES = 48, 1000, 24
_SHOWN_SIDE = 96


class _Assigned(NamedTuple):
    """An image, and the word of each of its descriptors."""

    row: int
    image: np.ndarray
    points: np.ndarray
    words: np.ndarray
    distances: np.ndarray


class Patches:
    def __init__(self, model: Model, channel_name: str) -> None:
        variant = model.fitted.variant
        variant.require_usable()
        channel = variant.channels[channel_name]
        encoder = load_encoder(model.fitted.vocabularies[channel_name], channel.encoding)
        extractor = channel.features.at_one_scale()
        originals = read_originals(
            model.catalogue, np.flatnonzero(model.catalogue.vectors.described)[:_IMAGES].tolist()
        )

        self.caveat, self._patch_side = originals.caveat, extractor.patch_side
        self._images: list[_Assigned] = []
        for row, content in originals.contents.items():
            image = pixels_of(content, variant.images.max_side, variant.limits)
            found = extractor.describe(image)
            if len(found.rows):
                found = found.take(slice(None, None, math.ceil(len(found.rows) / _DESCRIPTORS_PER_IMAGE)))
                words, distances = encoder.nearest_words(found)
                self._images.append(_Assigned(row, extractor.at_working_size(image), found.points, words, distances))

    def of(self, word: int) -> list[tuple[int, bytes]]:
        """Rows and JPEGs, the most typical first, and one from each image at most."""
        nearest = []
        for assigned in self._images:
            if len(members := np.flatnonzero(assigned.words == word)):
                index = members[assigned.distances[members].argmin()]
                nearest.append((assigned.distances[index], assigned, assigned.points[index]))
        nearest.sort(key=lambda found: found[0])
        return [(assigned.row, self._cut(assigned.image, point)) for _, assigned, point in nearest[:_PATCHES]]

    def _cut(self, image: np.ndarray, point: np.ndarray) -> bytes:
        height, width = image.shape[:2]
        centre = point * (width, height) - 0.5
        patch = cv2.getRectSubPix(image, (self._patch_side, self._patch_side), centre.tolist())
        return jpeg_bytes(resized(patch, _SHOWN_SIDE), 90)


_cached = lru_cache(maxsize=8)(Patches)


def patches_for(model: Model, channel_name: str) -> Patches:
    if (patches := _cached(model, channel_name)).caveat:
        _cached.cache_clear()  # the images may come back
    return patches
