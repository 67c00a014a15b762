from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata

import gcnkit
from gcnkit import Graph, InputError, LinkPredictor
from gcnkit.backends import get_backend, override_backend
from gcnkit.models.node_networks import NodeNetwork
from gcnkit.nn.random_streams import NO_DROPOUT
from gcnkit.preprocessing.columns import fit_without_labels
from gcnkit.storage.limits import limit_memory
from gcnkit.tasks.links import training
from gcnkit.tasks.links.inputs import LinkInputs
from gcnkit.tasks.links.options import LinkOptions
from gcnkit.tasks.links.planning import GraphSizes, choose_plan
from gcnkit.tasks.links.predictor import build_network
from gcnkit.tasks.links.recipes import AUTO, PAPER, LinkPlan
from gcnkit.tasks.links.split import Links, split_links
from gcnkit.tasks.links.training import EdgeMaskSampler, LinkTrainingModule
from gcnkit.training import checkpoints

CPU = torch.device("cpu")
NETWORK = nx.planted_partition_graph(12, 25, 0.3, 0.003, seed=0)
TOPICS = np.eye(12)[np.arange(300) // 25] + np.random.default_rng(0).normal(0, 0.3, (300, 12))
GRAPH = Graph.from_scipy(nx.to_scipy_sparse_array(NETWORK, range(300)), TOPICS)
QUICK = {"effort": "quick", "epochs": 20, "hidden": 16}


def build_inputs(graph, recipe, links=None):
    encoder = fit_without_labels(graph.node_table, (), raw=recipe.is_autoencoder)
    matrix, sides = (links or Links.from_graph(graph)).to_matrix(), np.zeros(graph.num_nodes)
    sizes = GraphSizes.from_graph(graph, encoder, CPU)
    return LinkInputs.fit_state(graph, matrix, encoder, sides, LinkPlan(recipe, 1), sizes)


def get_weights(model):
    return [member.predictor.weights for member in model.model_.ensembles[0].members]


def test_autoencoder_matches_paper_formula():
    rng, adjacency = np.random.default_rng(0), nx.to_numpy_array(nx.gnm_random_graph(20, 50, 0))
    x, pairs = rng.random((20, 6), np.float32), torch.tensor(rng.integers(20, size=(2, 90))).int()
    inputs = build_inputs(Graph.from_scipy(adjacency, x), PAPER)
    network = build_network(PAPER, inputs, 0, 0)
    weights = [weight.requires_grad_() for weight in network.weights.values()]
    assert [tuple(weight.shape) for weight in weights] == [(6, 32), (32, 16)]
    scales = (adjacency.sum(1) + 1) ** -0.5
    a = torch.tensor(scales[:, None] * (adjacency + np.eye(20)) * scales).float()
    z = a @ (a @ torch.tensor(x) @ weights[0]).relu() @ weights[1]
    expected = (z @ z.T)[*pairs]
    actual = network(inputs.build_model_input(network, PAPER, False), pairs, None, NO_DROPOUT)
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(each.sin().sum(), weights) for each in (actual, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("kind", ["narrow", "wide", "sparse", "none"])
@pytest.mark.parametrize("recipe", [AUTO, PAPER], ids=["auto", "paper"])
@settings(max_examples=5)
@given(seed=st.integers(0, 99), layers=st.integers(1, 4))
def test_unsampled_batch_and_layerwise_inference_equal_full_batch(recipe, kind, seed, layers):
    rng, recipe = np.random.default_rng(seed), replace(recipe, hidden=8, layers=layers)
    features = {
        "narrow": rng.normal(size=(60, 5)),
        "wide": rng.normal(size=(60, 40)),
        "sparse": sp.random_array((60, 80), density=0.1, rng=seed),
        "none": None,
    }[kind]
    graph = Graph.from_scipy(sp.random_array((60, 60), density=0.03, rng=seed), features)
    inputs, rows = build_inputs(graph, recipe), rng.choice(60, 7, replace=False)
    network = build_network(recipe, inputs, 1, 0)
    weights = [w.requires_grad_() for n, w in network.weights.items() if n in ("input0", "shift")]
    field = inputs.sampler.sample_field(rows, recipe.fanouts, seed)
    model_input = network.encoder.build_nested_input(field, [inputs.get_node_features(recipe)])
    actual = network.normalize_vectors(network.encoder(model_input, NO_DROPOUT))
    expected = inputs.encode_nodes(network, recipe)
    torch.testing.assert_close(actual, expected[rows], atol=1e-4, rtol=1e-4)
    gradients = [
        torch.autograd.grad(z.sin().sum(), weights, materialize_grads=True)
        for z in (actual, expected[rows])
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
    batched = replace(inputs, structure=inputs.structure.with_batch_mode(True))
    torch.testing.assert_close(
        batched.encode_nodes(network, recipe), expected, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("directed", [False, True])
def test_weights_of_later_rows_do_not_change_training(directed):
    pairs = np.random.default_rng(0).permutation(np.array(NETWORK.edges))
    sources, targets = np.vstack([pairs, pairs[:200], pairs[200:400, ::-1]]).T
    days = np.arange(len(sources))

    def fit_model(is_edited):
        weights = np.where(is_edited, 1 + days % 50, 1)
        edges = {"source": sources, "target": targets, "weight": weights, "day": days}
        model = LinkPredictor(**QUICK).fit(gcnkit.read_graph(edges, time="day", directed=directed))
        return get_weights(model), model.metrics_["val"]

    expected = fit_model(False)
    np.testing.assert_equal(fit_model(days >= 0.9 * len(pairs)), expected)
    assert fit_model(days < 100)[1] != expected[1]


def test_edge_mask_removes_links_from_adjacency_and_degrees():
    graph = Graph.from_networkx(nx.cycle_graph(90))
    links, sides = Links.from_graph(graph), np.zeros(90, np.int8)
    train, val, test = split_links(links, sides, 0.05, 0.1, 0, get_backend(CPU))
    sampler, trained = (
        EdgeMaskSampler(build_inputs(graph, AUTO, train.links), train, AUTO, 0),
        set(),
    )
    for epoch in (1, 2, 3):
        inputs, pairs, link_count, _ = sampler.sample_examples(epoch, np.random.default_rng(0))
        adjacency = inputs.adjacency.to_dense().numpy()
        assert not adjacency[*np.hstack([pairs.numpy(), val.pairs, test.pairs])].any()
        degrees = np.count_nonzero(adjacency, axis=1)
        assert np.array_equal(rankdata(inputs.degree_features.matrix[:, 0]), rankdata(degrees))
        trained |= set(map(tuple, pairs[:, :link_count].T.tolist()))
    assert len(trained) == len(train.links) // 3 * 3


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_mini_batch_graph_excludes_its_links_and_held_out_links(recipe, monkeypatch):
    steps, sample_batch = [], LinkTrainingModule._sample_batch

    def record_batch(module, examples, seed):
        adjacency = examples.inputs.sampler.slice_rows(np.arange(300)).to_dense().numpy()
        steps.append((examples, adjacency))
        return sample_batch(module, examples, seed)

    monkeypatch.setattr(LinkTrainingModule, "_sample_batch", record_batch)
    options = {"effort": "quick"} if recipe == "auto" else {}
    model = LinkPredictor(recipe=recipe, epochs=3, batch_size=100, **options).fit(GRAPH)
    (train, val, test), trained = model.fit_.plan.holdout.split, set()
    for examples, adjacency in steps:
        assert 0 < examples.link_count <= 100
        links, non_links = np.split(examples.pairs.numpy(), 2, axis=1)
        assert train.links.to_matrix()[*links].all()
        assert not GRAPH.adjacency[*non_links].any()
        assert not (adjacency + adjacency.T)[*np.hstack([links, val.links, test.links])].any()
        trained |= set(map(tuple, links.T.tolist()))
    assert len(trained) == len(train.links) // 3 * 3


@pytest.mark.parametrize("features", [TOPICS, None], ids=["features", "featureless"])
def test_masks_on_shared_pattern_give_same_weights(features, monkeypatch):
    graph, initialize = Graph.from_scipy(GRAPH.adjacency, features), LinkTrainingModule.__init__
    model = LinkPredictor(**QUICK | {"epochs": 5})
    (expected,) = get_weights(model.fit(graph))

    def initialize_shared(module, *arguments):
        initialize(module, *arguments)
        module._shares_pattern = True

    monkeypatch.setattr(LinkTrainingModule, "__init__", initialize_shared)
    (actual,) = get_weights(model.fit(graph))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


def test_fanout_bounds_sampled_neighbors(monkeypatch):
    fields, build_input = [], NodeNetwork.build_nested_input

    def record_field(network, field, inputs):
        fields.append(field)
        return build_input(network, field, inputs)

    monkeypatch.setattr(NodeNetwork, "build_nested_input", record_field)
    LinkPredictor(batch_size=50, fanout="3,1", layers=3, **QUICK | {"epochs": 1}).fit(GRAPH)
    widths = [[int(block.pattern.indptr.diff().max()) for block in f.blocks] for f in fields]
    assert np.max(widths, 0).tolist() == [2, 2, 4]


@pytest.mark.parametrize("options", [QUICK, {"recipe": "paper", "epochs": 40}])
def test_mini_batch_matches_full_batch_score_and_resumes(options, tmp_path, monkeypatch):
    options = options | {"val_size": 0.3}
    full = LinkPredictor(**options).fit(GRAPH)
    model = LinkPredictor(batch_size=128, fanout=[4, 3], **options).fit(GRAPH)
    assert (full.metrics_["training"], model.metrics_["training"]) == ("full-batch", "mini-batch")
    assert 'mini-batches of 128 links with `fanout="4,3"`, as asked' in model.notes_[-1]
    assert model.metrics_["val"]["roc_auc"] > full.metrics_["val"]["roc_auc"] - 0.02
    model.save(tmp_path / "model")
    assert gcnkit.load(tmp_path / "model").predict(GRAPH).equals(model.predict(GRAPH))

    def raise_error(progress):
        if progress.epoch == 7:
            raise ZeroDivisionError

    monkeypatch.setattr(checkpoints, "MIN_WRITE_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "MIN_INTERVAL_RATIO", 0)
    expected = get_weights(model)
    with pytest.raises(ZeroDivisionError):
        model.set_params(checkpoints=tmp_path / "checkpoints").fit(GRAPH, progress=raise_error)
    np.testing.assert_equal(get_weights(model.fit(GRAPH)), expected)


def test_large_graph_validates_on_sampled_neighbors(monkeypatch):
    monkeypatch.setattr(training, "MAX_EXACT_VALIDATION_ENTRIES", 0)
    model = LinkPredictor(batch_size=20, fanout=-1, **QUICK | {"epochs": 2}).fit(GRAPH)
    score = model.evaluation_.members[0].history.validations[2].score
    assert score == pytest.approx(model.metrics_["val"]["roc_auc"], abs=1e-3)


def test_low_memory_selects_narrow_mini_batches_or_raises():
    model = LinkPredictor(memory="8MB", epochs=5).fit(GRAPH)
    assert model.metrics_["training"] == "mini-batch"
    assert "the whole graph at once would need about" in model.notes_[-1]
    assert "`hidden=" in model.notes_[-1]
    assert len(model.predict(GRAPH)) == 3000
    with pytest.raises(InputError, match=r"needs about .* allows 8 MB. Lower `hidden`"):
        model.set_params(hidden=4096).fit(GRAPH)


@pytest.mark.parametrize("column_count", [0, 100])
def test_plan_follows_work_and_keeps_given_options(column_count):
    def plan_graph(node_count, options):
        adjacency = sp.csr_array((node_count, node_count), dtype=np.float32)
        adjacency.indptr = np.arange(node_count + 1) * 20
        counts = 10 * node_count, 10 * node_count, column_count, column_count
        with limit_memory(10**12):
            plan, note = choose_plan(GraphSizes(adjacency, *counts, CPU), options)
        return plan.recipe, note

    small, _ = plan_graph(20_000, LinkOptions())
    large, note = plan_graph(1_000_000, LinkOptions())
    options = LinkOptions(hidden=256, layers=3, lr=0.1, epochs=9, batch_size=99)
    overridden, _ = plan_graph(1_000_000, options)
    assert (small.batch_size, small.sketch_width) == (None, 128)
    assert (large.batch_size, large.layers, large.sketch_width) == (1024, 2, 32)
    assert "of the work of the whole graph at once" in note
    assert replace(overridden, **options.get_overrides()) == overridden


def test_fit_rejects_non_numeric_fanout():
    with pytest.raises(InputError, match=r"`fanout`.*'many'"):
        LinkPredictor(fanout="many").fit(GRAPH)


@pytest.mark.parametrize("batch_size", [None, 10])
@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_torch_backend_gives_same_recommendations(recipe, batch_size):
    graph = Graph.from_networkx(nx.gnm_random_graph(30, 80, 0))
    model = LinkPredictor(recipe=recipe, epochs=3, batch_size=batch_size)
    expected = model.fit(graph).predict(graph)
    with override_backend():
        actual = model.fit(graph).predict(graph)
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("features", [TOPICS, None], ids=["features", "featureless"])
@pytest.mark.parametrize("options", [{}, {"recipe": "paper"}, {"batch_size": 200}])
def test_cuda_fit_matches_cpu(options, features):
    graph = Graph.from_scipy(GRAPH.adjacency, features)
    cpu, cuda = (
        LinkPredictor(epochs=30, hidden=16, device=device, **options).fit(graph)
        for device in ("cpu", "cuda")
    )
    assert cuda.metrics_["val"] == pytest.approx(cpu.metrics_["val"], abs=0.03)
    assert cuda.compare_baselines()["baselines"]["adamic_adar"] == pytest.approx(
        cpu.compare_baselines()["baselines"]["adamic_adar"], abs=1e-2
    )
    actual = cuda.predict(graph)["score"]
    np.testing.assert_allclose(actual, cuda.set_params(device="cpu").predict(graph)["score"], 1e-3)


@pytest.mark.gpu
def test_cuda_fit_is_reproducible():
    model = LinkPredictor(device="cuda", **QUICK)
    np.testing.assert_equal(get_weights(model.fit(GRAPH)), get_weights(model.fit(GRAPH)))
