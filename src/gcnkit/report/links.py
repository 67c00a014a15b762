"""The page of the ``links`` task."""

from dataclasses import replace

import numpy as np
import polars as pl

from gcnkit.formatting import format_count
from gcnkit.graph import GraphData
from gcnkit.parsing.cells import cast_to_text, find_indices
from gcnkit.report import summary
from gcnkit.report.charts import draw_learning_curves, draw_metric_by_size, draw_roc_curve
from gcnkit.report.graph_figures import color_nodes, draw_embeddings, draw_graph
from gcnkit.report.layout import extract_subgraph
from gcnkit.report.page import (
    MAX_TABLE_ROWS,
    Component,
    Headline,
    Report,
    Table,
    TextBlock,
    capitalize_first,
)
from gcnkit.report.points import PointSet, RelatedExamples, build_search_index, format_numbers
from gcnkit.training.evaluation import Evaluation, LinkScores, Metrics
from gcnkit.training.metric_formatting import format_metric, get_metric_title

_TITLE = "Recommending new links"
_MAX_HIGHLIGHTED_PAIRS = 100


def build_link_page(evaluation: Evaluation) -> Report:
    metrics, data = evaluation.metrics, evaluation.report_data
    headline, score_tables = _build_headline(metrics), summary.build_score_tables(metrics)
    if data is None or data.graph is None:
        return Report("links", _TITLE, summary.NO_DATA_SUBTITLE, headline, [*score_tables])

    graph, drawn = data.graph, data.rows.drawn
    points, caption = color_nodes(graph, None, drawn), ""
    highlighted = related = None
    best_pairs: Component = TextBlock("links", "Best pairs", "The graph is large: call predict.")
    if data.top_links is not None:
        links = _find_link_rows(data.top_links, graph, data.rows.indexed)
        points = _add_best_match(points, links)
        best_pairs = _build_pair_table(data.top_links, graph)
        ranked = links.sort("source", "rank")
        scores = format_numbers(ranked["score"].round(3), "{:.3f}".format)
        sources, targets = ranked["source"].to_numpy(), ranked["target"].to_numpy()
        related = RelatedExamples("Recommended links", sources, targets, scores)
        visible = links.filter(pl.col(name).is_in(drawn.tolist()) for name in ("source", "target"))
        top = _select_best_pairs(visible, min(len(drawn) // 4, _MAX_HIGHLIGHTED_PAIRS))
        highlighted = drawn.searchsorted(top.select("source", "target").to_numpy().T)
        if len(top):
            caption = f"Orange: the {format_count(len(top), 'pair')} here with the highest scores."
    components = [
        draw_graph(extract_subgraph(graph.adjacency, drawn), points, caption, highlighted),
        draw_embeddings(drawn, data.get_embeddings(drawn), points, ""),
        best_pairs,
        *_build_test_components(evaluation.link_scores, graph.ids),
        *score_tables,
        *draw_learning_curves(evaluation.members, "ROC AUC"),
    ]
    index = build_search_index(points, "node", data.rows, graph.undirected_adjacency, related)
    split = summary.describe_split("Links", metrics["links"])
    subtitle = f"{summary.describe_graph(graph)} {split}"
    return Report("links", _TITLE, subtitle, headline, components, index)


def _build_headline(metrics: Metrics) -> Headline:
    """Lead with the recall of the top-k list, which is what a user of the list gets."""
    key = next((key for key in metrics["test"] if key.startswith("recall_at_")), None)
    headline = summary.build_headline(metrics, format_count(metrics["links"]["test"], "link"), key)
    if key is None:
        return headline
    detail = (
        f"{headline.detail} This fraction of them is among the first "
        f"{key.removeprefix('recall_at_')} recommendations for their node."
    )
    remark = (
        f"{_compare_with_best_baseline(metrics, 'roc_auc')} It is how often a held-out link "
        "outscores a random non-link, which is much easier than reaching the top of a list."
    )
    verdict = _compare_with_best_baseline(metrics, key) if metrics.get("baselines") else ""
    return replace(headline, detail=detail, verdict=verdict, remarks=(*headline.remarks, remark))


def _compare_with_best_baseline(metrics: Metrics, key: str) -> str:
    """Return a sentence with the metric ``key`` of the model and of the best baseline."""
    title, value = get_metric_title(key), format_metric(key, metrics["test"][key])
    sentence = f"{capitalize_first(title)} is {value}"
    if interval := metrics["test_interval"].get(key):
        sentence += f" (95% interval {' to '.join(format_metric(key, x) for x in interval)})"
    if scores := {name: each[key] for name, each in metrics.get("baselines", {}).items()}:
        best = max(scores, key=scores.__getitem__)
        score = format_metric(key, scores[best])
        sentence += f", against {score} for the best baseline, {get_metric_title(best)}"
    return f"{sentence}."


def _find_link_rows(links: pl.DataFrame, graph: GraphData, sources: np.ndarray) -> pl.DataFrame:
    """Return the ``links`` from the node rows ``sources``, with rows in place of ids."""

    def get_node_ids(column: pl.Series, side: int) -> pl.Series:
        ids = column if column.dtype == pl.String else cast_to_text(column)
        return ids if graph.id_spaces is None else f"{graph.id_spaces[side]}:" + ids

    indices = find_indices(get_node_ids(links["source"], 0), graph.ids.gather(sources))
    links = links.filter(indices >= 0).with_columns(source=sources[indices[indices >= 0]])
    target_ids = get_node_ids(links["target"], 1)
    targets = np.flatnonzero(graph.ids.is_in(target_ids.unique().implode()))
    return links.with_columns(target=targets[find_indices(target_ids, graph.ids.gather(targets))])


def _select_best_pairs(links: pl.DataFrame, count: int, is_bipartite: bool = False) -> pl.DataFrame:
    """Return the ``count`` pairs with the highest scores, each in one direction only."""
    top = links.with_row_index().top_k(2 * count, by=["score", "index"], reverse=[False, True])
    top = top.sort("score", "index", descending=[True, False])
    if is_bipartite:
        return top.head(count)
    low, high = pl.min_horizontal("source", "target"), pl.max_horizontal("source", "target")
    return top.filter(pl.struct(low=low, high=high).is_first_distinct()).head(count)


def _build_pair_table(links: pl.DataFrame, graph: GraphData) -> Table:
    top = _select_best_pairs(links, MAX_TABLE_ROWS, graph.id_spaces is not None)
    columns = {"Node": list(map(str, top["source"])), "Other node": list(map(str, top["target"]))}
    columns["Score"] = [f"{score:.6f}" for score in top["score"]]
    caption = "Use the score to rank pairs. Links are rare, so it is not the probability of one."
    return Table("links", "Best pairs", caption, columns, 1)


def _add_best_match(points: PointSet, links: pl.DataFrame) -> PointSet:
    best = links.filter(rank=1).unique("source", keep="first").select("source", "target")

    def get_attributes(rows: np.ndarray) -> dict[str, pl.Series]:
        sources = pl.DataFrame({"source": rows}, {"source": pl.Int64})
        targets = sources.join(best, "source", "left", maintain_order="left")["target"]
        return points.get_attributes(rows) | {"best match": points.ids.gather(targets)}

    return replace(points, get_attributes=get_attributes)


def _build_test_components(scores: LinkScores | None, ids: pl.Series) -> list[Component]:
    """Return the ROC figures of the test links, and a table of those with the lowest scores."""
    if scores is None or not scores.is_link.any():
        return []
    pairs, link_logits = scores.pairs[:, scores.is_link], scores.logits[scores.is_link]
    non_link_logits = np.sort(scores.logits[~scores.is_link])
    ranks = sum(non_link_logits.searchsorted(link_logits, side) for side in ("left", "right"))
    aucs = np.asarray(ranks) / (2 * len(non_link_logits))
    degrees = scores.train_degrees[pairs].min(0)
    caption = "The test links, by the smaller of their two nodes' numbers of training links."
    title = "ROC AUC by degree"
    by_degree = draw_metric_by_size("ROC AUC", aucs, degrees, "Training links", title, caption)
    worst = np.argsort(link_logits, kind="stable")[:MAX_TABLE_ROWS]
    columns = {
        "Node": ids.gather(pairs[0, worst]).to_list(),
        "Other node": ids.gather(pairs[1, worst]).to_list(),
        "Non-links that score higher": [f"{1 - auc:.0%}" for auc in aucs[worst]],
    }
    caption = "The test links with the lowest scores. They may be unusual, or errors in the data."
    table = Table("mistakes", "Least expected links", caption, columns, 1)
    return [table, draw_roc_curve(scores.is_link, scores.logits, "test links"), by_degree]
