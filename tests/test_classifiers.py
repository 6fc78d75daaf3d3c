"""A run's classifiers against scikit-learn's, on images whose classes overlap and whose labels are partly wrong."""

import numpy as np
import pytest
from pictures import CLASSES, save, texture
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from support import SMALL, computed, vectors_of

import bovwdist
from bovwdist.artifacts import classifier as contract
from bovwdist.stages import references, streaming
from bovwdist.store.outputs import Output

SHORT_VECTORS = {"vocabulary.words": 2, "vocabulary.pca": 4}


def blend(seed):
    """A mix of the three textures, and a label that is drawn by their weights."""
    random = np.random.default_rng(seed)
    weights = random.dirichlet([0.6] * 3)
    image = np.tensordot(weights, [texture(kind, seed) for kind in CLASSES], axes=1).astype(np.uint8)
    return image, CLASSES[random.choice(3, p=weights)]


QUERIES = [blend(seed)[0] for seed in range(1000, 1030)]


@pytest.fixture(scope="module")
def fit(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("blends")
    for seed in range(120):
        image, label = blend(seed)
        save(folder / f"images/{label}/{seed}.png", image)
    return lambda overrides: bovwdist.run(
        folder / "images", folder / "store", SMALL, overrides=SHORT_VECTORS | overrides, client=client
    )


def all_vectors(model):
    """The 120 images', then the queries'."""
    return np.vstack([vectors_of(model), *(model.encode(query)[0] for query in QUERIES)]).astype(float)


def gram(vectors, kernel):
    if kernel in ("linear", "rbf", "cauchy"):
        unit = normalize(vectors)
        spread = 2 - 2 * (unit[:120] @ unit[:120].T).mean()
        squared = 2 - 2 * unit @ unit.T
        return {
            "linear": unit @ unit.T,
            "rbf": rbf_kernel(unit, gamma=1 / spread),
            "cauchy": 1 / (1 + squared / spread),
        }[kernel]
    a, b = normalize(vectors, "l1")[:, None], normalize(vectors, "l1")[None]
    x, y, signs = np.abs(a), np.abs(b), np.sign(a * b)
    terms = {
        "hellinger": signs * np.sqrt(x * y),
        "chi2": signs * 2 * x * y / (x + y + 1e-30),
        "intersection": (signs > 0) * np.minimum(x, y),
    }
    return terms[kernel].sum(axis=2)


def svm_margins(matrix, labels, training, asked):
    values, axes = np.linalg.eigh(matrix)
    features = axes * np.sqrt(values.clip(0))
    reference = LinearSVC(loss="hinge", tol=1e-6, max_iter=100_000, random_state=0)
    return reference.fit(features[training], labels[training]).decision_function(features[asked])


def centred(scores):
    return scores - scores.mean(axis=1, keepdims=True)


def saved_scores(model, vectors):
    classifier = model.fitted.classifier
    return np.log(classifier.probabilities(vectors.astype(np.float32))) / classifier.inverse_temperature


@pytest.mark.parametrize("kernel", ["linear", "hellinger", "chi2", "intersection", "rbf", "cauchy"])
def test_the_scored_and_the_saved_svm_have_liblinears_margins(fit, kernel):
    model = fit({"svm.kernel": kernel, "svm.width": 1.0})
    vectors, labels = all_vectors(model), model.catalogue.collection.labels
    tolerance = 0.15 if kernel == "chi2" else 0.04  # its map is an approximation
    assert 0.4 < model.summary["results"][0]["accuracy"] < 0.9

    tested, scores = model.catalogue.assessment.read_each("rows", "scores")
    expected = svm_margins(gram(vectors, kernel), labels, np.setdiff1d(np.arange(120), tested), tested)
    if kernel not in ("rbf", "cauchy"):  # whose width comes from the training images alone
        np.testing.assert_allclose(scores, expected, atol=tolerance)
    expected = svm_margins(gram(vectors, kernel), labels, np.arange(120), np.arange(120, 150))
    np.testing.assert_allclose(centred(saved_scores(model, vectors[120:])), centred(expected), atol=tolerance)


@pytest.mark.parametrize(("parts", "passes"), [(1, streaming.PASSES), (3, 40)])
def test_the_streaming_svm_reaches_the_exact_objective(fit, monkeypatch, parts, passes):
    monkeypatch.setattr(streaming, "PASSES", passes)
    monkeypatch.setattr(streaming, "PART_ROWS", 120 // parts)
    monkeypatch.setattr(streaming, "ROWS_PER_CLASS", 1)
    exact, streamed = (fit({"svm.gram_limit": limit}) for limit in (1000, 0))
    assert computed(streamed.summary)["stream"] >= (parts + 1) * passes
    features = np.column_stack([normalize(vectors_of(exact)), np.ones(120)])
    signs = np.where(exact.catalogue.collection.labels[:, None] == np.arange(3), 1, -1)

    def primal(model):
        weights = model.fitted.classifier.fit.parameters.read("weights")
        return (weights**2).sum() / 2 + np.maximum(1 - signs * (features @ weights.T), 0).sum()

    assert primal(streamed) == pytest.approx(primal(exact), rel=0.01)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_the_saved_knn_votes_as_scikit_learns(fit, metric):
    model = fit({"classifier": "knn", "knn.k": 5, "knn.metric": metric})
    vectors = all_vectors(model)
    votes = KNeighborsClassifier(5, metric=metric).fit(vectors[:120], model.catalogue.collection.labels)
    shares = votes.predict_proba(vectors[120:])
    is_clear = np.sort(shares)[:, -1] > np.sort(shares)[:, -2]
    predicted = np.array([CLASSES.index(row["label"]) for row in model.predict(QUERIES)])
    assert len(set(predicted[is_clear])) == 3
    np.testing.assert_array_equal(predicted[is_clear], shares.argmax(axis=1)[is_clear])


@pytest.mark.parametrize(("blocks_held", "reads"), [(12, 0), (8, 4)])
def test_references_are_read_again_only_past_the_memory_for_them(fit, monkeypatch, blocks_held, reads):
    monkeypatch.setattr(references, "GRAM_TILE_ROWS", 10)
    monkeypatch.setattr(contract, "_HELD_REFERENCE_BYTES", blocks_held * 10 * 16 * 4)
    contract._loaded.cache_clear()
    model = fit({"classifier": "knn"})
    first, names = model.predict(QUERIES), []
    monkeypatch.setattr(Output, "read", lambda self, name, read=Output.read: names.append(name) or read(self, name))
    assert model.predict(QUERIES) == first
    assert names == ["vectors"] * reads
