import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from pictures import texture
from support import assert_same_run, computed, vectors_of

import bovwdist
from bovwdist import InputError
from bovwdist.store import Store
from bovwdist.store.outputs import DamagedOutput, Result


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_arrays_are_plain_zarr_with_checksums(tmp_path):
    arrays = {
        "floats": np.random.default_rng(0).random((900, 1000), np.float32),
        "zeros": np.zeros(7, int),
        "none": np.zeros((0, 3)),
    }
    output = Store(str(tmp_path)).save("stage", "key", Result(arrays), {})
    group = zarr.open_group(tmp_path / output.folder, mode="r")
    for name, array in arrays.items():
        np.testing.assert_array_equal(group[name][...], array)
        np.testing.assert_array_equal(output.read(name), array)
        assert group[name].metadata.to_dict()["codecs"][-1]["name"] == "crc32c"
    np.testing.assert_array_equal(
        output.read_rows("floats", np.array([3, 4, 500, 899])), arrays["floats"][[3, 4, 500, 899]]
    )


@pytest.mark.parametrize("harm", [flip, os.remove, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("array", [np.zeros(50, np.float32), np.arange(50)])
def test_a_harmed_chunk_is_never_read_as_data(tmp_path, harm, array):
    output = Store(str(tmp_path)).save("stage", "key", Result({"a": array}), {})
    harm(tmp_path / output.folder / "a/c.0")
    with pytest.raises(DamagedOutput):
        output.read_rows("a", np.array([1]))


def test_damage_is_found_by_verify_or_by_reading_and_the_next_run_mends_it(run, cli, model, images, tmp_path):
    store = run(images).store.root
    assert cli("verify", store, "--json").json["damaged"] == []
    flip(next(tmp_path.glob("store/data/encode/*/vectors/c.*")))
    flip(next(tmp_path.glob("store/receipts/inspect/*")))
    outcome = cli("verify", store)
    assert (outcome.status, outcome.out.count("\n")) == (1, 3)
    assert computed(run(images).summary) == {"inspect": 1, "encode": 1}

    next(tmp_path.glob("store/data/index/*/vectors/c.*")).unlink()
    assert "damaged" in cli("search", store, images / "rings/0.png").err
    mended = run(images)
    assert computed(mended.summary) == {"index": 1}
    assert_same_run(mended, model)


def test_a_run_mends_whatever_it_finds_damaged(run, model, images, tmp_path):
    run(images)
    for chunk in tmp_path.glob("store/data/*/*/*/c.*"):
        chunk.unlink()
    np.testing.assert_array_equal(vectors_of(run(images, {"svm.c": 2})), vectors_of(model))


def test_damage_that_only_the_refit_meets_is_mended(run, model, images, tmp_path):
    store = shutil.copytree(model.store.root, tmp_path / "store")
    for tile in store.glob("data/gram/*"):
        shutil.rmtree(tile)
    [refit] = [out for _, out in model.store.all_receipts() if out.stage == "svm" and "coefficients" in out.specs]
    (store / refit.receipt).unlink()
    mended = run(images)
    assert computed(mended.summary) == {"gram": 3, "svm": 1}
    assert mended.fitted.classifier.fit.parameters.digest == model.fitted.classifier.fit.parameters.digest


def test_clean_removes_only_what_no_kept_run_needs(run, cli, images, tmp_path):
    first, second = run(images, {"vocabulary.words": 4}), run(images)
    assert cli("clean", first.store.root, "--json").json == {"runs": [], "outputs": 0, "bytes": 0}
    before = sorted(tmp_path.rglob("*"))
    planned = cli("clean", first.store.root, "--keep", 1, "--dry-run", "--json").json
    assert sorted(tmp_path.rglob("*")) == before
    assert cli("clean", first.store.root, "--keep", 1, "--json").json == planned
    assert planned["runs"] == [first.run]
    assert planned["bytes"] > 0
    assert cli("verify", first.store.root).status == 0
    assert computed(run(images).summary) == {}
    assert second.search(texture("rings", 0))[0]["label"] == "rings"


def test_two_runs_share_a_store_without_harm(run, cli, model, images):
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(run, [images] * 2))
    for own in both:
        assert_same_run(own, model)
    assert cli("verify", both[0].store.root).status == 0


def test_a_store_can_move(run, images, tmp_path):
    shutil.move(run(images).store.root, tmp_path / "moved [1] #2")
    assert bovwdist.load(tmp_path / "moved [1] #2").search(texture("rings", 0))[0]["label"] == "rings"
    assert computed(run(images, out="moved [1] #2").summary) == {}


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "bovwdist.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(InputError, match="store format 3"):
        bovwdist.load(tmp_path)
