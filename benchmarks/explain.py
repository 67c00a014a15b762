"""How faithful and how fast `explain` is, for the default ensemble.

    python benchmarks/explain.py [NAME ...] [--nodes 100] [--models DIR]

For random nodes with 5 or more neighbors, three nodes lose their edges and `predict` runs again:
the three that the explanation ranks highest, three random direct neighbors, or three random nodes
within two hops. The times are of those nodes, of the node with the most neighbors, and of the
first call, which also prepares the graph.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from cases import DATA, read_table_directory

import gcnkit

REMOVED_COUNT, MIN_DEGREE = 3, 5


def load_or_fit_model(name, graph, directory):
    path = directory and directory / f"{name}.safetensors"
    if path and path.exists():
        return gcnkit.load(path)
    model = gcnkit.NodeClassifier().fit(graph, "label", "split")
    if path:
        model.save(path)
    return model


def time_explanation(model, graph, row):
    start = time.perf_counter()
    explanation = model.explain(graph, graph.ids[int(row)], top=30)
    return explanation, time.perf_counter() - start


def isolate_nodes(graph, rows):
    kept = sp.diags_array(~np.isin(np.arange(graph.num_nodes), rows), dtype=np.float32)
    return graph.replace(adjacency=(kept @ graph.adjacency @ kept).sorted_indices())


def measure_probability_drops(model, graph, row, explanation, generator):
    """Return the drop in the predicted class's probability for each choice of isolated nodes."""
    ranked = explanation.filter(kind="neighbour").sort("effect", descending=True)["name"]
    choices = [[graph.ids.index_of(name) for name in ranked[:REMOVED_COUNT]]]
    direct = graph.adjacency[[row]].indices
    for pool in direct, np.union1d(direct, graph.adjacency[direct].indices):
        choices.append(generator.choice(pool[pool != row], REMOVED_COUNT, replace=False))
    column = f"p_{explanation.prediction}"
    return [
        explanation.confidence - model.predict(isolate_nodes(graph, rows))[column][row]
        for rows in choices
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=["cora"])
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--times-only", action="store_true")
    parser.add_argument("--models", type=Path, help="keep the fitted models here, and reuse them")
    parser.add_argument("--data", type=Path, default=DATA)
    options = parser.parse_args()
    for name in options.names:
        graph, generator = read_table_directory(name, options.data), np.random.default_rng(0)
        model, degrees = (
            load_or_fit_model(name, graph, options.models),
            np.diff(graph.adjacency.indptr),
        )
        eligible = np.flatnonzero(degrees >= MIN_DEGREE)
        rows = generator.choice(eligible, options.nodes, replace=False).tolist()
        first, hub = (time_explanation(model, graph, row)[1] for row in (rows[0], degrees.argmax()))
        explanations, seconds = zip(
            *(time_explanation(model, graph, row) for row in rows), strict=True
        )
        network_count = len(model.model_.ensembles[0].active_members)
        print(
            f"{name}, {network_count} networks: median {np.median(seconds):.2f} s, "
            f"slowest {max(seconds):.2f} s, hub of {degrees.max():,} neighbors {hub:.2f} s, "
            f"first call {first:.2f} s",
            flush=True,
        )
        if not options.times_only:
            pairs = zip(rows, explanations, strict=True)
            drops = 100 * np.array(
                [measure_probability_drops(model, graph, *pair, generator) for pair in pairs]
            )
            errors = drops.std(0, ddof=1) / len(rows) ** 0.5
            for title, mean, error in zip(
                ("top-ranked", "random direct", "random within two hops"),
                drops.mean(0),
                errors,
                strict=True,
            ):
                print(f"  {title}: the probability falls {mean:.1f} ± {error:.1f} points")


if __name__ == "__main__":
    main()
