"""Charts that several tasks share: calibration, ROC, metrics by size and learning curves."""

from collections.abc import Sequence

import numpy as np

from gcnkit.report import palette
from gcnkit.report.page import (
    Figure,
    Spec,
    build_axis,
    build_ticks,
    build_tooltips,
    escape_for_plotly,
    round_values,
)
from gcnkit.training.evaluation import MemberRecord
from gcnkit.training.metric_formatting import format_quantity
from gcnkit.training.metrics import assign_calibration_bins

MEAN_ERROR = "Mean error"
DIAGONAL: Spec = {
    "type": "scatter",
    "mode": "lines",
    "x": [0, 1],
    "y": [0, 1],
    "line": {"color": palette.GRAY, "dash": "dash", "width": 1.5},
    "hoverinfo": "skip",
}
_PERCENT_AXIS: Spec = {"tickformat": "~%", "range": [-0.02, 1.03]}
_MAX_ROC_STEPS, _MAX_BAR_COUNT = 200, 6
_MAX_CURVE_COUNT, _MAX_CURVE_POINTS = 12, 250


def draw_calibration(probabilities: np.ndarray, outcomes: np.ndarray, subject: str) -> Figure:
    """Draw the frequency of the boolean ``outcomes`` in equal-width bins of ``probabilities``."""
    bins = assign_calibration_bins(probabilities)
    counts = np.bincount(bins)
    is_used = counts > 0
    counts = counts[is_used]
    predicted = np.bincount(bins, probabilities)[is_used] / counts
    observed = np.bincount(bins, outcomes)[is_used] / counts
    tooltips = [
        f"{count:,} with a probability near {x:.0%}<br>{y:.0%} of them are true"
        for count, x, y in zip(counts, predicted, observed, strict=True)
    ]
    trace = {
        "type": "scatter",
        "mode": "lines+markers",
        "x": round_values(predicted),
        "y": round_values(observed),
        "marker": {"size": round_values(5 + 13 * np.sqrt(counts / counts.max())), "opacity": 1},
        "line": {"color": palette.BLUE, "width": 1},
        "cliponaxis": False,
        **build_tooltips(tooltips),
    }
    layout = _build_percent_layout("Predicted probability", "Observed frequency")
    caption = (
        f"Markers are bins of {subject}; larger ones hold more. On the dashed line, a probability "
        "of 80% is right 80% of the time. Below it the model is overconfident."
    )
    return Figure("calibration", "Calibration", caption, [DIAGONAL, trace], layout)


def draw_roc_curve(is_positive: np.ndarray, scores: np.ndarray, positives: str) -> Figure:
    """Draw the ROC curve of ``scores``. ``positives`` names the positive examples."""
    by_class = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    # Quantiles of both classes as thresholds preserve the steep and the flat segments.
    thresholds = np.unique(np.concatenate([x[:: len(x) // _MAX_ROC_STEPS + 1] for x in by_class]))
    true_rate, false_rate = (
        np.append(1 - x.searchsorted(thresholds) / len(x), 0) for x in by_class
    )
    trace = {
        "type": "scatter",
        "mode": "lines",
        "x": round_values(false_rate),
        "y": round_values(true_rate),
        "line": {"color": palette.BLUE, "width": 2},
        "hovertemplate": "%{y:.1%} true positives, %{x:.1%} false positives<extra></extra>",
    }
    layout = _build_percent_layout("False positive rate", "True positive rate")
    caption = (
        f"As the threshold drops: how many of the {positives} are found, and how many of the rest "
        "are mistaken for them. Nearer the top left is better; the dashed line is chance."
    )
    return Figure("roc", "ROC curve", caption, [DIAGONAL, trace], layout)


def draw_metric_by_size(
    metric: str, values: np.ndarray, sizes: np.ndarray, unit: str, title: str, caption: str
) -> Figure:
    """Draw the mean of ``values`` in quantile bins of ``sizes``. Size 0 has its own bin."""
    bounds = np.unique(sizes)
    if len(bounds) > _MAX_BAR_COUNT:
        bounds = np.quantile(sizes, np.arange(1, _MAX_BAR_COUNT) / _MAX_BAR_COUNT, method="lower")
    _, bins = np.unique(np.searchsorted(np.append(0, bounds), sizes), return_inverse=True)
    counts = np.bincount(bins)
    means = np.bincount(bins, values) / counts
    ranges = [(sizes[bins == i].min(), sizes[bins == i].max()) for i in range(len(counts))]
    labels = [f"{low}" if low == high else f"{low}–{high}" for low, high in ranges]
    if ranges[-1][1] > max(ranges[-1][0], 99):
        labels[-1] = f"{ranges[-1][0]}+"
    is_fraction = metric != MEAN_ERROR
    trace = {
        "type": "bar",
        "y": means.tolist(),
        "marker": {"color": palette.BLUE},
        "width": 0.6,
        "text": [f"{mean:.0%}" if is_fraction else format_quantity(mean, 3) for mean in means],
        "textposition": "outside",
        "textfont": {"color": palette.TEXT},
        "cliponaxis": False,
    }
    ticks = [f"{label}<br>({count:,})" for label, count in zip(labels, counts, strict=True)]
    scale = {"tickformat": "~%", "range": [0, 1.05]} if is_fraction else {"rangemode": "tozero"}
    layout = {
        "xaxis": build_axis(unit, tickangle=0, tickfont={"size": 11}, **build_ticks(ticks)),
        "yaxis": build_axis(metric, **scale),
        "hovermode": False,
    }
    caption += " The size of each group is in parentheses; small groups vary by chance."
    return Figure("by_size", title, caption, [trace], layout)


def draw_learning_curves(members: Sequence[MemberRecord], metric: str = "") -> list[Figure]:
    """Draw the members' training loss, and their validation ``metric`` or loss."""
    ranked = sorted(members, key=lambda member: -member.weight)
    runs = [(m.recipe, m.history) for m in ranked if m.weight and m.history and m.history.losses]
    if not (runs := runs[:_MAX_CURVE_COUNT]):
        return []
    recipes = list(dict.fromkeys(recipe for recipe, _ in runs))
    loss_traces, validation_traces, in_legend = [], [], set()
    for recipe, history in runs:
        color = palette.CLASS_COLORS[recipes.index(recipe) % len(palette.CLASS_COLORS)]
        style = {
            "type": "scatter",
            "name": escape_for_plotly(recipe),
            "legendgroup": recipe,
            "showlegend": recipe not in in_legend,
            "line": {"color": color, "width": 1.5},
        }
        in_legend.add(recipe)
        loss_traces.append(style | _build_curve(dict(enumerate(history.losses, 1))))
        values = {epoch: v.score if metric else v.loss for epoch, v in history.validations.items()}
        if values:
            validation_traces.append(style | _build_curve(values))
        if (best := history.best_epoch) in values:
            marker = {"size": 9, "line": {"width": 1, "color": palette.SURFACE}}
            point = _build_curve({best: values[best]}) | {"marker": marker, "showlegend": False}
            validation_traces.append(style | point)
    layout = {"xaxis": build_axis("Epoch", rangemode="tozero"), "showlegend": len(recipes) > 1}
    caption = "The loss on the training examples. It should fall, then level off."
    caption += " Each line is one network." if len(runs) > 1 else ""
    loss_layout = layout | {"yaxis": build_axis("Loss")}
    figures = [Figure("loss", "Training loss", caption, loss_traces, loss_layout, 280)]
    if any(len(history.validations) > 1 for _, history in runs):
        title = f"Validation {metric or 'loss'}"
        caption = (
            f"On the validation examples; {'higher' if metric else 'lower'} is better. "
            "A marker shows the epoch whose weights were kept."
        )
        layout["yaxis"] = build_axis(title, tickformat="~%" if metric else "")
        figures.append(Figure("validation", title, caption, validation_traces, layout, 280))
    return figures


def _build_percent_layout(x_title: str, y_title: str) -> Spec:
    x_axis, y_axis = (build_axis(title, **_PERCENT_AXIS) for title in (x_title, y_title))
    return {"xaxis": x_axis, "yaxis": y_axis, "showlegend": False}


def _build_curve(values: dict[int, float]) -> Spec:
    """Return the trace attributes for ``values`` by epoch, subsampled if they are many."""
    indices = np.unique(np.linspace(0, len(values) - 1, _MAX_CURVE_POINTS).round().astype(int))
    return {
        "x": np.array(list(values))[indices].tolist(),
        "y": round_values(np.array(list(values.values()))[indices]),
        "mode": "lines" if len(indices) > 1 else "markers",
        "hovertemplate": "%{fullData.name}, epoch %{x}: %{y}<extra></extra>",
    }
