"""The table formats that store column types: Parquet, Feather and workbooks."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
lazy import fastexcel
lazy from pyarrow import ipc

from gcnkit.errors import InputError
from gcnkit.formatting import format_names
from gcnkit.io.reading import headers
from gcnkit.io.reading.column_names import normalize_column_name
from gcnkit.io.reading.files import (
    InputFile,
    check_container_size,
    check_input_size,
    select_by_role,
)
from gcnkit.io.reading.source_table import (
    CellGrid,
    SourceTable,
    make_column_names,
    sample_cells,
    strip_cells,
)
from gcnkit.options.reading import ReadOptions, get_role_option
from gcnkit.parsing.names import match_columns
from gcnkit.storage import limits, spool

# A sheet is loaded as a dense rectangle, so its empty cells take memory too.
MAX_EMPTY_SHEET_CELLS = 10_000_000
_BYTES_PER_SHEET_CELL = 64
_FILLED_CELL = r'<(?:\w+:)?c [^>]*?\br="[A-Z]{1,3}[0-9]{1,9}"(?:[^>]*[^/>])?>'
_PROSE_SHEET_NAME = re.compile("readme|notes?|about|info|instructions|legend|cover")
_PANDAS_INDEX_COLUMN = "__index_level_0__"


def read_parquet(file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> SourceTable:
    """Read a Parquet file, or a directory of parts with optional ``key=value`` subdirectories."""
    source: Any
    if file.path.is_dir():
        source, metadata = list_parquet_parts(file.path), {}
        if not source:
            raise InputError(f"{file.path} is a directory without Parquet parts. Pass a file.")
        is_partitioned = any("=" in str(part.relative_to(file.path.absolute())) for part in source)
    else:
        source, is_partitioned = file.path.absolute() if file.is_plain else file.read_bytes(), False
        metadata = pl.read_parquet_metadata(source)
    scan = pl.scan_parquet(source, glob=False, hive_partitioning=is_partitioned)
    return _collect_table(scan, metadata.get("pandas"), role, file.name)


def list_parquet_parts(directory: Path) -> list[Path]:
    """Return the Parquet files of a data set, in numerical order."""
    parts = [
        path.absolute()
        for path in directory.iterdir()
        if path.suffix.lower() in (".parquet", ".pq") and not path.name.startswith((".", "_"))
    ]
    for subdirectory in directory.glob("*=*/"):
        parts += list_parquet_parts(subdirectory)
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), str(path)))


def read_feather(file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> SourceTable:
    data = file.read_bytes()
    metadata = ipc.open_file(data).schema.metadata or {}
    return _collect_table(pl.scan_ipc(io.BytesIO(data)), metadata.get(b"pandas"), role, file.name)


def _collect_table(
    scan: pl.LazyFrame, pandas_metadata: str | bytes | None, role: str, name: str
) -> SourceTable:
    names, height = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
    if spool.is_spilling() and names:
        if role == "edges":  # Categorical columns cannot be memory-mapped, and ids are text anyway.
            scan = scan.with_columns(pl.selectors.categorical().cast(pl.String))
        frame = _spill_columns(scan, len(names), height)
    else:
        check_input_size(2 * height * len(names), name)
        frame = scan.collect()
    # pandas stores an index of consecutive integers only in the metadata.
    for index in json.loads(pandas_metadata or "{}").get("index_columns", ()):
        if isinstance(index, dict) and (index["name"] is not None or index["start"]):
            column = str(_PANDAS_INDEX_COLUMN if index["name"] is None else index["name"])
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == height and column not in names:
                frame = pl.DataFrame([pl.Series(column, values), *frame])
    index_column = _PANDAS_INDEX_COLUMN if _PANDAS_INDEX_COLUMN in frame.columns else None
    return replace(SourceTable.from_frame(frame, name), index_column=index_column)


def _spill_columns(scan: pl.LazyFrame, width: int, height: int) -> pl.DataFrame:
    """Read a few columns at a time, because one row group may be as large as the file."""
    row_chunks = spool.list_chunks(height)

    def iterate_frames() -> Iterator[pl.DataFrame]:
        for columns in spool.list_chunks(width, height):
            for rows in row_chunks:
                yield scan.select(pl.nth(range(columns.start, columns.stop)))[rows].collect()

    frames, step = spool.store_frames(iterate_frames()), len(row_chunks)
    groups = (pl.concat(frames[start : start + step]) for start in range(0, len(frames), step))
    return pl.DataFrame([column for group in groups for column in group])


def read_sheet(file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> CellGrid:
    """Read the sheet for ``role``: the one in ``options``, the only one, or one named for it."""
    data = file.read_bytes()
    check_container_size(data, file.name)
    _check_sheet_extents(data, file.name)
    workbook = fastexcel.read_excel(data)
    sheet = _select_sheet(workbook, file.name, role, options)

    def load_sheet(skip_rows: int, **keywords: Any) -> tuple[pl.DataFrame, list[str]]:
        """Return the cells under numbered columns, and fastexcel's names of those columns."""
        cells = workbook.load_sheet(sheet, header_row=None, skip_rows=skip_rows, **keywords)
        frame = cells.to_polars()
        reader_names, frame.columns = frame.columns, make_column_names(frame.width)
        return frame.with_columns(strip_cells(pl.col(pl.String))), reader_names

    frame, reader_names = load_sheet(0, dtypes="string")
    source = f"{file.name}, sheet {sheet!r}"
    rows = sample_cells(frame, headers.SAMPLE_ROWS)
    start = headers.find_table_start(rows, role, options)
    headers.report_skipped_rows(rows[:start], source, notes)
    table = SourceTable.from_frame(frame, source).select_rows(slice(start, None)).drop_empty_rows()
    if not len(table):
        raise InputError(f"{source} has no rows.")
    filled = [column.name for column in table.frame if column.count()]

    def read_typed(row_numbers: np.ndarray) -> pl.DataFrame:
        skip = int(row_numbers[0]) - 1
        dtypes = {reader_names[k]: "string" for k, c in enumerate(frame[skip:]) if not c.count()}
        cells, _ = load_sheet(skip, schema_sample_rows=None, dtypes=dtypes or None)
        return pl.DataFrame(list(map(_narrow_floats, cells[row_numbers - row_numbers[0], filled])))

    return CellGrid(table.with_frame(table.frame[filled]), len(filled), read_typed=read_typed)


def has_node_sheet(file: InputFile, options: ReadOptions) -> bool:
    """Return whether the workbook of the edges also holds the nodes."""
    if any(sheet.startswith("nodes:") for sheet in options.sheet):
        return True
    if any(not sheet.startswith("edges:") for sheet in options.sheet):
        return False
    data = file.read_bytes()
    check_container_size(data, file.name)
    names = fastexcel.read_excel(data).sheet_names
    saved = [sheet[6:] for sheet in options.saved.sheet if sheet.startswith("nodes:")]
    has_saved_sheet = any(match_columns(names, sheet) for sheet in saved)
    return has_saved_sheet or (len(names) > 1 and select_by_role(names, "nodes") is not None)


def _check_sheet_extents(data: bytes, name: str) -> None:
    """Refuse an .xlsx sheet whose used range is far larger than its content, before loading it."""
    if not data.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            xml = pl.Series([archive.read(member).decode(errors="replace")])
            tags = xml.str.extract_all(_FILLED_CELL)[0]
            if tags.is_empty():
                continue
            letters = tags.str.extract(r'\br="([A-Z]+)').unique().to_list()
            last_column = max(letters, key=lambda column: (len(column), column))
            last_row = int(tags.str.extract(r'\br="[A-Z]+(\d+)').cast(pl.Int64).to_numpy().max())
            area = last_row * sum(26**k * (ord(c) - 64) for k, c in enumerate(last_column[::-1]))
            remedy = "Delete the cells outside the table, or save the table as CSV."
            if area - len(tags) > max(MAX_EMPTY_SHEET_CELLS, 20 * len(tags)):
                raise InputError(
                    f"A sheet of {name} extends to {last_column}{last_row}, with {len(tags):,} "
                    f"cells filled; the limit is {MAX_EMPTY_SHEET_CELLS:,} empty cells. {remedy}"
                )
            limits.check_memory(area * _BYTES_PER_SHEET_CELL, f"Reading {name}", remedy)


def _select_sheet(workbook: Any, name: str, role: str, options: ReadOptions) -> str:
    names = workbook.sheet_names
    given = get_role_option(options.sheet, role)
    if matches := match_columns(names, given or get_role_option(options.saved.sheet, role) or ""):
        return matches[0]
    if given is not None:
        raise InputError(f"`sheet`: {name} has no sheet {given!r}, only {format_names(names)}.")
    if selected := names[0] if len(names) == 1 else select_by_role(names, role):
        return selected
    sheets = {each: workbook.load_sheet(each, header_row=None, dtypes="string") for each in names}
    filled = [each for each in names if sheets[each].height]
    tables = [each for each in filled if min(sheets[each].height, sheets[each].width) > 1]
    data = [each for each in tables if not _PROSE_SHEET_NAME.fullmatch(normalize_column_name(each))]
    candidates = data or tables or filled or names[:1]
    if len(candidates) > 1:
        raise InputError(
            f"{name} has the sheets {format_names(candidates)}. Name the one with the {role}, as "
            f"in `sheet={f'{role}:{candidates[0]}'!r}`."
        )
    return candidates[0]


def _narrow_floats(column: pl.Series) -> pl.Series:
    """Convert a column of whole numbers, which a workbook stores as floats, to integers."""
    if column.dtype.is_float():
        integers = column.cast(pl.Int64, strict=False)
        if integers.eq_missing(column).all():
            return integers
    return column
