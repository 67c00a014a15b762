"""Groups of duplicate documents or graphs, which a split must keep in one part."""

import numpy as np
import polars as pl
import scipy.sparse as sp
lazy from scipy.sparse.csgraph import connected_components

from gcnkit.graph import GraphData, Matrix
from gcnkit.preprocessing.text import Tokens
from gcnkit.storage.chunking import iterate_chunks
from gcnkit.storage.term_hashing import combine_hashes, mix_hashes

# MinHash in 12 bands of 3 compares 99% of the pairs whose Jaccard similarity is 0.7.
_BAND_COUNT, _BAND_SIZE = 12, 3
_MIN_SIMILARITY = 0.6
# A larger cluster of distinct texts is a shared template, and not one edited document.
_MAX_VARIANT_COUNT, _MAX_VARIANT_FRACTION = 10, 0.02
_REFINEMENT_ROUNDS = 5
_MAX_TWO_HOP_PATHS = 20_000_000


def group_duplicate_documents(tokens: Tokens) -> np.ndarray:
    """Return for each document the row of the first one that it duplicates, or its own.

    Documents are duplicates if they have the same tokens in any order, or most of their bigrams in
    common. Documents without tokens are not duplicates.
    """
    rows, hashes, document_count = tokens.hashed_tokens
    document_hashes = _sum_by_index(hashes, rows, document_count)
    is_empty = np.bincount(rows, minlength=document_count) == 0
    document_hashes[is_empty] = np.flatnonzero(is_empty)
    exact = _find_first_equal(document_hashes)

    sources, targets = _find_similar_pairs(tokens)
    edges = np.ones(len(sources)), (exact[sources], exact[targets])
    clusters = connected_components(sp.coo_array(edges, (document_count,) * 2), directed=False)[1]
    variant_counts = np.bincount(clusters)[clusters[exact]]
    is_template = variant_counts > max(_MAX_VARIANT_COUNT, _MAX_VARIANT_FRACTION * document_count)
    return np.where(is_template, exact, _find_first_equal(clusters[exact]))


def _find_similar_pairs(tokens: Tokens) -> np.ndarray:
    """Return ``[2, pairs]`` documents whose bigram sets are similar, estimated by MinHash."""
    rows, hashes, _ = tokens.hash_bigrams()
    offsets = np.flatnonzero(np.diff(rows, prepend=-1))
    factors = mix_hashes(np.arange(_BAND_COUNT * _BAND_SIZE, dtype=np.uint64)) | np.uint64(1)
    signatures = np.stack([np.minimum.reduceat(hashes * f, offsets) for f in factors], axis=1)
    pairs = []
    for band in np.split(signatures, _BAND_COUNT, axis=1):
        first_rows = _find_first_equal(band.sum(axis=1))
        later = np.flatnonzero(first_rows != np.arange(len(band)))
        similarity = (signatures[later] == signatures[first_rows[later]]).mean(axis=1)
        pairs.append(np.stack([later, first_rows[later]])[:, similarity >= _MIN_SIMILARITY])
    return rows[offsets][np.hstack(pairs)]


def group_duplicate_graphs(
    collection: GraphData,
    node_features: Matrix,
    edge_features: Matrix,
    endpoints: np.ndarray,
    graph_features: Matrix,
) -> np.ndarray:
    """Return for each graph the row of the first one with the same Weisfeiler-Leman hash.

    The hash covers directions, weights and features, and depends on neither the ids nor the order
    of the nodes. Isomorphic graphs always share it.

    Args:
        edge_features: One row for each item of `endpoints`, which are node indices.
    """
    graph_index, graph_count = collection.graph_index, graph_features.shape[0]
    assert graph_index is not None
    incident = _sum_by_index(_hash_rows(edge_features), endpoints, len(graph_index))
    colors = combine_hashes(_hash_rows(node_features), incident)
    graph_hashes = _hash_rows(graph_features)

    def group_graphs(colors: np.ndarray) -> np.ndarray:
        totals = _sum_by_index(_refine_colors(collection, colors), graph_index, graph_count)
        return _find_first_equal(combine_hashes(graph_hashes, totals))

    groups = group_graphs(colors)
    # Color refinement cannot separate regular graphs, so colliding graphs get cycle counts too.
    nodes = np.flatnonzero((np.bincount(groups)[groups] > 1)[graph_index])
    if not len(nodes):
        return groups
    colors[nodes] += _hash_cycle_counts(collection.undirected_adjacency[nodes][:, nodes])
    return group_graphs(colors)


def _refine_colors(collection: GraphData, colors: np.ndarray) -> np.ndarray:
    """Hash each node's color with the multiset of its neighbors' colors, repeatedly."""
    adjacency = collection.adjacency
    weights = mix_hashes(adjacency.data.view(np.uint32).astype(np.uint64)) | np.uint64(1)
    matrix = sp.csr_array((weights, adjacency.indices, adjacency.indptr), adjacency.shape)
    for _ in range(_REFINEMENT_ROUNDS):
        messages = mix_hashes(colors)
        colors = combine_hashes(messages, matrix @ messages)
        if collection.directed:
            colors = combine_hashes(colors, matrix.T @ messages)
    return colors


def _hash_cycle_counts(adjacency: sp.csr_array) -> np.ndarray:
    """Hash each node's component size and, if affordable, its closed walks of length 3 and 4."""
    components = connected_components(adjacency, directed=False)[1]
    hashes = mix_hashes(np.bincount(components)[components].astype(np.uint64))
    if np.square(np.diff(adjacency.indptr), dtype=np.float64).sum() <= _MAX_TWO_HOP_PATHS:
        pattern = adjacency.astype(bool).astype(np.uint64)
        paths = pattern @ pattern
        for factor in (pattern, paths):
            hashes = combine_hashes(hashes, paths.multiply(factor).sum(axis=1).astype(np.uint64))
    return hashes


def _hash_rows(matrix: Matrix) -> np.ndarray:
    """Return a uint64 hash of each row of a float32 matrix."""
    factors = mix_hashes(np.arange(matrix.shape[1], dtype=np.uint64)) | np.uint64(1)
    if isinstance(matrix, np.ndarray):
        hashes = np.zeros(len(matrix), np.uint64)
        for rows in iterate_chunks(len(matrix), matrix.shape[1], cached=True):
            hashes[rows] = _hash_floats(matrix[rows]) @ factors
        return mix_hashes(hashes)
    bits = sp.csr_array((_hash_floats(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
    return mix_hashes(bits @ factors)


def _hash_floats(values: np.ndarray) -> np.ndarray:
    bits = values.astype(np.float32).view(np.uint32).astype(np.uint64)
    return np.where(values == 0, np.uint64(0), mix_hashes(bits))


def _sum_by_index(hashes: np.ndarray, index: np.ndarray, size: int) -> np.ndarray:
    """Return the wrapping sum of `hashes` for each value of `index`: a hash of that multiset."""
    totals = np.zeros(size, np.uint64)
    np.add.at(totals, index, hashes)
    return totals


def _find_first_equal(keys: np.ndarray) -> np.ndarray:
    """Return for each key the position of its first occurrence."""
    frame = pl.DataFrame({"key": keys}).with_row_index("row")
    return frame.select(pl.col("row").min().over("key")).to_series().to_numpy().astype(np.int64)
