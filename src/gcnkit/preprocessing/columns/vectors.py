"""Columns with a vector in each cell. Item ``k`` of column ``v`` is the number column ``v[k]``."""

import re

import polars as pl

from gcnkit.graph import Table
from gcnkit.parsing.cells import MISSING_MARKERS, cast_to_text, nullify_missing
from gcnkit.parsing.numbers import NumberParser
from gcnkit.preprocessing.columns.base import build_cell_error

ITEM_NAME = re.compile(r"(.*)\[(\d+)\]", re.DOTALL)

_SAMPLE_CELLS = 100
_BRACKETS = "[](){} \t\r\n"
_ITEM = r"[^\s,;|]+"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan", re.IGNORECASE)


def is_vector_dtype(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_float()


def holds_vectors(column: pl.Series) -> bool:
    """Return whether `column` holds vectors, as typed lists or as text such as ``[0.1, 0.2]``.

    Lists of integers are tags, unless they have one length and repeat values within a cell.
    """
    column, dtype = column.alias("cells"), column.dtype  # A name ^...$ would act as a regex.
    if is_vector_dtype(dtype):
        return True
    if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_integer():
        column = cast_to_text(column.drop_nulls().head(_SAMPLE_CELLS))
    elif dtype != pl.String:
        return False
    cells, vectors = [], []
    for cell in (column.drop_nulls() if column.has_nulls() else column).head(_SAMPLE_CELLS):
        if (cell := cell.strip()) and cell.lower() not in MISSING_MARKERS:
            items = re.findall(_ITEM, cell.strip(_BRACKETS))
            if not all(map(_NUMBER.fullmatch, items)) or (len(items) < 2 and cell[0] != "["):
                return False
            cells.append(cell)
            vectors.append(items)
    if not cells:
        return False
    parser = NumberParser([pl.Series(cells).str.strip_chars("()")])
    if 2 * next(parser.iterate_values(",")).count() > len(cells):  # 1,234.5 is one number.
        return False
    has_one_length, is_bracketed = len(set(map(len, vectors))) == 1, cells[0][0] == "["
    fraction = r"\." if is_bracketed else r"\.\d|\de"
    if any(re.search(fraction, cell) for cell in cells):
        return has_one_length or is_bracketed
    repeat_count = sum(len(set(items)) < len(items) for items in vectors)
    return has_one_length and len(vectors[0]) > 2 and 2 * repeat_count > len(vectors)


def parse_vectors(table: Table, name: str) -> pl.Series:
    """Return the column `name` as lists or arrays of floats.

    Raises:
        InputError: A cell is neither missing nor a list of numbers.
    """
    column = table.columns[name]
    if is_vector_dtype(column.dtype):
        return column
    items = nullify_missing(cast_to_text(column)).str.strip_chars(_BRACKETS).str.extract_all(_ITEM)
    vectors = items.cast(pl.List(pl.Float64), strict=False)
    is_invalid = (vectors.list.drop_nulls().list.len() < items.list.len()).fill_null(False)
    if is_invalid.any():
        raise build_cell_error(table, name, is_invalid.arg_true()[0], "a list of numbers")
    return vectors.alias(name)


def count_items(vectors: pl.Series) -> int:
    """Return the length of the longest vector."""
    vectors = vectors.alias("cells")
    lengths = vectors.list.len() if isinstance(vectors.dtype, pl.List) else vectors.arr.len()
    return int(lengths.fill_null(0).to_numpy().max(initial=0))


def get_item_column(vectors: pl.Series, index: int) -> pl.Series:
    """Return item `index` of each vector, or null where the vector is shorter."""
    vectors = vectors.alias("cells")
    cells = vectors.list if isinstance(vectors.dtype, pl.List) else vectors.arr
    return cells.get(index, null_on_oob=True)
