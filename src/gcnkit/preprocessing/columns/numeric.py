"""Encoders for columns of numbers, booleans and dates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from gcnkit.graph import Matrix, Table
from gcnkit.modelfile import stored_as
from gcnkit.options.columns import CellFormat
from gcnkit.parsing.cells import MISSING_MARKERS, cast_to_text, nullify_missing
from gcnkit.parsing.dates import ParsedDates, infer_date_order, parse_dates
from gcnkit.parsing.numbers import NumberParser
from gcnkit.preprocessing.columns.base import build_cell_error
from gcnkit.preprocessing.columns.scaling import MissingFlags, Scaler, find_missing, is_binary
from gcnkit.preprocessing.label_codec import BOOLEAN_VALUES, NO_ROWS, ParsedNumbers

# Conventions besides the group marks of `gcnkit.parsing.numbers`. Under both, the group mark is
# inferred at `predict`; after a column of integers, ``1.250`` is not assumed to be a fraction.
INFERRED, INTEGERS = "inferred", "integers"

_KNOWN_WORDS = {"", *MISSING_MARKERS, *BOOLEAN_VALUES}
_UNIT_SIGNS = "$€£¥₹% "
# Negative amounts in accounting notation: ($1.50), -$1.50 and 1.50-. A grade such as 2- is none.
_NEGATIVE_AMOUNT = (
    rf"^(?:\([{_UNIT_SIGNS}]*(\d.*?)[{_UNIT_SIGNS}]*\)"
    rf"|[-−][{_UNIT_SIGNS}]+(\d.*)|(\d.*[.,]\d+)-)$"
)
_CYCLE_DAYS = {"time of year": 365.2425, "day of week": 7.0, "time of day": 1.0}


def parse_numeric_column(
    column: pl.Series, cell_format: CellFormat, convention: str = INFERRED
) -> ParsedNumbers:
    """Parse numbers, booleans and amounts. `convention` is the one that `fit` saved.

    Raises:
        InputError: A cell has two readings, and nothing decides between them.
    """
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return ParsedNumbers(column.cast(pl.Float64).to_numpy())
    text = column.alias("cell") if column.dtype == pl.String else cast_to_text(column)
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() > text.null_count():
        words = text.filter(plain.is_null()).unique().drop_nulls()
        keys = {word: word.strip().lower() for word in words.head(len(_KNOWN_WORDS) + 1)}
        booleans = {w: BOOLEAN_VALUES[key] for w, key in keys.items() if key in BOOLEAN_VALUES}
        is_known = len(words) <= len(_KNOWN_WORDS) and set(keys.values()) <= _KNOWN_WORDS
        if is_known and not booleans:
            text = text.set(plain.is_null(), None)
        elif is_known and is_binary(values := plain.to_numpy()):
            for word, value in booleans.items():
                values = np.where((text == word).fill_null(False).to_numpy(), value, values)
            return ParsedNumbers(values)
        else:
            text = nullify_missing(cast_to_text(column))
            amounts = text.str.strip_chars(_UNIT_SIGNS)
            amounts = amounts.str.replace(_NEGATIVE_AMOUNT, "-${1}${2}${3}").str.strip_chars()
            parsed = _parse_text(amounts.alias(column.name.lstrip("^")), cell_format, convention)
            is_invalid = np.isnan(parsed.values) & text.is_not_null().to_numpy()
            return parsed._replace(invalid_rows=np.flatnonzero(is_invalid))
    if convention in (",", ""):
        return ParsedNumbers(plain.to_numpy(), NO_ROWS, convention)
    values = plain.to_numpy()
    if is_integral(values) and text.cast(pl.Int64, strict=False).null_count() == text.null_count():
        return ParsedNumbers(values)
    return _parse_text(text.alias(column.name.lstrip("^")), cell_format, convention, plain)


def _parse_text(
    text: pl.Series, cell_format: CellFormat, convention: str, plain: pl.Series | None = None
) -> ParsedNumbers:
    parser = NumberParser([text], plain)
    if convention == INTEGERS and cell_format.default_group_mark == ",":
        cell_format = replace(cell_format, default_group_mark=None)
    is_undecided = convention in (INFERRED, INTEGERS)
    group_mark = parser.choose_group_mark(cell_format) if is_undecided else convention
    is_contradicted = group_mark and parser.evidence not in (None, group_mark)
    if is_contradicted and (cell := parser.find_ambiguous_cell()) is not None:
        reason = "its other cells have another decimal mark than the column had at `fit`"
        raise parser.build_ambiguity_error(cell, reason)
    return ParsedNumbers(next(parser.iterate_values(group_mark)).to_numpy(), NO_ROWS, group_mark)


def reject_infinity(table: Table, name: str, values: np.ndarray) -> None:
    if np.isinf(values).any():
        raise build_cell_error(table, name, int(np.isinf(values).argmax()), "a finite number")


class NumericColumn(NamedTuple):
    """What `NumericEncoder` needs of one column, so that its values can be freed."""

    name: str
    is_lenient: bool
    scaler: Scaler
    missing_pattern: bytes
    convention: str

    @classmethod
    def fit(cls, name: str, parsed: ParsedNumbers, cell_format: CellFormat) -> Self:
        values, is_missing = parsed.values, np.isnan(parsed.values)
        pattern = b""
        if ((values == 1) | is_missing).all():  # Beside check marks, an empty cell means 0.
            values = np.nan_to_num(values)
        elif is_missing.any():
            pattern = blake2b(np.packbits(is_missing).data).digest()
        convention = parsed.group_mark
        if convention is None and not is_integral(values):
            convention = INFERRED
        elif convention is None:
            convention = INTEGERS if cell_format.group_mark is None else cell_format.group_mark
        is_lenient = len(parsed.invalid_rows) > 0
        return cls(name, is_lenient, Scaler.fit(values[:, None]), pattern, convention)


def is_integral(values: np.ndarray) -> bool:
    """Return whether every value is an integer or NaN."""
    return not any((np.floor(x) < x).any() for x in (values[:100], values))


@stored_as("numeric_encoder")
@dataclass(frozen=True, eq=False)
class NumericEncoder:
    """Encodes all number and boolean columns: their scaled values, then their missing flags.

    Attributes:
        lenient_columns: The columns that had invalid cells at `fit`. In them, an invalid cell
            counts as missing; in the others it is an error.
        conventions: For each column, its group mark, `INFERRED` or `INTEGERS`.
        stated_group_mark: The user's group mark at `fit`. A table that states another one
            overrides `conventions`.
    """

    columns: tuple[str, ...]
    lenient_columns: tuple[str, ...]
    scaler: Scaler
    missing_flags: MissingFlags
    conventions: tuple[str, ...]
    stated_group_mark: str | None

    @classmethod
    def from_columns(cls, columns: Sequence[NumericColumn], cell_format: CellFormat) -> Self:
        return cls(
            tuple(column.name for column in columns),
            tuple(column.name for column in columns if column.is_lenient),
            Scaler.concatenate([column.scaler for column in columns]),
            MissingFlags.from_patterns(column.missing_pattern for column in columns),
            tuple(column.convention for column in columns),
            cell_format.group_mark,
        )

    @property
    def width(self) -> int:
        return len(self.columns) + self.missing_flags.width

    def get_feature_names(self) -> list[str]:
        return [*self.columns, *self.missing_flags.get_feature_names(self.columns)]

    def parse_column(self, table: Table, index: int) -> ParsedNumbers:
        """Parse and validate the column ``columns[index]`` of `table`."""
        name, convention = self.columns[index], self.conventions[index]
        if table.cell_format.group_mark not in (None, self.stated_group_mark):
            convention = INFERRED
        parsed = parse_numeric_column(table.columns[name], table.cell_format, convention)
        reject_infinity(table, name, parsed.values)
        if len(parsed.invalid_rows) and name not in self.lenient_columns:
            raise build_cell_error(table, name, int(parsed.invalid_rows[0]), "a number")
        return parsed

    def transform(self, table: Table) -> list[Matrix]:
        values = np.empty((len(table), len(self.columns)), order="F")
        for index in range(len(self.columns)):
            values[:, index] = self.parse_column(table, index).values
        return [self.scaler.transform(values), self.missing_flags.transform(find_missing(values))]


@stored_as("date_encoder")
@dataclass(frozen=True, eq=False)
class DateEncoder:
    """Encodes one date column: the scaled time, a sine and cosine per cycle, and a missing flag.

    Attributes:
        order: The `ParsedDates.order` at `fit`.
        is_lenient: Whether an invalid cell counts as missing, because there was one at `fit`.
        day_range: The first and last day at `fit`. The scaled time is clipped to this range, so
            that a trend is not extrapolated.
    """

    column: str
    order: str | None
    is_lenient: bool
    scaler: Scaler
    cycles: tuple[str, ...]
    has_missing_flag: bool
    day_range: np.ndarray

    @classmethod
    def fit(cls, column: str, dates: ParsedDates) -> Self:
        days = dates.days[~np.isnan(dates.days)]
        return cls(
            column,
            dates.order,
            len(dates.invalid_rows) > 0,
            Scaler.fit(days[:, None]),
            tuple(name for name, period in _CYCLE_DAYS.items() if np.ptp(days % period) > 0),
            len(days) < len(dates.days),
            np.array([days.min(), days.max()]),
        )

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles) + self.has_missing_flag

    def get_feature_names(self) -> list[str]:
        waves = [f"{self.column}: {c} ({wave})" for c in self.cycles for wave in ("sin", "cos")]
        return [self.column, *waves, *[f"{self.column} is missing"] * self.has_missing_flag]

    def infer_order(self, table: Table) -> str | None:
        column, date_format = table.columns[self.column], table.cell_format.date_format
        return infer_date_order(column, date_format, self.order)

    def transform(self, table: Table) -> list[Matrix]:
        days, invalid_rows, _ = parse_dates(table.columns[self.column], self.infer_order(table))
        if len(invalid_rows) and not self.is_lenient:
            raise build_cell_error(table, self.column, int(invalid_rows[0]), "a date")
        angles = [2 * np.pi * (days / _CYCLE_DAYS[cycle] % 1) for cycle in self.cycles]
        waves = [np.nan_to_num(wave(angle)) for angle in angles for wave in (np.sin, np.cos)]
        time = self.scaler.transform(days.clip(*self.day_range)[:, None])
        columns = [time, *waves, *[np.isnan(days)] * self.has_missing_flag]
        return [np.column_stack(columns).astype(np.float32)]
