"""The options that select rows and columns: ``where`` and ``ignore``."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_names
from gcnkit.io.reading.source_table import SourceTable, format_ids
from gcnkit.options.reading import ReadOptions, split_role
from gcnkit.parsing.names import find_column, match_columns
from gcnkit.storage import spool

_MAX_EXAMPLE_VALUES = 10

type Tables = Mapping[str, SourceTable]  # by role


def drop_ignored_columns(
    tables: Tables, protected: Mapping[str, Sequence[str]], options: ReadOptions, notes: list[str]
) -> dict[str, SourceTable]:
    """Drop the columns of ``options.ignore``, except those that are ``protected`` for a role."""
    ignored: dict[str, dict[str, None]] = {role: {} for role in tables}
    for value in options.ignore:
        is_one_name = any(match_columns(table.columns, value) for table in tables.values())
        for name in [value] if is_one_name else filter(None, map(str.strip, value.split(","))):
            for role, column in _find_columns(tables, name, "ignore").items():
                if column not in protected.get(role, ()):
                    ignored[role][column] = None
    result = dict(tables)
    for role, table in tables.items():
        if ignored[role]:
            notes.append(f"Ignored {format_names(list(ignored[role]))} in {table.source}.")
            result[role] = table.drop_columns(ignored[role])
    return result


def compute_row_masks(
    tables: Tables, options: ReadOptions, notes: list[str]
) -> dict[str, np.ndarray]:
    """Evaluate ``options.where``: any of a column's values must match, in all named columns."""
    alternatives: dict[str, dict[str, list[np.ndarray]]] = {}
    for condition in filter(None, options.where):
        name, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"`where` must have the form COLUMN=VALUE, got {condition!r}.")
        columns = _find_columns(tables, name.strip(), "where")
        cells = {role: tables[role].frame[column] for role, column in columns.items()}
        # If both tables have the column, the condition applies to those that have the value.
        matches = {role: _match_value(column, value.strip()) for role, column in cells.items()}
        matches = {role: mask for role, mask in matches.items() if mask.any()}
        if not matches:
            raise InputError(
                f"`where`: {condition!r} matches no row. The column's values include "
                f"{format_names(_list_example_values(cells.values())) or 'only empty cells'}."
            )
        for role, mask in matches.items():
            alternatives.setdefault(role, {}).setdefault(columns[role], []).append(mask)

    masks = {role: np.broadcast_to(True, len(table)) for role, table in tables.items()}
    for role, groups in alternatives.items():
        masks[role] = spool.concatenate_arrays(
            np.all([np.any([m[rows] for m in group], axis=0) for group in groups.values()], axis=0)
            for rows in spool.list_chunks(len(tables[role]))
        )
        kept_count, source = np.count_nonzero(masks[role]), tables[role].source
        if not kept_count:
            raise InputError(f"No row of {source} meets every `where` condition.")
        notes.append(f"`where` kept {kept_count:,} of the {len(masks[role]):,} {role} in {source}.")
    return masks


def _find_columns(tables: Tables, name: str, option: str) -> dict[str, str]:
    """Return the column that ``name`` means in each table that has one."""
    prefix, name = split_role(name)
    candidates = {role: table for role, table in tables.items() if role.startswith(prefix or "")}
    columns = {
        role: find_column(table.columns, name, option, table.source)
        for role, table in candidates.items()
        if match_columns(table.columns, name)
    }
    if not columns:  # Raise the error that lists the available columns.
        names = dict.fromkeys(column for table in candidates.values() for column in table.columns)
        sources = " or ".join(dict.fromkeys(table.source for table in candidates.values()))
        find_column(names, name, option, sources or f"the {prefix}")
    return columns


def _match_value(column: pl.Series, value: str) -> np.ndarray:
    """Return the mask of cells that equal ``value`` exactly, or else in any case or as numbers."""
    predicates: list[Callable[[pl.Series], pl.Series]] = [
        lambda cells: format_ids(cells).fill_null("") == value,
        lambda cells: format_ids(cells).fill_null("").str.to_lowercase() == value.lower(),
    ]
    if column.dtype.is_numeric():
        predicates.append(lambda cells: cells == pl.Series([value]).cast(cells.dtype, strict=False))
    for predicate in predicates:
        mask = spool.concatenate_arrays(
            predicate(chunk).fill_null(False).to_numpy() for chunk in spool.split_column(column)
        )
        if mask.any():
            break
    return mask


def _list_example_values(columns: Iterable[pl.Series]) -> list[str]:
    chunks = (format_ids(chunk) for column in columns for chunk in spool.split_column(column))
    heads = (c.drop_nulls().unique(maintain_order=True)[:_MAX_EXAMPLE_VALUES] for c in chunks)
    return list(dict.fromkeys(value for head in heads for value in head))[:_MAX_EXAMPLE_VALUES]
