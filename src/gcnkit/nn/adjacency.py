"""A sparse matrix that caches its transpose, and its product with a dense one."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
lazy import scipy.sparse as sp

from gcnkit.backends import get_backend
from gcnkit.backends.block_sampler import CSRTensors
from gcnkit.backends.dispatch import disable_compilation
from gcnkit.nn.pattern import Pattern


class Adjacency:
    """A ``[target, source]`` CSR matrix, as ``normalize_adjacency`` returns it.

    ``adjacency @ x`` is differentiable in ``x`` and in the values. The matrix may be rectangular,
    so a block of rows, or a matrix of sparse features, is the same type. Treat it as immutable:
    its transpose is computed once.
    """

    def __init__(self, pattern: Pattern, values: Tensor, transposed: Adjacency | None = None):
        self.pattern = pattern
        self.values = values
        self._transposed = transposed

    @classmethod
    def from_scipy(cls, matrix: sp.csr_array) -> Self:
        """Share the memory of a valid CSR matrix with sorted indices. Nothing is normalized."""
        matrix = matrix.tocsr()
        indptr, indices = (
            torch.from_numpy(np.require(array, np.int32, ["C", "W"]))
            for array in (matrix.indptr, matrix.indices)
        )
        values = torch.from_numpy(np.require(matrix.data, None, ["C", "W"]))
        return cls(Pattern(indptr, indices, matrix.shape), values)

    @classmethod
    def from_batch(cls, matrix: CSRTensors, transposed: CSRTensors | None = None) -> Self:
        """Wrap the tensors of one mini-batch, and those of its transpose if they are at hand."""
        pattern = Pattern(matrix.indptr, matrix.indices, matrix.shape, is_transient=True)
        return cls(pattern, matrix.values, transposed and cls.from_batch(transposed))

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def T(self) -> Adjacency:
        if self._transposed is not None:
            return self._transposed
        is_constant = not self.values.requires_grad
        if is_constant and self._is_symmetric:
            return self
        pattern, order = self.pattern.transposed
        transposed = Adjacency(pattern, self.values.index_select(0, order))
        if is_constant:
            self._transposed = transposed
        return transposed

    def build_transpose(self) -> Adjacency:
        """Return the transpose without caching it, or its entry order, which is as large."""
        return Adjacency(replace(self.pattern), self.values).T

    @cached_property
    def _is_symmetric(self) -> bool:
        is_square = self.shape[0] == self.shape[1]
        return is_square and get_backend(self.values.device).is_known_symmetric(self)

    def to(self, *arguments: Any, **options: Any) -> Adjacency:
        """Return the matrix on another device or with another dtype, as ``Tensor.to`` does."""
        values = self.values.to(*arguments, **options)
        if values is self.values:
            return self
        pattern = self.pattern
        if values.device != self.values.device:
            indptr, indices = pattern.indptr.to(values.device), pattern.indices.to(values.device)
            pattern = replace(pattern, indptr=indptr, indices=indices)
        return Adjacency(pattern, values)

    def to_edges(self) -> tuple[Tensor, Tensor]:
        """Return ``edge_index``, with sources in its first row, and ``edge_weight``."""
        edge_index = torch.stack([self.pattern.indices, self.pattern.compute_row_indices()])
        return edge_index.long(), self.values.clone()

    def to_scipy(self) -> sp.csr_array:
        """Return the matrix as a SciPy array. On the CPU it shares this one's memory."""
        tensors = self.values, self.pattern.indices, self.pattern.indptr
        return sp.csr_array(tuple(tensor.numpy(force=True) for tensor in tensors), self.shape)

    def to_dense(self) -> Tensor:
        (sources, targets), values = self.to_edges()
        return values.new_zeros(self.shape).index_put((targets, sources), values)

    def check_operand(self, x: Tensor) -> None:
        """Raise ``ValueError`` unless ``x`` is a floating-point matrix that this can multiply."""
        if x.dim() != 2 or x.shape[0] != self.shape[1] or not x.is_floating_point():
            raise ValueError(
                f"This adjacency multiplies a floating-point matrix of {self.shape[1]} rows, "
                f"but got {x.dtype} of shape {list(x.shape)}."
            )
        if x.device != self.values.device:
            raise ValueError(
                f"The adjacency is on {self.values.device} and x is on {x.device}. "
                "Move one of them with .to()."
            )

    @disable_compilation
    def __matmul__(self, x: Tensor) -> Tensor:
        self.check_operand(x)
        dtype = get_accumulation_dtype(x.dtype)
        return propagate(self.to(dtype), x.to(dtype)).to(x.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Adjacency, (self.pattern, self.values)

    def __repr__(self) -> str:
        return f"Adjacency(shape={self.shape}, entries={len(self.values)}, {self.values.dtype})"


def get_accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype of sums over neighbors, which is at least float32."""
    return dtype if dtype == torch.float64 else torch.float32


def propagate(adjacency: Adjacency, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return ``adjacency @ x + bias``. The caller has matched shapes, devices and dtypes."""
    return get_backend(x.device).propagate(adjacency, x, bias)
