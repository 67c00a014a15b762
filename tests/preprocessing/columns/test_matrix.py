import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import pdist

from gcnkit import InputError
from gcnkit.preprocessing.columns import FeatureEncoder

REAL = np.random.default_rng(0).normal(2, 1, (300, 40)).astype(np.float32)
BINARY = (REAL > 2).astype(np.float32)
COUNTS = sp.csr_array(np.where(REAL > 3.5, REAL.round(), 0))


@pytest.fixture
def fit_transform(make_table):
    def transform(matrix, **options):
        table = make_table(matrix)
        features = FeatureEncoder.fit(table, **options).transform(table)
        assert features.dtype == np.float32
        return features

    return transform


@pytest.mark.parametrize(("matrix", "raw"), [(REAL, True), (BINARY, False), (COUNTS, False)])
def test_raw_binary_and_sparse_matrices_are_not_copied(fit_transform, matrix, raw):
    assert fit_transform(matrix, raw=raw) is matrix


@pytest.mark.parametrize("matrix_type", [np.asarray, sp.csr_array])
def test_columns_with_different_units_are_standardized(fit_transform, matrix_type):
    features = fit_transform(matrix_type(REAL * np.logspace(-3, 6, 40, dtype=np.float32)))
    np.testing.assert_allclose(features, (REAL - REAL.mean(0)) / REAL.std(0), atol=1e-4)


def test_embedding_keeps_distance_ratios(fit_transform):
    embedding = REAL * np.linspace(0.01, 0.1, 40, dtype=np.float32)
    embedding[0, 5] = 0.5
    features = fit_transform(embedding)
    ratio = pdist(features) / pdist(embedding)
    np.testing.assert_allclose(ratio, ratio[0], rtol=1e-4)
    assert features.std() == pytest.approx(1, abs=1e-3)


def test_heavy_tails_are_compressed(fit_transform):
    assert np.abs(fit_transform(np.exp(3 * REAL))).max() < 6


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("matrix_type", [np.array, sp.csr_array])
@pytest.mark.parametrize("clean", [REAL, COUNTS.toarray()], ids=["real", "counts"])
def test_nan_is_imputed_and_flagged(fit_transform, clean, matrix_type, raw):
    values = clean.copy()
    values[7, 3] = np.nan
    matrix = matrix_type(values)
    features = sp.csr_array(fit_transform(matrix, raw=raw)).toarray()
    assert np.flatnonzero(features[:, 40]).tolist() == [7]
    if raw or clean is not REAL:
        filled = np.nan_to_num(values, nan=np.nanmean(values[:, 3]) if clean is REAL else 0)
        np.testing.assert_allclose(features[:, :40], filled, rtol=1e-5)
    else:
        assert features[7, 3] == 0
    np.testing.assert_array_equal(sp.csr_array(matrix).toarray(), values)


@pytest.mark.parametrize("matrix_type", [np.array, sp.csr_array])
def test_infinity_is_rejected(fit_transform, matrix_type):
    values = REAL.copy()
    values[7, 3] = -np.inf
    with pytest.raises(InputError, match=r"row 7, column 3.*node 'n7'"):
        fit_transform(matrix_type(values), raw=True)


def test_matrix_must_match_fitted_width(make_table):
    encoder = FeatureEncoder.fit(make_table(REAL))
    with pytest.raises(InputError, match=r"40 columns.*one of 39 columns.*`features`"):
        encoder.transform(make_table(REAL[:, 1:]))
    with pytest.raises(InputError, match=r"40 columns.*got none"):
        encoder.transform(make_table(x=[1]))
    with pytest.raises(InputError, match="without a feature matrix"):
        FeatureEncoder.fit(make_table(x=[1, 2])).transform(make_table(REAL[:2], x=[1, 2]))


@pytest.mark.parametrize("matrix", [REAL, BINARY, COUNTS], ids=["embedding", "binary", "counts"])
def test_values_far_outside_fitted_range_are_clipped(make_table, matrix):
    encoder, scaled = FeatureEncoder.fit(make_table(matrix)), matrix * 1e6
    assert abs(encoder.transform(make_table(scaled))).max() < 20
    assert scaled.max() >= 1e6
