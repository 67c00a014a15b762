import numpy as np
import pytest
import scipy.sparse as sp

from gcnkit.transforms import pair_features


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_sparse_row_products_match_dense(thread_count, is_sorted, monkeypatch):
    rng = np.random.default_rng(0)
    dense = (rng.standard_normal((12, 9)) * (rng.random((12, 9)) < 0.3)).astype(np.float32)
    dense[4], pairs = 0, rng.integers(12, size=(2, 200), dtype=np.int32)
    pairs = pairs[:, pairs[0].argsort()] if is_sorted else pairs
    monkeypatch.setattr(pair_features, "get_thread_count", lambda work: thread_count)
    actual = pair_features.multiply_sparse_rows(sp.csr_array(dense), pairs)
    np.testing.assert_allclose(actual, (dense.astype(np.float64) @ dense.T)[*pairs], atol=1e-6)
