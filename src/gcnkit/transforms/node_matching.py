"""Matching a graph's nodes and edges with those of the training graph, through hashed ids."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
import scipy.sparse as sp
lazy from scipy.sparse.csgraph import connected_components

from gcnkit.modelfile import stored_as
from gcnkit.storage.id_hashing import compute_id_key, find_hashes, hash_ids
from gcnkit.transforms.spectral import INTERPOLATION_HOPS

# A graph with this fraction of the training nodes counts as the training graph, grown.
_MIN_GROWN_FRACTION = 0.9
_MAX_FINGERPRINT_EDGES = 1024


@stored_as("id_index")
@dataclass(frozen=True, eq=False)
class IdIndex:
    """The keyed hash of each training id, in row order."""

    key: str
    hashes: np.ndarray

    @classmethod
    def from_ids(cls, ids: pl.Series) -> Self:
        key = compute_id_key(ids)
        return cls(key, hash_ids(ids, key))

    def __len__(self) -> int:
        return len(self.hashes)

    def find_rows(self, ids: pl.Series) -> np.ndarray:
        """Return the training row of each of ``ids``, or -1."""
        if len(ids) == len(self) and compute_id_key(ids) == self.key:
            return np.arange(len(ids))
        return find_hashes(hash_ids(ids, self.key), self.hashes)


@stored_as("edge_fingerprint")
@dataclass(frozen=True, eq=False)
class EdgeFingerprint:
    """A sample of the training edges, by which a model recognizes the training graph.

    Attributes:
        key: Differs from the key of the ``IdIndex``, so that the file alone does not relate the
            endpoints to the rows of per-node weights.
        endpoints: ``[K, 2]`` hashed ids.
    """

    key: str
    endpoints: np.ndarray

    @classmethod
    def from_graph(cls, ids: pl.Series, adjacency: sp.csr_array) -> Self:
        """Sample one edge each from up to 1,024 nodes. Self-loops are left out."""
        rng, degrees = np.random.default_rng(0), np.diff(adjacency.indptr)
        sources = rng.permutation(np.flatnonzero(degrees))[:_MAX_FINGERPRINT_EDGES]
        targets = adjacency.indices[adjacency.indptr[sources] + rng.integers(degrees[sources])]
        rows = np.stack([sources, targets], axis=1)[sources != targets]
        key = f"edges:{compute_id_key(ids)}"
        endpoints = hash_ids(ids.gather(rows.ravel()), key).reshape(-1, 2)
        # The sampling order is reproducible, and would reveal the rows.
        return cls(key, endpoints[np.argsort(endpoints[:, 0])])

    def compute_overlap(self, ids: pl.Series, adjacency: sp.csr_array) -> float:
        """Return the fraction of the sampled edges that ``adjacency`` has.

        Only edges with both endpoints in ``ids`` count. Without any, the result is 1.
        """
        rows = find_hashes(self.endpoints, hash_ids(ids, self.key))
        sources, targets = rows[(rows >= 0).all(1)].T
        return float(np.mean(adjacency[sources, targets] != 0)) if len(sources) else 1.0


@dataclass(frozen=True, eq=False)
class NodeMatching:
    """The relation of a graph's nodes to the training nodes.

    Attributes:
        adjacency: The graph's symmetric adjacency.
        training_rows: ``[N]`` rows in the training graph, -1 for new nodes.
        training_node_count: The number of nodes of the training graph.
    """

    adjacency: sp.csr_array
    training_rows: np.ndarray
    training_node_count: int

    @cached_property
    def training_node_mask(self) -> np.ndarray:
        return self.training_rows >= 0

    @property
    def contains_training_graph(self) -> bool:
        """Whether the graph has nearly all the training nodes."""
        count = int(np.count_nonzero(self.training_node_mask))
        return count >= _MIN_GROWN_FRACTION * self.training_node_count

    @cached_property
    def unreachable_nodes(self) -> np.ndarray:
        """The new nodes that are too far from every training node to interpolate an embedding."""
        return np.flatnonzero(
            ~expand_mask(self.adjacency, self.training_node_mask, INTERPOLATION_HOPS)
        )

    def build_identity_features(self) -> sp.csr_array:
        """Return ``[N, training_node_count]`` one-hot rows. New nodes get an empty row."""
        mask = self.training_node_mask
        values, indptr = np.ones(mask.sum(), np.float32), np.append(0, mask.cumsum())
        shape = len(mask), self.training_node_count
        return sp.csr_array((values, self.training_rows[mask], indptr), shape)


def expand_mask(adjacency: sp.csr_array, mask: np.ndarray, hop_count: int) -> np.ndarray:
    """Return the mask of the nodes within ``hop_count`` hops of a node in ``mask``."""
    for _ in range(hop_count):
        if mask.all():
            break
        mask = mask | (adjacency @ mask.astype(np.float32) > 0)
    return mask


def label_components(adjacency: sp.csr_array) -> np.ndarray:
    """Return the connected component of each node of a symmetric ``adjacency``."""
    # Strong components are the same here, and need no transposed copy.
    return connected_components(adjacency, connection="strong")[1]
