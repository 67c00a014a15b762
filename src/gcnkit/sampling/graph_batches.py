"""Many graphs as arrays that are prepared once, and the mini-batches that are copied from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
lazy import scipy.sparse as sp

from gcnkit.backends import get_backend
from gcnkit.backends.base import map_tensors
from gcnkit.backends.block_sampler import CSRTensors
from gcnkit.kernels.pooling import copy_diagonal_blocks
from gcnkit.nn.adjacency import Adjacency

type _CSRArrays = tuple[np.ndarray, np.ndarray, np.ndarray]


class GraphBatch(NamedTuple):
    """Some graphs, concatenated. Padding nodes at the end have no edges and are in no graph.

    Attributes:
        x: The node features.
        operator: A row for each channel of each node, and a column for each node.
        transposed: The operator's transpose, in a training batch.
        starts: Each graph's first node, followed by the number of nodes.
        summaries: A row of features for each graph.
    """

    x: Tensor | CSRTensors | None
    operator: CSRTensors | None
    transposed: CSRTensors | None
    starts: Tensor
    summaries: Tensor


@dataclass(frozen=True, eq=False)
class GraphBatchSource:
    """All graphs, in host memory, with the fields of ``GraphBatch``.

    Attributes:
        x, operator: None for a network that reads only the summaries.
    """

    x: np.ndarray | sp.csr_array | None
    operator: Adjacency | None
    starts: np.ndarray
    summaries: np.ndarray

    @property
    def channel_count(self) -> int:
        shape = (1, 1) if self.operator is None else self.operator.shape
        return shape[0] // max(shape[1], 1)

    def build_batch(
        self, indices: np.ndarray, device: torch.device, train: bool = False
    ) -> GraphBatch:
        """Return the graphs ``indices``, in that order, for a network on ``device``.

        With ``train`` the batch is padded as the backend requires, and the step uploads it.
        """
        backend, starts = get_backend(device), np.zeros(len(indices) + 1, np.int64)
        sizes = self.starts[indices + 1] - self.starts[indices]
        node_count = int(sizes.cumsum(out=starts[1:])[-1])
        pad = backend.get_padded_size if train else int
        padded_count = pad(node_count)

        def copy_blocks(
            matrix: _CSRArrays, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
        ) -> CSRTensors:
            entry_count = int((matrix[0][rows[indices + 1]] - matrix[0][rows[indices]]).sum())
            indptr = np.full(shape[0] + 1, entry_count, np.int32)
            entries = np.empty(pad(entry_count), np.int32), np.zeros(pad(entry_count), np.float32)
            copy_diagonal_blocks(matrix, rows, columns, indices, (indptr, *entries))
            if padding := len(entries[0]) - entry_count:  # Spread, to keep a transpose balanced.
                entries[0][entry_count:] = np.arange(padding) % max(shape[1], 1)
            entry_columns, values = map(torch.from_numpy, entries)
            return CSRTensors(torch.from_numpy(indptr), entry_columns, values, shape)

        x: Tensor | CSRTensors | None = None
        operator = transposed = None
        if self.x is not None and self.operator is not None:
            if isinstance(self.x, np.ndarray):
                rows = np.zeros(padded_count, np.int64)
                rows[:node_count] = np.repeat(self.starts[indices] - starts[:-1], sizes)
                rows[:node_count] += np.arange(node_count)
                x = torch.from_numpy(self.x.take(rows, axis=0))
            else:
                arrays, width = (self.x.indptr, self.x.indices, self.x.data), self.x.shape[1]
                x = copy_blocks(arrays, self.starts, self._zeros, (padded_count, width))
            shape = padded_count * self.channel_count, padded_count
            operator = copy_blocks(_get_arrays(self.operator), self._row_starts, self.starts, shape)
            if train:
                arrays = _get_arrays(self.operator.T)
                transposed = copy_blocks(arrays, self.starts, self._row_starts, shape[::-1])
        summaries = torch.from_numpy(self.summaries[indices])
        batch = GraphBatch(x, operator, transposed, torch.from_numpy(starts), summaries)
        if train or backend.uses_host_memory:
            return batch
        return map_tensors(lambda tensor: tensor.to(device), batch)

    @cached_property
    def _row_starts(self) -> np.ndarray:
        return self.starts * self.channel_count

    @cached_property
    def _zeros(self) -> np.ndarray:
        return np.zeros_like(self.starts)


def _get_arrays(matrix: Adjacency) -> _CSRArrays:
    return *matrix.pattern.arrays, matrix.values.numpy()
