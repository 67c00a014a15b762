"""The page of the ``embeddings`` task."""

import warnings

import numpy as np
import polars as pl
lazy from scipy.cluster.vq import kmeans2, vq

from gcnkit.graph import GraphData
from gcnkit.report import palette, summary
from gcnkit.report.charts import draw_learning_curves
from gcnkit.report.graph_figures import color_nodes, count_neighbors, draw_embeddings, draw_graph
from gcnkit.report.layout import extract_subgraph
from gcnkit.report.page import (
    MAX_TABLE_ROWS,
    Component,
    Figure,
    Headline,
    Report,
    Table,
    build_axis,
    round_values,
)
from gcnkit.report.points import build_search_index
from gcnkit.training.evaluation import Evaluation, ReportData
from gcnkit.training.metrics import compute_roc_auc

_TITLE = "An embedding for each node"
_PAIR_COUNT, _BIN_COUNT, _KMEANS_ITERATIONS, _NEAREST_COUNT = 5000, 40, 20, 3


def build_embedding_page(evaluation: Evaluation) -> Report:
    metrics, data = evaluation.metrics, evaluation.report_data
    value = f"{evaluation.params['dim']:,} dimensions"
    detail = f"Trained by {metrics['method']}, without labels, so there is no held-out score."
    remarks = (summary.INTERRUPTED_REMARK,) if metrics.get("interrupted") else ()
    if data is None or data.graph is None:
        headline = Headline("Each node has", value, detail, remarks=remarks)
        return Report("embeddings", _TITLE, summary.NO_DATA_SUBTITLE, headline, [])

    graph, (drawn, indexed) = data.graph, data.rows
    embeddings, drawn_embeddings = data.get_embeddings(indexed), data.get_embeddings(drawn)
    clusters = np.zeros(graph.num_nodes, np.int8)
    clusters[indexed] = 1 + vq(embeddings, _fit_centroids(drawn_embeddings))[0]
    points = color_nodes(graph, pl.Series("cluster", clusters), drawn)
    caption = "Colors are k-means clusters of the embeddings."
    components: list[Component] = [
        draw_graph(extract_subgraph(graph.adjacency, drawn), points, caption),
        draw_embeddings(drawn, drawn_embeddings, points, "Colors are as in the graph."),
        _build_similarity_table(graph, indexed, embeddings),
        *draw_learning_curves(evaluation.members),
    ]
    verdict, figure = _compare_similarities(graph, data)
    remark = "The model trained on these edges, so this is not a held-out score."
    headline = Headline("Each node has", value, detail, verdict, (*remarks, remark), figure)
    index = build_search_index(points, "node", data.rows, graph.undirected_adjacency)
    return Report("embeddings", _TITLE, summary.describe_graph(graph), headline, components, index)


def _fit_centroids(embeddings: np.ndarray) -> np.ndarray:
    """Return the centroids of the non-empty k-means clusters."""
    cluster_count = int(np.clip(np.sqrt(len(embeddings) / 2), 1, len(palette.CLASS_COLORS)))
    initial = np.random.default_rng(0).permutation(embeddings)[:cluster_count]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        centroids, clusters = kmeans2(embeddings, initial, _KMEANS_ITERATIONS, minit="matrix")
    return centroids[np.unique(clusters)]


def _compare_similarities(graph: GraphData, data: ReportData) -> tuple[str, Figure]:
    """Return a verdict and histograms of the cosine similarity of linked and of random pairs."""
    rng, adjacency = np.random.default_rng(0), graph.adjacency
    entries = rng.integers(adjacency.nnz, size=_PAIR_COUNT)
    sources = adjacency.indptr.searchsorted(entries, "right") - 1
    samples = {
        "linked pairs": np.stack([sources, adjacency.indices[entries]]),
        "random pairs": rng.integers(graph.num_nodes, size=(2, _PAIR_COUNT)),
    }
    traces, similarities = [], []
    for (name, pairs), color in zip(samples.items(), (palette.BLUE, palette.GRAY), strict=True):
        first, second = map(data.get_embeddings, pairs[:, pairs[0] != pairs[1]])
        similarities.append((first * second).sum(1).clip(-1, 1))
        counts, bounds = np.histogram(similarities[-1], _BIN_COUNT, (-1, 1))
        trace = {"type": "bar", "name": name, "marker": {"color": color}, "opacity": 0.8}
        centers = round_values((bounds[1:] + bounds[:-1]) / 2)
        traces.append(trace | {"x": centers, "y": counts.tolist()})
    layout = {
        "barmode": "overlay",
        "bargap": 0.08,
        "hovermode": False,
        "xaxis": build_axis("Cosine similarity"),
        "yaxis": {"visible": False},
    }
    caption = "The less the histograms overlap, the better the embeddings reflect the edges."
    figure = Figure("similarity", "Similarity of two nodes", caption, traces, layout, 190)
    if not (linked_count := len(similarities[0])):
        return "", figure
    scores = np.concatenate(similarities)
    auc = compute_roc_auc(np.arange(len(scores)) < linked_count, scores)
    return f"Two linked nodes are more similar than two random ones {auc:.1%} of the time.", figure


def _build_similarity_table(graph: GraphData, rows: np.ndarray, embeddings: np.ndarray) -> Table:
    """List the nodes of highest degree among ``rows``, each with its most similar nodes."""
    hubs = np.argsort(-count_neighbors(graph, rows), kind="stable")[:MAX_TABLE_ROWS]
    similarities = embeddings[hubs] @ embeddings.T
    similarities[np.arange(len(hubs)), hubs] = -np.inf
    ranking = np.argsort(-similarities, axis=1, kind="stable")
    nearest = ranking[:, : min(_NEAREST_COUNT, len(rows) - 1)]
    columns = {"Node": graph.ids.gather(rows[hubs]).to_list()}
    for heading, indices in zip(("Most similar", "Second", "Third"), nearest.T, strict=False):
        columns[heading] = graph.ids.gather(rows[indices]).to_list()
    caption = "The nodes with the most neighbors, and the nodes with the most similar embeddings."
    if len(rows) < graph.num_nodes:
        caption += f" Only a sample of {len(rows):,} nodes was compared."
    return Table("similar", "Similar nodes", caption, columns)
