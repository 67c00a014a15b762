"""The network inputs of a collection, computed once for all networks and folds."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.graph import GraphData, Matrix, Table
from gcnkit.modelfile import stored_as
from gcnkit.nn.adjacency import Adjacency
from gcnkit.nn.normalization import normalize_adjacency
from gcnkit.preprocessing.collection_encoder import CollectionFeatures, get_collection_parts
from gcnkit.preprocessing.columns import concatenate_features
from gcnkit.sampling.graph_batches import GraphBatchSource
from gcnkit.transforms.degree_features import compute_degree_features

_DEGREE_INDICATOR_COUNT = 8
# Bounds the factor by which standardization amplifies a nearly constant column.
_MIN_STANDARD_DEVIATION = 0.5
_MAX_Z_SCORE = 4.0
_MAX_SUMMED_COLUMNS = 1024


@stored_as("collection_scales")
@dataclass(frozen=True)
class CollectionScales:
    """Statistics of the training collection.

    Attributes:
        mean_node_count: The divisor of sum pooling.
        mean_weight: The divisor of edge weights. None if the edges had no weights.
        gain: The factor that makes a sum over neighbors about twice a node's own state.
    """

    mean_node_count: float
    is_directed: bool
    mean_weight: float | None
    gain: float

    @classmethod
    def fit(cls, collection: GraphData) -> Self:
        adjacency, node_count = collection.adjacency, collection.num_nodes
        graph_count = len(get_collection_parts(collection).graph_table)
        return cls(
            max(node_count / graph_count, 1.0),
            collection.directed,
            float(adjacency.data.mean(dtype=np.float64)) if collection.is_weighted else None,
            min(2 * node_count / max(adjacency.nnz, 1), 1.0),
        )

    def check_edges(self, collection: GraphData) -> None:
        """Raise `InputError` if the edges lack the directions or weights of the fit."""
        if not collection.adjacency.nnz:
            return
        if self.is_directed and not collection.directed:
            raise InputError(
                "The model was fitted on directed graphs. Read these with `directed=True`."
            )
        has_weights = collection.edge_rows is not None and collection.edge_rows.weights is not None
        if self.mean_weight is not None and not has_weights:
            raise InputError(
                "The model was fitted with edge weights, and these graphs have none. Name their "
                "column with `weight`, or give every edge a weight of 1."
            )


@stored_as("collection_standardizer")
@dataclass(frozen=True, eq=False)
class Standardizer:
    """Column means and standard deviations.

    Attributes:
        summed_columns: For graph summaries of wide node features, the features that are summed.
    """

    mean: np.ndarray
    std: np.ndarray
    summed_columns: np.ndarray | None = None

    @classmethod
    def fit(cls, x: np.ndarray, summed_columns: np.ndarray | None = None) -> Self:
        x = x if len(x) else np.zeros((1, x.shape[1]))
        mean = x.mean(axis=0, dtype=np.float64)
        std = np.maximum(x.std(axis=0, dtype=np.float64), _MIN_STANDARD_DEVIATION)
        return cls(mean.astype(np.float32), std.astype(np.float32), summed_columns)

    def transform(self, x: np.ndarray) -> np.ndarray:
        return ((x - self.mean) / self.std).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE).astype(np.float32)


@dataclass(frozen=True, eq=False)
class CollectionInputs:
    """The dataset of the whole-graph task. Nodes are sorted by graph.

    Attributes:
        standardizers: By input: ``degrees``, ``node_summary`` and ``full_summary``.
        is_training: Whether a missing standardizer is fitted on first use, or is an error.
    """

    collection: GraphData
    features: CollectionFeatures
    scales: CollectionScales
    standardizers: dict[str, Standardizer] = field(default_factory=dict)
    is_training: bool = False
    _sources: dict[str, GraphBatchSource] = field(default_factory=dict, init=False)

    @property
    def table(self) -> Table:
        return get_collection_parts(self.collection).graph_table

    @cached_property
    def node_counts(self) -> np.ndarray:
        graph_index = get_collection_parts(self.collection).graph_index
        return np.bincount(graph_index, minlength=len(self.table))

    def get_batch_source(self, recipe_name: str) -> GraphBatchSource:
        if recipe_name not in self._sources:
            self._sources[recipe_name] = self._build_batch_source(recipe_name)
        return self._sources[recipe_name]

    def _build_batch_source(self, recipe_name: str) -> GraphBatchSource:
        features, offsets, order = self.features, self._offsets, self._node_order
        if recipe_name == "residual":
            return GraphBatchSource(self._node_inputs, self._sum_operator, offsets, self._summaries)
        if recipe_name == "counts":
            return GraphBatchSource(None, None, offsets, self._summaries)
        if recipe_name == "features":
            summaries = self._summarize_nodes(
                "node_summary", features.nodes[order], features.graphs
            )
            return GraphBatchSource(None, None, offsets, summaries)
        matrices = [features.nodes, features.edges]
        if not any(matrix.shape[1] for matrix in matrices):
            matrices = [np.ones((len(order), 1), np.float32)]
        operator = self._sum_operator if not len(order) else None
        operator = operator or normalize_adjacency(self._incoming_adjacency, self_loops="add")
        x = _convert_indices(concatenate_features(matrices)[order])
        return GraphBatchSource(x, operator, offsets, _to_dense(features.graphs))

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.append(0, self.node_counts.cumsum())

    @cached_property
    def _node_order(self) -> np.ndarray:
        return np.argsort(get_collection_parts(self.collection).graph_index, kind="stable")

    @cached_property
    def _incoming_adjacency(self) -> sp.csr_array:
        """The adjacency as ``[target, source]``, with weights relative to the training mean."""
        graph, order = self.collection, self._node_order
        matrix = graph.incoming_adjacency if self.scales.is_directed else graph.undirected_adjacency
        if (np.diff(order) < 0).any():
            matrix = matrix[order][:, order].sorted_indices()
        if self.scales.mean_weight is not None:
            return matrix / self.scales.mean_weight
        ones = np.ones_like(matrix.data)
        return sp.csr_array((ones, matrix.indices, matrix.indptr), matrix.shape)

    @cached_property
    def _sum_operator(self) -> Adjacency:
        """For each node a row per channel: the neighbor sum in each direction, then itself.

        Unlike a mean, a sum can count neighbors.
        """
        matrix, size = self.scales.gain * self._incoming_adjacency, len(self._node_order)
        channels = [matrix, *[matrix.T] * self.scales.is_directed, sp.eye_array(size)]
        stacked = sp.vstack(channels, format="csr", dtype=np.float32)
        rows_by_node = np.arange(len(channels) * size).reshape(len(channels), size).T.ravel()
        return Adjacency.from_scipy(stacked[rows_by_node].sorted_indices())

    @cached_property
    def _node_inputs(self) -> Matrix:
        """The node features, summed edge features, one-hot degrees and degree statistics."""
        matrix, order = self._incoming_adjacency, self._node_order
        is_directed = self.scales.is_directed
        undirected = matrix.maximum(matrix.T).tocsr() if is_directed else matrix
        statistics = compute_degree_features(undirected, matrix if is_directed else None)
        if self.is_training and "degrees" not in self.standardizers:
            self.standardizers["degrees"] = Standardizer.fit(statistics)
        statistics = self.standardizers["degrees"].transform(statistics) / 2
        degrees = np.diff(undirected.indptr).clip(max=_DEGREE_INDICATOR_COUNT - 1)
        indicators = np.eye(_DEGREE_INDICATOR_COUNT, dtype=np.float32)[degrees]
        # Without the logarithm, the sums of a node with many edges would dominate its input.
        edges = _apply_signed_log(self.features.edges[order])
        matrices = [self.features.nodes[order], edges, indicators, statistics]
        return _convert_indices(concatenate_features(matrices))

    @cached_property
    def _summaries(self) -> np.ndarray:
        others = self.features.descriptors, self.features.graphs
        return self._summarize_nodes("full_summary", self._node_inputs, *others)

    def _summarize_nodes(self, name: str, x: Matrix, *graph_features: Matrix) -> np.ndarray:
        """Return each graph's node count, the sums and means of `x`, and `graph_features`."""
        is_fitting = self.is_training and name not in self.standardizers
        columns = (
            _select_summed_columns(x) if is_fitting else self.standardizers[name].summed_columns
        )
        x = x if columns is None else x[:, columns]
        size, counts = x.shape[0], self.node_counts[:, None]
        pooling = sp.csr_array((np.ones(size), np.arange(size), self._offsets), (len(counts), size))
        sums = _to_dense(pooling @ x)
        summary = np.hstack([np.log1p(counts), _apply_signed_log(sums), sums / counts.clip(min=1)])
        if is_fitting:
            self.standardizers[name] = Standardizer.fit(summary, columns)
        matrices = [self.standardizers[name].transform(summary), *map(_to_dense, graph_features)]
        return np.hstack(matrices, dtype=np.float32)


def _to_dense(matrix: Matrix) -> np.ndarray:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), np.float32)


def _apply_signed_log(x: Matrix) -> Any:
    """Return ``sign(x) · log(1 + |x|)``."""
    if isinstance(x, np.ndarray):
        return np.sign(x) * np.log1p(np.abs(x))
    return sp.csr_array((_apply_signed_log(x.data), x.indices, x.indptr), x.shape)


def _select_summed_columns(x: Matrix) -> np.ndarray | None:
    """Return the columns with the most nonzero values, or None if `x` is narrow enough."""
    if x.shape[1] <= _MAX_SUMMED_COLUMNS:
        return None
    counts = np.asarray((x != 0).sum(axis=0))
    return np.sort(np.argsort(-counts, kind="stable")[:_MAX_SUMMED_COLUMNS])


def _convert_indices(x: Matrix) -> Matrix:
    """Give a sparse matrix the sorted int32 indices that the kernels require."""
    return x if isinstance(x, np.ndarray) else Adjacency.from_scipy(x.sorted_indices()).to_scipy()
