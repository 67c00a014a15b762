"""A CSR matrix times a dense one, and the gradient for the CSR matrix's values."""

import numpy as np

from gcnkit.kernels.compilation import compile_inline
from gcnkit.kernels.simd import PANEL_VECTORS, VECTOR_BYTES, sum_panel
from gcnkit.kernels.threads import ParallelKernel, split_range

# Writing a row costs about as much as reading this many neighbors.
_ROW_COST = 4
# An operand larger than this misses the core's own cache, so its rows are prefetched.
_CACHE_BYTES = 1 << 20
_PREFETCH_ENTRIES = 20


@compile_inline
def _find_first_row(thread: int, thread_count: int, indptr: np.ndarray) -> int:
    """Return a thread's first row, with the rows divided by their cost."""
    low, high = 0, len(indptr) - 1
    target_cost = (indptr[high] + _ROW_COST * high) * thread // thread_count
    while low < high:
        middle = (low + high) // 2
        if indptr[middle] + _ROW_COST * middle < target_cost:
            low = middle + 1
        else:
            high = middle
    return low


@ParallelKernel
def compute_spmm(
    thread: int,
    thread_count: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    x: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
) -> None:
    """``out = A x + bias``, where the flat ``bias`` is one row or all of them.

    Each row is summed in one order, whatever the number of threads.
    """
    first, last = (
        _find_first_row(thread, thread_count, indptr),
        _find_first_row(thread + 1, thread_count, indptr),
    )
    width = x.shape[1]
    bias_stride = width if len(bias) > width else 0
    panel = PANEL_VECTORS * VECTOR_BYTES // x.itemsize
    distance = _PREFETCH_ENTRIES if x.size * x.itemsize > _CACHE_BYTES else 0
    for column in range(0, width, panel):
        columns = min(panel, width - column)
        for row in range(first, last):
            start, stop = indptr[row], indptr[row + 1]
            prefetch_distance = distance if stop + distance <= len(indices) else 0
            sum_panel(
                (out, x, bias, indices, values),
                (width, bias_stride, row, start, stop, column, columns, prefetch_distance),
            )


@ParallelKernel
def compute_sddmm(
    thread: int,
    thread_count: int,
    rows: np.ndarray,
    columns: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    out: np.ndarray,
) -> None:
    """``out[k] = left[rows[k]] · right[columns[k]]``."""
    for k in range(*split_range(thread, thread_count, len(out))):
        row, column = rows[k], columns[k]
        total = out.dtype.type(0)
        for j in range(left.shape[1]):
            total += left[row, j] * right[column, j]
        out[k] = total


@ParallelKernel
def compute_sparse_row_products(
    thread: int,
    thread_count: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    pairs: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the dot products of pairs of a CSR matrix's rows.

    ``scratch`` is zeroed, with a row for each thread. It is fastest where pairs with the same first
    row are adjacent.
    """
    dense_row, start, stop = scratch[thread], np.uint64(0), np.uint64(0)
    first, last = split_range(thread, thread_count, len(out))
    for k in range(first, last):
        row, other = pairs[0, k], pairs[1, k]
        if k == first or row != pairs[0, k - 1]:
            for m in range(start, stop):
                dense_row[np.uint32(indices[m])] = 0
            start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
            for m in range(start, stop):
                dense_row[np.uint32(indices[m])] += values[m]
        total = 0.0
        for m in range(np.uint64(indptr[other]), np.uint64(indptr[other + 1])):
            total += dense_row[np.uint32(indices[m])] * values[m]
        out[k] = total
