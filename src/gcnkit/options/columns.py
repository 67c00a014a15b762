"""Options that resolve ambiguous columns: their types, and number and date conventions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from gcnkit.errors import InputError

DECLARABLE_TYPES = ("number", "category", "text", "date")
_THOUSANDS_SEPARATORS = (",", ".", " ", "'", "space", "none", "")


@dataclass(kw_only=True, eq=False, repr=False)
class ColumnOptions:
    """How to interpret table columns. What `fit` decides is saved and applied at `predict`.

    Attributes:
        type: The type of a column, as COLUMN=number, category, text or date. Repeat it for more
            columns.
        thousands: The thousands separator of ambiguous numbers such as 1.250: a point, a comma,
            space or none.
        decimal: The decimal mark of ambiguous numbers such as 1,250: a point or a comma.
        date_format: The format of ambiguous dates, in strptime codes: %d/%m/%y or %y/%m/%d.
    """

    type: tuple[str, ...] = ()
    thousands: str | None = None
    decimal: str | None = None
    date_format: str | None = None


@dataclass(frozen=True)
class CellFormat:
    """The validated number and date conventions of `ColumnOptions`. None means not stated.

    Attributes:
        default_group_mark: The `group_mark` that the file suggests if none is stated. None makes
            a number such as ``1.250`` an error.
    """

    thousands: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    default_group_mark: str | None = ","

    def __post_init__(self) -> None:
        if self.thousands not in (None, *_THOUSANDS_SEPARATORS):
            raise InputError(
                f"`thousands` must be '.', ',', \"'\", 'space' or 'none', got {self.thousands!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal` must be '.' or ',', got {self.decimal!r}.")
        if self.decimal is not None and self.decimal == self.thousands:
            raise InputError(f"`thousands` and `decimal` must differ, got {self.decimal!r} twice.")
        if self.date_format is not None and "%" not in str(self.date_format):
            raise InputError(
                "`date_format` must consist of strptime codes, such as '%d/%m/%y', got "
                f"{self.date_format!r}."
            )

    @classmethod
    def from_options(cls, options: Any) -> Self:
        """Copy the three conventions from task options or reading options."""
        return cls(options.thousands, options.decimal, options.date_format)

    @property
    def group_mark(self) -> str | None:
        """Which of ``.`` and ``,`` groups thousands: ``""`` for neither, None if not stated."""
        if self.thousands is not None:
            return self.thousands if self.thousands in (".", ",") else ""
        return {".": ",", ",": ".", None: None}[self.decimal]


DEFAULT_CELL_FORMAT = CellFormat()


def parse_column_types(value: str | Iterable[str] | Mapping[str, str] | None) -> dict[str, str]:
    """Return the declared type of each column, from the value of the option `type`.

    >>> parse_column_types(["zip=category", "a=b = number"])
    {'zip': 'category', 'a=b': 'number'}
    """
    if isinstance(value, Mapping):
        value = [f"{column}={column_type}" for column, column_type in value.items()]
    column_types = {}
    for entry in [value] if isinstance(value, str) else value or ():
        column, _, column_type = (part.strip() for part in str(entry).rpartition("="))
        if not column or column_type.lower() not in DECLARABLE_TYPES:
            raise InputError(f"`type` must be COLUMN={'|'.join(DECLARABLE_TYPES)}, got {entry!r}.")
        column_types[column] = column_type.lower()
    return column_types
