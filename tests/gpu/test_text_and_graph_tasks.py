import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from gcnkit import GraphClassifier, TextClassifier, read_graphs

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def make_documents(count=300):
    topics = np.arange(count) % 3
    words = 3 * np.random.default_rng(0).integers(40, size=(count, 8)) + topics[:, None]
    return pl.DataFrame(
        {"text": [" ".join(f"w{w}" for w in row) for row in words], "label": topics}
    )


def make_rings(count=80):
    """Return rings whose two node types alternate (label 1) or form two blocks (label 0)."""
    edges, nodes = [], []
    for graph in range(count):
        size, label = 6 + graph // 2 * 2, graph % 2
        edges += [(graph, node, (node + 1) % size, label) for node in range(size)]
        nodes += [(graph, node, node % 2 if label else 2 * node // size) for node in range(size)]
    return read_graphs(
        pl.DataFrame(edges, ["graph", "source", "target", "label"], orient="row"),
        pl.DataFrame(nodes, ["graph", "id", "type"], orient="row"),
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("recipe", ["auto", "paper"])
@pytest.mark.parametrize(
    ("estimator_class", "make_data"),
    [(TextClassifier, make_documents), (GraphClassifier, make_rings)],
)
def test_fit_learns_and_predicts_as_on_cpu(estimator_class, make_data, recipe, device):
    data = make_data()
    model = estimator_class(recipe=recipe, epochs=30, hidden=32, device=device).fit(data)
    assert model.metrics_["test"]["accuracy"] > 0.85
    actual = model.predict_proba(data), model.transform(data)
    model.set_params(device="cpu")
    assert_frame_equal(actual[0], model.predict_proba(data), abs_tol=2e-3)
    assert_frame_equal(actual[1], model.transform(data), abs_tol=1e-2, rel_tol=1e-2)
