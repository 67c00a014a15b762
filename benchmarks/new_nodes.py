"""How the default model scores nodes that were absent when it was fitted.

    python benchmarks/new_nodes.py [NAME ...] [--effort normal]

A tenth of the graph's nodes, drawn from its test nodes, is taken out for
`fit` and put back for `predict`. Their accuracy is set beside that of a model fitted with them.
"""

import argparse
from pathlib import Path

import numpy as np
from cases import DATA, read_table_directory

import gcnkit


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=["cora", "facebook", "lastfm"])
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--data", type=Path, default=DATA)
    options = parser.parse_args()
    for name in options.names:
        graph = read_table_directory(name, options.data)
        test_rows = np.flatnonzero(graph.nodes["split"].fill_null("") == "test")
        new = np.random.default_rng(0).choice(test_rows, graph.num_nodes // 10, replace=False)
        old = np.setdiff1d(np.arange(graph.num_nodes), new)
        features = None if graph.features is None else graph.features[old]
        without_new = gcnkit.Graph.from_scipy(
            graph.adjacency[old][:, old], features, graph.nodes[old], graph.ids[old]
        )
        scores = []
        for training_graph in (graph, without_new):
            model = gcnkit.NodeClassifier(effort=options.effort).fit(
                training_graph, "label", "split"
            )
            scores.append((model.predict(graph)["prediction"] == graph.nodes["label"])[new].mean())
        print(f"{name}: {scores[0]:.1%} when present, {scores[1]:.1%} when new", flush=True)


if __name__ == "__main__":
    main()
