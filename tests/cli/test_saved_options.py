from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal


@pytest.fixture
def check_predict(run_cli):
    """Predict, and compare with the predictions of the fit."""

    def check_predict(flags="", same=True):
        model = "gcnkit-run-1/model.safetensors"
        out = run_cli(
            f"predict {model} edges.csv --nodes nodes.csv --out new --overwrite {flags}"
        ).out
        fitted = pl.read_csv("gcnkit-run-1/predictions.csv").drop("split")
        if same:
            assert_frame_equal(pl.read_csv("new/predictions.csv"), fitted)
        else:
            assert not pl.read_csv("new/predictions.csv").equals(fitted)
        return out

    return check_predict


@pytest.fixture
def custom_edges(run_nodes):
    """Edges that need options to be read, and a model fitted with them."""
    row = pl.int_range(pl.len())
    edges = pl.read_csv("edges.csv").rename({"source": "payer", "target": "payee"})
    edges = edges.with_columns(amount=row % 7 + 1, kind=row % 4 > 0, memo=pl.lit("x"), note=row)
    edges.write_csv("edges.csv")
    pl.read_csv("nodes.csv").rename({"id": "account"}).write_csv("nodes.csv")
    columns = "--src payee --dst payer --id account --weight amount --ignore memo,note"
    run_nodes(f"{columns} --directed --where kind=true")
    return edges


def test_saved_options_apply(custom_edges, check_predict):
    assert "--weight amount" in check_predict()


def test_saved_options_for_absent_columns_are_skipped(custom_edges, check_predict):
    tidy = custom_edges.filter("kind").select(
        source="payee", target="payer", weight="amount", note=1
    )
    tidy.write_csv("edges.csv", separator="\t")
    pl.read_csv("nodes.csv").rename({"account": "id"}).write_csv("nodes.csv")
    out = check_predict()
    assert "do not apply here: --src payee" in out
    assert "Ignored 'note'" in out


@pytest.mark.parametrize(
    "flag", ["--where kind=false", "--where ''", "--weight note", "--src payer"]
)
def test_flag_overrides_saved_option(custom_edges, check_predict, flag):
    check_predict(flag + " --dst payee" * flag.startswith("--src"), same=False)


def test_ignoring_saved_weight_is_rejected(custom_edges, run_cli):
    line = "predict gcnkit-run-1/model.safetensors edges.csv --nodes nodes.csv --ignore amount"
    assert "fitted with edge weights" in run_cli(line, status=2).err


def test_saved_filter_without_match_is_an_error(custom_edges, run_cli):
    custom_edges.filter(~pl.col("kind")).write_csv("edges.csv")
    line = "predict gcnkit-run-1/model.safetensors edges.csv --nodes nodes.csv"
    assert "'kind=true' matches no row" in run_cli(line, status=2).err


def test_ignore_adds_to_saved_ignore(run_nodes, check_predict):
    pl.read_csv("edges.csv").with_row_index("weight", 1).write_csv("edges.csv")
    run_nodes("--ignore weight")
    check_predict("--ignore split")


def test_saved_dialect_applies_only_to_same_layout(run_nodes, check_predict):
    edges = pl.read_csv("edges.csv")
    edges.write_csv("edges.csv", separator=";", include_header=False)
    run_nodes("--header nodes --sep 'edges:;'")
    assert "Read as at the fit, with --sep 'edges:;' --header nodes" in check_predict()
    edges.write_csv("edges.csv", separator=";")
    check_predict()
    edges.write_csv("edges.csv")
    check_predict()


def test_encoding_is_not_saved(run_nodes, check_predict):
    texts = {path: path.read_text().replace("n1", "é1") for path in Path().glob("*.csv")}
    for path, text in texts.items():
        path.write_text(text, encoding="cp1252")
    assert run_nodes("--encoding cp1252").out.endswith("--encoding cp1252\n")
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    check_predict()
