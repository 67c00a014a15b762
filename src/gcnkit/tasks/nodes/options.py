"""The options of the node task."""

from dataclasses import dataclass
from typing import Literal

from gcnkit.options.base import Fanout, parse_fanout
from gcnkit.options.labels import LabelOptions

NodeRecipe = Literal[
    "auto",
    "paper",
    "plain",
    "residual",
    "deep",
    "diffusion",
    "smooth",
    "labels",
    "spectral",
    "features",
]


@dataclass(kw_only=True, eq=False, repr=False)
class NodeOptions(LabelOptions):
    """The options of node classification and regression.

    Attributes:
        recipe: Which network to train. auto tries several and averages the best.
        keep: Columns to use as features although they look like ids or restate the label.
        fanout: How many neighbors a mini-batch samples at each hop, nearest first, such as
            15,10. -1 takes all. Setting it, or `batch_size`, selects mini-batches.
    """

    recipe: NodeRecipe = "auto"
    keep: tuple[str, ...] = ()
    fanout: Fanout = None

    def validate_options(self) -> None:
        super().validate_options()
        parse_fanout(self.fanout)
