"""Neighbor sampling on the host, for every backend that has no kernel of its own for it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcnkit.backends.dispatch import get_thread_count
from gcnkit.backends.interfaces import MAX_ENTRIES
from gcnkit.kernels import neighbor_sampling


class ChannelArrays(NamedTuple):
    """A matrix with ``left[i] · weights[k] · right[j]`` off the diagonal, and ``loops`` on it.

    Attributes:
        indptr, indices, weights: The graph's own CSR arrays. Empty ``weights`` are all 1.
        diagonal_offsets: The offset of each row's diagonal entry in the row, or ``NO_DIAGONAL``.
        right: Empty if the columns are not scaled.
    """

    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray
    diagonal_offsets: np.ndarray
    left: np.ndarray
    right: np.ndarray
    loops: np.ndarray

    def count_entries(self, rows: np.ndarray, fanout: int) -> np.ndarray:
        """Return the number of entries that sampling gives each of ``rows``."""
        rows, counts = rows.astype(np.int32, copy=False), np.empty(len(rows), np.int32)
        arrays = self.indptr, self.diagonal_offsets, self.loops
        thread_count = get_thread_count(32 * len(rows))
        neighbor_sampling.count_entries(thread_count, *arrays, rows, fanout, counts)
        return counts


class CSRTensors(NamedTuple):
    """A CSR matrix as plain tensors, with int32 indices and float32 values."""

    indptr: Tensor
    indices: Tensor
    values: Tensor
    shape: tuple[int, int]


class BlockSampler:
    """Samples rows of several channels, interleaved: row i of channel c is row ``i · count + c``.

    The entries of a row are in no order. They depend only on the seed and the row.
    """

    def __init__(self, channels: Sequence[ChannelArrays]) -> None:
        self.channels, self.node_count = channels, len(channels[0].loops)
        # Tables from a node to its index in a field. A thread removes one while it uses it.
        self._spare_tables: list[np.ndarray] = []

    def sample_rows(self, rows: np.ndarray, fanout: int, seed: int) -> CSRTensors:
        """Return at most ``fanout`` neighbors of each row, with a column for every node."""
        rows = rows.astype(np.int32, copy=False)
        counts = np.stack([each.count_entries(rows, fanout) for each in self.channels], axis=1)
        indptr = np.append(0, counts.cumsum(dtype=np.int64))
        validate_entry_count(indptr[-1])
        indptr = indptr.astype(np.int32)
        columns, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32)
        for index, channel in enumerate(self.channels):
            starts = np.ascontiguousarray(indptr[index : -1 : len(self.channels)])
            neighbor_sampling.sample_entries(
                get_thread_count(16 * len(columns)), *channel, rows, starts, fanout,
                derive_channel_seed(seed, index), columns, values,
            )  # fmt: skip
        tensors = torch.from_numpy(indptr), torch.from_numpy(columns), torch.from_numpy(values)
        return CSRTensors(*tensors, (len(indptr) - 1, self.node_count))

    def sample_blocks(
        self, rows: np.ndarray, fanouts: Sequence[int], seed: int
    ) -> tuple[list[CSRTensors], np.ndarray]:
        """Return a block for each hop from the distinct ``rows``, nearest first, and their nodes.

        The nodes are ``rows`` and then those that each hop adds, in order of first appearance.
        The columns of a block are indices into them.
        """
        nodes, blocks = rows.astype(np.int32), []
        try:
            node_indices = self._spare_tables.pop()
        except IndexError:
            node_indices = np.full(self.node_count, -1, np.int32)
        node_indices[nodes] = np.arange(len(nodes))
        for hop, fanout in enumerate(fanouts):
            block = self.sample_rows(nodes, fanout, derive_hop_seed(seed, hop))
            columns = block.indices.numpy()
            grown = np.empty(min(len(nodes) + len(columns), self.node_count) + 1, np.int32)
            grown[: len(nodes)] = nodes
            count = neighbor_sampling.relabel_columns(columns, node_indices, grown, len(nodes))
            nodes = grown[:count]
            blocks.append(block._replace(shape=(block.shape[0], count)))
        neighbor_sampling.clear_node_indices(node_indices, nodes)
        self._spare_tables.append(node_indices)
        return blocks, nodes


def derive_hop_seed(seed: int, hop: int) -> int:
    return seed + (hop << 40)


def derive_channel_seed(seed: int, channel_index: int) -> int:
    return (seed + (channel_index << 32)) % 2**62


def validate_entry_count(entry_count: int) -> None:
    if entry_count > MAX_ENTRIES:
        raise MemoryError(
            f"A mini-batch has {entry_count:,} edges, and the maximum is {MAX_ENTRIES:,}. "
            "Lower `batch_size` or `fanout`."
        )
