"""GCNConv with PyTorch's own tools."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from gcnkit.backends.fused import MIN_KERNEL_MULTIPLICATIONS
from gcnkit.nn import GCNConv, normalize_adjacency

pytestmark = pytest.mark.usefixtures("operators")


def differentiate(function, conv, x, *rest):
    """Return the output, and the gradients for everything that takes one."""
    x = x.detach().requires_grad_(x.layout == torch.strided)
    inputs = [tensor for tensor in (x, *rest) if getattr(tensor, "requires_grad", False)]
    out = function(x, *rest)
    return out, torch.autograd.grad(out.square().sum(), [*inputs, *conv.parameters()])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_accumulates_in_float32(create_unit_conv, dtype):
    star = torch.stack([torch.arange(1, 4096), torch.zeros(4095, dtype=torch.long)])
    conv = create_unit_conv().to(dtype)
    out, gradients = differentiate(conv, conv, torch.full((4096, 1), 0.25, dtype=dtype), star)
    assert {tensor.dtype for tensor in (out, *gradients)} == {dtype}
    assert out[0].item() == pytest.approx((4095 / 64 + 1 / 4096) / 4, rel=0.01)


def test_autocast_gradients_match_float32(small_graph):
    conv = GCNConv(3, 4)
    autocast = torch.autocast(small_graph[0].device.type, torch.bfloat16)
    expected = differentiate(conv, conv, *small_graph)
    assert_close(
        differentiate(autocast(conv.forward), conv, *small_graph), expected, rtol=0.05, atol=0.1
    )


@pytest.mark.parametrize("cached", [True, False])
def test_conv_trains_after_inference_mode(small_graph, cached):
    x, edge_index, weights = small_graph
    conv = GCNConv(3, 4, cached=cached)
    learned_weights = weights.clone().requires_grad_()
    expected = differentiate(conv, conv, x, edge_index.clone(), learned_weights)
    with torch.inference_mode():
        assert_close(conv(*small_graph), expected[0])
        adjacency = normalize_adjacency(edge_index, weights, 6)
        assert_close(conv(x, adjacency), expected[0])
    assert_close(differentiate(conv, conv, x, edge_index, learned_weights), expected)
    assert_close(differentiate(conv, conv, *small_graph)[1][0], expected[1][0])
    assert_close(differentiate(conv, conv, x, adjacency)[1][0], expected[1][0])


def save_and_load(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("copy_object", [copy.deepcopy, save_and_load])
def test_copied_conv_is_independent(small_graph, copy_object):
    conv = GCNConv(-1, 4, cached=True)
    assert copy_object(conv)(*small_graph).shape == (6, 4)
    assert conv.lin.in_channels == -1
    expected = conv(small_graph[0], small_graph[1], small_graph[2].requires_grad_())
    clone = copy_object(conv)
    conv.reset_parameters()
    assert_close(clone(*small_graph), expected)


@pytest.mark.parametrize("width", [4, 8192])  # Large outputs come from another allocator.
def test_output_supports_in_place_operations(small_graph, width):
    conv = GCNConv(3, width)
    small_graph[2].requires_grad_()
    expected = differentiate(lambda *inputs: (conv(*inputs) * 2).relu(), conv, *small_graph)
    assert_close(
        differentiate(lambda *inputs: conv(*inputs).mul_(2).relu_(), conv, *small_graph), expected
    )


@pytest.mark.parametrize("options", [{}, {"normalize": False}])
def test_conv_modifies_neither_inputs_nor_generator(small_graph, options):
    conv, upstream = GCNConv(3, 3, **options), torch.randn(6, 3)
    tensors = [*small_graph, upstream, *conv.parameters()]
    before = [(tensor.clone(), tensor._version) for tensor in tensors], torch.get_rng_state()
    conv(*small_graph).backward(upstream)
    after = [(tensor, tensor._version) for tensor in tensors], torch.get_rng_state()
    assert_close(after, before, rtol=0, atol=0)


def test_conv_supports_checkpointing_and_parametrization(small_graph):
    conv = GCNConv(3, 4)
    parametrizations.weight_norm(conv.lin)
    torch.nn.utils.parametrize.register_parametrization(conv, "bias", torch.nn.Sigmoid())
    checkpointed = differentiate(
        lambda *inputs: checkpoint(conv, *inputs, use_reentrant=False), conv, *small_graph
    )
    assert_close(checkpointed, differentiate(conv, conv, *small_graph))
    torch.nn.utils.parametrize.remove_parametrizations(conv, "bias")
    assert type(conv) is GCNConv


def test_conv_is_thread_safe():
    conv, x = GCNConv(16, 32), torch.randn(1000, 16)
    indices = [torch.randint(1000, (2, 8000)) for _ in range(2)]
    expected = [differentiate(conv, conv, x, edge_index.clone()) for edge_index in indices]
    with ThreadPoolExecutor(2) as pool:
        actual = list(
            pool.map(lambda edge_index: differentiate(conv, conv, x, edge_index), indices * 10)
        )
    assert_close(actual, expected * 10, rtol=1e-4, atol=1e-3)


@pytest.fixture
def compile_module():
    yield lambda module, **options: torch.compile(module, backend="aot_eager", **options)
    torch.compiler.reset()


def test_compile_produces_full_graph(small_graph, compile_module):
    x, edge_index, weights = small_graph
    conv = GCNConv(3, 4)
    compiled = compile_module(conv, fullgraph=True, dynamic=True)
    for inputs in (
        small_graph,
        (x, edge_index.flip(0), weights),
        (x[:5], edge_index[:, :7], weights[:7].clone()),
    ):
        assert_close(differentiate(compiled, conv, *inputs), differentiate(conv, conv, *inputs))
    assert_close(compiled(None, edge_index[:, :3]), conv(None, edge_index[:, :3]))
    with pytest.raises(ValueError, match="out of range"):
        compiled(x, edge_index + 4, weights)


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_compile_accepts_inputs_with_graph_breaks(small_graph, compile_module):
    x, edge_index, weights = small_graph
    conv = GCNConv(3, 4)
    for inputs in (
        (x, edge_index, weights.clone().requires_grad_()),
        (x, torch.sparse_coo_tensor(edge_index.flip(0), weights, (6, 6))),
        (x.to_sparse(), edge_index),
        (x, normalize_adjacency(edge_index, weights, 6)),
    ):
        assert_close(
            differentiate(compile_module(conv), conv, *inputs), differentiate(conv, conv, *inputs)
        )


def test_exported_conv_accepts_new_inputs(small_graph):
    x, edge_index, weights = small_graph
    conv = GCNConv(3, 4)
    exported = torch.export.export(conv, small_graph).module()
    other = -x, edge_index.flip(0), weights * 2
    assert_close(exported(*other), conv(*other))
    with pytest.raises(RuntimeError, match="constant edge weights"):
        exported(x, edge_index, weights.requires_grad_()).sum().backward()


@pytest.mark.parametrize("autocast", [False, True])
def test_large_projection_matches_torch(autocast):
    conv, x = GCNConv(129, 67), torch.randn(2000, 129)
    assert x.numel() * 67 >= MIN_KERNEL_MULTIPLICATIONS
    with torch.autocast(x.device.type, torch.bfloat16, enabled=autocast):
        assert_close(conv.lin(x), x @ conv.lin.weight.T)


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # Forward-mode AD calls it on first use.
def test_conv_supports_function_transforms(small_graph):
    x, edge_index, weights = small_graph
    conv = GCNConv(3, 4, cached=True)

    def apply_layer(x, weights):
        return conv(x, edge_index, weights)

    expected = torch.autograd.functional.jacobian(apply_layer, (x, weights))
    assert_close(torch.func.jacrev(apply_layer, (0, 1))(x, weights), expected)
    assert_close(torch.func.jacfwd(apply_layer, (0, 1))(x, weights), expected)
    batch = torch.randn(5, 6, 3)
    assert_close(torch.vmap(apply_layer, (0, None))(batch, weights), apply_layer(batch, weights))
    adjacency = normalize_adjacency(edge_index, weights, 6)
    assert_close(torch.func.jacrev(conv)(x, adjacency), expected[0])


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # Forward-mode AD calls it on first use.
def test_forward_mode_keeps_tangent_under_no_grad(small_graph):
    x, edge_index, _ = small_graph
    conv, direction = GCNConv(3, 4, bias=False), torch.randn(6, 3)
    with torch.no_grad(), forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(
            conv(forward_ad.make_dual(x, direction), edge_index)
        ).tangent
    assert_close(tangent, conv(direction, edge_index))
