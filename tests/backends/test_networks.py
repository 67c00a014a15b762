"""The node networks, pruned and fused, against their formulas in float64."""

from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from gcnkit.backends import get_backend, override_backend
from gcnkit.backends.cpu import fused_step, memory
from gcnkit.backends.cpu.backend import CpuBackend
from gcnkit.kernels import dense_product
from gcnkit.models.network import ModelConfig
from gcnkit.models.node_networks import NETWORKS
from gcnkit.nn import normalize_adjacency
from gcnkit.nn.random_streams import NO_DROPOUT, RandomStreams
from gcnkit.sampling.receptive_field import FeatureStore, GraphOperator

CPU = torch.device("cpu")
RATES = {"dropout": 0.4, "input_dropout": 0.3, "node_dropout": 0.2}


def create_sparse(generator, height, width, density):
    return sp.random_array((height, width), density=density, rng=generator, dtype="f4").tocsr()


def compute_formula(kind, weights, matrices, x, layer_count):
    def gather_channels(h):
        return torch.cat([matrix @ h for matrix in matrices], dim=1)

    if kind == "convolutional":
        for key in ["input0", *(f"layer{i}" for i in range(1, layer_count))]:
            gathered = gather_channels(x if key == "input0" else x.relu())
            x = gathered @ weights[key] + weights[f"{key}.bias"]
        return x
    h = x @ weights["input0"]
    if kind == "residual":
        h = (h + weights["input0.bias"]).relu()
        for i in range(layer_count):
            z = gather_channels(h) @ weights[f"layer{i}"]
            z = (z - z.mean(1, keepdim=True)) / (z.var(1, keepdim=True, correction=0) + 1e-5).sqrt()
            scale, shift = weights[f"layer{i}.affine"]
            h = h + (z * scale + shift).relu()
    else:
        powers = sum(torch.linalg.matrix_power(matrices[0], k) for k in range(layer_count + 1))
        h = (powers @ h / (layer_count + 1) + weights["shift"]).relu()
    return h @ weights["output"] + weights["output.bias"]


class Problem:
    """A random graph of 60 nodes, and a network with random weights on some of its rows."""

    def __init__(
        self, kind, seed=0, layer_count=2, direction_count=1, is_sparse=False, hidden=16,
        row_count=None, device=CPU, **rates,
    ):  # fmt: skip
        generator, self.kind = np.random.default_rng(seed), kind
        direction_count = 1 if kind == "diffusion" else direction_count
        self.matrices = [create_sparse(generator, 60, 60, 0.03) for _ in range(direction_count)]
        if kind == "residual":
            self.matrices.append(sp.eye_array(60, dtype="f4", format="csr"))
        self.x = create_sparse(generator, 60, 9, 0.5)
        sizes = (9,), hidden, 3, layer_count, len(self.matrices)
        self.network = NETWORKS[kind](ModelConfig(*sizes, rectify_inputs=True, **rates), seed)
        for weight in self.network.weights.values():
            weight += torch.from_numpy(generator.normal(0, 0.2, weight.shape))
        self.network.to(device).requires_grad_()
        self.rows = row_count and np.sort(generator.permutation(60)[:row_count])
        self.operator = GraphOperator(self.matrices, device)
        self.stores = [FeatureStore(self.x if is_sparse else self.x.toarray(), device)]
        self.input = self.network.build_input(self.operator, self.stores, self.rows, True)

    def run_autograd(self, streams):
        """Return the outputs, and the gradients of their sum of squares."""
        return differentiate(self.network(self.input, streams), self.network.weights)

    def run_formula(self):
        weights = self.network.weights
        exact = {
            key: each.detach().cpu().double().requires_grad_() for key, each in weights.items()
        }
        x, *matrices = (torch.from_numpy(m.toarray()).double() for m in (self.x, *self.matrices))
        outputs = compute_formula(self.kind, exact, matrices, x, self.network.config.layers)
        return differentiate(outputs if self.rows is None else outputs[self.rows], exact)


def differentiate(outputs, weights):
    return [outputs, *torch.autograd.grad(outputs.square().sum(), list(weights.values()))]


def run_plan(network, model_input, streams, **options):
    """As `Problem.run_autograd`, from the second step of a plan runner."""
    outputs, weights = [], list(network.weights.values())
    for weight in weights:
        weight.grad = torch.full_like(weight, torch.nan)

    def compute_loss(values):
        outputs.append(values.detach().clone())
        return values.square().sum()

    plan = network.build_layer_plan(model_input, compute_loss)
    if (runner := get_backend(weights[0].device).compile_plan(plan, **options)) is None:
        pytest.skip("the backend runs autograd")
    with memory.reuse_buffers():
        runner.compute_gradients(RandomStreams(99))
        runner.compute_gradients(streams)
    return [outputs[-1], *(weight.grad for weight in weights)]


def assert_all_close(actual, expected, tolerance=2e-4):
    for result, reference in zip(actual, expected, strict=True):
        assert (result.cpu() - reference.cpu()).abs().max() <= tolerance * (
            1 + reference.abs().max()
        )


problem_options = {
    "seed": st.integers(0, 1000),
    "layer_count": st.integers(1, 4),
    "is_sparse": st.booleans(),
    "hidden": st.sampled_from([2, 5, 16, 37]),
    "row_count": st.sampled_from([1, 6, 55, None]),
}


@pytest.mark.parametrize("use_backend", [nullcontext, override_backend])
@pytest.mark.parametrize("kind", NETWORKS)
@given(
    options=st.fixed_dictionaries(
        problem_options
        | {"direction_count": st.integers(1, 2), "hidden": st.sampled_from([5, 16, 37])}
    )
)
def test_pruned_network_matches_formula(use_backend, kind, options):
    with use_backend():
        problem = Problem(kind, **options)
        assert_all_close(problem.run_autograd(NO_DROPOUT), problem.run_formula())


@pytest.mark.parametrize("block", ["whole", "pruned", "sampled"])
@pytest.mark.parametrize("kind", NETWORKS)
def test_network_with_dropout_matches_cpu(backend, kind, block):
    def run_network(device):
        options = {"is_sparse": block != "pruned", "row_count": None if block == "whole" else 3}
        problem = Problem(kind, direction_count=2, device=device, **options, **RATES)
        if block == "sampled":
            field = problem.operator.sampler.sample_field(problem.rows, [2, 2], 0)
            problem.input = problem.network.build_nested_input(field, problem.stores)
        return problem.run_autograd(RandomStreams(1))

    actual = run_network(backend.device)
    with override_backend(CpuBackend):
        assert_all_close(actual, run_network(CPU))


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_gradients_use_masks_of_forward_pass(kind, is_sparse):
    problem = Problem(kind, seed=1, is_sparse=is_sparse, **RATES)

    def compute_loss():
        return problem.network(problem.input, RandomStreams(5)).square().sum()

    gradients = problem.run_autograd(RandomStreams(5))[1:]
    for weight, gradient in zip(problem.network.weights.values(), gradients, strict=True):
        step = 2e-3 * gradient / gradient.norm()
        with torch.no_grad():
            weight += step
            high = compute_loss()
            weight -= 2 * step
            low = compute_loss()
            weight += step
        assert (high - low).item() / 4e-3 == pytest.approx(gradient.norm().item(), rel=0.03)


@pytest.mark.parametrize(("uses_kernel", "is_large"), [(True, True), (True, False), (False, True)])
@given(options=st.fixed_dictionaries(problem_options), input_dropout=st.sampled_from([0, 0.3]))
def test_cpu_plan_matches_autograd_and_formula(uses_kernel, is_large, options, input_dropout):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dense_product, "IS_FASTER_THAN_BLAS", uses_kernel)
        if is_large:
            patch.setattr(fused_step, "_MIN_FUSED_MLP_ELEMENTS", 0)
            patch.setattr(memory, "_MAX_DEDICATED_BYTES", 1)
        problem = Problem("convolutional", dropout=0.4, input_dropout=input_dropout, **options)
        actual = run_plan(problem.network, problem.input, RandomStreams(3))
        assert_all_close(actual, problem.run_autograd(RandomStreams(3)))
        problem = Problem("convolutional", **options)
        actual = run_plan(problem.network, problem.input, RandomStreams(3))
        assert_all_close(actual, problem.run_formula())


@pytest.mark.parametrize(
    "options",
    [
        {"is_sparse": True, "input_dropout": 0.3},
        {"layer_count": 3, "row_count": 6},
        {"input_dropout": 0.3, "row_count": 55},
        {"layer_count": 1},
    ],
)
def test_plan_matches_autograd(backend, options):
    problem = Problem("convolutional", device=backend.device, dropout=0.4, **options)
    actual = run_plan(problem.network, problem.input, RandomStreams(3))
    assert_all_close(actual, problem.run_autograd(RandomStreams(3)))


@pytest.mark.gpu
def test_bfloat16_plan_is_close_to_float32(monkeypatch):
    monkeypatch.setattr("gcnkit.backends.cuda.backend._MIN_BFLOAT16_ELEMENTS", 0)
    problem = Problem("convolutional", layer_count=3, device=torch.device("cuda"), dropout=0.4)
    actual = run_plan(problem.network, problem.input, RandomStreams(3), allows_bfloat16=True)
    expected = problem.run_autograd(RandomStreams(3))
    assert not torch.equal(actual[0], expected[0])
    assert_all_close(actual, expected, tolerance=3e-2)


def test_compiled_inference_follows_weights(backend):
    problem = Problem("convolutional", device=backend.device)
    network = problem.network.requires_grad_(False)
    compute_outputs = network.compile_inference(problem.input)
    for step in range(4):
        assert_all_close([compute_outputs()], [network(problem.input, NO_DROPOUT)])
        network.weights["layer1"].add_(0.5)
        if step == 2:
            network.assign_weights({key: 2 * each for key, each in network.weights.items()})


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("thread_count", [1, 3])
def test_fused_mlp_matches_separate_stages(monkeypatch, has_bias, thread_count):
    generator = np.random.default_rng(0)
    network = NETWORKS["convolutional"](ModelConfig((21,), 19, 7, 2, bias=has_bias, dropout=0.5), 0)
    operator = GraphOperator([create_sparse(generator, 1501, 1501, 0.003)], CPU)
    stores = [FeatureStore(generator.standard_normal((1501, 21), np.float32), CPU)]
    model_input = network.build_input(operator, stores, None, True)
    expected = run_plan(network, model_input, RandomStreams(3))
    monkeypatch.setattr(dense_product, "IS_FASTER_THAN_BLAS", True)
    monkeypatch.setattr(fused_step, "_MIN_FUSED_MLP_ELEMENTS", 0)
    monkeypatch.setattr(fused_step, "get_thread_count", lambda work: thread_count)
    monkeypatch.delattr(fused_step, "_Linear")
    actual = run_plan(network, model_input, RandomStreams(3))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)


def test_forward_twice_differs_only_by_dropout():
    problem = Problem("diffusion", layer_count=3, is_sparse=True, dropout=0.5)
    network, once = problem.network, problem.network(problem.input, NO_DROPOUT)
    twice = network.forward_twice(problem.input, NO_DROPOUT)
    torch.testing.assert_close(twice, torch.stack([once, once], 1))
    assert not torch.equal(*network.forward_twice(problem.input, RandomStreams(0)).unbind(1))


def test_block_keeps_degrees_of_whole_graph():
    whole = normalize_adjacency(torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])).to_dense()
    field = GraphOperator([sp.csr_array(whole.numpy())], CPU).build_field(np.array([0]), 1)
    assert field.nodes.tolist() == [0, 1]
    x = torch.tensor([[1.0], [2.0], [4.0]])
    assert (field.blocks[0] @ x[field.nodes]).item() == pytest.approx(1.3165, abs=1e-4)
