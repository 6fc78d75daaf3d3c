"""From pixels to local descriptors. Each kind of extractor is a class in a file of its own."""

from bovwdist.features.base import Extractor
from bovwdist.features.dense_colour import DenseColour
from bovwdist.features.dense_sift import DenseSift
from bovwdist.features.fast_sift import FastSift
from bovwdist.features.function import ENTRY_POINT_GROUP, FunctionExtractor
from bovwdist.features.hsv import HsvHistogram
from bovwdist.features.network import Network
from bovwdist.features.orb import Orb
from bovwdist.features.sift import Sift
from bovwdist.kinds import Registry

EXTRACTORS = Registry(
    "features.kind",
    ENTRY_POINT_GROUP,
    Extractor,
    [DenseSift, DenseColour, Sift, FastSift, Orb, HsvHistogram, Network],
    FunctionExtractor,
)
