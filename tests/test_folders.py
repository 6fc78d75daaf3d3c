"""Whole runs on folders as people keep them."""

import csv
import io
import os
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from pictures import CLASSES, collection, encoded, save, scene, texture
from support import SMALL_FLAGS, computed, vectors_of

from bovwdist import InputError
from bovwdist.engine.progress import Progress
from bovwdist.inputs.listing import list_images
from bovwdist.inputs.survey import LabelRequest
from bovwdist.settings import Limits
from bovwdist.stages.listing import survey_images

ODD_NAMES = [
    "café/靴 (1).jpg",
    "[2024] trip/a#1?.JPG",
    os.fsdecode(b"caf\xe9.jfif"),
    "=1+1.jpeg",
    "<b>x\x1b[31m.png",
    "no suffix",
]
CLUTTER = [
    "rings/._0.png",
    ".DS_Store",
    "tiles/Thumbs.db",
    "__MACOSX/rings/._0.png",
    ".ipynb_checkpoints/0.png",
    "notes.txt",
]
BROKEN = {"empty.jpg": b"", "half.jpg": encoded(scene(0), "JPEG")[:2000], "page.jpg": b"<html>"}


def test_every_file_is_accounted_for(cli, tmp_path, on_cluster):
    images = collection(tmp_path / "images", 6)
    for number, name in enumerate(ODD_NAMES):
        save(images / "rings" / name, texture("rings", 50 + number))
    for name, content in [*((name, b"x") for name in CLUTTER), *((f"tiles/{n}", c) for n, c in BROKEN.items())]:
        save(images / name, content)
    save(images / "tiles/blank.png", np.zeros((64, 64), np.uint8))
    save(images / "tiles/dot.png", scene(0, (1, 1)))
    (images / "tiles/loop").symlink_to(images)
    (images / "stripes").rename(images / "@SUM(A1)")
    store, table = images / "store", tmp_path / "table.csv"
    for _ in range(2):
        summary = cli("run", images, "--out", store, *SMALL_FLAGS, *on_cluster, "--json").json
        assert summary["images"] == {"ok": 24, "no_features": 2, "failed": 3, "ignored": len(CLUTTER) + 1}
    assert computed(summary) == {}
    assert [row["name"] for row in summary["classes"]] == ["@SUM(A1)", "rings", "tiles"]
    status = cli("status", store).out
    assert "empty file" in status
    assert str(images / "tiles/half.jpg") in status

    predicted = {row["path"]: row for row in cli("predict", store, images, "--json", "--csv", table).json}
    assert {predicted[str(images / "rings" / name)]["label"] for name in ODD_NAMES} == {"rings"}
    assert [predicted[str(images / "tiles/blank.png")][key] for key in ("label", "status")] == [None, "no_features"]
    assert "'@SUM(A1)" in {row["label"] for row in csv.DictReader(table.open(encoding="utf-8"))}
    shown = cli(
        "search",
        store,
        images / "rings" / ODD_NAMES[2],
        "--top",
        30,
        "--mode",
        "similar",
        "--html",
        tmp_path / "hits.html",
    )
    assert r"caf\xe9.jfif" in shown.out
    assert "\x1b" not in shown.out
    assert "blank.png" not in shown.out
    assert "&lt;b&gt;x" in (page := (tmp_path / "hits.html").read_text())
    assert "<b>x" not in page
    assert cli("search", store, images / "tiles/blank.png", "--json").json == []
    assert cli("search", store, images / "tiles/half.jpg").status == 2


def test_a_featureless_test_image_counts_as_an_error(run, tmp_path):
    collection(tmp_path / "images/train", 4)
    save(tmp_path / "images/test/rings/new.png", texture("rings", 50))
    save(tmp_path / "images/test/rings/blank.png", np.zeros((64, 64), np.uint8))
    save(tmp_path / "images/test/rings/copy.png", texture("rings", 0))
    summary = run(tmp_path / "images").summary
    assert summary["results"][0]["accuracy"] == 0.5
    assert any("related to training ones" in note and "copy.png" in note for note in summary["notes"])


def test_conflicting_labels_are_reported(run, tmp_path):
    save(collection(tmp_path / "images", 4) / "tiles/twin.png", texture("rings", 0))
    assert any(
        "Label conflicts" in note and "twin.png (tiles)" in note for note in run(tmp_path / "images").summary["notes"]
    )


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
def test_an_archive_gives_the_same_run_as_its_folder(run, model, images, tmp_path, format):
    archive = shutil.make_archive(tmp_path / "packed", format, images.parent, images.name)
    fitted = run(archive)
    np.testing.assert_array_equal(vectors_of(fitted), vectors_of(model))
    assert [row["label"] for row in fitted.predict(archive)] == [kind for kind in CLASSES for _ in range(12)]
    assert computed(run(archive).summary) == {}


def test_an_archive_cannot_write_outside_or_swell_without_bound(run, tmp_path):
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as archive:
        archive.writestr("../../escaped.png", encoded(scene(0)))
    assert run(tmp_path / "odd.zip").summary["images"]["ok"] == 1
    assert not list(tmp_path.parent.rglob("escaped.png"))
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.png", bytes(120_000_000))
    with pytest.raises(InputError, match="expands more than 200 times"):
        list_images([tmp_path / "bomb.zip"], Limits())


@pytest.mark.parametrize(("sizes", "tested"), [((1, 1), None), ((1, 2, 5), 2)])
def test_tiny_classes(run, tmp_path, sizes, tested):
    for kind, size in zip(CLASSES, sizes, strict=False):
        for number in range(size):
            save(tmp_path / f"images/{kind}/{number}.png", texture(kind, number))
    fitted = run(tmp_path / "images", {"svm.balanced": True, "svm.c": 10})
    assert fitted.summary["results"][0].get("tested") == tested
    assert any("no score" in note and "rings" in note for note in fitted.summary["notes"])
    assert [row["label"] for row in fitted.predict([texture("rings", 0), texture("stripes", 0)])] == [
        "rings",
        "stripes",
    ]


@pytest.mark.parametrize("preset", ["photos", "objects", "fisher-2017"])
def test_three_grey_images_of_one_class_can_be_searched(run, tmp_path, preset):
    paths = [save(tmp_path / f"images/only/{seed}.png", scene(seed)[..., 0]) for seed in range(3)]
    fitted = run(tmp_path / "images", config=preset)
    hits = fitted.search(paths[1], top=5)
    assert (len(hits), hits[0]["path"]) == (3, str(paths[1]))
    with pytest.raises(InputError, match="no classifier"):
        fitted.predict(paths)


def test_most_files_failing_is_an_error_that_names_the_reason(cli, tmp_path, on_cluster):
    for number, content in enumerate([b"", b"<html>", b"<html> ", encoded(scene(0))]):
        save(tmp_path / f"images/{number}.jpg", content)
    outcome = cli("run", tmp_path / "images", "--out", tmp_path / "store", *on_cluster)
    assert outcome.status == 2
    assert "3 of 4 images failed" in outcome.err
    assert "not an image in a known format" in outcome.err


def test_a_file_past_a_limit_is_taken_in_once_the_limit_is_raised(run, tmp_path):
    save(collection(tmp_path / "images", 3) / "rings/large.png", texture("rings", 0, (400, 400)))
    for limit in ("limits.megapixels", "limits.file_megabytes"):
        [failure] = run(tmp_path / "images", {limit: 0.1}).summary["failures"]
        assert limit in failure["reason"]
    assert run(tmp_path / "images").summary["images"]["ok"] == 10


def listed(*sources):
    return survey_images(sources, LabelRequest(), Limits(), Progress())


def test_recycle_bins_and_raw_files_are_ignored_by_name(tmp_path):
    images = collection(tmp_path / "images", 2)
    bins = ["#recycle", "$RECYCLE.BIN/S-1-5", "RECYCLER", "@Recycle", ".Trash-1000", "rings/@eaDir", "@__thumb"]
    clutter = [save(images / folder / "0.png", texture("rings", 9)) for folder in bins]
    raws = [
        save(images / f"rings/0.{suffix}", encoded(texture("rings", 0), "TIFF")) for suffix in ("NEF", "dng", "CR3")
    ]
    save(images / "recycled/0.png", texture("tiles", 9))
    found = listed(images)
    assert sorted(found.listing.ignored) == sorted(map(str, clutter + raws))
    assert all("camera RAW" in found.listing.ignored[str(path)] for path in raws)
    assert set(found.labelling.labels) == set(listed(*images.glob("[!.]*")).labelling.labels) == {*CLASSES, "recycled"}


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_a_webdataset_is_labelled_by_its_members_and_never_by_its_tars(tmp_path, has_labels, suffix):
    for shard in range(2):
        with tarfile.open(tmp_path / f"shard-00{shard}.{suffix}", "w" if suffix == "tar" else "w:gz") as archive:
            for number in range(3):
                sample = {"png": encoded(texture(CLASSES[number], shard)), "cls": f"{number}\n".encode()}
                for kind, data in list(sample.items())[: 1 + has_labels]:
                    (info := tarfile.TarInfo(f"{shard}{number}.{kind}")).size = len(data)
                    archive.addfile(info, io.BytesIO(data))
    for sources in ([tmp_path], sorted(tmp_path.iterdir())):
        assert listed(*sources).labelling.labels == (["0", "1", "2"] * 2 if has_labels else [""] * 6)


def test_a_zip_whose_names_have_an_unknown_encoding_gets_a_note(run, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "set.zip", "w") as archive:
        archive.writestr("é/0.png", encoded(scene(0)))
        archive.writestr("XX/1.png", encoded(scene(1)))
    assert listed(path).listing.notes == []
    path.write_bytes(path.read_bytes().replace(b"XX/", "狗/".encode("gbk")))
    assert any("how its names are encoded" in note for note in run(path).summary["notes"])


@pytest.mark.parametrize("preset", ["photos", "objects", "fisher-2017"])
def test_a_panorama_has_features(run, tmp_path, preset):
    strips = [np.hstack([scene(10 * seed + part, (400, 90)) for part in range(10)]) for seed in range(3)]
    paths = [save(tmp_path / f"images/{seed}.png", strip) for seed, strip in enumerate(strips)]
    model = run(tmp_path / "images", {"vocabulary.words": 4}, preset)
    assert model.summary["images"]["ok"] == 3
    assert not any(output.info["empty"] for channel in model.catalogue.vectors.channels for output in channel.values())
    assert [model.search(strip)[0]["path"] for strip in strips] == list(map(str, paths))
