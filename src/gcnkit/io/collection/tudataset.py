"""The TUDataset format (Morris et al. 2020): ``NAME_A.txt`` and its companion files."""

import re
from pathlib import Path, PurePosixPath

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count, format_names
from gcnkit.graph import EdgeRows, GraphData, Origin, Table
from gcnkit.io.collection.assembly import assemble_collection
from gcnkit.io.reading.files import InputFile, list_members, translate_parser_errors
from gcnkit.io.reading.matrices import convert_to_features
from gcnkit.io.reading.saved_options import get_direction
from gcnkit.io.reading.source_table import make_serial_ids
from gcnkit.options.reading import ReadOptions

_REQUIRED_PARTS = {"a": "A", "graph_indicator": "graph_indicator"}  # With their usual spelling.
_FILE_NAME = re.compile(
    r"([^.].*?)_(a|graph_indicator|(?:node|edge|graph)_(?:labels|attributes))\.txt", re.IGNORECASE
)


def find_tudataset_files(path: Path) -> dict[str, InputFile]:
    """Return the TUDataset files of a directory or zip archive by part name, or an empty dict."""
    if path.is_dir():
        # PyTorch Geometric keeps them in NAME/raw.
        paths = (file for depth in ("", "*/", "*/*/") for file in path.glob(f"{depth}*_*.*"))
        files = {PurePosixPath(file.as_posix()): InputFile(file) for file in paths}
    elif path.suffix.lower() == ".zip":
        files = {PurePosixPath(member): InputFile(path, member) for member in list_members(path)}
    else:
        return {}
    data_sets: dict[PurePosixPath, dict[str, InputFile]] = {}
    for name, file in sorted(files.items()):
        if match := _FILE_NAME.fullmatch(name.name):
            data_sets.setdefault(name.parent / match[1], {})[match[2].lower()] = file
    data_sets = {k: parts for k, parts in data_sets.items() if parts.keys() & _REQUIRED_PARTS}
    if len(data_sets) > 1:
        raise InputError(
            f"{path} holds several data sets: {format_names([name.name for name in data_sets])}. "
            "Give a directory with one."
        )
    for name, parts in data_sets.items():
        for part, suffix in _REQUIRED_PARTS.items():
            if part not in parts:
                raise InputError(f"{path} lacks {name.name}_{suffix}.txt. Add that file.")
    return next(iter(data_sets.values()), {})


def read_tudataset(files: dict[str, InputFile], options: ReadOptions) -> GraphData:
    """Read the data set. Nodes and graphs are numbered from 1, and these numbers are their ids."""
    tables = {part: _read_values(files[part], options.get_encoding("nodes")) for part in files}
    graph_index = _parse_indices(tables["graph_indicator"], files["graph_indicator"], 1)[:, 0]
    if not len(graph_index):
        raise InputError(f"{files['graph_indicator'].name} lists no nodes.")
    label_counts = (len(tables[part]) for part in tables if re.fullmatch("graph_[la].*", part))
    graph_count = next(label_counts, min(int(graph_index.max()) + 1, len(graph_index)))
    _check_index_range(graph_index[:, None], graph_count, "graph", files["graph_indicator"])
    pairs = _parse_indices(tables["a"], files["a"], 2)
    _check_index_range(pairs, len(graph_index), "node", files["a"])
    if (crossing := graph_index[pairs[:, 0]] != graph_index[pairs[:, 1]]).any():
        row = int(crossing.argmax())
        first, second = graph_index[pairs[row]] + 1
        raise InputError(
            f"{files['a'].name}, line {row + 1}: this edge joins the graphs {first} and {second}. "
            f"Correct it, or {files['graph_indicator'].name}."
        )

    def read_attributes(noun: str, row_count: int) -> Table:
        frame, features, origin = pl.DataFrame(), None, None
        for part in (part for part in (f"{noun}_labels", f"{noun}_attributes") if part in files):
            table, name = tables[part], files[part].name
            if len(table) != row_count:
                raise InputError(
                    f"{name} has {format_count(len(table), 'line')} for "
                    f"{format_count(row_count, noun)}. It needs one for each {noun}."
                )
            origin = origin or Origin(name, "line", np.arange(1, row_count + 1))
            if part.endswith("labels") or noun == "graph":
                stem = "attribute" if frame.width else "label"
                names = [stem, *(f"{stem}_{number}" for number in range(2, table.width + 1))]
                frame = pl.DataFrame([*frame, *map(pl.Series.alias, table, names, strict=True)])
            else:
                with translate_parser_errors(name, "numbers"):
                    features = convert_to_features(table.cast(pl.Float64).to_numpy(), name)
        return Table(
            make_serial_ids(0 if noun == "edge" else row_count, 1), frame, features, origin
        )

    names = sorted(PurePosixPath(file.name).name for file in files.values())
    notes = [f"Read the TUDataset files {format_names(names)}."]
    edges = EdgeRows(pairs[:, 0], pairs[:, 1], read_attributes("edge", len(pairs)))
    graphs, nodes = read_attributes("graph", graph_count), read_attributes("node", len(graph_index))
    directed = bool(get_direction(options))
    return assemble_collection(graphs, graph_index, nodes, edges, directed, notes)


def _read_values(file: InputFile, encoding: str) -> pl.DataFrame:
    data = file.read_utf8(encoding).rstrip()
    if not data:
        return pl.DataFrame()
    with translate_parser_errors(file.name, "comma-separated values"):
        table = pl.read_csv(data, has_header=False, infer_schema=False, quote_char=None)
    return table.select(pl.all().str.strip_chars())


def _parse_indices(table: pl.DataFrame, file: InputFile, width: int) -> np.ndarray:
    """Parse `width` one-based integers per line into zero-based indices."""
    if not len(table):
        return np.zeros((0, width), np.int64)
    indices = table.cast(pl.Int64, strict=False)
    is_invalid = indices.select(pl.any_horizontal(pl.all().is_null())).to_series()
    if table.width != width or is_invalid.any():
        row = is_invalid.arg_max() or 0
        line = ", ".join(cell or "" for cell in table.row(row))
        expected = "one integer" if width == 1 else "two comma-separated integers"
        raise InputError(f"{file.name}, line {row + 1}: {line!r} should be {expected}.")
    return indices.to_numpy() - 1


def _check_index_range(indices: np.ndarray, count: int, noun: str, file: InputFile) -> None:
    rows, columns = np.nonzero((indices < 0) | (indices >= count))
    if len(rows):
        raise InputError(
            f"{file.name}, line {rows[0] + 1}: there is no {noun} "
            f"{indices[rows[0], columns[0]] + 1}. They count from 1 to {count:,}."
        )
