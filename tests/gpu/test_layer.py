"""``gcnkit.nn`` on a GPU against the CPU's kernels."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from gcnkit.nn import GCNConv, normalize_adjacency

CPU = torch.device("cpu")
NODE_COUNT, EDGE_COUNT = 40, 150


def create_normal(*shape):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape, np.float32))


def create_edges():
    """A directed graph with duplicates, loops, weights of 0 and an isolated node."""
    random = np.random.default_rng(0)
    edge_index = torch.from_numpy(random.integers(NODE_COUNT - 1, size=(2, EDGE_COUNT)))
    return edge_index, torch.from_numpy(random.choice(np.float32([0, 0.5, 1, 3]), EDGE_COUNT))


def create_conv(device, **options):
    conv = GCNConv(5, 7, **options)
    conv.load_state_dict({"lin.weight": create_normal(7, 5), "bias": create_normal(7)})
    return conv.to(device)


def append_gradients(out, leaves):
    return [
        out,
        *torch.autograd.grad((out * create_normal(*out.shape).to(out)).sum(), list(leaves)),
    ]


def assert_matches_cpu(run_on_device, gpu, tolerance=1e-4):
    for actual, expected in zip(run_on_device(gpu), run_on_device(CPU), strict=True):
        assert actual.is_cuda
        torch.testing.assert_close(actual.cpu(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"improved": True, "flow": "target_to_source"}, {"add_self_loops": False, "cached": True}],
)
def test_conv_and_gradients_match_cpu(gpu, options, weighted):
    def run_on_device(device):
        conv, x = (
            create_conv(device, **options),
            create_normal(NODE_COUNT, 5).to(device).requires_grad_(),
        )
        edge_index, weights = (each.to(device) for each in create_edges())
        weights = [weights.requires_grad_()] if weighted else []
        return append_gradients(conv(x, edge_index, *weights), [x, *weights, *conv.parameters()])

    assert_matches_cpu(run_on_device, gpu)


def build_coo(edge_index, weights):
    return torch.sparse_coo_tensor(edge_index.flip(0), weights, (NODE_COUNT, NODE_COUNT)).coalesce()


FORMS = {
    "int32 indices": lambda x, edge_index, weights: (x, edge_index.int(), weights),
    "integer weights": lambda x, edge_index, weights: (x, edge_index, weights.long()),
    "empty graph": lambda x, edge_index, weights: (x, edge_index[:, :0]),
    "no nodes": lambda x, edge_index, weights: (x[:0], edge_index[:, :0]),
    "no features": lambda x, edge_index, weights: (None, edge_index % 5),
    "batch": lambda x, edge_index, weights: (torch.stack([x, -2 * x]), edge_index),
    "COO graph": lambda x, edge_index, weights: (x, build_coo(edge_index, weights)),
    "CSR graph": lambda x, edge_index, weights: (x, build_coo(edge_index, weights).to_sparse_csr()),
    "COO features": lambda x, edge_index, weights: (x.relu().to_sparse(), edge_index),
    "CSR features": lambda x, edge_index, weights: (x.relu().to_sparse_csr(), edge_index),
    "empty features": lambda x, edge_index, weights: ((0 * x).to_sparse_csr(), edge_index),
    "Adjacency": lambda x, edge_index, weights: (
        x,
        normalize_adjacency(edge_index, weights, NODE_COUNT),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_input_format_matches_cpu(gpu, form):
    def run_on_device(device):
        conv, inputs = (
            create_conv(device),
            FORMS[form](create_normal(NODE_COUNT, 5), *create_edges()),
        )
        out = conv(*(None if each is None else each.to(device) for each in inputs))
        return append_gradients(out, conv.parameters())

    assert_matches_cpu(run_on_device, gpu)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float16, 2e-2)])
def test_other_dtypes_match_cpu(gpu, dtype, tolerance):
    def run_on_device(device):
        conv = create_conv(device).to(dtype)
        out = conv(create_normal(NODE_COUNT, 5).to(device, dtype), create_edges()[0].to(device))
        return append_gradients(out, conv.parameters())

    assert_matches_cpu(run_on_device, gpu, tolerance)


@pytest.mark.parametrize("self_loops", ["missing", "add", "none"])
@pytest.mark.parametrize("normalization", ["sum", "mean", "double", "symmetric"])
def test_normalization_matches_cpu(gpu, normalization, self_loops):
    def run_on_device(device):
        edge_index, weights = (each.to(device) for each in create_edges())
        options = {"normalization": normalization, "self_loops": self_loops}
        adjacency = normalize_adjacency(edge_index, weights.requires_grad_(), NODE_COUNT, **options)
        x = create_normal(NODE_COUNT, 1).to(device).requires_grad_()
        return [adjacency.T.to_dense(), *append_gradients(adjacency @ x, [x, weights])]

    assert_matches_cpu(run_on_device, gpu)


def test_conv_rejects_invalid_input_before_launch(gpu):
    conv, x = create_conv(gpu), create_normal(2, 5).to(gpu)
    edge_index = torch.tensor([[0, 1], [1, 0]])
    with pytest.raises(ValueError, match=r"Edge 0 \(0 -> 7\) is out of range"):
        conv(x, 7 * edge_index.to(gpu))
    with pytest.raises(ValueError, match=r"Edge 1 \(1 -> 0\) has weight -2"):
        conv(x, edge_index.to(gpu), torch.tensor([1.0, -2.0], device=gpu))
    with pytest.raises(ValueError, match="adjacency is on cpu and x is on cuda"):
        conv(x, edge_index)


def test_cached_conv_follows_graph_and_device(gpu):
    conv, x, edge_index = (
        create_conv(CPU, cached=True),
        create_normal(NODE_COUNT, 5),
        create_edges()[0],
    )
    expected = [conv(x, edge_index), conv(x, edge_index // 2)]
    conv, x, edge_index = conv.to(gpu), x.to(gpu), edge_index.to(gpu)
    actual = [conv(x, edge_index).cpu(), conv(x, edge_index.floor_divide_(2)).cpu()]
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_step_on_adjacency_neither_synchronizes_nor_transposes(operation_counts):
    conv, x = create_conv("cuda"), create_normal(NODE_COUNT, 5).to("cuda")
    adjacency = normalize_adjacency(create_edges()[0].to("cuda"), num_nodes=NODE_COUNT)
    for _ in range(2):
        operation_counts.clear()
        conv(x, adjacency).sum().backward()
    assert operation_counts["mm"] > 0
    assert [
        operation_counts[name] for name in ("uploads", "synchronizations", "sort", "index_select")
    ] == [0] * 4


def test_first_csr_product_emits_no_warning():
    program = (
        "import torch; from gcnkit.nn import normalize_adjacency\n"
        "from gcnkit.backends import override_backend\n"
        "with override_backend():\n"
        "    print((normalize_adjacency(torch.tensor([[0], [0]])) @ torch.ones(1, 1)).item())"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.stdout == "1.0\n"
    assert "Sparse" not in process.stderr
