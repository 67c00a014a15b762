"""The options that every labelled task shares."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

from gcnkit.errors import InputError
from gcnkit.options.base import TrainingOptions


@dataclass(kw_only=True, eq=False, repr=False)
class LabelOptions(TrainingOptions):
    """How labels are read and split, and how estimates become predictions.

    Attributes:
        task: How to read the label: classes, multilabel (a|b, or 0/1 columns) or number.
        missing: Values in the label column that mean "no label", such as unknown or -1.
        positive: The positive one of two classes. By default 1, true or yes, else the rarer class.
        threshold: The probability from which the positive class, or one of several labels, is
            predicted. By default it is chosen on the validation set.
        coverage: The fraction of true values that a regression's lower and upper should enclose.
        val_size: The fraction of the labels that validates, where no split column has val rows.
        test_size: The fraction of the labels that is held out for the test, without a split
            column.
    """

    task: Literal["auto", "classes", "multilabel", "number"] = "auto"
    missing: tuple[str, ...] = ()
    positive: str | None = None
    threshold: float | None = None
    coverage: float = 0.9
    val_size: float = 0.1
    test_size: float = 0.1

    def validate_options(self) -> None:
        super().validate_options()
        if not (isinstance(self.coverage, Real) and 0 < self.coverage < 1):
            raise InputError(f"`coverage` must be a number in (0, 1), got {self.coverage!r}.")
        threshold = self.threshold
        if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise InputError(f"`threshold` must be a number in [0, 1], got {threshold!r}.")
