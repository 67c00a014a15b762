"""Random walks and their window sums. A walk that reaches a sink node is padded with -1."""

import numpy as np

from gcnkit.kernels.compilation import compile_inline
from gcnkit.kernels.pairs import has_edge
from gcnkit.kernels.randomness import draw_uniform, hash_counter
from gcnkit.kernels.simd import prefetch
from gcnkit.kernels.threads import ParallelKernel, split_range

# After this many rejections, a node2vec step is sampled directly.
MAX_REJECTIONS = 32
_PREFETCH_DISTANCE = 4


@compile_inline
def _find_upper_bound(values: np.ndarray, start: int, stop: int, bound: float) -> int:
    """Return the first index in the sorted range ``[start, stop)`` with a value above ``bound``."""
    while start < stop:
        middle = (start + stop) // 2
        if values[middle] <= bound:
            start = middle + 1
        else:
            stop = middle
    return start


@compile_inline
def _sample_entry(start: int, stop: int, cumulative: np.ndarray, uniform: float) -> int:
    """Return an entry in ``[start, stop)`` with probability proportional to its weight."""
    if not len(cumulative):
        return start + int(uniform * (stop - start))
    bound = cumulative[start] + uniform * (cumulative[stop] - cumulative[start])
    return _find_upper_bound(cumulative, start + 1, stop, bound) - 1


@compile_inline
def _sample_biased_entry(
    indptr: np.ndarray,
    indices: np.ndarray,
    cumulative: np.ndarray,
    previous: int,
    node: int,
    return_bias: float,
    outward_bias: float,
    seed: int,
) -> int:
    """Sample a node2vec step exactly, in time ``O(min(degree) * log(max(degree)))``.

    The row of ``node`` is divided into runs of equal bias: single entries for ``previous`` and its
    neighbors, and the ranges between them. A run is chosen by reservoir sampling.
    """
    start, row_stop = np.int64(indptr[node]), np.int64(indptr[node + 1])
    cursor, previous_stop = np.int64(indptr[previous]), np.int64(indptr[previous + 1])
    total, state, chosen_start, chosen_stop = 0.0, seed, start, row_stop
    while start < row_stop:
        target = np.int64(indices[start])
        cursor = _find_upper_bound(indices, cursor, previous_stop, target - 1)
        next_adjacent = np.int64(indices[cursor]) if cursor < previous_stop else len(indptr)
        if target <= previous:
            next_adjacent = min(next_adjacent, previous)
        stop, bias = start + 1, return_bias if target == previous else 1.0
        if target != next_adjacent:
            stop, bias = _find_upper_bound(indices, stop, row_stop, next_adjacent - 1), outward_bias
        weight = bias * (cumulative[stop] - cumulative[start] if len(cumulative) else stop - start)
        total, state = total + weight, state + 1
        if draw_uniform(state) * total < weight:
            chosen_start, chosen_stop = start, stop
        start = stop
    return _sample_entry(chosen_start, chosen_stop, cumulative, draw_uniform(seed))


@ParallelKernel
def sample_walks(
    thread_index: int,
    thread_count: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    cumulative: np.ndarray,
    return_bias: float,
    outward_bias: float,
    seed: int,
    walks: np.ndarray,
) -> None:
    """Fill each row of ``walks`` with a random walk from the node in its first column.

    Args:
        cumulative: The ``[entries + 1]`` prefix sums of the edge weights; empty if all are equal.
        return_bias: The factor on the weight of a step back to the previous node, ``1 / p``.
        outward_bias: The factor for a target that the previous node has no edge to, ``1 / q``.
    """
    max_bias, min_bias = max(return_bias, outward_bias, 1.0), min(return_bias, outward_bias, 1.0)
    for row in range(*split_range(thread_index, thread_count, len(walks))):
        state, previous, node = hash_counter(seed + row), np.int64(-1), np.int64(walks[row, 0])
        for step in range(1, walks.shape[1]):
            start, stop = np.int64(indptr[node]), np.int64(indptr[node + 1])
            if start == stop:
                for column in range(step, walks.shape[1]):
                    walks[row, column] = -1
                break
            for _ in range(MAX_REJECTIONS):
                state += 2
                target = indices[_sample_entry(start, stop, cumulative, draw_uniform(state))]
                if previous < 0 or min_bias == max_bias:
                    break
                threshold, bias = max_bias * draw_uniform(state + 1), return_bias
                if threshold < min_bias:
                    break
                if target != previous:
                    is_adjacent = outward_bias == 1 or has_edge(indptr, indices, previous, target)
                    bias = 1.0 if is_adjacent else outward_bias
                if threshold < bias:
                    break
            else:
                state += 2
                entry = _sample_biased_entry(
                    indptr,
                    indices,
                    cumulative,
                    previous,
                    node,
                    return_bias,
                    outward_bias,
                    hash_counter(state),
                )
                target = indices[entry]
            previous, node = node, np.int64(target)
            walks[row, step] = node


@ParallelKernel
def sum_windows(
    thread_index: int,
    thread_count: int,
    walks: np.ndarray,
    window: int,
    x: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each visit, add to its node's row of ``out`` the rows of ``x`` within ``window`` steps.

    The sum slides along the walk, so the cost does not depend on ``window``. Threads own disjoint
    ranges of columns. ``scratch`` has the shape ``[thread_count, width]``.
    """
    width, length = x.shape[1], walks.shape[1]
    start, stop = split_range(thread_index, thread_count, width)
    total = scratch[thread_index, : stop - start]
    for nodes in walks:
        for j in range(len(total)):
            total[j] = 0
        for step in range(-window, length):
            entering, leaving = step + window, step - window - 1
            if entering + _PREFETCH_DISTANCE < length:
                prefetch(x, nodes[entering + _PREFETCH_DISTANCE] * width + start, len(total))
            if 0 <= step + _PREFETCH_DISTANCE < length:
                prefetch(out, nodes[step + _PREFETCH_DISTANCE] * width + start, len(total))
            if entering < length and nodes[entering] >= 0:
                row = x[nodes[entering], start:stop]
                for j in range(len(total)):
                    total[j] += row[j]
            if step < 0:
                continue
            if nodes[step] < 0:
                break
            if leaving >= 0:
                row = x[nodes[leaving], start:stop]
                for j in range(len(total)):
                    total[j] -= row[j]
            row, out_row = x[nodes[step], start:stop], out[nodes[step], start:stop]
            for j in range(len(total)):
                out_row[j] += total[j] - row[j]
