"""The 2017 paper's Fisher pipeline, as a careful user would build it from VLFeat and scikit-learn.

    python -m benchmarks.peers.fisher_baseline FOLDER [TRAIN_PER_CLASS]

VLFeat extracts and encodes on every core, and scikit-learn fits the PCA, the GMM and a linear SVM. The files are named
CLASS_NUMBER.jpg. It prints the accuracy and the wall time as JSON.
"""

import argparse
import json
import time
from pathlib import Path

import cv2
import numpy as np
from joblib import Parallel, delayed
from sklearn.decomposition import PCA
from sklearn.metrics import balanced_accuracy_score
from sklearn.mixture import GaussianMixture
from sklearn.svm import LinearSVC

from benchmarks.peers import vlfeat

WORDS = 64
PCA_WIDTH = 80
SAMPLE_ROWS = 64_000
SAMPLED_IMAGES = 1_000
VARIANCE_FLOOR = 1e-4  # as a fraction of the largest variance
ENCODING_BATCHES = 40


def describe(path: Path) -> np.ndarray:
    cv2.setNumThreads(1)  # each core has a process already
    return vlfeat.multiscale_sift(cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2GRAY))


def sample(path: Path, count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(describe(path), count, replace=False)


def fit_vocabulary(paths: np.ndarray, parallel: Parallel) -> tuple[PCA, GaussianMixture]:
    quota = SAMPLE_ROWS // len(paths)
    rows = np.vstack(parallel(delayed(sample)(path, quota, seed) for seed, path in enumerate(paths)))
    pca = PCA(PCA_WIDTH).fit(rows)
    rows = pca.transform(rows)
    floor = VARIANCE_FLOOR * float(rows.var(axis=0).max())
    return pca, GaussianMixture(WORDS, covariance_type="diag", reg_covar=floor, random_state=0).fit(rows)


def encode(paths: np.ndarray, pca: PCA, gmm: GaussianMixture) -> np.ndarray:
    axes = pca.components_.T
    offset = pca.mean_ @ axes
    mixture = gmm.means_, gmm.covariances_, gmm.weights_
    return np.stack([vlfeat.fisher(describe(path) @ axes - offset, *mixture) for path in paths])


def training_mask(labels: np.ndarray, per_class: int, random: np.random.Generator) -> np.ndarray:
    is_training = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        is_training[random.permutation(np.flatnonzero(labels == label))[:per_class]] = True
    return is_training


def accuracy_on(folder: Path, train_per_class: int) -> float:
    """The mean of the classes' recalls."""
    random = np.random.default_rng(0)
    paths = np.array(sorted(folder.glob("*.jpg")))
    labels = np.array([path.name.split("_")[0] for path in paths])
    is_training = training_mask(labels, train_per_class, random)

    parallel = Parallel(n_jobs=-1)
    pca, gmm = fit_vocabulary(random.permutation(paths[is_training])[:SAMPLED_IMAGES], parallel)
    batches = np.array_split(paths, ENCODING_BATCHES)
    vectors = np.vstack(parallel(delayed(encode)(batch, pca, gmm) for batch in batches))
    svm = LinearSVC(loss="hinge", tol=1e-2).fit(vectors[is_training], labels[is_training])
    return balanced_accuracy_score(labels[~is_training], svm.predict(vectors[~is_training]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("train_per_class", type=int, nargs="?", default=50)
    arguments = parser.parse_args()
    started = time.perf_counter()
    accuracy = accuracy_on(arguments.folder, arguments.train_per_class)
    print(json.dumps({"accuracy": round(accuracy, 4), "seconds": round(time.perf_counter() - started, 1)}))


if __name__ == "__main__":
    main()
