"""Collections from edge and node tables with a graph column, and an optional graph table."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count, format_names
from gcnkit.graph import CollectionMetadata, EdgeRows, GraphData, Table
from gcnkit.io.collection.assembly import assemble_collection
from gcnkit.io.collection.molecules import read_graph_table
from gcnkit.io.reading import id_matching
from gcnkit.io.reading.column_names import normalize_column_name
from gcnkit.io.reading.edge_columns import find_endpoints, find_weight_column, read_weights
from gcnkit.io.reading.formats import read_tables
from gcnkit.io.reading.id_index import factorize_ids, find_id_indices
from gcnkit.io.reading.node_table import NodeTable, build_node_table, join_columns
from gcnkit.io.reading.saved_options import build_read_record, resolve_saved_options
from gcnkit.io.reading.selection import compute_row_masks, drop_ignored_columns
from gcnkit.io.reading.source_table import (
    MISSING_ID_MARKERS,
    SourceTable,
    drop_totals_row,
    format_examples,
    format_ids,
    read_ids,
)
from gcnkit.options.reading import ReadOptions
from gcnkit.parsing.names import find_column, match_columns
from gcnkit.preprocessing.collection_encoder import find_first_difference, find_first_rows

_GRAPH_ID_NAMES = ("graph", "graphid", "graphname", "graphindex", "graphidx", "gid")


class _Edges(NamedTuple):
    """The edge table without its graph column, and its ids as text."""

    table: SourceTable
    sources: pl.Series
    targets: pl.Series
    graph_ids: pl.Series | None

    def select_rows(self, mask: np.ndarray) -> Self:
        sources, targets = self.sources.filter(mask), self.targets.filter(mask)
        graph_ids = None if self.graph_ids is None else self.graph_ids.filter(mask)
        return type(self)(self.table.select_rows(mask), sources, targets, graph_ids)

    def drop_nodes(self, ids: pl.Series) -> Self:
        if not len(ids):
            return self
        mask = (find_id_indices(self.sources, ids) < 0) & (find_id_indices(self.targets, ids) < 0)
        return self.select_rows(mask)


class _Nodes(NamedTuple):
    """The node table without its graph column, and that column. Either may be absent."""

    rows: NodeTable | None = None
    graph_ids: pl.Series | None = None


def read_collection_tables(
    sources: dict[str, Any], name: str | None, saved_name: str | None, options: ReadOptions
) -> GraphData:
    """Join the tables on graph and node ids.

    Args:
        sources: The ``edges``, and optionally the ``nodes`` and the ``graphs``.
        name: The graph column, if the user named it.
        saved_name: The graph column of a fitted model. It applies if a table has it.
    """
    notes: list[str] = []
    tables = read_tables({r: sources[r] for r in sources if r != "graphs"}, options, notes)
    keys = {role: _find_graph_column(tables[role], name or saved_name, not name) for role in tables}
    name = keys["edges"] or keys.get("nodes") or _raise_missing_graph_column(tables, name)
    for role, key in keys.items():
        key_columns = [key] if key else tables[role].columns[:1]
        tables[role] = drop_totals_row(tables[role], key_columns, None, notes)
    if "graphs" in sources:
        tables["graphs"] = read_graph_table(sources["graphs"], name, options, notes)
    options = resolve_saved_options(options, tables, notes)
    masks = compute_row_masks(tables, options, notes)
    record = build_read_record(options, sources.values())
    for role, table in tables.items():
        record.columns["edges" if role == "edges" else "nodes"] += table.columns
    id_dtype = next(tables[role].get_integer_dtype(key) for role, key in keys.items() if key)
    required = {role: [key] for role, key in keys.items() if key}
    tables = drop_ignored_columns(tables, required, options, notes)

    table, graph_ids = _pop_graph_ids(tables["edges"].select_rows(masks["edges"]), keys["edges"])
    src, dst = find_endpoints(table, options)
    edges = _Edges(table, read_ids(table, src, "source"), read_ids(table, dst, "target"), graph_ids)
    if len(table):
        id_matching.check_endpoint_formats(edges.sources, edges.targets, table)
    weight = find_weight_column(table, (src, dst), options)
    notes.append(
        f"Read {format_count(len(table), 'edge row')} from {table.source}, from column {src!r} to "
        f"{dst!r}, with the graphs in {name!r}"
        + (f" and weights in {weight!r}." if weight else ".")
    )
    nodes, graphs = _Nodes(), None
    if "nodes" in tables:
        nodes = _read_nodes(tables["nodes"], keys["nodes"], edges, masks["nodes"], options, notes)
    if graph_ids is not None and all(keys.values()):  # Node ids are unique only within a graph.
        edges = edges._replace(sources=_qualify_node_ids(edges.sources, graph_ids))
        edges = edges._replace(targets=_qualify_node_ids(edges.targets, graph_ids))
    _check_missing_endpoints(edges, (src, dst), nodes)
    if "graphs" in tables:
        referenced = pl.concat([ids for ids in (graph_ids, nodes.graph_ids) if ids is not None])
        graphs = _read_graphs(tables["graphs"], name, referenced, masks["graphs"], notes)
    edges, nodes = _drop_excluded_rows(edges, nodes, graphs)

    weights = None if weight is None else read_weights(edges.table, weight, None, options)
    others = edges.table.frame.select(c for c in table.columns if c not in (src, dst, weight))
    edges = edges._replace(table=edges.table.with_frame(others))
    collection = _join_tables(edges, weights, nodes, graphs, name, bool(options.directed), notes)
    record.used.update(src=src, dst=dst, weight=weight, id=options.id)
    assert collection.graph_table is not None
    graph_table = replace(collection.graph_table, id_dtype=id_dtype)
    return collection.replace(graph_table=graph_table, read_record=record)


def _check_missing_endpoints(edges: _Edges, columns: tuple[str, str], nodes: _Nodes) -> None:
    """Raise `InputError` if an endpoint such as ``NA`` is a missing value and not a node.

    It is a node if the node table lists it. So is ``NA`` among other names, as for sodium.
    """
    for column, ids in zip(columns, (edges.sources, edges.targets), strict=True):
        cells = edges.table.frame[column]
        if cells.dtype != pl.String or not (is_marker := cells.is_in(MISSING_ID_MARKERS)).any():
            continue
        if nodes.rows is not None:
            is_marker &= ~ids.is_in(nodes.rows.ids.implode())
        elif cells.filter(~is_marker).str.contains(r"^\D+$").any():
            is_marker &= cells != "NA"
        for row in is_marker.arg_true()[:1]:
            raise InputError(
                f"{edges.table.origin.locate(row)}: column {column!r} holds {cells[row]!r}, which "
                "marks a missing value. Remove the row, and list nodes without edges in `nodes`. "
                "If it is a node's id, list that node there."
            )


def _drop_excluded_rows(
    edges: _Edges, nodes: _Nodes, graphs: NodeTable | None
) -> tuple[_Edges, _Nodes]:
    """Drop the edges and nodes of the nodes and graphs that `where` excludes."""
    if nodes.rows is not None:
        edges = edges.drop_nodes(nodes.rows.excluded.unique())
    if graphs is None:
        return edges, nodes
    excluded_graphs = graphs.excluded.unique()
    if edges.graph_ids is not None:
        edges = edges.select_rows(find_id_indices(edges.graph_ids, excluded_graphs) < 0)
    if nodes.rows is not None and nodes.graph_ids is not None:
        mask = find_id_indices(nodes.graph_ids, excluded_graphs) < 0
        excluded_nodes = nodes.rows.ids.filter(~mask)
        edges = edges.drop_nodes(excluded_nodes)
        nodes = _Nodes(nodes.rows.drop_nodes(excluded_nodes), nodes.graph_ids.filter(mask))
    return edges, nodes


def _join_tables(
    edges: _Edges,
    weights: np.ndarray | None,
    nodes: _Nodes,
    graphs: NodeTable | None,
    graph_column: str,
    directed: bool,
    notes: list[str],
) -> GraphData:
    """Number the nodes and graphs in the order of their own tables, and build the collection."""
    no_ids = edges.sources.clear()
    listed_nodes = nodes.rows.ids if nodes.rows else no_ids
    codes, node_ids = factorize_ids(pl.concat([listed_nodes, edges.sources, edges.targets]))
    pairs = codes[len(listed_nodes) :].reshape(2, -1)
    id_columns = [graphs.ids if graphs else None, nodes.graph_ids, edges.graph_ids]
    filled = [no_ids if column is None else column for column in id_columns]
    codes, ids = factorize_ids(pl.concat(filled))
    if not len(ids):
        edges.table.require_rows("graphs")
    _, node_graphs, edge_graphs = np.split(codes, np.cumsum(list(map(len, filled)))[:2])
    graph_index = _compute_graph_index(pairs, node_graphs, edge_graphs, node_ids, ids, edges.table)
    if graphs and len(ids) > len(graphs.ids):
        unlisted = format_count(len(ids) - len(graphs.ids), "graph")
        notes.append(f"Kept {unlisted} with no row in {graphs.table.source}.")

    node_table = _align_table(nodes.rows, node_ids, notes)
    graph_table = _align_table(graphs, ids, notes)
    edge_table = Table(no_ids, edges.table.frame, origin=edges.table.origin)
    metadata = CollectionMetadata(np.ones(len(ids), bool), columns={"graph_id": graph_column})
    if graphs is None:
        for table, index in ((edge_table, graph_index[pairs[0]]), (node_table, graph_index)):
            columns = _extract_graph_columns(table, index, len(ids), metadata.varying)
            graph_table = graph_table.with_columns(*columns)
    edge_rows = EdgeRows(pairs[0], pairs[1], edge_table, weights)
    return assemble_collection(
        graph_table, graph_index, node_table, edge_rows, directed, notes, metadata
    )


def find_graph_id_candidates(columns: list[str]) -> list[str]:
    return [column for column in columns if normalize_column_name(column) in _GRAPH_ID_NAMES]


def _find_graph_column(table: SourceTable, name: str | None, allows_inference: bool) -> str | None:
    if name is not None and match_columns(table.columns, name):
        return find_column(table.columns, name, option="graph_id", table=table.source)
    candidates = find_graph_id_candidates(table.columns)
    return candidates[0] if len(candidates) == 1 and allows_inference else None


def _raise_missing_graph_column(tables: dict[str, SourceTable], name: str | None) -> str:
    columns = list(dict.fromkeys(column for table in tables.values() for column in table.columns))
    sources = " or ".join(table.source for table in tables.values())
    if name is not None:
        find_column(columns, name, option="graph_id", table=sources)
    raise InputError(
        f"It is not clear which column of {sources} ({format_names(columns)}) says which graph a "
        "row belongs to. Name it with `graph_id`."
    )


def _pop_graph_ids(table: SourceTable, column: str | None) -> tuple[SourceTable, pl.Series | None]:
    """Return the table without its graph column, and that column."""
    if column is None:
        return table, None
    return table.with_frame(table.frame.drop(column)), read_ids(table, column, "graph")


def _qualify_node_ids(nodes: pl.Series, graphs: pl.Series) -> pl.Series:
    return nodes + " in graph " + graphs


def _read_nodes(
    table: SourceTable,
    graph_column: str | None,
    edges: _Edges,
    mask: np.ndarray,
    options: ReadOptions,
    notes: list[str],
) -> _Nodes:
    endpoint_ids = factorize_ids(edges.sources, edges.targets)[1]
    table_without_graph, graph_ids = _pop_graph_ids(table, graph_column)
    column = id_matching.find_id_column(table_without_graph, endpoint_ids, options)
    id_matching.check_id_match(table_without_graph, column, endpoint_ids, options, notes)
    row_count = format_count(len(table), "node row")
    notes.append(f"Read {row_count} from {table.source}, with ids in {column!r}.")
    remedy = "give the graph column in both tables if each graph has its own node ids"
    if graph_ids is not None and edges.graph_ids is not None:
        if len(edges.graph_ids):
            _check_graphs_match(table, str(graph_column), edges.graph_ids, notes)
        table = table.with_columns(_qualify_node_ids(read_ids(table, column, "id"), graph_ids))
        remedy = "name another id column with `id`"
    rows = build_node_table(table, column, mask, notes, remedy=remedy)
    table, graph_ids = _pop_graph_ids(rows.table, graph_column)
    return _Nodes(replace(rows, table=table), graph_ids)


def _read_graphs(
    table: SourceTable, name: str, graph_ids: pl.Series, mask: np.ndarray, notes: list[str]
) -> NodeTable:
    table.require_rows("graphs")
    referenced_ids = factorize_ids(graph_ids)[1]
    column = _find_graph_column(table, name, True)
    column = column or id_matching.find_id_column(table, referenced_ids, ReadOptions())
    _check_graphs_match(table, column, referenced_ids, notes)
    table = drop_totals_row(table, [column], referenced_ids, notes)
    remedy = "name another column with `graph_id`"
    return build_node_table(table, column, mask[: len(table)], notes, remedy=remedy)


def _check_graphs_match(
    table: SourceTable, column: str, referenced_ids: pl.Series, notes: list[str]
) -> None:
    referenced_ids = factorize_ids(referenced_ids)[1]
    ids = factorize_ids(format_ids(table.frame[column]).drop_nulls())[1]
    if len(referenced_ids) and (find_id_indices(referenced_ids, ids) < 0).all():
        raise InputError(
            f"The graphs in column {column!r} of {table.source} ({format_examples(ids)}) are not "
            f"those of the edges ({format_examples(referenced_ids)}). Ids are compared as text, so "
            "write them identically, or name the right column with `graph_id`."
        )
    id_matching.check_id_match(table, column, referenced_ids, ReadOptions(id=column), notes)


def _compute_graph_index(
    pairs: np.ndarray,
    node_graphs: np.ndarray,
    edge_graphs: np.ndarray,
    node_ids: pl.Series,
    ids: pl.Series,
    edge_table: SourceTable,
) -> np.ndarray:
    """Return each node's graph, from the node table or else from its edges."""
    graph_index = np.full(len(node_ids), -1)
    if len(edge_graphs):
        graph_index[pairs[0]] = graph_index[pairs[1]] = edge_graphs
    graph_index[: len(node_graphs)] = node_graphs
    if (graph_index < 0).any():
        raise InputError(
            f"No table says which graph the node {node_ids[int(graph_index.argmin())]!r} belongs "
            "to. Give the graph column in both the edge table and the node table."
        )
    endpoint_graphs = graph_index[pairs]
    expected = edge_graphs if len(edge_graphs) else endpoint_graphs[0]
    if (crossing := (endpoint_graphs != expected).any(axis=0)).any():
        row = int(crossing.argmax())
        names = ids.gather(np.unique([*endpoint_graphs[:, row], expected[row]])).to_list()
        raise InputError(
            f"{edge_table.origin.locate(row)}: this edge joins the graphs {format_names(names)}. "
            "If each graph has its own node ids, give the graph column in both tables."
        )
    return graph_index


def _align_table(rows: NodeTable | None, ids: pl.Series, notes: list[str]) -> Table:
    """Return the columns of `rows`, if any, with one row for each of `ids`."""
    if rows is None:
        return Table(ids)
    return Table(ids, join_columns([rows], ids, notes), origin=rows.table.origin)


def _extract_graph_columns(
    table: Table, graph_index: np.ndarray, graph_count: int, varying: dict[str, str]
) -> list[pl.Series]:
    """Return the columns that are constant within each graph, with one row per graph.

    The other columns are added to `varying`, as `CollectionMetadata` describes it.
    """
    if (origin := table.origin) is None:
        return []
    first_rows = pl.Series(find_first_rows(graph_index, graph_count))
    source_rows, constant_columns = first_rows.set(first_rows == len(graph_index), None), []
    for column in table.columns:
        if (row := find_first_difference(column, graph_index)) is None:
            constant_columns.append(column.gather(source_rows))
        else:
            is_listed, unlisted = row < len(origin.row_numbers), f"A node not in {origin.source}"
            varying[column.name] = origin.locate(row) if is_listed else unlisted
    return constant_columns
