"""An edge table as arrays of node indices, weights and times."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count, format_names
from gcnkit.io.reading import edge_columns
from gcnkit.io.reading.column_names import normalize_column_name
from gcnkit.io.reading.id_index import (
    compact_codes,
    count_codes,
    factorize_endpoints,
    factorize_ids,
    find_id_indices,
    remap_codes,
)
from gcnkit.io.reading.id_matching import check_endpoint_formats, find_id_column
from gcnkit.io.reading.id_spaces import IdSpaces, infer_id_spaces, qualify_endpoints
from gcnkit.io.reading.matrices import check_graph_size
from gcnkit.io.reading.parsed_graph import ENDPOINT_COLUMNS
from gcnkit.io.reading.source_table import (
    MISSING_ID_MARKERS,
    SourceTable,
    drop_totals_row,
    expand_scientific_ids,
    format_ids,
    read_ids,
)
from gcnkit.options.reading import ReadOptions
from gcnkit.parsing.names import find_column
from gcnkit.storage import spool


@dataclass(frozen=True, eq=False)
class EdgeList:
    """Edges in input order. `source` and `target` are indices into `ids`.

    Attributes:
        columns: The column that was read for each of ``src``, ``dst``, ``weight`` and ``time``.
        directed: Whether the table declares a direction.
        id_spaces, unused_time_columns: As in `GraphData`.
    """

    ids: pl.Series
    source: np.ndarray
    target: np.ndarray
    weights: np.ndarray | None = None
    times: np.ndarray | None = None
    columns: dict[str, str | None] = field(default_factory=dict)
    directed: bool = False
    id_spaces: IdSpaces | None = None
    unused_time_columns: tuple[str, ...] = ()

    def select_edges(self, mask: np.ndarray) -> Self:
        """Keep the edges where ``mask`` is true, and all ids."""
        chunks = spool.list_chunks(len(mask))
        selected: dict[str, Any] = {
            name: spool.concatenate_arrays(array[rows][mask[rows]] for rows in chunks)
            for name, array in self.get_arrays().items()
        }
        return replace(self, **selected)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields that have one value per edge."""
        arrays = {name: getattr(self, name) for name in ("source", "target", "weights", "times")}
        return {name: array for name, array in arrays.items() if array is not None}

    def find_edges_between(self, node_mask: np.ndarray) -> np.ndarray:
        """Return the mask of the edges whose two endpoints are in ``node_mask``."""
        return spool.concatenate_arrays(
            node_mask[self.source[rows]] & node_mask[self.target[rows]]
            for rows in spool.list_chunks(len(self.source))
        )

    def drop_nodes(self, ids: pl.Series, notes: list[str]) -> Self:
        """Drop the edges that touch ``ids``, and the ids that no other edge uses."""
        mask = self.find_edges_between(find_id_indices(self.ids, ids) < 0)
        if mask.all():
            return self
        if not mask.any():
            raise InputError("No edges are left between the nodes that `where` keeps.")
        count = format_count(len(mask) - int(np.count_nonzero(mask)), "edge")
        notes.append(f"Left out {count} to nodes that `where` drops.")
        edges = self.select_edges(mask)
        source, target, ids = compact_codes(edges.source, edges.target, self.ids)
        return replace(edges, ids=ids, source=source, target=target)


def read_edges(
    table: SourceTable,
    node_table: SourceTable | None,
    is_parsed_graph: bool,
    time: str | None,
    options: ReadOptions,
    notes: list[str],
) -> EdgeList:
    """Find the endpoint, weight and time columns of ``table``, and factorize its ids.

    Args:
        node_table: The user's node table, which shows whether an id such as ``NA`` is a node.
        is_parsed_graph: Whether ``table`` belongs to a `ParsedGraph`, whose ids are final.
    """
    check_graph_size(0, len(table), table.source)
    if time is not None:
        time = find_column(table.columns, time, "time", table.source)
        if (is_parsed_graph and time in ENDPOINT_COLUMNS) or len(table.columns) < 3:
            raise InputError(f"`time={time!r}` is an endpoint of the edges in {table.source}.")

    def drop_time(table: SourceTable) -> SourceTable:
        return table if time is None else table.with_frame(table.frame.drop(time))

    if is_parsed_graph:
        endpoints = ENDPOINT_COLUMNS
        source, target, ids = factorize_endpoints(*(read_ids(table, n, n) for n in endpoints))
        edges = EdgeList(ids, source, target)
    else:
        endpoints = edge_columns.find_endpoints(drop_time(table), options)
        table = drop_totals_row(table, list(endpoints), None, notes)
        table, edges = _read_endpoints(table, endpoints, node_table, options, notes)

    weight = edge_columns.find_weight_column(drop_time(table), endpoints, options)
    route = "" if is_parsed_graph else f", from column {endpoints[0]!r} to {endpoints[1]!r}"
    weighted = "" if weight is None else f", with weights in {weight!r}"
    rows = format_count(len(table), "edge row")
    notes.append(f"Read {rows} from {table.source}{route}{weighted}.")
    unused = [column for column in table.columns if column not in (*endpoints, weight, time)]
    fill = 1 if is_parsed_graph else None
    edges = replace(
        edges,
        weights=None if weight is None else edge_columns.read_weights(table, weight, fill, options),
        times=None if time is None else edge_columns.read_times(table, time, options),
        columns={"src": endpoints[0], "dst": endpoints[1], "weight": weight, "time": time},
        directed=any(re.match(r"asym\b", comment) for comment in table.comments[:1]),  # KONECT
        unused_time_columns=edge_columns.find_time_columns(table, unused, options),
    )
    if (direction := _find_direction_column(table, unused)) is not None:
        unused.remove(direction)
        edges = _apply_directions(edges, table, direction, options)
    if unused:
        hint = "; `weight` names one for weights" if weight is None else ""
        notes.append(f"Did not use {format_names(unused)} of the edges{hint}.")
    return edges


def _read_endpoints(
    table: SourceTable,
    endpoints: tuple[str, str],
    node_table: SourceTable | None,
    options: ReadOptions,
    notes: list[str],
) -> tuple[SourceTable, EdgeList]:
    """Return ``table`` with one row per edge, and its edges.

    Each check looks at the distinct ids, so a clean table is scanned only once.
    """
    sources, targets = table.frame[list(endpoints)]
    if isinstance(targets.dtype, pl.List) and not sources.dtype.is_nested():
        table = table.explode_lists(targets)
    for column, other in ((sources, targets), (targets, sources)):
        # pandas writes an integer column that has missing values as floats.
        is_widened = column.dtype == pl.String and column.has_nulls() and not other.has_nulls()
        if is_widened and column.str.contains(r"^[0-9]+\.0$").all():
            table = table.with_columns(column.str.strip_suffix(".0"))
    source, target, ids = factorize_endpoints(*table.frame[list(endpoints)])
    if options.layout != "edge-list" and (lists := _split_target_lists(ids, source)) is not None:
        notes.append(f"Cells of {endpoints[1]!r} list several targets; each is read as an edge.")
        table = table.explode_lists(lists.gather(target).alias(endpoints[1]))
        source, target, ids = factorize_endpoints(*table.frame[list(endpoints)])
    check_endpoint_formats(table.frame[endpoints[0]], table.frame[endpoints[1]], table)

    normalized = expand_scientific_ids(ids, table.source)
    if markers := _find_missing_markers(EdgeList(ids, source, target), node_table, options, notes):
        normalized = normalized.replace(markers, None)
    if normalized is not ids:
        codes, ids = factorize_ids(normalized)
        source, target = remap_codes(source, codes), remap_codes(target, codes)

    spaces = infer_id_spaces(table, endpoints, (source, target), ids, node_table, options)
    if spaces is not None:
        source, target, ids = qualify_endpoints(source, target, ids, spaces)
        notes.append(
            f"{spaces[0]!r} and {spaces[1]!r} are two kinds of node, with separate id spaces; "
            '`id_spaces="shared"` makes equal ids one node.'
        )
    edges = EdgeList(ids, source, target, id_spaces=spaces)
    if not ids.has_nulls():
        return table, edges

    # A row with one endpoint lists a node without an edge.
    is_present = ids.is_not_null().to_numpy()
    mask = edges.find_edges_between(is_present)
    _check_incomplete_rows(table, endpoints, edges, mask)
    rows = format_count(len(mask) - int(np.count_nonzero(mask)), "row")
    cause = "" if not markers else f" (empty or {format_names(markers)})"
    notes.append(
        f"Kept the node and no edge for {rows} of {table.source} with a missing endpoint{cause}."
    )
    edges, codes = edges.select_edges(mask), (is_present.cumsum() - 1).astype(np.int32)
    source, target = remap_codes(edges.source, codes), remap_codes(edges.target, codes)
    return table.select_rows(mask), EdgeList(ids.drop_nulls(), source, target, id_spaces=spaces)


def _split_target_lists(ids: pl.Series, source: np.ndarray) -> pl.Series | None:
    """Return each id as a list of ids, if target cells such as ``"bo,cy"`` list other nodes."""
    if not ids.str.contains(r"[,;| \[]").any():
        return None
    is_source = count_codes(source, len(ids)) > 0
    is_bracketed = ids.str.contains(r"^\[.*\]$").fill_null(False)
    targets = ids.filter(~is_source)
    separator = next((m for m in ";|, " if targets.str.contains(m, literal=True).any()), ",")
    is_list = is_bracketed | ids.str.contains(separator, literal=True).fill_null(False)
    if not is_list.any() or is_source[is_list.to_numpy()].any():
        return None
    if ids.filter(is_list).str.contains(r"^[0-9]{1,3}([, ][0-9]{3})+$").all():
        return None  # Numbers with thousands separators.
    item = pl.element().str.strip_chars(" '\"")
    lists = ids.str.strip_chars("[]{}").str.split(separator).list.eval(item.filter(item != ""))
    items = lists.filter(is_list).list.unique().explode(empty_as_null=False).alias("item")
    counts = items.value_counts()
    # Items are nodes if they also occur alone or in several lists, unlike those of "Lee, Ann".
    is_node = counts["item"].is_in(ids.filter(~is_list).implode())
    is_node |= (counts["count"] > 1) & (separator in ";|")
    is_evident = is_list.equals(is_bracketed)
    is_evident |= separator == ";" and 5 * is_list.sum() > len(targets)
    if 2 * is_node.sum() < len(counts) and not is_evident:
        return None
    return lists.zip_with(is_list, ids.to_frame().select(pl.concat_list(pl.all())).to_series())


def _find_missing_markers(
    edges: EdgeList, node_table: SourceTable | None, options: ReadOptions, notes: list[str]
) -> list[str]:
    """Return the ids, such as ``NA``, that stand for a missing endpoint and not for a node."""
    is_marker = edges.ids.is_in(["", *MISSING_ID_MARKERS]).fill_null(False)
    if not is_marker.any():
        return []
    markers = edges.ids.filter(is_marker).to_list()
    others = edges.ids.filter(~is_marker).drop_nulls()
    if node_table is not None:
        listed = format_ids(node_table.frame[find_id_column(node_table, others, options)])
        return [marker for marker in markers if not marker or (listed == marker).sum() != 1]
    out_degrees, in_degrees = (count_codes(c, len(edges.ids)) for c in (edges.source, edges.target))
    are_numbers = len(others) > 2 and others.str.contains("^-?(0|[1-9][0-9]*)$").all()
    missing = []
    for marker, code in zip(markers, is_marker.arg_true(), strict=True):
        # Like a node, it is rare, or has edges in both directions, or is among country codes.
        is_node = out_degrees[code] + in_degrees[code] < 2
        is_node |= out_degrees[code] > 0 and in_degrees[code] > 0
        is_node |= marker == "NA" and others.str.contains("^[A-Z]{2}$").any()
        if marker and is_node and not are_numbers:
            notes.append(f"The id {marker!r} is read as a node. Empty the cell if it is missing.")
        else:
            missing.append(marker)
    return missing


def _check_incomplete_rows(
    table: SourceTable, endpoints: tuple[str, str], edges: EdgeList, is_complete: np.ndarray
) -> None:
    """Reject a row with an empty endpoint if the other cell is a remark, or if there is no edge."""
    complete, size = edges.select_edges(is_complete), len(edges.ids)
    is_connected = count_codes(complete.source, size) + count_codes(complete.target, size) > 0
    # A remark has spaces where the ids have none, and otherwise a colon or over five words.
    ids_have_spaces = edges.ids.filter(is_connected).str.contains(" ").any()
    pattern = r": |^\S+( \S+){5}" if ids_have_spaces else " "
    is_remark = edges.ids.str.contains(pattern).fill_null(False).to_numpy() & ~is_connected
    is_invalid = ~edges.find_edges_between(~is_remark) if is_connected.any() else ~is_complete
    if is_invalid.any():
        for column, noun in zip(endpoints, ENDPOINT_COLUMNS, strict=True):
            read_ids(table.select_rows(is_invalid), column, noun)


def _find_direction_column(table: SourceTable, columns: list[str]) -> str | None:
    """Return Gephi's column ``Type``, if each of its cells is Directed or Undirected."""
    for name in columns:
        if normalize_column_name(name) == "type" and table.frame[name].count():
            chunks = map(format_ids, spool.split_column(table.frame[name]))
            if all(chunk.str.contains("(?i)^(un)?directed$").all() for chunk in chunks):
                return name
    return None


def _apply_directions(
    edges: EdgeList, table: SourceTable, column: str, options: ReadOptions
) -> EdgeList:
    """Mark ``edges`` as directed if any row is. The undirected rows then run both ways."""
    cells = pl.col(column).cast(pl.String).str.to_lowercase()
    is_directed = table.compute_mask(cells.eq_missing("directed"))
    if not is_directed.any() or is_directed.all() or options.directed is False:
        return replace(edges, directed=bool(is_directed.any()))
    extra = edges.select_edges(~is_directed & (edges.source != edges.target))
    reverse = replace(extra, source=extra.target, target=extra.source).get_arrays()
    combined: dict[str, Any] = {
        name: spool.concatenate_arrays([array, reverse[name]])
        for name, array in edges.get_arrays().items()
    }
    return replace(edges, **combined, directed=True)
