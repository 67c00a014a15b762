"""The ``gcn`` method: an encoder trained to tell a node's walk endpoint from random nodes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, final, override

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gcnkit.learners.network import NetworkLearner
from gcnkit.modelfile import stored_as
from gcnkit.models.network import ModelConfig
from gcnkit.models.propagation_encoder import PropagationEncoder
from gcnkit.nn.random_streams import NO_DROPOUT, RandomStreams
from gcnkit.nn.sampled_softmax import compute_sampled_softmax_loss
from gcnkit.sampling.receptive_field import FeatureStore, ModelInput
from gcnkit.sampling.walks import RandomWalkSampler
from gcnkit.training.context import RunContext
from gcnkit.training.learner import FitResult, TrainingSplit
from gcnkit.training.loop import TrainingModule
from gcnkit.training.schedule import Schedule
from gcnkit.transforms.input_state import InputConfig
from gcnkit.transforms.inputs import GraphInputs

_NEGATIVE_COUNT = 256
# The number of steps to a node's positive is binomial, with these parameters.
_MAX_STEPS, _STEP_PROBABILITY = 3, 0.7


@dataclass(frozen=True, kw_only=True)
class ContrastiveRecipe(Schedule):
    """A lower ``temperature`` makes the vectors separate finer groups."""

    name: str = "gcn"
    layers: int = 3
    input_dropout: float = 0.5
    temperature: float = 0.5


FEATURES = ContrastiveRecipe(anneal=True, weight_decay=0.3, decay="decoupled", epochs=200)
SPECTRAL = replace(FEATURES, layers=2, input_dropout=0.3, temperature=0.2, epochs=100)


class EmbeddingInputs(NamedTuple):
    """A graph, and the encoder's input matrices. DeepWalk and node2vec have none.

    Attributes:
        is_spectral: Whether the last matrix is the spectral embedding.
    """

    structure: GraphInputs
    features: tuple[FeatureStore, ...] = ()
    is_spectral: bool = False

    def build_encoder(
        self, dim: int, layers: int, input_dropout: float, seed: int
    ) -> tuple[PropagationEncoder, ModelInput]:
        """Return an untrained encoder, and its input for all nodes."""
        widths = tuple(store.width for store in self.features)
        config = ModelConfig(widths, dim, dim, layers, input_dropout=input_dropout)
        encoder = PropagationEncoder(config, torch.Generator().manual_seed(seed))
        operator = self.structure.get_operator(InputConfig())
        return encoder, encoder.build_input(operator, self.features, None, False)


@stored_as("contrastive_encoder")
@dataclass(frozen=True, eq=False)
class ContrastivePredictor:
    """``center`` is the mean output on the training graph, so new nodes do not move it."""

    layers: int
    weights: dict[str, np.ndarray]
    center: np.ndarray

    def predict_rows(self, dataset: EmbeddingInputs, rows: None, context: RunContext) -> np.ndarray:
        """Return the ``[N, dim]`` unit vectors of all nodes."""
        encoder, model_input = dataset.build_encoder(len(self.center), self.layers, 0.0, 0)
        outputs = encoder.load_weights(self.weights, context.backend.device)(
            model_input, NO_DROPOUT
        )
        return normalize(outputs - outputs.new_tensor(self.center)).numpy(force=True)


class ContrastiveBatch(NamedTuple):
    """The ``[N]`` positive node of each node, and the negative nodes that all share."""

    positives: Tensor
    negatives: Tensor


@final
class ContrastiveModule(TrainingModule[ContrastiveBatch]):
    """Each node, under one dropout mask, classifies the end of its walk under another."""

    has_static_shapes = True

    def __init__(
        self, inputs: EmbeddingInputs, recipe: ContrastiveRecipe, dim: int, context: RunContext
    ) -> None:
        self.network, self.model_input = inputs.build_encoder(
            dim, recipe.layers, recipe.input_dropout, context.seed
        )
        self.temperature, self.backend = recipe.temperature, context.backend
        self._sampler = RandomWalkSampler(inputs.structure.symmetric_adjacency, self.backend)
        self._nodes = torch.arange(inputs.structure.node_count, device=self.backend.device)

    @override
    def iterate_batches(self, epoch: int, streams: RandomStreams) -> Iterator[ContrastiveBatch]:
        rng, nodes = streams.generator, self._nodes
        walks = self._sampler.sample_walks(nodes, _MAX_STEPS + 1, rng)
        steps = torch.from_numpy(rng.binomial(_MAX_STEPS, _STEP_PROBABILITY, (len(nodes), 1)))
        endpoints = walks.gather(1, steps.to(nodes.device, non_blocking=True))[:, 0]
        negatives = torch.from_numpy(rng.integers(len(nodes), size=_NEGATIVE_COUNT))
        yield ContrastiveBatch(nodes.where(endpoints < 0, endpoints), negatives)

    @override
    def compute_loss(self, batch: ContrastiveBatch, streams: RandomStreams) -> Tensor:
        views = (self.network(self.model_input, streams) for _ in range(2))
        queries, keys = (normalize(z - z.mean(0), eps=1e-6) for z in views)
        queries = queries / self.temperature
        positives, negatives = (self.backend.gather_rows(keys, rows) for rows in batch)
        weights = queries.new_full((len(queries),), 1 / len(queries))
        return compute_sampled_softmax_loss(queries, positives, negatives, weights)


@final
@dataclass(frozen=True)
class ContrastiveLearner(NetworkLearner[EmbeddingInputs]):
    recipe: ContrastiveRecipe
    dim: int

    @override
    def estimate_cost(
        self, dataset: EmbeddingInputs, split: TrainingSplit, context: RunContext
    ) -> float:
        """Count the dense products of the softmax, which dominate."""
        products = 3 * dataset.structure.node_count * _NEGATIVE_COUNT * self.dim
        return self.recipe.epochs * products * context.backend.get_cost_model().dense

    @override
    def build_module(
        self, dataset: EmbeddingInputs, split: TrainingSplit, context: RunContext
    ) -> ContrastiveModule:
        return ContrastiveModule(dataset, self.recipe, self.dim, context)

    @override
    def build_result(
        self,
        module: ContrastiveModule,
        dataset: EmbeddingInputs,
        split: TrainingSplit,
        context: RunContext,
    ) -> FitResult:
        center = module.network(module.model_input, NO_DROPOUT).mean(0).numpy(force=True)
        weights = module.network.export_weights()
        return FitResult(ContrastivePredictor(self.recipe.layers, weights, center))
