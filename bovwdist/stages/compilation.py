"""The first run on a machine: its workers compile different kernels at once, where each would compile them all."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from bovwdist.artifacts.variant import Variant
from bovwdist.classify import svm
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Call, Stage, Step
from bovwdist.features.base import Extractor
from bovwdist.features.fast_sift import FastSift
from bovwdist.features.grid import DenseExtractor
from bovwdist.features.paper_colour import has_cold_kernel, paper_histogram
from bovwdist.features.resizing import resized
from bovwdist.simd import padded
from bovwdist.vocabulary.gmm import Mixture
from bovwdist.vocabulary.kmeans import Codebook, seed_centres
from bovwdist.vocabulary.words import block_statistics

COMPILE = Stage("compile", 1, Step.READ)
_WIDTH = 16


def compile_kernels(engine: Engine, variants: Sequence[Variant]) -> None:
    """Compile the kernels ahead on a local cluster, which alone is sure to share one cache."""
    if engine.placement.local_cores < 2 or not has_cold_kernel():
        return
    channels = [channel for variant in variants for channel in variant.channels.values()]
    extractors = [extractor for variant in variants for extractor in variant.extractors]
    compiled = {
        extractor.kind: extractor for extractor in extractors if isinstance(extractor, DenseExtractor | FastSift)
    }
    has_mixture = any(channel.encoding.words_class is Mixture for channel in channels)
    longest_first = [
        Call(_describe, list(compiled.values())),
        Call(_fit_words, has_mixture),
        Call(_solve),
        Call(_preview),
    ]
    engine.call(COMPILE, longest_first)


def _noise() -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)


def _describe(extractors: Iterable[Extractor]) -> None:
    for extractor in extractors:
        extractor.describe(_noise())


def _fit_words(has_mixture: bool) -> None:
    rows = padded(_noise().reshape(-1, _WIDTH))
    centres = seed_centres([rows], 2, _WIDTH, seed=0)
    words = Mixture.starting_at(centres, partial(block_statistics, rows)) if has_mixture else Codebook(centres)
    block_statistics(rows, words)


def _solve() -> None:
    labels = np.arange(2)
    svm.solve(svm.fixed_point(np.eye(2, dtype=np.float32)), labels, labels, np.ones(2, np.float32), seed=0)


def _preview() -> None:
    paper_histogram(resized(_noise(), _WIDTH))
