"""Explanations of node models: planted causes, a dense reference, and Cora."""

import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import roots_sh_legendre

import gcnkit
from gcnkit import GcnkitWarning, Graph, InputError, NodeClassifier, NodeRegressor
from gcnkit.backends import override_backend
from gcnkit.preprocessing.columns import FeatureEncoder
from gcnkit.storage import limits
from gcnkit.tasks.nodes.recipes import RECIPES
from gcnkit.transforms import inputs

NODE_COUNT, ALL_CAUSES = 240, 10**6
SAVED_DIRECTORY = Path(__file__).parents[1] / "estimators" / "saved"


def generate_adjacency(generator, size=NODE_COUNT, edges=2):
    sources, targets = np.arange(size).repeat(edges), generator.integers(size, size=edges * size)
    matrix = sp.csr_array((1.0 * (sources != targets), (sources, targets)), (size, size))
    matrix.eliminate_zeros()
    return matrix.sign()


def build_graph(adjacency, features=None, directed=None, **columns):
    size = adjacency.shape[0]
    split = np.array(["train", "train", "train", "val", "test"])[np.arange(size) % 5]
    ids = [f"n{row}" for row in range(size)]
    return Graph.from_scipy(adjacency, features, {"split": split, **columns}, ids, directed)


def fit_model(graph, kind=NodeClassifier, label="label", **options):
    return kind(**options).fit(graph, label, "split")


def select_kind(explanation, kind):
    return explanation.filter(kind=kind)


def select_test_rows(mask):
    return [int(row) for row in np.flatnonzero(mask) if row % 5 == 4][:6]


@pytest.fixture(scope="module")
def table():
    """``x`` decides every label. ``z``, ``pet`` and ``day`` are noise."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=NODE_COUNT)
    return build_graph(
        generate_adjacency(generator),
        x=x,
        z=np.where(generator.random(NODE_COUNT) < 0.1, np.nan, generator.normal(size=NODE_COUNT)),
        pet=generator.choice(["cat", "dog", "eel"], NODE_COUNT),
        day=[f"2024-03-{day:02}" for day in generator.integers(1, 29, NODE_COUNT)],
        label=np.array(["low", "mid", "high"])[np.digitize(x, [-0.5, 0.5])],
    )


def replace_labels(table, kind):
    x = table.nodes["x"].to_numpy()
    label = {
        "classes": table.nodes["label"],
        "multilabel": np.array(["a", "a|b", "b|c"])[np.digitize(x, [-0.5, 0.5])],
        "number": 100 + 10 * x,
    }[kind]
    return table.replace(nodes=table.nodes.with_columns(label=pl.Series(label)))


@pytest.fixture(scope="module")
def model(table):
    return fit_model(table, recipe="labels", epochs=40, keep=("x",))


def assert_matches_predict(model, graph, rows):
    predictions = model.predict(graph)
    for row in rows:
        explanation, expected = (
            model.explain(graph, graph.ids[row]),
            predictions.row(row, named=True),
        )
        assert explanation.node == expected["id"]
        assert explanation.prediction == pytest.approx(expected["prediction"])
        assert explanation.confidence == pytest.approx(expected.get("confidence"), abs=1e-4)
        assert (explanation["prediction"] == explanation.prediction).all()
        assert explanation["effect"].is_finite().all()


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("directed", [False, True])
def test_explanation_matches_predict_for_every_recipe(table, recipe, directed):
    columns = table.nodes.drop("split").to_dict()
    graph = build_graph(generate_adjacency(np.random.default_rng(1)), directed=directed, **columns)
    model = fit_model(graph, recipe=recipe, epochs=3, keep=("x",))
    assert_matches_predict(model, graph, [0, 4])
    explanation = model.explain(graph, "n4", ALL_CAUSES)
    assert set(select_kind(explanation, "column")["name"]) == {"x", "z", "pet", "day"}
    assert ("label" in explanation["kind"]) == RECIPES[recipe].labels
    assert ("positions" in explanation["name"]) == RECIPES[recipe].spectral
    neighbors = select_kind(explanation, "neighbour")
    hops = sp.csgraph.shortest_path(graph.adjacency, directed=False, unweighted=True, indices=4)
    assert neighbors["distance"].to_list() == [hops[int(name[1:])] for name in neighbors["name"]]
    assert neighbors["distance"].max() == (
        None if recipe == "features" else min(RECIPES[recipe].layers, hops.max())
    )


@pytest.mark.parametrize("kind", ["classes", "multilabel", "number"])
def test_default_ensemble_finds_planted_column(table, kind):
    graph = replace_labels(table, kind)
    model = fit_model(
        graph, NodeRegressor if kind == "number" else NodeClassifier, epochs=25, keep=("x",)
    )
    assert len(model.model_.ensembles[0].active_members) > 1
    x = graph.nodes["x"].to_numpy()
    rows = select_test_rows(abs(x) > 1.2)[:3]
    assert_matches_predict(model, graph, rows)
    for row in rows:
        first = select_kind(model.explain(graph, f"n{row}"), "column").row(0, named=True)
        assert (first["name"], float(first["detail"])) == ("x", x[row])
        sign = np.sign(x[row]) if kind == "number" else 1
        assert sign * first["own"] > 0.5 * sign * first["effect"] > 0


@pytest.mark.parametrize("recipe", ["plain", "residual", "smooth"])
def test_planted_neighbor_is_found(recipe):
    generator = np.random.default_rng(2)
    adjacency, ill = generate_adjacency(generator, 500), generator.random(500) < 0.1
    adjacency = adjacency.maximum(adjacency.T)
    contacts = adjacency @ ill
    graph = build_graph(adjacency, ill=ill, label=np.where(contacts + ill > 0, "exposed", "safe"))
    model = fit_model(graph, recipe=recipe, epochs=100, layers=1, input_dropout=0, lr=0.1)
    is_predicted = (model.predict(graph)["prediction"] == "exposed").to_numpy()
    rows = select_test_rows((contacts == 1) & ~ill & is_predicted)
    assert len(rows) == 6
    for row in rows:
        explanation = model.explain(graph, f"n{row}")
        (carrier,) = np.flatnonzero(adjacency[[row]].toarray()[0] * ill)
        name, distance, effect = explanation.select("name", "distance", "effect").row(0)
        assert (name, distance, effect > 0) == (f"n{carrier}", 1, True)
        column = select_kind(explanation, "column").row(0, named=True)
        assert column["name"] == "ill"
        assert column["effect"] > 0 > column["own"]


def test_planted_label_is_found():
    """In each clique of four the labels agree, and no other input is informative."""
    generator = np.random.default_rng(3)
    cliques = sp.block_diag([sp.coo_array(1 - np.eye(4))] * 100, "csr")
    labels = generator.choice(["a", "b", "c"], 100).repeat(4)
    graph = build_graph(cliques, noise=generator.normal(size=400), label=labels)
    model = fit_model(graph, recipe="labels", epochs=60)
    for label in "abc":
        given_labels = pl.Series([label if row == 2 else None for row in range(400)])
        explanation = model.explain(
            graph.replace(nodes=graph.nodes.with_columns(label=given_labels)), "n0"
        )
        assert explanation.prediction == label
        (cause,) = select_kind(explanation, "label").rows(named=True)
        assert (cause["name"], cause["detail"], cause["distance"]) == ("n2", label, 1)
        assert cause["effect"] > 2 * select_kind(explanation, "column")["effect"].abs().max()
    # A held-out label is no input, so it is no cause either.
    assert set(select_kind(model.explain(graph, "n3"), "label")["name"]) == {"n0", "n1", "n2"}


@pytest.mark.parametrize("vocabulary", [30, 150], ids=["dense", "sparse"])
def test_planted_word_is_found(vocabulary):
    generator = np.random.default_rng(4)
    words, spam = [f"word{k}" for k in range(vocabulary)], generator.random(600) < 0.4
    notes = [" ".join([*generator.choice(words, 7), *["lottery"] * 2 * int(each)]) for each in spam]
    graph = build_graph(
        generate_adjacency(generator, 600), note=notes, label=np.where(spam, "spam", "mail")
    )
    model = fit_model(graph, recipe="residual", epochs=30)
    rows = select_test_rows(spam & (model.predict(graph)["p_spam"] > 0.9).to_numpy())
    assert len(rows) == 6
    for row in rows:
        explanation = model.explain(graph, f"n{row}", ALL_CAUSES)
        name, column, effect = (
            select_kind(explanation, "word").select("name", "detail", "effect").row(0)
        )
        assert (name, column, effect > 0) == ("lottery", "note", True)
        assert set(explanation.filter(pl.col("own") != 0, kind="word")["name"]) == set(
            notes[row].split()
        )


def test_structural_inputs_are_named():
    adjacency = generate_adjacency(np.random.default_rng(5))
    degrees = adjacency.maximum(adjacency.T).sum(1)
    graph = build_graph(adjacency, label=np.where(degrees > 4, "busy", "quiet"))
    for recipe, name in ("residual", "degrees"), ("paper", "identities"):
        explanation = fit_model(graph, recipe=recipe, epochs=30).explain(
            graph, f"n{degrees.argmax()}"
        )
        assert explanation.filter(pl.col("kind") != "neighbour")["name"].to_list() == [name]


@pytest.fixture(scope="module")
def paper():
    generator = np.random.default_rng(6)
    adjacency, features = (
        generate_adjacency(generator, 40),
        generator.normal(size=(40, 5)).astype(np.float32),
    )
    graph = build_graph(adjacency, features, label=features[:, :3].argmax(1))
    return graph, fit_model(graph, recipe="paper", epochs=60, patience=0)


@given(row=st.integers(0, 39))
def test_effects_match_dense_reference(paper, row):
    graph, model = paper
    (ensemble,) = model.model_.ensembles
    (member,) = ensemble.active_members
    first, second = (
        torch.tensor(member.predictor.weights[k]).double() for k in ("input0", "layer1")
    )
    looped = torch.tensor(graph.adjacency.toarray()).double() + torch.eye(40)
    matrix = looped / torch.outer(looped.sum(1), looped.sum(1)).sqrt()
    x, explanation = (
        torch.tensor(graph.features).double(),
        model.explain(graph, f"n{row}", ALL_CAUSES),
    )
    best, (points, weights) = int(explanation.prediction), map(torch.tensor, roots_sh_legendre(8))
    gated = (torch.eye(40) == 0) & (torch.arange(40) != row)

    def integrate_gradients(leaves, gates_by_node, features):
        scaled = torch.where(gated, matrix * gates_by_node, matrix)
        logits = (scaled @ (scaled @ features @ first).relu() @ second)[
            :, row
        ] * member.inverse_temperature
        odds = logits[:, best] - logits[:, torch.arange(3) != best].logsumexp(1)
        return torch.autograd.grad(odds @ weights * ensemble.inverse_temperature, leaves)[0].sum(
            (0, 1)
        )

    gates = points[:, None, None].repeat(1, 1, 40).requires_grad_()
    parts = points[:, None, None].repeat(1, 1, 5).requires_grad_()
    for kind, prefix, expected in (
        ("neighbour", "n", integrate_gradients(gates, gates, x)),
        ("column", "feature ", integrate_gradients(parts, 1, x.mean(0) + parts * (x - x.mean(0)))),
    ):
        effects = dict(select_kind(explanation, kind).select("name", "effect").rows())
        effects = [effects.get(f"{prefix}{k}", 0) for k in range(len(expected))]
        np.testing.assert_allclose(effects, expected, atol=1e-4 * expected.abs().max())


def test_regression_effects_sum_in_label_units():
    generator = np.random.default_rng(7)
    features = generator.normal(size=(NODE_COUNT, 3)).astype(np.float32)
    graph = build_graph(
        generate_adjacency(generator), features, label=500 + 40 * features[:, 0].astype(float)
    )
    model = fit_model(graph, NodeRegressor, recipe="plain", epochs=40)
    average = graph.replace(features=np.tile(features.mean(0), (NODE_COUNT, 1)))
    gains = model.predict(graph)["prediction"] - model.predict(average)["prediction"]
    for row in gains.abs().arg_sort(descending=True)[:4]:
        explanation = model.explain(graph, f"n{row}")
        assert select_kind(explanation, "column")["effect"].sum() == pytest.approx(
            gains[row], rel=0.03
        )
        assert explanation.unit == "units of label"


def test_top_neighbors_matter_more_than_random_ones_on_cora(real_data):
    directory = real_data / "tables" / "cora"
    graph = gcnkit.read_graph(*(directory / n for n in ("edges.csv", "nodes.csv", "features.npz")))
    model, generator = fit_model(graph, recipe="plain", epochs=60), np.random.default_rng(0)
    row_by_id = {name: row for row, name in enumerate(graph.ids)}
    drops = []
    for row in generator.choice(
        np.flatnonzero(graph.adjacency.sum(1) >= 5), 25, replace=False
    ).tolist():
        explanation = model.explain(graph, graph.ids[row], ALL_CAUSES)
        ranked = select_kind(explanation, "neighbour").sort("effect", descending=True)["name"][:3]
        direct = graph.adjacency[[row]].indices
        for removed in (
            [row_by_id[name] for name in ranked],
            generator.choice(direct, 3, replace=False),
        ):
            kept = sp.diags_array(1.0 * ~np.isin(np.arange(graph.num_nodes), removed))
            cut = Graph.from_scipy(kept @ graph.adjacency @ kept, graph.features, ids=graph.ids)
            drops.append(
                explanation.confidence - model.predict(cut)[f"p_{explanation.prediction}"][row]
            )
    top, random = np.reshape(drops, (-1, 2)).mean(0)
    assert top > 0.1
    assert top > 3 * random


@pytest.mark.parametrize("recipe", ["paper", "diffusion", "spectral"])
def test_saved_models_are_explained(recipe):
    model = gcnkit.load(SAVED_DIRECTORY / f"nodes-1-{recipe}.safetensors")
    graph = gcnkit.read_graph(SAVED_DIRECTORY / "edges.csv", SAVED_DIRECTORY / "nodes.csv")
    assert_matches_predict(model, graph, [0, 50])


def test_isolated_new_node_uses_same_members_as_predict():
    generator = np.random.default_rng(8)
    labels = np.arange(NODE_COUNT) % 2
    adjacency = generate_adjacency(generator, edges=6).multiply(labels[:, None] == labels).tocsr()
    model = fit_model(build_graph(adjacency, label=labels), effort="quick", epochs=20)
    grown = build_graph(sp.block_diag([adjacency, [[0]]]), label=[*labels.tolist(), None])
    with pytest.warns(GcnkitWarning, match="is near"):
        assert_matches_predict(model, grown, [4, NODE_COUNT])
    with pytest.warns(GcnkitWarning, match=f"such as 'n{NODE_COUNT}'"):
        explanation = model.explain(grown, f"n{NODE_COUNT}")
    assert set(explanation["name"]) <= {"degrees"}
    assert explanation.headline in explanation.picture.svg


def test_effects_are_independent_of_backend_and_grad_mode(table, model):
    expected = model.explain(table, "n4")
    for mode in override_backend, torch.no_grad, torch.inference_mode:
        with mode():
            explanation = model.explain(table.replace(), "n4")
        assert explanation["name"].equals(expected["name"])
        np.testing.assert_allclose(explanation["effect"], expected["effect"], atol=1e-3)


def test_uncached_features_give_same_effects(table, model, monkeypatch):
    expected = model.explain(table, "n4")
    monkeypatch.setattr(inputs, "_MAX_CACHED_BYTES", 0)
    explanation = model.explain(table.replace(), "n4")
    assert explanation["name"].equals(expected["name"])
    np.testing.assert_allclose(explanation["effect"], expected["effect"], atol=1e-3)


def test_neighborhood_beyond_memory_is_refused(table, model, monkeypatch):
    model.explain(table, "n4")
    monkeypatch.setattr(limits, "get_memory_limit", lambda: 10_000)
    with pytest.raises(InputError, match=r"Explaining a node with \d+ nodes within 3 hops"):
        model.explain(table, "n4")


def test_graph_cache_is_per_fit_and_weak(table, monkeypatch):
    model, graph, calls = fit_model(table, recipe="plain", epochs=2), table.replace(), []
    transform = FeatureEncoder.transform
    monkeypatch.setattr(FeatureEncoder, "transform", lambda *a: calls.append(1) or transform(*a))
    first = model.explain(graph, "n1")
    model.explain(graph, "n2")
    assert model.explain(graph, "n1").equals(first)
    assert len(calls) == 1
    model.set_params(seed=1).fit(table, "label", "split")
    assert_matches_predict(model, graph, [1])
    reference = weakref.ref(graph)
    del graph
    gc.collect()
    assert reference() is None


def test_explanation_is_a_data_frame(table, model):
    explanation = model.explain(table, "n4", top=2)
    assert isinstance(explanation, pl.DataFrame)
    assert explanation["kind"].value_counts()["count"].max() == 2
    assert select_kind(explanation, "label").equals(
        select_kind(model.explain(table, "n4"), "label").head(2)
    )
    assert all(
        type(each) is pl.DataFrame
        for each in (explanation.head(), explanation[:1], explanation.sort("name"))
    )
    assert repr(explanation).startswith(f"Node n4: predicted {explanation.prediction}, confidence ")
    assert pickle.loads(pickle.dumps(explanation)).picture == explanation.picture


def test_node_id_may_be_text_or_number(table, model):
    graph = table.replace(ids=pl.Series("id", ["007", "Ann", *map(str, range(2, NODE_COUNT))]))
    graph = graph.replace(nodes=graph.nodes.with_columns(code="c" + graph.ids))
    given = "007", 7, np.int64(7), 7.0, " Ann "
    assert [model.explain(graph, node).node for node in given] == ["007", "7", "7", "7", "Ann"]
    for node, top, message in (
        ("ann", 1, "no node 'ann'. Did you mean 'Ann'"),
        ("07", 1, "no node '07'. .* such as '007'"),
        ("C5", 1, "Did you mean '5', which has that value in 'code'"),
        ([7], 1, "one node, got list"),
        (7, 0, "`top` must be a positive integer, got 0"),
    ):
        with pytest.raises(InputError, match=message):
            model.explain(graph, node, top)
