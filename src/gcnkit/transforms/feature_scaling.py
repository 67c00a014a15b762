"""Layout, scaling and binning of encoded feature matrices."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from gcnkit.graph import Matrix
from gcnkit.modelfile import stored_as

# Below this density the sparse product is faster than the dense one.
_MAX_SPARSE_DENSITY = 0.4
_MIN_SPARSE_COLUMNS = 64
_MAX_ROW_NORM = 4.0
_BIN_COUNT = 12
_MAX_BINNED_COLUMNS = 32
SAMPLE_SIZE = 20_000


@stored_as("quantile_bins")
@dataclass(frozen=True, eq=False)
class QuantileBins:
    """Bin ``i`` covers the values from ``lows[i]`` to ``highs[i]`` of column ``columns[i]``."""

    columns: np.ndarray
    lows: np.ndarray
    highs: np.ndarray


def prefers_sparse_layout(matrix: Matrix) -> bool:
    """Return whether ``matrix`` multiplies faster in the CSR layout."""
    if isinstance(matrix, np.ndarray):
        density = np.mean(matrix[:: len(matrix) // 1000 + 1] != 0)
    else:
        density = matrix.nnz / math.prod(matrix.shape)
    return bool(matrix.shape[1] >= _MIN_SPARSE_COLUMNS and density < _MAX_SPARSE_DENSITY)


def convert_layout(matrix: Matrix, sparse: bool) -> Matrix:
    """Return ``matrix`` as CSR if ``sparse``, else as a dense array. Copies only to convert."""
    if not sparse:
        return _to_dense(matrix)
    return sp.csr_array(matrix) if isinstance(matrix, np.ndarray) else matrix


def take_rows(matrix: Any, rows: np.ndarray | slice | None) -> Any:
    """Return ``matrix[rows]``, or ``matrix`` for None. An index array gives a copy."""
    if isinstance(matrix, np.ndarray) and isinstance(rows, np.ndarray):
        return matrix.take(rows, axis=0) if matrix.flags.c_contiguous else matrix[rows]
    return matrix if rows is None else matrix[rows]


def compute_norm_scale(matrix: Matrix) -> float:
    """Return the factor, at most 1, that limits the root-mean-square row norm to 4."""
    values = matrix.ravel() if isinstance(matrix, np.ndarray) else matrix.data
    row_norm = float(np.linalg.norm(values)) / matrix.shape[0] ** 0.5
    return _MAX_ROW_NORM / max(row_norm, _MAX_ROW_NORM)


def has_negative_values(matrix: Matrix) -> bool:
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    return bool(values.min(initial=0) < 0)


def normalize_rows(matrix: Matrix, order: int) -> Matrix:
    """Scale each row of a non-negative ``matrix`` to unit L1 (``order=1``) or L2 norm."""
    norms = (matrix if order == 1 else matrix * matrix).sum(axis=1) ** (1 / order)
    norms = np.where(norms > 0, norms, 1).astype(np.float32)
    if isinstance(matrix, np.ndarray):
        return matrix / norms[:, None]
    return _replace_values(matrix, matrix.data / np.repeat(norms, np.diff(matrix.indptr)))


def apply_log_scaling(matrix: Matrix) -> Matrix:
    """Map sparse values with ``|x| > 1`` to ``sign(x) (1 + log |x|)``. Dense ones are unchanged."""
    if isinstance(matrix, np.ndarray) or np.abs(matrix.data).max(initial=0) <= 1:
        return matrix
    magnitudes = np.abs(matrix.data)
    scaled = np.minimum(magnitudes, 1) + np.log(np.maximum(magnitudes, 1))
    return _replace_values(matrix, np.copysign(scaled, matrix.data))


def fit_quantile_bins(matrix: Matrix, step: float = 0.0) -> QuantileBins:
    """Fit up to 12 bins to each continuous column; none if over 32 columns are continuous.

    Args:
        step: If positive, the bin edges are rounded to its multiples.
    """
    sample = matrix[:: matrix.shape[0] // SAMPLE_SIZE + 1]
    dense_columns = np.flatnonzero((sample != 0).sum(axis=0) > sample.shape[0] / 4)
    edges: np.ndarray = np.zeros((0, _BIN_COUNT + 1), np.float32)
    if len(dense_columns) <= 4 * _MAX_BINNED_COLUMNS:
        levels = np.linspace(0, 1, _BIN_COUNT + 1)
        edges = np.quantile(_to_dense(sample[:, dense_columns]), levels, axis=0, method="nearest").T
    if step:
        edges = np.round(edges / step) * step
    is_kept = np.diff(edges) > 0
    is_kept[is_kept.sum(1) < 3] = False
    if np.count_nonzero(is_kept.any(1)) > _MAX_BINNED_COLUMNS:
        is_kept[:] = False
    columns, bins = np.nonzero(is_kept)
    return QuantileBins(dense_columns[columns], edges[columns, bins], edges[columns, bins + 1])


def encode_piecewise_linear(matrix: Matrix, bins: QuantileBins) -> np.ndarray:
    """Return a column per bin: -½ below it, ½ above it, linear within (Gorishniy et al. 2022)."""
    is_dense = isinstance(matrix, np.ndarray)
    values = matrix.take(bins.columns, axis=1) if is_dense else _to_dense(matrix[:, bins.columns])
    values -= bins.lows
    values /= bins.highs - bins.lows
    values.clip(0, 1, out=values)
    values -= np.float32(0.5)
    return values


def _replace_values(matrix: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _to_dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
