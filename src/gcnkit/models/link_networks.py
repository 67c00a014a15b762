"""The networks that score node pairs: a node encoder followed by a pair decoder."""

from dataclasses import replace
from typing import final, override

import torch
from torch import Tensor

from gcnkit.backends import get_backend
from gcnkit.models.network import ModelConfig, Network
from gcnkit.models.node_networks import ConvolutionalNetwork, NodeNetwork
from gcnkit.models.propagation_encoder import PropagationEncoder
from gcnkit.nn.linear import apply_linear, init_glorot_
from gcnkit.nn.random_streams import RandomStreams
from gcnkit.sampling.receptive_field import ModelInput

_DECODER_WIDTH = 64
_SQUARED_NORM = 2.0


class LinkNetwork(Network):
    """The base class. Unless a subclass overrides it, the decoder is a dot product."""

    encoder: NodeNetwork

    def forward(
        self,
        model_input: ModelInput,
        pairs: Tensor,
        pair_features: Tensor | None,
        streams: RandomStreams,
    ) -> Tensor:
        """Return the ``[P]`` logits of ``[2, P]`` pairs of the encoder's output rows."""
        vectors = self.normalize_vectors(self.encoder(model_input, streams))
        return self.decode_pairs(vectors, pairs, pair_features, streams)

    def normalize_vectors(self, outputs: Tensor) -> Tensor:
        """Return the vectors that ``decode_pairs`` takes, from the encoder's ``outputs``."""
        return outputs

    def decode_pairs(
        self, vectors: Tensor, pairs: Tensor, pair_features: Tensor | None, streams: RandomStreams
    ) -> Tensor:
        return get_backend(vectors.device).compute_pair_products(vectors, pairs)


@final
class GraphAutoEncoder(LinkNetwork):
    """Kipf and Welling (2016): ``z = Â relu(Â X W₀) W₁`` of half the hidden width, without bias."""

    def __init__(self, config: ModelConfig, seed: int) -> None:
        super().__init__()
        config = replace(config, outputs=max(config.hidden // 2, 1), bias=False)
        self.add_network("encoder", ConvolutionalNetwork(config, seed))


@final
class PairNetwork(LinkNetwork):
    """The cosine of two vectors, plus an MLP on their elementwise product and the pair features.

    Args:
        pair_feature_dropout: The rate at which all features of a pair are dropped, so that the
            encoder learns to score it alone.
    """

    def __init__(
        self, config: ModelConfig, pair_feature_count: int, pair_feature_dropout: float, seed: int
    ) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.dropout, self.pair_feature_dropout = config.dropout, pair_feature_dropout
        self.add_network("encoder", PropagationEncoder(config, generator))
        for name, shape in (
            ("product", (config.hidden, _DECODER_WIDTH)),
            ("pair_input", (pair_feature_count, _DECODER_WIDTH)),
            ("output", (_DECODER_WIDTH, 1)),
        ):
            self.add_weight(name, init_glorot_(torch.empty(shape, dtype=torch.float32), generator))
        sizes = {"hidden_bias": _DECODER_WIDTH, "pair_skip": pair_feature_count, "bias": 1}
        for name, size in sizes.items():
            self.add_weight(name, torch.zeros(size, dtype=torch.float32))
        self.add_weight("scale", torch.ones(1, dtype=torch.float32))

    @override
    def normalize_vectors(self, outputs: Tensor) -> Tensor:
        return outputs * (_SQUARED_NORM**0.5 / outputs.norm(dim=1, keepdim=True).clamp(min=1e-6))

    @override
    def decode_pairs(
        self, vectors: Tensor, pairs: Tensor, pair_features: Tensor | None, streams: RandomStreams
    ) -> Tensor:
        assert pair_features is not None
        weights, device = self.weights, vectors.device
        product = get_backend(device).multiply_pair_rows(vectors, pairs)
        if streams.is_training:
            is_kept = streams.draw_scales(len(product), self.pair_feature_dropout, device) > 0
            pair_features = pair_features * is_kept[:, None]
        h = apply_linear(pair_features, weights["pair_input"], weights["hidden_bias"])
        h = streams.apply_relu_dropout(h + apply_linear(product, weights["product"]), self.dropout)
        skip = product.sum(1) * weights["scale"] + pair_features @ weights["pair_skip"]
        return skip + h @ weights["output"][:, 0] + weights["bias"]
