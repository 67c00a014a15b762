"""Write a graph of any size, with heavy-tailed degrees and planted classes, as Parquet files.

Memory grows with the nodes, and not with the edges or the features.

    python benchmarks/generated.py DIRECTORY --nodes 2400000 --edges 62000000
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HOMOPHILY = 0.65
CENTER_SCALE = 0.2
SPLIT_SHARES = {"train": 0.7, "val": 0.1, "test": 0.2}
MIN_NODE_WEIGHT = 4
CHUNK_EDGES = 2**20
CHUNK_CELLS = 2**23


def write_graph(directory, nodes, edges, features=100, classes=47, labelled=0.08, seed=0):
    """Write ``edges.parquet``, ``nodes.parquet`` and ``truth.npy``, the class of each node.

    Ids count the nodes from 0. Edges are sampled independently, so a few pairs occur twice: under
    1% where each class has far more nodes than a node has neighbors.
    """
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=nodes, dtype=np.int32)
    np.save(directory / "truth.npy", labels)
    _write_chunks(directory / "edges.parquet", _generate_edges(labels, edges, classes, rng))
    node_chunks = _generate_nodes(labels, features, classes, labelled, rng)
    _write_chunks(directory / "nodes.parquet", node_chunks)


def _generate_edges(labels, edge_count, class_count, rng):
    """Sample endpoints from a pool, sorted by class, that repeats each node by its weight."""
    order = np.argsort(labels, kind="stable").astype(np.int32)
    weights = np.rint(MIN_NODE_WEIGHT * (rng.pareto(2.0, len(labels)) + 1)).astype(np.int64)
    pool = np.repeat(order, weights[order])
    offsets = np.append(0, np.cumsum(np.bincount(labels, weights, class_count))).astype(np.int64)
    while edge_count > 0:
        size = min(edge_count, CHUNK_EDGES)
        sources = pool[rng.integers(len(pool), size=size)]
        is_same_class, source_labels = rng.random(size) < HOMOPHILY, labels[sources]
        low = np.where(is_same_class, offsets[source_labels], 0)
        high = np.where(is_same_class, offsets[source_labels + 1], len(pool))
        targets = pool[rng.integers(low, high)]
        is_kept = sources != targets
        edge_count -= int(is_kept.sum())
        yield pa.table({"source": sources[is_kept], "target": targets[is_kept]})


def _generate_nodes(labels, feature_count, class_count, labelled_share, rng):
    centers = CENTER_SCALE * rng.standard_normal((feature_count, class_count), np.float32)
    class_names = pa.array([f"c{k}" for k in range(class_count)])
    split_names = pa.array(list(SPLIT_SHARES))
    step = max(CHUNK_CELLS // max(feature_count, 32), 1)
    for start in range(0, len(labels), step):
        chunk = labels[start : start + step]
        values = rng.standard_normal((feature_count, len(chunk)), np.float32) + centers[:, chunk]
        is_unlabelled = rng.random(len(chunk)) >= labelled_share
        split_codes = rng.choice(len(SPLIT_SHARES), len(chunk), p=list(SPLIT_SHARES.values()))
        yield pa.table(
            {
                "id": np.arange(start, start + len(chunk), dtype=np.int32),
                **{f"f{k}": column for k, column in enumerate(values)},
                "label": class_names.take(pa.array(chunk, mask=is_unlabelled)),
                "split": split_names.take(pa.array(split_codes, mask=is_unlabelled)),
            }
        )


def _write_chunks(path, chunks):
    first = next(chunks)
    with pq.ParquetWriter(path, first.schema, use_dictionary=["label", "split"]) as writer:
        writer.write_table(first)
        for chunk in chunks:
            writer.write_table(chunk)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory")
    parser.add_argument("--nodes", type=int, default=2_400_000)
    parser.add_argument("--edges", type=int, default=62_000_000)
    parser.add_argument("--features", type=int, default=100)
    parser.add_argument("--classes", type=int, default=47)
    parser.add_argument("--labelled", type=float, default=0.08)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.nodes < 2 or min(arguments.edges, arguments.classes) < 1:
        parser.error("a graph needs two nodes, an edge and a class")
    write_graph(**vars(arguments))


if __name__ == "__main__":
    main()
