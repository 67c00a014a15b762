"""Matrix products on arrays of a fixed size, with thread counts and scratch memory chosen once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gcnkit.backends.dispatch import get_thread_count
from gcnkit.backends.interfaces import CSRPattern
from gcnkit.kernels import dense_product, softmax, sparse_product


def build_spmm(pattern: CSRPattern, width: int) -> Callable[..., None]:
    """Return ``multiply(values, x, bias, out)``, which writes ``out = A x + bias``."""
    indptr, indices = pattern.arrays
    thread_count = get_thread_count((len(indices) + len(indptr)) * max(width, 16))

    def multiply(values: np.ndarray, x: np.ndarray, bias: Any, out: np.ndarray) -> None:
        bias = np.zeros(width, x.dtype) if bias is None else bias
        sparse_product.compute_spmm(thread_count, indptr, indices, values, x, bias, out)

    return multiply


def is_faster_than_blas(depth: int, width: int) -> bool:
    """Return whether the Numba kernel is used for a weight matrix of this shape."""
    return dense_product.IS_FASTER_THAN_BLAS and depth * width <= dense_product.MAX_WEIGHT_COUNT


def build_matmul(row_count: int, depth: int, width: int) -> Callable[..., None]:
    """Return ``multiply(x, weight, bias, out)``, which writes ``out = x weight + bias``."""
    if not is_faster_than_blas(depth, width):
        return _multiply_with_blas
    thread_count = get_thread_count(row_count * depth * width // 8)
    panels = dense_product.allocate_panels(thread_count, depth, width)
    zeros = np.zeros(width, np.float32)

    def multiply(x: np.ndarray, weight: np.ndarray, bias: Any, out: np.ndarray) -> None:
        x, weight = np.ascontiguousarray(x), np.ascontiguousarray(weight)
        bias = zeros if bias is None else bias
        dense_product.multiply_dense(thread_count, x, weight, bias, panels, out)

    return multiply


def build_transposed_matmul(row_count: int, height: int, width: int) -> Callable[..., None]:
    """Return ``multiply(x, y, out)``, which writes ``out = xᵀ y`` of shape ``[height, width]``."""
    if not is_faster_than_blas(height, width):
        return lambda x, y, out: _multiply_with_blas(x.T, y, None, out)
    thread_count = get_thread_count(row_count * height * width // 8)
    panels = dense_product.allocate_panels(thread_count, dense_product.CHUNK_ROWS, width)

    def multiply(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
        x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
        partial_sums = np.zeros((thread_count, height, width), np.float32)
        dense_product.multiply_transposed(thread_count, x, y, panels, partial_sums)
        np.add.reduce(partial_sums, out=out)

    return multiply


def _multiply_with_blas(x: np.ndarray, weight: np.ndarray, bias: Any, out: np.ndarray) -> None:
    left, right, result = map(torch.from_numpy, (x, weight, out))
    if bias is None:
        torch.mm(left, right, out=result)
    else:
        torch.addmm(torch.from_numpy(bias), left, right, out=result)


def compute_cross_entropy_(logits: np.ndarray, classes: np.ndarray) -> float:
    """Return the mean softmax cross-entropy, and replace contiguous ``logits`` by its gradient."""
    losses = np.empty(get_thread_count(8 * logits.size))
    softmax.compute_cross_entropy(len(losses), logits.ravel(), classes, losses)
    return sum(losses.tolist())
