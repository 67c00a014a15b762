"""Exact outputs on a graph of any size: one layer at a time, and each in chunks of rows."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from gcnkit.backends import get_backend
from gcnkit.backends.cpu.memory import reuse_buffers
from gcnkit.models.node_networks import NodeNetwork
from gcnkit.nn.adjacency import propagate
from gcnkit.nn.random_streams import NO_DROPOUT
from gcnkit.sampling.neighbors import NeighborSampler
from gcnkit.sampling.receptive_field import FeatureStore, Rows
from gcnkit.storage import chunking
from gcnkit.training.distributed import ProcessGroup

_CHUNK_ROW_COUNT, _CHUNK_ENTRY_COUNT = 1 << 14, 1 << 21
# A layer's states stay in device memory if they take at most this fraction of it.
_MAX_DEVICE_FRACTION = 1 / 6


@torch.no_grad()
def infer_layerwise(
    network: NodeNetwork,
    sampler: NeighborSampler,
    inputs: Sequence[FeatureStore],
    rows: Rows,
    process_group: ProcessGroup,
    embed: bool = False,
) -> Tensor:
    """Return the network's outputs for ``rows`` on the CPU, computing only the nodes they need.

    The ranks divide the chunks among them, and each returns the whole result.
    """
    node_count, device, hop_count = sampler.node_count, sampler.device, network.count_hops(embed)
    needed_nodes = [np.arange(node_count) if rows is None else rows]
    for _ in range(hop_count):
        nodes = needed_nodes[-1]
        needed_nodes.append(nodes if len(nodes) == node_count else sampler.find_neighborhood(nodes))
    get_all_chunks = cache(lambda: split_into_chunks(np.arange(node_count), sampler, process_group))

    def encode_chunk(chunk: np.ndarray) -> Tensor:
        return network.encode_inputs([store.gather_rows(chunk) for store in inputs], NO_DROPOUT)

    def apply_hop(hop: int, states: Tensor, initial: Tensor | None, chunk: np.ndarray) -> Tensor:
        gathered = propagate(sampler.slice_rows(chunk, states.device), states).to(device)
        chunk_initial = None if initial is None else initial[chunk].to(device)
        return network.apply_hop(hop, gathered, chunk_initial, embed, NO_DROPOUT)

    def compute_layer(compute: Callable[[np.ndarray], Tensor]) -> Tensor:
        nodes = needed_nodes.pop()
        is_complete = len(nodes) == node_count
        chunks = (
            get_all_chunks() if is_complete else split_into_chunks(nodes, sampler, process_group)
        )
        if not needed_nodes:
            return compute_in_chunks(chunks, compute, process_group)
        return compute_in_chunks(chunks, compute, process_group, node_count, device)

    states = compute_layer(encode_chunk)
    initial = states if network.uses_initial_state else None
    for hop in range(hop_count):
        states = compute_layer(partial(apply_hop, hop, states, initial))
    return states


def split_into_chunks(
    rows: np.ndarray, sampler: NeighborSampler, process_group: ProcessGroup
) -> list[np.ndarray]:
    """Split ``rows`` into chunks of about equal work, and if possible one for each rank."""
    if not len(rows):
        return [rows]
    costs = (sampler.count_entries(rows) + _CHUNK_ENTRY_COUNT // _CHUNK_ROW_COUNT).cumsum()
    count = -(-int(costs[-1]) // (_CHUNK_ENTRY_COUNT * process_group.size)) * process_group.size
    stops = np.searchsorted(costs, costs[-1] * np.arange(1, count) // count, side="right")
    return [chunk for chunk in np.split(rows, stops) if len(chunk)]


def compute_in_chunks(
    chunks: Sequence[np.ndarray],
    compute: Callable[[np.ndarray], Tensor],
    process_group: ProcessGroup,
    node_count: int | None = None,
    device: torch.device | None = None,
) -> Tensor:
    """Return the results of ``compute`` for chunks of nodes, divided among the ranks.

    Args:
        node_count: Put each result at its nodes' rows among this many. By default, concatenate.
        device: Keep the output there if it fits. Otherwise it is on the CPU.
    """
    output, offset, rank = None, 0, process_group.rank
    with reuse_buffers():
        for first in range(0, len(chunks), process_group.size):
            group = chunks[first : first + process_group.size]
            local = compute(group[rank]).contiguous() if rank < len(group) else None
            if output is None:
                width = process_group.broadcast_object(0 if local is None else local.shape[1])
                height = sum(map(len, chunks)) if node_count is None else node_count
                output = _allocate_output(height, width, device)
            for source_rank, chunk in enumerate(group):
                result = local if source_rank == rank else None
                if result is None:
                    result = output.new_empty(len(chunk), output.shape[1])
                rows = (
                    slice(offset, offset + len(chunk))
                    if node_count is None
                    else _build_row_index(chunk)
                )
                output[rows] = process_group.broadcast_tensor(result, source_rank).to(output.device)
                offset += len(chunk)
    assert output is not None
    return output


def _allocate_output(height: int, width: int, device: torch.device | None) -> Tensor:
    capacity = None if device is None else get_backend(device).get_memory_capacity()
    if capacity is not None and 4 * height * width <= _MAX_DEVICE_FRACTION * capacity:
        return torch.zeros(height, width, dtype=torch.float32, device=device)
    return torch.from_numpy(chunking.allocate_zeros((height, width)))


def _build_row_index(rows: np.ndarray) -> Tensor | slice:
    """Return sorted ``rows`` as a slice if they are consecutive, which copies much faster."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return slice(rows[0], rows[-1] + 1)
    return torch.tensor(rows, dtype=torch.int64)
