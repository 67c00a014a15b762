"""Time `gcnkit nodes` on large generated graphs, from Parquet files to predictions for all nodes.

    python benchmarks/large.py products | capped | growth | steps [--directory DIR]

products  2.4M nodes, 62M edges, 100 features, 8% labelled, 2 layers of 128.
capped    A prepared graph that is over twice the size of the process's memory limit.
growth    1M, 10M and 100M edges, with 25 for each node.
steps     A step's seconds and gradient bytes on the graph of `products`, through Python.

Generated files are kept in --directory, if given, and reused.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import generated
import numpy as np
import polars as pl

import gcnkit

MEMORY_LIMIT = 2_000_000_000
PRODUCTS_SIZE = 2_400_000, 62_000_000, 100


def run_command(*arguments, memory_limit=None):
    """Run gcnkit, and print its time and peak memory. `memory_limit` sets ``RLIMIT_DATA``."""

    def set_limit():
        if memory_limit:
            resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))

    start, command = time.perf_counter(), [sys.executable, "-m", "gcnkit", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=set_limit)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"gcnkit {arguments[0]} failed.")
    peak = f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    peak = f"under {memory_limit / 1e9} GB" if memory_limit else peak
    print(f"  {arguments[0]:8}{time.perf_counter() - start:7.1f} s, {peak}", flush=True)


def generate_tables(directory, node_count, edge_count, feature_count):
    """Write the tables unless they exist, and return the arguments that name them."""
    print(f"{node_count:,} nodes, {edge_count:,} edges, {feature_count} features", flush=True)
    if not (directory / "nodes.parquet").exists():
        generated.write_graph(directory, node_count, edge_count, feature_count)
    return directory / "edges.parquet", "--nodes", directory / "nodes.parquet"


def fit_and_score(directory, source, *options, memory_limit=None):
    with tempfile.TemporaryDirectory() as output_directory:
        options = "--label", "label", "--split", "split", "--out", output_directory, *options
        run_command("nodes", *source, *options, memory_limit=memory_limit)
        metrics = json.loads(Path(output_directory, "metrics.json").read_text())
        table = pl.read_csv(Path(output_directory, "predictions.csv"), columns=["id", "prediction"])
    predicted = table["prediction"].str.slice(1).cast(pl.Int32).to_numpy()
    accuracy = (predicted == np.load(directory / "truth.npy")[table["id"].to_numpy()]).mean()
    baselines = "".join(
        f", {k} {v['accuracy']:.3f}" for k, v in metrics.get("baselines", {}).items()
    )
    print(f"  {metrics['training']}; accuracy {accuracy:.3f} on {len(table):,} nodes{baselines}")


def measure_products(directory):
    source = generate_tables(directory / "products", *PRODUCTS_SIZE)
    fit_and_score(directory / "products", source, "--layers", 2, "--hidden", 128)


def measure_capped(directory):
    source = generate_tables(directory / "capped", 2_000_000, 30_000_000, 450)
    with tempfile.TemporaryDirectory() as prepared:
        run_command("prepare", *source, "--out", prepared, memory_limit=MEMORY_LIMIT)
        size = sum(path.stat().st_size for path in Path(prepared).iterdir())
        print(f"  {size / 1e9:.1f} GB on disk")
        options = "--effort", "quick"
        fit_and_score(directory / "capped", [prepared], *options, memory_limit=MEMORY_LIMIT)


def measure_growth(directory):
    options = "--recipe", "labels", "--layers", 2, "--batch-size", 1024, "--epochs", 2
    for edge_count in (10**6, 10**7, 10**8):
        case_directory = directory / f"growth-{edge_count}"
        source = generate_tables(case_directory, edge_count // 25, edge_count, 32)
        fit_and_score(case_directory, source, *options, "--no-baselines", "--no-report")


def measure_steps(directory):
    edges, _, nodes = generate_tables(directory / "products", *PRODUCTS_SIZE)
    graph, epoch_ends = gcnkit.read_graph(edges, nodes), []
    model = gcnkit.NodeClassifier(recipe="labels", layers=2, hidden=128, batch_size=1024, epochs=3)
    model.fit(graph, "label", "split", progress=lambda _: epoch_ends.append(time.perf_counter()))
    network = max(model.model_.ensembles[0].members, key=lambda member: member.weight).predictor
    step_count = network.recipe.count_steps((graph.nodes["split"] == "train").sum())
    size = sum(weight.nbytes for weight in network.weights.values())
    seconds = np.diff(epoch_ends).min() / step_count
    print(f"  {step_count} steps an epoch, of {seconds * 1e3:.0f} ms and {size / 1e3:,.0f} kB each")
    print(f"  Evaluation after the last epoch took {time.perf_counter() - epoch_ends[-1]:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["products", "capped", "growth", "steps"])
    parser.add_argument("--directory", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        globals()[f"measure_{arguments.case}"](arguments.directory or Path(directory))


if __name__ == "__main__":
    main()
