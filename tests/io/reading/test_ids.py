"""Separate id spaces, missing and reformatted ids, and node tables without ids."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gcnkit import InputError, read_graph
from gcnkit.io.reading.pairs import read_pairs

RATINGS = "1,1\n1,2\n2,1\n3,2\n"


@pytest.mark.parametrize(
    ("header", "spaces"),
    [
        ("userId,movieId", ("userId", "movieId")),
        ("uid,iid", ("uid", "iid")),
        ("customer,product", ("customer", "product")),
        (":START_ID(Actor),:END_ID(Film)", ("Actor", "Film")),
        ("% bip unweighted", ("source", "target")),
    ],
)
def test_two_kinds_of_node_get_separate_ids(read_text, header, spaces):
    graph = read_text(f"{header}\n{RATINGS}")
    assert (graph.id_spaces, graph.num_edges) == (spaces, 4)
    assert graph.output_ids.to_list() == ["1", "1", "2", "2", "3"]
    assert graph.partitions.tolist() == [1, -1, -1, 1, 1]
    assert read_text(f"{header}\n{RATINGS}", id_spaces="shared").num_nodes == 3


@pytest.mark.parametrize(
    "header",
    ["source,target", "user_id,friend_id", "parent_id,child_id", ":START_ID(A),:END_ID(A)"],
)
def test_roles_of_one_kind_share_ids(read_text, header):
    assert read_text(f"{header}\n{RATINGS}").num_nodes == 3


def test_disjoint_ids_are_not_qualified(read_text):
    assert read_text("user,item,rating\nu1,i1,5\n").ids.to_list() == ["u1", "i1"]


def test_ambiguous_id_spaces_require_option(read_text):
    pairs = np.random.default_rng(0).integers(1, (30, 60), (600, 2))
    for text in (f"shop_id,brand_id\n{RATINGS}", "".join(f"{a} {b}\n" for a, b in pairs)):
        with pytest.raises(InputError, match="id_spaces"):
            read_text(text)
        assert read_text(text, id_spaces="separate").id_spaces is not None


@pytest.mark.parametrize(
    "nodes", ["movieId,year\n2,1999\n", "id,type,year\n2,movie,1999\n1,user,\n"]
)
def test_node_table_joins_its_own_space(read_text, nodes):
    graph = read_text(f"userId,movieId\n{RATINGS}", nodes)
    assert graph.ids.filter(graph.nodes["year"].is_not_null()).to_list() == ["movieId:2"]
    assert graph.num_nodes == 5


def test_node_table_of_unknown_space_is_rejected(read_text):
    with pytest.raises(InputError, match=r"which kind nodes\.csv lists"):
        read_text(f"userId,movieId\n{RATINGS}", "id,year\n2,1999\n")


def test_unrated_movie_does_not_merge_with_user(read_text):
    assert read_text("userId,movieId\n1,5\n", "movieId,year\n1,1999\n5,2001\n").num_nodes == 3


def test_pairs_are_looked_up_by_space(read_text):
    graph = read_text(f"userId,movieId\n{RATINGS}")
    for pairs in ([(2, 2)], {"movieId": [2], "userId": [2]}):
        assert graph.ids.gather(read_pairs(pairs, graph)[:, 0]).to_list() == [
            "userId:2",
            "movieId:2",
        ]


@pytest.mark.parametrize("marker", ["", "NA", "NULL", "\\N"])
@pytest.mark.parametrize("nodes", [None, "id\na\nb\nc\nd\n"])
def test_missing_endpoint_lists_isolated_node(read_text, get_edges, marker, nodes):
    graph = read_text(f"from,to,weight\na,b,2\nc,{marker},\nd,{marker},\n", nodes)
    assert (graph.ids.to_list(), get_edges(graph)) == (list("abcd"), {("a", "b"): 2})


def test_marker_is_node_if_listed_or_among_country_codes(read_text):
    assert read_text("from,to\na,NA\nb,NA\n", "id\na\nb\nNA\n").num_edges == 2
    assert read_text("from,to\nZA,NA\nAO,NA\n").num_edges == 2


@pytest.mark.parametrize("marker", ["NA", ""])
def test_node_rows_without_id_are_dropped(read_text, marker):
    nodes = f"surname,handle\nP,a\nQ,{marker}\nR,b\nS,{marker}\n"
    graph = read_text("from,to\na,b\n", nodes, np.array([[1], [2], [3], [4]]))
    assert graph.nodes["surname"].to_list() == ["P", "R"]
    assert graph.features.ravel().tolist() == [1, 3]


@pytest.mark.parametrize("nodes", ["1\n0\n1\n0\n", "label\n1\n0\n1\n0\n", "0.5\n1.5\n2.5\n0.1\n"])
@pytest.mark.parametrize("edges", ["0,1\n1,2\n2,3\n", "0 1 0 0\n1 0 1 0\n0 1 0 1\n0 0 1 0\n"])
def test_labels_without_ids_follow_row_order(read_text, edges, nodes):
    graph = read_text(edges, nodes)
    assert graph.ids.to_list() == list("0123")
    assert graph.nodes["label"].to_list() == nodes.split()[-4:]


def test_rounded_ids_are_rejected(read_text):
    with pytest.raises(InputError, match=r"'1\.23457E\+17'.*spreadsheet"):
        read_text("from,to\n1.23457E+17,5\n")


def test_exact_scientific_ids_become_integers(tmp_path, read_text):
    np.savetxt(tmp_path / "e.txt", [[0, 12], [12, 123456789012]])
    assert read_graph(tmp_path / "e.txt").ids.to_list() == ["0", "12", "123456789012"]
    assert read_text("from,to\n1e+05,7\n100000,8\n", "id\n1e+05\n").num_nodes == 3


def test_decimal_ids_match_integers():
    graph = read_graph({"from": [Decimal("1.00")], "to": [Decimal("2.00")]}, {"id": [2, 1]})
    assert graph.ids.to_list() == ["2", "1"]


def test_integer_ids_and_categories_keep_their_types():
    nodes = pd.DataFrame({"id": [2, 1], "zip": pd.Categorical([10, None])})
    graph = read_graph({"from": [1], "to": [2]}, nodes)
    assert graph.output_ids.to_list() == [2, 1]
    assert (graph.nodes["zip"].dtype, graph.nodes["zip"].to_list()) == (
        pl.Categorical,
        ["10", None],
    )
