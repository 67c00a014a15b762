import pytest
import torch

from gcnkit import TrainingError
from gcnkit.backends import TorchBackend, get_backend
from gcnkit.models.network import Network
from gcnkit.training.context import RunContext
from gcnkit.training.loop import TrainingModule, Validation, train_network
from gcnkit.training.optimizer import orthogonalize_matrices
from gcnkit.training.schedule import Schedule


class QuadraticModule(TrainingModule):
    """A quadratic loss, with validation losses that are given in advance."""

    def __init__(self, validation_losses=(), failing_epoch=None, failure=None):
        self.network = Network()
        self.network.add_weight("first", torch.tensor([[1.0, -2.0]]), "input")
        self.network.add_weight("first.bias", torch.tensor([3.0]))
        self.validation_losses, self.biases = iter(validation_losses), []
        self.failing_epoch, self.failure = failing_epoch, failure

    def get_bias(self):
        return self.network.weights["first.bias"].item()

    def iterate_batches(self, epoch, streams):
        self.biases.append(self.get_bias())
        if epoch == self.failing_epoch and self.failure is KeyboardInterrupt:
            raise KeyboardInterrupt
        yield self.failure if epoch == self.failing_epoch else 1

    def compute_loss(self, batch, streams):
        return batch * sum((weight - 0.5).square().sum() for weight in self.network.parameters())

    def compute_validation(self):
        loss = next(self.validation_losses, None)
        return None if loss is None else Validation(loss, -loss)


class AsynchronousBackend(TorchBackend):
    """Returns each loss as an unread tensor, as a GPU does."""

    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.uses_host_memory = False


@pytest.fixture(params=["synchronous", "asynchronous"])
def context(request):
    is_synchronous = request.param == "synchronous"
    return RunContext(get_backend("cpu") if is_synchronous else AsynchronousBackend())


@pytest.mark.parametrize("decay", ["first", "all", "decoupled"])
def test_updates_match_torch_optimizers(context, decay):
    module, reference = QuadraticModule(), QuadraticModule()
    train_network(module, Schedule(lr=0.1, weight_decay=0.3, decay=decay, epochs=25), context)
    weight, bias = reference.network.requires_grad_().parameters()
    groups = [{"params": [weight]}, {"params": [bias], "weight_decay": 0.3 * (decay != "first")}]
    optimizer_class = torch.optim.AdamW if decay == "decoupled" else torch.optim.Adam
    optimizer = optimizer_class(groups, lr=0.1, weight_decay=0.3)
    for _ in range(25):
        optimizer.zero_grad()
        reference.compute_loss(1, None).backward()
        optimizer.step()
    torch.testing.assert_close(module.network.weights, reference.network.weights)
    assert not any(weight.requires_grad for weight in module.network.parameters())


def test_early_stopping_restores_best_weights(context):
    module = QuadraticModule([5, 3, 4, 2, 6, 6, 6, 1])
    history = train_network(module, Schedule(epochs=50, patience=3), context)
    assert (len(history.losses), history.best_epoch) == (7, 4)
    assert module.get_bias() == module.biases[4]


def test_zero_patience_disables_early_stopping(context):
    assert len(train_network(QuadraticModule(range(30)), Schedule(epochs=30), context).losses) == 30


def test_window_rule_starts_after_epoch_10_and_keeps_last_weights(context):
    schedule = Schedule(epochs=50, patience=10, stopping="window")
    assert train_network(QuadraticModule(range(50)), schedule, context).best_epoch == 12
    # After 20 falling losses, 85 is below the mean of the last ten, and 90 is above it.
    module = QuadraticModule([*range(100, 80, -1), 85, 90, 1])
    assert train_network(module, schedule, context).best_epoch == 22


def test_last_epoch_keeps_learning_rates_of_complete_run(context):
    complete, short = QuadraticModule(), QuadraticModule()
    schedule = Schedule(epochs=40, anneal=True)
    train_network(complete, schedule, context)
    train_network(short, schedule, context, last_epoch=15)
    assert short.get_bias() == complete.biases[15]


@pytest.mark.parametrize("is_synchronous", [False, True])
def test_callback_receives_every_epoch_in_order(context, is_synchronous):
    module, calls = QuadraticModule(), []

    def record_epoch(history):
        calls.append((len(history.losses), history.losses[-1]))
        assert not is_synchronous or len(module.biases) == len(history.losses)

    history = train_network(
        module, Schedule(epochs=30), context, record_epoch, None, is_synchronous
    )
    assert calls == list(enumerate(history.losses, 1))
    assert len(calls) == 30


@pytest.mark.parametrize("failure", [torch.nan, torch.inf])
def test_non_finite_loss_raises_training_error(context, failure):
    with pytest.raises(TrainingError, match=r"training loss became .* in epoch 5\. Lower `lr`"):
        train_network(QuadraticModule(failing_epoch=5, failure=failure), Schedule(), context)


def test_interrupt_keeps_best_weights_after_first_epoch(context):
    module = QuadraticModule([3, 1, 2, 2], failing_epoch=5, failure=KeyboardInterrupt)
    assert train_network(module, Schedule(), context).interrupted
    assert module.get_bias() == module.biases[2]
    with pytest.raises(KeyboardInterrupt):
        train_network(QuadraticModule((), 1, KeyboardInterrupt), Schedule(), context)


def test_child_network_shares_assigned_weights():
    parent, child = Network(), QuadraticModule().network
    parent.add_network("child", child)
    parent.add_weight("output", torch.ones(1))
    parent.load_weights({key: 2 * each for key, each in parent.export_weights().items()}, "cpu")
    assert parent.parameter_groups == {"first": "input", "first.bias": "other", "output": "other"}
    assert set(parent.parameters()) == set(parent.weights.values()) > set(child.weights.values())
    assert child.weights["first.bias"].item() == 6


def test_orthogonalization_keeps_singular_vectors_and_equalizes_values():
    matrices = torch.randn(3, 40, 20, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalize_matrices(matrices) @ right.mT
    singular_values = core.diagonal(dim1=1, dim2=2)
    assert ((singular_values - 1).abs() < 0.35).all()
    assert (core - singular_values.diag_embed()).abs().max() < 1e-3
