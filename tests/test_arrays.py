"""A run's table and arrays: in Python, and as a Zarr group that other tools read."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray
from pictures import collection, encoded, save, scene, texture
from support import SMALL

import bovwdist
from bovwdist import BovwError, BovwWarning
from bovwdist.features.sift import sift_rows
from bovwdist.serving import arrays, zarr_export

KEYPOINTS = {
    "channels": {
        "key points": {"features": {"kind": "sift", "max_points": 60}, "vocabulary": {"words": 4, "pca": 8}},
        "dense": {"features": SMALL["features"], "vocabulary": SMALL["vocabulary"]},
    }
}


@pytest.fixture
def messy(run, tmp_path, client, monkeypatch):
    """An updated run, so that its rows are not in the order of its slots."""
    monkeypatch.setattr(arrays, "_PIECE_BYTES", 20_000)
    folder = collection(tmp_path / "images")
    save(folder / "rings/blank.png", np.zeros((64, 64), np.uint8))
    save(folder / "tiles/broken.png", b"not an image")
    model = run(folder, config=KEYPOINTS)
    (folder / "rings/3.png").unlink()
    save(folder / "tiles/caf\udce9.png", texture("tiles", 50))
    save(folder / "tiles/large.jpg", encoded(scene(1, (1280, 960)), "JPEG"))
    return model.update(client=client)


def test_the_table_has_each_side_and_the_predictions_that_were_scored(model, tmp_path):
    table = model.table
    tested = table[table.split == "test"]
    assert table.split.value_counts().to_dict() == {"train": 24, "test": 12}
    assert (tested.predicted == tested.label).mean() == model.summary["headline"]["accuracy"]
    assert table.drop(tested.index)[["predicted", "score"]].isna().all(axis=None)
    assert tested.score.between(1 / 3, 1).all()
    model.export(table=tmp_path / "table.csv")
    assert pd.read_csv(tmp_path / "table.csv", dtype={"group": str}).to_json() == table.to_json()


def test_arrays_are_in_the_tables_order_and_equal_new_images_vectors(messy, tmp_path):
    table, vectors = messy.table, messy.vectors
    assert (vectors.dtype, len(vectors), vectors.numblocks[0] > 1) == (np.float32, len(table), True)
    assert (np.asarray(vectors).any(axis=1) == (table.status == "ok")).all()
    assert table.predicted.notna().sum() >= 10  # an update keeps them
    with pytest.warns(BovwWarning, match="broken.png"):
        np.testing.assert_allclose(messy.encode(table.path), vectors, atol=1e-4)
    messy.export(vectors=tmp_path / "vectors.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "vectors.npy"), vectors)

    short, query = messy.search_vectors.compute(), table.index[table.status == "ok"][0]
    for hit in messy.search(table.path[query], top=3):
        assert short[table.path == hit["path"]] @ short[query] == pytest.approx(hit["score"], abs=1e-3)


def test_arrays_are_lazy_and_checked(model, tmp_path):
    store = shutil.copytree(model.store.root, tmp_path / "store")
    next(store.glob("data/encode/*/vectors/c.*")).unlink()
    vectors = bovwdist.load(store).vectors
    with pytest.raises(BovwError, match="damaged"):
        vectors.compute()


def test_features_lie_in_the_images_own_pixels(messy):
    y, x = np.mgrid[:960, :1280]
    blob = (255 * np.exp(-((x - 900) ** 2 + (y - 300) ** 2) / (2 * 24**2))).astype(np.uint8)
    found = messy.features(encoded(blob))
    keypoints, dense = found["key points"], found["dense"]
    np.testing.assert_allclose([keypoints.x[0], keypoints.y[0], keypoints.scale[0]], [900, 300, 22], atol=2.5)
    np.testing.assert_allclose(np.unique(dense.scale), 2 * 4 / 3 * np.sqrt([1, 2]), rtol=0.01)
    assert dense.descriptors.shape == (len(dense.x), 128)
    assert [len(part.x) for part in messy.features(blob * 0).values()] == [0, 0]
    assert messy.vocabulary["dense"].means.shape == (8, 16)


def test_a_notebook_shows_names_as_text(run, tmp_path):
    folder = collection(tmp_path / "images", 4)
    (folder / "rings").rename(folder / "<i>")
    shown = run(folder)._repr_html_()
    assert ("&lt;i&gt;" in shown, "<i>" in shown, "Accuracy" in shown) == (True, False, True)


def test_the_zarr_group_has_each_files_descriptors(messy, cli, tmp_path, on_cluster, monkeypatch):
    monkeypatch.setattr(zarr_export, "_DESCRIPTOR_CHUNK_BYTES", 128 * 25)
    assert cli("clean", messy.store.root, "--keep", 1, "--compact").status == 0
    for _ in range(2):  # the second replaces the first
        assert cli("export", messy.store.root, "--zarr", tmp_path / "out.zarr", *on_cluster).status == 0
    group, table = xarray.open_zarr(tmp_path / "out.zarr"), messy.table
    np.testing.assert_array_equal(group.vectors, messy.vectors)
    assert group.label.values.tolist() == table.label.fillna("").tolist()
    assert "dense_descriptors" not in group
    offsets = group.key_points_offsets.values
    descriptors, keypoints = group.key_points_descriptors.values, group.key_points_keypoints.values
    for line in table.index[table.status == "ok"]:
        span, (rows, *frames) = slice(*offsets[line : line + 2]), messy.features(table.path[line])["key points"]
        np.testing.assert_array_equal(sift_rows(descriptors[span], root=False), rows)
        np.testing.assert_allclose(keypoints[span], np.transpose(frames), rtol=1e-5)

    script = "import sys, dask.array as da; print(da.from_zarr(sys.argv[1], 'vectors').shape)"
    shape = subprocess.check_output([sys.executable, "-c", script, tmp_path / "out.zarr"], text=True)
    assert shape.strip() == str(messy.vectors.shape)


def test_the_zarr_group_takes_the_place_of_nothing_else(model, images, cli, tmp_path):
    other = save(tmp_path / "other.zarr/zarr.json", b'{"zarr_format": 3, "node_type": "group"}')
    for place in (images, model.store.root, other.parent, other):
        outcome = cli("export", model.store.root, "--zarr", place)
        assert (outcome.status, "holds other data" in outcome.err) == (2, True)


def test_workers_write_the_group_to_object_storage(model, minio, client):
    model.export(zarr="s3://bucket/exported.zarr", client=client)
    np.testing.assert_array_equal(xarray.open_zarr("s3://bucket/exported.zarr").vectors, model.vectors)
