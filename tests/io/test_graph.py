import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gcnkit import Graph, InputError, read_graph

MATRIX_TYPES = [np.array, sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_array]


@given(
    arrays(int, (5, 5), elements=st.integers(0, 2)), st.sampled_from(MATRIX_TYPES), st.booleans()
)
def test_from_scipy_matches_dense_matrix(dense, kind, directed):
    graph = Graph.from_scipy(kind(dense), directed=directed)
    symmetric = np.maximum(dense, dense.T)
    np.testing.assert_array_equal(graph.adjacency.toarray(), dense if directed else symmetric)
    assert graph.num_edges == np.count_nonzero(np.triu(symmetric, 1))
    assert (graph.adjacency.dtype, graph.adjacency.indices.dtype) == (np.float32, np.int32)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_from_scipy_does_not_modify_arguments(dtype):
    parts = (np.array([1, 0, 2], dtype), np.array([1, 0, 1]), np.array([0, 3, 3]))
    non_canonical = sp.csr_array(tuple(part.copy() for part in parts), shape=(2, 2))
    graph = Graph.from_scipy(non_canonical, non_canonical, directed=True)
    for now, before in zip(
        (non_canonical.data, non_canonical.indices, non_canonical.indptr), parts, strict=True
    ):
        np.testing.assert_array_equal(now, before, strict=True)
    assert graph.adjacency.data.tolist() == [3]
    assert graph.features.toarray().tolist() == [[0, 3], [0, 0]]


def test_float32_features_are_not_copied():
    dense = np.ones((2, 3), np.float32)
    sparse = sp.csr_matrix(dense)
    assert np.shares_memory(Graph.from_scipy(np.eye(2), dense).features, dense)
    assert np.shares_memory(Graph.from_scipy(np.eye(2), sparse).features.data, sparse.data)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_from_scipy_reads_columns_and_ids(kind):
    nodes = {"id": [7, 5], "label": np.array([1.0, np.nan]), "split": np.array(["train", None])}
    graph = Graph.from_scipy(np.eye(2), nodes=kind(nodes))
    assert graph.ids.to_list() == ["7", "5"]
    assert graph.nodes.rows() == [(1.0, "train"), (None, None)]
    assert graph.locate(np.int64(1)) == "node '5'"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"adjacency": np.ones((2, 3))}, "square"),
        ({"adjacency": np.ones((0, 0))}, "no nodes"),
        ({"adjacency": [[0, 1], [-1, 0]]}, "Row 1, column 0"),
        ({"adjacency": [[0, np.nan], [1, 0]]}, "Row 0, column 1"),
        ({"adjacency": "edges.csv"}, "real numbers"),
        ({"features": np.eye(3)}, "3 rows of features for the 2 nodes"),
        ({"nodes": {"y": [1]}}, "1 rows in the node table"),
        ({"nodes": {"y": [1, 2], "z": [1]}}, "'z'"),
        ({"ids": ["a", "a"]}, "'a' is given twice"),
        ({"ids": ["a", None]}, "node 1 is missing"),
    ],
)
def test_from_scipy_rejects_invalid_input(arguments, message):
    with pytest.raises(InputError, match=message):
        Graph.from_scipy(**{"adjacency": np.eye(2), **arguments})


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_graph_can_be_copied_and_pickled(clone):
    graph = clone(read_graph([("a", "b")], {"id": ["b"], "y": [1]}, np.ones((1, 4))))
    assert repr(graph) == "Graph(2 nodes, 1 edge, undirected, 4 features, columns ['y'])"
    assert graph.locate(0) == "the node table, row 0 (node 'b')"
