import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from gcnkit.nn import normalize_adjacency

pytestmark = pytest.mark.usefixtures("operators")

NORMALIZATIONS = ["sum", "mean", "double", "symmetric"]


@pytest.mark.parametrize("normalization", NORMALIZATIONS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_normalization_matches_formula(graph_strategy, build_dense_adjacency, normalization, data):
    nodes, edge_index, weights = data.draw(graph_strategy)
    loops = data.draw(st.sampled_from(["missing", "add", "none"]))
    loop_weight = data.draw(st.sampled_from([1.0, 2.0, 0.0]))
    options = {"normalization": normalization, "self_loops": loops, "loop_weight": loop_weight}
    expected = build_dense_adjacency(edge_index, weights, nodes, normalization, loops, loop_weight)
    for edges, flow in ((edge_index, "source_to_target"), (edge_index.flip(0), "target_to_source")):
        actual = normalize_adjacency(
            edges, weights, nodes, flow=flow, dtype=torch.double, **options
        )
        assert_close(actual.to_dense(), expected, rtol=1e-13, atol=0)
        assert_close(actual.T.to_dense(), expected.T, rtol=1e-13, atol=0)


@pytest.mark.parametrize("normalization", NORMALIZATIONS)
def test_normalization_passes_gradcheck(small_graph, normalization):
    x, edge_index, weights = small_graph

    def compute_product(weights):
        return normalize_adjacency(edge_index, weights, 6, normalization=normalization) @ x.double()

    assert gradcheck(
        compute_product, weights := weights.double().requires_grad_(), nondet_tol=1e-12
    )
    assert gradgradcheck(compute_product, weights, nondet_tol=1e-12)


@pytest.mark.parametrize("normalization", ["double", "symmetric"])
def test_undirected_graph_stays_exactly_symmetric(normalization):
    upper = torch.rand(40, 40).triu(1)
    dense = normalize_adjacency((upper + upper.T).to_sparse(), normalization=normalization)
    assert torch.equal(dense.to_dense(), dense.to_dense().T)


@pytest.mark.parametrize("normalization", ["mean", "symmetric"])
@pytest.mark.parametrize("scale", [1e-40, 1e30])
def test_normalization_is_scale_invariant(normalization, scale):
    pair, weights = torch.tensor([[0, 1], [1, 0]]), torch.full((2,), scale)
    actual = normalize_adjacency(pair, weights, normalization=normalization, self_loops="none")
    assert_close(actual.to_dense(), 1 - torch.eye(2))


def test_shape_and_dtype_are_inferred():
    edge_index = torch.tensor([[0], [4]])
    assert normalize_adjacency(edge_index).shape == (5, 5)
    assert normalize_adjacency(edge_index[:, :0]).shape == (0, 0)
    for given_type, result in ((torch.half, torch.float), (torch.double,) * 2, (int, torch.float)):
        assert (
            normalize_adjacency(edge_index, torch.ones(1, dtype=given_type)).values.dtype == result
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normalization": "sym"}, "sum, mean, double, symmetric"),
        ({"self_loops": True}, "missing, add, none"),
        ({"loop_weight": -1}, "loop_weight"),
        ({"loop_weight": float("nan")}, "loop_weight"),
        ({"flow": "up"}, "flow"),
        ({"num_nodes": 1}, "out of range"),
        ({"num_nodes": -1}, "cannot be negative"),
        ({"num_nodes": 2**40}, "edges and nodes together"),
    ],
)
def test_normalization_rejects_invalid_option(options, message):
    with pytest.raises(ValueError, match=message):
        normalize_adjacency(torch.tensor([[0], [1]]), **options)


def test_normalization_rejects_rectangular_matrix():
    block = torch.rand(2, 3)
    with pytest.raises(ValueError, match="square"):
        normalize_adjacency(block.to_sparse())
    result = normalize_adjacency(block.to_sparse(), normalization="sum", self_loops="none")
    assert_close(result.to_dense(), block)
