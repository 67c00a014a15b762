"""Kernels on node pairs. A graph is given as the CSR arrays of a matrix with sorted rows."""

import numpy as np

from gcnkit.kernels.compilation import compile_inline, compile_kernel
from gcnkit.kernels.randomness import draw_uniform, hash_counter
from gcnkit.kernels.threads import ParallelKernel, split_range

# Paths are not followed through nodes of a higher degree: they are costly and uninformative.
HUB_DEGREE = 2000


@compile_inline
def has_edge(indptr: np.ndarray, indices: np.ndarray, source: int, target: int) -> bool:
    """Return whether row ``source`` contains ``target``, by branchless binary search."""
    low, count = np.int64(indptr[source]), np.int64(indptr[source + 1] - indptr[source])
    while count > 1:
        half = count >> 1
        low += half * (indices[low + half] <= target)
        count -= half
    return bool(count > 0 and indices[low] == target)


@compile_kernel
def sample_non_edges(
    indptr: np.ndarray,
    indices: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    seed: int,
    out: np.ndarray,
) -> None:
    """Fill the ``[2, count]`` array ``out`` with non-edges, by rejection sampling.

    ``sources`` x ``targets`` must contain a non-edge, or the loop does not terminate.
    """
    state, count = hash_counter(seed), 0
    while count < out.shape[1]:
        state += 2
        source = sources[int(draw_uniform(state) * len(sources))]
        target = targets[int(draw_uniform(state + 1) * len(targets))]
        if source != target and not has_edge(indptr, indices, source, target):
            out[0, count], out[1, count] = source, target
            count += 1


@compile_kernel
def color_bipartite(
    indptr: np.ndarray,
    indices: np.ndarray,
    queue: np.ndarray,
    colors: np.ndarray,
    components: np.ndarray,
) -> int:
    """Two-color a symmetric graph with 1 and -1 by breadth-first search, and label its components.

    ``colors`` must be zeroed. Returns the number of components, or -1 if there is an odd cycle.
    """
    component_count = head = tail = 0
    for root in range(len(colors)):
        if colors[root]:
            continue
        colors[root], queue[tail] = 1, root
        tail += 1
        while head < tail:
            node = queue[head]
            components[node] = component_count
            head += 1
            for k in range(indptr[node], indptr[node + 1]):
                neighbor = indices[k]
                if colors[neighbor] == colors[node]:
                    return -1
                if not colors[neighbor]:
                    colors[neighbor], queue[tail] = -colors[node], neighbor
                    tail += 1
        component_count += 1
    return component_count


@ParallelKernel
def add_product_gradient(
    thread_index: int,
    thread_count: int,
    pairs: np.ndarray,
    factors: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the gradient of ``Σ factors[k] · x[u] · x[v]`` to ``out``. Threads own row ranges."""
    start, stop = split_range(thread_index, thread_count, len(out))
    for side in range(2):
        for k in range(len(factors)):
            row, other_row, factor = pairs[side, k], pairs[1 - side, k], factors[k]
            if start <= row < stop:
                for j in range(x.shape[1]):
                    out[row, j] += factor * x[other_row, j]


@compile_inline
def _mark_neighborhood(
    indptr: np.ndarray,
    indices: np.ndarray,
    path_weights: np.ndarray,
    source: int,
    is_marking: bool,
    marks: np.ndarray,
) -> int:
    """Set or clear the marks within two hops of ``source``, and return the two-hop path count.

    ``marks[2 * i]`` is the Adamic-Adar weight of neighbor ``i``, and ``marks[2 * i + 1]`` the
    weighted number of two-hop paths to node ``i``.
    """
    path_count = 0
    for k in range(indptr[source], indptr[source + 1]):
        neighbor = indices[k]
        start, stop, weight = indptr[neighbor], indptr[neighbor + 1], path_weights[neighbor]
        marks[2 * neighbor] = 1 / np.log(max(stop - start, 2)) if is_marking else 0
        if weight > 0:
            path_count += stop - start
            for m in range(np.uint64(start), np.uint64(stop)):
                index = np.uint64(2 * np.uint32(indices[m]) + 1)
                marks[index] = marks[index] + weight if is_marking else 0
    return path_count


@ParallelKernel
def count_paths(
    thread_index: int,
    thread_count: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    path_weights: np.ndarray,
    pairs: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each pair's common neighbors, Adamic-Adar, resource allocation and three-hop paths.

    Args:
        path_weights: ``degree ** -0.5``, or 0 for a hub. A three-hop path counts as the product of
            the weights of its two inner nodes.
        pairs: ``[2, P]``. The kernel is fastest if they are sorted by source.
        scratch: Zeros of shape ``[thread_count, 2 * N]``.
    """
    marks, marked_source, path_count = scratch[thread_index], np.int64(-1), 0
    for k in range(*split_range(thread_index, thread_count, len(out))):
        source, target = np.int64(pairs[0, k]), pairs[1, k]
        if source != marked_source:
            if 4 * path_count > len(marks):
                for index in range(len(marks)):
                    marks[index] = 0
            elif marked_source >= 0:
                _mark_neighborhood(indptr, indices, path_weights, marked_source, False, marks)
            path_count = _mark_neighborhood(indptr, indices, path_weights, source, True, marks)
            marked_source = source
        common = adamic_adar = allocation = three_hop = 0.0
        for m in range(np.uint64(indptr[target]), np.uint64(indptr[target + 1])):
            neighbor = np.uint32(indices[m])
            mark, weight = marks[np.uint64(2 * neighbor)], path_weights[neighbor]
            is_common = mark > 0  # A branch on this is mispredicted too often in dense graphs.
            common, adamic_adar = common + is_common, adamic_adar + mark
            allocation += is_common * weight * weight
            three_hop += marks[np.uint64(2 * neighbor + 1)] * weight
            if weight == 0 and is_common:
                allocation += 1 / (indptr[neighbor + 1] - indptr[neighbor])
        out[k, 0], out[k, 1], out[k, 2], out[k, 3] = common, adamic_adar, allocation, three_hop
