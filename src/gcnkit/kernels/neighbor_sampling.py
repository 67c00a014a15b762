"""Sampling neighbors from a CSR matrix that is normalized as it is read.

A matrix comes as ``indptr``, ``indices`` and ``weights``, which is empty if all are 1.
``diagonal_offsets`` is the offset of each row's diagonal entry within the row, or ``NO_DIAGONAL``.
"""

from typing import Any

import numpy as np

from gcnkit.kernels.compilation import compile_inline, compile_kernel
from gcnkit.kernels.randomness import hash_counter
from gcnkit.kernels.simd import prefetch
from gcnkit.kernels.threads import ParallelKernel, split_range

NO_DIAGONAL = 2**31 - 1
# The prefetch distances.
_PREFETCH_ROWS, _PREFETCH_ENTRIES = 6, 48


@ParallelKernel
def summarize_rows(
    thread: int,
    thread_count: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    diagonal_offsets: np.ndarray,
) -> None:
    """Write each row's sum and diagonal offset. The indices are sorted."""
    for row in range(*split_range(thread, thread_count, len(sums))):
        start, stop = np.int64(indptr[row]), np.int64(indptr[row + 1])
        total = 0.0 if len(weights) else np.float64(stop - start)
        for k in range(start, stop if len(weights) else start):
            total += weights[k]
        low, high = start, stop
        while low < high:
            middle = (low + high) // 2
            if indices[middle] < row:
                low = middle + 1
            else:
                high = middle
        sums[row] = total
        diagonal_offsets[row] = low - start if low < stop and indices[low] == row else NO_DIAGONAL


@compile_inline
def _locate_row(
    indptr: np.ndarray,
    diagonal_offsets: np.ndarray,
    loops: np.ndarray,
    row: int,
    out: int,
    fanout: int,
) -> tuple[Any, Any, Any, Any]:
    """Return the start and count of a row's off-diagonal entries in the matrix, then the block."""
    start = np.int64(indptr[row])
    degree = indptr[row + 1] - start - (diagonal_offsets[row] != NO_DIAGONAL)
    return start, degree, np.int64(out) + (loops[row] != 0), min(degree, fanout)


@ParallelKernel
def count_entries(
    thread: int,
    thread_count: int,
    indptr: np.ndarray,
    diagonal_offsets: np.ndarray,
    loops: np.ndarray,
    rows: np.ndarray,
    fanout: int,
    counts: np.ndarray,
) -> None:
    """Write the number of entries that ``sample_entries`` gives each row."""
    for i in range(*split_range(thread, thread_count, len(rows))):
        _, _, loop, others = _locate_row(indptr, diagonal_offsets, loops, rows[i], 0, fanout)
        counts[i] = loop + others


@ParallelKernel
def sample_entries(
    thread: int,
    thread_count: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    diagonal_offsets: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    loops: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    fanout: int,
    seed: int,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """From each of ``starts``, write a row's loop and at most ``fanout`` of its other entries.

    The row is rotated by a random offset and split into ``fanout`` strata, each giving one entry.
    So k of d entries are drawn, each with probability k/d, and they are scaled by d/k. The draw
    depends only on the seed and the row, not on the other rows.

    Nearly every read misses the cache. So a row passes three stages, some rows apart, and each
    prefetches the memory that the next will read.
    """
    first, last = split_range(thread, thread_count, len(rows))
    for i in range(first, last + 2 * _PREFETCH_ROWS):
        if i + _PREFETCH_ROWS < last:
            for array in (left, loops):
                prefetch(array, rows[i + _PREFETCH_ROWS], 1)
            prefetch(indptr, rows[i + _PREFETCH_ROWS], 1)
            prefetch(diagonal_offsets, rows[i + _PREFETCH_ROWS], 1)
        if i < last:
            row = rows[i]
            start, degree, out, count = _locate_row(
                indptr, diagonal_offsets, loops, row, starts[i], fanout
            )
            state, low = hash_counter(seed + row), np.int64(0)
            rotation, length = ((state & 0xFFFFFFFF) * degree) >> 32, degree / max(count, 1)
            diagonal_offset = diagonal_offsets[row]
            for j in range(count):
                offset = np.int64(j)
                if count < degree:
                    high = degree if j == count - 1 else np.int64((j + 1) * length)
                    offset = (
                        rotation
                        + low
                        + (((hash_counter(state + j) & 0xFFFFFFFF) * (high - low)) >> 32)
                    )
                    offset, low = offset - (degree if offset >= degree else 0), high
                offset += offset >= diagonal_offset
                columns[np.uint64(out + j)] = offset
                prefetch(indices, start + offset, 1)
                prefetch(weights, start + offset if len(weights) else 0, 1)
        lagged = i - _PREFETCH_ROWS
        if first <= lagged and lagged < last:
            row = rows[lagged]
            start, degree, out, count = _locate_row(
                indptr, diagonal_offsets, loops, row, starts[lagged], fanout
            )
            if loops[row] != 0:
                columns[out - 1], values[out - 1] = row, loops[row]
            scale = np.float32(left[row] * degree / max(count, 1))
            for k in range(np.uint64(out), np.uint64(out + count)):
                entry = np.uint64(start + columns[k])
                columns[k] = indices[entry]
                values[k] = scale * weights[entry] if len(weights) else scale
                prefetch(right, columns[k] if len(right) else 0, 1)
        lagged = i - 2 * _PREFETCH_ROWS
        if first <= lagged and len(right):
            _, _, out, count = _locate_row(
                indptr, diagonal_offsets, loops, rows[lagged], starts[lagged], fanout
            )
            for k in range(np.uint64(out), np.uint64(out + count)):
                values[k] *= right[np.uint32(columns[k])]


@compile_kernel
def relabel_columns(
    columns: np.ndarray, node_indices: np.ndarray, nodes: np.ndarray, count: int
) -> int:
    """Replace nodes by their indices among the first ``count`` of ``nodes``, appending new ones.

    ``node_indices`` holds -1 for each node that has no index yet, and ``nodes`` has one spare
    element. Returns the new count.
    """
    for k in range(len(columns)):
        prefetch(node_indices, columns[min(k + _PREFETCH_ENTRIES, len(columns) - 1)], 1)
        node = np.uint32(columns[k])
        index = node_indices[node]
        is_new = index < 0  # A branch would be mispredicted.
        index = count if is_new else index
        nodes[np.uint64(count)], node_indices[node], columns[k] = node, index, index
        count += is_new
    return count


@compile_kernel
def clear_node_indices(node_indices: np.ndarray, nodes: np.ndarray) -> None:
    for node in nodes:
        node_indices[np.uint32(node)] = -1


@compile_kernel
def mark_neighbors(
    indptr: np.ndarray, indices: np.ndarray, rows: np.ndarray, reached: np.ndarray
) -> None:
    for row in rows:
        for k in range(indptr[row], indptr[row + 1]):
            reached[np.uint32(indices[k])] = True
