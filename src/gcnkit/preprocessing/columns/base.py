"""The interface of column encoders, and the concatenation of their outputs."""

from typing import Protocol

import numpy as np
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.graph import Matrix, Table

SPARSE_DENSITY = 0.25
_MAX_ALWAYS_DENSE_WIDTH = 32  # Up to this width a dense product is faster at any density.


class SchemaMismatchError(InputError):
    """The columns or features differ from those at `fit`. `reason` omits the remedy."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(f"{reason} {remedy}".rstrip())
        self.reason = reason


class ColumnEncoder(Protocol):
    """The fitted encoding of one or more columns: a frozen dataclass that is a stored record."""

    @property
    def width(self) -> int: ...

    def get_feature_names(self) -> list[str]: ...

    def transform(self, table: Table) -> list[Matrix]:
        """Return matrices of ``len(table)`` rows whose widths add up to `width`."""


def build_cell_error(table: Table, name: str, row: int, expected: str) -> InputError:
    return InputError(
        f"{table.locate(row)}: the column {name!r} holds {table.columns[name][row]!r}, which is "
        f"not {expected}. Correct it, empty the cell, or fit without the column (`ignore`)."
    )


def count_nonzero(matrix: Matrix) -> int:
    return int(np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.nnz)


def convert_to_dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def concatenate_features(matrices: list[Matrix]) -> Matrix:
    """Join `matrices` along axis 1 as float32: sparse if wide and mostly zero, else dense."""
    row_count, width = matrices[0].shape[0], sum(matrix.shape[1] for matrix in matrices)
    nonzero_count = sum(map(count_nonzero, matrices))
    if width <= _MAX_ALWAYS_DENSE_WIDTH or nonzero_count > SPARSE_DENSITY * row_count * width:
        dense = list(map(convert_to_dense, matrices))
        return np.ascontiguousarray(np.hstack(dense) if len(dense) > 1 else dense[0], np.float32)
    joined = sp.hstack(list(map(_convert_to_csr, matrices)), format="csr", dtype=np.float32)
    joined.sort_indices()
    dtype = np.int32 if joined.nnz < 2**31 else np.int64
    structure = joined.indices.astype(dtype, copy=False), joined.indptr.astype(dtype, copy=False)
    return sp.csr_array((joined.data, *structure), shape=joined.shape)


def _convert_to_csr(matrix: Matrix) -> sp.csr_array:
    if isinstance(matrix, np.ndarray) and matrix.flags.f_contiguous:
        return sp.csr_array(matrix.T).T.tocsr()  # Reads the values in memory order.
    return sp.csr_array(matrix)
