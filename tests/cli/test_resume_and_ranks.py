"""Runs that are killed and resumed, and runs on several ranks."""

import filecmp
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from gcnkit.training import checkpoints, optimizer

NODES = "nodes edges.csv --nodes nodes.csv --label label --no-report"
BATCHED = f"{NODES} --effort quick --epochs 4 --batch-size 20 --fanout 3,2"
KILL_AT_STEP_SCRIPT = """
import itertools, os, sys
from gcnkit.cli import main
from gcnkit.training import checkpoints, optimizer
checkpoints.MIN_WRITE_INTERVAL = checkpoints.MIN_INTERVAL_RATIO = 0
update, steps = optimizer.Adam.update_weights, itertools.count()
optimizer.Adam.update_weights = (
    lambda *arguments: update(*arguments) if next(steps) < 26 else os.kill(os.getpid(), 9)
)
main()
"""


def test_resume_after_sigkill_matches_uninterrupted_run(run_cli):
    command = [sys.executable, "-c", KILL_AT_STEP_SCRIPT, *f"{BATCHED} --out killed".split()]
    assert subprocess.run(command, capture_output=True).returncode == -9
    assert "Continue it with --resume" in run_cli(f"{BATCHED} --out killed", 2).err
    assert "differs in --seed" in run_cli(f"{BATCHED} --out killed --resume --seed 1", 2).err
    assert "Resuming from the last checkpoint" in run_cli(f"{BATCHED} --out killed --resume").out
    run_cli(f"{BATCHED} --out whole")
    names = sorted(os.listdir("whole"))  # noqa: PTH208
    assert sorted(path.name for path in Path("killed").iterdir()) == names
    assert filecmp.cmpfiles("killed", "whole", names, shallow=False)[0] == names


@pytest.mark.parametrize("interval", [0, 1000])
def test_resume_replaces_only_interrupted_results(run_cli, monkeypatch, interval):
    monkeypatch.setattr(checkpoints, "MIN_WRITE_INTERVAL", interval)
    update, steps = optimizer.Adam.update_weights, iter(range(1000))

    def interrupt_tenth_step(*arguments):
        if next(steps) == 9:
            raise KeyboardInterrupt
        update(*arguments)

    monkeypatch.setattr(optimizer.Adam, "update_weights", interrupt_tenth_step)
    assert "--resume --out killed" in run_cli(f"{BATCHED} --out killed", 1).err
    if not interval:
        assert "Continue it with --resume" in run_cli(f"{BATCHED} --out killed", 2).err
    run_cli(f"{BATCHED} --out killed --resume")
    assert "interrupted" not in json.loads(Path("killed/metrics.json").read_text())
    assert "already holds" in run_cli(f"{BATCHED} --out killed --resume", 2).err
    assert "--resume needs --out" in run_cli(f"{BATCHED} --resume", 2).err


def test_torchrun_prints_and_writes_on_first_rank_only(run_cli):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes",
        "1",
        "--nproc-per-node",
        "2",
    ]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        launch += ["--master-addr", "127.0.0.1", "--master-port", str(probe.getsockname()[1])]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
    run_cli("prepare edges.csv --nodes nodes.csv --out graph")
    arguments = (
        "-m gcnkit nodes graph --label label --split split --effort quick --epochs 9 --no-report"
    )
    process = subprocess.run(
        [*launch, *arguments.split()], env=loopback, capture_output=True, text=True, timeout=200
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("shared among 2 ranks") == process.stdout.count("Wrote:") == 1
    assert list(Path().glob("gcnkit-run-*")) == [Path("gcnkit-run-1")]
    run_cli("predict gcnkit-run-1/model.safetensors graph --out again")
    shared, alone = (
        pl.read_csv(f"{directory}/predictions.csv") for directory in ("gcnkit-run-1", "again")
    )
    assert_frame_equal(shared.drop("split"), alone, abs_tol=1e-5)


def test_single_process_command_rejects_several_ranks(run_cli, monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    assert "gcnkit links runs in one process" in run_cli("links edges.csv", 2).err
