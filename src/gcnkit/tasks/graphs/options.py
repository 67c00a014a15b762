"""The options of the whole-graph task."""

from dataclasses import dataclass
from typing import Literal

from gcnkit.options.labels import LabelOptions


@dataclass(kw_only=True, eq=False, repr=False)
class GraphOptions(LabelOptions):
    """The options of whole-graph classification and regression.

    Attributes:
        recipe: Which network to train. auto averages residual networks with two that read only
            whole-graph counts.
        keep: Columns of the graphs' own table to use as features. By default none is used.
        folds: Cross-validate over this many folds, each with its own validation set.
    """

    recipe: Literal["auto", "paper", "residual", "counts", "features"] = "auto"
    keep: tuple[str, ...] = ()
    folds: int | None = None

    def validate_options(self) -> None:
        super().validate_options()
        if self.folds is not None:
            self._reject_options("with `folds`, where every graph is tested once", "test_size")
        if self.recipe in ("counts", "features"):
            self._reject_options(f'to `recipe="{self.recipe}"`, which passes no messages', "layers")
