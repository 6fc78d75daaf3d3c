"""From descriptors to one vector for each image and channel."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.split import Representation
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.variant import Variant
from bovwdist.artifacts.vectors import Encoded
from bovwdist.artifacts.vocabulary import load_encoders
from bovwdist.encoding.base import Encoding
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.features.descriptors import Descriptors
from bovwdist.stages.extraction import Extracted
from bovwdist.stages.reading import DescriptorSource, ShardReader
from bovwdist.stages.splitting import Setup
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result

ENCODE = Stage("encode", 4, Step.ENCODE, "images")
Recipe = tuple[Variant, Mapping[str, Output]]  # with each channel's vocabulary


class _ChannelRequest(NamedTuple):
    source: DescriptorSource
    encoding: Encoding
    vocabulary: Output


def encode(
    engine: Engine, collection: Collection, descriptors: Extracted, vocabularies: Mapping[Setup, dict[str, Output]]
) -> dict[Setup, Representation]:
    recipes = [(setup.variant, by_channel) for setup, by_channel in vocabularies.items()]
    encoded = encode_shards(engine, collection.shards(), descriptors, recipes) if recipes else []
    representations = {}
    for (setup, by_channel), channels in zip(vocabularies.items(), encoded, strict=True):
        vectors = Encoded.of(collection, channels, setup.variant.channel_scales)
        # A file that has gone since it was inspected is no mistake of the classifier's.
        split = setup.split.within(vectors.statuses.readable)
        representations[setup] = Representation(split, by_channel, vectors)
    return representations


def encode_shards(
    engine: Engine, shards: Mapping[int, Shard], descriptors: Extracted, recipes: Sequence[Recipe]
) -> list[list[PerShard]]:
    """For each recipe, each channel's outputs. One pass over the images feeds them all."""
    tasks = {}
    for index, shard in shards.items():
        parts = [
            _ChannelRequest(
                descriptors.source(channel.features, variant.images.max_side, index),
                channel.encoding,
                vocabularies[name],
            )
            for variant, vocabularies in recipes
            for name, channel in variant.channels.items()
        ]
        tasks[index] = Task(encode_shard, shard, parts=parts, wanted=shard.wanted)
    outputs = dict(zip(tasks, map(iter, engine.run_parts(ENCODE, tasks.values())), strict=True))
    return [
        [{index: next(parts) for index, parts in outputs.items()} for _ in variant.channels] for variant, _ in recipes
    ]


def adopt_vectors(engine: Engine, collection: Collection, earlier: Encoded) -> tuple[list[PerShard], dict[int, Shard]]:
    """Each channel's outputs for the shards that an earlier run has encoded, and the shards that are left."""
    shards = collection.shards()
    kept = engine.adopt(ENCODE, earlier.channels, {index: shard.wanted for index, shard in shards.items()})
    return kept, {index: shard for index, shard in shards.items() if index not in kept[0]}


def encode_shard(shard: Shard, parts: Sequence[_ChannelRequest]) -> list[Result]:
    """Each part's `vectors`, and the positions that are `empty` of features."""
    reader = ShardReader(shard)
    encoders = load_encoders([(part.vocabulary, part.encoding) for part in parts])
    vectors = [np.zeros((len(shard.ids), encoder.length), np.float32) for encoder in encoders]
    empty: list[list[int]] = [[] for _ in parts]
    for position, part, found in reader.descriptors([part.source for part in parts]):
        if len(found.points):
            vectors[part][position] = encoders[part].encode(Descriptors(found.rows, found.points))
        else:
            empty[part].append(position)
    return [reader.result({"vectors": vectors[part]}, empty=empty[part]) for part in range(len(parts))]
