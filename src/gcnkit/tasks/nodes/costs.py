"""The work and memory of a node recipe, in the units of the cost model.

A recipe with a ``batch_size`` is costed in mini-batches.
"""

from typing import NamedTuple

import numpy as np

from gcnkit.storage import chunking
from gcnkit.tasks.nodes.model import NodeDataset
from gcnkit.training.cost_model import CostModel, FieldSize, estimate_receptive_field
from gcnkit.training.planner import fits_in_memory
from gcnkit.training.recipe import Recipe
from gcnkit.training.validation import MAX_EXACT_VALIDATION_ENTRIES, VALIDATION_SAMPLE_SIZE
from gcnkit.transforms import spectral

# How many random nodes join each labelled one in a mini-batch with the consistency loss.
UNLABELLED_PER_EXAMPLE = 4
_DEGREE_COLUMNS, _DEGREE_BIN_COLUMNS = 10, 80
# In mini-batches, the exact inference passes that validate and apply one network.
_INFERENCE_PASSES = 2.5
# Computing the degree features and the spectral embedding takes this many bytes per entry and per
# node. Beside other features they are not worth their time beyond so many entries.
_STRUCTURAL_ENTRY_BYTES, _STRUCTURAL_NODE_BYTES, _MAX_STRUCTURAL_ENTRIES = 40, 1600, 20_000_000


class _InputSize(NamedTuple):
    """The channels and entries of the operator, and the columns and stored values of the inputs."""

    channels: int
    entries: float
    columns: int
    values: float


class NodeCosts:
    """Estimates for recipes on ``dataset``, with ``train_count`` training examples."""

    def __init__(self, dataset: NodeDataset, train_count: int = 0) -> None:
        self._inputs, self._train_count = dataset.inputs, train_count
        self._node_count, self._output_count = len(dataset), dataset.objective.outputs
        self.rates = CostModel.from_device(dataset.inputs.device).rates

    def estimate_run_cost(self, recipe: Recipe) -> float:
        """Return the work of all epochs, with the overhead."""
        return self.estimate_epoch_cost(recipe) * recipe.epochs + self.estimate_overhead(recipe)

    def estimate_overhead(self, recipe: Recipe) -> float:
        """Return the work of validating a trained network, and of applying it if it is selected."""
        if not self._inputs.is_batched:
            return 0
        return _INFERENCE_PASSES * self._estimate_inference_cost(recipe)

    def estimate_epoch_cost(self, recipe: Recipe) -> float:
        """Return the work of an epoch with its share of validation, ignoring row pruning."""
        rates, size = self.rates, self._measure_inputs(recipe)
        field, steps = self._estimate_field(recipe, size), recipe.count_steps(self._train_count)
        loss_rows = field.blocks[0][0] if recipe.consistency else self._train_count / steps
        pass_cost = self._estimate_pass_cost(recipe, field, loss_rows)
        pass_count = 1 + bool(recipe.consistency)
        update = 6 * size.columns * recipe.hidden * rates.item
        if not recipe.batch_size:
            return pass_cost * (pass_count + 0.4 / recipe.validate_every) + update
        sampling = sum(entries * rates.draw + 16 * rates.call for _, entries in field.blocks)
        fetched = field.node_count * size.values / self._node_count
        sampling += fetched * rates.fetch + 30 * rates.call
        if self._inputs.graph.adjacency.nnz <= MAX_EXACT_VALIDATION_ENTRIES:
            validation = self._estimate_inference_cost(recipe)
        else:
            validation = recipe.count_steps(VALIDATION_SAMPLE_SIZE) * (0.4 * pass_cost + sampling)
        step = pass_cost * pass_count + sampling + update
        return steps * step + validation / recipe.validate_every

    def estimate_memory(self, recipe: Recipe) -> float:
        """Return the bytes of training, and in full batch also of inference on every node."""
        size, hidden, node_count = self._measure_inputs(recipe), recipe.hidden, self._node_count
        depth = 0 if recipe.network == "diffusion" else recipe.layers * size.channels * hidden
        weights = 7 * (size.columns + depth + self._output_count) * hidden
        per_layer = {"residual": size.channels + 1, "diffusion": 0}.get(recipe.network, 1)
        per_input = {"residual": 4, "diffusion": 6}.get(recipe.network, 1)
        field_nodes, blocks = self._estimate_field(recipe, size)
        states = hidden * (per_input * field_nodes + per_layer * sum(rows for rows, _ in blocks))
        states += 4 * self._output_count * blocks[0][0]
        inputs = 3 * size.values * field_nodes / node_count
        inputs += 8 * max(entries for _, entries in blocks)
        if recipe.bins and self._inputs.encoded is not None and not self._inputs.has_bag_of_words:
            inputs += 2 * len(self._inputs.get_state("feature_bins").columns) * field_nodes
        if recipe.batch_size:  # The sampler's vectors, and inference tables that stay in memory.
            table = 4 * node_count * hidden
            inputs += node_count * (6 * size.channels + 8)
            inputs += 0 if chunking.exceeds_memory_share(table) else table / 2
        return 4 * (states + weights + inputs)

    def fits_recipe(self, recipe: Recipe) -> bool:
        """Return whether training ``recipe`` fits in memory."""
        return fits_in_memory(self.estimate_memory(recipe), self._inputs.device)

    def affords_structural_features(self) -> bool:
        """Return whether there is room for the degree features and the spectral embedding."""
        entries = self._inputs.symmetric_adjacency.nnz
        if self._inputs.encoded is not None and entries > _MAX_STRUCTURAL_ENTRIES:
            return False
        byte_count = _STRUCTURAL_ENTRY_BYTES * entries + _STRUCTURAL_NODE_BYTES * self._node_count
        return fits_in_memory(byte_count, self._inputs.device)

    def _measure_inputs(self, recipe: Recipe) -> _InputSize:
        graph, features, node_count = self._inputs.graph, self._inputs.features, self._node_count
        directions = 0 if recipe.normalization is None else 1 + graph.directed
        derived = (
            _DEGREE_COLUMNS * recipe.degrees
            + recipe.counts
            + _DEGREE_BIN_COLUMNS * recipe.degree_bins
            + spectral.DIMENSIONS * recipe.spectral
        )
        columns = values = 0 if derived else node_count
        if features is not None:
            columns, values = features.shape[1], features.size
        return _InputSize(
            directions + recipe.has_identity_channel,
            directions * graph.adjacency.nnz + node_count,
            columns + derived,
            values + derived * node_count,
        )

    def _estimate_field(self, recipe: Recipe, size: _InputSize) -> FieldSize:
        if not recipe.batch_size:
            return self._get_full_field(recipe, size)
        return estimate_receptive_field(
            self._inputs.graph.adjacency,
            recipe.batch_size * (1 + UNLABELLED_PER_EXAMPLE * bool(recipe.consistency)),
            recipe.fanouts,
            max_entries=size.entries,
            channel_count=size.channels - recipe.has_identity_channel,
        )

    def _get_full_field(self, recipe: Recipe, size: _InputSize) -> FieldSize:
        return FieldSize(self._node_count, [(self._node_count, size.entries)] * recipe.layers)

    def _estimate_inference_cost(self, recipe: Recipe) -> float:
        field = self._get_full_field(recipe, self._measure_inputs(recipe))
        return 0.5 * self._estimate_pass_cost(recipe, field, self._node_count)

    def _estimate_pass_cost(self, recipe: Recipe, field: FieldSize, loss_rows: float) -> float:
        """Return the work of a forward and a backward pass, with a loss on ``loss_rows`` rows."""
        rates, size, hidden = self.rates, self._measure_inputs(recipe), recipe.hidden
        is_dense = isinstance(self._inputs.features, np.ndarray | None)
        input_rate = rates.dense * 1.5 if is_dense else rates.sparse
        cost = (50 if recipe.consistency else 30) * rates.call
        cost += 6 * field.node_count * hidden * rates.item
        cost += 2 * size.values * (field.node_count / self._node_count) * hidden * input_rate
        for rows, entries in field.blocks:
            states = rows * hidden
            cost += 2 * entries * hidden * rates.sparse
            if recipe.network == "diffusion":
                cost += 2 * rates.call + 3 * states * rates.item
            else:
                cost += 14 * rates.call + 10 * states * rates.item
                cost += 3 * states * size.channels * hidden * rates.dense
        return cost + loss_rows * self._output_count * (3 * hidden * rates.dense + 20 * rates.item)
