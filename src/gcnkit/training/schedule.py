"""How the loop trains a network, whatever the task."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The part of a recipe that the loop reads.

    Attributes:
        decay: An L2 penalty on the ``input`` parameter group (``first``) or on all weights, or
            AdamW's decoupled decay.
        orthogonal: Update the ``hidden`` parameter group by orthogonalized momentum
            (Muon, Jordan et al. 2024). Its matrices must be tall and of one shape.
        anneal: Warm the learning rate up, then lower it to 0 along a cosine.
        batch_size: The examples in a step. None takes them all.
        stopping: ``best`` keeps the weights that validated best, and stops ``patience`` epochs
            after them. ``window`` is the paper's rule, and keeps the last weights.
    """

    lr: float = 0.01
    weight_decay: float = 0.0
    decay: Literal["first", "all", "decoupled"] = "all"
    orthogonal: bool = False
    anneal: bool = False
    epochs: int = 200
    patience: int = 0
    batch_size: int | None = None
    validate_every: int = 1
    stopping: Literal["best", "window"] = "best"

    def count_steps(self, example_count: int) -> int:
        """Return the number of steps in an epoch."""
        return -(-example_count // self.batch_size) if self.batch_size else 1
