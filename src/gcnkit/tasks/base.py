"""The steps in which tasks differ, and the one pipeline that runs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl
import torch

from gcnkit.modelfile import stored_as
from gcnkit.preprocessing.examples import Examples
from gcnkit.training.context import RunContext
from gcnkit.training.ensemble import Ensemble
from gcnkit.training.ensemble_fitting import EnsembleFit, EnsemblePolicy, Trial, fit_ensemble
from gcnkit.training.evaluation import (
    Evaluation,
    FoldEstimates,
    SplitEstimates,
    TaskName,
    compute_split_metrics,
)
from gcnkit.training.learner import Learner, TrainingSplit
from gcnkit.training.metric_formatting import NO_TEST_LABELS_MESSAGE

type Tables = dict[str, pl.DataFrame]
type NotesCallback = Callable[[tuple[str, ...]], None]


@dataclass(frozen=True, eq=False, kw_only=True)
class FitPlan[Dataset]:
    """The input of a fit after it has been split and transformed.

    Attributes:
        dataset: What learners and predictors receive. It holds no test labels.
        splits: One for each fold.
        holdout: What only the evaluation receives, such as all labels or the test links.
        refit_examples: What the selected members are fitted on again, if anything.
        is_batched: Whether networks train in mini-batches.
        notes: What was inferred and decided, a sentence each.
    """

    dataset: Dataset
    splits: Sequence[TrainingSplit]
    holdout: Any = None
    refit_examples: Examples | None = None
    is_batched: bool = False
    notes: tuple[str, ...] = ()


@stored_as("task_model")
@dataclass(frozen=True, eq=False)
class TaskModel:
    """All that prediction needs: the task's fitted transforms and an ensemble for each fold."""

    state: Any
    ensembles: tuple[Ensemble, ...]


class TaskFit(NamedTuple):
    """The result of `fit_task`. Only ``model`` is saved."""

    plan: FitPlan[Any]
    folds: tuple[EnsembleFit, ...]
    model: TaskModel
    evaluation: Evaluation
    device: torch.device


class Baseline(NamedTuple):
    """The arguments of ``fit_ensemble`` for one baseline.

    Attributes:
        split, dataset: If not those of the fold and the fit.
    """

    learners: Sequence[Learner[Any]]
    policy: EnsemblePolicy = EnsemblePolicy(calibrates_members=False, calibrates_average=False)
    earlier_trials: Sequence[Trial] = ()
    split: TrainingSplit | None = None
    dataset: Any = None


@dataclass(frozen=True)
class Task[Options, Dataset](ABC):
    """One kind of problem, with the options and the context of the current call."""

    options: Options
    context: RunContext

    name: ClassVar[TaskName]
    data_name: ClassVar[str] = "graph"  # The first parameter of the estimator's ``fit``.
    supports_batches: ClassVar[bool] = False
    supports_ranks: ClassVar[bool] = False

    @abstractmethod
    def plan_fit(self, data: Any, **targets: Any) -> FitPlan[Dataset]:
        """Split ``data`` and fit its transforms. ``context.is_batched`` forces mini-batches."""

    @abstractmethod
    def list_learners(self, dataset: Dataset, split: TrainingSplit) -> Sequence[Learner[Any]]:
        """Return the ensemble's first candidates."""

    def build_policy(self, plan: FitPlan[Dataset], fold_index: int) -> EnsemblePolicy:
        return EnsemblePolicy()

    def export_state(self, plan: FitPlan[Dataset], folds: Sequence[EnsembleFit]) -> Any:
        """Return the stored record from which new data is transformed as the fit's was."""
        return None

    def build_model(self, plan: FitPlan[Dataset], folds: Sequence[EnsembleFit]) -> TaskModel:
        ensembles = tuple(fold.final_ensemble for fold in folds)
        return TaskModel(self.export_state(plan, folds), ensembles)

    @abstractmethod
    def evaluate_ensemble(
        self, plan: FitPlan[Dataset], folds: Sequence[EnsembleFit], model: TaskModel
    ) -> Evaluation:
        """Score each fold's ``ensemble`` on its held-out examples."""

    @classmethod
    def describe_model(cls, model: TaskModel) -> Evaluation:
        """Return the ``task``, ``label`` and ``noun`` of a loaded model's evaluation."""
        return Evaluation(task=cls.name, metrics={})

    def release_dataset(self, dataset: Dataset) -> Dataset:
        """Return ``dataset`` without the caches that a fitted estimator should not retain."""
        return dataset

    @abstractmethod
    def predict_tables(self, model: TaskModel, data: Any, **arguments: Any) -> Tables:
        """Return the tables of ``gcnkit predict`` for new ``data``, by file stem."""

    @abstractmethod
    def predict_fit_tables(self, fit: TaskFit, **arguments: Any) -> Tables:
        """Return the tables that a training command writes, by file stem."""

    @abstractmethod
    def add_report_data(self, fit: TaskFit, tables: Tables) -> Evaluation:
        """Return the evaluation with ``report_data``. ``tables`` may be empty."""

    def list_baselines(self, fit: TaskFit, fold: EnsembleFit) -> Mapping[str, Baseline]:
        """Return the baselines of one fold, by their key in the metrics."""
        return {}

    def format_verdict(self, fit: TaskFit, baselines: Mapping[str, list[FoldEstimates]]) -> str:
        """Compare the model's test score with a baseline's, in one sentence."""
        return ""

    def fit_baselines(self, fit: TaskFit, fold: EnsembleFit) -> dict[str, tuple[Ensemble, Any]]:
        """Return each baseline's ensemble for ``fold``, with the dataset that it predicts on."""
        fitted = {}
        for name, baseline in self.list_baselines(fit, fold).items():
            dataset = fit.plan.dataset if baseline.dataset is None else baseline.dataset
            result = fit_ensemble(
                baseline.learners,
                dataset,
                baseline.split or fold.split,
                baseline.policy,
                self.context,
                earlier_trials=baseline.earlier_trials,
            )
            if result.is_interrupted:
                raise KeyboardInterrupt
            fitted[name] = result.ensemble, dataset
        return fitted

    def compare_baselines(self, fit: TaskFit) -> dict[str, Any]:
        """Return ``baselines``, the test metrics of each, and ``verdict``, for a labelled task."""
        label_set = fit.evaluation.label_set
        if label_set is None:
            return {}
        estimates: dict[str, list[FoldEstimates]] = {}
        for fold, held_out in zip(fit.folds, fit.evaluation.folds, strict=True):
            if "test" not in held_out.splits:
                continue
            rows: np.ndarray = held_out.splits["test"].rows
            for name, (ensemble, dataset) in self.fit_baselines(fit, fold).items():
                assert ensemble.objective is not None
                test = SplitEstimates(rows, ensemble.predict_rows(dataset, rows, self.context))
                result = FoldEstimates(ensemble.objective, held_out.train_count, {"test": test})
                estimates.setdefault(name, []).append(result)
        if not estimates:
            return {"baselines": {}, "verdict": NO_TEST_LABELS_MESSAGE}
        metrics = {
            name: compute_split_metrics(label_set, folds)["test"]
            for name, folds in estimates.items()
        }
        return {"baselines": metrics, "verdict": self.format_verdict(fit, estimates)}


def fit_task(
    task: Task[Any, Any],
    data: Any,
    targets: Mapping[str, Any],
    announce: NotesCallback | None = None,
) -> TaskFit:
    """Split and transform ``data``, fit an ensemble for each fold, and evaluate it.

    After Ctrl-C the result holds what was trained so far, and its metrics have ``interrupted``.

    Args:
        targets: The keywords of ``task.plan_fit``, such as ``label`` and ``split``.
        announce: Called with the plan's notes before training.
    """
    plan = task.plan_fit(data, **targets)
    if announce is not None:
        announce(plan.notes)
    task = replace(task, context=replace(task.context, is_batched=plan.is_batched))
    folds, is_interrupted = _fit_folds(task, plan)
    model = task.build_model(plan, folds)
    evaluation = task.evaluate_ensemble(plan, folds, model)
    if is_interrupted:
        evaluation = replace(evaluation, metrics=evaluation.metrics | {"interrupted": True})
    plan = replace(plan, dataset=task.release_dataset(plan.dataset))
    return TaskFit(plan, folds, model, evaluation, task.context.backend.device)


def _fit_folds(task: Task[Any, Any], plan: FitPlan[Any]) -> tuple[tuple[EnsembleFit, ...], bool]:
    """Return the folds and whether Ctrl-C ended them. An incomplete fold is kept only if alone."""
    folds: list[EnsembleFit] = []
    fold_count, dataset = len(plan.splits), plan.dataset
    for index, split in enumerate(plan.splits):
        context = replace(
            task.context,
            member_id=f"{task.context.member_id}-{index}",
            progress=task.context.scale_progress(
                index / fold_count,
                (index + 1) / fold_count,
                f", fold {index + 1}" * (fold_count > 1),
            ),
        )
        try:
            learners, policy = task.list_learners(dataset, split), task.build_policy(plan, index)
            fold = fit_ensemble(
                learners, dataset, split, policy, context, refit_examples=plan.refit_examples
            )
        except KeyboardInterrupt:
            if not folds:
                raise
            return tuple(folds), True
        if fold.is_interrupted:
            return tuple(folds or [fold]), True
        folds.append(fold)
    return tuple(folds), False
