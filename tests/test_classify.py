import numpy as np
import pytest
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.svm import LinearSVC

from bovwdist import nearest_neighbors
from bovwdist.classify import calibration, svm, svm_kernels, voting
from bovwdist.evaluation import scores
from bovwdist.evaluation.ranking import precisions
from bovwdist.evaluation.splits import partition
from bovwdist.settings import SplitSettings


def blobs(count=600, classes=5, width=40):
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=count)
    rows = random.normal(size=(classes, width))[labels] * 0.4 + random.normal(size=(count, width))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32), labels


def gram_of(a, b):
    return svm.fixed_point(a @ b.T)


def test_a_class_gets_the_same_bits_whichever_others_are_solved_with_it():
    rows, labels = blobs(3000)  # more violators than a working set admits
    gram, costs = gram_of(rows, rows), svm.image_costs(labels, 1, balanced=True)
    together = svm.solve(gram, labels, np.arange(5), costs, 0)
    apart = [svm.solve(gram, labels, np.array(group), costs, 0).coefficients for group in ([0], [1, 2, 3], [4])]
    assert together.converged
    np.testing.assert_array_equal(np.concatenate(apart), together.coefficients)
    expected = together.coefficients @ (svm.floating_point(gram).astype(float) + 1)
    np.testing.assert_allclose(svm.decision(together.coefficients, gram), expected, atol=1e-3)


@pytest.mark.parametrize("c", [0.1, 1, 10])
def test_both_solvers_reach_liblinears_optimum(c):
    rows, labels = blobs()
    expected = LinearSVC(C=c, loss="hinge", tol=1e-4, max_iter=10**6).fit(rows, labels).decision_function(rows)
    costs, gram = svm.image_costs(labels, c, balanced=False), gram_of(rows, rows)
    solution = svm.solve(gram, labels, np.arange(5), costs, 0)
    np.testing.assert_allclose(
        svm.decision(solution.coefficients, gram).T,
        expected,
        atol=0.1,
        rtol=0.01,
    )

    weights, coefficients = np.zeros((5, 41), np.float32), np.zeros((3, 5, 200), np.float32)
    for turn in range(60):
        part = slice(turn % 3 * 200, turn % 3 * 200 + 200)
        block = rows[part], gram_of(rows[part], rows[part])
        svm.improve_on_block(*block, labels[part], costs[part], coefficients[turn % 3], weights, turn, 1)
    assert np.mean(svm.linear_scores(rows, weights).argmax(axis=1) == expected.argmax(axis=1)) > 0.95


def test_a_small_class_is_not_swamped():
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 0, 1], [200, 8, 200, 200])
    rows = svm_kernels.normalise(
        (random.normal(size=(2, 900))[labels] * 0.2 + random.normal(size=(608, 900))).astype("f4"), "linear"
    )
    costs = svm.image_costs(labels[:208], 10, True)
    coefficients, _ = svm.solve(gram_of(rows[:208], rows[:208]), labels[:208], np.arange(2), costs, 0)
    margins = svm.decision(coefficients, gram_of(rows[:208], rows[208:])).T
    plain, evened = (
        np.mean(own.argmax(axis=1) == labels[208:])
        for own in (margins, svm.with_class_gains(margins, svm.class_gains(labels[:208], True)))
    )
    assert plain < 0.8 < 0.95 < evened


@pytest.mark.parametrize(
    ("kernel", "formula", "tolerance"),
    [
        ("hellinger", lambda x, y: np.sign(x * y) * np.sqrt(np.abs(x * y)), 1e-5),
        ("chi2", lambda x, y: np.sign(x * y) * 2 * np.abs(x * y) / (np.abs(x) + np.abs(y)), 0.02),
        ("intersection", lambda x, y: (x * y > 0) * np.minimum(np.abs(x), np.abs(y)), 1e-5),
    ],
)
def test_kernels_equal_their_formulas(kernel, formula, tolerance):
    rows = svm_kernels.normalise(blobs(30, width=300)[0], kernel)
    np.testing.assert_allclose(
        svm_kernels.gram(rows, rows, kernel), formula(rows[:, None], rows).sum(axis=2), atol=tolerance
    )


@pytest.mark.parametrize(("kernel", "formula"), [("rbf", lambda d: np.exp(-d)), ("cauchy", lambda d: 1 / (1 + d))])
def test_radial_kernels_equal_their_formulas(kernel, formula):
    rows = blobs(30)[0]
    expected = formula(((rows[:, None] - rows) ** 2).sum(axis=2) / 0.7)
    np.testing.assert_allclose(
        svm.floating_point(svm_kernels.finish(gram_of(rows, rows), kernel, 0.7)), expected, atol=1e-4
    )


@pytest.mark.parametrize("highest_wins", [False, True])
def test_votes_equal_a_plain_count(highest_wins):
    voters = np.random.default_rng(0).integers(4, size=(200, 7), dtype=np.int32)
    for row, winners in zip(voters.tolist(), voting.predictions(voters, highest_wins), strict=True):
        for k in range(1, 8):
            assert winners[k - 1] == max(
                row[:k], key=lambda c: (row[:k].count(c), c if highest_wins else -row.index(c))
            )


def test_nested_scores_equal_removing_each_image():
    rows, labels = blobs(40, 3, 5)
    found = voting.scores_without_each(nearest_neighbors(rows, 4)[1], labels, np.arange(40), np.ones(40), True)
    for image in range(40):
        rest = np.delete(labels, image)
        voters = rest[nearest_neighbors(np.delete(rows, image, axis=0), 3)[1]].astype(np.int32)
        np.testing.assert_allclose(found[image], (voting.predictions(voters, True) == rest[:, None]).sum(axis=0))


@pytest.mark.parametrize("seed", range(30))
def test_precisions_equal_those_of_a_plain_sort(seed):
    random = np.random.default_rng(seed)
    levels = [[-np.inf, 0, 1, 2, 3], [-np.inf], [7], random.normal(size=300), [-1e30, 1e30, *random.random(99) * 1e-30]]
    values = random.choice(levels[seed % 5], 200).astype(np.float32)
    relevant = random.permutation(200) <= (0, 5, 150)[seed % 3]
    order = np.lexsort((relevant, -values))
    ranks = np.where(values[order] > -np.inf, np.arange(1, 201), np.inf)[relevant[order]]
    expected = [np.sum(ranks <= 1), np.sum(ranks <= 12) / 12, np.mean(np.arange(1, len(ranks) + 1) / ranks)]
    np.testing.assert_allclose(precisions(values, np.flatnonzero(relevant), (1, 12)), expected)


def test_a_perfect_ranking_scores_exactly_one():
    for count in range(12, 60):
        assert precisions(np.arange(99.0), np.arange(99 - count, 99), (1, 3, 12)).tolist() == [1] * 4


def test_calibration_recovers_the_true_temperature():
    random = np.random.default_rng(0)
    margins = random.normal(size=(5000, 6))
    labels = (3 * margins + random.gumbel(size=margins.shape)).argmax(axis=1)
    assert calibration.fit_inverse_temperature(margins, labels) == pytest.approx(3, rel=0.06)


def test_scores_equal_scikit_learns():
    random = np.random.default_rng(0)
    truth, margins = random.choice(4, 300, p=[0.6, 0.2, 0.1, 0.1]), random.random((300, 4))
    assert scores.accuracy(truth, margins.argmax(axis=1), True) == pytest.approx(
        balanced_accuracy_score(truth, margins.argmax(axis=1))
    )
    np.testing.assert_allclose(
        scores.class_average_precisions(truth, margins),
        average_precision_score(np.eye(4)[truth], margins, average=None),
    )
    interval = scores.accuracy_row(np.zeros(100, int), (np.arange(100) < 20).astype(int), np.arange(100), False)[
        "interval"
    ]
    assert interval == pytest.approx([0.7112, 0.8666], abs=1e-4)


@pytest.mark.parametrize(
    "split",
    [SplitSettings(), SplitSettings(train_per_class=5), SplitSettings(test_per_class=2), SplitSettings(kind="k-fold")],
)
def test_a_split_trains_every_class_and_never_parts_copies(split):
    for seed in range(20):
        random = np.random.default_rng(seed)
        contents = random.integers(60, size=90)
        labels, lot = random.integers(-1, 8, 60)[contents], random.integers(2**63, size=60, dtype=np.uint64)[contents]
        for training, testing in partition(labels, lot, np.zeros(90), split).rounds():
            assert not set(contents[training]) & set(contents[testing])
            assert set(labels[training]) == set(labels) - {-1}


def test_a_solver_that_runs_out_of_rounds_says_so():
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(300, 3)).astype(np.float32), random.integers(2, size=300)
    gram = gram_of(*[svm_kernels.normalise(rows, "linear")] * 2)
    outcomes = [svm.solve(gram, labels, np.arange(2), svm.image_costs(labels, c, False), 0) for c in (0.1, 1e6)]
    assert [solution.converged for solution in outcomes] == [True, False]
