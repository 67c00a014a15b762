import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from matplotlib.image import imread

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys, tmp_path):
    """Runs an example as a program in an empty directory, without PyTorch Geometric."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "torch_geometric", None)

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with torch.random.fork_rng():
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # On graphs this small, more only wait for a busy machine.
    yield run_script
    torch.set_num_threads(thread_count)


def test_three_nodes_prints_each_normalization(run_example):
    lines = dict(line.split(":") for line in run_example("three_nodes.py").splitlines())
    actual = {name: [float(word) for word in words.split()] for name, words in lines.items()}
    expected = {
        "neighbors only": [2, 4, 2],
        "sum": [3, 6, 5],
        "mean": [3 / 2, 6 / 3, 5 / 2],
        "double": [1 / 4 + 2 / 6, 1 / 6 + 2 / 9 + 3 / 6, 2 / 6 + 3 / 4],
        "symmetric": [1.316, 2.300, 2.316],
    }
    assert actual == {name: pytest.approx(row, abs=5e-4) for name, row in expected.items()}


@pytest.mark.parametrize("arguments", [[], ["club.png"]])
def test_karate_classifies_members_and_writes_image(run_example, tmp_path, arguments):
    output = run_example("karate.py", *arguments)
    assert "Labelled members: 4 of 4 correct" in output
    # Always naming the largest community would get 12.
    assert int(re.search(r"Other members: (\d+) of 30", output)[1]) >= 20
    (image_path,) = tmp_path.iterdir()
    assert [image_path.name] == (arguments or ["karate.png"])
    is_colored = imread(image_path)[..., :3].std(axis=2) > 0.1
    assert is_colored[:, :550].any()
    assert is_colored[:, 550:].any()


def test_cora_reaches_expected_accuracy(run_example, real_data):
    output = run_example("cora.py", real_data / "planetoid")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert losses[-1] < losses[0] / 4
    assert 84 < float(re.search(r"on 812 held-out papers: ([\d.]+)%", output)[1]) < 92
