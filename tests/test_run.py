import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from pictures import CLASSES, collection, save, scene, texture
from support import COMMAND, SMALL, SMALL_FLAGS, assert_same_run, computed, vectors_of

import bovwdist
from bovwdist import InputError
from bovwdist.stages import manifest, retrieval, streaming, vocabulary


def test_the_command_prints_its_summary_and_leaves_the_images_alone(cli, images, tmp_path, on_cluster):
    before = {path: path.stat().st_mtime_ns for path in images.rglob("*")}
    outcome = cli("run", images, "--out", tmp_path / "s", *SMALL_FLAGS, *on_cluster, "--json")
    summary = outcome.json
    assert summary["state"] == "finished"
    assert summary["images"] == {"ok": 36, "no_features": 0, "failed": 0, "ignored": 0}
    expected = {"encoding": "fisher", "words": 8, "classifier": "svm", "kernel": "linear", "accuracy": 1, "saved": True}
    assert {key: summary["results"][0][key] for key in expected} == expected
    assert [row["mode"] for row in summary["retrieval"]] == ["similar", "class-colour", "blend"]
    assert "where half are trained on" in outcome.err
    assert cli("status", tmp_path / "s", "--json").json["results"] == summary["results"]
    assert "100.0%" in cli("status", tmp_path / "s").out
    assert before == {path: path.stat().st_mtime_ns for path in images.rglob("*")}


def test_only_what_a_change_affects_is_computed(run, tmp_path):
    images = collection(tmp_path / "images")
    run(images)
    assert computed(run(images).summary) == {}
    assert (
        not {"sample", "vocabulary", "encode", "index"} & computed(run(images, {"svm.kernel": "chi2"}).summary).keys()
    )
    (images / "rings").rename(images / "rounds")
    assert computed(run(images).summary).keys() == {"scan", "manifest", "holdout"}


@pytest.mark.parametrize("workers", [1, 3])
def test_any_number_of_workers_gives_the_same_bits(model, images, tmp_path, workers):
    moved = shutil.copytree(images, tmp_path / "elsewhere")
    assert_same_run(bovwdist.run(moved, tmp_path / "store", SMALL, workers=workers), model)


def test_a_vocabulary_is_the_same_whether_or_not_its_rounds_are_spread(run, images, tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "SHARD_IMAGES", 8)  # a block is made of whole shards
    overrides = {"vocabulary.sample_per_word": 6000, "features.step": 1}
    in_one_task = run(images, overrides)
    assert computed(in_one_task.summary)["sample"] > 2
    assert_same_run(bovwdist.run(images, tmp_path / "threads", SMALL, overrides=overrides, workers=2), in_one_task)
    monkeypatch.setattr(vocabulary, "_MOST_PRODUCTS_IN_A_TASK", 0)
    assert_same_run(run(images, overrides, out="spread"), in_one_task)


def test_an_svm_that_stops_unconverged_says_so(run, images, tmp_path, monkeypatch):
    for number in range(120):  # labels that nothing explains
        save(tmp_path / f"noise/{number % 2}/{number}.png", texture("rings", number))
    hard = {"features.kind": "dense-colour", "vocabulary.words": 1, "vocabulary.pca": 2, "svm.c": 1e7}
    monkeypatch.setattr(streaming, "PASSES", 1)
    for source, overrides, converges in (
        (images, {}, True),
        (images, {"svm.gram_limit": 0}, False),
        *[(tmp_path / "noise", hard, False)] * 2,  # the second time, from the store
    ):
        summary = run(source, overrides).summary
        assert summary["results"][0]["converged"] is converges
        assert any("before it had converged" in note for note in summary["notes"]) is not converges


def test_search_in_a_large_collection_is_scored_within_a_sample(run, images, monkeypatch):
    monkeypatch.setattr(retrieval, "_MOST_IMAGES", 24)
    summary = run(images).summary
    assert summary["retrieval"][0]["queries"] == 24
    assert summary["retrieval"][0]["precision_at"]["1"] > 0.9
    assert "Search is scored within a sample of 24 images." in summary["notes"]


def test_test_images_reach_neither_vocabulary_nor_selection(run, tmp_path):
    collection(tmp_path / "images/train", 9)
    fitted = []
    for start in (100, 200):
        for index, kind in enumerate(CLASSES):
            save(tmp_path / f"images/test/{kind}/0.png", texture(CLASSES[(index + start // 200) % 3], start))
        fitted.append(run(tmp_path / "images", {"svm.c": [0.001, 10.0], "split.kind": "holdout"}))
    assert [own.summary["results"][1]["accuracy"] for own in fitted] == [1, 0]
    # Arrays are compared, since shards of test images leave their mark on nothing but addresses.
    assert len({own.fitted.vocabularies["main"].specs["means"].digest for own in fitted}) == 1
    assert len({tuple((row["validation"], row["saved"]) for row in own.summary["results"]) for own in fitted}) == 1


def test_a_sweep_encodes_in_one_pass_and_skips_what_cannot_be_fitted(run, images):
    summary = run(images, {"encoding.kind": ["fisher", "vlad", "vq"], "vocabulary.words": [6, 50_000]}).summary
    assert [row["encoding"] for row in summary["results"]] == ["fisher", "vlad", "vq"]
    assert all(row["accuracy"] > 0.8 for row in summary["results"])
    assert sum(row["saved"] for row in summary["results"]) == 1
    assert computed(summary)["encode"] == computed(summary)["inspect"]
    assert len(summary["skipped"]) == 3
    with pytest.raises(InputError, match=r"[\d,]+ distinct descriptors, too few for 50,000 words"):
        run(images, {"vocabulary.words": 50_000})


@pytest.mark.parametrize(
    "overrides",
    [
        {"svm.kernel": "cauchy"},
        {"svm.gram_limit": 0, "svm.c": "auto"},
        {"svm.gram_limit": 30},
        {"split.kind": "k-fold", "split.repeats": 2},
        {"split.repeats": 2, "classifier": "knn", "knn.k": 3},
        {
            "classifier": "knn",
            "split.kind": "k-fold",
            "encoding.kind": "vq",
            "knn.metric": "normalized",
            "knn.normalize": True,
        },
        {"features.store": True, "vocabulary.xy": 1, "encoding.pyramid": "1x1+2x1"},
    ],
    ids=str,
)
def test_other_settings_score_and_predict(run, images, overrides):
    fitted = run(images, overrides)
    assert fitted.summary["results"][0]["accuracy"] > 0.8
    assert [row["label"] for row in fitted.predict([texture(kind, 77) for kind in CLASSES])] == list(CLASSES)


@pytest.mark.parametrize("kind", ["sift", "orb"])
def test_keypoints_recognise_views_of_a_scene(run, tmp_path, kind):
    for number in range(18):
        save(tmp_path / f"views/{number % 3}_{number}.png", np.rot90(scene(number % 3)[number:, number:], number % 4))
    fitted = run(
        tmp_path / "views",
        {"features.kind": kind, "encoding.kind": "vq", "vocabulary.words": 100, "split.related": False},
    )
    assert fitted.summary["results"][0]["accuracy"] == 1
    assert fitted.predict(scene(2)[:120])[0]["nearest"] == "2"


def test_the_saved_classifier_is_refitted_on_every_labelled_image(run, images):
    fitted = run(images, {"svm.kernel": "rbf", "split.train_per_class": 3})
    assert fitted.summary["results"][0]["tested"] == 27
    assert fitted.fitted.classifier.fit.parameters.read("coefficients").shape == (3, 36)


def test_leave_one_out_equals_a_count_by_hand(run, images):
    sweep = {"knn.k": [1, 2], "knn.metric": ["chebyshev", "cosine"], "classifier": "knn", "split.kind": "leave-one-out"}
    fitted = run(images, sweep | {"encoding.kind": "vq", "vocabulary.words": 2, "encoding.counts": True})
    labels = fitted.catalogue.collection.labels
    for row in fitted.summary["results"]:
        nearest = bovwdist.nearest_neighbors(vectors_of(fitted), 1, row["metric"])[1][:, 0]
        assert row["accuracy"] == pytest.approx(np.mean(labels[nearest] == labels))  # the nearest wins a tie of two
    assert 0 < fitted.summary["nested"]["accuracy"] <= max(row["accuracy"] for row in fitted.summary["results"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--labels", "folders"], "--labels takes"),
        (["--config", "fisher2017"], "Did you mean 'fisher-2017'"),
        (["--set", "svm.kernal=linear"], "Did you mean 'svm.kernel'"),
        (["--set", "features.kind=surf"], "features.kind cannot be 'surf'"),
        (["--workers", "0"], "at least 1"),
        (["--workers", "1", "--scheduler", "tcp://127.0.0.1:1"], "only one of"),
        (["--cluster", "missing.toml"], "cannot read"),
        (["missing-folder"], "does not exist"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(cli, images, tmp_path, arguments, message):
    outcome = cli("run", images, *arguments, "--out", tmp_path / "store")
    assert outcome.status == 2
    assert message in outcome.err.splitlines()[-1]
    assert not (tmp_path / "store").exists()


def test_a_folder_of_other_files_is_not_taken_for_a_store(cli, images):
    assert "holds other files" in cli("run", images, "--out", images).err


def test_plan_tells_reuse_from_work_and_writes_nothing(cli, run, images, tmp_path):
    outcome = cli("plan", images, "--out", tmp_path / "store", *SMALL_FLAGS, "--json")
    fresh = outcome.json
    assert outcome.err == ""
    assert (fresh["images"], fresh["classes"], fresh["steps"][0]["name"]) == (36, 3, "read")
    assert fresh["estimate"]["bytes"] > 36 * 4 * 256
    assert not (tmp_path / "store").exists()
    run(images, SMALL_FLAGS[3::2], "fisher-2017")
    assert cli("plan", images, "--out", tmp_path / "store", *SMALL_FLAGS, "--json").json["steps"] == []
    changed = cli("plan", images, "--out", tmp_path / "store", *SMALL_FLAGS, "--set", "svm.kernel=chi2", "--json").json
    assert [step["name"] for step in changed["steps"]] == ["classify", "index"]


def test_the_demo_ends_with_a_search(cli, tmp_path):
    summary = cli("demo", "--out", tmp_path, "--json").json
    assert summary["results"][0]["accuracy"] > 0.9
    assert {hit["label"] for hit in summary["search"]} == {"pagoda"}


def test_a_script_needs_no_main_guard(images, tmp_path):
    script = f"import bovwdist\nprint(bovwdist.run({str(images)!r}, 'store', {SMALL}, workers=1).classes)"
    done = subprocess.run(
        [sys.executable, save(tmp_path / "own.py", script.encode())], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == (f"{list(CLASSES)}\n", "")


@pytest.mark.parametrize("long_tmpdir", [False, True])
def test_workers_start_from_any_working_folder_and_tmpdir(images, tmp_path, long_tmpdir):
    save(tmp_path / "zarr.py", b"open('imported', 'w')")
    (temporary := tmp_path / ("t" * 120)).mkdir()
    command = [COMMAND[0], "-P", *COMMAND[1:], "run", images, "--out", "store", *SMALL_FLAGS]
    environment = os.environ | ({"TMPDIR": str(temporary)} if long_tmpdir else {})
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert done.stderr.count("Watch with: bovwdist dashboard") == 1
    assert not (tmp_path / "imported").exists()


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [COMMAND[0], "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    ).stderr
    assert "typer" in imports
    assert not [name for name in ("numpy", "dask", "pydantic") if f" {name}" in imports]


def test_a_symmetric_channel_gives_a_mirror_image_the_same_vector_and_another_does_not(run, images):
    dense = SMALL["features"] | {"step": 1, "scales": 1}  # a grid that is its own mirror image
    channels = {"either way": {"vocabulary": {"symmetric": True, "xy": 1}}, "one way": {"vocabulary": {"xy": 1}}}
    model = bovwdist.load(run(images, config=SMALL | {"features": dense, "channels": channels}).store.root)
    image = texture("stripes", 99)
    original, mirrored = model.encode([image, image[:, ::-1]]).reshape(2, len(channels), -1)
    either_way, one_way = len(channels) * np.vecdot(original, mirrored)
    assert either_way > 0.99
    assert one_way < 0.9
