"""Distribution shift: fit on one graph, predict on a denser, sparser, larger or later one.

    python benchmarks/shift.py [NAME ...] [--seeds 3] [--effort normal] [--part test]

Each row compares the default model with `recipe="plain"` on nodes whose labels neither has seen.
These nodes are divided into two fixed halves: develop on `--part val`, report `--part test`.
The exit status is 1 if the default's mean score is over one point below that of `plain`.
"""

import argparse
import sys
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse as sp
from cases import DATA, read_table_directory
from sklearn.metrics import r2_score, roc_auc_score

import gcnkit

MAX_DEFICIT = 0.01


def generate_block_graph(node_count, mean_degree, rng, prefix, degree_skew=0.0):
    """Node i has class i mod 3 and 3 noisy features; 85% of its edges stay in its class.

    Class c starts edges in proportion to `1 + degree_skew * c`, which makes degrees informative.
    """
    labels = np.arange(node_count) % 3
    rates = 1 + degree_skew * labels
    sources = rng.choice(node_count, node_count * mean_degree // 2, p=rates / rates.sum())
    offsets = np.where(rng.random(len(sources)) < 0.85, 0, rng.integers(1, 3, len(sources)))
    targets = 3 * rng.integers(node_count // 3, size=len(sources)) + (sources + offsets) % 3
    edges = sp.csr_array((np.ones(len(sources)), (sources, targets)), (node_count, node_count))
    features = np.eye(3)[labels] + rng.normal(size=(node_count, 3))
    nodes = pl.DataFrame({"label": labels.astype(str)})
    ids = [f"{prefix}{index}" for index in range(node_count)]
    return gcnkit.Graph.from_scipy((edges + edges.T > 0).astype(np.float32), features, nodes, ids)


def select_subgraph(graph, rows):
    features = None if graph.features is None else graph.features[rows]
    adjacency = graph.adjacency[rows][:, rows]
    return gcnkit.Graph.from_scipy(adjacency, features, graph.nodes[rows], graph.ids[rows])


def hide_labels(graph, hidden_mask=None):
    """Return `graph` without the labels in `hidden_mask` (default: all), its rows, and labels."""
    mask = np.ones(graph.num_nodes, bool) if hidden_mask is None else hidden_mask
    labels, rows = graph.nodes["label"], np.flatnonzero(mask)
    nodes = graph.nodes.with_columns(pl.when(~pl.Series(mask)).then(labels).alias("label"))
    return graph.replace(nodes=nodes), rows, labels.gather(rows)


def build_block_case(rng, data, degree_skew=0.0):
    """Fit on 600 nodes of mean degree 8, and predict on unrelated graphs."""
    generate = partial(generate_block_graph, rng=rng, degree_skew=degree_skew)
    sizes = {"same density": (3000, 8), "2x denser": (3000, 16), "8x denser": (3000, 64)}
    sizes |= {"2x sparser": (3000, 4), "4x sparser": (3000, 2), "50x larger": (30_000, 8)}
    targets = {name: hide_labels(generate(*size, prefix="new")) for name, size in sizes.items()}
    return generate(600, 8, prefix="old"), targets


def build_table_case(name, fraction, rng, data):
    """Fit on the subgraph of a random `fraction` of the nodes, and predict the others.

    They are predicted within the whole graph, and, if there are features, as a graph of their own.
    """
    graph = read_table_directory(name, data)
    graph = graph.replace(nodes=graph.nodes.drop("split"))
    is_new = rng.random(graph.num_nodes) >= fraction
    targets = {"whole graph": hide_labels(graph, is_new)}
    if graph.features is not None or graph.nodes.width > 1:
        targets["the rest"] = hide_labels(select_subgraph(graph, np.flatnonzero(is_new)))
    return select_subgraph(graph, np.flatnonzero(~is_new)), targets


def build_pubmed_case(rng, data):
    """Fit on the papers until 2002, and predict the later ones within the whole graph."""
    directory = data / "events" / "pubmed_years"
    nodes = pl.read_csv(directory / "nodes.csv.gz").drop("split")
    edges = pl.read_csv(directory / "edges.csv.gz").select("source", "target")
    graph = gcnkit.read_graph(edges, nodes)
    is_new = (graph.nodes["year"].cast(pl.Float64) > 2002).fill_null(False).to_numpy()
    targets = {"2003 to 2010": hide_labels(graph, is_new)}
    return select_subgraph(graph, np.flatnonzero(~is_new)), targets


TABLE_FRACTIONS = [("photo", 0.2), ("photo", 0.8), ("tolokers", 0.2), ("cora", 0.4)]
TABLE_FRACTIONS += [("wiki_traffic", 0.4), ("lastfm", 0.4), ("airports_usa", 0.4)]
CASES = {
    "block": build_block_case,
    "block_skewed": partial(build_block_case, degree_skew=1.0),
    **{
        f"{name}_{100 * fraction:.0f}": partial(build_table_case, name, fraction)
        for name, fraction in TABLE_FRACTIONS
    },
    "pubmed_years": build_pubmed_case,
}


def score_model(model, graph, rows, labels, part):
    """Return the score, and the mean confidence minus the accuracy.

    The score is the accuracy, ROC AUC for two classes, or R² for numbers.
    """
    half = slice(int(part == "test"), None, 2)
    table, labels = model.predict(graph, rows[half]), labels[half]
    if "confidence" not in table.columns:
        return r2_score(labels.cast(pl.Float64), table["prediction"]), np.nan
    labels = labels.cast(pl.String)
    score = accuracy = (table["prediction"].cast(pl.String) == labels).mean()
    if len(classes := model.classes_) == 2:
        score = roc_auc_score(labels == str(classes[1]), table[f"p_{classes[1]}"])
    return score, table["confidence"].mean() - accuracy


def compare_models(name, options):
    """Return the mean scores of the default and of `plain`, by target graph."""
    scores = defaultdict(list)
    estimator = gcnkit.NodeRegressor if name.startswith("wiki") else gcnkit.NodeClassifier
    for seed in range(options.seeds):
        graph, targets = CASES[name](np.random.default_rng(seed), options.data)
        models = [
            estimator(recipe=recipe, effort=options.effort, seed=seed).fit(graph, "label")
            for recipe in ("auto", "plain")
        ]
        for target, arguments in targets.items():
            scores[target].append([score_model(each, *arguments, options.part) for each in models])
    return {target: np.mean(values, axis=0) for target, values in scores.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--part", choices=["val", "test"], default="test")
    parser.add_argument("--data", type=Path, default=DATA)
    options = parser.parse_args()
    warnings.simplefilter("ignore", gcnkit.GcnkitWarning)
    print("| Fitted on | Predicted on | Default | Plain | Default's confidence − accuracy |")
    print("|---|---|--:|--:|--:|")
    is_behind = False
    for name in options.names:
        for target, ((score, excess), (plain_score, _)) in compare_models(name, options).items():
            is_behind |= score < plain_score - MAX_DEFICIT
            cells = [f"{100 * score:.1f}", f"{100 * plain_score:.1f}", f"{100 * excess:+.1f}"]
            cells = [name, target, *("" if "nan" in cell else cell for cell in cells)]
            print("|", " | ".join(cells), "|", flush=True)
    sys.exit(int(is_behind))


if __name__ == "__main__":
    main()
