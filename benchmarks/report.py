"""What the report adds to ``gcnkit nodes``: its time, and the size of the page.

Each case trains briefly in a new process. The time is that from the last of the other results to
the end of the command, imports included.

    python benchmarks/report.py facebook 1000000
"""

import argparse
import contextlib
import io
import multiprocessing
import tempfile
import time
from pathlib import Path

import generated
from cases import DATA

lazy from gcnkit import cli
lazy from gcnkit.cli.output_directory import OutputDirectory


def measure_report(arguments, out):
    """Return the seconds from the other results to the end of the command, and the page size."""
    write, write_times = OutputDirectory.write_results, []

    def write_and_record(*arguments):
        write(*arguments)
        write_times.append(time.perf_counter())

    OutputDirectory.write_results = write_and_record
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main([*map(str, arguments), "--out", str(out)]):
            raise RuntimeError("The run failed.")
    return time.perf_counter() - write_times[0], (out / "report.html").stat().st_size


def prepare_input(case, directory):
    """Return the file arguments. A number is a generated graph with five edges per node."""
    if case.isdecimal():
        generated.write_graph(directory, int(case), 5 * int(case), features=16, classes=8)
        return [directory / "edges.parquet", "--nodes", directory / "nodes.parquet"]
    directory = DATA / "tables" / case
    features = ["--features", directory / "features.npz"] * (directory / "features.npz").exists()
    return [directory / "edges.csv", "--nodes", directory / "nodes.csv", *features]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["facebook", "1000000"])
    parser.add_argument("--recipe", default="residual")
    options = parser.parse_args()
    quick = ["--recipe", options.recipe, "--epochs", 2, "--no-baselines", "--format", "parquet"]
    print("| Graph | Seconds | MB |\n|---|--:|--:|")
    for case in options.cases:
        with (
            tempfile.TemporaryDirectory() as directory,
            multiprocessing.get_context("spawn").Pool(1) as pool,
        ):
            command = [
                "nodes",
                *prepare_input(case, Path(directory)),
                "--label",
                "label",
                "--split",
                "split",
            ]
            seconds, size = pool.apply(measure_report, ([*command, *quick], Path(directory, "out")))
        print(f"| {case} | {seconds:.1f} | {size / 1e6:.1f} |", flush=True)


if __name__ == "__main__":
    main()
