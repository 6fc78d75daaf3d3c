"""Vectors of 4 and 8 bits: their form, their products, and that every reader sees the same values."""

import numpy as np
import pytest
from pictures import collection, save, scene, texture
from sklearn.svm import LinearSVC
from support import vectors_of

from bovwdist.encoding import levels
from bovwdist.encoding.levels import ShortChannel
from bovwdist.normalization import unit_rows


def short(rows, bits, length=1.0):
    stored = levels.packed(np.stack([levels.shortened(row, bits) for row in rows]), bits)
    return ShortChannel.unpacked(stored, bits, rows.shape[1], length)


@pytest.mark.parametrize("seed", range(8))
def test_cosines_equal_their_formula(seed):
    random = np.random.default_rng(seed)
    forms = [(4, random.integers(1, 1500), 0.8), (8, random.integers(1, 700), 0.5), (4, 1024, 0.3)]
    blocks, expected = [], []
    for count in random.integers(1, 200, 2):
        parts = [random.normal(size=(count, width)).astype(np.float32) for _, width, _ in forms]
        parts[0][0] = 0  # no features in one channel
        blocks.append([short(rows, bits, length) for rows, (bits, _, length) in zip(parts, forms, strict=True)])
        rounded = [
            np.stack([levels.rounded(row, bits) for row in rows]) * length
            for rows, (bits, _, length) in zip(parts, forms, strict=True)
        ]
        expected.append(unit_rows(np.hstack(rounded).astype(float)))
    np.testing.assert_allclose(levels.unit_floats(blocks[0]), expected[0], atol=1e-6)
    np.testing.assert_allclose(levels.cosines(*blocks), expected[0] @ expected[1].T, atol=1e-5)
    square = levels.cosines(blocks[0], blocks[0])
    np.testing.assert_allclose(square, expected[0] @ expected[0].T, atol=1e-5)
    np.testing.assert_array_equal(square, square.T)


@pytest.mark.parametrize("bits", [4, 8])
def test_the_largest_levels_do_not_overflow(bits):
    top = 7 if bits == 4 else 127
    rows = np.array([[top], [-top]], np.int8).repeat(5000, axis=1)
    channel = [ShortChannel.unpacked(levels.packed(rows, bits), bits, 5000, 1)]
    np.testing.assert_allclose(levels.cosines(channel, list(channel)), [[1, -1], [-1, 1]], atol=1e-5)


@pytest.mark.parametrize("filled", [1, 0.05])
def test_four_bits_keep_a_vector_even_if_most_of_it_is_empty(filled):
    random = np.random.default_rng(0)
    vector = unit_rows((random.normal(size=4000) * (random.random(4000) < filled)).astype(np.float32))
    assert levels.rounded(vector, 4) @ vector > 0.99


@pytest.mark.parametrize(
    ("overrides", "bits"),
    [
        ({}, 4),
        ({"encoding.kind": "vlad", "vocabulary.words": 5, "vocabulary.pca": 3}, 4),  # of odd width
        ({"encoding.kind": "vq"}, 8),
        ({"encoding.kind": "vq", "encoding.counts": True}, 32),
    ],
)
def test_queries_exports_and_the_run_see_the_same_values(run, images, tmp_path, overrides, bits):
    model = run(images, {"encoding.bits": 4} | overrides)
    exact = run(images, overrides)
    [form] = model.catalogue.vectors.forms
    assert form.bits == bits
    model.export(vectors=tmp_path / "vectors.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "vectors.npy"), vectors_of(model))
    paths = model.catalogue.collection.manifest.paths
    queried = [model.encode(path)[0] for path in paths]
    np.testing.assert_allclose(queried, vectors_of(model), atol=1e-6)
    assert np.vecdot(unit_rows(vectors_of(model)), unit_rows(vectors_of(exact))).min() > 0.98
    assert model.search(paths[0])[0]["score"] == pytest.approx(1, abs=1e-4)


def test_short_and_exact_channels_mix_in_a_store_that_has_grown(run, tmp_path, client):
    channels = {"channels.a.encoding.bits": 4, "channels.b.encoding.bits": 32, "channels.b.weight": 3}
    model = run(images := collection(tmp_path / "images", 6), channels)
    save(images / "tiles/new.png", texture("tiles", 99))
    model = model.update(client=client)
    queried = [model.encode(path)[0] for path in model.catalogue.collection.manifest.paths]
    np.testing.assert_allclose(queried, vectors_of(model), atol=1e-6)


@pytest.mark.parametrize("gram_limit", [20_000, 100])
def test_an_svm_on_levels_is_the_one_on_their_floats(run, tmp_path, gram_limit):
    for seed in range(300):  # enough for the integer products
        save(tmp_path / f"images/{seed % 2}/{seed}.png", scene(seed, (64, 48)))
    model = run(tmp_path / "images", {"encoding.bits": 4, "svm.gram_limit": gram_limit})
    rows, labels = vectors_of(model), model.catalogue.collection.labels
    expected = LinearSVC(loss="hinge", tol=1e-4, max_iter=10**6).fit(rows, labels).decision_function(rows)
    weights = model.fitted.classifier.fit.parameters.read("weights")[1]
    np.testing.assert_allclose(rows @ weights[:-1] + weights[-1], expected, atol=0.03 if gram_limit > 300 else 0.2)
