"""The last step of every collection reader: join the tables and edges in one `GraphData`."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from gcnkit.graph import CollectionMetadata, EdgeRows, GraphData, Table
from gcnkit.io.reading.matrices import check_graph_size, merge_edges
from gcnkit.io.reading.source_table import make_serial_ids


def assemble_collection(
    graphs: Table,
    graph_index: np.ndarray,
    nodes: Table,
    edges: EdgeRows,
    directed: bool,
    notes: list[str],
    metadata: CollectionMetadata | None = None,
) -> GraphData:
    """Build the disjoint union of the graphs. The caller has checked that no edge joins two.

    Args:
        graph_index: For each node, the row of its graph in `graphs`.
        edges: Their table needs no ids. They are numbered here, if they have values to keep.
    """
    node_count, edge_count = len(nodes), len(edges.sources)
    check_graph_size(node_count, edge_count, "the graphs")
    adjacency = sp.csr_array((node_count, node_count), dtype=np.float32)
    if edge_count:
        adjacency = merge_edges(
            edges.sources, edges.targets, edges.weights, node_count, directed, notes
        )
    edge_rows, table = None, edges.table
    if table.columns.width or table.features is not None or edges.weights is not None:
        table = replace(table, ids=make_serial_ids(edge_count), row_noun="edge")
        edge_rows = replace(edges, table=table)
    return GraphData.from_adjacency(
        nodes.ids,
        adjacency,
        node_table=nodes,
        directed=directed,
        notes=tuple(notes),
        edge_rows=edge_rows,
        graph_index=graph_index.astype(np.int64),
        graph_table=replace(graphs, ids=graphs.ids.alias("id"), row_noun="graph"),
        collection=metadata or CollectionMetadata(np.ones(len(graphs), bool)),
    )
