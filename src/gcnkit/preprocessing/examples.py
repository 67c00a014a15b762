"""Labelled rows: the only form in which training receives labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Examples:
    """Rows of a table with their labels.

    Attributes:
        rows: Sorted int64 row indices, ``[n]``.
        y: The labels of these rows alone, encoded as in ``LabelSet.y``.
    """

    rows: np.ndarray
    y: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray, y: np.ndarray) -> Self:
        """Select ``rows`` from a ``y`` that has an entry for every row of the table."""
        return cls(rows, y[rows])

    def select(self, index: np.ndarray | slice) -> Self:
        """Return the examples at ``index``: a mask, a slice or increasing positions."""
        return type(self)(self.rows[index], self.y[index])

    def __len__(self) -> int:
        return len(self.rows)
