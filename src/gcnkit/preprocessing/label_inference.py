"""Inference of a `LabelCodec` from the training and validation cells."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_names
from gcnkit.graph import Table
from gcnkit.options.labels import LabelOptions
from gcnkit.parsing.cells import MISSING_MARKERS, SEPARATOR, cast_to_text, find_case_variants
from gcnkit.preprocessing.label_codec import (
    LIST_PATTERN,
    MISSING_CODES,
    LabelCodec,
    ParsedNumbers,
    compute_class_keys,
    convert_to_lists,
    factorize_label_cells,
    list_label_items,
    normalize_class_name,
    parse_label_numbers,
    unpack_columns,
)

_TASKS = ("auto", "categorical", "classes", "multilabel", "number")
_MAX_CLASS_COUNT = 10_000
_FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+")
_MAX_ARBITRARY_CODES = 20
_MAX_CONSECUTIVE_CODES = 50
_MAX_MAGNITUDE = 1e300
# Among up to this many distinct values, -1 may be the low end of a scale.
_MAX_SCALE_VALUES = 10
# These markers are as often a class, as in none, low, high or +, -.
_PLAUSIBLE_CLASSES = ("none", "nil", "-", "--", "–", "—")
_POSITIVE_KEYS = ("1", "true", "yes")


def select_label_cells(frame: pl.DataFrame, columns: Sequence[str], rows: np.ndarray) -> pl.Series:
    """Return ``rows`` of one label column, or of several as the fields of a struct."""
    if len(columns) > 1:
        return pl.DataFrame([frame[name][rows] for name in columns]).to_struct("label")
    return frame[columns[0]][rows]


def fit_label_codec(
    table: Table, columns: tuple[str, ...], rows: np.ndarray, options: LabelOptions
) -> tuple[LabelCodec, list[str]]:
    """Infer the kind and the classes from ``rows`` of ``columns``. Also return notes on them.

    ``options.task`` may also be ``categorical``, which infers ``classes`` or ``multilabel``.
    """
    if (task := options.task) not in _TASKS:
        raise InputError(f"`task` must be auto, classes, multilabel or number, got {task!r}.")
    inference = _Inference(table, columns, rows, options)
    codec = inference.infer_codec()
    noun = "labels" if codec.kind == "multilabel" else "classes"
    found = "numbers" if codec.kind == "number" else f"{len(codec.classes)} {noun}"
    remedy = f"but the label {codec.column!r} holds {found}. Leave it out."
    if options.positive is not None and codec.positive is None:
        raise InputError(f"`positive` applies to two classes, {remedy}")
    if options.threshold is not None and codec.positive is None and codec.kind != "multilabel":
        raise InputError(f"`threshold` applies to two classes or several labels, {remedy}")
    if options.coverage != LabelOptions.coverage and codec.kind != "number":
        raise InputError(
            f"`coverage` applies to numbers, but the label {codec.column!r} holds classes. "
            'Leave it out, or pass `task="number"`.'
        )
    return codec, inference.notes


class _Inference:
    """The state of `fit_label_codec`. ``is_declared``: the user set a column's ``type``."""

    def __init__(
        self, table: Table, columns: tuple[str, ...], rows: np.ndarray, options: LabelOptions
    ) -> None:
        self.table, self.columns, self.rows = table, columns, rows
        self.name, self.positive = ",".join(columns), options.positive
        self.is_declared = any(name in table.column_types for name in columns)
        self.task: str = options.task
        if self.task == "auto" and self.is_declared and len(columns) == 1:
            self.task = "number" if table.column_types[columns[0]] == "number" else "categorical"
        missing: Any = options.missing
        missing = [missing] if isinstance(missing, str | int | float) else missing
        self.missing = tuple(str(word).strip() for word in missing)
        self.notes: list[str] = []

    def infer_codec(self) -> LabelCodec:
        cells = select_label_cells(self.table.columns, self.columns, self.rows)
        if label_columns := self._find_label_columns(cells):
            return self._infer_columns(label_columns)
        if self.task == "number" or (self.task == "auto" and _may_hold_numbers(cells)):
            parsed = self._parse_numbers(cells)
            present = parsed.values[~np.isnan(parsed.values)]
            invalid = cast_to_text(cells[parsed.invalid_rows]).drop_nulls()
            is_numeric = _is_mostly_numeric(present, len(invalid))
            is_numeric = is_numeric and not invalid.str.contains(r"\||\d[;,] ?\d+\b").any()
            if self.task == "number" or (is_numeric and not _are_class_codes(present)):
                return self._infer_number(cells, parsed)
            if is_numeric:
                self.notes.append(
                    f"The label {self.name!r} holds few distinct integers, so they are classes; "
                    '`task="number"` predicts a quantity instead.'
                )
        return self._infer_classes(cells)

    def _parse_numbers(self, cells: pl.Series, accepts_booleans: bool = False) -> ParsedNumbers:
        return parse_label_numbers(cells, self.missing, self.table.cell_format, accepts_booleans)

    def _find_label_columns(self, cells: pl.Series) -> list[pl.Series]:
        """Return the columns of a struct or a numeric matrix. Lists of label names have none."""
        if isinstance(cells.dtype, pl.Struct):
            return cells.struct.unnest().get_columns()
        if cells.dtype == pl.String:
            if not cells.str.contains(r"^\s*\[\s*[-+.\d]").any():
                return []
            if not cast_to_text(cells).str.starts_with("[").all():
                return []
        elif not cells.dtype.is_nested():
            return []
        lists = convert_to_lists(cells)
        widths = lists.list.len().drop_nulls().unique()
        if len(widths) != 1 or not 1 < widths[0] <= _MAX_CLASS_COUNT or self.task == "classes":
            return []
        parsed = self._parse_numbers(lists.drop_nulls().explode(), accepts_booleans=True)
        values = parsed.values[~np.isnan(parsed.values)]
        has_ids = not isinstance(cells.dtype, pl.Array) and (values == values.round()).all()
        is_binary = np.isin(values, (-1, 0, 1)).all()
        if len(parsed.invalid_rows) or (has_ids and not is_binary and self.task != "number"):
            return []
        return unpack_columns(lists, list(map(str, range(widths[0]))))

    def _infer_columns(self, columns: list[pl.Series]) -> LabelCodec:
        """Several 0/1 columns are labels, and other numeric columns are quantities."""
        if self.task == "classes":
            raise InputError(
                f'`task="classes"` takes one label column, but {self.name!r} has {len(columns)}.'
            )
        marks, values_seen, first_other = [], set(), None
        for column in columns:
            parsed = self._parse_numbers(column, accepts_booleans=True)
            self._validate_numbers(column, parsed, "Several label columns must be 0/1 or numeric")
            distinct = np.unique(parsed.values[~np.isnan(parsed.values)])
            values_seen.update(distinct[: _MAX_SCALE_VALUES + 1].tolist())
            if first_other is None and len(others := np.setdiff1d(distinct, (0, 1))):
                first_other = column.name, others[0]
            marks.append(parsed.group_mark)
        if code := self._find_missing_code(np.array(list(values_seen))):
            self._add_missing_values([code], "number")
            return self._infer_columns(columns)
        is_numeric = self.task == "number" or (self.task == "auto" and values_seen - {-1, 0, 1})
        is_signed = values_seen == {-1, 1}
        if first_other is not None and not (is_numeric or is_signed):
            name, value = first_other
            raise InputError(
                f"The label column {name!r} holds {value:g}, but several labels must be 0 or 1. "
                f'Pass `missing="{value:g}"` if that means "no label", or predict numbers with '
                f'`task="number"` ({self.table.row_noun.title()}Regressor).'
            )
        names = tuple(column.name for column in columns)
        self.notes.append(
            f"Each of the {len(names)} columns of the label {self.name!r} is predicted as "
            f"{'a quantity' if is_numeric else 'yes or no'}; missing cells are masked."
        )
        if is_numeric:
            self._add_unused_codes(np.array(list(values_seen)))
        elif not is_signed:
            self.missing += ("-1",)
        kind: Any = "number" if is_numeric else "multilabel"
        return LabelCodec(self.columns, kind, names, self.missing, True, group_marks=tuple(marks))

    def _validate_numbers(self, cells: pl.Series, parsed: ParsedNumbers, remedy: str) -> None:
        too_large = np.flatnonzero(np.abs(parsed.values) > _MAX_MAGNITUDE)
        for row in np.append(parsed.invalid_rows[:1], too_large[:1]).tolist():
            raise InputError(
                f"{self.table.locate(int(self.rows[row]))}: the label column {cells.name!r} holds "
                f"{cast_to_text(cells[row : row + 1])[0]!r}, which is not a finite number within "
                f'±1e300. Correct it, or pass it to `missing` if it means "no label". {remedy}.'
            )

    def _infer_number(self, cells: pl.Series, parsed: ParsedNumbers) -> LabelCodec:
        self._validate_numbers(cells, parsed, '`task="classes"` takes each value as a class')
        if self.task == "auto":
            self.notes.append(
                f"The label {self.name!r} is a quantity to predict; "
                '`task="classes"` takes each value as a class.'
            )
        values = parsed.values
        if words := cast_to_text(cells.filter(np.isnan(values))).drop_nulls().unique().to_list():
            self.notes.append(
                f"In the label column, {format_names(sorted(words))} counted as no label."
            )
        if code := self._find_missing_code(values):
            self._add_missing_values([code], "number")
        self._add_unused_codes(values)
        marks = (parsed.group_mark,)
        return LabelCodec(self.columns, "number", (), self.missing, group_marks=marks)

    def _find_missing_code(self, values: np.ndarray) -> str | None:
        """Return the only negative one of ``values`` if it stands for a missing label."""
        negatives = np.unique(values[values < 0])
        if self.is_declared or len(negatives) != 1:
            return None
        code = str(negatives[0]).removesuffix(".0")
        is_scale_end = code == "-1" and len(np.unique(values)) <= _MAX_SCALE_VALUES
        return code if code in MISSING_CODES and not is_scale_end else None

    def _add_unused_codes(self, values: np.ndarray) -> None:
        """If no label is negative, the codes in test rows and in later tables are no labels."""
        if not (self.is_declared or (values < 0).any()):
            self.missing += MISSING_CODES

    def _add_missing_values(self, values: list[str], column_type: str) -> None:
        self.missing += tuple(values)
        self.notes.append(
            f"In the label column, {format_names(values)} counted as no label, as with `missing`; "
            f"{self._format_type_option(column_type)} keeps every value."
        )

    def _format_type_option(self, column_type: str) -> str:
        return f'`type={{"{self.columns[0]}": "{column_type}"}}`'

    def _infer_classes(self, cells: pl.Series) -> LabelCodec:
        values, value_indices = factorize_label_cells(cells)
        separator = None if self.task == "classes" else _infer_separator(values, self.task)
        if separator is not None and self.task != "multilabel":
            self.notes.append(
                f"The label {self.name!r} holds several labels for each {self.table.row_noun}; "
                '`task="classes"` takes each cell as one class.'
            )
        owners, names = list_label_items(values, separator)
        spelling_counts: Counter[str] = Counter()
        for name, count in zip(names, np.bincount(value_indices)[owners].tolist(), strict=True):
            spelling_counts[name] += count
        case_sensitive_keys = self._find_case_sensitive_keys(spelling_counts)

        # A class is named by its most frequent spelling.
        spellings = sorted(spelling_counts, key=lambda name: (-spelling_counts[name], name))
        missing_keys = compute_class_keys(self.missing, case_sensitive_keys)
        name_by_key: dict[str, str] = {}
        counts: Counter[str] = Counter()
        merged = []
        keys = compute_class_keys(spellings, case_sensitive_keys)
        for name, key in zip(spellings, keys, strict=True):
            if key not in missing_keys:
                counts[key] += spelling_counts[name]
                merged += [name] * (name_by_key.setdefault(key, name) != name)
        self._validate_class_count(list(name_by_key))
        if merged:
            self.notes.append(
                f"Other spellings of a class were merged with it: {format_names(sorted(merged))}."
            )
        if not self.is_declared:
            self._remove_missing_classes(name_by_key)
        codec = LabelCodec(
            self.columns,
            "classes" if separator is None else "multilabel",
            tuple(sorted(name_by_key.values(), key=_compute_natural_key)),
            self.missing,
            separator=separator or SEPARATOR,
            case_sensitive_keys=case_sensitive_keys,
        )
        if separator is None and len(codec.classes) == 2:
            by_name = {name: (key, counts[key]) for key, name in name_by_key.items()}
            return replace(codec, positive=self._choose_positive(codec, by_name))
        return codec

    def _find_case_sensitive_keys(self, spelling_counts: Counter[str]) -> tuple[str, ...]:
        counts: Counter[str] = Counter()
        for name, count in spelling_counts.items():
            counts[normalize_class_name(name)] += count
        names = pl.Series(list(counts), dtype=pl.String)
        variants = find_case_variants(names, np.array(list(counts.values()), np.int64))
        if variants.ambiguous and not self.is_declared:
            raise InputError(
                f"The label {self.name!r} holds {format_names(variants.ambiguous[0])}, which may "
                "be one class or several. Spell one class in one way, or pass "
                f"{self._format_type_option('category')} to keep them apart."
            )
        return tuple(variants.distinct_keys)

    def _remove_missing_classes(self, name_by_key: dict[str, str]) -> None:
        """Take placeholders such as ``unknown`` or a lone ``-1`` as missing, not as classes."""
        keys = set(name_by_key)
        markers = keys & {*compute_class_keys(MISSING_MARKERS)}
        kept = markers & {*_PLAUSIBLE_CLASSES}
        if all(len(key) <= 2 and key.isalpha() for key in keys - markers):
            kept |= markers & {"na"}  # North America or sodium, among other codes.
        negatives = {key for key in keys if re.fullmatch(r"-\d+", key)}
        if len(negatives) == 1:
            markers |= negatives & {*MISSING_CODES}
        if keys == {"-1", "0", "1"}:
            raise InputError(
                f'The label {self.name!r} holds -1, 0 and 1. Pass `missing="-1"` if -1 means '
                f'"no label", or {self._format_type_option("category")} if it is a third class.'
            )
        if len(keys) - len(markers - kept) < 2:
            kept = markers - {"-1"} if keys == {"-1", "1"} else markers
        elif markers - kept:
            self._add_missing_values(sorted(map(name_by_key.pop, markers - kept)), "category")
        if names := sorted(name_by_key[key] for key in kept):
            self.notes.append(
                f'The classes include {format_names(names)}. If that means "no label", pass '
                f'`missing="{names[0]}"`.'
            )

    def _validate_class_count(self, keys: list[str]) -> None:
        noun = self.table.row_noun
        fraction_count = sum(bool(_FRACTION.fullmatch(key)) for key in keys)
        is_continuous = fraction_count > max(len(keys) / 2, 5 * _MAX_ARBITRARY_CODES)
        if self.task == "categorical" and is_continuous and not self.is_declared:
            remedy = f'Predict them with {noun.title()}Regressor (`task="number"`)'
            if noun == "document":
                remedy = "Documents can only be classified, so group the numbers into classes"
            raise InputError(
                f"The label column {self.name!r} holds {fraction_count:,} distinct numbers with "
                f'fractions. {remedy}, or pass `task="classes"` to take each as a class.'
            )
        if len(keys) > _MAX_CLASS_COUNT:
            raise InputError(
                f"The label column {self.name!r} has {len(keys):,} distinct values; the limit is "
                f'{_MAX_CLASS_COUNT:,} classes. Check `label`, or pass `task="number"`.'
            )

    def _choose_positive(self, codec: LabelCodec, by_name: dict[str, tuple[str, int]]) -> str:
        """Return the positive class. ``by_name`` holds each class's key and row count."""
        if self.positive is None:
            return min(
                reversed(codec.classes),
                key=lambda name: (by_name[name][0] not in _POSITIVE_KEYS, by_name[name][1]),
            )
        (index,) = codec.find_classes([str(self.positive).strip()])
        if index == len(codec.classes):
            raise InputError(
                f"`positive` must be one of the classes {format_names(codec.classes)}, got "
                f"{self.positive!r}."
            )
        return codec.classes[index]


def _infer_separator(values: pl.Series, task: str) -> str | None:
    """Return the separator if the distinct cells ``values`` hold several labels each.

    Commas and semicolons also occur in class names. They separate labels if the items after
    them mostly begin other cells too, as ``b`` does in ``a;b`` and ``b;c``.
    """
    cells = [cell for cell in values.drop_nulls() if cell.lower() not in MISSING_MARKERS]
    has_only_lists = cells and all(map(LIST_PATTERN.fullmatch, cells))
    if has_only_lists or any(SEPARATOR in cell for cell in cells):
        return SEPARATOR
    for separator in ";,":
        if not any(separator in cell for cell in cells):
            continue
        lists = [[item.strip().lower() for item in cell.split(separator)] for cell in cells]
        first_items = {items[0] for items in lists}
        later_items = [item for items in lists for item in items[1:] if item]
        recurring_count = sum(item in first_items for item in later_items)
        if task == "multilabel" or (later_items and 2 * recurring_count >= len(later_items)):
            return separator
    return SEPARATOR if task == "multilabel" else None


def _may_hold_numbers(cells: pl.Series) -> bool:
    """Return False for a column of words or lists, which saves parsing it."""
    return cells.dtype != pl.String or bool(cells.str.contains(r"^[^a-zA-Z0-9\[{]*\d").any())


def _is_mostly_numeric(values: np.ndarray, invalid_count: int) -> bool:
    """Many numbers that hardly repeat count, even beside many cells such as ``>100``."""
    if len(values) > 4 * invalid_count:
        return True
    min_distinct = max(_MAX_ARBITRARY_CODES, len(values) / 2)
    return 4 * len(values) >= invalid_count and len(np.unique(values)) > min_distinct


def _are_class_codes(values: np.ndarray) -> bool:
    """Return whether ``values`` are few integers that repeat or lie close, or count from 0 or 1."""
    if (values != np.round(values)).any():
        return False
    distinct = np.unique(values)
    count, span = len(distinct), float(distinct[-1]) - float(distinct[0]) + 1
    if count <= _MAX_ARBITRARY_CODES:
        return count <= 2 or len(values) >= 2 * count or span <= 2 * count
    return bool(abs(distinct[0]) <= 1 and span <= 1.2 * count and count <= _MAX_CONSECUTIVE_CODES)


def _compute_natural_key(name: str) -> tuple[float, list[Any], str]:
    """Return a key that sorts numbers by value, then words, with ``c2`` before ``c10``."""
    value = float(name) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", name) else np.inf
    pieces = re.split(r"([0-9]{1,100})", name.casefold())
    return value, [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
