"""Neighbor sampling on the device. It gives the samples of the host's kernel, in the same order."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from gcnkit.backends import block_sampler
from gcnkit.backends.block_sampler import BlockSampler, ChannelArrays, CSRTensors
from gcnkit.backends.cuda.pointwise import divide_up, launch_kernel
from gcnkit.kernels.neighbor_sampling import NO_DIAGONAL

_BLOCK_SIZE = 256


@triton.jit
def hash_counter(state):
    """``kernels.randomness.hash_counter``, as uint64."""
    bits = state.to(tl.uint64) * tl.full((), 0x9E3779B97F4A7C15, tl.uint64)
    bits = (bits ^ (bits >> 30)) * tl.full((), 0xBF58476D1CE4E5B9, tl.uint64)
    bits = (bits ^ (bits >> 27)) * tl.full((), 0x94D049BB133111EB, tl.uint64)
    return bits ^ (bits >> 31)


@triton.jit
def _draw_below(bits, limit):
    return (bits.to(tl.uint32).to(tl.int64) * limit) >> 32


_SCALARS = [
    "entry_count",
    "channel",
    "channel_count",
    "fanout",
    "seed",
    "weight_count",
    "right_count",
]


@triton.jit(do_not_specialize=_SCALARS)
def _sample_kernel(
    block_indptr, block_rows, rows, columns, values,
    indptr, indices, weights, diagonal_offsets, left, right, loops,
    entry_count, channel, channel_count, fanout, seed: tl.int64, weight_count, right_count,
    NO_DIAGONAL: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    """Each lane writes one entry of the block, if that entry belongs to ``channel``."""
    entries = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    block_row = tl.load(block_rows + entries, entries < entry_count, 0)
    is_entry = (entries < entry_count) & (block_row % channel_count == channel)
    row = tl.load(rows + block_row // channel_count, is_entry, 0).to(tl.int64)
    loop = tl.load(loops + row, is_entry, 0.0)
    stratum = entries - tl.load(block_indptr + block_row, is_entry, 0) - (loop != 0).to(tl.int64)
    is_neighbor = is_entry & (stratum >= 0)

    start = tl.load(indptr + row, is_neighbor, 0).to(tl.int64)
    diagonal = tl.load(diagonal_offsets + row, is_neighbor, NO_DIAGONAL)
    degree = tl.load(indptr + row + 1, is_neighbor, 0) - start
    degree -= (diagonal != NO_DIAGONAL).to(tl.int64)
    count = tl.maximum(tl.minimum(degree, fanout), 1)
    length = degree.to(tl.float64) / count.to(tl.float64)
    low = (stratum.to(tl.float64) * length).to(tl.int64)
    high = ((stratum + 1).to(tl.float64) * length).to(tl.int64)
    high = tl.where(stratum == count - 1, degree, high)
    state = hash_counter(row + seed)
    jitter = _draw_below(hash_counter(state + stratum.to(tl.uint64)), high - low)
    offset = _draw_below(state, degree) + low + jitter
    offset = tl.where(count < degree, tl.where(offset >= degree, offset - degree, offset), stratum)
    source = start + offset + (offset >= diagonal).to(tl.int64)

    column = tl.load(indices + source, is_neighbor, 0)
    value = (tl.load(left + row, is_neighbor, 0.0).to(tl.float64) * length).to(tl.float32)
    value *= tl.load(weights + source, is_neighbor & (source < weight_count), 1.0)
    value *= tl.load(right + column, is_neighbor & (column < right_count), 1.0)
    tl.store(columns + entries, tl.where(is_neighbor, column, row), is_entry)
    tl.store(values + entries, tl.where(is_neighbor, value, loop), is_entry)


class CudaBlockSampler(BlockSampler):
    """A ``BlockSampler`` that uploads the graph at its first use."""

    def __init__(self, channels: Sequence[ChannelArrays], device: torch.device) -> None:
        super().__init__(channels)
        self._device = device

    def sample_rows(self, rows: np.ndarray, fanout: int, seed: int) -> CSRTensors:
        return self._sample_rows(self._upload_array(rows.astype(np.int32)), fanout, seed)

    def sample_blocks(
        self, rows: np.ndarray, fanouts: Sequence[int], seed: int
    ) -> tuple[list[CSRTensors], np.ndarray]:
        nodes, blocks = self._upload_array(rows.astype(np.int32)), []
        # Indexed by node. Only the elements that a hop has just written are read.
        first_positions = nodes.new_empty(self.node_count)
        for hop, fanout in enumerate(fanouts):
            block = self._sample_rows(nodes, fanout, block_sampler.derive_hop_seed(seed, hop))
            visits = torch.cat([nodes, block.indices]).long()
            positions = torch.arange(len(visits), dtype=torch.int32, device=self._device)
            first_positions.scatter_reduce_(0, visits, positions, "amin", include_self=False)
            first_visits = first_positions[visits]
            is_first = first_visits == positions
            columns = is_first.cumsum(0, dtype=torch.int32)[first_visits[len(nodes) :]] - 1
            nodes = visits[is_first].int()
            blocks.append(block._replace(indices=columns, shape=(block.shape[0], len(nodes))))
        return blocks, nodes.numpy(force=True)

    @cached_property
    def _tensors(self) -> tuple[list[list[Tensor]], Tensor, Tensor]:
        """Each channel's arrays, and as ``[nodes, channels]`` the degrees and the self-loops."""
        channels = [[self._upload_array(array) for array in channel] for channel in self.channels]
        degrees = [each[0].diff().int() - (each[3] != NO_DIAGONAL).int() for each in channels]
        has_loop = [(each[-1] != 0).int() for each in channels]
        return channels, torch.stack(degrees, 1), torch.stack(has_loop, 1)

    def _upload_array(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)

    def _sample_rows(self, rows: Tensor, fanout: int, seed: int) -> CSRTensors:
        channels, degrees, has_loop = self._tensors
        counts = (degrees[rows].clamp_(max=fanout) + has_loop[rows]).flatten()
        indptr = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        entry_count = int(indptr[-1])
        block_sampler.validate_entry_count(entry_count)
        indptr = indptr.int()
        entries = torch.arange(entry_count, dtype=torch.int32, device=self._device)
        block_rows = torch.searchsorted(indptr[1:], entries, right=True, out_int32=True)
        columns, values = entries, torch.empty_like(entries, dtype=torch.float32)
        for index, channel in enumerate(channels):
            launch_kernel(
                _sample_kernel, (divide_up(entry_count, _BLOCK_SIZE),),
                indptr, block_rows, rows, columns, values, *channel,
                entry_count, index, len(channels), fanout,
                block_sampler.derive_channel_seed(seed, index), len(channel[2]), len(channel[5]),
                NO_DIAGONAL, _BLOCK_SIZE,
            )  # fmt: skip
        return CSRTensors(indptr, columns, values, (len(counts), self.node_count))
