"""Training a node network on the whole graph, or in mini-batches over sampled neighbors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcnkit.kernels.randomness import fill_uniform
from gcnkit.learners.network import NetworkLearner
from gcnkit.models.node_networks import DiffusionNetwork
from gcnkit.nn.adjacency import Adjacency
from gcnkit.nn.losses import compute_consistency_loss
from gcnkit.nn.random_streams import NO_DROPOUT, RandomStreams
from gcnkit.preprocessing.examples import Examples
from gcnkit.sampling.receptive_field import FeatureStore, ModelInput
from gcnkit.tasks.nodes.costs import UNLABELLED_PER_EXAMPLE, NodeCosts
from gcnkit.tasks.nodes.model import NodeDataset, NodeModel, NodePredictor
from gcnkit.training.context import RunContext
from gcnkit.training.distributed import SINGLE_PROCESS, ProcessGroup
from gcnkit.training.inference import compute_in_chunks
from gcnkit.training.learner import FitResult, TrainingSplit
from gcnkit.training.loop import TrainingModule, Validation
from gcnkit.training.recipe import Recipe
from gcnkit.training.validation import (
    MAX_EXACT_VALIDATION_ENTRIES,
    compute_validation,
    sample_validation_indices,
)

# The fraction of a run over which the consistency loss grows to its full weight.
_CONSISTENCY_WARMUP = 0.3
_CONSISTENCY_TEMPERATURE = 0.3
# How often a step shows no labels, so that the network also works without any.
_NO_LABEL_PROBABILITY = 0.1
# The range of the fraction of labels that the other steps show.
_FULL_BATCH_VISIBLE, _MINI_BATCH_VISIBLE = (0.3, 0.8), (0.5, 1.0)
# Within its own batch, a step shows at most this multiple of that fraction.
_MAX_VISIBLE_IN_BATCH = 0.7
# This fraction of visible labels is in the loss too, so that a node's own label is trusted.
_FULL_BATCH_SELF_LABELLED, _MINI_BATCH_SELF_LABELLED = 0.03, 0.02


@dataclass(frozen=True, eq=False)
class NodeLearner(NetworkLearner[NodeDataset]):
    """Trains ``recipe``.

    Attributes:
        candidate: The search's candidate that ``recipe`` is a run of, before its epochs were set.
    """

    recipe: Recipe
    candidate: Recipe | None = None

    def estimate_cost(
        self, dataset: NodeDataset, split: TrainingSplit, context: RunContext
    ) -> float:
        return NodeCosts(dataset, len(split.train)).estimate_run_cost(self.recipe)

    def build_module(
        self, dataset: NodeDataset, split: TrainingSplit, context: RunContext
    ) -> FullBatchModule | MiniBatchModule:
        model = NodeModel(self.recipe, dataset, context.seed)
        if dataset.inputs.is_batched:
            return MiniBatchModule(model, split.train, split.validation, context.process_group)
        return FullBatchModule(model, split.train, split.validation)

    def build_result(
        self, module: _NodeModule, dataset: NodeDataset, split: TrainingSplit, context: RunContext
    ) -> FitResult:
        predictor, outputs = NodePredictor(self.recipe, module.network.export_weights()), None
        if split.has_validation_labels:
            rows = split.validation.rows
            outputs = module.model.compute_outputs(rows, group=context.process_group)
        return FitResult(predictor, validation_outputs=outputs)


class _NodeModule(TrainingModule[Any]):
    def __init__(self, model: NodeModel, train: Examples, validation: Examples) -> None:
        self.model, self.network, self.recipe = model, model.network, model.recipe
        self.train_examples, self.validation_examples = train, validation
        self.objective, self.device = model.dataset.objective, model.dataset.inputs.device
        self.allows_bfloat16 = self.recipe.name != "paper"
        self.uses_consistency = self.recipe.consistency > 0 and self.objective.kind == "classes"
        self._features = model.get_training_features(train)

    def _get_consistency_weight(self, epoch: int) -> float:
        # Early estimates are poor, and agreeing on them can drive every node into one class.
        warmup_epochs = _CONSISTENCY_WARMUP * self.recipe.epochs
        return self.recipe.consistency * min(epoch / warmup_epochs, 1)

    def _compute_two_pass_losses(
        self, model_input: ModelInput, rows: Tensor, targets: Tensor, streams: RandomStreams
    ) -> tuple[Tensor, Tensor]:
        """Return the supervised loss on ``rows``, and the consistency loss on all output rows."""
        assert isinstance(self.network, DiffusionNetwork)
        passes = self.network.forward_twice(model_input, streams)
        outputs = passes.index_select(0, rows).flatten(0, 1)
        if len(targets):
            loss = self.objective.compute_loss(outputs, targets[:, None].expand(-1, 2).flatten())
        else:
            loss = outputs.sum()
        return loss, compute_consistency_loss(passes, _CONSISTENCY_TEMPERATURE)


class FullBatchModule(_NodeModule):
    """One step per epoch, with static shapes.

    The batch is the consistency weight, the masks of the visible and of the scored labels, or None.
    """

    has_static_shapes = True

    def __init__(self, model: NodeModel, train: Examples, validation: Examples) -> None:
        super().__init__(model, train, validation)
        build_input = partial(
            self.network.build_input, model.dataset.inputs.get_operator(self.recipe)
        )
        self._input = build_input(
            self._features, None if self.uses_consistency else train.rows, True
        )
        self._rows = torch.from_numpy(train.rows).to(self.device)
        self._targets = self.objective.encode_targets(train.y).to(self.device)
        if self.recipe.labels:
            counts = np.diff(self.objective.encode_labels(train.y).indptr)
            indices = np.arange(len(counts)).repeat(counts)
            self._example_of_label_entry = torch.from_numpy(indices).to(self.device)
        if len(validation):
            validation_input = build_input(model.features, validation.rows, False)
            self._infer_validation = self.network.compile_inference(validation_input)

    def iterate_batches(self, epoch: int, streams: RandomStreams) -> Iterator[Any]:
        if self.uses_consistency:
            yield torch.tensor(self._get_consistency_weight(epoch), dtype=torch.float32)
        else:
            yield self._draw_label_masks(streams) if self.recipe.labels else None

    def compute_loss(self, batch: Any, streams: RandomStreams) -> Tensor:
        if self.uses_consistency:
            arguments = self._input, self._rows, self._targets, streams
            loss, consistency_loss = self._compute_two_pass_losses(*arguments)
            return loss + batch * consistency_loss
        if batch is None:
            return self.objective.compute_loss(self.network(self._input, streams), self._targets)
        is_visible, is_scored = batch
        model_input = _mask_labels(self._input, is_visible[self._example_of_label_entry])
        outputs = self.network(model_input, streams)
        return self.objective.compute_loss(outputs, self._targets, is_scored)

    def build_layer_plan(self) -> Any:
        if self.uses_consistency or self.recipe.labels:
            return None
        if self.objective.kind == "classes":
            return self.network.build_layer_plan(self._input, self._targets)
        compute_loss = partial(self.objective.compute_loss, targets=self._targets)
        return self.network.build_layer_plan(self._input, compute_loss)

    def compute_validation(self) -> Validation | None:
        if not len(examples := self.validation_examples):
            return None
        return compute_validation(self.objective, self._infer_validation(), examples.y)

    def _draw_label_masks(self, streams: RandomStreams) -> tuple[Tensor, Tensor]:
        """Show a varying fraction of the labels, and score the rest with a few visible ones."""
        generator, count = streams.scalar_generator, len(self._targets)

        def draw_mask(probability: float) -> Tensor:
            return streams.draw_scales(count, 1 - probability, self.device) > 0

        if generator.random() < _NO_LABEL_PROBABILITY:
            is_visible = torch.zeros(count, dtype=torch.bool, device=self.device)
        else:
            is_visible = draw_mask(generator.uniform(*_FULL_BATCH_VISIBLE))
        is_scored = ~is_visible | draw_mask(_FULL_BATCH_SELF_LABELLED)
        is_scored[generator.randrange(count)].fill_(True)
        return is_visible, is_scored


class MiniBatch(NamedTuple):
    """This rank's shard of a batch. The labelled rows come first in ``model_input``.

    Attributes:
        loss_weight, consistency_weight: The factors that make the ranks' losses add up to the mean.
    """

    model_input: ModelInput
    targets: Tensor
    dropout: RandomStreams
    loss_weight: float
    consistency_weight: float


class MiniBatchModule(_NodeModule):
    """An epoch is one pass over the training examples, in batches of nearly equal size.

    Every draw depends on the step and the node alone, so the ranks' gradients add up to those of
    one process on the whole batch, dropout aside.
    """

    def __init__(
        self,
        model: NodeModel,
        train: Examples,
        validation: Examples,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        inputs = model.dataset.inputs
        self._is_exact = inputs.graph.adjacency.nnz <= MAX_EXACT_VALIDATION_ENTRIES
        if not self._is_exact:
            validation = validation.select(sample_validation_indices(len(validation)))
        super().__init__(model, train, validation)
        self._group, self._sampler = group, inputs.get_sampler(model.recipe)
        self.steps_per_epoch = model.recipe.count_steps(len(train))

    def iterate_batches(self, epoch: int, streams: RandomStreams) -> Iterator[MiniBatch | None]:
        order = streams.generator.permutation(len(self.train_examples))
        for indices in np.array_split(order, self.steps_per_epoch):
            yield self._build_batch(np.sort(indices), epoch, streams)

    def compute_loss(self, batch: MiniBatch | None, streams: RandomStreams) -> Tensor:
        if batch is None:
            return next(iter(self.network.weights.values())).sum() * 0
        model_input, targets, dropout, loss_weight, consistency_weight = batch
        if not self.uses_consistency:
            outputs = self.network(model_input, dropout)
            return self.objective.compute_loss(outputs, targets) * loss_weight
        rows = torch.arange(len(targets), device=self.device)
        loss, consistency_loss = self._compute_two_pass_losses(model_input, rows, targets, dropout)
        return loss * loss_weight + consistency_loss * consistency_weight

    def compute_validation(self) -> Validation | None:
        if not len(examples := self.validation_examples):
            return None

        def infer_batch(rows: np.ndarray) -> Tensor:
            return self.network(self._sample_input(rows, self.model.features, 0), NO_DROPOUT)

        if self._is_exact:
            outputs = self.model.compute_outputs(examples.rows, group=self._group)
        else:
            batches = np.array_split(examples.rows, self.recipe.count_steps(len(examples)))
            outputs = compute_in_chunks(batches, infer_batch, self._group)
        return compute_validation(self.objective, outputs, examples.y)

    def _sample_input(
        self, rows: np.ndarray, features: list[FeatureStore], seed: int
    ) -> ModelInput:
        field = self._sampler.sample_field(rows, self.recipe.fanouts, seed)
        return self.network.build_nested_input(field, features)

    def _build_batch(
        self, indices: np.ndarray, epoch: int, streams: RandomStreams
    ) -> MiniBatch | None:
        """Return this rank's shard of the training examples at ``indices``; None if it is empty."""
        examples, generator = self.train_examples, streams.scalar_generator
        seed, batch_rows = generator.getrandbits(60), examples.rows[indices]
        visible_outside = visible_inside = 0.0
        if self.recipe.labels and generator.random() >= _NO_LABEL_PROBABILITY:
            visible_outside = generator.uniform(*_MINI_BATCH_VISIBLE)
            visible_inside = visible_outside * _MAX_VISIBLE_IN_BATCH / self.steps_per_epoch
            visible_inside = max(visible_inside, _MINI_BATCH_SELF_LABELLED)
            draws = _draw_node_uniforms(batch_rows, seed)
            is_scored = (draws >= visible_inside) | (draws < _MINI_BATCH_SELF_LABELLED)
            indices = indices[is_scored] if is_scored.any() else indices
        unlabelled = np.zeros(0, np.int64)
        if self.uses_consistency:
            count = UNLABELLED_PER_EXAMPLE * len(indices)
            unlabelled = streams.generator.integers(len(self.model.dataset), size=count)
            unlabelled = np.setdiff1d(unlabelled, batch_rows)
        shard = self._group.select_shard(indices)
        rows = np.append(examples.rows[shard], self._group.select_shard(unlabelled))
        if not len(rows):
            return None

        model_input = self._sample_input(rows, self._features, seed)
        if self.recipe.labels:
            labels, field_nodes = model_input.inputs[-1], model_input.field.nodes
            assert isinstance(labels, Adjacency)
            assert field_nodes is not None
            nodes = field_nodes[labels.pattern.compute_row_indices().numpy(force=True)]
            is_inside = np.isin(nodes, batch_rows, kind="sort")
            fractions = np.where(is_inside, visible_inside, visible_outside)
            is_visible = torch.from_numpy(_draw_node_uniforms(nodes, seed) < fractions)
            model_input = _mask_labels(model_input, is_visible.to(self.device))
        return MiniBatch(
            model_input,
            self.objective.encode_targets(examples.y[shard]).to(self.device),
            RandomStreams(seed + self._group.rank),
            len(shard) / len(indices),
            self._get_consistency_weight(epoch) * len(rows) / (len(indices) + len(unlabelled)),
        )


def _draw_node_uniforms(nodes: np.ndarray, seed: int) -> np.ndarray:
    """Return a uniform number for each of ``nodes``, a function of the node and ``seed``."""
    values = np.empty(len(nodes))
    fill_uniform(nodes.astype(np.int64), seed, values)
    return values


def _mask_labels(model_input: ModelInput, entry_mask: Tensor) -> ModelInput:
    """Zero the entries of the label matrix, the last input, where ``entry_mask`` is False."""
    *features, labels = model_input.inputs
    assert isinstance(labels, Adjacency)
    masked = Adjacency(labels.pattern, labels.values * entry_mask)
    return replace(model_input, inputs=(*features, masked))
