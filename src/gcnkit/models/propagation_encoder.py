"""The linear graph convolution that link prediction and embeddings share."""

from collections.abc import Sequence
from typing import Any, final, override

import torch
from torch import Tensor

from gcnkit.models.network import ModelConfig
from gcnkit.models.node_networks import NodeNetwork
from gcnkit.nn.adjacency import Adjacency, propagate
from gcnkit.nn.linear import apply_linear
from gcnkit.nn.random_streams import RandomStreams
from gcnkit.sampling.receptive_field import ModelInput

_INITIAL_STD = 0.03


@final
class PropagationEncoder(NodeNetwork):
    """``(I + Â + … + Âᵏ)(X W + b)``, where X is the concatenation of the inputs.

    ``k`` is ``config.layers``, and the output width is ``config.hidden``.
    """

    uses_initial_state = True

    def __init__(self, config: ModelConfig, generator: torch.Generator) -> None:
        super().__init__(config, None)
        shapes = {f"input{i}": (width, config.hidden) for i, width in enumerate(config.inputs)}
        for name, shape in (shapes | {"shift": (config.hidden,)}).items():
            weight = torch.randn(shape, generator=generator, dtype=torch.float32)
            self.add_weight(name, weight * _INITIAL_STD)

    @override
    def _create_weights(self) -> None:
        """The constructor adds the weights, from the caller's generator."""

    @override
    def forward(
        self, model_input: ModelInput, streams: RandomStreams, embed: bool = False
    ) -> Tensor:
        inputs, blocks, x = model_input.inputs, model_input.field.blocks, model_input.inputs[0]
        if not model_input.is_nested:
            total = h = self.encode_inputs(inputs, streams)
            for block in blocks:
                total = propagate(block, total).add_(h)
            return total
        if len(inputs) > 1 or not isinstance(x, Tensor) or x.shape[1] > 2 * self.config.hidden:
            return _sum_hops(blocks, self.encode_inputs(inputs, streams))
        # By linearity the weights can be applied last, to the few output rows. No gradient then
        # passes through the graph.
        sums = _sum_hops(blocks, streams.apply_dropout(x, self.config.input_dropout))
        shifts = _sum_hops(blocks, x.new_ones(len(x), 1)) * self.weights["shift"]
        return apply_linear(sums, self.weights["input0"]) + shifts

    @override
    def encode_inputs(self, inputs: Sequence[Tensor | Adjacency], streams: RandomStreams) -> Tensor:
        first, *others = (streams.apply_input_dropout(x, self.config.input_dropout) for x in inputs)
        # A bias would dominate the small projections of sparse features.
        bias = self.weights["shift"] if isinstance(first, Tensor) else None
        h = apply_linear(first, self.weights["input0"], bias)
        for i, x in enumerate(others, 1):
            h = h + apply_linear(x, self.weights[f"input{i}"])
        return h

    @override
    def apply_hop(
        self, hop: int, gathered: Tensor, initial: Any, embed: bool, streams: RandomStreams
    ) -> Tensor:
        return gathered.add_(initial)


def _sum_hops(blocks: Sequence[Adjacency], h: Tensor) -> Tensor:
    """Apply Horner's rule over nested ``blocks``, whose rows are their first columns."""
    total = h
    for block in blocks:
        total = propagate(block, total, h[: block.shape[0]])
    return total
