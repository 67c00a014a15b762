"""Time reading an edge CSV with text ids and normalizing its adjacency matrix.

gcnkit is compared with pandas plus PyTorch Geometric. Each runs in a process of its own. The
time leaves out imports; the peak memory includes them.

    python benchmarks/reading.py [--rows 1000000 10000000] [--repeats 1]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Each process imports only its own reader, so that the peak memory is that reader's.
lazy import numpy as np
lazy import pandas as pd
lazy import polars as pl
lazy import torch
lazy from pyg_compat import import_pyg

lazy from gcnkit import read_graph
lazy from gcnkit.nn import normalize_adjacency

ROWS_PER_NODE = 10


def write_edges(path: str, row_count: int) -> None:
    """Write random edges in no order, which is the worst case for the processor's caches."""
    endpoints = np.random.default_rng(0).integers(0, row_count // ROWS_PER_NODE, (2, row_count))
    frame = pl.DataFrame({"source": endpoints[0], "target": endpoints[1]})
    frame.select(pl.format("user_{}", name).alias(name) for name in frame.columns).write_csv(path)


def time_gcnkit(path: str) -> dict:
    normalize_adjacency(read_graph([("a", "b")]).adjacency)  # loads the compiled kernels
    start = time.perf_counter()
    graph = read_graph(path)
    read_end = time.perf_counter()
    normalize_adjacency(graph.adjacency)
    end = time.perf_counter()
    added_loop_count = int((graph.adjacency.diagonal() == 0).sum())
    size = [graph.num_nodes, graph.adjacency.nnz + added_loop_count]
    return {"read": read_end - start, "total": end - start, "size": size}


def time_pandas_and_pyg(path: str) -> dict:
    pyg, read_csv = import_pyg(), pd.read_csv  # Resolves the lazy imports before the clock starts.
    gcn_norm, to_undirected = pyg.nn.conv.gcn_conv.gcn_norm, pyg.utils.to_undirected
    start = time.perf_counter()
    frame = read_csv(path, engine="pyarrow")
    codes, ids = pd.factorize(pd.concat([frame["source"], frame["target"]], ignore_index=True))
    del frame
    edge_index = to_undirected(torch.from_numpy(codes).view(2, -1), num_nodes=len(ids))
    read_end = time.perf_counter()
    edge_index, _ = gcn_norm(edge_index, num_nodes=len(ids))
    end = time.perf_counter()
    return {"read": read_end - start, "total": end - start, "size": [len(ids), edge_index.shape[1]]}


READERS = {"gcnkit": time_gcnkit, "pandas + PyG": time_pandas_and_pyg}


def run_subprocess(*arguments: object) -> str:
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def compare_readers(row_count: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "edges.csv"
        # A child inherits its parent's peak memory, so the parent stays small.
        run_subprocess("--write", path, "--rows", row_count)
        results = {}
        for name in READERS:
            runs = [json.loads(run_subprocess("--run", name, path)) for _ in range(repeats)]
            results[name] = sorted(runs, key=lambda run: run["total"])[repeats // 2]
    if len({tuple(result["size"]) for result in results.values()}) > 1:
        raise SystemExit(f"The graphs differ: {results}")
    for name, result in results.items():
        print(
            f"| {row_count:,} | {name} | {result['read']:.2f} | {result['total']:.2f} "
            f"| {result['total'] / results['gcnkit']['total']:.1f}x | {result['peak'] / 1e9:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--repeats", type=int, default=1, help="the median run is shown")
    parser.add_argument("--write", help=argparse.SUPPRESS)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.write:
        write_edges(arguments.write, arguments.rows[0])
    elif arguments.run:
        name, path = arguments.run
        result = READERS[name](path)
        unit = 1 if sys.platform == "darwin" else 1024
        result["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        print(json.dumps(result))
    else:
        print("| Rows | Reader | To a graph (s) | Normalized (s) | Relative | Peak memory (GB) |")
        print("|--:|---|--:|--:|--:|--:|")
        for row_count in arguments.rows:
            compare_readers(row_count, arguments.repeats)


if __name__ == "__main__":
    main()
