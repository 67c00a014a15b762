"""Tables as they were read, with the source location of each row, and their cells as ids."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_names
from gcnkit.graph import Origin
from gcnkit.io.reading.column_names import is_number, normalize_column_name
from gcnkit.storage import spool

WHITESPACE = " \t\n\r\x0b\x0c\x00\xa0\u2007\u200b\u202f\u3000\ufeff"
# What programs write for a missing value. The case matters: Na and Nan are names.
MISSING_ID_MARKERS = (
    *("NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"),
    *("#N/A", "#REF!", "#VALUE!"),
)


@dataclass(frozen=True, eq=False)
class SourceTable:
    """The rows of an input table, before they have ids.

    Attributes:
        frame: The cells.
        origin: The source, and the number of each row in it.
        has_header: Whether the input named the columns. Otherwise they are ``column_1`` and so on.
        index_column: The column that is a data frame's unnamed index. It may hold the ids, and is
            never data.
        comments: The comment lines above the table, without their comment characters.
    """

    frame: pl.DataFrame
    origin: Origin
    has_header: bool = True
    index_column: str | None = None
    comments: tuple[str, ...] = ()

    @classmethod
    def from_frame(
        cls, frame: pl.DataFrame, source: str, unit: str = "row", first: int = 1
    ) -> Self:
        """Build a table whose rows are numbered consecutively from ``first``."""
        row_numbers = spool.concatenate_arrays(
            np.arange(first + rows.start, first + rows.stop, dtype=np.uint32)
            for rows in spool.list_chunks(len(frame))
        )
        return cls(frame, Origin(source, unit, row_numbers))

    @property
    def source(self) -> str:
        return self.origin.source

    @property
    def columns(self) -> list[str]:
        """The columns that an option can name."""
        return [column for column in self.frame.columns if column != self.index_column]

    def __len__(self) -> int:
        return len(self.origin.row_numbers)

    def require_rows(self, noun: str) -> None:
        if not len(self):
            raise InputError(f"There are no {noun} in {self.source}: it has no rows of data.")

    def with_frame(self, frame: pl.DataFrame) -> Self:
        return replace(self, frame=frame)

    def with_columns(self, *columns: pl.Series) -> Self:
        return self.with_frame(self.frame.with_columns(columns))

    def drop_columns(self, names: Container[str | None]) -> Self:
        """Unlike `DataFrame.drop`, take no name as a pattern, and name an unnamed column."""
        return self.with_frame(pl.DataFrame([c for c in self.frame if c.name not in names]))

    def get_integer_dtype(self, column: str | None) -> pl.DataType | None:
        """Return the type of an id column if it holds integers, so that results can keep it."""
        dtype = None if column is None else self.frame[column].dtype
        return dtype if dtype is not None and dtype.is_integer() else None

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        """Return the rows of a slice, or those where a boolean mask is true."""
        frame, row_numbers = self.frame, self.origin.row_numbers
        if isinstance(rows, slice):
            frame, row_numbers = frame[rows] if frame.width else frame, row_numbers[rows]
        elif rows.all():
            return self
        else:
            chunks = spool.list_chunks(len(self), frame.width)
            if frame.width:
                frame = pl.concat(spool.store_frames(self.frame[c].filter(rows[c]) for c in chunks))
            row_numbers = spool.concatenate_arrays(row_numbers[c][rows[c]] for c in chunks)
        return replace(self, frame=frame, origin=replace(self.origin, row_numbers=row_numbers))

    def split_chunks(self) -> list[Self]:
        """Return the rows in chunks that are sized for work on one or two columns."""
        return [self.select_rows(rows) for rows in spool.list_chunks(len(self))]

    def compute_mask(self, predicate: pl.Expr) -> np.ndarray:
        """Evaluate an elementwise ``predicate`` for each row."""
        return spool.concatenate_arrays(
            chunk.frame.select(predicate).to_series().to_numpy() for chunk in self.split_chunks()
        )

    def drop_empty_rows(self) -> Self:
        if not self.columns or any(not self.frame[name].has_nulls() for name in self.columns):
            return self
        cells = pl.exclude(self.index_column) if self.index_column else pl.all()
        return self.select_rows(self.compute_mask(pl.any_horizontal(cells.is_not_null())))

    def explode_lists(self, lists: pl.Series) -> Self:
        """Replace the column ``lists.name`` by one row per list item; null for an empty list."""
        lengths = lists.list.len().fill_null(0).clip(1).to_numpy()
        rows = np.arange(len(self)).repeat(lengths)
        items = lists.explode(empty_as_null=True, keep_nulls=True)
        origin = replace(self.origin, row_numbers=self.origin.row_numbers[rows])
        frame = self.frame.drop(lists.name, strict=False)[rows].with_columns(items)
        return replace(self, frame=frame, origin=origin)


@dataclass(frozen=True, eq=False)
class CellGrid:
    """The text cells of a file or sheet, before it is known whether the first row is a header.

    Attributes:
        table: The cells from the first row of the table on, without empty rows.
        first_width: The number of cells in the first row, empty ones included.
        comment_header: Column names found in a comment above the table.
        is_quoted: Whether the first row starts with a quote.
        read_typed: Reads the given row numbers again, with the types that a workbook stores.
    """

    table: SourceTable
    first_width: int
    comment_header: list[str] | None = None
    is_quoted: bool = False
    read_typed: Callable[[np.ndarray], pl.DataFrame] | None = None


def make_column_names(width: int) -> list[str]:
    return [f"column_{number}" for number in range(1, width + 1)]


def make_serial_ids(count: int, first: int = 0) -> pl.Series:
    """Return ``count`` consecutive integers from ``first``, as text ids."""
    return pl.int_range(first, first + count, eager=True).cast(pl.String).alias("id")


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Append ``_2``, ``_3``... to each repeated name."""
    counts: dict[str, int] = {}
    for name in names:
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            name += "_"  # polars would interpret it as a pattern.
        unique_name = name
        while unique_name in counts:
            counts[name] += 1
            unique_name = f"{name}_{counts[name]}"
        counts[unique_name] = 1
    return list(counts)


def strip_cells(cells: pl.Expr) -> pl.Expr:
    """Strip surrounding whitespace, and replace empty text by null."""
    text = cells.str.strip_chars(WHITESPACE)
    return pl.when(text != "").then(text)


def format_ids(column: pl.Series) -> pl.Series:
    """Return any column as the text by which ids are compared. The number 1.0 becomes ``1``."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
        integers = column.cast(pl.Int64, strict=False)
        is_integer = (integers == column).fill_null(False)
        return integers.cast(pl.String).zip_with(is_integer, column.cast(pl.String))
    if column.dtype.is_decimal():
        return column.cast(pl.String).str.replace(r"\.0+$", "")
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Duration, pl.Binary):
        values = [None if value is None else _format_value(value) for value in column.to_list()]
        return pl.Series(column.name, values, pl.String)
    return column.cast(pl.String)


def _format_value(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def format_examples(ids: pl.Series) -> str:
    return format_names(ids.head(3).to_list())


def sample_cells(frame: pl.DataFrame, row_count: int) -> list[list[str]]:
    """Return the first ``row_count`` rows as text, with empty strings for nulls."""
    columns = [format_ids(column).to_list() for column in frame.head(row_count)]
    return [[cell or "" for cell in row] for row in zip(*columns, strict=True)]


def contains_id(column: pl.Series, text: str) -> bool:
    """Return whether a cell equals ``text``, as `format_ids` writes it."""
    return any((format_ids(chunk) == text).any() for chunk in spool.split_column(column))


def is_unique_key(column: pl.Series) -> bool:
    return column.null_count() == 0 and column.n_unique() == len(column)


def read_ids(table: SourceTable, column: str, noun: str) -> pl.Series:
    """Return a column of ids as text. Raises `InputError`, naming ``noun``, if one is missing."""
    ids = format_ids(table.frame[column])
    if ids.null_count() or (ids == "").any():
        row = (ids.fill_null("") == "").arg_true()[0]
        raise InputError(
            f"{table.origin.locate(row)} has no {noun}: column {column!r} is empty there. Fill it "
            "in, or remove the row if it holds a note, units or totals."
        )
    return ids


def expand_scientific_ids(ids: pl.Series, source: str) -> pl.Series:
    """Rewrite integer ids such as ``1.2e+01``, from ``numpy.savetxt`` or R, as ``12``.

    Raises:
        InputError: An id was rounded, as ``1.23457E+17`` is, so distinct nodes may have merged.
    """
    if ids.dtype != pl.String or not ids.str.contains("+", literal=True).any():
        return ids
    fields = ids.str.extract_groups(r"^(-?[0-9])(?:[.,]([0-9]+))?[eE]\+([0-9]{2})$").struct.unnest()
    fraction, exponent = pl.col("2").fill_null(""), pl.col("3").cast(pl.Int64)
    # Spreadsheets switch to this notation at 12 digits, and floats hold 15 digits exactly.
    is_rounded = ((exponent >= 11) & (fraction.str.len_bytes() < exponent)) | (exponent > 15)
    if len(rounded := ids.filter(fields.select(is_rounded).to_series())):
        raise InputError(
            f"{source} has the id {rounded[0]!r}, which a spreadsheet rounded to scientific "
            "notation, so distinct nodes may have merged. Export the column again as text."
        )
    numbers = fields.select(pl.format("{}.{}0e{}", "1", fraction, "3").cast(pl.Float64)).to_series()
    return ids.zip_with((numbers != numbers.floor()).fill_null(True), format_ids(numbers))


def drop_totals_row(
    table: SourceTable, key_columns: list[str], edge_ids: pl.Series | None, notes: list[str]
) -> SourceTable:
    """Drop a spreadsheet's last row if it has the word Total, numbers and nothing else."""
    if len(table) < 2:
        return table
    cells = {column.name: format_ids(column)[0] for column in table.frame[-1:]}
    words = [cell for cell in cells.values() if cell and not is_number(cell)]
    total_words = ("total", "totals", "grandtotal", "sum")
    if len(words) != 1 or normalize_column_name(words[0]) not in total_words:
        return table
    id_columns = [table.frame[name][:-1] for name in key_columns]
    if any(ids is not None and contains_id(ids, words[0]) for ids in [*id_columns, edge_ids]):
        return table
    if all(cells[name] not in (None, words[0]) for name in key_columns):
        return table
    notes.append(f"Skipped the row of totals at {table.origin.locate(len(table) - 1)}.")
    return table.select_rows(slice(-1))
