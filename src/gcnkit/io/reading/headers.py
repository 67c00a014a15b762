"""Where a table starts in a file or sheet, whether it has a header, and its column names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.io.reading.column_names import (
    compare_entities,
    is_common_column_name,
    is_id_like_name,
    is_known_header,
    is_number,
)
from gcnkit.io.reading.source_table import (
    CellGrid,
    SourceTable,
    contains_id,
    deduplicate_names,
    is_unique_key,
    make_column_names,
    make_serial_ids,
    sample_cells,
)
from gcnkit.options.reading import ReadOptions

type Rows = Sequence[Sequence[str]]

SAMPLE_ROWS = 100  # The number of rows from which the structure of a table is inferred.
_MAX_TITLE_ROWS = 20
_UNIT = re.compile(r"-+|\(.*\)|\[.*\]")


def get_modal_width(rows: Rows) -> int:
    """Return the most frequent number of cells in a row; in a tie, that of the later rows."""
    widths = Counter(len(row) for row in reversed(rows) if any(row))
    return widths.most_common(1)[0][0] if widths else 0


def has_text_above_numbers(row: Sequence[str], rows_below: Rows) -> bool:
    for index, cell in enumerate(row):
        if cell and not is_number(cell):
            cells = [other[index] for other in rows_below if index < len(other) and other[index]]
            if cells and all(map(is_number, cells)):
                return True
    return False


def is_range_header(cells: Sequence[str]) -> bool:
    """Return whether ``cells`` are pandas' default column names 0, 1, 2..."""
    return len(cells) > 1 and all(cell == str(index) for index, cell in enumerate(cells))


def find_known_header(rows: Rows, role: str, options: ReadOptions) -> int | None:
    """Return the index of a row of known column names, if the rows above it can be a title."""
    width = get_modal_width(rows)
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if any(row) and len(row) >= width - 1 and is_known_header(row, role, options):
            above = rows[:index]
            is_near_top = role == "edges" and index <= 3
            if not any(map(any, above)) or (
                not any(map(is_number, row))
                and (_are_narrower(above, row) or is_near_top or not any(above[-1]))
            ):
                return index
    return None


def find_table_start(rows: Rows, role: str, options: ReadOptions) -> int:
    """Return the number of title, comment and empty rows above the table."""
    if (header_index := find_known_header(rows, role, options)) is not None:
        return header_index
    for index in range(1, min(len(rows), _MAX_TITLE_ROWS)):
        row, above = rows[index], rows[:index]
        if any(above[-1]) or not any(row) or any(map(is_number, row)):
            continue
        # Text after an empty row, below rows that do not fit the table.
        if _are_narrower(above, row) or has_text_above_numbers(row, rows[index + 1 :]):
            return index
    width = get_modal_width(rows)
    is_ragged = role == "edges" and len(set(map(_count_filled, rows)) - {0, 1}) > 1
    for index, row in enumerate(rows):
        is_comment = any(row) and row[0].startswith(("#", "%"))
        if is_comment and len(row) == width:  # A header has no numbers, and an id is like the rest.
            unmarked = [other[0] for other in rows[index:] if other and other[0][:1] not in "#%"]
            has_numeric_ids = bool(unmarked) and all(map(is_number, unmarked))
            is_comment = has_numeric_ids and any(map(is_number, row))
        is_title = _count_filled(row) == 1 < width and bool(row[0])
        if is_title and (role != "edges" or is_ragged or options.layout == "adjacency-list"):
            # A node without values or neighbors looks like a title, but its id is no sentence.
            is_sentence = " " in row[0] and (len(row) == 1 or role == "edges")
            is_title = is_sentence or (role != "edges" and _has_header_row(rows[index + 1 :]))
        if any(row) and not is_comment and not is_title:
            return index
    return 0


def report_skipped_rows(rows: Rows, source: str, notes: list[str]) -> None:
    if titles := [" ".join(row).strip() for row in rows if any(row)]:
        skipped = format_count(len(titles), "line")
        notes.append(f"Skipped {skipped} above the table in {source}, from {titles[0][:40]!r}.")


def resolve_header(
    grid: CellGrid,
    role: str,
    options: ReadOptions,
    other_ids: Sequence[pl.Series],
    notes: list[str],
    prose: bool,
) -> SourceTable:
    """Return the table of ``grid``, with the names of its header row if it has one.

    Args:
        other_ids: The columns of the other table that probably hold ids.
        prose: Whether a row may start with any text, so that none is a row of units.
    """
    table = grid.table
    first_row = sample_cells(table.frame, 1)[0]
    if options.header is not None:
        has_header = options.header in (role, "both")
    elif is_known_header(first_row, role, options):
        has_header = True
    elif grid.comment_header and is_known_header(grid.comment_header, role, options):
        has_header = False
    else:
        has_header = _infer_header(table, role, options.saved.header, other_ids, notes)

    names = first_row[: grid.first_width] if has_header else None
    is_numbered = names is not None and is_range_header(names[not names[0] :])
    if has_header:
        table = table.select_rows(slice(1, None))
        table = table if is_numbered else _drop_repeated_headers(table, first_row, notes)
        table = table if prose else _drop_units_row(table, notes)
    elif options.header is None:
        names = grid.comment_header
    if grid.read_typed and len(table):
        table = table.with_frame(grid.read_typed(table.origin.row_numbers))
    if names and is_numbered and len(table) and (role == "edges" or names[0]):
        notes.append(f"Skipped the column numbers at {grid.table.origin.locate(0)}.")
        frame, names = table.frame[:, not names[0] :], None
        frame.columns = make_column_names(frame.width)
        table = table.with_frame(frame)
    if not names:
        return _name_by_position(table, role, notes)
    if _has_row_names(table, names, role, grid.is_quoted):
        names = ["", *names]
    return _apply_header(table, names, notes)


def _infer_header(
    table: SourceTable,
    role: str,
    saved_header: str | None,
    other_ids: Sequence[pl.Series],
    notes: list[str],
) -> bool:
    """Return whether a first row without known names is a header, by comparing it to the rest."""
    first, *rest = sample_cells(table.frame, SAMPLE_ROWS)
    id_count = 2 if role == "edges" else 1
    if not first[0] and (role == "nodes" or (len(first) > 2 and all(first[1:]))):
        return True  # The header of a data frame with an index.
    id_columns = [column[1:] for column in table.frame[:, :id_count]]

    def is_id_repeated() -> bool:
        columns = [*id_columns, *other_ids]
        return any(contains_id(ids, cell) for cell in first[:id_count] if cell for ids in columns)

    if is_range_header(first) and rest and not is_id_repeated():
        if not any(is_number(row[0]) for row in rest):
            return True
        if role == "edges" and not any(contains_id(ids, "2") for ids in id_columns):
            return _require_header_option(table, first, role, saved_header)
    if any(map(is_number, first if role == "edges" else first[:1])) or is_id_repeated():
        return False
    if has_text_above_numbers(first, rest):
        return True
    patterns = {_get_id_pattern(cell) for row in rest for cell in row[:id_count]}
    if all(_get_id_pattern(cell) in patterns for cell in first[:id_count]):
        return False
    if any(map(is_id_like_name, first[:id_count])) or any(map(is_common_column_name, first[:2])):
        return True
    if role == "edges" and len(first) > 1 and compare_entities(*first[:2]) == "different":
        return True
    has_repeated_value = any(first[k] == row[k] != "" for row in rest for k in range(1, len(first)))
    if role == "nodes":
        if has_repeated_value or any(map(is_number, first)):
            return False
    elif not rest or len(first) < 2 or (len(first) > 2 and has_repeated_value):
        return False
    elif not other_ids and (pl.concat(id_columns).unique_counts() == 1).to_numpy().mean() > 0.5:
        return _require_header_option(table, first, role, saved_header)
    if saved_header is not None:
        return saved_header in (role, "both")
    notes.append(f"Took {table.origin.locate(0)} as a header; `header` overrides that.")
    return True


def _require_header_option(
    table: SourceTable, first_row: Sequence[str], role: str, saved_header: str | None
) -> bool:
    if saved_header is None:
        raise InputError(
            f"{table.origin.locate(0)}: {first_row[0]!r} and {first_row[1]!r} may be column names "
            'or the endpoints of an edge. Pass `header="edges"` for names, or `header="none"`.'
        )
    return saved_header in (role, "both")


def _has_row_names(table: SourceTable, names: Sequence[str], role: str, is_quoted: bool) -> bool:
    """Return whether each row starts with a name that has no header cell, as R writes it."""
    frame = table.frame
    if frame.width != len(names) + 1 or 2 * frame[:, -1].count() <= len(table):
        return False
    if is_quoted:
        return is_unique_key(frame[:, 0])
    if role == "nodes" and not is_id_like_name(names[0]):
        return table.origin.separator in (" ", "\t") and is_unique_key(frame[:, 0])
    is_counter = frame[:, 0].equals(make_serial_ids(len(table), 1), check_names=False)
    return is_counter and len(table) > 1 and not is_number(str(frame[0, 1]))


def _apply_header(table: SourceTable, names: Sequence[str], notes: list[str]) -> SourceTable:
    frame = table.frame
    for extra in frame[:, len(names) :]:
        if extra.count():
            row = extra.is_not_null().arg_true()[0]
            raise InputError(
                f"{table.origin.locate(row)} has more cells than the header's {len(names)}: "
                f"{extra[row]!r} is left over. Name each column, and quote cells that hold the "
                "separator."
            )
    names = [re.sub(r"^[#%]\s*(?=\w)", "", names[0]), *names[1:]]
    kept = [(c, name) for c, name in zip(frame, names, strict=False) if name or c.count()]
    given_names = [name or column.name for column, name in kept]
    unique_names = deduplicate_names(given_names)
    notes.extend(
        f"A column {old!r} of {table.source} is called {new!r} here."
        for old, new in zip(given_names, unique_names, strict=True)
        if old != new
    )
    columns = [column.alias(name) for (column, _), name in zip(kept, unique_names, strict=True)]
    index_column = unique_names[0] if len(kept) > 1 and not kept[0][1] else None
    return replace(table, frame=pl.DataFrame(columns), index_column=index_column)


def _name_by_position(table: SourceTable, role: str, notes: list[str]) -> SourceTable:
    frame = pl.DataFrame([column for column in table.frame if column.count()])
    if role == "nodes" and frame.width > 1:
        # The label is the only column after the id, or the only text after columns of numbers.
        sample = frame.head(SAMPLE_ROWS).cast(pl.String).rows()
        text_columns = {k for row in sample for k, c in enumerate(row) if c and not is_number(c)}
        if frame.width == 2 or text_columns - {0} == {frame.width - 1}:
            frame = frame.rename({frame.columns[-1]: "label"})
    span = " to ".join(map(repr, dict.fromkeys(frame.columns[:1] + frame.columns[-1:])))
    notes.append(f"{table.source} has no header; its columns are called {span}.")
    return replace(table, frame=frame, has_header=False)


def _drop_repeated_headers(
    table: SourceTable, header: Sequence[str], notes: list[str]
) -> SourceTable:
    """Drop the copies of the header that concatenated files have."""
    named = [(column, name) for column, name in zip(table.frame, header, strict=True) if name]
    if not contains_id(*named[0]):
        return table
    differs = pl.any_horizontal(pl.col(column.name).ne_missing(name) for column, name in named)
    is_data = table.compute_mask(differs)
    if repeat_count := len(table) - int(np.count_nonzero(is_data)):
        notes.append(f"Skipped {format_count(repeat_count, 'repeated header')} in {table.source}.")
    return table.select_rows(is_data)


def _drop_units_row(table: SourceTable, notes: list[str]) -> SourceTable:
    """Drop a row below the header such as ``-,-,(kg)``, or the rule of a text table."""
    rows = [[cell or "" for cell in row] for row in table.frame.head(SAMPLE_ROWS).rows()]
    if len(rows) < 2 or any(map(is_number, rows[0])):
        return table
    lacks_id = [not row[0] or bool(_UNIT.fullmatch(row[0])) for row in rows]
    has_only_units = all(_UNIT.fullmatch(cell) for cell in rows[0] if cell)
    if not lacks_id[0] or any(lacks_id[1:]):
        return table
    if not has_only_units and not has_text_above_numbers(rows[0], rows[1:]):
        return table
    notes.append(f"Skipped the row of units at {table.origin.locate(0)}.")
    return table.select_rows(slice(1, None))


def _has_header_row(rows: Rows) -> bool:
    """Return whether the first row with several cells stands above numbers or categories."""
    rows = [row for row in rows if _count_filled(row) > 1]
    if not rows or any(map(is_number, rows[0])):
        return False
    for name, *cells in zip(*rows, strict=False):
        if name not in cells and 0 < 2 * len(set(cells)) <= len(cells):
            return True
    return has_text_above_numbers(rows[0], rows[1:])


def _are_narrower(rows: Rows, reference: Sequence[str]) -> bool:
    return all(_count_filled(row) < _count_filled(reference) for row in rows)


def _count_filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _get_id_pattern(cell: str) -> str:
    """Return what serial ids such as ``user_7``, or single letters, have in common."""
    return "?" if len(cell) == 1 else re.sub(r"[0-9]+", "0", cell)
