"""A recipe: one configuration of the shared layers, inputs and training loop."""

from collections.abc import Sequence
from dataclasses import dataclass

from gcnkit.modelfile import stored_as
from gcnkit.sampling.neighbors import ALL_NEIGHBORS
from gcnkit.training.schedule import Schedule
from gcnkit.transforms.input_state import InputConfig


@stored_as("recipe")
@dataclass(frozen=True, kw_only=True)
class Recipe(Schedule, InputConfig):
    """A network, its inputs, and its training schedule.

    Attributes:
        network: A key of ``NETWORKS``.
        hidden, layers, bias, rectify_inputs, dropout, input_dropout, node_dropout: As in
            ``ModelConfig``.
        labels: Add the known labels as an input. Each step hides and predicts a random part.
        consistency: The weight of the loss that pulls two noisy passes to their sharpened mean.
        fanout: The maximum number of neighbors that a mini-batch samples at each hop, nearest
            first. The last number holds for the later hops, and -1 takes all.
    """

    name: str
    network: str
    hidden: int
    layers: int
    bias: bool = True
    rectify_inputs: bool = False
    dropout: float = 0.0
    input_dropout: float = 0.0
    node_dropout: float = 0.0
    labels: bool = False
    consistency: float = 0.0
    fanout: Sequence[int] = (-1,)

    @property
    def splits_directions(self) -> bool:
        return self.network != "diffusion"

    @property
    def has_identity_channel(self) -> bool:
        return self.network == "residual"

    @property
    def fanouts(self) -> list[int]:
        """A positive fan-out for each layer."""
        fanouts = [*self.fanout, *[self.fanout[-1]] * self.layers][: self.layers]
        return [ALL_NEIGHBORS if fanout < 0 else fanout for fanout in fanouts]
