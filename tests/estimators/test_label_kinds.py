"""Rare classes, label columns, intervals and extreme targets, through the public estimators."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

import gcnkit

NODE_COUNT = 1000
OPTIONS = {"recipe": "plain", "epochs": 40}
X, NOISE = np.random.default_rng(0).normal(size=(2, NODE_COUNT))
SPLIT = np.array(["train", "train", "train", "val", "test"])[np.arange(NODE_COUNT) % 5]
IS_TEST = SPLIT == "test"


def build_graph(**labels):
    """Return a graph of isolated nodes whose feature is ``X``."""
    adjacency = sp.csr_array((NODE_COUNT, NODE_COUNT))
    return gcnkit.Graph.from_scipy(adjacency, nodes={"x": X, "split": SPLIT, **labels})


def reload_model(model, directory):
    model.save(directory / "model.safetensors")
    return gcnkit.load(directory / "model.safetensors")


def test_rare_class_is_flagged_with_saved_threshold(tmp_path):
    graph = build_graph(label=np.where(X + 1.5 * NOISE > 3.3, "fraud", "ok"))
    model = gcnkit.NodeClassifier(**OPTIONS).fit(graph)
    predictions, metrics = reload_model(model, tmp_path).predict(graph), model.metrics_
    assert metrics["labelled"] == {"train": 600, "val": 200, "test": 200}
    assert metrics["positive"] == "fraud"
    assert metrics["test"]["average_precision"] < 0.9
    is_flagged = predictions["prediction"] == "fraud"
    assert 0.005 < is_flagged.mean() < 0.15
    assert is_flagged.equals(predictions["p_fraud"] >= metrics["threshold"])


@pytest.mark.parametrize("recipe", ["plain", "labels"])
def test_label_columns_are_learned_with_masked_cells(recipe, tmp_path):
    high = np.where(np.arange(NODE_COUNT) % 7 == 0, np.nan, X + 0.3 * NOISE > 1)
    graph = build_graph(high=high, low=X + 0.3 * NOISE < -1)
    model = gcnkit.NodeClassifier(recipe=recipe, epochs=40).fit(graph, "high,low")
    predictions = reload_model(model, tmp_path).predict(graph)
    assert predictions.columns == ["id", "prediction", "confidence", "p_high", "p_low"]
    assert 0.5 < (predictions["prediction"] == "").mean() < 0.85
    areas = [scores["roc_auc"] for scores in model.metrics_["per_label"].values()]
    assert model.metrics_["test"]["roc_auc"] == pytest.approx(np.mean(areas))
    assert min(areas) > 0.9
    assert model.compare_baselines()["baselines"]["majority"]["roc_auc"] == 0.5


def test_numeric_columns_are_learned_with_masked_cells():
    first = np.where(np.arange(NODE_COUNT) % 7 == 0, np.nan, 100 + 10 * X + 5 * NOISE)
    graph = build_graph(a=first, b=-X + 0.5 * NOISE)
    model = gcnkit.NodeRegressor(recipe="labels", epochs=40).fit(graph, ["a", "b"])
    predictions = model.predict(graph)
    assert predictions.columns[:4] == ["id", "p_a", "p_b", "lower_a"]
    assert min(scores["r2"] for scores in model.metrics_["per_label"].values()) > 0.6
    assert model.report().to_html()


def test_interval_covers_test_labels(tmp_path):
    y = X + 0.5 * NOISE
    graph = build_graph(label=y)
    model = gcnkit.NodeRegressor(**OPTIONS, coverage=0.8).fit(graph)
    predictions = reload_model(model, tmp_path).predict(graph)
    is_covered = pl.Series(y).is_between(predictions["lower"], predictions["upper"])
    assert is_covered.filter(IS_TEST).mean() == pytest.approx(0.8, abs=0.1)
    assert model.metrics_["test_coverage"] == pytest.approx(is_covered.filter(IS_TEST).mean())


@pytest.mark.parametrize("row", [0, 3], ids=["train", "val"])
def test_single_outlier_does_not_ruin_regression(row):
    y = 5 + X + 0.5 * NOISE
    y[row] = 1e6
    model = gcnkit.NodeRegressor(**OPTIONS).fit(build_graph(label=y))
    assert model.metrics_["test"]["rmse"] < 0.6
    assert any(f"1e+06 at node '{row}'" in note for note in model.notes_)


def test_predictable_extreme_values_are_not_clipped():
    is_extreme = np.arange(NODE_COUNT) % 33 == 0
    graph = build_graph(label=NOISE + 500 * is_extreme, is_hub=is_extreme)
    model = gcnkit.NodeRegressor(**OPTIONS, keep=("is_hub",)).fit(graph)
    assert "label_range" not in model.metrics_
    assert model.metrics_["test"]["r2"] > 0.8


@pytest.mark.parametrize("scale", [1e155, 1e-170])
def test_regression_fits_targets_of_extreme_magnitude(scale):
    graph = build_graph(label=(X + 0.5 * NOISE) * scale)
    model = gcnkit.NodeRegressor(effort="quick", epochs=20).fit(graph)
    assert model.metrics_["test"]["rmse"] / scale == pytest.approx(0.5, abs=0.1)
    assert model.explain(graph, "4")["effect"].is_finite().all()
    assert "nan" not in model.compare_baselines()["verdict"]
    assert model.report(baselines=False).to_html()
