"""Label propagation and the constant learner."""

import networkx as nx
import numpy as np
import pytest
from node_graphs import CONTEXT, build_dataset

from gcnkit import Graph
from gcnkit.learners.constant import ConstantLearner
from gcnkit.learners.label_propagation import PropagationLearner
from gcnkit.preprocessing.examples import Examples
from gcnkit.training.learner import TrainingSplit


def fit_and_predict(learner, network, labels):
    dataset = build_dataset(Graph.from_networkx(network), None, labels)
    split = TrainingSplit(labels, labels.select(slice(0)), dataset.objective)
    predictor = learner.fit_predictor(dataset, split, CONTEXT).predictor
    return predictor.predict_rows(dataset, None, CONTEXT)


def test_label_propagation_matches_its_series():
    network = nx.gnm_random_graph(40, 90, seed=0)
    network.add_node(40)
    labels = Examples(np.arange(6), np.arange(6) % 3)
    estimates = fit_and_predict(PropagationLearner(), network, labels)
    dense = nx.to_numpy_array(network)
    scale = np.maximum(dense.sum(1), 1) ** -0.5
    step = 0.9 * scale[:, None] * dense * scale
    totals = sum(np.linalg.matrix_power(step, k) for k in range(21))[:, :6] @ np.eye(3)[labels.y]
    is_reached = totals.sum(1) > 0
    expected = totals[is_reached] / totals[is_reached].sum(1, keepdims=True)
    assert estimates[is_reached] == pytest.approx(expected, abs=1e-4)
    assert estimates[40] == pytest.approx([1 / 3] * 3)


def test_constant_learner_predicts_class_frequencies():
    labels = Examples(np.arange(4), np.array([0, 0, 1, 2]))
    estimates = fit_and_predict(ConstantLearner(), nx.path_graph(6), labels)
    assert estimates.tolist() == [[0.5, 0.25, 0.25]] * 6
