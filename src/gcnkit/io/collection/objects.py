"""Collections from lists of NetworkX graphs and of PyTorch Geometric ``Data`` objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.graph import EdgeRows, GraphData, Table
from gcnkit.io.collection.assembly import assemble_collection
from gcnkit.io.reading import objects
from gcnkit.io.reading.edge_columns import find_weight_column, read_weights
from gcnkit.io.reading.frames import collect_columns, convert_to_series
from gcnkit.io.reading.matrices import check_graph_size, convert_to_features
from gcnkit.io.reading.parsed_graph import ENDPOINT_COLUMNS, EdgeRecord, NodeRecord, convert_records
from gcnkit.io.reading.saved_options import get_direction, resolve_direction, resolve_saved_options
from gcnkit.io.reading.selection import drop_ignored_columns
from gcnkit.io.reading.source_table import make_serial_ids
from gcnkit.options.reading import ReadOptions, ReadRecord


def convert_networkx_graphs(
    graphs: Sequence[Any], ids: pl.Series, options: ReadOptions
) -> GraphData:
    """Convert node and edge attributes to their columns, and ``graph.graph`` to graph columns."""
    notes: list[str] = []
    directed = resolve_direction(options, any(graph.is_directed() for graph in graphs), notes)
    nodes: list[NodeRecord] = []
    edges: list[EdgeRecord] = []
    for graph in graphs:
        indices = {node: index for index, node in enumerate(graph, len(nodes))}
        nodes += zip(indices.values(), graph.nodes.values(), strict=True)
        records = (graph.to_directed(as_view=True) if directed else graph).edges(data=True)
        edges += ((indices[a], indices[b], data, directed) for a, b, data in records)
    parsed = convert_records(nodes, edges, "the list of graphs", notes)
    tables = {"edges": parsed.edges, "nodes": parsed.nodes}
    options = resolve_saved_options(options, tables, notes)
    required = {"edges": ENDPOINT_COLUMNS, "nodes": ["id"]}
    edge_table, node_table = drop_ignored_columns(tables, required, options, notes).values()
    node_columns = node_table.frame.drop("id", "id_2", strict=False)
    weight = find_weight_column(edge_table, ENDPOINT_COLUMNS, options)
    sources, targets = (edge_table.frame[n].cast(pl.Int64).to_numpy() for n in ENDPOINT_COLUMNS)
    weights = None if weight is None else read_weights(edge_table, weight, 1, options)
    edge_columns = edge_table.frame.drop(*ENDPOINT_COLUMNS, *filter(None, [weight]))
    attributes = collect_columns([graph.graph for graph in graphs])
    graph_columns = [convert_to_series(name, values) for name, values in attributes.items()]
    collection = assemble_collection(
        Table(ids, pl.DataFrame(graph_columns)),
        np.repeat(np.arange(len(graphs)), [len(graph) for graph in graphs]),
        Table(parsed.ids, node_columns, parsed.features.matrix if parsed.features else None),
        EdgeRows(
            sources, targets, Table(ids.clear(), edge_columns, None, edge_table.origin), weights
        ),
        directed,
        notes,
    )
    return collection.replace(read_record=ReadRecord.from_options(options))


def convert_pyg_graphs(graphs: Sequence[Any], ids: pl.Series, options: ReadOptions) -> GraphData:
    """Convert ``x`` and ``edge_attr`` to features, and ``y`` to the column ``label``."""
    edge_indices, node_counts = [], []
    for graph_id, data in zip(ids, graphs, strict=True):
        if hasattr(data, "edge_types"):
            raise InputError(f"Graph {graph_id} has several node types. Call to_homogeneous().")
        edge_index = objects.get_array_attribute(data, "edge_index")
        if edge_index is None or not edge_index.size:
            edge_index = np.zeros((2, 0), np.int64)
        objects.check_edge_index_shape(edge_index, f"edge_index of graph {graph_id}")
        x = getattr(data, "x", None)
        node_count = int(edge_index.max(initial=-1)) + 1
        # Without these, count_nodes would take the graph-level y for one label per node.
        if x is not None or "num_nodes" in data or "pos" in data:
            node_count = objects.count_nodes(data, x, edge_index)
        objects.check_edge_index_range(edge_index, node_count, f"edge_index of graph {graph_id}")
        edge_indices.append(edge_index.astype(np.int64))
        node_counts.append(node_count)
    edge_counts = [edge_index.shape[1] for edge_index in edge_indices]
    check_graph_size(sum(node_counts), sum(edge_counts), "the graphs")  # Before the ids are built.
    offsets = np.repeat(np.cumsum(node_counts) - node_counts, edge_counts)
    sources, targets = np.hstack(edge_indices) + offsets
    weights = _stack_attribute(graphs, ids, "edge_weight", edge_counts)
    if weights is not None and not (weights >= 0).all():
        row = np.searchsorted(np.cumsum(edge_counts), (weights >= 0).argmin(), "right")
        graph_id = ids[int(row)]
        raise InputError(f"An edge_weight of graph {graph_id} is negative or NaN. Correct it.")
    weights = None if weights is None else weights[:, 0].astype(np.float64)
    node_features = _stack_attribute(graphs, ids, "x", node_counts)
    edge_features = _stack_attribute(graphs, ids, "edge_attr", edge_counts)
    return assemble_collection(
        Table(ids, _convert_labels(graphs)),
        np.repeat(np.arange(len(graphs)), node_counts),
        Table(make_serial_ids(sum(node_counts)), features=node_features),
        EdgeRows(sources, targets, Table(ids.clear(), features=edge_features), weights),
        bool(get_direction(options)),
        [],
    )


def _stack_attribute(
    graphs: Sequence[Any], ids: pl.Series, key: str, row_counts: list[int]
) -> np.ndarray | None:
    """Stack the attribute `key`, of which graph ``i`` must have ``row_counts[i]`` rows."""
    arrays = [
        (graph_id, row_count, objects.get_array_attribute(data, key))
        for graph_id, row_count, data in zip(ids, row_counts, graphs, strict=True)
        if row_count
    ]
    present = [(graph_id, array) for graph_id, _, array in arrays if array is not None]
    if not present:
        return None
    first_id, first_array = present[0]
    width, blocks = first_array.size // max(len(first_array), 1), []
    for graph_id, row_count, array in arrays:
        if array is None or len(array) != row_count or array.size != row_count * width:
            actual = "none" if array is None else f"the shape {list(array.shape)}"
            raise InputError(
                f"{key} of graph {graph_id} should have the shape {[row_count, width]}, with the "
                f"columns of graph {first_id}, but it has {actual}."
            )
        blocks.append(np.reshape(array, (row_count, width)))
    return np.asarray(convert_to_features(np.vstack(blocks), f"the graphs' {key}"))


def _convert_labels(graphs: Sequence[Any]) -> pl.DataFrame:
    """Return the column ``label``: scalars, or a label matrix with NaN for missing cells."""
    labels = [objects.get_array_attribute(data, "y") for data in graphs]
    widths = {y.size for y in labels if y is not None}
    if widths == {1}:
        values = [None if y is None else y.item() for y in labels]
        return convert_to_series("label", values).to_frame()
    if len(widths) != 1 or not (width := widths.pop()):  # Node-level labels, or none.
        return pl.DataFrame()
    matrix = np.stack([np.full(width, np.nan) if y is None else np.ravel(y) for y in labels])
    return pl.Series("label", matrix.astype(np.float64)).to_frame()
