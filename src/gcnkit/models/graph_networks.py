"""The network for whole graphs. It maps a batch to a row for each graph."""

import torch
from torch import Tensor

from gcnkit.backends import get_backend
from gcnkit.models.network import ModelConfig, Network, ParameterGroup
from gcnkit.models.node_networks import apply_residual_layer, create_identity_affine
from gcnkit.nn.adjacency import Adjacency, propagate
from gcnkit.nn.linear import apply_linear, init_glorot_
from gcnkit.nn.random_streams import RandomStreams
from gcnkit.sampling.graph_batches import GraphBatch


class PooledNetwork(Network):
    """Layers over the nodes, then sum, mean and max pooling, then a head with one hidden layer.

    The head also reads each graph's summary. Without layers it reads nothing else.

    Args:
        config: Its ``inputs`` are the widths of the node features and of the summaries.
        is_residual: Use the layers of ``ResidualNetwork``, and not the paper's ``relu(Â h W)``.
        mean_node_count: The typical size of a graph, by which sums are divided.
    """

    def __init__(
        self, config: ModelConfig, is_residual: bool, mean_node_count: float, seed: int
    ) -> None:
        super().__init__()
        self.config, self.is_residual, self.mean_node_count = config, is_residual, mean_node_count
        generator = torch.Generator().manual_seed(seed)
        (feature_width, summary_width), hidden = config.inputs, config.hidden

        def add_linear(
            key: str, shape: tuple[int, int], has_bias: bool, group: ParameterGroup = "other"
        ) -> None:
            weight = init_glorot_(torch.empty(shape, dtype=torch.float32), generator)
            self.add_weight(key, weight, group)
            if has_bias:
                self.add_weight(f"{key}.bias", weight.new_zeros(shape[1]))

        if config.layers:
            add_linear("input0", (feature_width, hidden), True, "input")
            for layer in range(0 if is_residual else 1, config.layers):
                shape = config.channels * hidden, hidden
                add_linear(f"layer{layer}", shape, not is_residual, "hidden")
                if is_residual:
                    self.add_weight(f"layer{layer}.affine", create_identity_affine(hidden))
        add_linear("head", (3 * hidden * bool(config.layers) + summary_width, hidden), True)
        add_linear("output", (hidden, config.outputs), True)
        self.weights["output"].mul_(0.1)
        if summary_width:
            shape = summary_width, config.outputs
            self.add_weight("shortcut", torch.zeros(shape, dtype=torch.float32))

    def forward(self, batch: GraphBatch, streams: RandomStreams, embed: bool = False) -> Tensor:
        """Return the outputs, or with ``embed`` the head's hidden layer."""
        config, has_summaries = self.config, self.config.inputs[1] > 0
        pooled = summaries = streams.apply_dropout(batch.summaries, config.input_dropout)
        if config.layers:
            h = self._encode_nodes(batch, streams)
            pooled = get_backend(h.device).pool_segments(h, batch.starts, 1 / self.mean_node_count)
            if has_summaries:
                pooled = torch.cat([pooled, summaries], dim=1)
        h = apply_linear(pooled, *self._get_layer("head"))
        h = streams.apply_relu_dropout(h, config.dropout)
        if embed:
            return h
        outputs = apply_linear(h, *self._get_layer("output"))
        return outputs.addmm(summaries, self.weights["shortcut"]) if has_summaries else outputs

    def _get_layer(self, key: str) -> tuple[Tensor, Tensor]:
        return self.weights[key], self.weights[f"{key}.bias"]

    def _encode_nodes(self, batch: GraphBatch, streams: RandomStreams) -> Tensor:
        assert batch.x is not None
        assert batch.operator is not None
        config, operator = self.config, Adjacency.from_batch(batch.operator, batch.transposed)
        x = batch.x if isinstance(batch.x, Tensor) else Adjacency.from_batch(batch.x)
        x = streams.apply_input_dropout(x, config.input_dropout)
        if self.is_residual:
            h = apply_linear(x, *self._get_layer("input0"))
            for layer in range(config.layers):
                gathered = propagate(operator, h)
                h = apply_residual_layer(self.weights, config, layer, gathered, streams)
            return h
        for key in ("input0", *(f"layer{layer}" for layer in range(1, config.layers))):
            weight, bias = self._get_layer(key)
            if isinstance(x, Tensor):
                h = get_backend(x.device).apply_convolution(operator, x, weight, bias)
            else:
                h = propagate(operator, apply_linear(x, weight), bias)
            x = h = streams.apply_relu_dropout(h, config.dropout)
        return h
