"""Aggregation as one opaque operator, for ``torch.compile`` and ``torch.export``."""

from typing import Any

import torch
from torch import Tensor

from gcnkit.nn.adjacency import propagate
from gcnkit.nn.adjacency_cache import get_cached_adjacency
from gcnkit.nn.normalization import NormalizationScheme


@torch.library.custom_op("gcnkit::aggregate", mutates_args=())
def aggregate(
    x: Tensor,
    edge_index: Tensor,
    edge_weight: Tensor | None,
    flow: str,
    normalization: str,
    self_loops: str,
    loop_weight: float,
    transposed: bool,
) -> Tensor:
    """Return ``Â x`` or ``Âᵀ x``, differentiable in ``x`` alone."""
    scheme = NormalizationScheme(normalization, self_loops, loop_weight)
    adjacency, _ = get_cached_adjacency(edge_index, edge_weight, len(x), flow, scheme, x.dtype)
    return propagate(adjacency.T if transposed else adjacency, x.detach())


def _save_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, edge_index, edge_weight, *ctx.options, ctx.transposed = inputs
    ctx.save_for_backward(edge_index, edge_weight)


def _compute_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.needs_input_grad[2]:
        raise RuntimeError(
            "This GCNConv was exported with constant edge weights, so it has no "
            "gradient for them. Call the module itself, or use torch.compile."
        )
    return aggregate(gradient, *ctx.saved_tensors, *ctx.options, not ctx.transposed), *[None] * 7


aggregate.register_fake(lambda x, *_: x.new_empty(x.shape))
aggregate.register_autograd(_compute_gradient, setup_context=_save_context)
