import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

from gcnkit.graph import EdgeRows, EdgeStore, EdgeType, GraphData, NodeStore, Origin, Table

RATES, FOLLOWS = EdgeType("user", "rates", "movie"), EdgeType("user", "follows", "user")


def build_table(row_count, **columns):
    return Table(pl.Series("id", range(row_count)).cast(pl.String), pl.DataFrame(columns))


@pytest.fixture
def graph():
    """Two users and three movies. User 0 rates movie 2 twice."""
    sources, targets = np.array([0, 1, 0, 0]), np.array([2, 0, 1, 2])
    rows = EdgeRows(sources, targets, build_table(4, stars=[5, 4, 3, 2]))
    ratings = sp.csr_array((np.ones(4, np.float32), (sources, targets)), (2, 3))
    follows = sp.csr_array(np.array([[0, 1], [0, 0]], np.float32))
    return GraphData(
        {"user": NodeStore(build_table(2)), "movie": NodeStore(build_table(3))},
        {
            RATES: EdgeStore(ratings, True, np.array([3.0, 1.0, 2.0]), rows),
            FOLLOWS: EdgeStore(follows, True),
        },
    )


def test_counts_cover_all_types(graph):
    assert repr(graph) == "Graph(5 nodes, 4 edges, 2 node types, 2 edge types)"


def test_plain_properties_reject_several_types(graph):
    with pytest.raises(ValueError, match="one node type, got 2"):
        graph.locate(0)


def test_get_adjacency_directions(graph):
    assert graph.get_adjacency(RATES).toarray().tolist() == [[0, 1, 2], [1, 0, 0]]
    assert graph.get_adjacency(RATES, "in").toarray().tolist() == [[0, 1], [1, 0], [2, 0]]
    assert graph.get_adjacency(FOLLOWS, "both").toarray().tolist() == [[0, 1], [1, 0]]
    with pytest.raises(ValueError, match="needs one node type"):
        graph.get_adjacency(RATES, "both")


def test_select_edges_filters_times_and_input_rows(graph):
    selected = graph.select_edges({RATES: graph.edge_stores[RATES].times < 3})
    store = selected.edge_stores[RATES]
    assert store.adjacency.toarray().tolist() == [[0, 0, 2], [1, 0, 0]]
    assert store.times.tolist() == [1, 2]
    assert store.rows.table.columns["stars"].to_list() == [5, 4, 2]
    assert selected.edge_stores[FOLLOWS] is graph.edge_stores[FOLLOWS]


def test_map_tables_reaches_edge_tables(graph):
    mapped = graph.map_tables(lambda table: table.with_columns(table.ids.alias("copy")))
    assert [table.columns.width for table in mapped.list_tables()] == [1, 1, 2]


def test_replace_keeps_cached_matrices_unless_edges_change(graph):
    adjacency = graph.get_adjacency(FOLLOWS)
    plain = GraphData.from_adjacency(build_table(2).ids, adjacency, directed=True)
    incoming = plain.incoming_adjacency
    assert plain.replace(features=np.eye(2), edge_times=np.ones(1)).incoming_adjacency is incoming
    assert plain.replace(adjacency=2 * adjacency).incoming_adjacency.data.tolist() == [2]


@pytest.mark.parametrize("rows", [slice(1, None), np.array([1, 2]), np.array([False, True, True])])
def test_select_rows_keeps_locations(rows):
    table = build_table(3, x=[5, 6, 7])
    origin = Origin("nodes.csv", "line", np.array([2, 4, 5]))
    selected = Table(table.ids, table.columns, np.eye(3), origin).select_rows(rows)
    assert (selected.columns["x"].to_list(), selected.features.shape) == ([6, 7], (2, 3))
    assert selected.locate(0) == "nodes.csv, line 4 (node '1')"
    assert selected.locate(0, show_id=False) == "nodes.csv, line 4"
