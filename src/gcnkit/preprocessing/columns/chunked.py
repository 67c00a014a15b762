"""Encoding of a table in row chunks, with the same result as encoding it at once."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.graph import Matrix, Table
from gcnkit.preprocessing.columns.base import ColumnEncoder, concatenate_features
from gcnkit.preprocessing.columns.matrix import MatrixEncoder
from gcnkit.preprocessing.columns.numeric import DateEncoder, NumericEncoder
from gcnkit.preprocessing.columns.vectors import get_item_column
from gcnkit.storage import spool

CHUNK_CELLS = 2**22
MAX_CHUNK_ROWS = 2**16
_LAYOUT_SAMPLE_ROWS = 5_000  # A sample decides whether the features of a large table are sparse.


class ChunkedTransform:
    """Applies `encoders` to a `table` whose columns have the names that they had at `fit`.

    Args:
        vector_items: The vector column and the item index of each column such as ``v[0]``.
    """

    def __init__(
        self,
        table: Table,
        encoders: tuple[ColumnEncoder, ...],
        vector_items: dict[str, tuple[str, int]],
    ) -> None:
        self._table, self._encoders, self._vector_items = table, encoders, vector_items
        self._is_sparse: bool | None = None
        dense_width = sum(each.width for each in encoders if isinstance(each, NumericEncoder))
        is_scaled = any(isinstance(each, MatrixEncoder) and each.scaler for each in encoders)
        if table.features is not None and (is_scaled or not sp.issparse(table.features)):
            dense_width += table.features.shape[1]
        self._chunk_rows = min(max(CHUNK_CELLS // max(dense_width, 1), 1), MAX_CHUNK_ROWS)

    def transform_all(self) -> Matrix:
        row_count, step = len(self._table), self._chunk_rows
        if row_count <= step or self._is_passthrough():
            return self._encode_table(self._table)
        chunks = [slice(start, start + step) for start in range(0, row_count, step)]
        if self._resolve_layout():
            return sp.vstack(list(map(self.transform_rows, chunks)), format="csr")
        result = np.empty((row_count, sum(each.width for each in self._encoders)), np.float32)
        for rows in chunks:
            result[rows] = self.transform_rows(rows)
        return result

    def transform_rows(self, rows: slice) -> Matrix:
        is_sparse = self._resolve_layout()
        result = self._encode_table(self._table.select_rows(rows))
        if isinstance(result, np.ndarray):
            return sp.csr_array(result) if is_sparse else np.ascontiguousarray(result)
        return result if is_sparse else result.toarray()

    def _encode_table(self, table: Table) -> Matrix:
        items = self._vector_items.items()
        table = table.with_columns(
            *(get_item_column(table.columns[source], k).alias(name) for name, (source, k) in items)
        )
        matrices = [m for each in self._encoders for m in each.transform(table) if m.shape[1]]
        if len(matrices) == 1 and matrices[0] is table.features:
            return matrices[0]
        return concatenate_features(matrices)

    def _resolve_layout(self) -> bool:
        """Make each choice that depends on all rows, once. Return whether results are sparse."""
        if self._is_sparse is None:
            self._encoders = tuple(map(self._resolve_conventions, self._encoders))
            row_count, sample_size = len(self._table), self._chunk_rows
            if row_count > sample_size:
                sample_size = min(sample_size, _LAYOUT_SAMPLE_ROWS)
            sample = self._table.select_rows(slice(None, None, -(-row_count // sample_size)))
            self._is_sparse = sp.issparse(self._encode_table(sample))
        return self._is_sparse

    def _resolve_conventions(self, encoder: ColumnEncoder) -> ColumnEncoder:
        """Return an encoder that reads every chunk by the convention of the whole column."""
        table = self._table
        if isinstance(encoder, DateEncoder):
            return replace(encoder, order=encoder.infer_order(table))
        if not isinstance(encoder, NumericEncoder):
            return encoder
        with spool.spill_to_disk():
            parsed = spool.store_columns(_parse_formatted_columns(encoder, table))
        self._table = table.with_columns(*parsed)
        # The text columns that remain hold plain numbers with a decimal point.
        conventions = (",",) * len(encoder.columns)
        return replace(
            encoder, conventions=conventions, stated_group_mark=table.cell_format.group_mark
        )

    def _is_passthrough(self) -> bool:
        first, *others = self._encoders
        if others or not isinstance(first, MatrixEncoder):
            return False
        return first.scaler is None and not first.missing_flags.width


def _parse_formatted_columns(encoder: NumericEncoder, table: Table) -> Iterator[pl.Series]:
    """Yield as numbers the text columns of `encoder` for which a plain cast is not enough."""
    schema = table.columns.schema
    for index, name in enumerate(encoder.columns):
        if name not in schema or schema[name].is_numeric() or schema[name] == pl.Boolean:
            continue
        values, invalid_rows, _ = encoder.parse_column(table, index)
        if schema[name] == pl.String and not len(invalid_rows):
            plain = table.columns[name].cast(pl.Float64, strict=False)
            if np.array_equal(values, plain, equal_nan=True):
                continue
        yield pl.Series(name, values)
