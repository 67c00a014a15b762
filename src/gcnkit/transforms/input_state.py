"""What a network asks of a graph, and the fitted state behind those inputs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gcnkit.modelfile import stored_as
from gcnkit.transforms.degree_features import DegreeScale
from gcnkit.transforms.feature_scaling import QuantileBins
from gcnkit.transforms.node_matching import EdgeFingerprint, IdIndex


@dataclass(frozen=True, kw_only=True)
class InputConfig:
    """The adjacency and the features that a network reads.

    Attributes:
        normalization: As in ``normalize_adjacency``. None leaves the graph out.
        self_loops: As in ``normalize_adjacency``.
        gain: A factor on the normalized adjacency. A mean over neighbors varies less than a
            node's own state, and is learned slowly beside it without this.
        scaling: ``sum`` is the paper's: rows of non-negative features sum to 1. ``length`` gives
            bag-of-words rows unit L2 norm, and limits the mean norm of other features. ``shares``
            is the same, but with unit L1 norm for bag-of-words rows.
        degrees: Add the degree features: degrees, triangles and PageRank.
        counts: Add the log degree alone, which needs no copy of the graph.
        spectral: Add the spectral embedding.
        bins: Add a piecewise-linear encoding of each numeric feature.
        degree_bins: Add such an encoding of the degree features.
    """

    normalization: Literal["symmetric", "mean"] | None = "symmetric"
    self_loops: Literal["missing", "add", "none"] = "missing"
    gain: float = 1.0
    scaling: Literal["sum", "shares", "length"] = "length"
    degrees: bool = False
    counts: bool = False
    spectral: bool = False
    bins: bool = False
    degree_bins: bool = False

    @property
    def splits_directions(self) -> bool:
        """Whether a directed graph gives one channel per direction."""
        return False

    @property
    def has_identity_channel(self) -> bool:
        """Whether the operator's last channel is the identity matrix."""
        return False


@stored_as("log_degree_scale")
@dataclass(frozen=True)
class LogDegreeScale:
    """The mean log degree. If ``is_relative``, any graph but a tiny one supplies its own."""

    center: float
    is_relative: bool


@stored_as("input_state")
@dataclass(frozen=True, eq=False, kw_only=True)
class InputState:
    """What was measured on the training graph. A field is None if no network needs it.

    Attributes:
        directed, weighted: Properties of the training graph.
        is_sparse: Whether the encoded features are in the CSR layout.
        is_signed: Whether they have negative values.
        norm_scale: The factor on features other than bag-of-words.
        embedding: The ``[N, D]`` float16 spectral embedding.
        coherence: Its ``compute_coherence`` with the training graph.
    """

    directed: bool
    weighted: bool
    is_sparse: bool | None = None
    is_signed: bool | None = None
    norm_scale: float | None = None
    feature_bins: QuantileBins | None = None
    degree_scale: DegreeScale | None = None
    degree_bins: QuantileBins | None = None
    log_degree_scale: LogDegreeScale | None = None
    id_index: IdIndex | None = None
    edge_fingerprint: EdgeFingerprint | None = None
    embedding: np.ndarray | None = None
    coherence: float | None = None
