"""The public `Graph`, and the functions that return one."""

import os
from collections.abc import Iterable
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
lazy import networkx as nx

from gcnkit.errors import InputError
from gcnkit.graph import GraphData, Matrix, Table
from gcnkit.io.prepared.directory import find_prepared_directory, lock_for_writing, write_directory
from gcnkit.io.prepared.opening import open_prepared_graph
from gcnkit.io.prepared.serialization import write_graph
from gcnkit.io.reading.assembly import read_graph_data
from gcnkit.io.reading.objects import convert_adjacency_matrix, convert_pyg_data
from gcnkit.options.reading import ReadOptions
from gcnkit.parsing.names import find_column, match_columns
from gcnkit.parsing.numbers import parse_numbers
from gcnkit.preprocessing.columns import apply_column_options
from gcnkit.preprocessing.splits import SPLIT_NAMES, read_split_codes
from gcnkit.storage import limits, spool


class Graph(GraphData):
    """An immutable graph. Node ``i`` is row ``i`` of `ids`, `nodes`, `features` and `adjacency`.

    Attributes:
        ids: Distinct text ids, in a series named ``id``.
        nodes: The other columns of the node table.
        features: The float32 feature matrix, or None.
        adjacency: SciPy CSR weights, ``[source, target]``. Symmetric unless `directed`.
        directed: Whether edges have a direction.
        num_nodes: The number of nodes.
        num_edges: The number of distinct undirected pairs, without self-loops.
        notes: What was read, merged and inferred, one sentence each.
    """

    @classmethod
    def from_data(cls, data: GraphData) -> Self:
        """Return `data` as a `Graph` that shares its stores."""
        if isinstance(data, cls):
            return data
        return cls(**{field.name: getattr(data, field.name) for field in fields(data)})

    @classmethod
    def from_scipy(
        cls,
        adjacency: Any,
        features: Any = None,
        nodes: Any = None,
        ids: Iterable[Any] | None = None,
        directed: bool | None = None,
    ) -> Self:
        """Build a graph from a square ``[source, target]`` matrix of weights.

        Args:
            adjacency: A SciPy sparse matrix or a dense array. It is copied.
            features: A dense or sparse matrix with one row per node. Float32 values are shared
                with the caller, and never modified.
            nodes: A data frame or a dict of columns, with one row per node.
            ids: The node ids. By default the ``id`` column of `nodes`, else 0, 1, 2...
            directed: Keep the direction. Otherwise a pair takes the larger of its two entries.

        >>> Graph.from_scipy(np.array([[0, 1], [0, 0]]), nodes={"label": ["a", "b"]})
        Graph(2 nodes, 1 edge, undirected, columns ['label'])
        """
        return cls.from_data(convert_adjacency_matrix(adjacency, features, nodes, ids, directed))

    @classmethod
    def from_networkx(cls, graph: Any, **options: Any) -> Self:
        """Build a graph from any NetworkX graph, with the `options` of `read_graph`.

        Node attributes become columns, and the edge attribute ``weight`` gives the weights.
        """
        return cls.from_data(read_graph(graph, **options))

    @classmethod
    def from_pyg(cls, data: Any, directed: bool | None = None) -> Self:
        """Build a graph from PyTorch Geometric's ``Data``.

        ``x`` gives the features, ``y`` the column ``label`` and the masks the column ``split``.
        """
        return cls.from_data(convert_pyg_data(data, directed))

    def to_networkx(self) -> Any:
        """Return a ``networkx.Graph`` or ``DiGraph`` keyed by id, with columns as attributes."""
        result = nx.DiGraph() if self.directed else nx.Graph()
        ids = self.ids.to_list()
        result.add_nodes_from(ids)
        for column in self.nodes:
            pairs = zip(ids, column.to_list(), strict=True)
            cells = {node_id: cell for node_id, cell in pairs if cell is not None}
            nx.set_node_attributes(result, cells, column.name)
        if self.features is not None:
            vectors = dict(zip(ids, _copy_as_dense(self.features), strict=True))
            nx.set_node_attributes(result, vectors, "features")
        entries = self.adjacency.tocoo()
        sources, targets = (self.ids.gather(indices).to_list() for indices in entries.coords)
        result.add_weighted_edges_from(zip(sources, targets, entries.data.tolist(), strict=True))
        return result

    def to_pyg(self, label: str = "label", split: str = "split") -> Any:
        """Return PyTorch Geometric's ``Data``, with ``y`` and the masks from the named columns.

        Raises:
            ImportError: PyTorch Geometric is not installed, or fails with the installed torch.
        """
        data_class, from_numpy = _import_pyg_data_class(), import_module("torch").from_numpy
        entries = self.adjacency.tocoo()
        arrays = {"edge_index": np.stack(entries.coords).astype(np.int64)}
        attributes: dict[str, Any] = {"ids": self.ids.to_list(), "directed": self.directed}
        if self.is_weighted:
            arrays["edge_weight"] = entries.data.copy()
        if self.features is not None:
            arrays["x"] = _copy_as_dense(self.features)
        if (name := _find_optional_column(self.node_table, label, "label")) is not None:
            arrays["y"], classes = _encode_targets(self.nodes[name])
            if classes is not None:
                attributes["classes"] = classes
        if (name := _find_optional_column(self.node_table, split, "split")) is not None:
            codes = read_split_codes(self.node_table, name)
            arrays |= {f"{part}_mask": codes == code for code, part in enumerate(SPLIT_NAMES)}
        tensors = {key: from_numpy(array) for key, array in arrays.items()}
        return data_class(num_nodes=self.num_nodes, **tensors, **attributes)


def read_graph(
    edges: Any, nodes: Any = None, features: Any = None, *, time: str | None = None, **options: Any
) -> Graph:
    """Read a graph from files or Python objects.

    Args:
        edges: A path to a table, graph file, matrix, zip archive or prepared graph; or a data
            frame, a list of pairs, a SciPy matrix, a NetworkX graph, PyTorch Geometric's ``Data``
            or a `Graph`.
        nodes: A table with an id column, as a path or a data frame.
        features: A matrix with one row per row of `nodes`, or a path to one; or lists of feature
            indices by id.
        time: The edge column of dates or numbers by which `LinkPredictor` splits the edges.
        **options: The fields of `ReadOptions`.

    Returns:
        The graph. Its nodes are those of the node table, then those found only in the edges. Its
        `notes` say what was merged, dropped and inferred.

    Raises:
        InputError: The input is invalid or ambiguous.

    >>> read_graph({"from": ["a", "b"], "to": ["b", "c"]}, {"id": ["c"], "age": [7]})
    Graph(3 nodes, 2 edges, undirected, columns ['age'])
    """
    read_options = ReadOptions.from_keywords(options)
    if (directory := find_prepared_directory(edges)) is None:
        graph = read_graph_data(edges, nodes, features, time, read_options)
    else:
        graph = open_prepared_graph(directory, nodes, features, time, read_options)
    if graph is not edges and graph.read_record is not None:
        graph = apply_column_options(graph, ReadOptions.from_keywords(graph.read_record.options))
    return Graph.from_data(graph)


def prepare(
    edges: Any,
    nodes: Any = None,
    features: Any = None,
    *,
    out: str | os.PathLike[str],
    memory: str | float | None = None,
    overwrite: bool = False,
    time: str | None = None,
    **options: Any,
) -> Graph:
    """Store the graph that `read_graph` would return in a directory, which `read_graph` opens.

    Delimited text, Parquet and ``.npy`` files are streamed, in memory that grows with the number
    of nodes, and not with the edges or the columns.

    Args:
        out: A new or empty directory. It also holds the temporary files.
        memory: The memory limit, such as ``"2GB"``. By default the machine's or container's.
        overwrite: Replace the prepared graph in `out`. No other file there is changed.

    The other arguments are those of `read_graph`.

    Returns:
        The prepared graph, opened.
    """
    directory = Path(out).expanduser()
    size = None if memory is None else limits.parse_memory(memory)
    if isinstance(edges, GraphData) and edges.graph_table is not None:
        raise InputError("`prepare` takes one graph, but `edges` is a collection of graphs.")
    with (
        limits.limit_memory(size),
        lock_for_writing(directory, overwrite),
        spool.spill_to_disk(directory),
    ):
        graph = read_graph(edges, nodes, features, time=time, **options)
        write_directory(directory, lambda writer: write_graph(writer, graph))
    return read_graph(directory)


def _import_pyg_data_class() -> Any:
    # Imported by name: `io` does not depend on torch, and any import error must be caught here.
    try:
        return import_module("torch_geometric.data").Data
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and "torch_geometric" in (error.name or ""):
            raise ModuleNotFoundError(
                "`to_pyg` needs PyTorch Geometric: pip install torch-geometric", name=error.name
            ) from error
        raise ImportError(
            f"`to_pyg` needs PyTorch Geometric, which cannot be imported with torch "
            f"{import_module('torch').__version__} ({type(error).__name__}: {error}). PyTorch "
            "Geometric 2.8 needs torch 2.15 or earlier: upgrade torch-geometric, or run pip "
            "install 'torch==2.15.*'. `Graph.adjacency` and `Graph.features` hold the same data.",
            name="torch_geometric",
        ) from error


def _find_optional_column(table: Table, name: str, option: str) -> str | None:
    """Return the column `name`, or None if it is absent and `name` is the default of `option`."""
    columns = table.columns.columns
    if name == option and not match_columns(columns, name):
        return None
    return find_column(columns, name, option=option, table="the node table")


def _encode_targets(labels: pl.Series) -> tuple[np.ndarray, list[str] | None]:
    """Return numbers unchanged, or indices into the sorted classes. Missing is -1 or NaN."""
    numbers = labels if labels.dtype.is_numeric() else parse_numbers(labels)
    if numbers.null_count() > labels.null_count():
        text = labels.cast(pl.String)
        codes = text.rank("dense").cast(pl.Int64).fill_null(0) - 1
        return codes.to_numpy().copy(), text.drop_nulls().unique().sort().to_list()
    integers = numbers.cast(pl.Int64, strict=False)
    if not labels.dtype.is_float() and integers.eq_missing(numbers).all():
        return integers.fill_null(-1).to_numpy().copy(), None
    return numbers.cast(pl.Float32).to_numpy().copy(), None


def _copy_as_dense(features: Matrix) -> np.ndarray:
    size = 4 * features.shape[0] * features.shape[1]
    limits.check_memory(size, "A dense copy of the features", "Use `graph.features` directly.")
    return features.copy() if isinstance(features, np.ndarray) else features.toarray()
