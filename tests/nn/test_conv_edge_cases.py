"""Inputs on which other GCN layers give incorrect results."""

import weakref

import pytest
import scipy.sparse as sp
import torch

from gcnkit.nn import adjacency_cache, normalize_adjacency
from gcnkit.nn.normalization import NormalizationScheme

pytestmark = pytest.mark.usefixtures("operators")

PAIR = [[0, 1], [1, 0]]
LAYOUTS = {
    "coo": lambda dense: dense.to_sparse(),
    "csr": lambda dense: dense.to_sparse_csr(),
    "csc": lambda dense: dense.to_sparse_csc(),
    "bsr": lambda dense: dense.to_sparse_bsr((2, 2)),
    "bsc": lambda dense: dense.to_sparse_bsc((2, 2)),
}


def create_column(values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def assert_values(out, expected):
    assert out.flatten().tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "edge_index", "weights", "x", "expected"),
    [
        ({}, PAIR, None, [1, 3], [2, 2]),
        ({}, [[0, 1, 1, 2], [1, 0, 2, 1]], None, [1, 2, 4], [1.3165, 2.7079, 2.8165]),
        ({"improved": True}, PAIR, None, [1, 3], [1.6667, 2.3333]),
        ({}, [[0, 1, 0], [1, 0, 0]], None, [1, 3], [2, 2]),
        ({}, [[0, 1, 0, 1], [1, 0, 1, 0]], None, [1, 3], [2.3333, 1.6667]),
        ({}, [[0, 1, 0, 0], [1, 0, 0, 0]], None, [1, 3], [1.8914, 1.9082]),
        ({}, PAIR, [0.0, 0.0], [1, 3], [1, 3]),
        ({}, PAIR, [2, 2], [1, 3], [2.3333, 1.6667]),
        ({}, PAIR, [True, True], [1, 3], [2, 2]),
        ({}, [[0], [1]], None, [1, 3], [1, 2.2071]),
        ({}, PAIR, None, [1, 2, 4], [1.5, 1.5, 4]),
        ({"add_self_loops": False}, PAIR, None, [1, 2, 4], [2, 1, 0]),
        ({"add_self_loops": False}, PAIR, [1e-40, 1e-40], [1, 3], [3, 1]),
        ({"normalize": False}, PAIR, [-2.0, -2.0], [1, 3], [-6, -2]),
    ],
)
def test_conv_matches_known_values(create_unit_conv, options, edge_index, weights, x, expected):
    weights = None if weights is None else torch.tensor(weights)
    assert_values(
        create_unit_conv(**options)(create_column(x), torch.tensor(edge_index), weights), expected
    )


MATRICES = [([[0, 1], [1, 0]], [2, 2]), ([[1, 1], [1, 0]], [2, 2]), ([[0, 0], [1, 0]], [1, 2.2071])]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sparse_layout_matches_edge_index(create_unit_conv, layout):
    for matrix, expected in MATRICES:
        sparse = LAYOUTS[layout](torch.tensor(matrix, dtype=torch.float32))
        assert_values(create_unit_conv()(create_column([1, 3]), sparse), expected)


@pytest.mark.parametrize("dtype", ["float64", "int8", "uint32", "bool"])
def test_scipy_format_matches_edge_index(dtype):
    for matrix, expected in MATRICES:
        base = sp.csr_array(matrix, dtype=dtype)
        forms = [base.asformat(name) for name in ("coo", "csr", "csc", "dia", "dok", "lil")]
        for sparse in (*forms, base.tobsr((2, 2)), sp.csr_matrix(base)):
            assert_values(normalize_adjacency(sparse) @ create_column([1, 3]).cpu(), expected)


def test_add_mode_increments_existing_self_loop():
    adjacency = normalize_adjacency(torch.tensor([[0, 1, 0], [1, 0, 0]]), self_loops="add")
    assert_values(adjacency @ create_column([1, 3]), [1.8914, 1.9082])


@pytest.mark.parametrize("weight", [-2, -0.5, float("nan"), float("inf")])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_invalid_weight_error_names_edge(create_unit_conv, weight, requires_grad):
    weights = torch.tensor([1.0, weight], requires_grad=requires_grad)
    with pytest.raises(ValueError, match=r"Edge 1 \(1 -> 0\) has weight"):
        create_unit_conv()(create_column([1, 3]), torch.tensor(PAIR), weights)


def test_conv_rejects_overflowing_degree(create_unit_conv):
    with pytest.raises(ValueError, match="into node 1 add up"):
        create_unit_conv()(
            create_column([1, 3]), torch.tensor([[0, 0], [1, 1]]), torch.tensor([3e38, 3e38])
        )


def test_conv_rejects_edge_weight_with_sparse_matrix(create_unit_conv):
    with pytest.raises(ValueError, match="with a sparse matrix"):
        create_unit_conv()(create_column([1, 3]), torch.eye(2).to_sparse(), torch.ones(2))


@pytest.mark.parametrize("edge", [(7, 7), (2, 0), (0, 2), (-1, 0), (0, -1), (2**32, 1)])
@pytest.mark.parametrize("normalize", [True, False])
def test_out_of_range_error_names_edge(create_unit_conv, edge, normalize):
    edge_index = torch.tensor([(0, 1), (1, 0), edge]).T
    with pytest.raises(ValueError, match=rf"Edge 2 \({edge[0]} -> {edge[1]}\) is out of range"):
        create_unit_conv(normalize=normalize)(create_column([1, 3]), edge_index)


@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize("weights", [[1.0, 1.0], [0.0, 0.0], [1.0, 0.0]])
def test_zero_degrees_have_finite_gradients(create_unit_conv, loops, weights):
    inputs = create_column([1, 2, 4]).requires_grad_(), torch.tensor(weights, requires_grad=True)
    out = create_unit_conv(add_self_loops=loops)(inputs[0], torch.tensor(PAIR), inputs[1])
    first = torch.cat(
        [tensor.flatten() for tensor in torch.autograd.grad(out.sum(), inputs, create_graph=True)]
    )
    assert first.isfinite().all()
    assert all(tensor.isfinite().all() for tensor in torch.autograd.grad(first.sum(), inputs))


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("change", ["new", "in place", "data", "numpy"])
def test_cache_detects_modified_edges(create_unit_conv, operators, cached, change):
    def modify_tensor(tensor, values):
        if change == "new":
            return torch.tensor(values)
        if change == "numpy" and tensor.is_cpu:
            tensor.numpy()[:] = values
        else:
            (tensor if change == "in place" else tensor.data).copy_(torch.tensor(values))
        return tensor

    conv, x = create_unit_conv(cached=cached), create_column([1, 2, 4])
    edge_index, weights = torch.tensor(PAIR), torch.ones(2)
    assert_values(conv(x, edge_index, weights), [1.5, 1.5, 4])
    edge_index = modify_tensor(edge_index, [[1, 2], [2, 1]])
    assert_values(conv(x, edge_index, weights), [1, 3, 3])
    assert_values(conv(x, edge_index, modify_tensor(weights, [3.0, 3.0])), [1, 3.5, 2.5])
    assert_values(conv(x, edge_index), [1, 3, 3])
    assert_values(conv(create_column([1, 2, 4, 8]), edge_index), [1, 3, 3, 8])
    conv.improved = True
    assert_values(conv(x, edge_index), [1, 2.6667, 3.3333])


def test_cache_detects_modified_sparse_values(create_unit_conv):
    conv, matrix = create_unit_conv(cached=True), (1 - torch.eye(2)).to_sparse_csr()
    assert_values(conv(create_column([1, 3]), matrix), [2, 2])
    matrix.values().data.fill_(2)
    assert_values(conv(create_column([1, 3]), matrix), [2.3333, 1.6667])


def test_cache_detects_modified_row_pointers(create_unit_conv):
    conv, matrix = (
        create_unit_conv(normalize=False),
        torch.tensor([[0.0, 1], [0, 0]]).to_sparse_csr(),
    )
    for _ in range(2):
        assert_values(conv(create_column([1, 3]), matrix), [3, 0])
    matrix.crow_indices().data[1] = 0
    assert_values(conv(create_column([1, 3]), matrix), [0, 3])


def test_cache_entry_lives_as_long_as_edge_index(create_unit_conv, monkeypatch):
    references, build_adjacency = [], NormalizationScheme.build_adjacency

    def record_adjacency(*arguments):
        references.append(weakref.ref(adjacency := build_adjacency(*arguments)))
        return adjacency

    monkeypatch.setattr(NormalizationScheme, "build_adjacency", record_adjacency)
    monkeypatch.setattr(adjacency_cache, "_entries", {})
    edge_index = torch.tensor(PAIR)
    for _ in range(3):
        create_unit_conv()(create_column([1, 3]), edge_index)
    assert len(references) == 1
    del edge_index
    assert references[0]() is None
    conv = create_unit_conv(cached=True)
    for _ in range(3):
        conv(create_column([1, 3]), torch.tensor(PAIR))
    assert len(references) == 2
