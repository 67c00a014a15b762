"""The operators on an NVIDIA GPU, as calls to the Triton kernels."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gcnkit.backends import fused, interfaces
from gcnkit.backends.base import build_indptr
from gcnkit.backends.block_sampler import BlockSampler, ChannelArrays
from gcnkit.backends.cuda import capture, matmul, pointwise, spmm
from gcnkit.backends.cuda.block_sampler import CudaBlockSampler
from gcnkit.backends.cuda.fused_step import CudaPlanRunner
from gcnkit.backends.cuda.pair_operators import CudaPairOperators
from gcnkit.backends.interfaces import CSRMatrix, CSRPattern, DropoutMask, Linear, SparseLinear

# Rounding to bfloat16 saves time only on a matrix with this many elements, which exceeds the cache.
_MIN_BFLOAT16_ELEMENTS = 1 << 23
# A graph is sampled on the device if it takes at most this fraction of the memory.
_MAX_GRAPH_FRACTION = 1 / 4
_MIN_PADDED_SIZE = 256


class _StepState(threading.local):
    allows_bfloat16 = False


class _IndexPattern(NamedTuple):
    """A ``CSRPattern`` for one sparse product."""

    indptr: Tensor
    indices: Tensor
    shape: tuple[int, int]
    plans: dict[str, Any]
    is_transient: bool = True


class CudaBackend(CudaPairOperators, fused.FusedBackend):
    """Float32 results repeat bit for bit. Other dtypes take the operators of ``TorchBackend``.

    Under ``TRITON_INTERPRET=1`` the operators also run on CPU tensors.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._step_state = _StepState()

    def get_padded_size(self, size: int) -> int:
        return max(pointwise.round_up_to_power_of_two(size), _MIN_PADDED_SIZE)

    def expand_rows(self, pattern: CSRPattern) -> Tensor:
        # The entries that pad a batch have the value 0, and are assigned to the last row.
        entries = torch.arange(len(pattern.indices), dtype=torch.int32, device=self.device)
        return torch.searchsorted(pattern.indptr[1:-1], entries, right=True, out_int32=True)

    def build_block_sampler(self, channels: Sequence[ChannelArrays]) -> BlockSampler:
        byte_count = sum(array.nbytes for channel in channels for array in channel)
        if byte_count > _MAX_GRAPH_FRACTION * (self.get_memory_capacity() or float("inf")):
            return super().build_block_sampler(channels)
        return CudaBlockSampler(channels, self.device)

    def sum_rows(self, pattern: CSRPattern, values: Tensor) -> Tensor:
        if values.dtype != torch.float32 or values.requires_grad:
            return super().sum_rows(pattern, values)
        ones, sums = values.new_ones(pattern.shape[1], 1), values.new_empty(pattern.shape[0], 1)
        return spmm.compute_spmm(pattern, values, ones, None, sums)[:, 0]

    def compute_spmm(self, matrix: CSRMatrix, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if x.dtype != torch.float32:
            return super().compute_spmm(matrix, x, bias)
        output = x.new_empty(matrix.shape[0], x.shape[1])
        # The conversion reads each row once, and pays only if the product reads it many times.
        if self._should_use_bfloat16(x) and len(matrix.values) >= 8 * len(x):
            x = x.bfloat16()
        bias = None if bias is None else bias.contiguous()
        values = matrix.values.contiguous()
        return spmm.compute_spmm(matrix.pattern, values, x.contiguous(), bias, output)

    def compute_sddmm(self, rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
        if left.dtype != torch.float32:
            return super().compute_sddmm(rows, columns, left, right)
        return spmm.compute_sddmm(*(each.contiguous() for each in (rows, columns, left, right)))

    def gather_rows(self, x: Tensor, indices: Tensor) -> Tensor:
        if x.dtype != torch.float32 or not x.requires_grad:
            return super().gather_rows(x, indices)
        return _RowGather.apply(x, indices)

    def apply_dropout(self, x: Tensor, mask: DropoutMask, order: Tensor | None = None) -> Tensor:
        if x.dtype != torch.float32:
            return super().apply_dropout(x, mask, order)
        return pointwise.apply_dropout(x.contiguous(), mask, self.allocate_like(x), order)

    def pool_segments(self, x: Tensor, starts: Tensor, sum_scale: float = 1.0) -> Tensor:
        if x.dtype != torch.float32:
            return super().pool_segments(x, starts, sum_scale)
        return pointwise.SegmentPooling.apply(x, starts, sum_scale)

    def update_parameters(
        self, state: interfaces.AdamState, learning_rate: float | Tensor, weight_decay: float
    ) -> None:
        state.step_count.add_(1)
        rate = torch.as_tensor(learning_rate, dtype=torch.float32, device=self.device)
        pointwise.update_adam(state, rate, weight_decay)

    def compile_plan(
        self, plan: interfaces.LayerPlan, allows_bfloat16: bool = False
    ) -> CudaPlanRunner | None:
        layers = [each for each in plan.stages if isinstance(each, Linear | SparseLinear)]
        if layers[-1].weight.shape[1] > pointwise.MAX_ROW_WIDTH:
            return None
        is_large = plan.inputs.numel() >= _MIN_BFLOAT16_ELEMENTS
        return CudaPlanRunner(plan, allows_bfloat16 and is_large)

    def capture_graph(self, function: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return capture.capture_graph(function, self.device)

    def compile_function(self, function: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return capture.CapturedFunction(function, self.capture_graph)

    def compile_step(
        self,
        definition: interfaces.StepDefinition,
        optimizer: interfaces.Optimizer,
        masks: interfaces.MaskSource,
    ) -> interfaces.Step:
        plan, allows_bfloat16 = definition.plan, definition.allows_bfloat16
        runner = None if plan is None else self.compile_plan(plan, allows_bfloat16)
        capacity = self.get_memory_capacity()
        if capacity is not None and torch.cuda.memory_reserved(self.device) > capacity / 8:
            self.release_memory()  # Earlier runs' cached blocks cannot be freed during a capture.

        def run_step(batch: Any, learning_rate: Tensor) -> Tensor:
            self._step_state.allows_bfloat16 = allows_bfloat16
            try:
                # The backward pass stays in this thread, whose step state it reads.
                with torch.autograd.set_multithreading_enabled(False):
                    if runner is not None:
                        loss = runner.compute_gradients(masks)
                    else:
                        loss = definition.compute_loss(batch, masks)
                        optimizer.store_gradients(loss)
            finally:
                self._step_state.allows_bfloat16 = False
            optimizer.update_weights(learning_rate)
            return loss.detach()

        capture_graph = self.capture_graph if definition.has_static_shapes else None
        return capture.CapturedStep(run_step, masks, self.device, capture_graph)

    def has_row_kernels(self, x: Tensor) -> bool:
        return x.dtype == torch.float32 and x.shape[-1] <= pointwise.MAX_ROW_WIDTH

    def multiply_dense(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if x.numel() * weight.shape[1] < fused.MIN_KERNEL_MULTIPLICATIONS:
            return x @ weight if bias is None else torch.addmm(bias, x, weight)
        bias, use_bfloat16 = (
            None if bias is None else bias.contiguous(),
            self._should_use_bfloat16(x),
        )
        return matmul.multiply_dense(x.contiguous(), weight, bias, use_bfloat16=use_bfloat16)

    def multiply_transposed(self, x: Tensor, y: Tensor) -> Tensor:
        if x.numel() * y.shape[1] < fused.MIN_KERNEL_MULTIPLICATIONS:
            return x.T @ y
        use_bfloat16 = self._should_use_bfloat16(x)
        return matmul.multiply_transposed(x.contiguous(), y.contiguous(), use_bfloat16=use_bfloat16)

    def compute_relu_dropout_(self, x: Tensor, mask: DropoutMask) -> None:
        pointwise.apply_dropout(x, mask, x, relu=True)

    def backpropagate_relu_dropout_(self, gradient: Tensor, output: Tensor, scale: float) -> None:
        pointwise.backpropagate_relu_dropout(gradient, output, scale)

    compute_residual_ = staticmethod(pointwise.compute_residual)
    backpropagate_residual = staticmethod(pointwise.backpropagate_residual)
    compute_cross_entropy_ = staticmethod(pointwise.compute_cross_entropy_)

    def _should_use_bfloat16(self, x: Tensor) -> bool:
        return self._step_state.allows_bfloat16 and x.numel() >= _MIN_BFLOAT16_ELEMENTS


class _RowGather(torch.autograd.Function):
    """``x[indices]``. Its gradient is a sparse product, where PyTorch's would use atomics."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, indices: Tensor) -> Tensor:
        ctx.indices, ctx.shape = indices, x.shape
        return x.index_select(0, indices)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        rows, order = ctx.indices.int().sort(stable=True)
        indptr, shape = build_indptr(rows, ctx.shape[0]), (ctx.shape[0], len(rows))
        pattern: Any = _IndexPattern(indptr, order.int(), shape, {})
        ones, output = gradient.new_ones(len(rows)), gradient.new_empty(ctx.shape)
        return spmm.compute_spmm(pattern, ones, gradient.contiguous(), None, output), None
