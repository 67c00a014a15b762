"""The operators on the CPU, as calls to the Numba kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnkit.backends import interfaces
from gcnkit.backends.base import TorchBackend
from gcnkit.backends.cpu import products
from gcnkit.backends.cpu.fused_step import CpuPlanRunner
from gcnkit.backends.cpu.memory import allocate_tensor
from gcnkit.backends.cpu.pair_operators import CpuPairOperators
from gcnkit.backends.dispatch import get_thread_count, to_array
from gcnkit.backends.fused import FusedBackend
from gcnkit.backends.interfaces import CSRMatrix, CSRPattern, DropoutMask
from gcnkit.kernels import dropout, pooling, residual, sparse_product, structure


class CpuBackend(CpuPairOperators, FusedBackend):
    """Every result is the same for a given number of threads. ``TorchBackend`` documents each."""

    def allocate_like(self, x: Tensor) -> Tensor:
        return allocate_tensor(x.shape, x.dtype)

    def build_csr(
        self, rows: Tensor, columns: Tensor, shape: tuple[int, int], loop_mode: int
    ) -> tuple[Tensor, ...]:
        arrays = structure.build_csr(to_array(rows), to_array(columns), shape, loop_mode)
        return tuple(map(torch.from_numpy, arrays))

    def expand_rows(self, pattern: CSRPattern) -> Tensor:
        return torch.from_numpy(structure.expand_row_indices(pattern.arrays[0]))

    def transpose_pattern(self, pattern: CSRPattern) -> tuple[Tensor, ...]:
        indptr, indices = pattern.arrays
        rows = structure.expand_row_indices(indptr)
        return tuple(map(torch.from_numpy, structure.sort_by_key(indices, rows, pattern.shape[1])))

    def is_known_symmetric(self, matrix: CSRMatrix) -> bool:
        return structure.is_symmetric(*matrix.pattern.arrays, to_array(matrix.values))

    def sum_rows(self, pattern: CSRPattern, values: Tensor) -> Tensor:
        if values.dtype != torch.float32 or values.requires_grad:
            return super().sum_rows(pattern, values)
        sums = values.new_empty(pattern.shape[0])
        structure.sum_rows(pattern.arrays[0], values.numpy(), sums.numpy())
        return sums

    def divide_entries(
        self, pattern: CSRPattern, values: Tensor, divisors: Tensor, scales_columns: bool
    ) -> Tensor:
        if values.dtype != torch.float32 or values.requires_grad:
            return super().divide_entries(pattern, values, divisors, scales_columns)
        structure.divide_entries(*pattern.arrays, divisors.numpy(), scales_columns, values.numpy())
        return values

    def compute_spmm(self, matrix: CSRMatrix, x: Tensor, bias: Tensor | None = None) -> Tensor:
        pattern, flat_bias = matrix.pattern, None if bias is None else _to_flat_array(bias)
        output = allocate_tensor((pattern.shape[0], x.shape[1]), x.dtype)
        multiply = products.build_spmm(pattern, x.shape[1])
        multiply(to_array(matrix.values), to_array(x), flat_bias, output.numpy())
        return output

    def compute_sddmm(self, rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
        output = allocate_tensor((len(rows),), left.dtype)
        arrays = map(to_array, (rows, columns, left, right, output))
        sparse_product.compute_sddmm(get_thread_count(len(rows) * left.shape[1]), *arrays)
        return output

    def compute_power_sum(self, matrix: CSRMatrix, x: Tensor, power: int) -> Tensor:
        if not power:
            return x
        multiply = products.build_spmm(matrix.pattern, x.shape[1])
        outputs = [allocate_tensor(x.shape, x.dtype) for _ in range(min(power, 2))]
        values, total, *buffers = map(to_array, (matrix.values, x, *outputs))
        bias = total.ravel()
        for step in range(power):
            multiply(values, total, bias, buffers[step % 2])
            total = buffers[step % 2]
        return outputs[(power - 1) % 2]

    def apply_convolution(
        self, matrix: CSRMatrix, x: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        return _Convolution.apply(self, matrix, x, weight, bias)

    def apply_dropout(self, x: Tensor, mask: DropoutMask, order: Tensor | None = None) -> Tensor:
        output, thread_count = allocate_tensor(x.shape, x.dtype), get_thread_count(x.numel())
        if order is None:
            dropout.apply_dropout(thread_count, _to_flat_array(x), *mask, _to_flat_array(output))
        else:
            arrays = to_array(x), to_array(order)
            dropout.apply_permuted_dropout(thread_count, *arrays, *mask, output.numpy())
        return output

    def pool_segments(self, x: Tensor, starts: Tensor, sum_scale: float = 1.0) -> Tensor:
        return _SegmentPooling.apply(x, starts.numpy(), sum_scale)

    def compute_cross_entropy(
        self, logits: Tensor, classes: Tensor, row_mask: Tensor | None = None
    ) -> Tensor:
        if row_mask is not None:
            if row_mask.dtype != torch.bool:
                return TorchBackend.compute_cross_entropy(self, logits, classes, row_mask)
            rows = row_mask.nonzero()[:, 0]
            logits, classes = logits.index_select(0, rows), classes[rows]
        if logits.requires_grad:
            return super().compute_cross_entropy(logits, classes)
        return self.compute_cross_entropy_(logits, classes, None)

    def update_parameters(
        self, state: interfaces.AdamState, learning_rate: float | Tensor, weight_decay: float
    ) -> None:
        # `torch.optim.adam.adam` calls the same kernel, but adds 12 µs, 3% of a step on Cora.
        state.step_count.add_(1)
        parameters, gradients, means, squares, step_count = ([tensor] for tensor in state)
        beta1, beta2 = interfaces.ADAM_BETAS
        (torch._fused_adamw_ if weight_decay else torch._fused_adam_)(
            parameters, gradients, means, squares, [], step_count, lr=float(learning_rate),
            beta1=beta1, beta2=beta2, weight_decay=weight_decay, eps=interfaces.ADAM_EPSILON,
            amsgrad=False, maximize=False,
        )  # fmt: skip

    def compile_plan(self, plan: interfaces.LayerPlan) -> CpuPlanRunner:
        return CpuPlanRunner(plan)

    def has_row_kernels(self, x: Tensor) -> bool:
        return x.dtype in (torch.float32, torch.float64)

    def multiply_dense(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        left, right = x.numpy(force=True), weight.numpy(force=True)
        output = allocate_tensor((len(left), right.shape[1]), x.dtype)
        multiply = products.build_matmul(len(left), *right.shape)
        multiply(left, right, None if bias is None else to_array(bias), output.numpy())
        return output

    def multiply_transposed(self, x: Tensor, y: Tensor) -> Tensor:
        left, right = x.numpy(force=True), y.numpy(force=True)
        output = np.empty((left.shape[1], right.shape[1]), np.float32)
        products.build_transposed_matmul(len(left), *output.shape)(left, right, output)
        return torch.from_numpy(output)

    def compute_relu_dropout_(self, x: Tensor, mask: DropoutMask) -> None:
        dropout.apply_relu_dropout(get_thread_count(x.numel()), _to_flat_array(x), *mask)

    def backpropagate_relu_dropout_(self, gradient: Tensor, output: Tensor, scale: float) -> None:
        arguments = _to_flat_array(output), scale, _to_flat_array(gradient)
        dropout.backpropagate_relu_dropout(get_thread_count(output.numel()), *arguments)

    def compute_residual_(
        self, z: Tensor, gathered: Tensor, affine: Tensor, mask: DropoutMask
    ) -> tuple[Tensor, Tensor]:
        output, inverse_deviations = allocate_tensor(z.shape, z.dtype), np.empty(len(z), np.float32)
        arguments = z.numpy(), to_array(gathered), to_array(affine), *mask, inverse_deviations
        residual.compute_residual(get_thread_count(4 * z.numel()), *arguments, output.numpy())
        return output, torch.from_numpy(inverse_deviations)

    def backpropagate_residual(
        self,
        gradient: Tensor,
        z: Tensor,
        affine: Tensor,
        inverse_deviations: Tensor,
        mask: DropoutMask,
    ) -> tuple[Tensor, Tensor]:
        thread_count, width = get_thread_count(4 * z.numel()), z.shape[1]
        # Padded, so that no two threads write to one cache line.
        affine_gradients = np.zeros((thread_count, 2, width + 16), np.float32)
        z_gradient = allocate_tensor(z.shape, z.dtype)
        residual.backpropagate_residual(
            thread_count, to_array(gradient), z.numpy(), to_array(affine), *mask,
            inverse_deviations.numpy(), affine_gradients, z_gradient.numpy(),
        )  # fmt: skip
        return z_gradient, torch.from_numpy(affine_gradients[:, :, :width].sum(0))

    def compute_cross_entropy_(
        self, logits: Tensor, classes: Tensor, row_mask: Tensor | None
    ) -> Tensor:
        loss = products.compute_cross_entropy_(to_array(logits), to_array(classes))
        return torch.scalar_tensor(loss, dtype=logits.dtype)


def _to_flat_array(tensor: Tensor) -> np.ndarray:
    return to_array(tensor).reshape(-1)


class _Convolution(torch.autograd.Function):
    """``A x W + b`` as one autograd node, on the kernels even for a small batch."""

    @staticmethod
    def forward(
        ctx: Any, backend: CpuBackend, matrix: CSRMatrix, x: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        ctx.backend, ctx.matrix = backend, matrix
        ctx.save_for_backward(x, weight)
        return backend.compute_spmm(matrix, backend.multiply_dense(x, weight), bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        backend, (x, weight) = ctx.backend, ctx.saved_tensors
        propagated = backend.compute_spmm(ctx.matrix.T, gradient)
        needs_x = ctx.needs_input_grad[2]
        x_gradient = backend.multiply_dense(propagated, weight.T) if needs_x else None
        return None, None, x_gradient, backend.multiply_transposed(x, propagated), gradient.sum(0)


class _SegmentPooling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, starts: np.ndarray, sum_scale: float) -> Tensor:
        segment_count, width = len(starts) - 1, x.shape[1]
        output = allocate_tensor((segment_count, 3 * width), x.dtype)
        ctx.shape = x.shape
        ctx.arguments = starts, sum_scale, np.empty((segment_count, width), np.int32)
        rows = output.numpy().reshape(segment_count, 3, width)
        pooling.pool_segments(get_thread_count(x.numel()), to_array(x), *ctx.arguments, rows)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        x_gradient = allocate_tensor(ctx.shape, gradient.dtype)
        rows = to_array(gradient).reshape(len(gradient), 3, ctx.shape[1])
        thread_count = get_thread_count(x_gradient.numel())
        pooling.backpropagate_pooling(thread_count, rows, *ctx.arguments, x_gradient.numpy())
        return x_gradient, None, None
