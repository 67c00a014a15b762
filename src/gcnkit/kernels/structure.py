"""Building, transposing and scaling CSR arrays, in time linear in their size. Indices are int32."""

import numpy as np

from gcnkit.kernels.compilation import compile_kernel

NO_LOOPS, MISSING_LOOPS, ALL_LOOPS = range(3)


@compile_kernel
def _sort_into_buckets(
    keys: np.ndarray, items: np.ndarray, starts: np.ndarray, out: np.ndarray, order: np.ndarray
) -> None:
    for k in range(len(keys)):
        starts[keys[k] + 2] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    for k in range(len(keys)):
        index = starts[keys[k] + 1]
        starts[keys[k] + 1] = index + 1
        out[index] = items[k]
        order[index] = k


def sort_by_key(
    keys: np.ndarray, items: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort stably by keys below ``size``: each key's start, the items, and their old indices."""
    starts = np.zeros(size + 2, np.int32)
    out, order = np.empty_like(items), np.empty_like(items)
    _sort_into_buckets(keys, items, starts, out, order)
    return starts[:-1], out, order


def expand_row_indices(indptr: np.ndarray) -> np.ndarray:
    """Return the row of each entry."""
    return np.arange(len(indptr) - 1, dtype=np.int32).repeat(indptr[1:] - indptr[:-1])


@compile_kernel
def _is_sorted(major: np.ndarray, minor: np.ndarray) -> bool:
    for k in range(1, len(major)):
        if major[k] < major[k - 1] or (major[k] == major[k - 1] and minor[k] < minor[k - 1]):
            return False
    return True


@compile_kernel
def _merge_sorted_pairs(
    rows: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
    loop_mode: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    entries: np.ndarray,
    loop_entries: np.ndarray,
) -> int:
    k = size = loop_count = 0
    for row in range(len(indptr) - 1):
        indptr[row] = size
        previous = -1
        needs_loop = loop_mode != NO_LOOPS
        while True:
            has_pair = k < len(order) and rows[order[k]] == row
            column = columns[order[k]] if has_pair else row + 1
            if needs_loop and column >= row:
                needs_loop = False
                if column != row or loop_mode == ALL_LOOPS:
                    indices[size] = previous = row
                    loop_entries[loop_count] = size
                    size += 1
                    loop_count += 1
            if not has_pair:
                break
            if column != previous:
                indices[size] = previous = column
                size += 1
            entries[order[k]] = size - 1
            k += 1
    indptr[len(indptr) - 1] = size
    return loop_count


def build_csr(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], loop_mode: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Turn pairs, which must lie within ``shape``, into sorted CSR arrays without repeats.

    Returns ``indptr``, ``indices``, the entry that each pair went to, and the diagonal entries
    that ``loop_mode`` selects: none, those that no pair gave, or all.
    """
    rows, columns = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    order = np.arange(len(rows), dtype=np.int32)
    if _is_sorted(columns, rows):
        order = sort_by_key(rows, order, shape[0])[1]
    elif not _is_sorted(rows, columns):
        _, rows_by_column, order = sort_by_key(columns, rows, shape[1])
        order = sort_by_key(rows_by_column, order, shape[0])[1]
    loop_capacity = 0 if loop_mode == NO_LOOPS else shape[0]
    indptr, indices = (
        np.empty(shape[0] + 1, np.int32),
        np.empty(len(rows) + loop_capacity, np.int32),
    )
    entries, loop_entries = np.empty_like(order), np.empty(loop_capacity, np.int32)
    loop_count = _merge_sorted_pairs(
        rows, columns, order, loop_mode, indptr, indices, entries, loop_entries
    )
    return indptr, indices[: indptr[-1]], entries, loop_entries[:loop_count]


@compile_kernel
def _matches_transpose(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, cursors: np.ndarray
) -> bool:
    for row in range(len(indptr) - 1):
        for k in range(indptr[row], indptr[row + 1]):
            column = indices[k]
            transposed = cursors[column]
            if (
                transposed == indptr[column + 1]
                or indices[transposed] != row
                or values[transposed] != values[k]
            ):
                return False
            cursors[column] = transposed + 1
    return True


def is_symmetric(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray) -> bool:
    """Return whether a square, sorted CSR matrix equals its transpose."""
    return _matches_transpose(indptr, indices, values, indptr.copy())


@compile_kernel
def sum_rows(indptr: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        total = 0.0
        for k in range(indptr[row], indptr[row + 1]):
            total += values[np.uint32(k)]
        out[row] = total


@compile_kernel
def divide_entries(
    indptr: np.ndarray,
    indices: np.ndarray,
    divisors: np.ndarray,
    scales_columns: bool,
    values: np.ndarray,
) -> None:
    """Divide each value by its row's divisor, and if ``scales_columns`` also by its column's."""
    for row in range(len(divisors)):
        row_divisor = np.float64(divisors[row])
        for k in range(indptr[row], indptr[row + 1]):
            column_divisor = np.float64(divisors[np.uint32(indices[k])]) if scales_columns else 1.0
            values[k] /= row_divisor * column_divisor
