import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcnkit import InputError
from gcnkit.parsing.cells import find_case_variants
from gcnkit.parsing.names import find_column
from gcnkit.parsing.numbers import parse_numbers


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1),
    st.sampled_from([",.", ".,", "\xa0,", "'."]),
)
def test_parse_numbers_in_each_convention(cents, marks):
    text = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    assert parse_numbers(pl.Series(text)).to_list() == [cent / 100 for cent in cents]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (["1.234", "5"], [1.234, 5]),
        (["1.250", "980", "1250"], [1.25, 980, 1250]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1,234", "1,000,000"], [1234, 1e6]),
        (
            ["1e3", " １２ ", "−2", "NaN", "NA", None, "1,2,3"],
            [1000, 12, -2, None, None, None, None],
        ),
        (["1,234", "mostly", "words"], [None, None, None]),
    ],
)
def test_other_cells_decide_convention(text, expected):
    assert parse_numbers(pl.Series(text)).to_list() == expected


@pytest.mark.parametrize(
    "text", [["1,250", "3"], ["1.250", "3"], ["1.250", "3", "none"], ["1,250", "0,5", "0.5"]]
)
def test_ambiguous_numbers_are_rejected(text):
    with pytest.raises(InputError, match=r"'price'.*1\.25 or 1250"):
        parse_numbers(pl.Series("price", text))


@pytest.mark.parametrize(
    ("counts", "distinct_keys", "is_ambiguous"),
    [
        ({"Co": 9, "CO": 9, "Ni": 9}, ["co"], False),
        ({"AA": 9, "Aa": 9, "aa": 9}, ["aa"], False),
        ({"Yes": 9, "yes": 9, "NO": 9, "no": 1}, [], False),
        ({"Y": 9, "y": 9, "N": 9}, [], False),
        ({"Retail": 9, "RETAIL": 9, "iPhone": 9, "IPhone": 9, "cat": 9, "Cat": 9}, [], False),
        ({"ny": 9, "NY": 9}, ["ny"], True),
        ({"m": 9, "M": 9, "F": 9}, ["m"], True),
        ({"NY": 200, "Ny": 1}, ["ny"], True),
    ],
)
def test_find_case_variants(counts, distinct_keys, is_ambiguous):
    variants = find_case_variants(pl.Series(list(counts)), np.array(list(counts.values())))
    assert (variants.distinct_keys, bool(variants.ambiguous)) == (distinct_keys, is_ambiguous)


def test_find_column_ignores_case_and_spaces():
    columns = ["Label", "label", "Page Type"]
    assert find_column(columns, "label", option="label", table="t") == "label"
    assert find_column(columns, " page type", option="label", table="t") == "Page Type"
    with pytest.raises(InputError, match="several"):
        find_column(columns, "LABEL", option="label", table="t")
    with pytest.raises(InputError, match=r"`label`.*Did you mean 'Page Type'"):
        find_column(columns, "page_type", option="label", table="t")
