"""Training on the graph of documents and words, and prediction without that graph."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gcnkit.learners.linear import get_logit_offset
from gcnkit.learners.network import NetworkLearner
from gcnkit.modelfile import stored_as
from gcnkit.models.network import ModelConfig
from gcnkit.models.node_networks import ConvolutionalNetwork
from gcnkit.nn.adjacency import Adjacency, propagate
from gcnkit.nn.linear import apply_linear
from gcnkit.nn.random_streams import NO_DROPOUT, RandomStreams
from gcnkit.sampling.receptive_field import ReceptiveField
from gcnkit.tasks.text.word_graph import Corpus, TextRecipe, WordGraph
from gcnkit.training.context import RunContext
from gcnkit.training.cost_model import CostModel
from gcnkit.training.learner import FitResult, TrainingSplit
from gcnkit.training.loop import TrainingModule, Validation
from gcnkit.training.validation import compute_validation

_MIN_PROBABILITY = 1e-12


@stored_as("text_network_predictor")
@dataclass(frozen=True, eq=False)
class TextPredictor:
    """A trained network, reduced to what a document receives from its words.

    A new document has no identity feature, so none is read for any document. What the network
    learned about a document of its graph has passed to that document's words.

    Attributes:
        word_messages: For each layer, the ``[words, width]`` message that each word sends.
        layer_weights: The weights of the layers after the first, for a document's self-loop.
        prior_outputs: The outputs for a document without known words.
    """

    word_messages: tuple[np.ndarray, ...]
    layer_weights: tuple[np.ndarray, ...]
    prior_outputs: np.ndarray

    def predict_rows(
        self, dataset: Corpus, rows: np.ndarray | None, context: RunContext, embed: bool = False
    ) -> Tensor:
        """Return the logits, or with `embed` the last hidden layer."""
        edges, loops = dataset.document_adjacency
        if rows is not None:
            edges, loops = edges[rows], loops[rows]

        def to_tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=context.backend.device)

        adjacency = Adjacency.from_scipy(edges).to(context.backend.device)
        h = propagate(adjacency, to_tensor(self.word_messages[0]))
        for weight, messages in zip(self.layer_weights, self.word_messages[1:], strict=True):
            h = h.relu_()
            if embed and weight is self.layer_weights[-1]:
                return h
            h = to_tensor(loops) * apply_linear(h, to_tensor(weight))
            h += propagate(adjacency, to_tensor(messages))
        if not embed:
            h[to_tensor(np.diff(edges.indptr) == 0)] = to_tensor(self.prior_outputs)
        return h


class TextTrainingModule(TrainingModule[None]):
    """Full-batch training. The only batch is the graph, which is constant."""

    has_static_shapes = True
    network: ConvolutionalNetwork

    def __init__(
        self, recipe: TextRecipe, graph: WordGraph, split: TrainingSplit, context: RunContext
    ) -> None:
        assert split.objective is not None
        config = ModelConfig(
            (graph.features.width,),
            recipe.hidden,
            split.objective.outputs,
            recipe.layers,
            bias=False,
            dropout=recipe.dropout,
            input_dropout=recipe.input_dropout,
        )
        self.network = network = ConvolutionalNetwork(config, context.seed)
        self.allows_bfloat16 = recipe.name != "paper"
        self._edge_dropout, self._objective = recipe.edge_dropout, split.objective
        self._input = network.build_input(graph.operator, [graph.features], split.train.rows, True)
        self._targets = split.objective.encode_targets(split.train.y).to(context.backend.device)
        self._validation = split.validation
        if split.has_validation_labels:
            self._compute_validation_outputs = network.compile_inference(
                network.build_input(graph.operator, [graph.features], split.validation.rows, False)
            )

    def iterate_batches(self, epoch: int, streams: RandomStreams) -> Iterator[None]:
        yield None

    def compute_loss(self, batch: None, streams: RandomStreams) -> Tensor:
        field = self._input.field
        last_block = streams.apply_input_dropout(field.blocks[-1], self._edge_dropout)
        assert isinstance(last_block, Adjacency)
        field = ReceptiveField((*field.blocks[:-1], last_block), field.nodes)
        outputs = self.network(replace(self._input, field=field), streams)
        return self._objective.compute_loss(outputs, self._targets)

    def compute_validation(self) -> Validation | None:
        if not len(self._validation):
            return None
        outputs = self._compute_validation_outputs()
        return compute_validation(self._objective, outputs, self._validation.y)


@dataclass(frozen=True)
class TextNetworkLearner(NetworkLearner[Corpus]):
    recipe: TextRecipe

    def estimate_cost(self, dataset: Corpus, split: TrainingSplit, context: RunContext) -> float:
        assert dataset.graph is not None
        spmm_cost = CostModel.from_device(context.backend.device).estimate_spmm_cost(
            2 * dataset.graph.edge_count, self.recipe.hidden, dataset.graph.features.width
        )
        return self.recipe.epochs * self.recipe.layers * spmm_cost

    def build_module(
        self, dataset: Corpus, split: TrainingSplit, context: RunContext
    ) -> TextTrainingModule:
        assert dataset.graph is not None
        return TextTrainingModule(self.recipe, dataset.graph, split, context)

    def build_result(
        self, module: TextTrainingModule, dataset: Corpus, split: TrainingSplit, context: RunContext
    ) -> FitResult:
        graph, network, objective = dataset.graph, module.network, split.objective
        assert graph is not None
        assert objective is not None
        words = slice(dataset.tokens.document_count, None)
        weights = [network.weights[f"layer{i}"] for i in range(1, self.recipe.layers)]
        messages = [network.weights["input0"][words]]
        full_input = network.build_input(graph.operator, [graph.features], None, False)
        for depth, weight in enumerate(weights, 2):
            field = ReceptiveField(full_input.field.blocks[:depth], None)
            hidden = network(replace(full_input, field=field), NO_DROPOUT, embed=True)
            messages.append(apply_linear(hidden[words], weight))
        prior = objective.build_label_matrix(split.train.y).mean(axis=0, dtype=np.float64)
        prior = prior.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        odds = prior if objective.kind == "classes" else prior / (1 - prior)
        predictor = TextPredictor(
            tuple(tensor.numpy(force=True).copy() for tensor in messages),
            tuple(tensor.numpy(force=True).copy() for tensor in weights),
            (np.log(odds) + get_logit_offset(objective)).astype(np.float32),
        )
        return FitResult(predictor)
