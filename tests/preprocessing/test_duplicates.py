import networkx as nx
import numpy as np
import polars as pl
import pytest

from gcnkit import read_graphs
from gcnkit.preprocessing.collection_encoder import CollectionEncoder
from gcnkit.preprocessing.duplicates import group_duplicate_documents, group_duplicate_graphs
from gcnkit.preprocessing.text import Tokens


def group_texts(texts):
    return group_duplicate_documents(Tokens.from_texts(pl.Series(texts, dtype=pl.String))).tolist()


def group_graphs(graphs):
    collection = read_graphs(graphs)
    encoder = CollectionEncoder.fit(collection, [], (), False)[0]
    features, edges = encoder.transform(collection), encoder.encode_incident_edges(collection)
    return group_duplicate_graphs(collection, features.nodes, *edges, features.graphs).tolist()


def permute_nodes(graph, seed=0):
    order = np.random.default_rng(seed).permutation(len(graph)).tolist()
    permuted = type(graph)()
    permuted.add_nodes_from((f"n{node}", graph.nodes[node]) for node in order)
    permuted.add_edges_from((f"n{a}", f"n{b}", data) for a, b, data in graph.edges(data=True))
    return permuted


def test_documents_are_grouped_by_normalized_tokens():
    texts = ["Great phone!", "other", " great  PHONE", "phone, great", "", None, "Ｏther"]
    assert group_texts(texts) == [0, 1, 0, 0, 4, 5, 1]
    assert group_texts(["a", "b", "a"]) == [0, 1, 0]


def test_edited_copies_are_grouped():
    words = np.random.default_rng(0).integers(500, size=(100, 30))
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    copies = [f"Fwd: {text} ticket {row}" for row, text in enumerate(texts)]
    assert group_texts(texts + copies) == 2 * list(range(100))


def test_shared_template_is_not_one_group():
    template = "thank you for contacting our support team about the problem that you have with"
    assert group_texts([f"{template} item{row}" for row in range(100)]) == list(range(100))


@pytest.mark.parametrize("directed", [False, True])
def test_isomorphic_graphs_are_grouped(directed):
    generator = np.random.default_rng(0)
    graphs = [nx.gnm_random_graph(12, 20, seed, directed) for seed in range(20)]
    for graph in graphs:
        nx.set_node_attributes(graph, {node: generator.random() for node in graph}, "size")
        for name in ("weight", "length"):
            nx.set_edge_attributes(graph, {edge: generator.random() for edge in graph.edges}, name)
    assert group_graphs([*graphs, *map(permute_nodes, graphs)]) == 2 * list(range(20))


def test_directions_weights_and_features_distinguish_graphs():
    def make_star(center=0, weight=1, color="a", kind="x"):
        graph = nx.DiGraph()
        graph.add_nodes_from([(0, {"color": "b"}), (1, {"color": "a"}), (2, {"color": color})])
        graph.add_edge(0, 1, weight=1, kind="y")
        graph.add_edge(center, 2 - center, weight=weight, kind=kind)
        return graph

    variants = [{}, {"center": 2}, {"weight": 2}, {"color": "b"}, {"kind": "y"}, {}]
    assert group_graphs([make_star(**variant) for variant in variants]) == [0, 1, 2, 3, 4, 0]


def test_regular_graphs_are_distinguished():
    graphs = [nx.random_regular_graph(4, 16, seed) for seed in range(20)]
    graphs += [nx.cycle_graph(12), nx.disjoint_union(nx.cycle_graph(6), nx.cycle_graph(6))]
    assert group_graphs([*graphs, permute_nodes(graphs[3])]) == [*range(22), 3]
