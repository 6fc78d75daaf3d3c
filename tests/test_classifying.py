"""Auditing a run's labels, and scoring its model on other images."""

import csv

import numpy as np
import pytest
from pictures import CLASSES, collection, save, scene, texture
from sklearn import metrics
from support import computed

import bovwdist
from bovwdist import BovwWarning, InputError
from bovwdist.engine.progress import Progress

WRONG = {"stripes/<b>ring.png": "rings", "rings/tile.png": "tiles"}


@pytest.fixture(scope="module")
def mislabelled(tmp_path_factory):
    folder = collection(tmp_path_factory.mktemp("mislabelled"))
    for path, kind in WRONG.items():
        save(folder / path, texture(kind, 70))
    return folder


@pytest.mark.parametrize(
    "settings",
    [{}, {"svm.gram_limit": 30}, {"svm.kernel": "rbf"}, {"split.kind": "k-fold"}, {"classifier": "knn"}],
    ids=str,
)
def test_planted_errors_come_first(run, mislabelled, client, settings):
    progress = Progress()
    suspects = run(mislabelled, settings).audit(client=client, progress=progress)
    assert {row["path"]: row["predicted"] for row in suspects[:2]} == {
        str(mislabelled / path): kind for path, kind in WRONG.items()
    }
    assert [row["score"] for row in suspects] == sorted((row["score"] for row in suspects), reverse=True)
    work = computed(progress.snapshot())
    assert ("gram" in work) == ("classifier" in settings)  # an SVM's run has made the tiles already


def test_a_copy_does_not_vouch_for_a_wrong_label(run, tmp_path, client):
    folder = collection(tmp_path / "images")
    for number in range(4):
        save(folder / f"rings/copy{number}.png", texture("tiles", 70))
    assert all("copy" in row["path"] for row in run(folder).audit(client=client)[:4])


def test_the_command_writes_a_table_and_a_page(run, cli, mislabelled, tmp_path, on_cluster):
    store, files = run(mislabelled).store.root, ["--csv", tmp_path / "a.csv", "--html", tmp_path / "a.html"]
    suspects = cli("audit", store, *files, *on_cluster, "--json").json
    with open(tmp_path / "a.csv") as file:
        assert [row["path"] for row in csv.DictReader(file)] == [row["path"] for row in suspects]
    page = (tmp_path / "a.html").read_text()
    assert ("Labelled stripes, and looks like rings" in page, "<b>ring.png" in page) == (True, False)
    assert page.count("<img") == 7 * len(suspects)
    assert cli("clean", store, "--compact").status == cli("verify", store).status == 0
    assert bovwdist.load(store).known_suspects().first == suspects


def test_an_audit_without_labels_says_so(run, images):
    with pytest.raises(InputError, match="needs labels"):
        run(images, labels="none").audit()


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """Classes of uneven size, with mistakes, a blank image and a class that the model lacks."""
    folder = tmp_path_factory.mktemp("trial")
    for index, kind in enumerate(CLASSES):
        for seed in range(50, 53 + 2 * index):
            save(folder / kind / f"{seed}.png", texture(kind, seed))
        save(folder / kind / "odd.png", scene(index, (80, 64)))
    save(folder / "rings/blank.png", np.zeros((64, 64), np.uint8))
    save(folder / "cars/0.png", scene(9, (80, 64)))
    save(folder / "tiles/broken.png", b"not an image")
    return folder


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_evaluate_agrees_with_scikit_learn_on_predicts_rows(cli, model, trial, on_cluster):
    outcome = cli("evaluate", model.store.root, trial, *on_cluster, "--json")
    scores, rows = outcome.json, [row for row in model.predict(trial) if row["status"] != "failed"]
    truth, predicted = [row["path"].split("/")[-2] for row in rows], [row["nearest"] or "" for row in rows]
    names = [row["name"] for row in scores["classes"]]
    assert scores["results"][0]["accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, predicted), 1e-11)
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, predicted, labels=names, zero_division=0)
    assert [(row["precision"] or 0, row["recall"]) for row in scores["classes"]] == list(
        zip(precision, recall, strict=True)
    )
    matrix = np.zeros((5, 5), int)
    for true, guessed, count in scores["confusion"]:
        matrix[true, guessed] = count
    np.testing.assert_array_equal(matrix, metrics.confusion_matrix(truth, predicted, labels=[*names, ""]))
    assert (scores["unknown_classes"], scores["images"]["failed"]) == ([{"name": "cars", "images": 1}], 1)
    assert "lacks the classes of 1 image, which count as errors: cars" in outcome.err
    assert "Accuracy against coverage" in cli("evaluate", model.store.root, trial).out

    for level in scores["coverage"]:
        answers = cli(
            "predict", model.store.root, trial, "--min-score", level["min_score"], "--unknown-rate", 0, "--json"
        ).json
        right = [row["label"] == row["path"].split("/")[-2] for row in answers if row["status"] == "ok"]
        assert (len(right) / len(rows), np.mean(right) if right else None) == (level["coverage"], level["accuracy"])
        assert all(
            row["label"] is None and row["score"] < level["min_score"] for row in answers if row["status"] == "unsure"
        )


def test_labels_come_in_any_way_and_an_exported_model_serves(model, tmp_path):
    for kind in CLASSES:
        save(tmp_path / f"flat/{kind}_1.png", texture(kind, 50))
    (tmp_path / "labels.csv").write_text("file,kind,by\n" + "".join(f"{kind}_1,{kind},me\n" for kind in CLASSES))
    model.export(model=tmp_path / "exported")
    for scorer in (model, bovwdist.load(tmp_path / "exported")):
        for options in ({"labels": "name"}, {"labels": tmp_path / "labels.csv", "label_column": "kind"}):
            assert scorer.evaluate(tmp_path / "flat", **options)["results"][0]["accuracy"] == 1
    with pytest.raises(InputError, match="have no labels"):
        model.evaluate(tmp_path / "flat", labels="none")
    with pytest.raises(InputError, match=r"none of these images' labels \(me\)"):
        model.evaluate(tmp_path / "flat", labels=tmp_path / "labels.csv", label_column="by")
    with pytest.raises(InputError, match="from 0 to 1"):
        model.predict(tmp_path / "flat", min_score=80)


def test_images_that_were_trained_on_are_left_out_of_the_headline(model, images, tmp_path):
    save(tmp_path / "rings/old.png", (images / "rings/0.png").read_bytes())
    save(tmp_path / "tiles/new.png", texture("rings", 50))
    with pytest.warns(BovwWarning, match="leave out 1 image: 1 that the model was trained on"):
        scores = model.evaluate(tmp_path)
    assert (scores["headline"]["accuracy"], scores["headline"]["as_given"]["accuracy"]) == (0, 0.5)
