"""Triton kernels for negative sampling, random walks and path counts.

They follow the Numba kernels in ``kernels.pairs`` and ``kernels.walks`` step by step, with the same
counter-based random numbers, so a seed gives the same pairs and walks on every backend. Each
program is one warp.
"""

import math
from typing import override

import torch
import triton
import triton.language as tl
from torch import Tensor

from gcnkit.backends.cuda.block_sampler import hash_counter
from gcnkit.backends.cuda.pointwise import divide_up, launch_kernel
from gcnkit.backends.pair_operators import PairOperators, SortedGraph
from gcnkit.kernels.pairs import HUB_DEGREE
from gcnkit.kernels.walks import MAX_REJECTIONS

_WARP_SIZE = 32
# Each program of the path kernel has 8 bytes of scratch memory per node.
_MAX_SCRATCH_BYTES, _MAX_PATH_PROGRAMS, _MIN_PAIRS_PER_PROGRAM = 1 << 30, 4096, 8


class CudaPairOperators(PairOperators):
    """Runs the graph traversals on the device, without host synchronization."""

    max_exact_search_size = 2_000_000

    @override
    def sample_negatives(
        self,
        graph: SortedGraph,
        sources: Tensor,
        targets: Tensor,
        count: int,
        acceptance_rate: float,
        seed: int,
    ) -> Tensor:
        # Fewer than `count` of so many candidates are accepted with a probability below 1e-13.
        program_count = math.ceil((count + 8 * count**0.5 + 64) / acceptance_rate / _WARP_SIZE)
        total = program_count * _WARP_SIZE
        candidates = sources.new_empty((3, total))
        launch_kernel(
            _sample_candidates,
            (program_count,),
            *graph.get_tensors(self.device, "indptr", "indices"),
            *(sources, len(sources), targets, len(targets), seed, *candidates),
            BLOCK=_WARP_SIZE,
            num_warps=1,
        )
        ranks = torch.arange(1, count + 1, device=self.device)
        columns = torch.searchsorted(candidates[2].cumsum(0), ranks).clamp_(max=total - 1)
        return candidates[:2].index_select(1, columns)

    @override
    def sample_walks(
        self, graph: SortedGraph, starts: Tensor, length: int, p: float, q: float, seed: int
    ) -> Tensor:
        walks = torch.empty((len(starts), length), dtype=torch.int32, device=self.device)
        walks[:, 0] = starts
        is_weighted = len(graph.cumulative_weights) > 0
        names = "indptr", "indices", "cumulative_weights" if is_weighted else "indptr"
        launch_kernel(
            _sample_walks,
            (divide_up(len(starts), _WARP_SIZE),),
            *graph.get_tensors(self.device, *names),
            *(1 / p, 1 / q, seed, walks, len(starts), length),
            IS_WEIGHTED=is_weighted,
            IS_BIASED=(p, q) != (1, 1),
            MAX_REJECTIONS=MAX_REJECTIONS,
            BLOCK=_WARP_SIZE,
            num_warps=1,
        )
        return walks

    @override
    def count_paths(self, graph: SortedGraph, pairs: Tensor) -> Tensor:
        names = "degrees", "indptr", "indices", "path_weights"
        degrees, *arrays = graph.get_tensors(self.device, *names)
        # The neighbors of a target are read for every pair, and those of a source only once.
        source_degrees, target_degrees = degrees[pairs]
        pairs = pairs.flip(0).where(target_degrees > source_degrees.clamp(min=HUB_DEGREE), pairs)
        sources, order = pairs[0].sort(stable=True)
        pair_count, node_count = len(order), len(degrees)
        limit = min(_MAX_SCRATCH_BYTES // (8 * node_count), _MAX_PATH_PROGRAMS)
        program_count = min(divide_up(pair_count, _MIN_PAIRS_PER_PROGRAM), max(limit, 1))
        scratch = torch.zeros(
            (program_count, node_count, 2), device=self.device, dtype=torch.float32
        )
        counts = scratch.new_empty((pair_count, 4))
        launch_kernel(
            _count_paths,
            (program_count,),
            *(*arrays, sources, pairs[1][order], order, scratch, counts, pair_count, node_count),
            BLOCK=_WARP_SIZE,
            num_warps=1,
        )
        return counts


@triton.jit
def _hash_to_int64(state):
    return hash_counter(state).to(tl.int64)


@triton.jit
def _draw_uniform(state):
    return (_hash_to_int64(state) & 0x1FFFFFFFFFFFFF).to(tl.float64) * 2.0**-53


@triton.jit
def _load_row_bounds(indptr, node, mask):
    """Return the int64 range of each node's entries. It is empty where ``mask`` is false."""
    start = tl.load(indptr + node, mask, 0).to(tl.int64)
    return start, tl.load(indptr + node + 1, mask, 0).to(tl.int64)


@triton.jit
def _find_upper_bound(values, start, stop, bound):
    """Return the first index in the sorted range ``[start, stop)`` with a value above ``bound``."""
    while tl.max(stop - start) > 0:
        middle, is_active = (start + stop) >> 1, start < stop
        is_above = tl.load(values + middle, is_active, 0) > bound
        start = tl.where(is_active & ~is_above, middle + 1, start)
        stop = tl.where(is_active & is_above, middle, stop)
    return start


@triton.jit
def _has_edge(indptr, indices, source, target, mask):
    start, stop = _load_row_bounds(indptr, source, mask)
    entry = _find_upper_bound(indices, start, stop, target - 1)
    return tl.load(indices + entry, entry < stop, -1) == target


@triton.jit(do_not_specialize=["source_count", "target_count", "seed"])
def _sample_candidates(
    indptr, indices, sources, source_count, targets, target_count, seed,
    out_sources, out_targets, out_is_accepted, BLOCK: tl.constexpr,
):  # fmt: skip
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    state = _hash_to_int64(tl.zeros_like(offsets) + seed) + 2 * offsets + 2
    source = tl.load(sources + (_draw_uniform(state) * source_count).to(tl.int64))
    target = tl.load(targets + (_draw_uniform(state + 1) * target_count).to(tl.int64))
    is_accepted = (source != target) & ~_has_edge(indptr, indices, source, target, source >= 0)
    tl.store(out_sources + offsets, source)
    tl.store(out_targets + offsets, target)
    tl.store(out_is_accepted + offsets, is_accepted.to(tl.int32))


@triton.jit
def _sample_entry(start, stop, cumulative, uniform, IS_WEIGHTED: tl.constexpr):
    if IS_WEIGHTED:
        low = tl.load(cumulative + start)
        bound = low + uniform * (tl.load(cumulative + stop) - low)
        entry = _find_upper_bound(cumulative, start + 1, stop, bound) - 1
    else:
        entry = start + (uniform * (stop - start)).to(tl.int64)
    return entry


@triton.jit
def _sample_biased_entry(
    indptr, indices, cumulative, previous, node, return_bias, outward_bias, seed, mask,
    IS_WEIGHTED: tl.constexpr,
):  # fmt: skip
    start, row_stop = _load_row_bounds(indptr, node, mask)
    cursor, previous_stop = _load_row_bounds(indptr, previous, mask)
    total, state = tl.zeros(start.shape, tl.float64), seed
    chosen_start, chosen_stop = start, row_stop
    while tl.max(row_stop - start) > 0:
        is_active = start < row_stop
        target = tl.load(indices + start, is_active, 0).to(tl.int64)
        cursor = _find_upper_bound(indices, cursor, previous_stop, target - 1)
        next_adjacent = tl.load(indices + cursor, cursor < previous_stop, 0x7FFFFFFF).to(tl.int64)
        next_adjacent = tl.where(
            target <= previous, tl.minimum(next_adjacent, previous), next_adjacent
        )
        stop = start + is_active.to(tl.int64)
        stop = _find_upper_bound(indices, stop, row_stop, next_adjacent - 1)
        bias = tl.where(target == next_adjacent, 1.0, outward_bias)
        bias = tl.where(target == previous, return_bias, bias).to(tl.float64)
        if IS_WEIGHTED:
            weight = bias * (tl.load(cumulative + stop) - tl.load(cumulative + start))
        else:
            weight = bias * (stop - start)
        total, state = total + weight, state + 1
        is_chosen = _draw_uniform(state) * total < weight
        chosen_start = tl.where(is_chosen, start, chosen_start)
        chosen_stop = tl.where(is_chosen, stop, chosen_stop)
        start = stop
    return _sample_entry(chosen_start, chosen_stop, cumulative, _draw_uniform(seed), IS_WEIGHTED)


@triton.jit(do_not_specialize=["seed", "walk_count", "length"])
def _sample_walks(
    indptr, indices, cumulative, return_bias, outward_bias, seed, walks, walk_count, length,
    IS_WEIGHTED: tl.constexpr, IS_BIASED: tl.constexpr, MAX_REJECTIONS: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask, state = rows < walk_count, _hash_to_int64(rows + seed)
    node = tl.load(walks + rows * length, mask, -1).to(tl.int64)
    previous = tl.full((BLOCK,), -1, tl.int64)
    max_bias = tl.maximum(tl.maximum(return_bias, outward_bias), 1.0)
    step = 1
    while step < length:
        start, stop = _load_row_bounds(indptr, node, node >= 0)
        is_pending, target = start < stop, tl.full((BLOCK,), -1, tl.int64)
        attempt = 0
        while (attempt < MAX_REJECTIONS) & (tl.max(is_pending.to(tl.int32)) > 0):
            state = tl.where(is_pending, state + 2, state)
            entry = _sample_entry(start, stop, cumulative, _draw_uniform(state), IS_WEIGHTED)
            target = tl.where(is_pending, tl.load(indices + entry, is_pending, 0), target)
            if IS_BIASED:
                is_pending = is_pending & (previous >= 0)
                is_adjacent = _has_edge(indptr, indices, previous, target, is_pending)
                bias = tl.where(is_adjacent, 1.0, outward_bias)
                bias = tl.where(target == previous, return_bias, bias)
                is_pending = is_pending & (_draw_uniform(state + 1) * max_bias >= bias)
                attempt += 1
            else:
                attempt += MAX_REJECTIONS
        if IS_BIASED:
            state = tl.where(is_pending, state + 2, state)
            biased_entry = _sample_biased_entry(
                indptr, indices, cumulative, previous, node, return_bias, outward_bias,
                _hash_to_int64(state), is_pending, IS_WEIGHTED,
            )  # fmt: skip
            target = tl.where(is_pending, tl.load(indices + biased_entry, is_pending, 0), target)
        tl.store(walks + rows * length + step, target.to(tl.int32), mask)
        previous, node = node, target
        step += 1


@triton.jit
def _mark_neighborhood(
    indptr, indices, path_weights, source, marks, IS_MARKING: tl.constexpr, BLOCK: tl.constexpr
):
    entry, row_stop = _load_row_bounds(indptr, source, source >= 0)
    while entry < row_stop:
        neighbor = tl.load(indices + entry).to(tl.int64)
        start, stop = _load_row_bounds(indptr, neighbor, neighbor >= 0)
        weight = tl.load(path_weights + neighbor)
        mark = 1 / tl.log(tl.maximum(stop - start, 2).to(tl.float32))
        tl.store(marks + 2 * neighbor, mark if IS_MARKING else 0.0)
        while (start < stop) & (weight > 0):
            offsets = start + tl.arange(0, BLOCK)
            mask = offsets < stop
            pointers = marks + 2 * tl.load(indices + offsets, mask, 0).to(tl.int64) + 1
            if IS_MARKING:
                tl.store(pointers, tl.load(pointers, mask, 0.0) + weight, mask)
            else:
                tl.store(pointers, 0.0, mask)
            start += BLOCK
        tl.debug_barrier()  # Other lanes read these marks next.
        entry += 1


@triton.jit(do_not_specialize=["pair_count", "node_count"])
def _count_paths(
    indptr, indices, path_weights, sources, targets, output_rows, scratch, out,
    pair_count, node_count, BLOCK: tl.constexpr,
):  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    marks = scratch + 2 * program * node_count
    pair = program * pair_count // tl.num_programs(0)
    pair_stop = (program + 1) * pair_count // tl.num_programs(0)
    marked_source = tl.full((), -1, tl.int32)
    while pair < pair_stop:
        source, target = tl.load(sources + pair), tl.load(targets + pair)
        if source != marked_source:
            tl.debug_barrier()
            _mark_neighborhood(indptr, indices, path_weights, marked_source, marks, False, BLOCK)
            _mark_neighborhood(indptr, indices, path_weights, source, marks, True, BLOCK)
        marked_source = source
        start, stop = _load_row_bounds(indptr, target, target >= 0)
        common = tl.zeros((BLOCK,), tl.float32)
        adamic_adar, allocation, three_hop = common, common, common
        while start < stop:
            offsets = start + tl.arange(0, BLOCK)
            mask = offsets < stop
            neighbor = tl.load(indices + offsets, mask, 0).to(tl.int64)
            mark = tl.load(marks + 2 * neighbor, mask, 0.0)
            first, last = _load_row_bounds(indptr, neighbor, mark > 0)
            common += (mark > 0).to(tl.float32)
            adamic_adar += mark
            allocation += (mark > 0).to(tl.float32) / tl.maximum(last - first, 1).to(tl.float32)
            weight = tl.load(path_weights + neighbor, mask, 0.0)
            three_hop += tl.load(marks + 2 * neighbor + 1, mask, 0.0) * weight
            start += BLOCK
        row = out + 4 * tl.load(output_rows + pair)
        tl.store(row, tl.sum(common))
        tl.store(row + 1, tl.sum(adamic_adar))
        tl.store(row + 2, tl.sum(allocation))
        tl.store(row + 3, tl.sum(three_hop))
        pair += 1
