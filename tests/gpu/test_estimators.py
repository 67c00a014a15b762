"""Every estimator on a GPU against the CPU: a short fit, a model file each way, and the report.

A model must predict alike on both. Two fits are compared more loosely, since Adam turns the
rounding of a gradient near 0 into a whole step.
"""

import networkx as nx
import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
import torch

import gcnkit
from gcnkit.backends import TorchBackend, registry
from gcnkit.backends.base import map_tensors
from gcnkit.training import checkpoints
from gcnkit.training.optimizer import Adam

NODE_COUNT = 90
GROUPS = np.arange(NODE_COUNT) % 3


def create_block_graph(kind="numbers", label=GROUPS):
    """Three communities, with features that are ``numbers``, ``words`` or ``none``."""
    random = np.random.default_rng(0)
    links = random.random((NODE_COUNT, NODE_COUNT)) < np.where(GROUPS[:, None] == GROUPS, 0.2, 0.01)
    links = np.triu(links, 1)
    features = {
        "numbers": np.eye(3, 6)[GROUPS] + random.normal(0, 0.5, (NODE_COUNT, 6)),
        "words": sp.csr_array(
            random.random((NODE_COUNT, 70))
            < np.where(np.arange(70) % 3 == GROUPS[:, None], 0.2, 0.02)
        ),
        "none": None,
    }[kind]
    adjacency = sp.csr_array(links | links.T, dtype=np.float32)
    return gcnkit.Graph.from_scipy(adjacency, features=features, nodes={"label": label})


def create_rings_and_paths(labels=("ring", "path")):
    graphs = [(nx.path_graph if i % 2 else nx.cycle_graph)(4 + i % 7) for i in range(40)]
    for i, graph in enumerate(graphs):
        graph.graph["label"] = labels[i % len(labels)]
        nx.set_node_attributes(graph, {node: "rgb"[node * i % 3] for node in graph}, "color")
    return graphs


def create_documents():
    words = 3 * np.random.default_rng(0).integers(10, size=(NODE_COUNT, 12)) + GROUPS[:, None]
    words[:, ::3] += 1
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    return pl.DataFrame({"text": texts, "label": np.array(["farm", "money", "sport"])[GROUPS]})


NUMBERS = GROUPS + np.linspace(0, 0.5, NODE_COUNT)
MULTILABELS = np.array(["a|b", "b", "c|a"])[GROUPS]
SAMPLED = {"batch_size": 40, "fanout": 3, "layers": 2}
# The estimator, its keywords, and what makes its data.
CASES = {
    "nodes auto": ("NodeClassifier", {"effort": "quick"}, create_block_graph),
    "nodes paper": ("NodeClassifier", {"recipe": "paper"}, lambda: create_block_graph("words")),
    "nodes identity": ("NodeClassifier", {"recipe": "paper"}, lambda: create_block_graph("none")),
    "nodes diffusion": (
        "NodeClassifier",
        {"recipe": "diffusion"},
        lambda: create_block_graph("words"),
    ),
    "nodes spectral": (
        "NodeClassifier",
        {"recipe": "spectral"},
        lambda: create_block_graph("none"),
    ),
    "nodes multilabel": (
        "NodeClassifier",
        {"recipe": "plain"},
        lambda: create_block_graph(label=MULTILABELS),
    ),
    "nodes numbers": (
        "NodeRegressor",
        {"recipe": "labels"},
        lambda: create_block_graph(label=NUMBERS),
    ),
    "batches labels": ("NodeClassifier", {"recipe": "labels", **SAMPLED}, create_block_graph),
    "batches paper": (
        "NodeClassifier",
        {"recipe": "paper", **SAMPLED},
        lambda: create_block_graph("words"),
    ),
    "batches diffusion": ("NodeClassifier", {"recipe": "diffusion", **SAMPLED}, create_block_graph),
    "links auto": ("LinkPredictor", {"effort": "quick"}, create_block_graph),
    "links paper": ("LinkPredictor", {"recipe": "paper"}, lambda: create_block_graph("words")),
    "links batches": ("LinkPredictor", {"effort": "quick", "batch_size": 256}, create_block_graph),
    "embed features": ("NodeEmbedder", {"dim": 8}, lambda: create_block_graph("words")),
    "embed spectral": ("NodeEmbedder", {"dim": 8}, lambda: create_block_graph("none")),
    "embed deepwalk": ("NodeEmbedder", {"dim": 8, "method": "deepwalk"}, create_block_graph),
    "graphs auto": ("GraphClassifier", {"effort": "quick"}, create_rings_and_paths),
    "graphs paper": (
        "GraphRegressor",
        {"recipe": "paper"},
        lambda: create_rings_and_paths(NUMBERS.tolist()),
    ),
    "text auto": ("TextClassifier", {"effort": "quick"}, create_documents),
    "text paper": ("TextClassifier", {"recipe": "paper"}, create_documents),
}


def create_estimator(case, device, **overrides):
    name, options, data = CASES[case]
    width = {} if name == "NodeEmbedder" else {"hidden": 8}
    return getattr(gcnkit, name)(
        device=device, **{"epochs": 3} | width | options | overrides
    ), data()


def fit_case(case, device, **overrides):
    """Return the model, its data, and the training loss of each epoch."""
    (model, data), losses = create_estimator(case, device, **overrides), []
    model.fit(data, progress=lambda progress: losses.append(progress.loss))
    return model, data, losses


def get_floats(table):
    return table.select(pl.selectors.float()).fill_null(0).to_numpy()


def compute_outputs(model, data):
    actual = [get_floats(model.transform(data))]
    if isinstance(model, gcnkit.LinkPredictor):  # Ties may name other targets, with equal scores.
        actual.append(get_floats(model.predict(data, pairs=[("0", "1"), ("5", "8"), ("2", "80")])))
    if hasattr(model, "predict"):
        actual.append(get_floats(model.predict(data)))
    return actual


@pytest.fixture
def training_devices(monkeypatch):
    """The device types on which weights have been updated."""
    actual, update_weights = set(), Adam.update_weights

    def record_device(self, learning_rate):
        actual.add(self.flat_weights.device.type)
        update_weights(self, learning_rate)

    monkeypatch.setattr(Adam, "update_weights", record_device)
    return actual


@pytest.mark.parametrize("case", CASES)
def test_fit_matches_cpu_and_loads_on_either_device(gpu, case, training_devices, tmp_path):
    gpu_model, data, losses = fit_case(case, "cuda")
    assert training_devices == {"cuda"}
    cpu_model, _, expected = fit_case(case, "cpu")
    assert len(losses) >= 3
    np.testing.assert_allclose(losses[:3], expected[:3], rtol=2e-2)
    assert losses[0] == pytest.approx(expected[0], rel=2e-3)
    for model, other in ((gpu_model, "cpu"), (cpu_model, "cuda")):
        model.save(tmp_path / f"for-{other}")
        moved = gcnkit.load(tmp_path / f"for-{other}", device=other)
        for actual, reference in zip(
            compute_outputs(moved, data), compute_outputs(model, data), strict=True
        ):
            assert reference.size
            np.testing.assert_allclose(actual, reference, rtol=1e-3, atol=1e-3, equal_nan=False)


@pytest.mark.parametrize(
    "case", ["nodes paper", "nodes numbers", "nodes multilabel", "batches diffusion"]
)
def test_explanation_matches_cpu(gpu, case):
    model, graph, _ = fit_case(case, "cpu")
    expected, actual = (
        model.set_params(device=device).explain(graph, "4", top=1000) for device in ("cpu", "cuda")
    )
    both = actual.join(expected, on=["kind", "name"], how="full").fill_null(0)
    largest = expected["effect"].abs().max()
    assert largest > 0
    np.testing.assert_allclose(both["effect"], both["effect_right"], atol=1e-2 * largest)


@pytest.mark.parametrize(
    "case", ["nodes paper", "links paper", "embed features", "graphs paper", "text paper"]
)
def test_auto_selects_gpu_for_large_job_and_report_is_complete(
    gpu, case, training_devices, monkeypatch
):
    fit_case(case, "auto")
    assert training_devices == {"cpu"}
    training_devices.clear()
    monkeypatch.setattr(registry, "_MIN_TRAINING_ELEMENTS", 0)
    model = fit_case(case, "auto")[0]
    assert training_devices == {"cuda"}
    reports = (model.set_params(device=each).report(baselines=False) for each in ("cuda", "cpu"))
    actual, expected = ([each.name for each in report.components] for report in reports)
    assert actual == expected
    assert len(actual) > 1


class SimulatedCrash(Exception):
    pass


@pytest.mark.parametrize(
    ("case", "before", "after"),
    [
        ("batches labels", "cuda", "cuda"),
        ("nodes numbers", "cuda", "cpu"),
        ("nodes numbers", "cpu", "cuda"),
    ],
)
def test_fit_resumes_on_either_device(gpu, case, before, after, monkeypatch, tmp_path):
    def crash_in_second_epoch(progress):
        losses.append(progress.loss)
        if len(losses) == 2:
            raise SimulatedCrash

    monkeypatch.setattr(checkpoints, "MIN_WRITE_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "MIN_INTERVAL_RATIO", 0)
    (model, graph), losses = create_estimator(case, before, epochs=4, checkpoints=tmp_path), []
    with pytest.raises(SimulatedCrash):
        model.fit(graph, progress=crash_in_second_epoch)
    assert any(tmp_path.iterdir())
    resumed = fit_case(case, after, epochs=4, checkpoints=tmp_path)[2]
    assert resumed[:2] == losses
    np.testing.assert_allclose(resumed[:4], fit_case(case, before, epochs=4)[2][:4], rtol=1e-2)


def test_non_finite_loss_stops_fit(gpu):
    with pytest.raises(gcnkit.TrainingError, match="training loss became"):
        fit_case("nodes multilabel", "cuda", lr=1e30, val_size=0)


@pytest.mark.parametrize("case", [case for case in CASES if "batches" not in case])
def test_static_step_neither_uploads_nor_synchronizes(operation_counts, case, monkeypatch):
    """A CUDA graph can capture only such a step."""
    compile_step, step_counts = TorchBackend.compile_step, []

    def compile_counted_step(backend, definition, optimizer, masks):
        run_step = compile_step(backend, definition, optimizer, masks)
        is_warm = False

        def run_counted_step(batch, learning_rate):
            nonlocal is_warm
            batch = map_tensors(lambda tensor: tensor.to(backend.device), batch)
            previous = operation_counts.copy()
            loss = run_step(batch, learning_rate)
            if definition.has_static_shapes and is_warm:
                step_counts.append(operation_counts - previous)
            is_warm = True
            return loss

        return run_counted_step

    monkeypatch.setattr(TorchBackend, "compile_step", compile_counted_step)
    fit_case(case, "cuda")
    assert step_counts or case == "embed deepwalk"
    assert {(each["uploads"], each["synchronizations"]) for each in step_counts} <= {(0, 0)}


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["nodes auto", "nodes diffusion", "graphs auto", "text auto"])
def test_fit_repeats_bit_for_bit(case):
    assert fit_case(case, "cuda", epochs=8)[2] == fit_case(case, "cuda", epochs=8)[2]


@pytest.mark.gpu
def test_fit_retries_in_mini_batches_after_out_of_memory(monkeypatch):
    generator, node_count = np.random.default_rng(0), 400_000
    adjacency = sp.random_array((node_count, node_count), density=2 / node_count, rng=0) > 0
    features = generator.standard_normal((node_count, 8), np.float32)
    labels = {"label": features[:, :3].argmax(1), "split": ["train", "val"] * 200 + [""] * 399_600}
    graph = gcnkit.Graph.from_scipy(adjacency + adjacency.T, features=features, nodes=labels)
    # The planner is told of more memory than the allocator grants, as on a GPU that is shared.
    monkeypatch.setattr(TorchBackend, "get_memory_capacity", lambda backend: 1 << 30)
    monkeypatch.setattr("gcnkit.training.planner.fits_in_memory", lambda *arguments: True)
    torch.cuda.empty_cache()
    allowed_bytes = torch.cuda.memory_reserved() + (700 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / torch.cuda.mem_get_info()[1])
    try:
        options = {"recipe": "diffusion", "hidden": 256, "layers": 2, "epochs": 2}
        model = gcnkit.NodeClassifier(**options, device="cuda").fit(graph, "label", "split")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert any("mini-batches" in note for note in model.notes_)
