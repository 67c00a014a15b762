"""Estimates of work and memory from sizes alone, so that a seed fixes every choice.

A unit of work is about a second on two CPU cores. Each task counts its own operations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch

from gcnkit.backends import CostRates, get_backend

_DEGREE_SAMPLE_SIZE = 10_000
# A narrower row takes as long to fetch.
_MIN_FETCHED_WIDTH = 32


class Cost(NamedTuple):
    """Units of work, and the peak memory in bytes."""

    work: float
    memory: float


class FieldSize(NamedTuple):
    """The size of a receptive field.

    Attributes:
        node_count: The nodes whose features it reads.
        blocks: The rows and the stored entries of each hop's block, from the outputs inwards.
    """

    node_count: float
    blocks: list[tuple[float, float]]


@dataclass(frozen=True)
class CostModel:
    """The work of one device's operations."""

    rates: CostRates

    @classmethod
    def from_device(cls, device: torch.device) -> Self:
        return cls(get_backend(device).get_cost_model())

    def estimate_spmm_cost(self, entries: float, width: int, node_count: float) -> float:
        """Return the work of a product of ``entries`` values with a ``[node_count, width]`` matrix.

        It allows for cache misses, which ``rates.sparse`` alone does not.
        """
        width = max(width, _MIN_FETCHED_WIDTH)
        is_cached = 4 * node_count * width <= self.rates.cache_bytes
        return entries * width * (self.rates.sparse if is_cached else self.rates.sparse_uncached)


def estimate_receptive_field(
    adjacency: sp.csr_array,
    seed_count: float,
    fanouts: Sequence[int],
    *,
    max_entries: float,
    channel_count: int = 1,
    seeds_are_endpoints: bool = False,
) -> FieldSize:
    """Return the expected size of a sampled field, if neighbors were uniformly distributed.

    Args:
        max_entries: The most edges that one hop can sample.
        channel_count: The number of adjacency matrices that are sampled.
        seeds_are_endpoints: Whether the seeds are drawn through edges, in proportion to degree.
    """
    size = adjacency.shape[0]
    step = size // _DEGREE_SAMPLE_SIZE + 1
    degrees = adjacency.indptr[1::step] - adjacency.indptr[:-1:step]
    node_count, blocks = float(min(seed_count, size)), []
    for hop, fanout in enumerate(fanouts):
        # A node that is reached over an edge has more edges than the average one.
        weights = degrees + 1e-9 if hop or seeds_are_endpoints else None
        mean_degree = np.average(np.minimum(degrees, fanout), weights=weights)
        entries = min(float(channel_count * node_count * mean_degree), max_entries)
        blocks.append((node_count, entries + node_count))
        node_count += (size - node_count) * -math.expm1(-entries / size)
    return FieldSize(node_count, blocks)
