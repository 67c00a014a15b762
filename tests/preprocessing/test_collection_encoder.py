import numpy as np
import pytest
import scipy.sparse as sp

from gcnkit import read_graphs
from gcnkit.preprocessing.collection_encoder import CollectionEncoder


def read_single_edge_graphs(node_types, **options):
    count = len(node_types) // 2
    edges = {"graph": range(count), "source": [0] * count, "target": [1] * count}
    nodes = {"graph": np.arange(count).repeat(2), "id": [0, 1] * count, "type": node_types}
    return read_graphs(edges | {"label": list("ab" * count)[:count]}, nodes, **options)


def fit_encoder(collection):
    return CollectionEncoder.fit(collection, ["label"], (), False)[0]


@pytest.mark.parametrize(
    ("training_types", "new_types", "expected"),
    [
        (["1", "2", "X", "1"], ["2", "1"], [[0, 1, 0], [1, 0, 0]]),
        (["1", "2", "3", "1"], ["2", "X"], [[0, 1, 0], [0, 0, 0]]),
        ([1, 2, 3, 1], ["2.0", "3.0"], [[0, 1, 0], [0, 0, 1]]),
        ([0.5, 1.5, 0.5, 1.5], [1, 2], [[0], [2]]),
    ],
)
def test_fit_decides_whether_integers_are_categories(training_types, new_types, expected):
    encoder = fit_encoder(read_single_edge_graphs(training_types))
    features = encoder.transform(read_single_edge_graphs(new_types))
    assert sp.csr_array(features.nodes).toarray().tolist() == expected


def test_type_option_overrides_category_inference():
    collection = read_single_edge_graphs([1, 2, 3, 1], type={"type": "number"})
    assert fit_encoder(collection).transform(collection).nodes.shape[1] == 1


def test_label_in_edge_table_is_not_a_feature():
    collection = read_single_edge_graphs([1, 2, 3, 1])
    assert fit_encoder(collection).transform(collection).edges.shape[1] == 0


def test_edge_listed_in_both_directions_counts_once_per_endpoint():
    edges = {"graph": [0] * 4, "source": [0, 1, 1, 2], "target": [1, 0, 2, 1], "type": [0, 0, 1, 1]}
    collection = read_graphs(edges)
    features = fit_encoder(collection).transform(collection)
    assert sp.csr_array(features.edges).toarray()[:, -1].tolist() == [0, 1, 1]
