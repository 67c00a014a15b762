"""How a table holds its edges: recognition from its first rows, and a reader for each layout."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.io.reading import headers
from gcnkit.io.reading.column_names import (
    MIN_TIMESTAMP,
    find_endpoint_pairs,
    is_common_column_name,
    is_id_like_name,
    is_known_header,
    is_number,
)
from gcnkit.io.reading.csv_parser import parse_ragged_rows
from gcnkit.io.reading.delimited import DelimitedText
from gcnkit.io.reading.files import InputFile
from gcnkit.io.reading.id_index import factorize_ids
from gcnkit.io.reading.objects import parse_square_matrix, parse_two_mode_matrix
from gcnkit.io.reading.parsed_graph import ENDPOINT_COLUMNS, ParsedGraph
from gcnkit.io.reading.source_table import (
    CellGrid,
    SourceTable,
    format_ids,
    make_column_names,
    make_serial_ids,
    sample_cells,
)
from gcnkit.options.columns import CellFormat
from gcnkit.options.reading import ReadOptions
from gcnkit.parsing.numbers import parse_numbers
from gcnkit.storage.spool import ByteChunks

type Tabular = DelimitedText | CellGrid | SourceTable

_DESCRIPTIONS = {
    "matrix": "an adjacency matrix",
    "two-mode": "a two-mode matrix",
    "adjacency-list": "an adjacency list",
    "edge-index": "an edge_index of two rows",
}
_MATRIX_WORDS = {"x": 1.0, "true": 1.0} | dict.fromkeys(("", "-", "na", "nan", "false"), 0.0)
_TOTAL_NAME = re.compile("(?i:(grand )?totals?|sum)|All")
_MAX_SAMPLED_COLUMNS = 200


@dataclass(frozen=True)
class RawRows:
    """The non-empty rows of a table, including a possible header.

    Attributes:
        sample: The first rows as text.
        has_header: Whether the first row is a header, if that is known.
        count_rows: Returns the number of rows.
        read_rows: Returns all rows, as the list column ``cells``.
    """

    source: str
    sample: list[list[str]]
    has_header: bool | None
    count_rows: Callable[[], int]
    read_rows: Callable[[], SourceTable]

    def has_row_count(self, count: int) -> bool:
        """Compare the number of rows, without counting those of a long and narrow table."""
        return count >= len(self.sample) and self.count_rows() == count


@dataclass(frozen=True)
class MatrixSample:
    """The first rows of a table, interpreted as a matrix.

    Attributes:
        column_names, row_names: The names in the header and in the first column, if any.
        has_blank_corner: Whether the row names have no header cell.
        width: The number of columns of values.
        values: The top left values; NaN for text.
    """

    column_names: list[str] | None
    row_names: list[str] | None
    has_blank_corner: bool
    width: int
    values: np.ndarray


def apply_layout(
    table: Tabular, options: ReadOptions, notes: list[str], default: str | None = None
) -> Tabular | ParsedGraph:
    """Return an edge list unchanged, and any other layout as an edge table or a parsed graph.

    Args:
        default: The layout that the file's extension implies.

    Raises:
        InputError: The layout is ambiguous.
    """
    layout = options.layout or default
    if layout in ("edge-list", "triples") or (not layout and _is_plain_edge_table(table, options)):
        return table
    rows = _get_raw_rows(table, options)
    layout = layout or recognize_layout(rows, options)
    if layout in ("edge-list", "triples"):
        return table
    if layout == "two-mode" or (layout == "matrix" and options.id_spaces == "separate"):
        return _read_matrix(rows, True, options, notes)
    if not options.layout:
        notes.append(f"Read {rows.source} as {_DESCRIPTIONS[layout]}; `layout` overrides that.")
    if layout == "matrix":
        return _read_matrix(rows, False, options, notes)
    return _read_edge_index(rows) if layout == "edge-index" else _read_adjacency_list(rows)


def recognize_layout(rows: RawRows, options: ReadOptions) -> str:
    """Return the layout for which ``rows`` give strong evidence, by default ``edge-list``.

    Raises:
        InputError: There is weak evidence for another layout.
    """
    first, matrix = rows.sample[0], _sample_matrix(rows)
    is_numeric = matrix.values.size > 0 and not np.isnan(matrix.values).any()
    names, row_names = matrix.column_names or [], matrix.row_names or []
    names_match = 0 < len(row_names) == len(set(row_names) & set(names))
    names_match |= bool(row_names) and _are_respelled(row_names, names)
    is_mostly_numeric = 4 * np.isnan(matrix.values).sum() < matrix.values.size
    if is_mostly_numeric and names_match and len(names) > 1 and rows.has_row_count(len(names) + 1):
        return "matrix"
    is_transposed = len(rows.sample) == 2 and find_endpoint_pairs([row[0] for row in rows.sample])
    if is_transposed and len(first) > 3:
        return "edge-index"
    if is_known_header(first[:_MAX_SAMPLED_COLUMNS], "edges", options):
        return "edge-list"
    if options.saved.layout:
        return options.saved.layout
    evidence = (
        _weigh_adjacency_list(rows)
        or (is_numeric and _weigh_matrix(rows, matrix))
        or _weigh_edge_index(rows)
    )
    layout, is_strong = evidence or ("edge-list", True)
    if not is_strong:
        raise InputError(
            f"{rows.source} may be {_DESCRIPTIONS[layout]}, or a list of edges. Pass "
            f'`layout="{layout}"` or `layout="edge-list"`.'
        )
    return layout


def read_sif(file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> SourceTable:
    """Read Cytoscape's lines of a source, an interaction type and any number of targets."""
    data = file.read_utf8(options.get_encoding(role))
    table = parse_ragged_rows(ByteChunks([data]), "\t" if b"\t" in data else " ", file.name, 1)
    cells = table.frame["cells"].list.drop_nulls()
    if (is_incomplete := cells.list.len() == 2).any():
        raise InputError(
            f"{table.origin.locate(is_incomplete.arg_true()[0])} has two cells, and a SIF line has "
            "a source, an interaction type and its targets. For an edge list, name the file .txt."
        )
    interactions = cells.list.get(1, null_on_oob=True)
    frame = pl.DataFrame({"source": cells.list.first(), "interaction": interactions})
    return table.with_frame(frame).explode_lists(cells.list.slice(2).alias("target"))


def _is_plain_edge_table(table: Tabular, options: ReadOptions) -> bool:
    """Return whether the options or the column names settle the layout without a sample."""
    if options.src or options.dst:
        return True
    if not isinstance(table, SourceTable):
        return False
    is_named = len(table.columns) != len(table) and is_known_header(table.columns, "edges", options)
    return not len(table) or not table.columns or is_named


def _get_raw_rows(table: Tabular, options: ReadOptions) -> RawRows:
    has_header = None if options.header is None else options.header in ("edges", "both")
    if isinstance(table, DelimitedText):
        return RawRows(table.name, table.sample, has_header, table.count_rows, table.parse_rows)
    names: list[list[str]] = []
    if isinstance(table, CellGrid):
        table = table.table
    elif has_header := table.has_header:
        # A data frame's default index is not data.
        index = table.index_column
        if index and format_ids(table.frame[index]).equals(make_serial_ids(len(table))):
            table = table.drop_columns([index])
        names = [["" if name == table.index_column else name for name in table.frame.columns]]
    else:
        table = table.drop_columns([table.index_column])
    frame, origin = table.frame, table.origin

    def read_rows() -> SourceTable:
        text = pl.DataFrame(list(map(format_ids, frame)))
        cells = text.select(pl.concat_list(pl.all())).to_series()
        cells = pl.concat([pl.Series(names, dtype=cells.dtype), cells]).alias("cells")
        row_numbers = np.concatenate([origin.row_numbers[: len(names)], origin.row_numbers])
        return SourceTable(cells.to_frame(), replace(origin, row_numbers=row_numbers))

    sample = names + sample_cells(frame, headers.SAMPLE_ROWS)
    return RawRows(table.source, sample, has_header, lambda: len(frame) + len(names), read_rows)


def _parse_value(cell: str) -> float:
    if is_number(cell) and cell.count(",") + cell.count(".") < 2:
        return float(cell.replace(",", "."))
    return _MATRIX_WORDS.get(cell.lower(), np.nan)


def _has_text(cells: Sequence[str]) -> bool:
    return any(np.isnan(_parse_value(cell)) for cell in cells[:_MAX_SAMPLED_COLUMNS])


def _are_respelled(row_names: Sequence[str], column_names: Sequence[str]) -> bool:
    """Return whether the columns are named as R names the rows: ``Ann.Lee``, ``X1`` or ``V1``."""
    names = [*row_names, *column_names[: len(row_names)]]
    keys = [re.sub(r"^[XV](?=\d)|[\W_]", "", name).lower() for name in names]
    return keys[: len(row_names)] == keys[len(row_names) :]


def _trim_row(row: Sequence[str]) -> list[str]:
    end = len(row)
    while end and not row[end - 1]:
        end -= 1
    return list(row[:end])


def _sample_matrix(rows: RawRows) -> MatrixSample:
    first, *rest = rows.sample
    first_cells = [row[0] for row in rest]
    if rest and all(len(row) == len(first) + 1 for row in rest) and _has_text(first):
        first = ["", *first]  # R writes no header cell above the row names.
    header = _trim_row(first)
    names_match = not is_number(first[0]) and bool(rest) and set(first_cells) <= set(header[1:])
    has_header = rows.has_header
    if has_header is None:
        # Distinct integers above a square of values are ids.
        is_numbered = len(set(first)) == len(first) > 3 and all(map(str.isdecimal, first))
        is_numbered |= len(first) == 3 and headers.is_range_header(first)
        is_numbered = is_numbered and rows.has_row_count(len(first) + 1)
        has_corner = not first[0] and len(header) > 2 and len(set(header)) == len(header)
        has_header = has_corner or _has_text(first[1:]) or names_match or is_numbered
    body = rest if has_header else rows.sample
    first_cells = [row[0] for row in body]
    has_row_names = _has_text(first_cells) or (has_header and (not first[0] or names_match))
    if has_header and not has_row_names and len(set(first_cells)) == len(body) > 2:
        # Numeric ids beside columns that are mostly zero.
        has_row_names = len(header) > 3 and all(
            any(_parse_value(r[k]) == 0 for r in body if k < len(r)) for k in (1, 2)
        )
        has_row_names = has_row_names and (is_id_like_name(first[0]) or len(header) != len(body))
    offset = int(has_row_names)
    width = len(header) if has_header else max(map(len, map(_trim_row, body)))
    stop = min(width, _MAX_SAMPLED_COLUMNS)
    cells = [[*row[:stop], *[""] * (stop - len(row))][offset:] for row in body]
    values = np.array([list(map(_parse_value, row)) for row in cells], ndmin=2)
    column_names = header[offset:] if has_header else None
    row_names = first_cells if has_row_names else None
    return MatrixSample(column_names, row_names, not first[0], width - offset, values)


def _weigh_matrix(rows: RawRows, matrix: MatrixSample) -> tuple[str, bool] | None:
    """Return the matrix layout that numbers suggest, and whether the evidence is strong."""
    values, width = matrix.values, matrix.width
    names, row_names = matrix.column_names, matrix.row_names
    if width < 2 or (row_names and len(set(row_names)) < len(row_names)):
        return None
    is_zero = values == 0
    is_binary = bool((is_zero | (values == 1)).all())
    # Columns of ids have few zeros, and no fractions.
    is_sparse = is_zero.mean() >= 0.4 and is_zero[:, :2].mean(axis=0).min() >= 0.25
    has_fractions = bool((values[:, :2] % 1 != 0).any())
    is_square = width > 2 and rows.has_row_count(width + (names is not None))
    block = values[: min(values.shape), : min(values.shape)]
    has_zero_diagonal, is_symmetric = not block.diagonal().any(), bool((block == block.T).all())

    if names is not None and row_names is not None:
        has_text_names = _has_text(row_names)
        if has_text_names and 2 * len(set(row_names) & set(names)) > len(row_names):
            return "matrix", True
        if is_square and has_zero_diagonal and is_symmetric:
            return "matrix", False
        is_matrix = width > 2 and (is_binary or is_sparse)
        is_matrix |= has_text_names and len(values) > 1 and (is_binary or matrix.has_blank_corner)
        return ("two-mode", True) if is_matrix else None
    if width < 3 or (np.abs(values).max() >= MIN_TIMESTAMP and not is_sparse):
        return None
    if is_square:
        clue_count = has_zero_diagonal + is_symmetric + (is_sparse and width > 3)
        if is_binary or has_fractions or clue_count >= (2 if width == 3 else 1):
            return "matrix", True
        if has_zero_diagonal or (width > 3 and names is None):
            return "matrix", False
    is_matrix = is_binary or (width > 4 and (is_sparse or has_fractions or bool(row_names)))
    return ("two-mode", False) if is_matrix and len(values) > 2 and values.size > 9 else None


def _weigh_edge_index(rows: RawRows) -> tuple[str, bool] | None:
    """Return evidence that the table is one row of sources and one of targets."""
    body = _strip_edge_index_labels(rows.sample)
    if len(body) != 2 or len(body[0]) != len(body[1]) or len(body[0]) < 4:
        return None
    if rows.has_header and len(body) == len(rows.sample):
        return None
    sources, targets = (row[:_MAX_SAMPLED_COLUMNS] for row in body)
    values = np.array([list(map(_parse_value, row)) for row in (sources, targets)])
    if np.isnan(values).any():
        is_shared = 2 * len(set(sources) & set(targets)) >= len(set(sources))
        return ("edge-index", len(sources) > 4) if is_shared and np.isnan(values).all() else None
    has_timestamps = (values >= MIN_TIMESTAMP).any() and (values < MIN_TIMESTAMP).any()
    if (values % 1 != 0).any() or has_timestamps:
        return None
    return "edge-index", len(sources) > 4


def _strip_edge_index_labels(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Drop pandas' column numbers and the row labels."""
    body = list(map(_trim_row, rows)) if len(rows) <= 3 else []
    has_labels = False
    if len(body) == 3 and headers.is_range_header(body[0][not body[0][0] :]):
        body, has_labels = body[1:], not body[0][0]
    has_labels |= len(body) == 2 and bool(find_endpoint_pairs([row[0] for row in body if row]))
    return [row[has_labels:] for row in body]


def _weigh_adjacency_list(rows: RawRows) -> tuple[str, bool] | None:
    """Return evidence from rows of different lengths whose cells are all ids of one kind."""
    has_header = _has_adjacency_header(rows)
    body = list(filter(None, map(_trim_row, rows.sample[has_header:])))
    widths = set(map(len, body))
    if len(widths) < 2 or max(widths) < 3 or not all(map(all, body)):
        return None
    nodes = [row[0].removesuffix(":") for row in body]
    neighbors = [cell for row in body for cell in row[1:_MAX_SAMPLED_COLUMNS]]
    are_integers = all(map(str.isdecimal, neighbors))
    if not are_integers and 2 * sum(map(is_number, neighbors)) > len(body) // 2:
        return None
    if has_header and rows.sample[0][1:] and set(neighbors) <= {"x", "X", "1"}:
        return None
    is_keyed = len(set(nodes)) == len(nodes)
    # In an edge list, only the first two cells of a row are ids.
    ids = {*nodes, *(row[1] for row in body if len(row) > 1)}
    overlap = np.mean([cell in ids for row in body for cell in row[2:_MAX_SAMPLED_COLUMNS]])
    are_serial = all(re.search("[0-9]", cell) for cell in neighbors)
    if is_keyed and len(widths) > 3 and (are_serial or overlap >= 0.3):
        return "adjacency-list", True
    if is_keyed and overlap >= 0.5:
        # The third cell may also be an optional weight, unless each edge is listed both ways.
        pairs = {(node, cell) for node, row in zip(nodes, body, strict=True) for cell in row[1:]}
        return "adjacency-list", widths != {2, 3} or all((b, a) in pairs for a, b in pairs)
    if not has_header and len(widths) > (2 if is_keyed else 3):
        return "adjacency-list", False
    return None


def _has_adjacency_header(rows: RawRows) -> bool:
    if rows.has_header is not None:
        return rows.has_header
    first, *rest = rows.sample
    if any(first[0] in row or row[0] in first for row in rest):
        return False
    is_named = is_id_like_name(first[0]) or is_common_column_name(first[0])
    return is_named or not first[0] or headers.has_text_above_numbers(first[:1], rest)


def _read_adjacency_list(rows: RawRows) -> SourceTable:
    table = rows.read_rows().select_rows(slice(int(_has_adjacency_header(rows)), None))
    cells = table.frame["cells"]
    nodes, neighbors = cells.list.first(), cells.list.slice(1).list.drop_nulls()
    if nodes.str.ends_with(":").all():
        nodes = nodes.str.strip_suffix(":")
    source, target = make_column_names(2)
    table = replace(table, frame=nodes.alias(source).to_frame(), has_header=False)
    return table.explode_lists(neighbors.alias(target))


def _read_edge_index(rows: RawRows) -> SourceTable:
    body = _strip_edge_index_labels(rows.sample)
    if len(body) != 2 or len(body[0]) != len(body[1]):
        raise InputError(
            f'`layout="edge-index"` needs two rows of equal length, which {rows.source} lacks.'
        )
    frame = pl.DataFrame(body, dict.fromkeys(ENDPOINT_COLUMNS, pl.String), orient="col")
    return SourceTable.from_frame(frame.select(pl.all().replace("", None)), rows.source, "edge")


def _read_matrix(
    rows: RawRows, is_two_mode: bool, options: ReadOptions, notes: list[str]
) -> ParsedGraph:
    sample = _sample_matrix(rows)
    table = rows.read_rows().select_rows(slice(int(sample.column_names is not None), None))
    table.require_rows("nodes")
    cells, row_ids, column_ids = table.frame["cells"], None, None
    if sample.row_names is not None:
        row_ids, cells = cells.list.first().alias("id"), cells.list.slice(1)
    if sample.column_names is not None:
        column_ids = pl.Series("id", sample.column_names, pl.String).replace("", None)
    for ids in (row_ids, column_ids):
        if ids is not None and (ids.has_nulls() or ids.is_duplicated().any()):
            raise InputError(f"The matrix in {rows.source} has an empty or repeated node name.")
    entries = _parse_matrix_entries(table, cells, CellFormat.from_options(options))
    width = sample.width if column_ids is not None else max(sample.width, entries.shape[1])
    if len(entries.col) and entries.col.max() >= width:
        location = table.origin.locate(entries.row[entries.col.argmax()])
        raise InputError(f"{location} has more cells than the matrix has named columns.")
    if not is_two_mode and column_ids is None and row_ids is not None:
        width = max(width, len(row_ids))  # The last columns may be empty.
    height = len(table)
    if row_ids is not None and column_ids is not None:
        is_margin = [len(x) > 1 and _TOTAL_NAME.fullmatch(x[-1]) for x in (row_ids, column_ids)]
        # pandas calls both margins All. By itself, that may be a node.
        drops_row, drops_column = (bool(m and (m[0] != "All" or all(is_margin))) for m in is_margin)
        height, width = height - drops_row, width - drops_column
        row_ids, column_ids = row_ids[:height], column_ids[:width]
        if drops_row or drops_column:
            notes.append(f"Skipped the totals of the matrix in {rows.source}.")
    entries.resize(height, width)
    if is_two_mode:
        return parse_two_mode_matrix(entries, rows.source, notes, row_ids, column_ids)
    ids = column_ids if row_ids is None else row_ids
    if row_ids is not None and column_ids is not None:
        is_renamed = _are_respelled(row_ids.to_list(), column_ids.to_list())
        if len(row_ids) == width and (is_renamed or not row_ids.is_in(column_ids.implode()).any()):
            column_ids = row_ids
        codes, ids = factorize_ids(pl.concat([row_ids, column_ids]))
        if height == width < len(ids) and not options.layout:
            row = (row_ids != column_ids).arg_true()[0]
            raise InputError(
                f"{table.origin.locate(row)}: the row is named {row_ids[row]!r} and its column "
                f'{column_ids[row]!r}. Write them alike, or pass `layout="matrix"` for two nodes.'
            )
        coordinates = (codes[entries.row], codes[len(row_ids) + entries.col])
        entries = sp.coo_array((entries.data, coordinates), shape=(len(ids), len(ids)))
    return parse_square_matrix(entries, rows.source, options, notes, ids)


def _parse_matrix_entries(
    table: SourceTable, cells: pl.Series, cell_format: CellFormat
) -> sp.coo_array:
    """Return the nonzero values of the list column ``cells``, whose locations are in ``table``."""
    lengths = cells.list.len().to_numpy().astype(np.int64)
    text = cells.explode(empty_as_null=False)
    indices = (text != "0").arg_true().to_numpy()
    text = text.gather(indices)
    rows = np.searchsorted(lengths.cumsum(), indices, "right")
    columns = indices - (lengths.cumsum() - lengths)[rows]
    lowercase = text.str.to_lowercase()
    words = lowercase.replace_strict(_MATRIX_WORDS, default=None, return_dtype=pl.Float64)
    values = parse_numbers(text, cell_format).fill_null(words).to_numpy()
    if (is_invalid := ~((values >= 0) & (values < np.inf))).any():
        entry = int(is_invalid.argmax())
        raise InputError(
            f"{table.origin.locate(rows[entry])}: the matrix has {text[entry]!r}. Weights must be "
            "finite numbers that are not negative."
        )
    is_edge = values > 0
    shape = (len(cells), int(columns.max(initial=0)) + 1)
    return sp.coo_array((values[is_edge], (rows[is_edge], columns[is_edge])), shape=shape)
