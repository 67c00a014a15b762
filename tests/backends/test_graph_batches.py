import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from gcnkit.backends.base import map_tensors
from gcnkit.models.graph_networks import PooledNetwork
from gcnkit.models.network import ModelConfig
from gcnkit.nn.adjacency import Adjacency
from gcnkit.nn.random_streams import NO_DROPOUT
from gcnkit.sampling.graph_batches import GraphBatchSource

CPU = torch.device("cpu")


def create_source(sizes, channel_count, is_sparse):
    """Return a source, and each graph's dense operator and features."""
    generator = np.random.default_rng(0)
    blocks = [generator.random((channel_count * n, n), np.float32).round() / 2 for n in sizes]
    x = generator.random((sum(sizes), 5), np.float32).round()
    operator = Adjacency.from_scipy(sp.csr_array(sp.block_diag(list(map(sp.coo_array, blocks)))))
    summaries = generator.random((len(sizes), 2), np.float32)
    starts = np.cumsum([0, *sizes])
    source = GraphBatchSource(sp.csr_array(x) if is_sparse else x, operator, starts, summaries)
    return source, blocks, np.split(x, starts[1:-1])


@given(
    sizes=st.lists(st.integers(0, 6), min_size=1, max_size=6),
    channel_count=st.integers(1, 3),
    is_sparse=st.booleans(),
    data=st.data(),
)
def test_batch_concatenates_selected_graphs(sizes, channel_count, is_sparse, data):
    source, blocks, features = create_source(sizes, channel_count, is_sparse)
    indices = data.draw(st.lists(st.integers(0, len(sizes) - 1), min_size=1, max_size=8))
    batch = source.build_batch(np.array(indices), CPU, train=True)
    expected = torch.block_diag(*(torch.from_numpy(blocks[i]) for i in indices))
    assert torch.equal(Adjacency.from_batch(batch.operator).to_dense(), expected)
    assert torch.equal(Adjacency.from_batch(batch.transposed).to_dense(), expected.T)
    x = Adjacency.from_batch(batch.x).to_dense() if is_sparse else batch.x
    assert np.array_equal(x, np.vstack([features[i] for i in indices]))
    assert batch.starts.diff().tolist() == [sizes[i] for i in indices]


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("is_residual", [False, True])
def test_pooled_network_matches_formula(backend, assert_matches_formula, is_residual, is_sparse):
    sizes, channel_count = [3, 0, 5, 1, 0], 1 + is_residual
    source, blocks, features = create_source(sizes, channel_count, is_sparse)
    network = PooledNetwork(ModelConfig((5, 2), 8, 3, 2, channel_count), is_residual, 2.0, seed=0)
    generator, keys = torch.Generator().manual_seed(1), list(network.weights)
    values = [w + torch.randn(w.shape, generator=generator) / 5 for w in network.weights.values()]

    def run_network(*weights):
        network.weights.update(zip(keys, weights, strict=True))
        batch = source.build_batch(np.arange(5), backend.device, train=True)
        return network(map_tensors(lambda tensor: tensor.to(backend.device), batch), NO_DROPOUT)

    def pool_graph(rows):
        if not len(rows):
            return rows.sum(0).repeat(3)
        return torch.cat([rows.sum(0) / 2, rows.mean(0), rows.amax(0)])

    def compute_formula(*weights):
        w = dict(zip(keys, weights, strict=True))
        a = torch.block_diag(*map(torch.from_numpy, blocks)).double()
        h = torch.from_numpy(np.vstack(features)).double()
        if is_residual:
            h = h @ w["input0"] + w["input0.bias"]
            for key in ("layer0", "layer1"):
                gathered = (a @ h).view(-1, 16)
                z = torch.layer_norm(gathered @ w[key], (8,), *w[f"{key}.affine"])
                h = gathered[:, 8:] + z.relu()
        else:
            for key in ("input0", "layer1"):
                h = (a @ h @ w[key] + w[f"{key}.bias"]).relu()
        summaries = torch.from_numpy(source.summaries).double()
        pooled = torch.stack([pool_graph(rows) for rows in h.split(sizes)])
        h = (torch.cat([pooled, summaries], 1) @ w["head"] + w["head.bias"]).relu()
        return h @ w["output"] + w["output.bias"] + summaries @ w["shortcut"]

    assert_matches_formula(run_network, compute_formula, *values, tolerance=1e-4)
