"""Uniform sampling of the node pairs that are not linked. Pairs are int32 and ``[2, P]``."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnkit.backends.pair_operators import PairOperators, SortedGraph

# If a smaller fraction of all pairs is unlinked, listing them is faster than rejection sampling.
_MIN_NEGATIVE_FRACTION = 0.5


def build_symmetric_matrix(
    pairs: np.ndarray, node_count: int, weights: np.ndarray | None = None
) -> sp.csr_array:
    """Return the symmetric adjacency of ``pairs`` with sorted rows. Weights default to 1."""
    weights = np.ones(pairs.shape[1], np.float32) if weights is None else weights
    # In this order, sorted pairs fill each row from left to right, so no row needs sorting.
    coordinates = np.hstack([pairs[::-1], pairs])
    matrix = sp.csr_array((np.tile(weights, 2), coordinates), (node_count, node_count))
    matrix.sum_duplicates()
    return matrix


def encode_pairs(pairs: np.ndarray) -> np.ndarray:
    """Return an int64 key for each unordered pair."""
    return pairs.min(0).astype(np.int64) << 32 | pairs.max(0)


class NegativeSampler:
    """Samples the unordered pairs of distinct nodes that are not in ``excluded``.

    Args:
        excluded: Distinct unordered pairs.
        sides: Pairs join side 1 to side -1, or if there is no such side, side 0 to itself. Nodes
            with any other value are never sampled.

    Attributes:
        count: The number of pairs that can be sampled.
    """

    def __init__(self, excluded: np.ndarray, sides: np.ndarray, backend: PairOperators) -> None:
        matrix = build_symmetric_matrix(excluded, len(sides), np.ones(excluded.shape[1], bool))
        is_bipartite = bool((sides == 1).any())
        sources, targets = (
            np.flatnonzero(sides == side * is_bipartite).astype(np.int32) for side in (1, -1)
        )
        ordered_count = len(sources) * len(targets)
        total = ordered_count if is_bipartite else (ordered_count - len(sources)) // 2
        first, second = sides[excluded]
        self.count = total - int(np.count_nonzero((first == -second) & (abs(first) <= 1)))
        self.excluded, self._backend = SortedGraph(matrix), backend
        self._acceptance_rate = (2 - is_bipartite) * self.count / max(ordered_count, 1)
        self._endpoints = [self._upload(nodes) for nodes in (sources, targets)]
        self._all_pairs = None
        if self.count <= _MIN_NEGATIVE_FRACTION * total:  # The dense block is then O(links).
            is_negative = matrix[sources][:, targets].toarray() == 0
            rows, columns = np.nonzero(is_negative if is_bipartite else np.triu(is_negative, 1))
            self._all_pairs = np.stack([sources[rows], targets[columns]])

    def sample_pairs(self, count: int, rng: np.random.Generator) -> Tensor:
        """Return ``count`` pairs on the backend's device, sampled with replacement."""
        if self._all_pairs is not None:
            return self._upload(self._all_pairs.take(rng.integers(self.count, size=count), 1))
        sources, targets = self._endpoints
        return self._backend.sample_negatives(
            self.excluded, sources, targets, count, self._acceptance_rate, int(rng.integers(2**62))
        )

    def sample_distinct_pairs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return ``count`` pairs on the host, sampled without replacement."""
        if self._all_pairs is not None:
            return self._all_pairs.take(rng.permutation(self.count)[:count], 1)
        pairs = np.empty((2, 0), np.int32)
        while pairs.shape[1] < count:
            pairs = np.hstack([pairs, self.sample_pairs(count, rng).numpy(force=True)])
            pairs = pairs.take(np.sort(np.unique(encode_pairs(pairs), return_index=True)[1]), 1)
        return pairs[:, :count]

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._backend.device)
