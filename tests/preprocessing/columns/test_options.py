"""The options `type`, `thousands`, `decimal` and `date_format`."""

import numpy as np
import polars as pl
import pytest

from gcnkit import InputError, prepare, read_graph
from gcnkit.graph import Origin
from gcnkit.io.graph import Graph
from gcnkit.options.columns import ColumnOptions
from gcnkit.preprocessing.columns import FeatureEncoder, apply_column_options


def build_table(cells, separator=None, others=None, **options):
    graph = Graph.from_scipy(np.eye(len(cells)), nodes={"x": cells, **(others or {})})
    graph = graph.replace(origin=Origin("nodes.csv", "line", np.arange(len(cells)), separator))
    return apply_column_options(graph, ColumnOptions(**options)).node_table


def encode_table(table, new_table=None):
    return FeatureEncoder.fit(table).transform(table if new_table is None else new_table)


@pytest.mark.parametrize(
    ("cells", "declared", "expected"),
    [
        ([3, 70, 12] * 4, "category", "category"),
        (list(range(30)), "number", "number"),
        (["1", "2", "3", "2", "4+"] * 4, "number", "number"),
        (["New York", "New Delhi"] * 6, "text", "text"),
        (["a|b", "b|c"] * 6, "category", "category"),
        ([20240331, 20231225], "date", "date"),
    ],
)
def test_type_overrides_inference(cells, declared, expected):
    for value in ({"X": declared}, f"x={declared}", [f"x = {declared}"]):
        assert FeatureEncoder.fit(build_table(cells, type=value)).column_types == {"x": expected}


@pytest.mark.parametrize(
    ("cells", "options", "typed"),
    [
        (["980", "1.250", "12.500"], {"thousands": "."}, [980, 1250, 12500]),
        (["980", "1.250", "12.500"], {"decimal": ","}, [980, 1250, 12500]),
        (["980", "1.250", "12.500"], {"decimal": "."}, [980.0, 1.25, 12.5]),
        (["980", "1,250", "12,500"], {"thousands": ","}, [980, 1250, 12500]),
        (["980", "1,250", "12.500"], {"thousands": "none"}, [980.0, 1.25, 12.5]),
        (["0.5", "1.250", "12.500"], {"thousands": "."}, [0.5, 1.25, 12.5]),
        (["23/12/25", "24/04/01"], {"date_format": "%y/%m/%d"}, ["2023-12-25", "2024-04-01"]),
        (["03/04/2021", "05/06/2021"], {"date_format": "%m/%d/%Y"}, ["2021-03-04", "2021-05-06"]),
        ([20240331, 20231225], {"date_format": "%Y%m%d"}, ["2024-03-31", "2023-12-25"]),
        (
            ["23/12/25 10:30", "24/04/01"],
            {"date_format": "%y/%m/%d"},
            ["2023-12-25 10:30", "2024-04-01"],
        ),
    ],
)
def test_stated_convention_is_applied_and_saved(cells, options, typed):
    expected = encode_table(build_table(typed))
    table = build_table(cells, **options)
    np.testing.assert_allclose(encode_table(table), expected, atol=1e-6)
    np.testing.assert_allclose(
        encode_table(table, build_table(cells[1:2])), expected[1:2], atol=1e-6
    )
    np.testing.assert_allclose(encode_table(table, build_table(typed)), expected, atol=1e-6)


def test_convention_of_new_table_overrides_saved_convention():
    table = build_table(["0.5", "9000.5"])
    actual = encode_table(table, build_table(["7.250"], thousands="."))
    assert actual == encode_table(table, build_table([7250]))


@pytest.mark.parametrize(("others", "expected"), [(["1,5", "2,25"], "."), (["1.5", "2.25"], ",")])
def test_other_columns_decide_convention_of_semicolon_file(others, expected):
    encoder = FeatureEncoder.fit(build_table(["1.250", "12.500"], ";", {"z": others}))
    assert encoder.encoders[0].conventions == (expected, expected)


def test_semicolon_file_without_evidence_is_rejected():
    assert encode_table(build_table(["1.250", "12.500"], ",")).shape == (2, 1)
    with pytest.raises(InputError, match=r"may mean 1\.25 or 1250"):
        encode_table(build_table(["1.250", "12.500"], ";"))


def test_reading_options_reach_encoder_and_prepared_graph(tmp_path):
    nodes = pl.DataFrame({"id": ["a", "b"], "x": ["980", "1.250"], "z": [5, 7]})
    options = {"thousands": ".", "type": "z=category"}
    prepare([("a", "b")], nodes, out=tmp_path, **options)
    for graph in (read_graph([("a", "b")], nodes, **options), read_graph(tmp_path)):
        assert encode_table(graph.node_table).tolist() == [[-1, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "x"}, "`type` must be COLUMN="),
        ({"type": {"x": "float"}}, "`type` must be COLUMN="),
        ({"type": "y=number"}, "`type`: there is no column 'y'"),
        ({"type": "x=number"}, "line 0.*'red', which is not a number"),
        ({"type": "x=date"}, "'red', which is not a date"),
        ({"decimal": ";"}, "`decimal` must be"),
        ({"thousands": "x"}, "`thousands` must be"),
        ({"thousands": ".", "decimal": "."}, "must differ"),
        ({"date_format": "DD/MM/YY"}, "strptime codes"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        FeatureEncoder.fit(build_table(["red", "blue"], **options))
