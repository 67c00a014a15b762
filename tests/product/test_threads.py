"""Whole fits on two threads. The other tests run on one, so that two can run at once."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
import torch

import gcnkit
from gcnkit.backends import dispatch
from gcnkit.kernels.threads import ParallelKernel

NODE_COUNT = 300


def create_graph():
    adjacency = sp.random_array((NODE_COUNT, NODE_COUNT), density=0.02, rng=0) > 0
    features = np.random.default_rng(0).normal(size=(NODE_COUNT, 64))
    return gcnkit.Graph.from_scipy(adjacency, features, {"label": features[:, :3].argmax(1)})


def create_molecules():
    chains = [("C" * n + end, n + len(end) / 3) for n in range(1, 21) for end in ("", "O")]
    return pl.DataFrame(chains, ["smiles", "label"], orient="row")


@pytest.mark.parametrize(
    ("estimator_class", "options", "create_data"),
    [
        (gcnkit.NodeClassifier, {"recipe": "paper"}, create_graph),
        (gcnkit.NodeClassifier, {"recipe": "residual"}, create_graph),
        (
            gcnkit.NodeClassifier,
            {"recipe": "plain", "batch_size": 100, "fanout": "3,3"},
            create_graph,
        ),
        (gcnkit.LinkPredictor, {"effort": "quick"}, create_graph),
        (gcnkit.NodeEmbedder, {"dim": 8}, create_graph),
        (gcnkit.NodeEmbedder, {"method": "node2vec", "q": 2, "dim": 128}, create_graph),
        (gcnkit.GraphRegressor, {"recipe": "residual"}, create_molecules),
    ],
)
def test_fit_on_two_threads_matches_one(monkeypatch, estimator_class, options, create_data):
    thread_counts, call, previous = [], ParallelKernel.__call__, torch.get_num_threads()

    def record_call(kernel, thread_count, *arguments):
        thread_counts.append(thread_count)
        call(kernel, thread_count, *arguments)

    def compute_embeddings(thread_count):
        torch.set_num_threads(thread_count)
        return (
            estimator_class(epochs=2, **options)
            .fit(create_data())
            .transform(create_data())
            .drop("id")
            .to_numpy()
        )

    monkeypatch.setattr(ParallelKernel, "__call__", record_call)
    monkeypatch.setattr(dispatch, "_MIN_WORK_PER_THREAD", 0)
    try:
        one, two = compute_embeddings(1), compute_embeddings(2)
    finally:
        torch.set_num_threads(previous)
    assert max(thread_counts) == 2
    assert np.linalg.norm(two - one) < 1e-3 * np.linalg.norm(one)
