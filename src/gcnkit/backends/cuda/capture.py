"""Training steps and inference passes as CUDA graphs, which launch their kernels in one call."""

import gc
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnkit.backends.base import map_tensors
from gcnkit.backends.interfaces import MaskSource

_MAX_SIGNATURE_COUNT = 128
_ALIGNMENT_BYTES = 16

type DeviceStep = Callable[[Any, Tensor], Tensor]
type Capture = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]


class _LiveGraphs(threading.local):
    """A thread's graphs on each device. They share a memory pool, since only one runs at a time."""

    def __init__(self) -> None:
        self.get_graphs: Any = cache(lambda device: weakref.WeakSet())
        self.get_stream = cache(torch.cuda.Stream)


_live_graphs = _LiveGraphs()


def capture_graph(function: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """Record ``function`` without running it, and return a function that replays it.

    ``function`` must have run once, so that its kernels are loaded. If memory is short, it is
    returned as it is: a graph keeps memory of its own, and saves nothing on so long a step.
    """
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    allowed_bytes = total_bytes * torch.cuda.get_per_process_memory_fraction(device)
    if torch.cuda.memory_reserved(device) > allowed_bytes / 3:
        return function
    graph, graphs = torch.cuda.CUDAGraph(), _live_graphs.get_graphs(device)
    # `torch.cuda.graph` would collect garbage and empty the cache, which takes longer than a run.
    was_collecting = gc.isenabled()
    gc.disable()  # Destroying another graph would invalidate the capture.
    try:
        with torch.cuda.stream(_live_graphs.get_stream(device)):
            pool = next((other.pool() for other in graphs), None)
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                output = function()
            finally:
                graph.capture_end()
    finally:
        if was_collecting:
            gc.enable()
    graphs.add(graph)
    return _Replay(graph, output, function)


@dataclass(frozen=True)
class _Replay:
    graph: torch.cuda.CUDAGraph
    output: Tensor
    # It keeps alive the tensors whose addresses the graph has recorded.
    function: Callable[[], Tensor]

    def __call__(self) -> Tensor:
        self.graph.replay()
        return self.output.clone()  # Another graph of the pool may use the same memory.


class CapturedFunction:
    """Runs a function eagerly at its first call, and replays a capture at every later one."""

    def __init__(self, function: Callable[[], Tensor], capture: Capture) -> None:
        self._function, self._capture, self._call_count = function, capture, 0

    def __call__(self) -> Tensor:
        self._call_count += 1
        if self._call_count == 2:
            self._function = self._capture(self._function)
        return self._function()


class CapturedStep:
    """A ``Step`` that captures each batch signature at its second use.

    A signature is the shapes of a batch's tensors, together with its other fields. Eager and
    replayed steps run the same kernels with the same dropout seeds, and so give the same bits.

    Args:
        capture: None runs every step eagerly.
    """

    def __init__(
        self, step: DeviceStep, masks: MaskSource, device: torch.device, capture: Capture | None
    ) -> None:
        self._step, self._masks, self._device, self._capture = step, masks, device, capture
        self._learning_rate = torch.zeros((), dtype=torch.float32, device=device)
        # The number of seeds that a signature draws, and its constants, whose ids must stay taken.
        self._warmed_up: dict[Hashable, tuple[int, Any]] = {}
        self._graphs: dict[Hashable, _StepGraph] = {}

    def __call__(self, batch: Any, learning_rate: float) -> Tensor:
        if self._capture is None:
            return self._run_eagerly(batch, learning_rate)
        tensors: list[Tensor] = []
        signature = _build_signature(batch, tensors)
        if signature not in self._warmed_up:
            seed_count = self._masks.seed_count
            loss = self._run_eagerly(batch, learning_rate)
            if len(self._warmed_up) < _MAX_SIGNATURE_COUNT:
                constants = map_tensors(lambda _: self._learning_rate, batch)
                self._warmed_up[signature] = self._masks.seed_count - seed_count, constants
            return loss
        if (graph := self._graphs.get(signature)) is None:
            graph = _StepGraph(tensors, self._warmed_up[signature][0], self._device)
            graph.capture_step(self._step, batch, self._masks, self._capture)
            self._graphs[signature] = graph
        return graph.run_step(tensors, learning_rate, self._masks)

    def _run_eagerly(self, batch: Any, learning_rate: float) -> Tensor:
        batch = map_tensors(lambda tensor: tensor.to(self._device, non_blocking=True), batch)
        return self._step(batch, self._learning_rate.fill_(learning_rate))


def _build_signature(batch: Any, tensors: list[Tensor]) -> Hashable:
    """Return the signature of ``batch``, and append its tensors in ``map_tensors`` order."""
    if isinstance(batch, Tensor):
        tensors.append(batch)
        return batch.shape, batch.dtype, batch.is_cpu
    if isinstance(batch, tuple):
        return tuple([_build_signature(field, tensors) for field in batch])
    return batch if isinstance(batch, int | float | str | np.number) else ("id", id(batch))


class _StepGraph:
    """One captured step and the device memory that it reads its inputs from.

    The learning rate, the dropout seeds and the batch's host tensors share one buffer, so that a
    step uploads them with one asynchronous copy.
    """

    def __init__(self, tensors: Sequence[Tensor], seed_count: int, device: torch.device) -> None:
        sizes = [4, 8 * seed_count, *(tensor.nbytes * tensor.is_cpu for tensor in tensors)]
        self._ranges, offset = [], 0
        for size in sizes:
            self._ranges.append(slice(offset, offset + size))
            offset += -(-size // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
        self._buffer = torch.empty(offset, dtype=torch.uint8, device=device)
        self._seed_count, self._inputs = seed_count, []
        for tensor, byte_range in zip(tensors, self._ranges[2:], strict=True):
            view = self._buffer[byte_range].view(tensor.dtype)
            self._inputs.append(view.view(tensor.shape) if tensor.is_cpu else tensor.clone())

    def capture_step(
        self, step: DeviceStep, batch: Any, masks: MaskSource, capture: Capture
    ) -> None:
        inputs = iter(self._inputs)
        static_batch = map_tensors(lambda _: next(inputs), batch)
        learning_rate = self._buffer[self._ranges[0]].view(torch.float32)[0]
        seeds = list(self._buffer[self._ranges[1]].view(torch.int64))

        def run_on_buffers() -> Tensor:
            masks.seed_slots = iter(seeds)
            try:
                return step(static_batch, learning_rate)
            finally:
                masks.seed_slots = None

        self._replay = capture(run_on_buffers)

    def run_step(
        self, tensors: Sequence[Tensor], learning_rate: float, masks: MaskSource
    ) -> Tensor:
        # PyTorch reuses a pinned block only after the copy from it has finished.
        is_pinned = self._buffer.is_cuda
        staged = torch.empty(
            len(self._buffer), dtype=torch.uint8, device="cpu", pin_memory=is_pinned
        )
        array, (rate_range, seed_range, *tensor_ranges) = staged.numpy(), self._ranges
        array[rate_range].view(np.float32)[0] = learning_rate
        array[seed_range].view(np.int64)[:] = [masks.draw_seed() for _ in range(self._seed_count)]
        for tensor, target, byte_range in zip(tensors, self._inputs, tensor_ranges, strict=True):
            if tensor.is_cpu:
                array[byte_range] = tensor.numpy().ravel().view(np.uint8)
            else:
                target.copy_(tensor)
        self._buffer.copy_(staged, non_blocking=True)
        return self._replay()
