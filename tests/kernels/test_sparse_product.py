import numpy as np
import pytest
import scipy.sparse as sp

from gcnkit.kernels import sparse_product

DTYPES = [np.float32, np.float64]
MARGIN = 80


def multiply_guarded(thread_count, matrix, x, bias):
    """Return the product, after checking that the memory on both sides of it is untouched."""
    storage = np.full(matrix.shape[0] * x.shape[1] + 2 * MARGIN, 0.123, x.dtype)
    out = storage[MARGIN:-MARGIN].reshape(matrix.shape[0], x.shape[1])
    sparse_product.compute_spmm(
        thread_count, matrix.indptr, matrix.indices, matrix.data, x, bias, out
    )
    assert (np.r_[storage[:MARGIN], storage[-MARGIN:]] == x.dtype.type(0.123)).all()
    return out


def draw_integers(rng, shape, dtype):
    """Return small integers, whose sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_spmm_is_exact_at_every_width(dtype):
    rng = np.random.default_rng(0)
    dense = draw_integers(rng, (13, 9), dtype)
    dense[[0, 5, 12]] = 0
    for width in range(141):
        x, bias = draw_integers(rng, (9, width), dtype), draw_integers(rng, width, dtype)
        for thread_count in (1, 2, 20):
            out = multiply_guarded(thread_count, sp.csr_array(dense), x, bias)
            assert np.array_equal(out, dense @ x + bias), (width, thread_count)


@pytest.mark.parametrize("dtype", DTYPES)
def test_spmm_is_independent_of_thread_count(dtype):
    rng = np.random.default_rng(0)
    matrix = sp.random_array((300, 5000), density=0.004, format="csr", dtype=dtype, rng=rng)
    x, bias = rng.random((5000, 67), dtype), np.zeros(67, dtype)
    first, *others = (multiply_guarded(thread_count, matrix, x, bias) for thread_count in (1, 2, 7))
    np.testing.assert_allclose(first, matrix.astype(float) @ x, rtol=20 * np.finfo(dtype).eps)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("width", [1, 3, 8, 11, 70])
def test_spmm_propagates_non_finite_values_to_neighbors_only(width):
    x = np.ones((3, width), np.float32)
    x[1, 0], x[2, -1] = np.nan, np.inf
    out = multiply_guarded(
        1, sp.eye_array(3, format="csr", dtype=np.float32), x, np.zeros_like(x[0])
    )
    assert np.array_equal(out, x, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sddmm_is_exact_at_every_width(dtype):
    rng = np.random.default_rng(0)
    rows, columns = rng.integers(0, 6, (2, 11), np.int32)
    for width in range(141):
        left, right = draw_integers(rng, (2, 6, width), dtype)
        storage = np.full(13, 0.5, dtype)
        sparse_product.compute_sddmm(1 + width % 3, rows, columns, left, right, storage[1:-1])
        assert storage.tolist() == [0.5, *(left @ right.T)[rows, columns], 0.5]
