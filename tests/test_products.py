import numpy as np
import pytest

from bovwdist.simd import aligned, padded
from bovwdist.simd.product import BLOCK, Affine, Quantized, dot_products, integer_products, multiply


def uneven_rows(random, count, width):
    """Of very different lengths, some with all their length in one column, and one of zeros."""
    rows = random.normal(size=(count, width)) ** random.choice([1, 15], (count, 1))
    rows[0] = 0
    return (rows * 10 ** random.uniform(-6, 0, (count, 1))).astype(np.float32)


@pytest.mark.parametrize("seed", range(10))
def test_an_affine_map_stays_within_its_error_bound(seed):
    random = np.random.default_rng(seed)
    count, width, outputs = random.integers(1, (BLOCK, 200, 100))
    rows, weights = uneven_rows(random, count, width), uneven_rows(random, outputs, width)
    affine, quantized = Affine.of(np.zeros(width), weights, np.zeros(outputs)), Quantized.of(np.zeros((BLOCK, width)))
    multiply(padded(rows), affine, quantized, out := aligned(count, len(affine.steps)))
    errors = np.abs(out[:, :outputs] - rows.astype(float) @ weights.T)
    assert (errors <= np.outer(quantized.steps[:count], affine.errors[:outputs])).all()


@pytest.mark.parametrize("products", [dot_products, integer_products])  # without AVX2, the first is BLAS
@pytest.mark.parametrize("seed", range(6))
def test_dot_products_equal_their_formula(seed, products):
    random = np.random.default_rng(seed)
    width = [1, 512, 1024, 1039, 700, 3000][seed]
    a, b = (uneven_rows(random, count, width) for count in random.integers(BLOCK, 300, 2))
    for other in (a, b, b[::-1]):
        lengths = np.outer(*(np.linalg.norm(own.astype(float), axis=1) + 1e-12 for own in (a, other)))
        assert (np.abs(products(a, other) - a.astype(float) @ other.T) <= 1e-4 * lengths).all()
    np.testing.assert_array_equal(square := products(a, a), square.T)


def test_parallel_rows_do_not_overflow():
    rows = np.ones((BLOCK, 5000), np.float32)
    np.testing.assert_allclose(integer_products(rows, -rows), -5000, rtol=1e-3)
