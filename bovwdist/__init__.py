"""Classify and search images with bags of visual words. Names load on first use, so the command starts quickly."""

import importlib
from typing import TYPE_CHECKING, Any

from bovwdist.errors import BovwError, BovwWarning, InputError
from bovwdist.version import __version__

if TYPE_CHECKING:
    from bovwdist.estimators import SIFT, VLAD, BagOfWords, DenseSIFT, FisherVector
    from bovwdist.model import Model, load, run
    from bovwdist.retrieval.neighbours import nearest_neighbors, pairwise_distances

_HOMES = {
    "estimators": ("SIFT", "DenseSIFT", "BagOfWords", "VLAD", "FisherVector"),
    "model": ("Model", "load", "run"),
    "retrieval.neighbours": ("nearest_neighbors", "pairwise_distances"),
}
__all__ = [
    "SIFT",
    "VLAD",
    "BagOfWords",
    "BovwError",
    "BovwWarning",
    "DenseSIFT",
    "FisherVector",
    "InputError",
    "Model",
    "__version__",
    "load",
    "nearest_neighbors",
    "pairwise_distances",
    "run",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
