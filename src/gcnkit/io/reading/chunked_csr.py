"""CSR matrices that are built and read in row chunks, each with a bounded number of entries."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from gcnkit.storage import spool

type Entries = tuple[np.ndarray, ...]  # The row of each entry, then any parallel arrays.

_BIN_BITS = 16  # NumPy uses radix sort for integers of this size.


def partition_by_row(
    get_entries: Callable[[slice], Entries], entry_count: int, row_count: int
) -> Iterator[tuple[slice, Entries]]:
    """Yield the rows of each chunk, and its entries in input order with chunk-relative rows.

    Args:
        get_entries: Returns the entries for a slice of ``range(entry_count)``.
    """
    batches = spool.list_chunks(entry_count)
    if len(batches) == 1:
        yield slice(0, row_count), get_entries(batches[0])
        return
    shift = max((row_count - 1).bit_length() - _BIN_BITS, 0)
    bin_count = ((row_count - 1) >> shift) + 1
    counts = np.array(
        [np.bincount(get_entries(batch)[0] >> shift, minlength=bin_count) for batch in batches],
        "i4",
    )
    boundaries = _find_boundaries(np.append(0, counts.sum(axis=0).cumsum()))
    chunk_of_bin = np.arange(len(boundaries) - 1, dtype=np.uint16).repeat(np.diff(boundaries))

    # Each batch is sorted by chunk and stored. A chunk then consists of one run from each batch.
    builders = [spool.ArrayBuilder() for _ in get_entries(slice(0, 0))]
    for batch in batches:
        arrays = get_entries(batch)
        order = np.argsort(chunk_of_bin.take(arrays[0] >> shift), kind="stable")
        for builder, array in zip(builders, arrays, strict=True):
            builder.append(array.take(order))
    del arrays, order
    stored = [builder.build_array() for builder in builders]
    lengths = np.add.reduceat(counts, boundaries[:-1], axis=1, dtype=np.int64)
    stops = lengths.cumsum().reshape(lengths.shape)
    for chunk, (start, stop) in enumerate(pairwise((boundaries << shift).tolist())):
        ranges = zip(stops[:, chunk], lengths[:, chunk], strict=True)
        runs = [slice(end - length, end) for end, length in ranges]
        rows, *others = (np.concatenate([array[run] for run in runs]) for array in stored)
        rows -= start
        yield slice(start, min(stop, row_count)), (rows, *others)


def iterate_row_chunks(*matrices: sp.csr_array) -> Iterator[tuple[int, list[sp.csr_array]]]:
    """Yield the first row of each chunk, and that chunk of each of the equally tall matrices."""
    if sum(matrix.nnz for matrix in matrices) <= spool.get_chunk_size():
        yield 0, list(matrices)
        return
    indptr = np.add.reduce([matrix.indptr for matrix in matrices], dtype=np.int64)
    for start, stop in pairwise(_find_boundaries(indptr).tolist()):
        yield start, [matrix[start:stop] for matrix in matrices]


def stack_row_chunks(chunks: Iterable[sp.csr_array]) -> sp.csr_array:
    """Stack canonical matrices vertically."""
    data, indices, indptr = spool.ArrayBuilder(), spool.ArrayBuilder(), [np.zeros(1, np.int32)]
    for chunk in chunks:
        indptr.append((chunk.indptr[1:] + indices.length).astype(np.int32, copy=False))
        data.append(chunk.data)
        indices.append(chunk.indices.astype(np.int32, copy=False))
    width = chunk.shape[1]
    return make_canonical_csr(
        data.build_array(), indices.build_array(), np.concatenate(indptr), width
    )


def make_canonical_csr(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int
) -> sp.csr_array:
    """Wrap sorted, duplicate-free arrays without copying, so that SciPy does not sort them."""
    matrix = sp.csr_array((data, indices, indptr), (len(indptr) - 1, width))
    matrix.has_canonical_format = True
    return matrix


def transpose_csr(matrix: sp.csr_array) -> sp.csr_array:
    """Transpose a square matrix."""
    if matrix.nnz <= spool.get_chunk_size():
        return matrix.T.tocsr()
    size, indptr = matrix.shape[0], matrix.indptr

    def get_entries(batch: slice) -> Entries:
        bounds = np.array([batch.start, batch.stop], indptr.dtype)
        first, last = np.searchsorted(indptr, bounds, "right")
        lengths = np.diff(indptr[first - 1 : last + 1].clip(batch.start, batch.stop))
        rows = np.arange(first - 1, first - 1 + len(lengths), dtype=np.int32).repeat(lengths)
        return matrix.indices[batch], rows, matrix.data[batch]

    return sum_entries(get_entries, matrix.nnz, size)


def sum_entries(get_entries: Callable[[slice], Entries], count: int, size: int) -> sp.csr_array:
    """Build a square matrix from ``count`` (row, column, value) entries, summing duplicates."""
    return stack_row_chunks(
        sp.csr_array((values, (rows, columns)), shape=(chunk.stop - chunk.start, size))
        for chunk, (rows, columns, values) in partition_by_row(get_entries, count, size)
    )


def _find_boundaries(indptr: np.ndarray) -> np.ndarray:
    """Return the first row of each chunk, followed by the number of rows."""
    changes = np.flatnonzero(np.diff(indptr[:-1] // spool.get_chunk_size())) + 1
    return np.concatenate([[0], changes, [len(indptr) - 1]])
