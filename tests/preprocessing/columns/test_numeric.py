import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from gcnkit import InputError
from gcnkit.preprocessing.columns import FeatureEncoder


def test_numbers_are_standardized(encode_column):
    x = np.random.default_rng(0).normal(1e9, 3, 200)
    np.testing.assert_allclose(
        encode_column(x)[1], StandardScaler().fit_transform(x[:, None]), atol=1e-5
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "1200", None, "-3"],
        ["1,5", "1.200,0", "n/a", "-3"],
        ["$1.50", "$1,200.00", "", "-3"],
        ["$1.50", "$1,200.00", "", "-$3.00"],
        ["$1.50", "$1,200.00", "", "($3.00)"],
        ["1,50 €", "1.200,00 €", "", "3,00- €"],
        [" 1.5 ", "1.2e3", "NA", "-3"],
        [1.5, 1200, np.nan, -3],
    ],
)
def test_formatted_numbers_match_typed_numbers(encode_column, cells):
    typed = [1.5, 1200.0, None, -3.0]
    for features in (
        encode_column(cells)[1],
        encode_column(typed, cells)[1],
        encode_column(cells, typed)[1],
    ):
        np.testing.assert_array_equal(features, encode_column(typed)[1])


@pytest.mark.parametrize("cells", [[True, False], ["TRUE", "false"], ["Yes", "no"], ["1.0", "0"]])
def test_booleans_are_zero_and_one(encode_column, cells):
    assert (
        encode_column(cells)[1].tolist() == encode_column([1, 0], cells)[1].tolist() == [[1], [0]]
    )


def test_empty_cell_beside_check_marks_is_zero(encode_column):
    assert encode_column(["1", None, "1"])[1].tolist() == [[1], [0], [1]]


def test_missing_value_is_imputed_and_flagged(encode_column):
    encoder, features = encode_column([1.0, None, 3.0])
    assert encoder.feature_names == ("x", "x is missing")
    assert features.tolist() == [[-1, 0], [0, 1], [1, 0]]


def test_columns_with_same_missing_rows_share_flag(make_table):
    encoder = FeatureEncoder.fit(make_table(a=[1, 2, None], b=[5, 3, None], c=[None, 3, 4]))
    assert encoder.feature_names[3:] == ("a (or one of 1 more) is missing", "c is missing")
    flags = encoder.transform(make_table(a=[1, 1], b=[None, 3], c=[3, 3]))[:, 3:]
    assert flags.tolist() == [[1, 0], [0, 0]]


def test_new_values_are_clipped(encode_column):
    features = encode_column([1.0, 3.0], [1.0, 3.0, 1e300, None])[1]
    assert features.ravel().tolist() == [-1, 1, 10, 0]


def test_heavy_tail_is_log_scaled(encode_column):
    z = np.random.default_rng(0).normal(size=2000)
    assert np.corrcoef(encode_column(np.exp(3 * z))[1].ravel(), z)[0, 1] > 0.95


def test_outlier_does_not_flatten_other_values(encode_column):
    x = np.append(np.random.default_rng(0).normal(1000, 1, 500), -1e9)
    assert encode_column(x)[1][:-1].std() > 0.5


def test_sparse_counts_keep_zeros(encode_column):
    assert encode_column([0] * 18 + [2, 6])[1].ravel().tolist() == [0] * 18 + [0.5, 1.5]


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=40, unique=True))
def test_scaling_is_bounded_and_monotonic(encode_column, values):
    features = encode_column(sorted(values))[1].ravel()
    assert np.abs(features).max() <= 10
    assert (np.diff(features) >= 0).all()


@pytest.mark.parametrize("cells", [[1.0, -np.inf], ["1", "inf"]])
def test_infinity_is_rejected(encode_column, cells):
    for arguments in ([cells], [[1, 2], cells]):
        with pytest.raises(InputError, match=r"node 'n1'.*column 'x'.*finite"):
            encode_column(*arguments)


def test_invalid_cell_is_missing_at_fit_and_rejected_later(encode_column):
    numbers = [f"{i}.5" for i in range(30)]
    encoder, features = encode_column([*numbers, "refused"])
    assert features[-1].tolist() == [0, 1]
    assert "the first is at row 30" in encoder.notes[-1]
    with pytest.raises(InputError, match=r"node 'n1'.*'abc', which is not a number"):
        encode_column(numbers, ["1", "abc"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["850.25", "887.75", "#DIV/0!", "925.25"], "number"),
        (["1", "2", "#VALUE!", "#REF!", "2"], "number"),
        ([*(f"{k}.5" for k in range(11)), "pending"], "number"),
        ([*(str(k * k) for k in range(11)), "pending"], "number"),
        (["1", "2", "3"] * 4 + ["4+"], "category"),
    ],
)
def test_short_column_with_invalid_cell(encode_column, cells, expected):
    assert encode_column(cells)[0].column_types == {"x": expected}


@pytest.mark.parametrize("cells", [["980", "1.250", "12.500"], ["980 €", "1.251 €", "NA"]])
def test_ambiguous_thousands_are_rejected(encode_column, cells):
    with pytest.raises(InputError, match=r'`decimal="."`.*`thousands="."`'):
        encode_column(cells)


@pytest.mark.parametrize(
    ("cells", "typed", "expected"),
    [(["980,5", "12.500"], [980.5, 12500], 7250.0), (["0.5", "12.500"], [0.5, 12.5], 7.25)],
)
def test_fitted_convention_applies_at_transform(encode_column, cells, typed, expected):
    features = encode_column(pl.Series(typed, dtype=pl.Float64), [expected])[1]
    for others in ([], ["980"], ["NA"]):
        np.testing.assert_array_equal(encode_column(cells, ["7.250", *others])[1][:1], features)


@pytest.mark.parametrize(
    ("cells", "new_cells"), [(["0.5", "9.5"], ["7.250", "1,5"]), (["980", "12"], ["7.250"])]
)
def test_ambiguous_cell_without_fitted_convention_is_rejected(encode_column, cells, new_cells):
    with pytest.raises(InputError, match=r"may mean 7\.25 or 7250"):
        encode_column(cells, new_cells)
