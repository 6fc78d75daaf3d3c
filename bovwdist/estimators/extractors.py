"""Transformers from images to their descriptors."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from bovwdist.estimators.parameters import checked
from bovwdist.features.base import Extractor
from bovwdist.features.dense_sift import DenseSift
from bovwdist.features.sift import Sift
from bovwdist.inputs.decoding.decode import from_memory


class _ExtractorTransformer(TransformerMixin, BaseEstimator):
    _extractor: ClassVar[type[Extractor]]

    def fit(self, X: Iterable[np.ndarray], y: object = None) -> Self:
        """Do nothing, since there is nothing to learn."""
        return self

    def transform(self, X: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Describe images.

        Parameters
        ----------
        X : list of PIL images, or of uint8 arrays of shape (height, width) or (height, width, 3)

        Returns
        -------
        list of ndarray of float32, shape (n, 128)
            A blank or tiny image has no rows.
        """
        extractor = checked(self._extractor, **self.get_params())
        return [extractor.describe(from_memory(image)).rows for image in X]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        return tags


class SIFT(_ExtractorTransformer):
    """OpenCV's SIFT, at the keypoints that it detects.

    Parameters
    ----------
    max_points : int, default 0
        Keep only so many of the strongest keypoints. 0 keeps all.
    contrast : float, default 0.04
        The detector's threshold. A lower one finds more keypoints.
    root : bool, default False
        Give RootSIFT.

    Examples
    --------
    >>> [descriptors] = SIFT(max_points=500, root=True).transform([image])
    """

    _extractor = Sift

    def __init__(self, max_points: int = 0, contrast: float = 0.04, root: bool = False) -> None:
        self.max_points = max_points
        self.contrast = contrast
        self.root = root


class DenseSIFT(_ExtractorTransformer):
    """Upright SIFT on a regular grid, equal to VLFeat's `dsift` with a flat window.

    Parameters
    ----------
    step : int, default 3
        The grid's spacing, in pixels.
    bin_size : int, default 8
        The side of one of a descriptor's 4 x 4 cells, in pixels.
    scales : int, default 5
        The image is described at so many sizes, each smaller by the root of 2.
    root : bool, default False
        Give RootSIFT.

    Examples
    --------
    >>> [descriptors] = DenseSIFT(step=4, scales=3).transform([image])
    """

    _extractor = DenseSift

    def __init__(self, step: int = 3, bin_size: int = 8, scales: int = 5, root: bool = False) -> None:
        self.step = step
        self.bin_size = bin_size
        self.scales = scales
        self.root = root
