"""The graphs and models that the speed benchmarks use."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
TRAIN, VAL, TEST = range(3)


@dataclass(frozen=True)
class Case:
    """A directory of ``DATA/tables``, or the size of a generated graph, with a model for it."""

    graph: str | tuple[int, int]
    widths: tuple[int, ...]
    labelled: float | None = None
    input_dropout: float = 0.0
    # On a GPU: recipe `plain`, which allows bfloat16, against the peer under autocast.
    bfloat16: bool = False

    @property
    def is_small(self):
        return self.labelled is None


LARGE = (169_343, 1_170_000)
CASES = {
    "cora": Case("cora", (1433, 16, 7), input_dropout=0.5),
    "citeseer": Case("citeseer", (3703, 16, 6), input_dropout=0.5),
    "large": Case(LARGE, (128, 64, 40), 0.54),
    "few-labels": Case(LARGE, (128, 64, 40), 0.01),
    "wide": Case(LARGE, (128, 256, 256, 40), 0.54),
    "wide-bfloat16": Case(LARGE, (128, 256, 256, 40), 0.54, bfloat16=True),
    "dense": Case((50_000, 5_000_000), (256, 128, 40), 0.6),
    "arxiv_ai": Case("arxiv_ai", (100, 50, 5), 0.6),
    "odd-widths": Case(LARGE, (101, 67, 37), 0.54),
}


def generate_graph(nodes, edges, classes, generator):
    """Return an adjacency with heavy-tailed degrees and 65% intra-class edges, and the classes."""
    labels = generator.integers(classes, size=nodes)
    order = np.argsort(labels, kind="stable")
    cumulative_weights = np.append(0, np.cumsum(generator.pareto(2.0, nodes) + 1))
    bounds = cumulative_weights[np.searchsorted(labels[order], np.arange(classes + 1))]
    draws = int(edges * 1.3)
    sources = order[
        np.searchsorted(cumulative_weights, generator.random(draws) * cumulative_weights[-1]) - 1
    ]
    is_intra_class = generator.random(draws) < 0.65
    low = np.where(is_intra_class, bounds[labels[sources]], 0)
    high = np.where(is_intra_class, bounds[labels[sources] + 1], cumulative_weights[-1])
    targets = order[np.searchsorted(cumulative_weights, generator.uniform(low, high)) - 1]
    pairs = np.minimum(sources, targets) * nodes + np.maximum(sources, targets)
    pairs = generator.permutation(np.unique(pairs[sources != targets]))[:edges]
    coordinates = (pairs // nodes).astype(np.int32), (pairs % nodes).astype(np.int32)
    upper = sp.csr_array((np.ones(len(pairs), np.float32), coordinates), (nodes, nodes))
    return upper + upper.T, labels


def read_table_directory(name, data=DATA):
    import gcnkit

    directory = data / "tables" / name
    features = directory / "features.npz"
    return gcnkit.read_graph(
        directory / "edges.csv", directory / "nodes.csv", features if features.exists() else None
    )


def write_case(case, directory, data=DATA):
    """Save a case as plain arrays, so that every library starts from the same ones."""
    generator = np.random.default_rng(0)
    if isinstance(case.graph, str):
        graph = read_table_directory(case.graph, data)
        adjacency, features = graph.adjacency, graph.features
        labels = np.unique(graph.nodes["label"].fill_null(strategy="min"), return_inverse=True)[1]
        names = graph.nodes["split"].to_list()
        split_codes = np.array(
            [{"train": TRAIN, "val": VAL, "test": TEST}.get(n, -1) for n in names]
        )
    else:
        adjacency, labels = generate_graph(*case.graph, case.widths[-1], generator)
        features, draws = None, generator.random(len(labels))
        split_codes = np.searchsorted([case.labelled, case.labelled + 0.18], draws)
    if features is None:
        centers = generator.standard_normal((case.widths[-1], case.widths[0]), np.float32)
        noise = generator.standard_normal((len(labels), case.widths[0]), np.float32)
        np.save(directory / "features.npy", 0.2 * centers[labels] + noise)
    else:
        sp.save_npz(directory / "features.npz", sp.csr_matrix(features), compressed=False)
    sp.save_npz(directory / "adjacency.npz", sp.csr_matrix(adjacency), compressed=False)
    np.savez(directory / "nodes.npz", labels=labels, split_codes=split_codes)


def read_case(directory):
    """Return the adjacency, features, labels and split codes that ``write_case`` saved."""
    dense = directory / "features.npy"
    features = np.load(dense) if dense.exists() else sp.load_npz(directory / "features.npz")
    nodes = np.load(directory / "nodes.npz")
    return sp.load_npz(directory / "adjacency.npz"), features, nodes["labels"], nodes["split_codes"]
