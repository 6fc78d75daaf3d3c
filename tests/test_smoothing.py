"""Search over the neighbour graph."""

import cv2
import numpy as np
import pytest
from pictures import CLASSES, collection, encoded, save, texture
from support import computed

from bovwdist.evaluation.splits import content_keys
from bovwdist.normalization import unit_rows
from bovwdist.retrieval.smoothing import Smoothing
from bovwdist.stages import index


def clusters(seed, count):
    random = np.random.default_rng(seed)
    labels = random.integers(6, size=count)
    return unit_rows(np.float32(np.eye(24)[labels] + random.normal(0, 0.3, (count, 24)))), labels


def test_it_equals_its_formula_and_no_row_depends_on_another():
    anchors, queries = clusters(0, 200)[0], clusters(1, 30)[0]
    cosines = anchors @ anchors.T - 2 * np.eye(200)
    chosen = np.where(cosines >= np.sort(cosines)[:, [-10]], cosines**3, 0)
    edges = 0.2 * np.maximum(chosen, chosen.T) + 0.8 * np.minimum(chosen, chosen.T)
    graph = edges / np.sqrt(np.outer(edges.sum(1), edges.sum(1)))
    smoothed = sum(np.linalg.matrix_power(0.9 * graph, power) for power in range(9)) @ anchors
    cubes = (queries @ anchors.T) ** 3
    weights = np.maximum(cubes - np.sort(cubes)[:, [-11]], 0)
    expected = unit_rows(unit_rows(queries + 0.9 * (weights / weights.sum(1, keepdims=True)) @ smoothed) + 2 * queries)

    fitted = Smoothing.fit(anchors, 0.9)
    np.testing.assert_allclose(fitted.apply(queries), expected, atol=5e-3)  # a tenth neighbour may tie
    np.testing.assert_array_equal(fitted.apply(queries[7:8])[0], fitted.apply(queries)[7])


def test_outside_queries_find_more_of_their_category():
    (gallery, labels), (queries, truth) = clusters(0, 600), clusters(1, 200)
    fitted = Smoothing.fit(gallery, 0.9)
    plain, smoothed = (
        np.mean(labels[np.argsort(-function(queries) @ function(gallery).T)[:, :12]] == truth[:, None])
        for function in (np.copy, fitted.apply)
    )
    assert smoothed > plain + 0.03


@pytest.fixture
def smoothed(run, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_FEWEST_SMOOTHED", 40)
    monkeypatch.setattr(index, "_FEWEST_UNSEEN", 15)
    images = collection(tmp_path / "images", 20)
    for seed in range(30, 40):  # so that the scores are not all 1
        save(images / f"rings/{seed}.png", texture("tiles", seed))
    return lambda **search: run(images, {"search": {"smoothing": 0.9, **search}})


def test_a_run_scores_what_search_gives_for_queries_outside_the_graph(smoothed):
    model = smoothed()
    is_anchor = np.isin(content_keys(model.catalogue.collection.manifest.ids), model.fitted.smoothing.read("contents"))
    unseen = model.table[~is_anchor]
    hits = [
        [hit["label"] == row.label for hit in model.search(row.path, exclude_self=True)] for row in unseen.itertuples()
    ]
    similar = model.summary["retrieval"][0]
    assert (similar["queries"], similar["precision_at"]["12"]) == (15, pytest.approx(np.mean(hits)))
    assert np.mean(hits) < 1


@pytest.mark.parametrize("scan_limit", [1000, 0])
def test_old_and_added_images_find_themselves_and_their_copies_first(smoothed, tmp_path, client, scan_limit):
    model = smoothed(scan_limit=scan_limit)
    added = [save(tmp_path / f"images/{kind}/new.png", texture(kind, 90)) for kind in CLASSES]
    copies = [
        save(path.with_name("copy.jpg"), encoded(cv2.imread(path)[..., ::-1], "JPEG", quality=95)) for path in added
    ]
    model = model.update(client=client)
    assert (computed(model.summary)["index"], "smoothing" in computed(model.summary)) == (1, False)
    for path in model.table.path[::5]:
        [hit] = model.search(path, top=1)
        assert (hit["path"], hit["score"]) == (path, pytest.approx(1, abs=1e-3))
    for path, copy in zip(added, copies, strict=True):
        assert [hit["path"] for hit in model.search(path, top=2)] == [str(path), str(copy)]
