"""Delimited text with a known separator to cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.graph import Origin
from gcnkit.io.reading.source_table import WHITESPACE, SourceTable, make_column_names, strip_cells
from gcnkit.storage import limits, spool

type ParsedChunk = tuple[pl.DataFrame, np.ndarray]  # Cells, and the line offset of each row.

# Peak memory of reading a table, through to the adjacency matrix.
_BYTES_PER_CELL = 16
_BYTES_PER_ROW = 48
# polars treats the start of its input specially, so later chunks get a first row that is dropped.
_PADDING_ROW = b"\x02\n"


def parse_cells(
    text: spool.ByteChunks, separator: str, width: int, name: str, first_line: int
) -> SourceTable:
    """Return all cells as stripped text, with the line on which each row starts.

    Args:
        width: The expected number of cells per row. Wider rows add columns.
        name: The file name, for messages.
    """

    def parse_with(chunks: Iterable[bytes], quote: str | None) -> SourceTable:
        parsed = _parse_regular_chunks(chunks, separator, width, quote, name)
        return _build_table(parsed, name, first_line, separator)

    if b'"' not in text:
        return parse_with(text, None)
    if separator == "\t" and _has_unpaired_quotes(text):
        table = parse_with(text, None)
        frames = (chunk.frame.select(_unquote_cells(pl.all())) for chunk in table.split_chunks())
        return table.with_frame(pl.concat(spool.store_frames(frames)))
    if all(_has_regular_quotes(chunk, separator) for chunk in _align_to_records(text)):
        return parse_with(_align_to_records(text), '"')
    try:
        parsed = _parse_irregular_chunks(text, separator, width, name)
        return _build_table(parsed, name, first_line, separator)
    except csv.Error as error:
        if separator == "\t":  # In TSV, quotes are commonly literal.
            return parse_with(text, None)
        raise InputError(
            f"{name}, line {first_line + error.args[0]}: a cell opens with a quote that does not "
            'close at its end. Close it, and write a quote inside a quoted cell twice ("").'
        ) from None


def parse_ragged_rows(
    text: spool.ByteChunks, separator: str, name: str, first_line: int
) -> SourceTable:
    """Return the non-empty rows as one list column, which needs no padding to the widest row."""
    data = b"".join(text)
    cell_count = data.count(separator.encode()) + data.count(b"\n")
    remedy = "Save the graph as an edge list or a sparse matrix."
    limits.check_memory(cell_count * (_BYTES_PER_CELL + _BYTES_PER_ROW), f"Reading {name}", remedy)
    if b'"' in data:
        offsets, rows = zip(*iterate_records([data.decode()], separator), strict=True)
        lists = pl.Series(rows, dtype=pl.List(pl.String))
    else:
        data = _collapse_spaces(data) if separator == " " else data
        lists = pl.Series(data.decode().split("\n")).str.split(separator)
        offsets = tuple(range(len(lists)))
    lists = lists.list.eval(strip_cells(pl.element())).alias("cells")
    table = SourceTable(lists.to_frame(), Origin(name, "line", np.array(offsets) + first_line))
    return table.select_rows((lists.list.drop_nulls().list.len() > 0).to_numpy())


def iterate_records(
    chunks: Iterable[str], separator: str, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line offset and the cells of each row. Irregular quoting is tolerated."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
    if separator == " ":
        chunks = (chunk.replace("\t", " ") for chunk in chunks)
    if strict:  # Spaces after a closing quote are accepted.
        chunks = (re.sub(rf'" +(?={re.escape(separator)}|\n|\Z)', '"', chunk) for chunk in chunks)
    lines = chain.from_iterable(map(io.StringIO, chunks))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    offset = 0
    try:
        for row in reader:
            cells = [cell.strip(WHITESPACE) for cell in row]
            yield offset, cells[:-1] if separator == " " and cells[-1:] == [""] else cells
            offset = reader.line_num
    except csv.Error as error:
        raise csv.Error(offset) from error


def _build_table(
    chunks: Iterable[ParsedChunk], name: str, first_line: int, separator: str
) -> SourceTable:
    line_numbers = spool.ArrayBuilder()

    def iterate_frames() -> Iterator[pl.DataFrame]:
        for frame, offsets in chunks:
            offsets += first_line
            line_numbers.append(offsets)
            yield frame

    frames = spool.store_frames(iterate_frames())
    if not frames:
        raise InputError(f"{name} has no rows.")
    widest = max(frames, key=lambda frame: frame.width).clear()
    if any(frame.width < widest.width for frame in frames):
        frames = spool.store_frames(pl.concat([widest, frame], how="diagonal") for frame in frames)
    return SourceTable(
        pl.concat(frames), Origin(name, "line", line_numbers.build_array(), separator)
    )


def _parse_regular_chunks(
    chunks: Iterable[bytes], separator: str, width: int, quote: str | None, name: str
) -> Iterator[ParsedChunk]:
    spaces = [c.encode() for c in WHITESPACE if c.isascii() and c not in separator + "\n"]
    line_count = 0
    for data in chunks:
        padding = _PADDING_ROW if line_count else b""
        data = padding + data
        if separator == " " and not quote:
            data = _collapse_spaces(data)
        frame = _read_csv(data, separator, width, quote, name).slice(bool(padding))
        offsets = np.arange(line_count, line_count + len(frame), dtype=np.uint32)
        chunk_lines = data.count(b"\n") - bool(padding) if quote else len(frame)
        if quote and chunk_lines > len(frame) - (not data.endswith(b"\n")):
            breaks = frame.select(pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True)))
            offsets[1:] += breaks.to_series().cum_sum().to_numpy()[:-1]
        if quote or not data.isascii() or any(space in data for space in spaces):
            frame = frame.select(strip_cells(pl.all()))
        line_count += chunk_lines
        yield frame, offsets


def _parse_irregular_chunks(
    text: spool.ByteChunks, separator: str, width: int, name: str
) -> Iterator[ParsedChunk]:
    records = iterate_records(map(bytes.decode, text), separator, strict=True)
    while batch := list(islice(records, max(spool.get_chunk_size() // (4 * width), 1))):
        offsets, rows = zip(*batch, strict=True)
        max_width = max(1, *map(len, rows))
        _check_table_size(max_width, len(rows), name)
        lists = pl.Series(rows, dtype=pl.List(pl.String))
        frame = lists.list.to_struct(fields=make_column_names(max_width)).struct.unnest()
        yield frame.select(strip_cells(pl.all())), np.array(offsets, np.uint32)


def _collapse_spaces(data: bytes) -> bytes:
    data = data.replace(b"\t", b" ")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


def _align_to_records(text: spool.ByteChunks) -> Iterator[bytes]:
    """Split ``text`` again so that no regularly quoted cell spans two chunks."""
    pending = b""
    for chunk in text:
        data = pending + chunk
        end, is_inside = len(data), data.count(b'"') % 2
        while is_inside and len(pending) <= limits.MAX_LINE_BYTES:
            start = data.rfind(b"\n", 0, data.rfind(b'"', 0, end)) + 1
            end, is_inside = start, is_inside ^ data.count(b'"', start, end) % 2
        pending = data[end:]
        if end:
            yield data[:end]
    if pending:
        yield pending


def _has_regular_quotes(data: bytes, separator: str) -> bool:
    """Return whether quotes only enclose whole cells, as polars requires."""
    escaped = f"\\x{ord(separator):02x}"
    cell = f'(?:"(?:[^"]|"")*"|[^"{escaped}\\n]{"+" if separator == " " else "*"})'
    row = f"(?:{cell}(?:{escaped}{cell})*)?"
    return bool(pl.Series([data]).cast(pl.String).str.contains(rf"\A{row}(?:\n{row})*\z")[0])


def _has_unpaired_quotes(text: spool.ByteChunks) -> bool:
    """Return whether a line has an odd number of quotes although each line is a whole TSV row."""
    tab_counts: set[int] = set()
    has_odd_line = False
    for chunk in text:
        lines = pl.Series([chunk]).cast(pl.String).str.split("\n")[0]
        tab_counts.update(lines.filter(lines != "").str.count_matches("\t", literal=True).unique())
        has_odd_line |= (lines.str.count_matches('"', literal=True) % 2 == 1).any()
    return has_odd_line and len(tab_counts) == 1 and tab_counts != {0}


def _unquote_cells(cells: pl.Expr) -> pl.Expr:
    is_quoted = cells.str.contains(r'^"([^"]|"")*"$')
    content = cells.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"')
    return strip_cells(pl.when(is_quoted).then(content).otherwise(cells))


def _read_csv(
    data: bytes, separator: str, width: int, quote: str | None, name: str
) -> pl.DataFrame:
    row_count = _estimate_line_count(data)

    def read_columns(width: int) -> pl.DataFrame:
        _check_table_size(width, row_count, name)
        return pl.read_csv(
            data,
            has_header=False,
            separator=separator,
            quote_char=quote,
            schema=dict.fromkeys(make_column_names(width), pl.String),
            missing_columns="insert",
        )

    try:
        return read_columns(width)
    except pl.exceptions.ComputeError, pl.exceptions.SchemaError:  # A later row is wider.
        unquoted = re.sub(rb'"[^"]*"', b"", data) if quote else data
        counts = pl.read_lines(unquoted).to_series().str.count_matches(separator, literal=True)
        return read_columns(int(counts.to_numpy().max()) + 1)


def _estimate_line_count(data: bytes) -> int:
    """Count lines in one sixty-fourth of large ``data``, spread evenly over it."""
    window, stride = 2**14, 2**20
    if len(data) < 16 * stride:
        return data.count(b"\n")
    counts = (data.count(b"\n", start, start + window) for start in range(0, len(data), stride))
    return sum(counts) * (stride // window)


def _check_table_size(width: int, row_count: int, name: str) -> None:
    limits.check_count(width, limits.MAX_COLUMNS, "columns", name)
    if width > 16:
        size, remedy = 0, "Pass wide numeric data as a matrix, with `features`."
    else:
        size, remedy = _BYTES_PER_ROW * row_count, "gcnkit prepare reads larger tables in chunks."
    limits.check_memory(size + width * row_count * _BYTES_PER_CELL, f"Reading {name}", remedy)
