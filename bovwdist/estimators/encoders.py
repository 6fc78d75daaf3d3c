"""Transformers from each image's descriptors to one vector. Their defaults and their training are a run's."""

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bovwdist.encoding.base import Encoding
from bovwdist.encoding.encoder import Encoder
from bovwdist.encoding.fisher import Fisher
from bovwdist.encoding.vlad import Vlad
from bovwdist.encoding.vq import VectorQuantization
from bovwdist.errors import InputError, TooFewDescriptors
from bovwdist.estimators.parameters import checked
from bovwdist.features.descriptors import Descriptors
from bovwdist.settings import VocabularySettings
from bovwdist.vocabulary.gmm import Mixture
from bovwdist.vocabulary.kmeans import too_few_message
from bovwdist.vocabulary.projection import Moments, Projection
from bovwdist.vocabulary.training import begin, initial_centres, sample_rows, train
from bovwdist.vocabulary.words import BLOCK_ROWS, statistics_in_memory

_VQ, _VLAD, _FISHER = (kind.vocabulary_defaults for kind in (VectorQuantization, Vlad, Fisher))


class _EncoderTransformer(TransformerMixin, BaseEstimator):
    words: int
    pca: int | None
    sample_per_word: int
    rounds: int
    random_state: int | None

    def fit(self, X: Sequence[np.ndarray], y: object = None) -> Self:
        """Fit the vocabulary on an equal quota of each image's descriptors.

        Parameters
        ----------
        X : list of ndarray, shape (n, width)
            Each image's descriptors. `None`, as OpenCV gives it, stands for none.
        y : ignored
        """
        encoding = self._encoding()
        assert encoding.words_class
        settings = checked(
            VocabularySettings,
            words=self.words,
            pca=self.pca or 0,
            whiten=self._whitens(),
            sample_per_word=self.sample_per_word,
            rounds=self.rounds,
        )
        seed = int(np.random.default_rng(self.random_state).integers(2**32))
        sample = _sample(X, settings, seed)
        parts = np.array_split(sample, max(1, round(len(sample) / BLOCK_ROWS)))
        projection = Projection.fit(reduce(operator.add, map(Moments.of, parts)), settings.pca, settings.whiten, xy=0)

        blocks = [projection.apply(_unplaced(part)) for part in parts]
        loaders = [partial(blocks.__getitem__, index) for index in range(len(blocks))]
        centres = initial_centres(encoding.words_class, loaders, (settings.words, projection.width), seed)
        e_step = partial(statistics_in_memory, blocks)
        trained = train(begin(encoding.words_class, centres, e_step), e_step, settings.rounds)

        self.encoder_ = Encoder(encoding, projection, trained.words)
        self.n_iter_ = len(trained.trace)
        self._publish(trained.words)
        return self

    def transform(self, X: Sequence[np.ndarray]) -> np.ndarray:
        """Encode images.

        Parameters
        ----------
        X : list of ndarray, shape (n, width)
            Each image's descriptors.

        Returns
        -------
        ndarray of float32, shape (images, length)
            An image with no descriptors has zeros.
        """
        check_is_fitted(self)
        vectors = np.empty((len(X), self.encoder_.length), np.float32)
        for index, rows in enumerate(X):
            vectors[index] = self.encoder_.encode(_unplaced(_as_descriptors(rows)))
        return vectors

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def _encoding(self) -> Encoding:
        raise NotImplementedError

    def _whitens(self) -> bool:
        return False

    def _publish(self, words: Any) -> None:
        """Under scikit-learn's names."""
        self.cluster_centers_ = words.centres


class BagOfWords(_EncoderTransformer):
    """The histogram of each descriptor's nearest k-means word.

    Parameters
    ----------
    words : int, default 1024
    pca : int, optional
        Project the descriptors to so many dimensions first.
    counts : bool, default False
        Give raw counts, and not their roots at unit length.
    sample_per_word : int, default 200
        The vocabulary is fitted on so many descriptors for each word.
    rounds : int, default 6
        The most rounds of Lloyd's algorithm, after a pass of mini-batch k-means.
    random_state : int or None, default 0

    Attributes
    ----------
    cluster_centers_ : ndarray, shape (words, width)
    n_iter_ : int
        The rounds that were run.

    Examples
    --------
    >>> BagOfWords(words=500).fit_transform(SIFT().transform(images)).shape
    (len(images), 500)
    """

    def __init__(
        self,
        words: int = _VQ["words"],
        pca: int | None = None,
        counts: bool = False,
        sample_per_word: int = _VQ["sample_per_word"],
        rounds: int = _VQ["rounds"],
        random_state: int | None = 0,
    ) -> None:
        self.words = words
        self.pca = pca
        self.counts = counts
        self.sample_per_word = sample_per_word
        self.rounds = rounds
        self.random_state = random_state

    def _encoding(self) -> Encoding:
        return checked(VectorQuantization, counts=self.counts)


class VLAD(_EncoderTransformer):
    """The summed residuals from each k-means word, of length words x width.

    Parameters
    ----------
    words : int, default 64
    pca : int or None, default 100
        Project the descriptors to so many dimensions first. `None` turns off whitening too.
    whiten : bool, default True
        Even out the projection's axes.
    sample_per_word : int, default 1000
        The vocabulary is fitted on so many descriptors for each word.
    rounds : int, default 20
        The most rounds of Lloyd's algorithm, after a pass of mini-batch k-means.
    random_state : int or None, default 0

    Attributes
    ----------
    cluster_centers_ : ndarray, shape (words, width)
    n_iter_ : int
        The rounds that were run.

    Examples
    --------
    >>> make_pipeline(DenseSIFT(), VLAD(words=32), LinearSVC()).fit(images, labels)
    """

    def __init__(
        self,
        words: int = _VLAD["words"],
        pca: int | None = _VLAD["pca"],
        whiten: bool = _VLAD["whiten"],
        sample_per_word: int = _VLAD["sample_per_word"],
        rounds: int = _VLAD["rounds"],
        random_state: int | None = 0,
    ) -> None:
        self.words = words
        self.pca = pca
        self.whiten = whiten
        self.sample_per_word = sample_per_word
        self.rounds = rounds
        self.random_state = random_state

    def _encoding(self) -> Encoding:
        return Vlad()

    def _whitens(self) -> bool:
        return bool(self.whiten and self.pca)


class FisherVector(_EncoderTransformer):
    """The improved Fisher vector of a diagonal GMM: all mean blocks, then all variance blocks.

    Its length is 2 x words x width.

    Parameters
    ----------
    words : int, default 64
        The number of Gaussians.
    pca : int or None, default 80
        Project the descriptors to so many dimensions first.
    sample_per_word : int, default 1000
        The mixture is fitted on so many descriptors for each Gaussian.
    rounds : int, default 50
        The most rounds of EM.
    random_state : int or None, default 0

    Attributes
    ----------
    means_, variances_ : ndarray, shape (words, width)
    weights_ : ndarray, shape (words,)
    n_iter_ : int
        The rounds that were run.

    Examples
    --------
    >>> make_pipeline(DenseSIFT(), FisherVector(), LinearSVC()).fit(images, labels)
    """

    def __init__(
        self,
        words: int = _FISHER["words"],
        pca: int | None = _FISHER["pca"],
        sample_per_word: int = _FISHER["sample_per_word"],
        rounds: int = _FISHER["rounds"],
        random_state: int | None = 0,
    ) -> None:
        self.words = words
        self.pca = pca
        self.sample_per_word = sample_per_word
        self.rounds = rounds
        self.random_state = random_state

    def _encoding(self) -> Encoding:
        return Fisher()

    def _publish(self, words: Mixture) -> None:
        self.means_, self.variances_, self.weights_ = words.means, words.variances, words.weights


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
    """With no pyramid and no `xy`, positions play no part."""
    return Descriptors(rows, np.zeros((len(rows), 2), np.float32))


def _sample(images: Sequence[np.ndarray], settings: VocabularySettings, seed: int) -> np.ndarray:
    """(rows, width), shuffled."""
    if not (described := [rows for rows in map(_as_descriptors, images) if len(rows)]):
        raise TooFewDescriptors(too_few_message(0, settings.words))
    if len(widths := {rows.shape[1] for rows in described}) > 1:
        raise InputError(f"the descriptors have different widths, {min(widths)} and {max(widths)}")
    quota = settings.quota(len(described))
    sample = np.concatenate(
        [rows[sample_rows(len(rows), quota, [seed, index])] for index, rows in enumerate(described)]
    )
    return sample[np.random.default_rng(seed).permutation(len(sample))]
