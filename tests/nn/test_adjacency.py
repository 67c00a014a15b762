import copy
import pickle

import pytest
import scipy.sparse as sp
import torch
from torch.testing import assert_close

from gcnkit.nn import Adjacency, normalize_adjacency


@pytest.mark.parametrize("shape", [(7, 4), (4, 7), (5, 5), (0, 3), (3, 0), (900, 700)])
@pytest.mark.parametrize("form", ["csr", "csc"])
def test_matmul_matches_dense_for_any_shape(operators, shape, form):
    matrix = sp.random_array(shape, density=0.3, format=form, rng=0)
    x = torch.randn(9, shape[1], dtype=torch.float64).T.requires_grad_()
    adjacency, dense = Adjacency.from_scipy(matrix).to(x.device), torch.tensor(matrix.toarray())
    out = adjacency @ x
    assert_close(out, dense @ x)
    upstream = torch.randn_like(out)
    assert_close(torch.autograd.grad(out, x, upstream)[0], dense.T @ upstream)


def test_transpose_is_cached(small_graph):
    adjacency = normalize_adjacency(*small_graph[1:])
    assert adjacency.T is adjacency.T
    assert_close(adjacency.T.to_dense(), adjacency.to_dense().T)


def test_symmetric_matrix_is_its_own_transpose():
    pair = torch.tensor([[0, 1], [1, 0]])
    symmetric, asymmetric = (
        normalize_adjacency(pair, torch.tensor([1.0, back])) for back in (1.0, 2.0)
    )
    assert symmetric.T is symmetric
    assert asymmetric.T is not asymmetric


def test_to_edges_round_trips(small_graph):
    adjacency = normalize_adjacency(*small_graph[1:])
    restored = normalize_adjacency(*adjacency.to_edges(), normalization="sum", self_loops="none")
    assert_close(restored.to_dense(), adjacency.to_dense())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_matmul_returns_dtype_of_operand(small_graph, dtype):
    adjacency, x = normalize_adjacency(*small_graph[1:], 6), small_graph[0].to(dtype)
    assert_close(adjacency @ x, (adjacency.to_dense().double() @ x.double()).to(dtype))


@pytest.mark.parametrize("copy_object", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_used_adjacency_can_be_copied(small_graph, copy_object):
    adjacency, x = normalize_adjacency(*small_graph[1:], 6), small_graph[0]
    expected = adjacency.T @ (adjacency @ x)
    clone = copy_object(adjacency)
    assert_close(clone.T @ (clone @ x), expected)


def test_matmul_rejects_invalid_operand(small_graph):
    adjacency, x = normalize_adjacency(*small_graph[1:], 6), small_graph[0]
    for invalid in (x[:5], x[:, 0], x.long()):
        with pytest.raises(ValueError, match="matrix of 6 rows"):
            adjacency @ invalid
    with pytest.raises(ValueError, match="x is on meta"):
        adjacency @ x.to("meta")
