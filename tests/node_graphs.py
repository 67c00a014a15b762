"""Generated graphs and datasets for the tests of the node task."""

import numpy as np
import scipy.sparse as sp
import torch

from gcnkit import Graph
from gcnkit.backends import get_backend
from gcnkit.tasks.nodes.model import NodeDataset
from gcnkit.training.context import RunContext
from gcnkit.training.objectives import ClassificationObjective
from gcnkit.transforms.inputs import TrainingInputs

CONTEXT = RunContext(get_backend(torch.device("cpu")))


def build_dataset(graph, features, labels, class_count=3, is_batched=False):
    inputs = TrainingInputs(graph, features, torch.device("cpu"), is_batched=is_batched)
    return NodeDataset(inputs, ClassificationObjective(class_count), labels)


def generate_block_graph(seed, mean_degree=8, node_count=600, has_features=True, prefix="old"):
    """Node i has class i mod 3 and 3 noisy features; 85% of its edges stay in its class."""
    rng, y = np.random.default_rng(seed), np.arange(node_count) % 3
    sources = rng.integers(node_count, size=node_count * mean_degree // 2)
    offsets = np.where(rng.random(len(sources)) < 0.85, 0, rng.integers(1, 3, len(sources)))
    targets = 3 * rng.integers(node_count // 3, size=len(sources)) + (sources + offsets) % 3
    adjacency = sp.csr_array((np.ones(len(sources)), (sources, targets)), (node_count,) * 2).sign()
    features = np.eye(3)[y] + rng.normal(size=(node_count, 3)) if has_features else None
    ids = [f"{prefix}{index}@example.org" for index in range(node_count)]
    return Graph.from_scipy(adjacency, features, {"label": [f"c{each}" for each in y]}, ids)
