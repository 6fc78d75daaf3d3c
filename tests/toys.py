"""An extractor, an encoding and a search mode, each added as a user would add one."""

import numpy as np

from bovwdist import Codebook, Descriptors, Encoding, Extractor, Scored, SearchMode


class Patches(Extractor):
    """Grey squares with their mean taken off."""

    size: int = 4

    def compute(self, rgb):
        rows, columns = (length // self.size for length in rgb.shape[:2])
        gray = rgb[: rows * self.size, : columns * self.size].mean(axis=2, dtype=np.float32)
        patches = gray.reshape(rows, self.size, columns, self.size).swapaxes(1, 2).reshape(rows * columns, -1)
        y, x = (np.indices((rows, columns), np.float32).reshape(2, -1) + 0.5) / np.float32([[rows], [columns]])
        return Descriptors(patches - patches.mean(axis=1, keepdims=True), np.column_stack([x, y]))


class BatchedPatches(Extractor):
    def compute_batch(self, images):
        assert 0 < len(images) <= self.batch_size
        return [Patches(kind="patches").compute(image) for image in images]


def batched_patches():
    return BatchedPatches(kind="patches").compute_batch


class CappedCounts(Encoding):
    cap: int = 1

    words_class = Codebook
    vocabulary_defaults = {"words": 24, "pca": 0}  # noqa: RUF012

    def region_vectors(self, statistics, words):
        return np.minimum(statistics.mass, self.cap)


class Farthest(SearchMode):
    offset: float = 0

    meaning = "the least alike first"

    def score(self, query, gallery):
        rows, similarities = query.similarities()
        return Scored(rows, self.offset - similarities)
