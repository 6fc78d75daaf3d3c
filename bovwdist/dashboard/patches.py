"""What a visual word looks like: the patches nearest to it, among a few dozen of the run's images."""

from functools import lru_cache

import cv2
import numpy as np

from bovwdist.features import at_working_size, describe
from bovwdist.features.resizing import resized
from bovwdist.images.decode import jpeg_bytes
from bovwdist.model import Model
from bovwdist.settings import Features
from bovwdist.stages.queries import pixels_of
from bovwdist.stages.vocabulary import load_encoder
from bovwdist.vocabulary import Words
from bovwdist.vocabulary.kmeans import Codebook

_IMAGES, _DESCRIPTORS_PER_IMAGE, _PATCHES = 48, 1000, 24
_KEYPOINT_SPAN, _SHOWN_SIDE = 32, 96


class Patches:
    def __init__(self, model: Model, channel: str) -> None:
        variant, searcher = model.fitted.variant, model.searcher
        settings = variant.channels[channel]
        encoder = load_encoder(model.fitted.vocabularies[channel], settings.encoding)
        assert encoder.words
        # At one scale, a dense descriptor's place also tells its size.
        features = settings.features.model_copy(update={"scales": 1, "mirror": False})
        self._span, self._seen = _span(features), []
        pictures = searcher.pictures(np.flatnonzero(model.catalogue.vectors.described)[:_IMAGES].tolist())
        self.caveat = pictures.caveat
        for row, content in pictures.contents.items():
            image = pixels_of(content, variant.images.max_side, variant.limits)
            found = describe(image, features)
            if len(found.rows):
                found = found.take(np.s_[:: -(-len(found.rows) // _DESCRIPTORS_PER_IMAGE)])
                words, gaps = _assign(encoder.projection.apply(found)[:, : encoder.projection.width], encoder.words)
                self._seen.append((row, at_working_size(image, features), found.points, words, gaps))

    def of(self, word: int) -> list[tuple[int, bytes]]:
        """Rows and JPEGs, the most typical first, and one from each image at most."""
        best = []
        for row, image, points, words, gaps in self._seen:
            if len(own := np.flatnonzero(words == word)):
                nearest = own[gaps[own].argmin()]
                best.append((gaps[nearest], row, image, points[nearest] * image.shape[1::-1] - 0.5))
        return [
            (row, self._cut(image, centre)) for _, row, image, centre in sorted(best, key=lambda b: b[:2])[:_PATCHES]
        ]

    def _cut(self, image: np.ndarray, centre: np.ndarray) -> bytes:
        patch = cv2.getRectSubPix(image, (self._span, self._span), centre.tolist())
        return jpeg_bytes(resized(patch, _SHOWN_SIDE), 90)


_cached = lru_cache(maxsize=8)(Patches)


def patches_for(model: Model, channel: str) -> Patches:
    if (patches := _cached(model, channel)).caveat:
        _cached.cache_clear()  # the images may come back
    return patches


def _span(features: Features) -> int:
    bins = {"dense-sift": 5, "dense-colour": 4}.get(features.kind)
    return bins * features.bin_size if bins else _KEYPOINT_SPAN


def _assign(rows: np.ndarray, words: Words) -> tuple[np.ndarray, np.ndarray]:
    """Each row's word, and minus twice its log-density there."""
    if isinstance(words, Codebook):
        means, variances, costs = words.centres, np.ones_like(words.centres), 0
    else:
        means, variances = words.means, words.variances
        costs = np.log(variances).sum(axis=1) - 2 * np.log(words.weights)
    gaps = rows**2 @ (1 / variances).T - 2 * rows @ (means / variances).T + (means**2 / variances).sum(axis=1) + costs
    return gaps.argmin(axis=1), gaps.min(axis=1)
