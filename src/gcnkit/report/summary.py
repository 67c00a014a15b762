"""The parts of a page that need only the metrics: headline, score tables and settings."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from gcnkit.formatting import format_count
from gcnkit.graph import GraphData
from gcnkit.report import palette
from gcnkit.report.page import (
    Component,
    Figure,
    Headline,
    Spec,
    Table,
    TextBlock,
    build_ticks,
    capitalize_first,
    escape_for_plotly,
)
from gcnkit.training.evaluation import Evaluation, Metrics
from gcnkit.training.metric_formatting import format_metric, get_metric_title

NO_DATA_SUBTITLE = (
    "A saved model keeps its scores, but not its input. Report on a new fit for the figures."
)
INTERRUPTED_REMARK = "Training was interrupted. This is the best model that it had reached."
_METRIC_DESCRIPTIONS = {
    "roc_auc": "ROC AUC is how often a positive outscores a negative; chance is 50%.",
    "micro_f1": "Micro-F1 balances missed labels against wrong ones, and is 100% with neither.",
    "rmse": "RMSE is the typical error in the label's own unit, with large errors counting more.",
}
_BASELINE_DESCRIPTIONS = {
    "features_only": "features only ignores the edges",
    "label_propagation": "label propagation ignores the features",
    "adamic_adar": "Adamic-Adar and common neighbors count the neighbors that a pair shares",
}


def describe_graph(graph: GraphData) -> str:
    kind = "A directed" if graph.directed else "An undirected"
    nodes, edges = format_count(graph.num_nodes, "node"), format_count(graph.num_edges, "edge")
    return f"{kind} graph of {nodes} and {edges}."


def describe_split(subject: str, counts: Mapping[str, int]) -> str:
    uses = {"train": "to train", "val": "to validate", "test": "to test"}
    parts = [f"{counts[split]:,} {use}" for split, use in uses.items() if counts[split]]
    return f"{subject}: {', '.join(parts)}."


def describe_decision_rule(metrics: Metrics) -> list[str]:
    """Return sentences on the positive class, the threshold and the prediction interval.

    >>> describe_decision_rule({"positive": "fraud", "threshold": 0.125})
    ["The positive class is 'fraud'. It is predicted from a probability of 0.125."]
    """
    sentences, threshold = [], metrics.get("threshold")
    if "positive" in metrics:
        sentences.append(f"The positive class is {metrics['positive']!r}.")
        if threshold is not None:
            sentences[0] += f" It is predicted from a probability of {threshold:.3g}."
    elif threshold is not None:
        values = list(threshold.values()) if isinstance(threshold, dict) else [threshold]
        low, high = f"{min(values):.3g}", f"{max(values):.3g}"
        bound = low if low == high else f"{low} to {high}, depending on the label"
        sentences.append(f"A label is predicted from a probability of {bound}.")
    if metrics.get("coverage") is not None:
        target, observed = 100 * metrics["coverage"], metrics.get("test_coverage")
        result = "" if observed is None else f" On the test set it covers {observed:.1%}."
        sentences.append(f"The interval from lower to upper is for {target:g}% coverage.{result}")
    return sentences


def describe_test_caveats(metrics: Metrics) -> list[str]:
    """Return sentences on test examples that could not be scored, or that repeat training ones."""
    sentences = []
    if count := metrics.get("unscored_links", {}).get("test"):
        links = format_count(count, "held-out link")
        sentences.append(f"Not scored: {links} with a source or target that has no earlier link.")
    if scores := metrics.get("test_without_duplicates"):
        key, value = next(iter(scores.items()))
        sentences.append(
            "Some test examples duplicate training examples. Without them, test "
            f"{get_metric_title(key)} is {format_metric(key, value)}."
        )
    return sentences


def get_baseline_metrics(metrics: Metrics) -> dict[str, dict[str, float]]:
    """Return the baselines to display. Without features, ``features_only`` is the constant one."""
    baselines = dict(metrics.get("baselines", {}))
    if baselines.get("features_only", {}) == baselines.get("majority", baselines.get("mean")):
        del baselines["features_only"]
    return baselines


def build_headline(metrics: Metrics, test_size: str, key: str | None = None) -> Headline:
    """Return the test metric ``key``, by default the primary one, beside the baselines.

    Args:
        test_size: What the score is based on, such as ``100 nodes``.
    """
    remarks = [INTERRUPTED_REMARK] if metrics.get("interrupted") else []
    remarks += describe_test_caveats(metrics)
    if not metrics["test"]:
        detail = (
            "Nothing was held out for a test, so the model's quality is not known. "
            "A score needs enough examples to set some aside."
        )
        if metrics["val"]:
            key, value = next(iter(metrics["val"].items()))
            remarks.append(
                f"Validation {get_metric_title(key)} is {format_metric(key, value)}. Those "
                "examples selected the model, so expect less on others."
            )
        remarks += describe_decision_rule(metrics)
        return Headline("Test score", "Not measured", detail, remarks=tuple(remarks))

    key = key or str(next(iter(metrics["test"])))
    value, interval = metrics["test"][key], metrics["test_interval"].get(key)
    detail = f"On {test_size} that the model did not train on."
    if interval:
        low, high = (format_metric(key, bound) for bound in interval)
        detail += f" The 95% interval is {low} to {high}."
    if key in _METRIC_DESCRIPTIONS:
        detail += f" {_METRIC_DESCRIPTIONS[key]}"
    if "folds" in metrics:
        folds = format_count(len(metrics["folds"]), "fold")
        remarks.append(f"It is the mean of {folds}, each tested in turn.")
    if label_count := sum(key in scores for scores in metrics.get("per_label", {}).values()):
        remarks.append(f"It is the mean over {format_count(label_count, 'label')}.")
    remarks += describe_decision_rule(metrics)
    sign = -1 if key == "rmse" else 1
    baselines = get_baseline_metrics(metrics)
    scores = {name: each[key] for name, each in baselines.items() if key in each}
    scores = dict(sorted(scores.items(), key=lambda item: -sign * item[1]))
    if not scores:
        remarks.append("The baselines were not scored, so there is nothing to compare it with.")
    elif sign * scores[best := next(iter(scores))] > sign * value:
        is_close = interval and interval[0] <= scores[best] <= interval[1]
        remarks.append(
            f"A baseline scored {'slightly ' if is_close else ''}better: {get_metric_title(best)}, "
            f"with {format_metric(key, scores[best])}"
            f"{', which is inside the interval' if is_close else ''}."
        )
    return Headline(
        f"Test {get_metric_title(key)}",
        format_metric(key, value),
        detail,
        metrics.get("verdict", ""),
        tuple(remarks),
        _draw_baseline_bars(key, value, interval, scores) if scores else None,
    )


def build_score_tables(metrics: Metrics) -> list[Table]:
    """Return the tables of all metrics, of each label's, and of the ensemble's members."""
    rows = {"This model, test": metrics["test"], "This model, validation": metrics["val"]}
    for name, scores in get_baseline_metrics(metrics).items():
        rows[f"{capitalize_first(get_metric_title(name))}, test"] = scores
    caption = "Validation guided the training, so the test scores are the ones to quote."
    caption = caption if metrics["test"] and metrics["val"] else ""
    return [
        *_build_metric_table("scores", "All scores", caption, rows),
        *_build_metric_table("labels", "Test scores by label", "", metrics.get("per_label", {})),
        *_build_member_table(metrics),
    ]


def build_run_components(evaluation: Evaluation, command: str | None) -> list[Component]:
    """Return the code that repeats the run, its notes and its settings."""
    caption = "The same seed, machine and thread count give the same result."
    if command is not None:
        caption = f"Run it in the same directory. {caption}"
    code = command or evaluation.fit_call
    components: list[Component] = [
        TextBlock("command", "To repeat it", caption, code=code, is_wide=True)
    ]
    if evaluation.notes:
        components.append(TextBlock("notes", "How the data was read", lines=evaluation.notes))
    unused = ["checkpoints"]
    if evaluation.metrics.get("task") != "number":
        unused += ["coverage"]
    if evaluation.label_set is not None and evaluation.label_set.split_column is not None:
        unused += ["val_size", "test_size"]
    settings = {
        name: text
        for name, value in evaluation.params.items()
        if name not in unused and (text := _format_param(value))
    }
    caption = f"gcnkit {version('gcnkit')}. The recipe chose whatever is not listed."
    columns = {"Option": list(settings), "Value": list(settings.values())}
    return [*components, Table("settings", "Settings", caption, columns)]


def _format_param(value: Any) -> str:
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


def _draw_baseline_bars(
    key: str, value: float, interval: list[float] | None, baselines: dict[str, float]
) -> Figure:
    """Draw the model's ``value`` of the metric ``key`` above the sorted ``baselines``."""
    titles = (escape_for_plotly(capitalize_first(get_metric_title(name))) for name in baselines)
    labels, values = ["<b>This model</b>", *titles], [value, *baselines.values()]
    y, (low, high) = list(range(len(labels))), interval or (value, value)
    bars: Spec = {"type": "bar", "orientation": "h", "x": values, "y": y, "width": 0.62}
    bars["marker"] = {"color": [palette.BLUE, *[palette.GRAY] * len(baselines)]}
    error_bar: Spec = {"type": "scatter", "x": [low, high], "y": [0, 0], "mode": "lines+markers"}
    error_bar["marker"] = {"symbol": "line-ns-open", "size": 9, "color": palette.TEXT}
    texts = {
        "type": "scatter",
        "mode": "text",
        "x": [high, *values[1:]],
        "y": y,
        "text": [f"  {format_metric(key, score)}" for score in values],
        "textposition": "middle right",
        "textfont": {"color": palette.TEXT, "size": 13},
        "cliponaxis": False,
    }
    y_axis = {"range": [len(labels) - 0.5, -0.5], "tickfont": {"size": 13}, "ticklabelstandoff": 6}
    layout = {
        "xaxis": {"visible": False, "range": [0, 1.02 * max(high, *values) or 1]},
        "yaxis": build_ticks(labels) | y_axis,
        "margin": {"r": 56, "t": 6, "b": 6},
        "showlegend": False,
        "hovermode": False,
    }
    caption = f"{'Shorter' if key == 'rmse' else 'Longer'} is better."
    caption += " The error bar is the 95% interval." if interval else ""
    if descriptions := [text for name, text in _BASELINE_DESCRIPTIONS.items() if name in baselines]:
        caption += f" {capitalize_first('; '.join(descriptions))}."
    data = [bars, error_bar, texts] if interval else [bars, texts]
    title = "Baselines on the same test set"
    return Figure("baselines", title, caption, data, layout, height=40 * len(labels) + 12)


def _build_metric_table(
    name: str, title: str, caption: str, rows: Mapping[str, Mapping[str, float]]
) -> list[Table]:
    if not (rows := {row: scores for row, scores in rows.items() if scores}):
        return []
    columns = {"": list(rows)}
    for key in dict.fromkeys(key for scores in rows.values() for key in scores):
        cells = [format_metric(key, x[key]) if key in x else "–" for x in rows.values()]
        columns[capitalize_first(get_metric_title(key))] = cells
    return [Table(name, title, caption, columns, len(columns) - 1, len(columns) > 4)]


def _build_member_table(metrics: Metrics) -> list[Table]:
    members = [member for member in metrics.get("networks", ()) if "share" in member]
    if len(members) < 2:
        return []
    members.sort(key=lambda member: -member["share"])
    total = sum(member["share"] for member in members)
    columns = {
        "Recipe": [member["recipe"] for member in members],
        "Epochs": [f"{m['epochs']:,}" if m["epochs"] else "–" for m in members],
        "Kept epoch": [f"{m['kept_epoch']:,}" if m["epochs"] else "–" for m in members],
        "Weight": [f"{m['share'] / total:.0%}" if m["share"] else "–" for m in members],
    }
    caption = "The model averages these members, with the weights that validated best."
    return [Table("networks", "Ensemble candidates", caption, columns, 3, is_wide=True)]
