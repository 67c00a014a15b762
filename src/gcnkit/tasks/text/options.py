"""The options of text classification."""

from dataclasses import dataclass
from typing import Literal

from gcnkit.options.labels import LabelOptions


@dataclass(kw_only=True, eq=False, repr=False)
class TextOptions(LabelOptions):
    """The options of text classification.

    Attributes:
        recipe: auto averages graph networks with a linear model of words and word pairs. graph
            is those networks alone, and paper is TextGCN as published.
        window: The width, in words, of the sliding window in which co-occurrences are counted.
        task: How to read the label: classes or multilabel (a|b, or 0/1 columns).
        folds: Cross-validate over this many folds, each with its own validation set.
    """

    recipe: Literal["auto", "graph", "paper"] = "auto"
    window: int = 20
    task: Literal["auto", "classes", "multilabel"] = "auto"
    folds: int | None = None

    def validate_options(self) -> None:
        self._reject_options("to text, which has no regression", "coverage")
        super().validate_options()
        self._reject_options("to text, which trains in full batch", "batch_size")
        if self.folds is not None:
            self._reject_options("with `folds`, where every document is tested once", "test_size")
        if self.recipe == "paper":
            self._reject_options('to `recipe="paper"`, which trains one network', "effort")
