"""Data frames, dicts of columns and lists of rows to source tables."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
lazy import narwhals as nw

from gcnkit.errors import InputError
from gcnkit.io.reading.source_table import (
    SourceTable,
    deduplicate_names,
    format_ids,
    make_column_names,
)
from gcnkit.storage.fork_safety import check_fork_safety

_INDEX_COLUMN = "(index)"
_CONVERSION_ERRORS = (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError)


def convert_frame(data: Any, source: str) -> SourceTable:
    """Return ``data`` as a table with its column types. Rows are numbered from 0."""
    check_fork_safety()
    has_header, index_column = True, None
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        frame = data
    elif isinstance(data, Mapping):
        frame = _convert_columns(list(data), list(data.values()), source)
    elif hasattr(data, "iloc") and hasattr(data, "columns"):  # pandas
        names = list(data.columns)
        columns = [data.iloc[:, index] for index in range(len(names))]
        if names == list(range(len(names))):
            has_header, names = False, make_column_names(len(names))
        for level, name in reversed(list(enumerate(data.index.names))):
            if name not in names and (name is not None or data.index.nlevels == 1):
                index_column = _INDEX_COLUMN if name is None else None
                names.insert(0, index_column or name)
                columns.insert(0, data.index.get_level_values(level).to_series())
        frame = _convert_columns(names, columns, source)
    elif isinstance(data, Sequence | np.ndarray) and not isinstance(data, bytes):
        has_header = len(data) > 0 and all(isinstance(row, Mapping) for row in data)
        frame = _convert_rows(data, has_header, source)
    else:
        wrapped = nw.from_native(data, eager_only=True, pass_through=True)
        if not isinstance(wrapped, nw.DataFrame):
            raise InputError(
                f"Cannot read {source} from a {type(data).__name__}. Pass a path or a data frame."
            )
        frame = wrapped.to_polars()
    table = SourceTable.from_frame(frame, source, first=0)
    return replace(table, has_header=has_header, index_column=index_column)


def convert_to_series(name: str, values: Any) -> pl.Series:
    """Return one-dimensional ``values`` as a series. Mixed types become text, and NaN null."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if hasattr(values, "iloc"):  # pandas
        if str(values.dtype) == "category" and values.cat.categories.dtype.kind in "iuf":
            categories = format_ids(convert_to_series(name, values.cat.categories.to_numpy()))
            codes = pl.Series(values.cat.codes.to_numpy()).replace(-1, None)
            return categories.gather(codes).cast(pl.Categorical)
        with suppress(ImportError, *_CONVERSION_ERRORS):  # No pyarrow, or mixed types.
            return pl.Series(pl.from_pandas(values)).alias(name)
        values = values.astype(object).where(values.notna(), None).tolist()
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    if isinstance(values, np.ndarray) and values.dtype != object:
        if values.shape[1:] == (1,):
            values = values[:, 0]
        if values.dtype.kind == "S":
            values = values.astype(str)
        return pl.Series(name, values.copy(), nan_to_null=True)
    cells = [_convert_cell(value) for value in values]
    cell_types = {type(cell) for cell in cells} - {type(None)}
    if cell_types == {int, float} or (len(cell_types) == 1 and not any(map(_is_nested, cells))):
        with suppress(*_CONVERSION_ERRORS):
            series = pl.Series(name, cells, pl.Float64 if float in cell_types else None)
            if series.dtype != pl.Object:
                return series
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)


def collect_columns(records: Sequence[Mapping[Any, Any]]) -> dict[str, list[Any]]:
    """Transpose ``records`` to columns, with None for each missing key."""
    names = dict.fromkeys(name for record in records for name in record)
    return {str(name): [record.get(name) for record in records] for name in names}


def _convert_cell(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return None if isinstance(value, float) and value != value else value


def _is_nested(cell: Any) -> bool:
    """Return whether ``cell`` is more than a flat list. polars can abort on irregular nesting."""
    return isinstance(cell, dict) or (
        isinstance(cell, list | tuple) and any(isinstance(x, dict | list | tuple) for x in cell)
    )


def _convert_columns(names: Sequence[Any], columns: Sequence[Any], source: str) -> pl.DataFrame:
    series = []
    for name, values in zip(deduplicate_names(map(str, names)), columns, strict=True):
        if isinstance(values, str) or not hasattr(values, "__iter__"):
            raise InputError(f"Column {name!r} of {source} is one value; pass one for each row.")
        series.append(convert_to_series(name, values))
        if len(series[-1]) != len(series[0]):
            raise InputError(
                f"Column {name!r} of {source} has {len(series[-1]):,} values, and "
                f"{series[0].name!r} has {len(series[0]):,}."
            )
    return pl.DataFrame(series)


def _convert_rows(rows: Any, are_records: bool, source: str) -> pl.DataFrame:
    if are_records:
        by_name = collect_columns(rows)
        return _convert_columns(list(by_name), list(by_name.values()), source)
    if isinstance(rows, np.ndarray) and rows.ndim == 2:
        columns = list(rows.T)
    elif all(isinstance(row, tuple | list) and len(row) == len(rows[0]) for row in rows):
        columns = list(zip(*rows, strict=True))
    else:
        raise InputError(f"The rows of {source} should be tuples or lists of one length.")
    return _convert_columns(make_column_names(len(columns)), columns, source)
