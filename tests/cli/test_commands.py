import json
import re
import shlex
import statistics
import warnings
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gcnkit
from gcnkit import NodeClassifier

PAPER = "nodes edges.csv --nodes nodes.csv --label label --split split --recipe paper --no-report"


def read_metrics(directory="gcnkit-run-1"):
    return json.loads(Path(directory, "metrics.json").read_text())


def test_nodes_matches_python_api(run_cli):
    out = run_cli(f"{PAPER} --seed 3 --hidden 8 --format parquet").out
    graph = gcnkit.read_graph("edges.csv", "nodes.csv")
    model = gcnkit.NodeClassifier(recipe="paper", seed=3, hidden=8).fit(graph, "label", "split")
    written, nodes = pl.read_parquet("gcnkit-run-1/predictions.parquet"), pl.read_csv("nodes.csv")
    assert_frame_equal(written, model.predict_fit_tables()["predictions"], check_exact=True)
    assert_frame_equal(written, model.predict(graph).with_columns(nodes["split"]))

    accuracy = (written["prediction"] == nodes["label"]).filter(nodes["split"] == "test").mean()
    assert read_metrics()["test"]["accuracy"] == pytest.approx(accuracy)
    assert list(read_metrics()["baselines"]) == ["majority", "features_only", "label_propagation"]
    assert f"Test accuracy: {accuracy:.1%} (95% interval" in out
    assert read_metrics()["verdict"] in out
    assert "Recipe: paper" in out


def test_nodes_regresses_numeric_label(run_cli):
    quick = "--epochs 5 --effort quick --no-report"
    out = run_cli(f"nodes edges.csv --nodes nodes.csv --label size {quick}").out
    columns = pl.read_csv("gcnkit-run-1/predictions.csv").columns
    assert columns == ["id", "prediction", "lower", "upper", "split"]
    assert f"Test RMSE: {read_metrics()['test']['rmse']:.4g}" in out
    assert all(each["recipe"] in out for each in read_metrics()["networks"] if each["share"])


def test_nodes_reports_no_score_without_test_set(run_nodes):
    assert "There is no score" in run_nodes("--val-size 0 --test-size 0 --ignore split").out
    assert read_metrics()["test"] == {}
    assert "baselines" not in read_metrics()


def test_notes_are_printed_before_training_fails(run_nodes):
    _, out, err = run_nodes("--lr 1e30", status=1)
    assert "from column 'source' to 'target'" in out
    assert "Read as numbers: 'size'" in out
    assert "Lower --lr" in err
    assert not list(Path().glob("gcnkit-run-*"))


def test_flag_values_accept_leading_hyphen_and_tilde(run_nodes):
    nodes = pl.read_csv("nodes.csv").with_columns(pl.col("label").replace("c", "-1"))
    nodes.write_csv("nodes.csv")
    edges = pl.read_csv("edges.csv").with_columns(pl.lit("route").alias("~label"))
    edges.write_csv("edges.csv")
    assert "--where kept" in run_nodes("--missing -1 --where '~label=route'").out
    assert gcnkit.load("gcnkit-run-1/model.safetensors").classes_ == ("a", "b")


def test_suggested_predict_command_runs(run_nodes, run_cli):
    directory = "a [bold]long[/bold] name " * 6 + "x"
    _, out, err = run_nodes(f"--out '{directory}'")
    assert f"  {directory}/predictions.csv\n" in out
    assert err == ""
    run_cli(shlex.join(shlex.split(out.splitlines()[-1])[1:]))
    fitted = pl.read_csv(Path(directory, "predictions.csv").read_bytes()).drop("split")
    assert_frame_equal(pl.read_csv("gcnkit-run-1/predictions.csv"), fitted)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("nodez", "nodes"),
        ("nodes edges.csv", "--label"),
        (f"{PAPER} --bogus", "--bogus"),
        (f"{PAPER} --epochs 0", "--epochs must be"),
        (f"{PAPER} --hidden 1.5", "--hidden"),
        (f"{PAPER} --format xml", "parquet"),
        (f"{PAPER} --device tpu", "--device"),
        ("nodes absent.csv --label label", "no file absent.csv"),
        ("nodes edges.csv --nodes nodes.csv --label lable", "Did you mean 'label'"),
        ("predict nodes.csv edges.csv", "not a gcnkit model"),
        ("inspect edges.csv --nodes nodes.csv --split split", "--label"),
        ("reproduce cora --runs 0", "--runs"),
        ("reproduce cora --data .", "ind.cora.x"),
        ("reproduce karate --data .", "citeseer"),
        ("demo --seed -1", "--seed"),
    ],
)
def test_invalid_input_exits_with_2_and_writes_nothing(run_cli, line, expected):
    assert expected in run_cli(line, status=2).err
    assert sorted(path.name for path in Path().iterdir()) == ["edges.csv", "nodes.csv"]


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), "Out of memory"),
        (OSError(5, "Input/output error"), "Input/output error"),
        (KeyboardInterrupt(), "Nothing was written"),
    ],
)
def test_other_failures_exit_with_1(run_nodes, monkeypatch, error, expected):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(NodeClassifier, "fit", fail)
    assert expected in run_nodes(status=1).err
    assert not list(Path().glob("gcnkit-run-*"))


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, gcnkit.TrainingError])
def test_baseline_failure_keeps_results(run_cli, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(NodeClassifier, "compare_baselines", fail)
    assert "but for the baselines" in run_cli(PAPER, status=1).err
    assert read_metrics()["test"]
    assert gcnkit.load("gcnkit-run-1/model.safetensors").is_fitted


def test_interrupt_before_first_epoch_writes_nothing(run_nodes, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("gcnkit.training.optimizer.Adam.update_weights", interrupt)
    assert "Nothing was written" in run_nodes(status=1).err
    assert not list(Path().glob("gcnkit-run-*"))


def test_warning_is_printed_once_with_flags(run_nodes, monkeypatch):
    predict = NodeClassifier.predict_fit_tables

    def warn_twice(self):
        for _ in range(2):
            warnings.warn("Lower `lr`.", gcnkit.GcnkitWarning, stacklevel=1)
        return predict(self)

    monkeypatch.setattr(NodeClassifier, "predict_fit_tables", warn_twice)
    assert run_nodes().out.splitlines().count("- Lower --lr.") == 1


def test_control_codes_and_markup_are_printed_literally(run_cli):
    Path("nodes.csv").write_text("id,[red]x[/b]\x1b[2J\x9b\nn0,1\nn1,2\nn2,4\n", encoding="utf-8")
    assert r"  [red]x[/b]\x1b[2J\x9b  " in run_cli("inspect edges.csv --nodes nodes.csv").out
    assert r"[/b]\x1b[2J" in run_cli("inspect '[/b]\x1b[2J.csv'", status=2).err
    assert "\x1b" not in run_cli("inspect edges.csv '--[/b]\x1b[2J'", status=2).err


def test_inspect_describes_columns_and_label(run_cli):
    summary = json.loads(run_cli("inspect edges.csv --nodes nodes.csv --label label --json").out)
    assert (summary["nodes"], summary["edges"]) == (90, len(pl.read_csv("edges.csv")))
    assert summary["columns"]["size"] == "number"
    assert summary["label"] == {"column": "label", "task": "classes", "classes": ["a", "b", "c"]}
    assert re.search(
        r"size +number\n +label +category", run_cli("inspect edges.csv --nodes nodes.csv").out
    )


def test_demo_prints_correct_count(run_cli):
    out = run_cli("demo --no-report").out
    assert len(list(Path().iterdir())) == 2
    run_cli("demo --out club --no-report")
    written = pl.read_csv("club/predictions.csv").with_columns(gcnkit.datasets.karate().nodes)
    correct = len(written.filter(split="test", prediction=pl.col("label")))
    assert f"{correct} of 30 right" in out
    assert correct > 20


def test_reproduce_averages_first_seeds(run_cli, real_data):
    out = run_cli(f"reproduce Cora --runs 2 --data {shlex.quote(str(real_data / 'planetoid'))}").out
    cora = gcnkit.datasets.planetoid("cora", real_data / "planetoid")
    models = [gcnkit.NodeClassifier(recipe="paper", seed=seed) for seed in range(2)]
    scores = [100 * m.fit(cora, "label", "split").metrics_["test"]["accuracy"] for m in models]
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    assert f"{mean:.2f}% (mean of 2 runs, standard deviation {deviation:.2f})" in out
    assert "81.5%" in out
