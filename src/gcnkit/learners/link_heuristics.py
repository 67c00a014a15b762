"""Link scores that need no training: the baselines, and the fallback of a link model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import scipy.sparse as sp
import torch

from gcnkit.backends.dispatch import get_thread_count, to_array
from gcnkit.backends.pair_operators import SortedGraph, TopK
from gcnkit.kernels.top_k import push_scores
from gcnkit.modelfile import stored_as
from gcnkit.nn.adjacency import Adjacency
from gcnkit.sampling.ranking import Ranking, merge_top_k, rank_pairs
from gcnkit.training.context import RunContext
from gcnkit.training.learner import FitResult, TrainingSplit

type HeuristicName = Literal["adamic_adar", "common_neighbours", "popularity", "constant"]

_CHUNK_ENTRIES, _MIN_CHUNK_SOURCES = 1 << 22, 16
# Above this many two-hop paths, scoring every node may be cheaper than listing the paths.
_MAX_LISTED_PATHS = 20_000_000
# The cost of a listed path and of a scored node, in multiplications of a sparse product.
_PATH_COST, _NODE_COST = 50, 20


class LinkGraph(Protocol):
    """The known links, and each node's side as from ``find_sides``."""

    @property
    def graph(self) -> SortedGraph: ...
    @property
    def sides(self) -> np.ndarray: ...


@stored_as("link_heuristic")
@dataclass(frozen=True)
class LinkHeuristic:
    """A ``Learner`` that is its own ``Predictor``. It ignores edge weights.

    ``popularity`` is the product of the two degrees, and ``constant`` ties all pairs.
    """

    name: HeuristicName

    def estimate_cost(self, dataset: LinkGraph, split: TrainingSplit, context: RunContext) -> float:
        return 0.0

    def fit_predictor(
        self, dataset: LinkGraph, split: TrainingSplit, context: RunContext
    ) -> FitResult:
        return FitResult(self)

    def predict_rows(self, dataset: LinkGraph, rows: np.ndarray, context: RunContext) -> np.ndarray:
        """Return ``log(1 + score)`` for the ``[2, P]`` pairs ``rows``, as logits."""
        if self.name == "constant":
            return np.zeros(rows.shape[1])
        if self.name == "popularity":
            return np.log1p(dataset.graph.degrees[rows].prod(0, np.float64))
        pairs = torch.from_numpy(rows).to(context.backend.device)
        counts = context.backend.count_paths(dataset.graph, pairs).numpy(force=True)
        return np.log1p(counts[:, int(self.name == "adamic_adar")], dtype=np.float64)

    def retrieve_top_k(
        self, dataset: LinkGraph, sources: np.ndarray, k: int, excluded: SortedGraph
    ) -> Ranking:
        """Return each source's exact top ``k`` among the pairs that are not ``excluded``."""
        graph = dataset.graph
        if self.name == "popularity":
            return merge_top_k(_rank_by_degree(dataset, excluded, sources, k), k)
        if dataset.sides.any():  # The two sides share no neighbors.
            return merge_top_k([], k)
        ones = np.ones(len(graph.indices), np.float32)
        links = sp.csr_array((ones, graph.indices, graph.indptr), graph.matrix.shape)
        weights = np.ones(len(graph.degrees))
        if self.name == "adamic_adar":
            weights /= np.log(graph.degrees.clip(2))
        path_count = (links @ graph.degrees.astype(np.float64))[sources].sum()
        scoring_cost = len(sources) * (links.nnz + _NODE_COST * len(weights))
        if path_count > max(_MAX_LISTED_PATHS, scoring_cost / _PATH_COST):
            return merge_top_k(_rank_all_nodes(links, weights, excluded, sources, k), k)
        return merge_top_k(_rank_two_hop_nodes(links, weights, excluded, sources), k)


def _rank_two_hop_nodes(
    links: sp.csr_array, weights: np.ndarray, excluded: SortedGraph, sources: np.ndarray
) -> Iterator[Ranking]:
    """Rank by the summed ``weights`` of the common neighbors, through a sparse product."""
    weighted = sp.diags_array(weights) @ links
    for chunk in _split_sources(sources, len(weights), 1):
        sums = links[chunk] @ weighted
        sums = (sums - sums * (excluded.matrix[chunk] != 0)).tocoo()
        pairs = np.stack([chunk[sums.row], sums.col])
        is_new = (sums.data > 0) & (pairs[0] != pairs[1])
        yield rank_pairs(pairs[:, is_new], sums.data[is_new])


def _rank_all_nodes(
    links: sp.csr_array, weights: np.ndarray, excluded: SortedGraph, sources: np.ndarray, k: int
) -> Iterator[Ranking]:
    """Rank as ``_rank_two_hop_nodes`` does, through a product with a dense matrix."""
    adjacency, targets = Adjacency.from_scipy(links), np.arange(len(weights), dtype=np.int32)
    for chunk in _split_sources(sources.astype(np.int32), len(weights), _MIN_CHUNK_SOURCES):
        neighbor_weights = (links[chunk] * weights).astype(np.float32).T.toarray("C")
        sums = to_array((adjacency @ torch.from_numpy(neighbor_weights)).T)
        top = TopK.allocate(len(chunk), min(k, len(weights)))
        top.scores.fill(0)
        arrays = excluded.indptr, excluded.indices, chunk, targets, sums
        push_scores(get_thread_count(sums.size), *arrays, *top)
        mask = top.nodes >= 0
        yield rank_pairs(np.stack([chunk.repeat(mask.sum(1)), top.nodes[mask]]), top.scores[mask])


def _split_sources(sources: np.ndarray, node_count: int, min_size: int) -> list[np.ndarray]:
    step = max(_CHUNK_ENTRIES // node_count + 1, min_size)
    return np.split(sources, range(step, len(sources), step))


def _rank_by_degree(
    dataset: LinkGraph, excluded: SortedGraph, sources: np.ndarray, k: int
) -> Iterator[Ranking]:
    """Rank enough of the other side's highest-degree nodes to leave ``k`` after exclusion."""
    degrees, sides = dataset.graph.degrees, dataset.sides
    for side in (1, -1):
        nodes, targets = sources[sides[sources] == side], np.flatnonzero(sides == -side)
        targets = targets[np.argsort(-degrees[targets], kind="stable")]
        counts = (excluded.degrees[nodes] + min(k, len(targets))).clip(max=len(targets))
        indices = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        if len(indices):
            pairs = np.stack([nodes.repeat(counts), targets[indices]])
            pairs = pairs[:, excluded.matrix[*pairs] == 0]
            yield rank_pairs(pairs, degrees[pairs[1]])
