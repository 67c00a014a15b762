"""Triton kernels that make one pass over their input: dropout, residual update, loss and Adam."""

import math
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gcnkit.backends.interfaces import ADAM_BETAS, ADAM_EPSILON, DropoutMask
from gcnkit.kernels.residual import LAYER_NORM_EPSILON

_BLOCK_SIZE = 1024
# The number of elements in a program's tile, for the kernels that reduce over rows.
_TILE_SIZE = 2048
_MAX_PARTIAL_SUM_COUNT = 1024
# A row must fit in one program's registers.
MAX_ROW_WIDTH = 8192


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Run ``kernel`` on the device of its first argument. An empty ``grid`` runs nothing."""
    if all(grid):
        with torch.cuda.device(arguments[0].get_device()):
            kernel[grid](*arguments, **options)


def divide_up(count: int, block_size: int) -> int:
    """``triton.cdiv`` without its call overhead."""
    return -(-count // block_size)


def round_up_to_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


@cache
def _get_zero_seed(device: torch.device) -> Tensor:
    return torch.zeros(1, dtype=torch.int64, device=device)


def unpack_mask(mask: DropoutMask, device: torch.device) -> tuple[Tensor, int, int, float]:
    """Return the kernel arguments ``seed_pointer, seed_offset, threshold, scale``.

    The seed is the sum of the first two: a captured step supplies it in device memory, and an eager
    step as a scalar, to one compiled kernel.
    """
    if isinstance(mask.seed, Tensor):
        return mask.seed, 0, mask.threshold, mask.scale
    return _get_zero_seed(device), mask.seed, mask.threshold, mask.scale


# Triton would compile a kernel again for each alignment or divisibility of these.
MASK_ARGUMENTS = ["seed_pointer", "seed_offset", "threshold"]


@triton.jit
def compute_dropout_factors(positions, seed_pointer, seed_offset, threshold, scale):
    """``scale`` at the kept flat ``positions`` and 0 elsewhere, as ``kernels.dropout.is_kept``."""
    seed = tl.load(seed_pointer) + seed_offset
    bits = positions.to(tl.uint32) + seed.to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * tl.full((), 0x7FEB352D, tl.uint32)
    bits = bits ^ (seed >> 32).to(tl.uint32)
    bits = (bits ^ (bits >> 15)) * tl.full((), 0x846CA68B, tl.uint32)
    return tl.where(bits >= threshold.to(tl.uint32), scale, 0.0)


@triton.jit(do_not_specialize=MASK_ARGUMENTS)
def _dropout_kernel(
    x, order, output, count, seed_pointer, seed_offset: tl.int64, threshold: tl.int64, scale,
    HAS_RELU: tl.constexpr, HAS_ORDER: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    offsets = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    values = tl.load(x + offsets, offsets < count, 0.0).to(tl.float32)
    if HAS_RELU:
        values = tl.where(values <= 0, 0.0, values)  # NaN stays NaN.
    positions = tl.load(order + offsets, offsets < count, 0) if HAS_ORDER else offsets
    values *= compute_dropout_factors(positions, seed_pointer, seed_offset, threshold, scale)
    tl.store(output + offsets, values, offsets < count)


def apply_dropout(
    x: Tensor, mask: DropoutMask, output: Tensor, order: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Write ``dropout(x)`` or ``dropout(relu(x))`` to ``output``, which may be ``x``.

    With ``order``, element k takes the mask of position ``order[k]``.
    """
    launch_kernel(
        _dropout_kernel, (divide_up(x.numel(), _BLOCK_SIZE),),
        x, order, output, x.numel(), *unpack_mask(mask, x.device),
        relu, order is not None, _BLOCK_SIZE,
    )  # fmt: skip
    return output


@triton.jit
def _relu_dropout_backward_kernel(gradient, output, count, scale, BLOCK_SIZE: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    is_active = tl.load(output + offsets, offsets < count, 0.0).to(tl.float32) > 0
    values = tl.load(gradient + offsets, offsets < count, 0.0).to(tl.float32)
    tl.store(gradient + offsets, values * tl.where(is_active, scale, 0.0), offsets < count)


def backpropagate_relu_dropout(gradient: Tensor, output: Tensor, scale: float) -> Tensor:
    """Multiply ``gradient`` in place by ``scale`` where ``output > 0``, and by 0 elsewhere."""
    grid = (divide_up(output.numel(), _BLOCK_SIZE),)
    launch_kernel(
        _relu_dropout_backward_kernel, grid, gradient, output, output.numel(), scale, _BLOCK_SIZE
    )
    return gradient


def _choose_tile(width: int) -> tuple[int, int]:
    block_width = round_up_to_power_of_two(width)
    return max(_TILE_SIZE // block_width, 1), block_width


@triton.jit(do_not_specialize=["row_count", *MASK_ARGUMENTS])
def _residual_kernel(
    z, gathered, affine, inverse_deviations, output, row_count, epsilon,
    seed_pointer, seed_offset: tl.int64, threshold: tl.int64, scale,
    WIDTH: tl.constexpr, GATHERED_WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    offsets, is_valid = rows * WIDTH + columns, (rows < row_count) & (columns < WIDTH)
    values = tl.load(z + offsets, is_valid, 0.0)
    values = tl.where(is_valid, values - tl.sum(values, 1)[:, None] / WIDTH, 0.0)
    inverse = 1 / tl.sqrt(tl.sum(values * values, 1)[:, None] / WIDTH + epsilon)
    values *= inverse
    tl.store(z + offsets, values, is_valid)
    tl.store(inverse_deviations + rows, inverse, rows < row_count)
    values *= tl.load(affine + columns, columns < WIDTH, 0.0)
    values += tl.load(affine + WIDTH + columns, columns < WIDTH, 0.0)
    values = tl.where(values <= 0, 0.0, values)
    values *= compute_dropout_factors(offsets, seed_pointer, seed_offset, threshold, scale)
    values += tl.load(gathered + (rows + 1) * GATHERED_WIDTH - WIDTH + columns, is_valid, 0.0)
    tl.store(output + offsets, values, is_valid)


def compute_residual(
    z: Tensor, gathered: Tensor, affine: Tensor, mask: DropoutMask
) -> tuple[Tensor, Tensor]:
    """Return ``gathered[:, -width:] + dropout(relu(layer_norm(z)))`` and 1 / σ of each row.

    ``z`` is standardized in place, for the backward pass.
    """
    (row_count, width), tile = z.shape, _choose_tile(z.shape[1])
    output, inverse_deviations = torch.empty_like(z), z.new_empty(row_count)
    launch_kernel(
        _residual_kernel, (divide_up(row_count, tile[0]),),
        z, gathered, affine, inverse_deviations, output, row_count, LAYER_NORM_EPSILON,
        *unpack_mask(mask, z.device), width, gathered.shape[1], *tile,
    )  # fmt: skip
    return output, inverse_deviations


@triton.jit(do_not_specialize=["row_count", *MASK_ARGUMENTS])
def _residual_backward_kernel(
    gradient, z, affine, inverse_deviations, z_gradient, affine_gradients, row_count,
    seed_pointer, seed_offset: tl.int64, threshold: tl.int64, scale,
    WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    gain = tl.load(affine + columns, columns < WIDTH, 0.0)
    shift = tl.load(affine + WIDTH + columns, columns < WIDTH, 0.0)
    gain_gradient = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32)
    shift_gradient = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32)
    first_row = tl.program_id(0).to(tl.int64) * BLOCK_ROWS
    while first_row < row_count:
        rows = first_row + tl.arange(0, BLOCK_ROWS)[:, None]
        offsets, is_valid = rows * WIDTH + columns, (rows < row_count) & (columns < WIDTH)
        standardized = tl.load(z + offsets, is_valid, 0.0)
        factors = compute_dropout_factors(offsets, seed_pointer, seed_offset, threshold, scale)
        values = tl.load(gradient + offsets, is_valid, 0.0)
        values *= tl.where(standardized * gain + shift > 0, factors, 0.0)
        gain_gradient += values * standardized
        shift_gradient += values
        values *= gain
        slope = tl.sum(values * standardized, 1)[:, None] / WIDTH
        values -= tl.sum(values, 1)[:, None] / WIDTH + standardized * slope
        values *= tl.load(inverse_deviations + rows, rows < row_count, 0.0)
        tl.store(z_gradient + offsets, values, is_valid)
        first_row += tl.num_programs(0) * BLOCK_ROWS
    pointers = affine_gradients + tl.program_id(0) * 2 * WIDTH + columns
    tl.store(pointers, tl.sum(gain_gradient, 0)[None, :], columns < WIDTH)
    tl.store(pointers + WIDTH, tl.sum(shift_gradient, 0)[None, :], columns < WIDTH)


def backpropagate_residual(
    gradient: Tensor, z: Tensor, affine: Tensor, inverse_deviations: Tensor, mask: DropoutMask
) -> tuple[Tensor, Tensor]:
    """Return the gradients of ``compute_residual`` for its ``z`` and its ``affine``."""
    (row_count, width), tile = z.shape, _choose_tile(z.shape[1])
    program_count = min(divide_up(row_count, tile[0]), _MAX_PARTIAL_SUM_COUNT)
    z_gradient, affine_gradients = torch.empty_like(z), z.new_empty(program_count, 2, width)
    launch_kernel(
        _residual_backward_kernel, (program_count,),
        gradient, z, affine, inverse_deviations, z_gradient, affine_gradients, row_count,
        *unpack_mask(mask, z.device), width, *tile, num_warps=8,
    )  # fmt: skip
    return z_gradient, affine_gradients.sum(0)


@triton.jit(do_not_specialize=["row_count"])
def _cross_entropy_kernel(
    logits, classes, row_weights, losses, row_count, HAS_WEIGHTS: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    pointers, is_valid = logits + rows * WIDTH + columns, (rows < row_count) & (columns < WIDTH)
    if HAS_WEIGHTS:
        weights = tl.load(row_weights + rows, rows < row_count, 0.0)
    else:
        weights = tl.where(rows < row_count, 1.0 / row_count, 0.0)
    values = tl.where(columns < WIDTH, tl.load(pointers, is_valid, 0.0), -float("inf"))
    values -= tl.max(values, 1)[:, None]
    exponentials = tl.exp(values)
    totals = tl.sum(exponentials, 1)[:, None]
    is_target = columns == tl.load(classes + rows, rows < row_count, 0)
    row_losses = tl.log(totals) - tl.sum(tl.where(is_target, values, 0.0), 1)[:, None]
    tl.store(losses + tl.program_id(0), tl.sum(row_losses * weights))
    tl.store(pointers, (exponentials / totals - tl.where(is_target, 1.0, 0.0)) * weights, is_valid)


def compute_cross_entropy_(
    logits: Tensor, classes: Tensor, row_mask: Tensor | None = None
) -> Tensor:
    """Return the mean softmax cross-entropy, and overwrite ``logits`` with its gradient."""
    (row_count, width), tile = logits.shape, _choose_tile(logits.shape[1])
    losses = logits.new_empty(divide_up(row_count, tile[0]))
    row_weights = None if row_mask is None else (row_mask / row_mask.sum()).float()
    launch_kernel(
        _cross_entropy_kernel, (len(losses),),
        logits, classes, row_weights, losses, row_count, row_mask is not None, width, *tile,
    )  # fmt: skip
    return losses.sum()


@triton.jit(do_not_specialize=["count"])
def _adam_kernel(
    parameters, gradients, means, squares, step_count, learning_rate, count, weight_decay,
    LOG_BETA1: tl.constexpr, LOG_BETA2: tl.constexpr, BETA1: tl.constexpr, BETA2: tl.constexpr,
    EPSILON: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    offsets = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    is_valid = offsets < count
    # In float32, 1 - β₂ would keep only four digits.
    step, rate = tl.load(step_count).to(tl.float64), tl.load(learning_rate)
    mean_correction = (1 - tl.exp(step * LOG_BETA1)).to(tl.float32)
    square_correction = (1 - tl.exp(step * LOG_BETA2)).to(tl.float32)
    gradient = tl.load(gradients + offsets, is_valid, 0.0)
    mean = BETA1 * tl.load(means + offsets, is_valid, 0.0) + (1 - BETA1) * gradient
    square = BETA2 * tl.load(squares + offsets, is_valid, 0.0) + (1 - BETA2) * gradient * gradient
    update = mean / mean_correction / (tl.sqrt_rn(square / square_correction) + EPSILON)
    values = tl.load(parameters + offsets, is_valid, 0.0) * (1 - rate * weight_decay)
    tl.store(parameters + offsets, values - rate * update, is_valid)
    tl.store(means + offsets, mean, is_valid)
    tl.store(squares + offsets, square, is_valid)


def update_adam(state: tuple[Tensor, ...], learning_rate: Tensor, weight_decay: float) -> None:
    """Take one AdamW step. ``state`` is an ``AdamState`` whose step count is already advanced."""
    count = len(state[0])
    launch_kernel(
        _adam_kernel, (divide_up(count, _BLOCK_SIZE),),
        *state, learning_rate, count, float(weight_decay),
        *map(math.log, ADAM_BETAS), *ADAM_BETAS, ADAM_EPSILON, _BLOCK_SIZE,
    )  # fmt: skip


@triton.jit
def _pool_kernel(
    x, starts, argmax_rows, output, sum_scale,
    WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    segment = tl.program_id(0).to(tl.int64)
    start, end = tl.load(starts + segment), tl.load(starts + segment + 1)
    columns = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    total = tl.zeros((BLOCK_WIDTH,), tl.float32)
    maximum = tl.full((BLOCK_WIDTH,), -float("inf"), tl.float32)
    argmax = start + tl.zeros((BLOCK_WIDTH,), tl.int64)
    first_row = start
    while first_row < end:
        rows = first_row + tl.arange(0, BLOCK_ROWS)[:, None]
        is_valid = (rows < end) & (columns[None, :] < WIDTH)
        values = tl.load(x + rows * WIDTH + columns[None, :], is_valid, 0.0)
        total += tl.sum(values, 0)
        values = tl.where(is_valid, values, -float("inf"))
        tile_maximum = tl.max(values, 0)
        tile_argmax = tl.min(tl.where(values == tile_maximum[None, :], rows, end), 0)
        argmax = tl.where(tile_maximum > maximum, tile_argmax, argmax)
        maximum = tl.maximum(maximum, tile_maximum)
        first_row += BLOCK_ROWS
    pointers, is_column = output + segment * 3 * WIDTH + columns, columns < WIDTH
    tl.store(pointers, total * sum_scale, is_column)
    tl.store(pointers + WIDTH, total / tl.maximum(end - start, 1).to(tl.float32), is_column)
    tl.store(pointers + 2 * WIDTH, tl.where(end > start, maximum, 0.0), is_column)
    tl.store(argmax_rows + segment * WIDTH + columns, argmax, is_column)


@triton.jit
def _pool_backward_kernel(
    gradient, starts, argmax_rows, x_gradient, sum_scale,
    WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    segment = tl.program_id(0).to(tl.int64)
    first_row, end = tl.load(starts + segment), tl.load(starts + segment + 1)
    columns = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)[None, :]
    pointers, is_column = gradient + segment * 3 * WIDTH + columns, columns < WIDTH
    common = tl.load(pointers, is_column, 0.0) * sum_scale
    size = tl.maximum(end - first_row, 1).to(tl.float32)
    common += tl.load(pointers + WIDTH, is_column, 0.0) / size
    max_gradient = tl.load(pointers + 2 * WIDTH, is_column, 0.0)
    argmax = tl.load(argmax_rows + segment * WIDTH + columns, is_column, 0)
    while first_row < end:
        rows = first_row + tl.arange(0, BLOCK_ROWS)[:, None]
        values = common + tl.where(rows == argmax, max_gradient, 0.0)
        tl.store(x_gradient + rows * WIDTH + columns, values, (rows < end) & is_column)
        first_row += BLOCK_ROWS


class SegmentPooling(torch.autograd.Function):
    """``TorchBackend.pool_segments``, with one program for each segment."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, starts: Tensor, sum_scale: float) -> Tensor:
        segment_count, width = len(starts) - 1, x.shape[1]
        output = x.new_empty(segment_count, 3 * width)
        ctx.shape, ctx.grid = x.shape, (segment_count, divide_up(width, 64))
        ctx.indices = starts, starts.new_empty(segment_count, width)
        ctx.constants = float(sum_scale), width, 32, 64
        launch_kernel(_pool_kernel, ctx.grid, x.contiguous(), *ctx.indices, output, *ctx.constants)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        x_gradient = gradient.new_zeros(ctx.shape)
        arguments = gradient.contiguous(), *ctx.indices, x_gradient, *ctx.constants
        launch_kernel(_pool_backward_kernel, ctx.grid, *arguments)
        return x_gradient, None, None
