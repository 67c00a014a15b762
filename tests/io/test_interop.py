import sys

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

from gcnkit import Graph, InputError, read_graph

EDGE = torch.tensor([[0], [1]])


@pytest.fixture(params=[False, True], ids=["undirected", "directed"])
def graph(request):
    nodes = {"label": ["x", None, "a"], "split": ["train", None, "test"]}
    adjacency = [[0, 2, 0], [0, 1, 0], [0.5, 0, 0]]
    return Graph.from_scipy(adjacency, np.eye(3, 2), nodes, ["007", "7", "NA"], request.param)


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda graph: Graph.from_networkx(graph.to_networkx()),
        lambda graph: Graph.from_pyg(graph.to_pyg()),
        lambda graph: read_graph(graph.to_pyg()),
        lambda graph: read_graph(graph, weight="weight"),
    ],
)
def test_conversions_round_trip(graph, round_trip):
    actual = round_trip(graph)
    assert actual.ids.equals(graph.ids)
    assert actual.nodes.equals(graph.nodes)
    assert actual.directed == graph.directed
    np.testing.assert_array_equal(actual.adjacency.toarray(), graph.adjacency.toarray())
    np.testing.assert_array_equal(actual.features, graph.features)


def test_from_networkx_matches_networkx():
    club = nx.karate_club_graph()
    graph = Graph.from_networkx(club)
    np.testing.assert_array_equal(graph.adjacency.toarray(), nx.to_numpy_array(club))
    assert graph.nodes["club"].to_list() == [name for _, name in club.nodes(data="club")]
    assert Graph.from_networkx(club, ignore="weight").adjacency.max() == 1
    assert Graph.from_networkx(nx.empty_graph(3)).num_nodes == 3
    assert Graph.from_networkx(nx.grid_2d_graph(1, 2)).ids.to_list() == ["(0, 0)", "(0, 1)"]
    with pytest.raises(InputError, match="both written '1'"):
        Graph.from_networkx(nx.Graph([(1, "1")]))


def test_undirected_graph_read_as_directed_is_symmetric():
    for source in (nx.path_graph(2), Graph.from_scipy([[0, 1], [1, 0]])):
        assert read_graph(source, directed=True).adjacency.toarray().tolist() == [[0, 1], [1, 0]]


def test_to_pyg_fields(graph):
    data = graph.to_pyg()
    assert data.validate()
    dense = torch.sparse_coo_tensor(data.edge_index, data.edge_weight, (3, 3)).to_dense()
    np.testing.assert_array_equal(dense, graph.adjacency.toarray())
    assert (data.y.tolist(), data.classes) == ([1, -1, 0], ["a", "x"])
    assert data.test_mask.tolist() == [False, False, True]


def test_to_pyg_reports_missing_package(graph, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_geometric.data", None)
    with pytest.raises(ImportError, match="pip install torch-geometric"):
        graph.to_pyg()


def test_from_pyg_fields():
    x = torch.eye(3).requires_grad_()
    y = torch.tensor([[1, 0, 1], [0, 0, 0], [0, 1, 0]])
    masks = torch.tensor([[True, False], [False, True], [False, False]])
    graph = Graph.from_pyg(Data(x, EDGE, y=y, val_mask=masks))
    assert graph.adjacency.toarray().tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert graph.nodes.rows() == [("0|2", "val"), (None, None), ("1", None)]
    assert Graph.from_pyg(Data(torch.eye(3).to_sparse(), EDGE)).features.nnz == 3
    assert Graph.from_pyg(Data(edge_index=EDGE, y=torch.arange(4))).num_nodes == 4


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (HeteroData(), "to_homogeneous"),
        (Data(torch.eye(1), EDGE), "the node 1"),
        (Data(edge_index=EDGE.float()), "integers"),
        (Data(edge_index=EDGE, edge_weight=-torch.ones(1)), "negative"),
        (Data(edge_index=EDGE, train_mask=torch.ones(2), test_mask=torch.ones(2)), "in both"),
    ],
)
def test_from_pyg_rejects_invalid_data(data, message):
    with pytest.raises(InputError, match=message):
        Graph.from_pyg(data)


@pytest.mark.parametrize(
    "error", [AttributeError("no attribute 'script'"), TypeError("type_params")]
)
def test_to_pyg_reports_incompatible_versions(graph, monkeypatch, error):
    def import_or_fail(name):
        if name.startswith("torch_geometric"):
            raise error
        return sys.modules[name]

    monkeypatch.setattr("gcnkit.io.graph.import_module", import_or_fail)
    with pytest.raises(ImportError, match=f"cannot be imported with torch .*{error}.*2.15"):
        graph.to_pyg()
