"""A channel's vocabulary as it is saved: its projection, its words, and the `mass` that each word attracted."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from bovwdist.encoding.base import Encoding
from bovwdist.encoding.encoder import Encoder
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.outputs import Output
from bovwdist.vocabulary.projection import Projection


@lru_cache(maxsize=32)
def load_encoder(vocabulary: Output, encoding: Encoding) -> Encoder:
    arrays = vocabulary.read_all()
    words = encoding.words_class.from_arrays(arrays) if encoding.words_class else None
    return Encoder(encoding, Projection.from_saved(arrays, vocabulary.info), words)


def load_encoders(channels: Sequence[tuple[Output, Encoding]]) -> list[Encoder]:
    root = channels[0][0].root
    return overlapped(root, lambda channel: load_encoder(*channel), channels)


def word_count(vocabulary: Output, encoding: Encoding) -> int | None:
    """Return the number of words that are left once empty ones are dropped, or `None` for an encoding without words."""
    return vocabulary.specs["mass"].shape[0] if encoding.words_class else None


def word_frequencies(vocabulary: Output) -> np.ndarray:
    """Return each word's share of the sample."""
    mass = vocabulary.read("mass")
    return mass / mass.sum()
