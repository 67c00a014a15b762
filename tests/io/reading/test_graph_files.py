import json
import subprocess
import sys
import zipfile

import networkx as nx
import pytest
import scipy.io

from gcnkit import InputError, read_graph

WRITERS = {
    "g.graphml": nx.write_graphml,
    "g.gexf": nx.write_gexf,
    "g.gml": nx.write_gml,
    "g.net": nx.write_pajek,
    "g.json": lambda graph, path: path.write_text(json.dumps(nx.node_link_data(graph))),
}


def build_sample(kind):
    graph = kind()
    graph.add_nodes_from([("ann", {"team": "red"}), ("Zoë B", {"team": "blue"}), "alone"])
    graph.add_edge("ann", "Zoë B", weight=2.0)
    graph.add_edge("ann", "Zoë B", weight=0.5)
    graph.add_edge("cy", "ann")
    return graph


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("line_end", [b"\n", b"\r"])
def test_graph_files_round_trip_through_networkx(tmp_path, get_edges, name, line_end):
    def write_graph(kind):
        path = tmp_path / name
        WRITERS[name](build_sample(kind), path)
        path.write_bytes(path.read_bytes().replace(b"\n", line_end))
        return path

    graph = read_graph(write_graph(nx.MultiGraph))
    assert graph.ids.to_list() == ["ann", "Zoë B", "alone", "cy"]
    assert get_edges(graph) == {("Zoë B", "ann"): 2.5, ("ann", "cy"): 1}
    if name != "g.net":
        assert graph.nodes.to_dict(as_series=False) == {"team": ["red", "blue", None, None]}
    assert get_edges(read_graph(write_graph(nx.MultiDiGraph))) == {
        ("ann", "Zoë B"): 2.5,
        ("cy", "ann"): 1,
    }
    assert get_edges(read_graph(write_graph(nx.MultiDiGraph), directed=False)) == get_edges(graph)


RECIPROCAL_EDGES = {
    "g.gml": "graph [ node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 weight 3 ]"
    " edge [ source 2 target 1 weight 3 ] ]",
    "g.net": "*Vertices 2\n*Edges\n1 2 3\n2 1 3\n",
    "g.gexf": '<gexf><graph><edges><edge source="1" target="2" weight="3"/>'
    '<edge source="2" target="1" weight="3"/></edges></graph></gexf>',
    "g.mtx": "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 2 1\n1 2 2\n2 1 3\n",
}


@pytest.mark.parametrize("name", RECIPROCAL_EDGES)
def test_graph_files_merge_duplicates_like_tables(write_file, get_edges, name):
    assert get_edges(read_graph(write_file(name, RECIPROCAL_EDGES[name]))) == {("1", "2"): 3}


def test_unweighted_duplicates_count_once(write_file, get_edges):
    text = "%%MatrixMarket matrix coordinate pattern general\n2 2 2\n1 2\n1 2\n"
    assert get_edges(read_graph(write_file("g.mtx", text))) == {("1", "2"): 1}
    assert get_edges(read_graph(nx.MultiGraph([(1, 2), (2, 1)]))) == {("1", "2"): 1}


def test_pajek_reads_lists_and_mixed_directions(write_file, get_edges):
    graph = read_graph(
        write_file("g.net", '*Vertices 3\n1 "x"\n2 "x"\n*Arcslist\n1 2 3\n*Edges\n2 3\n')
    )
    assert set(get_edges(graph)) == {("1", "2"), ("1", "3"), ("2", "3"), ("3", "2")}
    assert graph.nodes["label"].to_list() == ["x", "x", None]


def test_declared_sizes_are_checked_before_allocation(write_file):
    banner = "%%MatrixMarket matrix coordinate pattern general\n"
    with pytest.raises(InputError, match="the limit"):
        read_graph(write_file("g.net", "*Vertices 5000000000\n"))
    with pytest.raises(InputError, match="the limit"):
        read_graph(write_file("g.mtx", banner + "5000000000 5000000000 1\n1 2\n"))
    with pytest.raises(InputError, match="truncated"):
        read_graph(write_file("g.mtx", banner + "2 2 5000000000\n1 2\n"))


def test_node_table_joins_graph_file(tmp_path, get_edges):
    nx.write_gml(build_sample(nx.Graph), path := tmp_path / "g.gml")
    graph = read_graph(path, {"id": ["cy", "ann"], "y": [1, 2]})
    assert graph.ids.to_list() == ["cy", "ann", "Zoë B", "alone"]
    assert graph.nodes.rows() == [(1, None), (2, "red"), (None, "blue"), (None, None)]
    by_number = read_graph(path, {"id": [3, 0], "y": [1, 2]})
    assert by_number.nodes["label"].to_list() == graph.ids.to_list()
    kept = read_graph(path, where=["team=red", "team=blue"])
    assert get_edges(kept) == {("Zoë B", "ann"): 0.5}


@pytest.mark.parametrize(
    ("ids", "pair"), [([2, 1, 0], ("0", "1")), ([3, 2, 1], ("1", "2")), ("xyz", ("x", "y"))]
)
def test_node_table_joins_matrix(tmp_path, get_edges, ids, pair):
    scipy.io.mmwrite(tmp_path / "g.mtx", scipy.sparse.coo_array(([4], ([0], [1])), (3, 3)))
    assert get_edges(read_graph(tmp_path / "g.mtx", {"id": list(ids)})) == {pair: 4}


@pytest.mark.parametrize(
    ("files", "options", "counts"),
    [
        ("cora.zip", {}, (2708, 5278)),
        ("air-routes-latest-edges.csv air-routes-latest-nodes.csv", {}, (3749, 32496)),
        ("quaker-edges.csv quaker-nodes.csv", {}, (96, 162)),
        ("PTBR_edges.csv PTBR_target.csv PTBR.json", {"id": "new_id"}, (1912, 31299)),
        ("brazil-airports.edgelist labels-brazil-airports.txt", {}, (131, 1003)),
        ("wiki-Vote.txt", {}, (7115, 100762)),
        ("string_interactions.tsv", {}, (28, 120)),
        ("LesMiserables.gexf", {}, (77, 254)),
        ("lesmiserables.gml", {}, (77, 254)),
        ("miserables.json", {}, (77, 254)),
        ("political-books-network.graphml", {}, (105, 441)),
        ("chesapeake.mtx", {}, (39, 170)),
        ("dolphins.net", {}, (62, 159)),
    ],
)
def test_published_files_have_documented_sizes(real_data, files, options, counts):
    graph = read_graph(*(real_data / "formats" / name for name in files.split()), **options)
    assert (graph.num_nodes, graph.num_edges) == counts


def test_extracted_cora_has_features_and_labels(real_data, tmp_path):
    with zipfile.ZipFile(real_data / "formats" / "cora.zip") as archive:
        archive.extractall(tmp_path)
    graph = read_graph(tmp_path / "cora/cora.cites", tmp_path / "cora/cora.content")
    assert (graph.nodes.shape, graph.nodes["label"].n_unique()) == ((2708, 1434), 7)


def test_table_reader_imports_no_heavy_library(write_file):
    files = [str(write_file("e.csv", "from,to\na,b\n")), str(write_file("n.csv", "id,x\na,1\n"))]
    code = f"import gcnkit, sys; gcnkit.read_graph(*{files}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"torch", "pandas", "pyarrow", "networkx", "sklearn", "numba", "scipy.io", "narwhals"}
    assert not heavy.intersection(loaded)
