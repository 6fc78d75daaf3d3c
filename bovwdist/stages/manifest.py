"""Building a manifest: a row for each image, and a slot in a shard that it keeps for good."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import compress

import numpy as np

from bovwdist.evaluation.splits import Subset
from bovwdist.inputs.contents import ID_BYTES
from bovwdist.inputs.labels.groups import group_keys
from bovwdist.inputs.labels.labelling import Labelling
from bovwdist.inputs.labels.layout import TEST, TRAIN
from bovwdist.inputs.listing import Listing
from bovwdist.store.columns import Files, Texts
from bovwdist.store.manifest import Manifest, content_order
from bovwdist.store.outputs import Result
from bovwdist.text import natural_key

SHARD_IMAGES = 256
_FEWEST_SHARDS = 16  # so that a small collection still spreads over a laptop's cores
_SMALLEST_SHARD = 8
_SHARDS_PER_WAVE = 64  # a larger one has whole waves, so that on 16, 32 or 64 workers none waits for a last few
_SUBSETS = {"": Subset.NONE, TRAIN: Subset.TRAIN, TEST: Subset.TEST}


@dataclass(frozen=True)
class Identified:
    """The listed files, with a row of each array for each."""

    files: Files
    ids: np.ndarray
    readable: np.ndarray  # mask of the files that have an id
    earlier: np.ndarray  # the row of the same path in the previous manifest, or -1


def build_manifest(listing: Listing, labelling: Labelling, found: Identified, previous: Manifest | None) -> Result:
    """Build a manifest, in which only readable files get a row."""
    listed = np.flatnonzero(found.readable)[content_order(found.ids[found.readable])]  # for each row, its file's index
    classes = sorted(set(compress(labelling.labels, found.readable.tolist())) - {""}, key=natural_key)
    class_index = {name: index for index, name in enumerate(classes)}
    labels = np.array([class_index.get(label, -1) for label in labelling.labels], np.int32)
    subsets = np.array([_SUBSETS[name] for name in labelling.subsets], np.int8)
    files = found.files.take(listed)

    columns = {
        "ids": found.ids[listed],
        "labels": labels[listed],
        "sides": subsets[listed],
        "storage": files.storage,
        "paths": files.paths.packed,
    }
    if labelling.groups:
        columns["groups"] = group_keys(labelling.groups, len(labels))[listed]
    columns |= _assign_slots(columns["ids"], found.earlier[listed], previous)
    texts = {"classes": classes, "archives": list(files.archives.values())}
    for kind, reasons in (("ignored", listing.ignored), ("failed", listing.failed)):
        texts[kind] = sorted(reasons)
        texts[f"{kind}_reasons"] = [reasons[path] for path in texts[kind]]
    return Result(columns | {name: Texts.of(column).packed for name, column in texts.items()})


def _assign_slots(ids: np.ndarray, earlier: np.ndarray, previous: Manifest | None) -> dict[str, np.ndarray]:
    """Return the shards' `bounds`; and unless every row is its own slot, the `slots` and their `slot_ids`."""
    slots = np.full(len(ids), -1)
    slot_ids, bounds = np.zeros((0, ID_BYTES), np.uint8), np.zeros(1, int)
    if previous:
        slot_ids, bounds = previous.slot_ids, previous.bounds
        staying = np.flatnonzero(earlier >= 0)
        staying = staying[(previous.ids[earlier[staying]] == ids[staying]).all(axis=1)]
        slots[staying] = previous.slots[earlier[staying]]
        _fill_vacancies(slots, ids, slot_ids)

    # In order of content, shards are a random mix of classes, and are the same wherever the files are kept.
    added = np.flatnonzero(slots < 0)
    slots[added] = len(slot_ids) + np.arange(len(added))
    count = _shard_count(len(added))
    bounds = np.append(bounds, len(slot_ids) + len(added) * np.arange(1, count + 1) // max(count, 1))
    if np.array_equal(slots, np.arange(bounds[-1])):
        return {"bounds": bounds}
    return {"bounds": bounds, "slots": slots, "slot_ids": np.concatenate([slot_ids, ids[added]])}


def _shard_count(images: int) -> int:
    fewest = -(-images // SHARD_IMAGES)
    if fewest <= _FEWEST_SHARDS:
        return max(fewest, min(_FEWEST_SHARDS, images // _SMALLEST_SHARD))
    return min(images, -(-fewest // _SHARDS_PER_WAVE) * _SHARDS_PER_WAVE)


def _fill_vacancies(slots: np.ndarray, ids: np.ndarray, slot_ids: np.ndarray) -> None:
    """Give each file that has been renamed, or has come back, a vacant slot that is for its content."""
    is_vacant = np.ones(len(slot_ids), bool)
    is_vacant[slots[slots >= 0]] = False
    vacant = defaultdict(list)
    for slot in np.flatnonzero(is_vacant)[::-1]:
        vacant[slot_ids[slot].tobytes()].append(slot)
    if not vacant:
        return
    for row in np.flatnonzero(slots < 0):
        if free := vacant.get(ids[row].tobytes()):
            slots[row] = free.pop()
