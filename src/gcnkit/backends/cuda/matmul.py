"""Triton kernels for the product of a tall matrix with a weight matrix, and for its gradients.

Float32 operands are split into parts that the tensor cores multiply, which keeps float32's
precision. With ``use_bfloat16`` they are rounded instead. Sums are always in float32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gcnkit.backends.cuda.pointwise import (
    MASK_ARGUMENTS,
    compute_dropout_factors,
    divide_up,
    launch_kernel,
    round_up_to_power_of_two,
    unpack_mask,
)
from gcnkit.backends.interfaces import KEEP_ALL, DropoutMask

_PRECISION = "tf32x3"
# The largest blocks, the warps and the pipeline stages. They need 64 kB of shared memory, which
# every supported GPU has. The transposed product also has a number of programs.
_CONFIG = (128, 64, 32, 8, 3)
_TRANSPOSED_CONFIG = (64, 64, 32, 4, 3, 528)


@triton.jit
def _accumulate_product(left, right, total, PRECISION: tl.constexpr):
    if PRECISION == "bf16":
        total = tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16), total)
    else:
        total = tl.dot(left, right, total, input_precision=PRECISION)
    return total


@triton.jit(do_not_specialize=["row_count", *MASK_ARGUMENTS])
def _matmul_kernel(
    x, weight, bias, gate, output, row_count,
    seed_pointer, seed_offset: tl.int64, threshold: tl.int64, scale,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr, DEPTH_STRIDE: tl.constexpr,
    WIDTH_STRIDE: tl.constexpr, HAS_RELU: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr, BLOCK_DEPTH: tl.constexpr,
):  # fmt: skip
    # Programs that read the same rows of x are adjacent, and so share the cache.
    program, column_blocks = tl.program_id(0), (WIDTH + BLOCK_WIDTH - 1) // BLOCK_WIDTH
    rows = (program // column_blocks).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    columns = program % column_blocks * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)[None, :]
    total = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32)
    for first in range(0, DEPTH, BLOCK_DEPTH):
        depths = first + tl.arange(0, BLOCK_DEPTH)
        is_left = (rows < row_count) & (depths[None, :] < DEPTH)
        left = tl.load(x + rows * DEPTH + depths[None, :], is_left, 0.0)
        pointers = weight + depths[:, None] * DEPTH_STRIDE + columns * WIDTH_STRIDE
        right = tl.load(pointers, (depths[:, None] < DEPTH) & (columns < WIDTH), 0.0)
        total = _accumulate_product(left, right, total, PRECISION)
    offsets, is_valid = rows * WIDTH + columns, (rows < row_count) & (columns < WIDTH)
    if bias is not None:
        total += tl.load(bias + columns, columns < WIDTH, 0.0)
    if gate is not None:
        total *= tl.where(tl.load(gate + offsets, is_valid, 0.0).to(tl.float32) > 0, scale, 0.0)
    if HAS_RELU:
        total = tl.where(total <= 0, 0.0, total)
        total *= compute_dropout_factors(offsets, seed_pointer, seed_offset, threshold, scale)
    tl.store(output + offsets, total, is_valid)


def _choose_block(size: int, max_size: int) -> int:
    return min(max(round_up_to_power_of_two(size), 16), max_size)


def multiply_dense(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    relu_mask: DropoutMask | None = None,
    gate: tuple[Tensor, float] | None = None,
    use_bfloat16: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Return ``x weight + bias`` as ``dtype``, for a contiguous ``x``.

    Args:
        relu_mask: Also apply a ReLU, then this dropout mask.
        gate: The output and the scale of a ReLU with dropout, whose backward pass is applied.
    """
    (row_count, depth), width = x.shape, weight.shape[1]
    output = x.new_empty(row_count, width, dtype=dtype)
    block_rows, max_width, max_depth, warp_count, stage_count = _CONFIG
    block_width, block_depth = _choose_block(width, max_width), _choose_block(depth, max_depth)
    mask = relu_mask or KEEP_ALL._replace(scale=gate[1] if gate else 1.0)
    launch_kernel(
        _matmul_kernel, (divide_up(row_count, block_rows) * divide_up(width, block_width),),
        x, weight, bias, gate and gate[0], output, row_count, *unpack_mask(mask, x.device),
        depth, width, *weight.stride(), relu_mask is not None,
        "bf16" if use_bfloat16 else _PRECISION, block_rows, block_width, block_depth,
        num_warps=warp_count, num_stages=stage_count,
    )  # fmt: skip
    return output


@triton.jit(do_not_specialize=["row_count", "rows_per_split"])
def _transposed_matmul_kernel(
    x, y, partial_sums, row_count, rows_per_split,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_HEIGHT: tl.constexpr, BLOCK_WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    x_columns = tl.program_id(0) * BLOCK_HEIGHT + tl.arange(0, BLOCK_HEIGHT)[:, None]
    y_columns = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)[None, :]
    split = tl.program_id(2).to(tl.int64)
    total = tl.zeros((BLOCK_HEIGHT, BLOCK_WIDTH), tl.float32)
    for first in range(0, rows_per_split, BLOCK_ROWS):
        rows = split * rows_per_split + first + tl.arange(0, BLOCK_ROWS)
        is_left = (rows[None, :] < row_count) & (x_columns < HEIGHT)
        left = tl.load(x + rows[None, :] * HEIGHT + x_columns, is_left, 0.0)
        is_right = (rows[:, None] < row_count) & (y_columns < WIDTH)
        right = tl.load(y + rows[:, None] * WIDTH + y_columns, is_right, 0.0)
        total = _accumulate_product(left, right, total, PRECISION)
    pointers = partial_sums + (split * HEIGHT + x_columns) * WIDTH + y_columns
    tl.store(pointers, total, (x_columns < HEIGHT) & (y_columns < WIDTH))


def multiply_transposed(
    x: Tensor, y: Tensor, output: Tensor | None = None, *, use_bfloat16: bool = False
) -> Tensor:
    """Return ``xᵀ y`` in float32 for tall contiguous matrices, summed in a fixed order."""
    (row_count, height), width = x.shape, y.shape[1]
    max_height, max_width, block_rows, warp_count, stage_count, program_count = _TRANSPOSED_CONFIG
    block_height, block_width = _choose_block(height, max_height), _choose_block(width, max_width)
    grid = divide_up(height, block_height), divide_up(width, block_width)
    max_split_count = max(program_count // (grid[0] * grid[1]), 1)
    rows_per_split = max(divide_up(row_count, max_split_count * block_rows), 1) * block_rows
    split_count = divide_up(row_count, rows_per_split)
    partial_sums = x.new_empty(split_count, height, width, dtype=torch.float32)
    launch_kernel(
        _transposed_matmul_kernel, (*grid, split_count),
        x, y, partial_sums, row_count, rows_per_split, height, width,
        "bf16" if use_bfloat16 else _PRECISION, block_height, block_width, block_rows,
        num_warps=warp_count, num_stages=stage_count,
    )  # fmt: skip
    return torch.sum(partial_sums, 0, out=output)
