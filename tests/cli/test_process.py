"""Behavior that needs a separate process: imports, signals and terminals."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gcnkit
from gcnkit.cli.process import ignore_first_interrupt

GCNKIT = [sys.executable, "-m", "gcnkit"]
NODES = ["nodes", "edges.csv", "--nodes", "nodes.csv", "--label", "label", "--recipe", "paper"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


@pytest.mark.parametrize(
    ("arguments", "expected", "forbidden"),
    [
        (["--help"], "reproduce", {"torch", "numpy", "polars"}),
        (["nodes", "--help"], "--weight-decay", {"torch", "numpy", "polars"}),
        (["--version"], f"gcnkit {version('gcnkit')}", {"torch", "numpy", "polars"}),
        (["inspect", *NODES[1:6]], "90 nodes", {"torch", "numba"}),
    ],
)
def test_light_commands_import_no_heavy_library(arguments, expected, forbidden):
    command = [sys.executable, "-X", "importtime", *GCNKIT[1:], *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert expected in process.stdout
    assert "cyclopts" in imported
    assert not imported & forbidden


@posix
def test_sigint_saves_best_model():
    import pty

    controller, terminal = pty.openpty()
    command = [*GCNKIT, *NODES, "--split", "split", "--epochs", "100000000", "--patience", "0"]
    output = b""
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            os.close(terminal)
            child.stdout.close()  # A closed pipe, as after `head`, must not stop the run.
            while output.count(b"paper, epoch") < 3:
                output += os.read(controller, 4096) or pytest.fail(output.decode())
            child.send_signal(signal.SIGINT)
            with suppress(OSError):
                while flags := os.read(controller, 4096):
                    output += flags
            assert child.wait(60) == 1
        finally:
            child.kill()
            os.close(controller)
    assert b"best model so far" in output
    assert b"Traceback" not in output
    assert json.loads(Path("gcnkit-run-1/metrics.json").read_text())["interrupted"]
    model = gcnkit.load("gcnkit-run-1/model.safetensors")
    assert_frame_equal(
        pl.read_csv("gcnkit-run-1/predictions.csv").drop("split"),
        model.predict(gcnkit.read_graph("edges.csv", "nodes.csv")),
        check_dtypes=False,
    )


@posix
def test_ignore_first_interrupt_raises_on_second():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ignore_first_interrupt():
            signal.raise_signal(signal.SIGINT)
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, before)
