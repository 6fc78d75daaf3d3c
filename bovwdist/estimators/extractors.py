"""Transformers from images to their descriptors."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from bovwdist.errors import InputError, UnreadableImage
from bovwdist.estimators.parameters import checked
from bovwdist.features.base import Extractor
from bovwdist.features.dense_colour import DenseColour as DenseColourExtractor
from bovwdist.features.dense_sift import DenseSift
from bovwdist.features.descriptors import Descriptors
from bovwdist.features.fast_sift import FastSift
from bovwdist.features.hsv import HsvHistogram
from bovwdist.features.network import Network
from bovwdist.features.network.weights import DEFAULT_MODEL
from bovwdist.features.orb import Orb
from bovwdist.features.sift import Sift
from bovwdist.inputs.decoding.pixels import pixels_of
from bovwdist.settings import ImageSettings, Limits


@dataclass(repr=False, eq=False, kw_only=True)
class _ExtractorTransformer(TransformerMixin, BaseEstimator):
    side: int = 0
    max_side: int | None = None
    points: bool = False

    _extractor: ClassVar[type[Extractor]]

    @property
    def mirror_order(self) -> np.ndarray | None:
        """The order of columns in which descriptors are those of the image flipped left to right, if there is one."""
        return self._extractor.mirror_order

    def fit(self, X: Iterable[Any], y: object = None) -> Self:
        """Do nothing, since there is nothing to learn."""
        return self

    def transform(self, X: Iterable[Any]) -> list[np.ndarray] | list[Descriptors]:
        """Describe images.

        Parameters
        ----------
        X : list
            Paths of local files, files' bytes, PIL images, or uint8 arrays of shape (height, width) or
            (height, width, 3).

        Returns
        -------
        list of ndarray of float32, shape (n, width)
            A blank or tiny image has no rows. With `points`, each is a `Descriptors`.
        """
        if isinstance(X, str | os.PathLike):
            raise InputError(f"give a list of images, and not the one path {X}")
        settings = {name: value for name, value in self.get_params().items() if name not in ("max_side", "points")}
        extractor = checked(self._extractor, **settings)
        max_side = sys.maxsize if self.max_side is None else checked(ImageSettings, max_side=self.max_side).max_side
        images = (_pixels(image, max_side) for image in X)
        described: list[Descriptors] = []
        while batch := list(islice(images, extractor.batch_size if extractor.takes_batches else 1)):
            described += extractor.describe_each(batch, [{} for _ in batch])
        return described if self.points else [descriptors.rows for descriptors in described]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        return tags


def _pixels(image: Any, max_side: int) -> np.ndarray:
    if not isinstance(image, str | os.PathLike):
        return pixels_of(image, max_side, Limits())
    try:
        return pixels_of(Path(image).read_bytes(), max_side, Limits())
    except (OSError, UnreadableImage) as error:
        raise InputError(f"cannot read {image}: {getattr(error, 'strerror', error)}") from error


@dataclass(repr=False, eq=False)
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
    side : int, default 0
        Resize the long side to this first, but enlarge by no more than twice. 0 leaves it.
    max_side : int, optional
        Decode at no more than this size, as a run's `images.max_side` does.
    points : bool, default False
        Give each descriptor's position too, which an encoder's `xy` and `pyramid` need.

    Examples
    --------
    >>> [descriptors] = DenseSIFT(step=4, scales=3).transform([image])
    """

    step: int = 3
    bin_size: int = 8
    scales: int = 5
    root: bool = False

    _extractor = DenseSift


@dataclass(repr=False, eq=False)
class DenseColour(_ExtractorTransformer):
    """The mean and deviation of L, a and b in 4 x 4 cells, on a regular grid.

    Parameters
    ----------
    step, bin_size, scales
        As for `DenseSIFT`.
    side, max_side, points
        As for `DenseSIFT`.

    Examples
    --------
    >>> [descriptors] = DenseColour(bin_size=2).transform([image])
    """

    step: int = 3
    bin_size: int = 8
    scales: int = 5

    _extractor = DenseColourExtractor


@dataclass(repr=False, eq=False)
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
    mirror : bool, default False
        Add each keypoint's mirror image.
    side, max_side, points
        As for `DenseSIFT`.

    Examples
    --------
    >>> [descriptors] = SIFT(max_points=500, root=True).transform([image])
    """

    max_points: int = 0
    contrast: float = 0.04
    root: bool = False
    mirror: bool = False

    _extractor = Sift


@dataclass(repr=False, eq=False)
class FastSIFT(_ExtractorTransformer):
    """Lowe's keypoints on our own kernels, with the layout of OpenCV's.

    Parameters
    ----------
    max_points, contrast, root, mirror
        As for `SIFT`.
    side, max_side, points
        As for `DenseSIFT`.

    Examples
    --------
    >>> [descriptors] = FastSIFT(max_points=1800, max_side=640).transform(["photo.jpg"])
    """

    max_points: int = 0
    contrast: float = 0.04
    root: bool = False
    mirror: bool = False

    _extractor = FastSift


@dataclass(repr=False, eq=False)
class ORB(_ExtractorTransformer):
    """OpenCV's ORB keypoints, with a coordinate for each of the 256 bits.

    Parameters
    ----------
    max_points : int, default 0
        Keep only so many of the strongest keypoints. 0 keeps 500.
    side, max_side, points
        As for `DenseSIFT`.

    Examples
    --------
    >>> [descriptors] = ORB().transform([image])
    """

    max_points: int = 0

    _extractor = Orb


@dataclass(repr=False, eq=False)
class HSV(_ExtractorTransformer):
    """One descriptor for the whole image: the root of its colour histogram.

    Parameters
    ----------
    side, max_side, points
        As for `DenseSIFT`.

    Examples
    --------
    >>> make_pipeline(HSV(), MeanVector()).fit_transform(images)
    """

    _extractor = HsvHistogram


@dataclass(repr=False, eq=False)
class NeuralNetwork(_ExtractorTransformer):
    """A pretrained network. It needs the extra [neural].

    Parameters
    ----------
    model : str, default "facebook/dinov2-small"
        A name on the Hugging Face hub, or a folder.
    output : {"embedding", "patches"}, default "embedding"
        One descriptor for the image, or one for each patch.
    digest : str, optional
        The SHA-256 that its weights must have.
    precision : {"auto", "float32", "bfloat16"}, default "auto"
        "auto" is bfloat16 where the processor has it.
    device : str, default "cpu"
    side : int, default 154
        Of the square that each image is squeezed into.
    max_side, points
        As for `DenseSIFT`.

    Examples
    --------
    >>> make_pipeline(NeuralNetwork(), MeanVector(), LinearSVC()).fit(paths, labels)
    """

    model: str = DEFAULT_MODEL
    output: str = "embedding"
    digest: str = ""
    precision: str = "auto"
    device: str = "cpu"
    side: int = field(default=154, kw_only=True)

    _extractor = Network
