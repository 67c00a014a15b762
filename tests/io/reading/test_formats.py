"""The formats of the registry, the exports of particular tools, and extreme files."""

import gzip
import json
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
import scipy.sparse as sp
import xlsxwriter

from gcnkit import InputError, read_graph
from gcnkit.io.reading import files
from gcnkit.storage import limits

NODES = [{"id": name} for name in "abc"]
LINKS = [{"source": "a", "target": "b"}, {"source": "b", "target": "c"}]
JSON_DIALECTS = {
    "cytoscape": nx.cytoscape_data(nx.path_graph("abc")),
    "cytoscape list": {"elements": [{"data": record} for record in NODES + LINKS]},
    "vis": {"nodes": NODES, "edges": [{"from": "a", "to": "b"}, {"from": "b", "to": "c"}]},
    "graphology": {"nodes": [{"key": x, "attributes": {"g": 1}} for x in "abc"], "edges": LINKS},
    "d3 objects": {
        "nodes": NODES,
        "links": [{"source": NODES[k], "target": NODES[k + 1]} for k in range(2)],
    },
    "other key": {"nodes": [{"code": x} for x in "abc"], "links": LINKS},
    "jgf": {"graph": {"nodes": {x: {"metadata": {"g": 1}} for x in "abc"}, "edges": LINKS}},
    "adjacency": nx.adjacency_data(nx.path_graph("abc")),
    "dict of lists": {"a": ["b"], "b": ["c"]},
    "dict of dicts": nx.to_dict_of_dicts(nx.path_graph("abc")),
    "records": LINKS,
    "pairs": [["a", "b"], ["b", "c"]],
    "columns": json.loads(pd.DataFrame(LINKS).to_json()),
    "split": json.loads(pd.DataFrame(LINKS).to_json(orient="split")),
}
PAJEK = '*Network g\n*Vertices 3\n1 "a"\n2 "b"\n3 "c"\n*Edges\n1 2\n2 3\n'
MATRIX_MARKET = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize("dialect", JSON_DIALECTS)
def test_json_dialects_give_same_graph(write_file, get_pairs, dialect):
    graph = read_graph(write_file("g.json", json.dumps(JSON_DIALECTS[dialect])))
    assert (get_pairs(graph), graph.num_nodes) == ("a-b b-c", 3)


@pytest.mark.parametrize(
    ("document", "message"),
    [({"nodes": [{"id": "x"}], "links": LINKS}, "refer to nodes"), ({"0": [7, 9]}, "`features`")],
)
def test_json_rejects_unknown_nodes(write_file, document, message):
    with pytest.raises(InputError, match=message):
        read_graph(write_file("g.json", json.dumps(document)))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("g.dat", "1::20::5::881250949\n2::20::3::881250950\n", "1-20 2-20"),
        ("g.sif", "a pp b c\nd\n", "a-b a-c"),
        ("g.sif", "a x\tpp\tb\n", "a x-b"),
        ("g.adjlist", "a b\nb c d\n", "a-b b-c b-d"),
        ("g.txt", "1 2\n#batch two\n2 3\n#3 4\n", "1-2 2-3"),
        ("g.csv", "a,b\n#note\nb,c\n", "a-b b-c"),
        ("g.txt", "(0, 0) (0, 1) {}\n(0, 1) (1, 1) {}\n", "(0, 0)-(0, 1) (0, 1)-(1, 1)"),
        ("g.csv", "0,1\nal,bo\n", "al-bo"),
        ("g.txt", "#Nodes: 3\n#Edges: 2\n1 2\n2 3\n", "1-2 2-3"),
        ("g.csv", "id,parent\n1,\n2,1.0\n", "1-2"),
        ("g.csv", "from,to\n1,2\n3,NA\n", "1-2"),
        ("g.csv", ",0,1\n0,5,6\n1,6,7\n2,7,8\n", "5-6 6-7 7-8"),
        ("g.txt", '"from" "to"\n"1" "a" "b"\n"2" "b" "c"\n', "a-b b-c"),
        ("g.txt", "4 4 3\n1 2\n2 3\n3 4\n", "1-2 2-3 3-4"),
        ("g.txt", MATRIX_MARKET + "3 3 1\n1 2 1\n", "1-2"),
        ("g.mtx", MATRIX_MARKET + "2 3 1\n1 1 1\n", "column:1-row:1"),
        ("g.txt", PAJEK, "a-b b-c"),
        ("g.paj", PAJEK + "*Network h\n*Vertices 3\n*Edges\n1 3\n", "a-b b-c"),
        ("g.net", "*Vertices 4 2\n*Matrix\n1 0\n1 1\n", "1-3 2-3 2-4"),
        ("g.tsv", 'from\tto\n"a\tb\nc"\t"d"\n', '"a-b c"-d'),
    ],
)
def test_tool_exports_are_read(write_file, get_pairs, name, text, expected):
    assert get_pairs(read_graph(write_file(name, text))) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.dot", "", "DOT"),
        ("g.txt", "digraph g {\na -> b;\n}", "DOT"),
        ("g.dat", "DL n=3\ndata:\n1 2\n", "UCINET"),
        ("g.txt", "*Tie data\nfrom to\n1 2\n", "VNA"),
        ("g.csv", "nodedef>name\na\n", "GDF"),
        ("g.cx", "[]", "CX"),
        ("g.pkl", "", "pickle"),
        ("g.mtx", MATRIX_MARKET + "2 2 1\n1 2 0,5\n", "line 3: '0,5'"),
        ("g.txt", "a b 20240331\nb c 20240401\n", "weights or dates"),
        ("g.txt", "4 3\n1 2\n2 3\n3 4\n", "counts of nodes and edges"),
        ("g.csv", "0,1\n10,20\n20,30\n", "column names or"),
        ("g.json", "[" * 900 + "]" * 900, "levels of nesting; the limit is 32"),
        ("g.jsonl", '{"a":' * 900 + "1" + "}" * 900, "levels of nesting"),
        ("g.csv", "from,to,weight\na,b,1e-300\n", "largest weight of the edges is 1e-300"),
        ("g.csv", "from,to,weight\na,b,1e38\n", "Rescale"),
    ],
    ids=lambda value: value[:20],
)
def test_refusal_names_cause(write_file, name, text, message):
    with pytest.raises(InputError, match=message):
        read_graph(write_file(name, text))


def test_tiny_weight_keeps_its_edge(read_text):
    assert read_text("from,to,weight\na,b,1e-300\nb,c,1\n").num_edges == 2


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("g.csv", "Source,Target,Type\na,b,Directed\n", "a-b"),
        ("g.csv", "Source,Target,Type\na,b,Directed\nb,c,Undirected\n", "a-b b-c c-b"),
        ("out.g", "% asym unweighted\n2 1\n", "2-1"),
        (
            "g.xml",
            '<graphml><graph><edge source="b" target="a" directed="1"/></graph></graphml>',
            "b-a",
        ),
    ],
)
def test_declared_direction_is_used(write_file, get_pairs, name, text, expected):
    graph = read_graph(write_file(name, text))
    assert (graph.directed, get_pairs(graph)) == (True, expected)


def test_gml_reads_igraph_numbers_and_key(write_file, get_edges):
    text = (
        "graph [ node [ id 0 key 7 ] node [ id 1 ] edge [ source 0 target 1 weight 1e-05 s -Inf ] ]"
    )
    graph = read_graph(write_file("g.gml", text))
    assert get_edges(graph) == {("0", "1"): pytest.approx(1e-5)}
    assert graph.nodes["key"].to_list() == [7, None]


def test_matrix_market_reads_fortran_exponent(write_file, get_edges):
    graph = read_graph(write_file("g.mtx", MATRIX_MARKET + "2 2 1\n1 2 1.5D+02\n"))
    assert get_edges(graph) == {("1", "2"): 150}


def test_yed_labels_become_ids(write_file):
    node = '<node id="n{}"><data key="d"><S><NodeLabel>{}</NodeLabel></S></data></node>'
    body = node.format(0, "Pump") + node.format(1, "Tank") + '<edge source="n0" target="n1"/>'
    graph = read_graph(write_file("g.graphml", f"<graphml><graph>{body}</graph></graphml>"))
    assert graph.ids.to_list() == ["Pump", "Tank"]


def test_pajek_partitions_and_vectors_become_columns(write_file):
    columns = "*Partition party.clu\n*Vertices 3\n1\n1\n2\n*Vector mass\n*Vertices 3\n0.5\n1\n2\n"
    graph = read_graph(write_file("g.paj", PAJEK + columns))
    assert graph.nodes.rows() == [("1", "0.5"), ("1", "1"), ("2", "2")]
    graph = read_graph(
        write_file("g.net", PAJEK), write_file("party.clu", "*Vertices 3\n1\n1\n2\n")
    )
    assert graph.nodes["party"].to_list() == ["1", "1", "2"]


def test_word2vec_size_line_is_skipped(read_text):
    graph = read_text("from,to\na,b\n", "2 2\na 0.5 1.5\nb 2.5 3.5\n")
    assert (graph.ids.to_list(), graph.nodes.width) == (["a", "b"], 2)


def test_encoding_applies_per_table(read_text):
    edges = "from,to\nJosé,b\n".encode("cp1252")
    assert read_text(edges, "id\nJosé\nb\n", encoding="edges:cp1252").num_nodes == 2


ADJACENCY = sp.csr_array(([1.0, 1.0], ([0, 1], [1, 2])), shape=(4, 4))
CSR_PARTS = {
    f"adj_{key}": getattr(ADJACENCY, key) for key in ("data", "indices", "indptr", "shape")
}


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("g.npz", {"edges": [[0, 1], [1, 2], [1, 0]]}),
        ("g.npz", {"edge_index": [[0, 1, 1], [1, 2, 0]], "metadata": np.array({})}),
        ("g.npz", CSR_PARTS),
        ("g.mat", {"Network": ADJACENCY}),
        ("g.mat", {"Problem": {"A": ADJACENCY}}),
    ],
)
def test_whole_graph_arrays_are_read(tmp_path, get_pairs, name, arrays):
    arrays = arrays | {"features": np.eye(4, 3), "labels": [0, 1, 1, 0]}
    if name == "g.mat":
        scipy.io.savemat(tmp_path / name, arrays)
    else:
        np.savez(tmp_path / name, **arrays)
    graph = read_graph(tmp_path / name)
    assert (get_pairs(graph), graph.features.shape) == ("0-1 1-2", (4, 3))
    assert graph.nodes["label"].to_list() == [0, 1, 1, 0]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_npy_edge_index_is_read_in_both_orientations(tmp_path, get_pairs, order):
    np.save(tmp_path / "e.npy", np.transpose([[0, 1, 2], [1, 2, 3]], order))
    assert get_pairs(read_graph(tmp_path / "e.npy")) == "0-1 1-2 2-3"


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_pandas_range_index_is_id(tmp_path, suffix):
    frame = pd.DataFrame({"x": [6, 5]}, pd.RangeIndex(5, 7, name="id"))
    getattr(frame, f"to_{suffix}")(tmp_path / f"n.{suffix}")
    graph = read_graph([(5, 6)], tmp_path / f"n.{suffix}")
    assert (graph.ids.to_list(), graph.nodes["x"].to_list()) == (["5", "6"], [6, 5])


@pytest.mark.parametrize("partition_by", [None, "kind"])
def test_parquet_directory_is_one_table(tmp_path, get_pairs, partition_by):
    frame = pl.DataFrame({"src": [1, 2, 3], "dst": [2, 3, 4], "kind": ["x", "y", "x"]})
    if partition_by:
        frame.to_pandas().to_parquet(tmp_path, partition_cols=[partition_by])
    else:
        for index, part in enumerate(frame.iter_slices(2)):
            part.write_parquet(tmp_path / f"part-{index}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert get_pairs(read_graph(tmp_path, where="kind=x")) == "1-2 3-4"


def test_nodexl_workbook_supplies_vertices(tmp_path):
    sheets = {
        "Edges": [[None, None, "Do Not Edit"], ["Vertex 1", "Vertex 2", "ID"], ["a", "b", 3]],
        "Vertices": [[None, "Do Not Edit"], ["Vertex", "ID", "team"], ["a", 3, "x"], ["c", 4, "y"]],
        "Group Vertices": [["Group", "Vertex"]],
    }
    with xlsxwriter.Workbook(tmp_path / "g.xlsx") as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    graph = read_graph(tmp_path / "g.xlsx")
    assert (graph.ids.to_list(), graph.nodes["team"].to_list()) == (list("acb"), ["x", "y", None])


def test_sheet_with_distant_cell_is_rejected(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "g.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["from", "to"])
        sheet.write("XFD1048576", "x")
    with pytest.raises(InputError, match="extends to XFD1048576"):
        read_graph(tmp_path / "g.xlsx")


def test_decompression_bomb_is_rejected(write_file, monkeypatch):
    monkeypatch.setattr(files, "_MIN_EXPANDED_SIZE_LIMIT", 1000)
    with pytest.raises(InputError, match="300 times its compressed size"):
        read_graph(write_file("g.csv.gz", gzip.compress(b"1,2\n" * 500_000)))


def test_memory_estimate_counts_rows(read_text):
    with limits.limit_memory(3_000_000), pytest.raises(InputError, match="gcnkit prepare"):
        read_text("1,2\n" * 100_000)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
def test_forked_child_reads_or_names_spawn():
    code = """
import os, gcnkit, polars
from gcnkit.io.reading import assembly

for _ in range(2):
    if not os.fork():
        try:
            print(gcnkit.read_graph([("a", "b")]).num_edges, flush=True)
        except gcnkit.GcnkitError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
    gcnkit.read_graph([("a", "b")])
"""
    command = [sys.executable, "-W", "ignore", "-c", code]
    before_use, after_use = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert before_use == "1"
    assert "spawn" in after_use
