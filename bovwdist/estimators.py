"""The parts of a run as scikit-learn transformers, which need no cluster and no store."""

import operator
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bovwdist.encoding import Encoder
from bovwdist.errors import InputError, TooFewDescriptors
from bovwdist.features import describe
from bovwdist.features.descriptors import Descriptors
from bovwdist.images.decode import from_memory
from bovwdist.settings import Encoding, Features, Vocabulary, first_problem
from bovwdist.vocabulary import BLOCK_ROWS, refine, sample_rows, start_mixture, sum_blocks
from bovwdist.vocabulary.gmm import Mixture
from bovwdist.vocabulary.kmeans import Codebook, seed_centres, too_few_message
from bovwdist.vocabulary.projection import Moments, Projection

Settings = TypeVar("Settings", bound=BaseModel)


def _checked(model: type[Settings], **values: Any) -> Settings:
    """A parameter grid may hold NumPy's numbers."""
    try:
        return model(**{name: v.item() if isinstance(v, np.generic) else v for name, v in values.items()})
    except ValidationError as error:
        key, fault = first_problem(error)
        raise InputError(f"{key[0]} {fault}") from None


class _Extractor(TransformerMixin, BaseEstimator):
    _kind: ClassVar[str]

    def fit(self, X: Iterable[np.ndarray], y: object = None) -> Self:
        return self

    def transform(self, X: Iterable[np.ndarray]) -> list[np.ndarray]:
        """From PIL images or 8-bit arrays, grey or RGB, to one (n, 128) float32 array each."""
        features = _checked(Features, kind=self._kind, **self.get_params())
        return [describe(from_memory(image), features).rows for image in X]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class SIFT(_Extractor):
    """OpenCV's keypoint SIFT. `max_points=0` keeps all; `root` gives RootSIFT."""

    _kind = "sift"

    def __init__(self, max_points: int = 0, contrast: float = 0.04, root: bool = False) -> None:
        self.max_points, self.contrast, self.root = max_points, contrast, root


class DenseSIFT(_Extractor):
    """Upright SIFT every `step` pixels, at `scales` sizes that shrink by the root of 2."""

    _kind = "dense-sift"

    def __init__(self, step: int = 3, bin_size: int = 8, scales: int = 5, root: bool = False) -> None:
        self.step, self.bin_size, self.scales, self.root = step, bin_size, scales, root


class _Encoding(TransformerMixin, BaseEstimator):
    words: int
    pca: int | None
    sample_per_word: int
    rounds: int
    random_state: int | None

    def _settings(self) -> tuple[Encoding, bool]:
        """The encoding, and whether its projection whitens."""
        raise NotImplementedError

    def fit(self, X: Sequence[np.ndarray], y: object = None) -> Self:
        """`X` holds an (n, width) array of descriptors for each image."""
        encoding, whiten = self._settings()
        given = {"words": self.words, "pca": self.pca or 0, "sample_per_word": self.sample_per_word}
        settings = _checked(Vocabulary, **given, rounds=self.rounds)
        seed = int(np.random.default_rng(self.random_state).integers(2**32))
        sample = _sample(X, settings, seed)
        parts = np.array_split(sample, max(1, round(len(sample) / BLOCK_ROWS)))
        projection = Projection.fit(reduce(operator.add, map(Moments.of, parts)), settings.pca, whiten, xy=0)
        blocks = [projection.apply(_unplaced(part)) for part in parts]
        total = partial(sum_blocks, blocks)
        start = Codebook(seed_centres(blocks, settings.words, projection.width, seed))
        fitted = refine(start_mixture(start, total) if encoding.kind == "fisher" else start, total, settings.rounds)
        self.encoder_, self.n_iter_ = Encoder(encoding, projection, fitted.words), len(fitted.trace)
        if isinstance(words := fitted.words, Mixture):
            self.means_, self.variances_, self.weights_ = words.means, words.variances, words.weights
        else:
            self.cluster_centers_ = words.centres
        return self

    def transform(self, X: Sequence[np.ndarray]) -> np.ndarray:
        """One float32 row per image: zeros for an image with no descriptors."""
        check_is_fitted(self)
        vectors = np.empty((len(X), self.encoder_.length), np.float32)
        for index, rows in enumerate(X):
            vectors[index] = self.encoder_.encode(_unplaced(_as_descriptors(rows)))
        return vectors


class BagOfWords(_Encoding):
    """The rooted histogram of k-means words at unit length, or with `counts` the raw one."""

    def __init__(
        self,
        words: int = 1024,
        pca: int | None = None,
        counts: bool = False,
        sample_per_word: int = 200,
        rounds: int = 20,
        random_state: int | None = 0,
    ) -> None:
        self.words, self.pca, self.counts = words, pca, counts
        self.sample_per_word, self.rounds, self.random_state = sample_per_word, rounds, random_state

    def _settings(self) -> tuple[Encoding, bool]:
        return _checked(Encoding, kind="vq", counts=self.counts), False


class VLAD(_Encoding):
    """Summed residuals from k-means words. `whiten` applies to the PCA, so `pca=None` turns off both."""

    def __init__(
        self,
        words: int = 64,
        pca: int | None = 100,
        whiten: bool = True,
        sample_per_word: int = 1000,
        rounds: int = 20,
        random_state: int | None = 0,
    ) -> None:
        self.words, self.pca, self.whiten = words, pca, whiten
        self.sample_per_word, self.rounds, self.random_state = sample_per_word, rounds, random_state

    def _settings(self) -> tuple[Encoding, bool]:
        return Encoding(kind="vlad"), bool(self.whiten and self.pca)


class FisherVector(_Encoding):
    """The improved Fisher vector of a diagonal GMM: all mean blocks, then all variance blocks."""

    def __init__(
        self,
        words: int = 64,
        pca: int | None = 80,
        sample_per_word: int = 1000,
        rounds: int = 50,
        random_state: int | None = 0,
    ) -> None:
        self.words, self.pca = words, pca
        self.sample_per_word, self.rounds, self.random_state = sample_per_word, rounds, random_state

    def _settings(self) -> tuple[Encoding, bool]:
        return Encoding(kind="fisher"), False


def _as_descriptors(given: object) -> np.ndarray:
    rows = np.asarray([] if given is None else given, np.float32)  # OpenCV 4 gives None for no keypoints
    if not rows.size:
        return np.zeros((0, 0), np.float32)
    if rows.ndim != 2:
        raise InputError(f"each image's descriptors must have the shape (n, width), not {rows.shape}")
    with np.errstate(all="ignore"):
        if not np.isfinite(np.vdot(rows, rows)):
            raise InputError("the descriptors hold NaN, infinity or values too large to square")
    return rows


def _unplaced(rows: np.ndarray) -> Descriptors:
    return Descriptors(rows, np.zeros((len(rows), 2), np.float32))


def _sample(images: Sequence[np.ndarray], settings: Vocabulary, seed: int) -> np.ndarray:
    if not (described := [rows for rows in map(_as_descriptors, images) if len(rows)]):
        raise TooFewDescriptors(too_few_message(0, settings.words))
    if len(widths := {rows.shape[1] for rows in described}) > 1:
        raise InputError(f"the descriptors have different widths, {min(widths)} and {max(widths)}")
    share = -(-settings.words * settings.sample_per_word // len(described))
    sample = np.concatenate([rows[sample_rows(len(rows), share, [seed, n])] for n, rows in enumerate(described)])
    return sample[np.random.default_rng(seed).permutation(len(sample))]
