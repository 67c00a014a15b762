"""Time `GCNConv` alone, forward and backward, beside PyTorch Geometric's.

    python benchmarks/layer.py [--device cuda]

Both get the same input, which requires a gradient, and alternate. A CSR matrix is already
normalized.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from statistics import median

import cases
import numpy as np
import torch
from contenders import build_normalized_csr, import_pyg, read_clock

import gcnkit.nn


def compare_layers(title, get_graph, node_count, widths, round_count, device, **options):
    x, gradient = (torch.randn(node_count, width, device=device) for width in widths)
    layers = [nn.GCNConv(*widths, **options).to(device) for nn in (gcnkit.nn, import_pyg().nn)]
    layers[0].load_state_dict(layers[1].state_dict())
    durations = [[], []]
    for _ in range(round_count + 1):
        graph, outputs = get_graph(), []
        for layer, seconds in zip(layers, durations, strict=True):
            x.requires_grad_().grad = None
            start = read_clock(device)
            outputs.append(layer(x, graph))
            outputs[-1].backward(gradient)
            seconds.append(read_clock(device) - start)
    torch.testing.assert_close(*outputs, rtol=1e-3, atol=1e-4)
    gcnkit_ms, pyg_ms = (median(seconds[1:]) * 1e3 for seconds in durations)
    columns = f"{widths[0]}-{widths[1]} {gcnkit_ms:9.2f} {pyg_ms:9.2f} {pyg_ms / gcnkit_ms:5.1f}x"
    print(f"{title:42} {columns}", flush=True)


def compare_graph_formats(name, adjacency, widths, round_count, device):
    edge_index = torch.from_numpy(np.stack(adjacency.nonzero())).to(device, torch.int64)
    arguments = adjacency.shape[0], widths, round_count, device
    matrix = build_normalized_csr(edge_index, adjacency.shape[0])
    compare_layers(f"{name}, edge_index", lambda: edge_index, *arguments)
    compare_layers(f"{name}, CSR", lambda: matrix, *arguments, normalize=False)


def draw_undirected_edges(node_count, device):
    sources = torch.randint(node_count, (2 * node_count,))
    targets = (sources + torch.randint_like(sources, 1, node_count)) % node_count
    return torch.stack([torch.cat([sources, targets]), torch.cat([targets, sources])]).to(device)


def run_benchmark(data_directory, device):
    warnings.simplefilter("ignore")
    print(f"{'':48} gcnkit ms   PyG ms")
    round_count = 5 if device == "cpu" else 30
    large, _ = cases.generate_graph(*cases.LARGE, 40, np.random.default_rng(0))
    compare_graph_formats("169,343 nodes", large, (64, 64), round_count, device)
    for name, widths, count in (("arxiv_ai", (50, 37), round_count), ("cora", (64, 64), 300)):
        adjacency = cases.read_table_directory(name, data_directory).adjacency
        compare_graph_formats(name, adjacency, widths, count, device)
    for node_count in (20, 300, 4000):
        title = f"a new graph of {node_count:,} nodes at each call"
        get_graph = partial(draw_undirected_edges, node_count, device)
        compare_layers(title, get_graph, node_count, (64, 64), 300, device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=cases.DATA)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    run_benchmark(options.data, options.device)
