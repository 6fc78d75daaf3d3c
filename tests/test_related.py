"""Related images, and the groups that users name, share their side of every split."""

import numpy as np
import pytest
from pictures import VERSIONS, digit, encoded, photo, save, scene, viewpoint

import bovwdist
from bovwdist import BovwWarning, InputError
from bovwdist.evaluation.scores import accuracy_row
from bovwdist.evaluation.splits import partition
from bovwdist.settings import SplitSettings
from bovwdist.stages import proposing

KNN = {"classifier": "knn", "knn.k": 1}


def label_of(seed):
    return "ab"[seed % 2]


def save_versions(folder, seed, names, random):
    for name in names:
        save(folder / f"{label_of(seed)}/{seed} {name}.jpg", encoded(VERSIONS[name](photo(seed), random), "JPEG"))


@pytest.fixture(scope="module")
def augmented(tmp_path_factory):
    """Arbitrary labels, and each of 30 photos in four files."""
    folder, random = tmp_path_factory.mktemp("augmented"), np.random.default_rng(0)
    for seed in range(30):
        save(folder / f"{label_of(seed)}/{seed} plain.png", photo(seed))
        save_versions(folder, seed, ["noisy", *random.choice(list(VERSIONS)[:4], 2, replace=False)], random)
    return folder


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    """Arbitrary labels, and three views of each of 24 patients, which no pixels relate."""
    folder = tmp_path_factory.mktemp("patients")
    for seed, view in np.ndindex(24, 3):
        save(
            folder / f"{label_of(seed)}/P{seed}_{view}.png", viewpoint(photo(seed), np.random.default_rng([seed, view]))
        )
    return folder


def table_of(folder, path, header, cell=lambda patient: patient):
    rows = [f"{file.name},{cell(file.stem[1:-2])},{file.parent.name}" for file in sorted(folder.glob("*/*"))]
    return save(path, "\n".join([header, *rows]).encode())


def photos_on_both_sides(model):
    table = model.table
    sides = table.groupby(table.path.str.extract(r"/P?([0-9]+)[ _][^/]*$")[0]).split.nunique()
    return int((sides > 1).sum())


@pytest.mark.parametrize(
    "overrides",
    [{}, KNN, {"split.kind": "k-fold"}, KNN | {"split.kind": "k-fold"}, KNN | {"split.kind": "leave-one-out"}],
    ids=str,
)
def test_arbitrary_labels_score_near_chance_in_every_kind_of_split(run, augmented, overrides):
    summary = run(augmented, overrides).summary
    assert (summary["related"]["images"], summary["related"]["groups"]) == (120, 30)
    assert summary["headline"]["tested"] == 4 * summary["headline"]["groups"]
    assert summary["headline"]["interval"][0] < 0.5
    assert summary["retrieval"][0]["precision_at"]["1"] < 0.72


def test_validation_and_the_audit_keep_groups_too(run, augmented, client):
    model = run(augmented, {"svm.c": [1, 100]})
    assert max(row["validation"] for row in model.summary["results"]) < 0.75
    assert len(model.audit(client=client)) > 30
    assert photos_on_both_sides(model) == 0
    assert model.table.groupby("group").size().tolist() == [4] * 30


def test_the_papers_presets_split_as_the_papers_did(run, augmented):
    model = run(augmented, {"vocabulary.words": 4, "vocabulary.pca": 8, "features.scales": 1}, config="fisher-2017")
    assert photos_on_both_sides(model) > 10


def test_groups_do_not_depend_on_how_the_work_is_cut(run, augmented, monkeypatch):
    monkeypatch.setattr(proposing, "_BUCKET_IMAGES", 50)
    assert run(augmented).summary["related"]["groups"] == 30


@pytest.mark.parametrize("classifier", ["svm", "knn"])
def test_a_given_split_has_a_headline_without_related_images_and_a_score_as_given(run, cli, tmp_path, classifier):
    for seed in range(24):
        save(tmp_path / f"images/{'train' if seed < 16 else 'test'}/{label_of(seed)}/{seed}.png", photo(seed))
    clean = run(tmp_path / "images", {"classifier": classifier}).summary["headline"]
    for seed in range(8):
        save_versions(tmp_path / "images/test", seed, ["noisy", "next frame"], np.random.default_rng(seed))
    model = run(tmp_path / "images", {"classifier": classifier})
    leaky = model.summary["headline"]
    assert (leaky["accuracy"], leaky["tested"], clean["as_given"]) == (clean["accuracy"], 8, None)
    assert (leaky["as_given"]["tested"], leaky["as_given"]["groups"]) == (24, 16)
    assert "with the 16 images related to training ones" in cli("status", model.store.root).out


def test_a_given_split_that_leaks_wholly_has_only_a_score_as_given(run, cli, tmp_path):
    for seed in range(8):
        save(tmp_path / f"images/train/{label_of(seed)}/{seed}.png", photo(seed))
        save_versions(tmp_path / "images/test", seed, ["noisy"], np.random.default_rng(seed))
    model = run(tmp_path / "images")
    assert (model.summary["headline"], model.summary["results"][0]["as_given"]["tested"]) == (None, 8)
    assert "There is no accuracy" in cli("status", model.store.root).out
    assert cli("report", model.store.root, "--html", tmp_path / "report.html").status == 0


def test_any_number_of_versions_is_one_group_and_its_class_cannot_be_tested(run, tmp_path):
    random = np.random.default_rng(0)
    for name in ("mirrored", "cropped", "quarter turn"):  # each is closer to its own kind than to any other
        version = VERSIONS[name](photo(0), random)
        for number in range(70):
            save(
                tmp_path / f"images/one/{name} {number}.png",
                VERSIONS["noisy"](version // 2, random) // 8 + version // 2,
            )
    for seed in range(1, 13):
        save(tmp_path / f"images/{label_of(seed)}/{seed}.png", photo(seed))
    summary = run(tmp_path / "images").summary
    assert (summary["related"]["images"], summary["related"]["groups"]) == (210, 1)
    assert "These classes cannot be tested, since all the images of each are one group: one." in summary["notes"]


def test_different_digits_are_all_tested(run, tmp_path):
    for number in range(150):
        save(tmp_path / f"images/{'test' if number < 50 else 'train'}/{number % 2}/{number}.png", digit(number))
    save(tmp_path / "images/train/0/again.jpg", encoded(digit(100), "JPEG", quality=90))
    summary = run(tmp_path / "images").summary
    assert (summary["headline"]["tested"], summary["related"]["images"], len(summary["copies"])) == (50, 2, 1)


def test_a_fixed_cameras_background_does_not_make_one_group(run, tmp_path):
    for seed in range(40):
        frame = photo(99)
        frame[40:110, 60:140] = scene(seed, (80, 70))
        save(tmp_path / f"images/{label_of(seed)}/{seed}.png", frame)
    summary = run(tmp_path / "images").summary
    assert summary["related"]["background_share"] > 0.5
    assert summary["headline"]["groups"] >= 6


@pytest.mark.parametrize("is_on_cluster", [False, True])
def test_evaluate_leaves_out_what_is_related_to_training_images(run, augmented, client, tmp_path, is_on_cluster):
    model, random = run(augmented), np.random.default_rng(1)
    for seed in range(24, 36):
        save_versions(tmp_path / "new", seed, ["bright", "noisy"], random)
    with pytest.warns(BovwWarning, match="leave out 12 images"):
        scores = model.evaluate(tmp_path / "new", **({"client": client} if is_on_cluster else {}))
    headline = scores["headline"]
    assert (headline["tested"], headline["groups"], headline["as_given"]["tested"]) == (12, 6, 24)
    model.export(model=tmp_path / "shipped")
    scores = bovwdist.load(tmp_path / "shipped").evaluate(tmp_path / "new")
    assert (scores["headline"]["tested"], scores["headline"]["groups"]) == (24, 12)
    assert "not known whether" in scores["notes"][-1]


@pytest.mark.parametrize("header", ["image,patient_id,label", "File Name,Subject,Diagnosis", "image,group,label"])
def test_a_usual_column_of_groups_is_used_without_being_named(run, patients, tmp_path, header):
    model = run(patients, labels=table_of(patients, tmp_path / "labels.csv", header))
    assert (model.summary["related"]["groups"], photos_on_both_sides(model)) == (24, 0)


def test_groups_are_named_by_a_column_or_a_pattern_and_an_update_keeps_them(run, patients, client, tmp_path):
    table = table_of(patients, tmp_path / "labels.csv", "image,tile,label")
    assert run(patients, labels=table).summary["related"]["groups"] == 0
    for options in ({"labels": table, "group_column": "Tile"}, {"group_pattern": r"([0-9]+)_"}):
        model = run(patients, **options)
        assert (model.summary["related"]["groups"], photos_on_both_sides(model)) == (24, 0)
        assert model.update(refit=True, client=client).summary["related"]["groups"] == 24
        for view in (8, 9):
            save(tmp_path / f"new/a/P{view % 2 * 100}_{view}.png", photo(50 + view))
        labels = table_of(tmp_path / "new", tmp_path / "new.csv", "image,tile,label") if "labels" in options else None
        with pytest.warns(BovwWarning, match="and 1 related to"):
            model.evaluate(tmp_path / "new", labels=labels)


def test_a_column_that_holds_no_groups_is_not_used(run, patients, tmp_path):
    coarser = table_of(patients, tmp_path / "coarser.csv", "image,group,label", lambda patient: int(patient) % 2)
    missing = table_of(patients, tmp_path / "missing.csv", "image,patient,label", lambda patient: "NA")
    declined = table_of(patients, tmp_path / "declined.csv", "image,patient,label")
    for options in ({"labels": coarser}, {"labels": missing}, {"labels": declined, "group_column": "none"}):
        assert run(patients, **options).summary["related"]["groups"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_column": "tile"}, "is for a table"),
        ({"group_column": "tile", "labels": "table"}, "no column 'tile' for --group-column; its columns are 'image'"),
        ({"group_pattern": "P[0-9]+"}, "captures nothing"),
        ({"group_pattern": "(P"}, "is no regular expression"),
        ({"group_pattern": "(Q[0-9]+)Q"}, "matches none of the paths, such as a/P0_0.png"),
    ],
)
def test_a_mistake_in_naming_groups_is_explained(run, patients, tmp_path, options, message):
    if "labels" in options:
        options = options | {"labels": table_of(patients, tmp_path / "labels.csv", "image,patient,label")}
    with pytest.raises(InputError, match=message):
        run(patients, **options)


def test_an_interval_counts_groups():
    truth, predicted = np.zeros(20, int), np.arange(20) % 4 // 3
    alone = accuracy_row(truth, predicted, np.arange(20), per_class=True)
    tenfold = accuracy_row(truth.repeat(10), predicted.repeat(10), np.arange(20).repeat(10), per_class=True)
    assert tenfold["interval"] == pytest.approx(alone["interval"])
    assert (tenfold["tested"], tenfold["groups"]) == (200, 20)


@pytest.mark.parametrize("seed", range(20))
def test_groups_with_several_classes_are_split_whole_and_every_class_is_trained_on(seed):
    random = np.random.default_rng(seed)
    labels, sites = random.integers(6, size=120), random.integers(random.integers(3, 40), size=120)
    split_hash = random.integers(2**63, size=40, dtype=np.uint64)[sites]
    for kind in ("holdout", "k-fold"):
        parts = partition(labels, split_hash, np.zeros(120, int), SplitSettings(kind=kind))
        assert parts.tested.any()
        for is_training, is_test in parts.rounds():
            assert not np.isin(sites[is_test], sites[is_training]).any()
            assert kind == "k-fold" or set(labels[is_training]) == set(labels)
