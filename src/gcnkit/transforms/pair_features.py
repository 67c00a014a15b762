"""Structural and feature-based statistics of node pairs, computed without training."""

import numpy as np
import polars as pl
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gcnkit.backends.dispatch import get_thread_count
from gcnkit.backends.pair_operators import PairOperators, SortedGraph
from gcnkit.kernels.randomness import fill_signs
from gcnkit.kernels.sparse_product import compute_sparse_row_products
from gcnkit.nn.adjacency import Adjacency
from gcnkit.sampling.receptive_field import FeatureStore
from gcnkit.storage.chunking import iterate_chunks

# The powers of the normalized adjacency whose rows are compared.
SKETCH_POWERS = (2, 4, 8, 16)


def compute_sketches(
    links: sp.csr_array, adjacency: Adjacency, ids: pl.Series, width: int
) -> list[Tensor]:
    """Return a ``[N, width]`` random projection of each of ``SKETCH_POWERS``, with unit rows.

    The dot product of two rows estimates the cosine between those rows of the power. A node's
    random signs are a hash of its id, so they do not depend on the order of the nodes.

    Args:
        adjacency: The symmetrically normalized ``links``, on the device of the result.
    """
    signs, device = np.empty((len(ids), width), np.float32), adjacency.values.device
    text = np.frombuffer(ids.str.join("").item().encode(), np.uint8)
    fill_signs(text, ids.str.len_bytes().to_numpy().cumsum(dtype=np.int64), signs)
    # All rows of high powers converge to this eigenvector, so it is projected out.
    eigenvector = torch.from_numpy(np.sqrt(links.sum(1, dtype=np.float64) + 1))
    eigenvector = (eigenvector / eigenvector.norm()).float().to(device)
    sketch, sketches = torch.from_numpy(signs).to(device), []
    del signs
    sketch.addr_(eigenvector, eigenvector @ sketch, alpha=-1)
    for power in range(1, SKETCH_POWERS[-1] + 1):
        sketch = adjacency @ sketch
        if power in SKETCH_POWERS:
            sketches.append(normalize(sketch, eps=1e-3))
    return sketches


def multiply_sparse_rows(matrix: sp.csr_array, pairs: np.ndarray) -> np.ndarray:
    """Return the ``[P]`` dot products ``matrix[pairs[0]] · matrix[pairs[1]]``."""
    out = np.empty(pairs.shape[1], np.float32)
    thread_count = get_thread_count(8 * len(out) * matrix.nnz // max(matrix.shape[0], 1))
    scratch = np.zeros((thread_count, matrix.shape[1]), np.float32)
    arrays = matrix.indptr, matrix.indices, matrix.data, np.ascontiguousarray(pairs)
    compute_sparse_row_products(thread_count, *arrays, scratch, out)
    return out


class PairFeatures:
    """Path counts, degree features, sketch cosines, and the cosine and distance of the features.

    Args:
        degree_features: ``[N, F]``, on the backend's device.
        sketches: From ``compute_sketches``, or none.
    """

    def __init__(
        self,
        graph: SortedGraph,
        degree_features: Tensor,
        sketches: list[Tensor],
        features: FeatureStore | None,
        backend: PairOperators,
    ) -> None:
        self.graph, self.sketches, self.features, self.backend = graph, sketches, features, backend
        self._degree_features = degree_features / 2
        self._degrees = self._upload(np.maximum(graph.degrees, 1).astype(np.float32))
        if features is not None:
            matrix, node_count = features.matrix, len(graph.degrees)
            chunks = iterate_chunks(node_count, matrix.size // node_count)
            squares = [(matrix[rows] ** 2).sum(1) for rows in chunks]
            self._squared_norms = self._upload(np.concatenate(squares))

    def transform_pairs(self, pairs: Tensor) -> Tensor:
        """Return a row of values of order 1 for each of ``[2, P]`` pairs, symmetric in the pair."""
        paths = self.backend.count_paths(self.graph, pairs)
        normalized = paths[:, 3] / _gather_endpoints(self._degrees, pairs).prod(0).sqrt()
        scaled = torch.column_stack([paths[:, 2:], normalized])
        first, second = _gather_endpoints(self._degree_features, pairs)
        columns = [paths.log1p(), (paths[:, ::3] > 0).float(), (30 * scaled).log1p() / 2]
        columns += [first.minimum(second), first.maximum(second)]
        columns += [2 * self.backend.compute_pair_products(each, pairs) for each in self.sketches]
        if self.features is not None:
            products = self._multiply_features(self.features, pairs)
            squares = _gather_endpoints(self._squared_norms, pairs)
            columns.append(5 * products / (squares[0] * squares[1] + 1e-12).sqrt())
            columns.append(((squares.sum(0) - 2 * products).clamp(min=1e-4) / 2).log() / 2)
        return torch.column_stack(columns)

    def _multiply_features(self, features: FeatureStore, pairs: Tensor) -> Tensor:
        if sp.issparse(features.matrix):
            return self._upload(multiply_sparse_rows(features.matrix, pairs.numpy(force=True)))
        dense = features.gather_rows(None)
        assert isinstance(dense, Tensor)
        return self.backend.compute_pair_products(dense, pairs)

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.backend.device)


def _gather_endpoints(values: Tensor, pairs: Tensor) -> Tensor:
    return values.index_select(0, pairs.flatten()).unflatten(0, pairs.shape)
