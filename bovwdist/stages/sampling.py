"""The descriptors that a vocabulary is fitted on: an equal quota from each chosen image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.variant import Variant
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.evaluation.splits import draw_by_content
from bovwdist.features.descriptors import Descriptors
from bovwdist.stages.extraction import Extracted, require_one_width
from bovwdist.stages.reading import DescriptorSource, ShardReader
from bovwdist.stages.splitting import Setup, vocabulary_rows
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.manifest import Manifest, Shard
from bovwdist.store.outputs import Output, Result
from bovwdist.vocabulary.training import sample_rows
from bovwdist.vocabulary.words import BLOCK_ROWS

SAMPLE = Stage("sample", 4, Step.VOCABULARY, "images")


@dataclass(frozen=True)
class Sample:
    """Some images' descriptors, in order of the images' content, however the shards have divided those."""

    outputs: Sequence[Output]
    places: np.ndarray  # (images, 3): which output holds an image's descriptors, and where they start and end

    @classmethod
    def of(cls, manifest: Manifest, by_shard: PerShard) -> "Sample":
        outputs: list[Output] = []
        rows = [np.zeros(0, int)]
        places = [np.zeros((0, 3), int)]
        for shard, output in by_shard.items():
            if output.info["counts"]:
                positions, counts = np.array(output.info["counts"]).T
                ends = np.cumsum(counts)
                rows.append(manifest.rows_in(shard)[positions])
                places.append(np.column_stack([np.full(len(ends), len(outputs)), ends - counts, ends]))
                outputs.append(output)
        return cls(outputs, np.concatenate(places)[np.argsort(np.concatenate(rows))])

    @property
    def counts(self) -> np.ndarray:
        return self.places[:, 2] - self.places[:, 1]

    @property
    def size(self) -> int:
        """How many numbers it holds."""
        return int(self.counts.sum()) * self.outputs[0].specs["rows"].shape[1] if self.outputs else 0

    def blocks(self) -> list["Sample"]:
        """Of whole images, and of nearly equal size, so that no round waits for one."""
        ends = np.cumsum(self.counts)
        block_count = max(1, round(ends[-1] / BLOCK_ROWS))
        block_of_image = (ends - 1) * block_count // ends[-1]
        return [self._part(places) for places in np.split(self.places, np.flatnonzero(np.diff(block_of_image)) + 1)]

    def _part(self, places: np.ndarray) -> "Sample":
        used, renumbered = np.unique(places[:, 0], return_inverse=True)
        return Sample([self.outputs[index] for index in used], np.column_stack([renumbered, places[:, 1:]]))

    def read(self) -> Descriptors:
        stored = overlapped(self.outputs[0].root, _descriptors_in, self.outputs)
        return Descriptors.joined([stored[index].take(slice(start, end)) for index, start, end in self.places.tolist()])


def _descriptors_in(output: Output) -> Descriptors:
    return Descriptors(*output.read_each("rows", "points"))


def some_rows(manifest: Manifest, allowed: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Up to `most` ascending rows of distinct content."""
    rows = np.flatnonzero(allowed)
    rows = rows[np.sort(np.unique(manifest.first_copy[rows], return_index=True)[1])]
    return rows[draw_by_content(manifest.ids[rows], most, seed)]


class _Draw(NamedTuple):
    """What one channel takes from each image of a shard."""

    source: DescriptorSource
    quota: int
    seed: int


def draw_samples(
    engine: Engine, collection: Collection, descriptors: Extracted, setups: Sequence[Setup]
) -> dict[Setup, dict[str, Sample]]:
    """For each setup, by channel. Those that are drawn from the same images share one pass over them."""
    channels_by_rows: dict[bytes, list[tuple[Setup, str]]] = defaultdict(list)
    for setup in setups:
        for name, channel in setup.variant.channels.items():
            allowed = vocabulary_rows(collection, setup.split, channel.vocabulary)
            rows = some_rows(collection.manifest, allowed, channel.vocabulary.max_images, setup.variant.seed)
            channels_by_rows[rows.tobytes()].append((setup, name))

    tasks, takers = [], []
    for packed_rows, channels in channels_by_rows.items():
        rows = np.frombuffer(packed_rows, np.intp)
        for index, shard in collection.shards(rows).items():
            draws = [_draw_for(setup.variant, name, descriptors, index, len(rows)) for setup, name in channels]
            tasks.append(Task(_sample, shard, shard.wanted, parts=draws, wanted=shard.wanted))
            takers.append((index, channels))

    drawn: dict[tuple[Setup, str], PerShard] = defaultdict(dict)
    for (index, channels), outputs in zip(takers, engine.run_parts(SAMPLE, tasks), strict=True):
        for key, output in zip(channels, outputs, strict=True):
            drawn[key][index] = output

    samples: dict[Setup, dict[str, Sample]] = {setup: {} for setup in setups}
    for setup in setups:
        for name, channel in setup.variant.channels.items():
            sample = samples[setup][name] = Sample.of(collection.manifest, drawn[setup, name])
            require_one_width({output.specs["rows"].shape[1] for output in sample.outputs}, channel.features)
    return samples


def _draw_for(variant: Variant, name: str, descriptors: Extracted, shard: int, image_count: int) -> _Draw:
    channel = variant.channels[name]
    source = descriptors.source(channel.features, variant.images.max_side, shard)
    return _Draw(source, channel.vocabulary.quota(image_count), variant.seed)


def _sample(shard: Shard, wanted: np.ndarray, draws: Sequence[_Draw]) -> list[Result]:
    """`wanted` is the shard's own, and is given again to be part of the address."""
    reader = ShardReader(shard)
    taken: list[dict[int, Descriptors]] = [{} for _ in draws]  # by position
    for position, index, found in reader.descriptors([draw.source for draw in draws]):
        image_seed = [draws[index].seed, *shard.ids[position].view("<u4").tolist()]
        if len(chosen := sample_rows(len(found.points), draws[index].quota, image_seed)):
            taken[index][position] = found.take(chosen)

    results = []
    for draw, by_position in zip(draws, taken, strict=True):
        require_one_width({found.rows.shape[1] for found in by_position.values()}, draw.source.extractor)
        joined = Descriptors.joined(list(by_position.values()))
        counts = [(position, len(found.rows)) for position, found in by_position.items()]
        results.append(reader.result(joined._asdict(), counts=counts))
    return results
