"""Find which of some new images a model has as good as trained on, and which of them are related to each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.album import Album, Page
from bovwdist.artifacts.collection import Collection
from bovwdist.batches import batched
from bovwdist.engine.read_only import ReadOnlyEngine
from bovwdist.evaluation.splits import content_keys
from bovwdist.matching.groups import first_of_group, first_with_shared_key, joined
from bovwdist.matching.relation import Relation
from bovwdist.settings import Limits
from bovwdist.stages.linking import link_images
from bovwdist.stages.manifest import SHARD_IMAGES
from bovwdist.store.arrays import pack_ragged
from bovwdist.store.columns import File, Files
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import HeldOutput, Result


class NewImages(NamedTuple):
    """Images that are not a run's own. Each field has an entry for every image."""

    files: Sequence[File]
    ids: np.ndarray
    thumbnails: Sequence[np.ndarray]  # as JPEG
    group_keys: np.ndarray  # as a manifest's `named_groups`


class TrainingImages(NamedTuple):
    """What a run knows of the images that its classifier was trained on. An exported model knows none of it."""

    collection: Collection
    contents: np.ndarray  # their `content_keys`; some may have left the collection since
    background_share: float  # as in the run's `Grouping`


class Overlap(NamedTuple):
    """Each array has an entry for every new image."""

    is_trained_on: np.ndarray  # it has the bytes of a training image
    is_related: np.ndarray  # it has those, or shares a group with a training image
    groups: np.ndarray


def find_overlap(
    engine: ReadOnlyEngine, new: NewImages, training: TrainingImages | None, level: Relation, limits: Limits
) -> Overlap:
    """Group the new images with the training images, by the rules that a run groups its own by."""
    old = _trained_album(training)
    numbers, count = old.count + np.arange(len(new.files)), old.count + len(new.files)

    def files_of(images: np.ndarray) -> Shard:
        files = Files.of([new.files[index] for index in images])
        return Shard(new.ids[images], files, np.ones(len(images), bool), limits)

    pages = map(_page, batched(new.thumbnails, SHARD_IMAGES), batched(np.arange(len(new.files)), SHARD_IMAGES))
    album = old.plus(Album(list(pages), len(new.files), files_of))
    links = link_images(engine, album, level, settled=np.arange(count) < old.count, needs_files=False)

    contents = content_keys(new.ids)
    keyed = [(numbers, new.group_keys), (numbers, contents[:, None])]
    is_trained_on, background = np.zeros(len(numbers), bool), 0.0
    if training:
        rows = np.flatnonzero(_is_trained_on(training))
        keyed.append((rows, training.collection.manifest.named_groups[rows]))
        is_trained_on, background = np.isin(contents, training.contents), training.background_share
    linked = first_of_group(links.pairs_at(level, background), count)
    groups = joined(linked, first_with_shared_key(keyed, count))[numbers]
    return Overlap(is_trained_on, (groups < old.count) | np.isin(groups, groups[is_trained_on]), groups)


def _is_trained_on(training: TrainingImages) -> np.ndarray:
    collection = training.collection
    return collection.readable & np.isin(content_keys(collection.manifest.ids), training.contents)


def _trained_album(training: TrainingImages | None) -> Album:
    if training:
        return Album.of(training.collection, _is_trained_on(training))
    nothing = Shard(np.zeros((0, 16), np.uint8), Files.of([]), np.zeros(0, bool), Limits())
    return Album([], 0, lambda images: nothing)


def _page(thumbnails: Sequence[np.ndarray], numbers: np.ndarray) -> Page:
    packed, offsets = pack_ragged(thumbnails)
    return Page(HeldOutput.of(Result({"thumbnails": packed, "offsets": offsets})), numbers)
