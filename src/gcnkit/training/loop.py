"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from gcnkit.backends.cpu.memory import reuse_buffers
from gcnkit.backends.interfaces import LayerPlan, StepDefinition
from gcnkit.errors import TrainingError
from gcnkit.nn.random_streams import RandomStreams
from gcnkit.training.checkpoints import CheckpointState
from gcnkit.training.context import RunContext
from gcnkit.training.optimizer import Adam
from gcnkit.training.schedule import Schedule

_WARMUP_FRACTION = 0.05
# Reading a GPU's losses waits for its queue. The number of epochs between two reads doubles up to
# a maximum, for as long as those epochs take less than this many seconds.
_MAX_UNREAD_EPOCHS, _MAX_UNREAD_SECONDS = 64, 0.1


class Validation(NamedTuple):
    """A higher score is better. The loss breaks ties."""

    loss: float
    score: float

    @property
    def sort_key(self) -> tuple[float, float]:
        return self.score, -self.loss


class TrainingModule[Batch](Protocol):
    """A network with its examples, loss and metric. Subclass it to inherit the defaults.

    Only the weights and the random streams may carry state from one epoch to the next.

    A batch is None, a tensor, or nested tuples and named tuples. Its tensors may be on the host,
    and the step moves them to the device. Its other fields are constants.

    Attributes:
        network: The ``models.network.Network`` to train.
        steps_per_epoch: The number of batches in an epoch. Each has its own learning rate.
        has_static_shapes: Whether batches repeat a few combinations of shapes and constants, and
            ``compute_loss`` neither reads a tensor's value nor uploads one. A GPU then replays it.
        allows_bfloat16: Whether a GPU may round the operands of large products to bfloat16.
    """

    network: Any
    steps_per_epoch: int = 1
    has_static_shapes: bool = False
    allows_bfloat16: bool = False

    def iterate_batches(self, epoch: int, streams: RandomStreams) -> Iterator[Batch]:
        """Yield the batches of ``epoch``, counted from 1. All host work belongs here."""

    def compute_loss(self, batch: Batch, streams: RandomStreams) -> Tensor:
        """Return this rank's term of the loss, with device work and dropout draws only."""

    def compute_validation(self) -> Validation | None:
        """Return None if no examples are held out."""
        return None

    def build_layer_plan(self) -> LayerPlan | None:
        """Return an equivalent of ``compute_loss`` that ignores the batch, if there is one."""
        return None


@dataclass
class History:
    """The record of one run.

    Attributes:
        losses: The training loss of each epoch.
        validations: By the number of epochs completed.
        best_epoch: The epoch whose weights the network ends with.
        interrupted: Whether Ctrl-C ended the run.
    """

    losses: list[float] = field(default_factory=list)
    validations: dict[int, Validation] = field(default_factory=dict)
    best_epoch: int = 0
    interrupted: bool = False


def train_network(
    module: TrainingModule[Any],
    schedule: Schedule,
    context: RunContext,
    on_epoch: Callable[[History], None] | None = None,
    last_epoch: int | None = None,
    is_synchronous: bool = False,
) -> History:
    """Train ``module.network`` on the context's device, and leave it with the selected weights.

    After the first epoch, Ctrl-C ends the run in the same way and sets ``History.interrupted``.
    With ``context.checkpoints``, the run resumes from the state saved for ``context.member_id``.

    Args:
        on_epoch: Called for each epoch in order. On a GPU the call may come some epochs late.
        last_epoch: Stop after this epoch, with the learning rates of a complete run.
        is_synchronous: Never delay ``on_epoch``, so that it can read that epoch's weights.

    Raises:
        TrainingError: If a loss is not finite.
    """
    run, checkpoints = _Run(module, schedule, context, is_synchronous), context.checkpoints
    history, reported_count = run.history, 0

    def report_epochs() -> None:
        nonlocal reported_count
        while on_epoch is not None and reported_count < len(history.losses):
            reported_count += 1
            is_latest = reported_count == len(history.losses)
            on_epoch(history if is_latest else History(history.losses[:reported_count]))

    if checkpoints is not None and (state := checkpoints.load_state(context.member_id)):
        run.load_state(state)
        report_epochs()
    try:
        with reuse_buffers(), torch.enable_grad():
            while not run.is_finished:
                run.run_epoch(last_epoch or schedule.epochs)
                if checkpoints is not None:
                    checkpoints.offer_state(context.member_id, run.export_state, run.is_finished)
                report_epochs()
    except KeyboardInterrupt:
        if not history.losses or context.process_group.size > 1:  # Ranks would stop unevenly.
            raise
        run.read_losses()
        history.interrupted = True
    finally:
        run.optimizer.release_parameters()
    history.best_epoch = len(history.losses)
    if run.best is not None:
        history.best_epoch = run.best.epoch
        run.optimizer.flat_weights.copy_(run.best.weights)
    return history


class _Snapshot(NamedTuple):
    epoch: int
    weights: Tensor


class _Run:
    """All state that passes from one epoch to the next."""

    def __init__(
        self,
        module: TrainingModule[Any],
        schedule: Schedule,
        context: RunContext,
        is_synchronous: bool,
    ) -> None:
        self.module, self.schedule, self.process_group = module, schedule, context.process_group
        self.optimizer = Adam(module.network, schedule, context.backend, self.process_group)
        self.streams, self.history, self.is_finished = RandomStreams(context.seed), History(), False
        self.best: _Snapshot | None = None
        definition = StepDefinition(
            module.compute_loss,
            module.build_layer_plan(),
            module.has_static_shapes and self.process_group.size == 1,
            module.allows_bfloat16,
        )
        self._step = context.backend.compile_step(definition, self.optimizer, self.streams)
        self._unread_losses: list[list[Any]] = []
        self._max_read_interval = 1 if is_synchronous else _MAX_UNREAD_EPOCHS
        self._read_interval, self._read_time = 1, time.monotonic()

    def run_epoch(self, last_epoch: int) -> None:
        schedule, epoch = self.schedule, len(self.history.losses) + len(self._unread_losses) + 1
        losses = []
        for step, batch in enumerate(self.module.iterate_batches(epoch, self.streams)):
            loss = self._step(batch, self._compute_learning_rate(epoch, step))
            del batch  # Or it would stay in memory beside the next one.
            if self.process_group.size > 1:
                loss = self.process_group.all_reduce_tensor(torch.as_tensor(loss)).item()
            losses.append(loss)
            if isinstance(loss, float):
                self._check_finite(loss, "training", epoch)
        self._unread_losses.append(losses)
        is_due = epoch % schedule.validate_every == 0 or epoch == schedule.epochs
        self.is_finished = (is_due and self._validate_weights(epoch)) or epoch >= last_epoch
        if (
            self.is_finished
            or isinstance(losses[0], float)
            or len(self._unread_losses) >= self._read_interval
        ):
            self.read_losses()

    def read_losses(self) -> None:
        """Append the losses of the unread epochs to the history."""
        epochs, self._unread_losses = self._unread_losses, []
        if epochs and isinstance(epochs[0][0], Tensor):
            values = iter(torch.stack([loss for losses in epochs for loss in losses]).tolist())
            epochs = [[next(values) for _ in losses] for losses in epochs]
            previous_time, self._read_time = self._read_time, time.monotonic()
            if self._read_time - previous_time < _MAX_UNREAD_SECONDS:
                self._read_interval = min(2 * self._read_interval, self._max_read_interval)
        for losses in epochs:
            loss = sum(losses) / len(losses)
            self._check_finite(loss, "training", len(self.history.losses) + 1)
            self.history.losses.append(loss)

    def export_state(self) -> CheckpointState:
        self.read_losses()
        return {
            "optimizer": self.optimizer.export_state(weights_only=self.is_finished),
            "streams": self.streams.export_state(),
            "losses": self.history.losses,
            "validations": list(self.history.validations.items()),
            "best": self.best and [self.best.epoch, self.best.weights.numpy(force=True)],
            "is_finished": self.is_finished,
        }

    def load_state(self, state: CheckpointState) -> None:
        self.optimizer.load_state(state["optimizer"])
        self.streams.load_state(state["streams"])
        self.history.losses, self.is_finished = list(state["losses"]), state["is_finished"]
        self.history.validations = {epoch: Validation(*v) for epoch, v in state["validations"]}
        if state["best"] is not None:
            self.best = _Snapshot(state["best"][0], torch.tensor(state["best"][1]))

    def _compute_learning_rate(self, epoch: int, step: int) -> float:
        schedule, step_count = self.schedule, self.module.steps_per_epoch
        if not schedule.anneal:
            return schedule.lr
        fraction = (epoch - 1 + (min(step, step_count - 1) + 0.5) / step_count) / schedule.epochs
        warmup = min(fraction / _WARMUP_FRACTION, 1)
        return schedule.lr * (warmup * (1 + math.cos(math.pi * fraction)) / 2)

    def _validate_weights(self, epoch: int) -> bool:
        """Record this epoch's validation, and return whether to stop early."""
        with torch.no_grad():
            validation = self.process_group.broadcast_object(self.module.compute_validation())
        if validation is None:
            return False
        self.read_losses()
        self._check_finite(validation.loss, "validation", epoch)
        validations, patience = self.history.validations, self.schedule.patience
        if self.schedule.stopping == "best":
            if self.best is None or validation.sort_key > validations[self.best.epoch].sort_key:
                self.best = _Snapshot(epoch, self.optimizer.flat_weights.clone())
            validations[epoch] = validation
            return 0 < patience <= epoch - self.best.epoch
        loss = validation.loss + self.optimizer.compute_l2_penalty()
        validations[epoch] = validation._replace(loss=loss)
        # The paper's code counts epochs from 0, and starts to compare after epoch `patience`.
        if not 0 < patience < epoch - 1:
            return False
        window = [validations[earlier].loss for earlier in range(epoch - patience, epoch)]
        return loss > sum(window) / patience

    def _check_finite(self, loss: float, split_name: str, epoch: int) -> None:
        if not math.isfinite(loss):
            raise TrainingError(
                f"The {split_name} loss became {loss} in epoch {epoch}. Lower `lr` from "
                f"{self.schedule.lr:g}, or scale down very large features."
            )
