"""``x W + b`` for dense or sparse ``x``."""

import math

import torch
from torch import Tensor

from gcnkit.backends import get_backend
from gcnkit.nn.adjacency import Adjacency, propagate


def init_glorot_(weight: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Fill a matrix uniformly within ±sqrt(6 / (rows + columns))."""
    limit = math.sqrt(6 / sum(weight.shape))
    return torch.nn.init.uniform_(weight, -limit, limit, generator)


def apply_linear(x: Tensor | Adjacency, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return ``x weight + bias``, where ``weight`` is ``[in, out]``."""
    if isinstance(x, Adjacency):
        x.check_operand(weight)
        return propagate(x, weight, bias)
    return get_backend(x.device).apply_linear(x, weight, bias)
