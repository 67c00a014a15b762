"""Accuracy, time and memory of ``gcnkit text`` on a table with a split column.

    python benchmarks/text.py documents.csv [--text COL] [--recipes auto paper] [--seeds 5]

For each recipe it runs the whole command in a new process for each seed. With --absent it also
fits without the test documents, and classifies them with the saved model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
lazy import torch

lazy from gcnkit.preprocessing.text import Tokens
lazy from gcnkit.tasks.text.word_graph import PAPER, WordGraph


def run_command(*arguments):
    """Return the seconds and the peak GB of one command."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "gcnkit", *map(str, arguments), "--overwrite"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def measure_inductive_accuracy(table, options, directory):
    test_rows = table.filter(pl.col("split") == "test")
    table.filter(pl.col("split").ne_missing("test")).write_csv(directory / "old.csv")
    test_rows.drop("label", "split").write_csv(directory / "new.csv")
    run_command("text", directory / "old.csv", *options, "--out", directory)
    run_command(
        "predict", directory / "model.safetensors", directory / "new.csv", "--out", directory
    )
    predictions = pl.read_csv(directory / "predictions.csv", infer_schema=False)
    return (predictions["prediction"] == test_rows["label"]).mean()


def time_graph_construction(texts):
    """Time the construction of the normalized paper graph, after compiling the kernels."""
    WordGraph.from_tokens(Tokens.from_texts(texts.head(50)), PAPER, 20, torch.device("cpu"))
    start = time.perf_counter()
    graph = WordGraph.from_tokens(Tokens.from_texts(texts), PAPER, 20, torch.device("cpu"))
    seconds, words = time.perf_counter() - start, len(graph.words.vocabulary)
    print(f"Graph: {words:,} words, {graph.edge_count:,} edges, in {seconds:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", type=Path, help="With the columns label and split.")
    parser.add_argument("--text", default="text")
    parser.add_argument("--recipes", nargs="+", default=["auto", "graph", "paper"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--absent", action="store_true")
    arguments = parser.parse_args()
    table = pl.read_csv(arguments.documents, infer_schema=False)

    print("| Recipe | Accuracy | As new documents | TF-IDF, linear | Seconds | Peak GB |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for recipe in arguments.recipes:
            rows = []
            for seed in range(arguments.seeds):
                options = "--text", arguments.text, "--split", "split", "--recipe", recipe
                options += "--seed", seed
                cost = run_command("text", arguments.documents, *options, "--out", directory)
                metrics = json.loads((directory / "metrics.json").read_text())
                inductive = (
                    measure_inductive_accuracy(table, options, directory)
                    if arguments.absent
                    else np.nan
                )
                linear = metrics["baselines"]["tfidf_linear"]["accuracy"]
                rows.append([metrics["test"]["accuracy"], inductive, linear, *cost])
            transductive, inductive, linear, seconds, peak = np.mean(rows, axis=0)
            std = np.std(rows, axis=0)[0]
            print(
                f"| `{recipe}` | {100 * transductive:.2f} ± {100 * std:.2f} | "
                f"{100 * inductive:.2f} | {100 * linear:.2f} | {seconds:.0f} | {peak:.2f} |",
                flush=True,
            )
    # Last, since a child's peak memory starts from its parent's.
    time_graph_construction(table[arguments.text])


if __name__ == "__main__":
    main()
