"""Blocks of a normalized adjacency, sliced or sampled without a normalized copy of the graph."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
lazy import scipy.sparse as sp

from gcnkit.backends import get_backend
from gcnkit.backends.block_sampler import ChannelArrays
from gcnkit.backends.dispatch import get_thread_count
from gcnkit.kernels import neighbor_sampling
from gcnkit.nn.adjacency import Adjacency
from gcnkit.nn.normalization import NormalizationScheme

ALL_NEIGHBORS = 2**31 - 1
_UNIT_WEIGHTS = np.zeros(0, np.float32)
_CPU = torch.device("cpu")


class ReceptiveField(NamedTuple):
    """Blocks of an operator, first layer first, and the nodes whose inputs they read."""

    blocks: tuple[Adjacency, ...]
    nodes: np.ndarray | None


class Channel(ChannelArrays):
    """One normalized adjacency, as the graph's own arrays and a few vectors."""

    @classmethod
    def from_matrix(
        cls,
        matrix: sp.csr_array,
        scheme: NormalizationScheme,
        gain: float = 1.0,
        weighted: bool = True,
    ) -> Self:
        """Return ``gain`` times a sorted float32 ``[target, source]`` matrix, normalized.

        Without ``weighted`` its values are taken to be 1, and are never read.
        """
        size = matrix.shape[0]
        views = matrix.indptr[:], matrix.indices[:], matrix.data[:] if weighted else _UNIT_WEIGHTS
        for view in views:  # One compiled kernel then serves memory and read-only files.
            view.flags.writeable = False
        indptr, indices, weights = map(np.asarray, views)
        sums, offsets = np.empty(size, np.float32), np.empty(size, np.int32)
        thread_count = get_thread_count(16 * size)
        neighbor_sampling.summarize_rows(thread_count, indptr, indices, weights, sums, offsets)
        has_loop = offsets != neighbor_sampling.NO_DIAGONAL
        loops = has_loop.astype(np.float32)
        if weighted:
            loops[has_loop] = weights[indptr[:-1][has_loop] + offsets[has_loop]]
        factors = scheme.compute_factors(torch.from_numpy(sums), torch.from_numpy(has_loop))
        added, left, right = (vector.numpy() for vector in factors)
        left = left * np.float32(gain)
        loops = (loops + added) * left * (right if len(right) else 1)
        return cls(indptr, indices, weights, offsets, left, right, loops)


class NeighborSampler:
    """Samples channels that are applied together, with rows interleaved as in ``GraphOperator``."""

    def __init__(self, channels: Sequence[Channel], device: torch.device) -> None:
        self._channels, self.device = channels, device
        self.channel_count, self.node_count = len(channels), len(channels[0].loops)
        self._sampler = get_backend(device).build_block_sampler(channels)

    def sample_field(self, rows: np.ndarray, fanouts: Sequence[int], seed: int) -> ReceptiveField:
        """Return the field of distinct ``rows``, with at most ``fanouts[i]`` neighbors at hop i.

        Its nodes are the rows and then the nodes that each hop adds, so every block's rows are its
        first columns. Each product with a block is an unbiased estimate of the exact one.
        """
        blocks, nodes = self._sampler.sample_blocks(rows, fanouts, seed)
        matrices = (Adjacency.from_batch(block).to(self.device) for block in reversed(blocks))
        return ReceptiveField(tuple(matrices), nodes)

    def build_nested_field(self, rows: np.ndarray, hop_count: int) -> ReceptiveField:
        """``sample_field`` with every neighbor."""
        return self.sample_field(rows, [ALL_NEIGHBORS] * hop_count, 0)

    def slice_rows(self, rows: np.ndarray, device: torch.device = _CPU) -> Adjacency:
        """Return complete rows, with a column for every node."""
        return Adjacency.from_batch(self._sampler.sample_rows(rows, ALL_NEIGHBORS, 0)).to(device)

    def count_entries(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of entries of each row, over all channels."""
        counts = [channel.count_entries(rows, ALL_NEIGHBORS) for channel in self._channels]
        return np.sum(counts, axis=0)

    def find_neighborhood(self, rows: np.ndarray) -> np.ndarray:
        """Return ``rows`` and their neighbors, sorted."""
        is_reached = np.zeros(self.node_count, bool)
        is_reached[rows] = True
        for indptr, indices, *_ in self._channels:
            neighbor_sampling.mark_neighbors(indptr, indices, rows.astype(np.int32), is_reached)
        return np.flatnonzero(is_reached)
