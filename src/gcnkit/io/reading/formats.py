"""The registry of file formats, and the dispatch of any input to its reader."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.graph import GraphData
from gcnkit.io.reading import array_files, graph_files, json_files, objects, typed_tables
from gcnkit.io.reading.column_names import find_id_columns
from gcnkit.io.reading.delimited import DelimitedText, read_delimited
from gcnkit.io.reading.feature_matrix import FeatureMatrix, convert_index_lists
from gcnkit.io.reading.files import InputFile, translate_parser_errors
from gcnkit.io.reading.frames import convert_frame
from gcnkit.io.reading.headers import resolve_header
from gcnkit.io.reading.layouts import Tabular, apply_layout, read_sif
from gcnkit.io.reading.matrices import convert_to_features, convert_to_matrix
from gcnkit.io.reading.parsed_graph import ParsedGraph, convert_graph_data
from gcnkit.io.reading.saved_options import get_direction
from gcnkit.io.reading.source_table import CellGrid, SourceTable
from gcnkit.options.reading import ReadOptions

type Reader = Callable[[InputFile, str, ReadOptions, list[str]], Any]


@dataclass(frozen=True)
class Format:
    """A file format.

    Attributes:
        kind: What `reader` returns: a `Tabular` (or, for JSON, possibly a graph), a `ParsedGraph`,
            or a matrix or a dict of named arrays.
        suffixes: Its extensions, separated by spaces.
        reader: Takes the file, its role, the options and the notes. For a format that is only
            recognized, it is the advice on how to convert it.
        signature: A pattern for the first bytes, which identifies it under another extension.
        layout: The layout that the extension implies.
    """

    name: str
    kind: Literal["table", "graph", "arrays"]
    suffixes: str
    reader: Reader | str
    signature: bytes | None = None
    layout: str | None = None

    def read_file(self, file: InputFile, role: str, options: ReadOptions, notes: list[str]) -> Any:
        if isinstance(self.reader, str):
            raise InputError(f"{file.name} is {self.name}, which is not supported. {self.reader}")
        with translate_parser_errors(file.name, self.name):
            return self.reader(file, role, options, notes)


_VIA_GEPHI = "Open it in Gephi, and export it as GraphML."
_XML_ROOT = rb"\s*(<[?!].*?>\s*)*+<"
_SIGNATURE_SIZE = 2048

DELIMITED = Format("a text table", "table", "", read_delimited)
PARQUET = Format("Parquet", "table", ".parquet .pq", typed_tables.read_parquet, rb"PAR1\x15")
WORKBOOK = Format("a workbook", "table", ".xlsx .xlsm .xlsb .xls .ods", typed_tables.read_sheet)
JSON = Format("JSON", "table", ".json .cyjs .jgf", json_files.read_json, rb'\s*(\[\s*)?\{\s*"')
FORMATS = (
    PARQUET,
    WORKBOOK,
    Format("Feather", "table", ".feather .arrow .ipc", typed_tables.read_feather, rb"ARROW1\0"),
    Format("JSON Lines", "table", ".jsonl .ndjson", json_files.read_json_lines),
    replace(DELIMITED, suffixes=".adjlist", layout="adjacency-list"),
    Format("SIF", "table", ".sif", read_sif),
    Format("a Pajek partition or vector", "table", ".clu .vec", graph_files.read_pajek_column),
    Format(
        "GraphML", "graph", ".graphml .graphmlz", graph_files.read_graphml, _XML_ROOT + b"graphml"
    ),
    Format("GEXF", "graph", ".gexf", graph_files.read_gexf, _XML_ROOT + b"gexf"),
    Format(
        "GML",
        "graph",
        ".gml",
        graph_files.read_gml,
        rb"((#|creator|version)[^\n]*\n|\s)*+graph\s*\[",
    ),
    Format(
        "Pajek",
        "graph",
        ".net .paj .pajek",
        graph_files.read_pajek,
        rb"(%[^\n]*\n|\s)*+\*(vertices|network)\b",
    ),
    Format("a NumPy file", "arrays", ".npy .npz", array_files.read_numpy, rb"\x93NUMPY"),
    Format("a MATLAB file", "arrays", ".mat", array_files.read_matlab, rb"MATLAB \d\.\d MAT"),
    Format(
        "Matrix Market", "arrays", ".mtx .mm", array_files.read_matrix_market, rb"%%?MatrixMarket "
    ),
    Format(
        "a Graphviz DOT file",
        "graph",
        ".dot .gv",
        _VIA_GEPHI,
        rb"(//[^\n]*\n|/\*.*?\*/|\s)*+(strict\s+)?(di)?graph\b[^\n,\t]*\s*\{",
    ),
    Format("a UCINET DL file", "graph", ".dl", _VIA_GEPHI, rb"\s*dl[\s,]+(n|nr|nm)\s*="),
    Format("a NetDraw VNA file", "graph", ".vna", _VIA_GEPHI, rb"\s*\*(node|tie) data"),
    Format("a GUESS GDF file", "graph", ".gdf", _VIA_GEPHI, rb"\s*nodedef>"),
    Format(
        "a Cytoscape CX file",
        "graph",
        ".cx .cx2",
        "Export it from Cytoscape as GraphML or Cytoscape.js JSON.",
        rb'\s*\[\s*\{\s*"(numberVerification|CXVersion)"',
    ),
    Format(
        "a multiline adjacency list",
        "graph",
        "",
        "Write it with write_edgelist.",
        rb"(#[^\n]*\n)*+\S+ \d+\n\S+ \{",
    ),
    Format("an XML file", "graph", ".xgmml", "Export it as GraphML or GEXF.", rb"\s*<\?xml"),
    Format(
        "a pickle",
        "graph",
        ".pkl .pickle .gpickle .pt .pth",
        "Loading it can run code. If you trust it, load it and pass it to read_graph.",
    ),
    Format(
        "an R data file",
        "graph",
        ".rds .rdata .rda",
        "Write it from R with write.csv, or with igraph's write_graph as GraphML.",
    ),
    Format("an SDF file of molecules", "graph", ".sdf .sd", "Use gcnkit graphs, or read_graphs."),
    JSON,
)
_FORMAT_BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes.split()}
# Other formats use these extensions too.
_SHARED_SUFFIXES = (".mat", ".vec", ".net", ".adjlist")


def find_format(file: InputFile) -> Format:
    """Return the format that the extension names, or else the signature, or else delimited text."""
    if file.path.is_dir():
        return PARQUET
    by_suffix = _FORMAT_BY_SUFFIX.get(file.suffix)
    if by_suffix is not None and file.suffix not in _SHARED_SUFFIXES:
        return by_suffix
    prefix = file.read_prefix(_SIGNATURE_SIZE).removeprefix(b"\xef\xbb\xbf")
    for each in FORMATS:
        if each.signature and re.match(each.signature, prefix, re.IGNORECASE | re.DOTALL):
            return by_suffix if by_suffix and file.suffix == ".vec" else each
    is_table = b"\0" not in prefix and b"*" not in prefix
    return by_suffix if by_suffix and (by_suffix.layout or not is_table) else DELIMITED


def read_edge_source(edges: Any, options: ReadOptions, notes: list[str]) -> Tabular | ParsedGraph:
    """Read the ``edges`` argument of `read_graph`, in whatever format and layout it has."""
    is_directed = get_direction(options)
    if isinstance(edges, GraphData):
        graph = edges.replace(directed=True) if is_directed else edges
        return convert_graph_data(graph, "the graph")
    if objects.is_networkx_graph(edges):
        network = edges.to_directed(True) if is_directed else edges
        return objects.parse_networkx_graph(network, notes)
    if objects.is_pyg_data(edges):
        return objects.parse_pyg_data(edges, "the Data object", options, notes)
    if sp.issparse(edges) or isinstance(edges, np.ndarray) or hasattr(edges, "detach"):
        return _parse_array(edges, None, 0, options, notes)
    if not isinstance(edges, InputFile):
        return apply_layout(_convert_table(edges, "edges"), options, notes)
    file_format = find_format(edges)
    content = file_format.read_file(edges, "edges", options, notes)
    if file_format.kind != "arrays":
        if isinstance(content, ParsedGraph):
            return content
        return apply_layout(content, options, notes, file_format.layout)
    with translate_parser_errors(edges.name, file_format.name):
        if not isinstance(content, Mapping):
            first_id = int(file_format.reader is array_files.read_matrix_market)
            return _parse_array(content, edges.name, first_id, options, notes)
        data = array_files.collect_graph_arrays(content, edges.name, notes)
        return objects.parse_pyg_data(data, edges.name, options, notes)


def read_tables(
    sources: Mapping[str, Any], options: ReadOptions, notes: list[str], prose: bool = False
) -> dict[str, SourceTable]:
    """Read a table for each role. The ids of each help to decide whether the other has a header.

    Args:
        prose: Whether a row may start with any text, so that none is a comment or a row of units.
    """
    items = {role: _read_cells(sources[role], role, options, notes, prose) for role in sources}
    tables = {}
    for role, item in items.items():
        if isinstance(item, CellGrid):
            other_ids = _get_id_candidates(items.get("nodes" if role == "edges" else "edges"), role)
            with translate_parser_errors(item.table.source, "a table"):
                item = resolve_header(item, role, options, other_ids, notes, prose)
        items[role] = tables[role] = item
    return tables


def read_features(features: Any, options: ReadOptions, notes: list[str]) -> FeatureMatrix:
    """Read a file, a matrix, or a mapping from ids to lists of feature indices."""
    if isinstance(features, Mapping):
        return convert_index_lists(features, "the features")
    if names := find_id_columns([str(name) for name in getattr(features, "columns", ())]):
        raise InputError(f"The features have a column {names[0]!r}. Pass such a table as `nodes`.")
    source = "the feature matrix"
    if isinstance(features, InputFile):
        source, file_format = features.name, find_format(features)
        if file_format is JSON:
            with translate_parser_errors(source, JSON.name):
                document = json_files.load_json(features, options.get_encoding("features"))
            return convert_index_lists(document, source)
        if file_format.kind != "arrays":
            raise InputError(
                f"`features` takes a .npy, .npz, .mat, .mtx or .json file, not {source}. Pass a "
                "table of features as `nodes`."
            )
        features = file_format.read_file(features, "features", options, notes)
        if isinstance(features, Mapping):
            features = array_files.select_feature_array(features, source)
    return FeatureMatrix(convert_to_features(features, source), source)


def has_node_sheet(edges: Any, options: ReadOptions) -> bool:
    """Return whether ``edges`` is a workbook that also holds the node table."""
    if not isinstance(edges, InputFile) or _FORMAT_BY_SUFFIX.get(edges.suffix) is not WORKBOOK:
        return False
    with translate_parser_errors(edges.name, WORKBOOK.name):
        return typed_tables.has_node_sheet(edges, options)


def _read_cells(
    source: Any, role: str, options: ReadOptions, notes: list[str], prose: bool
) -> SourceTable | CellGrid:
    if isinstance(source, InputFile):
        file, file_format = source, find_format(source)
        if prose and file_format is DELIMITED:
            source = read_delimited(file, role, options, notes, prose)
        elif file_format.kind == "table" or isinstance(file_format.reader, str):
            source = file_format.read_file(file, role, options, notes)
        if isinstance(source, InputFile | ParsedGraph):
            raise InputError(
                f"{file.name} is not a table. Pass a matrix as `features`, and a graph file in "
                "place of the edges."
            )
    if isinstance(source, DelimitedText):
        with translate_parser_errors(source.name, DELIMITED.name):
            return source.parse_grid()
    return source if isinstance(source, SourceTable | CellGrid) else _convert_table(source, role)


def _convert_table(data: Any, role: str) -> SourceTable:
    table = convert_frame(data, f"the {role[:-1]} table")
    return table.drop_empty_rows() if role == "edges" else table


def _get_id_candidates(other: SourceTable | CellGrid | None, role: str) -> list[pl.Series]:
    """Return the first columns of the other table, without a row that may be its header."""
    if other is None:
        return []
    frame = other.table.frame[1:] if isinstance(other, CellGrid) else other.frame
    return frame.get_columns()[: 1 if role == "edges" else 2]


def _parse_array(
    array: Any, name: str | None, first_id: int, options: ReadOptions, notes: list[str]
) -> Tabular | ParsedGraph:
    """Read a matrix, an ``[edges, columns]`` list or a ``[2, edges]`` index."""
    source = name or "the adjacency matrix"
    if hasattr(array, "detach"):
        array = convert_to_matrix(array, source)
    if array.ndim != 2:
        raise InputError(
            f"Edges need an array of two dimensions; {source} has shape {array.shape}."
        )
    layout, (height, width) = options.layout, array.shape
    if layout is None and (sp.issparse(array) or first_id):
        layout = "matrix" if height == width else "two-mode"
    elif layout is None and height == width and array.dtype.kind in "biuf":
        if height <= 3 and not name and not np.isin(array, (0, 1)).all():
            raise InputError(
                f"An array of shape {array.shape} may be a list of edges or an adjacency matrix. "
                'Pass `layout="edge-list"`, `layout="edge-index"` or `layout="matrix"`.'
            )
        layout = "matrix"
    if layout == "two-mode" or (layout == "matrix" and options.id_spaces == "separate"):
        return objects.parse_two_mode_matrix(array, source, notes, first_id=first_id)
    if layout == "matrix":
        return objects.parse_square_matrix(array, source, options, notes, first_id=first_id)
    if sp.issparse(array):
        raise InputError(f"`layout={layout!r}` does not apply to the sparse matrix {source}.")
    if height == 2 and layout in (None, "edge-index"):
        array, options = array.T, replace(options, layout="edge-list")
    table = convert_frame(array, name or "the edge table").drop_empty_rows()
    return apply_layout(table, options, notes)
