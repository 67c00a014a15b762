"""Feature matrices, by row or by id, and their alignment with the nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.graph import Matrix
from gcnkit.io.reading.id_index import factorize_ids, find_id_indices
from gcnkit.io.reading.matrices import convert_to_features, take_rows
from gcnkit.io.reading.source_table import SourceTable, format_examples, format_ids
from gcnkit.storage import limits


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """A float32 matrix with one row per node.

    Attributes:
        ids: The id of each row. Without them, the rows are those of the node table.
        is_indexed: Whether it was read from lists of indices.
    """

    matrix: Matrix
    source: str
    ids: pl.Series | None = None
    is_indexed: bool = False


def convert_index_lists(lists: Any, source: str) -> FeatureMatrix:
    """Build a 0/1 matrix from each node's list of column indices, in a list or a dict by id."""
    ids = None
    if isinstance(lists, Mapping):
        ids, lists = pl.Series([str(key).strip() for key in lists], dtype=pl.String), lists.values()
    error = InputError(
        f"There should be a list of feature indices for each node in {source}, as in "
        '{"a": [0, 7], "b": [3]}. Save other values as a .npy or .npz matrix.'
    )
    try:
        rows = [row or [] for row in lists]
        lengths = np.array([len(row) for row in rows], np.int64)
        indices = np.array([index for row in rows for index in row] or np.empty(0, int))
    except TypeError, ValueError:
        raise error from None
    if indices.dtype.kind not in "iu" or indices.ndim != 1 or not len(indices) or indices.min() < 0:
        raise error
    width = int(indices.max()) + 1
    if width < lengths.min() == lengths.max():  # Rows of values, such as zeros and ones.
        raise error
    limits.check_count(width, limits.MAX_FEATURES, "features", source)
    coordinates = (np.repeat(np.arange(len(rows)), lengths), indices)
    matrix = sp.csr_array((np.ones(len(indices), bool), coordinates), shape=(len(rows), width))
    return FeatureMatrix(convert_to_features(matrix, source), source, ids, is_indexed=True)


def assign_table_ids(
    features: FeatureMatrix, table: SourceTable, id_column: str, row_mask: np.ndarray
) -> FeatureMatrix:
    """Give the rows of ``features`` the ids of ``table``, and null where ``row_mask`` is false."""
    ids, row_count = format_ids(table.frame[id_column]), features.matrix.shape[0]
    if row_count == len(ids):
        return replace(features, ids=ids.set(pl.Series(~row_mask), None))
    ids = ids.unique(maintain_order=True)
    if row_count != len(ids):
        raise InputError(
            f"There are {row_count:,} rows in {features.source} and {len(table):,} in "
            f"{table.source}. `features` needs one row for each row of the node table, in order."
        )
    return replace(features, ids=ids)


def align_features(features: FeatureMatrix, ids: pl.Series, notes: list[str]) -> Matrix:
    """Return one row for each of ``ids``, with zeros where ``features`` has none."""
    assert features.ids is not None
    matrix, source = features.matrix, features.source
    notes.append(f"Read {format_count(matrix.shape[1], 'feature')} from {source}.")
    if features.ids.equals(ids):
        return matrix
    codes, distinct_ids = factorize_ids(features.ids.fill_null(""))
    first_rows = np.unique(codes, return_index=True)[1]
    node_codes = find_id_indices(ids, distinct_ids)
    if (node_codes < 0).all():
        raise InputError(
            f"The ids in {source} ({format_examples(distinct_ids)}) are not the graph's "
            f"({format_examples(ids)}). Check the files, and `id`."
        )
    is_used = np.isin(codes, node_codes)
    duplicates = np.flatnonzero((first_rows[codes] != np.arange(len(codes))) & is_used)
    if len(duplicates):
        later, earlier = (_fill_nan(matrix[r]) for r in (duplicates, first_rows[codes[duplicates]]))
        if len(conflicts := (later != earlier).nonzero()[0]):
            row = int(duplicates[conflicts[0]])
            raise InputError(
                f"The id {features.ids[row]!r} has two different rows in {source}: "
                f"{first_rows[codes[row]]} and {row} (counting from 0). Keep one of them."
            )
    if count := int((node_codes < 0).sum()):
        nodes = format_count(count, "node")
        notes.append(f"There is no row in {source} for {nodes}; they get zeros.")
    if count := int((~is_used).sum()):
        rows = format_count(count, "row")
        notes.append(f"Left out {rows} of {source}, for nodes not in the graph.")
    return take_rows(matrix, np.where(node_codes < 0, -1, first_rows[node_codes]))


def _fill_nan(rows: Matrix) -> Matrix:
    """Replace NaN in place by infinity, which features never hold, so that rows can be compared."""
    values = rows if isinstance(rows, np.ndarray) else rows.data
    values[np.isnan(values)] = np.inf
    return rows
