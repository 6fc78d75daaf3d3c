"""The descriptors that a vocabulary is fitted on: an equal share from each chosen image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.evaluation.splits import lots
from bovwdist.features.descriptors import Descriptors
from bovwdist.settings import Vocabulary
from bovwdist.stages.collection import Collection
from bovwdist.stages.descriptors import Describer, require_one_width
from bovwdist.stages.reading import DescriptorSource, ShardReader
from bovwdist.store.arrays import digest_of, pack_ragged
from bovwdist.store.manifest import Manifest, Shard
from bovwdist.store.outputs import Output, Result
from bovwdist.vocabulary import sample_rows

SAMPLE = Stage("sample", 3, "images")


@dataclass(frozen=True)
class SampleRequest:
    describer: Describer
    settings: Vocabulary
    allowed: np.ndarray  # mask of the rows that the vocabulary may see
    seed: int


def some_rows(manifest: Manifest, allowed: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Up to `most` ascending rows of distinct content, by whole shards, each of which is a random mix of images."""
    rows = np.flatnonzero(allowed)
    rows = rows[np.sort(np.unique(manifest.twins[rows], return_index=True)[1])]
    shard_lots = lots(manifest.ids[manifest.bounds[:-1]], seed)
    order = np.argsort(shard_lots[np.searchsorted(manifest.bounds, rows, side="right") - 1], kind="stable")
    return np.sort(rows[order[:most]])


def draw_samples(engine: Engine, collection: Collection, requests: Sequence[SampleRequest]) -> list[list[Output]]:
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
            owners.append(indices)
    samples: list[list[Output]] = [[] for _ in requests]
    for indices, outputs in zip(owners, engine.run_parts(SAMPLE, tasks), strict=True):
        for index, output in zip(indices, outputs, strict=True):
            samples[index] += [output] if output.specs["rows"].shape[0] else []
    for request, outputs in zip(requests, samples, strict=True):
        require_one_width({output.specs["rows"].shape[1] for output in outputs}, request.describer.features)
    return samples


def _sample(shard: Shard, wanted: np.ndarray, parts: Sequence[tuple[DescriptorSource, int, int]]) -> list[Result]:
    """`wanted` is the shard's own, and is given again to be part of the address."""
    reader, drawn = ShardReader(shard), [[Descriptors.none()] for _ in parts]
    for position, part, found in reader.descriptors([source for source, _, _ in parts]):
        _, share, seed = parts[part]
        kept = sample_rows(len(found.points), share, [seed, *shard.ids[position].view("<u4").tolist()])
        drawn[part].append(found.take(kept))
    results = []
    for (source, _, _), own in zip(parts, drawn, strict=True):
        require_one_width({found.rows.shape[1] for found in own if len(found.rows)}, source.features)
        rows, points = (pack_ragged(columns)[0] for columns in zip(*own, strict=True))
        results.append(reader.result({"rows": rows, "points": points}))
    return results
