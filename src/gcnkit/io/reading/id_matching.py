"""Which column of the node table holds the ids, and whether they are those of the edges."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count, format_names
from gcnkit.io.reading.column_names import find_id_columns, is_id_like_name, normalize_column_name
from gcnkit.io.reading.id_index import factorize_ids
from gcnkit.io.reading.source_table import (
    MISSING_ID_MARKERS,
    SourceTable,
    deduplicate_names,
    format_examples,
    format_ids,
    make_serial_ids,
)
from gcnkit.options.reading import ReadOptions
from gcnkit.parsing.names import find_column
from gcnkit.storage import spool

_MIN_COVERAGE = 0.5
_HIGH_COVERAGE = 0.9
_MIN_DISTINCT_SHARE = 0.8  # of a column that may be a key
_MAX_COMPARED_COLUMNS = 200
_ZERO_FRACTION = r"^([+-]?[0-9]+)[.,]0+$"
_FORMATTED_NUMBER = (
    r"^[+-]?([0-9]+[.,]0+|[0-9](\.[0-9]+)?[eE]\+[0-9]+|[1-9][0-9]{0,2}([.,\s'][0-9]{3})+)$"
)
_NUMBER_FORMAT = "number format"
# For each way in which two spellings of an id can differ, the expression that removes it.
_NORMALIZERS = {
    _NUMBER_FORMAT: pl.when(~pl.first().str.contains(_FORMATTED_NUMBER))
    .then(pl.first())
    .when(pl.first().str.contains("[eE]"))
    .then(pl.first().cast(pl.Float64, strict=False).cast(pl.Int64, strict=False).cast(pl.String))
    .otherwise(pl.first().str.replace(_ZERO_FRACTION, "$1").str.replace_all(r"[.,\s']", "")),
    "leading zeros": pl.first().str.replace(r"^0+([0-9]+)$", "$1"),
    "letter case or width": pl.first().str.normalize("NFKC").str.to_lowercase(),
    "spaces or punctuation": pl.first().str.replace_all(r"[\s,.'’]", ""),
}


class IdMatch(NamedTuple):
    """The ids of a node table followed by those only in the edges, and the row of each edge id."""

    ids: pl.Series
    rows: np.ndarray


def find_named_id_column(table: SourceTable, options: ReadOptions) -> str | None:
    """Return the id column if the options, its name or its position identify it."""
    if options.id:
        return find_column(table.columns, options.id, "id", table.source)
    if not table.has_header and table.columns:
        return table.columns[0]
    names = find_id_columns(table.columns)
    # NodeXL has the ids in Vertex, and its own row numbers in ID.
    has_rival = any(normalize_column_name(name) == "vertex" for name in table.columns)
    return names[0] if len(names) == 1 and not has_rival else None


def find_id_column(table: SourceTable, edge_ids: pl.Series, options: ReadOptions) -> str:
    """Return the id column, given the distinct ids that the edges use."""
    if (named := find_named_id_column(table, options)) is not None:
        return named
    coverage = _compute_coverage(table, edge_ids)
    best = max(coverage.values(), default=0)
    columns = [column for column, share in coverage.items() if share == best > 0]
    # Row numbers may match by chance, so an id-like name and a real column take precedence.
    columns = (
        [column for column in columns if is_id_like_name(column)]
        or [column for column in columns if column != table.index_column]
        or columns
    )
    if columns and best >= _MIN_COVERAGE:
        first = format_ids(table.frame[columns[0]])
        if all(first.equals(format_ids(table.frame[column])) for column in columns[1:]):
            return columns[0]
    elif table.columns and (is_id_like_name(table.columns[0]) or columns == table.columns[:1]):
        return table.columns[0]
    raise InputError(
        f"{'Several columns' if best >= _MIN_COVERAGE else 'None of the columns'} of "
        f"{table.source} ({format_names(table.columns)}) match the ids in the edges, such as "
        f"{format_examples(edge_ids)}. Name the id column"
        + (f", most likely `id={columns[0]!r}`." if columns else " with `id`.")
    )


def infer_row_ids(row_count: int, edge_ids: pl.Series) -> pl.Series | None:
    """Return serial ids for ``row_count`` rows, if ``edge_ids`` count these rows from 0 or 1."""
    numbers = edge_ids.cast(pl.Int64, strict=False)
    if edge_ids.is_empty() or not numbers.cast(pl.String).equals(edge_ids):
        return None
    low, high = int(numbers.to_numpy().min()), int(numbers.to_numpy().max())
    is_valid = (low == 0 and high < row_count) or (low > 0 and high == row_count)
    return make_serial_ids(row_count, min(low, 1)) if is_valid else None


def assign_row_ids(
    table: SourceTable, edge_ids: pl.Series, options: ReadOptions, notes: list[str]
) -> SourceTable:
    """Add an id column to a table that has no key, and one row per node in the order of the ids."""
    has_ids = options.id or table.index_column or any(map(is_id_like_name, table.columns))
    if has_ids or not table.columns:
        return table
    candidates = table.columns[: _MAX_COMPARED_COLUMNS if table.has_header else 1]
    for values in (format_ids(table.frame[name]).drop_nulls() for name in candidates):
        is_fractional = values.head(100).str.contains(r"^-?[0-9]*[.,][0-9]*[1-9]").any()
        if not is_fractional and values.n_unique() > _MIN_DISTINCT_SHARE * len(table):
            return table
        if edge_ids.is_in(values.implode()).sum() > _HIGH_COVERAGE * len(edge_ids):
            return table
    ids = infer_row_ids(len(table), edge_ids)
    if ids is not None and ids[-1] in edge_ids:
        notes.append(
            f"{table.source} has no ids; its rows are the nodes from {ids[0]}, in row order."
        )
        return add_row_ids(table, ids)
    is_unrelated = not edge_ids.is_in(format_ids(table.frame[:, 0]).implode()).any()
    if table.frame.width == 1 and (is_unrelated or 2 * table.frame.n_unique() <= len(table) > 3):
        raise InputError(
            f"{table.source} has one column of repeated values and no ids, and its {len(table):,} "
            f"rows do not match the ids in the edges ({format_examples(edge_ids)}) by position. "
            "Add an id column, or correct `header`."
        )
    return table


def add_row_ids(table: SourceTable, ids: pl.Series) -> SourceTable:
    """Prepend ``ids`` as the column ``id``. An only column without a name becomes ``label``."""
    names = ["label"] if not table.has_header and table.frame.width == 1 else table.frame.columns
    if not table.has_header and len(names) == 2:  # The second was taken for the label of an id.
        names = ["column_1", "column_2"]
    columns = zip(deduplicate_names(["id", *names]), [ids, *table.frame], strict=True)
    return replace(table, frame=pl.DataFrame(dict(columns)), has_header=True)


def find_rows_without_id(table: SourceTable, column: str, edge_ids: pl.Series) -> np.ndarray:
    """Return the mask of rows that are no nodes because their id is missing.

    These have a repeated marker such as ``NA``, or an empty id while all ``edge_ids`` are listed.
    """
    ids = format_ids(table.frame[column])
    mask = ids.is_in(MISSING_ID_MARKERS).fill_null(False)
    if mask.any():
        mask &= ids.is_duplicated()
    if ids.has_nulls() and edge_ids.is_in(ids.implode()).all():
        mask |= ids.is_null()
    return mask.to_numpy()


def check_id_match(
    table: SourceTable, column: str, edge_ids: pl.Series, options: ReadOptions, notes: list[str]
) -> IdMatch | None:
    """Raise `InputError`, with the cause, if the ids in ``column`` are not those of the edges.

    Returns:
        The match, if every row of the table has an id of its own.
    """
    listed = format_ids(table.frame[column]).drop_nulls()
    if len(listed) == len(table) and listed.equals(edge_ids):
        return IdMatch(edge_ids, np.arange(len(edge_ids), dtype=np.int32))
    codes, all_ids = factorize_ids(pl.concat([listed, edge_ids]))
    ids, rows = all_ids[: codes[: len(listed)].max(initial=-1) + 1], codes[len(listed) :]
    match = IdMatch(all_ids, rows) if len(ids) == len(table) else None
    if len(all_ids) == len(ids):
        return match
    unlisted = edge_ids.filter(rows >= len(ids))
    isolated = ids.filter(np.bincount(rows, minlength=len(ids))[: len(ids)] == 0)
    share = (len(edge_ids) - len(unlisted)) / max(min(len(edge_ids), len(ids)), 1)
    _check_spellings(unlisted, ids, isolated, table.source, share == 0, notes)
    if share == 0 or (share < _MIN_COVERAGE and not options.id):
        coverage = _compute_coverage(table, edge_ids)
        others = [name for name in coverage if name not in (column, table.index_column)]
        best = max(others, key=coverage.__getitem__, default=None)
        has_better = best is not None and coverage[best] > _HIGH_COVERAGE
        if has_better or share == 0:
            remedy = f"Column {best!r} does: pass `id={best!r}`."
            raise InputError(
                f"Column {column!r} of {table.source} ({format_examples(ids)}) does not match the "
                f"ids in the edges ({format_examples(unlisted)}). "
                + (remedy if has_better else "Name the right columns with `id`, `src` and `dst`.")
            )
    return match


def check_endpoint_formats(source: pl.Series, target: pl.Series, table: SourceTable) -> None:
    """Reject ``1`` in one endpoint column and ``1.0`` in the other, as data frames write them."""
    for integers, decimals in ((source, target), (target, source)):
        if decimals.count() and all(
            format_ids(integers[rows]).str.contains(r"^[+-]?[0-9]+$").all()
            and format_ids(decimals[rows]).str.contains(_ZERO_FRACTION).all()
            for rows in (slice(1), *spool.list_chunks(len(source)))
        ):
            raise InputError(
                f"In {table.source}, column {decimals.name!r} has ids with decimals, such as "
                f"{format_ids(decimals.drop_nulls()[:1])[0]!r}, and {integers.name!r} has none. "
                "Ids are compared as text, so write them alike in both."
            )


def _check_spellings(
    unlisted: pl.Series,
    ids: pl.Series,
    isolated: pl.Series,
    source: str,
    is_disjoint: bool,
    notes: list[str],
) -> None:
    """Look for ``unlisted`` edge ids that are among the table's ``ids`` in another spelling.

    Ids such as ``007`` and ``7`` can be two nodes, so a single pair is only reported.
    """
    for difference, normalizer in _NORMALIZERS.items():
        left, right = (side.to_frame("id").with_columns(key=normalizer) for side in (unlisted, ids))
        pairs = left.join(right.unique("key", keep="first"), on="key", maintain_order="left")
        if pairs.is_empty():
            continue
        problem = (
            f"The edges have the id {pairs['id'][0]!r} where {source} has "
            f"{pairs['id_right'][0]!r}; the tables differ by {difference} in "
            f"{format_count(len(pairs), 'id')}."
        )
        isolated_count = int(pairs["id_right"].is_in(isolated.implode()).sum())
        are_same_nodes = is_disjoint or isolated_count > max(1, len(unlisted) / 2)
        if are_same_nodes or difference == _NUMBER_FORMAT:
            raise InputError(f"{problem} Ids are compared as text, so write them alike in both.")
        notes.append(f"{problem} They are kept apart.")


def _compute_coverage(table: SourceTable, edge_ids: pl.Series) -> dict[str, float]:
    """Return, for each possible key column, the share of the smaller set of ids that is in both."""
    coverage, columns = {}, table.frame.columns
    candidates = [*columns[:_MAX_COMPARED_COLUMNS], *filter(is_id_like_name, columns)]
    for name in dict.fromkeys(candidates):
        cells = format_ids(table.frame[name]).drop_nulls()
        values = cells.unique()
        present_count = len(cells) - int(cells.is_in(MISSING_ID_MARKERS).sum())
        is_key = len(values) > _MIN_DISTINCT_SHARE * present_count and present_count > 1
        if is_key or len(values) == len(table) or (len(values) and is_id_like_name(name)):
            shared_count = int(values.is_in(edge_ids.implode()).sum())
            # A mostly empty column counts only as far as it lists the edges' ids.
            size = len(values) if len(cells) > _MIN_DISTINCT_SHARE * len(table) else len(edge_ids)
            coverage[name] = shared_count / max(min(size, len(edge_ids)), 1)
    return coverage
