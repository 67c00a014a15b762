import time

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch

from gcnkit.backends import get_backend
from gcnkit.kernels.walks import sum_windows
from gcnkit.sampling.walks import RandomWalkSampler

WEIGHTS = np.array(
    [[0, 1, 2, 0, 0], [1, 0, 3, 1, 5], [2, 3, 0, 1, 0], [0, 1, 1, 4, 0], [0, 5, 0, 0, 0]], "f4"
)
DIRECTED = WEIGHTS * (np.arange(25).reshape(5, 5) % 7 != 1)


def sample_walks(weights, starts, length, p=1.0, q=1.0):
    sampler = RandomWalkSampler(sp.csr_array(weights), get_backend("cpu"), p, q)
    return sampler.sample_walks(torch.tensor(starts), length, np.random.default_rng(1)).numpy()


def assert_proportional(counts, weights):
    probabilities = weights / weights.sum()
    error = np.sqrt(probabilities * (1 - probabilities) * counts.sum())
    tolerance = 4.5 * error + 2 * (probabilities > 0)
    assert (np.abs(counts - probabilities * counts.sum()) <= tolerance).all()


@pytest.mark.parametrize("weights", [WEIGHTS, np.sign(WEIGHTS), DIRECTED])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (1e4, 1e-4), (1e-4, 2)])
def test_step_frequencies_match_node2vec(weights, p, q):
    walks = sample_walks(weights, np.arange(40_000) % 5, 6, p, q)
    first_steps, later_steps = np.zeros((5, 5)), np.zeros((5, 5, 5))
    np.add.at(first_steps, (walks[:, 0], walks[:, 1]), 1)
    np.add.at(later_steps, (walks[:, :-2], walks[:, 1:-1], walks[:, 2:]), 1)
    for previous, node in np.argwhere(weights):
        bias = np.where(weights[previous] > 0, 1.0, 1 / q)
        bias[previous] = 1 / p
        assert later_steps[previous, node].sum() > 500
        assert_proportional(later_steps[previous, node], weights[node] * bias)
        assert_proportional(first_steps[previous], weights[previous].astype(float))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_step_from_hub_matches_node2vec_after_rejections(is_weighted):
    weights = nx.to_numpy_array(nx.wheel_graph(400), dtype=np.float32)
    weights *= 1 + is_weighted * (np.arange(400) % 3)
    walks = sample_walks(weights, np.full(200_000, 200), 3, p=0.5, q=100)
    bias = np.where(weights[200] > 0, 1.0, 0.01)
    bias[200] = 2
    assert_proportional(np.bincount(walks[walks[:, 1] == 0, 2]), weights[0] * bias)


@pytest.mark.parametrize(("p", "q"), [(0.25, 4), (1e3, 1e3)])
def test_step_time_on_star_is_independent_of_degree(p, q):
    def measure_seconds(leaf_count):
        edges = np.zeros(leaf_count, np.int32), np.arange(1, leaf_count + 1, dtype=np.int32)
        star = sp.csr_array((np.ones(leaf_count, np.float32), edges), (leaf_count + 1,) * 2)
        start = time.process_time()
        sample_walks(star + star.T, np.arange(2000), 40, p, q)
        return time.process_time() - start

    measure_seconds(2000)  # Compiles the kernel.
    assert measure_seconds(100_000) < 8 * measure_seconds(2000) + 0.2


def test_walk_stops_at_sink():
    walks = sample_walks(np.eye(3, k=1, dtype="f4"), np.arange(3), 4)
    assert walks.tolist() == [[0, 1, 2, -1], [1, 2, -1, -1], [2, -1, -1, -1]]


def test_small_weights_keep_precision_after_large_weights():
    weights = np.array([[0, 1e30, 0], [1e-9, 0, 3e-9], [0, 1, 0]], "f4")
    walks = sample_walks(weights, np.ones(10_000, int), 2)
    assert np.mean(walks[:, 1] == 2) == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("thread_count", [2, 3])
def test_window_sums_are_independent_of_thread_count(thread_count):
    rng = np.random.default_rng(0)
    walks, x = rng.integers(9, size=(20, 7), dtype=np.int32), rng.random((9, 5), np.float32)
    expected, actual = np.zeros((2, 9, 5), np.float32)
    for count, out in ((1, expected), (thread_count, actual)):
        sum_windows(count, walks, 3, x, np.empty((count, 5), np.float32), out)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
