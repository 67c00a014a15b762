import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from gcnkit.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def graph_files(tmp_path, monkeypatch):
    """Work in a directory with three communities of 30 nodes, in edges.csv and nodes.csv."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    groups = np.arange(90) % 3
    is_edge = np.triu(rng.random((90, 90)) < np.where(groups[:, None] == groups, 0.25, 0.02), 1)
    edges = [f"n{source},n{target}\n" for source, target in np.argwhere(is_edge)]
    splits = ["train", "train", "val", "test", ""]
    nodes = [
        f"n{i},{g + rng.normal():.3f},{'abc'[g]},{splits[i % 5]}\n" for i, g in enumerate(groups)
    ]
    Path("edges.csv").write_text("source,target\n" + "".join(edges))
    Path("nodes.csv").write_text("id,size,label,split\n" + "".join(nodes))


@pytest.fixture
def run_cli(capsys):
    """Run a command line in this process, and assert its exit status."""

    def run_cli(line, status=0):
        result = CommandResult(main(shlex.split(line)), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run_cli


@pytest.fixture
def run_nodes(run_cli):
    """Run a short ``gcnkit nodes`` with extra flags."""

    def run_nodes(flags="", status=0):
        quick = "--recipe paper --epochs 20 --no-baselines --no-report"
        return run_cli(f"nodes edges.csv --nodes nodes.csv --label label {quick} {flags}", status)

    return run_nodes


@pytest.fixture
def read_directory():
    """Return the content of each file in a directory, by name."""
    return lambda directory: {path.name: path.read_bytes() for path in Path(directory).iterdir()}
