"""The paper's comparison of propagation rules (its table 3), under its protocol.

python benchmarks/propagation_rules.py [--name cora] [--runs 100] [--data DIR]
"""

import argparse
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch

import gcnkit
from gcnkit.backends import get_backend
from gcnkit.nn import normalize_adjacency
from gcnkit.preprocessing.examples import Examples
from gcnkit.preprocessing.labels import read_label_set
from gcnkit.sampling.receptive_field import GraphOperator
from gcnkit.tasks.nodes.model import NodeDataset
from gcnkit.tasks.nodes.recipes import PAPER
from gcnkit.tasks.nodes.training import NodeLearner
from gcnkit.training.context import RunContext
from gcnkit.training.learner import TrainingSplit
from gcnkit.training.objectives import ClassificationObjective
from gcnkit.transforms.inputs import TrainingInputs

CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class RuleInputs(TrainingInputs):
    """Inputs whose layers sum the products with the operator's matrices, each with own weights."""

    operator: GraphOperator

    def get_operator(self, config):
        return self.operator


def build_rules(graph):
    """Return each rule's matrices, and the paper's figure for Cora."""
    with_loops, without_loops = (
        normalize_adjacency(graph.adjacency, self_loops=loops).to_scipy()
        for loops in ("add", "none")
    )
    identity = sp.eye_array(graph.num_nodes, dtype=np.float32, format="csr")
    return {
        "renormalised": ([with_loops], 81.5),
        "first-order": ([identity, without_loops], 80.0),
        "first-order term only": ([without_loops], 80.5),
        "single parameter": ([identity + without_loops], 79.2),
        "no graph": ([identity], 55.1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--name", default="cora")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument(
        "--data", help="a directory of Planetoid files; by default they are downloaded"
    )
    options = parser.parse_args()
    graph = gcnkit.datasets.planetoid(options.name, options.data)
    labels = read_label_set(graph.node_table, "label", "split")
    train, validation, test = (
        Examples.from_rows(rows, labels.y) for rows in (labels.train, labels.val, labels.test)
    )
    split = TrainingSplit(train, validation, ClassificationObjective(len(labels.codec.classes)))
    for name, (matrices, published) in build_rules(graph).items():
        inputs = RuleInputs(graph, graph.features, CPU, GraphOperator(matrices, CPU))
        dataset, scores = NodeDataset(inputs, split.objective, train), []
        for seed in range(options.runs):
            context = RunContext(get_backend(CPU), seed)
            predictor = NodeLearner(PAPER).fit_predictor(dataset, split, context).predictor
            outputs = predictor.predict_rows(dataset, test.rows, context).numpy()
            scores.append(100 * np.mean(outputs.argmax(1) == test.y))
        paper = f"  (paper: {published})" if options.name == "cora" else ""
        print(f"{name:22} {np.mean(scores):.1f} ± {np.std(scores):.1f}{paper}", flush=True)


if __name__ == "__main__":
    main()
