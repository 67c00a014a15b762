"""Conversion of label cells to targets, with rules that are fixed at ``fit``."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from gcnkit.modelfile import stored_as
from gcnkit.options.columns import DEFAULT_CELL_FORMAT, CellFormat
from gcnkit.parsing.cells import (
    MISSING_MARKERS,
    SEPARATOR,
    cast_to_numbers,
    cast_to_text,
    factorize_text,
    normalize_spelling,
)
from gcnkit.parsing.numbers import NumberParser

type LabelKind = Literal["classes", "multilabel", "number"]

EMPTY_LIST = "[]"
MISSING_CODES = ("-1", "-9", "-99", "-999", "-9999")
BOOLEAN_VALUES = {
    **dict.fromkeys(["true", "yes", "t", "y"], 1.0),
    **dict.fromkeys(["false", "no", "f", "n"], 0.0),
}
NO_ROWS = np.empty(0, dtype=np.int64)
# A list as Python, JSON, NumPy or PostgreSQL writes it. A tuple counts only with quoted items.
LIST_PATTERN = re.compile(r"""\[.*\]|\{.*\}|\(\s*['"].*\)|\(\)""", re.DOTALL)

_PLACEHOLDERS = (*MISSING_MARKERS, *MISSING_CODES)
_QUOTED_ITEM = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,\s][^,]*)""")
_WIDTH_VARIANTS = re.compile("[\u3000\uff00-\uffef]+")
_FINAL_PERIOD = re.compile(r"(?<=\w)[.。]$")


class EncodedLabels(NamedTuple):
    """The targets of ``n`` cells.

    Attributes:
        y: As in ``LabelSet.y``.
        is_labelled: ``[n]``, whether a cell holds a label.
        unknown_values: The values that are neither missing nor a known class or a number.
    """

    y: np.ndarray
    is_labelled: np.ndarray
    unknown_values: list[str]


class ParsedNumbers(NamedTuple):
    """A column of numbers.

    Attributes:
        values: Float64, NaN where a cell is missing or invalid.
        invalid_rows: The rows that hold neither a number nor a missing value.
        group_mark: The thousands separator with which text was read. None if none was decided.
    """

    values: np.ndarray
    invalid_rows: np.ndarray = NO_ROWS
    group_mark: str | None = None


@stored_as("label_codec")
@dataclass(frozen=True)
class LabelCodec:
    """How labels are read.

    Attributes:
        columns: The table's label columns.
        kind: One class for each row, any number of labels, or numbers.
        classes: The classes in natural order, or the names of the label columns if
            ``has_columns``. Empty for a single number.
        missing: The values that mean "no label".
        has_columns: Whether each label is a column of the table or of a matrix.
        positive: The positive one of two classes.
        separator: The character between several labels in one cell, besides ``|``.
        case_sensitive_keys: As for ``normalize_spelling``.
        group_marks: For each numeric label, the thousands separator of its training cells.
    """

    columns: tuple[str, ...]
    kind: LabelKind
    classes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    has_columns: bool = False
    positive: str | None = None
    separator: str = SEPARATOR
    case_sensitive_keys: tuple[str, ...] = ()
    group_marks: tuple[str | None, ...] = (None,)

    @property
    def column(self) -> str:
        """The label as the ``label`` option names it."""
        return ",".join(self.columns)

    def create_missing_targets(self, row_count: int) -> np.ndarray:
        """Return the targets of ``row_count`` unlabelled rows: -1, or NaN for numbers."""
        if self.kind == "multilabel":
            return np.full((row_count, len(self.classes)), -1, np.int8)
        shape = (row_count, len(self.classes)) if self.has_columns else row_count
        return np.full(shape, np.nan if self.kind == "number" else -1)

    def format_label(self, y: np.ndarray) -> str:
        """Return one row of ``LabelSet.y`` as text."""
        if self.kind == "number":
            return ", ".join(f"{number:g}" for number in np.atleast_1d(y))
        indices = np.flatnonzero(y == 1) if y.ndim else [y]
        return SEPARATOR.join(self.classes[index] for index in indices)

    def encode_cells(self, cells: pl.Series) -> EncodedLabels:
        """Encode a label column. Several columns are given as the fields of a struct.

        A class outside ``classes`` gets the index ``len(classes)``; among several, it is dropped.
        A placeholder such as ``?`` or ``-1`` that is not in ``classes`` is no label.
        """
        if self.has_columns or self.kind == "number":
            return self._encode_columns(cells)
        values, value_indices = factorize_label_cells(cells)
        separator = self.separator if self.kind == "multilabel" else None
        is_unused = self.find_classes(_PLACEHOLDERS) == len(self.classes)
        missing = [*self.missing, *compress(_PLACEHOLDERS, is_unused)]
        owners, names = list_label_items(values, separator, missing, self.case_sensitive_keys)
        indices = self.find_classes(names)
        is_known = indices < len(self.classes)
        y = self.create_missing_targets(len(values))
        is_labelled = np.bincount(owners, minlength=len(values)) > 0
        if self.kind == "multilabel":
            if EMPTY_LIST not in self.missing:
                is_labelled |= values.is_in([EMPTY_LIST, "{}", "()"]).fill_null(False).to_numpy()
            y[is_labelled] = 0
            y[owners[is_known], indices[is_known]] = 1
        else:
            y[owners] = indices
        unknown = sorted({names[index] for index in np.flatnonzero(~is_known)})
        return EncodedLabels(y[value_indices], is_labelled[value_indices], unknown)

    def find_classes(self, names: Sequence[str]) -> np.ndarray:
        """Return the class index of each name in any spelling, or ``len(classes)``."""
        distinct = list({*self.classes, *names})
        keys = compute_class_keys(distinct, self.case_sensitive_keys)
        key_by_name = dict(zip(distinct, keys, strict=True))
        by_key = {key_by_name[name]: index for index, name in enumerate(self.classes)}
        exact = {name: index for index, name in enumerate(self.classes)}
        indices = (exact.get(name, by_key.get(key_by_name[name], len(exact))) for name in names)
        return np.fromiter(indices, np.int64, len(names))

    def _encode_columns(self, cells: pl.Series) -> EncodedLabels:
        columns = unpack_columns(cells, self.classes) if self.has_columns else [cells]
        values, unknown = np.empty((len(cells), len(columns))), set[str]()
        for index, (column, mark) in enumerate(zip(columns, self.group_marks, strict=True)):
            cell_format = CellFormat(thousands=None if mark is None else mark or "none")
            parsed = parse_label_numbers(column, self.missing, cell_format, self.has_columns)
            values[:, index], invalid_rows = parsed.values, parsed.invalid_rows
            if self.kind == "multilabel":
                values[parsed.values == -1, index] = 0  # Beside zeros, -1 is in `missing`.
                not_binary = np.flatnonzero(np.abs(values[:, index] * (values[:, index] - 1)) > 0)
                values[not_binary, index] = np.nan
                invalid_rows = np.append(invalid_rows, not_binary)
            if len(invalid_rows):
                unknown.update(cast_to_text(column[invalid_rows]).drop_nulls())
        is_labelled = ~np.isnan(values).all(1)
        if self.kind == "multilabel":
            values = np.nan_to_num(values, copy=False, nan=-1).astype(np.int8)
        y = values if self.has_columns else values[:, 0]
        return EncodedLabels(y, is_labelled, sorted(unknown))


def compute_class_keys(names: Sequence[str], case_sensitive_keys: Sequence[str] = ()) -> list[str]:
    """Return one key for all spellings of a class, which also ignores width and a final period.

    >>> compute_class_keys(["Ｒｅｔａｉｌ", "retail.", "1.0"])
    ['retail', 'retail', '1']
    """
    text = pl.Series(list(map(normalize_class_name, names)), dtype=pl.String)
    return normalize_spelling(text, case_sensitive_keys).to_list()


def normalize_class_name(name: str) -> str:
    """Replace full-width and half-width forms in ``name``, and remove a final period."""
    name = _WIDTH_VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), name)
    return _FINAL_PERIOD.sub("", name)


def factorize_label_cells(cells: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Return ``factorize_text(cells)``, with ``[]`` for an empty list.

    A row of a 0/1 matrix becomes the list of the indices of its ones.
    """
    if isinstance(cells.dtype, pl.Array):
        matrix, cells = cells.to_numpy(), cells.arr.to_list()
        if matrix.dtype.kind in "biuf" and matrix.shape[1] > 1 and np.isin(matrix, (0, 1)).all():
            cells = cells.list.eval(pl.element().cast(pl.Boolean).arg_true())
    if isinstance(cells.dtype, pl.List):
        cells = cast_to_text(cells).set((cells.list.len() == 0).fill_null(False), EMPTY_LIST)
    return factorize_text(cells)


def split_label_cell(cell: str, separator: str) -> list[str]:
    """Return the items of a list such as ``['a', 'b']``, or of text joined by ``separator``.

    >>> split_label_cell("['a, b', 'c']", "|"), split_label_cell("a; b", ";")
    (['a, b', 'c'], ['a', 'b'])
    """
    if SEPARATOR in cell or not LIST_PATTERN.fullmatch(cell):
        return [item.strip() for item in cell.replace(separator, SEPARATOR).split(SEPARATOR)]
    if not re.search(r"[^\d\s.eE+-]", cell[1:-1].replace("nan", "")):  # NumPy writes no commas.
        return cell[1:-1].split()
    items = ("".join(groups).strip() for groups in _QUOTED_ITEM.findall(cell[1:-1]))
    return [re.sub(r"""\\(['"\\])""", r"\1", item) for item in items]


def list_label_items(
    values: pl.Series,
    separator: str | None,
    missing: Sequence[str] = (),
    case_sensitive_keys: Sequence[str] = (),
) -> tuple[np.ndarray, list[str]]:
    """Return each label's index in the distinct cells ``values``, and its text.

    Args:
        separator: None takes each cell as one label.
        missing: Labels to skip.
    """
    items = [
        (index, name)
        for index, cell in enumerate(values.to_list())
        if cell is not None and cell != EMPTY_LIST
        for name in ([cell] if separator is None else split_label_cell(cell, separator))
        if name
    ]
    if missing:
        names = list({*missing, *(name for _, name in items)})
        key_by_name = dict(zip(names, compute_class_keys(names, case_sensitive_keys), strict=True))
        missing_keys = {key_by_name[name] for name in missing}
        items = [item for item in items if key_by_name[item[1]] not in missing_keys]
    return np.array([index for index, _ in items], np.int64), [name for _, name in items]


def convert_to_lists(cells: pl.Series) -> pl.Series:
    """Return a list column for an array column, or for text such as ``[0, 1]``."""
    if not cells.dtype.is_nested():
        values, indices = factorize_text(cells)
        lists = [cell and split_label_cell(cell, ",") for cell in values]
        return pl.Series(cells.name, lists, pl.List(pl.String)).gather(indices)
    return cells.arr.to_list() if isinstance(cells.dtype, pl.Array) else cells


def unpack_columns(cells: pl.Series, names: Sequence[str]) -> list[pl.Series]:
    """Return the label columns ``names``: fields of a struct, or positions in lists.

    A column that ``cells`` lacks is null.
    """
    if isinstance(cells.dtype, pl.Struct):
        fields = cells.struct.unnest().to_dict()
        absent = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
        return [fields.get(name, absent) for name in names]
    items = (pl.first().list.get(i, null_on_oob=True).alias(name) for i, name in enumerate(names))
    return convert_to_lists(cells).to_frame().select_seq(items).get_columns()


def parse_label_numbers(
    cells: pl.Series,
    missing: Sequence[str],
    cell_format: CellFormat = DEFAULT_CELL_FORMAT,
    accepts_booleans: bool = False,
) -> ParsedNumbers:
    """Parse one label column. ``missing`` and the usual markers, such as ``NA``, give NaN.

    An infinite value is invalid.
    """
    group_mark = None
    if cells.dtype.is_numeric() or (accepts_booleans and cells.dtype == pl.Boolean):
        values = cells.cast(pl.Float64).to_numpy(writable=True)
    else:
        parser = NumberParser([cast_to_text(cells)])
        group_mark = parser.choose_group_mark(cell_format)
        values = next(parser.iterate_values(group_mark)).to_numpy(writable=True)
    rows = np.flatnonzero(~np.isfinite(values))
    values[rows], invalid_rows = np.nan, rows
    if len(rows):
        texts, indices = factorize_text(cells[rows])
        meanings: dict[str | None, float] = dict(BOOLEAN_VALUES.items()) if accepts_booleans else {}
        meanings |= dict.fromkeys([None, *MISSING_MARKERS, *compute_class_keys(missing)], np.nan)
        found = np.array([meanings.get(key, np.inf) for key in normalize_spelling(texts)])[indices]
        values[rows], invalid_rows = np.where(np.isinf(found), np.nan, found), rows[np.isinf(found)]
    if missing:
        values[np.isin(values, cast_to_numbers(pl.Series(missing, dtype=pl.String)))] = np.nan
    return ParsedNumbers(values, invalid_rows, group_mark)
