from contextlib import nullcontext

import pytest
import torch
from hypothesis import strategies as st

from gcnkit.backends import override_backend
from gcnkit.nn import GCNConv


@pytest.fixture(params=["kernels", "torch", pytest.param("cuda", marks=pytest.mark.gpu)])
def operators(request):
    """Runs a test on the kernels, on PyTorch's operators, and with new tensors made on CUDA."""
    contexts = {"kernels": nullcontext, "torch": override_backend}
    thread_count = torch.get_num_threads()
    if request.param == "torch":  # Its sparse product wakes every thread, however small the job.
        torch.set_num_threads(1)
    with contexts.get(request.param, lambda: torch.device("cuda"))(), torch.random.fork_rng():
        torch.manual_seed(0)
        yield request.param
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="session")
def build_dense_adjacency():
    """Â in float64 from its definition, one edge at a time."""

    def build_matrix(
        edge_index, weights, node_count, normalization="symmetric", self_loops="missing", loop=1.0
    ):
        matrix = torch.zeros(node_count, node_count, dtype=torch.float64)
        pairs = edge_index.T.tolist()
        for edge, (source, target) in enumerate(pairs):
            matrix[target, source] += 1 if weights is None else weights[edge]
        for node in range(node_count):
            if self_loops == "add" or (self_loops == "missing" and [node, node] not in pairs):
                matrix[node, node] += loop
        degrees = matrix.sum(1)
        inverse = torch.diag(torch.where(degrees > 0, 1 / degrees, 0))
        if normalization == "symmetric":
            return inverse.sqrt() @ matrix @ inverse.sqrt()
        forms = {"sum": matrix, "mean": inverse @ matrix, "double": inverse @ matrix @ inverse}
        return forms[normalization]

    return build_matrix


@pytest.fixture(scope="session")
def graph_strategy():
    """A strategy for (node_count, edge_index, weights), with duplicates, loops and zeros."""

    @st.composite
    def draw_graph(draw):
        node_count = draw(st.integers(0, 8))
        node = st.integers(0, max(node_count - 1, 0))
        edge = st.tuples(node, node, st.sampled_from([0.0, 0.25, 1.0, 1.5, 7.0]))
        edges = draw(st.lists(edge, max_size=24 if node_count else 0))
        if draw(st.booleans()):
            edges += [(target, source, weight) for source, target, weight in edges]
        table = torch.tensor(edges, dtype=torch.float64).reshape(-1, 3)
        edge_index = table[:, :2].T.to(draw(st.sampled_from([torch.int64, torch.int32])))
        return node_count, edge_index, table[:, 2] if draw(st.booleans()) else None

    return draw_graph()


@pytest.fixture
def create_unit_conv():
    """Creates a GCNConv(1, 1) with weight 1 and no bias."""

    def create_conv(**options):
        conv = GCNConv(1, 1, bias=False, **options)
        torch.nn.init.ones_(conv.lin.weight)
        return conv

    return create_conv


@pytest.fixture
def small_graph(operators):
    """Features, edges and weights, directed, with a duplicate, a loop and an isolated node."""
    edge_index = torch.tensor([[0, 1, 1, 2, 3, 3, 4, 0, 4], [1, 0, 2, 3, 1, 3, 0, 1, 2]])
    return torch.randn(6, 3), edge_index, torch.rand(9) + 0.5
