"""A result depends on the images, the config and the seed, and not on what the store has been through."""

import csv
import shutil

import numpy as np
import pytest
from pictures import collection, save, scene, texture
from support import assert_same_run, computed, vectors_of

from bovwdist.evaluation.splits import draw_by_content
from bovwdist.pipeline import update
from bovwdist.stages import sampling as sample


@pytest.mark.parametrize(
    "overrides",
    [
        {"vocabulary.max_images": 9, "search.dimensions": 2},
        {"svm.gram_limit": 0, "svm.c": "auto"},
        {"svm.kernel": "rbf", "split.kind": "k-fold"},
        {"features.kind": "sift", "encoding.kind": "vq", "classifier": "knn", "split.kind": "leave-one-out"},
    ],
    ids=str,
)
def test_a_store_that_has_grown_gives_the_model_of_a_fresh_one(run, tmp_path, client, monkeypatch, overrides):
    monkeypatch.setattr(sample, "BLOCK_ROWS", 500)
    images = collection(tmp_path / "images", 5)
    earlier = run(images, overrides)
    collection(images, 9)
    (images / "rings/0.png").unlink()
    earlier.update(client=client)
    (images / "tiles/1.png").rename(images / "stripes/moved.png")
    shutil.copy(images / "stripes/2.png", images / "rings/twin.png")
    save(images / "unlabelled.png", texture("tiles", 50))

    grown, fresh = run(images, overrides), run(images, overrides, out="fresh")
    assert not np.array_equal(*(own.catalogue.collection.manifest.bounds for own in (grown, fresh)))
    assert_same_run(grown, fresh)
    assert [output.digest for output in grown.fitted.outputs] == [output.digest for output in fresh.fitted.outputs]
    assert list(grown.neighbors(3, client=client)) == list(fresh.neighbors(3, client=client))
    for mode in ("similar", "class-colour", "blend"):
        assert grown.search(texture("tiles", 99), 99, mode) == fresh.search(texture("tiles", 99), 99, mode)


def test_a_grown_store_finds_the_same_copies_and_thumbnails(run, tmp_path, client):
    for seed in range(8):
        save(tmp_path / f"images/{seed}.png", scene(seed))
    model = run(tmp_path / "images", {"search.scan_limit": 4})
    copies = [save(tmp_path / f"images/{seed}b.png", scene(seed)[8:, 8:]) for seed in range(3)]
    grown, fresh = model.update(client=client), run(tmp_path / "images", out="fresh")
    assert [group[1] for group in grown.duplicates(client=client)] == list(map(str, copies))
    assert [grown.search(path)[0]["path"] for path in copies] == list(map(str, copies))
    assert all(
        grown.catalogue.collection.thumbnail(row) == fresh.catalogue.collection.thumbnail(row) for row in range(11)
    )


def test_a_new_image_costs_only_its_own_inspection_and_descriptors(run, tmp_path):
    images, overrides = collection(tmp_path / "images"), {"features.kind": "sift"}
    run(images, overrides)
    save(images / "rings/new.png", texture("rings", 50))
    work = computed(run(images, overrides).summary)
    assert (work["inspect"], work["extract"]) == (1, 1)


def test_the_draw_of_images_is_fair_and_hardly_moves_when_one_is_added():
    ids = np.random.default_rng(0).integers(256, size=(1001, 16), dtype=np.uint8)
    draws = [(draw_by_content(ids[:1000], 100, seed), draw_by_content(ids, 100, seed)) for seed in range(400)]
    assert 0.8 < np.mean([np.array_equal(*pair) for pair in draws]) < 0.97
    times = np.bincount(np.concatenate([before for before, _ in draws]), minlength=1000)
    assert 15 < times.min() <= times.max() < 75


def test_an_image_has_one_status_after_a_limit_is_tightened(run, cli, tmp_path):
    images, few = collection(tmp_path / "images", 4), {"vocabulary.max_images": 1}
    large = save(images / "rings/large.png", texture("rings", 50, (400, 400)))
    run(images, few, labels="none")
    used, fresh = (run(images, few | {"limits.megapixels": 0.1}, labels="none", out=out) for out in ("store", "fresh"))
    assert "encode" not in computed(used.summary)  # so its vector is still in the store
    assert used.summary["images"] == fresh.summary["images"] == {"ok": 12, "no_features": 0, "failed": 1, "ignored": 0}
    assert str(large) not in [hit["path"] for hit in used.search(texture("rings", 50), 99)]
    used.export(table=tmp_path / "table.csv", vectors=tmp_path / "vectors.npy")
    statuses = [row["status"] for row in csv.DictReader((tmp_path / "table.csv").read_text().splitlines())]
    assert [status == "ok" for status in statuses] == np.load(tmp_path / "vectors.npy").any(axis=1).tolist()
    assert statuses.count("failed") == 1


def test_two_shards_of_one_content_do_not_share_a_gap(run, tmp_path, client):
    model = run(images := collection(tmp_path / "images", 4))
    for folder in ("tiles/a", "tiles/b"):
        for number in range(8):
            save(images / f"{folder}/{number}.png", texture("tiles", 50 + number))
        model = model.update(client=client)
    (images / "tiles/a/3.png").unlink()
    assert vectors_of(run(images, {"vocabulary.words": 4})).any(axis=1).all()


def test_a_resumed_update_projects_a_shard_whose_gap_it_had_filled(run, tmp_path, client, monkeypatch):
    run(images := collection(tmp_path / "images", 4))
    (returning := images / "tiles/0.png").unlink()
    model = run(images, {"vocabulary.words": 4})
    save(returning, texture("tiles", 0))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(update, "project", lambda *arguments: 1 / 0)
        model.update(client=client)
    [hit] = model.update(client=client).search(returning, top=1)
    assert (hit["path"], hit["score"]) == (str(returning), pytest.approx(1, abs=1e-3))
