import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from gcnkit.graph import Table
from gcnkit.modelfile.codec import encode_value
from gcnkit.preprocessing.columns import FeatureEncoder, categorical

words = st.sampled_from(["Graph", "graph,", "node", "été", "(edge)", "x", "42", "сеть"])
sentences = st.lists(words, min_size=4, max_size=9).map(" ".join)


def test_categories_merge_spellings_and_ignore_new_values(encode_column):
    encoder, features = encode_column(
        ["Red", "red ", "blue", "blue", None], ["RED", "green", None, "blue"]
    )
    assert encoder.feature_names == ("x is missing", "x = blue", "x = red")
    assert features.tolist() == [[0, 0, 1], [0, 0, 0], [1, 0, 0], [0, 1, 0]]


def test_text_categories_match_typed_cells(encode_column):
    assert encode_column(["1", "2", "3+"], [2.0, 1.0])[1].tolist() == [[0, 1, 0], [1, 0, 0]]


def test_most_frequent_categories_are_kept(encode_column, monkeypatch):
    monkeypatch.setattr(categorical, "MAX_CATEGORIES", 2)
    assert encode_column(list("abbcccdd"))[0].feature_names == ("x = b", "x = c")


@given(st.lists(sentences, min_size=6, max_size=12, unique_by=str.lower))
def test_tfidf_matches_scikit_learn(encode_column, cells):
    reference = TfidfVectorizer(token_pattern=r"\w+", min_df=2, sublinear_tf=True).fit(cells)
    new_cells = [*cells, "wholly new words", ""]
    encoder, features = encode_column(cells, new_cells)
    assert encoder.feature_names == tuple(
        f"x has {term}" for term in reference.get_feature_names_out()
    )
    np.testing.assert_allclose(features, reference.transform(new_cells).toarray(), atol=1e-6)


def test_chinese_is_split_into_unigrams_and_bigrams(encode_column):
    encoder, features = encode_column(
        ["我爱机器学习", "机器学习GPU很难", "今天天气很好", "明天天气gpu"]
    )
    assert {"x has 机器", "x has 器学", "x has 天气", "x has 很", "x has gpu"} <= set(
        encoder.feature_names
    )
    similar = features @ features.T
    assert min(similar[0, 1], similar[2, 3]) > 0.7
    assert similar[0, 2] == 0


def test_vocabulary_is_bounded(encode_column, monkeypatch):
    monkeypatch.setattr(categorical, "MAX_TERMS", 2)
    assert encode_column(["a b c", "c b a z", "c z", "z y"])[0].feature_names == (
        "x has c",
        "x has z",
    )


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("x", ["New York", "Los Angeles"] * 15, "category"),
        ("x", ["北京", "上海"] * 15, "category"),
        ("x", ["a|b", "b", "c|a"] * 10, "text"),
        ("x", [["a", "b"], ["b"], ["c", "a"]] * 10, "text"),
        ("x", [f"user{i}@example.org" for i in range(30)], "left out: an identifier"),
        ("x", list(range(30)), "left out: an identifier"),
        ("userID", [i * i for i in range(30)], "left out: an identifier"),
        ("paid", [i * i for i in range(30)], "number"),
        ("dept_id", [3, 70, 12] * 10, "category"),
        ("x", ["Train", "TEST", None] * 10, "left out: a split"),
        ("train_mask", [True, False] * 15, "left out: a split"),
        ("x", ["train", "bus", "car"] * 10, "category"),
        ("x", ["dev", "test", "prod"] * 10, "category"),
        ("x", pl.Series(["3", "70", "12"] * 10, dtype=pl.Categorical), "category"),
        ("x", ["7"] * 30, "left out: constant"),
        ("x", [None, "NA"] * 15, "left out: empty"),
        ("x", [b"\xff", b"a"] * 15, "left out: of a type that has no encoding"),
    ],
)
def test_inferred_column_type(make_table, name, cells, expected):
    assert FeatureEncoder.fit(make_table(**{name: cells})).describe_columns() == {name: expected}


@pytest.mark.parametrize(
    "values", [["AA", "Aa", "aa"], ["CO", "Co", "Ni"], ["AABb", "AaBb", "aabb"]]
)
def test_codes_that_differ_in_case_are_distinct(encode_column, values):
    features = encode_column(values * 4, values)[1]
    assert features.tolist() == np.eye(3).tolist()
    assert encode_column(values * 4, values[1:2])[1].tolist() == [[0, 1, 0]]


def test_ids_and_single_row_values_are_not_stored_in_clear():
    ids = ["Ann@example.org", "bob@example.org", "carol", *(f"user{k}" for k in range(9))]
    columns = {
        "manager": ids[:2] * 6,
        "diagnosis": ["flu"] * 6 + ["cold"] * 5 + ["leprosy"],
        "note": [f"spoke with carol about topic{k}" for k in range(12)],
        "amount": ["withheld", *(f"{k}.5" for k in range(11))],
    }
    table = Table(pl.Series("id", ids), pl.DataFrame(columns))
    encoder = FeatureEncoder.fit(table)
    stored = repr(encode_value(encoder)).lower()
    assert not [
        word for word in ("example", "carol", "leprosy", "topic", "withheld") if word in stored
    ]
    features = sp.csr_array(encoder.transform(table)).toarray()
    is_hashed = ["hash:" in name for name in encoder.feature_names]
    assert np.count_nonzero(features[:, is_hashed], axis=0).tolist() == [6, 6, 1, 12]


def test_id_in_two_letter_cases_is_not_stored_in_clear():
    ids = pl.Series("id", [f"e{number}" for number in range(1040, 1052)])
    table = Table(ids, pl.DataFrame({"manager": ["e1042", "E1042", "e1043", None] * 3}))
    encoder = FeatureEncoder.fit(table)
    assert "e1042" not in repr(encode_value(encoder)).lower()
    assert sp.csr_array(encoder.transform(table)).sum(axis=0).tolist() == [3, 3, 3, 3]
