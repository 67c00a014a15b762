"""The ``val`` and ``test`` rows of predictions.csv reproduce metrics.json."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as reference

EXAMPLE_COUNT = 200
COMMANDS = {
    "nodes": "nodes ring.csv --nodes examples.csv --ignore {ignored},text",
    "graphs": "graphs paths.csv --graphs examples.csv --graph-id id --ignore {ignored},text",
    "text": "text examples.csv",
}
LABELS = ("three", "rare", "amount", "a,b")


@pytest.fixture(autouse=True)
def examples(graph_files):
    """Write examples with noisy labels, so that a model which saw a label predicts differently."""
    rng, ids = np.random.default_rng(0), np.arange(EXAMPLE_COUNT)
    signal = rng.normal(size=EXAMPLE_COUNT)
    noisy = signal + rng.normal(size=(4, EXAMPLE_COUNT))
    table = pl.DataFrame(
        {
            "id": ids,
            "signal": signal,
            "text": [f"level{round(2 * x) + 9} w{i % 23} v{i % 19}" for i, x in enumerate(signal)],
            "three": np.array(["low", "mid", "high"])[np.digitize(noisy[0], [-0.6, 0.6])],
            "rare": np.where(noisy[1] > 1.3, "fraud", "ok"),
            "amount": 10 + noisy[2],
            "a": (noisy[3] > 0).astype(int),
            "b": pl.Series((noisy[0] > 0.5).astype(int)).scatter(ids[::9], None),
        }
    )
    table.write_csv("examples.csv")
    pl.DataFrame({"source": ids, "target": np.roll(ids, 1)}).write_csv("ring.csv")
    # Distinct weights keep the graphs from being duplicates, which would share a split.
    paths = [(i, f"x{k}", f"x{k + 1}", 1 + i) for i in ids.tolist() for k in range(1 + i % 5)]
    pl.DataFrame(paths, ["id", "source", "target", "weight"], orient="row").write_csv("paths.csv")
    return table


@pytest.fixture
def train(run_cli, examples):
    """Run a command, and return its output, metrics, and predictions joined to the labels."""

    def train(command, label, flags=""):
        line = COMMANDS[command].format(ignored=",".join(x for x in LABELS if x != label))
        quick = "--effort quick --epochs 4 --val-size 0.2 --test-size 0.3"
        if "--folds" in flags:
            quick = quick.removesuffix(" --test-size 0.3")
        out = run_cli(f"{line} --label {label} {quick} --no-baselines --out out {flags}").out
        table = pl.read_csv("out/predictions.csv").join(examples, "id")
        return out, json.loads(Path("out/metrics.json").read_text()), table

    return train


def iterate_splits(table, metrics):
    for split in ("val", "test"):
        rows = table.filter(split=split)
        assert len(rows) == metrics["labelled"][split] > 0
        yield rows, metrics[split]


@pytest.mark.parametrize("command", COMMANDS)
def test_classes_reproduce_accuracy(train, command):
    _, metrics, table = train(command, "three", "--no-report")
    for rows, scores in iterate_splits(table, metrics):
        assert scores["accuracy"] == pytest.approx((rows["prediction"] == rows["three"]).mean())


@pytest.mark.parametrize("command", COMMANDS)
def test_two_classes_reproduce_positive_class_metrics(train, command):
    out, metrics, table = train(command, "rare")
    for rows, scores in iterate_splits(table, metrics):
        arguments = rows["rare"] == "fraud", rows["p_fraud"]
        assert scores["roc_auc"] == pytest.approx(reference.roc_auc_score(*arguments))
        precision = reference.average_precision_score(*arguments)
        assert scores["average_precision"] == pytest.approx(precision)
        assert scores["accuracy"] == pytest.approx((rows["prediction"] == rows["rare"]).mean())
    assert f"'fraud'. It is predicted from a probability of {metrics['threshold']:.3g}." in out
    assert "The positive class is &#39;fraud&#39;" in Path("out/report.html").read_text("utf-8")


def test_positive_and_threshold_flags_decide_predictions(train):
    out, metrics, table = train("nodes", "rare", "--positive ok --threshold 0.8 --no-report")
    assert (metrics["positive"], metrics["threshold"]) == ("ok", 0.8)
    assert (table["prediction"] == "ok").to_list() == (table["p_ok"] >= 0.8).to_list()
    assert "The positive class is 'ok'" in out


@pytest.mark.parametrize("command", ["nodes", "graphs"])
def test_regression_reproduces_rmse_and_coverage(train, command):
    out, metrics, table = train(command, "amount", "--coverage 0.8")
    for rows, scores in iterate_splits(table, metrics):
        rmse = reference.root_mean_squared_error(rows["amount"], rows["prediction"])
        assert scores["rmse"] == pytest.approx(rmse)
    test = table.filter(split="test")
    coverage = test["amount"].is_between(test["lower"], test["upper"]).mean()
    assert metrics["test_coverage"] == pytest.approx(coverage)
    sentence = f"80% coverage. On the test set it covers {coverage:.1%}."
    assert sentence in out
    assert sentence in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize("command", COMMANDS)
def test_label_columns_reproduce_mean_roc_auc(train, command):
    out, metrics, table = train(command, "a,b")
    test = table.filter(split="test")
    expected = {
        name: reference.roc_auc_score(*test.select(name, f"p_{name}").drop_nulls()) for name in "ab"
    }
    assert metrics["test"]["roc_auc"] == pytest.approx(np.mean(list(expected.values())))
    for name, auc in expected.items():
        assert metrics["per_label"][name]["roc_auc"] == pytest.approx(auc)
        assert f"{auc:.1%}" in out
    assert 'id="labels"' in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize("command", ["graphs", "text"])
def test_folds_reproduce_mean_accuracy(train, command):
    _, metrics, table = train(command, "rare", "--folds 2 --no-report")
    by_fold = table.group_by("fold").agg(accuracy=pl.col("prediction").eq(pl.col("rare")).mean())
    assert metrics["test"]["accuracy"] == pytest.approx(by_fold["accuracy"].mean())
