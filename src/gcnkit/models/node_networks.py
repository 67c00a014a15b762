"""The networks of the node recipes. Each maps a ``ModelInput`` to a row for each node."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from gcnkit.backends import get_backend, interfaces
from gcnkit.backends.interfaces import LayerPlan, PlanLoss
from gcnkit.models.network import ModelConfig, Network, ParameterGroup
from gcnkit.nn.adjacency import Adjacency, propagate
from gcnkit.nn.linear import apply_linear, init_glorot_
from gcnkit.nn.random_streams import NO_DROPOUT, RandomStreams
from gcnkit.sampling.neighbors import ReceptiveField
from gcnkit.sampling.receptive_field import FeatureStore, GraphOperator, ModelInput, Rows

type Inputs = Sequence[Tensor | Adjacency]


class NodeNetwork(Network, ABC):
    """A network that can also be evaluated one hop at a time.

    With ``seed=None`` the matrices are uninitialized, for a caller that loads trained ones.

    Attributes:
        uses_initial_state: Whether ``apply_hop`` reads the result of ``encode_inputs``.
    """

    uses_initial_state = False

    def __init__(self, config: ModelConfig, seed: int | None) -> None:
        super().__init__()
        self.config = config
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)
        self._create_weights()
        del self._generator

    @abstractmethod
    def _create_weights(self) -> None: ...

    def forward(
        self, model_input: ModelInput, streams: RandomStreams, embed: bool = False
    ) -> Tensor:
        """Return the outputs for the input's rows, or with ``embed`` the last hidden layer."""
        h = self.encode_inputs(model_input.inputs, streams)
        for hop, block in enumerate(model_input.field.blocks):
            h = self.apply_hop(hop, propagate(block, h), None, embed, streams)
        return h

    def build_input(
        self, operator: GraphOperator, inputs: Sequence[FeatureStore], rows: Rows, train: bool
    ) -> ModelInput:
        """Return the blocks and features that the outputs for ``rows`` depend on."""
        field = operator.build_field(rows, self.config.layers)
        return ModelInput(field, tuple(features.gather_rows(field.nodes) for features in inputs))

    def build_nested_input(
        self, field: ReceptiveField, inputs: Sequence[FeatureStore]
    ) -> ModelInput:
        """Return the input for a field in which every block's rows are its first columns."""
        rows = tuple(features.gather_rows(field.nodes) for features in inputs)
        return ModelInput(field, rows, is_nested=True)

    def build_layer_plan(
        self, model_input: ModelInput, loss: PlanLoss | None = None
    ) -> LayerPlan | None:
        """Return ``forward`` on ``model_input`` as a chain of stages, or None if it is no chain."""
        return None

    def compile_inference(self, model_input: ModelInput) -> Callable[[], Tensor]:
        """Return a function that computes the outputs without dropout, from the current weights.

        Its next call may overwrite its result.
        """
        compiled: dict[Tensor, Callable[[], Tensor]] = {}

        def compute_outputs() -> Tensor:
            weight = self.weights["input0"]
            if weight not in compiled:  # The parameters are new after `assign_weights`.
                backend, plan = get_backend(weight.device), self.build_layer_plan(model_input)
                runner = None if plan is None else backend.compile_plan(plan)
                compiled.clear()
                compiled[weight] = backend.compile_function(
                    (lambda: self(model_input, NO_DROPOUT))
                    if runner is None
                    else (lambda: runner.compute_outputs(NO_DROPOUT))
                )
            return compiled[weight]()

        return compute_outputs

    def count_hops(self, embed: bool) -> int:
        return self.config.layers

    def encode_inputs(self, inputs: Inputs, streams: RandomStreams) -> Tensor:
        """Return the state that the first hop propagates. Each row depends on one node alone.

        Dropout acts on the first matrix only. The others are derived from the graph.
        """
        config = self.config
        h = self._apply_linear(
            streams.apply_input_dropout(inputs[0], config.input_dropout), "input0"
        )
        if streams.is_training and config.node_dropout:
            h = h * streams.draw_scales(h.shape[0], config.node_dropout, h.device)[:, None]
        for index, x in enumerate(inputs[1:], 1):
            h = h.add_(self._apply_linear(x, f"input{index}"))
        return h

    @abstractmethod
    def apply_hop(
        self, hop: int, gathered: Tensor, initial: Any, embed: bool, streams: RandomStreams
    ) -> Tensor:
        """Map a hop's sparse product to the next state, or after the last hop to the result.

        ``initial`` is the result of ``encode_inputs`` for the same nodes, if it is used.
        """

    def _add_linear(
        self,
        key: str,
        shape: tuple[int, int],
        has_bias: bool = False,
        group: ParameterGroup = "other",
    ) -> None:
        weight = torch.empty(shape, dtype=torch.float32)
        if self._generator is not None:
            init_glorot_(weight, self._generator)
        self.add_weight(key, weight, group)
        if has_bias and self.config.bias:
            self.add_weight(f"{key}.bias", weight.new_zeros(shape[1]))

    def _add_input_layers(self, has_bias: bool) -> None:
        first, *others = ((width, self.config.hidden) for width in self.config.inputs)
        self._add_linear("input0", first, has_bias, "input")
        for index, shape in enumerate(others, 1):
            self._add_linear(f"input{index}", shape)

    def _get_layer(self, key: str) -> tuple[Tensor, Tensor | None]:
        return self.weights[key], self.weights.get(f"{key}.bias")

    def _apply_linear(self, x: Tensor | Adjacency, key: str) -> Tensor:
        return apply_linear(x, *self._get_layer(key))


@final
class ConvolutionalNetwork(NodeNetwork):
    """``Â relu(Â X W₀) W₁``, at any depth. Each channel has its own weights."""

    def _create_weights(self) -> None:
        config = self.config
        (width,) = config.inputs
        widths = [width, *[config.hidden] * (config.layers - 1), config.outputs]
        for layer, (in_width, out_width) in enumerate(pairwise(widths)):
            shape = config.channels * in_width, out_width
            self._add_linear(_format_key(layer), shape, True, "hidden" if layer else "input")

    def build_input(
        self, operator: GraphOperator, inputs: Sequence[FeatureStore], rows: Rows, train: bool
    ) -> ModelInput:
        (features,) = inputs
        if isinstance(features.matrix, np.ndarray) and not (train and self.config.input_dropout):
            field = operator.build_field(rows, self.config.layers)
            return ModelInput(field, (features.get_propagated(field),), is_propagated=True)
        return super().build_input(operator, inputs, rows, train)

    def forward(
        self, model_input: ModelInput, streams: RandomStreams, embed: bool = False
    ) -> Tensor:
        (x,), (first, *later), config = model_input.inputs, model_input.field.blocks, self.config
        if isinstance(x, Tensor) and model_input.is_propagated:
            h = self._apply_linear(x.view(-1, config.channels * x.shape[1]), "input0")
        else:
            h = self._apply_convolution(
                first, streams.apply_input_dropout(x, config.input_dropout), 0
            )
        for layer, block in enumerate(later, 1):
            h = streams.apply_relu_dropout(h, config.dropout)
            if embed and layer == len(later):
                return h
            h = self._apply_convolution(block, h, layer)
        return h

    def build_layer_plan(
        self, model_input: ModelInput, loss: PlanLoss | None = None
    ) -> LayerPlan | None:
        (x,), (first, *later), config = model_input.inputs, model_input.field.blocks, self.config
        if config.channels > 1:
            return None
        weight, bias = self._get_layer("input0")
        stages: list[interfaces.Stage]
        if isinstance(x, Adjacency):
            sparse_linear = interfaces.SparseLinear(x, config.input_dropout, weight)
            stages = [sparse_linear, interfaces.Propagate(first, bias)]
        elif model_input.is_propagated:
            stages = [interfaces.Linear(weight, bias)]
        else:
            stages = [interfaces.Dropout(config.input_dropout), *self._plan_layer(first, 0)]
        for layer, block in enumerate(later, 1):
            stages += [interfaces.ReluDropout(config.dropout), *self._plan_layer(block, layer)]
        return LayerPlan(x if isinstance(x, Tensor) else x.values, stages, loss)

    def count_hops(self, embed: bool) -> int:
        return max(self.config.layers - embed, 1)

    def encode_inputs(self, inputs: Inputs, streams: RandomStreams) -> Tensor:
        x = streams.apply_input_dropout(inputs[0], self.config.input_dropout)
        return self._project_channels(x, 0)

    def apply_hop(
        self, hop: int, gathered: Tensor, initial: Any, embed: bool, streams: RandomStreams
    ) -> Tensor:
        h = self._sum_channels(gathered, hop)
        if hop + 1 < self.config.layers:
            h = streams.apply_relu_dropout(h, self.config.dropout)
        return h if hop + 1 == self.count_hops(embed) else self._project_channels(h, hop + 1)

    def _plan_layer(self, block: Adjacency, layer: int) -> list[interfaces.Stage]:
        weight, bias = self._get_layer(_format_key(layer))
        if is_cheaper_to_propagate_first(block, *weight.shape):
            return [interfaces.Propagate(block), interfaces.Linear(weight, bias)]
        return [interfaces.Linear(weight), interfaces.Propagate(block, bias)]

    def _apply_convolution(self, block: Adjacency, x: Tensor | Adjacency, layer: int) -> Tensor:
        (weight, bias), channels = self._get_layer(_format_key(layer)), self.config.channels
        widths = x.shape[1], channels * weight.shape[1]
        if isinstance(x, Tensor) and is_cheaper_to_propagate_first(block, *widths):
            return apply_linear(propagate(block, x).view(-1, channels * x.shape[1]), weight, bias)
        if channels == 1:
            return propagate(block, apply_linear(x, weight), bias)
        return self._sum_channels(propagate(block, self._project_channels(x, layer)), layer)

    def _project_channels(self, x: Tensor | Adjacency, layer: int) -> Tensor:
        """Return the products with each channel's weights, side by side."""
        weights = self.weights[_format_key(layer)].unflatten(0, (self.config.channels, -1))
        return apply_linear(x, weights.transpose(0, 1).flatten(1))

    def _sum_channels(self, gathered: Tensor, layer: int) -> Tensor:
        (weight, bias), channels = self._get_layer(_format_key(layer)), self.config.channels
        h = gathered.view(-1, channels, channels, weight.shape[1]).diagonal(dim1=1, dim2=2).sum(2)
        return h if bias is None else h + bias


def _format_key(layer: int) -> str:
    return f"layer{layer}" if layer else "input0"


def is_cheaper_to_propagate_first(block: Adjacency, in_width: int, out_width: int) -> bool:
    """Return whether ``(block x) W`` costs less than ``block (x W)``."""
    # A sparse multiplication waits for memory, and costs about as much as eight dense ones.
    (row_count, column_count), sparse_cost = block.shape, 8 * block.values.numel()
    dense_cost = in_width * out_width
    propagate_first = sparse_cost * in_width + row_count * dense_cost
    return propagate_first < sparse_cost * out_width + column_count * dense_cost


@final
class ResidualNetwork(NodeNetwork):
    """Layers of ``h + dropout(relu(layer_norm(Â h W + h W')))`` between two linear maps.

    The operator's last channel is the identity. With no other, this is a multilayer perceptron.
    """

    def _create_weights(self) -> None:
        config = self.config
        self._add_input_layers(has_bias=True)
        for layer in range(config.layers):
            shape = config.channels * config.hidden, config.hidden
            self._add_linear(f"layer{layer}", shape, group="hidden")
            self.add_weight(f"layer{layer}.affine", create_identity_affine(config.hidden))
        self._add_linear("output", (config.hidden, config.outputs), has_bias=True)
        self.weights["output"].mul_(0.1)

    def encode_inputs(self, inputs: Inputs, streams: RandomStreams) -> Tensor:
        h, config = super().encode_inputs(inputs, streams), self.config
        return streams.apply_relu_dropout(h, config.dropout) if config.rectify_inputs else h

    def apply_hop(
        self, hop: int, gathered: Tensor, initial: Any, embed: bool, streams: RandomStreams
    ) -> Tensor:
        h = apply_residual_layer(self.weights, self.config, hop, gathered, streams)
        return h if embed or hop + 1 < self.config.layers else self._apply_linear(h, "output")


def create_identity_affine(width: int) -> Tensor:
    """Return a layer normalization's initial scale and shift, as ``[2, width]``."""
    return torch.tensor([[1], [0]], dtype=torch.float32).repeat(1, width)


def apply_residual_layer(
    weights: dict[str, Tensor],
    config: ModelConfig,
    layer: int,
    gathered: Tensor,
    streams: RandomStreams,
) -> Tensor:
    """Return a residual layer's output from its sparse product, ``[nodes · channels, hidden]``."""
    return get_backend(gathered.device).apply_residual_update(
        gathered.view(-1, config.channels * config.hidden),
        weights[f"layer{layer}"],
        weights[f"layer{layer}.affine"],
        streams.draw_mask(config.dropout),
    )


@final
class DiffusionNetwork(NodeNetwork):
    """A linear map, the mean of 0 to ``layers`` propagation steps, and a small head.

    Its input has every node, since that many hops reach most of a graph.
    """

    uses_initial_state = True

    def _create_weights(self) -> None:
        self._add_input_layers(has_bias=False)
        self.add_weight("shift", torch.zeros(self.config.hidden, dtype=torch.float32))
        self._add_linear("output", (self.config.hidden, self.config.outputs), has_bias=True)

    def build_input(
        self, operator: GraphOperator, inputs: Sequence[FeatureStore], rows: Rows, train: bool
    ) -> ModelInput:
        output_rows = None if rows is None else torch.from_numpy(rows).to(operator.device)
        all_rows = tuple(features.gather_rows(None) for features in inputs)
        return ModelInput(operator.build_field(None, 1), all_rows, output_rows=output_rows)

    def forward(
        self, model_input: ModelInput, streams: RandomStreams, embed: bool = False
    ) -> Tensor:
        h = self.encode_inputs(model_input.inputs, streams)
        return self._apply_head(self._apply_diffusion(model_input, h), embed, streams)

    def forward_twice(self, model_input: ModelInput, streams: RandomStreams) -> Tensor:
        """Return two passes with independent dropout, as ``[rows, 2, outputs]``."""
        h = torch.cat([self.encode_inputs(model_input.inputs, streams) for _ in range(2)], dim=1)
        return self._apply_head(self._apply_diffusion(model_input, h), False, streams).unflatten(
            0, (-1, 2)
        )

    def apply_hop(
        self, hop: int, gathered: Tensor, initial: Any, embed: bool, streams: RandomStreams
    ) -> Tensor:
        total = gathered.add_(initial)
        return total if hop + 1 < self.config.layers else self._apply_head(total, embed, streams)

    def _apply_diffusion(self, model_input: ModelInput, h: Tensor) -> Tensor:
        blocks, rows = model_input.field.blocks, model_input.output_rows
        if model_input.is_nested:
            total = h
            for block in blocks:
                total = propagate(block, total, h[: block.shape[0]])
            return total
        total = _PowerSum.apply(blocks[0], h, self.config.layers)
        return total if rows is None else total.index_select(0, rows)

    def _apply_head(self, total: Tensor, embed: bool, streams: RandomStreams) -> Tensor:
        config = self.config
        h = self.weights["shift"].add(total.view(-1, config.hidden), alpha=1 / (config.layers + 1))
        h = streams.apply_relu_dropout(h, config.dropout)
        return h if embed else self._apply_linear(h, "output")


class _PowerSum(torch.autograd.Function):
    """``(I + Â + … + Âᵏ) x``, which saves no tensor for the backward pass."""

    @staticmethod
    def forward(ctx: Any, adjacency: Adjacency, x: Tensor, power: int) -> Tensor:
        ctx.adjacency, ctx.power = adjacency, power
        return get_backend(x.device).compute_power_sum(adjacency, x, power)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        return None, _PowerSum.apply(ctx.adjacency.T, gradient, ctx.power), None


NETWORKS: dict[str, type[NodeNetwork]] = {
    "convolutional": ConvolutionalNetwork,
    "residual": ResidualNetwork,
    "diffusion": DiffusionNetwork,
}
