"""Features that describe a node's structural role, and their standardization across graphs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from gcnkit.kernels.triangles import count_triangles
from gcnkit.modelfile import stored_as
from gcnkit.transforms.node_matching import NodeMatching, label_components

_DAMPING = 0.85
_PAGERANK_STEPS = 20
# A column that hardly varies, as on a grid, must not be amplified into a node identifier.
_MIN_SPREAD = 0.15
_MAX_MAGNITUDE = 6
# Fewer nodes give no reliable mean and standard deviation.
MIN_REFERENCE_NODES = 30
# The columns that describe the node itself: log degree, log triangles, clustering coefficient.
OWN_COLUMNS = [0, 6, 7]


@stored_as("degree_scale")
@dataclass(frozen=True, eq=False)
class DegreeScale:
    """The distribution of the degree features on the training graph.

    When a graph gets denser, all columns move together, by many standard deviations of the
    neighbor statistics, and a network reads the common offset as evidence for one class. The
    features are therefore standardized relative to the graph that they are computed on.

    Attributes:
        center, spread: The mean and the standard deviation of each column.
        lower, upper: The range of each standardized column.
        density_range: The least and the greatest mean log degree of the training graph and of its
            large components. A graph within it keeps ``center`` and ``spread``. None, in models of
            formats 1 and 2, re-estimates only ``center``, and only on the grown training graph.
    """

    center: np.ndarray
    spread: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    density_range: np.ndarray | None

    @classmethod
    def from_features(cls, features: np.ndarray, adjacency: sp.csr_array) -> Self:
        """Measure ``[N, F]`` raw ``features`` of the graph with the symmetric ``adjacency``."""
        center, spread = features.mean(0), features.std(0)
        extremes = _standardize(np.stack([features.min(0), features.max(0)]), center, spread)
        lower, upper = extremes.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        components = label_components(adjacency)
        sizes = np.bincount(components)
        means = (np.bincount(components, features[:, 0]) / sizes)[sizes >= MIN_REFERENCE_NODES]
        means = np.append(means, center[0])
        return cls(center, spread, lower, upper, np.array([means.min(), means.max()]))

    def standardize_features(self, features: np.ndarray, matching: NodeMatching) -> np.ndarray:
        """Return the raw ``features`` of a graph, standardized and clipped to the training range.

        On the grown training graph, the training nodes supply the statistics, except for large
        new components, which supply their own. Any other graph supplies its own.
        """
        center, spread = self.center, self.spread
        if matching.contains_training_graph:
            reference = features[matching.training_node_mask]
            center = reference.mean(0)
            spread = spread if self.density_range is None else reference.std(0)
        standardized = _standardize(features, center, spread)
        if self.density_range is not None:
            rows = _select_unrelated_rows(matching)
            reference, (low, high) = features[rows], self.density_range
            if len(reference) >= MIN_REFERENCE_NODES and not low <= reference[:, 0].mean() <= high:
                standardized[rows] = _standardize(reference, reference.mean(0), reference.std(0))
        return standardized.clip(self.lower, self.upper)


def compute_degree_features(undirected: sp.csr_array, directed: sp.csr_array | None) -> np.ndarray:
    """Return ``[N, 10]`` float32 features, or ``[N, 11]`` with a ``directed`` adjacency.

    The columns are the log degree; the mean, standard deviation, minimum and maximum of the
    neighbors' log degrees; log PageRank; log triangles; the clustering coefficient; the log number
    of two-step walks; and the log weighted degree, outgoing and incoming if directed.
    """
    node_count = undirected.shape[0]
    ones = np.ones(len(undirected.indices), np.float32)
    binary = sp.csr_array((ones, undirected.indices, undirected.indptr), undirected.shape)
    degrees = np.diff(binary.indptr).astype(np.float32)
    logs, divisors = np.log1p(degrees), np.maximum(degrees, 1)

    mean = binary @ logs / divisors
    spread = np.sqrt(np.maximum(binary @ logs**2 / divisors - mean**2, 0))
    minimum, maximum, has_edges = np.zeros(node_count), np.zeros(node_count), degrees > 0
    neighbor_logs, starts = logs[binary.indices], binary.indptr[:-1][has_edges]
    minimum[has_edges] = np.minimum.reduceat(neighbor_logs, starts)
    maximum[has_edges] = np.maximum.reduceat(neighbor_logs, starts)

    rank = np.ones(node_count, np.float32)
    for _ in range(_PAGERANK_STEPS):
        rank = 1 - _DAMPING + _DAMPING * (binary @ (rank / divisors))

    triangles = _count_node_triangles(binary, degrees)
    # Three times the clustering coefficient varies about as much as the logarithms do.
    clustering = 6 * triangles / np.maximum(degrees * (degrees - 1), 1)
    columns = [logs, mean, spread, minimum, maximum, np.log(rank), np.log1p(triangles), clustering]
    sums = [undirected.sum(1)] if directed is None else [directed.sum(1), directed.sum(0)]
    columns += [np.log1p(total) for total in (binary @ degrees, *sums)]
    return np.stack(columns, axis=1, dtype=np.float32)


def _standardize(features: np.ndarray, center: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return (features - center) / np.maximum(spread, _MIN_SPREAD)


def _select_unrelated_rows(matching: NodeMatching) -> np.ndarray | slice:
    """Return all rows, or on the grown training graph those of large new components."""
    if not matching.contains_training_graph:
        return slice(None)
    if len(matching.unreachable_nodes) < MIN_REFERENCE_NODES:
        return slice(0)
    components = label_components(matching.adjacency)
    is_new = np.bincount(components, matching.training_node_mask) == 0
    return np.flatnonzero((is_new & (np.bincount(components) >= MIN_REFERENCE_NODES))[components])


def _count_node_triangles(adjacency: sp.csr_array, degrees: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(degrees), np.int32)
    ranks[np.argsort(degrees, kind="stable")] = np.arange(len(degrees))
    is_ascending = np.repeat(ranks, np.diff(adjacency.indptr)) < ranks[adjacency.indices]
    indptr = np.append(0, is_ascending.cumsum())[adjacency.indptr].astype(np.int32)
    counts, marks = np.zeros(len(degrees), np.int64), np.zeros(len(degrees), np.uint8)
    count_triangles(indptr, adjacency.indices[is_ascending], marks, counts)
    return counts
