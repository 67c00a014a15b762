import gzip
import shutil
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from rdkit import Chem
from torch_geometric.data import Batch, Data

from gcnkit import InputError, read_graphs

TUDATASET_FILES = {
    "A": "1, 2\n2, 1\n2, 3\n3, 2\n4, 5\n5, 4\n",
    "graph_indicator": "1\n1\n1\n2\n2\n3\n",
    "graph_labels": "1\n-1\n1\n-1\n",
    "node_labels": "0\n1\n0\n2\n2\n0\n",
    "node_attributes": "".join(f"{i}.5, {-i}\n" for i in range(6)),
    "edge_labels": "0\n0\n1\n1\n0\n0\n",
}
EDGES = "graph,source,target,kind\ng1,1,2,a\ng1,2,3,b\ng2,1,2,a\n"
NODES = "graph,id,size\ng2,2,5\ng1,1,1\ng1,2,2\ng2,1,4\ng1,3,3\ng3,1,6\n"
GRAPHS = "graph,label\ng1,x\ng2,y\ng3,x\ng4,y\n"
# A path of three nodes, one edge, one node, and nothing.
EXPECTED_SIZES = [(3, 2), (2, 1), (1, 0), (0, 0)]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name, text):
    Path(name).write_text(text, newline="")
    return name


def write_tudataset(**changes):
    Path("toy").mkdir()
    for part, text in (TUDATASET_FILES | changes).items():
        if text is not None:
            write_file(f"toy/toy_{part}.txt", text)
    return "toy"


def read_table_files(edges=EDGES, nodes=NODES, graphs=GRAPHS, **options):
    texts = {"edges.csv": edges, "nodes.csv": nodes, "graphs.csv": graphs}
    return read_graphs(
        *(text and write_file(name, text) for name, text in texts.items()), **options
    )


def count_nodes_and_edges(graph):
    """Return the node and edge count of each graph."""
    graph_index, count = graph.graph_index, len(graph.graph_table)
    source, target = graph.adjacency.nonzero()
    assert (graph_index[source] == graph_index[target]).all()
    edges = np.bincount(graph_index[source], minlength=count) // 2
    return list(
        zip(np.bincount(graph_index, minlength=count).tolist(), edges.tolist(), strict=True)
    )


def get_graph_column(graph, name):
    return graph.graph_table.columns[name].to_list()


@pytest.mark.parametrize("zipped", [False, True])
def test_tudataset_keeps_trailing_empty_graph(zipped):
    directory = write_tudataset(
        graph_labels=TUDATASET_FILES["graph_labels"].replace("\n", "\r\n") + "\r\n"
    )
    graph = read_graphs(shutil.make_archive("toy", "zip", ".", directory) if zipped else directory)
    assert count_nodes_and_edges(graph) == EXPECTED_SIZES
    assert graph.graph_table.ids.to_list() == ["1", "2", "3", "4"]
    assert get_graph_column(graph, "label") == ["1", "-1", "1", "-1"]
    assert graph.features[5].tolist() == [5.5, -5]
    edges = graph.edge_rows
    assert edges.sources.tolist() == [0, 1, 1, 2, 3, 4]
    assert edges.table.columns["label"].to_list() == list("001100")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": "1, 2\n3, 4\n", "edge_labels": None}, "toy_A.txt, line 2: .* graphs 1 and 2"),
        ({"A": "0, 1\n"}, "line 1: there is no node 0"),
        ({"A": "1, 2\n2, x\n"}, "line 2: '2, x'"),
        ({"graph_indicator": None}, "lacks toy_graph_indicator.txt"),
        ({"graph_labels": "1\n2\n"}, "line 6: there is no graph 3"),
        ({"node_labels": "1\n"}, "1 line for 6 nodes"),
    ],
)
def test_tudataset_rejects_invalid_files(changes, message):
    with pytest.raises(InputError, match=message):
        read_graphs(write_tudataset(**changes))


def test_tables_are_joined_on_graph_and_node():
    graph = read_table_files()
    assert count_nodes_and_edges(graph) == EXPECTED_SIZES
    assert get_graph_column(graph, "label") == ["x", "y", "x", "y"]
    sizes = graph.nodes["size"].cast(int).to_numpy()
    assert sorted(map(tuple, sizes[np.argwhere(np.triu(graph.adjacency.toarray()))].tolist())) == [
        (1, 2),
        (2, 3),
        (5, 4),
    ]


def test_tables_accept_titles_blank_lines_and_semicolons():
    edges = "Bonds of 2024\n\nMol;From;To\ng1;1;2\n\ng1;2;3\ng1;3;2\ng2;1;2\n"
    nodes, graphs = NODES.replace("graph", "MOL"), GRAPHS.replace("graph", "id")
    assert (
        count_nodes_and_edges(read_table_files(edges, nodes, graphs, graph_id="mol"))
        == EXPECTED_SIZES
    )


def test_graph_column_in_node_table_suffices_for_unique_ids():
    nodes = "id,graph,label\na,1,x\nb,1,x\nc,2,y\nd,2,y\n"
    graph = read_table_files("source,target\na,b\nc,d\n", nodes, None)
    assert count_nodes_and_edges(graph) == [(2, 1), (2, 1)]
    assert get_graph_column(graph, "label") == ["x", "y"]
    with pytest.raises(InputError, match=r"edges.csv, line 3: this edge joins the graphs '1', '2'"):
        read_table_files("source,target\na,b\nb,c\n", nodes, None)


def test_totals_rows_are_skipped():
    graph = read_table_files(EDGES + "Total,4,7,\n", NODES + "Total,10,21\n", GRAPHS + "Total,4\n")
    assert count_nodes_and_edges(graph) == EXPECTED_SIZES
    assert count_nodes_and_edges(
        read_graphs(write_file("m.csv", "id,smiles,y\na,CC,1\nTotal,,1\n"))
    ) == [(2, 1)]


def test_missing_marker_is_a_node_if_listed_or_among_names():
    listed = read_table_files(EDGES + "g1,1,NA,a\n", NODES + "g1,NA,7\n")
    assert count_nodes_and_edges(listed)[0] == (4, 3)
    named = read_table_files("graph,source,target\nsalt,CL,NA\nwater,H,O\nwater,O,H2\n", None, None)
    assert count_nodes_and_edges(named) == [(2, 1), (3, 2)]


def test_where_drops_whole_graphs():
    assert count_nodes_and_edges(read_table_files(where="label=y")) == [(2, 1), (0, 0)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"graphs": "graph,label\ng1,x\ng1,y\n"}, "line 2 and again at line 3.*`graph_id`"),
        ({"nodes": "id,size\n1,1\n2,2\n3,3\n1,4\n"}, "the graph column in both tables"),
        ({"graphs": "graph,label\nG1,x\nG2,y\n"}, "'G1', 'G2'.* are not those of the edges"),
        ({"nodes": NODES + "g1,1,9\n"}, "'1 in graph g1'"),
        ({"edges": EDGES + "g1,1,NA,a\n"}, "line 5: column 'target' holds 'NA'"),
        ({"edges": EDGES + "g1,1,NA,a\n", "nodes": None}, "marks a missing value"),
        ({"edges": EDGES + ",1,2,a\n"}, "line 5 has no graph"),
        ({"edges": "source,target\n1,2\n", "nodes": None}, "`graph_id`"),
        ({"edges": "graph,source,target,weight\ng1,1,2,-1\n"}, "line 2: the weight '-1'"),
    ],
)
def test_invalid_tables_are_rejected(changes, message):
    with pytest.raises(InputError, match=message):
        read_table_files(**changes)


def test_networkx_attributes_become_columns():
    graphs = {f"p{n}": nx.path_graph("abc"[:n]) for n in (3, 2, 1, 0)}
    graphs["p3"].graph["label"] = "long"
    graphs["p3"].edges["a", "b"]["weight"] = 2.5
    graphs["p2"].nodes["b"]["age"] = 7
    graph = read_graphs(graphs)
    assert count_nodes_and_edges(graph) == EXPECTED_SIZES
    assert graph.graph_table.ids.to_list() == list(graphs)
    assert get_graph_column(graph, "label") == ["long", None, None, None]
    assert graph.nodes["age"].to_list() == [None] * 4 + [7, None]
    assert graph.adjacency[1, [0, 2]].toarray().tolist() == [2.5, 1]


@pytest.mark.parametrize("make_container", [list, Batch.from_data_list])
def test_pyg_attributes_become_features_and_labels(make_container):
    graphs = [
        Data(
            x=torch.full((n, 2), float(n)),
            edge_index=torch.stack([torch.arange(n)[:-1], torch.arange(n)[1:]]),
            y=torch.tensor([n % 2]),
        )
        for n in (3, 2, 1, 0)
    ]
    graph = read_graphs(make_container(graphs))
    assert count_nodes_and_edges(graph) == EXPECTED_SIZES
    assert get_graph_column(graph, "label") == [1, 0, 1, 0]
    assert graph.features[:, 0].tolist() == [3, 3, 3, 2, 2, 1]
    graphs[1].edge_index = torch.tensor([[0], [2]])
    with pytest.raises(InputError, match="graph 1 has the node 2"):
        read_graphs(graphs)


@pytest.mark.parametrize(
    "text",
    [
        "name,SMILES,label\nethanol,CCO ,1\nbenzene,c1ccccc1,0\n",
        "Screen 7\n\nstructure;value\nCCO;1,5\n\nc1ccccc1;2,5\n",
        "smiles\nCCO\nc1ccccc1\n",
        "CCO\nc1ccccc1\n",
        "CCO ethanol\nc1ccccc1 benzene\n",
    ],
)
def test_smiles_column_is_inferred(text):
    assert count_nodes_and_edges(read_graphs(write_file("molecules.csv", text))) == [(3, 2), (6, 6)]


@pytest.mark.parametrize(
    "make_container", [list, np.array, pd.Series, lambda s: pd.DataFrame({"mol": s})]
)
def test_smiles_are_read_from_containers(make_container):
    assert count_nodes_and_edges(read_graphs(make_container(["CCO", "[Na+].[Cl-]"]))) == [
        (3, 2),
        (2, 0),
    ]


def test_smi_names_may_contain_spaces():
    graph = read_graphs(write_file("m.smi", "CCO ethanol\n\nCC(=O)O\tacetic acid, glacial\n"))
    assert count_nodes_and_edges(graph) == [(3, 2), (4, 3)]
    assert graph.graph_table.ids.to_list() == ["ethanol", "acetic acid, glacial"]
    assert get_graph_column(read_graphs(write_file("m.smi", "smiles y\nCCO 1\n")), "y") == ["1"]


def test_invalid_smiles_is_located_and_keeps_its_row(capfd):
    graph = read_graphs(write_file("m.csv", "smiles,y\nCC,1\nC1CC,0\n,1\nC C O,0\nCO,1\n"))
    assert count_nodes_and_edges(graph) == [(2, 1), (0, 0), (0, 0), (0, 0), (2, 1)]
    locations = [note.split(":")[0] for note in graph.notes if "cannot be read" in note]
    assert locations == ["m.csv, line 3", "m.csv, line 4", "m.csv, line 5"]
    assert capfd.readouterr() == ("", "")


def test_two_smiles_columns_require_smiles_option():
    table = {"reactant": ["CCO", "CCN"], "product": ["CC=O", "CC#N"]}
    with pytest.raises(InputError, match=r"'reactant', 'product'.*`smiles`"):
        read_graphs(table)
    assert read_graphs(table, smiles="Product").collection.columns == {"smiles": "product"}


def test_missing_rdkit_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    with pytest.raises(InputError, match=r"pip install 'gcnkit\[chem\]'"):
        read_graphs(["CCO"])


def test_inapplicable_options_are_rejected():
    with pytest.raises(InputError, match="`smiles` does not apply to a TUDataset"):
        read_graphs(write_tudataset(), smiles="x")
    with pytest.raises(InputError, match="`directed` does not apply to a table of SMILES"):
        read_graphs(["CCO"], directed=True)


def test_mutag_has_published_sizes(real_data):
    mutag = read_graphs(real_data / "tu" / "MUTAG.zip")
    assert (len(count_nodes_and_edges(mutag)), mutag.num_nodes, mutag.num_edges) == (
        188,
        3371,
        3721,
    )


def format_sdf_record(smiles, title="", v3000=False, **items):
    molecule = Chem.MolFromSmiles(smiles)
    molecule.SetProp("_Name", title)
    data = "".join(f">  <{name}>  (1) \n{value}\n\n" for name, value in items.items())
    return Chem.MolToMolBlock(molecule, forceV3000=v3000) + data + "$$$$\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_sdf_titles_are_ids_and_data_items_are_columns(newline):
    records = [
        format_sdf_record("CCO", "ethanol", logS=1.5, remark=""),
        format_sdf_record("c1ccccc1", "benzene", v3000=True, remark="two\nlines", SMILES="none"),
    ]
    graph = read_graphs(write_file("m.sdf", "".join(records).replace("\n", newline)))
    assert count_nodes_and_edges(graph) == [(3, 2), (6, 6)]
    assert graph.graph_table.ids.to_list() == ["ethanol", "benzene"]
    assert get_graph_column(graph, "logS") == ["1.5", None]
    assert get_graph_column(graph, "remark") == [None, "two\nlines"]


def test_sdf_features_equal_those_of_smiles():
    smiles = [Chem.CanonSmiles(text) for text in ("C[C@H](N)C(=O)O", r"C/C=C\CO", "C/C=C/CO")]
    Path("m.sdf.gz").write_bytes(gzip.compress("".join(map(format_sdf_record, smiles)).encode()))
    actual, expected = read_graphs("m.sdf.gz"), read_graphs(smiles)
    np.testing.assert_array_equal(actual.features, expected.features)
    np.testing.assert_array_equal(
        actual.edge_rows.table.features, expected.edge_rows.table.features
    )


def test_invalid_sdf_record_is_located_and_keeps_its_row(capfd):
    first = format_sdf_record("CC", y=1)
    graph = read_graphs(write_file("m.sdf", first + "broken\nM  END\n> <y>\n2\n\n$$$$\n" + first))
    assert count_nodes_and_edges(graph) == [(2, 1), (0, 0), (2, 1)]
    assert get_graph_column(graph, "y") == ["1", "2", "1"]
    assert f"m.sdf, line {len(first.splitlines()) + 1}: the molecule cannot" in graph.notes[-1]
    assert capfd.readouterr() == ("", "")
    with pytest.raises(InputError, match="no SDF record"):
        read_graphs(write_file("m.sdf", "smiles,y\nCC,1\n"))


@pytest.mark.parametrize(
    "isomers",
    [
        ["OC(=O)/C=C/C(=O)O", r"OC(=O)/C=C\C(=O)O", "OC(=O)C=CC(=O)O"],
        ["C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O", "CC(N)C(=O)O"],
        ["C[C@H]1CC[C@H](O)CC1", "C[C@H]1CC[C@@H](O)CC1"],
    ],
)
def test_stereo_features_distinguish_isomers_in_any_atom_order(isomers):
    def sort_features(smiles):
        graph = read_graphs([smiles])
        matrices = graph.features, graph.edge_rows.table.features
        return tuple(tuple(sorted(map(tuple, matrix.tolist()))) for matrix in matrices)

    assert len(set(map(sort_features, isomers))) == len(isomers)
    for smiles in isomers:
        spellings = Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 8, randomSeed=1)
        assert set(map(sort_features, spellings)) == {sort_features(smiles)}
