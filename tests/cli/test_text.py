import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

FIT = "text tickets.csv --text body --label team --split part --epochs 20 --out out"


@pytest.fixture(autouse=True)
def tickets(graph_files):
    rng = np.random.default_rng(0)
    expected = {"billing": "refund invoice card café", "login": "password reset locked account"}
    teams = ["billing", "login"] * 30
    table = {
        "ticket": [f"t{i}" for i in range(60)],
        "body": [" ".join(rng.choice(expected[team].split(), 4)) for team in teams],
        "team": teams,
        "part": ["train", "train", "train", "test", None] * 12,
    }
    text = pl.DataFrame(table).write_csv(separator=";")
    Path("tickets.csv").write_text(text, encoding="utf-8")


def test_predict_reproduces_text_predictions(run_cli):
    out = run_cli(f"{FIT} --id ticket").out
    assert "Read 60 documents" in out
    assert "TF-IDF with a linear model" in out
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert metrics["test"]["accuracy"] == metrics["baselines"]["tfidf_linear"]["accuracy"] == 1
    fitted = pl.read_csv("out/predictions.csv")
    assert fitted.columns == ["id", "prediction", "confidence", "p_billing", "p_login", "split"]
    assert fitted["id"][59] == "t59"

    run_cli("predict out/model.safetensors tickets.csv --out again")
    assert pl.read_csv("again/predictions.csv").equals(fitted.drop("split"))


def test_predict_needs_only_text_column(run_cli):
    run_cli(f"{FIT} --id ticket --sep ; --no-baselines")
    Path("new.csv").write_text("Body\nlocked out, please reset\nle café\n", encoding="cp1252")
    run_cli("predict out/model.safetensors new.csv --encoding cp1252 --out new")
    assert pl.read_csv("new/predictions.csv")["prediction"].to_list() == ["login", "billing"]

    Path("other.csv").write_text("id,message\n1,hello\n")
    message = run_cli("predict out/model.safetensors other.csv", status=2).err
    assert "The model's text column: there is no column 'body' in other.csv" in message
    assert (
        "--directed does" in run_cli("predict out/model.safetensors tickets.csv --directed", 2).err
    )


def test_unknown_column_writes_nothing(run_cli):
    assert "Did you mean 'body'?" in run_cli(FIT.replace("body", "bodies"), status=2).err
    assert not Path("out").exists()
