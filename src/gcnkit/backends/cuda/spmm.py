"""Triton kernels for a CSR matrix times a dense one, and for the gradient of its values.

A program has several lanes, each as wide as the dense operand. Short rows get one lane each, and
are sorted by length so that a program's lanes finish together. A long row gets all lanes of one
program, and a very long row several programs, whose partial sums a second launch adds. There are
no atomics, so a result repeats bit for bit.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gcnkit.backends.cuda.pointwise import divide_up, launch_kernel, round_up_to_power_of_two
from gcnkit.backends.interfaces import CSRPattern

# A small matrix is bound by the latency of its longest lane, and a large one by bandwidth.
_LARGE_ENTRY_COUNT = 1 << 19
_SMALL_LIMITS, _LARGE_LIMITS = (16, 512), (64, 2048)
_TILE_SIZE, _MAX_BLOCK_WIDTH, _UNROLL, _WARP_COUNT = 512, 128, 4, 4


class Segments(NamedTuple):
    """Ranges of a matrix's entries. The first ``long_count`` get a program each.

    Attributes:
        output_rows: The row that a segment sums to, or ``~i`` for partial sum ``i``.
    """

    starts: Tensor
    ends: Tensor
    output_rows: Tensor
    long_count: int


class SpmmPlan(NamedTuple):
    """The segments of a pattern, and the CSR matrix that adds the partial sums of split rows."""

    segments: Segments
    reduction: tuple[Segments, Tensor, Tensor] | None = None


def build_plan(pattern: CSRPattern) -> SpmmPlan:
    """Divide the rows of ``pattern`` among programs.

    A small transient pattern keeps its row order, which needs no sort and no synchronization.
    """
    indptr, entry_count, row_count = pattern.indptr, len(pattern.indices), pattern.shape[0]
    is_large = entry_count > _LARGE_ENTRY_COUNT
    max_short_length, max_length = _LARGE_LIMITS if is_large else _SMALL_LIMITS
    if pattern.is_transient and (not is_large or torch.cuda.is_current_stream_capturing()):
        rows = torch.arange(row_count, dtype=torch.int32, device=indptr.device)
        long_count = row_count if entry_count > max_short_length * row_count else 0
        return SpmmPlan(Segments(indptr[:-1], indptr[1:], rows, long_count))

    lengths, rows = indptr.diff().sort(descending=True, stable=True)
    limits = lengths > max_short_length, lengths > max_length
    long_count, split_count = torch.stack(limits).sum(1).tolist()
    starts, rows = indptr[rows], rows.int()
    segments = Segments(starts, starts + lengths, rows, long_count)
    if not split_count:
        return SpmmPlan(segments)

    counts = (lengths[:split_count] - 1) // max_length + 1
    owners, ends = torch.repeat_interleave(counts), counts.cumsum(0, dtype=torch.int32)
    partials = torch.arange(len(owners), dtype=torch.int32, device=indptr.device)
    split_starts = starts[owners] + (partials - (ends - counts)[owners]) * max_length
    split_ends = split_starts + (segments.ends[owners] - split_starts).clamp(max=max_length)
    pairs = zip((split_starts, split_ends, ~partials), segments[:3], strict=True)
    starts, stops, output_rows = (torch.cat([new, old[split_count:]]) for new, old in pairs)
    reduction = Segments(ends - counts, ends, rows[:split_count].clone(), split_count)
    return SpmmPlan(
        Segments(starts, stops, output_rows, long_count - split_count + len(partials)),
        (reduction, partials, torch.ones_like(partials, dtype=torch.float32)),
    )


@triton.jit(
    do_not_specialize=["long_count", "segment_count", "bias_rank"],
    do_not_specialize_on_alignment=["starts", "ends", "output_rows", "indices", "values"],
)
def _spmm_kernel(
    starts, ends, output_rows, long_count, segment_count, indices, values, x, bias, bias_rank,
    output, partial_sums,
    WIDTH: tl.constexpr, LANE_COUNT: tl.constexpr, BLOCK_WIDTH: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    program, lanes = tl.program_id(0), tl.arange(0, LANE_COUNT)
    is_long = program < long_count
    segments = tl.where(is_long, program, long_count + (program - long_count) * LANE_COUNT + lanes)
    is_segment = segments < segment_count
    entries = tl.load(starts + segments, is_segment, 0) + tl.where(is_long, lanes, 0)
    remaining = tl.load(ends + segments, is_segment, 0) - entries
    stride = tl.where(is_long, LANE_COUNT, 1)
    columns = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)[None, :]
    is_column = columns < WIDTH

    total = tl.zeros((LANE_COUNT, BLOCK_WIDTH), tl.float32)
    max_remaining = tl.max(remaining)
    offset = 0
    while offset < max_remaining:
        for _ in tl.static_range(UNROLL):
            is_entry = offset < remaining
            sources = tl.load(indices + entries + offset, is_entry, 0).to(tl.int64)
            weights = tl.load(values + entries + offset, is_entry, 0.0)
            pointers = x + sources[:, None] * WIDTH + columns
            neighbors = tl.load(pointers, is_entry[:, None] & is_column, 0.0)
            total += weights[:, None] * neighbors.to(tl.float32)
            offset += stride

    has_bias = columns < tl.minimum(bias_rank, 1) * WIDTH
    if is_long:
        row = tl.load(output_rows + program).to(tl.int64)
        row_total = tl.sum(total, 0)[None, :]
        if row < 0:
            tl.store(partial_sums + (-1 - row) * WIDTH + columns, row_total, is_column)
        else:
            row_bias = bias + row * (bias_rank - 1) * WIDTH + columns
            row_total += tl.load(row_bias, has_bias, 0.0)
            tl.store(output + row * WIDTH + columns, row_total, is_column)
    else:
        rows = tl.load(output_rows + segments, is_segment, 0).to(tl.int64)[:, None]
        is_valid = is_segment[:, None] & is_column
        biases = bias + rows * (bias_rank - 1) * WIDTH + columns
        total += tl.load(biases, is_valid & has_bias, 0.0)
        tl.store(output + rows * WIDTH + columns, total, is_valid)


def compute_spmm(
    pattern: CSRPattern, values: Tensor, x: Tensor, bias: Tensor | None, output: Tensor
) -> Tensor:
    """Write ``A x + bias`` to ``output``, with sums in float32. All tensors are contiguous.

    ``x`` and ``output`` are float32 or bfloat16. ``bias`` is ``[width]`` or ``[rows, width]``.
    """
    if (plan := pattern.plans.get("spmm")) is None:
        plan = pattern.plans["spmm"] = build_plan(pattern)
    width = x.shape[1]
    block_width = min(round_up_to_power_of_two(width), _MAX_BLOCK_WIDTH)
    lane_count = min(_TILE_SIZE * 4 // x.itemsize // block_width, 32 * _WARP_COUNT)
    # An unused pointer still needs a float32 tensor, or the kernel would be compiled again.
    bias_arguments = (values, 0) if bias is None else (bias, bias.dim())
    partial_sums = values.new_empty(len(plan.reduction[1]), width) if plan.reduction else values
    passes: list[tuple[Any, ...]] = [(plan.segments, pattern.indices, values, x)]
    if plan.reduction:
        passes.append((*plan.reduction, partial_sums))
    for segments, *operands in passes:
        segment_count, long_count = len(segments.starts), segments.long_count
        program_count = long_count + divide_up(segment_count - long_count, lane_count)
        launch_kernel(
            _spmm_kernel, (program_count, divide_up(width, block_width)),
            *segments, segment_count, *operands, *bias_arguments, output, partial_sums,
            width, lane_count, block_width, _UNROLL, num_warps=_WARP_COUNT,
        )  # fmt: skip
    return output


@triton.jit(do_not_specialize=["entry_count"])
def _sddmm_kernel(
    rows, columns, left, right, output, entry_count,
    WIDTH: tl.constexpr, BLOCK_ENTRIES: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    entries = tl.program_id(0).to(tl.int64) * BLOCK_ENTRIES + tl.arange(0, BLOCK_ENTRIES)
    is_entry = entries < entry_count
    left_rows = left + tl.load(rows + entries, is_entry, 0).to(tl.int64)[:, None] * WIDTH
    right_rows = right + tl.load(columns + entries, is_entry, 0).to(tl.int64)[:, None] * WIDTH
    total = tl.zeros((BLOCK_ENTRIES, BLOCK_WIDTH), tl.float32)
    for first_feature in range(0, WIDTH, BLOCK_WIDTH):
        features = first_feature + tl.arange(0, BLOCK_WIDTH)[None, :]
        is_valid = is_entry[:, None] & (features < WIDTH)
        left_values = tl.load(left_rows + features, is_valid, 0.0)
        total += left_values * tl.load(right_rows + features, is_valid, 0.0)
    tl.store(output + entries, tl.sum(total, 1), is_entry)


def compute_sddmm(rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Return ``left[rows[k]] · right[columns[k]]`` for each k. All tensors are contiguous."""
    output, width = left.new_empty(len(rows)), left.shape[1]
    block_width = min(round_up_to_power_of_two(width), _MAX_BLOCK_WIDTH)
    block_entries = 4 * _TILE_SIZE // block_width
    launch_kernel(
        _sddmm_kernel, (divide_up(len(rows), block_entries),),
        rows, columns, left, right, output, len(rows), width, block_entries, block_width,
    )  # fmt: skip
    return output
