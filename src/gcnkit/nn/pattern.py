"""The indices of a sparse matrix, apart from its values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gcnkit.backends import get_backend
from gcnkit.backends.dispatch import to_array
from gcnkit.backends.interfaces import MAX_ENTRIES


@dataclass(frozen=True, eq=False)
class Pattern:
    """Int32 CSR indices without duplicates. The kernels trust them to be within ``shape``.

    Attributes:
        is_transient: Whether it serves one mini-batch, so that preprocessing it would not pay. Only
            a transient pattern may have unsorted rows.
    """

    indptr: Tensor
    indices: Tensor
    shape: tuple[int, int]
    is_transient: bool = False

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """``indptr`` and ``indices`` of a pattern on the CPU, in the same memory."""
        return to_array(self.indptr), to_array(self.indices)

    @cached_property
    def plans(self) -> dict[str, Any]:
        """What a backend has precomputed for this pattern, by operator."""
        return {}

    @cached_property
    def transposed(self) -> tuple[Pattern, Tensor]:
        """The transpose, and for each of its entries the index of that entry here."""
        indptr, indices, order = get_backend(self.indices.device).transpose_pattern(self)
        return Pattern(indptr, indices, self.shape[::-1], self.is_transient), order

    def compute_row_indices(self) -> Tensor:
        """Return the row of each entry."""
        return get_backend(self.indices.device).expand_rows(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # Sending a tensor to another process moves its memory, which ``arrays`` points into.
        return Pattern, (self.indptr.clone(), self.indices.clone(), self.shape, self.is_transient)


class Layout(NamedTuple):
    """The mapping from a list of edges to a pattern.

    Attributes:
        edge_entries: The entry of each edge. Duplicate edges share one.
        loop_entries: The diagonal entries that receive an added self-loop.
    """

    pattern: Pattern
    edge_entries: Tensor
    loop_entries: Tensor


def build_layout(rows: Tensor, columns: Tensor, shape: tuple[int, int], loop_mode: int) -> Layout:
    """Sort and merge index pairs within ``shape``. ``loop_mode`` is from ``kernels.structure``."""
    if max(rows.numel() + shape[0], shape[1]) > MAX_ENTRIES:
        raise ValueError(
            f"A graph may have {MAX_ENTRIES:,} edges and nodes together, but this one has "
            f"{len(rows):,} edges and {max(shape):,} nodes. Process one subgraph at a time."
        )
    indptr, indices, *entries = get_backend(rows.device).build_csr(rows, columns, shape, loop_mode)
    return Layout(Pattern(indptr, indices, shape), *entries)
