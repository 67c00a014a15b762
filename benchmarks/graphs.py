"""Measure whole-graph prediction: its scores, and an epoch beside PyTorch Geometric.

python benchmarks/graphs.py folds [NCI1 PROTEINS MUTAG] [--seeds 1]
python benchmarks/graphs.py molecules [ESOL BBBP] [--seeds 5]
python benchmarks/graphs.py assays [tox21] [--seeds 5]
python benchmarks/graphs.py epoch [NCI1]
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import cases
import numpy as np
import torch
from pyg_compat import import_pyg
lazy from rdkit import Chem, rdBase
lazy from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
lazy from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
lazy from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
lazy from sklearn.metrics import roc_auc_score, root_mean_squared_error
lazy from torch import nn
lazy from torch_geometric import nn as geometric
lazy from torch_geometric.data import Data
lazy from torch_geometric.loader import DataLoader

import gcnkit

DATA_SETS = {
    "folds": ["NCI1", "PROTEINS"],
    "molecules": ["ESOL", "BBBP"],
    "assays": ["tox21"],
    "epoch": ["NCI1"],
}
MOLECULES = {
    "ESOL": ("delaney-processed.csv", "measured log solubility in mols per litre", "rmse"),
    "BBBP": ("BBBP.csv", "p_np", "roc_auc"),
}
WIDTH, LAYERS, BATCH_SIZE = 64, 3, 128
ROUNDS, EPOCHS = 3, 3


def print_scores(scores):
    for name, values in scores.items():
        formatted = " ".join(f"{value:.3f}" for value in values)
        print(
            f"  {name:34} {np.mean(values):.4f} ± {np.std(values):.4f}  ({formatted})", flush=True
        )


def measure_folds(name, options):
    """Print the accuracy over 10 folds, each with its own validation set."""
    graphs = gcnkit.read_graphs(options.data / "tu" / f"{name}.zip")
    for seed in range(options.seeds or 1):
        start = time.perf_counter()
        model = gcnkit.GraphClassifier(seed=seed, folds=10).fit(graphs)
        baselines = model.compare_baselines()["baselines"]
        seconds = time.perf_counter() - start
        print_scores(
            {f"seed {seed}": [fold["test"]["accuracy"] for fold in model.metrics_["folds"]]}
        )
        print(f"  without edges {baselines['features_only']['accuracy']:.4f}")
        print(f"  {seconds:.0f} s with the baselines, on {torch.get_num_threads()} threads")


def split_like_moleculenet(molecules):
    """Split as DeepChem does: scaffolds of one size are taken from the end of the file first."""
    groups = defaultdict(list)
    for row, molecule in enumerate(molecules):
        if molecule is not None:
            groups[MurckoScaffoldSmiles(mol=molecule)].append(row)
    count = sum(map(len, groups.values()))
    splits, train, val = np.full(len(molecules), None), 0, 0
    for rows in sorted(groups.values(), key=lambda rows: (len(rows), rows[0]), reverse=True):
        if train + len(rows) <= 0.8 * count:
            splits[rows], train = "train", train + len(rows)
        elif train + val + len(rows) <= 0.9 * count:
            splits[rows], val = "val", val + len(rows)
        else:
            splits[rows] = "test"
    return splits


def score_random_forest(molecules, label_set, seed):
    """Return the test score of 500 trees on Morgan fingerprints of radius 2."""
    fingerprint = GetMorganGenerator(radius=2, fpSize=1024).GetFingerprintAsNumPy
    (x, y), (x_test, y_test) = (
        ([fingerprint(molecules[row]) for row in rows], label_set.y[rows])
        for rows in (label_set.train, label_set.test)
    )
    if label_set.codec.kind == "number":
        forest = RandomForestRegressor(500, max_features=1 / 3, random_state=seed).fit(x, y)
        return root_mean_squared_error(y_test, forest.predict(x_test))
    forest = RandomForestClassifier(500, random_state=seed).fit(x, y)
    return roc_auc_score(y_test, forest.predict_proba(x_test)[:, 1])


def measure_molecules(name, options):
    """Print test scores on the default scaffold split of each seed, and on MoleculeNet's."""
    file, label, key = MOLECULES[name]
    graphs = gcnkit.read_graphs(options.data / "molecules" / file)
    with rdBase.BlockLogs():
        texts = graphs.graph_table.columns[graphs.collection.columns["smiles"]]
        parsed = list(map(Chem.MolFromSmiles, texts))
    estimator = gcnkit.GraphRegressor if key == "rmse" else gcnkit.GraphClassifier
    for title, split in (("default", None), ("MoleculeNet", split_like_moleculenet(parsed))):
        scores = defaultdict(list)
        for seed in range(options.seeds or 5):
            model = estimator(seed=seed).fit(graphs, label, split)
            features_only = model.compare_baselines()["baselines"]["features_only"]
            forest = score_random_forest(parsed, model.evaluation_.label_set, seed)
            scores[f"{title} split, gcnkit"].append(model.metrics_["test"][key])
            scores[f"{title} split, without edges"].append(features_only[key])
            scores[f"{title} split, random forest"].append(forest)
        print_scores(scores)


def measure_assays(name, options):
    """Print the mean ROC AUC over all assay columns, on a random 80/10/10 split."""
    graphs = gcnkit.read_graphs(options.data / "molecules" / f"{name}.csv")
    assays = [column for column in graphs.graph_table.columns.columns if column != "smiles"]
    models = (
        gcnkit.GraphClassifier(seed=seed).fit(graphs, assays, "random")
        for seed in range(options.seeds or 5)
    )
    print_scores({"gcnkit": [model.metrics_["test"]["roc_auc"] for model in models]})


def build_pyg_epoch(graphs, recipe):
    """Return a timer for an epoch of the same network, with a DataLoader and fused Adam."""
    import_pyg()
    node_types = np.unique(graphs.nodes["label"], return_inverse=True)[1]
    x = torch.eye(node_types.max() + 1)[node_types]
    y = np.unique(graphs.graph_table.columns["label"], return_inverse=True)[1]
    starts = np.append(0, np.bincount(graphs.graph_index).cumsum())
    items = [
        Data(x[a:b], torch.tensor(np.array(graphs.adjacency[a:b, a:b].nonzero())).long(), y=label)
        for a, b, label in zip(starts[:-1], starts[1:], y.tolist(), strict=True)
    ]
    loader = DataLoader(items, BATCH_SIZE, shuffle=True)
    residual = recipe == "residual"
    first = nn.Linear(x.shape[1], WIDTH) if residual else nn.Identity()
    layer = geometric.GraphConv if residual else geometric.GCNConv
    widths = [WIDTH if residual else x.shape[1], *[WIDTH] * (LAYERS - 1)]
    layers = nn.ModuleList(layer(width, WIDTH) for width in widths)
    norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in widths)
    head = nn.Sequential(nn.Linear(3 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, y.max() + 1))
    optimizer = torch.optim.Adam(
        nn.ModuleList([first, layers, norms, head]).parameters(), fused=True
    )
    pools = geometric.global_add_pool, geometric.global_mean_pool, geometric.global_max_pool

    def time_epoch():
        start = time.perf_counter()
        for batch in loader:
            h = first(batch.x)
            for conv, norm in zip(layers, norms, strict=True):
                z = conv(h, batch.edge_index)
                h = h + norm(z).relu() if residual else z.relu()
            outputs = head(torch.cat([pool(h, batch.batch) for pool in pools], dim=1))
            optimizer.zero_grad()
            nn.functional.cross_entropy(outputs, batch.y).backward()
            optimizer.step()
        return time.perf_counter() - start

    return time_epoch


def measure_epoch(name, options):
    """Print the median epoch time without dropout, alternating with PyTorch Geometric."""
    graphs = gcnkit.read_graphs(options.data / "tu" / f"{name}.zip")
    sizes = {"hidden": WIDTH, "layers": LAYERS, "batch_size": BATCH_SIZE, "dropout": 0}
    for recipe in ("paper", "residual"):
        model = gcnkit.GraphClassifier(
            recipe=recipe, epochs=EPOCHS + 1, val_size=0, test_size=0, **sizes
        )
        time_peer_epoch, own_seconds, peer_seconds, timestamps = (
            build_pyg_epoch(graphs, recipe),
            [],
            [],
            [],
        )
        time_peer_epoch()
        for _ in range(ROUNDS):
            model.fit(
                graphs,
                progress=lambda _, timestamps=timestamps: timestamps.append(time.perf_counter()),
            )
            own_seconds += np.diff(timestamps[-EPOCHS - 1 :]).tolist()
            peer_seconds += [time_peer_epoch() for _ in range(EPOCHS)]
        a, b = 1000 * median(own_seconds), 1000 * median(peer_seconds)
        print(f"  {recipe:9} gcnkit {a:.0f} ms, PyTorch Geometric {b:.0f} ms: {b / a:.1f}x")


BENCHMARKS = {
    "folds": measure_folds,
    "molecules": measure_molecules,
    "assays": measure_assays,
    "epoch": measure_epoch,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=DATA_SETS)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--data", type=Path, default=cases.DATA, help="holds tu/ and molecules/")
    options = parser.parse_args()
    for name in options.names or DATA_SETS[options.benchmark]:
        print(name)
        BENCHMARKS[options.benchmark](name, options)


if __name__ == "__main__":
    main()
