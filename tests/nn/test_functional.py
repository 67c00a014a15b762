import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.testing import assert_close

from gcnkit.nn import Adjacency
from gcnkit.nn.linear import apply_linear, init_glorot_
from gcnkit.nn.losses import compute_consistency_loss
from gcnkit.nn.random_streams import NO_DROPOUT, RandomStreams


def test_apply_linear_accepts_sparse_features(operators):
    matrix = sp.random_array((9, 5), density=0.4, format="csr", dtype="float32", rng=0)
    weight, bias = torch.randn(5, 3), torch.randn(3)
    x = Adjacency.from_scipy(matrix).to(weight.device)
    assert_close(apply_linear(x, weight, bias), torch.tensor(matrix.toarray()) @ weight + bias)
    with pytest.raises(ValueError, match="matrix of 5 rows"):
        apply_linear(x, weight[:4])


def test_glorot_matches_torch_and_uses_only_its_generator():
    state = torch.get_rng_state()
    actual = init_glorot_(torch.empty(30, 20), torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(0)
    assert_close(actual, torch.nn.init.xavier_uniform_(torch.empty(30, 20), generator=generator))
    assert torch.equal(torch.get_rng_state(), state)


def test_consistency_loss_matches_definition():
    logits = torch.randn(11, 2, 4, generator=torch.Generator().manual_seed(0))
    passes = logits.softmax(2)
    sharpened = passes.mean(1, keepdim=True) ** 2
    expected = (passes - sharpened / sharpened.sum(2, keepdim=True)).square().sum(2).mean()
    assert_close(compute_consistency_loss(logits, 0.5), expected)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_masks_have_rate_and_are_uncorrelated(rate):
    streams = RandomStreams(0)
    first, second = (streams.apply_dropout(torch.ones(400_000), rate).numpy() for _ in range(2))
    assert np.unique(first) == pytest.approx([0, 1 / (1 - rate)])
    assert np.mean(first == 0) == pytest.approx(rate, abs=0.004)
    pairs = [(first, second), *((first[lag:], first[:-lag]) for lag in (1, 2, 16, 64, 65536))]
    assert max(abs(np.corrcoef(*pair)[0, 1]) for pair in pairs) < 0.008


def test_no_dropout_applies_relu_only():
    assert NO_DROPOUT.apply_relu_dropout(torch.tensor([-1.0, 2.0]), 0.5).tolist() == [0, 2]
