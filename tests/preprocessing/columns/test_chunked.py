import gc
import weakref
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from gcnkit import Graph, InputError, read_graph
from gcnkit.parsing import dates
from gcnkit.preprocessing.columns import FeatureEncoder, chunked, scaling, type_inference
from gcnkit.preprocessing.columns.base import convert_to_dense
from gcnkit.preprocessing.labels import read_label_set

ROWS = 40
RNG = np.random.default_rng(0)
COLUMNS = {
    "plain": RNG.normal(size=ROWS),
    "missing": [None if k % 7 == 0 else str(k / 3) for k in range(ROWS)],
    "missing markers": ["NA" if k % 7 == 0 else str(k / 7) for k in range(ROWS)],
    "decimal commas": ["12,5", *(f"{k}.000" for k in range(1, ROWS))],
    "one invalid": ["yes", *(str(k / 4) for k in range(1, ROWS))],
    "dates": ["25/01/2020", *(f"0{k % 9 + 1}/03/2020" for k in range(1, ROWS))],
    "thousands": ["1.000.000", *(f"{k}.500" for k in range(1, ROWS))],
    "text vector": [f"[{k}.5, {k % 3}]" for k in range(ROWS)],
    "pet": ["cat", "dog", None, "eel"] * (ROWS // 4),
    "text": [f"about word{k % 5} and word{k}" for k in range(ROWS)],
    "vector": pl.Series([None, [0.5], *RNG.normal(size=(ROWS - 2, 3)).tolist()]),
}
DENSE = RNG.normal(size=(ROWS, 4)).astype(np.float32)
WITH_MISSING = np.where(RNG.random(DENSE.shape) < 0.1, np.nan, DENSE)[:, [0, 1, 1, 2]]
UNEVENLY_SPARSE = sp.csr_array(np.arange(ROWS)[:, None] < np.full(60, 3), dtype=np.float32)


def build_table(nodes=None, features=None):
    return Graph.from_scipy(sp.eye_array(ROWS), features, nodes).node_table


TABLES = [
    build_table(COLUMNS),
    build_table(COLUMNS, WITH_MISSING),
    build_table({"plain": COLUMNS["plain"]}, UNEVENLY_SPARSE),
    *(
        build_table(None, features)
        for features in (DENSE, UNEVENLY_SPARSE, UNEVENLY_SPARSE.toarray())
    ),
]


@pytest.fixture(scope="module", params=TABLES)
def case(request):
    encoder = FeatureEncoder.fit(request.param)
    return request.param, encoder, encoder.transform(request.param)


@settings(max_examples=6)
@given(boundaries=st.lists(st.integers(0, ROWS), max_size=3))
def test_slices_match_whole_table(case, boundaries):
    table, encoder, expected = case
    for start, end in pairwise([0, *sorted(boundaries), ROWS + 5]):
        actual = encoder.transform(table, slice(start, end))
        assert (type(actual), actual.dtype) == (type(expected), np.float32)
        np.testing.assert_array_equal(
            convert_to_dense(actual), convert_to_dense(expected)[start:end]
        )


def test_chunk_size_does_not_change_features(case, monkeypatch):
    table, _, expected = case
    monkeypatch.setattr(chunked, "MAX_CHUNK_ROWS", 15)
    monkeypatch.setattr(scaling, "_CHUNK_SIZE", 30)
    monkeypatch.setattr(dates, "CHUNK_ROWS", 15)
    actual = FeatureEncoder.fit(table).transform(table)
    assert type(actual) is type(expected)
    np.testing.assert_array_equal(convert_to_dense(actual), convert_to_dense(expected))


def test_sampled_inference_matches_full_inference(monkeypatch):
    columns = COLUMNS | {
        "label": ["a", "a", "b", "c"] * (ROWS // 4),
        "leak": ["all one", "all one", "all two", "just two"] * (ROWS // 4),
        "serial": [f"row{k}" for k in range(ROWS)],
        "rare": ["common", "rare", *["common"] * (ROWS - 2)],
        "late comma": ["1,250", "1,5", *(f"{k},250" for k in range(2, ROWS))],
    }
    table = build_table(columns)
    expected = FeatureEncoder.fit(table, supervision=read_label_set(table, "label"))
    monkeypatch.setattr(type_inference, "_SAMPLE_CELLS", 13)
    sampled = FeatureEncoder.fit(table, supervision=read_label_set(table, "label"))
    assert sampled.column_types == expected.column_types
    assert [sampled.column_types[name] for name in ("text", "serial", "leak", "late comma")] == [
        "text",
        "an identifier",
        "restates the label",
        "number",
    ]
    assert sum(name.startswith("rare = ") for name in sampled.feature_names) == 2


def test_date_order_applies_to_every_slice():
    encoder = FeatureEncoder.fit(build_table({"dates": COLUMNS["dates"]}))
    other = build_table({"dates": ["01/25/2020", *COLUMNS["dates"][1:]]})
    np.testing.assert_array_equal(
        encoder.transform(other, slice(5, 9)), encoder.transform(other)[5:9]
    )


def test_error_in_slice_names_original_row():
    nodes = {"id": list("abcd"), "size": [1.5, 2.0, 3.0, 4.0]}
    encoder = FeatureEncoder.fit(read_graph([("a", "b")], nodes).node_table)
    nodes["size"][2] = np.inf
    with pytest.raises(InputError, match=r"row 2 \(node 'c'\)"):
        encoder.transform(read_graph([("a", "b")], nodes).node_table, slice(2, 4))


def test_cache_does_not_keep_table_alive():
    table = replace(TABLES[0])
    encoder = FeatureEncoder.fit(table)
    encoder.transform(table, slice(2))
    reference = weakref.ref(table)
    del table
    gc.collect()
    assert reference() is None
