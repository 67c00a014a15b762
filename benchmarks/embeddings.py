"""Benchmark embeddings by the accuracy of a logistic regression, and against PecanPy.

    python benchmarks/embeddings.py accuracy [NAME ...] [--method M ...] [--dim D]
    python benchmarks/embeddings.py compare --pecanpy PYTHON [--method M] [--walks N]

The comparison times whole processes, from blogcatalog's edge file to the vectors as word2vec text.
PecanPy needs an older NumPy: give the Python of an environment of its own.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cases
import numpy as np
import polars as pl
import torch
from links import read_dataset
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer, normalize

import gcnkit

# The best p and q for blogcatalog in the node2vec paper.
BIAS = {"p": 0.25, "q": 0.25}


def compute_score(graph, vectors):
    """Return the test accuracy or, for multi-label data, the top-k micro-F1, in percent."""
    labels, splits = graph.nodes["label"], graph.nodes["split"].fill_null("").to_numpy()
    test = splits == "test"
    if not labels.cast(pl.String).str.contains("|", literal=True).any():
        train, y = splits == "train", labels.to_numpy()
        model = LogisticRegression(max_iter=1000).fit(vectors[train], y[train])
        return 100 * model.score(vectors[test], y[test])
    y = MultiLabelBinarizer().fit_transform(labels.str.split("|").to_list())
    model = OneVsRestClassifier(LogisticRegression(solver="liblinear"))
    ranks = (-model.fit(vectors[~test], y[~test]).decision_function(vectors[test])).argsort(1)
    predicted = ranks.argsort(1) < y[test].sum(1, keepdims=True)
    return 100 * (predicted * y[test]).sum() / y[test].sum()


def measure_accuracy(options):
    for name in options.names or ["cora", "citeseer", "lastfm", "blogcatalog"]:
        graph = read_dataset(options.data / "tables" / name)
        for method in options.method or ["gcn", "deepwalk"]:
            scores, seconds = [], []
            for seed in range(options.seeds):
                bias, start = BIAS if method == "node2vec" else {}, time.perf_counter()
                model = gcnkit.NodeEmbedder(
                    method=method, dim=options.dim, seed=seed, device=options.device, **bias
                )
                vectors = model.fit_transform(graph).drop("id").to_numpy()
                seconds.append(time.perf_counter() - start)
                scores.append(compute_score(graph, vectors))
            print(
                f"{name:12}{method:9}{np.mean(scores):.2f} ± {np.std(scores):.2f}"
                f"  {np.median(seconds):.1f} s on {torch.get_num_threads()} threads",
                flush=True,
            )


def build_commands(options, method, directory):
    """Return each library's command and output file."""
    edges, edge_list = (
        options.data / "tables" / "blogcatalog" / "edges.csv",
        directory / "edges.edg",
    )
    pl.read_csv(edges).write_csv(edge_list, include_header=False, separator="\t")
    bias = [f"--{k}={v}" for k, v in BIAS.items()] if method == "node2vec" else []
    gcnkit_command = [sys.executable, "-m", "gcnkit", "embed", edges, "--method", method, *bias]
    gcnkit_command += [
        "--dim",
        options.dim,
        "--word2vec",
        "--out",
        directory,
        "--overwrite",
        "--device",
        "cpu",
    ]
    pecanpy_command = [Path(options.pecanpy).with_name("pecanpy"), "--input", edge_list, *bias]
    pecanpy_command += ["--output", directory / "pecanpy.txt", "--dimensions", options.dim]
    pecanpy_command += ["--mode", "SparseOTF" if bias else "FirstOrderUnweighted"]
    pecanpy_command += ["--workers", torch.get_num_threads(), "--num-walks", options.walks]
    pecanpy_command += ["--walk-length", options.walk_length, "--window-size", options.window]
    return {
        "gcnkit": (gcnkit_command, directory / "embeddings.txt"),
        "PecanPy": (pecanpy_command, directory / "pecanpy.txt"),
    }


def compare_with_pecanpy(options):
    graph = read_dataset(options.data / "tables" / "blogcatalog")
    for method in options.method or ["deepwalk", "node2vec"]:
        with tempfile.TemporaryDirectory() as directory:
            for name, (command, output_path) in build_commands(
                options, method, Path(directory)
            ).items():
                start = time.perf_counter()
                subprocess.run(list(map(str, command)), check=True, capture_output=True)
                seconds = time.perf_counter() - start
                table = np.loadtxt(output_path, str, skiprows=1)
                rows = graph.ids.replace_strict(table[:, 0].tolist(), range(len(table)))
                vectors = table[rows.to_numpy(), 1:].astype(np.float32)
                # Each gets the better score of its raw and its normalized vectors.
                f1 = max(compute_score(graph, vectors), compute_score(graph, normalize(vectors)))
                print(f"{method:9}{name:8}{seconds:6.1f} s  micro-F1 {f1:.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["accuracy", "compare"])
    parser.add_argument("names", nargs="*", metavar="NAME", help="a directory of DATA/tables")
    parser.add_argument("--method", action="append")
    parser.add_argument("--dim", type=int, help="by default 64, and 128 in the comparison")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--pecanpy", help="the Python of an environment that has PecanPy")
    parser.add_argument("--walks", type=int, default=10, help="PecanPy's walks from each node")
    parser.add_argument("--walk-length", type=int, default=80, help="PecanPy's")
    parser.add_argument("--window", type=int, default=10, help="PecanPy's")
    parser.add_argument("--data", type=Path, default=cases.DATA)
    options = parser.parse_args()
    if options.job == "compare" and not options.pecanpy:
        parser.error("compare needs --pecanpy")
    options.dim = options.dim or (128 if options.job == "compare" else 64)
    {"accuracy": measure_accuracy, "compare": compare_with_pecanpy}[options.job](options)


if __name__ == "__main__":
    main()
