"""Predictions on graphs and nodes that are unlike the training ones."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from node_graphs import generate_block_graph
from safetensors.numpy import load_file

import gcnkit
from gcnkit import GcnkitWarning, Graph, InputError, NodeClassifier, NodeRegressor

pytestmark = pytest.mark.filterwarnings("ignore:This is not the graph")


def hide_labels(graph, first_row=0):
    is_visible = pl.int_range(graph.num_nodes) < first_row
    return graph.replace(nodes=graph.nodes.with_columns(label=pl.when(is_visible).then("label")))


def score_hidden_labels(model, graph, first_row=0):
    """Return the accuracy and the mean confidence from ``first_row`` on, with those hidden."""
    table = model.predict(hide_labels(graph, first_row))[first_row:]
    return (table["prediction"] == graph.nodes["label"][first_row:]).mean(), table[
        "confidence"
    ].mean()


def compute_coverage(table, y):
    return pl.Series(y).is_between(table["lower"], table["upper"]).mean()


def generate_periods(seed, period_count=6, period_size=300, effect_size=1.0):
    """Return disconnected periods of communities. The label has a community effect."""
    rng, node_count = np.random.default_rng(seed), period_count * period_size
    communities, periods = np.arange(node_count) // 25, np.arange(node_count) // period_size
    sources = np.arange(node_count).repeat(4)
    inside = 25 * communities[sources] + rng.integers(25, size=len(sources))
    anywhere = period_size * periods[sources] + rng.integers(period_size, size=len(sources))
    targets = np.where(rng.random(len(sources)) < 0.9, inside, anywhere)
    adjacency = sp.csr_array((np.ones(len(sources)), (sources, targets)), (node_count,) * 2)
    adjacency = (adjacency + adjacency.T).sign()
    x = rng.normal(size=(node_count, 4))
    signal = 0.5 * x[:, 0] + 2 * adjacency @ x[:, 1] / adjacency.sum(1)
    effects = effect_size * rng.normal(size=node_count // 25)
    y = signal + effects[communities] + 0.3 * rng.normal(size=node_count)
    return Graph.from_scipy(adjacency, x, {"label": y}), signal, periods == period_count - 1


@pytest.fixture(scope="module")
def featureless_model():
    return NodeClassifier(effort="quick").fit(generate_block_graph(0, has_features=False))


@pytest.mark.parametrize("seed", [0, 2])
def test_default_matches_plain_at_other_densities(seed):
    graph = generate_block_graph(seed)
    default, plain = (
        NodeClassifier(recipe=r, effort="quick").fit(graph) for r in ("auto", "plain")
    )
    for mean_degree in (2, 4, 8, 16, 64):
        other = generate_block_graph(9, mean_degree, 3000, prefix="new")
        accuracy, confidence = score_hidden_labels(default, other)
        assert accuracy > score_hidden_labels(plain, other)[0] - (
            0.02 if mean_degree == 2 else 0.01
        )
        assert confidence == pytest.approx(accuracy, abs=0.08)


def test_featureless_model_uses_labels_of_unrelated_graph(featureless_model, tmp_path):
    featureless_model.save(tmp_path / "model")
    other = generate_block_graph(1, has_features=False, prefix="new")
    with pytest.warns(GcnkitWarning, match="not the graph"):
        accuracy, confidence = score_hidden_labels(gcnkit.load(tmp_path / "model"), other, 400)
    assert accuracy > 0.9
    assert confidence == pytest.approx(accuracy, abs=0.08)


def test_featureless_model_rejects_unrelated_graph_without_labels(featureless_model):
    other = hide_labels(generate_block_graph(1, has_features=False, prefix="new"))
    with pytest.raises(InputError, match=r"0% of the ids are known.*give some of its labels"):
        featureless_model.predict(other)


def test_featureless_model_transfers_structural_roles():
    def generate_roles(seed, mean_degree):
        rng = np.random.default_rng(seed)
        rates = np.tile([1.0, 5.0], 200)
        adjacency = rng.random((400, 400)) < np.outer(rates, rates) * mean_degree / 7200
        ids, labels = [f"{seed}-{index}" for index in range(400)], ["leaf", "hub"] * 200
        return Graph.from_scipy(adjacency, None, {"label": labels}, ids)

    model = NodeClassifier(effort="quick").fit(generate_roles(0, 12))
    assert score_hidden_labels(model, generate_roles(1, 30))[0] > 0.95


def test_component_without_training_labels_gets_class_prior():
    parts = [generate_block_graph(0, has_features=False), generate_block_graph(1, node_count=150)]
    adjacency = sp.block_diag([part.adjacency for part in parts])
    labels = pl.concat([part.nodes for part in parts])
    graph = Graph.from_scipy(adjacency, None, labels)
    # The component is a minority of the unlabelled nodes.
    is_labelled = (np.arange(750) < 600) & (np.arange(750) % 5 < 3)
    graph = graph.replace(
        nodes=labels.with_columns(label=pl.when(pl.Series(is_labelled)).then("label"))
    )
    table = NodeClassifier(effort="quick").fit(graph).predict(graph)
    assert table["confidence"][600:].max() < 0.4
    assert (table["prediction"] == labels["label"])[:600].mean() > 0.9


@pytest.mark.parametrize("given_parts", ["", "test", "val test"])
def test_validation_resembles_remote_period(given_parts):
    graph, signal, is_last = generate_periods(0)
    y = graph.nodes["label"].to_numpy()
    split = np.where(is_last, "test", "train")
    if "val" in given_parts:
        split[::10][~is_last[::10]] = "val"
    columns = (
        {"label": y, "split": split} if given_parts else {"label": np.where(is_last, np.nan, y)}
    )
    graph = graph.replace(nodes=pl.DataFrame(columns))
    model = NodeRegressor(effort="quick").fit(graph)
    assert any("no labelled node within two hops" in note for note in model.notes_)
    assert not any(trial.predictor.recipe.labels for trial in model.fit_.folds[0].trials)
    table = model.predict(graph).filter(is_last)
    errors, best_errors = table["prediction"].to_numpy() - y[is_last], (signal - y)[is_last]
    assert np.mean(errors**2) < 1.3 * np.mean(best_errors**2)
    assert compute_coverage(table, y[is_last]) > 0.7  # Only 6 communities validate.


def test_isolated_unlabelled_nodes_keep_random_split():
    graph = generate_block_graph(0)
    adjacency = sp.block_diag([graph.adjacency, sp.csr_array((50, 50))])
    grown = Graph.from_scipy(adjacency, None, pl.concat([graph.nodes, graph.nodes.clear(50)]))
    model = NodeClassifier(recipe="plain", epochs=1).fit(grown)
    assert not any("two hops" in note for note in model.notes_)


def predict_absent_periods(graph, train_count=1500):
    """Fit on the subgraph of the first ``train_count`` nodes, and predict the others."""
    rows = slice(train_count)
    earlier = Graph.from_scipy(graph.adjacency[rows, rows], graph.features[rows], graph.nodes[rows])
    model = NodeRegressor(effort="quick").fit(earlier)
    return model.predict(hide_labels(graph, train_count))[train_count:]


def test_saved_model_predicts_remote_period():
    graph, signal, is_last = generate_periods(0)
    y, table = graph.nodes["label"].to_numpy(), predict_absent_periods(graph)
    errors, best_errors = table["prediction"].to_numpy() - y[is_last], (signal - y)[is_last]
    assert np.mean(errors**2) < 1.3 * np.mean(best_errors**2)
    assert compute_coverage(table, y[is_last]) > 0.8


@pytest.mark.parametrize("effect_size", [0.0, 1.0])
def test_intervals_cover_periods_absent_from_fit(effect_size):
    graph, *_ = generate_periods(2, period_count=15, effect_size=effect_size)
    coverage = compute_coverage(predict_absent_periods(graph), graph.nodes["label"][1500:])
    assert 0.8 < coverage < 0.96


def test_model_file_holds_no_ids_or_edges_in_clear(featureless_model, tmp_path):
    featureless_model.save(path := tmp_path / "model")
    assert b"@example.org" not in path.read_bytes()
    adjacency = generate_block_graph(0).undirected_adjacency
    for array in load_file(path).values():
        if array.dtype.kind in "iu" and len(array) == 600 and array.max() < 600:
            assert np.mean(adjacency[np.arange(600), array] != 0) < 0.1
    state = featureless_model.model_.state.inputs
    assert not np.isin(state.edge_fingerprint.endpoints, state.id_index.hashes).any()
