"""The manifest's columns against plain dictionaries, over random histories of a folder."""

import tracemalloc

import numpy as np
import pytest

from bovwdist.inputs.labels.labelling import Labelling
from bovwdist.inputs.listing import Listing
from bovwdist.stages.manifest import SHARD_IMAGES, Identified, build_manifest
from bovwdist.store import Store
from bovwdist.store.columns import File, Files
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Result


@pytest.mark.parametrize("seed", range(5))
def test_rows_go_by_content_and_slots_keep_theirs_whatever_happens_to_the_files(tmp_path, seed):
    random, previous = np.random.default_rng(seed), None
    contents = random.integers(256, size=(400, 16), dtype=np.uint8)
    contents[::3, :8] = 7  # ids that differ in their second half only
    on_disk = random.integers(400, size=700)
    for turn in range(4):
        on_disk = np.where(random.random(700) < 0.2, random.integers(400, size=700), on_disk)
        names = np.flatnonzero(random.random(700) < 0.8).tolist()
        listed = [File(f"/é\udcff/{n}", n, 2**63 + n, f"/{n % 3}.tar" if n % 2 else "", n) for n in names]
        files, readable = Files.of(listed), random.random(len(names)) < 0.9
        earlier = previous.rows_of(files.paths) if previous else np.full(len(names), -1)
        labelling = Labelling("folder", [str(n % 12) if n % 5 else "" for n in names], [""] * len(names))
        found = Identified(files, contents[on_disk[names]], readable, earlier)
        output = Store(str(tmp_path)).save(
            "manifest", str(turn), build_manifest(Listing(), labelling, found, previous), {}
        )
        manifest = Manifest(output)

        ids = [own.tobytes() for own in manifest.ids]
        assert {manifest.file(r): (ids[r], manifest.label(r) or "") for r in np.flatnonzero(manifest.present)} == {
            listed[i]: (found.ids[i].tobytes(), labelling.labels[i]) for i in np.flatnonzero(readable)
        }
        assert manifest.first_copy.tolist() == [ids.index(own) for own in ids]
        assert ids == sorted(ids)
        assert manifest.bounds[-1] == len(manifest.slot_ids)
        assert set(np.diff(manifest.bounds)) <= set(range(1, SHARD_IMAGES + 1))
        assert len(set(manifest.slots)) == len(ids)
        np.testing.assert_array_equal(manifest.slot_ids[manifest.slots], manifest.ids)
        slot_ids, kept = [own.tobytes() for own in manifest.slot_ids], len(previous.slot_ids) if previous else 0
        assert slot_ids[kept:] == sorted(slot_ids[kept:])
        vacant = set(range(len(slot_ids))) - set(manifest.slots.tolist())
        assert not set(slot_ids[kept:]) & {slot_ids[slot] for slot in vacant}  # vacant slots fill first
        assert previous is None or manifest.extends(previous)
        previous = manifest


def test_reading_a_long_column_takes_little_more_memory_than_the_column(tmp_path):
    packed = np.random.default_rng(0).integers(256, size=20_000_003, dtype=np.uint8)
    output = Store(str(tmp_path)).save("manifest", "0", Result({"paths": packed}), {})
    tracemalloc.start()
    found, peak = output.read("paths"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * packed.nbytes
    assert (found == packed).all()
