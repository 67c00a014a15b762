"""Operations on cells that give the same result for text columns and typed columns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.options.columns import DEFAULT_CELL_FORMAT, CellFormat
from gcnkit.parsing.numbers import parse_numbers

# Placeholders for a missing value, as `normalize_spelling` spells them.
MISSING_MARKERS = (
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n"),
    *("missing", "unknown", "unlabelled", "unlabeled", "tbd", "?", "-", "--", "–", "—", "."),
)
SEPARATOR = "|"

# Short words in which letter case never carries meaning.
_CASELESS_WORDS = frozenset(("yes", "no", "ok", "on", "off", "n/a", "n.a.", "nan"))
_BOOLEAN_INITIALS = ({"y", "n"}, {"t", "f"})
_RARE_VARIANT_SHARE = 0.02
_MAX_CODE_LENGTH = 12


class CaseVariants(NamedTuple):
    """The values of a column that differ only in letter case and must not be merged.

    Attributes:
        distinct_keys: Their lowercase keys, to pass to `normalize_spelling`.
        ambiguous: The spellings of each of these keys that could also be one value.
    """

    distinct_keys: list[str]
    ambiguous: list[list[str]]


def cast_to_text(column: pl.Series) -> pl.Series:
    """Return the cells as a text file would hold them: trimmed, and null where empty or NaN.

    Lists are joined by ``|`` and durations are in seconds.

    >>> cast_to_text(pl.Series([1.0, 2.5, float("nan")])).to_list()
    ['1', '2.5', None]
    """
    column, cell = _escape_name(column), pl.first()
    if isinstance(column.dtype, pl.List | pl.Array):
        items = cell.arr.to_list() if isinstance(column.dtype, pl.Array) else cell
        cell = items.list.eval(pl.element().cast(pl.String)).list.join(SEPARATOR)
    elif column.dtype.is_float():
        cell = cell.cast(pl.String).str.strip_suffix(".0")
    elif isinstance(column.dtype, pl.Duration):
        return cast_to_text(column.dt.total_microseconds() / 1e6)
    text = cell.cast(pl.String).str.strip_chars()
    is_present = (text != "") & (text != "NaN") & (text != "nan")
    try:
        return column.to_frame().select_seq(pl.when(is_present).then(text)).to_series()
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"The column {column.name!r} is of type {column.dtype}, which cannot be read. "
            "Convert it to text or numbers."
        ) from error


def _escape_name(column: pl.Series) -> pl.Series:
    """Rename a column called ``^...$``, which series methods would treat as a regex."""
    return column.alias(column.name.lstrip("^")) if column.name.endswith("$") else column


def cast_to_numbers(column: pl.Series, cell_format: CellFormat = DEFAULT_CELL_FORMAT) -> np.ndarray:
    """Return the cells as float64, with NaN where they are not numbers."""
    if not column.dtype.is_numeric():
        column = parse_numbers(cast_to_text(column), cell_format)
    return column.cast(pl.Float64).to_numpy()


def normalize_spelling(text: pl.Series, case_sensitive_keys: Sequence[str] = ()) -> pl.Series:
    """Map each cell to a key that ignores letter case, spacing and a zero fraction.

    Args:
        case_sensitive_keys: Lowercase keys whose cells keep their letter case.

    >>> normalize_spelling(pl.Series(["New  York", "1.0", "007", "Co"]), ["co"]).to_list()
    ['new york', '1', '007', 'Co']
    """
    cell = _normalize_spacing(pl.first())
    key = cell.str.to_lowercase().str.replace(r"^(-?[0-9]+)(?:\.0+|,00?)$", "${1}")
    if len(case_sensitive_keys):
        key = pl.when(key.is_in(list(case_sensitive_keys))).then(cell).otherwise(key)
    return text.to_frame().select_seq(key).to_series()


def _normalize_spacing(cell: pl.Expr) -> pl.Expr:
    return cell.str.normalize("NFC").str.replace_all(r"\s+", " ")


def find_case_variants(values: pl.Series, counts: np.ndarray) -> CaseVariants:
    """Decide which spellings that differ only in letter case are different values.

    Words merge (``Yes`` and ``yes``). Symbols and codes do not (``Co`` and ``CO``, ``AA`` and
    ``Aa``). Two-letter abbreviations such as ``ny`` and ``NY`` are ambiguous.

    Args:
        values: The distinct trimmed cells of a column.
        counts: The number of rows that hold each of `values`.

    >>> cells = pl.Series(["Co", "CO", "Yes", "yes", "ny", "NY"])
    >>> find_case_variants(cells, np.full(6, 10))
    CaseVariants(distinct_keys=['co', 'ny'], ambiguous=[['NY', 'ny']])
    """
    result = CaseVariants([], [])
    frame = pl.DataFrame({"cell": values, "count": counts})
    frame = frame.filter(pl.col("cell").str.len_chars() <= _MAX_CODE_LENGTH, pl.col("count") > 0)
    if frame["cell"].str.to_lowercase().n_unique() == len(frame):
        return result
    frame = frame.group_by(_normalize_spacing(pl.col("cell"))).agg(pl.col("count").sum())
    groups = frame.sort("cell").group_by(key=pl.col("cell").str.to_lowercase()).agg("cell", "count")
    caseless = set(_CASELESS_WORDS)
    if len(groups) <= len(MISSING_MARKERS):
        keys = set(groups["key"]) - set(MISSING_MARKERS)
        if keys in _BOOLEAN_INITIALS or keys <= _CASELESS_WORDS:
            caseless |= {*keys, "na"}
    for key, cells, cell_counts in groups.filter(pl.col("cell").list.len() > 1).sort("key").rows():
        letters = re.sub(r"[\W\d_]", "", key)
        is_genotype = bool(re.fullmatch(r"((.)\2+)+", letters))
        is_regular = all(cell in (key, key.upper(), key.title()) for cell in cells)
        is_word = len(letters) > 4 or (len(letters) > 2 and is_regular)
        if key in caseless or (is_word and not is_genotype):
            continue
        result.distinct_keys.append(key)
        is_rare = min(cell_counts) <= _RARE_VARIANT_SHARE * max(cell_counts)
        is_symbol = len(letters) > 1 and (is_genotype or key not in cells)
        if is_rare or not is_symbol:
            result.ambiguous.append(cells)
    return result


def factorize_values(text: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Return the distinct values, including null, and each row's index into them."""
    values = text.unique(maintain_order=True)
    return values, np.arange(len(text)) if len(values) == len(text) else find_indices(text, values)


def factorize_text(column: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Return `cast_to_text` of the distinct cells, and each row's index into them.

    Cells that differ only in surrounding whitespace keep separate indices.
    """
    if column.dtype != pl.String:
        return factorize_values(cast_to_text(column))
    values, codes = factorize_values(_escape_name(column))
    return cast_to_text(values), codes


def find_indices(text: pl.Series, values: pl.Series) -> np.ndarray:
    """Return the index of each cell of `text` in the distinct `values`, or -1."""
    names = values.drop_nulls() if values.has_nulls() else values
    codes = text.cast(pl.Enum(names), strict=False).to_physical().cast(pl.Float64).to_numpy()
    indices = np.nan_to_num(codes, nan=-1).astype(np.int64)
    if values.has_nulls():
        null_index = int(values.is_null().to_numpy().argmax())
        indices = np.where(text.is_null().to_numpy(), null_index, indices + (indices >= null_index))
    return indices


def nullify_missing(text: pl.Series) -> pl.Series:
    """Replace `MISSING_MARKERS` by null, for columns in which no word is a valid value."""
    is_missing = pl.first().str.to_lowercase().is_in(MISSING_MARKERS)
    return text.to_frame().select(pl.when(~is_missing).then(pl.first())).to_series()
