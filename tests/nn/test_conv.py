"""GCNConv against the dense formula."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call
from torch.testing import assert_close

from gcnkit.nn import GCNConv, normalize_adjacency

pytestmark = pytest.mark.usefixtures("operators")


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_conv_matches_dense_formula(graph_strategy, build_dense_adjacency, data):
    node_count, edge_index, weights = data.draw(graph_strategy)
    improved, cached, loops, normalize, bias, is_reversed = data.draw(
        st.tuples(*[st.booleans()] * 6)
    )
    batch = data.draw(st.sampled_from([(), (), (2,), (2, 3), (0,)]))
    loops = loops and normalize
    flow = "target_to_source" if is_reversed else "source_to_target"
    conv = GCNConv(3, 5, improved, cached, loops, normalize, bias, flow=flow).double()
    if bias:
        torch.nn.init.normal_(conv.bias)
    x = torch.randn(*batch, node_count, 3, dtype=torch.float64, requires_grad=True)
    matrix = build_dense_adjacency(
        edge_index.flip(0) if is_reversed else edge_index,
        weights,
        node_count,
        "symmetric" if normalize else "sum",
        "missing" if loops else "none",
        2 if improved else 1,
    )
    expected = matrix @ x @ conv.lin.weight.T + (conv.bias if bias else 0)
    inputs, upstream = [x, *conv.parameters()], torch.randn_like(expected)
    gradients = torch.autograd.grad(expected, inputs, upstream)
    for _ in range(2):  # The second call reuses the first one's work.
        out = conv(x, edge_index, weights)
        assert_close(out, expected, rtol=1e-12, atol=1e-12)
        assert_close(torch.autograd.grad(out, inputs, upstream), gradients, rtol=1e-11, atol=1e-11)


def test_conv_matches_documented_example(create_unit_conv):
    path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    out = create_unit_conv()(torch.tensor([[1.0], [2.0], [3.0]]), path)
    assert out.flatten().tolist() == pytest.approx([1.316, 2.300, 2.316], abs=5e-4)


@pytest.mark.parametrize("options", [{}, {"add_self_loops": False}, {"normalize": False}])
@pytest.mark.parametrize("requires_grad", [True, False])
@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # Forward-mode AD calls it on first use.
def test_conv_passes_gradcheck_to_second_order(small_graph, options, requires_grad):
    x, edge_index, weights = small_graph
    conv = GCNConv(3, 2, **options)

    def apply_layer(x, weight, bias, weights):
        return functional_call(conv, {"lin.weight": weight, "bias": bias}, (x, edge_index, weights))

    inputs = [
        tensor.detach().double().requires_grad_() for tensor in (x, conv.lin.weight, conv.bias)
    ]
    inputs.append(weights.double().requires_grad_(requires_grad))
    assert gradcheck(apply_layer, inputs, check_forward_ad=True, nondet_tol=1e-12)
    assert gradgradcheck(apply_layer, inputs, nondet_tol=1e-12)


@pytest.mark.parametrize("layer_count", [1, 2, 3, 4])
def test_receptive_field_has_one_hop_per_layer(layer_count):
    steps = torch.arange(10)
    path = torch.stack([torch.cat([steps, steps + 1]), torch.cat([steps + 1, steps])])
    h = x = torch.randn(11, 4, requires_grad=True)
    for _ in range(layer_count):
        h = GCNConv(4, 4)(h, path).tanh()
    h[5].sum().backward()
    assert x.grad.any(1).tolist() == [abs(node - 5) <= layer_count for node in range(11)]


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_features_match_dense(small_graph, layout):
    x, edge_index, weights = small_graph
    x, conv = x.relu(), GCNConv(-1, 4)
    out, expected = (
        conv(x.to_sparse(layout=layout), edge_index, weights),
        conv(x, edge_index, weights),
    )
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), conv.lin.weight) for y in (out, expected)))


def test_sparse_inputs_receive_gradients(small_graph):
    x, edge_index, weights = small_graph
    conv = GCNConv(3, 2).double()
    x = x.relu().to_sparse()

    def apply_layer(values, weights):
        features = torch.sparse_coo_tensor(x.indices(), values, x.shape)
        return conv(features, torch.sparse_coo_tensor(edge_index.flip(0), weights, (6, 6)))

    inputs = [tensor.double().requires_grad_() for tensor in (x.values(), weights)]
    assert gradcheck(apply_layer, inputs, nondet_tol=1e-12)


def test_missing_features_act_as_identity(small_graph):
    _, edge_index, weights = small_graph
    conv = GCNConv(6, 4)
    out, expected = conv(None, edge_index, weights), conv(torch.eye(6), edge_index, weights)
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), conv.lin.weight) for y in (out, expected)))


def test_identity_features_are_not_materialized():
    out = GCNConv(200_000, 2)(None, torch.tensor([[0], [199_999]]))
    assert out.shape == (200_000, 2)


def test_node_dim_selects_node_axis(small_graph):
    _, edge_index, _ = small_graph
    first, default, x = GCNConv(3, 2, node_dim=0), GCNConv(3, 2), torch.randn(6, 4, 3)
    default.load_state_dict(first.state_dict())
    assert_close(first(x, edge_index), default(x.transpose(0, 1), edge_index).transpose(0, 1))


def test_adjacency_is_not_renormalized(small_graph, build_dense_adjacency):
    x, edge_index, weights = small_graph
    conv = GCNConv(3, 2)
    adjacency = normalize_adjacency(edge_index, weights, 6, normalization="mean")
    expected = build_dense_adjacency(edge_index, weights, 6, "mean").float() @ conv.lin(x)
    assert_close(conv(x, adjacency), expected)


def test_bias_is_broadcast(small_graph):
    x, edge_index, _ = small_graph
    conv = GCNConv(3, 20)
    expected = conv(x, edge_index) + 5
    conv.bias = torch.nn.Parameter(torch.tensor([5.0]))
    assert_close(conv(x, edge_index), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggr": "mean"}, "aggr='mean'"),
        ({"flow": "up"}, "flow must be"),
        ({"add_self_loops": True, "normalize": False}, "needs normalize"),
        ({"decomposed_layers": 2}, "decomposed_layers"),
    ],
)
def test_conv_rejects_unsupported_option(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GCNConv(3, 2, **options)


def test_conv_error_describes_invalid_input(small_graph):
    x, edge_index, weights = small_graph
    for arguments, message in [
        (((x, x), edge_index), "got tuple"),
        ((x[0], edge_index), r"has shape \[3\]"),
        ((x, edge_index.T), r"shape \[9, 2\]"),
        ((x, edge_index.float()), "torch.float32"),
        ((x, edge_index.tolist()), "got list"),
        ((x, edge_index, weights[:3]), "each of the 9 edges"),
        ((x, edge_index, weights.tolist()), "got list"),
        ((x, edge_index, weights * 1j), "complex64"),
        ((x, torch.eye(5).to_sparse()), "there are 6 nodes"),
        ((x, normalize_adjacency(edge_index)), "matrix of 5 rows"),
        ((x, normalize_adjacency(edge_index, num_nodes=6), weights), "with an Adjacency"),
    ]:
        with pytest.raises(ValueError, match=message):
            GCNConv(3, 2)(*arguments)
    with pytest.raises(ValueError, match="number of nodes"):
        GCNConv(-1, 2)(None, edge_index)


@pytest.mark.parametrize("node_dim", [0, -2])
@pytest.mark.parametrize("is_normalized", [False, True])
def test_subclass_can_extend_default_message(small_graph, node_dim, is_normalized):
    class Doubled(GCNConv):
        def message(self, x_j, edge_weight):
            return 2 * super().message(x_j, edge_weight)

    graph = [normalize_adjacency(*small_graph[1:], 6)] if is_normalized else small_graph[1:]
    x, conv = torch.randn(6, 6, 3), GCNConv(3, 2, node_dim=node_dim)
    doubled = Doubled(3, 2, node_dim=node_dim)
    doubled.load_state_dict(conv.state_dict())
    assert_close(doubled(x, *graph), 2 * conv(x, *graph))
    conv.update = lambda inputs: 2 * inputs
    assert_close(doubled(x, *graph), conv(x, *graph))


def test_unsupported_override_raises_type_error(small_graph):
    with pytest.raises(TypeError, match="defines aggregate, which GCNConv never calls"):
        type("Custom", (GCNConv,), {"aggregate": lambda self, inputs: inputs})
    custom = type("Custom", (GCNConv,), {"message": lambda self, edge_attr: edge_attr})
    with pytest.raises(TypeError, match="takes 'edge_attr'"):
        custom(3, 2)(*small_graph)
