"""Tables of nodes, edges, graphs or documents, and the source locations of their rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from gcnkit.options.columns import CellFormat
from gcnkit.storage.chunking import Matrix

type RowSelection = slice | np.ndarray  # An array holds row indices or is a boolean mask.


@dataclass(frozen=True, eq=False)
class Origin:
    """The source location of each row of a table.

    Attributes:
        source: The file name, or a description of a table that was passed in memory.
        unit: What `row_numbers` count: a ``line`` of text or a ``row`` of a sheet or frame.
        row_numbers: The number of each row in `source`.
        separator: The field separator, if `source` is delimited text.
    """

    source: str
    unit: str
    row_numbers: np.ndarray
    separator: str | None = None

    def locate(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.row_numbers[row]}"


@dataclass(frozen=True, eq=False)
class Table:
    """Immutable rows with ids. Row ``i`` is entry ``i`` of `ids`, `columns` and `features`.

    Attributes:
        ids: Distinct text ids, in a series named ``id``.
        columns: The other columns. A frame without columns has no rows.
        features: A float32 matrix that was given beside the columns.
        origin: The locations of the first rows. Later rows were not listed in the source.
        row_noun: What messages call a row.
        indexed_features: Whether `features` was read from lists of indices, so that its width
            depends on the largest index that occurs.
        id_dtype: The type that the ids had in the input, if it was not text.
        cell_format: The user's number and date conventions.
        column_types: The types that the user declared, by exact column name.
    """

    ids: pl.Series
    columns: pl.DataFrame = field(default_factory=pl.DataFrame)
    features: Matrix | None = None
    origin: Origin | None = None
    row_noun: str = "node"
    indexed_features: bool = False
    id_dtype: pl.DataType | None = None
    cell_format: CellFormat = field(default_factory=CellFormat)
    column_types: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def output_ids(self) -> pl.Series:
        """`ids` in the type that they had in the input, if all of them can be converted."""
        if self.id_dtype is None:
            return self.ids
        converted = self.ids.cast(self.id_dtype, strict=False)
        return self.ids if converted.has_nulls() else converted

    def locate(self, row: int, *, show_id: bool = True) -> str:
        """Format the location of `row` for a message. Stored messages must omit the id."""
        name = f"{self.row_noun} {self.ids[int(row)]!r}" if show_id else f"row {row}"
        if self.origin is None or row >= len(self.origin.row_numbers):
            return name
        return f"{self.origin.locate(row)} ({name})" if show_id else self.origin.locate(row)

    def with_columns(self, *columns: pl.Series) -> Self:
        """Return a table in which `columns` are added, or replace those of the same name."""
        if not columns:
            return self
        frame = self.columns.with_columns(columns) if self.columns.width else pl.DataFrame(columns)
        return replace(self, columns=frame)

    def select_rows(self, rows: RowSelection) -> Self:
        """Return the table of `rows`. A slice shares memory with this table."""
        origin = self.origin
        if isinstance(rows, slice):
            rows = slice(*rows.indices(len(self)))
        else:
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
            if origin is not None and rows.max(initial=-1) >= len(origin.row_numbers):
                origin = None
        return replace(
            self,
            ids=self.ids[rows],
            columns=self.columns[rows] if self.columns.width else self.columns,
            features=None if self.features is None else self.features[rows],
            origin=origin and replace(origin, row_numbers=origin.row_numbers[rows]),
        )
