"""Features derived from a graph, and their fitted state."""

from dataclasses import replace

import networkx as nx
import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
import torch

import gcnkit
from gcnkit import Graph, InputError
from gcnkit.transforms import feature_scaling, spectral
from gcnkit.transforms.degree_features import compute_degree_features
from gcnkit.transforms.encoding import check_edges
from gcnkit.transforms.input_state import InputConfig
from gcnkit.transforms.inputs import GraphInputs, TrainingInputs
from gcnkit.transforms.node_matching import IdIndex

CPU = torch.device("cpu")
DEGREES = InputConfig(degrees=True)


def get_adjacency(network):
    return Graph.from_networkx(network).undirected_adjacency


def build_random_graph(node_count, mean_degree, prefix, seed=0):
    network = nx.gnm_random_graph(node_count, node_count * mean_degree // 2, seed=seed)
    return nx.relabel_nodes(network, lambda node: f"{prefix}{node}")


def transfer_degree_features(training_network, network):
    """Return the degree features of both graphs under the state of the first."""
    training = TrainingInputs(Graph.from_networkx(training_network), None, CPU)
    inputs = GraphInputs(Graph.from_networkx(network), None, CPU, training.export_state([DEGREES]))
    return training.degree_features, inputs.degree_features


def test_degree_features_match_networkx():
    network = nx.powerlaw_cluster_graph(200, 3, 0.5, seed=0)
    features = compute_degree_features(get_adjacency(network), None)
    triangles, clustering, ranks = (
        np.array(list(measure(network).values()))
        for measure in (nx.triangles, nx.clustering, nx.pagerank)
    )
    assert np.expm1(features[:, 0]) == pytest.approx([d for _, d in network.degree], rel=1e-5)
    assert np.exp(features[:, 5]) == pytest.approx(200 * ranks, rel=0.01)
    assert np.expm1(features[:, 6]) == pytest.approx(triangles, rel=1e-5)
    assert features[:, 7] == pytest.approx(3 * clustering, rel=1e-5)


@pytest.mark.parametrize("network", [nx.empty_graph(3), nx.star_graph(5), nx.path_graph(2)])
def test_derived_features_are_finite_on_degenerate_graphs(network):
    inputs = TrainingInputs(Graph.from_networkx(network), None, CPU)
    assert np.isfinite(inputs.degree_features).all()
    assert np.isfinite(inputs.spectral_features).all()


@pytest.mark.parametrize("mean_degree", [3, 40])
def test_degree_features_stay_in_training_range_at_other_density(mean_degree):
    networks = build_random_graph(300, 8, "a"), build_random_graph(300, mean_degree, "b")
    training, shifted = transfer_degree_features(*networks)
    assert np.abs(shifted.mean(0)).max() < 0.3
    assert (shifted >= training.min(0)).all()
    assert (shifted <= training.max(0)).all()


def test_degree_features_of_new_component_are_standardized_separately():
    network = build_random_graph(300, 8, "a")
    grown = nx.union(network, build_random_graph(200, 30, "b"))
    training, features = transfer_degree_features(network, grown)
    assert features[:300] == pytest.approx(training, abs=1e-4)
    assert np.abs(features[300:].mean(0)).max() < 0.3


def test_degree_features_stay_absolute_within_densities_of_training_components():
    components = [build_random_graph(100, degree, f"{degree}-") for degree in (4, 12, 30)]
    training, features = transfer_degree_features(nx.union_all(components), components[1])
    assert features == pytest.approx(training[100:200], abs=1e-4)


def test_spectral_embedding_separates_communities_and_identifies_graph():
    adjacency = get_adjacency(nx.planted_partition_graph(8, 100, 0.1, 0.002, seed=0))
    other = get_adjacency(nx.gnm_random_graph(800, 4500, seed=1))
    embedding = spectral.compute_spectral_embedding(adjacency, 0, dimensions=8).astype(np.float32)
    nearest = (embedding @ embedding.T - 2 * np.eye(800)).argmax(1)
    assert np.mean(nearest // 100 == np.arange(800) // 100) > 0.98
    assert spectral.compute_coherence(adjacency, embedding) > 0.5
    assert abs(spectral.compute_coherence(other, embedding)) < 0.05


def test_quantile_bins_encode_only_continuous_columns():
    matrix = np.stack([np.arange(1201) % 2, np.arange(1201)], axis=1).astype(np.float32)
    bins = feature_scaling.fit_quantile_bins(matrix)
    assert bins.columns.tolist() == [1] * 12
    encoded = feature_scaling.encode_piecewise_linear(matrix, bins)
    assert encoded[250].tolist() == [0.5, 0.5, 0] + [-0.5] * 9


@pytest.mark.parametrize(
    "name",
    ["is_sparse", "norm_scale", "feature_bins", "degree_scale", "degree_bins", "embedding"],
)
def test_missing_state_is_an_error(name):
    graph = Graph.from_networkx(build_random_graph(60, 4, "a"))
    features = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    config = InputConfig(degrees=True, spectral=True, bins=True, degree_bins=True)
    state = TrainingInputs(graph, features, CPU).export_state([config])
    stores = GraphInputs(graph, features, CPU, state).get_features(config)
    origins = GraphInputs(graph, features, CPU, state).get_column_origins(config)
    assert [store.width for store in stores] == list(map(len, origins))
    with pytest.raises(InputError, match=f"no fitted state '{name}'"):
        GraphInputs(graph, features, CPU, replace(state, **{name: None})).get_features(config)


def test_exported_state_omits_ids_that_no_config_needs():
    inputs = TrainingInputs(Graph.from_networkx(nx.path_graph(9)), np.eye(9, dtype="f4"), CPU)
    inputs.get_features(InputConfig(spectral=True))
    state = inputs.export_state([InputConfig()])
    assert state.id_index is state.edge_fingerprint is state.embedding is None


def test_id_index_finds_rows_by_hash():
    ids = pl.Series(["ab", "c", "é", ""])
    index = IdIndex.from_ids(ids)
    assert index.find_rows(ids).tolist() == [0, 1, 2, 3]
    assert index.find_rows(pl.Series(["a", "bc", "é", ""])).tolist() == [-1, -1, 2, 3]
    assert not np.isin(IdIndex.from_ids(ids[:3]).hashes, index.hashes).any()


def test_check_edges_rejects_graph_without_training_weights():
    adjacency = sp.eye_array(4, k=1, format="csr")
    state = TrainingInputs(Graph.from_scipy(2 * adjacency), None, CPU).state
    with pytest.raises(InputError, match="fitted with edge weights"):
        check_edges(state, Graph.from_scipy(adjacency))
    edges = pl.DataFrame({"source": ["a"], "target": ["b"], "weight": [1]})
    check_edges(state, gcnkit.read_graph(edges))
