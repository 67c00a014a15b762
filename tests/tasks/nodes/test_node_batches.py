"""Mini-batch training and layer-by-layer inference, against the whole graph at once."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from node_graphs import build_dataset

import gcnkit
from gcnkit.backends import override_backend
from gcnkit.nn.random_streams import RandomStreams
from gcnkit.preprocessing.examples import Examples
from gcnkit.storage import chunking
from gcnkit.storage.limits import limit_memory
from gcnkit.tasks.nodes import training
from gcnkit.tasks.nodes.model import NodeModel
from gcnkit.tasks.nodes.recipes import RECIPES
from gcnkit.tasks.nodes.training import FullBatchModule, MiniBatchModule
from gcnkit.training import inference, planner
from gcnkit.transforms import inputs


def generate_graph(node_count=300, directed=False, width=8, seed=0):
    """Return a weighted graph whose edges show three classes well and features poorly, and y."""
    rng, y = np.random.default_rng(seed), np.arange(node_count) % 3
    sources = rng.integers(node_count, size=6 * node_count)
    offsets = 3 * rng.integers(node_count // 3, size=len(sources))
    offsets += rng.random(len(sources)) < 0.1
    weights, targets = rng.uniform(0.5, 2, len(sources)), (sources + offsets) % node_count
    adjacency = sp.coo_array((weights, (sources, targets)), (node_count, node_count))
    x = (rng.normal(size=(node_count, width)) + 0.7 * np.eye(3, width)[y]).astype(np.float32)
    split = rng.choice(["train", "val", "test"], node_count, p=[0.5, 0.2, 0.3])
    return gcnkit.Graph.from_scipy(adjacency, x, {"label": y, "split": split}, directed=directed), y


def build_models(name, directed, sparse, **changes):
    """Return one network without dropout, in full-batch and in mini-batch mode."""
    graph, y = generate_graph(90, directed, 70 if sparse else 8)
    x = sp.csr_array(np.where(graph.features > 1, graph.features, 0)) if sparse else graph.features
    no_dropout = {"dropout": 0, "input_dropout": 0, "node_dropout": 0}
    recipe = replace(RECIPES[name], hidden=8, **no_dropout, **changes)
    labels = Examples.from_rows(np.arange(0, 90, 4), y)
    return [
        NodeModel(recipe, build_dataset(graph, x, labels, 3, mode), 3) for mode in (False, True)
    ]


@pytest.fixture
def small_chunks(monkeypatch):
    """Every table is split into chunks, and every input is computed on demand."""
    monkeypatch.setattr(inference, "_CHUNK_ENTRY_COUNT", 200)
    monkeypatch.setattr(inference, "_CHUNK_ROW_COUNT", 30)
    monkeypatch.setattr(inputs, "_MAX_CACHED_BYTES", 0)
    monkeypatch.setattr(training, "MAX_EXACT_VALIDATION_ENTRIES", 0)
    monkeypatch.setattr(chunking, "_CHUNK_SIZE", 256)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(
    ("directed", "sparse", "backend"),
    [(False, False, nullcontext), (True, True, nullcontext), (True, False, override_backend)],
)
def test_unsampled_batch_and_layerwise_inference_match_full_batch(name, directed, sparse, backend):
    with backend():
        full, batched = build_models(name, directed, sparse, consistency=0)
        for rows in (None, np.array([3, 50])):
            for embed in (False, True):
                actual, expected = (each.compute_outputs(rows, embed) for each in (batched, full))
                torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)

        results = []
        models = build_models(name, directed, sparse, consistency=0, labels=False)
        for module_class, model in zip((FullBatchModule, MiniBatchModule), models, strict=True):
            labels, streams = model.dataset.input_labels, RandomStreams(0)
            module = module_class(model, labels, labels)
            with torch.no_grad():
                validation_loss = module.compute_validation().loss
            weights = [weight.requires_grad_() for weight in model.network.weights.values()]
            (batch,) = module.iterate_batches(1, streams)
            loss = module.compute_loss(batch, streams)
            results.append([validation_loss, loss, *torch.autograd.grad(loss, weights)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_batch_hides_own_labels_and_shows_others():
    _, model = build_models("labels", False, False, batch_size=6)
    labels, streams, own, others = model.dataset.input_labels, RandomStreams(0), [], []
    module = MiniBatchModule(model, labels, labels)
    for epoch in range(1, 21):
        for model_input, targets, *_ in module.iterate_batches(epoch, streams):
            is_visible, count = model_input.inputs[-1].to_dense().sum(1), len(targets)
            own.extend(is_visible[:count].tolist())
            others.extend(is_visible[count:][model_input.field.nodes[count:] % 4 == 0].tolist())
    assert 0 < np.mean(own) < 0.06
    assert np.mean(others) > 0.5


@pytest.mark.parametrize("recipe", ["labels", "diffusion", "paper"])
def test_mini_batch_model_learns_and_round_trips(recipe, tmp_path):
    graph, _ = generate_graph(600)
    options = {"batch_size": 50, "fanout": [4, 3], "epochs": 40, "layers": 2, "hidden": 16}
    model = gcnkit.NodeClassifier(recipe=recipe, **options).fit(graph, "label", "split")
    assert model.metrics_["training"] == "mini-batch"
    assert 'mini-batches of 50 nodes with `fanout="4,3"`, as asked' in model.notes_[-1]
    assert model.metrics_["test"]["accuracy"] > 0.7  # The features alone give about 0.55.
    model.save(tmp_path / "model")
    assert gcnkit.load(tmp_path / "model").predict(graph).equals(model.predict(graph))


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("has_features", [True, False])
def test_low_memory_selects_batches_without_structural_features(has_features):
    graph, _ = generate_graph(3000)
    graph = graph if has_features else graph.replace(features=None)
    options = {"effort": "quick", "epochs": 2, "hidden": 32}
    unlimited = gcnkit.NodeClassifier(**options).fit(graph, "label", "split")
    assert unlimited.notes_[-1].startswith("Training is full-batch")
    model = gcnkit.NodeClassifier(memory="12MB", **options).fit(graph, "label", "split")
    assert "the whole graph at once would need about" in model.notes_[-1]
    state = model.model_.state.inputs
    assert state.degree_scale is state.embedding is None
    assert model.metrics_["test"]["accuracy"] > 0.8
    assert model.predict(graph).height == 3000


@pytest.mark.parametrize("estimator", [gcnkit.NodeClassifier, gcnkit.LinkPredictor])
def test_batch_size_zero_forces_full_batch(estimator, monkeypatch):
    graph, options = gcnkit.datasets.karate(), {"effort": "quick", "epochs": 2}
    expected = estimator(**options).fit(graph).predict(graph)
    assert estimator(batch_size=0, **options).fit(graph).predict(graph).equals(expected)
    monkeypatch.setattr(planner, "fits_in_memory", lambda byte_count, device: False)
    assert estimator(**options).fit(graph).metrics_["training"] == "mini-batch"
    assert estimator(batch_size=0, **options).fit(graph).metrics_["training"] == "full-batch"
    with pytest.raises(gcnkit.InputError, match="`fanout` does not apply with `batch_size=0`"):
        estimator(batch_size=0, fanout=5).fit(graph)
    with pytest.raises(gcnkit.InputError, match=r"memory.* allows 2 MB.*`batch_size` above 0"):
        estimator(batch_size=0, hidden=8192, memory="2MB").fit(graph)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("sparse", [False, True])
def test_stacked_table_beyond_memory_is_file_backed(sparse):
    dense = np.random.default_rng(0).normal(size=(500, 9)).clip(0).astype(np.float32)
    matrix = sp.csr_array(dense) if sparse else dense
    with limit_memory(50_000):
        stacked = chunking.stack_chunks(500, lambda rows: matrix[rows])
    base = stacked.data if sparse else stacked
    while not isinstance(base, np.memmap):
        base = base.base
    np.testing.assert_array_equal(stacked.toarray() if sparse else stacked, dense)


@pytest.mark.parametrize("fanout", [0, "0,5", "ten", "", 2.5, [], -2])
def test_invalid_fanout_is_rejected(fanout):
    with pytest.raises(gcnkit.InputError, match=r"`fanout` .* such as .*15,10"):
        gcnkit.NodeClassifier(fanout=fanout).fit(gcnkit.datasets.karate())
