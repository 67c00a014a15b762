import json
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from gcnkit.cli import tables

QUICK = "--label label --split split --recipe paper --epochs 20 --no-baselines --no-report"
READ_FLAGS = "--src payee --dst payer --weight amount --where kind=true --ignore memo --directed"


@pytest.fixture
def custom_edges():
    row = pl.int_range(pl.len())
    edges = pl.read_csv("edges.csv").rename({"source": "payer", "target": "payee"})
    edges.with_columns(amount=row % 7 + 1, kind=row % 4 > 0, memo=row).write_csv("edges.csv")


def read_predictions(directory):
    return pl.read_csv(f"{directory}/predictions.csv").drop("split", strict=False)


def test_inspect_matches_tables(run_cli):
    assert "90 nodes" in run_cli("prepare edges.csv --nodes nodes.csv --out graph --memory 1GB").out
    out = run_cli("inspect graph --label label --json").out
    assert out == run_cli("inspect edges.csv --nodes nodes.csv --label label --json").out
    assert json.loads(out)["columns"]["size"] == "number"


def test_model_predicts_on_tables_and_prepared_graph(run_cli, custom_edges):
    run_cli(f"prepare edges.csv --nodes nodes.csv {READ_FLAGS} --out graph")
    run_cli(f"nodes edges.csv --nodes nodes.csv {READ_FLAGS} {QUICK} --out from-tables")
    run_cli(f"nodes graph {QUICK} --out from-graph")
    run_cli("predict from-tables/model.safetensors graph --out on-graph")
    run_cli("predict from-graph/model.safetensors edges.csv --nodes nodes.csv --out on-tables")
    for directory in ("from-graph", "on-graph", "on-tables"):
        assert_frame_equal(read_predictions(directory), read_predictions("from-tables"))

    unfiltered = READ_FLAGS.replace("--where kind=true", "")
    run_cli(f"prepare edges.csv --nodes nodes.csv {unfiltered} --out all")
    line = "predict from-tables/model.safetensors all"
    assert "--where kind=true does not apply" in run_cli(line, status=2).err
    run_cli(f"{line} --where ''")

    edges = pl.read_csv("edges.csv").filter("kind")
    edges.select(source="payee", target="payer", weight="amount").write_csv("tidy.csv")
    run_cli("prepare tidy.csv --nodes nodes.csv --directed --out tidy")
    out = run_cli("predict from-tables/model.safetensors tidy --out on-tidy").out
    assert "do not apply here: --src payee" in out
    assert_frame_equal(read_predictions("on-tidy"), read_predictions("from-tables"))


@pytest.mark.parametrize(
    ("line", "table"),
    [
        ("links {} --epochs 3 --effort quick --no-baselines", "links"),
        ("embed {} --method deepwalk --dim 4 --epochs 1", "embeddings"),
    ],
)
def test_links_and_embed_match_tables(run_cli, line, table):
    run_cli("prepare edges.csv --nodes nodes.csv --out graph")
    for source, out in (("graph", "a"), ("edges.csv --nodes nodes.csv", "b")):
        run_cli(f"{line.format(source)} --no-report --out {out}")
    assert Path(f"a/{table}.csv").read_text() == Path(f"b/{table}.csv").read_text()


def test_invalid_input_creates_no_directory(run_cli):
    assert (
        "--memory must be a size"
        in run_cli("prepare edges.csv --out graph --memory 8", status=2).err
    )
    assert "no column 'w'" in run_cli("prepare edges.csv --out graph --weight w", status=2).err
    assert not Path("graph").exists()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_write_table_chunked_equals_whole(monkeypatch, suffix):
    table = pl.DataFrame({"=id": ["=a", "b", None, "=d", "e"], "p": [0.5, 1, 2, 3, None]})
    whole, chunked = Path(f"whole.{suffix}"), Path(f"parts.{suffix}")
    count = tables.write_table(table, whole)
    monkeypatch.setattr(tables, "_CHUNK_CELLS", 32)
    assert tables.write_table(table.iter_slices(3), chunked) == count == 3 * (suffix == "csv")
    read = getattr(pl, f"read_{suffix}")
    assert_frame_equal(read(chunked), read(whole))
