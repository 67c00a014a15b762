"""Other averages of the trained networks, for nodes that the validation nodes do not represent.

The ensemble's weights and calibration hold for nodes of the training graph near training labels.
A node without nearby labels, or outside that graph, gets an average that was fitted for its case.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gcnkit.errors import InputError
from gcnkit.learners.label_propagation import BRIEF_PROPAGATION
from gcnkit.modelfile import stored_as
from gcnkit.preprocessing.examples import Examples
from gcnkit.sampling.receptive_field import Rows
from gcnkit.tasks.nodes.model import NodeDataset
from gcnkit.training.ensemble import Ensemble, EnsembleMember
from gcnkit.training.objectives import Objective
from gcnkit.transforms.inputs import GraphInputs
from gcnkit.transforms.node_matching import expand_mask

# The sparse mixture is fitted with this fraction of the edges. It starts to apply to a graph whose
# mean degree is below the second fraction of the training graph's.
KEPT_EDGE_FRACTION, _MAX_SPARSE_DENSITY = 0.25, 0.9


@stored_as("mixture")
@dataclass(frozen=True, eq=False)
class Mixture:
    """An average of an ensemble's members at ``member_indices``, with its own calibration."""

    objective: Objective
    member_indices: tuple[int, ...]
    weights: tuple[float, ...]
    member_inverse_temperatures: tuple[float, ...]
    inverse_temperature: float

    def build_ensemble(self, ensemble: Ensemble) -> Ensemble:
        predictors = [ensemble.members[index].predictor for index in self.member_indices]
        rows = zip(predictors, self.weights, self.member_inverse_temperatures, strict=True)
        members = tuple(EnsembleMember(*row) for row in rows)
        return Ensemble(self.objective, members, self.inverse_temperature)


@stored_as("node_fallbacks")
@dataclass(frozen=True, eq=False, kw_only=True)
class Fallbacks:
    """Where a mixture is None, the ensemble itself applies.

    Attributes:
        unlabelled: For nodes of the training graph without a label within ``label_radius`` hops.
        transfer, labelled_transfer: For nodes outside the training graph, without and with one.
        sparse: For an unlabelled graph with a quarter of the training graph's ``mean_degree``.
        label_radius: None counts a label anywhere in the graph.
        is_portable: False if nothing but given labels can predict on another graph.
        unsupervised_rows: The training nodes in components without a training label. They count as
            outside the training graph.
    """

    unlabelled: Mixture | None = None
    transfer: Mixture | None = None
    labelled_transfer: Mixture | None = None
    sparse: Mixture | None = None
    mean_degree: float = 1.0
    label_radius: int | None = None
    is_portable: bool = True
    unsupervised_rows: np.ndarray | None = None

    @property
    def identifies_graph(self) -> bool:
        """Whether prediction must tell the training graph from others."""
        return self.transfer is not None or not self.is_portable


class Route(NamedTuple):
    """The ensemble for the requested rows at ``indices``, or for all of them if that is None."""

    ensemble: Ensemble
    indices: np.ndarray | None


def route_rows(
    fallbacks: Fallbacks, ensemble: Ensemble, dataset: NodeDataset, rows: Rows
) -> list[Route]:
    """Assign each of ``rows`` to ``ensemble`` or to a fallback.

    Raises:
        InputError: No member can predict on this graph.
    """
    inputs, labels = dataset.inputs, dataset.input_labels
    mixtures = [None, fallbacks.unlabelled, fallbacks.labelled_transfer, fallbacks.transfer]
    is_outside = np.zeros(len(dataset), bool)
    if fallbacks.identifies_graph:
        is_outside = _find_outside_nodes(fallbacks, inputs)
    is_near = _find_near_nodes(inputs, labels, fallbacks.label_radius)
    if not fallbacks.is_portable:
        can_propagate = fallbacks.labelled_transfer is not None and _has_distinct_labels(labels)
        if not (can_propagate or inputs.matches_training_graph):
            raise InputError(_format_mismatch_message(fallbacks, inputs))
        if can_propagate and is_outside.any():
            is_reached = _find_near_nodes(inputs, labels, BRIEF_PROPAGATION.count_steps(dataset))
            is_near = np.where(is_outside, is_reached, is_near)
        else:
            is_near &= ~is_outside
    # Each case is the index of its mixture, or of the first case that has the same one.
    cases = np.array([mixtures.index(mixture) for mixture in mixtures], np.int8)
    if fallbacks.labelled_transfer is None:
        cases[2] = cases[3]
    cases = cases[2 * is_outside + ~is_near]
    cases = cases if rows is None else cases[rows]
    present = np.flatnonzero(np.bincount(cases)).tolist() or [0]
    ensembles = [
        ensemble if (mixture := mixtures[case]) is None else mixture.build_ensemble(ensemble)
        for case in present
    ]
    if len(present) > 1:
        return [
            Route(each, np.flatnonzero(cases == case))
            for each, case in zip(ensembles, present, strict=True)
        ]
    if (
        fallbacks.sparse
        and not len(labels)
        and (is_outside.all() or not fallbacks.identifies_graph)
    ):
        density = compute_mean_degree(inputs) / fallbacks.mean_degree
        if density < _MAX_SPARSE_DENSITY:
            fraction = np.log(max(density, KEPT_EDGE_FRACTION) / _MAX_SPARSE_DENSITY)
            fraction /= np.log(KEPT_EDGE_FRACTION / _MAX_SPARSE_DENSITY)
            sparse = fallbacks.sparse.build_ensemble(ensemble)
            ensembles = [_blend_ensembles(ensembles[0], sparse, fraction)]
    return [Route(ensembles[0], None)]


def _blend_ensembles(first: Ensemble, second: Ensemble, fraction: float) -> Ensemble:
    """Move the weights and calibration of ``first`` by ``fraction`` towards those of ``second``."""

    def blend_values(start: float, end: float) -> float:
        return float(start + fraction * (end - start))

    others, members = {member.predictor: member for member in second.members}, []
    for member in first.active_members:
        other = others.get(member.predictor, replace(member, weight=0))
        weight = blend_values(member.weight, other.weight)
        temperature = blend_values(1 / member.inverse_temperature, 1 / other.inverse_temperature)
        members.append(EnsembleMember(member.predictor, weight, 1 / temperature))
    temperature = blend_values(1 / first.inverse_temperature, 1 / second.inverse_temperature)
    return Ensemble((second if fraction > 0.5 else first).objective, (*members,), 1 / temperature)


def compute_mean_degree(inputs: GraphInputs) -> float:
    return max(inputs.symmetric_adjacency.nnz, 1) / inputs.node_count


def _find_near_nodes(inputs: GraphInputs, labels: Examples, radius: int | None) -> np.ndarray:
    """Return the mask of the nodes within ``radius`` hops of ``labels``; any distance for None."""
    if radius is None or not len(labels):
        return np.full(inputs.node_count, len(labels) > 0)
    mask = np.zeros(inputs.node_count, bool)
    mask[labels.rows] = True
    return expand_mask(inputs.symmetric_adjacency, mask, radius)


def _find_outside_nodes(fallbacks: Fallbacks, inputs: GraphInputs) -> np.ndarray:
    if not inputs.matches_training_graph:
        return np.ones(inputs.node_count, bool)
    mask = np.zeros(inputs.node_count, bool)
    if fallbacks.unsupervised_rows is not None:
        mask = np.isin(inputs.node_matching.training_rows, fallbacks.unsupervised_rows)
    mask[inputs.unreachable_nodes] = True
    return mask


def _has_distinct_labels(labels: Examples) -> bool:
    return len(labels) > 1 and bool((labels.y != labels.y[0]).any())


def _format_mismatch_message(fallbacks: Fallbacks, inputs: GraphInputs) -> str:
    fraction = inputs.node_matching.training_node_mask.mean()
    remedy = "give some of its labels, " if fallbacks.labelled_transfer is not None else ""
    return (
        "The model is transductive, and this graph shares too few of its ids and edges with the "
        f"training graph ({fraction:.0%} of the ids are known). Include the training graph, "
        f"{remedy}or fit a model on this graph."
    )
