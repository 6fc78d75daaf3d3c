"""The descriptors that a vocabulary is fitted on: an equal share from each chosen image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.evaluation.splits import stretch
from bovwdist.features.descriptors import Descriptors
from bovwdist.settings import Vocabulary
from bovwdist.stages.collection import Collection
from bovwdist.stages.descriptors import Describer, require_one_width
from bovwdist.stages.reading import DescriptorSource, ShardReader
from bovwdist.stages.status import PerShard
from bovwdist.store.arrays import digest_of, pack_ragged
from bovwdist.store.filesystems import overlapped
from bovwdist.store.manifest import Manifest, Shard
from bovwdist.store.outputs import Output, Result
from bovwdist.vocabulary import BLOCK_ROWS, sample_rows

SAMPLE = Stage("sample", 4, "images")


@dataclass(frozen=True)
class SampleRequest:
    describer: Describer
    settings: Vocabulary
    allowed: np.ndarray  # mask of the rows that the vocabulary may see
    seed: int


@dataclass(frozen=True)
class Sample:
    """Some images' descriptors, in order of the images' content, however the shards have divided those."""

    outputs: Sequence[Output]
    places: np.ndarray  # (images, 3): which output holds an image's descriptors, and where they start and end

    @classmethod
    def of(cls, manifest: Manifest, by_shard: PerShard) -> "Sample":
        outputs: list[Output] = []
        rows, places = [np.zeros(0, int)], [np.zeros((0, 3), int)]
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
        numbers = (ends - 1) * max(1, round(ends[-1] / BLOCK_ROWS)) // ends[-1]
        return [self._part(places) for places in np.split(self.places, np.flatnonzero(np.diff(numbers)) + 1)]

    def _part(self, places: np.ndarray) -> "Sample":
        used, renumbered = np.unique(places[:, 0], return_inverse=True)
        return Sample([self.outputs[index] for index in used], np.column_stack([renumbered, places[:, 1:]]))

    def read(self) -> Descriptors:
        stored = overlapped(self.outputs[0].root, lambda output: output.read_each("rows", "points"), self.outputs)
        images = [[column[start:end] for column in stored[index]] for index, start, end in self.places.tolist()]
        return Descriptors(*map(np.concatenate, zip(*images, strict=True)))


def some_rows(manifest: Manifest, allowed: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Up to `most` ascending rows of distinct content."""
    rows = np.flatnonzero(allowed)
    rows = rows[np.sort(np.unique(manifest.twins[rows], return_index=True)[1])]
    return rows[stretch(manifest.ids[rows], most, seed)]


def draw_samples(engine: Engine, collection: Collection, requests: Sequence[SampleRequest]) -> list[Sample]:
    """Requests for the same images share one pass over them."""
    chosen = [some_rows(collection.manifest, r.allowed, r.settings.max_images, r.seed) for r in requests]
    sharing = defaultdict(list)
    for index, rows in enumerate(chosen):
        sharing[digest_of(rows)].append(index)
    tasks, owners = [], []
    for indices in sharing.values():
        rows, own = chosen[indices[0]], [requests[index] for index in indices]
        shares = [-(-r.settings.words * r.settings.sample_per_word // max(len(rows), 1)) for r in own]
        for number, shard in collection.shards(rows).items():
            parts = [(r.describer.source(number), share, r.seed) for r, share in zip(own, shares, strict=True)]
            tasks.append(Task(_sample, shard, shard.wanted, parts=parts, wanted=shard.wanted))
            owners.append((number, indices))
    drawn: list[PerShard] = [{} for _ in requests]
    for (number, indices), outputs in zip(owners, engine.run_parts(SAMPLE, tasks), strict=True):
        for index, output in zip(indices, outputs, strict=True):
            drawn[index][number] = output
    samples = [Sample.of(collection.manifest, by_shard) for by_shard in drawn]
    for request, sample in zip(requests, samples, strict=True):
        require_one_width({output.specs["rows"].shape[1] for output in sample.outputs}, request.describer.features)
    return samples


def _sample(shard: Shard, wanted: np.ndarray, parts: Sequence[tuple[DescriptorSource, int, int]]) -> list[Result]:
    """`wanted` is the shard's own, and is given again to be part of the address."""
    reader = ShardReader(shard)
    drawn: list[dict[int, Descriptors]] = [{} for _ in parts]  # by position
    for position, part, found in reader.descriptors([source for source, _, _ in parts]):
        _, share, seed = parts[part]
        kept = sample_rows(len(found.points), share, [seed, *shard.ids[position].view("<u4").tolist()])
        if len(kept):
            drawn[part][position] = found.take(kept)
    results = []
    for (source, _, _), by_position in zip(parts, drawn, strict=True):
        require_one_width({found.rows.shape[1] for found in by_position.values()}, source.features)
        rows, points = (
            pack_ragged(column)[0] for column in zip(Descriptors.none(), *by_position.values(), strict=True)
        )
        counts = [(position, len(found.rows)) for position, found in by_position.items()]
        results.append(reader.result({"rows": rows, "points": points}, counts=counts))
    return results
