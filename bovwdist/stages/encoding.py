"""From descriptors to one vector for each image and channel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.variant import Variant
from bovwdist.artifacts.vectors import Encoded, as_stored
from bovwdist.artifacts.vocabulary import load_encoder, load_encoders
from bovwdist.encoding.base import Encoding
from bovwdist.encoding.encoder import Encoder
from bovwdist.encoding.levels import EXACT_BITS, shortened
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step
from bovwdist.features.descriptors import Descriptors, LazyDescriptors
from bovwdist.stages.extraction import Extracted
from bovwdist.stages.inspection import visit_and_inspect
from bovwdist.stages.reading import DescriptorSource, ImageFacts
from bovwdist.stages.visit import Request
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result

ENCODE = Stage("encode", 5, Step.ENCODE, "images")
Recipe = tuple[Variant, Mapping[str, Output]]  # with each channel's vocabulary


def encode(
    engine: Engine, collection: Collection, shards: Sequence[int], descriptors: Extracted, recipes: Sequence[Recipe]
) -> tuple[Collection, list[list[PerShard]]]:
    """Encode the shards, and return each channel's outputs for each recipe.

    One pass feeds them all, and inspects the shards that still need it.
    """
    requests = {
        index: [
            _EncodeRequest(
                descriptors.source(channel.features, variant.images.max_side, index),
                channel.encoding,
                vocabularies[name],
            )
            for variant, vocabularies in recipes
            for name, channel in variant.channels.items()
        ]
        for index in shards
    }
    collection, outputs = visit_and_inspect(engine, ENCODE, collection, requests)
    in_turn = {index: iter(parts) for index, parts in outputs.items()}
    return collection, [
        [{index: next(parts) for index, parts in in_turn.items()} for _ in variant.channels] for variant, _ in recipes
    ]


def adopt_vectors(engine: Engine, collection: Collection, earlier: Encoded) -> list[PerShard]:
    """Return each channel's outputs for the shards that an earlier run has encoded."""
    return engine.adopt(ENCODE, earlier.channels, collection.wanted_by_shard)


@dataclass(frozen=True)
class _EncodeRequest(Request[np.ndarray | None]):
    """One channel's vectors, and the positions that are `empty` of features."""

    source: DescriptorSource
    encoding: Encoding
    vocabulary: Output

    stage: ClassVar[Stage] = ENCODE

    @classmethod
    def load_all(cls, requests: Sequence["_EncodeRequest"]) -> None:
        load_encoders([(request.vocabulary, request.encoding) for request in requests])

    @cached_property
    def _encoder(self) -> Encoder:
        return load_encoder(self.vocabulary, self.encoding)

    def of_image(self, found: LazyDescriptors, image: ImageFacts) -> np.ndarray | None:
        if not len(found.points):
            return None
        return shortened(self._encoder.exact(Descriptors(found.rows, found.points)), self.encoding.stored_bits)

    def of_shard(self, items: Mapping[int, np.ndarray | None], shard: Shard) -> Result:
        bits = self.encoding.stored_bits
        rows = np.zeros((len(shard), self._encoder.length), np.float32 if bits == EXACT_BITS else np.int8)
        for position, row in items.items():
            if row is not None:
                rows[position] = row
        result = as_stored(rows, bits)
        result.info["empty"] = [position for position, row in items.items() if row is None]
        return result
