"""Adjacency and feature matrices, validated and in the form that `GraphData` holds."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.graph import Matrix
from gcnkit.io.reading.chunked_csr import (
    Entries,
    iterate_row_chunks,
    make_canonical_csr,
    partition_by_row,
    stack_row_chunks,
    sum_entries,
    transpose_csr,
)
from gcnkit.storage import limits, spool

# The range of the largest weight in which products of degrees stay finite in float32.
WEIGHT_SCALE_RANGE = (1e-15, 1e15)
_MIN_POSITIVE_WEIGHT = float(np.finfo(np.float32).smallest_normal)


def check_graph_size(node_count: int, edge_count: int, source: str, node_bytes: int = 100) -> None:
    limits.check_count(node_count, limits.MAX_NODES, "nodes", source)
    limits.check_count(edge_count, limits.MAX_EDGES, "edges", source)
    remedy = "Use a smaller graph or a machine with more memory."
    limits.check_memory(node_count * node_bytes, f"A graph of {node_count:,} nodes", remedy)


def convert_to_adjacency(matrix: Any, source: str, is_square: bool = True) -> sp.csr_array:
    """Return a validated float32 CSR copy of a matrix of weights."""
    matrix = convert_to_matrix(matrix, source)
    if matrix.ndim != 2 or (is_square and matrix.shape[0] != matrix.shape[1]):
        raise InputError(f"An adjacency matrix is square, but {source} has shape {matrix.shape}.")
    if not min(matrix.shape):
        raise InputError(f"There are no nodes in {source}.")
    check_graph_size(max(matrix.shape), getattr(matrix, "nnz", 0), source)
    if matrix.dtype.kind != "f" or matrix.dtype == np.float16:
        matrix = matrix.astype(np.float32)
    matrix = sp.csr_array(matrix, copy=True)
    matrix.sum_duplicates()
    adjacency = _convert_weights(matrix, source)
    _check_weight_scale(matrix.data, source)
    return adjacency


def merge_edges(
    source: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray | None,
    node_count: int,
    directed: bool,
    notes: list[str],
) -> sp.csr_array:
    """Build the adjacency matrix of a list of edges.

    Duplicates in one direction are summed if they have weights, and otherwise count once. An
    undirected pair takes the larger weight of its two directions.
    """
    transpose = None
    if weights is not None:
        matrix = sum_entries(lambda b: (source[b], target[b], weights[b]), len(source), node_count)
    elif directed or len(source) > spool.get_chunk_size():
        matrix = _build_pattern(source, target, node_count)
        transpose = None if directed else _build_pattern(target, source, node_count)
    else:
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(_build_pattern, target, source, node_count)
            matrix, transpose = _build_pattern(source, target, node_count), future.result()
    if duplicate_count := len(source) - matrix.nnz:
        action = "Merged" if weights is None else "Added up the weights of"
        notes.append(f"{action} {format_count(duplicate_count, 'repeated edge')}.")
    if weights is not None:
        if zero_count := int(matrix.nnz - np.count_nonzero(matrix.data)):
            notes.append(f"Left out {format_count(zero_count, 'edge')} of weight 0.")
        matrix = stack_row_chunks(
            _convert_weights(chunk, "the summed edges", first_row)
            for first_row, (chunk,) in iterate_row_chunks(matrix)
        )
        _check_weight_scale(weights, "the edges")
    if loop_count := int(np.count_nonzero(matrix.diagonal())):
        notes.append(f"Kept {format_count(loop_count, 'self-loop')}.")
    if directed:
        return stack_row_chunks(_compact_csr(chunk) for _, (chunk,) in iterate_row_chunks(matrix))
    symmetric = symmetrize_adjacency(matrix, transpose)
    if reciprocal_count := matrix.nnz - loop_count - (symmetric.nnz - loop_count) // 2:
        rule = "" if weights is None else ", each with its larger weight"
        merged = format_count(reciprocal_count, "edge")
        notes.append(f"Merged {merged} listed in both directions{rule}.")
    return symmetric


def compute_earliest_times(
    source: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray | None,
    times: np.ndarray,
    adjacency: sp.csr_array,
    directed: bool,
) -> tuple[np.ndarray, bool]:
    """Return, for each entry of ``adjacency``, the earliest time of the edges merged into it.

    The second result is whether any entry's weight includes an edge of a later time.
    """

    def get_entries(batch: slice) -> Entries:
        mask = slice(None) if weights is None else weights[batch] > 0
        rows, columns, values = (array[batch][mask] for array in (source, target, times))
        if directed:
            return rows, columns, values
        return np.append(rows, columns), np.append(columns, rows), np.tile(values, 2)

    earliest, has_later_repeats = spool.ArrayBuilder(), False
    chunks = partition_by_row(get_entries, len(source), adjacency.shape[0])
    for chunk, (rows, columns, values) in chunks:
        keys = pack_pairs(rows, columns)
        order = np.lexsort((values, keys))
        keys, values = keys[order], values[order]
        entry_keys = pack_pairs(*adjacency[chunk].tocoo().coords)
        earliest.append(values[np.searchsorted(keys, entry_keys)])
        if weights is not None:
            has_later_repeats |= bool(((keys[1:] == keys[:-1]) & (values[1:] > values[:-1])).any())
    return earliest.build_array(), has_later_repeats


def symmetrize_adjacency(
    matrix: sp.csr_array, transpose: sp.csr_array | None = None
) -> sp.csr_array:
    """Return the elementwise maximum of ``matrix`` and its transpose."""
    chunks = iterate_row_chunks(matrix, transpose_csr(matrix) if transpose is None else transpose)
    return stack_row_chunks(_compact_csr(first.maximum(second)) for _, (first, second) in chunks)


def convert_to_features(matrix: Any, source: str) -> Matrix:
    """Return a float32 matrix that shares memory where it can. NaN marks a missing value."""
    matrix = convert_to_matrix(matrix, source)
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1)
    if matrix.ndim != 2:
        raise InputError(f"Features have a row for each node; {source} has shape {matrix.shape}.")
    check_graph_size(matrix.shape[0], 0, source)
    limits.check_count(matrix.shape[1], limits.MAX_FEATURES, "features", source)
    with np.errstate(over="ignore", invalid="ignore"):
        if sp.issparse(matrix):
            features = sp.csr_array(matrix).astype(np.float32, copy=False)
            if not features.has_canonical_format:
                features = features.copy()
                features.sum_duplicates()
            features = _narrow_indices(features)
            values = features.data
        elif matrix.dtype == np.float32 and matrix.flags.c_contiguous:
            features = values = matrix
        else:
            features = values = spool.concatenate_arrays(
                np.ascontiguousarray(matrix[rows], "f4")
                for rows in spool.list_chunks(*matrix.shape)
            )
        is_finite = np.isfinite(values.sum())
    for chunk in () if is_finite else spool.list_chunks(values.size):
        if (is_infinite := np.isinf(values.reshape(-1)[chunk])).any():
            row, column = _locate_entry(features, chunk.start + int(is_infinite.argmax()))
            raise InputError(
                f"Row {row}, column {column} (counting from 0) of {source} is infinite, or too "
                "large for float32. Correct it, or write NaN for a missing value."
            )
    return features


def take_rows(features: Matrix, rows: np.ndarray) -> Matrix:
    """Return ``features[rows]``, with a row of zeros for each -1."""
    if np.array_equal(rows, np.arange(features.shape[0])):
        return features
    is_present, width = rows >= 0, features.shape[1]
    if isinstance(features, np.ndarray):
        size = 0 if spool.is_spilling() else 4 * len(rows) * width
        limits.check_memory(size, "A row of features for every node", "Pass a sparse matrix.")

        def take_chunk(chunk: slice) -> np.ndarray:
            result = np.zeros((chunk.stop - chunk.start, width), np.float32)
            result[is_present[chunk]] = features[rows[chunk][is_present[chunk]]]
            return result

        return spool.concatenate_arrays(map(take_chunk, spool.list_chunks(len(rows), width)))
    present = features[rows[is_present]]
    indptr = present.indptr[np.concatenate([[0], np.cumsum(is_present)])]
    return sp.csr_array((present.data, present.indices, indptr), shape=(len(rows), width))


def convert_to_matrix(matrix: Any, source: str) -> Any:
    """Return a real-valued array, or a sparse matrix whose indices are in bounds."""
    if hasattr(matrix, "detach"):
        matrix = _convert_tensor(matrix.detach().cpu())
    try:
        if not sp.issparse(matrix):
            matrix = np.asarray(matrix)
            if matrix.dtype == object:
                matrix = matrix.astype(np.float64)
        elif matrix.format in ("csr", "csc", "bsr"):
            # The check may change the index types, so it runs on a shallow copy.
            matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
            matrix.check_format(full_check=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot use {source} as a matrix of numbers: {error}.") from error
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"There should be real numbers in {source}, not {matrix.dtype} values.")
    return matrix


def _convert_tensor(tensor: Any) -> Any:
    if tensor.is_floating_point():
        tensor = tensor.float()
    if "sparse" not in str(tensor.layout):
        return tensor.numpy()
    entries = tensor.to_sparse_coo().coalesce()
    return sp.coo_array((entries.values().numpy(), entries.indices().numpy()), tuple(tensor.shape))


def _convert_weights(matrix: sp.csr_array, source: str, first_row: int = 0) -> sp.csr_array:
    """Return a canonical matrix as float32. A positive weight never underflows to 0."""
    with np.errstate(over="ignore"):
        adjacency = matrix.astype(np.float32)
    weights = adjacency.data
    if len(weights) and not _MIN_POSITIVE_WEIGHT <= weights.min() <= weights.max() < np.inf:
        if (is_invalid := ~((matrix.data >= 0) & (weights < np.inf))).any():
            row, column = _locate_entry(adjacency, entry := int(is_invalid.argmax()))
            raise InputError(
                f"Row {first_row + row}, column {column} (counting from 0) of {source} has the "
                f"weight {weights[entry]}. Weights must be finite and not negative."
            )
        np.maximum(weights, _MIN_POSITIVE_WEIGHT, out=weights, where=matrix.data > 0)
    return _compact_csr(adjacency)


def _check_weight_scale(weights: np.ndarray, source: str) -> None:
    largest, (low, high) = float(weights.max(initial=0)), WEIGHT_SCALE_RANGE
    if largest and not low <= largest <= high:
        raise InputError(
            f"The largest weight of {source} is {largest:g}; it must be in [{low:g}, {high:g}] for "
            "float32 arithmetic. Rescale the weights, or drop their column with `ignore`."
        )


def _build_pattern(rows: np.ndarray, columns: np.ndarray, size: int) -> sp.csr_array:
    """Return the boolean matrix of the pairs. Sorting packed pairs is faster than SciPy's COO."""

    def build_chunk(entries: Entries, height: int) -> sp.csr_array:
        keys = pack_pairs(*entries)
        keys.sort()
        is_first = np.ones(len(keys), bool)
        np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
        keys = keys[is_first]
        indptr = np.searchsorted(keys, np.arange(height + 1, dtype=np.int64) << 32).astype(np.int32)
        return make_canonical_csr(np.ones(len(keys), bool), keys.astype(np.int32), indptr, size)

    chunks = partition_by_row(lambda batch: (rows[batch], columns[batch]), len(rows), size)
    return stack_row_chunks(build_chunk(each, chunk.stop - chunk.start) for chunk, each in chunks)


def pack_pairs(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    keys = rows.astype(np.int64)
    keys <<= 32
    keys |= columns
    return keys


def _locate_entry(matrix: Matrix, entry: int) -> tuple[int, int]:
    if isinstance(matrix, np.ndarray):
        return divmod(entry, matrix.shape[1])
    return int(np.searchsorted(matrix.indptr, entry, "right")) - 1, int(matrix.indices[entry])


def _compact_csr(matrix: sp.csr_array) -> sp.csr_array:
    """Convert in place to float32 values without explicit zeros, and to int32 indices."""
    matrix.data = matrix.data.astype(np.float32, copy=False)
    if not matrix.data.all():
        matrix.eliminate_zeros()
    return _narrow_indices(matrix)


def _narrow_indices(matrix: sp.csr_array) -> sp.csr_array:
    if matrix.nnz < 2**31:
        matrix.indices = matrix.indices.astype(np.int32, copy=False)
        matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    return matrix
