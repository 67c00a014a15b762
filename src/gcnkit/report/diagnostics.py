"""Figures and tables of a labelled task's errors on held-out examples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from gcnkit.formatting import format_count
from gcnkit.report import palette
from gcnkit.report.charts import DIAGONAL, MEAN_ERROR, draw_calibration, draw_roc_curve
from gcnkit.report.page import (
    MAX_TABLE_ROWS,
    Component,
    Figure,
    Table,
    abbreviate_names,
    build_axis,
    build_ticks,
    build_tooltips,
    capitalize_first,
    escape_for_plotly,
    round_values,
)
from gcnkit.report.points import format_numbers
from gcnkit.sampling.report_rows import sample_rows
from gcnkit.training.evaluation import Evaluation, pool_estimates
from gcnkit.training.metric_formatting import format_quantity
from gcnkit.training.metrics import count_class_outcomes, has_both_classes

UNSEEN_CLASS = "(not in training)"
_MAX_CONFUSION_ROWS, _MAX_ANNOTATED_ROWS, _MAX_LISTED_CLASSES = 20, 10, 100
_MAX_RESIDUAL_BINS = 41


@dataclass(frozen=True, eq=False)
class HeldOutSet:
    """Held-out examples, one per row of each array.

    Attributes:
        kind: ``classes``, ``multilabel`` or ``number``.
        rows: Their rows among all examples.
        decisions: The predictions, encoded like ``y``.
        y: As in ``LabelSet.y``. The class index ``len(classes)`` did not occur in training.
        split: ``test`` or ``validation``.
        positive: The name of the positive one of two classes.
        target: Of several numeric labels, the name of the one that these arrays hold.
    """

    kind: str
    rows: np.ndarray
    ids: pl.Series
    estimates: np.ndarray
    decisions: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...]
    noun: str = "node"
    split: str = "test"
    positive: str | None = None
    target: str | None = None

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation, ids: pl.Series) -> Self | None:
        """Return the test examples, else the validation examples, else None."""
        label_set, folds = evaluation.label_set, evaluation.folds
        split = "test" if any("test" in fold.splits for fold in folds) else "val"
        if label_set is None or (pooled := pool_estimates(folds, split)) is None:
            return None
        rows, estimates = pooled
        parts = [(f.objective, f.splits[split].estimates) for f in folds if split in f.splits]
        decisions = np.concatenate([objective.compute_decisions(x) for objective, x in parts])
        codec, y, target = label_set.codec, label_set.y[rows], None
        if codec.kind == "number" and y.ndim == 2:
            column = int(np.isfinite(y).any(0).argmax())
            is_known, target = np.isfinite(y[:, column]), codec.classes[column]
            rows, estimates = rows[is_known], estimates[is_known]
            decisions, y = decisions[is_known, column], y[is_known, column]
        return cls(
            kind=codec.kind,
            rows=rows,
            ids=ids.gather(rows),
            estimates=estimates,
            decisions=decisions,
            y=y,
            classes=codec.classes,
            noun=evaluation.noun,
            split="test" if split == "test" else "validation",
            positive=evaluation.metrics.get("positive"),
            target=target,
        )

    @property
    def description(self) -> str:
        """Such as ``test nodes``."""
        return f"{self.split} {self.noun}s" + (f" with “{self.target}”" if self.target else "")

    @cached_property
    def class_counts(self) -> tuple[np.ndarray, ...]:
        return count_class_outcomes(self.y, self.decisions, len(self.classes))

    def compute_example_metric(self) -> tuple[str, np.ndarray]:
        """Return the name of a metric that is a mean over examples, and each example's value."""
        if self.kind == "number":
            return MEAN_ERROR, np.abs(self.decisions - self.y)
        if self.kind == "classes":
            return "Accuracy", self.decisions == self.y
        actual, predicted = self.y == 1, self.decisions & (self.y >= 0)
        total = actual.sum(1) + predicted.sum(1)
        return "Mean F1", np.where(total, 2 * (actual & predicted).sum(1) / total.clip(1), 1.0)


def format_targets(kind: str, classes: tuple[str, ...], y: np.ndarray) -> pl.Series:
    """Return rows of ``LabelSet.y``, or decisions encoded like them, as text."""
    if kind == "number":
        first_column = y if y.ndim == 1 else y[:, 0]
        return format_numbers(first_column, lambda value: format_quantity(value, 6))
    if kind == "classes":
        return pl.Series([*classes, UNSEEN_CLASS, None], dtype=pl.String).gather(y)
    texts = [" | ".join(classes[i] for i in np.flatnonzero(row)) or "(none)" for row in y == 1]
    return pl.Series(texts, dtype=pl.String)


def build_diagnostics(held_out: HeldOutSet) -> list[Component]:
    """Return the figures and tables that suit the kind of label."""
    estimates, y = held_out.estimates, held_out.y
    if held_out.kind == "number":
        return [_draw_predicted_against_actual(held_out), _draw_residuals(held_out)]
    if held_out.kind == "multilabel":
        subject = f"each label of the {held_out.description}"
        calibration = draw_calibration(estimates[y >= 0], y[y >= 0] == 1, subject)
        return [_build_class_table(held_out), calibration]
    subject = f"the likeliest class of the {held_out.description}"
    components: list[Component] = [_draw_confusion_matrix(held_out), _build_class_table(held_out)]
    components.append(draw_calibration(estimates.max(1), estimates.argmax(1) == y, subject))
    if len(held_out.classes) == 2:
        index = held_out.classes.index(held_out.positive or held_out.classes[1])
        if has_both_classes(y == index):
            positives = f"{held_out.noun}s of the class “{held_out.classes[index]}”"
            components.append(draw_roc_curve(y == index, estimates[:, index], positives))
    return components


def build_mistake_table(held_out: HeldOutSet, previews: dict[str, pl.Series]) -> list[Table]:
    """List the worst predictions. ``previews`` are extra columns, with a row per held-out row."""
    kind, y = held_out.kind, held_out.y
    estimates, decisions = held_out.estimates, held_out.decisions
    title, heading = "Most confident mistakes", "Confidence"
    if kind == "number":
        title, heading, severity = "Largest errors", "Error", np.abs(decisions - y)
    elif kind == "classes":
        severity = estimates[np.arange(len(y)), decisions] * (decisions != y)
    else:
        is_wrong = (decisions != (y == 1)) & (y >= 0)
        severity = (np.where(decisions, estimates, 1 - estimates) * is_wrong).max(1)
    worst = np.argsort(-severity, kind="stable")[: min(MAX_TABLE_ROWS, np.count_nonzero(severity))]
    if not len(worst):
        return []
    columns = {
        held_out.noun.capitalize(): held_out.ids.gather(worst).to_list(),
        **{capitalize_first(name): x.gather(worst).to_list() for name, x in previews.items()},
        "Label": format_targets(kind, held_out.classes, y[worst]).to_list(),
        "Predicted": format_targets(kind, held_out.classes, decisions[worst]).to_list(),
        heading: [format_quantity(x) if kind == "number" else f"{x:.1%}" for x in severity[worst]],
    }
    caption = f"Among the {held_out.description}. Check these first: the label itself may be wrong."
    if kind == "multilabel":
        caption += " The confidence is that of the most confidently wrong label."
    return [Table("mistakes", title, caption, columns, 1, is_wide=bool(previews))]


def _draw_confusion_matrix(held_out: HeldOutSet) -> Figure:
    """Only correct predictions are on the diagonal, also where small classes share a row."""
    names = [*held_out.classes, UNSEEN_CLASS]
    _, actual, predicted = held_out.class_counts
    shown = np.flatnonzero(actual + predicted)
    caption = (
        f"Each row shows the predictions for the {held_out.description} of one class. Correct "
        "predictions are on the diagonal, and a stronger color is a larger fraction of the row."
    )
    extra_rows, extra_columns = [], []
    if len(shown) > _MAX_CONFUSION_ROWS:
        shown = np.sort(np.argsort(-actual, kind="stable")[: _MAX_CONFUSION_ROWS - 1])
        extra_rows, extra_columns = ["(all others)"], ["(other, right)", "(other, wrong)"]
        caption += (
            f" The {len(shown)} largest classes have their own row. A prediction of any other "
            "class is counted in one of the last two columns."
        )
    row_names, column_names = ([names[i] for i in shown] + x for x in (extra_rows, extra_columns))
    index = np.full(len(names), len(shown))
    index[shown] = np.arange(len(shown))
    columns = index[held_out.decisions]
    columns += (columns == len(shown)) & (held_out.decisions != held_out.y)
    counts = np.zeros((len(row_names), len(column_names)), int)
    np.add.at(counts, (index[held_out.y], columns), 1)
    fractions = counts / counts.sum(1, keepdims=True).clip(1)
    tooltips = [
        [
            f"label: {label}<br>predicted: {prediction}<br>"
            f"{format_count(int(counts[i, j]), held_out.noun)}, {fractions[i, j]:.0%} of the row"
            for j, prediction in enumerate(abbreviate_names(column_names, 48))
        ]
        for i, label in enumerate(abbreviate_names(row_names, 48))
    ]
    trace = {"type": "heatmap", "z": fractions.round(3).tolist(), "zmin": 0, "zmax": 1}
    trace |= {"colorscale": palette.FRACTION_SCALE, "showscale": False, "xgap": 1, "ygap": 1}
    trace |= build_tooltips(tooltips)
    # At a positive angle, Plotly drops the last label because it leaves the figure.
    angle = 0 if len(row_names) * (min(max(map(len, row_names)), 14) + 1) <= 32 else -45
    tick_style: dict[str, object] = {"ticks": ""}
    if is_annotated := len(row_names) <= _MAX_ANNOTATED_ROWS:
        trace["text"] = [[f"{n:,}" if n else "" for n in row] for row in counts.tolist()]
        trace |= {"texttemplate": "%{text}", "textfont": {"size": 11 if len(counts) > 5 else 14}}
    else:
        angle, tick_style["tickfont"] = -90, {"size": 9}
    x_ticks, y_ticks = (build_ticks(abbreviate_names(x, 14)) for x in (column_names, row_names))
    layout = {
        "xaxis": build_axis("Predicted", tickangle=angle, **tick_style, **x_ticks),
        "yaxis": build_axis(
            "Label", autorange="reversed", ticklabelstandoff=4, **tick_style, **y_ticks
        ),
    }
    height = 360 if is_annotated else 440
    return Figure("confusion", "Confusion matrix", caption, [trace], layout, height)


def _build_class_table(held_out: HeldOutSet) -> Table:
    """List precision, recall and F1 of the largest classes, the lowest F1 first."""
    hits, actual, predicted = held_out.class_counts
    names, present = [*held_out.classes, UNSEEN_CLASS], np.flatnonzero(actual + predicted)
    shown = present[np.argsort(-actual[present], kind="stable")[:_MAX_LISTED_CLASSES]]
    shown = shown[np.argsort(hits[shown] / (actual + predicted)[shown], kind="stable")]

    def format_ratios(numerators: np.ndarray, denominators: np.ndarray) -> list[str]:
        return [f"{numerators[i] / denominators[i]:.1%}" if denominators[i] else "–" for i in shown]

    columns = {
        "Class": [names[index] for index in shown],
        f"{held_out.noun.capitalize()}s": [f"{actual[index]:,}" for index in shown],
        "Precision": format_ratios(hits, predicted),
        "Recall": format_ratios(hits, actual),
        "F1": format_ratios(2 * hits, actual + predicted),
    }
    caption = (
        "Lowest F1 first. Precision is how often a prediction of the class is correct, and recall "
        f"is how many of its {held_out.description} are found. F1 is their harmonic mean."
    )
    if len(shown) < len(present):
        caption += f" These are the {len(shown)} largest of {len(present):,} classes."
    return Table("classes", "Metrics by class", caption, columns, 4)


def _draw_predicted_against_actual(held_out: HeldOutSet) -> Figure:
    rows = sample_rows(len(held_out.y))
    actual, predicted = held_out.y[rows], held_out.decisions[rows]
    tooltips = [
        f"<b>{escape_for_plotly(example_id)}</b><br>label: {format_quantity(label, 6)}<br>"
        f"predicted: {format_quantity(value, 6)}"
        for example_id, label, value in zip(held_out.ids[rows], actual, predicted, strict=True)
    ]
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": round_values(actual),
        "y": round_values(predicted),
        "marker": {"color": palette.BLUE, "size": 5, "opacity": 0.55},
        **build_tooltips(tooltips),
    }
    limits = [float(actual.min()), float(actual.max())]
    caption = f"The {held_out.description}. An exact prediction lies on the dashed line."
    if len(rows) < len(held_out.y):
        caption += f" This is a random sample of {len(rows):,}."
    layout = {"xaxis": build_axis("Label"), "yaxis": build_axis("Predicted"), "showlegend": False}
    data = [trace, DIAGONAL | {"x": limits, "y": limits}]
    return Figure("predicted", "Predicted against actual", caption, data, layout)


def _draw_residuals(held_out: HeldOutSet) -> Figure:
    residuals = held_out.decisions - held_out.y
    limit = float(np.quantile(np.abs(residuals), 0.99)) or 1.0
    bin_count = 2 * min(int(np.sqrt(len(residuals))), _MAX_RESIDUAL_BINS // 2) + 1
    counts, bounds = np.histogram(residuals.clip(-limit, limit), bin_count, (-limit, limit))
    trace = {
        "type": "bar",
        "x": round_values((bounds[1:] + bounds[:-1]) / 2),
        "y": (counts / len(residuals)).tolist(),
        "marker": {"color": palette.BLUE},
        **build_tooltips([format_count(count, held_out.noun) for count in counts.tolist()]),
    }
    layout = {
        "xaxis": build_axis("Predicted minus label", zeroline=True, zerolinecolor=palette.TEXT),
        "yaxis": build_axis(f"Fraction of {held_out.split} {held_out.noun}s", tickformat="~%"),
        "bargap": 0.08,
    }
    caption = (
        f"The errors on the {held_out.description}. A histogram that is not centered on 0 shows a "
        "bias. The outer bars include everything beyond them."
    )
    return Figure("residuals", "Residuals", caption, [trace], layout)
