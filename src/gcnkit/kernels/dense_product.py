"""Products of a tall float32 matrix with a small one.

PyTorch's BLAS reaches about two thirds of what AMD processors can do at these shapes. On other
processors it is used as it is.
"""

import math

import numpy as np
from llvmlite import binding

from gcnkit.kernels.compilation import compile_inline
from gcnkit.kernels.simd import TILE_COLUMNS, TILE_ROWS, copy_panel, multiply_tile, prefetch
from gcnkit.kernels.threads import ParallelKernel, split_range

IS_FASTER_THAN_BLAS = binding.get_host_cpu_name().startswith("znver")
# The small matrix must stay in the core's own cache.
MAX_WEIGHT_COUNT = 1 << 17
CHUNK_ROWS = 96


def allocate_panels(thread_count: int, depth: int, width: int) -> np.ndarray:
    """Return storage for each thread's copy of a ``[depth, width]`` matrix, as column panels."""
    shape = (thread_count, -(-width // TILE_COLUMNS), depth, TILE_COLUMNS)
    size = math.prod(shape)
    storage = np.zeros(size + 16, np.float32)
    start = -storage.ctypes.data % 64 // 4
    return storage[start : start + size].reshape(shape)


@compile_inline
def _pack_panels(
    matrix: np.ndarray, first: int, depth: int, packed: np.ndarray, thread: int
) -> None:
    width = matrix.shape[1]
    for panel in range(packed.shape[1]):
        column = panel * TILE_COLUMNS
        target = (thread * packed.shape[1] + panel) * packed.shape[2] * TILE_COLUMNS
        copy_panel((packed, matrix), (target, first * width + column, width, width - column, depth))


@ParallelKernel
def multiply_dense(
    thread: int,
    thread_count: int,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    packed: np.ndarray,
    out: np.ndarray,
) -> None:
    """``out = x weight + bias``. ``packed`` is from ``allocate_panels``."""
    first, last = split_range(thread, thread_count, len(x))
    depth, width = weight.shape
    count = packed.shape[1]
    _pack_panels(weight, 0, depth, packed, thread)
    # Each tile of a row block prefetches a slice of a later block.
    prefetch_count = TILE_ROWS * depth // count + 1
    for row in range(first, last, TILE_ROWS):
        rows = min(TILE_ROWS, last - row)
        for panel in range(count):
            column = panel * TILE_COLUMNS
            prefetch(x, (row + 2 * TILE_ROWS) * depth + panel * prefetch_count, prefetch_count)
            prefetch(out, (row + TILE_ROWS) * width + TILE_ROWS * column, TILE_ROWS * TILE_COLUMNS)
            weights = (thread * count + panel) * depth * TILE_COLUMNS
            multiply_tile(
                (out, bias, x, packed),
                (row * width + column, column, row * depth, weights),
                (width, 0, depth, 1, rows, min(TILE_COLUMNS, width - column), depth),
            )


@ParallelKernel
def multiply_transposed(
    thread: int,
    thread_count: int,
    x: np.ndarray,
    y: np.ndarray,
    packed: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each thread's term of ``xᵀ y`` to ``out[thread]``.

    ``packed`` is ``allocate_panels(thread_count, CHUNK_ROWS, y.shape[1])``.
    """
    first, last = split_range(thread, thread_count, len(x))
    height, width, count = x.shape[1], y.shape[1], packed.shape[1]
    # Each tile of a chunk of rows prefetches a slice of the next chunk.
    tile_count = (height + TILE_ROWS - 1) // TILE_ROWS * count
    x_prefetch_count, y_prefetch_count = (
        CHUNK_ROWS * height // tile_count + 1,
        CHUNK_ROWS * width // tile_count + 1,
    )
    for start in range(first, last, CHUNK_ROWS):
        depth = min(CHUNK_ROWS, last - start)
        _pack_panels(y, start, depth, packed, thread)
        for tile in range(tile_count):
            row, panel = tile // count * TILE_ROWS, tile % count
            column = panel * TILE_COLUMNS
            prefetch(x, (start + depth) * height + tile * x_prefetch_count, x_prefetch_count)
            prefetch(y, (start + depth) * width + tile * y_prefetch_count, y_prefetch_count)
            sums = (thread * height + row) * width + column
            right = (thread * count + panel) * CHUNK_ROWS * TILE_COLUMNS
            rows, columns = min(TILE_ROWS, height - row), min(TILE_COLUMNS, width - column)
            multiply_tile(
                (out, out, x, packed),
                (sums, sums, start * height + row, right),
                (width, width, 1, height, rows, columns, depth),
            )
