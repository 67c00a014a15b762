"""GCNConv against PyTorch Geometric's layer, and inside its tools."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer, GraphMaskExplainer, PGExplainer
from torch_geometric.loader import DataLoader
from torch_geometric.utils import get_embeddings, get_num_hops

from gcnkit.nn import GCNConv

pytestmark = pytest.mark.usefixtures("operators")

OPTIONS = [
    {},
    {"improved": True},
    {"cached": True},
    {"add_self_loops": False},
    {"normalize": False},
    {"bias": False},
    {"flow": "target_to_source"},
]
NODE_TASK = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}


class Network(torch.nn.Module):
    def __init__(self, layer, **options):
        super().__init__()
        self.first, self.second = layer(3, 4, **options), layer(4, 2, **options)

    def forward(self, x, edge_index, edge_weight=None):
        return self.second(self.first(x, edge_index, edge_weight).tanh(), edge_index, edge_weight)


def run_with_both_layers(run_layer):
    """Return the results with each library's layer, from one seed."""
    results = []
    for layer in (GCNConv, pyg.GCNConv):
        torch.manual_seed(1)
        results.append(run_layer(layer))
    return results


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_outputs_and_gradients_match_pyg(small_graph, options, batch):
    def run_layer(layer):
        model = Network(layer, **options).double()
        x = torch.randn(*batch, 6, 3, dtype=torch.float64, requires_grad=True)
        weights = small_graph[2].double().requires_grad_()
        out = model(x, small_graph[1], weights)
        out.square().sum().backward()
        gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
        return out, x.grad, gradients, weights.grad

    assert_close(*run_with_both_layers(run_layer), rtol=1e-11, atol=1e-11)


def test_sparse_matrix_orientation_matches_pyg(small_graph):
    matrix = (torch.rand(6, 6) * torch.ones(6, 6).triu(1)).to_sparse_csr()
    assert_close(*run_with_both_layers(lambda layer: layer(3, 2)(small_graph[0], matrix)))


@pytest.mark.parametrize("width", [3, -1])
def test_seeded_initialization_matches_pyg(small_graph, width):
    def run_layer(layer):
        conv = layer(width, 4)
        conv(*small_graph)
        first = copy.deepcopy(conv.state_dict())
        conv.reset_parameters()
        return first, conv.state_dict(), torch.rand(4)

    assert_close(*run_with_both_layers(run_layer), rtol=0, atol=0)


@pytest.mark.parametrize("width", [3, -1])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("layers", [(GCNConv, pyg.GCNConv), (pyg.GCNConv, GCNConv)])
def test_state_dicts_load_both_ways(small_graph, width, bias, layers):
    source, target_layer = (layer(width, 4, bias=bias) for layer in layers)
    target_layer.load_state_dict(source.state_dict())  # A lazy layer has no weights yet.
    source(*small_graph)
    for parameter in source.parameters():
        torch.nn.init.normal_(parameter)
    target_layer.load_state_dict(source.state_dict())
    assert_close(target_layer(*small_graph), source(*small_graph))


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"normalize": False}], ids=str)
def test_autocast_dtype_matches_pyg(small_graph, options):
    x, index, _ = small_graph
    with torch.autocast(x.device.type, torch.bfloat16):
        actual, expected = run_with_both_layers(lambda layer: Network(layer, **options)(x, index))
    assert_close(actual, expected, rtol=0.03, atol=0.03)


def test_conv_works_in_sequential_with_loader(small_graph):
    x, index, _ = small_graph
    graphs = [Data(x, index), Data(x[:2], index[:, :0]), Data(-x, index.flip(0))]
    batch = next(iter(DataLoader(graphs, batch_size=3)))

    def run_layer(layer):
        steps = [(layer(3, 4), "x, edge_index -> x"), (pyg.global_mean_pool, "x, batch -> x")]
        return pyg.Sequential("x, edge_index, batch", steps)(batch.x, batch.edge_index, batch.batch)

    assert_close(*run_with_both_layers(run_layer))


def test_conv_accepts_edge_index_class(small_graph):
    x, index, _ = small_graph
    conv = GCNConv(3, 2)
    assert_close(conv(x, EdgeIndex(index, sparse_size=(6, 6))), conv(x, index))


def test_pyg_utilities_find_hops_and_embeddings(small_graph):
    assert run_with_both_layers(lambda layer: get_num_hops(Network(layer))) == [2, 2]
    assert_close(*run_with_both_layers(lambda layer: get_embeddings(Network(layer), *small_graph)))


def test_to_hetero_matches_pyg(small_graph):
    x, index, _ = small_graph
    edges = {("a", "cites", "a"): index, ("a", "likes", "a"): index[:, :4].flip(0)}

    class Single(Network):
        def forward(self, x, edge_index):
            return self.second(self.first(x, edge_index).tanh(), edge_index)

    assert_close(
        *run_with_both_layers(
            lambda layer: pyg.to_hetero(Single(layer), (["a"], list(edges)))({"a": x}, edges)
        )
    )


@pytest.mark.parametrize("options", OPTIONS[:2] + OPTIONS[3:5], ids=str)
def test_gnn_explainer_matches_pyg(small_graph, options):
    x, index, weights = small_graph

    def run_layer(layer):
        model = Network(layer, **options)
        explainer = Explainer(model, GNNExplainer(3), "model", NODE_TASK, "attributes", "object")
        actual = explainer(x, index, index=1, edge_weight=weights)
        mask = torch.linspace(0, 1, 9)
        masked = explainer.get_masked_prediction(x, index, edge_mask=mask, edge_weight=weights)
        return actual.node_mask, actual.edge_mask, masked, model(*small_graph)

    assert_close(*run_with_both_layers(run_layer), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
def test_pg_explainer_matches_pyg(small_graph):
    x, index, _ = small_graph
    target = torch.tensor([0, 1, 0, 1, 0, 1])

    def run_layer(layer):
        model, algorithm = Network(layer), PGExplainer(1)
        explainer = Explainer(model, algorithm, "phenomenon", NODE_TASK, edge_mask_type="object")
        loss = algorithm.train(0, model, x, index, target=target, index=1)
        return loss, explainer(x, index, target=target, index=1).edge_mask

    assert_close(*run_with_both_layers(run_layer), rtol=1e-3, atol=1e-3)


def test_conv_rejects_graph_mask_explainer(small_graph):
    algorithm = GraphMaskExplainer(2, epochs=1, log=False)
    explainer = Explainer(Network(GCNConv), algorithm, "model", NODE_TASK, "attributes", "object")
    with pytest.raises(ValueError, match="supports only explainers"):
        explainer(*small_graph[:2], index=1)


def test_pickled_conv_does_not_reference_pyg():
    conv = GCNConv(3, 2)
    assert isinstance(conv, pyg.MessagePassing)
    assert b"torch_geometric" not in pickle.dumps(conv)
    assert type(conv) is type(copy.deepcopy(conv)) is GCNConv


def test_proxy_class_behaves_as_conv(small_graph):
    conv = GCNConv(3, 2).__class__(3, 4)
    assert_close(pickle.loads(pickle.dumps(conv))(*small_graph), conv(*small_graph))
    torch.nn.utils.parametrize.register_parametrization(conv, "bias", torch.nn.Sigmoid())
    assert_close(copy.deepcopy(conv)(*small_graph), conv(*small_graph))
    torch.nn.utils.parametrize.remove_parametrizations(conv, "bias")
    assert type(conv) is GCNConv


class DifferenceMessage:
    def message(self, x_i, x_j, edge_weight):
        return (x_j - x_i).tanh() * edge_weight.square()[:, None]


class UnweightedMessage:
    def message(self, x_j):
        return x_j.relu()


class SineUpdate:
    def update(self, aggr_out):
        return aggr_out.sin()


@pytest.mark.parametrize("options", OPTIONS[:2] + OPTIONS[4:], ids=str)
@pytest.mark.parametrize("override", [DifferenceMessage, UnweightedMessage, SineUpdate])
def test_overridden_message_and_update_match_pyg(small_graph, options, override):
    def run_layer(layer):
        members = {"__module__": __name__}
        if layer is not GCNConv:
            # PyG generates `propagate` for each class, and a subclass would inherit its parent's.
            members["propagate"] = pyg.MessagePassing.propagate
        conv = type(f"{override.__name__}Conv", (override, layer), members)(3, 4, **options)
        inputs = [small_graph[0].clone().requires_grad_(), *conv.parameters()]
        out = conv(inputs[0], *small_graph[1:])
        return out, torch.autograd.grad(out.square().sum(), inputs)

    assert_close(*run_with_both_layers(run_layer), rtol=1e-4, atol=1e-4)
