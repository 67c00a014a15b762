"""A table of node pairs to score."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.graph import GraphData
from gcnkit.io.reading.column_names import get_entity_name
from gcnkit.io.reading.edge_columns import find_endpoints
from gcnkit.io.reading.files import locate_file
from gcnkit.io.reading.formats import read_tables
from gcnkit.io.reading.id_index import find_id_indices
from gcnkit.io.reading.source_table import SourceTable, expand_scientific_ids, read_ids
from gcnkit.options.reading import ReadOptions
from gcnkit.parsing.names import match_columns


def read_pairs(pairs: Any, graph: GraphData, options: ReadOptions | None = None) -> np.ndarray:
    """Return the ``[2, count]`` node indices of a file, data frame or list of id pairs, in order.

    Of the edge table's ``options``, the encoding applies, and ``src`` and ``dst`` if the table has
    those columns. With two id spaces, sources are looked up in the first and targets in the second.
    """
    options = options or ReadOptions()
    pair_options = ReadOptions(encoding=options.encoding)
    if isinstance(pairs, np.ndarray) and pairs.shape[1:] != (2,) and len(pairs) == 2:
        pairs = pairs.T  # An edge_index.
    node_table = SourceTable.from_frame(pl.DataFrame(graph.output_ids), "the graph")
    sources = {"edges": locate_file(pairs, "edges"), "nodes": node_table}
    table = read_tables(sources, pair_options, [])["edges"]
    source = "the table of pairs" if table.source == "the edge table" else table.source
    table = replace(table, origin=replace(table.origin, source=source))
    table.require_rows("pairs")
    if all(name and match_columns(table.columns, name) for name in (options.src, options.dst)):
        pair_options = replace(pair_options, src=options.src, dst=options.dst)

    columns = find_endpoints(table, pair_options)
    spaces = graph.id_spaces
    if spaces and list(map(get_entity_name, columns)) == list(map(get_entity_name, spaces[::-1])):
        columns = (columns[1], columns[0])
    endpoints = zip(columns, ("source", "target"), strict=True)
    ids = [expand_scientific_ids(read_ids(table, *endpoint), source) for endpoint in endpoints]
    if spaces:
        prefixes = [f"{space}:" for space in spaces]
        ids = [p + each.str.strip_prefix(p) for p, each in zip(prefixes, ids, strict=True)]
    indices = np.stack([find_id_indices(each, graph.ids) for each in ids])
    if len(invalid_rows := np.flatnonzero((indices < 0).any(0))):
        row = int(invalid_rows[0])
        raise InputError(
            f"{table.origin.locate(row)}: the graph has no node "
            f"{ids[indices[:, row].argmin()][row]!r} (unknown ids are in "
            f"{format_count(len(invalid_rows), 'row')} of `pairs`). Write ids as the edges do, and "
            "give a new node a row in `nodes`."
        )
    return indices.astype(np.int32)
