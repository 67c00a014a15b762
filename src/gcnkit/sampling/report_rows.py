"""Select the examples that a report draws and indexes, without reading the whole graph."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

MAX_DRAWN_ROWS = 3500
MAX_INDEXED_ROWS = 150_000
SAMPLE_SIZE = 2500
_START_COUNT, _WALKS_PER_NODE, _WALK_LENGTH = 25, 40, 4


class ReportRows(NamedTuple):
    """Sorted example rows.

    Attributes:
        drawn: The rows in the figures. Only these need an embedding.
        indexed: A superset of ``drawn``. Only these need a prediction.
    """

    drawn: np.ndarray
    indexed: np.ndarray


def select_report_rows(
    row_count: int, adjacency: sp.csr_array | None = None, is_valid: np.ndarray | None = None
) -> ReportRows:
    """Return all rows, or deterministic samples if ``row_count`` exceeds the limits.

    Args:
        adjacency: If the examples are nodes, their graph. The drawn sample then consists of
            neighborhoods, since uniformly sampled nodes share almost no edges.
        is_valid: If given, only rows where it is True are drawn.
    """
    if is_valid is not None:
        drawn = np.flatnonzero(is_valid)[sample_rows(int(np.count_nonzero(is_valid)))]
    elif adjacency is not None and row_count > MAX_DRAWN_ROWS:
        drawn = _sample_neighborhoods(adjacency)
    else:
        drawn = sample_rows(row_count)
    if row_count <= MAX_INDEXED_ROWS:
        return ReportRows(drawn, np.arange(row_count))
    return ReportRows(drawn, np.union1d(drawn, sample_rows(row_count)))


def sample_rows(row_count: int) -> np.ndarray:
    """Return all rows, or above ``MAX_DRAWN_ROWS`` a sorted uniform sample of ``SAMPLE_SIZE``."""
    if row_count <= MAX_DRAWN_ROWS:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, SAMPLE_SIZE, replace=False))


def _sample_neighborhoods(adjacency: sp.csr_array) -> np.ndarray:
    """Return the ``SAMPLE_SIZE`` nodes that short walks from random start nodes visit most."""
    rng, start_count = np.random.default_rng(0), _START_COUNT
    starts = rng.choice(adjacency.shape[0], SAMPLE_SIZE, replace=False)
    while True:
        walk_count = _WALKS_PER_NODE * SAMPLE_SIZE // start_count
        visited = [_rank_by_visits(adjacency, s, walk_count, rng) for s in starts[:start_count]]
        # Interleave the rankings, so that no start node fills the whole sample.
        ranks = np.concatenate([np.arange(len(nodes)) for nodes in visited])
        nodes = np.concatenate(visited)[np.argsort(ranks, kind="stable")]
        nodes = nodes[np.sort(np.unique(nodes, return_index=True)[1])]
        if len(nodes) >= SAMPLE_SIZE:
            return np.sort(nodes[:SAMPLE_SIZE])
        start_count = min(4 * start_count, SAMPLE_SIZE)


def _rank_by_visits(
    adjacency: sp.csr_array, start: int, walk_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return ``start``, then the nodes that random walks from it reach, the most visited first."""
    current, visited = np.full(walk_count, start), []
    for _ in range(_WALK_LENGTH):
        begin, end = adjacency.indptr[current], adjacency.indptr[current + 1]
        current = adjacency.indices[rng.integers(begin[begin < end], end[begin < end])]
        visited.append(current[current != start])
    nodes, counts = np.unique(np.concatenate(visited), return_counts=True)
    return np.append(start, nodes[np.argsort(-counts, kind="stable")])
