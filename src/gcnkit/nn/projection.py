"""The weight matrix of ``GCNConv``, stored and initialized as PyTorch Geometric's is."""

import torch
from torch import Tensor
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import Parameter, UninitializedParameter

from gcnkit.backends.dispatch import disable_compilation
from gcnkit.backends.fused import MIN_KERNEL_MULTIPLICATIONS
from gcnkit.nn.adjacency import get_accumulation_dtype
from gcnkit.nn.adjacency_cache import get_cached_adjacency
from gcnkit.nn.edges import FLOWS
from gcnkit.nn.linear import apply_linear, init_glorot_
from gcnkit.nn.normalization import NormalizationScheme


class Projection(torch.nn.Module):
    """``x weightᵀ`` for a dense or sparse ``x``. ``weight`` is ``[out, in]``."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.weight = Parameter(torch.empty(out_channels, in_channels))
        self.reset_parameters()

    @property
    def in_channels(self) -> int:
        return -1 if isinstance(self.weight, UninitializedParameter) else self.weight.shape[1]

    def reset_parameters(self) -> None:
        if self.in_channels > 0:
            init_glorot_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        if x.layout != torch.strided:
            return self._project_sparse(x)
        if (
            torch.compiler.is_compiling()
            or x.dim() != 2
            or x.numel() * self.out_channels < MIN_KERNEL_MULTIPLICATIONS
        ):
            return torch.nn.functional.linear(x, self.weight)
        return apply_linear(x, self.weight.T)

    @disable_compilation
    def _project_sparse(self, x: Tensor) -> Tensor:
        dtype = get_accumulation_dtype(self.weight.dtype)
        matrix, _ = get_cached_adjacency(x, None, None, FLOWS[0], NormalizationScheme(), dtype)
        return matrix @ self.weight.T

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"


class LazyProjection(LazyModuleMixin, Projection):
    """Becomes a ``Projection`` at its first input."""

    cls_to_become = Projection
    weight: UninitializedParameter  # type: ignore[assignment]

    def __init__(self, out_channels: int) -> None:
        super().__init__(0, out_channels)
        self.weight = UninitializedParameter()

    def initialize_parameters(self, x: Tensor) -> None:
        if self.has_uninitialized_params():
            self.weight.materialize((self.out_channels, x.shape[-1]))
            self.reset_parameters()
