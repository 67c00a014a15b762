"""The part of a graph that some nodes' outputs depend on, layer by layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnkit.backends import get_backend
from gcnkit.backends.cpu.memory import release_freed_memory
from gcnkit.nn.adjacency import Adjacency, propagate
from gcnkit.nn.normalization import NormalizationScheme
from gcnkit.sampling.neighbors import Channel, NeighborSampler, ReceptiveField

type Matrix = np.ndarray | sp.csr_array
# Sorted node indices. None stands for every node.
type Rows = np.ndarray | None

# A layer that needs more than this fraction of the nodes takes all, which avoids copies.
_MAX_PRUNED_FRACTION = 0.85


@dataclass(frozen=True)
class LazyMatrix:
    """A matrix too large to store, whose rows are computed on each request."""

    compute: Callable[[np.ndarray], Matrix]
    shape: tuple[int, int]

    def __getitem__(self, rows: np.ndarray) -> Matrix:
        return self.compute(rows)


class GraphOperator:
    """One or more normalized ``[N, N]`` matrices, applied together.

    Their rows are interleaved, so that the product with ``[N, F]`` reads as ``[N, channels · F]``:
    for example the sum over in-neighbors, the sum over out-neighbors, and the node itself. Blocks
    are sliced from the matrices as normalized on the whole graph, so they keep its degrees.
    """

    def __init__(self, matrices: Sequence[sp.csr_array], device: torch.device) -> None:
        self.channel_count, self.node_count = len(matrices), matrices[0].shape[0]
        self._matrix, self.device = matrices[0], device
        if self.channel_count > 1:
            order = np.arange(self.channel_count * self.node_count).reshape(self.channel_count, -1)
            self._matrix = sp.vstack(matrices, format="csr")[order.T.ravel()]
        self._fields: dict[tuple[bytes, int], ReceptiveField] = {}

    @cached_property
    def adjacency(self) -> Adjacency:
        """All rows, on the device."""
        return Adjacency.from_scipy(self._matrix).to(self.device)

    @cached_property
    def sampler(self) -> NeighborSampler:
        count, matrix = self.channel_count, self._matrix
        matrices = [matrix[index::count] for index in range(count)] if count > 1 else [matrix]
        channels = [Channel.from_matrix(each, NormalizationScheme()) for each in matrices]
        return NeighborSampler(channels, self.device)

    def build_field(self, rows: Rows, hop_count: int) -> ReceptiveField:
        """Return the blocks that ``hop_count`` layers need for ``rows``. They are cached."""
        if rows is None or hop_count == 0:
            return ReceptiveField(tuple(self.adjacency for _ in range(hop_count)), rows)
        key = (rows.tobytes(), hop_count)
        if key not in self._fields:
            later = self.build_field(rows, hop_count - 1)
            block, nodes = self._slice_block(later.nodes)
            self._fields[key] = ReceptiveField((block, *later.blocks), nodes)
        return self._fields[key]

    def build_nested_field(self, rows: np.ndarray, hop_count: int) -> ReceptiveField:
        """Return the field in which every block's rows are its first columns."""
        return self.sampler.build_nested_field(rows, hop_count)

    def _slice_block(self, rows: Rows) -> tuple[Adjacency, Rows]:
        if rows is None:
            return self.adjacency, None
        count = self.channel_count
        block = self._matrix[(rows[:, None] * count + np.arange(count)).ravel()]
        is_needed = np.zeros(self.node_count, bool)
        is_needed[block.indices] = True
        nodes = np.flatnonzero(is_needed)
        if len(nodes) >= _MAX_PRUNED_FRACTION * self.node_count:
            return Adjacency.from_scipy(block).to(self.device), None
        columns = (is_needed.cumsum(dtype=np.int32) - 1)[block.indices]
        block = sp.csr_array((block.data, columns, block.indptr), (block.shape[0], len(nodes)))
        return Adjacency.from_scipy(block).to(self.device), nodes


class FeatureStore:
    """A float32 matrix with a row for each node. A dense one is uploaded at most once."""

    def __init__(self, matrix: Matrix | LazyMatrix, device: torch.device) -> None:
        self.matrix: Any = matrix
        self.device = device
        self._all_rows: Tensor | Adjacency | None = None
        self._propagated: dict[Adjacency, Tensor] = {}

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def gather_rows(self, nodes: Rows) -> Tensor | Adjacency:
        """Return the rows ``nodes`` on the device, dense or sparse as the matrix is."""
        is_dense = isinstance(self.matrix, np.ndarray)
        if nodes is not None and (not is_dense or get_backend(self.device).uses_host_memory):
            return self._upload_rows(self.matrix[nodes])
        if self._all_rows is None:
            self._all_rows = self._upload_rows(self.matrix)
        if nodes is None:
            return self._all_rows
        assert isinstance(self._all_rows, Tensor)
        return self._all_rows.index_select(0, torch.from_numpy(nodes).to(self.device))

    def get_propagated(self, field: ReceptiveField) -> Tensor:
        """Return the product of the field's first block with dense features. It is cached."""
        block = field.blocks[0]
        if block not in self._propagated:
            rows = self.gather_rows(field.nodes)
            assert isinstance(rows, Tensor)
            release_freed_memory()
            self._propagated[block] = propagate(block, rows)
        return self._propagated[block]

    def _upload_rows(self, matrix: Matrix) -> Tensor | Adjacency:
        if isinstance(matrix, np.ndarray):
            return torch.from_numpy(np.require(matrix, np.float32, ["C", "W"])).to(self.device)
        return Adjacency.from_scipy(matrix).to(self.device)


@dataclass(frozen=True)
class ModelInput:
    """What a network reads to compute some rows.

    Attributes:
        field: The blocks, and the nodes that ``inputs`` has rows for.
        inputs: Feature matrices, which are concatenated by columns.
        is_propagated: Whether the first block has been applied to ``inputs`` already.
        is_nested: Whether every block's rows are its first columns.
        output_rows: The requested rows of the result, where more must be computed.
    """

    field: ReceptiveField
    inputs: tuple[Tensor | Adjacency, ...]
    is_propagated: bool = False
    is_nested: bool = False
    output_rows: Tensor | None = None
