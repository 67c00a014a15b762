"""The node estimators, on small generated graphs."""

import filecmp
import hashlib
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

import gcnkit
from gcnkit import GcnkitWarning, Graph, InputError, NodeClassifier, NodeRegressor, TrainingError
from gcnkit.backends import override_backend
from gcnkit.preprocessing.columns import FeatureEncoder
from gcnkit.tasks.nodes.options import NodeRecipe
from gcnkit.tasks.nodes.recipes import RECIPES

NODE_COUNT = 300
QUICK = {"effort": "quick", "epochs": 40}


def generate_graph(
    seed=0, homophily=0.85, signal=0.7, node_count=NODE_COUNT, class_count=3, **columns
):
    """Most edges join nodes of one class, and the features say a little about the class."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(node_count) % class_count
    members = np.argsort(y, kind="stable").reshape(class_count, -1)
    sources = rng.integers(node_count, size=5 * node_count)
    same_class_targets = members[
        y[sources], rng.integers(node_count // class_count, size=len(sources))
    ]
    targets = np.where(
        rng.random(len(sources)) < homophily, same_class_targets, rng.permutation(sources)
    )
    adjacency = sp.csr_array(
        (np.ones(len(sources)), (sources, targets)), (node_count, node_count)
    ).sign()
    features = signal * np.eye(class_count, 6)[y] + rng.normal(size=(node_count, 6))
    split = rng.choice(["train", "val", "test", ""], node_count, p=[0.45, 0.2, 0.25, 0.1])
    nodes = {"label": [f"c{each}" for each in y], "split": split}
    nodes |= {name: generate(y, rng) for name, generate in columns.items()}
    return Graph.from_scipy(adjacency, features if signal else None, nodes)


def select_subgraph(graph, rows):
    features = None if graph.features is None else graph.features[rows]
    adjacency = graph.adjacency[rows][:, rows]
    return Graph.from_scipy(adjacency, features, graph.nodes[rows], graph.ids[rows])


def set_columns(graph, **columns):
    return graph.replace(nodes=graph.nodes.with_columns(**columns))


def compute_accuracy(model, graph, rows=slice(None)):
    return (model.predict(graph)["prediction"] == graph.nodes["label"])[rows].mean()


def list_networks(model):
    predictors = [member.predictor for member in model.model_.ensembles[0].members]
    return [predictor for predictor in predictors if hasattr(predictor, "recipe")]


def hash_weights(model):
    arrays = [w for network in list_networks(model) for w in network.weights.values()]
    return hashlib.sha256(b"".join(w.tobytes() for w in arrays)).hexdigest()


@pytest.fixture(scope="module")
def graph():
    return generate_graph()


@pytest.fixture(scope="module")
def model(graph):
    return NodeClassifier(epochs=40).fit(graph, "label", "split")


def test_recipe_option_lists_every_recipe():
    assert set(get_args(NodeRecipe)) == {"auto", *RECIPES}


@pytest.mark.parametrize("recipe", get_args(NodeRecipe))
def test_recipe_learns_round_trips_and_ignores_test_labels(recipe, graph, tmp_path):
    def fit_model(graph):
        return NodeClassifier(recipe=recipe, **QUICK).fit(graph, "label", "split")

    model = fit_model(graph)
    predictions = model.predict(graph)
    test_rows = np.flatnonzero(graph.nodes["split"] == "test")
    assert model.metrics_["test"]["accuracy"] == pytest.approx(
        compute_accuracy(model, graph, test_rows)
    )
    assert model.metrics_["test"]["accuracy"] > (0.38 if recipe == "features" else 0.6)

    model.save(tmp_path / "model.safetensors")
    assert gcnkit.load(tmp_path / "model.safetensors").predict(graph).equals(predictions)

    is_visible = pl.col("split").is_in(["train", "val"])
    for other in (None, pl.lit("a new class"), pl.col("label").shuffle(0)):
        changed = set_columns(graph, label=pl.when(is_visible).then("label").otherwise(other))
        refitted = fit_model(changed)
        assert hash_weights(refitted) == hash_weights(model)
        assert refitted.predict(changed).equals(predictions)


@pytest.mark.parametrize("recipe", ["auto", "labels", "paper"])
def test_drawn_split_scores_chance_on_random_labels(recipe):
    graph = generate_graph(node_count=900, label=lambda y, rng: rng.permutation(y))
    model = NodeClassifier(recipe=recipe, test_size=0.3, **QUICK).fit(graph, "label", "random")
    assert model.metrics_["test"]["accuracy"] < 0.43


def test_final_model_is_refitted_and_fit_table_is_held_out():
    graph = generate_graph(signal=0, homophily=0)
    model = NodeClassifier(recipe="plain", epochs=60, val_size=0, test_size=0.3)
    model.fit(graph, "label", "random")
    assert model.metrics_["test"]["accuracy"] < 0.5
    assert compute_accuracy(model, graph, model.evaluation_.label_set.test) > 0.65
    table = model.predict_fit_tables()["predictions"]
    is_correct = (table["prediction"] == graph.nodes["label"]).filter(table["split"] == "test")
    assert is_correct.mean() == pytest.approx(model.metrics_["test"]["accuracy"])


def test_fit_is_reproducible_across_processes(tmp_path):
    code = (
        "import gcnkit, sys; gcnkit.NodeClassifier(recipe='spectral', epochs=9)"
        ".fit(gcnkit.datasets.karate()).save(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a"], check=True)
    NodeClassifier(recipe="spectral", epochs=9).fit(gcnkit.datasets.karate()).save(tmp_path / "b")
    assert filecmp.cmp(tmp_path / "a", tmp_path / "b", shallow=False)


@pytest.mark.parametrize("recipe", ["paper", "labels", "diffusion"])
def test_torch_backend_matches_cpu_backend(recipe, graph):
    with override_backend():
        model = NodeClassifier(recipe=recipe, **QUICK).fit(graph, "label", "split")
        actual = model.predict_proba(graph).drop("id").to_numpy()
    assert model.metrics_["test"]["accuracy"] > 0.6
    assert actual == pytest.approx(model.predict_proba(graph).drop("id").to_numpy(), abs=1e-4)


def test_classes_are_sorted(model):
    assert model.classes_ == ("c0", "c1", "c2")


@pytest.mark.parametrize(
    "option",
    [{"dropout": 1}, {"layers": 0}, {"hidden": 2.5}, {"recipe": "best"}, {"device": "cuda:99"}],
)
def test_invalid_option_is_rejected_by_name(option, graph):
    with pytest.raises(InputError, match=f"`{next(iter(option))}"):
        NodeClassifier(**option).fit(graph)


def test_options_override_recipe(graph):
    model = NodeClassifier(recipe="paper", hidden=5, layers=3, epochs=7, patience=0).fit(graph)
    assert model.transform(graph).columns == ["id", "e0", "e1", "e2", "e3", "e4"]
    assert [w.shape for w in list_networks(model)[0].weights.values()] == [
        (6, 5),
        (5, 5),
        (5, 3),
    ]
    assert model.metrics_["networks"][0]["epochs"] == 7


def test_divergence_and_oversized_network_raise_errors(graph):
    with pytest.raises(TrainingError, match="Lower `lr`"):
        NodeClassifier(recipe="paper", lr=1e30).fit(graph)
    with pytest.raises(InputError, match=r"needs about .* GB .*`hidden`"):
        NodeClassifier(hidden=16_000, layers=250).fit(graph)


def test_probabilities_are_invariant_to_node_order(graph, model):
    order = np.random.default_rng(0).permutation(NODE_COUNT)
    actual = model.predict_proba(select_subgraph(graph, order)).drop("id").to_numpy()
    assert actual == pytest.approx(
        model.predict_proba(graph).drop("id").to_numpy()[order], abs=1e-3
    )
    assert actual.sum(1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("recipe", ["auto", "plain"])
@pytest.mark.parametrize("signal", [0, 0.7])
def test_new_nodes_are_scored(recipe, signal):
    graph = generate_graph(signal=signal)
    old, new = np.arange(250), np.arange(250, NODE_COUNT)
    model = NodeClassifier(recipe=recipe, **QUICK).fit(
        select_subgraph(graph, old), "label", "split"
    )
    without_new_splits = set_columns(
        graph, split=pl.when(pl.int_range(NODE_COUNT) < 250).then("split")
    )
    assert compute_accuracy(model, without_new_splits, new) > 0.85


def test_predict_without_label_column_warns_and_stays_accurate(graph):
    model = NodeClassifier(recipe="labels").fit(graph, "label", "split")
    with pytest.warns(GcnkitWarning, match="no column 'label'"):
        predictions = model.predict(graph.replace(nodes=pl.DataFrame()))
    assert (predictions["prediction"] == graph.nodes["label"]).mean() > 0.85


def test_predict_detects_unrelated_graph_with_same_ids():
    graph, other = (
        generate_graph(signal=0, node_count=900),
        generate_graph(1, signal=0, node_count=900),
    )
    with pytest.warns(GcnkitWarning, match="not the graph that the model was fitted on"):
        NodeClassifier(**QUICK).fit(graph, "label", "split").predict(other)
    for recipe in ("spectral", "paper"):
        with pytest.raises(InputError, match="too few of its ids and edges"):
            NodeClassifier(recipe=recipe, **QUICK).fit(graph, "label", "split").predict(other)


def test_predict_rejects_small_unrelated_graph():
    model = NodeClassifier(recipe="spectral", **QUICK)
    with pytest.raises(InputError, match="too few of its ids and edges"):
        model.fit(generate_graph(signal=0, node_count=45)).predict(
            generate_graph(1, signal=0, node_count=45)
        )


def test_predict_accepts_resampled_edges():
    model = NodeClassifier(recipe="spectral", **QUICK)
    graph = generate_graph(signal=0, node_count=3000, class_count=60, homophily=0.95)
    y = graph.nodes["label"].rank("dense").to_numpy()
    permutation = np.empty(3000, int)
    permutation[np.argsort(y, kind="stable")] = np.lexsort(
        (np.random.default_rng(0).random(3000), y)
    )
    rewired = Graph.from_scipy(graph.adjacency[permutation][:, permutation], nodes=graph.nodes)
    assert compute_accuracy(model.fit(graph, "label", "split"), rewired) > 0.9


def test_unreachable_new_nodes_get_class_prior_and_warning():
    graph = generate_graph(signal=0)
    model = NodeClassifier(**QUICK).fit(graph, "label", "split")
    disconnected = sp.block_diag([graph.adjacency, sp.eye_array(5, k=1)])
    grown = Graph.from_scipy(disconnected, nodes=pl.concat([graph.nodes, graph.nodes.clear(5)]))
    with pytest.warns(GcnkitWarning, match="near 5 new nodes, such as '300'"):
        actual = model.predict(grown)
    assert actual[:NODE_COUNT, "confidence"].to_numpy() == pytest.approx(
        model.predict(graph)["confidence"], abs=1e-4
    )
    assert actual[NODE_COUNT:, "p_c0"].to_numpy() == pytest.approx(1 / 3, abs=0.1)
    with pytest.raises(InputError, match="too few of its ids and edges"):
        model.predict(select_subgraph(grown, np.arange(NODE_COUNT, NODE_COUNT + 5)))


def test_inductive_recipe_predicts_on_new_graph(graph):
    model = NodeClassifier(recipe="residual", **QUICK).fit(graph, "label", "split")
    assert compute_accuracy(model, generate_graph(1)) > 0.8


@pytest.mark.parametrize("recipe", ["auto", "plain"])
def test_directed_model_distinguishes_directions(recipe):
    rng = np.random.default_rng(0)
    ring = sp.csr_array((np.ones(400), (np.arange(400), (np.arange(400) + 1) % 400)))
    bits = rng.integers(2, size=400)
    nodes = {"bit": bits, "label": 2 * np.roll(bits, 1) + np.roll(bits, -1)}
    graph = Graph.from_scipy(ring, nodes=nodes, directed=True)
    model = NodeClassifier(recipe=recipe, effort="quick", test_size=0.2).fit(graph)
    assert model.metrics_["test"]["accuracy"] > 0.9
    with pytest.raises(InputError, match="`directed=True`"):
        model.predict(Graph.from_scipy(ring, nodes=nodes))


def test_regressor_beats_mean_baseline():
    graph = generate_graph(label=lambda y, rng: 1e6 + 100 * y + rng.normal(0, 10, len(y)))
    model = NodeRegressor(**QUICK).fit(graph, "label", "split")
    assert model.predict(graph).columns == ["id", "prediction", "lower", "upper"]
    assert (
        model.metrics_["test"]["rmse"]
        < 0.6 * model.compare_baselines()["baselines"]["mean"]["rmse"]
    )


def test_classifier_learns_multiple_labels():
    graph = generate_graph(label=lambda y, _: np.array(["a|b", "b", "c|d"])[y])
    model = NodeClassifier(**QUICK).fit(graph, "label", "split")
    assert model.classes_ == ("a", "b", "c", "d")
    assert model.metrics_["test"]["micro_f1"] > 0.9
    assert compute_accuracy(model, graph) > 0.85


@pytest.mark.parametrize("signal", [0, 0.7])
def test_one_label_per_class_gives_predictions_without_score(signal):
    graph = generate_graph(signal=signal, homophily=0.95)
    sparse = set_columns(graph, label=pl.when(pl.col("label").is_first_distinct()).then("label"))
    model = NodeClassifier().fit(sparse, "label", "random")
    assert model.metrics_["test"] == model.metrics_["val"] == {}
    assert (model.predict(sparse)["prediction"] == graph.nodes["label"]).mean() > 0.85


def test_classifier_handles_imbalance_and_singleton_class():
    graph = generate_graph(
        node_count=900, class_count=30, signal=3, label=lambda y, _: np.where(y, "usual", "rare")
    )
    assert NodeClassifier(**QUICK).fit(graph).metrics_["test"]["roc_auc"] > 0.9
    with_singleton = set_columns(
        graph, label=pl.when(pl.int_range(900) > 0).then("label").otherwise(pl.lit("x"))
    )
    assert NodeClassifier(**QUICK).fit(with_singleton, split="random").classes_ == (
        "rare",
        "usual",
        "x",
    )


def test_identity_features_stay_sparse_on_large_graph():
    size = 200_000
    chain = sp.eye_array(size, k=1, format="csr")
    labels = pl.Series([None] * size, dtype=pl.String).scatter([5, size - 5], ["a", "b"])
    graph = Graph.from_scipy(chain, nodes={"label": labels})
    predictions = NodeClassifier(recipe="paper", epochs=20).fit(graph).predict(graph)["prediction"]
    assert (predictions[6], predictions[size - 6]) == ("a", "b")


def test_verdict_reports_whether_graph_helped(graph, model):
    comparison = model.compare_baselines()
    assert list(comparison["baselines"]) == ["majority", "features_only", "label_propagation"]
    assert comparison["verdict"].startswith("The graph helped")

    uninformative = generate_graph(homophily=0, signal=2, node_count=900)
    model = NodeClassifier(effort="quick").fit(uninformative, "label", "split")
    comparison = model.compare_baselines()
    assert "no clear difference" in comparison["verdict"]
    alone = comparison["baselines"]["features_only"]["accuracy"]
    assert model.metrics_["test"]["accuracy"] > alone - 0.02


def test_default_beats_label_propagation_with_weak_features(tmp_path):
    graph = generate_graph(signal=0.01, node_count=3000, class_count=15, homophily=0.8)
    split = np.random.default_rng(0).choice(["train", "val", "test"], 3000, p=[0.05, 0.05, 0.9])
    graph = set_columns(graph, split=pl.Series(split))
    model = NodeClassifier(**QUICK).fit(graph, "label", "split")
    baseline = model.compare_baselines()["baselines"]["label_propagation"]["accuracy"]
    assert model.metrics_["test"]["accuracy"] > baseline > 0.7
    model.save(tmp_path / "model")
    assert gcnkit.load(tmp_path / "model").predict(graph).equals(model.predict(graph))
    assert len(model.explain(graph, graph.ids[0]))


@pytest.mark.parametrize("after", [10, 41, 60])
def test_keyboard_interrupt_keeps_best_model(graph, after):
    done = []

    def report_progress(update):
        done.append(update.done)
        if len(done) == after:
            raise KeyboardInterrupt

    model = NodeClassifier(epochs=40)
    with pytest.raises(KeyboardInterrupt):
        model.fit(graph, "label", "random", progress=report_progress)
    assert done == sorted(done)
    assert len(done) == after
    assert model.metrics_["interrupted"]
    assert compute_accuracy(model, graph) > 0.6


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parent / "saved").glob("nodes-*.safetensors"))
)
def test_stored_model_keeps_predictions(path):
    directory = path.parent
    graph = gcnkit.read_graph(directory / "edges.csv", directory / "nodes.csv")
    expected = pl.read_csv(path.with_suffix(".csv")).select(pl.col("^p_.*$")).to_numpy()
    actual = gcnkit.load(path).predict_proba(graph).drop("id").to_numpy()
    assert actual == pytest.approx(expected, abs=1e-4)


def test_paper_recipe_reaches_published_accuracy_on_cora(real_data):
    graph = gcnkit.datasets.planetoid("cora", real_data / "planetoid")
    runs = [NodeClassifier(recipe="paper", seed=s).fit(graph, "label", "split") for s in range(5)]
    assert 0.805 < np.mean([run.metrics_["test"]["accuracy"] for run in runs]) < 0.825


@pytest.mark.parametrize("new_indices", [[0], [0, 99]])
def test_predict_accepts_feature_indices_of_other_width(new_indices):
    edges, nodes = [("a", "b"), ("c", "d")], {"id": list("abcd"), "label": list("xxyy")}
    edges = pl.DataFrame(edges, ["source", "target"], orient="row")
    words = {"a": [0], "b": [0, 1], "c": [5], "d": [5, 7]}
    model = NodeClassifier().fit(gcnkit.read_graph(edges, pl.DataFrame(nodes), words))
    later = pl.DataFrame({"source": ["e"], "target": ["f"]})
    actual = model.predict(gcnkit.read_graph(later, features={"e": new_indices, "f": [1]}))
    assert actual["prediction"].to_list() == ["x", "x"]


@pytest.mark.parametrize(
    "rows", [[-1], [NODE_COUNT], [3, 1], [2, 2], [0.5], [[1]], [True] * NODE_COUNT, 4]
)
def test_invalid_rows_are_rejected(graph, model, rows):
    for method in (model.predict, model.transform):
        with pytest.raises(InputError, match=f"`rows` must be .* from 0 to {NODE_COUNT - 1}"):
            method(graph, rows)


def test_rows_accepts_list(graph, model):
    some, whole = (
        model.predict(graph, [0, NODE_COUNT - 1]),
        model.predict(graph)[[0, NODE_COUNT - 1]],
    )
    assert some["id"].equals(whole["id"])
    np.testing.assert_allclose(some["confidence"], whole["confidence"], atol=1e-5)
    assert model.predict(graph, []).is_empty()


def test_predict_reuses_encoded_text_of_fit_only(monkeypatch):
    def generate_texts(y, rng):
        return [" ".join(f"w{w}" for w in 10 * each + rng.integers(15, size=8)) for each in y]

    graph, calls, transform = (
        generate_graph(signal=0, about=generate_texts),
        [],
        FeatureEncoder.transform,
    )
    monkeypatch.setattr(FeatureEncoder, "transform", lambda *a: calls.append(a) or transform(*a))
    model = NodeClassifier(recipe="features", epochs=5).fit(graph, "label", "split")
    expected = model.predict(graph)
    assert len(calls) == 1
    assert expected.equals(model.predict(graph.replace()))
    assert not expected.equals(model.predict(set_columns(graph, about=pl.col("about").reverse())))
