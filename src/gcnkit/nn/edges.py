"""Validating the graph formats that the layer accepts, and converting them to an edge list."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

FLOWS = ("source_to_target", "target_to_source")


class Edges(NamedTuple):
    """Entries of a ``[target, source]`` matrix. They may repeat, and may be the caller's memory.

    Attributes:
        indptr: The row pointers that ``targets`` came from, if the graph was CSR.
    """

    targets: Tensor
    sources: Tensor
    weights: Tensor | None
    shape: tuple[int, int]
    indptr: Tensor | None = None

    def describe_edge(self, edge: int) -> str:
        return f"Edge {edge} ({int(self.sources[edge])} -> {int(self.targets[edge])})"


def check_flow(flow: str) -> None:
    if flow not in FLOWS:
        raise ValueError(f"flow must be {FLOWS[0]!r} or {FLOWS[1]!r}, but got {flow!r}.")


def are_tensors_equal(left: Tensor | None, right: Tensor | None) -> bool:
    if left is None or right is None or left is right:
        return left is right
    return left.dtype == right.dtype and left.device == right.device and torch.equal(left, right)


def gather_edges(
    graph: Any,
    weights: Tensor | None,
    num_nodes: int | None,
    flow: str,
    cached_edges: Edges | None = None,
) -> Edges:
    """Read an ``edge_index``, or a torch or SciPy sparse matrix. Indices are not yet checked.

    The targets of ``cached_edges`` are reused for a CSR matrix with the same row pointers.
    """
    if num_nodes is not None and num_nodes < 0:
        raise ValueError(f"num_nodes cannot be negative, but got {num_nodes}.")
    if isinstance(graph, Tensor) and graph.layout == torch.strided:
        return _read_edge_index(graph, weights, num_nodes, flow)
    if not isinstance(graph, Tensor) and not hasattr(graph, "tocoo"):
        raise ValueError(
            "The graph must be an edge_index tensor of shape [2, E] or a torch or SciPy sparse "
            f"matrix, but got {type(graph).__name__}."
        )
    if weights is not None:
        raise ValueError(
            "edge_weight cannot be given with a sparse matrix. Put the weights in its values."
        )
    if flow != FLOWS[0]:
        raise ValueError(
            f"A sparse matrix is read as [target, source], so flow={flow!r} does not apply. "
            "Transpose the matrix instead."
        )
    edges = (
        _read_torch_sparse(graph, cached_edges)
        if isinstance(graph, Tensor)
        else _read_scipy_sparse(graph)
    )
    _check_real(edges.weights)
    if num_nodes is not None and edges.shape[1] != num_nodes:
        raise ValueError(
            f"The sparse matrix has shape {list(edges.shape)}, but there are {num_nodes} nodes."
        )
    return edges


def _check_real(weights: Any) -> None:
    if not isinstance(weights, Tensor) or weights.is_complex():
        kind = weights.dtype if isinstance(weights, Tensor) else type(weights).__name__
        raise ValueError(f"Edge weights must be a tensor of real numbers, but got {kind}.")


def _read_edge_index(
    index: Tensor, weights: Tensor | None, num_nodes: int | None, flow: str
) -> Edges:
    if index.dim() != 2 or index.shape[0] != 2 or index.dtype not in (torch.int64, torch.int32):
        raise ValueError(
            f"edge_index must be integers of shape [2, E], but got {index.dtype} of shape "
            f"{list(index.shape)}. Use .t() on a list of pairs and .to_sparse() on a dense matrix."
        )
    if hasattr(index, "as_tensor"):  # PyTorch Geometric's EdgeIndex
        index = index.as_tensor()
    count = index.shape[1]
    if weights is not None:
        _check_real(weights)
        if weights.shape not in ((count,), (count, 1)):
            raise ValueError(
                f"edge_weight must hold one number for each of the {count} edges, but has shape "
                f"{list(weights.shape)}."
            )
        weights = weights.reshape(count)
    if num_nodes is None:
        num_nodes = int(index.max()) + 1 if count else 0
    sources, targets = index.unbind()
    if flow != FLOWS[0]:
        sources, targets = targets, sources
    return Edges(targets, sources, weights, (num_nodes, num_nodes))


def _read_torch_sparse(matrix: Tensor, cached_edges: Edges | None) -> Edges:
    if matrix.dim() != 2 or matrix.dense_dim() != 0:
        raise ValueError(f"A sparse matrix needs two sparse dimensions, but got {matrix.shape}.")
    shape = (matrix.shape[0], matrix.shape[1])
    if matrix.layout == torch.sparse_csr:
        indptr = matrix.crow_indices()
        if cached_edges is not None and are_tensors_equal(cached_edges.indptr, indptr):
            rows = cached_edges.targets
        else:
            rows = torch.repeat_interleave(indptr.diff())
        return Edges(rows, matrix.col_indices(), matrix.values(), shape, indptr)
    entries = matrix.to_sparse_coo().coalesce()
    rows, columns = entries.indices().unbind()
    is_blocked = matrix.layout in (torch.sparse_bsr, torch.sparse_bsc)
    return (_remove_diagonal_padding if is_blocked else Edges)(
        rows, columns, entries.values(), shape
    )


def _read_scipy_sparse(matrix: Any) -> Edges:
    entries = matrix.tocoo(copy=False)
    # PyTorch has few operators for unsigned numbers.
    data = entries.data.astype(np.float64) if entries.dtype.kind == "u" else entries.data
    rows, columns, values = (
        torch.from_numpy(np.require(array, None, ["C", "W"]))
        for array in (entries.row, entries.col, data)
    )
    return (_remove_diagonal_padding if matrix.format == "bsr" else Edges)(
        rows, columns, values, entries.shape
    )


def _remove_diagonal_padding(
    rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]
) -> Edges:
    """Blocks are padded with zeros, which on the diagonal must not count as self-loops."""
    is_stored = (rows != columns) | (values != 0)
    return Edges(rows[is_stored], columns[is_stored], values[is_stored], shape)


def check_indices(edges: Edges) -> None:
    if edges.targets.shape != edges.sources.shape:
        raise ValueError("The sparse matrix's row pointers do not add up to its entries.")
    if edges.targets.numel() == 0:
        return
    for nodes, size in zip((edges.targets, edges.sources), edges.shape, strict=True):
        minimum, maximum = nodes.aminmax()
        if minimum.item() < 0 or maximum.item() >= size:
            edge = int(((nodes < 0) | (nodes >= size)).nonzero()[0])
            raise ValueError(
                f"{edges.describe_edge(edge)} is out of range: there are {size} nodes, "
                "numbered from 0."
            )


def check_weights(edges: Edges) -> None:
    """Raise ``ValueError`` for a negative or non-finite weight, which cannot be normalized."""
    if edges.weights is None or len(edges.weights) == 0:
        return
    weights = edges.weights.detach()
    if not weights.dtype.is_signed:
        return
    minimum, maximum = weights.aminmax()
    if not 0 <= minimum.item() <= maximum.item() < float("inf"):
        edge = int((~(weights.isfinite() & (weights >= 0))).nonzero()[0])
        raise ValueError(
            f"{edges.describe_edge(edge)} has weight {weights[edge].item()}. Weights must be "
            "finite and not negative to be normalized. Disable normalization to use them unchanged."
        )
