import numpy as np
import pytest
from support import vectors_of

from bovwdist import InputError, nearest_neighbors, pairwise_distances
from bovwdist.engine.executor import Engine
from bovwdist.engine.progress import Progress
from bovwdist.launch.connect import Placement
from bovwdist.retrieval import neighbours
from bovwdist.retrieval.metrics import METRICS
from bovwdist.stages.neighbours import GraphRequest, Measure, build_graphs, read_graph


def naive(rows, metric):
    rows = rows.astype(float)
    x, y = rows[:, None], rows[None]

    def ratio(top, bottom):
        return top / np.where(bottom == 0, np.inf, bottom)

    def cosines(own):
        lengths = np.linalg.norm(own, axis=1)
        return ratio(own @ own.T, np.outer(lengths, lengths))

    return {
        "euclidean": lambda: np.sqrt(((x - y) ** 2).sum(axis=2)),
        "manhattan": lambda: np.abs(x - y).sum(axis=2),
        "chebyshev": lambda: np.abs(x - y).max(axis=2),
        "cosine": lambda: 1 - cosines(rows),
        "pearson": lambda: 1 - np.abs(cosines(rows - rows.mean(axis=1, keepdims=True))),
        "canberra": lambda: ratio(np.abs(x - y), np.abs(x) + np.abs(y)).sum(axis=2),
        "normalized": lambda: ratio(np.abs(x - y), rows.max(axis=0) + rows.min(axis=0)).sum(axis=2),
        "clark": lambda: (ratio(x - y, x + y) ** 2).sum(axis=2),
        "chi2": lambda: ratio((x - y) ** 2, x + y).sum(axis=2),
    }[metric]()


def vectors(seed, metric):
    """Sparse or dense, whole or not, with copies and an empty row, so that ties abound."""
    random = np.random.default_rng(seed)
    rows = random.poisson(random.choice([0.05, 0.5, 5]), random.integers((20, 1), (200, 150))).astype(np.float32)
    if seed % 2:
        rows *= random.random(rows.shape, np.float32) - (0 if metric in ("normalized", "clark", "chi2") else 0.3)
    rows[3], rows[7:10] = 0, rows[1]
    return rows


def brute_force(distances, k):
    distances = distances + np.diag(np.full(len(distances), np.inf))
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, axis=1), order


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("estimated", [False, True])
def test_each_metric_equals_its_formula(metric, estimated, monkeypatch):
    monkeypatch.setattr(neighbours, "_EXACT_BELOW", 0 if estimated else 10**9)
    for seed in range(10):
        rows = vectors(seed, metric)
        np.testing.assert_allclose(pairwise_distances(rows, rows, metric), naive(rows, metric), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("metric", METRICS)
def test_tiles_equal_brute_force_whatever_their_size_and_kernel(metric):
    methods = {"chebyshev": ["tiles"], "pearson": ["gemm"]}.get(metric)
    methods = methods or ["inverted", "used-words", "gemm" if metric in ("euclidean", "cosine") else "tiles"]
    for seed in range(10):
        rows, (k, tile_rows) = vectors(seed, metric), np.random.default_rng(seed).integers((1, 7), (12, 220)).tolist()
        expected = brute_force(pairwise_distances(rows, rows, metric), k)
        for method in methods:
            found = nearest_neighbors(rows, k, metric, tile_rows=tile_rows, method=method)
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("metric", METRICS)
def test_a_tile_of_several_strips(metric):
    rows = np.random.default_rng(0).poisson(0.7, (1100, 40))
    np.testing.assert_array_equal(
        nearest_neighbors(rows, 5, metric), brute_force(pairwise_distances(rows, None, metric), 5)
    )


@pytest.mark.parametrize(("tile_rows", "workers"), [(5, None), (13, 1), (100, None)])
def test_the_stored_graph_equals_brute_force(run, images, client, tile_rows, workers):
    model = run(images, {"encoding.kind": "vq", "encoding.counts": True}, labels="none")
    rows, measures = vectors_of(model), [Measure(metric, False) for metric in METRICS]
    with Engine(model.store, Placement(workers, client=None if workers else client), Progress()) as engine:
        [graphs] = build_graphs(
            engine, [GraphRequest(model.catalogue.vectors, np.arange(36), measures, 4, tile_rows=tile_rows)]
        )
    for measure, graph in graphs.items():
        np.testing.assert_array_equal(
            read_graph(graph)[1], brute_force(pairwise_distances(rows, None, measure.metric), 4)[1]
        )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "pearson"])
def test_near_identical_vectors_do_not_cancel(metric):
    random = np.random.default_rng(0)
    rows = (random.uniform(100, 1000, 64) + random.normal(0, 0.02, (300, 64))).astype(np.float32)
    distances, indices = nearest_neighbors(rows, 3, metric)
    np.testing.assert_allclose(distances, np.take_along_axis(naive(rows, metric), indices, axis=1), rtol=1e-4)
    np.testing.assert_allclose(distances, brute_force(naive(rows, metric), 3)[0], rtol=1e-4)


def test_normalisation_changes_neither_cosine_nor_the_euclidean_ranking_of_it():
    rows = np.random.default_rng(0).random((80, 20))
    scaled = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    for metric, same in (("cosine", "cosine"), ("pearson", "pearson"), ("cosine", "euclidean")):
        np.testing.assert_array_equal(nearest_neighbors(rows, 5, metric)[1], nearest_neighbors(scaled, 5, same)[1])


def test_edge_values():
    assert pairwise_distances([[0, 0]], [[0, 0], [1, 0], [0, 2]], "canberra").tolist() == [[0, 1, 1]]
    assert pairwise_distances([[1, 2, 3]], [[0, 0, 0]], "pearson").tolist() == [[1]]
    assert nearest_neighbors([[1, 2], [1, 2], [9, 9]], 5)[1].tolist() == [[1, 2], [0, 2], [0, 1]]


@pytest.mark.parametrize(
    ("rows", "metric", "message"),
    [
        ([[1, -1]] * 2, "chi2", "chi2 is for histograms.*signed"),
        ([[np.nan]] * 2, "cosine", "NaN"),
        ([[1]], "l7", "no metric"),
    ],
)
def test_refusals(rows, metric, message):
    with pytest.raises(InputError, match=message):
        nearest_neighbors(rows, 1, metric)
