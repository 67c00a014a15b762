"""What a run passes to every learner and predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gcnkit.backends import TorchBackend
from gcnkit.training.checkpoints import Checkpoints
from gcnkit.training.distributed import SINGLE_PROCESS, ProcessGroup


class Progress(NamedTuple):
    """What a ``fit`` reports after each epoch.

    Attributes:
        recipe: The name of the recipe in training.
        epoch, epochs: The number of epochs completed, and their maximum.
        loss: The training loss of the last epoch.
        done: The approximate fraction of the fit's work that is complete.
    """

    recipe: str
    epoch: int
    epochs: int
    loss: float
    done: float


type ProgressCallback = Callable[[Progress], None]


@dataclass(frozen=True)
class RunContext:
    """The device, seed and services of one fit or prediction.

    Attributes:
        seed: In a learner's context, the seed of that member alone.
        is_batched: Whether networks process the graph in mini-batches.
        progress: Called with ``done`` relative to the work that this context was made for.
        member_id: Unique to each network of a fit. It is the key of its checkpoint.
    """

    backend: TorchBackend
    seed: int = 0
    process_group: ProcessGroup = SINGLE_PROCESS
    is_batched: bool = False
    progress: ProgressCallback | None = None
    checkpoints: Checkpoints | None = None
    member_id: str = "network"

    def scale_progress(
        self, start: float, stop: float, suffix: str = ""
    ) -> ProgressCallback | None:
        """Return a callback that maps ``done`` to [start, stop] and suffixes the recipe."""
        if (callback := self.progress) is None:
            return None
        return lambda update: callback(
            update._replace(
                recipe=update.recipe + suffix, done=start + (stop - start) * update.done
            )
        )
