"""What the labelled tasks share in which each example is predicted from its own data alone."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gcnkit.io.vectors import build_vector_table
from gcnkit.preprocessing.labels import LabelSet
from gcnkit.tasks.base import FitPlan, Task, TaskModel
from gcnkit.training.ensemble import Ensemble
from gcnkit.training.ensemble_fitting import EnsembleFit
from gcnkit.training.evaluation import (
    Evaluation,
    FoldEstimates,
    MemberRecord,
    SplitEstimates,
    evaluate_labels,
    pool_estimates,
)
from gcnkit.training.intervals import compute_margin_of_error
from gcnkit.training.objectives import average_objectives
from gcnkit.training.predictions import build_prediction_columns


class Holdout(NamedTuple):
    """All labels, which only the evaluation receives.

    Attributes:
        is_duplicate: For each of ``label_set.test``, whether a split column marks a duplicate of
            it as train or val. A drawn split has no such duplicates.
    """

    label_set: LabelSet
    is_duplicate: np.ndarray

    @classmethod
    def from_groups(cls, label_set: LabelSet, groups: np.ndarray) -> Holdout:
        fold = label_set.folds[0]
        seen = np.append(fold.train, fold.val) if label_set.split_column else fold.train[:0]
        return cls(label_set, np.isin(groups[label_set.test], groups[seen]))


class InductiveTask[Dataset](Task[Any, Dataset]):
    """A task whose state has a ``codec`` and a ``noun``, and whose dataset has a ``table``."""

    @abstractmethod
    def prepare_dataset(self, state: Any, data: Any) -> Dataset:
        """Transform new `data` with the fitted `state`."""

    def finalize_ensemble(self, ensemble: Ensemble) -> Ensemble:
        """Return `ensemble` as it is scored and saved."""
        return ensemble

    def select_tested_ensemble(self, plan: FitPlan[Dataset], fold: EnsembleFit) -> Ensemble:
        return fold.ensemble

    def list_member_records(self, fold: EnsembleFit) -> list[MemberRecord]:
        return fold.list_member_records()

    def build_model(self, plan: FitPlan[Dataset], folds: Sequence[EnsembleFit]) -> TaskModel:
        ensembles = tuple(self.finalize_ensemble(fold.final_ensemble) for fold in folds)
        return TaskModel(self.export_state(plan, folds), ensembles)

    def evaluate_ensemble(
        self, plan: FitPlan[Dataset], folds: Sequence[EnsembleFit], model: TaskModel
    ) -> Evaluation:
        label_set, is_duplicate = plan.holdout
        estimates, members = [], []
        for fold, split in zip(folds, label_set.folds, strict=False):
            tested = self.select_tested_ensemble(plan, fold)
            splits = {
                name: SplitEstimates(
                    rows,
                    self.finalize_ensemble(ensemble).predict_rows(plan.dataset, rows, self.context),
                )
                for name, rows, ensemble in (
                    ("val", split.val, fold.ensemble),
                    ("test", split.test, tested),
                )
                if len(rows)
            }
            assert tested.objective is not None
            estimates.append(FoldEstimates(tested.objective, len(split.train), splits))
            records = self.list_member_records(fold)
            members += [record._replace(weight=record.weight / len(folds)) for record in records]
        extra_metrics = {"split": label_set.split_method}
        if is_duplicate.any():
            rows, values = (array[~is_duplicate] for array in estimates[0].splits["test"])
            extra_metrics["test_without_duplicates"] = (
                estimates[0].objective.compute_metrics(values, label_set.y[rows])
                if len(rows)
                else {}
            )
        return evaluate_labels(
            self.name,
            label_set,
            estimates,
            members,
            noun=model.state.noun,
            is_refitted=plan.refit_examples is not None and label_set.split_column is None,
            is_cross_validated=len(label_set.folds) > 1,
            extra_metrics=extra_metrics,
        )

    @classmethod
    def describe_model(cls, model: TaskModel) -> Evaluation:
        state = model.state
        return Evaluation(task=cls.name, metrics={}, label=state.codec.column, noun=state.noun)

    def predict_labels(self, model: TaskModel, dataset: Any) -> pl.DataFrame:
        """Return the ids and the mean prediction of the folds' ensembles."""
        ensembles, table = model.ensembles, dataset.table
        objective = average_objectives([each.objective for each in ensembles if each.objective])
        total: Any = sum(each.predict_rows(dataset, None, self.context) for each in ensembles)
        columns = build_prediction_columns(
            objective, model.state.codec.classes, total / len(ensembles)
        )
        return self.build_table(dataset, pl.DataFrame([table.output_ids, *columns]))

    def compute_embeddings(
        self, model: TaskModel, dataset: Dataset, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the last hidden layer of the first network."""
        predictor = model.ensembles[0].members[0].predictor
        return predictor.predict_rows(dataset, rows, self.context, embed=True).numpy(force=True)

    def build_embedding_table(self, model: TaskModel, dataset: Any) -> pl.DataFrame:
        embeddings = self.compute_embeddings(model, dataset)
        return self.build_table(dataset, build_vector_table(dataset.table.output_ids, embeddings))

    def build_table(self, dataset: Dataset, table: pl.DataFrame) -> pl.DataFrame:
        """Return `table`, which has a row for each example, as the user receives it."""
        return table


def compute_test_margin(evaluation: Evaluation, baseline: Sequence[FoldEstimates]) -> float:
    """Return the 95% margin of error of the difference between a model and a baseline."""
    assert evaluation.label_set is not None
    contenders = []
    for folds in (evaluation.folds, baseline):
        pooled = pool_estimates(folds, "test")
        assert pooled is not None
        y = evaluation.label_set.y[pooled.rows]
        objective = average_objectives([fold.objective for fold in folds])
        contenders.append((objective, pooled.estimates))
    return compute_margin_of_error(contenders, y)
