import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

LINKS = "links edges.csv --nodes nodes.csv --epochs 3 --effort quick --out run --no-report"
EMBED = "embed edges.csv --nodes nodes.csv --epochs 3 --dim 4 --out run --no-report"
PREDICT = "predict run/model.safetensors edges.csv --nodes nodes.csv --out again"


def append_new_node():
    with Path("edges.csv").open("a") as file:
        file.write("new,n0\nnew,n3\n")


def test_predict_reproduces_links(run_cli):
    out = run_cli(f"{LINKS} --top-k 3 --test-size 0.3").out
    assert "named like a label or a split: 'label', 'split'" in out
    assert re.search(r"adamic adar +\d", out)
    metrics = json.loads(Path("run/metrics.json").read_text())
    for scores in (metrics["test"], *metrics["baselines"].values()):
        assert list(scores) == ["roc_auc", "average_precision", "hits_at_100", "recall_at_3"]
    assert list(metrics["baselines"]) == ["adamic_adar", "common_neighbours"]
    assert pl.read_csv("run/links.csv").shape == (270, 4)
    run_cli(PREDICT)
    assert Path("again/links.csv").read_bytes() == Path("run/links.csv").read_bytes()
    append_new_node()
    run_cli(f"{PREDICT} --overwrite --top-k 2 --format parquet")
    assert len(pl.read_parquet("again/links.parquet").filter(source="new")) == 2


@pytest.mark.parametrize(
    "text", ["source,target\nn5,n1\nn2,n9\n", "n5 n1\nn2 n9\n", "To;From;y\n\nn1;n5;0\nn9;n2;1\n"]
)
def test_pairs_are_scored_in_input_order(run_cli, text):
    Path("pairs.txt").write_text(text)
    run_cli(f"{LINKS} --pairs pairs.txt --no-baselines")
    assert pl.read_csv("run/links.csv")[:, :2].rows() == [("n5", "n1"), ("n2", "n9")]
    assert "baselines" not in json.loads(Path("run/metrics.json").read_text())
    run_cli(f"{PREDICT} --pairs pairs.txt")
    assert Path("again/links.csv").read_bytes() == Path("run/links.csv").read_bytes()


def test_unknown_pair_id_is_rejected_before_training(run_cli):
    Path("pairs.csv").write_text("source,target\nn5,n1\nn2,ghost\n")
    result = run_cli(f"{LINKS} --pairs pairs.csv", 2)
    assert "pairs.csv, line 3: the graph has no node 'ghost'" in result.err
    assert "Test" not in result.out
    assert not Path("run").exists()


def test_headerless_time_column_is_not_read_as_weights(run_cli):
    edges = pl.read_csv("edges.csv")
    edges.with_columns(year=1990 + pl.int_range(len(edges)) // 10).write_csv(
        "edges.csv", include_header=False
    )
    assert "split by time" in run_cli(f"{LINKS} --time column_3").out
    run_cli(PREDICT)
    assert Path("again/links.csv").read_bytes() == Path("run/links.csv").read_bytes()


def test_predict_reproduces_and_extends_embeddings(run_cli):
    run_cli(f"{EMBED} --word2vec")
    table = pl.read_csv("run/embeddings.csv")
    assert table.columns == ["id", "e0", "e1", "e2", "e3"]
    header, *lines = (
        line.split(" ") for line in Path("run/embeddings.txt").read_text().splitlines()
    )
    assert header == ["90", "4"]
    assert [line[0] for line in lines] == table["id"].to_list()
    np.testing.assert_array_equal(np.array(lines)[:, 1:].astype(float), table.drop("id"))
    run_cli(PREDICT)
    assert Path("again/embeddings.csv").read_bytes() == Path("run/embeddings.csv").read_bytes()
    append_new_node()
    run_cli(f"{PREDICT} --overwrite")
    assert pl.read_csv("again/embeddings.csv")["id"][-1] == "new"
    assert "--pairs is for a model from gcnkit links" in run_cli(f"{PREDICT} --pairs x.csv", 2).err


def test_word2vec_replaces_whitespace_and_rejects_collisions(run_cli):
    Path("names.csv").write_text("source,target\nAnn Lee,Bo\nBo,Cy\n")
    line = "embed names.csv --method node2vec --p 2 --q 0.5 --epochs 1 --word2vec --out run"
    line += " --no-report"
    assert "written as _" in run_cli(line).out
    assert Path("run/embeddings.txt").read_text().splitlines()[1].startswith("Ann_Lee ")
    Path("names.csv").write_text("source,target\nAnn Lee,Ann_Lee\n")
    assert "would both be written 'Ann_Lee'" in run_cli(f"{line} --overwrite", 2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("embed edges.csv --hidden 8", "--hidden does not apply"),
        ("embed edges.csv --patience 5", "--patience does not apply"),
        ("embed edges.csv --window 3", "--window does not apply to --method gcn"),
        ("embed edges.csv --method deepwalk --q 2", "--q does not apply to --method deepwalk"),
        ("embed edges.csv --method node2vec --layers 2", "--layers does not apply"),
        ("embed edges.csv --method node2vec --p 0", "--p must be"),
        ("embed edges.csv --dim 0", "--dim must be"),
        ("links edges.csv --top-k 0", "--top-k must be"),
        ("links edges.csv --recipe paper --effort thorough", "--effort does not apply"),
        ("links edges.csv --val-size 0 --patience 3", "--patience does not apply"),
        ("links edges.csv --two-sided", "join nodes of one side"),
        ("links edges.csv --time source", "is an endpoint of the edges"),
        ("predict m.safetensors edges.csv --top-k 2.5", "--top-k"),
    ],
)
def test_inapplicable_option_is_rejected(run_cli, line, message):
    assert message in run_cli(line, 2).err
