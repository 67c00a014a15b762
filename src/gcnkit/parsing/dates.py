"""Parsing of dates and timestamps, as days since 1970-01-01 UTC."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.options.columns import DEFAULT_CELL_FORMAT, CellFormat
from gcnkit.parsing.cells import cast_to_text, nullify_missing

CHUNK_ROWS = 2**18
DAY_FIRST, MONTH_FIRST = "day first", "month first"

_SAMPLE_ROWS = 200
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?<m>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(?<d>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?<y>\d{4}|\d\d)"
_DOTTED_SHORT_YEAR = r"(?<d>\d\d)\.(?<m>\d\d)\.(?<y>\d\d)"
_FIXED_ORDER_PATTERNS = (
    r"(?<y>\d{4})[-/.年] ?(?<m>\d\d?)[-/.月] ?(?<d>\d\d?)日?",
    r"(?<y>\d{4})[-/年](?<m>\d\d|\d月)月?(?<d>)",
    r"(?<m>\d\d?)/(?<y>\d{4})(?<d>)",
    r"(?<d>\d\d?)\. ?(?<m>\d\d?)\. ?(?<y>\d{4})",
    _DOTTED_SHORT_YEAR,
    rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
    rf"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    rf"{_MONTH},?[-/ ](?<y>\d{{4}})(?<d>)",
)
_ORDER_PATTERNS = {
    DAY_FIRST: rf"(?<d>\d\d?)[-/](?<m>\d\d?)[-/]{_YEAR}",
    MONTH_FIRST: rf"(?<m>\d\d?)[-/](?<d>\d\d?)[-/]{_YEAR}",
}
_YEAR_FIRST = r"(?<y>\d\d)[-/.](?<m>\d\d?)[-/.](?<d>\d\d?)"
_NUMERIC_DATE = r"(?:^|\s)(\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d))(?:\D|$)"
_TIMESTAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?<date>.+?)"
    r"(?:(?:t|,? +|,? at )(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))?"
    r" ?(?<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?<sign>[+-])(?<zone>\d\d):?(?<zone_minute>\d\d)?)?)?$"
)
_LAST_SHORT_YEAR = 68  # 68 is 2068 and 69 is 1969, as in POSIX.


class ParsedDates(NamedTuple):
    """A parsed column.

    Attributes:
        days: Float64 days since 1970-01-01 UTC, with NaN for missing and invalid cells.
        invalid_rows: The rows whose cell is neither missing nor a date.
        order: `DAY_FIRST`, `MONTH_FIRST`, a strptime format, or None if no cell needs one.
    """

    days: np.ndarray
    invalid_rows: np.ndarray
    order: str | None


def looks_like_dates(column: pl.Series, cell_format: CellFormat = DEFAULT_CELL_FORMAT) -> bool:
    """Return whether most of the first cells are dates."""
    if matches_date_format(column, cell_format.date_format):
        return True
    text = _sample_text(column)
    pattern = "|".join([*_FIXED_ORDER_PATTERNS, *_ORDER_PATTERNS.values()])
    for group in "ymd":
        pattern = pattern.replace(f"?<{group}>", "?:")
    return 2 * _split_timestamps(text)["date"].str.contains(f"^(?:{pattern})$").sum() > len(text)


def matches_date_format(column: pl.Series, date_format: str | None) -> bool:
    """Return whether most of the first cells have the strptime format `date_format`."""
    if date_format is None or column.dtype.is_temporal():
        return False
    text = _sample_text(column)
    return 2 * int(np.isfinite(_parse_with_format(text, date_format)).sum()) > len(text)


def infer_date_order(
    column: pl.Series, date_format: str | None = None, fitted_order: str | None = None
) -> str | None:
    """Return the `ParsedDates.order` of a whole column.

    Args:
        date_format: The user's strptime format. It applies if the column matches it.
        fitted_order: The order found at `fit`. It applies unless the cells contradict it.

    Raises:
        InputError: The order of day, month and year is ambiguous.
    """
    if fitted_order is not None and fitted_order not in _ORDER_PATTERNS:
        return date_format if matches_date_format(column, date_format) else fitted_order
    if matches_date_format(column, date_format):
        return date_format
    if column.dtype.is_temporal():
        return fitted_order
    dates = pl.concat(map(_extract_numeric_dates, _split_chunks(column))).unique().sort()
    if not len(dates):
        return fitted_order
    readings = {name: _parse_pattern(dates, pattern) for name, pattern in _ORDER_PATTERNS.items()}
    day_first, month_first = readings.values()
    is_date = ~np.isnan(day_first) | ~np.isnan(month_first)
    valid = [name for name, days in readings.items() if not np.isnan(days[is_date]).any()]
    order = valid[0] if len(valid) == 1 else fitted_order if valid else None
    if order is None and (is_ambiguous := np.abs(day_first - month_first) > 0).any():
        raise _build_order_error(column.name, dates.filter(is_ambiguous)[0], "month")
    if fitted_order is None:
        year_last = readings[order] if order else np.fmax(day_first, month_first)
        if _check_year_position(column.name, dates, year_last):
            return order or DAY_FIRST
    return order


def _extract_numeric_dates(chunk: pl.Series) -> pl.Series:
    text = chunk.alias("cells") if chunk.dtype == pl.String else cast_to_text(chunk)
    cells = text.filter(text.str.contains(_NUMERIC_DATE)).unique()
    return cells.str.extract(_NUMERIC_DATE).unique()


def _check_year_position(name: str, dates: pl.Series, year_last: np.ndarray) -> bool:
    """Reject dates such as ``23/12/25`` that are all valid with the year first too.

    Dates with points conventionally start with the day. They are rejected only if they span a
    shorter period with the year first.

    Returns:
        Whether there are dates with points and a two-digit year.
    """
    dotted = _parse_pattern(dates, _DOTTED_SHORT_YEAR)
    days = np.fmax(year_last, dotted)
    is_date, is_dotted = ~np.isnan(days), ~np.isnan(dotted)
    year_first = _parse_pattern(dates, _YEAR_FIRST)
    differs = is_date & (year_first != days)
    if differs.any() and not np.isnan(year_first[is_date]).any():
        is_plausible = np.ptp(year_first[is_date]) < np.ptp(days[is_date])
        if is_plausible or (is_date & ~is_dotted).any():
            raise _build_order_error(name, dates.filter(differs)[0], "year")
    return bool(is_dotted.any())


def _build_order_error(name: str, cell: str, alternative: str) -> InputError:
    mark = next(character for character in cell if not character.isdigit())
    year = "%Y" if len(cell.split(mark)[-1]) == 4 else "%y"
    other = ("%m", "%d", year) if alternative == "month" else (year, "%m", "%d")
    return InputError(
        f"The column {name!r} holds {cell!r}, and its other dates do not decide whether the day or "
        f'the {alternative} comes first. Pass `date_format="{mark.join(("%d", "%m", year))}"` or '
        f'`date_format="{mark.join(other)}"`, or write the dates as year-month-day (2024-03-31).'
    )


def parse_dates(column: pl.Series, order: str | None) -> ParsedDates:
    """Parse `column` with the `order` that `infer_date_order` returned."""
    days, invalid_rows, _ = zip(*parse_date_chunks(column, order), strict=True)
    return ParsedDates(np.concatenate(days), np.concatenate(invalid_rows), order)


def parse_date_chunks(column: pl.Series, order: str | None) -> Iterator[ParsedDates]:
    """`parse_dates` in chunks. `invalid_rows` are indices into the whole column."""
    for index, chunk in enumerate(_split_chunks(column)):
        text = nullify_missing(cast_to_text(chunk))
        if order is None or order in _ORDER_PATTERNS:
            patterns = _ORDER_PATTERNS.values() if order is None else [_ORDER_PATTERNS[order]]
            days = _parse_timestamps(text, [*_FIXED_ORDER_PATTERNS, *patterns])
        else:
            days = np.full(len(text), np.nan)
            if not column.dtype.is_temporal():
                days = _parse_with_format(text, order)
            if len(rows := np.flatnonzero(np.isnan(days))):
                patterns = [each for each in _FIXED_ORDER_PATTERNS if each != _DOTTED_SHORT_YEAR]
                days[rows] = _parse_timestamps(text[rows], patterns)
        invalid_rows = np.flatnonzero(np.isnan(days) & text.is_not_null().to_numpy())
        yield ParsedDates(days, invalid_rows + index * CHUNK_ROWS, order)


def _split_chunks(column: pl.Series) -> list[pl.Series]:
    return [column.slice(start, CHUNK_ROWS) for start in range(0, len(column) or 1, CHUNK_ROWS)]


def _sample_text(column: pl.Series) -> pl.Series:
    return nullify_missing(cast_to_text(column).drop_nulls().head(_SAMPLE_ROWS)).drop_nulls()


def _split_timestamps(text: pl.Series) -> pl.DataFrame:
    return text.str.to_lowercase().str.extract_groups(_TIMESTAMP).struct.unnest()


def _parse_timestamps(text: pl.Series, patterns: list[str]) -> np.ndarray:
    """Parse each cell's date with the first of `patterns` that fits, and add its time of day."""
    fields = _split_timestamps(text)
    dates = fields["date"].unique().drop_nulls()
    days = np.full(len(dates), np.nan)
    for pattern in patterns:
        if len(pending := np.flatnonzero(np.isnan(days))):
            days[pending] = _parse_pattern(dates[pending], pattern)
    day = pl.col("date").replace_strict(dates, days, default=None, return_dtype=pl.Float64)
    return fields.select(day + _build_time_of_day()).to_series().to_numpy()


def _parse_with_format(text: pl.Series, date_format: str) -> np.ndarray:
    """Parse cells with a strptime format. A time of day may follow a format that has none."""

    def parse_days(name: str) -> pl.Expr:
        moment = pl.col(name).str.to_datetime(date_format, time_unit="us", strict=False)
        return moment.to_physical() / (24 * 60 * 60 * 1e6)

    days = pl.coalesce(parse_days("cell"), parse_days("date") + _build_time_of_day())
    try:
        fields = _split_timestamps(text).with_columns(cell=text)
        return fields.select(days).to_series().to_numpy(writable=True)
    except pl.exceptions.PolarsError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"`date_format` {date_format!r} is not valid: {reason}") from error


def _parse_pattern(dates: pl.Series, pattern: str) -> np.ndarray:
    """Parse `dates` with a regular expression that has the groups ``y``, ``m`` and ``d``."""
    fields = dates.str.extract_groups(f"^{pattern}$").struct.unnest()
    year = pl.col("y").cast(pl.Int32, strict=False)
    century = pl.when(year > 99).then(0).when(year > _LAST_SHORT_YEAR).then(1900).otherwise(2000)
    numbers = {name: str(number) for number, name in enumerate(_MONTHS, start=1)}
    month, day = pl.col("m").str.strip_suffix("月").replace(numbers), pl.col("d").replace("", "1")
    iso_date = pl.format("{}-{}-{}", year + century, month.str.zfill(2), day.str.zfill(2))
    days = iso_date.str.to_date("%Y-%m-%d", strict=False).to_physical().cast(pl.Float64)
    return fields.select(days).to_series().to_numpy()


def _build_time_of_day() -> pl.Expr:
    """Build the expression for the UTC time in days, from the fields of `_split_timestamps`."""
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).cast(pl.Float64, strict=False).fill_null(0)
        for name in ("hour", "minute", "second", "zone", "zone_minute")
    )
    half = pl.col("half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm").cast(int))
    offset = (60 * zone_hour + zone_minute) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return (60 * (60 * hour + minute - offset) + second) / (24 * 60 * 60)
