"""Time neighbor sampling beside DGL's, on one generated graph and the same batches.

    python benchmarks/sampling.py --dgl PYTHON

Both give the renumbered blocks of a batch. Ours also carry the normalized, rescaled weights, and
DGL's do not. DGL needs an older torch: give its environment's Python. That also runs this file,
so each library is imported where it is used.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from statistics import median

import numpy as np
import scipy.sparse as sp
import torch

CASES = [(1024, (15, 10)), (1024, (15, 10, 5)), (8192, (10, 10)), (128, (25, 10))]
BATCH_COUNT = 20


def build_gcnkit_samplers(adjacency):
    neighbors = import_module("gcnkit.sampling.neighbors")
    scheme = import_module("gcnkit.nn.normalization").NormalizationScheme("symmetric", "missing")
    channel = neighbors.Channel.from_matrix(adjacency, scheme, weighted=False)
    sampler = neighbors.NeighborSampler([channel], torch.device("cpu"))
    return {
        "gcnkit": lambda rows, fanouts: len(sampler.sample_field(rows, fanouts, int(rows[0])).nodes)
    }


def build_dgl_samplers(adjacency):
    dgl = import_module("dgl")
    arrays = [torch.from_numpy(array).long() for array in (adjacency.indptr, adjacency.indices)]
    graph = dgl.graph(("csc", (*arrays, torch.tensor([], dtype=torch.long))))

    def build_sampler(fused):
        by_fanouts = {f: dgl.dataloading.NeighborSampler(f[::-1], fused=fused) for _, f in CASES}
        return lambda rows, fanouts: len(
            by_fanouts[fanouts].sample(graph, torch.from_numpy(rows))[0]
        )

    return {"DGL": build_sampler(False), "DGL fused": build_sampler(True)}


def time_samplers(library, path):
    adjacency = sp.load_npz(path)
    samplers = {"gcnkit": build_gcnkit_samplers, "dgl": build_dgl_samplers}[library](adjacency)
    for size, fanouts in CASES:
        for name, sample in samplers.items():
            random, times = np.random.default_rng(0), []
            for _ in range(BATCH_COUNT + 2):
                rows = random.choice(adjacency.shape[0], size, replace=False)
                start = time.perf_counter()
                nodes = sample(rows, fanouts)
                times.append(time.perf_counter() - start)
            print(f"{size}, {fanouts}|{name}|{median(times[2:])}|{nodes}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dgl", required=True, help="the Python of an environment that has DGL")
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--edges", type=int, default=20_000_000)
    options = parser.parse_args()
    generated, gcnkit = import_module("generated"), import_module("gcnkit")
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        generated.write_graph(directory, options.nodes, options.edges, features=1)
        adjacency = gcnkit.read_graph(Path(directory, "edges.parquet")).adjacency
        sp.save_npz(
            path := Path(directory, "graph.npz"), sp.csr_matrix(adjacency), compressed=False
        )
        for library, python in (("gcnkit", sys.executable), ("dgl", options.dgl)):
            output = subprocess.check_output([python, __file__, "serve", library, path], text=True)
            lines = [line for line in output.splitlines() if "|" in line]  # DGL prints too.
            for case, name, seconds, nodes in (line.split("|") for line in lines):
                results.setdefault(case, {})[name] = float(seconds), int(nodes)
    for case, each in results.items():
        peer = min(seconds for name, (seconds, _) in each.items() if name != "gcnkit")
        print(f"{case}: {peer / each['gcnkit'][0]:.1f}x the faster of DGL's samplers")
        for name, (seconds, nodes) in each.items():
            print(f"  {name:10}{seconds * 1e3:9.2f} ms{nodes:10,} nodes")


if __name__ == "__main__":
    time_samplers(*sys.argv[2:]) if sys.argv[1:2] == ["serve"] else main()
