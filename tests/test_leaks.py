"""No score is lifted by a copy, or by choosing among variants; and every accuracy says what kind it is."""

import itertools

import numpy as np
import pytest
from fastapi.testclient import TestClient
from pictures import encoded, save, scene
from PIL import Image

from bovwdist.artifacts.headline import headline
from bovwdist.dashboard.app import create_app

ALTERATIONS = {
    "png": lambda image: encoded(image, compress_level=1),
    "jpeg": lambda image: encoded(image, "JPEG", quality=50),
    "half": lambda image: encoded(Image.fromarray(image).resize((100, 75), Image.BILINEAR), "JPEG"),
    "square": lambda image: encoded(Image.fromarray(image).resize((224, 224)), "WEBP"),
}
KNN = {"classifier": "knn", "knn.k": 1}


@pytest.fixture(scope="module")
def twice(tmp_path_factory):
    """Random labels, and every picture in two files."""
    folder, alterations = tmp_path_factory.mktemp("twice"), itertools.cycle([encoded, *ALTERATIONS.values()])
    for seed, label in enumerate(np.random.default_rng(0).choice(list("ab"), 50)):
        save(folder / f"{label}/{seed}.png", scene(seed))
        save(folder / f"{label}/{seed} copy.jpg", next(alterations)(scene(seed)))
    return folder


@pytest.mark.parametrize(
    "overrides",
    [
        KNN | {"split.kind": "leave-one-out"},
        KNN | {"split.kind": "k-fold"},
        {"split.kind": "k-fold", "svm.c": 100},
        KNN,
    ],
    ids=str,
)
def test_random_labels_score_near_chance_in_every_kind_of_split(run, twice, overrides):
    summary = run(twice, overrides).summary
    assert summary["results"][0]["accuracy"] < 0.72
    assert summary["retrieval"][0]["precision_at"]["1"] < 0.72
    assert len(summary["copies"]) == 50
    assert any("10 exact, and 40 resized" in note for note in summary["notes"])


def test_copies_on_the_test_side_are_reported_and_change_no_score(run, tmp_path):
    for seed in range(24):
        save(tmp_path / f"images/{'train' if seed < 16 else 'test'}/{seed % 2}/{seed}.png", scene(seed))
    clean = run(tmp_path / "images").summary
    for seed, (name, alter) in enumerate(ALTERATIONS.items()):
        save(tmp_path / f"images/test/{seed % 2}/{name}.jpg", alter(scene(seed)))
    leaky = run(tmp_path / "images").summary
    assert [leaky["results"][0][key] for key in ("accuracy", "tested")] == [clean["results"][0]["accuracy"], 8]
    assert any("related to training ones: 4," in note for note in leaky["notes"])


@pytest.mark.parametrize(
    "sweep",
    [
        {
            "classifier": "knn",
            "split.kind": "k-fold",
            "knn.k": [1, 2, 3, 5, 7, 9],
            "knn.metric": ["cosine", "chebyshev", "canberra", "manhattan"],
        },
        {
            "classifier": "knn",
            "split.kind": "leave-one-out",
            "knn.k": [1, 2, 3, 5, 7, 9],
            "knn.metric": ["cosine", "chebyshev", "canberra"],
        },
        {
            "classifier": ["svm", "knn"],
            "split.kind": "k-fold",
            "svm.c": [0.1, 100.0],
            "svm.kernel": ["linear", "rbf"],
            "knn.k": [1, 5],
        },
    ],
    ids=["k-fold", "leave-one-out", "both"],
)
def test_the_headline_of_a_sweep_is_nested(run, twice, images, sweep):
    summary = run(twice, sweep).summary
    best, found = max(row["accuracy"] for row in summary["results"]), headline(summary)
    assert (found.selection, found.accuracy) == ("nested", summary["nested"]["accuracy"])
    assert found.accuracy <= best
    assert headline(run(images, sweep).summary).accuracy > 0.9


@pytest.mark.parametrize(
    ("average", "words"), [("per-class", "mean of the classes"), ("per-image", "share of all images")]
)
def test_accuracy_says_what_it_is_wherever_it_is_shown(run, cli, images, tmp_path, average, words):
    model = run(images, {"accuracy": average})
    cli("report", model.store.root, "--html", tmp_path / "report.html", "--csv", tmp_path)
    web = TestClient(create_app(model.store), base_url="http://localhost")
    pages = [web.get(address).text for address in ("/", f"/runs/{model.run}", f"/runs/{model.run}/results")]
    assert all(
        words in text for text in (cli("status", model.store.root).out, (tmp_path / "report.html").read_text(), *pages)
    )
    for text in (
        cli("status", model.store.root, "--json").out,
        web.get("/metrics").text,
        (tmp_path / "results.csv").read_text(),
    ):
        assert average in text
