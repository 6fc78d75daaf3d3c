"""Single steps against their peers, on one core."""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial, reduce
from pathlib import Path

import cv2
import faiss
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from benchmarks.harness import best_times, dataset, folder, versus
from bovwdist import SIFT, BagOfWords, DenseSIFT, FisherVector, nearest_neighbors
from bovwdist.artifacts.variant import Channel
from bovwdist.engine.blocks import minibatch_centres
from bovwdist.settings import Features
from bovwdist.simd import padded
from bovwdist.storage.faults import describe
from bovwdist.vocabulary import start_mixture, sum_blocks
from bovwdist.vocabulary.kmeans import Codebook, seed_centres
from bovwdist.vocabulary.words import BLOCK_ROWS, block_statistics, refine

cv2.setNumThreads(1)


def _grey(name: str, count: int) -> list[np.ndarray]:
    paths = np.random.default_rng(0).permutation(sorted(dataset(name).glob("*.jpg")))[:count]
    return [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]


def _dense_rows(count: int) -> np.ndarray:
    random = np.random.default_rng(0)
    found = (DenseSIFT().transform([image])[0] for image in _grey("corel10k", count // 100))
    return random.permutation(np.concatenate([random.choice(rows, 100, replace=False) for rows in found]))


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [padded(part) for part in np.array_split(rows, round(len(rows) / BLOCK_ROWS))]


def fisher(_: Path) -> Iterator[str]:
    """Pixels to a Fisher vector at 400x300, against VLFeat."""
    sys.path.append(str(folder("BOVWDIST_PEERS")))
    import vlfeat

    images, sift = _grey("ghim200", 20), DenseSIFT()
    with threadpool_limits(1):
        fitted = FisherVector().fit(sift.transform(images))
        encoder = fitted.encoder_
        axes, offset = encoder.projection.axes, encoder.projection.mean @ encoder.projection.axes
        mixture = fitted.means_, fitted.variances_, fitted.weights_
        ways = [
            lambda: [encoder.encode(describe(image, Features())) for image in images],
            lambda: [fitted.transform(sift.transform([image]))[0] for image in images],
            lambda: [vlfeat.fisher(vlfeat.multiscale_sift(image) @ axes - offset, *mixture) for image in images],
        ]
        in_run, estimators, peer = (seconds / len(images) for seconds in best_times(ways, 5))
        yield versus("as a run does it", in_run, "VLFeat", peer)
        yield versus("through the estimators", estimators, "VLFeat", peer)
        yield f"least cosine with VLFeat's vectors: {np.vecdot(ways[0](), ways[2]()).min():.6f}"


def kmeans(_: Path) -> Iterator[str]:
    """200,000 x 128 into 1,024 words, against faiss."""
    rows, fitted = _dense_rows(200_000), {}
    blocks, rounds = _blocks(rows), Channel.model_validate({"encoding": {"kind": "vq"}}).vocabulary.rounds

    def ours() -> None:
        start = minibatch_centres([block.view for block in blocks], seed_centres(blocks, 1024, 128, 0), 0)
        fitted["ours"] = refine(Codebook(start), partial(sum_blocks, blocks), rounds).words

    def theirs() -> None:
        (peer := faiss.Kmeans(128, 1024, niter=20)).train(rows)
        fitted["faiss"] = Codebook(peer.centroids)

    with threadpool_limits(1):
        times = best_times([ours, theirs], 2)
    errors = [sum_blocks(blocks, words).objective for words in fitted.values()]
    yield versus("fit", times[0], "faiss", times[1]) + f"; error {errors[0] / errors[1] - 1:+.2%}"


def gmm(_: Path) -> Iterator[str]:
    """256,000 x 80 into 256 Gaussians, 10 rounds from one start, against scikit-learn."""
    rows, fitted = _dense_rows(276_000), {}
    rows -= rows.mean(axis=0)
    rows, held_out = np.split(rows @ np.linalg.eigh(rows.T @ rows)[1][:, -80:], [256_000])
    total = partial(sum_blocks, blocks := _blocks(rows))
    start = start_mixture(Codebook(seed_centres(blocks, 256, 80, 0)), total)
    given = {"means_init": start.means, "precisions_init": 1 / start.variances, "init_params": "random_from_data"}
    weights = start.weights / start.weights.sum(dtype=float)
    peer = GaussianMixture(256, covariance_type="diag", max_iter=10, tol=0, weights_init=weights, **given)

    def ours() -> None:
        fitted["ours"] = reduce(lambda words, _: words.m_step(total(words)), range(10), start)

    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        times = best_times([ours, partial(peer.fit, rows)], 1)
    likelihoods = block_statistics(padded(held_out), fitted["ours"]).mean_objective, peer.score(held_out)
    yield versus("fit", times[0], "scikit-learn", times[1])
    yield "held-out log-likelihood {:.3f}; scikit-learn {:.3f}".format(*likelihoods)


def _peers(rows: np.ndarray, metric: str) -> dict[str, Callable[[], object]]:
    def top(distances: np.ndarray) -> np.ndarray:
        return np.argpartition(distances, 11, axis=1)[:, :11]

    if metric == "chi2":  # faiss and SciPy lack it
        return {"scikit-learn": lambda: top(-additive_chi2_kernel(rows))}
    codes = {
        "euclidean": "L2",
        "cosine": "INNER_PRODUCT",
        "manhattan": "L1",
        "chebyshev": "Linf",
        "canberra": "Canberra",
    }

    def with_faiss() -> object:
        own = rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows
        own = own + np.float32(1e-20) if metric == "canberra" else own  # faiss takes 0 / 0 for NaN
        return faiss.knn(own, own, 11, getattr(faiss, f"METRIC_{codes[metric]}"))

    return {
        "faiss": with_faiss,
        "SciPy": lambda: top(cdist(rows, rows, "cityblock" if metric == "manhattan" else metric)),
        "scikit-learn": lambda: (
            NearestNeighbors(n_neighbors=10, metric=metric, algorithm="brute").fit(rows).kneighbors()
        ),
    }


def histograms() -> dict[str, np.ndarray]:
    """4,000 Corel images in 1,000 words, from keypoints as in the 2012 paper, and from dense SIFT."""
    images, made = _grey("corel10k", 4000), {}
    for name, extractor in (("keypoints", SIFT()), ("dense", DenseSIFT())):
        words = BagOfWords(1000, counts=True, sample_per_word=40, rounds=5).fit(extractor.transform(images[:400]))
        rows = np.concatenate([words.transform(extractor.transform([image])) for image in images])
        rows[:, 0] += ~rows.any(axis=1)  # some peers cannot take an empty histogram
        made[name] = rows
    return made


def neighbours(_: Path) -> Iterator[str]:
    """The 10 nearest of 4,000 histograms of 1,000 words, against the fastest of faiss, SciPy and scikit-learn."""
    for name, rows in histograms().items():
        for metric in ("euclidean", "cosine", "manhattan", "chebyshev", "canberra", "chi2"):
            with threadpool_limits(1):
                trials = _peers(rows[:700], metric)
                fastest = min(zip(best_times(list(trials.values()), 2), trials, strict=True))[1]
                ours, peer = partial(nearest_neighbors, rows, 10, metric), _peers(rows, metric)[fastest]
                times = best_times([ours, ours, ours, peer], 3 if metric in ("euclidean", "cosine") else 1)
            yield versus(f"{metric}, {name} ({np.mean(rows > 0):.0%} filled)", min(times[:3]), fastest, times[3])
