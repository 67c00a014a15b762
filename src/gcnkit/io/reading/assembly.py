"""Edges, nodes and features, read and joined on their ids."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.graph import EdgeRows, GraphData, Table
from gcnkit.io.reading import formats, id_matching, saved_options
from gcnkit.io.reading.edge_list import EdgeList, read_edges
from gcnkit.io.reading.feature_matrix import FeatureMatrix, align_features, assign_table_ids
from gcnkit.io.reading.files import InputFile, find_sibling_member, locate_file
from gcnkit.io.reading.id_index import count_codes, factorize_ids, remap_codes
from gcnkit.io.reading.id_matching import IdMatch
from gcnkit.io.reading.id_spaces import IdSpaces, compute_partitions, qualify_node_table
from gcnkit.io.reading.matrices import check_graph_size, compute_earliest_times, merge_edges
from gcnkit.io.reading.node_table import NodeTable, build_node_table, join_columns
from gcnkit.io.reading.objects import convert_adjacency_matrix
from gcnkit.io.reading.parsed_graph import (
    EMBEDDED_NODES_ROLE,
    ENDPOINT_COLUMNS,
    ParsedGraph,
    match_matrix_rows,
    select_ids,
)
from gcnkit.io.reading.selection import compute_row_masks, drop_ignored_columns
from gcnkit.io.reading.source_table import (
    SourceTable,
    drop_totals_row,
    expand_scientific_ids,
    format_examples,
)
from gcnkit.options.reading import ReadOptions, ReadRecord
from gcnkit.preprocessing.bipartite import infer_sides_from_edges
from gcnkit.storage import spool


def read_graph_data(
    edges: Any, nodes: Any, features: Any, time: str | None, options: ReadOptions
) -> GraphData:
    """Implement `read_graph` for any input but a prepared graph."""
    if edges is None:
        raise InputError("read_graph needs the edges: a path, a data frame, a matrix or a graph.")
    edges, given = locate_file(edges, "edges"), options.get_non_default_values()
    is_alone = nodes is None and features is None and time is None
    if is_alone and given.keys() <= {"directed"} and options.saved == ReadOptions():
        if isinstance(edges, GraphData) and options.directed in (None, edges.directed):
            return edges
        if sp.issparse(edges) and len(set(edges.shape)) == 1:
            graph = convert_adjacency_matrix(edges, directed=options.directed)
            return graph.replace(read_record=ReadRecord(given))
    if nodes is None:
        has_node_sheet = formats.has_node_sheet(edges, options)
        nodes = edges if has_node_sheet else find_sibling_member(edges, "nodes")
    if features is None:
        features = find_sibling_member(edges, "features")
    nodes, features = locate_file(nodes, "nodes"), locate_file(features, "features")

    notes: list[str] = []
    options = saved_options.resolve_dialect_options(options, (edges, nodes))
    parsed, tables, options = _read_sources(edges, nodes, options, notes)
    record = saved_options.build_read_record(options, (edges, nodes))
    record = replace(record, options=given | record.options)
    for role, table in tables.items():
        record.columns["edges" if role == "edges" else "nodes"] += table.columns
    matrix = parsed.features if parsed else None
    if features is not None:
        matrix = formats.read_features(features, options, notes)
    masks = compute_row_masks(tables, options, notes)
    protected = {"edges": ENDPOINT_COLUMNS, EMBEDDED_NODES_ROLE: ("id",)} if parsed else {}
    tables = drop_ignored_columns(tables, protected, options, notes)

    if parsed is None or isinstance(edges, InputFile):
        tables["edges"].require_rows("edges")
    dtypes = dict(tables["edges"].frame.schema)
    # The edge table is popped, so that its text is freed before the adjacency is built.
    edge_list = read_edges(
        tables.pop("edges").select_rows(masks["edges"]),
        tables.get("nodes"),
        bool(parsed),
        time,
        options,
        notes,
    )
    id_dtypes = [dtypes[str(edge_list.columns[name])] for name in ("src", "dst")]
    if parsed is not None:
        id_dtypes = [parsed.id_dtype or pl.String()]
        time_columns = (*parsed.unused_time_columns, *edge_list.unused_time_columns)
        edge_list = replace(
            edge_list,
            directed=parsed.directed or edge_list.directed,
            id_spaces=parsed.id_spaces,
            unused_time_columns=time_columns,
        )
    record.used.update(edge_list.columns)
    if edge_list.id_spaces:
        record.used["id_spaces"] = "separate"

    node_tables, match = [], None
    for role, table in tables.items():
        column, mask = "id", masks[role]
        if role == "nodes":
            edge_ids = parsed.ids if parsed and len(parsed.nodes) else edge_list.ids
            schema, spaces = table.frame.schema, edge_list.id_spaces
            table, column, match = match_node_table(table, edge_ids, options, notes, spaces)
            record.used["id"] = column
            id_dtypes += [schema[column]] if column in schema else []
            mask = _drop_rows_without_id(table, column, edge_ids, mask[: len(table)], notes)
        if matrix and matrix.ids is None:
            matrix = assign_table_ids(matrix, table, column, mask)
        may_repeat = role != "nodes" or not match
        node_tables.append(build_node_table(table, column, mask, notes, may_repeat))
    if matrix and matrix.ids is None:
        node_tables.append(_number_feature_rows(matrix, edge_list.ids, notes))
        matrix = replace(matrix, ids=node_tables[-1].ids)

    directed = saved_options.resolve_direction(options, edge_list.directed, notes)
    id_dtype = id_dtypes[-1] if all(dtype.is_integer() for dtype in id_dtypes) else None
    graph = _join_tables(edge_list, node_tables, match, matrix, directed, notes)
    return graph.replace(read_record=record, id_dtype=id_dtype)


def match_node_table(
    table: SourceTable,
    edge_ids: pl.Series,
    options: ReadOptions,
    notes: list[str],
    id_spaces: IdSpaces | None,
) -> tuple[SourceTable, str, IdMatch | None]:
    """Find the column that holds ``edge_ids``, and check that its ids match them.

    Returns:
        The table without a row of totals, its id column, and the match if its ids are distinct.
    """
    if id_spaces is not None:
        table = drop_totals_row(table, table.columns[:1], None, notes)
        table, column = qualify_node_table(table, id_spaces, edge_ids, options)
    else:
        table = id_matching.assign_row_ids(table, edge_ids, options, notes)
        column = id_matching.find_id_column(table, edge_ids, options)
        table = drop_totals_row(table, [column], edge_ids, notes)
        table = table.with_columns(expand_scientific_ids(table.frame[column], table.source))
    location = "its index" if column == table.index_column else f"column {column!r}"
    rows = format_count(len(table), "node row")
    notes.append(f"Read {rows} from {table.source}, with ids in {location}.")
    return table, column, id_matching.check_id_match(table, column, edge_ids, options, notes)


def _read_sources(
    edges: Any, nodes: Any, options: ReadOptions, notes: list[str]
) -> tuple[ParsedGraph | None, dict[str, SourceTable], ReadOptions]:
    """Return the parsed graph if any, the tables by role, and the options with the saved ones.

    The user's node table precedes that of the parsed graph.
    """
    content = formats.read_edge_source(edges, options, notes)
    parsed = content if isinstance(content, ParsedGraph) else None
    sources = {"edges": parsed.edges if parsed else content}
    sources |= {} if nodes is None else {"nodes": nodes}
    tables = formats.read_tables(sources, options, notes)
    if (node_table := tables.get("nodes")) is not None:
        node_table.require_rows("nodes")
    if parsed is None:
        if node_table is None and options.id:
            raise InputError("`id` names a column of the node table, but `nodes` gives none.")
        return None, tables, saved_options.resolve_saved_options(options, tables, notes)

    source = parsed.edges.source
    if options.src or options.dst:
        raise InputError(f"`src` and `dst` are for edge tables, not for {source}.")
    if options.id_spaces == "separate" and parsed.id_spaces is None:
        raise InputError(f'`id_spaces="separate"` is for tables, and {source} lists its own nodes.')
    all_tables = tables | {EMBEDDED_NODES_ROLE: parsed.nodes}
    options = saved_options.resolve_saved_options(options, all_tables, notes)
    if parsed.is_positional and node_table is not None:
        parsed, tables["nodes"] = match_matrix_rows(parsed, node_table, options, notes)
    else:
        parsed = select_ids(parsed, node_table, options, notes)
    tables["edges"] = parsed.edges
    if len(parsed.nodes):
        tables[EMBEDDED_NODES_ROLE] = parsed.nodes
    return parsed, tables, options


def _drop_rows_without_id(
    table: SourceTable, column: str, edge_ids: pl.Series, mask: np.ndarray, notes: list[str]
) -> np.ndarray:
    """Return ``mask`` without the rows whose id is missing."""
    is_missing = id_matching.find_rows_without_id(table, column, edge_ids) & mask
    if not is_missing.any():
        return mask
    rows, first = format_count(int(is_missing.sum()), "row"), int(is_missing.argmax())
    value = table.frame[column][first]
    notes.append(
        f"Left out {rows} without an id, from {table.origin.locate(first)}, where column "
        f"{column!r} is {'empty' if value is None else repr(value)}."
    )
    return mask & ~is_missing


def _number_feature_rows(
    features: FeatureMatrix, edge_ids: pl.Series, notes: list[str]
) -> NodeTable:
    """Return the node table of a feature matrix whose row numbers are the ids of the edges."""
    row_count, source = features.matrix.shape[0], features.source
    if (ids := id_matching.infer_row_ids(row_count, edge_ids)) is None:
        raise InputError(
            f"There are {row_count:,} rows in {source}, and the {len(edge_ids):,} ids in the edges "
            f"({format_examples(edge_ids)}) are not its row numbers. Pass as `nodes` a table that "
            "lists the ids in the order of the rows."
        )
    notes.append(f"The ids count the rows of {source} from {ids[0]}.")
    table = SourceTable.from_frame(ids.to_frame(), source, first=0)
    return NodeTable(table.with_frame(pl.DataFrame()), ids, ids.clear())


def _join_tables(
    edges: EdgeList,
    node_tables: list[NodeTable],
    match: IdMatch | None,
    features: FeatureMatrix | None,
    directed: bool,
    notes: list[str],
) -> GraphData:
    excluded = pl.concat([edges.ids.clear(), *(each.excluded for each in node_tables)]).unique()
    if len(excluded):
        edges = edges.drop_nodes(excluded, notes)
        node_tables = [each.drop_nodes(excluded) for each in node_tables]

    ids, source, target = edges.ids, edges.source, edges.target
    if node_tables:
        if match is None or len(node_tables) > 1 or len(excluded):
            codes, ids = factorize_ids(pl.concat([*(each.ids for each in node_tables), edges.ids]))
            match = IdMatch(ids, codes[len(codes) - len(edges.ids) :])
        ids, rows = match
        source, target = remap_codes(source, rows), remap_codes(target, rows)
        first = node_tables[0].table
        if unlisted_count := len(ids) - len(first):
            unlisted = format_count(unlisted_count, "node")
            notes.append(f"Kept {unlisted} with no row in {first.source}.")
    if not len(ids):
        raise InputError("The graph has no nodes.")
    check_graph_size(len(ids), len(source), "the graph")
    adjacency = merge_edges(source, target, edges.weights, len(ids), directed, notes)
    columns = join_columns(node_tables, ids, notes)
    matrix = align_features(features, ids, notes) if features else None
    times, edge_rows = edges.times, None
    if times is not None:
        times, has_later_repeats = compute_earliest_times(
            source, target, edges.weights, times, adjacency, directed
        )
        if has_later_repeats:
            edge_rows = EdgeRows(source, target, Table(ids.clear()), edges.weights, edges.times)
    if edges.id_spaces is not None:
        partitions: np.ndarray | None = compute_partitions(ids, edges.id_spaces)
    else:
        if len(source) > spool.get_chunk_size():  # Distinct nodes suffice, and fit in memory.
            source, target = (np.flatnonzero(count_codes(c, len(ids))) for c in (source, target))
        partitions = infer_sides_from_edges(source, target, len(ids))
    return GraphData.from_adjacency(
        ids,
        adjacency,
        nodes=columns,
        features=matrix,
        indexed_features=features is not None and features.is_indexed,
        directed=directed,
        notes=tuple(notes),
        origin=node_tables[0].table.origin if node_tables else None,
        partitions=partitions,
        edge_times=times,
        id_spaces=edges.id_spaces,
        unused_time_columns=edges.unused_time_columns,
        edge_rows=edge_rows,
        has_later_repeats=edge_rows is not None,
    )
