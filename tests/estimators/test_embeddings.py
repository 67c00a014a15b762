from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import gcnkit
from gcnkit import GcnkitWarning, Graph, InputError, NodeEmbedder, read_graph

GROUPS = np.arange(200) // 50
ADJACENCY = nx.to_scipy_sparse_array(nx.planted_partition_graph(4, 50, 0.2, 0.005, seed=0))
GRAPH = Graph.from_scipy(ADJACENCY)
OTHER_IDS = [f"x{i}" for i in range(200)]
_WORD_PROBABILITIES = np.where(np.arange(80) // 20 == GROUPS[:, None], 0.4, 0.02)
WORDS = sp.csr_array(np.random.default_rng(0).random((200, 80)) < _WORD_PROBABILITIES)


def to_matrix(table):
    return table.drop("id").to_numpy()


def compute_accuracy(table, train_rows=slice(0, None, 5), test_rows=slice(None)):
    x = to_matrix(table)
    classifier = LogisticRegression().fit(x[train_rows], GROUPS[train_rows])
    return classifier.score(x[test_rows], GROUPS[test_rows])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "options", [{}, {"method": "deepwalk"}, {"method": "node2vec", "p": 2, "q": 0.5}]
)
def test_vectors_separate_communities_reproducibly(options, device, tmp_path):
    model = NodeEmbedder(dim=8, epochs=30, device=device, **options)
    table = model.fit_transform(GRAPH)
    assert table.columns == ["id", *(f"e{i}" for i in range(8))]
    assert table["id"].equals(GRAPH.output_ids)
    assert compute_accuracy(table) > 0.95
    np.testing.assert_allclose(np.linalg.norm(to_matrix(table), axis=1), 1, atol=1e-5)
    model.save(tmp_path / "model.safetensors")
    loaded = gcnkit.load(tmp_path / "model.safetensors").set_params(device=device)
    assert loaded.transform(GRAPH).equals(table)
    assert clone(model).fit_transform(GRAPH).equals(table)
    assert not clone(model).set_params(seed=1).fit_transform(GRAPH).equals(table)


def test_skip_gram_is_reproducible_on_two_threads():
    torch.set_num_threads(2)
    model = NodeEmbedder(method="deepwalk", epochs=2)
    assert model.fit_transform(GRAPH).equals(model.fit_transform(GRAPH))


@pytest.mark.parametrize("method", ["gcn", "deepwalk"])
def test_edge_weights_alone_determine_communities(method):
    graph = Graph.from_scipy(np.where(GROUPS[:, None] == GROUPS, 50, 1) * (1 - np.eye(200)))
    table = NodeEmbedder(method=method, dim=8, epochs=30).fit_transform(graph)
    assert compute_accuracy(table) > 0.95


@pytest.mark.parametrize("features", [None, WORDS, WORDS[:, ::10].toarray()])
def test_new_nodes_are_embedded_near_their_community(features):
    rows = np.flatnonzero(np.arange(200) % 10)
    subgraph_features = None if features is None else features[rows]
    subgraph = Graph.from_scipy(ADJACENCY[rows][:, rows], subgraph_features, ids=rows)
    model = NodeEmbedder(dim=8, epochs=30).fit(subgraph)
    table = model.transform(Graph.from_scipy(ADJACENCY, features))
    assert compute_accuracy(table, rows, slice(0, None, 10)) >= 0.9


def test_model_with_many_features_ignores_ids():
    adjacency = nx.to_scipy_sparse_array(nx.gnm_random_graph(200, 20, 0))
    model = NodeEmbedder(dim=16, epochs=30)
    table = model.fit_transform(Graph.from_scipy(adjacency, WORDS))
    assert compute_accuracy(table) > 0.8
    renamed = model.transform(Graph.from_scipy(adjacency, WORDS, ids=OTHER_IDS))
    assert renamed.drop("id").equals(table.drop("id"))


@pytest.mark.parametrize(
    ("method", "message"),
    [("gcn", "shares too few"), ("deepwalk", "200 other nodes, such as 'x0'")],
)
def test_featureless_model_rejects_unrelated_graph(method, message):
    model = NodeEmbedder(method=method, epochs=1).fit(GRAPH)
    with pytest.raises(InputError, match=message):
        model.transform(Graph.from_scipy(ADJACENCY, ids=OTHER_IDS))


def test_model_with_few_features_needs_spectral_false_for_unrelated_graph():
    features = np.eye(4, dtype=np.float32)[GROUPS]
    graph, unrelated = (Graph.from_scipy(ADJACENCY, features, ids=x) for x in (None, OTHER_IDS))
    with pytest.raises(InputError, match="`spectral=False`"):
        NodeEmbedder(epochs=5).fit(graph).transform(unrelated)
    model = NodeEmbedder(epochs=5, spectral=False)
    assert compute_accuracy(model.fit(graph).transform(unrelated)) > 0.9
    with pytest.raises(InputError, match="needs node features"):
        model.fit(GRAPH)


def test_unreachable_featureless_nodes_get_zero_vectors():
    grown = Graph.from_scipy(sp.block_diag([ADJACENCY, np.ones((3, 3))]))
    with pytest.warns(GcnkitWarning, match="zero vectors for 3 new nodes"):
        vectors = to_matrix(NodeEmbedder(epochs=1).fit(GRAPH).transform(grown))
    assert vectors.any(1).tolist() == [True] * 200 + [False] * 3


@pytest.mark.parametrize("method", ["gcn", "deepwalk"])
def test_two_id_spaces_keep_their_own_ids(method, tmp_path):
    graph = read_graph({"userId": [1, 1, 2, 2, 3], "movieId": [1, 2, 2, 3, 1]})
    table = NodeEmbedder(method=method, dim=2, epochs=1).fit_transform(graph)
    expected = {(space, str(i)) for space in ("userId", "movieId") for i in (1, 2, 3)}
    assert table.columns == ["id", "type", "e0", "e1"]
    assert set(table.select("type", pl.col("id").cast(str)).rows()) == expected
    gcnkit.write_word2vec(table, tmp_path / "vectors.txt")
    header, *lines = (tmp_path / "vectors.txt").read_text().splitlines()
    assert header == "6 2"
    assert {tuple(line.split()[0].split(":")) for line in lines} == expected


@pytest.mark.parametrize("method", ["gcn", "deepwalk"])
def test_model_file_has_no_id_in_clear(method, tmp_path):
    graph = Graph.from_scipy(ADJACENCY, ids=[f"user{i}@example.com" for i in range(200)])
    NodeEmbedder(method=method, epochs=1).fit(graph).save(tmp_path / "model")
    assert b"@example" not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("name", ["label", "Class", "class_label", "Target", "y", "Split"])
def test_label_column_is_excluded_unless_kept(name):
    graph = GRAPH.replace(nodes=pl.DataFrame({name: GROUPS.astype(str)}))
    model, expected = NodeEmbedder(epochs=1).fit(graph), NodeEmbedder(epochs=1).fit_transform(GRAPH)
    assert f"named like a label or a split: {name!r}" in model.notes_[0]
    assert model.transform(graph).equals(expected)
    assert not NodeEmbedder(epochs=1, keep=(name,)).fit_transform(graph).equals(expected)


def test_skip_gram_gives_isolated_node_zero_vector():
    graph = Graph.from_scipy(np.diag([1, 1, 0], 1), directed=True)
    vectors = to_matrix(NodeEmbedder(method="deepwalk").fit_transform(graph))
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1, 1, 1, 0], atol=1e-5)


def test_fit_rejects_graph_without_edges():
    with pytest.raises(InputError, match="no edge"):
        NodeEmbedder().fit(Graph.from_scipy(np.eye(4)))


@pytest.mark.parametrize("method", ["gcn", "deepwalk"])
def test_interrupted_fit_keeps_model(method):
    def interrupt_training(progress):
        if progress.epoch == 2:
            raise KeyboardInterrupt

    model = NodeEmbedder(method=method)
    with pytest.raises(KeyboardInterrupt):
        model.fit(GRAPH, progress=interrupt_training)
    assert (model.metrics_["epochs"], model.metrics_["interrupted"]) == (2, True)
    assert model.transform(GRAPH).shape == (200, 65)


@pytest.mark.parametrize("method", ["gcn", "deepwalk"])
def test_format_1_model_keeps_vectors(method):
    directory = Path(__file__).with_name("saved")
    actual = gcnkit.load(directory / f"{method}.safetensors").transform(gcnkit.datasets.karate())
    expected = pl.read_csv(directory / f"{method}.csv")
    np.testing.assert_allclose(to_matrix(actual), to_matrix(expected), atol=1e-3)
