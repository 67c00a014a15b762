"""Which columns of an edge table hold the endpoints, weights and times, and their values."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_names
from gcnkit.io.reading.column_names import (
    MIN_TIMESTAMP,
    compare_entities,
    find_endpoint_pairs,
    is_source_name,
    is_target_name,
    normalize_column_name,
)
from gcnkit.io.reading.source_table import SourceTable, format_ids
from gcnkit.options.columns import CellFormat
from gcnkit.options.reading import ReadOptions
from gcnkit.parsing.dates import infer_date_order, looks_like_dates, parse_date_chunks
from gcnkit.parsing.names import find_column, to_snake_case
from gcnkit.parsing.numbers import infer_cell_format, parse_number_chunks
from gcnkit.storage import spool

type ColumnPair = tuple[str, str]

_PAIRED_WORDS = (("1", "2"), ("a", "b"), ("from", "to"), ("source", "target"), ("src", "dst"))
_INTERACTION_NAMES = ("rating", "score", "count", "timestamp", "time", "date")
_MAX_COMPARED_COLUMNS = 12
_MAX_COMPARED_ROWS = 50_000
_MIN_OVERLAP = 0.1  # The Jaccard index from which two columns share their values.
_TIME_SAMPLE_ROWS = 200
_UNIX_TIME = r"^(1[0-9]|[5-9])[0-9]{8}([0-9]{3})?(\.[0-9]+)?$"  # Seconds or milliseconds.
_COMPACT_DATE = r"^(19|20)[0-9]{2}((0[1-9]|1[0-2])([0-3][0-9])?)?$"  # 2024, 202403 or 20240331.
_UNAMBIGUOUS_TIME = r"(?i)^(19|20)[0-9]{2}((0[1-9]|1[0-2])[0-3][0-9]|[- ]?(q[1-4]|w[0-5]?[0-9]))$"
_TIME_NAME = re.compile(
    r"(.*_)?(timestamp|datetime|date|year|epoch|ts|timestep)(_(utc|ms|s|unix))?|(created|updated)(_.*)?"
    r"|.*_(at|on)|((unix|event|start|creation|review)_?)*time(_?(step|utc|ms))?|when|day|week|month"
)


def find_endpoints(table: SourceTable, options: ReadOptions) -> ColumnPair:
    """Return the source and target columns: as given, as named, or as their values show.

    Raises:
        InputError: The evidence is weak. The message names the most likely columns.
    """
    source, target = (
        name and find_column(table.columns, name, option, table.source)
        for name, option in ((options.src, "src"), (options.dst, "dst"))
    )
    if source and target:
        if source == target:
            raise InputError(f"`src` and `dst` both name {source!r}.")
        return source, target
    weight = _find_named_weight(table, options)
    columns = [column for column in table.columns if column != weight]
    if len(columns) < (3 if options.layout == "triples" else 2):
        raise InputError(
            f"{table.source} needs {'three' if options.layout == 'triples' else 'two'} columns for "
            f"its edges, and has {format_names(table.columns) or 'none'}. If its separator was "
            "missed, pass `sep`."
        )
    pairs, is_certain = find_endpoint_pairs(columns), True
    if not pairs and options.layout == "triples":
        pairs = [(columns[0], columns[2])]
    elif not pairs and not table.has_header and (options.layout or len(columns) == 2):
        pairs = [(columns[0], columns[1])]
    elif not pairs:
        infer_pairs = _infer_named_pairs if table.has_header else _infer_unnamed_pairs
        pairs, is_certain = infer_pairs(table, columns)
    if given := source or target:
        others = [b if a == given else a for a, b in pairs if given in (a, b)]
        pairs, is_certain = [(source or other, target or other) for other in others], True
    if len(pairs) == 1 and is_certain:
        return pairs[0]
    likely = pairs[0] if pairs else (source or columns[0], target or columns[1])
    raise InputError(
        f"It is not clear which columns of {table.source} are the endpoints of an edge: it has "
        f"{format_names(table.columns)}. Name them, most likely `src={likely[0]!r}` "
        f"`dst={likely[1]!r}`. For a matrix or an adjacency list, pass `layout`."
    )


def find_weight_column(
    table: SourceTable, endpoints: ColumnPair, options: ReadOptions
) -> str | None:
    """Return the weight column: as given, as named, or the last of three that have no names."""
    weight = _find_named_weight(table, options)
    if weight in endpoints:
        raise InputError(f"`weight={weight!r}` is an endpoint of the edges in {table.source}.")
    others = [column for column in table.columns if column not in endpoints]
    if weight is not None or table.has_header or others != table.columns[-1:]:
        return weight
    column, count, is_small, has_zero, is_whole = others[0], 0, True, False, True
    for chunk in _parse_number_column(table, column, options):
        values = chunk.drop_nulls()
        count += len(values)
        is_small &= (values < MIN_TIMESTAMP).all()
        has_zero |= (values == 0).any()
        is_whole &= (values == values.round()).all()
    if 2 * count <= len(table) or not is_small:
        return None
    if _matches_sample(table.frame[column], _COMPACT_DATE):
        alternative = "dates"
    elif has_zero and is_whole:
        alternative = "kinds of edge"
    else:
        return column
    raise InputError(
        f"The third column of {table.source} has no name, and may hold weights or {alternative}. "
        f"Pass `weight={column!r}` or `ignore={column!r}`"
        + (f", or for links `time={column!r}`." if alternative == "dates" else ".")
    )


def find_time_columns(
    table: SourceTable, columns: Sequence[str], options: ReadOptions
) -> tuple[str, ...]:
    """Return those of ``columns`` that hold dates, Unix times, or numbers under a name of time."""
    cell_format = CellFormat.from_options(options)

    def holds_times(column: pl.Series) -> bool:
        if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Time, pl.Object, pl.Binary):
            return False
        sample, chunks = _sample_values(column), map(format_ids, spool.split_column(column))
        if sample.is_empty() or not any((chunk != sample[0]).any() for chunk in chunks):
            return False
        if _matches_sample(column, _UNAMBIGUOUS_TIME):  # 20240331, 2024Q1 or 2024-W13
            return True
        name = to_snake_case(column.name)
        is_numeric = _matches_sample(column, r"^-?[0-9][0-9.]*$")
        if is_numeric and sample.cast(pl.Float64, strict=False).count():
            is_unnamed = not table.has_header or "time" in name or len(name) == 1
            has_timestamps = is_unnamed and _matches_sample(column, f"{_UNIX_TIME}|{_COMPACT_DATE}")
            return has_timestamps or _TIME_NAME.fullmatch(name) is not None
        return column.dtype.is_temporal() or looks_like_dates(sample, cell_format)

    return tuple(name for name in columns if holds_times(table.frame[name]))


def read_weights(
    table: SourceTable, column: str, default: float | None, options: ReadOptions
) -> np.ndarray:
    """Return the weights as float64. ``default`` fills empty cells, if the format allows them."""

    def validate_chunk(chunk: SourceTable, values: pl.Series) -> np.ndarray:
        cells = chunk.frame[column]
        if default is not None:
            values = values.set(cells.is_null(), default)
        weights = values.fill_null(np.nan).to_numpy()
        if (is_invalid := ~((weights >= 0) & (weights <= np.finfo(np.float32).max))).any():
            row = int(is_invalid.argmax())
            reason = "is negative" if weights[row] < 0 else "is not a finite float32 number"
            problem = "is empty" if cells[row] is None else f"{cells[row]!r} {reason}"
            raise InputError(
                f"{chunk.origin.locate(row)}: the weight {problem}. Correct it, or read the edges "
                f"without weights, with `ignore={column!r}`."
            )
        return weights

    chunks = zip(table.split_chunks(), _parse_number_column(table, column, options), strict=True)
    return spool.concatenate_arrays(validate_chunk(*pair) for pair in chunks)


def read_times(table: SourceTable, column: str, options: ReadOptions) -> np.ndarray:
    """Return a column of dates or numbers as float64 values in the same order."""
    cells, cell_format = table.frame[column], CellFormat.from_options(options)
    chunks = spool.split_column(cells)
    if cells.dtype.is_temporal():
        arrays = (chunk.to_physical().cast(pl.Float64).to_numpy() for chunk in chunks)
    elif not cells.dtype.is_numeric() and looks_like_dates(chunks[0], cell_format):
        order = infer_date_order(cells, cell_format.date_format)
        arrays = (dates.days for dates in parse_date_chunks(cells, order))
    else:
        arrays = (chunk.to_numpy() for chunk in _parse_number_column(table, column, options))
    times = spool.concatenate_arrays(arrays)
    for rows in spool.list_chunks(len(times)):
        if not (is_valid := np.isfinite(times[rows])).all():
            row = rows.start + int(is_valid.argmin())
            problem = "is empty" if cells[row] is None else f"{cells[row]!r} is no date or number"
            raise InputError(
                f"{table.origin.locate(row)}: the time {problem}. Correct it in column {column!r}, "
                f"or replace `time` by `ignore={column!r}` to split the links at random."
            )
    return times


def _parse_number_column(
    table: SourceTable, column: str, options: ReadOptions
) -> Iterator[pl.Series]:
    """Yield the column as Float64, in the chunks of `SourceTable.split_chunks`."""
    cells = table.frame[column]
    chunks = spool.split_column(cells)
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        yield from (chunk.cast(pl.Float64) for chunk in chunks)
        return
    text = list(map(format_ids, chunks))
    cell_format = CellFormat.from_options(options)
    cell_format = infer_cell_format(cell_format, table.frame, table.origin.separator)
    try:
        yield from parse_number_chunks(text, cell_format)
    except InputError as error:
        raise InputError(f"{table.source}: {error}") from None


def _sample_values(column: pl.Series) -> pl.Series:
    return format_ids(column.head(_MAX_COMPARED_ROWS).drop_nulls().head(_TIME_SAMPLE_ROWS))


def _matches_sample(column: pl.Series, pattern: str) -> bool:
    """Return whether at least nine tenths of the first values match ``pattern``."""
    sample = _sample_values(column)
    return 10 * sample.str.contains(pattern).sum() >= 9 * len(sample) > 0


def _find_named_weight(table: SourceTable, options: ReadOptions) -> str | None:
    if options.weight:
        return find_column(table.columns, options.weight, "weight", table.source)
    names = [column for column in table.columns if normalize_column_name(column) == "weight"]
    if len(names) > 1:
        raise InputError(f"{table.source} has {format_names(names)}. Choose one with `weight`.")
    return names[0] if names else None


def _compute_overlaps(
    table: SourceTable, columns: list[str]
) -> tuple[dict[ColumnPair, float], dict[str, pl.Series]]:
    """Return the Jaccard index of each pair of columns, largest first, and their distinct values.

    Both endpoint columns draw on the same nodes, while other columns rarely share their values.
    """
    sample = table.frame.head(_MAX_COMPARED_ROWS)
    values = {
        name: format_ids(sample[name]).drop_nulls().unique()
        for name in columns[:_MAX_COMPARED_COLUMNS]
    }
    overlaps = {}
    for a, b in combinations(values, 2):
        shared_count = int(values[a].is_in(values[b].implode()).sum())
        overlaps[a, b] = shared_count / max(len(values[a]) + len(values[b]) - shared_count, 1)
    return dict(sorted(overlaps.items(), key=lambda item: -item[1])), values


def _infer_named_pairs(table: SourceTable, columns: list[str]) -> tuple[list[ColumnPair], bool]:
    """Return the candidate pairs among unknown names, and whether the evidence is strong."""
    others = [name for name in columns if normalize_column_name(name) not in ("id", "edgeid")]
    if len(others) == 2 < len(columns) and compare_entities(*others) != "different":
        overlaps, _ = _compute_overlaps(table, columns)
        best_pair, best_overlap = next(iter(overlaps.items()))
        if best_overlap > _MIN_OVERLAP and not overlaps.get((others[0], others[1])):
            return [best_pair], False  # The id is a node's, as in id, name, manager_id.
    columns = others if len(others) > 1 else columns
    if len(columns) == 2:
        first, second = columns
        is_reversed = is_target_name(first) or is_source_name(second)
        return [(second, first) if is_reversed else (first, second)], True
    words = {
        name: [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name)]
        for name in columns[:_MAX_COMPARED_COLUMNS]
    }
    if pairs := [
        (a, b)
        for a in words
        for b in words
        for first, second in _PAIRED_WORDS
        if first in words[a] and [second if w == first else w for w in words[a]] == words[b]
    ]:
        # Names such as friend1, friend2 and friend3 are a series, and no pair.
        third = ["3" if word == "1" else word for word in words[pairs[0][0]]]
        return pairs, "3" not in third or third not in words.values()
    first_two = (columns[0], columns[1])
    if compare_entities(*first_two) == "different" and (
        normalize_column_name(columns[2]) in _INTERACTION_NAMES
        or all(compare_entities(columns[0], name) != "different" for name in columns[2:])
    ):
        return [first_two], True
    overlaps, _ = _compute_overlaps(table, columns)
    pairs = [pair for pair, overlap in overlaps.items() if overlap > _MIN_OVERLAP]
    return pairs and list(dict.fromkeys([*pairs, first_two])), True


def _infer_unnamed_pairs(table: SourceTable, columns: list[str]) -> tuple[list[ColumnPair], bool]:
    """Return the likeliest of three or more unnamed columns, and whether the evidence is strong."""
    first, second, third = columns[:3]
    overlaps, values = _compute_overlaps(table, columns)
    row_count = min(len(table), _MAX_COMPARED_ROWS)
    overlap, (best_pair, best_overlap) = overlaps[first, second], next(iter(overlaps.items()))
    is_text = [not _matches_sample(table.frame[name], r"^[-+.,0-9eE]+$") for name in columns[:3]]

    # Subject, predicate, object.
    has_few_predicates = len(values[second]) < min(len(values[first]), len(values[third]))
    has_predicates = not overlap and is_text[1] and is_text[0] == is_text[2]
    if has_predicates and (overlaps[first, third] or has_few_predicates):
        return [(first, third)], overlaps[first, third] > 0
    # A time, then the endpoints.
    sample = _sample_values(table.frame[first])
    has_timestamps = _matches_sample(sample, _UNIX_TIME) and sample.is_sorted()
    if not overlap and (has_timestamps or looks_like_dates(sample)):
        return [(second, third)], overlaps[second, third] > 0
    # Another pair shares far more. A few ratings that equal small ids are no evidence.
    is_varied = min(len(values[name]) for name in best_pair) > min(10, row_count // 3)
    is_informative = row_count > 3 and is_varied and best_overlap > _MIN_OVERLAP
    has_type_column = 3 * len(values[second]) < len(values[third])
    is_better = best_overlap > 2 * overlap and (best_pair[0] != first or has_type_column)
    is_counter = len(values[first]) == row_count and sample.cast(pl.Int64, strict=False).is_sorted()
    if is_informative and (is_better or not overlap or (is_counter and first not in best_pair)):
        return [best_pair], False
    # An adjacency list whose nodes have equally many neighbors.
    is_keyed = len(values[first]) == row_count > 4
    if is_keyed and min(overlap, overlaps[first, third]) > 0.5:
        return [(first, second)], False
    return [(first, second)], True
