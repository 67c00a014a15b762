"""Scatter figures of a graph and of embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
lazy import plotly.graph_objects as go

from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.graph import GraphData
from gcnkit.parsing.cells import cast_to_text
from gcnkit.parsing.names import find_column
from gcnkit.report import palette
from gcnkit.report.layout import (
    Subgraph,
    compute_embedding_layout,
    compute_graph_layout,
    compute_principal_axes,
    extract_subgraph,
)
from gcnkit.report.page import Figure, Spec, round_values
from gcnkit.report.points import PointSet, format_numbers, select_legend_classes
from gcnkit.sampling.report_rows import select_report_rows

FIGURE_HEIGHT = 540
SCATTER_LAYOUT: Spec = {
    "xaxis": {"visible": False, "fixedrange": False},
    "yaxis": {"visible": False, "fixedrange": False, "scaleanchor": "x"},
    "margin": {"l": 0, "r": 0, "t": 0, "b": 0},
    "legend": {"y": 0, "yanchor": "top", "itemsizing": "constant", "traceorder": "normal"},
}
_MAX_FRAME_COUNT = 40


def plot_graph(graph: GraphData, color: Any = None) -> go.Figure:
    """Draw a graph as a Plotly figure. A large graph is sampled, and the title says so.

    Args:
        color: A column of the node table, a value for each node, or the result of ``predict``.
            Text and up to 16 distinct integers are classes. Other numbers get a color scale.

    >>> import gcnkit
    >>> figure = plot_graph(gcnkit.datasets.karate(), color="label")
    >>> [trace.name for trace in figure.data if trace.showlegend]
    ['0', '1', '2', '3']
    """
    if not isinstance(graph, GraphData) or not graph.num_nodes:
        raise InputError("`graph` must be a gcnkit.Graph with nodes, as from gcnkit.read_graph.")
    rows = select_report_rows(graph.num_nodes, graph.adjacency).drawn
    subgraph = extract_subgraph(graph.adjacency, rows)
    points = color_nodes(graph, None if color is None else _resolve_color(graph, color), rows)
    figure = draw_graph(subgraph, points, "").to_plotly()
    if note := _describe_sample(subgraph, graph.num_nodes):
        title = {"text": note.replace(". ", ".<br>"), "font": {"size": 12}, "x": 0.01}
        figure.update_layout(title=title, margin={"t": 48})
    return figure


def draw_graph(
    subgraph: Subgraph, points: PointSet, caption: str, highlighted: np.ndarray | None = None
) -> Figure:
    """Draw ``subgraph``, and on top the ``[2, P]`` ``highlighted`` pairs of its nodes."""
    positions = compute_graph_layout(subgraph.edges, len(subgraph.rows))
    data = [draw_edges(positions, subgraph.edges), *points.build_traces(subgraph.rows, positions)]
    if highlighted is not None and highlighted.size:
        style = {"line": {"color": palette.ORANGE, "width": 2}, "showlegend": True}
        data.append(draw_edges(positions, highlighted) | style | {"name": "best pairs"})
    opening = "No edges join these nodes."
    if subgraph.edge_count:
        opening = "Linked nodes are drawn close together."
    sentences = filter(None, [opening, caption, _describe_sample(subgraph, len(points.ids))])
    return Figure("graph", "Graph", " ".join(sentences), data, SCATTER_LAYOUT, FIGURE_HEIGHT)


def draw_edges(positions: np.ndarray, edges: np.ndarray) -> Spec:
    """Return one line trace for all ``[2, E]`` ``edges``. More edges are drawn fainter."""
    segments = np.array(round_values(positions)).T[:, edges.T].tolist()
    x, y = ([value for pair in axis for value in (*pair, None)] for axis in segments)
    opacity = float(np.clip(14 / np.sqrt(edges.shape[1] + 1), 0.22, 0.45))
    line = {"color": f"rgba(112,123,139,{opacity:.2f})", "width": 0.6 if opacity < 0.45 else 1}
    trace = {"type": "scatter", "mode": "lines", "hoverinfo": "skip", "showlegend": False}
    return trace | {"x": x, "y": y, "line": line}


def draw_embeddings(
    rows: np.ndarray, embeddings: np.ndarray, points: PointSet, caption: str, noun: str = "node"
) -> Figure:
    """Draw the ``[len(rows), D]`` ``embeddings`` of ``rows`` in two dimensions."""
    caption = (
        f"Each {noun}'s embedding of {format_count(embeddings.shape[1], 'dimension')}, laid out so "
        f"that similar {noun}s stay close. The distance between clusters means little. {caption}"
    )
    if len(rows) < len(points.ids):
        caption += f" This is a sample of {len(rows):,} {noun}s."
    data = points.build_traces(rows, compute_embedding_layout(embeddings))
    layout = SCATTER_LAYOUT | {"yaxis": SCATTER_LAYOUT["xaxis"]}
    return Figure("embedding", "Embedding", caption, data, layout, FIGURE_HEIGHT)


def draw_epoch_animation(
    subgraph: Subgraph, points: PointSet, epoch_embeddings: Sequence[np.ndarray]
) -> Figure:
    """Animate the ``[N, D]`` hidden layer of each epoch, on the last epoch's principal axes."""
    # Without normalization, the much longer vectors of hubs would set the scale.
    layers = [x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12) for x in epoch_embeddings]
    layers = [layer - layer.mean(0) for layer in layers]
    axes = compute_principal_axes(layers[-1])
    frames: list[Spec] = []
    # Early epochs change most, so they get more frames.
    for epoch in np.unique((np.linspace(0, 1, _MAX_FRAME_COUNT) ** 2 * (len(layers) - 1)).round()):
        positions = layers[int(epoch)][subgraph.rows] @ axes
        positions = (positions - positions.min(0)) / np.ptp(positions, axis=0).clip(1e-12)
        edges = draw_edges(positions, subgraph.edges)
        data = [edges, *points.build_traces(subgraph.rows, positions)]
        frames.append({"name": f"{epoch:.0f}", "data": data})
    immediate = {"mode": "immediate", "transition": {"duration": 0}}
    seek, play = (immediate | {"frame": {"duration": ms, "redraw": False}} for ms in (0, 140))
    steps = [{"label": f["name"], "method": "animate", "args": [[f["name"]], seek]} for f in frames]
    slider = {
        "steps": steps,
        "active": len(steps) - 1,
        "currentvalue": {"prefix": "Epoch "},
        "pad": {"l": 90, "r": 12, "b": 12},
        "ticklen": 0,
        "minorticklen": 0,
    }
    button = {"label": "▶ Play", "method": "animate", "args": [None, play]}
    menu = {"type": "buttons", "buttons": [button], "showactive": False, "pad": {"t": 20}}
    axis = {"visible": False, "range": [-0.06, 1.06]}
    layout = {
        "xaxis": axis,
        "yaxis": axis,
        "margin": {"l": 0, "r": 0, "t": 0, "b": 84},
        "sliders": [slider],
        "updatemenus": [menu | {"x": 0, "xanchor": "left", "y": 0, "yanchor": "top"}],
    }
    caption = (
        "Press Play. Each point is a node's normalized hidden layer, projected on two fixed axes. "
        "Color is the true label. The network trained only on the labels of the outlined nodes."
    )
    title = "The embedding, epoch by epoch"
    return Figure("epochs", title, caption, frames[-1]["data"], layout, 500, True, frames)


def count_neighbors(graph: GraphData, rows: np.ndarray) -> np.ndarray:
    """Return the number of other nodes that each of ``rows`` has an edge to or from."""
    adjacency = graph.undirected_adjacency
    has_self_loop = adjacency[rows, rows] != 0 if len(rows) else 0
    return adjacency.indptr[rows + 1] - adjacency.indptr[rows] - has_self_loop


def color_nodes(graph: GraphData, column: pl.Series | None, drawn: np.ndarray) -> PointSet:
    """Color the nodes by ``column``. Its values at the ``drawn`` rows decide the legend."""

    def get_attributes(rows: np.ndarray) -> dict[str, pl.Series]:
        attributes = {"neighbors": format_numbers(count_neighbors(graph, rows))}
        return attributes if column is None else attributes | {name: get_texts(rows)}

    if column is None:
        return PointSet(graph.ids, get_attributes)
    name, values = column.name or "value", column.gather(drawn).drop_nulls()

    def get_texts(rows: np.ndarray) -> pl.Series:
        return cast_to_text(column.gather(rows))

    if not values.dtype.is_numeric():
        classes = select_legend_classes(get_texts(drawn))
    elif values.n_unique() <= palette.MAX_CLASS_COUNT and (values == values.round()).all():
        classes = tuple(cast_to_text(values.unique().sort()).drop_nulls())
    else:
        return PointSet(graph.ids, get_attributes, column.alias(name).gather)
    return PointSet(graph.ids, get_attributes, get_texts, classes=classes)


def _describe_sample(subgraph: Subgraph, node_count: int) -> str:
    sentences, drawn_count = [], subgraph.edges.shape[1]
    if len(subgraph.rows) < node_count:
        sentences.append(
            f"This is a sample: {len(subgraph.rows):,} of the {node_count:,} nodes, from the "
            "neighborhoods of random nodes."
        )
    if drawn_count < subgraph.edge_count:
        sentences.append(f"Only {drawn_count:,} of their {subgraph.edge_count:,} edges are drawn.")
    return " ".join(sentences)


def _resolve_color(graph: GraphData, color: Any) -> pl.Series:
    """Return the ``color`` argument of ``plot_graph`` as one value per node."""
    if isinstance(color, str):
        name = find_column(graph.nodes.columns, color, option="color", table="the node table")
        return graph.nodes[name]
    if isinstance(color, pl.DataFrame) and {"id", "prediction"} <= set(color.columns):
        nodes = pl.DataFrame({"id": cast_to_text(graph.output_ids)})
        if graph.node_type_names is not None and "type" in color.columns:
            nodes = nodes.with_columns(type=graph.node_type_names.cast(color["type"].dtype))
        predictions = color.with_columns(id=cast_to_text(color["id"])).unique(nodes.columns)
        return nodes.join(predictions, nodes.columns, "left", maintain_order="left")["prediction"]
    if np.ndim(color) != 1 or len(color) != graph.num_nodes:
        raise InputError(
            f"`color` has shape {np.shape(color)}, and the graph has "
            f"{format_count(graph.num_nodes, 'node')}. Give a column, or a value for each node."
        )
    return color if isinstance(color, pl.Series) else pl.Series(color, strict=False)
