"""The interfaces of an ensemble member or baseline, before and after it is fitted."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from gcnkit.preprocessing.examples import Examples
from gcnkit.training.context import RunContext
from gcnkit.training.loop import History
from gcnkit.training.objectives import Objective


@dataclass(frozen=True, eq=False)
class TrainingSplit:
    """All the labels that a learner receives. Test labels are never among them.

    Attributes:
        train, validation: The examples. A task without labels passes its own type, or None.
        objective: The loss and metrics, in a labelled task.
        last_epoch: In a refit, the epoch that validation selected for this learner.
    """

    train: Any = None
    validation: Any = None
    objective: Objective | None = None
    last_epoch: int | None = None

    @property
    def has_validation_labels(self) -> bool:
        return isinstance(self.validation, Examples) and len(self.validation) > 0


class Predictor[Dataset](Protocol):
    """A fitted learner. An ensemble member is a frozen dataclass registered with ``stored_as``."""

    def predict_rows(self, dataset: Dataset, rows: Any, context: RunContext) -> Tensor | np.ndarray:
        """Return a row for each of ``rows``, or for every example if it is None.

        A ``Tensor`` holds a network's raw outputs, which the ensemble converts chunk by chunk. An
        array holds uncalibrated estimates: probabilities, values, link scores or vectors.
        """


class FitResult(NamedTuple):
    """What fitting one learner gives.

    Attributes:
        history: The losses by epoch. None for a learner without epochs.
        validation_outputs: As ``predict_rows`` on the validation rows, if already computed.
        completed_fraction: The fraction of the estimated cost that was spent.
    """

    predictor: Predictor[Any]
    history: History | None = None
    validation_outputs: Tensor | np.ndarray | None = None
    completed_fraction: float = 1.0


class Learner[Dataset](Protocol):
    """An unfitted ensemble member or baseline."""

    @property
    def name(self) -> str:
        """The name shown in the progress bar and the metrics."""

    def estimate_cost(self, dataset: Dataset, split: TrainingSplit, context: RunContext) -> float:
        """Return the work of ``fit_predictor`` in the units of the cost model, from sizes alone."""

    def fit_predictor(
        self, dataset: Dataset, split: TrainingSplit, context: RunContext
    ) -> FitResult:
        """Fit on ``split.train``, with ``context.seed`` as the only source of randomness."""
