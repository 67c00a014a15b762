"""The printed summary of a graph and of ``metrics.json``."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from gcnkit.cli.terminal import print_lines, print_notes, print_table
from gcnkit.formatting import format_count
lazy from gcnkit.graph import GraphData
lazy from gcnkit.report.summary import (
    describe_decision_rule,
    describe_test_caveats,
    get_baseline_metrics,
)
lazy from gcnkit.training.metric_formatting import format_metric, get_metric_title

_MAX_LISTED_LABELS = 12


def print_graph_summary(graph: GraphData) -> None:
    nodes, edges = format_count(graph.num_nodes, "node"), format_count(graph.num_edges, "edge")
    print_lines(f"Graph: {nodes}, {edges}, {'directed' if graph.directed else 'undirected'}")
    print_notes(graph.notes)


def print_label_metrics(metrics: dict[str, Any], noun: str) -> None:
    """Print the test score of a labelled task, its baselines, decision rule and recipes."""
    print_lines("")
    if not metrics["test"]:
        print_lines(f"There is no score, because no labelled {noun}s were held out for a test.")
    for key in metrics["test_interval"]:
        test_size = format_count(metrics["labelled"]["test"], noun)
        if "folds" in metrics:
            test_size += f", mean of {format_count(len(metrics['folds']), 'fold')}"
        print_lines(_format_test_score(metrics, key, test_size))
        keys = [key, "average_precision", "accuracy"] if key == "roc_auc" else [key]
        _print_comparison(metrics, [name for name in keys if name in metrics["test"]])
        _print_label_scores(metrics.get("per_label", {}))
    print_lines(*describe_test_caveats(metrics), *describe_decision_rule(metrics))

    weights: Counter[str] = Counter()
    for member in metrics["networks"]:
        weights[member["recipe"]] += member["share"]
    used = (+weights).most_common()
    if len(used) > 1:
        parts = (f"{recipe} {weight / weights.total():.0%}" for recipe, weight in used)
        print_lines(f"Recipes averaged: {', '.join(parts)}")
    else:
        print_lines(f"Recipe: {used[0][0]}")


def print_link_metrics(metrics: dict[str, Any]) -> None:
    """Print the recall of the recommendations, the ROC AUC and the baselines."""
    print_lines("")
    if not metrics["test"]:
        print_lines("There is no score, because no links were held out for a test.")
    for key, value in metrics["test"].items():
        if (count := key.removeprefix("recall_at_")) != key:
            print_lines(
                f"Test {get_metric_title(key)}: {format_metric(key, value)} of the held-out links "
                f"are among their node's first {count} recommendations"
            )
    if metrics["test"]:
        test_size = format_count(metrics["links"]["test"], "link")
        print_lines(_format_test_score(metrics, "roc_auc", test_size))
        _print_comparison(metrics, list(metrics["test"]))
    print_lines(*describe_test_caveats(metrics))


def _format_test_score(metrics: dict[str, Any], key: str, test_size: str) -> str:
    values = metrics["test"][key], *metrics["test_interval"][key]
    score, low, high = (format_metric(key, value) for value in values)
    return f"Test {get_metric_title(key)}: {score} (95% interval {low} to {high}, on {test_size})"


def _print_comparison(metrics: dict[str, Any], keys: Sequence[str]) -> None:
    baselines = {name.replace("_", " "): x for name, x in get_baseline_metrics(metrics).items()}
    if baselines or len(keys) > 1:
        _print_metric_table("", {"model": metrics["test"]} | baselines, keys)
    if metrics.get("verdict"):
        print_lines(metrics["verdict"])


def _print_label_scores(per_label: Mapping[str, Mapping[str, float]]) -> None:
    if not per_label:
        return
    keys = list(dict.fromkeys(key for scores in per_label.values() for key in scores))[:2]
    _print_metric_table("label", dict(list(per_label.items())[:_MAX_LISTED_LABELS]), keys)
    if (omitted_count := len(per_label) - _MAX_LISTED_LABELS) > 0:
        print_lines(f"  and {omitted_count:,} more, in metrics.json")


def _print_metric_table(
    heading: str, rows: Mapping[str, Mapping[str, float]], keys: Sequence[str]
) -> None:
    table = [[heading, *map(get_metric_title, keys)]]
    for name, scores in rows.items():
        table.append([name, *(format_metric(k, scores[k]) if k in scores else "-" for k in keys)])
    print_table(table, right_align=True)
