"""The reader for a table of documents."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.formatting import format_names
from gcnkit.graph import Origin
from gcnkit.io.graph import Graph
from gcnkit.io.reading.column_names import find_id_columns
from gcnkit.io.reading.files import InputFile, locate_file
from gcnkit.io.reading.formats import find_format, read_tables
from gcnkit.io.reading.id_matching import find_named_id_column
from gcnkit.io.reading.node_table import build_node_table
from gcnkit.io.reading.saved_options import (
    build_read_record,
    resolve_dialect_options,
    resolve_saved_options,
)
from gcnkit.io.reading.selection import compute_row_masks, drop_ignored_columns
from gcnkit.io.reading.source_table import SourceTable, format_ids, is_unique_key
from gcnkit.options.reading import SINGLE_TABLE_OPTIONS, ReadOptions
from gcnkit.parsing.names import find_column, match_columns
from gcnkit.preprocessing.columns import apply_column_options
from gcnkit.storage import limits

SAVED_TEXT_OPTION = "The model's text column"
_PLAIN_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


def read_documents(documents: Any, text: str = "text", **options: Any) -> Graph:
    """Read a table with one row per document.

    Args:
        documents: A path, a data frame, a dict of columns, or a list of texts.
        text: The column that holds the texts.
        **options: The fields of ``ReadOptions`` that do not concern edges.

    Returns:
        A graph without edges, whose node table holds the documents. The ids are those of the
        column ``id``, or else the row indices.

    >>> read_documents(["one text", "another"])
    Graph(2 nodes, 0 edges, undirected, columns ['text'])
    """
    return read_document_table(documents, text, "text", options)


def read_document_table(
    documents: Any, text: str, text_option: str, keywords: dict[str, Any]
) -> Graph:
    """Implement `read_documents`. Messages refer to `text` as `text_option`."""
    for name, value in keywords.items():
        if value and name not in SINGLE_TABLE_OPTIONS:
            raise InputError(f"`{name}` does not apply to a table of documents. Leave it out.")
    keywords = {name: keywords[name] for name in SINGLE_TABLE_OPTIONS if name in keywords}
    options = ReadOptions.from_keywords(keywords)
    if not isinstance(text, str):
        raise InputError(
            f"`text` must be the name of a column, got a {type(text).__name__}. Give texts and "
            "labels as one table, such as {'text': texts, 'label': labels}."
        )
    notes: list[str] = []
    source = locate_file(documents, "nodes")
    options = resolve_dialect_options(options, [source])
    table = _read_source(source, text, options, notes)
    find_column(table.columns, text, option=text_option, table=table.source)
    options = resolve_saved_options(options, {"nodes": table}, notes)
    mask = compute_row_masks({"nodes": table}, options, notes)["nodes"]
    table = drop_ignored_columns({"nodes": table}, {}, options, notes)["nodes"]
    text = find_column(table.columns, text, option=text_option, table=table.source)

    id_column = _find_id_column(table, text, options)
    id_dtype = table.get_integer_dtype(id_column)
    if id_column is None:
        ids = pl.Series(np.flatnonzero(mask)).cast(pl.String)
        table = table.drop_columns([table.index_column]).select_rows(mask)
    else:
        node_table = build_node_table(table, id_column, mask, notes)
        table, ids = node_table.table, node_table.ids
    graph = Graph.from_adjacency(
        ids.alias("id"),
        sp.csr_array((len(ids), len(ids)), dtype=np.float32),
        nodes=table.frame,
        notes=tuple(notes),
        origin=table.origin,
        row_noun="document",
        id_dtype=id_dtype,
        read_record=build_read_record(options, [source]),
    )
    return apply_column_options(graph, options)


def _read_source(source: Any, text: str, options: ReadOptions, notes: list[str]) -> SourceTable:
    if options.header == "edges":
        raise InputError("`header` must be nodes or none for documents, got 'edges'.")
    if not isinstance(source, InputFile):
        source = {text: source} if _is_text_list(source) else source
        table = _read_table(source, text, options, notes)
        return replace(table, origin=replace(table.origin, source="the table of documents"))
    if find_format(source).kind != "table":
        raise InputError(f"{source.name} is not a table. Give CSV, TSV, Parquet or a workbook.")
    read_file = _read_plain_text if source.suffix in _PLAIN_TEXT_SUFFIXES else _read_table
    table = read_file(source, text, options, notes)
    table.require_rows("documents")
    return table


def _read_table(source: Any, text: str, options: ReadOptions, notes: list[str]) -> SourceTable:
    """Read a table whose header row contains `text`, and whose cells may start with ``#``."""
    return read_tables({"nodes": source}, replace(options, id=text), notes, prose=True)["nodes"]


def _is_text_list(source: Any) -> bool:
    if isinstance(source, Sequence):
        return not (len(source) and isinstance(source[0], tuple | list | dict))
    return len(getattr(source, "shape", ())) == 1


def _read_plain_text(
    file: InputFile, text: str, options: ReadOptions, notes: list[str]
) -> SourceTable:
    """Read delimited text or one document per line, with or without a header row."""
    has_no_header = options.header == "none"
    content = file.read_utf8(options.get_encoding("nodes"))
    first_line = content[: content.find(b"\n")] if b"\n" in content else content
    if not options.sep:
        if not has_no_header and match_columns([first_line.decode().strip('" ')], text):
            return _read_single_column(file, content.decode(), text, skipped_lines=1)
        is_positional = text.startswith("column_")
        if has_no_header and not is_positional and file.suffix != ".csv" and b"\t" not in content:
            return _read_single_column(file, content.decode(), text, skipped_lines=0)
    del content
    table = _read_table(file, text, options, notes)
    if match_columns(table.columns, text):
        return table
    if options.header is None and table.has_header:
        headerless = _read_table(file, text, replace(options, header="none"), [])
    else:
        headerless = table
    if not headerless.has_header and (names := _infer_text_and_label(headerless.frame, text)):
        notes[:] = [f"{file.name} has no header row, so its columns are {format_names(names)}."]
        frame = headerless.frame.rename(dict(zip(headerless.columns, names, strict=True)))
        return headerless.with_frame(frame)
    if file.suffix == ".txt" or not table.has_header:
        raise InputError(
            f"{file.name} has no column {text!r}. If each line is one document, give "
            f'`header="none"` or put a line with just {text} above them. For several columns '
            'without a header, also give `text="column_1"` and `label="column_2"`.'
        )
    return table


def _infer_text_and_label(frame: pl.DataFrame, text: str) -> list[str] | None:
    """Name the two columns of a table of texts and labels without a header, if it is one.

    The label column has fewer and shorter values than the text column, and its first cell occurs
    again, which a header would not.
    """
    if frame.width != 2 or text == "label":
        return None
    for names, (labels, texts) in ((["label", text], frame), ([text, "label"], frame[:, ::-1])):
        is_shorter = labels.str.len_bytes().sum() < texts.str.len_bytes().sum()
        is_repeated = 2 * labels.n_unique() <= texts.n_unique() and labels[0] in labels[1:]
        if is_shorter and is_repeated:
            return names
    return None


def _read_single_column(
    file: InputFile, content: str, text: str, skipped_lines: int
) -> SourceTable:
    """Read a file that has only texts, so that nothing in them is a separator or a comment.

    Only in a ``.csv`` file may a quoted text span lines.
    """
    lines = io.StringIO(content).readlines()[skipped_lines:]
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
    reader = csv.reader(lines, strict=True)
    rows, first_line = [], skipped_lines + 1
    try:
        for cells in reader:
            last_line = reader.line_num + skipped_lines
            if last_line > first_line and file.suffix != ".csv":
                raise InputError(
                    f"{file.name}, line {first_line}: a quote opens here and closes at line "
                    f"{last_line}. If these lines are one document, name the file .csv; otherwise "
                    "remove the quote."
                )
            if cells:
                rows.append((last_line, ",".join(cells)))
            first_line = last_line + 1
    except csv.Error:
        if file.suffix == ".csv":
            raise InputError(
                f"{file.name}, line {first_line}: a text opens with a quote that does not close at "
                'its end. Close it, and write a quote inside a quoted text twice ("").'
            ) from None
        # The file does not follow CSV quoting, so its quotes are part of the texts.
        numbered = enumerate((line.rstrip("\r\n") for line in lines), skipped_lines + 1)
        rows = [(number, line) for number, line in numbered if line]
    frame = pl.DataFrame(rows, {"line": pl.UInt32, "text": pl.String}, orient="row")
    origin = Origin(file.name, "line", frame["line"].to_numpy())
    return SourceTable(frame["text"].alias(text).to_frame(), origin)


def _find_id_column(table: SourceTable, text: str, options: ReadOptions) -> str | None:
    if options.id:
        column = find_named_id_column(table, options)
        if column == text:
            raise InputError(f"`id` and `text` both name the column {text!r}.")
        return column
    if candidates := [column for column in find_id_columns(table.columns) if column != text]:
        return candidates[0]
    index = table.index_column
    return index if index is not None and is_unique_key(format_ids(table.frame[index])) else None
