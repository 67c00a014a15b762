"""The encoder of the feature matrix that is given beside a table's columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.graph import Matrix, Table
from gcnkit.modelfile import stored_as
from gcnkit.preprocessing.columns.base import (
    SPARSE_DENSITY,
    SchemaMismatchError,
    convert_to_dense,
    count_nonzero,
)
from gcnkit.preprocessing.columns.scaling import (
    MissingFlags,
    Scaler,
    find_missing,
    is_binary,
    select_sample_rows,
    split_rows,
)

_MIN_EMBEDDING_WIDTH = 8
_MAX_EMBEDDING_ATYPICAL_SHARE = 0.1
_MAX_EMBEDDING_SCALE_RATIO = 30  # The largest column scale over the smallest.


@stored_as("matrix_encoder")
@dataclass(frozen=True, eq=False)
class MatrixEncoder:
    """Encodes ``table.features``: its values, then its missing flags.

    Attributes:
        scaler: None if the values are not scaled.
        fill_values: What replaces a missing value in each column, if there is no `scaler`.
        bounds: The interval to which values are clipped first: the range at `fit` with 0,
            extended by its own length on each side. It is infinite for ``raw`` features.
    """

    scaler: Scaler | None
    fill_values: np.ndarray
    missing_flags: MissingFlags
    bounds: np.ndarray

    @classmethod
    def fit(cls, table: Table, matrix: Matrix, raw: bool) -> tuple[Self, list[str]]:
        """Return the encoder and its notes. With `raw`, only missing values are changed."""
        row_count, width = matrix.shape
        flags, missing_counts = MissingFlags(np.full(width, -1)), np.zeros(width, np.int64)
        minimum, maximum, has_missing = _scan_values(table, matrix)
        if has_missing:
            chunk_flags = []
            for chunk in split_rows(matrix) if isinstance(matrix, np.ndarray) else [matrix]:
                missing_mask = find_missing(chunk)
                chunk_flags.append(MissingFlags.fit(missing_mask))
                missing_counts += np.diff(missing_mask.indptr)
            flags = MissingFlags.merge_chunks(chunk_flags)
        scaler, fill_values, notes = None, np.zeros(width, np.float32), []
        missing_count = int(missing_counts.sum())
        if (missing_count or not raw) and _is_dense_and_continuous(matrix, missing_count):
            if raw:
                chunks = split_rows(convert_to_dense(matrix))
                sums = sum(np.nansum(chunk, axis=0, dtype=np.float64) for chunk in chunks)
                fill_values[:] = sums / np.maximum(row_count - missing_counts, 1)
            else:
                scaler, note = _fit_scaler(convert_to_dense(matrix[select_sample_rows(row_count)]))
                notes.append(note)
        if missing_count:
            count = format_count(missing_count, "missing value")
            notes.append(f"In the feature matrix, {count}: imputed and flagged.")
        margin = np.inf if raw else maximum - minimum
        bounds = np.array([minimum - margin, maximum + margin])
        return cls(scaler, fill_values, flags, bounds), notes

    @property
    def width(self) -> int:
        return len(self.fill_values) + self.missing_flags.width

    def get_feature_names(self) -> list[str]:
        columns = [f"feature {index}" for index in range(len(self.fill_values))]
        return columns + self.missing_flags.get_feature_names(columns)

    def transform(self, table: Table) -> list[Matrix]:
        matrix, width = table.features, len(self.fill_values)
        if matrix is not None and table.indexed_features:
            # An index that did not occur at `fit` is dropped, like a new word.
            matrix = sp.csr_array(matrix, copy=True)
            matrix.resize(len(table), width)
        if matrix is None or matrix.shape[1] != width:
            given = (
                "none" if matrix is None else f"one of {format_count(matrix.shape[1], 'column')}"
            )
            raise SchemaMismatchError(
                f"The model was fitted with a feature matrix of {format_count(width, 'column')}, "
                f"but got {given}.",
                "Give one with the same columns as `features`.",
            )
        minimum, maximum, has_missing = _scan_values(table, matrix)
        if minimum < self.bounds[0] or maximum > self.bounds[1]:
            matrix = matrix.copy()
            np.clip(_get_stored_values(matrix), *self.bounds, out=_get_stored_values(matrix))
        missing_mask = (
            find_missing(matrix) if has_missing else sp.csc_array(matrix.shape, dtype=bool)
        )
        if self.scaler is not None:
            matrix = self.scaler.transform(convert_to_dense(matrix))
        elif has_missing and isinstance(matrix, np.ndarray):
            matrix = np.where(np.isnan(matrix), self.fill_values, matrix)
        elif has_missing:
            matrix = sp.csr_array(matrix, copy=True)
            fill_values = self.fill_values[matrix.indices]
            matrix.data = np.where(np.isnan(matrix.data), fill_values, matrix.data)
            matrix.eliminate_zeros()
        return [matrix, self.missing_flags.transform(missing_mask)]


def _get_stored_values(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def _is_dense_and_continuous(matrix: Matrix, missing_count: int) -> bool:
    present_count = matrix.shape[0] * matrix.shape[1] - missing_count
    is_dense = count_nonzero(matrix) - missing_count > SPARSE_DENSITY * present_count
    return is_dense and not is_binary(_get_stored_values(matrix))


def _scan_values(table: Table, matrix: Matrix) -> tuple[float, float, bool]:
    """Return the minimum and maximum of 0 and the values, and whether any value is NaN.

    Raises:
        InputError: A value is infinite.
    """
    values = _get_stored_values(matrix)
    minimum, maximum = values.min(initial=0), values.max(initial=0)
    if has_missing := bool(np.isnan(minimum)):
        minimum, maximum = (f.reduce(values, axis=None, initial=0) for f in (np.fmin, np.fmax))
    if np.isinf([minimum, maximum]).any():
        rows, columns = (abs(matrix) == np.inf).nonzero()
        raise InputError(
            f"The feature matrix is infinite at row {rows[0]}, column {columns[0]} (counting from "
            f"0), which belongs to {table.locate(int(rows[0]))}. Correct it, or write NaN."
        )
    return float(minimum), float(maximum), has_missing


def _fit_scaler(values: np.ndarray) -> tuple[Scaler, str]:
    """Scale each column, or an embedding by one factor, which preserves its distance ratios."""
    scaler = Scaler.fit(values)
    is_heavy = scaler.linear_width > 0
    # Uncentered columns are indicators or counts, which an embedding does not have.
    is_uncentered = (scaler.center == 0) & ((values[:1000] == 0).mean(axis=0) > 0.1)
    atypical_share = np.mean(is_heavy | is_uncentered)
    if len(is_heavy) >= _MIN_EMBEDDING_WIDTH and atypical_share <= _MAX_EMBEDDING_ATYPICAL_SHARE:
        center, scale = scaler.center.copy(), scaler.scale.copy()
        center[is_heavy] = np.nanmean(values[:, is_heavy], axis=0, dtype=np.float64)
        scale[is_heavy] = np.nanstd(values[:, is_heavy], axis=0, dtype=np.float64)
        if scale.max() <= _MAX_EMBEDDING_SCALE_RATIO * scale.min():
            zeros, shared_scale = np.zeros_like(scale), np.sqrt(np.mean(scale**2))
            scaler = Scaler(zeros, zeros, center, zeros + shared_scale, zeros + np.inf)
            return scaler, "The feature matrix looks like an embedding, and was scaled as a whole."
    return scaler, "Each column of the feature matrix was standardised."
