"""The nodes of one type and the edges of one type."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.graph.table import Table


class EdgeType(NamedTuple):
    source: str
    relation: str
    target: str


@dataclass(frozen=True, eq=False)
class NodeStore:
    """The nodes of one type. Node ``i`` is row ``i`` of `table` and of each array.

    Attributes:
        table: The ids, columns and feature matrix.
        times: The timestamp of each node, if nodes are dated.
        graph_index: In a collection, the row of each node's graph in the graph table.
        partitions: If no node is both a source and a target of the edge table: int8, 1 for a
            source, -1 for a target and 0 for an isolated node.
        id_spaces: The names of the source and the target id space, if the two are numbered
            separately. Each id then starts with its space's name and a colon, as in ``user:1``,
            and `partitions` has no 0.
    """

    table: Table
    times: np.ndarray | None = None
    graph_index: np.ndarray | None = None
    partitions: np.ndarray | None = None
    id_spaces: tuple[str, str] | None = None


@dataclass(frozen=True, eq=False)
class EdgeRows:
    """One row per input edge, in input order. Repeated pairs stay separate.

    Attributes:
        sources, targets: The node indices of each edge.
        table: The columns and features of each edge. Without any, it may have no rows.
        weights: The weight of each edge before merging, if the input had weights.
        times: The time of each edge, if the input had times.
    """

    sources: np.ndarray
    targets: np.ndarray
    table: Table
    weights: np.ndarray | None = None
    times: np.ndarray | None = None

    def select_rows(self, mask: np.ndarray) -> Self:
        weights, times = (None if x is None else x[mask] for x in (self.weights, self.times))
        table = self.table.select_rows(mask) if len(self.table) else self.table
        return type(self)(self.sources[mask], self.targets[mask], table, weights, times)


@dataclass(frozen=True, eq=False)
class EdgeStore:
    """The edges of one type.

    Attributes:
        adjacency: ``[source, target]`` weights: float32, sorted and without duplicates, with
            self-loops on the diagonal. It is symmetric unless `directed`.
        directed: Whether edges have a direction. Edges between two node types always do.
        times: For each stored entry of `adjacency`, the time of its earliest input edge.
        rows: The input edges of a collection, or of a graph that `has_later_repeats`. A prepared
            graph has none.
        unused_time_columns: Columns of the edge table that hold times, and were neither read
            as `times` nor ignored.
        has_later_repeats: Whether a weight may include input edges dated after its `times` entry.
    """

    adjacency: sp.csr_array
    directed: bool = False
    times: np.ndarray | None = None
    rows: EdgeRows | None = None
    unused_time_columns: tuple[str, ...] = ()
    has_later_repeats: bool = False

    @cached_property
    def incoming_adjacency(self) -> sp.csr_array:
        """The adjacency as ``[target, source]``."""
        return self.adjacency.T.tocsr() if self.directed else self.adjacency

    @cached_property
    def undirected_adjacency(self) -> sp.csr_array:
        """The elementwise maximum of a square adjacency and its transpose."""
        return self.adjacency.maximum(self.incoming_adjacency) if self.directed else self.adjacency

    @cached_property
    def pair_count(self) -> int:
        """The number of distinct undirected pairs of a square adjacency, without self-loops."""
        pairs = self.undirected_adjacency
        return int(pairs.nnz - np.count_nonzero(pairs.diagonal())) // 2

    @cached_property
    def is_weighted(self) -> bool:
        weights = self.adjacency.data
        return bool(weights.min(initial=1) != 1 or weights.max(initial=1) != 1)

    def seed_cache(self, **values: object) -> None:
        """Supply precomputed values of the cached properties, such as memory-mapped ones."""
        vars(self).update(values)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with `changes`. Cached properties are kept unless their inputs change."""
        store = replace(self, **changes)
        if changes.keys().isdisjoint({"adjacency", "directed"}):
            store.seed_cache(**{k: v for k, v in vars(self).items() if k not in vars(store)})
        return store

    def select_entries(self, mask: np.ndarray) -> Self:
        """Keep the stored entries of `adjacency` where `mask` is true, and their input rows.

        Args:
            mask: Boolean ``[adjacency.nnz]``. It must be symmetric unless `directed`.
        """
        matrix, rows = self.adjacency, self.rows
        if mask.shape != (matrix.nnz,):
            raise ValueError(f"`mask` has shape {mask.shape}, expected ({matrix.nnz},).")
        indptr = np.searchsorted(np.flatnonzero(mask), matrix.indptr).astype(matrix.indptr.dtype)
        matrix = sp.csr_array((matrix.data[mask], matrix.indices[mask], indptr), matrix.shape)
        if rows is not None and len(rows.sources):
            rows = rows.select_rows(matrix[rows.sources, rows.targets] != 0)
        times = None if self.times is None else self.times[mask]
        return replace(self, adjacency=matrix, times=times, rows=rows)


@dataclass(frozen=True, eq=False)
class CollectionMetadata:
    """How the graphs of a collection were read.

    Attributes:
        readable: Whether each graph could be parsed. One that could not has no nodes.
        molecules: For molecules, integer codes of each one's ``structure`` and ``scaffold``.
        columns: The columns that were read for the options `smiles` and `graph_id`.
        varying: The node and edge columns that did not become graph columns, each with a
            location at which it has a second value within one graph.
    """

    readable: np.ndarray
    molecules: pl.DataFrame | None = None
    columns: dict[str, str] = field(default_factory=dict)
    varying: dict[str, str] = field(default_factory=dict)
