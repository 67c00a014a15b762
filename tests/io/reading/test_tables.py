"""Ids, repeats, weights and the choice of rows and columns."""

from collections import defaultdict

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcnkit import InputError, read_graph
from gcnkit.io.reading.id_index import factorize_ids

IDS = st.sampled_from(["007", "7", "Na", "nil", "a b", "中", "A", "a"])


@given(st.lists(st.tuples(IDS, IDS, st.integers(0, 9)), min_size=1), st.booleans(), st.booleans())
def test_edge_merging_matches_reference_loop(get_edges, rows, weighted, directed):
    expected = defaultdict(int)
    for a, b, weight in rows:
        expected[a, b] = expected[a, b] + weight if weighted else 1
    if not directed:
        expected = {
            (min(pair), max(pair)): max(weight, expected.get(pair[::-1], 0))
            for pair, weight in expected.items()
        }
    frame = pl.DataFrame(rows, ["source", "target", "weight"], orient="row")
    graph = read_graph(frame, directed=directed, ignore=() if weighted else "weight")
    assert get_edges(graph) == {pair: weight for pair, weight in expected.items() if weight}
    assert graph.ids.to_list() == list(dict.fromkeys(id for row in rows for id in row[:2]))
    matrix = graph.adjacency
    assert (matrix.dtype, matrix.indices.dtype, matrix.indptr.dtype) == ("f4", "i4", "i4")
    assert all(np.all(np.diff(row) > 0) for row in np.split(matrix.indices, matrix.indptr))


def test_factorize_ids_matches_pandas():
    numbers = np.random.default_rng(0).integers(0, 100_000, (200_000, 2))
    columns = ["a long shared prefix " + pl.Series(side).cast(pl.String) for side in numbers.T]
    codes, distinct = factorize_ids(*columns)
    expected, uniques = pd.factorize(numbers.ravel())
    np.testing.assert_array_equal(codes, expected)
    assert distinct.to_list() == [f"a long shared prefix {number}" for number in uniques]


def test_ids_keep_their_spelling(read_text):
    assert read_text("source,target\n007,7\n7,NA\n").ids.to_list() == ["007", "7", "NA"]
    assert read_text("source,target\n007,7\n7,NA\n", "id\nNA\n7\n").ids.to_list() == [
        "NA",
        "7",
        "007",
    ]


def test_tables_are_joined_on_id(read_text, get_edges):
    graph = read_text("source,target\n10,30\n30,40\n", "id,x\n20,b\n10,a\n30,c\n")
    assert graph.ids.to_list() == ["20", "10", "30", "40"]
    assert graph.nodes["x"].to_list() == ["b", "a", "c", None]
    assert get_edges(graph) == {("10", "30"): 1, ("30", "40"): 1}
    assert "Kept 1 node with no row in nodes.csv." in graph.notes


def test_duplicate_node_rows_merge_only_if_equal(read_text):
    graph = read_text("source,target\na,b\n", "id,x\na,1\nb,2\na,1\n")
    assert graph.nodes["x"].to_list() == ["1", "2"]
    with pytest.raises(InputError, match=r"'a' is at nodes.csv, line 2 and again at line 5.*'x'"):
        read_text("source,target\na,b\n", "id,x\na,1\nb,2\n\na,3\n")


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        ("1.0,2.0", "id\n1\n2", "'1.0' where nodes.csv has '1'"),
        ("1,2", "id\n1.0\n2.0", "'1' where nodes.csv has '1.0'"),
        ('2,"1,040"', "id\n1040\n2", "number format"),
        ("1,2.0\n2,3.0", None, "decimals"),
        ("1,2", "id\n001\n002", "leading zeros"),
        ("ann,bob", "id\nAnn\nBob", "letter case"),
        ("1,2", "id,new\n70,1\n80,2", "`id='new'`"),
        ("1,2", "id\n70\n80", "does not match"),
        ("1,2", "x,y\n1,2\n2,1", "Several columns.*`id"),
    ],
)
def test_mismatched_ids_are_rejected(read_text, edges, nodes, message):
    with pytest.raises(InputError, match=message):
        read_text(f"source,target\n{edges}\n", nodes)


def test_id_column_is_inferred_from_values(read_text):
    assert read_text("from,to\na,b\n", "age,who\n7,b\n8,a\n").ids.to_list() == ["b", "a"]


@pytest.mark.parametrize(
    "text",
    [
        "Id,Target,Source,Start,End\n0,b,a,1,2",
        ":TYPE,:END_ID(Person),:START_ID(Person)\nKNOWS,b,a",
        "~id,~to,~from,source,target\n0,b,a,x,y",
        "# ToNodeId\tFromNodeId\nb\ta",
        "score,protein2,protein1\n5,b,a",
        "when,to_account,from_account\n5,b,a",
        "Destination,Source\nb,a",
    ],
)
def test_endpoint_names_are_recognized(read_text, get_edges, text):
    assert get_edges(read_text(text, directed=True)) == {("a", "b"): 1}


def test_ambiguous_endpoints_require_options(read_text, get_edges):
    text = "day,payer,payee\n1,a,b\n2,b,c\n"
    with pytest.raises(InputError, match="`src='payer'` `dst='payee'`"):
        read_text(text)
    assert ("b", "a") in get_edges(read_text(text, src="PAYEE", dst="payer", directed=True))
    with pytest.raises(InputError, match=r"`dst`.*Did you mean .*'payee'"):
        read_text(text, src="payer", dst="paye")


def test_notes_count_reciprocal_edges_and_loops(read_text, get_edges):
    graph = read_text("source,target,Weight\na,b,3\nb,a,3\nc,c,1\nc,c,1\n")
    assert get_edges(graph) == {("a", "b"): 3, ("c", "c"): 2}
    assert graph.notes[1:] == (
        "Added up the weights of 1 repeated edge.",
        "Kept 1 self-loop.",
        "Merged 1 edge listed in both directions, each with its larger weight.",
    )


@pytest.mark.parametrize("cell", ["-2", "inf", "NaN", "", "heavy", "1e60"])
def test_invalid_weights_are_rejected_with_line(read_text, cell):
    with pytest.raises(InputError, match=r"edges.csv, line 3: the weight.*`ignore"):
        read_text(f"source,target,weight\na,b,1\nb,c,{cell}\n")


TYPED_TABLES = (
    "from,to,kind,year\na,b,route,1\nb,c,route,2\nx,a,contains,1\na,x,route,1\n",
    "id,kind\nx,country\na,airport\nb,airport\n",
)


def test_where_applies_each_value_to_the_table_that_has_it(read_text, get_edges):
    graph = read_text(
        *TYPED_TABLES, np.array([[9], [1], [2]]), where=["kind=route", "Kind=Airport"]
    )
    assert get_edges(graph) == {("a", "b"): 1, ("b", "c"): 1}
    assert graph.features.ravel().tolist() == [1, 2, 0]
    assert graph.locate(0) == "nodes.csv, line 3 (node 'a')"
    graph = read_text(*TYPED_TABLES, where=["edges:kind=route", "kind=contains", "year=1"])
    assert get_edges(graph) == {("a", "b"): 1, ("a", "x"): 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "kind"}, "COLUMN=VALUE"),
        ({"where": "nodes:kind=route"}, "matches no row.*'airport'"),
        ({"where": "kind=country"}, "No edges are left"),
        ({"where": ["kind=contains", "year=2"]}, "every `where`"),
        ({"ignore": "year,knd"}, "`ignore.*Did you mean 'kind'"),
        ({"source": "from"}, "no option 'source'"),
        ({"encoding": "klingon"}, "`encoding"),
    ],
)
def test_invalid_options_are_rejected(read_text, options, message):
    with pytest.raises(InputError, match=message):
        read_text(*TYPED_TABLES, **options)


def test_ignore_drops_columns_from_both_tables(read_text, get_edges):
    graph = read_text(
        "from,to,weight\na,b,5\n", 'id,x,y,"p,q"\na,1,2,3\n', ignore=["weight, X", "p,q"]
    )
    assert (get_edges(graph), graph.nodes.columns) == ({("a", "b"): 1}, ["y"])


@pytest.mark.parametrize("make", [dict, pl.DataFrame, pl.LazyFrame, pd.DataFrame])
def test_frames_keep_their_types(make, get_edges):
    graph = read_graph(make({"from": [1, 2], "to": [2.0, 3.0]}), make({"id": [2], "x": [0.5]}))
    assert get_edges(graph) == {("1", "2"): 1, ("2", "3"): 1}
    assert graph.nodes["x"].to_list() == [0.5, None, None]


def test_pandas_index_supplies_ids_only():
    nodes = pd.DataFrame({"mixed": [1, "x"]}, index=["b", "a"])
    for frame in (nodes, nodes.rename_axis("user"), nodes.reset_index(names="id")):
        graph = read_graph([("a", "b")], frame)
        assert (graph.ids.to_list(), graph.nodes.rows()) == (["b", "a"], [("1",), ("x",)])
