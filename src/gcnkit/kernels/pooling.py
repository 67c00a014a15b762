"""The sum, mean and maximum over each graph's nodes, and copying graphs into a batch."""

import numpy as np

from gcnkit.kernels.compilation import compile_kernel
from gcnkit.kernels.threads import ParallelKernel, split_range


@ParallelKernel
def pool_segments(
    thread: int,
    thread_count: int,
    x: np.ndarray,
    starts: np.ndarray,
    scale: float,
    argmax_rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """``out[graph]`` is ``[scale * sum, mean, max]``, and zeros for a graph without nodes.

    ``argmax_rows`` receives the row of each maximum.
    """
    width = x.shape[1]
    for graph in range(*split_range(thread, thread_count, len(out))):
        first, last = starts[graph], starts[graph + 1]
        total, mean, maximum, argmax = (
            out[graph, 0],
            out[graph, 1],
            out[graph, 2],
            argmax_rows[graph],
        )
        for j in range(width):
            total[j] = maximum[j] = x[first, j] if last > first else 0
            argmax[j] = first
        for row in range(first + 1, last):
            values = x[row]
            for j in range(width):
                value, previous = values[j], maximum[j]
                total[j] += value
                argmax[j] = np.int32(row) if value > previous else argmax[j]
                maximum[j] = value if value > previous else previous
        inverse_size, factor = x.dtype.type(1 / max(last - first, 1)), x.dtype.type(scale)
        for j in range(width):
            mean[j] = total[j] * inverse_size
            total[j] *= factor


@ParallelKernel
def backpropagate_pooling(
    thread: int,
    thread_count: int,
    gradient: np.ndarray,
    starts: np.ndarray,
    scale: float,
    argmax_rows: np.ndarray,
    out: np.ndarray,
) -> None:
    width = out.shape[1]
    for graph in range(*split_range(thread, thread_count, len(gradient))):
        first, last = starts[graph], starts[graph + 1]
        if last == first:
            continue
        inverse_size, factor = out.dtype.type(1 / (last - first)), out.dtype.type(scale)
        total, mean = gradient[graph, 0], gradient[graph, 1]
        for row in range(first, last):
            target = out[row]
            for j in range(width):
                target[j] = total[j] * factor + mean[j] * inverse_size
        for j in range(width):
            out[argmax_rows[graph, j], j] += gradient[graph, 2, j]


@compile_kernel
def copy_diagonal_blocks(
    matrix: tuple[np.ndarray, np.ndarray, np.ndarray],
    rows: np.ndarray,
    columns: np.ndarray,
    selected: np.ndarray,
    out: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Copy the ``selected`` diagonal blocks of a CSR matrix to ``out``, as a smaller such matrix.

    Block ``b`` starts at row ``rows[b]`` and column ``columns[b]``.
    """
    (indptr, indices, values), (new_indptr, new_indices, new_values) = matrix, out
    row = column = entry = 0
    new_indptr[0] = 0
    for block in selected:
        first, last = rows[block], rows[block + 1]
        start, count = indptr[first], indptr[last] - indptr[first]
        shift = np.int32(column - columns[block])
        for i in range(1, last - first + 1):
            new_indptr[np.uint64(row + i)] = indptr[np.uint64(first + i)] - start + entry
        for k in range(count):
            new_indices[np.uint64(entry + k)] = indices[np.uint64(start + k)] + shift
            new_values[np.uint64(entry + k)] = values[np.uint64(start + k)]
        row, entry = row + last - first, entry + count
        column += columns[block + 1] - columns[block]
