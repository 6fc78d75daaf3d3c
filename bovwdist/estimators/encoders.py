"""Transformers from each image's descriptors to one vector. Their defaults and their training are a run's."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bovwdist.encoding.base import Encoding
from bovwdist.encoding.encoder import Encoder
from bovwdist.encoding.fisher import Fisher
from bovwdist.encoding.mean import Mean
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
from bovwdist.vocabulary.words import BLOCK_ROWS, Training, Words, statistics_in_memory

_VQ, _VLAD, _FISHER = (kind.vocabulary_defaults for kind in (VectorQuantization, Vlad, Fisher))


Described = np.ndarray | Descriptors | None  # one image's


@dataclass(repr=False, eq=False, kw_only=True)
class _EncoderTransformer(TransformerMixin, BaseEstimator):
    xy: float = 0
    pyramid: str = "1x1"
    bits: int = 32
    mirror_order: np.ndarray | None = None

    _encoding: ClassVar[type[Encoding]]

    def fit(self, X: Sequence[Described], y: object = None) -> Self:
        """Fit the vocabulary on an equal quota of each image's descriptors.

        Parameters
        ----------
        X : list of ndarray of shape (n, width), or of `Descriptors`
            Each image's descriptors. `None`, as OpenCV gives it, stands for none.
        y : ignored
        """
        parameters = self.get_params()
        mirror_order = parameters.pop("mirror_order")
        seed = int(np.random.default_rng(parameters.pop("random_state", 0)).integers(2**32))
        encoding = checked(
            self._encoding, **{key: parameters.pop(key) for key in list(parameters) if self._encoding.takes(key)}
        )
        if not parameters.get("pca"):
            parameters |= {"pca": 0, "whiten": False}
        settings = checked(VocabularySettings, **{**encoding.vocabulary_defaults, **parameters})

        sample = _sample([self._checked(described) for described in X], settings, seed)
        spans = np.array_split(np.arange(len(sample.rows)), max(1, round(len(sample.rows) / BLOCK_ROWS)))
        parts = [sample.take(span) for span in spans]
        moments = reduce(operator.add, (Moments.of(part.rows) for part in parts))
        projection = Projection.fit(moments, settings.pca, settings.whiten, settings.xy, mirror_order)
        words = None
        if encoding.words_class:
            blocks = [projection.apply(part) for part in parts]
            trained = _train(encoding.words_class, blocks, (settings.words, projection.width), settings.rounds, seed)
            words, self.n_iter_ = trained.words, len(trained.trace)
            self._publish(words)
        self.encoder_ = Encoder(encoding, projection, words)
        return self

    def transform(self, X: Sequence[Described]) -> np.ndarray:
        """Encode images.

        Parameters
        ----------
        X : list of ndarray of shape (n, width), or of `Descriptors`
            Each image's descriptors.

        Returns
        -------
        ndarray of float32, shape (images, length)
            An image with no descriptors has zeros.
        """
        check_is_fitted(self)
        vectors = np.empty((len(X), self.encoder_.length), np.float32)
        for index, described in enumerate(X):
            vectors[index] = self.encoder_.encode(self._checked(described))
        return vectors

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def _checked(self, described: Described) -> Descriptors:
        if isinstance(described, Descriptors):
            return Descriptors(_as_rows(described.rows), described.points)
        rows = _as_rows(described)
        if len(rows) and (self.xy or self.pyramid != "1x1"):
            raise InputError("xy and pyramid need the descriptors' positions; give the extractor points=True")
        return Descriptors(rows, np.zeros((len(rows), 2), np.float32))

    def _publish(self, words: Any) -> None:
        """Expose the fitted words under scikit-learn's attribute names."""
        self.cluster_centers_ = words.centres


@dataclass(repr=False, eq=False)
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
    xy : float, default 0
        Append a descriptor's position. At 1 it spreads as widely as the first component.
    pyramid : str, default "1x1"
        Grids of regions, rows by columns, such as "1x1+2x2".
    bits : {4, 8, 32}, default 32
        Round the values as a run that stores them in so few bits does.
    mirror_order : ndarray, optional
        The extractor's own. It closes the vocabulary under mirroring, as a run's `vocabulary.symmetric` does.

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

    words: int = _VQ["words"]
    pca: int | None = None
    counts: bool = False
    sample_per_word: int = _VQ["sample_per_word"]
    rounds: int = _VQ["rounds"]
    random_state: int | None = 0

    _encoding = VectorQuantization


@dataclass(repr=False, eq=False)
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
    xy, pyramid, bits, mirror_order
        As for `BagOfWords`.

    Attributes
    ----------
    cluster_centers_ : ndarray, shape (words, width)
    n_iter_ : int
        The rounds that were run.

    Examples
    --------
    >>> make_pipeline(DenseSIFT(), VLAD(words=32), LinearSVC()).fit(images, labels)
    """

    words: int = _VLAD["words"]
    pca: int | None = _VLAD["pca"]
    whiten: bool = _VLAD["whiten"]
    sample_per_word: int = _VLAD["sample_per_word"]
    rounds: int = _VLAD["rounds"]
    random_state: int | None = 0

    _encoding = Vlad


@dataclass(repr=False, eq=False)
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
    intra_norm : float, default 0
        Divide each Gaussian's part by its length to this power, from 0 to 1.
    xy, pyramid, bits, mirror_order
        As for `BagOfWords`.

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

    words: int = _FISHER["words"]
    pca: int | None = _FISHER["pca"]
    sample_per_word: int = _FISHER["sample_per_word"]
    rounds: int = _FISHER["rounds"]
    random_state: int | None = 0
    intra_norm: float = 0

    _encoding = Fisher

    def _publish(self, words: Mixture) -> None:
        self.means_, self.variances_, self.weights_ = words.means, words.variances, words.weights


@dataclass(repr=False, eq=False)
class MeanVector(_EncoderTransformer):
    """The average of an image's descriptors, at unit length. It suits an extractor that gives one for each image.

    Parameters
    ----------
    pca : int, optional
        Project the descriptors to so many dimensions first.
    xy, pyramid, bits, mirror_order
        As for `BagOfWords`.

    Examples
    --------
    >>> make_pipeline(HSV(), MeanVector()).fit_transform(images)
    """

    pca: int | None = None

    _encoding = Mean


def _as_rows(given: object) -> np.ndarray:
    rows = np.asarray([] if given is None else given, np.float32)  # OpenCV 4 gives None for no keypoints
    if not rows.size:
        return np.zeros((0, 0), np.float32)
    if rows.ndim != 2:
        raise InputError(f"each image's descriptors must have the shape (n, width), not {rows.shape}")
    with np.errstate(all="ignore"):
        if not np.isfinite(np.vdot(rows, rows)):
            raise InputError("the descriptors hold NaN, infinity or values too large to square")
    return rows


def _sample(images: Sequence[Descriptors], settings: VocabularySettings, seed: int) -> Descriptors:
    """Shuffled."""
    if not (described := [found for found in images if len(found.rows)]):
        raise TooFewDescriptors(too_few_message(0, settings.words))
    if len(widths := {found.rows.shape[1] for found in described}) > 1:
        raise InputError(f"the descriptors have different widths, {min(widths)} and {max(widths)}")
    quota = settings.quota(len(described))
    sample = Descriptors.joined(
        [found.take(sample_rows(len(found.rows), quota, [seed, index])) for index, found in enumerate(described)]
    )
    return sample.take(np.random.default_rng(seed).permutation(len(sample.rows)))


def _train(
    words_class: type[Words], blocks: Sequence[np.ndarray], shape: tuple[int, int], rounds: int, seed: int
) -> Training:
    loaders = [partial(blocks.__getitem__, index) for index in range(len(blocks))]
    e_step = partial(statistics_in_memory, blocks)
    return train(begin(words_class, initial_centres(words_class, loaders, shape, seed), e_step), e_step, rounds)
