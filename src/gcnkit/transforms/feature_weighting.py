"""Feature scaling for the encoders that are trained without labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from gcnkit.graph import Matrix
from gcnkit.modelfile import stored_as
from gcnkit.storage.chunking import count_bytes, exceeds_memory_share
from gcnkit.transforms import feature_scaling as scaling

_MIN_VALUES_AFTER_DROPOUT = 3


@stored_as("feature_weighting")
@dataclass(frozen=True, eq=False)
class FeatureWeighting:
    """Sparse features become TF-IDF rows of unit norm, and dense ones get unit RMS row norm.

    Attributes:
        is_sparse: Whether the features are in the CSR layout.
        idf: The factor of each sparse column.
        norm: The divisor of dense features. If both are None, the values are unchanged.
    """

    is_sparse: bool
    idf: np.ndarray | None = None
    norm: float | None = None

    @classmethod
    def fit_transform(cls, encoded: Matrix, raw: bool = False) -> tuple[Self, Matrix]:
        """Return the weighting of ``encoded`` and the result. ``raw`` only chooses the layout."""
        is_large = exceeds_memory_share(count_bytes(encoded))
        is_sparse = sp.issparse(encoded) if is_large else scaling.prefers_sparse_layout(encoded)
        matrix = encoded if is_large else scaling.convert_layout(encoded, is_sparse)
        if raw:
            return cls(is_sparse), matrix
        if isinstance(matrix, np.ndarray):
            weighting = cls(False, norm=float(np.linalg.norm(matrix)) / len(matrix) ** 0.5 or 1.0)
        else:
            counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
            idf = np.log(matrix.shape[0] / (counts + 1)).clip(min=1)
            weighting = cls(True, idf=idf.astype(np.float32))
        return weighting, weighting.transform(matrix)

    def transform(self, encoded: Matrix) -> Matrix:
        matrix: Any = scaling.convert_layout(encoded, self.is_sparse)
        if self.idf is None:
            return matrix if self.norm is None else matrix / np.float32(self.norm)
        logs: Any = scaling.apply_log_scaling(matrix)
        values = logs.data * self.idf[matrix.indices]
        weighted = sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
        return scaling.normalize_rows(weighted, 2)


def limit_dropout(features: Matrix, max_rate: float) -> float:
    """Return the highest rate up to ``max_rate`` that leaves a few values in an average row."""
    is_dense = isinstance(features, np.ndarray)
    values_per_row = features.shape[1] if is_dense else features.size / features.shape[0]
    return float(np.clip(1 - _MIN_VALUES_AFTER_DROPOUT / max(values_per_row, 1), 0, max_rate))
