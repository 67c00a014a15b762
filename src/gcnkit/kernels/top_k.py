"""Top-k selection among a node's non-neighbors.

Each source has a min-heap: a row of ``scores`` and a row of ``nodes``. The caller initializes them
with minus infinity and -1, which remain where fewer than k nodes are found.
"""

import numpy as np

from gcnkit.kernels.compilation import compile_inline
from gcnkit.kernels.pairs import HUB_DEGREE, has_edge
from gcnkit.kernels.threads import ParallelKernel, split_range


@compile_inline
def _replace_minimum(scores: np.ndarray, nodes: np.ndarray, score: float, node: int) -> None:
    index = 0
    while 2 * index + 1 < len(scores):
        child = 2 * index + 1
        if child + 1 < len(scores) and scores[child + 1] < scores[child]:
            child += 1
        if scores[child] >= score:
            break
        scores[index], nodes[index] = scores[child], nodes[child]
        index = child
    scores[index], nodes[index] = score, node


@ParallelKernel
def push_scores(
    thread_index: int,
    thread_count: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    block: np.ndarray,
    scores: np.ndarray,
    nodes: np.ndarray,
) -> None:
    """Push the ``[sources, targets]`` scores in ``block``, except those of edges and self-loops."""
    for row in range(*split_range(thread_index, thread_count, len(sources))):
        source, row_scores, minimum = sources[row], block[row], scores[row, 0]
        for k in range(len(row_scores)):
            if row_scores[k] > minimum:
                target = targets[k]
                if target != source and not has_edge(indptr, indices, source, target):
                    _replace_minimum(scores[row], nodes[row], row_scores[k], target)
                    minimum = scores[row, 0]


@compile_inline
def _distribute_mass(
    indptr: np.ndarray,
    indices: np.ndarray,
    node: int,
    mass: float,
    masses: np.ndarray,
    visited: np.ndarray,
    visited_count: int,
) -> int:
    """Divide ``mass`` among the neighbors of ``node``, and return the new ``visited_count``."""
    degree = indptr[node + 1] - indptr[node]
    if 0 < degree <= HUB_DEGREE:
        increment = np.float32(mass / degree)
        for k in range(indptr[node], indptr[node + 1]):
            neighbor = np.uint32(indices[k])
            visited[visited_count] = neighbor
            visited_count += masses[neighbor] == 0
            masses[neighbor] += increment
    return visited_count


@ParallelKernel
def push_walk_probabilities(
    thread_index: int,
    thread_count: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    sides: np.ndarray,
    sources: np.ndarray,
    mass_scratch: np.ndarray,
    visited_scratch: np.ndarray,
    scores: np.ndarray,
    nodes: np.ndarray,
) -> None:
    """Select the non-neighbors that random walks of two and three steps are most likely to reach.

    The third step starts only from the top nodes of the second. The ``sides`` of a pair must sum
    to 0. Both scratch arrays are ``[thread_count, N + 1]``, and ``mass_scratch`` must be zeroed.
    """
    masses, visited = mass_scratch[thread_index], visited_scratch[thread_index]
    for row in range(*split_range(thread_index, thread_count, len(sources))):
        source, heap, heap_nodes, count = sources[row], scores[row], nodes[row], np.int64(0)
        for k in range(indptr[source], indptr[source + 1]):
            count = _distribute_mass(indptr, indices, indices[k], 1.0, masses, visited, count)
        for k in range(count):
            if masses[visited[k]] > heap[0] and visited[k] != source:
                _replace_minimum(heap, heap_nodes, masses[visited[k]], visited[k])
        for k in range(len(heap)):
            if heap_nodes[k] >= 0:
                count = _distribute_mass(
                    indptr, indices, heap_nodes[k], float(heap[k]), masses, visited, count
                )
            heap[k], heap_nodes[k] = -np.inf, -1
        for k in range(count):
            target = visited[k]
            mass, masses[target] = masses[target], 0
            is_eligible = mass > heap[0] and target != source and sides[source] + sides[target] == 0
            if is_eligible and not has_edge(indptr, indices, source, target):
                _replace_minimum(heap, heap_nodes, mass, target)
