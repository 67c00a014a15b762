"""The path 1-2-3 with x = (1, 2, 3), through each step from A to the GCN's normalization."""

import torch

from gcnkit.nn import normalize_adjacency

edge_index = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
x = torch.tensor([[1.0], [2.0], [3.0]])

steps = {
    "neighbors only": normalize_adjacency(edge_index, normalization="sum", self_loops="none"),
    "sum": normalize_adjacency(edge_index, normalization="sum"),
    "mean": normalize_adjacency(edge_index, normalization="mean"),
    "double": normalize_adjacency(edge_index, normalization="double"),
    "symmetric": normalize_adjacency(edge_index),
}
for name, adjacency in steps.items():
    print(f"{name + ':':17}", *(f"{value:.3f}" for value in (adjacency @ x).flatten()))
