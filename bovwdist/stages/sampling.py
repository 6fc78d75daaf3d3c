"""The descriptors that a vocabulary is fitted on: an equal quota from each chosen image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.variant import Channel, Variant
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step
from bovwdist.evaluation.splits import draw_by_content
from bovwdist.features.descriptors import Descriptors, LazyDescriptors
from bovwdist.settings import Limits
from bovwdist.stages.extraction import Extracted, require_one_width
from bovwdist.stages.reading import DescriptorSource, ImageFacts
from bovwdist.stages.splitting import Setup, vocabulary_rows
from bovwdist.stages.visit import Request, visit_task
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.manifest import Manifest, Shard
from bovwdist.store.outputs import Output, Result
from bovwdist.vocabulary.training import sample_rows
from bovwdist.vocabulary.words import BLOCK_ROWS

SAMPLE = Stage("sample", 5, Step.VOCABULARY, "images")
_TASKS, _FEWEST_PER_TASK = 48, 32


@dataclass(frozen=True)
class Sample:
    """Some images' descriptors, in order of the images' content, however the shards have divided those."""

    outputs: Sequence[Output]
    places: np.ndarray  # (images, 3): which output holds an image's descriptors, and where they start and end

    @classmethod
    def of(cls, manifest: Manifest, pieces: Sequence[tuple[int, Output]]) -> "Sample":
        """Make a sample from outputs, each of which comes with its shard."""
        outputs: list[Output] = []
        rows = [np.zeros(0, int)]
        places = [np.zeros((0, 3), int)]
        for shard, output in pieces:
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
        """Cut the sample into blocks of whole images.

        They have nearly one size, so that no round waits for one block.
        """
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


def draw_distinct_rows(manifest: Manifest, allowed: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Draw up to `most` rows of distinct content, in ascending order."""
    rows = np.flatnonzero(allowed)
    rows = rows[np.sort(np.unique(manifest.first_copy[rows], return_index=True)[1])]
    return rows[draw_by_content(manifest.ids[rows], most, seed)]


def sampled_rows(collection: Collection, setup: Setup, channel: Channel) -> np.ndarray:
    """Return the images that a channel's sample is drawn from."""
    allowed = vocabulary_rows(collection, setup.split, channel.vocabulary)
    return draw_distinct_rows(collection.manifest, allowed, channel.vocabulary.max_images, setup.variant.seed)


def draw_samples(
    engine: Engine, collection: Collection, descriptors: Extracted, setups: Sequence[Setup]
) -> dict[Setup, dict[str, Sample]]:
    """Draw each setup's sample for each channel.

    Samples that are drawn from the same images share one pass over them.
    """
    channels_by_rows: dict[bytes, list[tuple[Setup, str]]] = defaultdict(list)
    for setup in setups:
        for name, channel in setup.variant.channels.items():
            channels_by_rows[sampled_rows(collection, setup, channel).tobytes()].append((setup, name))

    tasks, takers = [], []
    for packed_rows, channels in channels_by_rows.items():
        rows = np.frombuffer(packed_rows, np.intp)
        for index, shard in collection.shards(rows).items():
            draws = [_draw_for(setup.variant, name, descriptors, index, shard, len(rows)) for setup, name in channels]
            for wanted in _pieces(shard.wanted, draws, len(rows)):
                tasks.append(
                    visit_task(replace(shard, wanted=wanted), [replace(draw, wanted=wanted) for draw in draws])
                )
                takers.append((index, channels))

    drawn: dict[tuple[Setup, str], list[tuple[int, Output]]] = defaultdict(list)
    for (index, channels), outputs in zip(takers, engine.run_parts(SAMPLE, tasks), strict=True):
        for key, output in zip(channels, outputs, strict=True):
            drawn[key].append((index, output))

    samples: dict[Setup, dict[str, Sample]] = {setup: {} for setup in setups}
    for setup in setups:
        for name, channel in setup.variant.channels.items():
            sample = samples[setup][name] = Sample.of(collection.manifest, drawn[setup, name])
            require_one_width({output.specs["rows"].shape[1] for output in sample.outputs}, channel.features)
    return samples


@dataclass(frozen=True)
class _Draw(Request[Descriptors | None]):
    """What one channel takes from each of some images of a shard."""

    source: DescriptorSource
    quota: int
    seed: int
    # The task's, given again to be part of the address, since they decide which images are drawn from.
    wanted: np.ndarray
    limits: Limits

    stage: ClassVar[Stage] = SAMPLE

    def of_image(self, found: LazyDescriptors, image: ImageFacts) -> Descriptors | None:
        chosen = sample_rows(len(found.points), self.quota, [self.seed, *image.content_id.view("<u4").tolist()])
        return found.take(chosen) if len(chosen) else None

    def of_shard(self, items: Mapping[int, Descriptors | None], shard: Shard) -> Result:
        taken = {position: found for position, found in items.items() if found is not None}
        require_one_width({found.rows.shape[1] for found in taken.values()}, self.source.extractor)
        counts = [(position, len(found.rows)) for position, found in taken.items()]
        return Result(Descriptors.joined(list(taken.values()))._asdict(), {"counts": counts})


def _draw_for(variant: Variant, name: str, descriptors: Extracted, index: int, shard: Shard, images: int) -> _Draw:
    channel = variant.channels[name]
    source = descriptors.source(channel.features, variant.images.max_side, index)
    return _Draw(source, channel.vocabulary.quota(images), variant.seed, shard.wanted, shard.limits)


def _pieces(wanted: np.ndarray, draws: Sequence[_Draw], images: int) -> list[np.ndarray]:
    """Cut up a shard's mask for more workers, since a sample lies in few shards.

    Stored descriptors are quick to read, and are not cut.
    """
    if any(draw.source.pieces for draw in draws):
        return [wanted]
    positions = np.flatnonzero(wanted)
    count = max(1, len(positions) // max(_FEWEST_PER_TASK, images // _TASKS))
    return [np.isin(np.arange(len(wanted)), part) for part in np.array_split(positions, count)]
