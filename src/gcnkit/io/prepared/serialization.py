"""Conversion of a plain graph to arrays in a blob and their manifest, and back without a copy."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.graph import GraphData, Matrix, Origin
from gcnkit.io.prepared.directory import Manifest
from gcnkit.io.reading import chunked_csr
from gcnkit.io.reading.matrices import symmetrize_adjacency
from gcnkit.options.reading import ReadRecord
from gcnkit.storage import spool
from gcnkit.storage.blob import Blob, BlobWriter, Layout

# The manifest key of each `EdgeStore` property that is stored for a directed graph.
_DERIVED_MATRICES = {"incoming_adjacency": "incoming", "undirected_adjacency": "both_ways"}


def write_graph(writer: BlobWriter, graph: GraphData) -> Manifest:
    """Write the arrays of `graph` in bounded memory, and return their description."""
    matrices = {"adjacency": graph.adjacency}
    if graph.directed:
        incoming = chunked_csr.transpose_csr(graph.adjacency)
        undirected = symmetrize_adjacency(graph.adjacency, incoming)
        graph.edge_store.seed_cache(incoming_adjacency=incoming, undirected_adjacency=undirected)
        matrices |= {key: getattr(graph, name) for name, key in _DERIVED_MATRICES.items()}

    def write_optional(array: np.ndarray | None, dtype: str) -> list[int] | None:
        return None if array is None else writer.write_array(_cast_in_chunks(array, dtype))

    table, origin = graph.node_table, graph.origin
    id_column = None if table.id_dtype is None else pl.Series("id", dtype=table.id_dtype)
    return {
        "reading": asdict(graph.read_record or ReadRecord({})),
        "num_nodes": graph.num_nodes,
        "num_edges": graph.num_edges,
        "directed": graph.directed,
        "is_weighted": graph.is_weighted,
        "indexed_features": table.indexed_features,
        "id_spaces": graph.id_spaces,
        "unused_time_columns": graph.unused_time_columns,
        "has_later_repeats": graph.edge_store.has_later_repeats,
        "notes": graph.notes,
        **{key: _write_matrix(writer, matrix) for key, matrix in matrices.items()},
        "features": None if table.features is None else _write_matrix(writer, table.features),
        "times": write_optional(graph.edge_times, "<f8"),
        "sides": write_optional(graph.partitions, "i1"),
        "origin": origin
        and [origin.source, origin.unit, write_optional(origin.row_numbers, "<u4")],
        "separator": origin and origin.separator,
        "id_dtype": None if id_column is None else writer.write_frame(id_column.to_frame()),
        "ids": writer.write_frame(table.ids.to_frame()),
        "nodes": writer.write_frame(table.columns),
    }


def map_graph(blob: Blob, manifest: Manifest) -> GraphData:
    """Return the graph, after validating every index that kernels and polars use unchecked."""
    node_count, directed = manifest["num_nodes"], bool(manifest["directed"])
    ids, columns = (blob.get_frame(manifest[key], validate=True) for key in ("ids", "nodes"))
    if ids.schema != {"id": pl.String} or ids["id"].has_nulls():
        raise ValueError("its ids are not text")
    if not node_count or len(ids) != node_count or (columns.width and len(columns) != node_count):
        raise ValueError("its tables do not have a row for each node")
    adjacency, origin = _map_adjacency(blob, manifest["adjacency"], node_count), None
    if manifest["origin"]:
        source, unit, span = manifest["origin"]
        origin = Origin(source, unit, blob.get_array(span, "<u4"), manifest["separator"])
    record = ReadRecord(**manifest["reading"])
    # If the manifest does not say, any weights that were read with times may include repeats.
    may_repeat = manifest["times"] and record.used.get("weight")
    graph = GraphData.from_adjacency(
        ids["id"],
        adjacency,
        nodes=columns,
        features=manifest["features"] and _map_matrix(blob, manifest["features"], node_count),
        indexed_features=bool(manifest["indexed_features"]),
        directed=directed,
        notes=tuple(manifest["notes"]),
        origin=origin,
        edge_times=manifest["times"] and blob.get_array(manifest["times"], "<f8", adjacency.nnz),
        partitions=manifest["sides"] and blob.get_array(manifest["sides"], "i1", node_count),
        id_spaces=manifest["id_spaces"] and tuple(manifest["id_spaces"]),
        id_dtype=manifest["id_dtype"] and blob.get_frame(manifest["id_dtype"]).dtypes[0],
        unused_time_columns=tuple(manifest["unused_time_columns"]),
        has_later_repeats=bool(manifest.get("has_later_repeats", may_repeat)),
        read_record=record,
    )
    derived = _DERIVED_MATRICES.items() if directed else ()
    graph.edge_store.seed_cache(
        pair_count=int(manifest["num_edges"]),
        is_weighted=bool(manifest["is_weighted"]),
        **{name: _map_adjacency(blob, manifest[key], node_count) for name, key in derived},
    )
    return graph


def _cast_in_chunks(array: np.ndarray, dtype: str) -> Iterator[np.ndarray]:
    chunks = spool.list_chunks(len(array), array[:1].size)
    return (array[rows].astype(dtype, copy=False) for rows in chunks)


def _get_index_dtype(entry_count: int) -> str:
    return "<i4" if entry_count < 2**31 else "<i8"


def _write_matrix(writer: BlobWriter, matrix: Matrix) -> Layout:
    arrays = {"values": (matrix, "<f4")}
    if not isinstance(matrix, np.ndarray):
        index_dtype = _get_index_dtype(matrix.nnz)
        arrays = {key: (getattr(matrix, key), index_dtype) for key in ("indptr", "indices")}
        arrays["values"] = matrix.data, "<f4"
    spans = {key: writer.write_array(_cast_in_chunks(*value)) for key, value in arrays.items()}
    return {"width": matrix.shape[1], **spans}


def _map_matrix(blob: Blob, layout: Layout, row_count: int) -> Matrix:
    width = layout["width"]
    if "indptr" not in layout:
        return blob.get_array(layout["values"], "<f4", row_count, width)
    values = blob.get_array(layout["values"], "<f4")
    indices = blob.get_array(layout["indices"], _get_index_dtype(len(values)), len(values))
    indptr = blob.get_array(layout["indptr"], indices.dtype, row_count + 1)
    if indptr[0] != 0 or indptr[-1] != len(values) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("a matrix has invalid row offsets")
    # Viewed as unsigned, a negative index is a very large one.
    if len(indices) and indices.view(f"<u{indices.itemsize}").max() >= width:
        raise ValueError("a matrix has an index out of range")
    return chunked_csr.make_canonical_csr(values, indices, indptr, width)


def _map_adjacency(blob: Blob, layout: Layout, node_count: int) -> sp.csr_array:
    matrix = _map_matrix(blob, layout, node_count)
    if isinstance(matrix, np.ndarray) or matrix.shape != (node_count, node_count):
        raise ValueError("its edges are not a square sparse matrix")
    if not 0 < matrix.data.min(initial=1) <= matrix.data.max(initial=1) < np.inf:
        raise ValueError("an edge has a weight that is not a positive number")
    return matrix
