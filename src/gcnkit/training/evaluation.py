"""The result of a fit as plain data: all that ``metrics.json`` and the report need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from gcnkit.graph import GraphData
from gcnkit.preprocessing.labels import LabelSet
from gcnkit.sampling.report_rows import ReportRows
from gcnkit.storage.chunking import allocate_zeros
from gcnkit.training.intervals import compute_confidence_interval
from gcnkit.training.loop import History
from gcnkit.training.metrics import average_metrics
from gcnkit.training.objectives import Objective, average_objectives
from gcnkit.training.predictions import build_prediction_columns, describe_objective

type TaskName = Literal["nodes", "links", "embeddings", "graphs", "text"]
type Metrics = dict[str, Any]


class MemberRecord(NamedTuple):
    """One trained candidate for the ensemble, as listed under ``networks`` in the metrics.

    Attributes:
        recipe: The name of its recipe or learner.
        history: Its losses by epoch. None for a learner without epochs.
        weight: Its weight in the ensemble, 0 if it was not selected.
        val_loss: Its validation loss. None without validation examples.
    """

    recipe: str
    history: History | None
    weight: float = 1.0
    val_loss: float | None = None


class SplitEstimates(NamedTuple):
    """``estimates[i]`` is for the example ``rows[i]``, by a model that did not train on it."""

    rows: np.ndarray
    estimates: np.ndarray


class FoldEstimates(NamedTuple):
    """The held-out estimates of one ensemble. A fit without cross-validation has one fold.

    Attributes:
        objective: The objective with this ensemble's fitted decision rule.
        train_count: The number of training examples.
        splits: The estimates for ``"val"`` and ``"test"``. An empty split is left out.
    """

    objective: Objective
    train_count: int
    splits: Mapping[str, SplitEstimates]


class LinkScores(NamedTuple):
    """The test pairs of a link model.

    Attributes:
        pairs: ``[2, P]`` node rows, links and non-links.
        is_link: ``[P]`` booleans.
        logits: ``[P]`` scores from the training links alone.
        train_degrees: ``[N]`` training links of each node.
    """

    pairs: np.ndarray
    is_link: np.ndarray
    logits: np.ndarray
    train_degrees: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class ReportData:
    """What only the report needs. An example is a node, a graph or a document.

    Attributes:
        ids: The ids of all ``N`` examples.
        rows: The result of ``select_report_rows``.
        embeddings: ``[N, D]``, or ``[len(rows.drawn), D]``, without an id column. The
            ``embeddings`` task gives all ``N`` rows.
        predictions: Labelled tasks: the ``predictions`` table of the fit, for all ``N`` examples
            or for ``rows.indexed``.
        graph: The input graph; for ``graphs``, the union of all graphs. None for ``text``.
        top_links: ``links``: ``source, target, score, rank``. None if too large to compute.
        graph_index: ``graphs``: the example that each node of ``graph`` belongs to.
        is_valid: ``graphs``: ``[N]``, False where the SMILES could not be parsed.
        texts: The ``N`` documents, or the ``N`` SMILES strings of molecules.
        epoch_embeddings: ``gcnkit demo``: the ``[N, D]`` hidden layer before training and after
            each epoch.
    """

    ids: pl.Series
    rows: ReportRows
    embeddings: np.ndarray | pl.DataFrame
    predictions: pl.DataFrame | None = None
    graph: GraphData | None = None
    top_links: pl.DataFrame | None = None
    graph_index: np.ndarray | None = None
    is_valid: np.ndarray | None = None
    texts: pl.Series | None = None
    epoch_embeddings: Sequence[np.ndarray] = ()

    def get_embeddings(self, rows: np.ndarray) -> np.ndarray:
        """Return the ``[len(rows), D]`` embeddings of ``rows``, which must have one."""
        if len(self.embeddings) < len(self.ids):
            rows = self.rows.drawn.searchsorted(rows)
        selected = self.embeddings[rows]
        return selected if isinstance(selected, np.ndarray) else selected.to_numpy()


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """The result of a fit. For a loaded model it has no members, folds, link scores or data.

    Attributes:
        task: Selects the report template.
        metrics: The content of ``metrics.json``.
        label: The name of the label column, in a labelled task.
        noun: What an example is: ``node``, ``graph``, ``molecule`` or ``document``.
        members: Every candidate that was trained, in training order.
        label_set: The labels and the split, in a labelled task.
        folds: The held-out estimates, in a labelled task.
        is_refitted: Whether the saved model was trained again, on the held-out labels too.
        link_scores: The test pairs, in the ``links`` task.
        report_data: Set by ``Task.add_report_data``.
        params: The estimator's constructor keywords.
        notes: What was inferred while reading and fitting, a sentence each.
        fit_call: The Python call that repeats the fit.
    """

    task: TaskName
    metrics: Metrics
    label: str = ""
    noun: str = "node"
    members: tuple[MemberRecord, ...] = ()
    label_set: LabelSet | None = None
    folds: tuple[FoldEstimates, ...] = ()
    is_refitted: bool = False
    link_scores: LinkScores | None = None
    report_data: ReportData | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    fit_call: str = ""


def evaluate_labels(
    task: TaskName,
    label_set: LabelSet,
    folds: Sequence[FoldEstimates],
    members: Sequence[MemberRecord],
    *,
    noun: str = "node",
    is_refitted: bool = False,
    is_cross_validated: bool = False,
    extra_metrics: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Build the ``Evaluation`` of a labelled task from its held-out estimates.

    Args:
        is_cross_validated: Whether to list each fold's metrics. An interrupted cross-validation
            may have only one fold.
        extra_metrics: Task-specific keys, such as ``training``, ``split`` or ``interrupted``.
    """
    counts = {"train": round(np.mean([fold.train_count for fold in folds]))}
    counts["val"] = round(np.mean([_count_rows(fold, "val") for fold in folds]))
    counts["test"] = sum(_count_rows(fold, "test") for fold in folds)
    metrics = compute_split_metrics(label_set, folds)
    objective = average_objectives([fold.objective for fold in folds])
    metrics |= {"task": objective.kind, "labelled": counts}
    test = pool_estimates(folds, "test")
    estimates, y = (None, None) if test is None else (test.estimates, label_set.y[test.rows])
    metrics |= describe_objective(objective, label_set.codec.classes, estimates, y)
    metrics["networks"] = [
        {
            "recipe": member.recipe,
            "epochs": member.history and len(member.history.losses),
            "kept_epoch": member.history and member.history.best_epoch,
            "val_loss": member.val_loss,
            "share": member.weight,
        }
        for member in members
    ]
    if is_cross_validated:
        metrics["folds"] = [_compute_fold_metrics(label_set, fold) for fold in folds]
    return Evaluation(
        task=task,
        metrics=metrics | dict(extra_metrics or {}),
        label=label_set.codec.column,
        noun=noun,
        members=tuple(members),
        label_set=label_set,
        folds=tuple(folds),
        is_refitted=is_refitted,
    )


def compute_split_metrics(label_set: LabelSet, folds: Sequence[FoldEstimates]) -> Metrics:
    """Return ``val``, ``test`` and ``test_interval`` for a model or a baseline.

    Each metric is the mean over the folds. The 95% interval of the primary metric is computed on
    the pooled test estimates, and shifted to that mean.
    """
    by_fold = [_compute_fold_metrics(label_set, fold) for fold in folds]
    metrics = {name: average_metrics([each[name] for each in by_fold]) for name in ("val", "test")}
    if (pooled := pool_estimates(folds, "test")) is None:
        return metrics | {"test_interval": {}}
    objective = average_objectives([fold.objective for fold in folds])
    y = label_set.y[pooled.rows]
    name, pooled_score = objective.compute_primary_metric(pooled.estimates, y)
    # If no single fold has both classes, only the pooled estimates have a ROC AUC.
    shift = metrics["test"].setdefault(name, pooled_score) - pooled_score
    bounds = np.add(compute_confidence_interval(objective, pooled.estimates, y), shift)
    bounds = bounds.clip(0, None if name == "rmse" else 1)
    return metrics | {"test_interval": {name: bounds.tolist()}}


def pool_estimates(folds: Sequence[FoldEstimates], split: str) -> SplitEstimates | None:
    """Concatenate the folds' estimates for ``split``, in fold order. None if there are none."""
    parts = [fold.splits[split] for fold in folds if split in fold.splits]
    if len(parts) < 2:
        return parts[0] if parts else None
    return SplitEstimates(*map(np.concatenate, zip(*parts, strict=True)))


def insert_held_out_predictions(
    predictions: pl.DataFrame, evaluation: Evaluation, rows: np.ndarray | None = None
) -> pl.DataFrame:
    """Turn the final model's ``predictions`` into the table that a fit writes.

    The ``val`` and ``test`` rows get the prediction of the model that did not train on them, so
    the table reproduces the metrics. ``split`` is appended. After cross-validation it is ``test``
    for each tested row, and ``fold``, from 1, and the ``held_out_`` columns follow it.

    Args:
        rows: The sorted examples that ``predictions`` holds, if not all.
    """
    label_set, is_cross_validated = evaluation.label_set, "folds" in evaluation.metrics
    assert label_set is not None
    split_names = label_set.split_names if rows is None else label_set.split_names.gather(rows)
    parts, indices = [], []
    for number, fold in enumerate(evaluation.folds, 1):
        for split, (held_rows, estimates) in fold.splits.items():
            if is_cross_validated and split == "val":
                continue
            if rows is not None:
                is_present = np.isin(held_rows, rows)
                held_rows = np.searchsorted(rows, held_rows[is_present])
                estimates = estimates[is_present]
            columns = build_prediction_columns(fold.objective, label_set.codec.classes, estimates)
            parts.append(pl.DataFrame(columns).with_columns(fold=pl.lit(number, pl.Int64)))
            indices.append(held_rows)
    table = predictions.with_columns(split=split_names)
    if not parts:
        return table
    held_out, index = pl.concat(parts), np.concatenate(indices)
    source_rows = pl.repeat(None, len(table), dtype=pl.Int64, eager=True)
    source_rows = source_rows.scatter(index, np.arange(len(index)))
    is_final = source_rows.is_null()
    # The probabilities are most of the table, so their copy is memory-mapped if it is large.
    names = [
        name
        for name in held_out.columns
        if table.schema.get(name) == pl.Float32 and not table[name].has_nulls()
    ]
    for name, values in zip(names, allocate_zeros((len(names), len(table))), strict=True):
        values[:] = table[name].to_numpy()
        values[index] = held_out[name].to_numpy()
        table = table.with_columns(pl.Series(name, values, nan_to_null=held_out[name].has_nulls()))
    for column in held_out.drop("fold", *names):
        final = table[column.name]
        table = table.with_columns(final.zip_with(is_final, column[source_rows].cast(final.dtype)))
    if not is_cross_validated:
        return table
    table = table.with_columns(split=split_names.clone().scatter(index, "test"))
    held_out = held_out.select("fold", pl.exclude("fold").name.prefix("held_out_"))
    return table.hstack(held_out.select(pl.all().gather(source_rows)))


def _count_rows(fold: FoldEstimates, split: str) -> int:
    return len(fold.splits[split].rows) if split in fold.splits else 0


def _compute_fold_metrics(label_set: LabelSet, fold: FoldEstimates) -> Metrics:
    return {"val": {}, "test": {}} | {
        split: fold.objective.compute_metrics(estimates, label_set.y[rows])
        for split, (rows, estimates) in fold.splits.items()
    }
