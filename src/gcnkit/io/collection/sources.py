"""`read_graphs`: dispatch a source of graphs to its reader."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.graph import GraphData
from gcnkit.io.collection.molecules import is_molecule_file, read_molecules
from gcnkit.io.collection.objects import convert_networkx_graphs, convert_pyg_graphs
from gcnkit.io.collection.tables import find_graph_id_candidates, read_collection_tables
from gcnkit.io.collection.tudataset import find_tudataset_files, read_tudataset
from gcnkit.io.graph import Graph
from gcnkit.io.reading.column_names import find_endpoint_pairs
from gcnkit.io.reading.files import locate_file
from gcnkit.io.reading.formats import read_tables
from gcnkit.io.reading.frames import convert_to_series
from gcnkit.io.reading.objects import is_networkx_graph, is_pyg_data
from gcnkit.io.reading.saved_options import resolve_dialect_options
from gcnkit.io.reading.source_table import format_ids, make_serial_ids
from gcnkit.options.reading import SINGLE_TABLE_OPTIONS, ReadOptions
from gcnkit.preprocessing.columns import apply_column_options

_COLUMN_OPTIONS = ("type", "thousands", "decimal", "date_format")


def read_graphs(
    source: Any,
    nodes: Any = None,
    graphs: Any = None,
    *,
    smiles: str | None = None,
    graph_id: str | None = None,
    usual: Mapping[str, str] | None = None,
    **options: Any,
) -> Graph:
    """Read a collection of graphs, as their disjoint union with a ``graph_table``.

    Args:
        source: A TUDataset directory or zip archive; an SDF file; a table of SMILES or of edges,
            as a path or a data frame; or a list of SMILES, NetworkX graphs or PyTorch Geometric
            ``Data`` objects. The keys of a dict of graphs are their ids.
        nodes: With a table of edges, a table with one row per node.
        graphs: With a table of edges, a table with one row per graph, such as its label.
        smiles: The SMILES column. By default it is inferred.
        graph_id: The column that assigns each row to a graph. By default it is inferred.
        usual: Values for ``smiles`` and ``graph_id`` that apply only if the column exists.
        **options: The fields of ``ReadOptions``.

    Raises:
        InputError: The input is invalid or ambiguous.

    >>> read_graphs({"graph": ["a", "a", "b"], "source": [0, 1, 0], "target": [1, 2, 1]})
    Graph(2 graphs, 5 nodes, 3 edges, undirected)
    """
    read_options = ReadOptions.from_keywords(options)
    arguments = {"nodes": nodes, "graphs": graphs, "smiles": smiles, "graph_id": graph_id}
    collection = _read_source(source, arguments, usual or {}, read_options)
    return Graph.from_data(apply_column_options(collection, read_options))


def _read_source(
    source: Any, arguments: dict[str, Any], saved_columns: Mapping[str, str], options: ReadOptions
) -> GraphData:
    keywords = [name for name, value in arguments.items() if value is not None]
    keywords += [name for name, value in options.get_non_default_values().items() if value]

    def check_keywords(description: str, *allowed: str) -> None:
        if rejected := [name for name in keywords if name not in (*allowed, *_COLUMN_OPTIONS)]:
            raise InputError(f"`{rejected[0]}` does not apply to {description}. Leave it out.")

    if isinstance(source, GraphData) and source.graph_table is not None:
        check_keywords("graphs that are already read")
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if files := find_tudataset_files(path):
            check_keywords("a TUDataset", "directed", "encoding")
            return read_tudataset(files, options)
        if path.is_dir() and not any(path.rglob("*.parquet")):
            raise InputError(
                f"The directory {path} holds no TUDataset, which has files such as NAME_A.txt. For "
                "tables, give the file of SMILES, or that of the edges with `nodes` and `graphs`."
            )
    elif (listed := _list_items(source)) is not None:
        ids, items = listed
        if all(item is None or isinstance(item, str | float) for item in items):
            source = {"id": ids, "smiles": items}
        elif all(map(is_pyg_data, items)):
            check_keywords("PyTorch Geometric graphs", "directed")
            return convert_pyg_graphs(items, ids, options)
        else:
            check_keywords("NetworkX graphs", "directed", "weight", "ignore")
            items = list(map(_convert_to_networkx, ids, items, strict=True))
            return convert_networkx_graphs(items, ids, options)

    file, smiles = locate_file(source, "edges"), arguments["smiles"]
    roles = [role for role in ("nodes", "graphs") if role in keywords]
    sources = {"edges": file} | {role: locate_file(arguments[role], "nodes") for role in roles}
    options = resolve_dialect_options(options, sources.values())
    if smiles is None and not is_molecule_file(file):
        is_edge_table = {"nodes", "graphs", "graph_id", "src", "dst"} & {*keywords, *saved_columns}
        if is_edge_table or ("smiles" not in saved_columns and _has_edge_columns(file, options)):
            graph_id, saved_id = arguments["graph_id"], saved_columns.get("graph_id")
            return read_collection_tables(sources, graph_id, saved_id, options)
    check_keywords("a table of SMILES", "smiles", *SINGLE_TABLE_OPTIONS)
    return read_molecules(file, smiles, saved_columns.get("smiles"), options)


def _is_graph(item: Any) -> bool:
    return isinstance(item, GraphData) or is_networkx_graph(item) or is_pyg_data(item)


def _list_items(source: Any) -> tuple[pl.Series, list[Any]] | None:
    """Return the ids and items of a container of graphs or SMILES, or None for a table."""
    if isinstance(source, Mapping):
        if not source or not all(map(_is_graph, source.values())):
            return None
        ids = format_ids(convert_to_series("id", [str(key) for key in source]))
        if ids.n_unique() < len(ids):
            raise InputError(f"Two graphs have the id {ids.filter(ids.is_duplicated())[0]!r}.")
        return ids, list(source.values())
    if hasattr(source, "to_data_list"):  # a PyTorch Geometric Batch
        items = source.to_data_list()
    elif hasattr(type(source), "indices") and is_pyg_data(source):  # a PyTorch Geometric Dataset
        items = list(source)
    elif _is_graph(source):
        items = [source]
    elif isinstance(source, pl.Series) or getattr(source, "ndim", None) == 1:
        items = list(source.to_numpy(na_value=None) if hasattr(source, "iloc") else source)
    elif isinstance(source, Sequence) and not isinstance(source, bytes):
        items = list(source)
    else:
        return None
    if not items:
        raise InputError("The list of graphs is empty.")
    if all(isinstance(item, tuple | list | np.ndarray) for item in items):
        return None
    return make_serial_ids(len(items)), items


def _convert_to_networkx(graph_id: str, item: Any) -> Any:
    if isinstance(item, GraphData):
        return Graph.from_data(item).to_networkx()
    if not is_networkx_graph(item):
        raise InputError(
            f"Graph {graph_id} is a {type(item).__name__}. Give a list that holds only SMILES, "
            "only NetworkX graphs or only PyTorch Geometric Data objects."
        )
    return item


def _has_edge_columns(source: Any, options: ReadOptions) -> bool:
    """Return whether the table's column names are those of an edge table."""
    try:
        columns = read_tables({"edges": source}, options, [])["edges"].columns
    except InputError:
        return False
    if any("smiles" in column.lower() for column in columns):
        return False
    has_graph_id = len(columns) > 2 and find_graph_id_candidates(columns)
    return bool(has_graph_id or find_endpoint_pairs(columns))
