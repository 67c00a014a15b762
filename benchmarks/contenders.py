"""The same GCN in each library: no bias, dropout 0.5, Adam, float32.

Run as a script, this is one contender in a process of its own. It answers each line of its input,
``step N`` or ``fit N``, with a line of JSON. Its arguments are the contender, the case, the case's
directory and the device.
"""

import json
import sys
import time
import warnings
from contextlib import nullcontext
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from cases import CASES, TEST, TRAIN, VAL, read_case
from torch.nn import functional


def import_pyg():
    """DGL's environment also runs this file, so each library is imported only when it is used."""
    return import_module("pyg_compat").import_pyg()


def read_clock(device):
    """Return the time, once the device has finished its queued work."""
    if device != "cpu":
        torch.cuda.synchronize(device)
    return time.perf_counter()


class Gcnkit:
    """Everything goes through the public ``NodeClassifier.fit``."""

    @staticmethod
    def import_library():
        import_module("gcnkit.estimators.nodes")

    def __init__(self, case, adjacency, features, labels, split_codes, device="cpu"):
        gcnkit = import_module("gcnkit")
        split = np.array(["train", "val", "test", ""])[split_codes]
        columns = {"label": labels, "split": split}
        self.graph = gcnkit.Graph.from_scipy(adjacency, features=features, nodes=columns)
        self.model = gcnkit.NodeClassifier(
            recipe="plain" if case.bfloat16 else "paper",
            hidden=case.widths[1],
            layers=len(case.widths) - 1,
            input_dropout=case.input_dropout,
            patience=0,
            val_size=0,
            device=device,
        )

    def time_steps(self, count):
        """Return the seconds of each step, or on a GPU one mean."""
        timestamps, nodes = [], self.graph.nodes
        split = nodes["split"].replace(["val", "test"], "")
        graph = self.graph.replace(nodes=nodes.with_columns(split))
        warmup_count = 2 if self.model.device == "cpu" else 128
        self.model.set_params(epochs=count + warmup_count)
        self.model.fit(
            graph, "label", "split", progress=lambda _: timestamps.append(read_clock("cpu"))
        )
        if self.model.device == "cpu":
            return np.diff(timestamps)[1:].tolist()
        # A GPU's epochs are reported in bursts of up to 64, each when its last epoch has finished.
        last = 63 + int(np.diff(timestamps[63:warmup_count]).argmax())
        return [(timestamps[-1] - timestamps[last]) / (len(timestamps) - 1 - last)]

    def run_fit(self, epochs):
        self.model.set_params(epochs=epochs).fit(self.graph, "label", "split")
        return self.model.metrics_["test"]["accuracy"]


class Peer:
    """A hand-written training loop. Subclasses supply the graph, the features and the layer."""

    fused = False

    def __init__(self, case, adjacency, features, labels, split_codes, device="cpu"):
        self.case, self.features, self.device = case, features, device
        self.y = torch.from_numpy(labels).to(device)
        self.edge_index = torch.from_numpy(np.stack(adjacency.nonzero())).long()
        rows = (np.flatnonzero(split_codes == split_code) for split_code in (TRAIN, VAL, TEST))
        self.rows = [torch.from_numpy(each).to(device) for each in rows]
        self.layers = None

    def initialize_model(self):
        torch.manual_seed(0)
        features = self.features
        if sp.issparse(features):
            features = sp.diags(1 / np.maximum(features.sum(1).A1, 1)) @ features
        self.x = self.make_features(features).to(self.device)
        self.graph = self.make_graph(self.edge_index.to(self.device))
        self.layers = torch.nn.ModuleList(self.make_layer(*w) for w in pairwise(self.case.widths))
        self.layers.to(self.device)
        groups = [
            {"params": self.layers[0].parameters(), "weight_decay": 5e-4},
            {"params": self.layers[1:].parameters()},
        ]
        self.optimizer = torch.optim.Adam(groups, lr=0.01, fused=self.fused)

    def make_features(self, features):
        return torch.from_numpy(features.toarray() if sp.issparse(features) else features)

    def drop_features(self):
        return functional.dropout(self.x, self.case.input_dropout)

    def convolve(self, layer, x):
        return layer(x, self.graph)

    def forward(self, training):
        x = self.drop_features() if training and self.case.input_dropout else self.x
        for layer in self.layers[:-1]:
            x = functional.dropout(self.convolve(layer, x).relu(), 0.5, training)
        return self.convolve(self.layers[-1], x)

    def run_step(self):
        rows = self.rows[TRAIN]
        self.optimizer.zero_grad()
        with torch.autocast(self.device, torch.bfloat16) if self.case.bfloat16 else nullcontext():
            loss = functional.cross_entropy(self.forward(True)[rows], self.y[rows])
        loss.backward()
        self.optimizer.step()

    @torch.no_grad()
    def evaluate_split(self, split_code):
        outputs, y = self.forward(False)[self.rows[split_code]], self.y[self.rows[split_code]]
        accuracy = (outputs.argmax(1) == y).float().mean().item()
        return functional.cross_entropy(outputs, y).item(), accuracy

    def time_steps(self, count):
        """Return the seconds of each step, or on a GPU one mean."""
        if self.layers is None:
            self.initialize_model()
            self.run_step()
        timestamps, group_size = [read_clock(self.device)], 1 if self.device == "cpu" else count
        for _ in range(count // group_size):
            for _ in range(group_size):
                self.run_step()
            timestamps.append(read_clock(self.device))
        return (np.diff(timestamps) / group_size).tolist()

    def run_fit(self, epochs):
        self.initialize_model()
        for _ in range(epochs):
            self.run_step()
            self.evaluate_split(VAL)
        return self.evaluate_split(TEST)[1]


class TutorialPyg(Peer):
    """Dense features, and ``edge_index`` normalized in every call."""

    @staticmethod
    def import_library():
        import_pyg()

    def make_graph(self, edge_index):
        return edge_index

    def make_layer(self, in_width, out_width):
        return import_pyg().nn.GCNConv(in_width, out_width, bias=False)


class TunedPyg(TutorialPyg):
    """The adjacency normalized once as sparse CSR, sparse features, and fused Adam."""

    fused = True

    def make_graph(self, edge_index):
        matrix = build_normalized_csr(edge_index, len(self.y))
        return matrix.to(torch.bfloat16) if self.case.bfloat16 else matrix

    def make_layer(self, in_width, out_width):
        return import_pyg().nn.GCNConv(in_width, out_width, bias=False, normalize=False)

    def make_features(self, features):
        if not sp.issparse(features):
            return torch.from_numpy(features)
        features = features.sorted_indices()
        return torch.sparse_csr_tensor(
            features.indptr, features.indices, features.data, features.shape
        )

    def drop_features(self):
        x, values = self.x, functional.dropout(self.x.values(), self.case.input_dropout)
        return torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)


def build_normalized_csr(edge_index, size):
    pyg = import_pyg()
    edges = pyg.nn.conv.gcn_conv.gcn_norm(edge_index, num_nodes=size)
    return pyg.utils.to_torch_csr_tensor(*edges, size=size)


class Dgl(Peer):
    @staticmethod
    def import_library():
        import_module("dgl.nn")

    def make_graph(self, edge_index):
        graph = import_module("dgl").graph(tuple(edge_index), num_nodes=len(self.y))
        return graph.add_self_loop().int()

    def make_layer(self, in_width, out_width):
        return import_module("dgl.nn").GraphConv(in_width, out_width, bias=False)

    def convolve(self, layer, x):
        return layer(self.graph, x)


CONTENDERS = {"gcnkit": Gcnkit, "tutorial PyG": TutorialPyg, "tuned PyG": TunedPyg, "DGL": Dgl}


def read_megabytes(field):
    """Return VmRSS, the current resident memory of this process, or VmHWM, its peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def serve_requests(name, case, directory, device="cpu"):
    warnings.simplefilter("ignore")
    CONTENDERS[name].import_library()
    idle_megabytes = read_megabytes("VmRSS")
    contender = CONTENDERS[name](CASES[case], *read_case(Path(directory)), device)
    for line in sys.stdin:
        job, count = line.split()
        start = read_clock(device)
        result = (contender.time_steps if job == "step" else contender.run_fit)(int(count))
        times = result if job == "step" else [read_clock(device) - start]
        response = {"times": times, "memory": read_megabytes("VmHWM") - idle_megabytes}
        if device != "cpu":
            response["gpu_memory"] = torch.cuda.max_memory_allocated(device) / 2**20
            torch.cuda.empty_cache()  # The next contender needs the memory.
        print(json.dumps(response | {"accuracy": result if job == "fit" else None}), flush=True)


if __name__ == "__main__":
    serve_requests(*sys.argv[1:])
