import re
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest

import gcnkit

EXPLAIN = "explain run/model.safetensors edges.csv --nodes nodes.csv"


def test_explain_matches_python_api(run_cli, run_nodes):
    run_nodes("--out run")
    out = run_cli(f"{EXPLAIN} --node n7 --top 3 --out why").out
    _, label, confidence, *_ = pl.read_csv("run/predictions.csv").row(7)
    assert f"Node n7: predicted {label}, confidence {confidence:.1%}" in out
    graph = gcnkit.read_graph("edges.csv", "nodes.csv")
    expected = gcnkit.load("run/model.safetensors").explain(graph, "n7", 3)
    assert pl.read_csv("why/explanation.csv", schema=expected.schema).equals(expected)
    assert Path("why/explanation.svg").read_text(encoding="utf-8") == expected.picture.svg
    printed = re.findall(r"^  neighbour +(\S+) +(\d) +(\S+)$", out, re.MULTILINE)
    assert [(float(effect), int(hops), name) for effect, hops, name in printed] == [
        (pytest.approx(row["effect"], rel=0.01), row["distance"], row["name"])
        for row in expected.head(3).rows(named=True)
    ]


def test_explain_escapes_ids(run_cli, run_nodes):
    for path in Path("edges.csv"), Path("nodes.csv"):
        path.write_text(re.sub(r"\bn(\d)", "-x(\x1b[1m<b>\\1", path.read_text()))
    run_nodes("--out run")
    out = run_cli(f"{EXPLAIN} --node '-x(\x1b[1m<b>7' --out why").out
    assert "\x1b" not in out
    assert r"Node -x(\x1b[1m<b>7:" in out
    assert pl.read_csv("why/explanation.csv")["name"][0].startswith("'-x(")
    assert r"-x(\x1b[1m<b>7" in "".join(
        ElementTree.parse("why/explanation.svg").getroot().itertext()
    )


def test_explain_rejects_invalid_input(run_cli, run_nodes):
    run_nodes("--out run")
    assert "no node 'N7'. Did you mean 'n7'?" in run_cli(f"{EXPLAIN} --node N7 --out why", 2).err
    assert "--node" in run_cli(f"{EXPLAIN} --out why", 2).err
    assert "--top" in run_cli(f"{EXPLAIN} --node n7 --top 2.5 --out why", 2).err
    links = Path(__file__).parents[1] / "estimators" / "saved" / "links.safetensors"
    assert (
        "holds a LinkPredictor" in run_cli(f"explain {links} edges.csv --node n7 --out why", 2).err
    )
    assert not Path("why").exists()
