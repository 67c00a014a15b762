"""The learner that trains one network with the shared loop."""

from abc import ABC, abstractmethod
from typing import Any

from gcnkit.training.context import Progress, RunContext
from gcnkit.training.learner import FitResult, TrainingSplit
from gcnkit.training.loop import History, TrainingModule, train_network


class NetworkLearner[Dataset](ABC):
    """A task's subclass supplies the cost, the training module and the stored predictor.

    Attributes:
        recipe: A ``Schedule`` with a ``name``.
    """

    recipe: Any

    @property
    def name(self) -> str:
        return self.recipe.name

    @abstractmethod
    def estimate_cost(self, dataset: Dataset, split: TrainingSplit, context: RunContext) -> float:
        """Return the work of all the recipe's epochs."""

    @abstractmethod
    def build_module(
        self, dataset: Dataset, split: TrainingSplit, context: RunContext
    ) -> TrainingModule[Any]:
        """Return the untrained network with its batches, loss and validation."""

    @abstractmethod
    def build_result(
        self, module: Any, dataset: Dataset, split: TrainingSplit, context: RunContext
    ) -> FitResult:
        """Return the trained ``module`` as a predictor, with its validation outputs if cheap."""

    def fit_predictor(
        self, dataset: Dataset, split: TrainingSplit, context: RunContext
    ) -> FitResult:
        module = self.build_module(dataset, split, context)
        last_epoch = split.last_epoch or self.recipe.epochs

        def report_epoch(history: History) -> None:
            if context.progress is not None:
                epoch, loss = len(history.losses), history.losses[-1]
                context.progress(Progress(self.name, epoch, last_epoch, loss, epoch / last_epoch))

        history = train_network(module, self.recipe, context, report_epoch, last_epoch)
        result = self.build_result(module, dataset, split, context)
        completed_fraction = len(history.losses) / self.recipe.epochs
        return result._replace(history=history, completed_fraction=completed_fraction)
