"""`FeatureEncoder`, which is fitted once and then applied to any table with the same columns."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self
from weakref import WeakKeyDictionary

import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_names
from gcnkit.graph import GraphData, Matrix, Table
from gcnkit.modelfile import stored_as
from gcnkit.options.columns import CellFormat, parse_column_types
from gcnkit.parsing.names import find_column, match_columns, normalize_name, to_snake_case
from gcnkit.parsing.numbers import infer_cell_format
from gcnkit.preprocessing.columns import vectors
from gcnkit.preprocessing.columns.base import ColumnEncoder, SchemaMismatchError
from gcnkit.preprocessing.columns.chunked import ChunkedTransform
from gcnkit.preprocessing.columns.leakage import UNAVAILABLE, LeakageDetector
from gcnkit.preprocessing.columns.matrix import MatrixEncoder
from gcnkit.preprocessing.columns.numeric import NumericColumn, NumericEncoder
from gcnkit.preprocessing.columns.type_inference import (
    FEATURE_TYPES,
    InferredColumn,
    build_column_notes,
    format_columns,
    infer_column,
)
from gcnkit.preprocessing.label_codec import NO_ROWS
from gcnkit.preprocessing.labels import LabelSet

_LABEL_LIKE_NAME = re.compile(
    r"(^|_)(labels?|class|classes|targets?|splits?|fold)\d*(_|$)|^y$|ground_truth"
)
_MIN_OTHER_KIND_COLUMNS = 3


@stored_as("feature_encoder")
@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """Encodes a table's columns and feature matrix as one matrix, by rules fixed at `fit`.

    Attributes:
        encoders: One encoder per group of output columns, in order.
        column_types: Each column's type, or the reason why it is left out.
        notes: What was inferred, one sentence each.

    >>> columns = pl.DataFrame({"age": [20, 40, None, 30], "pet": ["cat", "dog", "cat", "dog"]})
    >>> table = Table(pl.Series("id", ["a", "b", "c", "d"]), columns)
    >>> encoder = FeatureEncoder.fit(table)
    >>> encoder.feature_names
    ('age', 'age is missing', 'pet = cat', 'pet = dog')
    >>> encoder.transform(table)[2]
    array([0., 1., 1., 0.], dtype=float32)
    """

    encoders: tuple[ColumnEncoder, ...]
    column_types: dict[str, str]
    notes: tuple[str, ...]

    @classmethod
    def fit(
        cls,
        table: Table,
        *,
        supervision: LabelSet | None = None,
        exclude: Iterable[str] = (),
        keep: Iterable[str] = (),
        raw: bool = False,
    ) -> Self:
        """Infer each column's type and fit its encoding.

        Args:
            supervision: Its label and split columns are left out, and the other columns are
                tested for leakage of its training labels.
            exclude: Columns to leave out.
            keep: Columns to use although they look like identifiers or leak the label.
            raw: Do not scale or clip ``table.features``.
        """
        reserved = dict.fromkeys(_find_columns(table, exclude, "ignore"), "ignored")
        if supervision is not None:
            reserved |= supervision.reserved_columns
        kept = _find_columns(table, keep, "keep")
        for name in kept:
            if name in reserved:
                raise InputError(f"`keep` cannot use the column {name!r}: it is {reserved[name]}.")

        columns, leakage_notes = _infer_columns(table, reserved, kept, supervision)
        notes = [*build_column_notes(table, columns), *leakage_notes]
        fitted = [column.encoder for column in columns.values() if column.encoder is not None]
        encoders: list[ColumnEncoder] = [e for e in fitted if not isinstance(e, NumericColumn)]
        if numeric := [each for each in fitted if isinstance(each, NumericColumn)]:
            encoders.insert(0, NumericEncoder.from_columns(numeric, table.cell_format))
        if table.features is not None:
            matrix_encoder, matrix_notes = MatrixEncoder.fit(table, table.features, raw)
            encoders.append(matrix_encoder)
            notes += matrix_notes
        column_types = {name: column.column_type for name, column in columns.items()} | reserved
        return cls(tuple(encoders), column_types, tuple(notes))

    def transform(self, table: Table, rows: slice | None = None) -> Matrix | None:
        """Return the encoded columns, then ``table.features``: float32 ``[rows, width]``.

        The result is None if `width` is 0.

        Args:
            rows: Encode only these rows. All slices of a table agree with the whole, and are all
                dense or all sparse. The first slice scans the text columns once; later ones take
                time and memory for their own rows only.
        """
        if table.features is not None and MatrixEncoder not in map(type, self.encoders):
            raise SchemaMismatchError(
                "The model was fitted without a feature matrix.", "Leave out `features`."
            )
        if not self.width:
            return None
        if rows is None:
            return self._bind_table(table).transform_all()
        transforms = _transform_cache.setdefault(table, WeakKeyDictionary())
        if self not in transforms:
            transforms[self] = self._bind_table(table)
        return transforms[self].transform_rows(rows)

    @cached_property
    def width(self) -> int:
        return sum(encoder.width for encoder in self.encoders)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """A readable name for each column of the result."""
        return tuple(name for encoder in self.encoders for name in encoder.get_feature_names())

    def describe_columns(self) -> dict[str, str]:
        """Return each table column's type, or ``left out:`` and the reason."""
        return {
            name: column_type if column_type in FEATURE_TYPES else f"left out: {column_type}"
            for name, column_type in self.column_types.items()
        }

    def _bind_table(self, table: Table) -> ChunkedTransform:
        """Match the columns of `table` to those at `fit`, in any letter case."""
        schema = table.columns.schema
        # A column that existed at `fit` is not another spelling of an absent one.
        spellings: dict[str, list[str]] = {}
        for name in schema.keys() - self.column_types.keys():
            spellings.setdefault(normalize_name(name), []).append(name)

        def find_source(name: str) -> str | None:
            matches = [name] if name in schema else spellings.get(normalize_name(name), [])
            return matches[0] if len(matches) == 1 else None

        added: dict[str, pl.Series] = {}
        items, item_counts, absent = {}, {}, []
        for name in (n for n, each in self.column_types.items() if each in FEATURE_TYPES):
            source, match = find_source(name), vectors.ITEM_NAME.fullmatch(name)
            if source is not None and not vectors.is_vector_dtype(schema[source]):
                if source != name:
                    added[name] = table.columns[source].alias(name)
            elif match and (source := find_source(match[1])) is not None:
                if source not in item_counts:
                    added[source] = vectors.parse_vectors(table, source)
                    item_counts[source] = vectors.count_items(added[source])
                items[name] = source, int(match[2])
                if 0 < item_counts[source] <= int(match[2]):
                    absent.append(name)
            else:
                absent.append(name)
        if absent:
            raise SchemaMismatchError(
                f"The model needs columns that the {table.row_noun} table lacks: "
                f"{format_names(absent)}.",
                "Give a table with the columns used at fit as `nodes`; their cells may be empty.",
            )
        # The copy keeps `_transform_cache` from holding a reference to its own key.
        return ChunkedTransform(replace(table.with_columns(*added.values())), self.encoders, items)


# The transform of each table that is encoded in slices, while the table and the encoder live.
_transform_cache: WeakKeyDictionary[Table, WeakKeyDictionary[FeatureEncoder, ChunkedTransform]]
_transform_cache = WeakKeyDictionary()


def fit_without_labels(table: Table, keep: Iterable[str], raw: bool = False) -> FeatureEncoder:
    """Fit an encoder for an unsupervised task, without columns named like a label or a split.

    The results of such a task are often evaluated against those columns afterwards.
    """
    keep, columns = [keep] if isinstance(keep, str) else list(keep), table.columns.columns
    kept = {column for name in keep for column in match_columns(columns, name)}
    if any(to_snake_case(column) == "x" for column in columns):  # Then y is a coordinate.
        kept.update(column for column in columns if to_snake_case(column) == "y")
    excluded = [c for c in columns if c not in kept and _LABEL_LIKE_NAME.search(to_snake_case(c))]
    encoder = FeatureEncoder.fit(table, exclude=excluded, keep=keep, raw=raw)
    if not excluded:
        return encoder
    note = (
        f"Left out, as named like a label or a split: {format_names(excluded)}. To use such a "
        "column, name it with `keep`."
    )
    return replace(encoder, notes=(note, *encoder.notes))


def apply_column_options[Data: GraphData](graph: Data, options: Any) -> Data:
    """Return `graph` with the `ColumnOptions` fields of `options` set on each of its tables.

    An option that is not given leaves the tables' value, which comes from the reading options.
    The default number convention of each table is inferred from its file too.

    Raises:
        InputError: An option is invalid, or `type` names a column that no table has.
    """
    declared, stated = parse_column_types(options.type), CellFormat.from_options(options)
    tables = graph.list_tables()
    all_columns = dict.fromkeys(name for table in tables for name in table.columns.columns)
    if graph.read_record is not None:  # Edge columns and ignored columns may be named too.
        all_columns |= dict.fromkeys(chain.from_iterable(graph.read_record.columns.values()))
    column_types = {
        find_column(all_columns, name, option="type", table="the table"): column_type
        for name, column_type in declared.items()
    }
    changes: dict[str, Any] = {"date_format": stated.date_format} if stated.date_format else {}
    if stated.group_mark is not None:
        changes |= {"thousands": stated.thousands, "decimal": stated.decimal}

    def update_table(table: Table) -> Table:
        separator = table.origin.separator if table.origin else None
        cell_format = replace(table.cell_format, **changes)
        cell_format = infer_cell_format(cell_format, table.columns, separator)
        if cell_format == table.cell_format and not column_types:
            return table
        merged_types = {**table.column_types, **column_types}
        return replace(table, cell_format=cell_format, column_types=merged_types)

    updated = {table: update_table(table) for table in tables}
    is_changed = any(old is not new for old, new in updated.items())
    return graph.map_tables(updated.__getitem__) if is_changed else graph


def _find_columns(table: Table, names: Iterable[str], option: str) -> list[str]:
    names, description = [names] if isinstance(names, str) else names, f"the {table.row_noun} table"
    return [find_column(table.columns.columns, n, option=option, table=description) for n in names]


def _infer_columns(
    table: Table, reserved: dict[str, str], kept: list[str], label_set: LabelSet | None
) -> tuple[dict[str, InferredColumn], list[str]]:
    """Infer each column that is not `reserved`, and exclude those that leak. Also return notes."""
    column_count, candidates = _iterate_candidates(table, reserved)
    detector = None
    if label_set is not None and column_count:
        row_count = len(table.origin.row_numbers) if table.origin else len(table)
        detector = LeakageDetector(label_set, row_count, column_count)
    columns, unavailable, predictors = {}, [], []
    for column, source in candidates:
        inferred = infer_column(table, column, source in kept)
        if detector is not None and inferred.column_type in FEATURE_TYPES:
            reason = None if source in kept else detector.find_leak(inferred.values)
            is_predictor = detector.is_strong_predictor(inferred.values)
            if reason == UNAVAILABLE and not is_predictor:
                unavailable.append(column.name)
            elif reason is not None:
                inferred = InferredColumn(reason)
            elif is_predictor:
                predictors.append(column.name)
        # Only one column's values are held at a time.
        first_invalid = inferred.invalid_rows[:1].copy()
        columns[column.name] = replace(inferred, values=NO_ROWS, invalid_rows=first_invalid)

    notes = []
    used_count = sum(column.encoder is not None for column in columns.values())
    if len(unavailable) >= _MIN_OTHER_KIND_COLUMNS and 2 * len(unavailable) > used_count:
        # Rows that lack most columns are of another kind, which is no evidence of a leak.
        notes.append(
            f"The unlabelled rows are constant or empty in {format_columns(unavailable)}, so the "
            "scores describe only rows that have these columns."
        )
    else:
        columns |= dict.fromkeys(unavailable, InferredColumn(UNAVAILABLE))
    if predictors:
        notes.append(
            f"Nearly determines the label by itself: {format_columns(predictors)}. If that would "
            f"not be known for a new {table.row_noun}, leave it out with `ignore`."
        )
    return columns, notes


def _iterate_candidates(
    table: Table, reserved: dict[str, str]
) -> tuple[int, Iterator[tuple[pl.Series, str]]]:
    """Count and iterate the columns to infer, each with its source column. Vector items follow."""
    plain, vector_columns = [], []
    for column in table.columns:
        if column.name not in reserved:
            is_words = table.column_types.get(column.name) in ("category", "text")
            if not is_words and vectors.holds_vectors(column):
                vector_columns.append(vectors.parse_vectors(table, column.name))
            else:
                plain.append(column)
    items = {
        f"{column.name}[{index}]": (column, index)
        for column in vector_columns
        for index in range(vectors.count_items(column))
    }
    plain = [column for column in plain if column.name not in items]
    item_columns = (
        (vectors.get_item_column(column, index).alias(name), column.name)
        for name, (column, index) in items.items()
    )
    return len(plain) + len(items), chain(((c, c.name) for c in plain), item_columns)
