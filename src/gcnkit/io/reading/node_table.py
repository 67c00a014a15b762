"""Node tables with one row for each id, and their join."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count, format_names
from gcnkit.io.reading.id_index import factorize_ids, find_id_indices
from gcnkit.io.reading.source_table import SourceTable, format_ids, read_ids
from gcnkit.storage import spool


@dataclass(frozen=True, eq=False)
class NodeTable:
    """A node table with one row for each id.

    Attributes:
        table: The rows, without the id column.
        ids: The id of each row.
        excluded: The ids that ``where`` removed.
    """

    table: SourceTable
    ids: pl.Series
    excluded: pl.Series

    def drop_nodes(self, ids: pl.Series) -> Self:
        mask = find_id_indices(self.ids, ids) < 0
        return replace(self, table=self.table.select_rows(mask), ids=self.ids.filter(mask))


def build_node_table(
    table: SourceTable,
    column: str,
    row_mask: np.ndarray,
    notes: list[str],
    may_repeat: bool = True,
    remedy: str = "name another id column with `id`",
) -> NodeTable:
    """Keep the rows of ``row_mask``, and merge those that have the same id in ``column``.

    Args:
        may_repeat: False if the ids are known to be distinct.
        remedy: The advice for rows that share an id and differ.
    """
    dropped = format_ids(table.frame[column]).filter(~row_mask).drop_nulls()
    table = table.select_rows(row_mask)
    ids = read_ids(table, column, "id")
    if may_repeat:
        is_first = _find_first_rows(table, ids, notes, remedy)
        table, ids = table.select_rows(is_first), ids.filter(is_first)
    excluded = dropped.filter(find_id_indices(dropped, ids) < 0) if len(dropped) else dropped
    return NodeTable(table.drop_columns([column, table.index_column]), ids, excluded)


def join_columns(node_tables: list[NodeTable], ids: pl.Series, notes: list[str]) -> pl.DataFrame:
    """Return the columns of all tables, with a row for each id. Of equal names, the first wins."""
    columns: dict[str, pl.Series] = {}
    for node_table in node_tables:
        frame = node_table.table.frame
        if frame.width and node_table.ids.equals(ids[: len(frame)]):
            if missing_count := len(ids) - len(frame):
                frame = frame.vstack(frame.clear(missing_count))
        elif frame.width:
            rows = pl.Series(find_id_indices(ids, node_table.ids))
            rows = rows.set(rows < 0, None)
            frame = spool.store_columns(cells.gather(rows) for cells in frame)
        if shadowed := [name for name in frame.columns if name in columns]:
            source = node_table.table.source
            notes.append(f"The node table replaces {format_names(shadowed)} of {source}.")
        columns |= {cells.name: cells for cells in frame if cells.name not in columns}
    return pl.DataFrame(columns)


def _find_first_rows(
    table: SourceTable, ids: pl.Series, notes: list[str], remedy: str
) -> np.ndarray:
    """Return the mask of each id's first row. Rows that share an id must be equal."""
    codes, distinct_ids = factorize_ids(ids)
    if len(distinct_ids) == len(ids):
        return np.ones(len(ids), bool)
    first_rows = np.unique(codes, return_index=True)[1][codes]
    is_first = first_rows == np.arange(len(ids))
    duplicates, origin = np.flatnonzero(~is_first), table.origin
    for name in table.columns:
        later, earlier = (table.frame[name].gather(r) for r in (duplicates, first_rows[duplicates]))
        if name != ids.name and (differs := later.ne_missing(earlier)).any():
            index = differs.arg_true()[0]
            row = int(duplicates[index])
            raise InputError(
                f"The id {ids[row]!r} is at {origin.locate(first_rows[row])} and again at "
                f"{origin.unit} {origin.row_numbers[row]}, with {earlier[index]!r} and "
                f"{later[index]!r} in column {name!r}. Keep one of the rows, or {remedy}."
            )
    notes.append(f"Merged {format_count(len(duplicates), 'repeated row')} in {table.source}.")
    return is_first
