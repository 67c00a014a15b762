"""Which recipes a dataset leads to, and what they are estimated to need."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from node_graphs import build_dataset

from gcnkit import Graph
from gcnkit.preprocessing.examples import Examples
from gcnkit.tasks.nodes.candidates import compute_homophily, list_candidates
from gcnkit.tasks.nodes.costs import NodeCosts
from gcnkit.tasks.nodes.recipes import FEATURES


def test_homophily_equals_label_assortativity():
    network = nx.planted_partition_graph(3, 40, 0.2, 0.05, seed=0)
    train = Examples(np.arange(120), np.arange(120) // 40)
    dataset = build_dataset(Graph.from_networkx(network), None, train)
    expected = nx.attribute_assortativity_coefficient(network, "block")
    assert compute_homophily(dataset, train) == pytest.approx(expected, 1e-4)


def test_first_candidate_depends_on_features_and_labels():
    graph = Graph.from_networkx(nx.planted_partition_graph(2, 400, 0.03, 0.002, seed=0))
    words = sp.random_array((800, 200), density=0.05, rng=0, dtype="f4", format="csr")
    table = np.random.default_rng(0).normal(size=(800, 5)).astype(np.float32)
    blocks, unrelated = np.arange(800) // 400, np.arange(800) // 2 % 2

    def get_first_name(features, step, y):
        train = Examples.from_rows(np.arange(0, 800, step), y)
        return list_candidates(build_dataset(graph, features, train, 2), train, False)[0].name

    assert get_first_name(words, 40, blocks) == "diffusion"
    assert get_first_name(words, 2, blocks) == "labels"
    assert get_first_name(None, 2, blocks) == "spectral"
    assert get_first_name(table, 2, unrelated) == "deep"


def test_memory_estimate_counts_binned_columns():
    features = np.random.default_rng(0).normal(size=(500, 20)).astype(np.float32)
    dataset = build_dataset(Graph.from_networkx(nx.path_graph(500)), features, None, 2)
    recipes = FEATURES, replace(FEATURES, bins=False)
    binned, unbinned = map(NodeCosts(dataset).estimate_memory, recipes)
    bin_bytes = dataset.inputs.get_features(FEATURES)[1].matrix.nbytes
    assert binned - unbinned >= bin_bytes > features.nbytes
