"""The in-memory data model: tables, node and edge stores, and `GraphData`."""

from gcnkit.graph.data import GraphData
from gcnkit.graph.stores import CollectionMetadata, EdgeRows, EdgeStore, EdgeType, NodeStore
from gcnkit.graph.table import Origin, Table
from gcnkit.storage.chunking import Matrix

__all__ = [
    "CollectionMetadata",
    "EdgeRows",
    "EdgeStore",
    "EdgeType",
    "GraphData",
    "Matrix",
    "NodeStore",
    "Origin",
    "Table",
]
