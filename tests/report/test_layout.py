import tracemalloc

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from gcnkit.kernels.forces import add_attraction, compute_repulsion
from gcnkit.report.layout import compute_embedding_layout, compute_graph_layout, extract_subgraph
from gcnkit.sampling.report_rows import MAX_DRAWN_ROWS, select_report_rows


def sample_subgraph(adjacency):
    return extract_subgraph(adjacency, select_report_rows(adjacency.shape[0], adjacency).drawn)


def compute_neighbor_purity(positions, groups):
    """Return the fraction of each point's five nearest points that are in its group."""
    return np.mean(groups[KDTree(positions).query(positions, 6)[1][:, 1:]] == groups[:, None])


def test_forces_match_formulas():
    points = np.random.default_rng(0).normal(size=(2, 37)).astype(np.float32)
    offsets, out = points[:, :, None] - points[:, None], np.empty_like(points)
    similarity = 1 / (1 + np.square(offsets).sum(0))
    compute_repulsion(*points, *points, out)
    np.testing.assert_allclose(out, (offsets * similarity**2).sum(2), atol=1e-5)
    out[:] = 0
    add_attraction(*points, np.array([[3], [5]], np.int32), np.array([2], np.float32), 0.1, out)
    force = 2 * (0.1 + similarity[3, 5]) * offsets[:, 5, 3]
    np.testing.assert_allclose(out[:, [3, 5]].T, [force, -force], rtol=1e-5)


def test_graph_layout_separates_communities_deterministically(make_graph):
    edges = sample_subgraph(make_graph(900, 6).adjacency).edges
    positions = compute_graph_layout(edges, 900)
    assert compute_neighbor_purity(positions, np.arange(900) % 6) > 0.8
    np.testing.assert_array_equal(positions, compute_graph_layout(edges, 900))


def test_graph_layout_preserves_grid_distances():
    grid = nx.grid_2d_graph(12, 12)
    positions = compute_graph_layout(sample_subgraph(nx.to_scipy_sparse_array(grid)).edges, 144)
    assert np.corrcoef(pdist(positions), pdist(list(grid)))[0, 1] > 0.95


@pytest.mark.parametrize("width", [20, 400])
def test_embedding_layout_separates_twenty_clusters(width):
    groups = np.arange(800) % 20
    embeddings = np.random.default_rng(0).normal(0, 0.3 / np.sqrt(width), (800, width))
    embeddings[np.arange(800), groups] += 1
    assert compute_neighbor_purity(compute_embedding_layout(embeddings), groups) > 0.9


@given(st.integers(1, 30), st.floats(0, 1), st.integers(1, 3))
def test_small_inputs_get_finite_positions(size, density, width):
    adjacency = sp.random_array((size, size), density=density, format="csr", rng=0)
    positions = compute_graph_layout(sample_subgraph(adjacency).edges, size)
    assert len(np.unique(positions, axis=0)) == size
    assert np.isfinite([positions, compute_embedding_layout(np.ones((size, width)))]).all()


def test_sample_is_a_connected_induced_subgraph(make_graph):
    adjacency = make_graph(30_000, 10).adjacency
    rows, edges, edge_count = sample_subgraph(adjacency)
    assert len(set(rows)) == len(rows) <= MAX_DRAWN_ROWS
    expected = sp.triu(adjacency[rows][:, rows], 1).tocoo()
    assert set(zip(*expected.coords, strict=True)) == set(zip(*edges, strict=True))
    assert edge_count == expected.nnz > 0.9 * len(rows)


def test_sample_of_edgeless_graph_has_full_size():
    subgraph = sample_subgraph(sp.csr_array((5000, 5000)))
    assert (len(set(subgraph.rows)), subgraph.edge_count) == (2500, 0)


def test_sampling_does_not_copy_mapped_graph(tmp_path):
    size, degree = 100_000, 100
    indices = np.arange(size, dtype=np.int32)[:, None] + np.arange(degree, dtype=np.int32)
    np.save(tmp_path / "indices.npy", indices.ravel() % size)
    mapped = np.load(tmp_path / "indices.npy", mmap_mode="r")
    indptr = np.arange(size + 1, dtype=np.int32) * degree
    adjacency = sp.csr_array((np.broadcast_to(np.float32(1), len(mapped)), mapped, indptr))
    tracemalloc.start()
    try:
        subgraph = sample_subgraph(adjacency)
        assert tracemalloc.get_traced_memory()[1] < mapped.nbytes / 2
    finally:
        tracemalloc.stop()
    assert subgraph.edge_count > subgraph.edges.shape[1] == 12_000
