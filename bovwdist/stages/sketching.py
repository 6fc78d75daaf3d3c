"""Each image's sketch for finding copies, and the words that its keypoints are signed under."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.inverted_file import load_tree
from bovwdist.batches import evenly_batched
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.features.sift import sift_rows
from bovwdist.retrieval.copies.sketch import DECODED_SIDE, NO_DRAFT, Draft, Sketches, draft
from bovwdist.retrieval.objects.tree import WordTree
from bovwdist.stages.inverted_file import WORDS
from bovwdist.stages.reading import ImageFacts, PixelSource
from bovwdist.stages.sampling import SAMPLE, draw_distinct_rows
from bovwdist.stages.visit import Request, visit_task
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result, read_from_each

SKETCH = Stage("sketch", 4, Step.INDEX, "images")
_SOURCE = PixelSource(DECODED_SIDE)
_SAMPLED_FRACTION, _SAMPLED_IMAGES = 0.06, (300, 8000)
_IMAGES_PER_TASK = 64
_MOST_WORDS = 1 << 16


def fit_sketch_words(engine: Engine, collection: Collection) -> Output:
    """As many as the sample allows, which grows with the collection. The output says for how many `images`."""
    count = int(collection.readable.sum())
    most = int(np.clip(_SAMPLED_FRACTION * count, *_SAMPLED_IMAGES))
    rows = draw_distinct_rows(collection.manifest, collection.readable, most, seed=0)
    batches = map(collection.as_shard, evenly_batched(rows, _IMAGES_PER_TASK))
    samples = engine.run(SAMPLE, [visit_task(batch, [_SampleRequest(_SOURCE)]) for batch in batches])
    return engine.run(WORDS, [Task(_fit_sketch_words, samples, count)])[0]


def sketch(engine: Engine, shards: Sequence[Shard], words: Output) -> list[Output]:
    return engine.run(SKETCH, [visit_task(shard, [_SketchRequest(_SOURCE, words)]) for shard in shards])


def _fit_sketch_words(samples: Sequence[Output], images: int) -> Result:
    rows = sift_rows(np.concatenate(read_from_each(samples, "rows")), root=True)
    return Result(WordTree.fit(rows, _MOST_WORDS, seed=0).arrays(), {"images": images})


@dataclass(frozen=True)
class _SampleRequest(Request[np.ndarray]):
    source: PixelSource

    stage: ClassVar[Stage] = SAMPLE

    def of_image(self, found: np.ndarray, image: ImageFacts) -> np.ndarray:
        return draft(found, image.size, image.has_more_frames).keypoints.rows

    def of_shard(self, items: Mapping[int, np.ndarray], shard: Shard) -> Result:
        return Result({"rows": np.concatenate([NO_DRAFT.keypoints.rows, *items.values()])})


@dataclass(frozen=True)
class _SketchRequest(Request[Draft]):
    source: PixelSource
    words: Output

    stage: ClassVar[Stage] = SKETCH

    def of_image(self, found: np.ndarray, image: ImageFacts) -> Draft:
        return draft(found, image.size, image.has_more_frames)

    def of_shard(self, items: Mapping[int, Draft], shard: Shard) -> Result:
        drafts = [items.get(position, NO_DRAFT) for position in range(len(shard))]
        return Result(vars(Sketches.of(drafts, load_tree(self.words))))
