import html
import re
from pathlib import Path

import polars as pl
import pytest

import gcnkit
from gcnkit.training.ensemble import Ensemble

NODES = "nodes edges.csv --nodes nodes.csv --label label --recipe paper --epochs 9"
RESULT_FILES = {"predictions.csv", "metrics.json", "model.safetensors"}


@pytest.mark.parametrize(
    "line",
    [
        f"{NODES} --seed 3 --lr 0.003 --missing -1 --missing '' --missing c --ignore split"
        " --where 'it'\\''s <kind>=a & b' --directed --format parquet --test-size 0.25",
        "links ./-edges.csv --epochs 2 --effort quick --no-two-sided --top-k 2 --no-baselines",
        "embed edges.csv --method node2vec --p 2 --dim 3 --epochs 1 --word2vec --sep ,",
        "demo --seed 2",
    ],
)
def test_report_command_repeats_run(run_cli, line, read_directory):
    edges = pl.read_csv("edges.csv")
    edges.write_csv("-edges.csv")
    kinds = pl.Series("it's <kind>", ["a & b", "a & b", "c"] * len(edges))[: len(edges)]
    edges.with_columns(kinds).write_csv("edges.csv")
    assert "first/report.html" in run_cli(f"{line} --out first --overwrite").out
    page = Path("first/report.html").read_text(encoding="utf-8")
    command = html.unescape(re.search("<pre><code>gcnkit (.*?)</code>", page)[1])
    run_cli(command)
    first = read_directory("first")
    # The suggested explain command has the path of the model.
    first["report.html"] = first["report.html"].replace(b" first/model", b" gcnkit-run-1/model")
    assert read_directory("gcnkit-run-1") == first


def test_overwrite_replaces_or_deletes_report(run_cli, read_directory):
    run_cli(f"{NODES} --out out --no-baselines")
    Path("out/report.html").chmod(0o600)
    run_cli(f"{NODES} --out out --no-baselines --overwrite")
    assert Path("out/report.html").stat().st_mode & 0o777 == 0o600
    run_cli(f"{NODES} --out out --no-baselines --overwrite --no-report")
    assert read_directory("out").keys() == RESULT_FILES


@pytest.mark.parametrize("target", ["cli.training_run.build_report", "report.page.Report.save"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, OSError, ZeroDivisionError])
def test_report_failure_keeps_results(run_cli, monkeypatch, target, error, read_directory):
    def fail(*_):
        raise error

    monkeypatch.setattr(f"gcnkit.{target}", fail)
    assert "There is no report" in run_cli(f"{NODES} --no-baselines --out out", status=1).err
    assert read_directory("out").keys() == RESULT_FILES
    assert gcnkit.load("out/model.safetensors").is_fitted


def test_report_reuses_predictions(run_cli, monkeypatch):
    calls, predict = [], Ensemble.predict_rows

    def count_calls(*arguments, **keywords):
        calls.append(arguments)
        return predict(*arguments, **keywords)

    monkeypatch.setattr(Ensemble, "predict_rows", count_calls)
    run_cli(f"{NODES} --no-baselines --no-report")
    count_without_report = len(calls)
    run_cli(f"{NODES} --no-baselines")
    assert len(calls) == 2 * count_without_report > 0


def test_demo_writes_report_by_default(run_cli):
    assert "gcnkit-run-1/report.html" in run_cli("demo").out
    assert 'id="plot-epochs"' in Path("gcnkit-run-1/report.html").read_text(encoding="utf-8")
