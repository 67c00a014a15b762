"""Opening of a prepared graph, with reading options and an optional extra node table."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count, format_names
from gcnkit.graph import GraphData
from gcnkit.io.prepared.directory import map_blob, read_manifest, translate_read_errors
from gcnkit.io.prepared.serialization import map_graph
from gcnkit.io.reading.assembly import match_node_table
from gcnkit.io.reading.files import locate_file
from gcnkit.io.reading.formats import read_tables
from gcnkit.io.reading.id_index import find_id_indices
from gcnkit.io.reading.node_table import NodeTable, build_node_table, join_columns
from gcnkit.io.reading.parsed_graph import EMBEDDED_NODES_ROLE
from gcnkit.io.reading.saved_options import resolve_saved_options
from gcnkit.io.reading.selection import drop_ignored_columns
from gcnkit.io.reading.source_table import SourceTable
from gcnkit.options.reading import ReadOptions, ReadRecord
from gcnkit.parsing.names import match_columns, normalize_name
from gcnkit.parsing.numbers import infer_cell_format

# These describe the extra node table, if there is one.
_FILE_OPTIONS = ("encoding", "sep", "header", "sheet")


def open_prepared_graph(
    directory: Path, nodes: Any, features: Any, time: str | None, options: ReadOptions
) -> GraphData:
    """Map the graph in `directory`. The other arguments are those of `read_graph`.

    Raises:
        InputError: The directory is damaged, or an option asks for a different graph.
    """
    manifest = read_manifest(directory)
    with translate_read_errors(directory):
        graph = map_graph(map_blob(directory, manifest), manifest)
    record = graph.read_record
    assert record is not None
    if features is not None:
        raise _build_option_error(directory, "`features`")

    notes: list[str] = []
    tables = {}
    if nodes is not None:
        tables = read_tables({"nodes": locate_file(nodes, "nodes")}, options, notes)
        tables["nodes"].require_rows("nodes")
    tables[EMBEDDED_NODES_ROLE] = SourceTable.from_frame(graph.nodes, str(directory))
    # The columns of the original tables that the graph does not hold may be named too.
    dropped = [name for name in record.columns["nodes"] if name not in graph.nodes.columns]
    headers = {}
    for role, names in (("edges", record.columns["edges"]), ("nodes at prepare", dropped)):
        frame = pl.DataFrame(schema=list(dict.fromkeys(names)))
        headers[role] = SourceTable.from_frame(frame, str(directory))
    options = resolve_saved_options(options, tables | headers, notes)
    _check_options(directory, graph, record, time, options, has_node_table=nodes is not None)

    kept = drop_ignored_columns(tables | headers, {}, options, [])
    for option in ("src", "dst", "weight"):
        if (name := record.used.get(option)) and name not in kept["edges"].columns:
            raise _build_option_error(directory, f"`ignore={name!r}`")
    for role, table in tables.items():
        if ignored := [name for name in table.columns if name not in kept[role].columns]:
            notes.append(f"Ignored {format_names(ignored)} in {table.source}.")

    node_table = graph.node_table
    if nodes is not None or kept[EMBEDDED_NODES_ROLE].frame.width < graph.nodes.width:
        sources = [NodeTable(kept[EMBEDDED_NODES_ROLE], graph.ids, graph.ids.clear())]
        if nodes is not None:
            extra, cell_format = kept["nodes"], node_table.cell_format
            sources.insert(0, _match_node_table(directory, extra, graph, options, notes))
            cell_format = infer_cell_format(cell_format, extra.frame, extra.origin.separator)
            # The stored line numbers are not those of the new columns.
            node_table = replace(node_table, origin=None, cell_format=cell_format)
        node_table = replace(node_table, columns=join_columns(sources, graph.ids, notes))
    time_columns = tuple(n for n in graph.unused_time_columns if n in kept["edges"].columns)
    return graph.replace(
        node_table=node_table,
        unused_time_columns=time_columns,
        notes=(*graph.notes, *notes),
        read_record=_merge_options(record, options, tables),
    )


def _merge_options(
    record: ReadRecord, options: ReadOptions, tables: dict[str, SourceTable]
) -> ReadRecord:
    """Add to `record` those `options` that act on node columns, and the new column names."""
    given, merged = options.get_non_default_values(), dict(record.options)
    for name in given.keys() & {"ignore", "type"}:
        merged[name] = [*merged.get(name, ()), *given[name]]
    if options.thousands is not None or options.decimal is not None:
        merged = {name: v for name, v in merged.items() if name not in ("thousands", "decimal")}
    merged |= {name: given[name] for name in given.keys() & {"thousands", "decimal", "date_format"}}
    added = tables["nodes"].columns if "nodes" in tables else []
    columns = record.columns | {"nodes": list(dict.fromkeys([*record.columns["nodes"], *added]))}
    return replace(record, options=merged, columns=columns)


def _build_option_error(directory: Path, option: str, remedy: str = "Leave it out") -> InputError:
    return InputError(
        f"{option} does not apply to the prepared graph {directory}, which was read without it. "
        f"{remedy}, or run gcnkit prepare again with it."
    )


def _check_options(
    directory: Path,
    graph: GraphData,
    record: ReadRecord,
    time: str | None,
    options: ReadOptions,
    has_node_table: bool,
) -> None:
    """Raise `InputError` unless `time` and `options` select the graph that was prepared."""
    columns = {"src": options.src, "dst": options.dst, "weight": options.weight, "time": time}
    for option, name in (columns | {"id": None if has_node_table else options.id}).items():
        candidates = record.columns["nodes" if option == "id" else "edges"]
        if name and record.used.get(option) not in match_columns(candidates, name):
            raise _build_option_error(directory, f"`{option}={name!r}`")

    prepared = ReadOptions(**record.options)
    expected = {
        "directed": graph.directed,
        "id_spaces": "separate" if graph.id_spaces else "shared",
        "layout": prepared.layout,
        **{name: getattr(prepared, name) for name in _FILE_OPTIONS if not has_node_table},
    }
    for option, value in options.get_non_default_values().items():
        if value != expected.get(option, value) and value != ("utf-8",):
            keyword = f"`{option}`" if isinstance(value, tuple) else f"`{option}={value!r}`"
            raise _build_option_error(directory, keyword)

    prepared_conditions = set(map(normalize_name, prepared.where))
    for condition in options.where:
        if normalize_name(condition) not in prepared_conditions:
            remedy = "Leave it out (in predict, `where=''`)"
            raise _build_option_error(directory, f"`where={condition!r}`", remedy)
    if options.where and (others := prepared_conditions - set(map(normalize_name, options.where))):
        raise InputError(
            f"`where` does not apply: the prepared graph {directory} was also read with "
            f"{format_names(sorted(others))}. Leave it out, or run gcnkit prepare again."
        )


def _match_node_table(
    directory: Path, table: SourceTable, graph: GraphData, options: ReadOptions, notes: list[str]
) -> NodeTable:
    table, column, match = match_node_table(table, graph.ids, options, notes, graph.id_spaces)
    node_table = build_node_table(table, column, np.ones(len(table), bool), notes, not match)
    if len(unknown := np.flatnonzero(find_id_indices(node_table.ids, graph.ids) < 0)):
        raise InputError(
            f"{node_table.table.origin.locate(unknown[0])}: the prepared graph {directory} has no "
            f"node {node_table.ids[int(unknown[0])]!r} (unknown ids are in "
            f"{format_count(len(unknown), 'row')}). Remove such rows, or run gcnkit prepare again "
            "with them."
        )
    return node_table
