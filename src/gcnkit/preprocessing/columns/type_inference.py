"""Inference of a column's type from its cells and name, and the notes that report it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count, format_names
from gcnkit.graph import Table
from gcnkit.parsing.cells import MISSING_MARKERS, SEPARATOR, cast_to_text
from gcnkit.parsing.dates import (
    DAY_FIRST,
    MONTH_FIRST,
    infer_date_order,
    looks_like_dates,
    matches_date_format,
    parse_dates,
)
from gcnkit.parsing.names import to_snake_case
from gcnkit.preprocessing.columns.base import ColumnEncoder, build_cell_error
from gcnkit.preprocessing.columns.categorical import (
    FEW_CATEGORIES,
    CategoricalEncoder,
    TfidfEncoder,
    count_words,
    factorize_categories,
)
from gcnkit.preprocessing.columns.leakage import LEAK_REASONS
from gcnkit.preprocessing.columns.numeric import (
    DateEncoder,
    NumericColumn,
    is_integral,
    parse_numeric_column,
    reject_infinity,
)
from gcnkit.preprocessing.columns.scaling import is_binary
from gcnkit.preprocessing.label_codec import NO_ROWS, ParsedNumbers
from gcnkit.preprocessing.splits import SPLIT_ALIASES, parse_mask_name

# The types that are encoded, each with its plural. Any other type is a reason for exclusion.
FEATURE_TYPES = {
    "number": "numbers",
    "boolean": "booleans",
    "category": "categories",
    "date": "dates",
    "text": "text",
}
IDENTIFIER, SPLIT, CONSTANT, EMPTY = "an identifier", "a split", "constant", "empty"

_ID_NAME = re.compile(r"(^|_)(id|uid|uuid|guid|key|idx)$|^(index|row|unnamed_0|)$")
_CODE_NAME = re.compile(r"(^|_)(code|zip|zipcode|postcode)$")
_SPREADSHEET_ERROR = r"^\s*(#[\p{Lu}/0_¡¿]+[!?]?|Err:\d+|(?i:err|error))\s*$"
_UNSUPPORTED_DTYPES = (pl.Struct, pl.Object, pl.Binary, pl.List, pl.Array)
_COMPACT_DATE_FORMAT = "%Y%m%d"
_UNIQUE_SHARE = 0.9
_VALID_CELLS_PER_INVALID = 4
_SAMPLE_CELLS = 100_000  # From twice as many values on, a sample decides whether they are text.
_MIN_UNIQUE_ROWS = 10  # Fewer values than this may all be distinct by chance.


@dataclass(frozen=True, eq=False)
class InferredColumn:
    """A column's type and fitted encoding.

    Attributes:
        column_type: A key of `FEATURE_TYPES`, or the reason why the column is excluded.
        values: Floats with NaN where missing, or category codes with -1, for leakage detection.
        encoder: The fitted encoder. Numbers and booleans are later joined in one.
        invalid_rows: The rows of a number or date column that hold something else.
    """

    column_type: str
    values: np.ndarray = field(default_factory=lambda: NO_ROWS)
    encoder: ColumnEncoder | NumericColumn | None = None
    invalid_rows: np.ndarray = field(default_factory=lambda: NO_ROWS)


def infer_column(table: Table, column: pl.Series, keep: bool) -> InferredColumn:
    """Infer the type of `column` and fit its encoder.

    Args:
        table: Supplies the ids, the locations and the declared types and conventions.
        keep: Never classify the column as an identifier.

    Raises:
        InputError: A cell is ambiguous or infinite, or most cells lack the declared type.
    """
    dtype = column.dtype.inner if isinstance(column.dtype, pl.List | pl.Array) else column.dtype
    if isinstance(dtype, _UNSUPPORTED_DTYPES):
        return InferredColumn("of a type that has no encoding")
    table = replace(table, columns=column.to_frame())
    declared = table.column_types.get(column.name)
    date_format = None if declared else table.cell_format.date_format
    is_date = declared == "date" or matches_date_format(column, date_format)
    if is_date and (inferred := _fit_dates(table, column, bool(declared))) is not None:
        return inferred
    if declared in ("category", "text"):
        return _fit_words(table, column, keep=True, declared=declared)
    step = 1 if column.dtype.is_numeric() else max(column.count() // _SAMPLE_CELLS, 1)
    sample = column.gather_every(step) if step > 1 else column
    if step == 1 or declared or not _is_mostly_words(table, sample):
        parsed = parse_numeric_column(column, table.cell_format)
        if (inferred := _fit_numbers(table, column, parsed, keep, bool(declared))) is not None:
            return inferred
    if looks_like_dates(sample) and (inferred := _fit_dates(table, column, False)) is not None:
        return inferred
    if step > 1:  # Categories are counted in all rows; free text and identifiers need not be.
        inferred = _fit_words(table, sample, keep, step=step)
        if inferred.column_type in ("text", IDENTIFIER):
            codes = (column.alias("cells").hash().to_numpy() >> np.uint64(1)).astype(np.int64)
            return replace(inferred, values=np.where(column.is_null().to_numpy(), -1, codes))
    return _fit_words(table, column, keep)


def _is_mostly_words(table: Table, sample: pl.Series) -> bool:
    with suppress(InputError):  # Rows outside the sample may resolve an ambiguous cell.
        invalid_rows = parse_numeric_column(sample, table.cell_format).invalid_rows
        return 2 * len(invalid_rows) > sample.count()
    return False


def _fit_numbers(
    table: Table, column: pl.Series, parsed: ParsedNumbers, keep: bool, is_declared: bool
) -> InferredColumn | None:
    """Return the result for a column of numbers, or None if too many cells are something else."""
    values, invalid_rows = parsed.values, parsed.invalid_rows
    is_missing = np.isnan(values)
    present = values[~is_missing] if is_missing.any() else values
    if not len(present) and not len(invalid_rows):
        return InferredColumn(EMPTY)
    if len(invalid_rows):
        cells = cast_to_text(column.alias("cells").gather(invalid_rows)) if len(present) else None
        error_count = 0 if cells is None else int(cells.str.contains(_SPREADSHEET_ERROR).sum())
        word_count = len(invalid_rows) - error_count
        if len(present) < _VALID_CELLS_PER_INVALID * word_count:
            if is_declared:
                raise build_cell_error(table, column.name, int(invalid_rows[0]), "a number")
            return None
        if word_count and not is_declared:
            # Among a few numbers that repeat, a word such as "4+" is one more category.
            distinct_count = len(np.unique(present))
            is_short = len(present) < _MIN_UNIQUE_ROWS and is_integral(present)
            if is_short or distinct_count <= min(FEW_CATEGORIES, len(present) / 2):
                return None
    reject_infinity(table, column.name, values)
    column_type = _classify_numbers(column, present, keep, is_declared)
    if column_type is None:
        return _fit_words(table, column, keep)
    encoder = None
    if column_type in FEATURE_TYPES:
        encoder = NumericColumn.fit(column.name, parsed, table.cell_format)
    return InferredColumn(column_type, values, encoder, invalid_rows)


def _classify_numbers(
    column: pl.Series, present: np.ndarray, keep: bool, is_declared: bool
) -> str | None:
    """Return the type of a numeric column, or None if its numbers are codes."""
    name, minimum, maximum = to_snake_case(column.name), present.min(), present.max()
    if minimum == maximum and len(present) == len(column):
        return CONSTANT
    if is_declared:
        return "number"
    if minimum >= 0 and maximum <= 1 and is_binary(present):
        return "boolean" if parse_mask_name(column.name) is None else SPLIT
    if isinstance(column.dtype, pl.Categorical | pl.Enum):
        return None
    if not is_integral(present):
        return "number"
    if _ID_NAME.search(name) or _CODE_NAME.search(name):
        return "number" if keep and len(np.unique(present)) > _UNIQUE_SHARE * len(present) else None
    is_range = minimum in (0, 1) and maximum - minimum + 1 == len(present) >= 2 * _MIN_UNIQUE_ROWS
    if is_range and not keep and len(np.unique(present)) == len(present):
        return IDENTIFIER
    return "number"


def _fit_dates(table: Table, column: pl.Series, is_declared: bool) -> InferredColumn | None:
    """Return the result for a column of dates, or None if too many cells are something else."""
    date_format = table.cell_format.date_format
    if is_declared and not looks_like_dates(column, table.cell_format):
        date_format = _COMPACT_DATE_FORMAT
    dates = parse_dates(column, infer_date_order(column, date_format))
    present = dates.days[~np.isnan(dates.days)]
    if len(present) < _VALID_CELLS_PER_INVALID * len(dates.invalid_rows):
        if is_declared:
            expected = "a date in a known format (`date_format` states one)"
            raise build_cell_error(table, column.name, int(dates.invalid_rows[0]), expected)
        return None
    if not len(present):
        return InferredColumn(EMPTY)
    if len(present) == len(column) and present.min() == present.max():
        return InferredColumn(CONSTANT)
    encoder = DateEncoder.fit(column.name, dates)
    return InferredColumn("date", dates.days, encoder, dates.invalid_rows)


def _fit_words(
    table: Table, column: pl.Series, keep: bool, declared: str | None = None, step: int = 1
) -> InferredColumn:
    """Fit categories or text on `column`, which holds every `step`-th row of `table`."""
    categories = factorize_categories(column)
    keys, codes, _ = categories
    is_present = (keys != "").to_numpy()
    values, counts = np.where(is_present[codes], codes, -1), np.bincount(codes) * is_present
    distinct_count, cell_count = int(is_present.sum()), int(counts.sum())
    if not cell_count:
        return InferredColumn(EMPTY)
    split_words = {*SPLIT_ALIASES, *MISSING_MARKERS, ""}
    if not declared and len(keys) <= len(SPLIT_ALIASES) + 2 and set(keys) <= split_words:
        return InferredColumn(SPLIT)
    if len(keys) == 1:
        return InferredColumn(CONSTANT)

    is_unique = distinct_count > _UNIQUE_SHARE * cell_count
    if is_unique and not keep:
        id_count = (cast_to_text(column) == table.ids.gather_every(step)).sum()
        if id_count > _UNIQUE_SHARE * cell_count or _ID_NAME.search(to_snake_case(column.name)):
            return InferredColumn(IDENTIFIER)
    word_count = np.average(count_words(keys), weights=counts)
    has_tags = keys.str.contains(SEPARATOR, literal=True).any() and word_count >= 1.1
    repeats = 2 * distinct_count <= cell_count and (
        distinct_count <= 5 * FEW_CATEGORIES or word_count < 3
    )
    if declared == "text" or (not declared and (has_tags or (word_count >= 1.5 and not repeats))):
        encoder = TfidfEncoder.fit(column, table.ids)
        if encoder.width:
            return InferredColumn("text", values, encoder)
        if declared:
            return InferredColumn("text in which no word repeats")
    if is_unique and cell_count >= _MIN_UNIQUE_ROWS and not keep:
        return InferredColumn(IDENTIFIER)
    one_hot = CategoricalEncoder.fit(column.name, categories, table.ids)
    return InferredColumn("category", values, one_hot)


def build_column_notes(table: Table, columns: Mapping[str, InferredColumn]) -> list[str]:
    """Summarize the inferred `columns`. The notes are saved, so they quote no cell and no id."""
    groups: dict[str, list[str]] = {}
    for name, column in columns.items():
        groups.setdefault(column.column_type, []).append(name)
    notes = [
        f"Read as {plural}: {format_columns(groups[column_type])}."
        for column_type, plural in FEATURE_TYPES.items()
        if column_type in groups
    ]
    for reason, names in groups.items():
        if reason not in FEATURE_TYPES:
            remedy = " To use such a column, name it with `keep`."
            remedy *= reason in (IDENTIFIER, *LEAK_REASONS)
            cause = f"because it {reason}" if reason in LEAK_REASONS else f"as {reason}"
            notes.append(f"Left out {cause}: {format_columns(names)}.{remedy}")

    details: dict[str, list[str]] = {}
    for name, column in columns.items():
        sentences = []
        if isinstance(encoder := column.encoder, NumericColumn):
            if encoder.scaler.linear_width[0]:
                sentences.append("Long tails were compressed in")
            if encoder.missing_pattern:
                sentences.append("Missing values were imputed and flagged in")
            if encoder.convention == ".":
                sentences.append("Numbers were read in the format 1.234,5 in")
        elif isinstance(encoder, DateEncoder) and (order := encoder.order):
            manner = order if order in (DAY_FIRST, MONTH_FIRST) else f"as {order}"
            sentences.append(f"Dates were read {manner} in")
        elif isinstance(encoder, CategoricalEncoder) and encoder.case_sensitive_keys:
            sentences.append("Values that differ only in letter case were kept apart in")
        for sentence in sentences:
            details.setdefault(sentence, []).append(name)
    notes += [f"{sentence} {format_columns(names)}." for sentence, names in details.items()]
    if names := [n for n, c in columns.items() if c.encoder is not None and len(c.invalid_rows)]:
        location = table.locate(int(columns[names[0]].invalid_rows[0]), show_id=False)
        notes.append(
            f"Cells that could not be read count as missing in {format_columns(names)}; the first "
            f"is at {location}."
        )
    return notes


def format_columns(names: list[str]) -> str:
    """List column names, or give their count and the first and last of many."""
    if len(names) <= 12:
        return format_names(names)
    return f"{format_count(len(names), 'column')} ({format_names(names[:3])}, ..., {names[-1]!r})"
