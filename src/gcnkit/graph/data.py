"""`GraphData`: node and edge stores by type."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.formatting import format_count, format_names
from gcnkit.graph.stores import CollectionMetadata, EdgeRows, EdgeStore, EdgeType, NodeStore
from gcnkit.graph.table import Origin, Table
from gcnkit.options.reading import ReadRecord
from gcnkit.storage.chunking import Matrix

type Direction = Literal["out", "in", "both"]

DEFAULT_NODE_TYPE = "node"
DEFAULT_EDGE_TYPE = EdgeType(DEFAULT_NODE_TYPE, "edge", DEFAULT_NODE_TYPE)

# The field that each keyword of `GraphData.replace` sets.
_TABLE_FIELDS = {"nodes": "columns"} | {
    name: name for name in ("ids", "features", "origin", "indexed_features", "id_dtype", "row_noun")
}
_NODE_FIELDS = {"node_table": "table"} | {
    name: name for name in ("graph_index", "partitions", "id_spaces")
}
_EDGE_FIELDS = {"edge_times": "times", "edge_rows": "rows"} | {
    name: name for name in ("adjacency", "directed", "unused_time_columns", "has_later_repeats")
}


@dataclass(frozen=True, eq=False, repr=False)
class GraphData:
    """An immutable graph, or a collection of disjoint graphs.

    Ids are unique within a node type. A plain graph has one store of each kind, and properties
    such as `ids` and `adjacency` read from them.

    Attributes:
        node_stores: The nodes, by type.
        edge_stores: The edges, by type.
        graph_table: One row per graph of a collection.
        collection: How the graphs of a collection were read.
        notes: What was read, merged and inferred, one sentence each.
        read_record: The reading options and columns, if the graph was read from tables.
    """

    node_stores: Mapping[str, NodeStore]
    edge_stores: Mapping[EdgeType, EdgeStore]
    graph_table: Table | None = None
    collection: CollectionMetadata | None = None
    notes: tuple[str, ...] = ()
    read_record: ReadRecord | None = None

    @classmethod
    def from_adjacency(cls, ids: pl.Series, adjacency: sp.csr_array, **values: Any) -> Self:
        """Build a plain graph without validation. `values` are keywords of `replace`."""
        node_stores = {DEFAULT_NODE_TYPE: NodeStore(Table(ids))}
        return cls(node_stores, {DEFAULT_EDGE_TYPE: EdgeStore(adjacency)}).replace(**values)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with new values for fields, or for the properties of a plain graph.

        Stores that do not change are shared, with their cached matrices.
        """

        def pop_changes(names: Mapping[str, str]) -> dict[str, Any]:
            return {field: changes.pop(name) for name, field in names.items() if name in changes}

        if values := pop_changes(_TABLE_FIELDS):
            changes["node_table"] = replace(changes.get("node_table", self.node_table), **values)
        if values := pop_changes(_NODE_FIELDS):
            nodes = replace(self.node_store, **values)
            changes["node_stores"] = dict.fromkeys(self.node_stores, nodes)
        if values := pop_changes(_EDGE_FIELDS):
            edges = self.edge_store.replace(**values)
            changes["edge_stores"] = dict.fromkeys(self.edge_stores, edges)
        return replace(self, **changes)

    def get_adjacency(
        self, edge_type: EdgeType = DEFAULT_EDGE_TYPE, direction: Direction = "out"
    ) -> sp.csr_array:
        """Return ``[source, target]`` weights, their transpose (``in``) or the maximum of both."""
        store = self.edge_stores[edge_type]
        if direction != "both":
            return store.adjacency if direction == "out" else store.incoming_adjacency
        if edge_type.source != edge_type.target:
            raise ValueError(f'`direction="both"` needs one node type, got {edge_type}.')
        return store.undirected_adjacency

    def select_edges(self, masks: Mapping[EdgeType, np.ndarray]) -> Self:
        """Keep the adjacency entries where `masks` are true, and all edges of other types."""
        selected = {name: self.edge_stores[name].select_entries(masks[name]) for name in masks}
        return replace(self, edge_stores={**self.edge_stores, **selected})

    def list_tables(self) -> list[Table]:
        """Return the node tables, then the edge tables, then the graph table."""
        tables = [store.table for store in self.node_stores.values()]
        tables += [store.rows.table for store in self.edge_stores.values() if store.rows]
        return tables if self.graph_table is None else [*tables, self.graph_table]

    def map_tables(self, function: Callable[[Table], Table]) -> Self:
        """Return a copy in which `function` has been applied to each of `list_tables`."""
        node_stores = {
            name: replace(store, table=function(store.table))
            for name, store in self.node_stores.items()
        }
        edge_stores = dict(self.edge_stores)
        for name, store in self.edge_stores.items():
            if store.rows is not None:
                rows = replace(store.rows, table=function(store.rows.table))
                edge_stores[name] = store.replace(rows=rows)
        graph_table = None if self.graph_table is None else function(self.graph_table)
        return replace(
            self, node_stores=node_stores, edge_stores=edge_stores, graph_table=graph_table
        )

    def list_contents(self) -> list[Any]:
        """Return the values that determine a result, for checksums: no notes and no locations."""
        contents: list[Any] = [*self.node_stores, *self.edge_stores]
        for table in self.list_tables():
            contents += [table.ids, table.columns, table.features, table.indexed_features]
            contents += [table.cell_format, sorted(table.column_types.items())]
        for nodes in self.node_stores.values():
            contents += [nodes.times, nodes.graph_index, nodes.partitions]
        for edges in self.edge_stores.values():
            contents += [edges.adjacency, edges.directed, edges.times]
            if (rows := edges.rows) is not None:
                contents += [rows.sources, rows.targets, rows.weights, rows.times]
        if self.collection is not None:
            contents += [self.collection.readable, self.collection.molecules]
        return contents

    @property
    def num_nodes(self) -> int:
        return sum(len(store.table) for store in self.node_stores.values())

    @property
    def num_edges(self) -> int:
        """The number of distinct undirected pairs of each edge type, without self-loops."""
        return sum(
            store.pair_count if edge_type.source == edge_type.target else store.adjacency.nnz
            for edge_type, store in self.edge_stores.items()
        )

    # The properties below are those of a plain graph. The stores document them.

    @property
    def node_store(self) -> NodeStore:
        return _get_only_store(self.node_stores, "node type")

    @property
    def edge_store(self) -> EdgeStore:
        return _get_only_store(self.edge_stores, "edge type")

    @property
    def node_table(self) -> Table:
        return self.node_store.table

    @property
    def ids(self) -> pl.Series:
        return self.node_table.ids

    @property
    def nodes(self) -> pl.DataFrame:
        return self.node_table.columns

    @property
    def features(self) -> Matrix | None:
        return self.node_table.features

    @property
    def origin(self) -> Origin | None:
        return self.node_table.origin

    @property
    def output_ids(self) -> pl.Series:
        """The ids as the input had them: without the id space prefix, and in their own type."""
        if self.id_spaces is None:
            return self.node_table.output_ids
        return replace(self.node_table, ids=self.ids.str.replace("^[^:]*:", "")).output_ids

    @property
    def node_type_names(self) -> pl.Series | None:
        """The name of each node's id space, or None if there is only one."""
        if self.id_spaces is None or self.partitions is None:
            return None
        return pl.Series("type", self.id_spaces).gather((self.partitions < 0).astype(np.uint32))

    @property
    def id_spaces(self) -> tuple[str, str] | None:
        return self.node_store.id_spaces

    @property
    def partitions(self) -> np.ndarray | None:
        return self.node_store.partitions

    @property
    def graph_index(self) -> np.ndarray | None:
        return self.node_store.graph_index

    @property
    def adjacency(self) -> sp.csr_array:
        return self.edge_store.adjacency

    @property
    def incoming_adjacency(self) -> sp.csr_array:
        return self.edge_store.incoming_adjacency

    @property
    def undirected_adjacency(self) -> sp.csr_array:
        return self.edge_store.undirected_adjacency

    @property
    def directed(self) -> bool:
        return self.edge_store.directed

    @property
    def is_weighted(self) -> bool:
        return self.edge_store.is_weighted

    @property
    def edge_times(self) -> np.ndarray | None:
        return self.edge_store.times

    @property
    def edge_rows(self) -> EdgeRows | None:
        return self.edge_store.rows

    @property
    def unused_time_columns(self) -> tuple[str, ...]:
        return self.edge_store.unused_time_columns

    def locate(self, row: int) -> str:
        return self.node_table.locate(row)

    def __repr__(self) -> str:
        parts = [format_count(self.num_nodes, "node"), format_count(self.num_edges, "edge")]
        if self.graph_table is not None:
            parts.insert(0, format_count(len(self.graph_table), "graph"))
        if len(self.node_stores) != 1 or len(self.edge_stores) != 1:
            parts.append(format_count(len(self.node_stores), "node type"))
            parts.append(format_count(len(self.edge_stores), "edge type"))
        else:
            parts.append("directed" if self.directed else "undirected")
            if self.features is not None:
                parts.append(format_count(self.features.shape[1], "feature"))
            if self.nodes.width:
                parts.append(f"columns [{format_names(self.nodes.columns)}]")
        return f"Graph({', '.join(parts)})"


def _get_only_store[Store](stores: Mapping[Any, Store], noun: str) -> Store:
    if len(stores) != 1:
        raise ValueError(f"Expected a graph with one {noun}, got {len(stores)}.")
    return next(iter(stores.values()))
