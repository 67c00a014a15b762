"""The pair and walk operators of every backend, against their definitions and the CPU's results."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch

from gcnkit.backends import get_backend, pair_operators
from gcnkit.backends.pair_operators import SortedGraph, TopK
from gcnkit.kernels.pairs import HUB_DEGREE

CPU = get_backend(torch.device("cpu"))


def build_graph(network):
    return SortedGraph(nx.to_scipy_sparse_array(network, range(len(network)), dtype=np.float32))


def to_device(array, backend, dtype=torch.int32):
    return torch.tensor(np.asarray(array), dtype=dtype, device=backend.device)


def test_pair_products_and_gradient_match_formula(backend):
    rng = np.random.default_rng(0)
    x, pairs = rng.normal(size=(20, 7)), rng.integers(20, size=(2, 90))
    actual_x = to_device(x, backend, torch.float32).requires_grad_()
    expected_x = torch.tensor(x, requires_grad=True)
    actual = backend.compute_pair_products(actual_x, to_device(pairs, backend))
    expected = (expected_x @ expected_x.T)[*pairs]
    actual.sin().sum().backward()
    expected.sin().sum().backward()
    np.testing.assert_allclose(actual.numpy(force=True), expected.detach(), atol=1e-5)
    np.testing.assert_allclose(actual_x.grad.cpu(), expected_x.grad, atol=1e-4)


@pytest.mark.parametrize("seed", [1, 2**61 + 5])
def test_negatives_are_non_edges_and_match_cpu(backend, seed):
    graph, nodes = build_graph(nx.gnm_random_graph(30, 200, 0)), np.arange(30)
    actual, expected = (
        each.sample_negatives(graph, *[to_device(nodes, each)] * 2, 100, 470 / 900, seed).cpu()
        for each in (backend, CPU)
    )
    assert actual.equal(expected)
    assert not (graph.matrix.toarray() + np.eye(30))[*actual.numpy()].any()


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.5, 2), (2**-10, 2**6)])
def test_walks_match_cpu(backend, is_weighted, p, q):
    matrix = sp.random_array((30, 30), density=0.2, rng=0, dtype=np.float32).toarray()
    matrix[3] = 0
    graph = SortedGraph(sp.csr_array(matrix if is_weighted else np.sign(matrix)))
    actual, expected = (
        each.sample_walks(graph, to_device(np.arange(30), each), 4, p, q, 2**40).cpu()
        for each in (backend, CPU)
    )
    assert actual.equal(expected)
    assert actual[3].tolist() == [3, -1, -1, -1]


@pytest.mark.parametrize("window", [1, 3, 6])
def test_window_sums_match_cooccurrence_product(backend, window):
    rng = np.random.default_rng(0)
    walks = rng.integers(9, size=(20, 7))
    walks[::3, 4:] = -1
    x, counts = rng.standard_normal((9, 5), np.float32), np.zeros((9, 9))
    for walk in walks:
        for i, j in np.ndindex(7, 7):
            counts[walk[i], walk[j]] += 0 < abs(i - j) <= window and min(walk[i], walk[j]) >= 0
    rows = to_device(x, backend, torch.float32)
    out = torch.zeros_like(rows)
    backend.add_window_sums(to_device(walks, backend), window, rows, out)
    np.testing.assert_allclose(out.cpu(), counts @ x, atol=1e-4)


@pytest.mark.parametrize("min_dense_entries", [np.inf, 0], ids=["sparse", "dense"])
def test_path_counts_match_networkx(backend, min_dense_entries, monkeypatch):
    monkeypatch.setattr(pair_operators, "_MIN_DENSE_ENTRIES", min_dense_entries)
    network = nx.gnm_random_graph(14, 30, 0)
    pairs = np.random.default_rng(0).permutation(list(nx.non_edges(network)))[:24].tolist()

    def sum_three_hop_paths(source, target):
        paths = [path for path in nx.all_simple_paths(network, source, target, 3) if len(path) == 4]
        return sum((network.degree[a] * network.degree[b]) ** -0.5 for _, a, b, _ in paths)

    expected = [
        [len(nx.common_neighbors(network, *pair)) for pair in pairs],
        [score for *_, score in nx.adamic_adar_index(network, pairs)],
        [score for *_, score in nx.resource_allocation_index(network, pairs)],
        [sum_three_hop_paths(*pair) for pair in pairs],
    ]
    actual = backend.count_paths(build_graph(network), to_device(np.transpose(pairs), backend))
    np.testing.assert_allclose(actual.cpu().T, expected, atol=1e-5)


def test_path_counts_skip_hub_as_inner_node(backend):
    network = nx.star_graph(HUB_DEGREE + 1)
    nx.add_path(network, [1, HUB_DEGREE + 2, HUB_DEGREE + 3])
    pairs = [[1, 2, HUB_DEGREE + 3], [2, HUB_DEGREE + 2, 1]]
    counts = backend.count_paths(build_graph(network), to_device(pairs, backend)).cpu()
    expected = [[1, 1 / (HUB_DEGREE + 1), 0], [0, 0, 0], [1, 0.5, 0]]
    np.testing.assert_allclose(counts[:, [0, 2, 3]], expected, atol=1e-6)


def test_path_counts_allow_hub_as_endpoint():
    network = nx.star_graph(HUB_DEGREE + 1)
    nx.add_path(network, [1, HUB_DEGREE + 2, HUB_DEGREE + 3])
    pairs = to_device([[HUB_DEGREE + 3, 0], [0, HUB_DEGREE + 3]], CPU)
    np.testing.assert_allclose(CPU.count_paths(build_graph(network), pairs)[:, 3], 0.5, atol=1e-6)


def test_path_counts_are_unchanged_by_swapping_shared_targets(monkeypatch):
    graph = build_graph(nx.barabasi_albert_graph(400, 2, 0))
    pairs = to_device([np.arange(5, 400).repeat(5), np.tile(np.arange(5), 395)], CPU)
    expected = CPU.count_paths(graph, pairs)
    monkeypatch.setattr(pair_operators, "_MAX_CACHED_NODES", 0)
    np.testing.assert_allclose(CPU.count_paths(graph, pairs), expected, atol=1e-5)


@pytest.mark.parametrize("k", [3, 40])
def test_top_k_merges_key_chunks_and_excludes_edges(backend, k):
    graph, rng = build_graph(nx.gnm_random_graph(40, 200, 0)), np.random.default_rng(0)
    x = rng.standard_normal((40, 6), np.float32)
    sources, targets = (rng.permutation(40)[:count].astype(np.int32) for count in (15, 30))
    top = TopK.allocate(len(sources), k)
    for chunk in np.array_split(targets, 2):
        queries, keys = (to_device(x[rows], backend, torch.float32) for rows in (sources, chunk))
        backend.select_top_k(queries, keys, sources, chunk, graph, top)
    for source, nodes in zip(sources, top.nodes, strict=True):
        allowed = [node for node in targets if node != source and not graph.matrix[source, node]]
        expected = sorted(allowed, key=lambda node: -x[source] @ x[node])[:k]
        assert sorted(nodes[nodes >= 0]) == sorted(expected)


@pytest.mark.gpu
def test_traversals_match_cpu_on_power_law_graph():
    cuda, rng = get_backend(torch.device("cuda")), np.random.default_rng(0)
    weights = np.arange(1, 50_001) ** -0.8
    edges = rng.choice(50_000, (2, 400_000), p=weights / weights.sum())
    matrix = sp.csr_array((np.ones(400_000, np.float32), edges), (50_000, 50_000))
    sources = rng.integers(2000, size=100_000)
    graph, pairs = SortedGraph(matrix + matrix.T), [sources, edges[1, :100_000]]
    graph.matrix.sort_indices()

    def run_operators(backend):
        nodes = to_device(np.arange(50_000), backend)
        return [
            backend.count_paths(graph, to_device(pairs, backend)).cpu(),
            backend.sample_negatives(graph, nodes, nodes, 100_000, 0.99, 7).cpu(),
            backend.sample_walks(graph, nodes, 20, 0.25, 4, 7).cpu(),
        ]

    actual = run_operators(cuda)
    torch.testing.assert_close(actual, run_operators(CPU), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(actual, run_operators(cuda), rtol=0, atol=0)
