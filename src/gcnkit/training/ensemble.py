"""The fitted ensemble: a calibrated, weighted average of its members' estimates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from gcnkit.modelfile import stored_as
from gcnkit.storage.chunking import allocate_zeros, iterate_chunks
from gcnkit.training.context import RunContext
from gcnkit.training.learner import Predictor
from gcnkit.training.objectives import Objective


@stored_as("ensemble_member")
@dataclass(frozen=True, eq=False)
class EnsembleMember:
    """A predictor with its weight in the average and its calibration.

    A member of weight 0 is not averaged. Its task keeps it for another use, such as a fallback.
    """

    predictor: Any
    weight: float = 1.0
    inverse_temperature: float = 1.0


@stored_as("ensemble")
@dataclass(frozen=True, eq=False)
class Ensemble:
    """The model of one split.

    Attributes:
        objective: With its fitted decision rule. None in a task without labels.
        inverse_temperature: The calibration of the average.
    """

    objective: Objective | None
    members: tuple[EnsembleMember, ...]
    inverse_temperature: float = 1.0

    @property
    def active_members(self) -> list[EnsembleMember]:
        return [member for member in self.members if member.weight > 0]

    def predict_rows(self, dataset: Any, rows: Any, context: RunContext) -> np.ndarray:
        """Return the average over the active members, whose weights are normalized to sum to 1.

        With an objective the result is ``[len(rows), outputs]`` in column-major order, so that a
        table takes its columns without a copy. One member's outputs are in memory at a time.
        """
        members, objective = self.active_members, self.objective
        weights = np.array([member.weight for member in members])
        weights = (weights / weights.sum()).tolist()
        if objective is None:
            return self._average_outputs(weights, dataset, rows, context)
        mean = np.empty(0)
        for member, weight in zip(members, weights, strict=True):
            outputs = member.predictor.predict_rows(dataset, rows, context)
            if member is members[0]:
                dtype = np.float64 if objective.kind == "number" else np.float32
                mean = allocate_zeros((objective.outputs, len(outputs)), dtype).T
            for chunk in iterate_chunks(len(mean), objective.outputs, cached=True):
                part = calibrate_outputs(objective, outputs[chunk], member.inverse_temperature)
                if len(members) > 1:
                    part = part * weight
                    part += mean[chunk]
                if member is members[-1]:
                    part = objective.apply_temperature(part, self.inverse_temperature)
                mean[chunk] = part
            del outputs
        return mean

    def _average_outputs(
        self, weights: list[float], dataset: Any, rows: Any, context: RunContext
    ) -> np.ndarray:
        predictors: list[Predictor[Any]] = [member.predictor for member in self.active_members]
        outputs = (np.asarray(each.predict_rows(dataset, rows, context)) for each in predictors)
        if len(predictors) == 1:
            return next(outputs)
        return np.asarray(sum(w * each for w, each in zip(weights, outputs, strict=True)))


def calibrate_outputs(
    objective: Objective, outputs: Tensor | np.ndarray, inverse_temperature: float = 1.0
) -> np.ndarray:
    """Return the estimates for what ``Predictor.predict_rows`` gave, at this temperature."""
    if isinstance(outputs, np.ndarray):
        return objective.apply_temperature(outputs, inverse_temperature)
    if objective.kind == "classes":
        return compute_softmax(outputs.numpy(force=True), inverse_temperature)
    return objective.apply_temperature(objective.compute_estimates(outputs), inverse_temperature)


def compute_softmax(logits: np.ndarray, inverse_temperature: float) -> np.ndarray:
    """Return ``softmax(inverse_temperature * logits)`` by row, for ``[n, classes]`` logits.

    The result is column-major, because NumPy reduces short rows slowly.
    """
    probabilities = np.empty(logits.shape[::-1], logits.dtype)
    for chunk in iterate_chunks(len(logits), 8 * logits.shape[1], cached=True):
        np.multiply(logits[chunk].T, inverse_temperature, out=probabilities[:, chunk])
    probabilities -= probabilities.max(0)
    np.exp(probabilities, out=probabilities)
    probabilities /= probabilities.sum(0)
    return probabilities.T
