"""A training run's random numbers and dropout masks, all derived from its seed."""

import random
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnkit.backends import get_backend
from gcnkit.backends.interfaces import KEEP_ALL, DropoutMask
from gcnkit.kernels.dropout import compute_threshold
from gcnkit.nn.adjacency import Adjacency


class RandomStreams:
    """The source of all randomness in a run. With ``seed=None`` nothing is dropped.

    Attributes:
        scalar_generator, generator: Draw single numbers and arrays, on the host.
        seed_count: The number of dropout seeds drawn so far.
        seed_slots: While a step is captured, the device tensors that stand for its dropout seeds.
    """

    def __init__(self, seed: int | None) -> None:
        self.is_training, self._seed = seed is not None, seed or 0
        self.scalar_generator = random.Random(self._seed)
        self.seed_count = 0
        self.seed_slots: Iterator[Tensor] | None = None

    @cached_property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def export_state(self) -> list[Any]:
        return [self.scalar_generator.getstate(), self.generator.bit_generator.state]

    def load_state(self, state: list[Any]) -> None:
        (version, words, next_gaussian), self.generator.bit_generator.state = state
        self.scalar_generator.setstate((version, tuple(words), next_gaussian))

    def draw_seed(self) -> int:
        self.seed_count += 1
        return self.scalar_generator.getrandbits(63)

    def draw_mask(self, rate: float) -> DropoutMask:
        if not self.is_training or rate == 0:
            return KEEP_ALL
        seed = self.draw_seed() if self.seed_slots is None else next(self.seed_slots)
        return DropoutMask(1 / (1 - rate), seed, compute_threshold(rate))

    def draw_scales(self, count: int, rate: float, device: torch.device) -> Tensor:
        """Return ``count`` factors: 0 with probability ``rate``, and else ``1 / (1 - rate)``."""
        return self.apply_dropout(torch.ones(count, dtype=torch.float32, device=device), rate)

    def apply_dropout(self, x: Tensor, rate: float) -> Tensor:
        """Return ``dropout(x)`` for an ``x`` that needs no gradient."""
        mask = self.draw_mask(rate)
        return get_backend(x.device).apply_dropout(x, mask) if mask.threshold else x

    def apply_input_dropout(self, x: Tensor | Adjacency, rate: float) -> Tensor | Adjacency:
        """``apply_dropout`` for dense or sparse features. Sparse ones stay sparse."""
        if not isinstance(x, Adjacency):
            return self.apply_dropout(x, rate)
        mask = self.draw_mask(rate)
        if not mask.threshold:
            return x
        backend = get_backend(x.values.device)
        values = backend.apply_dropout(x.values, mask)
        if x.T is x:
            return Adjacency(x.pattern, values)
        # The backward pass needs the transpose. Hashing its mask is faster than permuting values.
        pattern, order = x.pattern.transposed
        transposed = Adjacency(pattern, backend.apply_dropout(x.T.values, mask, order))
        return Adjacency(x.pattern, values, transposed)

    def apply_relu_dropout(self, x: Tensor, rate: float) -> Tensor:
        """Return ``dropout(relu(x))``. It may overwrite ``x``, and later the output's gradient."""
        return get_backend(x.device).apply_relu_dropout(x, self.draw_mask(rate))


NO_DROPOUT = RandomStreams(None)
