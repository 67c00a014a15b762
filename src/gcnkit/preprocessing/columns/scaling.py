"""Standardization of numeric columns, and indicator features for their missing values."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from gcnkit.modelfile import stored_as

_SAMPLE_ROWS = 50_000
_HEAVY_TAIL_KURTOSIS = 8.0  # 3 for a normal distribution, 9 for an exponential one
_SPARSE_ZERO_SHARE = 0.8
_DEFAULT_LIMIT = 10.0
_CHUNK_SIZE = 2**22


class _ColumnScale(NamedTuple):
    origin: float = 0.0
    linear_width: float = 0.0
    center: float = 0.0
    scale: float = 1.0
    limit: float = _DEFAULT_LIMIT


@stored_as("scaler")
@dataclass(frozen=True, eq=False)
class Scaler:
    """Computes ``(t - center) / scale`` per column, clipped to ``±limit``, and 0 where missing.

    ``t`` is the value itself or, where `linear_width` is not 0, ``asinh((x - origin) /
    linear_width)``, which is linear near `origin` and logarithmic far from it. Binary columns are
    unchanged, and columns of mostly zeros keep their zeros. Each field has shape ``[columns]``.
    """

    origin: np.ndarray
    linear_width: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    limit: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Fit on ``[rows, columns]`` values, with NaN where missing."""
        sample = np.asfortranarray(values[select_sample_rows(len(values))])
        scales = [_fit_column(column[~np.isnan(column)].astype(np.float64)) for column in sample.T]
        return cls(*np.array(scales).reshape(-1, len(_ColumnScale._fields)).T.copy())

    @classmethod
    def concatenate(cls, scalers: Sequence[Self]) -> Self:
        names = _ColumnScale._fields
        return cls(*(np.concatenate([getattr(each, name) for each in scalers]) for name in names))

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Scale ``[rows, columns]`` values to float32."""
        result, is_log = values.copy(order="K"), self.linear_width > 0
        with np.errstate(over="ignore"):
            shifted = values[:, is_log] - self.origin[is_log]
            result[:, is_log] = np.arcsinh(shifted / self.linear_width[is_log])
            result -= self.center.astype(result.dtype)
            result /= self.scale.astype(result.dtype)
        limit = self.limit.astype(result.dtype)
        result = np.clip(result, -limit, limit, out=result).astype(np.float32, copy=False)
        result[np.isnan(result)] = 0
        return result


def select_sample_rows(row_count: int) -> slice:
    """Return the rows on which scales are fitted: all, or an evenly spaced sample."""
    return slice(None, None, max(row_count // _SAMPLE_ROWS, 1))


def split_rows(values: np.ndarray) -> list[np.ndarray]:
    """Split `values` into views of about `_CHUNK_SIZE` items, to bound temporary arrays."""
    return np.array_split(values, values.size // _CHUNK_SIZE + 1)


def is_binary(values: np.ndarray) -> bool:
    """Return whether every value is 0, 1 or NaN."""
    chunks = [values] if values.size <= _CHUNK_SIZE else split_rows(values)
    return all(((x == 0) | (x == 1) | np.isnan(x)).all() for x in chunks)


def _fit_column(x: np.ndarray) -> _ColumnScale:
    if is_binary(x):
        return _ColumnScale()
    if x.min() == x.max():
        return _ColumnScale(center=x[0])
    if np.count_nonzero(x) <= (1 - _SPARSE_ZERO_SHARE) * len(x):
        x = x[x != 0]
        linear_width = _choose_linear_width(np.abs(x)) if _has_heavy_tail(x) else 0.0
        x = np.arcsinh(x / linear_width) if linear_width else x
        return _ColumnScale(linear_width=linear_width, scale=np.abs(x).mean())
    origin = linear_width = 0.0
    if _has_heavy_tail(x):
        minimum, median, upper_quartile = np.quantile(x, [0, 0.5, 0.75])
        origin = minimum if median - minimum <= 3 * (upper_quartile - median) else median
        linear_width = _choose_linear_width(np.abs(x - origin))
        x = np.arcsinh((x - origin) / linear_width)
    size = np.abs(x).max()  # Squares of the unscaled values may overflow.
    return _ColumnScale(origin, linear_width, (x / size).mean() * size, (x / size).std() * size)


def _choose_linear_width(distances: np.ndarray) -> float:
    """Return the lower quartile of the nonzero `distances`, or more if dividing would overflow."""
    return max(np.quantile(distances[distances > 0], 0.25), distances.max() * 1e-300)


def _has_heavy_tail(x: np.ndarray) -> bool:
    x = x / np.abs(x).max()
    squares = np.square(x - x.mean())
    return bool(np.square(squares).mean() > _HEAVY_TAIL_KURTOSIS * squares.mean() ** 2)


@stored_as("missing_flags")
@dataclass(frozen=True, eq=False)
class MissingFlags:
    """Binary features for missing values. Columns that are missing in the same rows share one.

    Attributes:
        flag_indices: The flag of each column, or -1 if it had no missing value at `fit`.
    """

    flag_indices: np.ndarray

    @classmethod
    def from_patterns(cls, patterns: Iterable[Hashable]) -> Self:
        """Assign one flag to each distinct pattern. A column with a falsy pattern gets none."""
        indices: dict[Hashable, int] = {}
        return cls(np.array([indices.setdefault(p, len(indices)) if p else -1 for p in patterns]))

    @classmethod
    def fit(cls, missing_mask: sp.csc_array) -> Self:
        """Fit on the result of `find_missing`."""
        rows = np.split(missing_mask.indices, missing_mask.indptr[1:-1])
        return cls.from_patterns(each.tobytes() for each in rows)

    @classmethod
    def merge_chunks(cls, chunks: Iterable[Self]) -> Self:
        """Return the flags of a whole matrix from those of its row chunks."""
        columns = np.array([chunk.flag_indices for chunk in chunks]).T
        is_flagged = columns.max(axis=1) >= 0
        return cls.from_patterns(
            f and c.tobytes() for c, f in zip(columns, is_flagged, strict=True)
        )

    @property
    def width(self) -> int:
        return int(self.flag_indices.max(initial=-1)) + 1

    def get_feature_names(self, columns: Sequence[str]) -> list[str]:
        flags, first, counts = np.unique(self.flag_indices, return_index=True, return_counts=True)
        return [
            f"{columns[column]}{f' (or one of {count - 1:,} more)' * (count > 1)} is missing"
            for flag, column, count in zip(flags, first, counts.tolist(), strict=True)
            if flag >= 0
        ]

    def transform(self, missing_mask: sp.csc_array) -> sp.csr_array:
        """Map the ``[rows, columns]`` result of `find_missing` to ``[rows, width]`` flags."""
        columns = np.flatnonzero(self.flag_indices >= 0)
        assignment = sp.csc_array(
            (np.ones(len(columns), np.float32), (columns, self.flag_indices[columns])),
            shape=(len(self.flag_indices), self.width),
        )
        return sp.csr_array(missing_mask @ assignment > 0, dtype=np.float32)


def find_missing(values: np.ndarray | sp.csr_array) -> sp.csc_array:
    """Return a boolean matrix with an entry at each NaN of `values`."""
    if not np.isnan(values.data if sp.issparse(values) else values).any():
        return sp.csc_array(values.shape, dtype=bool)
    if isinstance(values, np.ndarray):
        return sp.csc_array(np.isnan(values))
    mask = sp.csr_array((np.isnan(values.data), values.indices, values.indptr), values.shape)
    mask = mask.tocsc()
    mask.eliminate_zeros()
    return mask
