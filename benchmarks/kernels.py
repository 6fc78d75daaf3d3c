"""Single steps against their peers, on one core."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import faiss
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from benchmarks.harness import best_times, dataset, require_vlfeat, shuffled, versus
from benchmarks.peers import vlfeat
from bovwdist import SIFT, BagOfWords, Codebook, DenseSIFT, FisherVector, Mixture, nearest_neighbors
from bovwdist.features.dense_sift import DenseSift
from bovwdist.simd import padded
from bovwdist.vocabulary.kmeans import seed_centres
from bovwdist.vocabulary.training import begin, initial_centres, train
from bovwdist.vocabulary.words import BLOCK_ROWS, block_statistics, statistics_in_memory

KMEANS_ROWS = 200_000
KMEANS_WORDS = 1024
GMM_ROWS = 256_000
GMM_HELD_OUT_ROWS = 20_000
GMM_WORDS = 256
GMM_WIDTH = 80
GMM_ROUNDS = 10
HISTOGRAMS = 4000
HISTOGRAM_WORDS = 1000
NEIGHBOURS = 10
_ROWS_PER_IMAGE = 100
_VOCABULARY_IMAGES = 400
_TRIAL_HISTOGRAMS = 700  # on which the fastest peer is chosen
_FAISS_METRICS = {
    "euclidean": faiss.METRIC_L2,
    "cosine": faiss.METRIC_INNER_PRODUCT,
    "manhattan": faiss.METRIC_L1,
    "chebyshev": faiss.METRIC_Linf,
    "canberra": faiss.METRIC_Canberra,
}

cv2.setNumThreads(1)


def fisher(_: Path) -> Iterator[str]:
    """Pixels to a Fisher vector at 400x300, against VLFeat."""
    require_vlfeat()
    images = _grey_images("ghim200", 20)
    extractor = DenseSift()
    transformer = DenseSIFT()
    with threadpool_limits(1):
        fitted = FisherVector().fit(transformer.transform(images))
        axes = fitted.encoder_.projection.axes
        offset = fitted.encoder_.projection.mean @ axes
        mixture = fitted.means_, fitted.variances_, fitted.weights_

        def as_in_a_run() -> list[np.ndarray]:
            return [fitted.encoder_.encode(extractor.describe(image)) for image in images]

        def with_estimators() -> list[np.ndarray]:
            return [fitted.transform(transformer.transform([image]))[0] for image in images]

        def with_vlfeat() -> list[np.ndarray]:
            return [vlfeat.fisher(vlfeat.multiscale_sift(image) @ axes - offset, *mixture) for image in images]

        times = best_times([as_in_a_run, with_estimators, with_vlfeat], repeats=5)
        in_run, estimators, peer = (seconds / len(images) for seconds in times)
        yield versus("as a run does it", in_run, "VLFeat", peer)
        yield versus("through the estimators", estimators, "VLFeat", peer)
        yield f"least cosine with VLFeat's vectors: {np.vecdot(as_in_a_run(), with_vlfeat()).min():.6f}"


def kmeans(_: Path) -> Iterator[str]:
    """200,000 x 128 into 1,024 words, against faiss."""
    rows = _dense_rows(KMEANS_ROWS)
    width = rows.shape[1]
    blocks = _blocks(rows)
    e_step = partial(statistics_in_memory, blocks)
    fitted: dict[str, Codebook] = {}

    def ours() -> None:
        centres = initial_centres(Codebook, [block.view for block in blocks], (KMEANS_WORDS, width), seed=0)
        fitted["ours"] = train(begin(Codebook, centres, e_step), e_step, BagOfWords().rounds).words

    def theirs() -> None:
        peer = faiss.Kmeans(width, KMEANS_WORDS, niter=20)
        peer.train(rows)
        fitted["faiss"] = Codebook(peer.centroids)

    with threadpool_limits(1):
        our_seconds, their_seconds = best_times([ours, theirs], repeats=2)
    excess_error = e_step(fitted["ours"]).objective / e_step(fitted["faiss"]).objective - 1
    yield versus("fit", our_seconds, "faiss", their_seconds) + f"; error {excess_error:+.2%}"


def gmm(_: Path) -> Iterator[str]:
    """256,000 x 80 into 256 Gaussians, 10 rounds from one start, against scikit-learn."""
    projected = _principal_components(_dense_rows(GMM_ROWS + GMM_HELD_OUT_ROWS), GMM_WIDTH)
    rows, held_out = np.split(projected, [GMM_ROWS])
    blocks = _blocks(rows)
    e_step = partial(statistics_in_memory, blocks)
    start = Mixture.starting_at(seed_centres(blocks, GMM_WORDS, GMM_WIDTH, 0), e_step)
    peer = GaussianMixture(
        GMM_WORDS,
        covariance_type="diag",
        max_iter=GMM_ROUNDS,
        tol=0,
        init_params="random_from_data",  # the cheapest, since the given start replaces it
        weights_init=start.weights / start.weights.sum(dtype=float),
        means_init=start.means,
        precisions_init=1 / start.variances,
    )
    mixture = start

    def ours() -> None:
        nonlocal mixture
        for _ in range(GMM_ROUNDS):
            mixture = mixture.m_step(e_step(mixture))

    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        our_seconds, their_seconds = best_times([ours, partial(peer.fit, rows)], repeats=1)
    likelihood = block_statistics(padded(held_out), mixture).mean_objective
    yield versus("fit", our_seconds, "scikit-learn", their_seconds)
    yield f"held-out log-likelihood {likelihood:.3f}; scikit-learn {peer.score(held_out):.3f}"


def neighbours(_: Path) -> Iterator[str]:
    """The 10 nearest of 4,000 histograms of 1,000 words, against the fastest of faiss, SciPy and scikit-learn."""
    for features, rows in _histograms().items():
        for metric in ("euclidean", "cosine", "manhattan", "chebyshev", "canberra", "chi2"):
            repeats = 3 if metric in ("euclidean", "cosine") else 1  # under the others, a peer takes up to minutes
            with threadpool_limits(1):
                fastest = _fastest_peer(rows[:_TRIAL_HISTOGRAMS], metric)
                ours = partial(nearest_neighbors, rows, NEIGHBOURS, metric)
                *our_times, their_time = best_times([ours, ours, ours, _peer_searches(rows, metric)[fastest]], repeats)
            work = f"{metric}, {features} ({np.mean(rows > 0):.0%} filled)"
            yield versus(work, min(our_times), fastest, their_time)


def _grey_images(dataset_name: str, count: int) -> list[np.ndarray]:
    paths = shuffled(sorted(dataset(dataset_name).glob("*.jpg")), np.random.default_rng(0))
    return [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths[:count]]


def _dense_rows(count: int) -> np.ndarray:
    """(count, 128) dense SIFT descriptors of Corel images, shuffled."""
    random = np.random.default_rng(0)
    samples = []
    for image in _grey_images("corel10k", count // _ROWS_PER_IMAGE):
        [rows] = DenseSIFT().transform([image])
        samples.append(random.choice(rows, _ROWS_PER_IMAGE, replace=False))
    return random.permutation(np.concatenate(samples))


def _principal_components(rows: np.ndarray, width: int) -> np.ndarray:
    centred = rows - rows.mean(axis=0)
    _, axes = np.linalg.eigh(centred.T @ centred)  # the weakest first
    return centred @ axes[:, -width:]


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    """As training holds its sample."""
    return [padded(part) for part in np.array_split(rows, round(len(rows) / BLOCK_ROWS))]


def _histograms() -> dict[str, np.ndarray]:
    """Of Corel images: from keypoints as in the 2012 paper, and from dense SIFT."""
    images = _grey_images("corel10k", HISTOGRAMS)
    by_features = {}
    for features, extractor in (("keypoints", SIFT()), ("dense", DenseSIFT())):
        words = BagOfWords(HISTOGRAM_WORDS, counts=True, sample_per_word=40, rounds=5)
        words.fit(extractor.transform(images[:_VOCABULARY_IMAGES]))
        rows = np.concatenate([words.transform(extractor.transform([image])) for image in images])
        rows[~rows.any(axis=1), 0] = 1  # some peers cannot take an empty histogram
        by_features[features] = rows
    return by_features


def _fastest_peer(rows: np.ndarray, metric: str) -> str:
    searches = _peer_searches(rows, metric)
    times = best_times(list(searches.values()), repeats=2)
    return list(searches)[np.argmin(times)]


def _peer_searches(rows: np.ndarray, metric: str) -> dict[str, Callable[[], object]]:
    count = NEIGHBOURS + 1  # each row finds itself too

    def nearest(distances: np.ndarray) -> np.ndarray:
        return np.argpartition(distances, count, axis=1)[:, :count]

    def with_faiss() -> object:
        vectors = rows
        if metric == "cosine":
            vectors = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        elif metric == "canberra":
            vectors = rows + np.float32(1e-20)  # faiss takes 0 / 0 for NaN
        return faiss.knn(vectors, vectors, count, _FAISS_METRICS[metric])

    def with_scipy() -> object:
        return nearest(cdist(rows, rows, "cityblock" if metric == "manhattan" else metric))

    def with_sklearn() -> object:
        if metric == "chi2":
            return nearest(-additive_chi2_kernel(rows))
        return NearestNeighbors(n_neighbors=NEIGHBOURS, metric=metric, algorithm="brute").fit(rows).kneighbors()

    if metric == "chi2":  # faiss and SciPy lack it
        return {"scikit-learn": with_sklearn}
    return {"faiss": with_faiss, "SciPy": with_scipy, "scikit-learn": with_sklearn}
