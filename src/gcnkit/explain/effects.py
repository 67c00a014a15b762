"""One node's estimate under an ensemble, and the effect of each cause on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gcnkit.explain.attribution import Attribution, Neighborhood, ScoreFunction
from gcnkit.explain.sources import SourceIndex
from gcnkit.learners.label_propagation import LabelledGraph
from gcnkit.models.node_networks import NodeNetwork
from gcnkit.nn.adjacency import Adjacency
from gcnkit.sampling.neighbors import NeighborSampler
from gcnkit.sampling.receptive_field import FeatureStore, GraphOperator
from gcnkit.storage.limits import check_memory
from gcnkit.training.context import RunContext
from gcnkit.training.ensemble import Ensemble, calibrate_outputs
from gcnkit.training.objectives import Objective, RegressionObjective
from gcnkit.training.recipe import Recipe

# An integral takes as many steps as fit this cost, each a forward pass of every network.
_MAX_COST, _MAX_STEP_COUNT = 3e9, 8
_BASELINE_SAMPLE_SIZE = 20_000


class NetworkModel(Protocol):
    """What a network predictor's ``build_model(dataset)`` returns.

    Attributes:
        features: The input matrices. The last holds the known labels if ``recipe.labels``.
    """

    recipe: Recipe
    network: NodeNetwork
    operator: GraphOperator | NeighborSampler
    features: list[FeatureStore]


@dataclass(frozen=True)
class Effects:
    """Effects in log-odds of the prediction, or in the label's unit for a number.

    Attributes:
        estimate: The node's ``[1, outputs]`` estimate.
        nodes: The sorted rows of the neighborhood, the node included.
        distances: The number of hops to each of ``nodes``.
        neighbors: The effect of the messages that each of ``nodes`` sends.
        labels: The effect of the known label of each of ``nodes``.
        inputs: The effect of each source, over the whole neighborhood.
        own: The part of ``inputs`` that comes from the node's own row.
    """

    estimate: np.ndarray
    nodes: np.ndarray
    distances: np.ndarray
    neighbors: np.ndarray
    labels: np.ndarray
    inputs: np.ndarray
    own: np.ndarray


class Explainer:
    """Computes effects on one graph, and caches all that does not depend on the node."""

    def __init__(self, dataset: LabelledGraph, sources: SourceIndex) -> None:
        self.dataset, self.sources = dataset, sources
        self._models: dict[Any, NetworkModel] = {}
        self._baselines: dict[FeatureStore, Tensor | None] = {}

    @torch.inference_mode(False)
    @torch.enable_grad()
    def compute_effects(self, ensemble: Ensemble, row: int, context: RunContext) -> Effects:
        """Explain the node ``row``. Members that are not networks count only in the estimate."""
        objective, members = ensemble.objective, ensemble.active_members
        assert objective is not None
        total_weight = sum(member.weight for member in members)
        networks = [member for member in members if hasattr(member.predictor, "build_model")]
        models = [self._get_model(member.predictor) for member in networks]
        attributions = dict(zip(networks, _build_attributions(models, row), strict=True))
        mean = np.zeros((1, objective.outputs))
        for member in members:
            if member in attributions:
                outputs = attributions[member].compute_outputs()
            else:
                outputs = member.predictor.predict_rows(self.dataset, np.array([row]), context)
            part = calibrate_outputs(objective, outputs, member.inverse_temperature)
            mean += part * (member.weight / total_weight)
        estimate = objective.apply_temperature(mean, ensemble.inverse_temperature)

        neighborhoods = {each.neighborhood for each in attributions.values()}
        nodes = np.unique(np.concatenate([[row], *(each.nodes for each in neighborhoods)]))
        by_node, by_source = np.zeros((2, len(nodes))), np.zeros((2, len(self.sources)))
        effects = Effects(estimate, nodes, np.full(len(nodes), len(nodes)), *by_node, *by_source)
        cost = max(sum(each.estimate_cost() for each in attributions.values()), 1)
        step_count = int(np.clip(_MAX_COST // cost, 1, _MAX_STEP_COUNT))
        for member, model in zip(networks, models, strict=True):
            weight = member.weight / total_weight * ensemble.inverse_temperature
            score = partial(_compute_score, objective, estimate, member.inverse_temperature, weight)
            self._add_effects(effects, model, attributions[member], score, step_count)
        if isinstance(objective, RegressionObjective):  # In float64: the unit may be 1e155.
            by_node *= objective.spreads[0]
            by_source *= objective.spreads[0]
        return effects

    def _get_model(self, predictor: Any) -> NetworkModel:
        if predictor not in self._models:
            self._models[predictor] = predictor.build_model(self.dataset)
        return self._models[predictor]

    def _add_effects(
        self,
        effects: Effects,
        model: NetworkModel,
        attribution: Attribution,
        compute_score: ScoreFunction,
        step_count: int,
    ) -> None:
        neighborhood = attribution.neighborhood
        indices = np.searchsorted(effects.nodes, neighborhood.nodes)
        effects.distances[indices] = np.minimum(effects.distances[indices], neighborhood.distances)
        effects.neighbors[indices] += attribution.attribute_to_neighbors(compute_score, step_count)

        origins = self.dataset.inputs.get_column_origins(model.recipe)
        source_indices = [self.sources.by_origin[columns] for columns in origins]
        pairs = zip(model.features, source_indices, strict=False)
        baselines = [self._get_baseline(*pair) for pair in pairs] + [None] * model.recipe.labels
        matrices = [
            x.to_scipy() if isinstance(x, Adjacency) else x.numpy(force=True)
            for x in attribution.attribute_to_inputs(compute_score, step_count, baselines)
        ]
        if model.recipe.labels:
            effects.labels[indices] += matrices.pop().sum(1)
        for matrix, sources in zip(matrices, source_indices, strict=True):
            for total, rows in ((effects.inputs, matrix), (effects.own, matrix[:1])):
                total += np.bincount(sources, rows.sum(0), len(total))

    def _get_baseline(self, features: FeatureStore, source_indices: np.ndarray) -> Tensor | None:
        """Return the mean row of dense ``features``, with every word absent. None if sparse."""
        if features not in self._baselines:
            count = self.dataset.inputs.node_count
            sample = features.gather_rows(np.arange(0, count, count // _BASELINE_SAMPLE_SIZE + 1))
            self._baselines[features] = None
            if isinstance(sample, Tensor):
                is_word = torch.from_numpy(self.sources.kinds[source_indices] == "word")
                absent = sample.amin(0).clamp(max=0)  # A bin of an absent word is below 0.
                self._baselines[features] = absent.where(is_word.to(sample.device), sample.mean(0))
        return self._baselines[features]


def _build_attributions(models: Sequence[NetworkModel], row: int) -> list[Attribution]:
    """Return an attribution for each model. Equal neighborhoods and input rows are shared."""
    neighborhoods: dict[tuple[object, int], Neighborhood] = {}
    gathered: dict[tuple[FeatureStore, Neighborhood], Tensor | Adjacency] = {}
    attributions = []
    for model in models:
        key = operator, hop_count = model.operator, model.recipe.layers
        if key not in neighborhoods:
            field = operator.build_nested_field(np.array([row]), hop_count)
            neighborhoods[key] = Neighborhood(field, operator.channel_count)
        neighborhood = neighborhoods[key]
        _check_memory(model, neighborhood)
        for features in model.features:
            if (features, neighborhood) not in gathered:
                gathered[features, neighborhood] = features.gather_rows(neighborhood.nodes)
        inputs = [gathered[features, neighborhood] for features in model.features]
        attributions.append(Attribution(model.network, neighborhood, inputs))
    return attributions


def _check_memory(model: NetworkModel, neighborhood: Neighborhood) -> None:
    """Refuse a neighborhood whose activations, which the gradients need at once, do not fit."""
    nodes, blocks, hidden = neighborhood.nodes, neighborhood.blocks, model.recipe.hidden
    first_rows = (features.gather_rows(nodes[:1]) for features in model.features)
    row_size = sum(len(x.values) if isinstance(x, Adjacency) else x.numel() for x in first_rows)
    element_count = len(nodes) * (5 * row_size + 2 * hidden)
    element_count += sum(8 * len(block.values) + 2 * hidden * block.shape[0] for block in blocks)
    check_memory(
        4 * element_count,
        f"Explaining a node with {len(nodes):,} nodes within {len(blocks)} hops",
        "Choose a `node` with fewer neighbors, or a model with fewer `layers`.",
    )


def _compute_score(
    objective: Objective,
    estimate: np.ndarray,
    inverse_temperature: float,
    weight: float,
    outputs: Tensor,
) -> Tensor:
    """Return a network's weighted log-odds of the prediction, or its standardized value."""
    if objective.kind == "number":
        return outputs[0] * weight
    logits, decision = outputs * inverse_temperature, objective.compute_decisions(estimate)[0]
    if objective.kind == "multilabel":
        labels = np.flatnonzero(decision).tolist()
        return weight * (logits[labels].mean() if labels else -logits.logsumexp(0))
    index = int(decision)
    return weight * (logits[index] - torch.cat([logits[:index], logits[index + 1 :]]).logsumexp(0))
