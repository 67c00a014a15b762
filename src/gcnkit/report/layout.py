"""Deterministic force-directed 2-D layouts of graphs and of embeddings."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
lazy from scipy.sparse.csgraph import connected_components, dijkstra

from gcnkit.kernels.forces import add_attraction, compute_repulsion

_MAX_DRAWN_EDGES = 12_000
_STEP_COUNT, _EXACT_STEP_COUNT = 300, 15
# Before the exact steps, repulsion is estimated from about this many points.
_REPULSION_SAMPLE_SIZE = 300
_PIVOT_COUNT = 24
_NEIGHBOR_COUNT = 10
_MAX_DIMENSIONS = 256


class Subgraph(NamedTuple):
    """An induced subgraph to draw.

    Attributes:
        rows: Its nodes, sorted.
        edges: ``[2, E]`` indices into ``rows``: each drawn edge once, without direction.
        edge_count: The number of edges among ``rows``, drawn or not.
    """

    rows: np.ndarray
    edges: np.ndarray
    edge_count: int


def extract_subgraph(adjacency: sp.csr_array, rows: np.ndarray) -> Subgraph:
    """Read only the ``rows`` of ``adjacency``. If edges are too many, those of hubs are dropped."""
    local_index = np.full(adjacency.shape[0], -1, np.int32)
    local_index[rows] = np.arange(len(rows))
    is_edge = np.zeros((len(rows), len(rows)), bool)
    for index, row in enumerate(rows):
        targets = local_index[adjacency.indices[adjacency.indptr[row] : adjacency.indptr[row + 1]]]
        targets = targets[targets >= 0]
        is_edge[np.minimum(index, targets), np.maximum(index, targets)] = True
    np.fill_diagonal(is_edge, False)
    edges = np.stack(np.divmod(np.flatnonzero(is_edge), max(len(rows), 1)))
    edge_count = edges.shape[1]
    if edge_count > _MAX_DRAWN_EDGES:
        min_degrees = np.bincount(edges.ravel())[edges].min(0)
        keys = np.random.default_rng(0).random(edge_count) * min_degrees
        edges = edges[:, np.sort(np.argpartition(keys, _MAX_DRAWN_EDGES)[:_MAX_DRAWN_EDGES])]
    return Subgraph(rows, edges, edge_count)


def compute_graph_layout(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return ``[node_count, 2]`` positions in which the ``[2, E]`` ``edges`` are short."""
    entries = np.ones(2 * edges.shape[1]), np.hstack([edges, edges[::-1]])
    adjacency = sp.csr_array(entries, (node_count, node_count))
    degrees = np.diff(adjacency.indptr)
    # Edges between hubs get a lower weight, or a dense core would collapse to a point.
    weights = 1.6 / np.sqrt(np.maximum(degrees[edges].min(0), 4))
    initial = _compute_initial_positions(adjacency)
    return _simulate_forces(initial, edges, weights, 0.02 + 0.3 / np.sqrt(node_count))


def compute_embedding_layout(embeddings: np.ndarray) -> np.ndarray:
    """Return ``[N, 2]`` positions: a layout of the nearest-neighbor graph of ``embeddings``."""
    centered = (embeddings - embeddings.mean(0)).astype(np.float32)
    if centered.shape[1] > _MAX_DIMENSIONS:  # A random projection nearly preserves distances.
        shape = centered.shape[1], _MAX_DIMENSIONS
        centered = centered @ np.random.default_rng(0).standard_normal(shape, np.float32)
    row_count = len(centered)
    neighbor_count = min(_NEIGHBOR_COUNT, max(row_count // 8, 1), row_count - 1)
    distances = np.square(centered).sum(1) - 2 * centered @ centered.T
    np.fill_diagonal(distances, np.inf)
    nearest = np.argpartition(distances, neighbor_count, axis=1)[:, :neighbor_count]
    edges = np.stack([np.arange(row_count).repeat(neighbor_count), nearest.ravel()])
    # Few points give little repulsion, so full attraction would make them coincide.
    weights = np.full(edges.shape[1], min(0.2 + row_count / 1000, 0.9))
    initial = centered @ compute_principal_axes(centered)
    return _simulate_forces(initial, edges, weights, 0.01 + 1 / row_count)


def compute_principal_axes(centered: np.ndarray) -> np.ndarray:
    """Return the first two principal axes of ``[N, D]`` centered rows, as ``[D, 2]``."""
    axes = np.linalg.eigh((centered.T @ centered).astype(np.float64))[1][:, :-3:-1]
    return np.pad(axes, [(0, 0), (0, 2 - axes.shape[1])])


def _compute_initial_positions(adjacency: sp.csr_array) -> np.ndarray:
    """Lay out each component by PCA of the hop distances to pivot nodes.

    The largest component is at the origin, and the others are on a ring around it.
    """
    rng = np.random.default_rng(0)
    component_count, components = connected_components(adjacency, directed=False)
    sizes = np.bincount(components)
    positions = np.zeros((len(components), 2))
    for component in np.flatnonzero(sizes >= _PIVOT_COUNT):
        rows = np.flatnonzero(components == component)
        pivots = rng.permutation(rows)[:_PIVOT_COUNT]
        hops = dijkstra(adjacency, unweighted=True, indices=pivots).T[rows]
        hops -= hops.mean(0)
        projected = hops @ compute_principal_axes(hops)
        positions[rows] = projected / (projected.std() or 1) * np.sqrt(len(rows) / sizes.max())
    angles = rng.permutation(component_count) * 2 * np.pi / component_count
    radii = 2.5 + rng.random(component_count)
    radii[sizes.argmax()] = 0
    return positions + (radii * [np.cos(angles), np.sin(angles)]).T[components]


def _simulate_forces(
    initial: np.ndarray, edges: np.ndarray, weights: np.ndarray, stiffness: float
) -> np.ndarray:
    """Move the points under t-SNE-like forces, plus a linear spring of ``stiffness`` per edge."""
    point_count, rng = len(initial), np.random.default_rng(0)
    radius = np.sqrt(point_count) / 3
    initial = (initial - initial.mean(0)) / (initial.std() or 1)
    initial += rng.normal(0, 0.02, initial.shape)
    points = np.ascontiguousarray(radius * initial.T, np.float32)
    edges, weights = np.ascontiguousarray(edges, np.int32), weights.astype(np.float32)
    mass = 1 + np.bincount(edges.ravel(), np.tile(weights, 2), point_count)
    force, velocity = np.empty_like(points), np.zeros_like(points)
    for step in range(_STEP_COUNT):
        is_exact = step >= _STEP_COUNT - _EXACT_STEP_COUNT
        stride = 1 if is_exact else max(point_count // _REPULSION_SAMPLE_SIZE, 1)
        x, y = points
        sample = slice(step % stride, None, stride)
        compute_repulsion(x, y, x[sample].copy(), y[sample].copy(), force)
        force *= stride
        # Stiffer springs in the first third contract each community before it expands.
        extra_stiffness = 0.3 * max(1 - 3 * step / _STEP_COUNT, 0)
        add_attraction(x, y, edges, weights, stiffness + extra_stiffness, force)
        force -= points * (0.03 / radius)
        velocity *= 0.8
        velocity += force / mass * (1.05 - step / _STEP_COUNT)
        points += velocity
    return points.T.astype(np.float64)
