"""The networks for whole graphs: their recipes, training in batches, and prediction."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnkit.backends import CostRates
from gcnkit.learners.network import NetworkLearner
from gcnkit.modelfile import stored_as
from gcnkit.models.graph_networks import PooledNetwork
from gcnkit.models.network import ModelConfig
from gcnkit.nn.random_streams import NO_DROPOUT, RandomStreams
from gcnkit.sampling.graph_batches import GraphBatch
from gcnkit.tasks.graphs.inputs import CollectionInputs
from gcnkit.tasks.graphs.options import GraphOptions
from gcnkit.training.context import RunContext
from gcnkit.training.learner import FitResult, TrainingSplit
from gcnkit.training.loop import TrainingModule, Validation
from gcnkit.training.schedule import Schedule
from gcnkit.training.validation import compute_validation


@dataclass(frozen=True, kw_only=True)
class GraphRecipe(Schedule):
    """A network and its schedule. `name` selects its inputs; the rest is as in ``ModelConfig``."""

    name: str
    hidden: int
    layers: int
    dropout: float = 0.0
    input_dropout: float = 0.0

    def estimate_epoch_cost(self, node_count: int, rates: CostRates) -> float:
        """Return the work of the dense products: two channels, forward and backward."""
        return 6 * self.layers * max(node_count, 1) * self.hidden**2 * rates.dense


RESIDUAL = GraphRecipe(
    name="residual",
    hidden=64,
    layers=4,
    dropout=0.1,
    lr=0.02,
    weight_decay=0.3,
    decay="decoupled",
    orthogonal=True,
    anneal=True,
    epochs=50,
    validate_every=5,
)
COUNTS = replace(
    RESIDUAL, name="counts", layers=0, dropout=0.3, lr=0.01, orthogonal=False, epochs=20
)
FEATURES = replace(
    COUNTS, name="features", hidden=128, dropout=0.1, lr=0.02, weight_decay=0.05, epochs=50
)
PAPER = GraphRecipe(name="paper", hidden=64, layers=3, patience=30)
RECIPES = {recipe.name: recipe for recipe in (RESIDUAL, COUNTS, FEATURES, PAPER)}

# By effort: the work of one fold's residual networks, and their maximum number.
_BUDGETS = {"quick": (2.95, 1), "normal": (10.32, 3), "thorough": (73.7, 10)}
_MIN_EPOCHS, _MIN_STEPS = 10, 200
_STEPS_PER_EPOCH, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 16, 16, 128
# An inference batch has this many of the backend's row chunks, so that it stays in the cache.
_CHUNKS_PER_INFERENCE_BATCH = 8
_CALLS_PER_LAYER = 8


def plan_recipes(
    options: GraphOptions, label_kind: str, graph_count: int, node_count: int, rates: CostRates
) -> list[GraphRecipe]:
    """Return the recipes to train on `graph_count` graphs with `node_count` nodes in all."""
    budget, max_count = _BUDGETS[options.effort]
    affordable_epochs = (
        budget * rates.budget_scale / RESIDUAL.estimate_epoch_cost(node_count, rates)
    )
    main = RESIDUAL if options.recipe == "auto" else RECIPES[options.recipe]
    if main is RESIDUAL and label_kind == "number":
        # Regression validates better without dropout, and with more epochs.
        main = replace(main, dropout=0.0, epochs=80)
    if options.folds:  # The model already averages the folds' networks.
        max_count = -(-max_count // 2)
    batch_size = min(max(graph_count // _STEPS_PER_EPOCH, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)

    def scale_recipe(recipe: GraphRecipe) -> GraphRecipe:
        recipe = replace(recipe, batch_size=batch_size)
        epochs = max(recipe.epochs, _MIN_STEPS // recipe.count_steps(graph_count))
        if recipe.layers and recipe.anneal:
            epochs = max(min(epochs, int(affordable_epochs)), _MIN_EPOCHS)
        overrides: dict[str, Any] = {"epochs": epochs} | options.get_overrides()
        return replace(recipe, **overrides if recipe.layers else overrides | {"layers": 0})

    main = scale_recipe(main)
    if options.recipe != "auto":
        return [main]
    count = min(max(round(affordable_epochs / main.epochs), 1), max_count)
    return [*[main] * count, scale_recipe(COUNTS), scale_recipe(FEATURES)]


@stored_as("graph_network_predictor")
@dataclass(frozen=True, eq=False)
class GraphPredictor:
    """A trained network of the recipe `recipe_name`, with `layers` message-passing layers."""

    recipe_name: str
    layers: int
    weights: dict[str, np.ndarray]

    def predict_rows(
        self,
        dataset: CollectionInputs,
        rows: np.ndarray | None,
        context: RunContext,
        embed: bool = False,
    ) -> Tensor:
        """Return the outputs, or with `embed` the hidden layer of the head."""
        hidden, output_count = self.weights["output"].shape
        recipe = GraphRecipe(name=self.recipe_name, hidden=hidden, layers=self.layers)
        network = _build_network(recipe, dataset, output_count, 0)
        network.load_weights(self.weights, context.backend.device)
        rows = np.arange(len(dataset.table)) if rows is None else rows
        batches = _iterate_inference_batches(recipe, dataset, rows, context)
        with torch.no_grad():
            return torch.cat([network(batch, NO_DROPOUT, embed) for batch in batches])


class GraphTrainingModule(TrainingModule[tuple[GraphBatch, Tensor]]):
    """Trains on shuffled batches of whole graphs."""

    has_static_shapes = True

    def __init__(
        self,
        recipe: GraphRecipe,
        dataset: CollectionInputs,
        split: TrainingSplit,
        context: RunContext,
    ) -> None:
        assert split.objective is not None
        self.network = _build_network(recipe, dataset, split.objective.outputs, context.seed)
        self.steps_per_epoch = recipe.count_steps(len(split.train))
        self._source, self._device = dataset.get_batch_source(recipe.name), context.backend.device
        self._split, self._objective = split, split.objective
        self._targets = split.objective.encode_targets(split.train.y)
        if split.has_validation_labels:
            batches = [*_iterate_inference_batches(recipe, dataset, split.validation.rows, context)]
            network = self.network
            self._compute_validation_outputs = context.backend.compile_function(
                lambda: torch.cat([network(batch, NO_DROPOUT) for batch in batches])
            )

    def iterate_batches(
        self, epoch: int, streams: RandomStreams
    ) -> Iterator[tuple[GraphBatch, Tensor]]:
        rows = self._split.train.rows
        generator = np.random.default_rng(streams.scalar_generator.getrandbits(63))
        # Equal sizes, because a short last batch would get as large a step as the others.
        for indices in np.array_split(generator.permutation(len(rows)), self.steps_per_epoch):
            batch = self._source.build_batch(rows[indices], self._device, train=True)
            yield batch, self._targets[torch.from_numpy(indices)]

    def compute_loss(self, batch: tuple[GraphBatch, Tensor], streams: RandomStreams) -> Tensor:
        graphs, targets = batch
        return self._objective.compute_loss(self.network(graphs, streams), targets)

    def compute_validation(self) -> Validation | None:
        if not self._split.has_validation_labels:
            return None
        outputs = self._compute_validation_outputs()
        return compute_validation(self._objective, outputs, self._split.validation.y)


@dataclass(frozen=True)
class GraphNetworkLearner(NetworkLearner[CollectionInputs]):
    recipe: GraphRecipe

    def estimate_cost(
        self, dataset: CollectionInputs, split: TrainingSplit, context: RunContext
    ) -> float:
        recipe, rates = self.recipe, context.backend.get_cost_model()
        node_count = int(dataset.node_counts[split.train.rows].sum())
        call_count = recipe.count_steps(len(split.train)) * _CALLS_PER_LAYER * (recipe.layers + 2)
        return recipe.epochs * (
            call_count * rates.call + recipe.estimate_epoch_cost(node_count, rates)
        )

    def build_module(
        self, dataset: CollectionInputs, split: TrainingSplit, context: RunContext
    ) -> GraphTrainingModule:
        return GraphTrainingModule(self.recipe, dataset, split, context)

    def build_result(
        self,
        module: GraphTrainingModule,
        dataset: CollectionInputs,
        split: TrainingSplit,
        context: RunContext,
    ) -> FitResult:
        weights = module.network.export_weights()
        return FitResult(GraphPredictor(self.recipe.name, self.recipe.layers, weights))


def _build_network(
    recipe: GraphRecipe, dataset: CollectionInputs, output_count: int, seed: int
) -> PooledNetwork:
    source, is_residual = dataset.get_batch_source(recipe.name), recipe.name == "residual"
    config = ModelConfig(
        inputs=(0 if source.x is None else source.x.shape[1], source.summaries.shape[1]),
        hidden=recipe.hidden,
        outputs=output_count,
        layers=recipe.layers,
        channels=2 + dataset.scales.is_directed if is_residual else 1,
        dropout=recipe.dropout,
        input_dropout=recipe.input_dropout,
    )
    return PooledNetwork(config, is_residual, dataset.scales.mean_node_count, seed)


def _iterate_inference_batches(
    recipe: GraphRecipe, dataset: CollectionInputs, rows: np.ndarray, context: RunContext
) -> Iterator[GraphBatch]:
    """Yield the graphs `rows`, of which there is at least one, in batches of bounded size."""
    source, backend = dataset.get_batch_source(recipe.name), context.backend
    sizes = dataset.node_counts[rows] * bool(recipe.layers) + 1
    batch_index = sizes.cumsum() // (_CHUNKS_PER_INFERENCE_BATCH * backend.chunk_row_count)
    for batch_rows in np.split(rows, np.flatnonzero(np.diff(batch_index)) + 1):
        yield source.build_batch(batch_rows, backend.device)
