"""Building the inverted file for object search, from the stored keypoints: its words, then each shard's postings."""

from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.inverted_file import load_tree
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.variant import Variant
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.features.sift import sift_rows
from bovwdist.retrieval.objects.postings import Postings
from bovwdist.retrieval.objects.tree import SAMPLE_PER_WORD, WordTree, words_for
from bovwdist.stages.extraction import Extracted
from bovwdist.stages.sampling import draw_distinct_rows
from bovwdist.store.outputs import Output, Result
from bovwdist.vocabulary.training import sample_rows

WORDS = Stage("words", 1, Step.INDEX)
POSTINGS = Stage("postings", 2, Step.INDEX, "images")
_SAMPLED_PER_IMAGE = 150  # at least
_SPARE_SAMPLE = 1.5  # for images with fewer keypoints than their quota


class _Sampled(NamedTuple):
    """Some images of one shard."""

    keypoints: Output
    positions: np.ndarray
    rows: np.ndarray


def fit_word_tree(engine: Engine, collection: Collection, descriptors: Extracted, variant: Variant) -> Output:
    """Fit object search's tree of words.

    It is fitted on any images and without their labels, since no classifier uses it.
    """
    assert variant.object_search
    manifest, keypoints = collection.manifest, _keypoints(descriptors, variant)
    words = variant.object_search.words or words_for(int(collection.readable.sum()))
    wanted = round(_SPARE_SAMPLE * SAMPLE_PER_WORD * words)
    rows = draw_distinct_rows(manifest, collection.readable, max(1, wanted // _SAMPLED_PER_IMAGE), variant.seed)
    sampled = [
        _Sampled(keypoints[shard], positions, manifest.rows_in(shard)[positions])
        for shard, positions in manifest.spans(rows).items()
    ]
    return engine.run(WORDS, [Task(_fit_tree, sampled, -(-wanted // len(rows)), words, variant.seed)])[0]


def build_postings(
    engine: Engine, collection: Collection, descriptors: Extracted, variant: Variant, tree: Output
) -> PerShard:
    """Build the postings of each shard whose keypoints are among the `descriptors`."""
    tasks = {
        shard: Task(
            _postings, keypoints, collection.previews[shard], tree, size=int(collection.manifest.filled_in(shard).sum())
        )
        for shard, keypoints in _keypoints(descriptors, variant).items()
    }
    return engine.run_keyed(POSTINGS, tasks)


def adopt_postings(engine: Engine, collection: Collection, earlier: PerShard) -> PerShard:
    return engine.adopt(POSTINGS, [earlier], collection.wanted_by_shard)[0]


def _keypoints(descriptors: Extracted, variant: Variant) -> PerShard:
    assert variant.object_search
    pieces = descriptors.pieces[variant.object_search.extractor, variant.images.max_side]
    return {shard: whole for shard, [whole] in pieces.items()}


def _fit_tree(sampled: Sequence[_Sampled], quota: int, words: int, seed: int) -> Result:
    by_row = {}
    for keypoints, positions, rows in sampled:
        for row, found in zip(rows.tolist(), keypoints.read_ragged("rows", positions), strict=True):
            by_row[row] = found[sample_rows(len(found), quota, [seed, len(found)])]
    sample = np.concatenate([by_row[row] for row in sorted(by_row)])
    return Result(WordTree.fit(sift_rows(sample, root=True), words, seed).arrays())


def _postings(keypoints: Output, previews: Output, tree_output: Output) -> Result:
    tree, sizes = load_tree(tree_output), previews.read("sizes")
    rows, points, offsets = keypoints.read_each("rows", "points", "offsets")
    postings = Postings.of(tree.sign_stored(rows), points, np.diff(offsets), sizes, tree.word_count)
    return Result({field.name: getattr(postings, field.name) for field in fields(postings)}, gaps=keypoints.gaps)
