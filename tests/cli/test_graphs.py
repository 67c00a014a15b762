import json
from pathlib import Path

import polars as pl
import pytest

QUICK = "--effort quick --epochs 5 --hidden 8"


@pytest.fixture
def molecules():
    rows = [f"C1{'C' * n}{atom}1,{atom == 'O'},{n}.5" for n in range(1, 21) for atom in "NO"]
    Path("m.csv").write_text("\n".join(["mol,ether,size", *rows, "C1C,True,1.5", "CCO,,"]))


@pytest.mark.parametrize("flags", ["--label ether --folds 2", "--label size"])
def test_predict_reproduces_graph_tables(run_cli, molecules, flags):
    out = run_cli(f"graphs m.csv {flags} {QUICK} --out fit").out
    assert "m.csv, line 42: the SMILES 'C1C' cannot be read" in out
    run_cli("predict fit/model.safetensors m.csv --out again")
    for name in ("predictions.csv", "embeddings.csv"):
        first, second = (pl.read_csv(f"{directory}/{name}") for directory in ("fit", "again"))
        is_final = pl.read_csv("fit/predictions.csv")["split"].fill_null("train") == "train"
        is_final |= name == "embeddings.csv"
        assert first.select(second.columns).filter(is_final).equals(second.filter(is_final))
        assert second[:, 1].is_null().arg_true().to_list() == [40]
    metrics = json.loads(Path("fit/metrics.json").read_text())
    assert metrics["split"] == "scaffold"
    assert metrics["baselines"]["features_only"].keys() == metrics["test"].keys()


def test_predict_accepts_molecules_without_ids(run_cli):
    Path("m.csv").write_text("code,smiles,label\na,CC,x\nb,CO,y\n")
    run_cli(f"graphs m.csv --id code {QUICK} --no-report --out fit")
    Path("new.csv").write_text("smiles\nCCO\n")
    run_cli("predict fit/model.safetensors new.csv --out new")
    assert pl.read_csv("new/predictions.csv")["id"].to_list() == [0]


def test_held_out_columns_reproduce_fold_metrics(run_cli, molecules):
    run_cli(f"graphs m.csv --label ether --folds 3 {QUICK} --no-baselines --out fit")
    table = pl.read_csv("fit/predictions.csv").hstack(pl.read_csv("m.csv")).drop_nulls("fold")
    correct = table.group_by("fold").agg(
        correct=pl.col("held_out_prediction").eq(pl.col("ether")).mean()
    )
    metrics = json.loads(Path("fit/metrics.json").read_text())
    assert metrics["test"]["accuracy"] == pytest.approx(correct["correct"].mean())


def test_predict_applies_saved_collection_options(run_cli):
    edges = [f"{g},{i},{i + 1}" for g in range(30) for i in range(1 + g % 2 * 3)]
    Path("e.csv").write_text("\n".join(["case,a,b", *edges]))
    Path("g.csv").write_text("\n".join(["case,label", *(f"{g},{g % 2}" for g in range(30))]))
    run_cli(f"graphs e.csv --graphs g.csv --graph-id case --src a --dst b {QUICK} --out fit")
    Path("new.csv").write_text("case,a,b\n007,x,y\n")
    run_cli("predict fit/model.safetensors new.csv --out new")
    old, new = (pl.read_csv(f"{f}/predictions.csv", infer_schema=False) for f in ("fit", "new"))
    assert new["id"].to_list() == ["007"]
    assert float(new["p_1"][0]) == pytest.approx(float(old["p_1"][0]), abs=1e-5)
    assert "--features is for" in run_cli("predict fit/model.safetensors e.csv --features x", 2).err


def test_predict_rejects_collection_flags_for_node_model(run_cli, run_nodes):
    run_nodes("--out fit")
    assert "--smiles is for" in run_cli("predict fit/model.safetensors edges.csv --smiles x", 2).err
