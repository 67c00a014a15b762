import csv
import errno
import inspect
import json
import os
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import polars as pl
import pytest

import gcnkit
from gcnkit.cli.options import OutputOptions
from gcnkit.cli.output_directory import claim_output_directory
from gcnkit.cli.tables import write_table

JSON_FILES = ("a.json", "b.json", "c.json")
KILL_SCRIPT = """
import itertools, os, sys
from pathlib import Path
from gcnkit.cli.options import OutputOptions
from gcnkit.cli.output_directory import claim_output_directory
JSON_FILES, renames, replace = {names}, itertools.count(), os.replace
{source}
os.replace = lambda *paths: (
    os.kill(os.getpid(), 9) if next(renames) == int(sys.argv[1]) else replace(*paths)
)
write_version("new")
"""


def write_version(version):
    options = OutputOptions(out=Path("out"), overwrite=True)
    with claim_output_directory(options, JSON_FILES, []) as directory:
        directory.write_results({name: {"version": version} for name in JSON_FILES})


def test_default_directory_takes_next_number(run_nodes, read_directory):
    Path("gcnkit-run-7").mkdir()
    with claim_output_directory(OutputOptions(), ["predictions"], []) as other:
        run_nodes()
    assert other.path == Path("gcnkit-run-8")
    assert sorted(map(str, Path().glob("gcnkit-run-*"))) == ["gcnkit-run-7", "gcnkit-run-9"]
    assert set(read_directory("gcnkit-run-9")) == {
        "predictions.csv",
        "metrics.json",
        "model.safetensors",
    }


@pytest.mark.skipif(os.name == "nt", reason="directories cannot be locked")
def test_locked_directory_is_rejected(run_nodes):
    with claim_output_directory(OutputOptions(out=Path("out")), ["predictions"], []):
        assert "Another run" in run_nodes("--out out --overwrite", status=2).err
        assert Path("out").is_dir()
    run_nodes("--out out")


def test_existing_results_require_overwrite(run_nodes, read_directory):
    run_nodes("--out out")
    Path("out/notes.txt").write_text("mine")
    Path("out/model.safetensors").chmod(0o600)
    before = read_directory("out")
    _, out, err = run_nodes("--out out --format parquet", status=2)
    assert (out, read_directory("out")) == ("", before)
    assert "--overwrite" in err

    run_nodes("--out out --format parquet --overwrite --seed 1")
    after = read_directory("out")
    assert after.keys() == before.keys() - {"predictions.csv"} | {"predictions.parquet"}
    assert after["notes.txt"] == b"mine"
    assert after["model.safetensors"] != before["model.safetensors"]
    assert Path("out/model.safetensors").stat().st_mode & 0o777 == 0o600


def test_failed_write_keeps_earlier_results(run_nodes, monkeypatch, read_directory):
    run_nodes("--out out")
    before = read_directory("out")

    def fail(self, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(gcnkit.NodeClassifier, "save", fail)
    assert "No space left" in run_nodes("--out out --overwrite --seed 1", status=1).err
    assert read_directory("out") == before


@pytest.mark.parametrize("failing_rename", range(10))
def test_failed_rename_keeps_one_complete_set(monkeypatch, read_directory, failing_rename):
    write_version("old")
    renames, replace = count(), Path.replace

    def replace_or_fail(self, target):
        if next(renames) == failing_rename:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(gcnkit.GcnkitError, match="No space left on device"):
        write_version("new")
    contents = read_directory("out")
    assert contents.keys() == set(JSON_FILES)
    assert len(set(contents.values())) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_sigkill_between_renames_keeps_one_complete_set(read_directory):
    script = KILL_SCRIPT.format(source=inspect.getsource(write_version), names=JSON_FILES)
    seen_versions = set()
    for rename_count in count():
        write_version("old")
        process = subprocess.run([sys.executable, "-c", script, str(rename_count)], timeout=60)
        versions = {json.loads(Path("out", name).read_text())["version"] for name in JSON_FILES}
        assert len(versions) == 1
        with claim_output_directory(OutputOptions(out=Path("out")), [], []):
            assert read_directory("out").keys() == set(JSON_FILES)
            assert not any(path.is_symlink() for path in Path("out").iterdir())
        if process.returncode == 0:
            break
        assert process.returncode == -signal.SIGKILL
        seen_versions |= versions
    assert seen_versions == {"old", "new"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("table_format", ["csv", "parquet"])
def test_full_disk_gives_one_line_error(run_nodes, monkeypatch, table_format):
    def write_to_full_device(table, path):
        path.symlink_to("/dev/full")
        return write_table(table, path)

    monkeypatch.setattr("gcnkit.cli.output_directory.write_table", write_to_full_device)
    assert run_nodes(f"--out out --format {table_format}", status=1).err == (
        "gcnkit: Cannot write the results to out: No space left on device. "
        "The directory is unchanged.\n"
    )


def test_results_never_replace_inputs(run_nodes, run_cli, read_directory):
    run_nodes("--out out")
    before = read_directory("out")
    run_cli("predict out/model.safetensors edges.csv --nodes nodes.csv --out out --overwrite")
    assert read_directory("out") | {"predictions.csv": before["predictions.csv"]} == before

    Path("link.csv").symlink_to("out/predictions.csv")
    line = "nodes edges.csv --nodes link.csv --label prediction --out out --overwrite"
    assert "would replace the input link.csv" in run_cli(line, status=2).err


@pytest.mark.parametrize("out", ["edges.csv", "edges.csv/below", "taken", "locked/below"])
def test_unusable_directory_is_rejected_before_reading(run_nodes, out):
    Path("taken/metrics.json").mkdir(parents=True)
    Path("locked").mkdir(0o555)
    if out.startswith("locked") and os.access("locked", os.W_OK):
        pytest.skip("this user may write anywhere")
    result = run_nodes(f"--out {out} --overwrite", status=2)
    assert result.out == ""
    assert "--out" in result.err


def test_failed_run_removes_only_created_directories(run_nodes, read_directory):
    Path("mine").mkdir()
    run_nodes("--out mine/a/b --split absent", status=2)
    assert read_directory("mine") == {}


def test_write_table_escapes_formulas():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=x", " =x", "-1|cmd", "@a+b", "-1\n=x"]
    harmless = ["-3", "+4.5", "-1e-3", "-1,5", "@ann", "@ann_b.c", "-", "a=b", "007", "'x"]
    table = pl.DataFrame({"=id": formulas + harmless, "value": -1.5})
    assert write_table(table, Path("t.csv")) == len(formulas) + 1
    with Path("t.csv").open(newline="") as file:
        cells, values = zip(*csv.reader(file), strict=True)
    assert list(cells) == ["'=id", *("'" + cell for cell in formulas), *harmless]
    assert set(values[1:]) == {"-1.5"}
    assert write_table(table, Path("t.parquet")) == 0
    assert pl.read_parquet("t.parquet").equals(table)


def test_summary_mentions_escaped_cells(run_nodes):
    assert "formula" not in run_nodes().out
    for path in map(Path, ["edges.csv", "nodes.csv"]):
        path.write_text(path.read_text().replace("n0,", "=n0,").replace(",a,", ",=a,"))
    assert "formula" in run_nodes("--out out").out
    written = pl.read_csv("out/predictions.csv")
    assert written["id"][0] == "'=n0"
    assert "'=a" in written["prediction"]
    assert "p_=a" in written.columns
