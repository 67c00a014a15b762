"""Time whole processes: help, Cora beside a tutorial-style PyG script, predict, and compilation.

python benchmarks/startup.py
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import cases

TUTORIAL = """
import sys, pathlib, cases, contenders
arrays = cases.read_case(pathlib.Path(sys.argv[1]))
competitor = contenders.TutorialPyg(cases.CASES["cora"], *arrays)
competitor.run_fit(200)
"""


def time_process(*arguments, **environment):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments],
        check=True,
        stdout=subprocess.DEVNULL,
        cwd=Path(__file__).parent,
        env=os.environ | environment,
    )
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=cases.DATA)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    cora = options.data.resolve() / "tables" / "cora"
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        cases.write_case(cases.CASES["cora"], directory, options.data)
        files = [cora / "edges.csv", "--nodes", cora / "nodes.csv"]
        files += ["--features", cora / "features.npz", "--overwrite", "--out"]
        nodes = ["-m", "gcnkit", "nodes", "--label", "label", "--split", "split", "--no-baselines"]
        default = [*nodes, *files, directory / "default"]
        model = directory / "default" / "model.safetensors"
        commands = {
            "gcnkit --help": ["-m", "gcnkit", "--help"],
            "Cora, 200 epochs": [
                *nodes,
                *files,
                directory / "paper",
                "--recipe=paper",
                "--patience=0",
            ],
            "the same in tutorial PyG": ["-c", TUTORIAL, directory],
            "predict with the default model": [
                "-m",
                "gcnkit",
                "predict",
                model,
                *files,
                directory / "p",
            ],
        }
        time_process(*default)
        rounds = [
            [time_process(*each) for each in commands.values()] for _ in range(options.rounds)
        ]
        times = dict(zip(commands, map(median, zip(*rounds, strict=True)), strict=True))

        # A larger graph without features uses every kind of kernel that node tasks use.
        lastfm = cora.with_name("lastfm")
        lastfm_command = [
            *nodes,
            lastfm / "edges.csv",
            "--nodes",
            lastfm / "nodes.csv",
            "--epochs=5",
        ]
        lastfm_command += [
            "--effort=quick",
            "--input-dropout=0.5",
            "--overwrite",
            "--out",
            directory / "c",
        ]
        cold, warm = (
            time_process(*lastfm_command, NUMBA_CACHE_DIR=str(directory / "cache"))
            for _ in range(2)
        )
        times["compiling the kernels, once"] = cold - warm
    for name, seconds in times.items():
        print(f"{name:32}{seconds:6.2f} s")
    print(f"Whole process: {times['the same in tutorial PyG'] / times['Cora, 200 epochs']:.1f}x")


if __name__ == "__main__":
    main()
