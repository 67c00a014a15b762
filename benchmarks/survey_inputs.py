"""The survey's inputs: extreme graphs, written as the files that a user would bring.

python benchmarks/survey_inputs.py NAME SIZE DIRECTORY
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp
from cases import generate_graph

COMPONENT_SIZE = 5
VOCABULARY_SIZE, WORDS_PER_ROW, NODES_PER_DOCUMENT = 50_000, 30, 5
URL_ID_FORMAT = (
    "https://records.example.org/archive/collections/correspondence/items/{}/versions/latest"
)


class GeneratedGraph(NamedTuple):
    """``features`` is a matrix, or the width of a dense one to draw. 0 is none."""

    endpoints: np.ndarray
    labels: np.ndarray
    features: int | sp.csr_array
    id_format: str = "n{}"


def generate_star(size, generator):
    """A few leaves are joined, or it would be a bipartite graph with no link left to find."""
    leaves = np.arange(1, int(1_000_000 * size) + 1)
    endpoints = np.hstack([[0 * leaves, leaves], leaves[:20].reshape(2, -1)])
    return GeneratedGraph(endpoints, generator.integers(4, size=len(leaves) + 1), 8)


def generate_chain(size, generator):
    nodes = np.arange(int(200_000 * size))
    return GeneratedGraph(np.stack([nodes[:-1], nodes[1:]]), nodes // 50 % 2, 0)


def generate_dense_graph(size, generator):
    labels = generator.integers(4, size=int(2000 * size**0.5))
    probabilities = np.where(labels == labels[:, None], 0.65, 0.45)
    return GeneratedGraph(
        np.array(np.triu(generator.random(probabilities.shape) < probabilities, 1).nonzero()),
        labels,
        16,
    )


def generate_components(size, generator):
    """Return paths, which in one class are closed into cycles."""
    kinds = generator.integers(2, size=int(40_000 * size))
    nodes = np.arange(len(kinds) * COMPONENT_SIZE).reshape(-1, COMPONENT_SIZE)
    paths = np.stack([nodes[:, :-1].ravel(), nodes[:, 1:].ravel()])
    return GeneratedGraph(
        np.hstack([paths, nodes[kinds == 1][:, [0, -1]].T]), kinds.repeat(COMPONENT_SIZE), 8
    )


def generate_many_classes(size, generator):
    return GeneratedGraph(*_generate_communities(int(50_000 * size), 1000, generator), 32)


def generate_many_columns(size, generator):
    endpoints, labels = _generate_communities(int(50_000 * size), 10, generator)
    words = _sample_words(labels, generator)
    cells = np.arange(len(labels)).repeat(WORDS_PER_ROW), words.ravel()
    counts = sp.csr_array((np.ones(words.size, np.float32), cells), (len(labels), VOCABULARY_SIZE))
    return GeneratedGraph(endpoints, labels, counts)


def generate_long_ids(size, generator):
    return GeneratedGraph(
        *_generate_communities(int(100_000 * size), 10, generator), 0, URL_ID_FORMAT
    )


GENERATORS = {
    "star": generate_star,
    "chain": generate_chain,
    "dense": generate_dense_graph,
    "components": generate_components,
    "classes": generate_many_classes,
    "columns": generate_many_columns,
    "ids": generate_long_ids,
}


def _generate_communities(nodes, count, generator):
    adjacency, labels = generate_graph(nodes, 5 * nodes, count, generator)
    return generator.permutation(np.array(sp.triu(adjacency).nonzero()), axis=1), labels


def _sample_words(labels, generator):
    """Sample word indices by Zipf's law, a third of them with ranks shifted by the class."""
    ranks = (VOCABULARY_SIZE ** generator.random((len(labels), WORDS_PER_ROW))).astype(np.int64)
    return (
        ranks + (generator.random(ranks.shape) < 1 / 3) * 47 * (1 + labels[:, None])
    ) % VOCABULARY_SIZE


def _build_label_table(labels, generator):
    splits = pl.Series(["train"] * 3 + ["val", "test"]).gather(
        generator.integers(5, size=len(labels))
    )
    return pl.DataFrame({"id": np.arange(len(labels)), "label": labels, "split": splits})


def write_input(name, size, directory):
    """``size`` is the fraction of the large input's nodes, or for ``dense`` of its edges."""
    generator = np.random.default_rng(0)
    endpoints, labels, features, id_format = GENERATORS[name](size, generator)
    edges = pl.DataFrame({"source": endpoints[0], "target": endpoints[1]})
    formatted = edges.select(pl.format(id_format, column).alias(column) for column in edges.columns)
    formatted.write_csv(directory / "edges.csv")
    nodes = _build_label_table(labels, generator).with_columns(id=pl.format(id_format, "id"))
    nodes.write_csv(directory / "nodes.csv")
    (directory / "hub.txt").write_text(id_format.format(np.bincount(endpoints.ravel()).argmax()))
    if sp.issparse(features):
        sp.save_npz(directory / "features.npz", features, compressed=False)
    elif features:
        centers = generator.standard_normal((labels.max() + 1, features), np.float32)
        noise = generator.standard_normal((len(labels), features), np.float32)
        np.save(directory / "features.npy", 0.5 * centers[labels] + noise)

    if name == "components":
        formatted.with_columns(graph=edges["source"] // COMPONENT_SIZE).write_csv(
            directory / "members.csv"
        )
        graphs = _build_label_table(labels[::COMPONENT_SIZE], generator).rename({"id": "graph"})
        graphs.write_csv(directory / "graphs.csv")
    if name in ("classes", "columns"):
        topics = labels[::NODES_PER_DOCUMENT]
        words = pl.Series(_sample_words(topics, generator)).arr.to_list().cast(pl.List(pl.String))
        documents = _build_label_table(topics, generator).with_columns(
            text="w" + words.list.join(" w")
        )
        documents.write_csv(directory / "documents.csv")


if __name__ == "__main__":
    write_input(sys.argv[1], float(sys.argv[2]), Path(sys.argv[3]))
