"""Label propagation: a mean of the known labels, weighted by proximity (Zhou et al. 2004)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gcnkit.modelfile import stored_as
from gcnkit.nn.adjacency import propagate
from gcnkit.preprocessing.examples import Examples
from gcnkit.sampling.receptive_field import Rows
from gcnkit.storage import chunking
from gcnkit.training.context import RunContext
from gcnkit.training.distributed import SINGLE_PROCESS
from gcnkit.training.inference import compute_in_chunks, split_into_chunks
from gcnkit.training.learner import FitResult, TrainingSplit
from gcnkit.training.objectives import Objective
from gcnkit.transforms.input_state import InputConfig
from gcnkit.transforms.inputs import GraphInputs

_DECAYS = (0.9, 0.5, 0.1)
_MIN_STEPS, _MAX_STEPS = 4, 20
_ADJACENCY = InputConfig(self_loops="none")


class LabelledGraph(Protocol):
    """The dataset that the predictors of the node task read."""

    @property
    def inputs(self) -> GraphInputs: ...
    @property
    def objective(self) -> Objective: ...
    @property
    def input_labels(self) -> Examples: ...


@stored_as("label_propagation")
@dataclass(frozen=True, eq=False)
class PropagationPredictor:
    """Propagates the dataset's input labels. A node that none reaches gets their mean.

    Attributes:
        decay: The factor on a label's weight for each hop.
        max_multiplications: Limits the number of steps, between 4 and 20.
    """

    decay: float
    max_multiplications: float

    def predict_rows(self, dataset: LabelledGraph, rows: Rows, context: RunContext) -> np.ndarray:
        rows = np.arange(dataset.inputs.node_count) if rows is None else rows
        labels, limit = dataset.input_labels, self.max_multiplications
        return propagate_labels(dataset, labels, rows, [self.decay], limit)[0]


@dataclass(frozen=True)
class PropagationLearner:
    """Selects the decay on the validation examples."""

    max_multiplications: float = 2e10
    name = "label_propagation"

    def count_steps(self, dataset: LabelledGraph) -> int:
        """Return how many hops a label propagates."""
        entries = dataset.inputs.symmetric_adjacency.nnz + dataset.inputs.node_count
        step_cost = entries * (dataset.objective.outputs + 1)
        return int(np.clip(self.max_multiplications / step_cost, _MIN_STEPS, _MAX_STEPS))

    def estimate_cost(self, dataset: Any, split: TrainingSplit, context: RunContext) -> float:
        return 0.0

    def fit_predictor(
        self, dataset: LabelledGraph, split: TrainingSplit, context: RunContext
    ) -> FitResult:
        limit, validation = self.max_multiplications, split.validation
        if not split.has_validation_labels:
            return FitResult(PropagationPredictor(_DECAYS[0], limit))
        estimates = propagate_labels(dataset, split.train, validation.rows, _DECAYS, limit)
        scores = [compute_score(dataset.objective, each, validation.y) for each in estimates]
        best = int(np.argmax(scores))
        return FitResult(PropagationPredictor(_DECAYS[best], limit), None, estimates[best])


BRIEF_PROPAGATION = PropagationLearner(2e9)


def propagate_labels(
    dataset: LabelledGraph,
    labels: Examples,
    rows: np.ndarray,
    decays: Sequence[float],
    max_multiplications: float,
) -> list[np.ndarray]:
    """Return the ``[len(rows), outputs]`` estimates for each of ``decays``.

    They are the ratio of ``Σₖ decayᵏ Âᵏ Y`` to the same series of the indicator of ``labels``.
    """
    inputs, objective = dataset.inputs, dataset.objective
    values = objective.build_label_matrix(labels.y)
    mean = values.mean(0)
    state = torch.from_numpy(chunking.allocate_zeros((inputs.node_count, objective.outputs + 1)))
    state.numpy()[labels.rows, :-1], state.numpy()[labels.rows, -1] = values - mean, 1
    totals = [torch.from_numpy(state.numpy()[rows]) for _ in decays]
    multiply = _build_product(inputs)
    for step in range(1, PropagationLearner(max_multiplications).count_steps(dataset) + 1):
        state = multiply(state)
        term = torch.from_numpy(state.numpy().take(rows, axis=0))
        for total, decay in zip(totals, decays, strict=True):
            total.add_(term, alpha=decay**step)
    means = (mean + (total[:, :-1] / total[:, -1:].clip(1e-30)).numpy() for total in totals)
    if objective.kind != "number":
        means = (each.clip(0, 1) for each in means)  # Rounding can leave the range.
    return [objective.decode_label_matrix(each) for each in means]


def compute_score(objective: Objective, estimates: Any, y: np.ndarray) -> float:
    """Return the primary metric with the decision rule fitted to ``y``. Higher is better."""
    name, score = objective.fit_decision_rule(estimates, y).compute_primary_metric(estimates, y)
    return -score if name == "rmse" else score


def _build_product(inputs: GraphInputs) -> Callable[[Tensor], Tensor]:
    """Return the product with Â on the host. In batch mode its rows are sliced anew each time."""
    sampler, nodes = inputs.get_sampler(_ADJACENCY), np.arange(inputs.node_count)
    if not inputs.is_batched:
        return partial(propagate, sampler.slice_rows(nodes))
    chunks = split_into_chunks(nodes, sampler, SINGLE_PROCESS)
    return lambda values: compute_in_chunks(
        chunks, lambda chunk: sampler.slice_rows(chunk) @ values, SINGLE_PROCESS
    )
