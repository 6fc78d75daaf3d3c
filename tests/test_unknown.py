"""`predict` says unknown for an image that is unlike every class, and its scores mean what they say with few labels."""

import numpy as np
import pytest
from pictures import CLASSES, collection, encoded, photo, save, texture

import bovwdist
from bovwdist import BovwWarning, InputError
from bovwdist.classify.unknown import Familiarity, Prototypes, prototypes_of
from bovwdist.normalization import unit_rows

KNOWN = [texture(kind, seed) for kind in CLASSES for seed in range(100, 130)]
FOREIGN = [photo(seed, (80, 64)) for seed in range(20)]
PHOTOS = {"extends": "photos", "vocabulary": {"words": 8, "sample_per_word": 300}}


@pytest.mark.parametrize("held_out", [12, 60, 1000])
@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_the_rate_bounds_the_false_alarms(held_out, rate):
    random = np.random.default_rng(0)

    def signs(count):
        return random.normal(size=count), random.normal(size=(count, 3))

    scales = [Familiarity.fit(*signs(held_out), class_count=10) for _ in range(200)]
    false_alarms = np.mean([scale.of(*signs(500)) < rate for scale in scales])
    assert rate / 2 < false_alarms < 1.5 * rate


def test_prototypes_find_a_classs_modes():
    random = np.random.default_rng(0)
    modes = unit_rows(random.normal(size=(2, 300)).astype(np.float32))
    vectors = unit_rows(modes[np.arange(16) % 2] + random.normal(0, 0.03, (16, 300)).astype(np.float32))
    prototypes = Prototypes(unit_rows(prototypes_of(vectors).astype(np.float32)), np.zeros(2))
    assert prototypes.cosines(modes)[:, 0].min() > 0.97


def test_cosines_to_the_prototypes_equal_their_formula():
    prototypes = Prototypes(np.eye(3, dtype=np.float32), np.array([5, 5, 7]))
    cosines = prototypes.cosines(np.array([[4, 0, 3], [3, 0, 4]], np.float32))
    np.testing.assert_allclose(cosines, [[0.8, 0.4, 1.4 / 3], [0.8, 0.8, 1.4 / 3]], atol=1e-6)


@pytest.mark.parametrize(
    "overrides",
    [{}, {"svm.kernel": "rbf"}, {"split.kind": "k-fold"}, {"classifier": "knn"}, {"svm.gram_limit": 10}],
    ids=str,
)
def test_foreign_images_are_unknown_and_known_ones_are_labelled(run, images, tmp_path, overrides):
    run(images, overrides, PHOTOS).export(model=tmp_path / "shipped")
    model = bovwdist.load(tmp_path / "shipped")
    assert np.mean([row["status"] == "ok" for row in model.predict(KNOWN)]) > 0.88
    for row in model.predict(FOREIGN):
        assert (row["status"], row["label"], row["nearest"] in CLASSES) == ("unknown", None, True)
    assert all(row["label"] == row["nearest"] for row in model.predict(FOREIGN, unknown_rate=0))


def test_the_command_takes_a_rate(cli, run, images, tmp_path):
    model = run(images, config=PHOTOS)
    foreign = save(tmp_path / "foreign.png", FOREIGN[0])
    assert cli("predict", model.store.root, foreign, "--min-score", 1, "--json").json[0]["status"] == "unknown"
    assert cli("predict", model.store.root, foreign, "--unknown-rate", 0, "--json").json[0]["status"] == "ok"
    with pytest.raises(InputError, match="under 1"):
        model.predict(foreign, unknown_rate=2)


def test_the_report_and_evaluate_give_false_alarms(cli, model, tmp_path):
    cli("report", model.store.root, "--html", tmp_path / "report.html")
    assert "held-out images that its threshold was set on" in (tmp_path / "report.html").read_text()
    for number, image in enumerate([*KNOWN[30:60], *FOREIGN]):
        save(tmp_path / f"new/{'stripes' if number < 30 else 'other'}/{number}.png", image)
    with pytest.warns(BovwWarning, match="lacks the classes"):
        unknown = model.evaluate(tmp_path / "new", unknown_rate=0.5)["unknown"]
    called = [row["status"] == "unknown" for row in model.predict(KNOWN[30:60], unknown_rate=0.5)]
    assert (unknown["tested"], unknown["foreign"], unknown["caught"]) == (30, 20, 1)
    assert unknown["false_alarms"] == np.mean(called)


def test_a_model_with_nothing_to_hold_out_says_so_and_labels_all(run, tmp_path):
    model = run(collection(tmp_path / "images", 2))
    assert any("cannot tell that an image is unknown" in note for note in model.summary["notes"])
    assert [(row["status"], row["familiarity"]) for row in model.predict(FOREIGN[:1])] == [("ok", None)]


def test_labels_that_come_after_a_run_are_cross_validated_and_calibrated(run, client, tmp_path):
    images = collection(tmp_path / "images", 30)
    save(images / "stray.png", FOREIGN[0])
    rows = [f"{kind}/{number}.png,{kind}" for kind in CLASSES for number in range(10)]
    table = save(tmp_path / "few.csv", "\n".join(["path,label", *rows]).encode())
    model = run(images, config=PHOTOS, labels="none").update(labels=table, refit=True, client=client)
    assert (model.summary["headline"]["tested"], model.summary["headline"]["accuracy"]) == (30, 1)
    assert np.median([row["score"] for row in model.predict(KNOWN)]) > 0.9

    unlabelled = model.table[model.table.label.isna()]
    predicted = {row["path"]: row for row in model.predict(unlabelled.path)}
    for row in unlabelled.itertuples():
        expected = predicted[row.path]
        assert (row.predicted, row.nearest) == (expected["label"], expected["nearest"])
        assert row.score == pytest.approx(expected["score"], abs=1e-3)
    assert predicted[str(images / "stray.png")]["status"] == "unknown"


def test_blank_images_weigh_no_more_in_search_scores_than_their_share(run, tmp_path):
    for kind in CLASSES[1:]:
        for seed in range(700):
            save(tmp_path / f"images/{kind}/{seed}.jpg", encoded(texture(kind, seed, (32, 32)), "JPEG"))
    for seed in range(200):
        save(tmp_path / f"images/tiles/blank {seed}.png", np.full((32, 32), seed, np.uint8))
    [similar, *_] = run(tmp_path / "images", {"search.smoothing": 0.9}).summary["retrieval"]
    assert similar["precision_at"]["1"] == pytest.approx(1400 / 1600, abs=0.02)
