"""Operators on node pairs and random walks, for any device.

Dense work is plain PyTorch. Graph traversals, which PyTorch cannot express efficiently, run on the
host unless a backend overrides them. Pairs are int32 tensors of shape ``[2, P]``.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import pad

from gcnkit.backends.dispatch import get_thread_count, to_array
from gcnkit.kernels import pairs as pair_kernels
from gcnkit.kernels import walks as walk_kernels
from gcnkit.kernels.sparse_product import compute_sddmm

# The number of float32 values in a temporary tensor.
_CHUNK_SIZE = 1 << 26
# In a graph that exceeds the cache, a target of this many pairs is cheaper to treat as a source.
_MAX_CACHED_NODES, _MIN_SHARED_PAIRS = 100_000, 150
# From this density and this number of entries, dense products are faster than traversal.
_MIN_DENSITY, _MIN_DENSE_ENTRIES = 1 / 8, 100_000


class SortedGraph:
    """A square CSR matrix with sorted rows. Derived arrays are computed and uploaded once."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self.matrix, self.indptr, self.indices = matrix, matrix.indptr, matrix.indices
        self._tensors: dict[tuple[str, torch.device], Tensor] = {}

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def path_weights(self) -> np.ndarray:
        """``degree ** -0.5`` for each node, or 0 for a hub."""
        weights = np.maximum(self.degrees, 1) ** -0.5
        return np.where(self.degrees <= pair_kernels.HUB_DEGREE, weights, 0).astype(np.float32)

    @cached_property
    def cumulative_weights(self) -> np.ndarray:
        """The float64 prefix sums of the weights, from 0. Empty if all weights are equal."""
        weights = self.matrix.data.astype(np.float64)
        if (weights == weights[:1]).all():
            return np.zeros(0)
        # Rows are normalized, so that large weights do not cost later rows their precision.
        sums = sp.csr_array((weights, self.indices, self.indptr), self.matrix.shape).sum(1)
        return np.append(0, np.cumsum(weights / np.repeat(sums, self.degrees)))

    def get_tensors(self, device: torch.device, *names: str) -> list[Tensor]:
        """Return the array attributes ``names`` as tensors on ``device``."""
        for name in names:
            if (name, device) not in self._tensors:
                self._tensors[name, device] = torch.tensor(getattr(self, name), device=device)
        return [self._tensors[name, device] for name in names]


class TopK(NamedTuple):
    """A min-heap for each source: ``[S, k]`` scores and nodes, -inf and -1 in unused slots."""

    scores: np.ndarray
    nodes: np.ndarray

    @classmethod
    def allocate(cls, source_count: int, k: int) -> Self:
        shape = source_count, k
        return cls(np.full(shape, -np.inf, np.float32), np.full(shape, -1, np.int32))


class PairOperators:
    """The part of a backend that link prediction and embeddings use.

    Attributes:
        max_exact_search_size: Up to this number of keys, an exhaustive vector search is faster
            than an inverted-file index.
    """

    device: torch.device
    max_exact_search_size = 100_000

    def gather_rows(self, x: Tensor, indices: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_pair_products(self, x: Tensor, pairs: Tensor) -> Tensor:
        """Return the ``[P]`` differentiable dot products ``x[pairs[0]] · x[pairs[1]]``."""
        chunks = pairs.split(max(_CHUNK_SIZE // max(x.shape[1], 1), 1), dim=1)
        return torch.cat([self.multiply_pair_rows(x, chunk).sum(1) for chunk in chunks])

    def multiply_pair_rows(self, x: Tensor, pairs: Tensor) -> Tensor:
        """Return the ``[P, width]`` elementwise products ``x[pairs[0]] * x[pairs[1]]``."""
        sources, targets = pairs.long()
        return self.gather_rows(x, sources) * self.gather_rows(x, targets)

    def sample_negatives(
        self,
        graph: SortedGraph,
        sources: Tensor,
        targets: Tensor,
        count: int,
        acceptance_rate: float,
        seed: int,
    ) -> Tensor:
        """Draw ``count`` non-edges uniformly from ``sources`` x ``targets``, with replacement.

        ``acceptance_rate`` is the positive fraction of those pairs that are neither edges nor
        self-loops. All backends return the same pairs for the same ``seed``.
        """
        out = np.empty((2, count), np.int32)
        endpoints = sources.numpy(force=True), targets.numpy(force=True)
        pair_kernels.sample_non_edges(graph.indptr, graph.indices, *endpoints, seed, out)
        return torch.from_numpy(out).to(self.device)

    def sample_walks(
        self, graph: SortedGraph, starts: Tensor, length: int, p: float, q: float, seed: int
    ) -> Tensor:
        """Return ``[len(starts), length]`` int32 node2vec walks, with -1 after a sink node.

        A step follows an edge in proportion to its weight. That weight is divided by ``p`` for the
        previous node, and by ``q`` for a node that the previous node has no edge to.
        """
        walks = np.empty((len(starts), length), np.int32)
        walks[:, 0] = starts.numpy(force=True)
        arrays = graph.indptr, graph.indices, graph.cumulative_weights
        thread_count = get_thread_count(16 * walks.size)
        walk_kernels.sample_walks(thread_count, *arrays, 1 / p, 1 / q, seed, walks)
        return torch.from_numpy(walks).to(self.device)

    def add_window_sums(self, walks: Tensor, window: int, x: Tensor, out: Tensor) -> None:
        """For each visit, add to its node's row of ``out`` the rows of ``x`` within ``window``."""
        length = walks.shape[1]
        steps = torch.arange(length, device=walks.device)
        starts, stops = (steps - window).clamp(min=0), (steps + window + 1).clamp(max=length)
        for chunk in walks.split(max(_CHUNK_SIZE // (length * x.shape[1]), 1)):
            nodes, is_visit = chunk.clamp(min=0).long(), (chunk >= 0)[..., None]
            rows = x[nodes] * is_visit
            prefix_sums = pad(rows.cumsum(1), (0, 0, 1, 0))
            sums = (prefix_sums[:, stops] - prefix_sums[:, starts] - rows) * is_visit
            # Unlike index_add_, this is deterministic on a GPU.
            out.index_put_((nodes.flatten(),), sums.flatten(0, 1), accumulate=True)

    def count_paths(self, graph: SortedGraph, pairs: Tensor) -> Tensor:
        """Return ``[P, 4]`` path statistics in a symmetric graph, ignoring the edge weights.

        The columns are common neighbors, Adamic-Adar, resource allocation, and the three-hop
        paths, each weighted by the ``path_weights`` of its inner nodes.
        """
        threshold = max(_MIN_DENSITY * len(graph.degrees) ** 2, _MIN_DENSE_ENTRIES)
        count = _count_paths_dense if len(graph.indices) >= threshold else _count_paths_sparse
        return torch.from_numpy(count(graph, pairs.numpy(force=True))).to(self.device)

    def find_row_maxima(self, scores: Tensor) -> np.ndarray:
        """Return the column of each row's maximum, on the host."""
        return scores.argmax(1).numpy(force=True)

    def select_top_k(
        self,
        queries: Tensor,
        keys: Tensor,
        sources: np.ndarray,
        targets: np.ndarray,
        excluded: SortedGraph,
        top: TopK,
    ) -> None:
        """Update ``top`` with the largest dot products of ``queries`` and ``keys``.

        Args:
            sources, targets: The int32 node of each query, and the distinct node of each key.
            excluded: The edges that are never selected. Neither are self-loops.
        """
        columns = np.full(len(excluded.degrees), len(targets))
        columns[targets] = np.arange(len(targets))
        # The extra column absorbs the excluded edges to nodes outside `targets`.
        keys, k = pad(keys, (0, 0, 0, 1)), top.nodes.shape[1]
        nodes = np.append(targets, np.int32(-1))
        step = max(4 * _CHUNK_SIZE // len(keys), 1)
        for start in range(0, len(sources), step):
            rows = slice(start, start + step)
            chunk = sources[rows]
            edges = excluded.matrix[chunk].tocoo()
            masked_rows = np.append(edges.row, np.arange(len(chunk)))
            masked = np.stack([masked_rows, columns[np.append(edges.col, chunk)]])
            scores = queries[rows] @ keys.T
            scores[tuple(torch.from_numpy(masked).to(scores.device))] = -torch.inf
            scores[:, -1] = -torch.inf
            values, indices = (x.numpy(force=True) for x in scores.topk(min(k, len(keys))))
            all_scores = np.hstack([top.scores[rows], values])
            all_nodes = np.hstack([top.nodes[rows], np.where(values > -np.inf, nodes[indices], -1)])
            order = np.argsort(all_scores, kind="stable")[:, -k:]  # A sorted row is a min-heap.
            top.scores[rows] = np.take_along_axis(all_scores, order, 1)
            top.nodes[rows] = np.take_along_axis(all_nodes, order, 1)


def _count_paths_sparse(graph: SortedGraph, pairs: np.ndarray) -> np.ndarray:
    # The neighbors of a target are read for every pair, and those of a source only once.
    source_degrees, target_degrees = graph.degrees[pairs]
    is_swapped = target_degrees > np.maximum(source_degrees, pair_kernels.HUB_DEGREE)
    if len(graph.degrees) > _MAX_CACHED_NODES:
        is_shared = np.bincount(pairs[1])[pairs[1]] > _MIN_SHARED_PAIRS
        is_swapped |= is_shared & (target_degrees > 4 * source_degrees)
    pairs = np.where(is_swapped, pairs[::-1], pairs)
    order = np.argsort(pairs[0], kind="stable")
    thread_count, counts = get_thread_count(64 * len(order)), np.zeros((len(order), 4), np.float32)
    scratch = np.zeros((thread_count, 2 * len(graph.degrees)), np.float32)
    arrays = graph.indptr, graph.indices, graph.path_weights
    pair_kernels.count_paths(thread_count, *arrays, pairs.take(order, 1), scratch, counts)
    counts[order] = counts.copy()
    return counts


def _count_paths_dense(graph: SortedGraph, pairs: np.ndarray) -> np.ndarray:
    """Compute each statistic as the dot product of the target's row with weights of the source."""
    ones = np.ones(len(graph.indices), np.float32)
    dense = sp.csr_array((ones, graph.indices, graph.indptr), graph.matrix.shape).toarray()
    order = np.argsort(pairs[0], kind="stable")
    sources, source_indices = np.unique(pairs[0, order], return_inverse=True)
    one_hop, degrees = dense[sources], graph.degrees.clip(1).astype(np.float32)
    two_hop = to_array(torch.from_numpy(one_hop * graph.path_weights) @ torch.from_numpy(dense))
    endpoints = source_indices.astype(np.int32), pairs[1, order].astype(np.int32)
    counts = np.empty((4, len(order)), np.float32)
    thread_count = get_thread_count(len(order) * len(degrees))
    factors = 1, 1 / np.log(degrees.clip(2)), 1 / degrees, graph.path_weights
    for rows, factor, out in zip((*[one_hop] * 3, two_hop), factors, counts, strict=True):
        compute_sddmm(thread_count, *endpoints, rows * factor, dense, out)
    return counts.T[np.argsort(order)]
