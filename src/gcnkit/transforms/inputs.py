"""A graph as networks read it: normalized adjacency operators and feature matrices."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import scipy.sparse as sp
import torch

from gcnkit.backends import get_backend
from gcnkit.errors import InputError
from gcnkit.graph import GraphData, Matrix
from gcnkit.nn.normalization import NormalizationScheme, normalize_adjacency
from gcnkit.sampling.neighbors import Channel, NeighborSampler
from gcnkit.sampling.receptive_field import FeatureStore, GraphOperator, LazyMatrix, Rows
from gcnkit.storage import chunking
from gcnkit.transforms import feature_scaling as scaling
from gcnkit.transforms import spectral
from gcnkit.transforms.base import Transform
from gcnkit.transforms.degree_features import (
    MIN_REFERENCE_NODES,
    DegreeScale,
    compute_degree_features,
)
from gcnkit.transforms.feature_scaling import QuantileBins, take_rows
from gcnkit.transforms.input_state import InputConfig, InputState, LogDegreeScale
from gcnkit.transforms.node_matching import EdgeFingerprint, IdIndex, NodeMatching

DEGREE_ORIGIN, SPECTRAL_ORIGIN, IDENTITY_ORIGIN = -1, -2, -3
# In mini-batches, feature matrices up to this size are kept whole in host memory.
_MAX_CACHED_BYTES = 2e8
_DERIVED_BYTES_PER_NODE = 1000
# A graph matches the training graph if this fraction of its nodes are training nodes, and it
# retains this fraction of the fingerprint's edges or of the coherence.
_MIN_KNOWN_FRACTION, _MIN_RETAINED_FRACTION = 0.25, 0.5
# A lower coherence cannot tell one graph from another.
_MIN_COHERENCE = 0.1


@dataclass(frozen=True, eq=False)
class GraphInputs:
    """A graph with its encoded features, under the state of a fit. Results are memoized.

    Attributes:
        encoded: The encoded features, or None.
        state: From ``TrainingInputs.export_state``. Nothing is measured again, so a node's features
            do not move when other nodes are added.
        is_batched: Whether networks read the graph in batches or chunks. Then no normalized or
            scaled copy of it is made.
    """

    graph: GraphData
    encoded: Matrix | None
    device: torch.device
    state: InputState
    is_batched: bool = field(default=False, kw_only=True)
    _cache: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def with_batch_mode(self, is_batched: bool) -> Self:
        """Return these inputs in the given mode. Both share what is memoized."""
        other = replace(self, is_batched=is_batched)
        object.__setattr__(other, "_cache", self._cache)
        return other

    def with_edges(self, adjacency: sp.csr_array, state: InputState) -> GraphInputs:
        """Return the inputs of the same nodes with another ``adjacency``, under ``state``."""
        graph = self.graph.replace(adjacency=adjacency)
        return GraphInputs(graph, self.features, self.device, state, is_batched=self.is_batched)

    @property
    def node_count(self) -> int:
        return self.graph.num_nodes

    @property
    def symmetric_adjacency(self) -> sp.csr_array:
        return self.graph.undirected_adjacency

    @property
    def features(self) -> Matrix | None:
        """The encoded features in the layout of the fit, unless they are too large to convert."""
        matrix = self.encoded
        if matrix is None or chunking.exceeds_memory_share(chunking.count_bytes(matrix)):
            return matrix
        is_sparse = self.get_state("is_sparse")
        return self.memoize("features", partial(scaling.convert_layout, matrix, is_sparse))

    @property
    def has_bag_of_words(self) -> bool:
        """Whether the features are like word counts: wide, sparse and non-negative."""
        if self.encoded is None:
            return False
        return self.get_state("is_sparse") and not self.get_state("is_signed")

    @property
    def degree_features(self) -> np.ndarray:
        """The standardized degree features."""

        def compute_features() -> np.ndarray:
            raw = _compute_raw_degree_features(self)
            scale = self.get_state("degree_scale")
            del self._cache["raw_degree_features"]
            return scale.standardize_features(raw, self.node_matching)

        return self.memoize("degree_features", compute_features)

    @property
    def log_degrees(self) -> np.ndarray:
        """``[N, 1]`` centered log degrees."""
        return _LogDegrees().transform_rows(self, self.get_state("log_degree_scale"), None)

    @property
    def spectral_features(self) -> np.ndarray:
        """The spectral embedding, interpolated for new nodes."""
        return _SpectralFeatures().transform_rows(self, self.get_state("embedding"), None)

    @property
    def node_matching(self) -> NodeMatching:
        return self.memoize("node_matching", self._match_nodes)

    @property
    def unreachable_nodes(self) -> np.ndarray:
        return self.node_matching.unreachable_nodes

    @property
    def matches_training_graph(self) -> bool:
        """Whether this is the training graph, possibly grown or shrunk, and not another."""
        return self.memoize("matches_training_graph", self._compare_with_training_graph)

    def is_transductive(self, config: InputConfig) -> bool:
        """Return whether the features of ``config`` are meaningful only in the training graph."""
        return config.spectral or (self.encoded is None and not (config.degrees or config.counts))

    def get_state(self, name: str) -> Any:
        """Return the field ``name`` of the state. Raises ``InputError`` if it was not fitted."""
        if (value := getattr(self.state, name)) is None:
            raise InputError(f"The model has no fitted state {name!r} for its inputs. Refit it.")
        return value

    def memoize[T](self, key: object, compute: Callable[[], T]) -> T:
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def get_operator(self, config: InputConfig) -> GraphOperator:
        """Return the normalized adjacency channels of ``config``, for full-batch use."""
        key = "operator", *_get_adjacency_key(config)
        return self.memoize(key, partial(self._build_operator, config))

    def get_sampler(self, config: InputConfig) -> NeighborSampler:
        """Return the same channels as ``get_operator``, without a copy of the graph."""
        key = "sampler", *_get_adjacency_key(config)
        return self.memoize(key, partial(self._build_sampler, config))

    def get_features(self, config: InputConfig) -> list[FeatureStore]:
        """Return the given features, then the derived ones; without either, identity features."""
        groups = _list_transforms(config, self.encoded is not None)
        stores = [self._get_feature_store(transforms) for transforms in groups if transforms]
        if stores := [store for store in stores if store.width]:
            return stores
        build_matrix = self.node_matching.build_identity_features
        return [self.memoize("identity", lambda: FeatureStore(build_matrix(), self.device))]

    def get_column_origins(self, config: InputConfig) -> list[np.ndarray]:
        """Return, for each matrix of ``get_features``, what each column is computed from.

        An entry is a column of the encoded features, or one of the ``_ORIGIN`` constants.
        """
        origins = [
            np.concatenate([each.get_origins(self) for each in transforms])
            for transforms in _list_transforms(config, self.encoded is not None)
            if transforms
        ]
        if origins := [columns for columns in origins if len(columns)]:
            return origins
        return [np.full(self.node_matching.training_node_count, IDENTITY_ORIGIN)]

    def _get_feature_store(self, transforms: tuple[_NodeTransform, ...]) -> FeatureStore:
        def compute_rows(rows: Rows) -> Matrix:
            blocks = [each.transform_rows(self, each.get_state(self), rows) for each in transforms]
            return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

        if not self.is_batched or self._can_cache_features():
            return self.memoize(transforms, lambda: FeatureStore(compute_rows(None), self.device))
        # Not memoized: it refers to these inputs, which a reference cycle would keep in memory.
        shape = self.node_count, compute_rows(np.zeros(1, np.int64)).shape[1]
        return FeatureStore(LazyMatrix(compute_rows, shape), self.device)

    def _can_cache_features(self) -> bool:
        size = _DERIVED_BYTES_PER_NODE * self.node_count
        size += 0 if self.features is None else chunking.count_bytes(self.features)
        capacity = get_backend(self.device).get_memory_capacity()
        limit = _MAX_CACHED_BYTES if capacity is None else capacity / 4
        return size < limit and not chunking.exceeds_memory_share(size)

    def _list_matrices(self, config: InputConfig) -> list[sp.csr_array]:
        """Return the ``[target, source]`` matrices that ``config`` normalizes."""
        if config.normalization is None:
            return []
        if self.state.directed and config.splits_directions:
            return [self.graph.incoming_adjacency, self.graph.adjacency]
        return [self.symmetric_adjacency]

    def _build_operator(self, config: InputConfig) -> GraphOperator:
        channels = []
        for matrix in self._list_matrices(config):
            assert config.normalization is not None
            normalized = normalize_adjacency(
                matrix, normalization=config.normalization, self_loops=config.self_loops
            )
            normalized.values.mul_(config.gain)
            channels.append(normalized.to_scipy())
        if config.has_identity_channel:
            channels.append(sp.eye_array(self.node_count, dtype=np.float32, format="csr"))
        return GraphOperator(channels, self.device)

    def _build_sampler(self, config: InputConfig) -> NeighborSampler:
        scheme = NormalizationScheme(str(config.normalization), config.self_loops)
        channels = [
            Channel.from_matrix(matrix, scheme, config.gain, self.graph.is_weighted)
            for matrix in self._list_matrices(config)
        ]
        if config.has_identity_channel:
            empty = sp.csr_array((self.node_count, self.node_count), dtype=np.float32)
            loops = NormalizationScheme(self_loops="add")
            channels.append(Channel.from_matrix(empty, loops, weighted=False))
        return NeighborSampler(channels, self.device)

    def _match_nodes(self) -> NodeMatching:
        index = self.get_state("id_index")
        return NodeMatching(self.symmetric_adjacency, index.find_rows(self.graph.ids), len(index))

    def _compare_with_training_graph(self) -> bool:
        matching, adjacency = self.node_matching, self.symmetric_adjacency
        if np.mean(matching.training_node_mask) < _MIN_KNOWN_FRACTION:
            return False
        overlap = self.get_state("edge_fingerprint").compute_overlap(self.graph.ids, adjacency)
        if overlap >= _MIN_RETAINED_FRACTION:
            return True
        # Other edges among the training nodes are accepted if they follow the same communities.
        if (coherence := self.state.coherence or 0) <= _MIN_COHERENCE:
            return False
        return _compute_coherence(self) >= _MIN_RETAINED_FRACTION * coherence


@dataclass(frozen=True, eq=False)
class TrainingInputs(GraphInputs):
    """The inputs of the training graph. Each piece of state is fitted once, when first needed."""

    state: InputState = field(init=False)
    spectral_dimensions: int = field(default=spectral.DIMENSIONS, kw_only=True)

    def __post_init__(self) -> None:
        state = InputState(directed=self.graph.directed, weighted=self.graph.is_weighted)
        object.__setattr__(self, "state", state)

    def get_state(self, name: str) -> Any:
        return self.memoize(("state", name), partial(_FITTERS[name], self))

    def export_state(
        self, configs: Iterable[InputConfig], *, identifies_graph: bool = False
    ) -> InputState:
        """Return the state that ``configs`` need on any graph, and no more.

        Args:
            identifies_graph: Include what ``matches_training_graph`` needs, even if no
                configuration is transductive.
        """
        has_features = self.encoded is not None
        names = {"is_sparse"} if has_features else set()
        for config in configs:
            given, derived = _list_transforms(config, has_features)
            for transform in (*given, *derived):
                names.update(transform.list_state_names(self))
            identifies_graph |= self.is_transductive(config)
        if identifies_graph:
            names |= {"id_index", "edge_fingerprint"}
        return replace(self.state, **{name: self.get_state(name) for name in names})

    def _match_nodes(self) -> NodeMatching:
        return NodeMatching(self.symmetric_adjacency, np.arange(self.node_count), self.node_count)

    def _compare_with_training_graph(self) -> bool:
        return True


class _NodeTransform[State](Transform[GraphInputs, State], Protocol):
    """A transform whose state is the first of ``state_names``, the fields that it reads."""

    state_names: ClassVar[tuple[str, ...]]

    def list_state_names(self, data: GraphInputs) -> tuple[str, ...]:
        return self.state_names

    def get_state(self, data: GraphInputs) -> Any:
        return data.get_state(self.state_names[0])

    def get_origins(self, data: GraphInputs) -> np.ndarray:
        """Return the origin of each output column."""


@dataclass(frozen=True)
class _ScaledFeatures(_NodeTransform[float | None]):
    """The encoded features under ``InputConfig.scaling``. Row normalization has no state."""

    mode: str
    state_names = ("norm_scale",)

    def list_state_names(self, data: GraphInputs) -> tuple[str, ...]:
        names = ("is_signed",) if self.mode == "sum" or data.get_state("is_sparse") else ()
        return names if self._normalizes_rows(data) else (*names, *self.state_names)

    def get_state(self, data: GraphInputs) -> float | None:
        return None if self._normalizes_rows(data) else data.get_state("norm_scale")

    def fit_state(self, data: GraphInputs) -> float:
        step = data.node_count // scaling.SAMPLE_SIZE + 1
        features = self._take_features(data, slice(None, None, step) if data.is_batched else None)
        return scaling.compute_norm_scale(scaling.apply_log_scaling(features))

    def transform_rows(self, data: GraphInputs, state: float | None, rows: Rows) -> Matrix:
        features = self._take_features(data, rows)
        if self.mode == "sum":
            return features if data.get_state("is_signed") else scaling.normalize_rows(features, 1)
        features = scaling.apply_log_scaling(features)
        if state is None:
            return scaling.normalize_rows(features, 1 if self.mode == "shares" else 2)
        factor = np.float32(state)
        if rows is not None and isinstance(features, np.ndarray):
            return np.multiply(features, factor, out=features)
        return features if factor == 1 else features * factor

    def get_origins(self, data: GraphInputs) -> np.ndarray:
        assert data.encoded is not None
        return np.arange(data.encoded.shape[1])

    def _normalizes_rows(self, data: GraphInputs) -> bool:
        return self.mode == "sum" or data.has_bag_of_words

    def _take_features(self, data: GraphInputs, rows: Rows | slice) -> Matrix:
        return scaling.convert_layout(take_rows(data.features, rows), data.get_state("is_sparse"))


@dataclass(frozen=True)
class _DegreeFeatures(_NodeTransform[DegreeScale]):
    state_names = "degree_scale", "id_index"

    def fit_state(self, data: GraphInputs) -> DegreeScale:
        features = _compute_raw_degree_features(data)
        return DegreeScale.from_features(features, data.symmetric_adjacency)

    def transform_rows(self, data: GraphInputs, state: DegreeScale, rows: Rows) -> np.ndarray:
        return take_rows(data.degree_features, rows)

    def get_origins(self, data: GraphInputs) -> np.ndarray:
        return np.full(len(self.get_state(data).center), DEGREE_ORIGIN)


@dataclass(frozen=True)
class _LogDegrees(_NodeTransform[LogDegreeScale]):
    state_names = ("log_degree_scale",)

    def fit_state(self, data: GraphInputs) -> LogDegreeScale:
        return LogDegreeScale(float(self._compute_logs(data).mean()), is_relative=True)

    def transform_rows(self, data: GraphInputs, state: LogDegreeScale, rows: Rows) -> np.ndarray:
        def compute_features() -> np.ndarray:
            logs = self._compute_logs(data)
            is_relative = state.is_relative and len(logs) >= MIN_REFERENCE_NODES
            return logs - np.float32(logs.mean() if is_relative else state.center)

        return take_rows(data.memoize("log_degrees", compute_features), rows)

    def get_origins(self, data: GraphInputs) -> np.ndarray:
        return np.full(1, DEGREE_ORIGIN)

    def _compute_logs(self, data: GraphInputs) -> np.ndarray:
        return np.log1p(np.diff(data.symmetric_adjacency.indptr), dtype=np.float32)[:, None]


@dataclass(frozen=True)
class _FeatureBins(_NodeTransform[QuantileBins]):
    state_names: ClassVar[tuple[str, ...]] = ("feature_bins",)
    step: ClassVar[float] = 0.0

    def fit_state(self, data: GraphInputs) -> QuantileBins:
        return scaling.fit_quantile_bins(self._get_matrix(data), self.step)

    def transform_rows(self, data: GraphInputs, state: QuantileBins, rows: Rows) -> np.ndarray:
        if not len(state.columns):
            return np.zeros((data.node_count if rows is None else len(rows), 0), np.float32)
        return scaling.encode_piecewise_linear(take_rows(self._get_matrix(data), rows), state)

    def get_origins(self, data: GraphInputs) -> np.ndarray:
        return self.get_state(data).columns

    def _get_matrix(self, data: GraphInputs) -> Any:
        return data.features


@dataclass(frozen=True)
class _DegreeBins(_FeatureBins):
    state_names = "degree_bins", *_DegreeFeatures.state_names
    step = 1 / 32

    def get_origins(self, data: GraphInputs) -> np.ndarray:
        return np.full(len(self.get_state(data).columns), DEGREE_ORIGIN)

    def _get_matrix(self, data: GraphInputs) -> np.ndarray:
        return data.degree_features


@dataclass(frozen=True)
class _SpectralFeatures(_NodeTransform[np.ndarray]):
    state_names = "embedding", "coherence"

    def fit_state(self, data: GraphInputs) -> np.ndarray:
        assert isinstance(data, TrainingInputs)
        dimensions = data.spectral_dimensions
        return spectral.compute_spectral_embedding(data.symmetric_adjacency, 0, dimensions)

    def transform_rows(self, data: GraphInputs, state: np.ndarray, rows: Rows) -> np.ndarray:
        def compute_features() -> np.ndarray:
            matching = data.node_matching
            embedding = spectral.gather_embedding(state, matching.training_rows)
            mask = matching.training_node_mask
            return spectral.interpolate_embedding(data.symmetric_adjacency, embedding, mask)

        return take_rows(data.memoize("spectral_features", compute_features), rows)

    def get_origins(self, data: GraphInputs) -> np.ndarray:
        return np.full(self.get_state(data).shape[1], SPECTRAL_ORIGIN)


def _list_transforms(
    config: InputConfig, has_features: bool
) -> tuple[tuple[_NodeTransform, ...], tuple[_NodeTransform, ...]]:
    """Return the transforms of the given features, and those of the derived ones in order."""
    derived: list[tuple[bool, _NodeTransform]] = [
        (config.degrees, _DegreeFeatures()),
        (config.counts, _LogDegrees()),
        (config.degree_bins, _DegreeBins()),
        (config.bins and has_features, _FeatureBins()),
        (config.spectral, _SpectralFeatures()),
    ]
    given = (_ScaledFeatures(config.scaling),) if has_features else ()
    return given, tuple(transform for is_used, transform in derived if is_used)


def _get_adjacency_key(config: InputConfig) -> tuple[object, ...]:
    channels = config.splits_directions, config.has_identity_channel
    return *channels, config.normalization, config.self_loops, config.gain


def _compute_raw_degree_features(data: GraphInputs) -> np.ndarray:
    """Memoized between fitting the scale and applying it."""
    directed = data.graph.adjacency if data.state.directed else None
    compute = partial(compute_degree_features, data.symmetric_adjacency, directed)
    return data.memoize("raw_degree_features", compute)


def _compute_coherence(data: GraphInputs) -> float:
    rows = data.node_matching.training_rows
    embedding = spectral.gather_embedding(data.get_state("embedding"), rows)
    return spectral.compute_coherence(data.symmetric_adjacency, embedding)


# How each field of ``InputState`` is measured on the training graph.
_FITTERS: dict[str, Callable[[Any], Any]] = {
    "is_sparse": lambda data: scaling.prefers_sparse_layout(data.encoded),
    "is_signed": lambda data: scaling.has_negative_values(data.features),
    "norm_scale": _ScaledFeatures("length").fit_state,
    "feature_bins": _FeatureBins().fit_state,
    "degree_scale": _DegreeFeatures().fit_state,
    "degree_bins": _DegreeBins().fit_state,
    "log_degree_scale": _LogDegrees().fit_state,
    "embedding": _SpectralFeatures().fit_state,
    "coherence": _compute_coherence,
    "id_index": lambda data: IdIndex.from_ids(data.graph.ids),
    "edge_fingerprint": lambda data: EdgeFingerprint.from_graph(
        data.graph.ids, data.symmetric_adjacency
    ),
}
