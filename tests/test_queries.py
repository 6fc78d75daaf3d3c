import csv
import importlib
import io
import shutil
import sys

import cv2
import numpy as np
import pytest
from pictures import CLASSES, collection, encoded, save, scene, texture
from PIL import Image
from support import SMALL, computed, vectors_of

import bovwdist
from bovwdist import InputError
from bovwdist.features.paper_colour import paper_histogram
from bovwdist.serving.originals import read_originals


def test_a_query_gets_the_vector_that_the_run_stored(model):
    content = read_originals(model.catalogue, [0]).contents[0]
    np.testing.assert_allclose(model.encode(content)[0], vectors_of(model)[0], atol=1e-4)


def test_predict_keeps_the_order_given_and_agrees_across_placements(model, images, client):
    paths = [images / "tiles/3.png", images / "rings/1.png", images / "stripes", images / "tiles/0.png"]
    rows = model.predict(paths)
    assert [row["label"] for row in rows] == ["tiles", "rings", *["stripes"] * 12, "tiles"]
    assert all(0.5 < row["score"] <= 1 - row["runner_up_score"] + 1e-5 for row in rows)
    assert [row["score"] for row in model.predict(paths, client=client)] == pytest.approx(
        [row["score"] for row in rows], abs=1e-4
    )


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA", "I;16"])
def test_a_pil_image_is_treated_as_its_file(model, mode):
    image = Image.fromarray(texture("tiles", 99)).convert("L" if mode == "I;16" else mode).convert(mode)
    image.getexif()[0x0112] = 6
    data = encoded(image, exif=image.getexif())
    opened = Image.open(io.BytesIO(data))
    assert model.predict(opened) == model.predict([opened]) == model.predict(data)
    assert model.search(opened) == model.search(data)
    assert bovwdist.DenseSIFT().transform([opened])[0].shape[1] == 128


@pytest.mark.parametrize("given", [None, 7, [7], {"path": "a.jpg"}, io.BytesIO(b"bytes"), [[1, 2], [3, 4]]])
def test_any_other_type_is_an_input_error(model, tmp_path, given):
    for ask in (
        model.predict,
        model.search,
        lambda own: bovwdist.run(own, tmp_path),
        lambda own: bovwdist.SIFT().transform([own]),
    ):
        with pytest.raises(InputError):
            ask(given)


def test_predict_gives_a_row_for_each_path_given(cli, model, images, tmp_path):
    one, link = images / "tiles/3.png", tmp_path / "link.png"
    link.symlink_to(one)
    paths = [row["path"] for row in cli("predict", model.store.root, one, link, images / "tiles", one, "--json").json]
    assert paths == list(map(str, [one, link, *(images / f"tiles/{number}.png" for number in range(12)), one]))


@pytest.mark.parametrize("mode", ["similar", "class-colour", "blend"])
def test_each_mode_ranks_the_query_first_and_then_its_class(cli, model, images, mode):
    hits = cli("search", model.store.root, images / "tiles/3.png", "--top", 5, "--mode", mode, "--json").json
    assert hits[0]["path"] == str(images / "tiles/3.png")
    assert [hit["label"] for hit in hits] == ["tiles"] * 5
    assert [hit["score"] for hit in hits] == sorted((hit["score"] for hit in hits), reverse=True)


def test_class_colour_is_the_papers_ranking(model):
    query = texture("rings", 99)
    gaps = [np.linalg.norm(paper_histogram(query) - paper_histogram(texture("rings", n))) for n in range(12)]
    hits = model.search(query, top=99, mode="class-colour")
    assert [hit["path"].rpartition("/")[2] for hit in hits] == [f"{number}.png" for number in np.argsort(gaps)]


def test_reported_precision_is_what_searches_give(run, images):
    model = run(images, {"vocabulary.words": 1, "vocabulary.pca": 2, "features.kind": "dense-colour"})
    precisions = []
    for path in images.rglob("*.png"):
        hits = [hit for hit in model.search(path, top=4) if hit["path"] != str(path)]
        precisions.append(np.mean([hit["label"] == path.parent.name for hit in hits]))
    assert 0.2 < model.summary["retrieval"][0]["precision_at"]["3"] == pytest.approx(np.mean(precisions))


def test_the_compressed_index_finds_the_exact_hits_among_many_more_than_its_candidates(run, tmp_path):
    images, queries = collection(tmp_path / "images", 250), [texture(kind, 999) for kind in CLASSES]
    cheap = {"features.kind": "dense-colour", "features.scales": 1, "vocabulary.words": 4}
    exact, compressed = (run(images, cheap | {"search.scan_limit": limit}, labels="none") for limit in (1000, 10))
    assert computed(compressed.summary)["compress"]
    for query in (*queries, *sorted(images.rglob("1?.png"))):
        found, expected = ({hit["path"] for hit in model.search(query, top=10)} for model in (compressed, exact))
        assert len(found & expected) >= 9


def test_unlabelled_images_are_found_under_their_predicted_class(run, tmp_path):
    stray = save(collection(tmp_path / "images", 4) / "stray.png", texture("tiles", 50))
    hit = run(tmp_path / "images").search(stray, mode="class-colour")[0]
    assert (hit["path"], hit["label"]) == (str(stray), None)


def turned(image, degrees):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((100, 75), degrees, 1), (200, 150))


def test_verify_puts_another_view_first(run, tmp_path):
    paths = [save(tmp_path / f"images/{seed}.png", scene(seed)) for seed in range(10)]
    first, *others = run(tmp_path / "images").search(turned(scene(4), 70), top=10, verify=True)
    assert first["path"] == str(paths[4])
    assert first["inliers"] > 30
    assert not any(hit["inliers"] for hit in others)


def test_duplicates_finds_copies_and_not_look_alikes(run, cli, tmp_path, on_cluster):
    look_alike = scene(7)
    look_alike[40:110, 60:140] = scene(99)[:70, :80]
    copies = [
        scene(0),
        encoded(scene(1), "JPEG", quality=30),
        cv2.resize(scene(2), (120, 90), interpolation=cv2.INTER_AREA),
    ]
    copies += [scene(3)[20:130, 30:170], turned(scene(4), 20), np.rot90(scene(5)), scene(6)[10:, ::-1], look_alike]
    originals = [save(tmp_path / f"images/a{seed}.png", scene(seed)) for seed in range(20)]
    planted = [save(tmp_path / f"images/b{number}.png", copy) for number, copy in enumerate(copies)]
    groups = cli("duplicates", run(tmp_path / "images").store.root, *on_cluster, "--json").json
    assert groups == [[str(a), str(b)] for a, b in zip(originals, planted[:-1], strict=False)]


def test_update_touches_only_what_changed(run, cli, tmp_path, on_cluster):
    images = collection(tmp_path / "images")
    before = run(images)
    for number in range(4):
        save(images / f"rings/new{number}.png", texture("rings", 50 + number))
    save(images / "tiles/0.png", texture("tiles", 60))
    (images / "tiles/1.png").rename(images / "tiles/renamed.png")
    (images / "stripes/0.png").unlink()
    summary = cli("update", before.store.root, *on_cluster, "--json").json
    assert summary["changes"] == {"added": 4, "changed": 1, "renamed": 1, "removed": 1, "extracted": 5}
    assert computed(summary).keys() == {"scan", "manifest", "inspect", "encode", "index"}

    after, expected = bovwdist.load(before.store.root), {str(path) for path in images.rglob("*.png")}
    assert after.fitted == before.fitted
    assert {hit["path"] for hit in after.search(texture("stripes", 0), top=99)} == expected
    assert {row[1] for row in after.neighbors(99, scheduler=on_cluster[1])} == expected
    assert after.search(texture("tiles", 60))[0]["score"] == pytest.approx(1, abs=1e-3)
    assert len(bovwdist.load(before.store.root, before.run).search(texture("tiles", 0), top=99)) == 36


def test_exports(run, cli, images, tmp_path, on_cluster):
    model, out = run(images), tmp_path / "out"
    flags = [
        "--vectors",
        out / "v.npy",
        "--table",
        out / "t.csv",
        "--model",
        out / "model",
        "--pairs",
        out / "pairs.txt",
    ]
    assert cli("export", model.store.root, *flags, "--k", 2, *on_cluster).status == 0
    assert (
        cli(
            "neighbors", model.store.root, "--k", 3, "--metric", "manhattan", "--csv", out / "n.csv", *on_cluster
        ).status
        == 0
    )
    assert "signed" in cli("neighbors", model.store.root, "--metric", "chi2").err

    vectors, table = np.load(out / "v.npy"), list(csv.DictReader((out / "t.csv").open()))
    distances, nearest = bovwdist.nearest_neighbors(vectors, 3, "manhattan")
    graph = list(csv.DictReader((out / "n.csv").open()))
    assert [(row["path"], row["neighbor"]) for row in graph] == [
        (table[i]["path"], table[j]["path"]) for i, own in enumerate(nearest) for j in own
    ]
    np.testing.assert_allclose([float(row["distance"]) for row in graph], distances.ravel(), rtol=1e-6)
    pairs = [line.split(" ") for line in (out / "pairs.txt").read_text().splitlines()]
    assert 36 <= len({frozenset(pair) for pair in pairs}) == len(pairs) <= 72
    assert all((images / name).is_file() for pair in pairs for name in pair)

    expected = model.predict(images)
    shutil.rmtree(model.store.root)
    assert cli("predict", out / "model", images, "--json").json == expected
    assert "exported model" in cli("search", out / "model", images / "rings/0.png").err
    assert str(images) not in "".join(path.read_text() for path in (out / "model").rglob("*.json"))


PLUGIN = """
import numpy as np

def patches(size):
    def extract(image):
        corners = [(y, x) for y in range(0, 56, 4) for x in range(0, 72, 4)]
        cuts = np.array([image[y : y + size, x : x + size, 0] / 255 for y, x in corners])
        rows = np.abs(np.fft.fft2(cuts)).reshape(len(cuts), -1)[:, 1:]
        return rows, np.array(corners)[:, ::-1] / (80, 64)
    return extract
"""


def test_a_plug_in_runs_on_the_cluster_and_a_store_cannot_import_it_unasked(images, tmp_path, monkeypatch):
    save(tmp_path / "own_extractor.py", PLUGIN.encode())
    monkeypatch.syspath_prepend(tmp_path)
    config = SMALL | {"features": {"kind": "own_extractor:patches", "options": {"size": 7}}}
    fitted = bovwdist.run(images, tmp_path / "store", config, workers=1)
    assert computed(fitted.summary)["extract"]
    assert fitted.summary["results"][0]["accuracy"] > 0.8

    del sys.modules["own_extractor"]
    importlib.import_module("bovwdist.features.function")._build.cache_clear()
    stranger = bovwdist.load(tmp_path / "store")
    for ask in (stranger.predict, stranger.search, lambda _: stranger.update()):
        with pytest.raises(InputError, match="--plugin"):
            ask(texture("rings", 99))
    assert "own_extractor" not in sys.modules
    trusted = bovwdist.load(tmp_path / "store", plugins=["own_extractor:patches"])
    assert trusted.predict(texture("rings", 99))[0]["label"] == CLASSES[0]
