"""Graphs from matrices, NetworkX and PyTorch Geometric, read without importing those libraries."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.graph import GraphData
from gcnkit.io.reading.frames import convert_frame, convert_to_series
from gcnkit.io.reading.matrices import (
    check_graph_size,
    convert_to_adjacency,
    convert_to_features,
    merge_edges,
    symmetrize_adjacency,
)
from gcnkit.io.reading.parsed_graph import ParsedGraph, convert_graph_data, convert_records
from gcnkit.io.reading.saved_options import get_direction
from gcnkit.io.reading.source_table import format_ids, is_unique_key, make_serial_ids
from gcnkit.options.reading import ReadOptions
from gcnkit.storage.fork_safety import check_fork_safety


def convert_adjacency_matrix(
    adjacency: Any,
    features: Any = None,
    nodes: Any = None,
    ids: Any = None,
    directed: bool | None = None,
    source: str = "the adjacency matrix",
) -> GraphData:
    """Implement ``Graph.from_scipy``. ``source`` names the matrix in messages."""
    check_fork_safety()
    notes: list[str] = []
    matrix = convert_to_adjacency(adjacency, source)
    size, entry_count = matrix.shape[0], matrix.nnz
    if not directed:
        matrix = symmetrize_adjacency(matrix)
    if matrix.nnz > entry_count:
        notes.append("The matrix is not symmetric; edges run both ways unless `directed=True`.")

    def check_row_count(count: int, noun: str) -> None:
        if count != size:
            raise InputError(f"There are {count:,} {noun} for the {size:,} nodes of {source}.")

    columns = pl.DataFrame()
    if nodes is not None and (table := convert_frame(nodes, "the node table")).columns:
        check_row_count(len(table), "rows in the node table")
        columns = table.frame.select(table.columns) if table.index_column else table.frame
        if ids is None and "id" in columns.columns:
            ids, columns = columns["id"], table.drop_columns([table.index_column, "id"]).frame
    id_dtype = None
    if ids is None:
        ids = make_serial_ids(size)
    else:
        ids = convert_to_series("id", ids)
        ids, id_dtype = format_ids(ids), ids.dtype if ids.dtype.is_integer() else None
        check_row_count(len(ids), "ids")
        if ids.null_count():
            raise InputError(f"The id of node {ids.is_null().arg_true()[0]} is missing.")
        if ids.n_unique() < size:
            raise InputError(f"The id {ids.filter(ids.is_duplicated())[0]!r} is given twice.")
    if features is not None:
        features = convert_to_features(features, "the feature matrix")
        check_row_count(features.shape[0], "rows of features")
    graph = GraphData.from_adjacency(ids, matrix, directed=bool(directed), notes=tuple(notes))
    return graph.replace(nodes=columns, features=features, id_dtype=id_dtype)


def parse_square_matrix(
    matrix: Any,
    source: str,
    options: ReadOptions,
    notes: list[str],
    ids: pl.Series | None = None,
    first_id: int = 0,
) -> ParsedGraph:
    """Read a ``[source, target]`` matrix. Without ``ids``, its rows count from ``first_id``."""
    graph = convert_adjacency_matrix(matrix, None, None, ids, get_direction(options), source)
    notes.extend(graph.notes)
    if ids is None:
        graph = graph.replace(ids=make_serial_ids(graph.num_nodes, first_id))
    return convert_graph_data(graph, source, is_positional=ids is None)


def parse_two_mode_matrix(
    matrix: Any,
    source: str,
    notes: list[str],
    row_ids: pl.Series | None = None,
    column_ids: pl.Series | None = None,
    first_id: int = 0,
) -> ParsedGraph:
    """Read a matrix whose rows and columns are two sets of nodes, by default numbered."""
    entries = convert_to_adjacency(matrix, source, is_square=False).tocoo()
    height, width = entries.shape
    row_ids = make_serial_ids(height, first_id) if row_ids is None else row_ids
    column_ids = make_serial_ids(width, first_id) if column_ids is None else column_ids
    id_spaces = ("row", "column") if row_ids.is_in(column_ids.implode()).any() else None
    if id_spaces:
        row_ids, column_ids = "row:" + row_ids, "column:" + column_ids
    coordinates = (entries.row, entries.col + height)
    adjacency = sp.csr_array((entries.data, coordinates), shape=(height + width,) * 2)
    ids = pl.concat([row_ids, column_ids])
    graph = convert_adjacency_matrix(adjacency, None, None, ids, True, source)
    notes.append(f"{source} is a two-mode matrix of {height:,} rows and {width:,} columns.")
    return replace(convert_graph_data(graph, source), directed=False, id_spaces=id_spaces)


def is_networkx_graph(graph: Any) -> bool:
    return hasattr(type(graph), "is_multigraph")


def parse_networkx_graph(graph: Any, notes: list[str]) -> ParsedGraph:
    source, directed = "the NetworkX graph", graph.is_directed()
    nodes = list(graph.nodes(data=True))
    edges = [(a, b, data, directed) for a, b, data in graph.edges(data=True)]
    parsed = convert_records(nodes, edges, source, notes)
    if not is_unique_key(parsed.ids):
        duplicate = parsed.ids.filter(parsed.ids.is_duplicated())[0]
        raise InputError(f"Two nodes of {source} are both written {duplicate!r}. Relabel one.")
    has_integer_ids = all(isinstance(node, int | np.integer) for node, _ in nodes)
    return replace(parsed, directed=directed, id_dtype=pl.Int64() if has_integer_ids else None)


def is_pyg_data(data: Any) -> bool:
    return any(base.__module__.startswith("torch_geometric.") for base in type(data).__mro__) or (
        not hasattr(type(data), "columns") and hasattr(data, "edge_index")
    )


def convert_pyg_data(
    data: Any, directed: bool | None = None, source: str = "the Data object"
) -> GraphData:
    """Implement ``Graph.from_pyg``, for any object with the attributes of PyG's ``Data``."""
    check_fork_safety()
    edge_index = None if hasattr(data, "edge_types") else get_array_attribute(data, "edge_index")
    if edge_index is None:
        raise InputError(
            f"A {type(data).__name__} with one edge_index is needed. For several kinds of node or "
            "edge, call to_homogeneous() first."
        )
    check_edge_index_shape(edge_index, "edge_index")
    features, edge_count = getattr(data, "x", None), edge_index.shape[1]
    size = count_nodes(data, features, edge_index)
    check_graph_size(size, edge_count, source)
    edge_index = edge_index.astype(np.int64, copy=False)
    check_edge_index_range(edge_index, size, "edge_index")
    if (weights := get_array_attribute(data, "edge_weight")) is not None:
        weights = weights.reshape(-1).astype(np.float64)
        if len(weights) != edge_count:
            raise InputError(f"There are {len(weights):,} weights for {edge_count:,} edges.")
        if (weights < 0).any():
            raise InputError(f"Edge {(weights < 0).argmax()} of {source} has a negative weight.")

    notes: list[str] = []
    matrix = merge_edges(edge_index[0], edge_index[1], weights, size, True, notes)
    columns = {"label": _read_labels(data, size, notes), "split": _read_split(data, size, notes)}
    nodes = {name: values for name, values in columns.items() if values is not None}
    if directed is None:
        directed = getattr(data, "directed", None) is True
    ids = getattr(data, "ids", None)
    graph = convert_adjacency_matrix(matrix, features, nodes, ids, directed, source)
    return graph.replace(notes=(*notes, *graph.notes))


def parse_pyg_data(data: Any, source: str, options: ReadOptions, notes: list[str]) -> ParsedGraph:
    graph = convert_pyg_data(data, get_direction(options), source)
    notes.extend(graph.notes)
    return convert_graph_data(graph, source, getattr(data, "ids", None) is None)


def check_edge_index_shape(edge_index: np.ndarray, name: str) -> None:
    if edge_index.ndim != 2 or len(edge_index) != 2 or edge_index.dtype.kind not in "iu":
        raise InputError(
            f"{name} should hold integers in the shape [2, edges], not {edge_index.dtype} in "
            f"{list(edge_index.shape)}."
        )


def check_edge_index_range(edge_index: np.ndarray, node_count: int, name: str) -> None:
    if (is_invalid := (edge_index < 0) | (edge_index >= node_count)).any():
        raise InputError(
            f"{name} has the node {edge_index[is_invalid][0]}, of {node_count:,} nodes."
        )


def get_array_attribute(data: Any, name: str) -> np.ndarray | None:
    if (value := getattr(data, name, None)) is None:
        return None
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def count_nodes(data: Any, features: Any, edge_index: np.ndarray) -> int:
    """Compute PyG's ``num_nodes``, without its warning when the count has to be inferred."""
    attributes = data.to_dict() if hasattr(data, "to_dict") else vars(data)
    if attributes.get("num_nodes") is not None:
        return int(attributes["num_nodes"])
    if features is not None:
        return int(features.shape[0])
    arrays = [attributes.get(name) for name in ("y", "pos", "train_mask")]
    return max([int(edge_index.max(initial=-1)) + 1, *(len(a) for a in arrays if np.ndim(a))])


def _read_labels(data: Any, node_count: int, notes: list[str]) -> pl.Series | None:
    if (targets := get_array_attribute(data, "y")) is None:
        return None
    if targets.shape in ((node_count,), (node_count, 1)):
        labels = convert_to_series("label", targets)
        if (classes := getattr(data, "classes", None)) is None:
            return labels
        return labels.replace_strict(dict(enumerate(classes)), default=None)
    if targets.ndim == 2 and len(targets) == node_count and np.isin(targets, (0, 1)).all():
        rows, classes = np.nonzero(targets)
        groups = pl.DataFrame({"row": rows, "label": classes}).group_by("row")
        joined = groups.agg(pl.col("label").cast(pl.String).str.join("|"))
        labels = pl.repeat(None, node_count, dtype=pl.String, eager=True)
        return labels.scatter(joined["row"], joined["label"])
    notes.append(f"y has shape {list(targets.shape)}, which is no label per node; it is left out.")
    return None


def _read_split(data: Any, node_count: int, notes: list[str]) -> np.ndarray | None:
    masks = {name: get_array_attribute(data, f"{name}_mask") for name in ("train", "val", "test")}
    given = {name: mask for name, mask in masks.items() if mask is not None}
    if not given:
        return None
    if any(mask.ndim == 2 for mask in given.values()):
        notes.append("The masks hold several splits; the first is used.")
    split = np.full(node_count, None, object)
    for name, mask in given.items():
        if len(mask) != node_count or not np.isin(mask, (0, 1)).all():
            raise InputError(
                f"{name}_mask should be true or false for each of {node_count:,} nodes."
            )
        rows = np.flatnonzero(mask if mask.ndim == 1 else mask[:, 0])
        if len(shared := rows[split[rows].astype(bool)]):
            raise InputError(
                f"Node {shared[0]} is in both {split[shared[0]]}_mask and {name}_mask."
            )
        split[rows] = name
    return split
