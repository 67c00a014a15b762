"""Estimates as the columns of a predictions table, and the decision rule behind them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from gcnkit.parsing.cells import SEPARATOR
from gcnkit.training.objectives import (
    ClassificationObjective,
    MultilabelObjective,
    Objective,
    RegressionObjective,
)


def build_prediction_columns(
    objective: Objective, classes: Sequence[str], estimates: np.ndarray
) -> list[pl.Series]:
    """Return the columns of ``predictions.csv`` for ``[n, outputs]`` estimates.

    Classes give ``prediction``, ``confidence`` and ``p_<class>``. A number gives ``prediction``,
    ``lower`` and ``upper``, and several give ``p_<column>``, ``lower_<column>`` and
    ``upper_<column>``.
    """
    estimates = np.asfortranarray(estimates)
    columns = build_decision_columns(objective, classes, estimates)
    if not isinstance(objective, RegressionObjective):
        names = [f"p_{name}" for name in classes]
        return columns + pl.from_numpy(estimates, names, orient="row").get_columns()
    if objective.coverage is None:
        return columns
    suffixes = [f"_{name}" for name in classes] or [""]
    return columns + [
        (column + (np.nan if half_width is None else sign * half_width))
        .fill_nan(None)
        .alias(bound + suffix)
        for column, suffix, half_width in zip(columns, suffixes, objective.half_widths, strict=True)
        for bound, sign in (("lower", -1), ("upper", 1))
    ]


def build_decision_columns(
    objective: Objective, classes: Sequence[str], estimates: np.ndarray
) -> list[pl.Series]:
    """Return ``prediction`` and its probability, ``confidence``; for numbers, only the values."""
    if isinstance(objective, RegressionObjective):
        titles = [f"p_{name}" for name in classes] or ["prediction"]
        return [pl.Series(title, values) for title, values in zip(titles, estimates.T, strict=True)]
    names = pl.Series("prediction", classes, dtype=pl.String)
    decisions = objective.compute_decisions(estimates)
    if isinstance(objective, MultilabelObjective):
        rows, indices = np.nonzero(decisions)
        by_row = names.gather(indices).to_frame().group_by(pl.Series(rows), maintain_order=True)
        joined = by_row.agg(pl.col("prediction").str.join(SEPARATOR))["prediction"]
        has_label = decisions.any(1)
        prediction = pl.concat([pl.Series("prediction", [""]), joined]).gather(
            has_label.cumsum() * has_label
        )
        confidence = np.where(decisions, estimates, 1 - estimates).prod(1)
    else:
        prediction = names.gather(decisions)
        confidence = estimates[np.arange(len(estimates)), decisions]
    return [prediction, pl.Series("confidence", confidence)]


def describe_objective(
    objective: Objective,
    classes: Sequence[str],
    test_estimates: np.ndarray | None = None,
    test_y: np.ndarray | None = None,
) -> dict[str, Any]:
    """Return the keys of ``metrics.json`` for the decision rule and for each label column."""
    result: dict[str, Any] = {}

    def key_by_column(values: Sequence[Any]) -> Any:
        return dict(zip(classes, values, strict=True)) if classes else values[0]

    match objective:
        case ClassificationObjective(threshold=float(threshold)):
            result = {"positive": classes[objective.positive], "threshold": threshold}
        case MultilabelObjective(column_thresholds=thresholds):
            result = {"threshold": key_by_column(thresholds) if thresholds else objective.threshold}
        case RegressionObjective():
            result = {"coverage": objective.coverage}
            if objective.clips_outliers:
                limits = zip(objective.lower_limits, objective.upper_limits, strict=True)
                result["label_range"] = key_by_column([list(pair) for pair in limits])
    if test_estimates is None or test_y is None:
        return result
    if isinstance(objective, RegressionObjective):
        residuals = np.abs(test_estimates - test_y.reshape(test_estimates.shape))
        slack = np.array(objective.half_widths, np.float64) - residuals
        if not np.isnan(slack).all():
            result["test_coverage"] = float((slack[~np.isnan(slack)] >= 0).mean())
    if classes and (by_column := objective.compute_column_metrics(test_estimates, test_y)):
        result["per_label"] = key_by_column(by_column)
    return result
