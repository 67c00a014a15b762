"""Files written by a released version load and give the recorded outputs. See README.md."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import gcnkit

DIRECTORY = Path(__file__).parent
MANIFEST = json.loads((DIRECTORY / "manifest.json").read_text(encoding="utf-8"))

pytestmark = pytest.mark.filterwarnings("ignore::gcnkit.GcnkitWarning")


def read_input(name):
    """Call the reader that the manifest lists for the input `name`."""
    entry = MANIFEST["inputs"][name]
    paths = {keyword: DIRECTORY / "inputs" / path for keyword, path in entry["paths"].items()}
    return getattr(gcnkit, entry["reader"])(**paths, **entry["options"])


def assert_matches_recording(actual, recording):
    """Compare the recorded columns. Later versions may add columns."""
    expected = pl.read_parquet(DIRECTORY / "expected" / recording)
    actual = actual.select(expected.columns).cast(expected.schema)
    assert_frame_equal(actual, expected, rel_tol=1e-4, abs_tol=1e-4)


@pytest.mark.parametrize("name", MANIFEST["models"])
def test_model_reproduces_recorded_outputs(name, tmp_path):
    released = gcnkit.load(DIRECTORY / "models" / f"{name}.safetensors")
    released.save(tmp_path / "model.safetensors")
    for model in (released, gcnkit.load(tmp_path / "model.safetensors")):
        for call in MANIFEST["models"][name]["calls"]:
            actual = getattr(model, call["method"])(read_input(call["input"]), **call["options"])
            assert_matches_recording(actual, call["expected"])


def test_predict_command_applies_saved_reading_options(tmp_path):
    command = MANIFEST["command"]
    arguments = [sys.executable, "-m", "gcnkit", *command["arguments"], "--out", tmp_path / "run"]
    subprocess.run(arguments, cwd=DIRECTORY, check=True, capture_output=True)
    actual = pl.read_csv(tmp_path / "run" / "predictions.csv")
    assert_matches_recording(actual, command["expected"])


@pytest.mark.parametrize("name", MANIFEST["layers"])
def test_pickled_layer_reproduces_recorded_output(name):
    tensors = torch.load(DIRECTORY / "torch" / "tensors.pt")
    layer = torch.load(DIRECTORY / "torch" / f"{name}.pt", weights_only=False)
    actual = layer(tensors["x"], tensors["edge_index"], tensors["edge_weight"])
    torch.testing.assert_close(actual, tensors[name])


def test_pickled_adjacency_reproduces_recorded_product():
    tensors = torch.load(DIRECTORY / "torch" / "tensors.pt")
    adjacency = torch.load(DIRECTORY / "torch" / "adjacency.pt", weights_only=False)
    torch.testing.assert_close(adjacency @ tensors["x"], tensors["adjacency"])
    torch.testing.assert_close(adjacency.T @ tensors["x"], tensors["adjacency_transposed"])
