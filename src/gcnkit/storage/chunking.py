"""Matrices with one row per node: in memory, or in a temporary file if they are too large."""

import math
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from gcnkit.storage.limits import get_memory_limit

type Matrix = np.ndarray | sp.csr_array

_MAX_MEMORY_SHARE = 1 / 12  # Of one matrix. Several are alive at once.
_CHUNK_SIZE = 1 << 22


def exceeds_memory_share(size: float) -> bool:
    """Return whether a matrix of `size` bytes belongs on disk."""
    return size > _MAX_MEMORY_SHARE * (get_memory_limit() or math.inf)


def count_bytes(matrix: Matrix) -> int:
    return matrix.nbytes if isinstance(matrix, np.ndarray) else 8 * matrix.nnz


def iterate_chunks(height: int, width: int, cached: bool = False) -> Iterator[slice]:
    """Yield row slices that are small enough to copy or, if `cached`, to fit the CPU cache."""
    step = max(_CHUNK_SIZE // (16 if cached else 1) // max(width, 1), 1)
    return (slice(start, min(start + step, height)) for start in range(0, height, step))


def allocate_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Return an array of zeros, which is memory-mapped if it `exceeds_memory_share`."""
    if not exceeds_memory_share(size := math.prod(shape) * np.dtype(dtype).itemsize):
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        # With a sparse file, a full disk would raise SIGBUS at some later access.
        for chunk in iterate_chunks(size, 1):
            file.write(bytes(chunk.stop - chunk.start))
        return _map_file(file, dtype).reshape(shape)


def stack_chunks(height: int, compute: Callable[[slice], Matrix | None]) -> Matrix | None:
    """Build a matrix of `height` rows from ``compute(rows)``, without a second copy in memory."""
    first = compute(slice(0, min(height, max(_CHUNK_SIZE >> 9, 1))))
    if first is None or first.shape[0] == height:
        return first
    width, values_per_row = first.shape[1], first.size / first.shape[0]
    chunks = iterate_chunks(height, math.ceil(values_per_row))
    if isinstance(first, np.ndarray):
        result = allocate_zeros((height, width))
        for rows in chunks:
            result[rows] = compute(rows)
        return result
    if not exceeds_memory_share(16 * values_per_row * height):
        return compute(slice(0, height))
    with tempfile.TemporaryFile() as values, tempfile.TemporaryFile() as indices:
        counts = [np.zeros(1, np.int64)]
        index_dtype = np.int32 if values_per_row * height < 2**30 else np.int64
        for rows in chunks:
            chunk = sp.csr_array(compute(rows))
            chunk.data.tofile(values)
            chunk.indices.astype(index_dtype).tofile(indices)
            counts.append(np.diff(chunk.indptr))
        indptr = np.concatenate(counts).cumsum()
        indptr = indptr.astype(index_dtype if indptr[-1] < 2**31 else np.int64)
        arrays = _map_file(values, np.float32), _map_file(indices, index_dtype), indptr
        return sp.csr_array(arrays, (height, width))


def _map_file(file: IO[bytes], dtype: Any) -> np.ndarray:
    """Return a writable map of `file`, which stays valid after the file is closed."""
    file.flush()
    return np.asarray(np.memmap(file, dtype, "r+"))
