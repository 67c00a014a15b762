"""Sampled and whole blocks against the dense formula in float64."""

from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

from gcnkit.backends import override_backend
from gcnkit.nn.normalization import NormalizationScheme
from gcnkit.sampling.neighbors import Channel, NeighborSampler

CPU = torch.device("cpu")


def normalize_dense(dense, normalization, self_loops):
    loops = {"none": 0 * dense[0], "add": 0 * dense[0] + 1, "missing": np.diag(dense) == 0}
    dense = dense.astype(np.float64) + np.diag(loops[self_loops])
    inverse = 1 / np.where(dense.sum(1) > 0, dense.sum(1), np.inf)
    left, right = {"sum": (0, 0), "mean": (1, 0), "double": (1, 1), "symmetric": (0.5, 0.5)}[
        normalization
    ]
    return inverse[:, None] ** left * dense * inverse**right


def create_graph(seed, size, density, weighted):
    generator = np.random.default_rng(seed)
    values = generator.uniform(0.5, 3, (size, size)) if weighted else 1
    return ((generator.random((size, size)) < density) * values).astype(np.float32)


def create_sampler(dense, scheme=NormalizationScheme("symmetric", "missing"), weighted=True):  # noqa: B008
    return NeighborSampler(
        [Channel.from_matrix(sp.csr_array(dense), scheme, weighted=weighted)], CPU
    )


@pytest.mark.parametrize("use_backend", [nullcontext, override_backend])
@given(
    seed=st.integers(0, 1000),
    density=st.sampled_from([0, 0.05, 0.5]),
    weighted=st.booleans(),
    normalization=st.sampled_from(["sum", "mean", "double", "symmetric"]),
    self_loops=st.sampled_from(["none", "add", "missing"]),
)
def test_unlimited_fanout_matches_whole_graph(
    use_backend, seed, density, weighted, normalization, self_loops
):
    dense = create_graph(seed, 20, density, weighted)
    exact, rows = normalize_dense(dense, normalization, self_loops), np.array([7, 2, 19])
    with use_backend():
        sampler = create_sampler(dense, NormalizationScheme(normalization, self_loops), weighted)
        (first, second), nodes = sampler.build_nested_field(rows, 2)
        product = second @ (first @ torch.eye(20)[nodes])
    np.testing.assert_allclose(product, (exact @ exact)[rows], rtol=1e-5)
    np.testing.assert_allclose(sampler.slice_rows(rows).to_dense(), exact[rows], rtol=1e-5)
    assert nodes[:3].tolist() == rows.tolist()
    assert len(set(nodes)) == len(nodes)
    assert set(sampler.find_neighborhood(rows)) == {*rows, *np.nonzero(dense[rows])[1]}


def test_sampled_block_keeps_degrees_of_whole_graph():
    path = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.float32)
    (block,), nodes = create_sampler(path).build_nested_field(np.array([0]), 1)
    assert (block @ torch.tensor([[1.0], [2], [4]])[nodes]).item() == pytest.approx(
        1.3165, abs=1e-4
    )


@pytest.mark.parametrize("fanout", [1, 3, 7])
def test_sample_keeps_self_loop_and_is_unbiased(fanout):
    dense = create_graph(fanout, 14, 0.6, True)
    exact, sampler, draw_count = (
        normalize_dense(dense, "symmetric", "missing"),
        create_sampler(dense),
        1500,
    )
    degrees = np.count_nonzero(dense - np.diag(np.diag(dense)), axis=1)
    counts, samples = np.minimum(degrees, fanout), np.zeros((draw_count, 14, 14))
    for seed in range(draw_count):
        (block,), _ = sampler.sample_field(np.arange(14), [fanout], seed)
        samples[seed] = block.to_scipy().toarray()
    assert (np.count_nonzero(samples, axis=2) == counts + 1).all()
    scales = np.where(np.eye(14), 1, (degrees / counts)[:, None])
    np.testing.assert_allclose(samples.max(0), exact * scales, rtol=1e-5)
    errors = samples.std(0) / draw_count**0.5
    assert (np.abs(samples.mean(0) - exact) <= 4.5 * errors + 1e-6).all()


def test_node_sample_is_independent_of_batch():
    sampler = create_sampler(create_graph(0, 40, 0.5, True))

    def sample_node_five(rows, seed):
        (first, second), nodes = sampler.sample_field(np.array(rows), [4, 3], seed)
        return (second @ (first @ torch.eye(40)[nodes]))[rows.index(5)]

    torch.testing.assert_close(sample_node_five([5], 1), sample_node_five([9, 30, 5, 0], 1))
    assert not torch.equal(sample_node_five([5], 1), sample_node_five([5], 2))
