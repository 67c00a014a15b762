"""The nearest peer of each feature: pandas, PyTorch Geometric, scikit-learn and ``torch.save``.

Each builder takes an input's directory, and returns the function to time. Imports are lazy, since
cold runs pay for them.
"""

import os
from functools import lru_cache, partial

from survey_features import EPOCHS, FEW_EPOCHS, GRAPH_OPTIONS, TOP_K, list_paths, read_hub_id
lazy import joblib
lazy import numpy as np
lazy import pandas as pd
lazy import scipy.sparse as sp
lazy import torch
lazy from cases import Case
lazy from contenders import TunedPyg, TutorialPyg
lazy from pyg_compat import import_pyg
lazy from sklearn.feature_extraction.text import TfidfVectorizer
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.svm import LinearSVC
lazy from torch_geometric import nn
lazy from torch_geometric.data import Data
lazy from torch_geometric.explain import Explainer, GNNExplainer
lazy from torch_geometric.loader import DataLoader
lazy from torch_geometric.transforms import RandomLinkSplit
lazy from torch_geometric.utils import k_hop_subgraph, to_undirected, unbatch_edge_index

# As many gradients as gcnkit's explanation takes at most. GNNExplainer's default is 100.
EXPLAINER_EPOCHS = 16
CHUNK_ROW_COUNT = 256


def _read_graph(directory):
    import_pyg()
    edges, nodes, features = list_paths(directory)
    edges, nodes = (pd.read_csv(path, engine="pyarrow") for path in (edges, nodes))
    codes, ids = pd.factorize(pd.concat([nodes["id"], edges["source"], edges["target"]]))
    indices = torch.from_numpy(codes[len(nodes) :]).view(2, -1)
    if features is None:
        x = sp.identity(len(ids), np.float32, "csr")
    else:
        x = np.load(features) if features.suffix == ".npy" else sp.csr_matrix(sp.load_npz(features))
    return nodes, to_undirected(indices, num_nodes=len(ids)), x


load_graph = lru_cache(maxsize=2)(_read_graph)


def _build_network(directory, widths=None, input_dropout=0.5):
    """Tuned PyG. Without ``widths`` it is the paper's network for the labels."""
    nodes, edge_index, x = load_graph(directory)
    classes, labels = np.unique(nodes["label"], return_inverse=True)
    splits = nodes["split"].map({"train": 0, "val": 1, "test": 2}).to_numpy()
    case = Case("", (x.shape[1], *(widths or (16, len(classes)))), input_dropout=input_dropout)
    adjacency = sp.coo_array((np.ones(edge_index.shape[1]), edge_index.numpy()), (len(nodes),) * 2)
    network = TunedPyg(case, adjacency, x, labels, splits)
    if not sp.issparse(x):
        network.drop_features = partial(TutorialPyg.drop_features, network)
    return network


def _export_state(network, directory):
    """Weights for each node are of no use without the ids."""
    ids = [] if list_paths(directory)[2] else load_graph(directory)[0]["id"].tolist()
    return {"weights": network.layers.state_dict(), "ids": ids}


def _load_state(directory, name):
    return torch.load(directory / f"{name}.pt")


def _restore_state(network, state):
    """Normalize the graph and scale the features, as gcnkit does in every call."""
    network.initialize_model()
    network.layers.load_state_dict(state["weights"])


def build_nodes_call(directory):
    network = _build_network(directory)

    def fit():
        network.run_fit(EPOCHS)
        return _export_state(network, directory)

    return fit


def build_predict_call(directory):
    network, state = _build_network(directory), _load_state(directory, "nodes-paper")

    @torch.no_grad()
    def run_once():
        _restore_state(network, state)
        probabilities = network.forward(False).softmax(1)
        confidence, best = (each.numpy() for each in probabilities.max(1))
        first = {"id": load_graph(directory)[0]["id"], "prediction": best, "confidence": confidence}
        return pd.concat(
            [pd.DataFrame(first), pd.DataFrame(probabilities.numpy(), copy=False)], axis=1
        )

    return run_once


def build_explain_call(directory):
    """GNNExplainer on the node's two hops, with a mask on the edges and one on the columns."""
    (table, edge_index, x), state = load_graph(directory), _load_state(directory, "nodes-paper")
    first, second = state["weights"].values()
    node = int((table["id"] == read_hub_id(directory)).argmax())

    def run_once():
        subgraph_nodes, edges, index, _ = k_hop_subgraph(node, 2, edge_index, True, len(table))
        rows, weight = x[subgraph_nodes.numpy()], first
        if not isinstance(rows, np.ndarray):  # It takes dense rows, so unused columns are cut.
            used = np.unique(rows.indices)
            rows, weight = rows[:, used].toarray(), first[:, used]
        model = nn.GCN(rows.shape[1], len(first), 2, len(second), bias=False)
        model.load_state_dict({"convs.0.lin.weight": weight, "convs.1.lin.weight": second})
        task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
        masks = "common_attributes", "object"
        explainer = Explainer(model, GNNExplainer(EXPLAINER_EPOCHS), "model", task, *masks)
        return explainer(torch.from_numpy(rows), edges, index=int(index))

    return run_once


def build_save_call(directory):
    state = _load_state(directory, "nodes-paper")

    def run_once():
        with (directory / "copy.pt").open("wb") as file:
            torch.save(state, file)
            os.fsync(file.fileno())

    return run_once


def _encode_nodes(network):
    first, second = network.layers
    return second(first(network.x, network.graph).relu(), network.graph)


def build_links_call(directory):
    network = _build_network(directory, (32, 16), 0)
    data = Data(edge_index=network.edge_index, num_nodes=len(network.y))

    def fit():
        splitter = RandomLinkSplit(
            0.05, 0.1, True, split_labels=True, add_negative_train_samples=False
        )
        train, *held_out = splitter(data)
        network.edge_index = train.edge_index
        network.initialize_model()
        model = nn.GAE(network.layers)
        for _ in range(EPOCHS):
            network.optimizer.zero_grad()
            model.recon_loss(_encode_nodes(network), train.pos_edge_label_index).backward()
            network.optimizer.step()
        z = _encode_nodes(network).detach()
        for split in held_out:
            model.test(z, split.pos_edge_label_index, split.neg_edge_label_index)
        return _export_state(network, directory)

    return fit


def build_top_k_call(directory):
    """Every dot product, in chunks of rows, without the known links."""
    network, state = _build_network(directory, (32, 16), 0), _load_state(directory, "links-paper")

    @torch.no_grad()
    def run_once():
        _restore_state(network, state)
        z, best = _encode_nodes(network), []
        starts, targets = network.graph.crow_indices(), network.graph.col_indices()
        for first in range(0, len(z), CHUNK_ROW_COUNT):
            scores, indices = (
                z[first : first + CHUNK_ROW_COUNT] @ z.T,
                starts[first:][: CHUNK_ROW_COUNT + 1],
            )
            scores[
                torch.repeat_interleave(indices.diff()), targets[indices[0] : indices[-1]]
            ] = -torch.inf
            best.append(scores.topk(TOP_K))
        return best

    return run_once


def build_graphs_call(directory):
    """Three layers of 64, pooled by sum, mean and maximum, with a ``DataLoader`` and fused Adam."""
    table, (nodes, edge_index, _) = pd.read_csv(directory / "graphs.csv"), load_graph(directory)
    size = len(nodes) // len(table)
    edges = unbatch_edge_index(edge_index, torch.arange(len(nodes)) // size)
    x, pools = torch.ones(size, 1), (nn.global_add_pool, nn.global_mean_pool, nn.global_max_pool)
    splits = {
        name: [Data(x, edges[row], y=y) for row, y in split["label"].items()]
        for name, split in table.groupby("split")
    }

    def fit():
        model = torch.nn.ModuleList([nn.GCN(1, 64, 3), nn.MLP([3 * 64, 64, 2], norm=None)])
        optimizer = torch.optim.Adam(model.parameters(), fused=True)

        def iterate_losses(split):
            for batch in DataLoader(
                splits[split], GRAPH_OPTIONS["batch_size"], shuffle=split == "train"
            ):
                h = model[0](batch.x, batch.edge_index).relu()
                outputs = model[1](torch.cat([pool(h, batch.batch) for pool in pools], dim=1))
                yield torch.nn.functional.cross_entropy(outputs, batch.y)

        for _ in range(FEW_EPOCHS):
            for loss in iterate_losses("train"):
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            with torch.no_grad():
                sum(iterate_losses("val"))
        with torch.no_grad():
            return sum(iterate_losses("test"))

    return fit


def _build_classifier(directory):
    table = pd.read_csv(directory / "documents.csv", engine="pyarrow")
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    return table, make_pipeline(vectorizer, LinearSVC(dual=True, tol=1e-2))


def build_text_call(directory):
    table, model = _build_classifier(directory)

    def fit():
        train, held_out = (table[(table["split"] == "train") == side] for side in (True, False))
        model.fit(train["text"], train["label"]).score(held_out["text"], held_out["label"])
        return model

    return fit


def build_predict_text_call(directory):
    return partial(
        joblib.load(directory / "text.joblib").predict, _build_classifier(directory)[0]["text"]
    )


PEERS = {
    "read": lambda directory: partial(_read_graph, directory),
    "nodes-paper": build_nodes_call,
    "predict-paper": build_predict_call,
    "explain-paper": build_explain_call,
    "save": build_save_call,
    "load": lambda directory: partial(_load_state, directory, "nodes-paper"),
    "links-paper": build_links_call,
    "top-k-paper": build_top_k_call,
    "graphs-paper": build_graphs_call,
    "text": build_text_call,
    "predict-text": build_predict_text_call,
}


def build_call(name, directory):
    return PEERS[name](directory)


def save_model(name, directory, model):
    if name == "text":
        joblib.dump(model, directory / "text.joblib")
    else:
        torch.save(model, directory / f"{name}.pt")
