"""Recognition of the layout of a table, and its refusal where the evidence is weak."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import xlsxwriter

from gcnkit import InputError, read_graph

RECOGNIZED = {
    "named matrix": ("who,a,b,c\na,0,1,1\nb,1,0,0\nc,1,0,0\n", "a-b a-c"),
    "permuted columns": (",c,a,b\na,1,0,0\nb,0,0,0\nc,0,1,0\n", "a-c"),
    "R matrix": ('"a" "b" "c"\n"a" 0 1 0\n"b" 1 0 1\n"c" 0 1 0\n', "a-b b-c"),
    "numeric names": ("id;7;8;9\n7;0;0,5;0\n8;0,5;0;0\n9;0;0;0\n", "7-8"),
    "marks and blanks": (",al,bo,cy\nal,,x,\nbo,x,,x\ncy,,x,\n", "al-bo bo-cy"),
    "triangle of a matrix": (",al,bo,cy\nal,0\nbo,2,0\ncy,0,3,0\n", "al-bo bo-cy"),
    "nodes named like endpoints": (",source,target\nsource,0,1\ntarget,0,0\n", "source-target"),
    "R column names": (",A.B,X1,C\nA B,0,1,0\n1,1,0,1\nC,0,1,0\n", "1-A B 1-C"),
    "integer column names": ("4,5,6,7\n0,1,0,0\n1,0,0,0\n0,0,0,1\n0,0,1,0\n", "4-5 6-7"),
    "path as adjacency list": ("1 2\n2 1 3\n3 2 4\n4 3\n", "1-2 2-3 3-4"),
    "column names only": ("al,bo,cy\n0,1,0\n1,0,1\n0,1,0\n", "al-bo bo-cy"),
    "row of totals": (",al,bo\nal,0,1\nbo,1,0\nTotal,1,1\n", "al-bo"),
    "margins": (",e,f,All\np,1,0,1\nq,2,3,5\nAll,3,3,6\n", "e-p e-q f-q"),
    "row names only": ("al,0,1,0\nbo,1,0,1\ncy,0,1,0\n", "al-bo bo-cy"),
    "unnamed matrix": ("0 1 0\n0 0 1\n0 0 0\n", "0-1 1-2"),
    "pandas matrix": ("0,1,2\n0,1,0\n1,0,1\n0,1,0\n", "0-1 1-2"),
    "pandas matrix with index": (",0,1,2\n0,0,1,0\n1,1,0,1\n2,0,1,0\n", "0-1 1-2"),
    "two-mode": (",x1,x2\np,1,0\nq,2,3\n", "p-x1 q-x1 q-x2"),
    "two-mode with corner": ("name,e,f,g\np,1,0,0\nq,0,1,1\n", "e-p f-q g-q"),
    "two-mode with numeric rows": (
        "id,e,f,g\n5,1,0,0\n6,0,1,0\n7,0,0,1\n8,1,0,0\n",
        "5-e 6-f 7-g 8-e",
    ),
    "adjacency list": ("1 2 3 4\n2 3\n3\n4 1\n", "1-2 1-3 1-4 2-3"),
    "isolated first node": ("z\na,b,c,d\nb,c\nc\nd\n", "a-b a-c a-d b-c"),
    "colons": ("1: 2 3 4\n2: 1\n3: 1\n4: 1\n", "1-2 1-3 1-4"),
    "padded adjacency list": ("node,n1,n2,n3\na,b,c,d\nb,c,,\nc,,,\nd,a,,\n", "a-b a-c a-d b-c"),
    "triples": ("a\tin\tb\nb\tnear\tc\nd\tin\tc\n", "a-b b-c c-d"),
    "named triples": ("subject,predicate,object\na,likes,b\n", "a-b"),
    "time first": ("1600000000 1 2\n1600000020 2 3\n1600000040 1 3\n", "1-2 1-3 2-3"),
    "date first": ("2024-01-02,a,b\n2024-01-03,b,c\n", "a-b b-c"),
    "edge_index": ("0 1 2 3 4\n1 2 3 4 0\n", "0-1 0-4 1-2 2-3 3-4"),
    "pandas edge_index": (",0,1,2,3,4\n0,5,6,7,8,9\n1,6,7,8,9,5\n", "5-6 5-9 6-7 7-8 8-9"),
    "labelled edge_index": ("source,a,b,c\ntarget,b,c,d\n", "a-b b-c c-d"),
    "three weighted edges": ("1 2 5\n2 3 7\n3 1 2\n", "1-2 1-3 2-3"),
    "four timed edges": ("1 2 1 1600000000\n" * 2 + "2 3 1 1600000001\n" * 2, "1-2 2-3"),
    "ratings": ("u1 1 5\nu2 2 1\nu3 30 2\n", "1-u1 2-u2 30-u3"),
    "optional weight": ("a b\nb c\na c 2\n", "a-b a-c b-c"),
}


@pytest.mark.parametrize("name", RECOGNIZED)
def test_layout_is_recognized(read_text, get_pairs, name):
    text, expected = RECOGNIZED[name]
    assert get_pairs(read_text(text)) == expected


@pytest.mark.parametrize(
    ("text", "message", "options", "edge_count"),
    [
        ("1 2 3 4\n5 6 7 8\n9 1 2 3\n4 5 6 7\n", "matrix", {"layout": "matrix"}, 6),
        ("1 0 1 0\n0 1 1 0\n0 0 1 1\n", "two-mode", {"layout": "two-mode"}, 6),
        ("0 1 2 3\n1 2 3 4\n", "edge-index", {"layout": "edge_index"}, 4),
        ("1 2 3\n2 3\n3 4\n", "adjacency-list", {"layout": "adjacency-list"}, 4),
        ("0 1 4\n1 2 0\n2 3 1\n3 4 2\n4 0 3\n", "adjacency list", {"layout": "adjlist"}, 5),
        ("id,name,boss\n1,A,\n2,B,1\n3,C,2\n", "src='id'", {"src": "id", "dst": "boss"}, 2),
        (",p,q,r\na,0,1,1\nb,1,0,0\nc,1,0,0\n", "adjacency matrix", {"layout": "matrix"}, 2),
        (",al,bo,cy\nal,0,1,0\nbo,1,0,0\nci,1,0,0\n", "named 'ci'", {"layout": "matrix"}, 2),
        ("al likes tea\nbo likes pie\n", "dst='column_3'", {"layout": "triples"}, 2),
        ("20 1 2\n20 2 3\n40 3 4\n60 4 1\n", "src='column_2'", {"src": "column_2"}, 4),
    ],
)
def test_weak_evidence_is_rejected_until_stated(read_text, text, message, options, edge_count):
    with pytest.raises(InputError, match=message):
        read_text(text)
    assert read_text(text, **options).num_edges == edge_count


def test_layout_rejects_unknown_value(read_text):
    with pytest.raises(InputError, match="`layout` must be one of edge-list"):
        read_text("a,b\n", layout="grid")


def test_matrix_rejects_negative_weight_with_line(read_text):
    with pytest.raises(InputError, match=r"line 3: the matrix has '-1'"):
        read_text(",a,b\na,0,1\nb,-1,0\n")


@pytest.mark.parametrize("labels", ["01234", "abcde", "54321"])
def test_pandas_adjacency_is_matrix(labels):
    path = nx.path_graph([int(x) if x.isdigit() else x for x in labels])
    graph = read_graph(nx.to_pandas_adjacency(path))
    assert (graph.ids.to_list(), graph.num_edges) == (list(labels), 4)


def test_crosstab_is_two_mode(get_pairs):
    table = pd.crosstab(pd.Series(list("ppq"), name="person"), pd.Series(list("efg")))
    assert get_pairs(read_graph(table)) == "e-p f-p g-q"


def test_sheet_matrix_is_recognized(tmp_path, get_edges):
    with xlsxwriter.Workbook(tmp_path / "g.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([[None, "al", "bo"], ["al", 0, 2.5], ["bo", 2.5, 0]]):
            sheet.write_row(index, 0, row)
    assert get_edges(read_graph(tmp_path / "g.xlsx")) == {("al", "bo"): 2.5}


def test_matrix_beyond_sample_is_recognized(tmp_path):
    expected = nx.to_numpy_array(nx.gnm_random_graph(230, 600, seed=0))
    np.savetxt(tmp_path / "a.txt", expected, "%g")
    np.testing.assert_array_equal(read_graph(tmp_path / "a.txt").adjacency.toarray(), expected)


def test_long_adjacency_list_is_recognized(tmp_path):
    nx.write_adjlist(expected := nx.barabasi_albert_graph(400, 3, seed=0), tmp_path / "g.txt")
    graph = read_graph(tmp_path / "g.txt")
    assert (graph.num_nodes, graph.num_edges) == (400, expected.number_of_edges())


def test_rectangular_sparse_matrix_has_two_id_spaces(get_pairs):
    graph = read_graph(sp.csr_array([[1, 0, 0], [0, 0, 1]]))
    assert get_pairs(graph) == "column:0-row:0 column:2-row:1"
    assert graph.partitions.tolist() == [1, 1, -1, -1, -1]


@pytest.mark.parametrize(
    "targets",
    [['"b,c"', "c"], ["b;c", "c"], ["b|c", "c"], ["b c", "c"], ["\"['b', 'c']\"", "['c']"]],
)
def test_target_lists_become_edges(read_text, get_pairs, targets):
    assert get_pairs(read_text("user,friends\na,{}\nb,{}\n".format(*targets))) == "a-b a-c b-c"


def test_list_column_becomes_edges(get_pairs):
    graph = read_graph(pl.DataFrame({"source": [1, 2, 4], "target": [[2, 3], [3], []]}))
    assert (get_pairs(graph), graph.num_nodes) == ("1-2 1-3 2-3", 4)


def test_names_with_commas_are_not_lists(read_text):
    assert read_text('from,to\np1,"Lee, Ann"\np2,"Lee, Bo"\n').num_nodes == 4
