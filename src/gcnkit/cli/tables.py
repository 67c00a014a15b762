"""Write a table as Parquet, or as CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from gcnkit.storage import spool

_CHUNK_CELLS = 2**22
_FORMULA_PATTERN = r"^\s*[=+\-@＝＋－＠]"
_HARMLESS_PATTERN = "|".join(
    [
        r"^[+-]([0-9]+([.,][0-9]+)*\.?|[.,][0-9]+)([eE][+-]?[0-9]+)?%?$",  # a number
        r"^@[\w.@-]*$",  # a handle
        r"^[+-]+$",  # signs alone
    ]
)


def write_table(table: pl.DataFrame | Iterable[pl.DataFrame], path: Path) -> int:
    """Write ``table`` in the format of the suffix, and return the number of escaped cells.

    The table may be an iterable of row chunks. Only one chunk is in memory at a time.
    """
    with path.open("wb") as file:
        if path.suffix == ".parquet":
            if not isinstance(table, pl.DataFrame):
                with spool.spill_to_disk(path.parent):
                    table = pl.concat(spool.store_frames(table))
            table.write_parquet(file, row_group_size=_get_chunk_rows(table))
            return 0
        escaped_count, is_first = 0, True
        for frame in [table] if isinstance(table, pl.DataFrame) else table:
            header, count = _escape_formulas(pl.Series(frame.columns))
            escaped_count += count * is_first
            for start in range(0, len(frame) or 1, step := _get_chunk_rows(frame)):
                chunk = frame.slice(start, step)
                texts = [_escape_formulas(column) for column in chunk if column.dtype == pl.String]
                chunk = chunk.with_columns(column for column, _ in texts)
                chunk.columns = header.to_list()
                chunk.write_csv(file, include_header=is_first)
                escaped_count += sum(count for _, count in texts)
                is_first = False
    return escaped_count


def _get_chunk_rows(table: pl.DataFrame) -> int:
    return max(_CHUNK_CELLS // max(table.width, 16), 1)


def _escape_formulas(cells: pl.Series) -> tuple[pl.Series, int]:
    """Prefix an apostrophe to each cell that would run as a formula, and count those cells."""
    is_formula = cells.str.contains(_FORMULA_PATTERN)
    if not is_formula.any():
        return cells, 0
    is_formula = (is_formula & ~cells.str.contains(_HARMLESS_PATTERN)).fill_null(False)
    return cells.zip_with(~is_formula, "'" + cells), int(is_formula.sum())
