"""Classify and search images with bags of visual words. Names load on first use, so the command starts quickly."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from bovwdist.errors import BovwError, BovwWarning, InputError
from bovwdist.version import __version__

if TYPE_CHECKING:
    from bovwdist.encoding.base import Encoding
    from bovwdist.estimators.encoders import VLAD, BagOfWords, FisherVector, MeanVector
    from bovwdist.estimators.extractors import HSV, ORB, SIFT, DenseColour, DenseSIFT, FastSIFT, NeuralNetwork
    from bovwdist.features.base import Extractor
    from bovwdist.features.descriptors import Descriptors
    from bovwdist.model import Model, load, run
    from bovwdist.retrieval.modes.base import Scored, SearchMode
    from bovwdist.retrieval.neighbours import nearest_neighbors, pairwise_distances
    from bovwdist.vocabulary.gmm import Mixture
    from bovwdist.vocabulary.kmeans import Codebook

_HOMES = {
    "estimators.extractors": ("SIFT", "FastSIFT", "ORB", "DenseSIFT", "DenseColour", "HSV", "NeuralNetwork"),
    "estimators.encoders": ("BagOfWords", "VLAD", "FisherVector", "MeanVector"),
    "model": ("Model", "load", "run"),
    "retrieval.neighbours": ("nearest_neighbors", "pairwise_distances"),
    # For plug-ins.
    "features.base": ("Extractor",),
    "features.descriptors": ("Descriptors",),
    "encoding.base": ("Encoding",),
    "vocabulary.kmeans": ("Codebook",),
    "vocabulary.gmm": ("Mixture",),
    "retrieval.modes.base": ("SearchMode", "Scored"),
}
__all__ = [
    "HSV",
    "ORB",
    "SIFT",
    "VLAD",
    "BagOfWords",
    "BovwError",
    "BovwWarning",
    "Codebook",
    "DenseColour",
    "DenseSIFT",
    "Descriptors",
    "Encoding",
    "Extractor",
    "FastSIFT",
    "FisherVector",
    "InputError",
    "MeanVector",
    "Mixture",
    "Model",
    "NeuralNetwork",
    "Scored",
    "SearchMode",
    "__version__",
    "load",
    "nearest_neighbors",
    "pairwise_distances",
    "run",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
