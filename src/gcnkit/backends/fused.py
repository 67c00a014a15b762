"""The autograd functions that the backends with fused kernels share."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from gcnkit.backends.base import TorchBackend
from gcnkit.backends.dispatch import disable_compilation
from gcnkit.backends.interfaces import DropoutMask

# Below this many multiplications PyTorch's own product is faster, by its cheaper call.
MIN_KERNEL_MULTIPLICATIONS = 1 << 24


class FusedBackend(TorchBackend, ABC):
    """Builds differentiable operators from a subclass's forward and backward kernels.

    The kernels take contiguous tensors and record no gradient. A trailing underscore marks one
    that overwrites its first argument.
    """

    def apply_linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if (
            x.numel() * weight.shape[1] >= MIN_KERNEL_MULTIPLICATIONS
            and x.dtype == weight.dtype == torch.float32
            and x.shape[1:] == weight.shape[:1]
            and not torch.is_autocast_enabled(self.device.type)
        ):
            return _Linear.apply(self, x, weight, bias)
        return super().apply_linear(x, weight, bias)

    def apply_relu_dropout(self, x: Tensor, mask: DropoutMask) -> Tensor:
        if not self.has_row_kernels(x):
            return super().apply_relu_dropout(x, mask)
        return _ReluDropout.apply(x.contiguous(), self, mask)

    def apply_residual_update(
        self, gathered: Tensor, weight: Tensor, affine: Tensor, mask: DropoutMask
    ) -> Tensor:
        if not self.has_row_kernels(weight):
            return super().apply_residual_update(gathered, weight, affine, mask)
        return _ResidualUpdate.apply(self, gathered.contiguous(), weight, affine, mask)

    def compute_cross_entropy(
        self, logits: Tensor, classes: Tensor, row_mask: Tensor | None = None
    ) -> Tensor:
        if not self.has_row_kernels(logits):
            return super().compute_cross_entropy(logits, classes, row_mask)
        return _CrossEntropy.apply(self, logits, classes.contiguous(), row_mask)

    @abstractmethod
    def has_row_kernels(self, x: Tensor) -> bool:
        """Return whether the row-wise kernels support the dtype and the width of ``x``."""

    @abstractmethod
    def multiply_dense(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return ``x weight + bias`` for float32 matrices, which need not be contiguous."""

    @abstractmethod
    def multiply_transposed(self, x: Tensor, y: Tensor) -> Tensor:
        """Return ``xᵀ y`` for tall float32 matrices, which need not be contiguous."""

    @abstractmethod
    def compute_relu_dropout_(self, x: Tensor, mask: DropoutMask) -> None: ...

    @abstractmethod
    def backpropagate_relu_dropout_(self, gradient: Tensor, output: Tensor, scale: float) -> None:
        """Multiply ``gradient`` by ``scale`` where ``output > 0``, and by 0 elsewhere."""

    @abstractmethod
    def compute_residual_(
        self, z: Tensor, gathered: Tensor, affine: Tensor, mask: DropoutMask
    ) -> tuple[Tensor, Tensor]:
        """Standardize the rows of ``z``. Return the residual update and 1 / σ of each row."""

    @abstractmethod
    def backpropagate_residual(
        self,
        gradient: Tensor,
        z: Tensor,
        affine: Tensor,
        inverse_deviations: Tensor,
        mask: DropoutMask,
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients of ``compute_residual_`` for its ``z`` and its ``affine``."""

    @abstractmethod
    def compute_cross_entropy_(
        self, logits: Tensor, classes: Tensor, row_mask: Tensor | None
    ) -> Tensor:
        """Return the loss, and replace ``logits`` by its gradient."""


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, backend: FusedBackend, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        ctx.backend = backend
        ctx.save_for_backward(x, weight)
        return backend.multiply_dense(x, weight, bias)

    @staticmethod
    @disable_compilation
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), gradient = ctx.saved_tensors, gradient.contiguous()
        _, needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        multiply, multiply_transposed = ctx.backend.multiply_dense, ctx.backend.multiply_transposed
        if torch.is_grad_enabled():  # A second derivative follows.
            multiply, multiply_transposed = torch.mm, lambda left, right: left.T @ right
        return (
            None,
            multiply(gradient, weight.T) if needs_x else None,
            multiply_transposed(x, gradient) if needs_weight else None,
            gradient.sum(0) if needs_bias else None,
        )


class _ReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, backend: FusedBackend, mask: DropoutMask) -> Tensor:
        backend.compute_relu_dropout_(x, mask)
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        ctx.backend, ctx.scale = backend, mask.scale
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        gradient = gradient.contiguous()
        ctx.backend.backpropagate_relu_dropout_(gradient, *ctx.saved_tensors, ctx.scale)
        return gradient, None, None


class _ResidualUpdate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        backend: FusedBackend,
        gathered: Tensor,
        weight: Tensor,
        affine: Tensor,
        mask: DropoutMask,
    ) -> Tensor:
        z = backend.multiply_dense(gathered, weight)
        output, inverse_deviations = backend.compute_residual_(z, gathered, affine, mask)
        ctx.save_for_backward(gathered, weight, z, affine, inverse_deviations)
        ctx.backend, ctx.mask = backend, mask
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        backend, (gathered, weight, *saved) = ctx.backend, ctx.saved_tensors
        gradient = gradient.contiguous()
        z_gradient, affine_gradient = backend.backpropagate_residual(gradient, *saved, ctx.mask)
        gathered_gradient = backend.multiply_dense(z_gradient, weight.T)
        gathered_gradient[:, -weight.shape[1] :].add_(gradient)
        weight_gradient = backend.multiply_transposed(gathered, z_gradient)
        return None, gathered_gradient, weight_gradient, affine_gradient, None


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, backend: FusedBackend, logits: Tensor, classes: Tensor, row_mask: Tensor | None
    ) -> Tensor:
        ctx.gradient = logits.detach().contiguous()
        return backend.compute_cross_entropy_(ctx.gradient, classes, row_mask)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        is_one = gradient.is_cpu and gradient.item() == 1
        return None, ctx.gradient if is_one else ctx.gradient * gradient, None, None
