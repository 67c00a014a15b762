"""Input that lists its own nodes: a graph file, a graph object or a matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.graph import GraphData
from gcnkit.io.reading.feature_matrix import FeatureMatrix
from gcnkit.io.reading.frames import collect_columns, convert_to_series
from gcnkit.io.reading.id_index import find_id_indices
from gcnkit.io.reading.id_matching import add_row_ids, find_named_id_column
from gcnkit.io.reading.matrices import convert_to_features
from gcnkit.io.reading.source_table import (
    SourceTable,
    deduplicate_names,
    format_ids,
    is_unique_key,
    make_serial_ids,
    read_ids,
)
from gcnkit.options.reading import ReadOptions
from gcnkit.parsing.names import find_column

type NodeRecord = tuple[Any, Mapping[Any, Any]]  # The id and the attributes.
type EdgeRecord = tuple[Any, Any, Mapping[Any, Any], bool]  # The last: whether it is directed.

ENDPOINT_COLUMNS = ("source", "target")
EMBEDDED_NODES_ROLE = "nodes of the graph"  # The role of its node table, beside the user's.


@dataclass(frozen=True, eq=False)
class ParsedGraph:
    """An edge table whose first columns are `ENDPOINT_COLUMNS`, and a node table with ``id``.

    Attributes:
        directed: Whether the input declares a direction.
        features: Vectors that came with the nodes.
        name_column: A node column that makes better ids than the format's serial numbers.
        is_positional: Whether the ids are only the row numbers of a matrix.
        id_spaces, id_dtype, unused_time_columns: As in `GraphData`.
    """

    edges: SourceTable
    nodes: SourceTable
    directed: bool = False
    features: FeatureMatrix | None = None
    name_column: str | None = None
    is_positional: bool = False
    id_spaces: tuple[str, str] | None = None
    id_dtype: pl.DataType | None = None
    unused_time_columns: tuple[str, ...] = ()

    @property
    def ids(self) -> pl.Series:
        return self.nodes.frame["id"]

    def with_ids(self, ids: pl.Series) -> Self:
        """Return the same graph with other node ids."""
        ids = format_ids(ids).alias("id")
        endpoints = []
        for column in self.edges.frame[list(ENDPOINT_COLUMNS)]:
            rows = find_id_indices(column, self.ids)
            renamed = ids.gather(rows).alias(column.name)
            endpoints.append(renamed.zip_with(pl.Series(rows >= 0), column))
        return replace(
            self,
            edges=self.edges.with_columns(*endpoints),
            nodes=self.nodes.with_columns(ids),
            features=self.features and replace(self.features, ids=ids),
            id_spaces=None,
            id_dtype=None,
        )


def convert_records(
    nodes: Sequence[NodeRecord],
    edges: Sequence[EdgeRecord],
    source: str,
    notes: list[str],
    name_column: str | None = None,
) -> ParsedGraph:
    """Convert attributes to columns, and node attributes that are numeric vectors to features.

    Among directed edges, an undirected one runs both ways.
    """
    if directed := any(edge[3] for edge in edges):
        edges = [*edges, *((b, a, data, True) for a, b, data, d in edges if not d and a != b)]
    ids = _convert_ids("id", [node for node, _ in nodes])
    columns = collect_columns([attributes for _, attributes in nodes])
    vectors = {name: m for name in columns if (m := _stack_vectors(columns[name])) is not None}
    features = None
    if vectors:
        matrix = convert_to_features(np.hstack(list(vectors.values())), source)
        features = FeatureMatrix(matrix, source, ids)
        notes.append(f"The features are the node attributes {', '.join(map(repr, vectors))}.")
    node_frame = _build_frame([ids], {n: columns[n] for n in columns if n not in vectors})
    endpoints = [_convert_ids(ENDPOINT_COLUMNS[k], [edge[k] for edge in edges]) for k in (0, 1)]
    edge_frame = _build_frame(endpoints, collect_columns([edge[2] for edge in edges]))
    has_names = name_column in node_frame.columns and is_unique_key(node_frame[name_column])
    return ParsedGraph(
        SourceTable.from_frame(edge_frame, source, "edge"),
        SourceTable.from_frame(node_frame, source, "node"),
        directed,
        features,
        name_column if has_names and is_unique_key(ids) else None,
    )


def convert_graph_data(graph: GraphData, source: str, is_positional: bool = False) -> ParsedGraph:
    """Convert a graph back to tables, so that reading options and other tables can be applied."""
    entries = graph.adjacency.tocoo()
    listed = slice(None) if graph.directed else entries.row <= entries.col
    endpoints = [graph.ids.gather(indices[listed]) for indices in entries.coords]
    edges = pl.DataFrame(dict(zip(ENDPOINT_COLUMNS, endpoints, strict=True)))
    if (entries.data != 1).any():
        edges = edges.with_columns(weight=pl.Series(entries.data[listed]))
    # The times are not converted, so their column counts as unused, which prevents a random split.
    time_column = graph.read_record.used.get("time") if graph.read_record else None
    return ParsedGraph(
        SourceTable.from_frame(edges, source, "edge"),
        SourceTable.from_frame(_build_frame([graph.ids], graph.nodes.to_dict()), source, first=0),
        graph.directed,
        None if graph.features is None else FeatureMatrix(graph.features, source, graph.ids),
        is_positional=is_positional,
        id_spaces=graph.id_spaces,
        id_dtype=graph.node_table.id_dtype,
        unused_time_columns=(*filter(None, [time_column]), *graph.unused_time_columns),
    )


def select_ids(
    graph: ParsedGraph, table: SourceTable | None, options: ReadOptions, notes: list[str]
) -> ParsedGraph:
    """Key ``graph`` by its names or its serial numbers: whichever the node ``table`` uses."""
    nodes, column = graph.nodes, graph.name_column
    if table is None and options.id:
        column = find_column(nodes.columns, options.id, "id", nodes.source)
        if not is_unique_key(nodes.frame[column]):
            raise InputError(f"`id`: {column!r} is empty or repeated for nodes of {nodes.source}.")
    elif table is not None and column and (id_column := find_named_id_column(table, options)):
        listed = format_ids(table.frame[id_column]).implode()
        if graph.ids.is_in(listed).sum() > format_ids(nodes.frame[column]).is_in(listed).sum():
            column = None
    if column in (None, "id"):
        return graph
    notes.append(f"The ids are the nodes' {column!r} in {nodes.source}.")
    graph = graph.with_ids(nodes.frame[column])
    return replace(graph, nodes=graph.nodes.drop_columns([column]))


def match_matrix_rows(
    graph: ParsedGraph, table: SourceTable, options: ReadOptions, notes: list[str]
) -> tuple[ParsedGraph, SourceTable]:
    """Join a matrix to a node table: by id if the ids are row numbers, and otherwise in order."""
    size, source = len(graph.nodes), graph.nodes.source
    column = find_named_id_column(table, options)
    if column is not None and not table.has_header and not options.id and len(table) == size:
        values = table.frame[column]
        is_fractional = format_ids(values).str.contains(r"^-?[0-9]*\.[0-9]+$").any()
        column = column if is_unique_key(values) and not is_fractional else None
    if column is not None:
        numbers = format_ids(table.frame[column]).cast(pl.Int64, strict=False)
        bases = [first for first in (0, 1) if numbers.is_between(first, first + size - 1).all()]
        if bases and len(numbers) and not numbers.null_count():
            first = bases[0] if len(bases) == 1 else int(graph.ids[0])
            notes.append(f"The ids in {table.source} count the rows of {source} from {first}.")
            return graph.with_ids(make_serial_ids(size, first)), table
    if len(table) != size:
        raise InputError(
            f"There are {len(table):,} rows in {table.source} and {size:,} in {source}. Pass one "
            "row for each, in the same order, or an id column of row numbers."
        )
    notes.append(f"The rows of {table.source} are taken as those of {source}, in order.")
    if column is None:
        return graph, add_row_ids(table, graph.ids)
    return graph.with_ids(read_ids(table, column, "id")), table


def _convert_ids(name: str, values: Sequence[Any]) -> pl.Series:
    return pl.Series(name, [None if value is None else str(value) for value in values], pl.String)


def _build_frame(keys: list[pl.Series], columns: Mapping[str, Any]) -> pl.DataFrame:
    names = deduplicate_names([*(key.name for key in keys), *columns])[len(keys) :]
    items = zip(names, columns.values(), strict=True)
    return pl.DataFrame([*keys, *(convert_to_series(*item) for item in items)])


def _stack_vectors(values: list[Any]) -> np.ndarray | None:
    """Return the matrix of an attribute whose values are numeric vectors of one length."""
    rows = [row for row, value in enumerate(values) if value is not None]
    if not rows or np.isscalar(values[rows[0]]):
        return None
    try:
        vectors = np.array([np.asarray(values[row]) for row in rows])
    except TypeError, ValueError:
        return None
    if vectors.ndim != 2 or not vectors.size or vectors.dtype.kind not in "biuf":
        return None
    matrix = np.zeros((len(values), vectors.shape[1]))
    matrix[rows] = vectors
    return matrix
