"""The options that every task takes, and the validation of all options."""

import math
import re
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin

from gcnkit.errors import InputError
from gcnkit.options.columns import ColumnOptions

Effort = Literal["quick", "normal", "thorough"]
# Python callers may also pass a sequence of integers.
Fanout = str | int | None

# The numeric type of each option, its minimum, and its exclusive upper bound.
_RANGES: dict[str, tuple[type, float, float]] = {
    "seed": (Integral, 0, 2**32),
    "hidden": (Integral, 1, 2**14 + 1),
    "layers": (Integral, 1, 257),
    "epochs": (Integral, 1, math.inf),
    "patience": (Integral, 0, math.inf),
    "batch_size": (Integral, 0, math.inf),
    "folds": (Integral, 2, 101),
    "dropout": (Real, 0, 1),
    "input_dropout": (Real, 0, 1),
    "lr": (Real, 0, math.inf),
    "weight_decay": (Real, 0, math.inf),
    "val_size": (Real, 0, 1),
    "test_size": (Real, 0, 1),
    "top_k": (Integral, 1, math.inf),
    "candidates": (Integral, 1, math.inf),
    "dim": (Integral, 1, 2**12 + 1),
    "walk_length": (Integral, 2, 10_001),
    "window": (Integral, 1, 10_001),
    "p": (Real, 1e-6, 1_000_000),
    "q": (Real, 1e-6, 1_000_000),
}


def parse_fanout(fanout: Any) -> tuple[int, ...]:
    """Return the neighbor count of each hop, or ``()`` if ``fanout`` is None."""
    if fanout is None:
        return ()
    tokens = (
        re.split(r"[,;\s]+", str(fanout).strip("[]() ,"))
        if isinstance(fanout, str | Real)
        else map(str, fanout)
    )
    numbers = [int(token) if re.fullmatch(r"-1|\d{1,9}", token) else 0 for token in tokens]
    if not numbers or 0 in numbers:
        raise InputError(
            "`fanout` must have a positive integer for each hop, such as 15,10, or -1 for all "
            f"neighbors, got {fanout!r}."
        )
    return tuple(numbers)


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingOptions(ColumnOptions):
    """The options of every task. An option that is set overrides the recipe's value.

    Attributes:
        seed: On the CPU, the same seed, machine and thread count give the same result.
        device: Where to run: cpu, cuda, cuda:N, mps, or auto for a CUDA device if there is one and
            the job is large enough to repay its start-up.
        memory: The memory to plan for, such as 8GB. By default the machine's or container's.
        effort: How much work the automatic recipe may do.
        hidden: The width of the hidden layers.
        layers: How many hops the network sees.
        dropout: The dropout rate of the hidden layers.
        input_dropout: The dropout rate of the features.
        lr: Adam's learning rate.
        weight_decay: The strength of the weight decay.
        epochs: The maximum number of epochs of a network.
        patience: How many epochs to wait for validation to improve. 0 never stops early.
        batch_size: How many examples a training step takes. 0 takes them all.
    """

    seed: int = 0
    device: str = "cpu"
    memory: str | int | None = None
    effort: Effort = "normal"
    hidden: int | None = None
    layers: int | None = None
    dropout: float | None = None
    input_dropout: float | None = None
    lr: float | None = None
    weight_decay: float | None = None
    epochs: int | None = None
    patience: int | None = None
    batch_size: int | None = None

    def get_overrides(self) -> dict[str, Any]:
        """Return the recipe fields that the caller has set, as Python numbers."""
        overrides = {
            option.name: (int if _RANGES[option.name][0] is Integral else float)(value)
            for option in fields(TrainingOptions)
            if option.default is None and option.name in _RANGES
            if (value := getattr(self, option.name)) is not None
        }
        return overrides | ({"batch_size": None} if self.batch_size == 0 else {})

    def validate_options(self) -> None:
        """Raise `InputError` if an option is out of range or does not apply."""
        for option in fields(self):
            name, value = option.name, getattr(self, option.name)
            if get_origin(option.type) is Literal and value not in get_args(option.type):
                choices = ", ".join(get_args(option.type))
                raise InputError(f"`{name}` must be one of {choices}, got {value!r}.")
            if name in _RANGES and not (value is None and option.default is None):
                _check_range(name, value)
        if self.batch_size == 0:
            self._reject_options("with `batch_size=0`, which trains in full batch", "fanout")

    def _reject_options(self, reason: str, *names: str) -> None:
        """Raise `InputError` if one of the options ``names`` differs from its default."""
        for option in fields(self):
            if option.name in names and getattr(self, option.name) != option.default:
                raise InputError(f"`{option.name}` does not apply {reason}. Leave it out.")


def _check_range(name: str, value: Any) -> None:
    number_type, minimum, bound = _RANGES[name]
    if isinstance(value, number_type) and minimum <= value < bound:  # type: ignore[operator]
        return
    noun = "an integer" if number_type is Integral else "a number"
    if bound == math.inf:
        interval = f"of at least {minimum}"
    elif number_type is Integral:
        interval = f"in [{minimum}, {bound - 1}]"
    else:
        interval = f"in [{minimum}, {bound})"
    raise InputError(f"`{name}` must be {noun} {interval}, got {value!r}.")
