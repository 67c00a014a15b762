"""Each operator of each backend against its formula in float64."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.nn import functional
from torch.testing import assert_close

from gcnkit.backends import TorchBackend, fused
from gcnkit.backends.block_sampler import BlockSampler
from gcnkit.backends.interfaces import KEEP_ALL, AdamState
from gcnkit.kernels import dense_product, dropout
from gcnkit.nn import Adjacency
from gcnkit.nn.normalization import NormalizationScheme
from gcnkit.nn.random_streams import RandomStreams
from gcnkit.sampling.neighbors import ALL_NEIGHBORS, Channel

MASK = RandomStreams(7).draw_mask(0.3)


def create_normal(*shape):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape, np.float32))


def create_sparse(height, width, density, seed=0):
    return sp.random_array((height, width), density=density, rng=seed, dtype="f4", format="csr")


def create_skewed_matrix():
    """Rows that are empty, short, long, and long enough to be split among programs."""
    matrix = create_sparse(40, 1200, 0.005).tolil()
    matrix[3], matrix[5], matrix[8, :70] = np.linspace(0.1, 1, 1200), 0, 0.5
    return matrix.tocsr()


def compute_factors(*shape):
    """The factors of `MASK`, from the CPU's kernel."""
    return RandomStreams(7).apply_dropout(torch.ones(shape), 0.3).double()


@pytest.mark.parametrize(("width", "bias_rank"), [(1, 0), (7, 1), (16, 2), (130, 1)])
def test_propagate_matches_formula(backend, assert_matches_formula, width, bias_rank):
    matrix = create_skewed_matrix() if width < 100 else create_sparse(9, 30, 0.7)
    pattern = Adjacency.from_scipy(matrix).to(backend.device).pattern
    indices = tuple(torch.from_numpy(index).long() for index in matrix.tocoo().coords)
    bias = create_normal(matrix.shape[0], width)
    inputs = torch.from_numpy(matrix.data), create_normal(matrix.shape[1], width)
    assert_matches_formula(
        lambda values, x, b=None: backend.propagate(Adjacency(pattern, values), x, b),
        lambda values, x, b=0: values.new_zeros(matrix.shape).index_put(indices, values) @ x + b,
        *inputs,
        *[(), (bias[0],), (bias,)][bias_rank],
    )


def test_spmm_repeats_bit_for_bit(backend):
    if type(backend) is TorchBackend:
        pytest.skip("cuSPARSE makes no such guarantee")
    x = create_normal(1200, 7).to(backend.device)
    matrices = [Adjacency.from_scipy(create_skewed_matrix()).to(backend.device) for _ in range(2)]
    first, *others = (backend.compute_spmm(matrix, x) for matrix in 2 * matrices)
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 3)])
def test_spmm_without_entries_returns_bias(backend, shape):
    matrix = Adjacency.from_scipy(sp.csr_array(shape, dtype="f4")).to(backend.device)
    x, bias = (tensor.to(backend.device) for tensor in (torch.ones(shape[1], 7), create_normal(7)))
    assert_close(backend.compute_spmm(matrix, x, bias), bias.expand(shape[0], 7))


def test_spmm_uses_dense_operators_on_device_without_csr(monkeypatch):
    def raise_unsupported(*arguments, **options):
        raise NotImplementedError("Could not run 'aten::_to_sparse_csr' on the 'MPS' backend")

    TorchBackend(torch.device("cpu"))._has_csr_product  # noqa: B018  Triggers the one warning.
    monkeypatch.setattr(torch.Tensor, "to_sparse_csr", raise_unsupported)
    monkeypatch.setattr(torch, "sparse_csr_tensor", raise_unsupported)
    monkeypatch.setattr("gcnkit.backends.base._MAX_MESSAGE_ELEMENTS", 1000)
    matrix, x = create_skewed_matrix(), create_normal(1200, 7).requires_grad_()
    output = TorchBackend(torch.device("cpu")).propagate(Adjacency.from_scipy(matrix), x)
    expected = torch.from_numpy(matrix.toarray()) @ x
    assert_close(output, expected, atol=1e-4, rtol=1e-4)
    assert_close(*(torch.autograd.grad(each.sum(), x) for each in (output, expected)))


@pytest.mark.parametrize("is_faster_than_blas", [True, False])
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 5, 3), (301, 33, 147), (0, 3, 2)])
def test_linear_matches_formula_to_second_order(backend, monkeypatch, is_faster_than_blas, shape):
    monkeypatch.setattr(dense_product, "IS_FASTER_THAN_BLAS", is_faster_than_blas)
    monkeypatch.setattr(fused, "MIN_KERNEL_MULTIPLICATIONS", 0)
    row_count, depth, width = shape
    tensors = [create_normal(depth, row_count).T, create_normal(width, depth).T]
    tensors += [create_normal(width)] * is_faster_than_blas

    def differentiate(function, device, dtype):
        inputs = [tensor.to(device, dtype).detach().requires_grad_() for tensor in tensors]
        output = function(*inputs)
        first = torch.autograd.grad(output.square().sum(), inputs, retain_graph=True)
        traced = torch.autograd.grad(output.square().sum(), inputs, create_graph=True)
        return output, *first, *torch.autograd.grad(sum(each.sum() for each in traced), inputs)

    actual = differentiate(backend.apply_linear, backend.device, torch.float32)
    exact = differentiate(lambda x, weight, bias=0: x @ weight + bias, "cpu", torch.float64)
    for result, expected in zip(actual, exact, strict=True):
        assert (result.cpu() - expected).norm() <= 1e-5 * expected.norm()


def test_gather_rows_matches_indexing(backend, assert_matches_formula):
    indices = torch.tensor([4, 0, 4, 4, 2, 7, 0])
    assert_matches_formula(
        lambda x: backend.gather_rows(x, indices.to(x.device)),
        lambda x: x[indices],
        create_normal(9, 7),
    )


@pytest.mark.parametrize("seed", range(4))
def test_dropout_mask_is_the_same_on_every_backend(backend, seed):
    from_kernel, mask = np.empty(3000, np.float32), RandomStreams(seed).draw_mask(0.2 * seed + 0.2)
    dropout.apply_dropout(1, np.ones_like(from_kernel), *mask, from_kernel)
    ones = torch.ones(3000, device=backend.device)
    order = torch.randperm(3000, generator=torch.Generator().manual_seed(0)).int()
    assert_close(backend.apply_dropout(ones, mask).cpu(), torch.from_numpy(from_kernel))
    permuted = backend.apply_dropout(ones, mask, order.to(backend.device))
    assert_close(permuted.cpu(), torch.from_numpy(from_kernel)[order])


def test_input_dropout_gives_transpose_the_same_mask(backend):
    features = Adjacency.from_scipy(create_sparse(40, 30, 0.3)).to(backend.device)
    dropped = RandomStreams(1).apply_input_dropout(features, 0.5)
    assert torch.equal(dropped.T.to_dense(), dropped.to_dense().T)
    assert 0.4 < (dropped.values == 0).float().mean() < 0.6


def test_relu_dropout_matches_formula(backend, assert_matches_formula):
    factors = compute_factors(50, 33)
    assert_matches_formula(
        lambda x: backend.apply_relu_dropout(x, MASK),
        lambda x: x.relu() * factors,
        create_normal(50, 33),
    )


def test_relu_dropout_propagates_nan(backend):
    x = torch.tensor([[-1.0, 2.0, torch.nan]], device=backend.device)
    expected = torch.tensor([[0.0, 2.0, torch.nan]])
    assert_close(backend.apply_relu_dropout(x, KEEP_ALL).cpu(), expected, equal_nan=True)


@pytest.mark.parametrize("width", [16, 37])
def test_residual_update_matches_formula(backend, assert_matches_formula, width):
    def compute_formula(gathered, weight, affine):
        z = functional.layer_norm(gathered @ weight, (width,), *affine)
        return gathered[:, -width:] + z.relu() * factors

    factors = compute_factors(150, width)
    assert_matches_formula(
        lambda *inputs: backend.apply_residual_update(*inputs, MASK),
        compute_formula,
        *(create_normal(*shape) for shape in ((150, 2 * width), (2 * width, width), (2, width))),
    )


@pytest.mark.parametrize(
    ("sizes", "width"), [([4, 0, 75, 1, 0], 70), ([0], 3), ([1], 1), ([0, 6, 2], 20)]
)
def test_pool_segments_matches_formula(backend, assert_matches_formula, sizes, width):
    def pool_segment(rows):
        if not len(rows):
            return rows.sum(0).repeat(3)
        return torch.cat([0.3 * rows.sum(0), rows.mean(0), rows.amax(0)])

    starts = torch.tensor([0, *sizes], device=backend.device).cumsum(0)
    assert_matches_formula(
        lambda x: backend.pool_segments(x, starts, 0.3),
        lambda x: torch.stack([pool_segment(rows) for rows in x.split(sizes)]),
        create_normal(sum(sizes), width),
    )


@pytest.mark.parametrize(
    ("row_count", "width", "scale"),
    [(1, 1, 1), (7, 2, 0.1), (700, 9, 200), (300, 40, 3), (5, 2500, 10), (2, 9000, 1)],
)
def test_cross_entropy_matches_formula(backend, assert_matches_formula, row_count, width, scale):
    classes = torch.randint(width, (row_count,), generator=torch.Generator().manual_seed(0))
    assert_matches_formula(
        lambda logits: backend.compute_cross_entropy(logits, classes.to(logits.device)),
        lambda logits: functional.cross_entropy(logits, classes),
        scale * create_normal(row_count, width),
    )


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_cross_entropy_weights_rows_by_mask(backend, assert_matches_formula, dtype):
    classes, row_mask = torch.arange(30) % 9, (torch.arange(30) % 3).to(dtype)
    arguments = classes.to(backend.device), row_mask.to(backend.device)
    weights = row_mask.double() / row_mask.sum()
    assert_matches_formula(
        lambda logits: backend.compute_cross_entropy(logits, *arguments),
        lambda logits: functional.cross_entropy(logits, classes, reduction="none") @ weights,
        create_normal(30, 9),
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in the interpreter
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_cross_entropy_propagates_non_finite_logit(backend, value):
    logits = torch.tensor([[0.0, value, 1.0]], device=backend.device)
    assert not backend.compute_cross_entropy(logits, logits.new_zeros(1).long()).isfinite()


@pytest.mark.parametrize("weight_decay", [0.0, 0.3])
def test_update_parameters_matches_adamw(backend, weight_decay):
    expected = create_normal(1500).double().requires_grad_()
    optimizer = torch.optim.AdamW([expected], 0.1, weight_decay=weight_decay)
    parameters, *buffers = (create_normal(1500).to(backend.device) for _ in range(4))
    state = AdamState(parameters, *(each.zero_() for each in buffers), parameters.new_zeros(()))
    for _ in range(5):
        expected.grad = expected.detach().cos()
        state.gradients.copy_(expected.grad)
        optimizer.step()
        backend.update_parameters(state, 0.1, weight_decay)
    assert_close(parameters.cpu(), expected.detach().float())


@pytest.mark.parametrize("fanouts", [[3, 2], [ALL_NEIGHBORS, 1]])
def test_block_sampler_matches_host_kernel(backend, fanouts):
    with_loops = (create_sparse(60, 60, 0.15) + sp.eye_array(60, dtype="f4")).sorted_indices()
    channels = [
        Channel.from_matrix(with_loops, NormalizationScheme("symmetric", "missing")),
        Channel.from_matrix(create_sparse(60, 60, 0.05, 1), NormalizationScheme("mean"), 2, False),
    ]
    arguments = np.array([41, 3, 20]), fanouts, 2**59 + 5
    blocks, nodes = backend.build_block_sampler(channels).sample_blocks(*arguments)
    expected_blocks, expected_nodes = BlockSampler(channels).sample_blocks(*arguments)
    np.testing.assert_array_equal(nodes, expected_nodes)
    assert_close(blocks, expected_blocks, check_device=False)


@pytest.mark.gpu
@pytest.mark.parametrize("width", [16, 40])
def test_large_heavy_tailed_spmm_matches_scipy(width):
    generator = np.random.default_rng(0)
    rows = (50_000 * generator.random(2_000_000) ** 6).astype(np.int32)
    columns = generator.integers(50_000, size=len(rows), dtype=np.int32)
    matrix = sp.csr_array((generator.random(len(rows), np.float32), (rows, columns)))
    x = create_normal(matrix.shape[1], width)
    adjacency = Adjacency.from_scipy(matrix).to("cuda")
    output, expected = adjacency @ x.cuda(), matrix.astype(np.float64) @ x.numpy()
    assert np.linalg.norm(output.numpy(force=True) - expected) < 1e-6 * np.linalg.norm(expected)
    assert torch.equal(output, adjacency @ x.cuda())
