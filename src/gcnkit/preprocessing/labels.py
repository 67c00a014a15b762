"""The labels of a table, divided into those that train, validate and test."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import polars as pl

from gcnkit.errors import InputError
from gcnkit.formatting import format_count, format_names
from gcnkit.graph import Table
from gcnkit.options.labels import LabelOptions
from gcnkit.parsing.names import find_column, match_columns, normalize_name
from gcnkit.preprocessing.examples import Examples
from gcnkit.preprocessing.label_codec import LabelCodec
from gcnkit.preprocessing.label_inference import fit_label_codec, select_label_cells
from gcnkit.preprocessing.outliers import find_outliers
from gcnkit.preprocessing.splits import (
    NO_SPLIT,
    TEST,
    TRAIN,
    VAL,
    ColumnSplitter,
    GroupSplitter,
    KFoldSplitter,
    Split,
    Splitter,
    StratifiedSplitter,
    decode_split_codes,
    detect_split_column,
    read_split_codes,
    validate_split_sizes,
)

_SPLIT_METHODS = ("random", "scaffold")
_MAX_LISTED_OUTLIERS = 3


@dataclass(frozen=True, eq=False)
class LabelSet:
    """The targets of ``N`` rows, and the rows of each part.

    Attributes:
        codec: How the labels were read.
        split_column: The user's split column, or None if the split was drawn.
        y: Class indices (int64 ``[N]``), indicators (int8 ``[N, C]``) or numbers (float64 ``[N]``
            or ``[N, C]``). A missing label or cell is -1, or NaN among numbers. A test row of a
            class outside ``codec.classes`` has the index ``len(codec.classes)``.
        train, val, test: Sorted rows, all labelled. With several folds, every labelled row is in
            ``train`` and ``test``.
        split_names: ``train``, ``val``, ``test`` or null for each row.
        notes: What was inferred and drawn, a sentence each.
        folds: The split of each fold; just one without cross-validation.
        split_method: ``column``, ``random`` or ``scaffold``.
        drawn_parts: Those of ``val`` and ``test`` that no column fixed.
    """

    codec: LabelCodec
    split_column: str | None
    y: np.ndarray
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    split_names: pl.Series
    notes: tuple[str, ...]
    folds: tuple[Split, ...] = ()
    split_method: str = "random"
    drawn_parts: tuple[str, ...] = ()

    @property
    def marked_train(self) -> np.ndarray:
        """The rows of ``train``, with those of ``val`` if they were drawn from it."""
        is_drawn = "val" in self.drawn_parts
        return np.sort(np.append(self.train, self.val)) if is_drawn else self.train

    def with_split(self, split: Split) -> Self:
        """Return the label set with its labelled rows divided as ``split``."""
        codes = np.full(len(self.y), NO_SPLIT, np.int8)
        for code, rows in enumerate(split):
            codes[rows] = code
        names = decode_split_codes(codes).fill_null(self.split_names)
        return replace(self, **split._asdict(), split_names=names, folds=(split,))

    @property
    def reserved_columns(self) -> dict[str, str]:
        """The role of each column that must not become a feature."""
        split = {} if self.split_column is None else {self.split_column: "the split"}
        return dict.fromkeys(self.codec.columns, "the label") | split


def read_label_set(
    table: Table,
    label: str | Sequence[str],
    split: str | None = None,
    options: LabelOptions | None = None,
    *,
    folds: int | None = None,
    groups: np.ndarray | None = None,
    scaffolds: np.ndarray | None = None,
    is_valid: np.ndarray | None = None,
    **overrides: Any,
) -> LabelSet:
    """Read the labels of ``table``, and read or draw their split.

    With a split column, the labels of test rows reach only ``test`` and ``y[test]``, and those of
    rows in no part are never read.

    Args:
        label: A column; or several, as a list or joined by commas.
        split: A column, ``random`` or ``scaffold``. None uses a split column if there is one, and
            otherwise draws: by scaffold if ``scaffolds`` is given.
        folds: The number of cross-validation folds.
        groups: ``[N]`` numbers that are equal for duplicates, which stay in one drawn part.
        scaffolds: ``[N]`` numbers that are equal for molecules of one scaffold.
        is_valid: ``[N]``. A row that is False is in no part.
        overrides: Values that replace fields of ``options``. ``task`` may also be ``categorical``.
    """
    values = {
        option.name: getattr(options, option.name) for option in fields(LabelOptions) if options
    }
    options = LabelOptions(**values | overrides)
    columns, noun = _find_label_columns(table, label), table.row_noun
    split_column, method, notes = _resolve_split(table, split, columns, folds)
    sizes = options.val_size, 0 if folds or split_column is not None else options.test_size
    validate_split_sizes(*sizes)
    codes = np.full(len(table), TRAIN, np.int8)
    if split_column is not None:
        codes = read_split_codes(table, split_column)
    if is_valid is not None:
        codes[~is_valid] = NO_SPLIT
    codec, y, is_labelled, label_notes = _encode_labels(table, columns, codes, options)
    _validate_training_labels(codec, y[is_labelled & (codes == TRAIN)], split_column, noun)
    notes = label_notes + notes

    examples = Examples.from_rows(np.flatnonzero(is_labelled), y)
    has_val_rows = bool((codes[examples.rows] == VAL).any())
    if split_column is None:
        method = _choose_split_method(method, examples, scaffolds, options, folds, notes)
        codes[~is_labelled] = NO_SPLIT
    splitter: Splitter = StratifiedSplitter(*sizes, groups)
    if method == "scaffold" and scaffolds is not None:
        splitter = GroupSplitter(*sizes, scaffolds)
    if split_column is not None:
        splitter = ColumnSplitter(codes, splitter)
    elif folds:
        splitter = KFoldSplitter(folds, splitter, scaffolds if method == "scaffold" else groups)
    splits = splitter.split_examples(examples, options.seed)
    whole = Split(examples.rows, examples.rows[:0], examples.rows) if folds else splits[0]
    if not folds:
        codes[whole.val], codes[whole.test] = VAL, TEST
    if split_column is None:
        notes.append(_format_drawn_note(whole, method, folds, options, groups, noun))
    else:
        notes += _describe_split_column(whole, split_column, has_val_rows, groups, noun)
    if codec.kind == "number":
        notes += _describe_outliers(table, codec, np.append(whole.train, whole.val), y)
    names = decode_split_codes(codes)
    drawn = ("val", "test") if split_column is None else () if has_val_rows else ("val",)
    return LabelSet(codec, split_column, y, *whole, names, (*notes,), (*splits,), method, drawn)


def read_input_labels(
    table: Table, codec: LabelCodec, split_column: str | None
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Return the rows whose labels a fitted model may take as input, the targets, and warnings.

    The targets are as in ``LabelSet.y``, and missing outside those rows. If the table still has
    ``split_column``, only its ``train`` rows count.
    """
    y, rows = codec.create_missing_targets(len(table)), np.arange(len(table))
    found = {name: _look_up_column(table, name) for name in codec.columns}
    present = {name: table.columns[match] for name, match in found.items() if match is not None}
    if not present:
        note = f"The node table has no column {codec.column!r}, so no known labels are used."
        return rows[:0], y, (note,)
    if split_column is not None and (split := _look_up_column(table, split_column)) is not None:
        rows = rows[read_split_codes(table, split, strict=False) == TRAIN]
    cells = pl.DataFrame({name: column[rows] for name, column in present.items()})
    is_struct = len(codec.columns) > 1
    encoded = codec.encode_cells(cells.to_struct() if is_struct else cells.to_series())
    is_usable = encoded.is_labelled
    if codec.kind == "classes":
        is_usable = is_usable & (encoded.y < len(codec.classes))
    y[rows[is_usable]] = encoded.y[is_usable]
    unknown = encoded.unknown_values
    note = f"Labels that the model does not know were ignored: {format_names(unknown)}."
    return rows[is_usable], y, (note,) if unknown else ()


def _find_table_column(table: Table, name: str, option: str) -> str:
    noun = table.row_noun
    if not table.columns.width:
        remedy = " Give a node table with `nodes`." if noun == "node" else ""
        raise InputError(
            f"`{option}` names the column {name!r}, but the {noun}s have no columns.{remedy}"
        )
    source = table.origin.source if table.origin and noun != "node" else f"the {noun} table"
    return find_column(table.columns.columns, name, option=option, table=source)


def _look_up_column(table: Table, name: str) -> str | None:
    is_present = match_columns(table.columns.columns, name)
    return _find_table_column(table, name, "label") if is_present else None


def _find_label_columns(table: Table, label: str | Sequence[str]) -> tuple[str, ...]:
    names: Any = label
    if isinstance(label, str):
        is_one = "," not in label or match_columns(table.columns.columns, label)
        names = [label] if is_one else [name.strip() for name in label.split(",") if name.strip()]
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        raise InputError(
            f"`label` must be a column name or a list of column names, got {label!r:.60}."
        )
    return tuple(dict.fromkeys(_find_table_column(table, name, "label") for name in names))


def _resolve_split(
    table: Table, split: str | None, label_columns: tuple[str, ...], folds: int | None
) -> tuple[str | None, str, list[str]]:
    """Return the split column if any, the method (``auto`` if undecided), and notes."""
    if split is None:
        column = None if folds else detect_split_column(table, label_columns)
        if column is None:
            return None, "auto", []
        note = f'The split was read from {column!r}; `split="random"` draws one instead.'
        return column, "column", [note]
    if not isinstance(split, str):
        raise InputError(f"`split` must be a column name or 'random', got {split!r:.60}.")
    if normalize_name(split) in _SPLIT_METHODS and not match_columns(table.columns.columns, split):
        return None, normalize_name(split), []
    column = _find_table_column(table, split, "split")
    if column in label_columns:
        raise InputError(f"`label` and `split` both name the column {column!r}.")
    if folds:
        raise InputError("`folds` does not apply with a `split` column. Leave one of them out.")
    return column, "column", []


def _encode_labels(
    table: Table, columns: tuple[str, ...], codes: np.ndarray, options: LabelOptions
) -> tuple[LabelCodec, np.ndarray, np.ndarray, list[str]]:
    """Return the codec, the targets, the mask of labelled rows, and notes.

    The codec is fitted without the test rows.
    """
    rows = np.flatnonzero((codes == TRAIN) | (codes == VAL))
    codec, notes = fit_label_codec(table, columns, rows, options)
    y, is_labelled = codec.create_missing_targets(len(table)), np.zeros(len(table), bool)
    for part in filter(len, (rows, np.flatnonzero(codes == TEST))):
        cells = select_label_cells(table.columns, columns, part)
        y[part], is_labelled[part], _ = codec.encode_cells(cells)
    return codec, y, is_labelled, notes


def _validate_training_labels(
    codec: LabelCodec, y: np.ndarray, split_column: str | None, noun: str
) -> None:
    marked = "" if split_column is None else f" marked train in {split_column!r}"
    if not len(y):
        raise InputError(
            f"No {noun}{marked} has a label in the column {codec.column!r}, so there is nothing to "
            "learn from. Check `label`" + (" and `split`." if split_column else ".")
        )
    highest = np.fmax.reduce(y, axis=0)
    is_missing = np.isnan(y) if codec.kind == "number" else y < 0
    if ((y == highest) | is_missing).all():
        value = codec.format_label(highest)
        raise InputError(
            f"The labelled {noun}s{marked} all have the same label, {value!r}, in the column "
            f"{codec.column!r}. Label some {noun}s with another value, or check `label`."
        )
    if codec.has_columns and (is_empty := is_missing.all(0)).any():
        raise InputError(
            f"No {noun}{marked} has a value in the label column "
            f"{codec.classes[is_empty.argmax()]!r}. Leave that column out of `label`."
        )


def _choose_split_method(
    requested: str,
    examples: Examples,
    scaffolds: np.ndarray | None,
    options: LabelOptions,
    folds: int | None,
    notes: list[str],
) -> str:
    """Return ``scaffold`` if that is possible and not declined, else ``random``."""
    if requested == "scaffold" and scaffolds is None:
        raise InputError('`split="scaffold"` is for molecules given as SMILES. Leave it out.')
    if requested == "random" or scaffolds is None:
        return "random"
    counts = np.unique(scaffolds[examples.rows], return_counts=True)[1]
    held_out = len(examples) * (options.val_size + (1 / folds if folds else options.test_size))
    if len(counts) > (folds or 2) and len(examples) - counts.max() >= held_out:
        return "scaffold"
    problem = (
        f"The molecules have {format_count(len(counts), 'scaffold')}, and {counts.max():,} of the "
        f"{len(examples):,} share one, which leaves too few to split by scaffold."
    )
    if requested == "scaffold":
        raise InputError(f'{problem} Use `split="random"`.')
    notes.append(problem)
    return "random"


def _format_drawn_note(
    split: Split,
    method: str,
    folds: int | None,
    options: LabelOptions,
    groups: np.ndarray | None,
    noun: str,
) -> str:
    train, val, test = map(len, split)
    manner = "by scaffold" if method == "scaffold" else "at random"
    if folds:
        return f"The {train:,} labelled {noun}s were split {manner} into {folds} folds."
    if val or test:
        return (
            f"The labelled {noun}s were split {manner}: {train:,} train, {val:,} validate and "
            f"{test:,} test."
        )
    reason = "are too few to hold any out" if options.val_size + options.test_size else "all train"
    distinct = train if groups is None else len(np.unique(groups[split.train]))
    detail = f", of {format_count(distinct, 'distinct ' + noun)}," if distinct < train else ""
    return f"The {train:,} labels{detail} {reason}, so there is no score."


def _describe_split_column(
    split: Split, column: str, has_val_rows: bool, groups: np.ndarray | None, noun: str
) -> list[str]:
    notes, seen = [], np.append(split.train, split.val)
    if not has_val_rows:
        outcome = f"{len(split.val):,} of the {len(seen):,} train rows validate"
        outcome = outcome if len(split.val) else "nothing validates"
        notes.append(f"The column {column!r} has no labelled val rows, so {outcome}.")
    if groups is not None and (count := int(np.isin(groups[split.test], groups[seen]).sum())):
        notes.append(
            f"{column!r} marks as test {format_count(count, noun)} that it also marks train or "
            "val, which inflates the score; see test_without_duplicates in the metrics. With "
            '`split="random"`, duplicates stay together.'
        )
    return notes


def _describe_outliers(
    table: Table, codec: LabelCodec, rows: np.ndarray, y: np.ndarray
) -> list[str]:
    notes = []
    columns = y[rows].reshape(len(rows), -1).T
    for name, values in zip(codec.classes or codec.columns, columns, strict=True):
        if not len(indices := np.flatnonzero(is_outlier := find_outliers(values))):
            continue
        listed = "; ".join(
            f"about {values[index]:.1g} at {table.locate(int(rows[index]))}"
            for index in indices[:_MAX_LISTED_OUTLIERS]
        )
        others = values[~is_outlier]
        notes.append(
            f"The label {name!r} has {format_count(len(indices), 'outlier')}: {listed}. The other "
            f"labels lie between {np.nanmin(others):.4g} and {np.nanmax(others):.4g}. Training "
            "clips outliers unless validation shows that they can be predicted."
        )
    return notes
