"""The spectral embedding: the leading singular vectors of the normalized adjacency.

It is meaningful only in the graph that it was computed on. A model therefore stores it, gives a
new node the mean of its neighbors' rows, and checks that a graph matches the training graph.
"""

import numpy as np
import scipy.sparse as sp
import torch

from gcnkit.backends.cpu.memory import reuse_buffers
from gcnkit.nn.adjacency import Adjacency
from gcnkit.nn.normalization import normalize_adjacency
from gcnkit.storage import chunking

DIMENSIONS = 64
# How many hops from the training nodes the embedding is interpolated.
INTERPOLATION_HOPS = 3
_ITERATIONS, _PRODUCTS_PER_ITERATION = 8, 4


def compute_spectral_embedding(
    adjacency: sp.csr_array, seed: int, dimensions: int = DIMENSIONS
) -> np.ndarray:
    """Return ``[N, dimensions]`` float16 unit rows for a symmetric ``adjacency``.

    The method is subspace iteration. Isolated nodes get zeros.
    """
    node_count = adjacency.shape[0]
    degrees = adjacency.sum(1)
    # Without regularized degrees, each small component and dangling path would take a vector.
    scales = sp.diags_array((degrees + (degrees.mean() or 1)) ** -0.5, dtype=np.float32)
    matrix = Adjacency.from_scipy((scales @ adjacency @ scales).sorted_indices())
    generator = torch.Generator().manual_seed(seed)
    basis = torch.randn(node_count, dimensions + 8, generator=generator, dtype=torch.float32)
    chunks = list(chunking.iterate_chunks(node_count, basis.shape[1], cached=True))
    with reuse_buffers():
        for _ in range(_ITERATIONS):
            for _ in range(_PRODUCTS_PER_ITERATION):
                basis = matrix @ basis
            _orthonormalize_columns(basis, chunks)
    embedding = torch.empty(node_count, dimensions, dtype=torch.float16)
    for chunk in chunks:
        embedding[chunk] = torch.from_numpy(_normalize_rows(basis[chunk, -dimensions:].numpy()))
    return embedding.numpy()


def gather_embedding(embedding: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return ``embedding[rows]`` as float32, with zeros where ``rows`` is -1."""
    gathered = np.empty((len(rows), embedding.shape[1]), np.float32)
    # PyTorch converts float16 many times faster than NumPy.
    torch.from_numpy(gathered).copy_(torch.from_numpy(embedding.take(rows, axis=0)))
    gathered[rows < 0] = 0
    return gathered


def interpolate_embedding(
    adjacency: sp.csr_array, embedding: np.ndarray, known_mask: np.ndarray
) -> np.ndarray:
    """Return features for all nodes from a float32 ``embedding``, zero outside ``known_mask``."""
    if not known_mask.all():
        mean = normalize_adjacency(adjacency, normalization="mean", self_loops="none")
        for _ in range(INTERPOLATION_HOPS):
            neighbor_means = _normalize_rows((mean @ torch.from_numpy(embedding)).numpy())
            embedding = np.where(known_mask[:, None], embedding, neighbor_means)
    return embedding * np.float32(embedding.shape[1] ** 0.5 / 2)


def compute_coherence(adjacency: sp.csr_array, embedding: np.ndarray) -> float:
    """Return how well the edges agree with a float32 ``embedding``: about 0 if unrelated.

    It is the mean centered inner product between the ends of two-step walks, which also suits
    bipartite graphs. Walks that return to their start are left out.
    """
    is_embedded = embedding.any(axis=1)
    if not is_embedded.any():
        return 0.0
    weights = is_embedded.astype(np.float32)
    centered = embedding - embedding.sum(0) / weights.sum()
    centered[~is_embedded] = 0
    sums = (Adjacency.from_scipy(adjacency) @ torch.from_numpy(centered)).numpy()
    squares = adjacency.power(2)
    total = np.einsum("ij,ij->i", sums, sums) - squares @ np.einsum("ij,ij->i", centered, centered)
    pairs = (adjacency @ weights) ** 2 - squares @ weights
    has_pairs = pairs > 1e-4 * (squares @ weights)
    return float(np.mean(total[has_pairs] / pairs[has_pairs])) if has_pairs.any() else 0.0


def _orthonormalize_columns(basis: torch.Tensor, chunks: list[slice]) -> None:
    """Rotate ``basis`` in place by the eigenvectors of its Gram matrix, smallest first."""
    gram = sum(block.T @ block for block in (basis[chunk].double() for chunk in chunks))
    eigenvalues, rotation = torch.linalg.eigh(gram)
    is_significant = eigenvalues > eigenvalues[-1] * 1e-10
    rotation = rotation * torch.where(is_significant, eigenvalues.rsqrt(), 0)
    for chunk in chunks:
        basis[chunk] = basis[chunk].double() @ rotation


def _normalize_rows(matrix: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / np.where(norms > 0, norms, 1)
