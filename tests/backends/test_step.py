"""Whole training runs on each backend: compiled steps against the CPU and against eager steps."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from gcnkit.backends import TorchBackend, get_backend, override_backend
from gcnkit.backends.cpu.backend import CpuBackend
from gcnkit.models.network import ModelConfig
from gcnkit.models.node_networks import NETWORKS
from gcnkit.nn.losses import compute_cross_entropy
from gcnkit.sampling.receptive_field import FeatureStore, GraphOperator
from gcnkit.training.context import RunContext
from gcnkit.training.loop import TrainingModule, Validation, train_network
from gcnkit.training.schedule import Schedule

SCHEDULE = Schedule(
    lr=0.02, weight_decay=0.1, decay="decoupled", orthogonal=True, anneal=True, epochs=6,
    validate_every=2,
)  # fmt: skip


class NodeModule(TrainingModule):
    """Alternates between two inputs, with a host tensor and a device tensor in each batch."""

    def __init__(self, kind, device, has_static_shapes):
        matrices = [sp.random_array((30, 30), density=0.1, rng=0, dtype="f4", format="csr")]
        matrices += [sp.eye_array(30, dtype="f4", format="csr")] * (kind == "residual")
        x = sp.random_array((30, 9), density=0.5, rng=1, dtype="f4", format="csr")
        config = ModelConfig((9,), 16, 16, 2, len(matrices), dropout=0.3, input_dropout=0.2)
        self.network, self.has_static_shapes = NETWORKS[kind](config, 0), has_static_shapes
        operator, stores = GraphOperator(matrices, device), [FeatureStore(x, device)]
        rows = np.arange(10), np.arange(10, 20)
        self.inputs = [self.network.build_input(operator, stores, each, True) for each in rows]
        self.classes = torch.arange(10, device=device)
        self.compute_outputs = self.network.compile_inference(self.inputs[1])

    def iterate_batches(self, epoch, streams):
        row_mask = torch.from_numpy(streams.generator.random(10) < 0.7)
        yield self.inputs[epoch % 2], self.classes.roll(epoch), (row_mask, torch.tensor(1 / epoch))

    def compute_loss(self, batch, streams):
        model_input, classes, (row_mask, scale) = batch
        return scale * compute_cross_entropy(self.network(model_input, streams), classes, row_mask)

    def compute_validation(self):
        loss = compute_cross_entropy(self.compute_outputs(), self.classes).item()
        return Validation(loss, -loss)

    def build_layer_plan(self):
        return self.network.build_layer_plan(self.inputs[0], self.classes)


def run_training(backend, kind, has_static_shapes=True):
    module = NodeModule(kind, backend.device, has_static_shapes)
    history = train_network(module, SCHEDULE, RunContext(backend, seed=3))
    losses = [*history.losses, *(each.loss for each in history.validations.values())]
    return losses, module.network.export_weights()


@pytest.mark.parametrize("kind", ["convolutional", "residual"])
def test_compiled_steps_match_cpu_and_eager_steps(backend, kind):
    if type(backend) is TorchBackend and kind == "convolutional":
        pytest.skip("this module's plan differs from its loss, and TorchBackend runs the loss")
    losses, weights = run_training(backend, kind)
    if type(backend) is not TorchBackend:
        eager_losses, eager_weights = run_training(backend, kind, has_static_shapes=False)
        assert losses == eager_losses
        np.testing.assert_equal(weights, eager_weights)
    with override_backend(CpuBackend) as cpu:
        np.testing.assert_allclose(losses, run_training(cpu, kind)[0], rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", NETWORKS)
def test_replayed_step_runs_no_python_loss_and_does_not_synchronize(kind):
    backend, call_count = get_backend("cuda"), 0
    module = NodeModule(kind, backend.device, has_static_shapes=True)
    compute_loss, iterate_batches = module.compute_loss, module.iterate_batches

    def count_calls(*arguments):
        nonlocal call_count
        call_count += 1
        return compute_loss(*arguments)

    def forbid_synchronization(epoch, streams):
        for batch in iterate_batches(epoch, streams):
            torch.cuda.set_sync_debug_mode("error" if epoch > 4 else "default")
            try:
                yield batch
            finally:
                torch.cuda.set_sync_debug_mode("default")

    module.compute_loss, module.iterate_batches = count_calls, forbid_synchronization
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        history = train_network(module, Schedule(epochs=20), RunContext(backend))
    assert len(history.losses) == 20
    assert call_count == (0 if kind == "convolutional" else 4)
