"""The baseline that gives every example the same estimate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gcnkit.modelfile import stored_as
from gcnkit.training.context import RunContext
from gcnkit.training.learner import FitResult, TrainingSplit
from gcnkit.training.objectives import Objective


@stored_as("constant_predictor")
@dataclass(frozen=True, eq=False)
class ConstantPredictor:
    """Repeats the ``[1, outputs]`` ``estimate``. For ``rows=None``, ``len(dataset)`` times."""

    estimate: np.ndarray

    def predict_rows(self, dataset: Any, rows: Any, context: RunContext) -> np.ndarray:
        return self.estimate.repeat(len(dataset if rows is None else rows), axis=0)


class ConstantLearner:
    """Learns the frequency of each class, or the mean label."""

    name = "constant"

    def estimate_cost(self, dataset: Any, split: TrainingSplit, context: RunContext) -> float:
        return 0.0

    def fit_predictor(self, dataset: Any, split: TrainingSplit, context: RunContext) -> FitResult:
        assert split.objective is not None
        mean = split.objective.build_label_matrix(split.train.y).mean(0, keepdims=True)
        return FitResult(ConstantPredictor(split.objective.decode_label_matrix(mean)))


def get_constant_name(objective: Objective) -> str:
    """Return the constant baseline's key in the metrics."""
    return "mean" if objective.kind == "number" else "majority"
