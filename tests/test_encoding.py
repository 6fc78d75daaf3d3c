import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

from bovwdist import FisherVector, InputError
from bovwdist.encoding import ENCODINGS
from bovwdist.encoding.encoder import Encoder
from bovwdist.features.descriptors import Descriptors
from bovwdist.simd import padded
from bovwdist.vocabulary.gmm import Mixture
from bovwdist.vocabulary.kmeans import Codebook
from bovwdist.vocabulary.projection import Moments, Projection
from bovwdist.vocabulary.words import block_statistics


def case(seed):
    random = np.random.default_rng(seed)
    count, width, words = random.integers((300, 1, 1), (5000, 90, 80))
    rows = (random.normal(size=(count, width)) + 50 * (seed % 2)).astype(np.float32)
    parts = rows[:words] + 0.1, random.uniform(0.7, 2, (words, width)), random.dirichlet(np.full(words, 9))
    return Descriptors(rows, random.random((count, 2), np.float32)), Mixture(
        *(part.astype(np.float32) for part in parts)
    )


def encode(found, words, kind="fisher", **settings):
    unchanged = Projection.fit(Moments.of(found.rows), 0, False, 0)
    return Encoder(ENCODINGS.build(kind, settings), unchanged, words).encode(found)


def log_densities(rows, mixture):
    z = (rows[:, None].astype(float) - mixture.means) / np.sqrt(mixture.variances)
    return z, np.log(mixture.weights) - 0.5 * (z**2 + np.log(2 * np.pi * mixture.variances)).sum(axis=2)


def unit(values):
    return values / np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), 1e-30)


def root(values):
    return np.sign(values) * np.sqrt(np.abs(values))


@pytest.mark.parametrize("seed", range(8))
def test_fisher_vector_and_likelihood_equal_their_formulas(seed):
    found, mixture = case(seed)
    z, logs = log_densities(found.rows, mixture)
    q, weights = softmax(logs, axis=1)[..., None], mixture.weights[:, None]
    expected = [(q * z).mean(axis=0) / np.sqrt(weights), (q * (z**2 - 1)).mean(axis=0) / np.sqrt(2 * weights)]
    assert encode(found, mixture, kind="fisher") @ unit(root(np.ravel(expected))) > 0.9995
    roots = root(np.array(expected))
    evened = roots / np.linalg.norm(roots, axis=(0, 2), keepdims=True) ** 0.75
    assert encode(found, mixture, kind="fisher", intra_norm=0.75) @ unit(evened.ravel()) > 0.999
    np.testing.assert_allclose(mixture.posteriors(padded(found.rows[:100])), q[:100, :, 0], atol=0.02)
    likelihood = block_statistics(padded(found.rows), mixture).objective
    assert likelihood == pytest.approx(logsumexp(logs, axis=1).sum(), rel=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_vq_and_vlad_equal_their_formulas(seed):
    found, mixture = case(seed)
    centres = mixture.means
    nearest = ((found.rows[:, None].astype(float) - centres) ** 2).sum(axis=2).argmin(axis=1)
    counts = np.bincount(nearest, minlength=len(centres))
    np.testing.assert_array_equal(encode(found, Codebook(centres), kind="vq", counts=True), counts)
    assert encode(found, Codebook(centres), kind="vq") @ unit(np.sqrt(counts)) > 0.9999
    residuals = np.array([(found.rows[nearest == word] - centre).sum(axis=0) for word, centre in enumerate(centres)])
    assert encode(found, Codebook(centres), kind="vlad") @ unit(unit(root(residuals)).ravel()) > 0.999


@pytest.mark.parametrize("seed", range(4))
def test_words_far_narrower_than_the_data_are_told_apart(seed):
    """Quantized scores alone would pick among each cluster's words at random."""
    random = np.random.default_rng(seed)
    means = (3000 * random.normal(size=(5, 1, 30)) + random.normal(size=(5, 14, 30))).reshape(70, 30).astype("f4")
    rows = (means[random.integers(70, size=500)] + 3 * random.normal(size=(500, 30))).astype("f4")
    mixture = Mixture(means, np.full_like(means, 9), np.full(70, 1 / 70, "f4"))
    logs = log_densities(rows, mixture)[1]
    np.testing.assert_array_equal(Codebook(means).nearest(padded(rows)), logs.argmax(axis=1))
    np.testing.assert_allclose(
        block_statistics(padded(rows), mixture).mass[0], softmax(logs, axis=1).sum(axis=0), atol=0.02
    )


def test_a_descriptor_far_outside_the_vocabulary_still_finds_its_word():
    found, mixture = case(0)
    rows = found.rows[:50] * np.float32(1e12)  # its fourth power overflows
    expected = np.bincount(log_densities(rows, mixture)[1].argmax(axis=1), minlength=len(mixture.means))
    np.testing.assert_allclose(block_statistics(padded(rows), mixture).mass[0], expected, atol=1e-3)
    assert block_statistics(padded(rows * np.float32(1e12)), mixture).mass.sum() <= 50


def test_a_pyramid_joins_the_vectors_of_its_regions():
    found, mixture = case(0)
    x, y = found.points.T
    regions = [
        x >= 0,
        *((y * 2 // 1 == i) & (x * 2 // 1 == j) for i, j in np.ndindex(2, 2)),
        *(y * 3 // 1 == i for i in range(3)),
    ]
    expected = np.concatenate([encode(Descriptors(found.rows[own], found.points[own]), mixture) for own in regions])
    assert encode(found, mixture, pyramid="1x1+2x2+3x1") @ unit(expected) > 0.9999


@pytest.mark.parametrize("whiten", [False, True])
def test_projection_is_pca(whiten):
    rows = (np.random.default_rng(0).normal(size=(900, 20)) * np.arange(1, 21) + 5).astype(np.float32)
    pca = PCA(7).fit(rows.astype(float))
    expected, variances = pca.transform(rows), pca.explained_variance_
    expected = unit(expected / np.sqrt(variances + 0.01 * variances[0])) if whiten else expected
    projection = Projection.fit(Moments.of(rows[:400]) + Moments.of(rows[400:]), 7, whiten, xy=0)
    np.testing.assert_allclose(
        np.abs(projection.apply(Descriptors(rows, rows[:, :2]))[:, :7]), np.abs(expected), atol=1e-3 if whiten else 1e-2
    )


def test_a_word_that_an_image_lacks_stays_zero_under_intra_normalisation():
    mixture = Mixture(np.array([[0, 0], [99, 99]], "f4"), np.ones((2, 2), "f4"), np.full(2, 0.5, "f4"))
    found = Descriptors(np.array([[1, 0], [3, 2]], "f4"), np.zeros((2, 2), "f4"))
    by_word = encode(found, mixture, intra_norm=1).reshape(2, 2, 2).swapaxes(0, 1)
    assert np.linalg.norm(by_word, axis=(1, 2)) == pytest.approx([1, 0])


@pytest.mark.parametrize(("dimensions", "whiten", "xy"), [(7, False, 1), (7, True, 0), (0, False, 1)])
def test_a_folding_projection_is_pca_of_both_mirror_images_and_picks_one(dimensions, whiten, xy):
    random, order = np.random.default_rng(0), np.r_[np.arange(18)[::-1], 18, 19]
    rows = (random.normal(size=(900, 20)) @ random.normal(size=(20, 20)) + np.arange(20)).astype(np.float32)
    found = Descriptors(rows, random.random((900, 2), np.float32))
    mirrored = Descriptors(rows[:, order], np.abs(found.points - np.float32([1, 0])))
    both = Moments.of(found.rows) + Moments.of(mirrored.rows)
    plain = Projection.fit(both, dimensions or 20, whiten, xy)
    folding = Projection.fit(Moments.of(rows), dimensions, whiten, xy, order)

    folded = folding.apply(found)
    np.testing.assert_allclose(folding.apply(mirrored), folded, atol=0.01)
    # An axis has no sign of its own, so the two are compared by what they make of each pair of rows.
    first_odd = np.flatnonzero(folding.parities < 0)[0]
    is_kept = (rows - folding.mean) @ folding.axes[:, first_odd] > 0
    chosen = np.where(is_kept[:, None], plain.apply(found), plain.apply(mirrored))
    np.testing.assert_allclose(unit(folded) @ unit(folded).T, unit(chosen) @ unit(chosen).T, atol=0.01)


def test_axes_of_equal_variance_are_still_even_or_odd():
    moments = Moments(count=1, total=np.zeros(6), products=np.eye(6))
    projection = Projection.fit(moments, 0, False, 0, mirror_order=np.arange(6)[::-1])
    assert sorted(projection.parities) == [-1, -1, -1, 1, 1, 1]
    np.testing.assert_allclose(projection.axes[::-1], projection.axes * projection.parities, atol=1e-6)


def test_held_out_likelihood_is_level_with_scikit_learns():
    random = np.random.default_rng(0)
    source = random.integers(40, size=12_000)
    rows = (
        random.normal(size=(40, 12))[source] * 2
        + random.normal(size=(12_000, 12)) * random.uniform(0.3, 2, (40, 12))[source]
    )
    ours = FisherVector(words=16, pca=None).fit([rows[:8000]]).encoder_.words
    theirs = GaussianMixture(16, covariance_type="diag", random_state=0).fit(rows[:8000]).score(rows[8000:])
    assert logsumexp(log_densities(rows[8000:], ours)[1], axis=1).mean() > theirs - 0.01 * abs(theirs)


def test_repeated_descriptors_keep_positive_variances():
    rows = np.repeat(np.random.default_rng(0).random((10, 6)), 300, axis=0)
    fisher = FisherVector(words=8, pca=None).fit([rows])
    assert fisher.variances_.min() > 0
    assert np.isfinite(fisher.transform([rows + 0.1])).all()


def test_too_few_distinct_descriptors_names_both_numbers():
    with pytest.raises(InputError, match=r"30 distinct descriptors, too few for 64 words; set vocabulary.words to 3"):
        FisherVector().fit([np.tile(np.random.default_rng(0).random((30, 6)), (50, 1))])
