"""Top-k retrieval of new links: candidate generation, then exact scoring of the candidates."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, final, override

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gcnkit.backends import get_backend
from gcnkit.backends.dispatch import get_thread_count
from gcnkit.backends.pair_operators import PairOperators, SortedGraph, TopK
from gcnkit.kernels.top_k import push_scores, push_walk_probabilities
from gcnkit.sampling.ranking import Ranking, merge_top_k, rank_pairs
from gcnkit.storage.chunking import iterate_chunks

# Up to this many nodes, every pair is scored.
MAX_EXACT_NODES = 1000
# Above this many nodes, there are fewer candidates, and vectors are searched through an index.
LARGE_NODE_COUNT = 100_000
# The default number of candidates from each generator, in a medium and in a large graph.
_CANDIDATE_COUNT, _LARGE_CANDIDATE_COUNT = 100, 20
_CHUNK_SIZE = 1 << 18
# At that default: the clusters that a search reads, and the hubs that are considered.
_PROBE_COUNT, _HUB_COUNT = 12, 1024
# The number of sources that represent a cluster when hubs are scored for it.
_REPRESENTATIVE_COUNT = 2
_CLUSTERS_PER_ROOT, _SAMPLES_PER_CLUSTER, _KMEANS_ITERATIONS = 2, 32, 6


class PairScorer(NamedTuple):
    """A model on one graph, as retrieval uses it.

    Attributes:
        score_pairs: Maps ``[2, P]`` pairs to ``[P]`` scores.
        vectors: ``[N, D]``, if large dot products indicate high scores.
        is_dot_product: Whether the score is exactly that dot product.
    """

    score_pairs: Callable[[np.ndarray], np.ndarray]
    vectors: Tensor | None = None
    is_dot_product: bool = False


class Retriever:
    """Finds each source's highest-scoring non-neighbors, without an ``N x N`` array.

    Args:
        graph: The links that ``scorer`` reads.
        sides: The sides of a pair must sum to 0. A source whose side is not -1, 0 or 1 gets only
            targets in its own connected component.
    """

    def __init__(
        self, scorer: PairScorer, graph: SortedGraph, sides: np.ndarray, backend: PairOperators
    ) -> None:
        self.scorer, self.graph, self.sides, self.backend = scorer, graph, sides, backend
        self.is_large = len(sides) > LARGE_NODE_COUNT
        self._generators: dict[int, _CandidateGenerator] = {}

    def count_candidates(self, k: int) -> int:
        """Return the default number of candidates from each generator. ``N`` means all nodes."""
        if len(self.sides) <= MAX_EXACT_NODES:
            return len(self.sides)
        return max(_LARGE_CANDIDATE_COUNT, 2 * k) if self.is_large else max(_CANDIDATE_COUNT, 3 * k)

    def retrieve_top_k(
        self,
        sources: np.ndarray,
        k: int,
        candidate_count: int | None = None,
        excluded: SortedGraph | None = None,
    ) -> Ranking:
        """Return up to ``k`` pairs for each of the distinct ``sources``.

        Args:
            candidate_count: By default ``count_candidates(k)``. From ``N`` on, the result is exact.
            excluded: The pairs that are never returned. By default the graph's links.
        """
        k, default_count = min(k, len(self.sides)), self.count_candidates(k)
        count = min(max(candidate_count or default_count, k), len(self.sides))
        request = _Request(k, count, max(count // default_count, 1), excluded or self.graph)
        step = max(_CHUNK_SIZE // count, 1)

        def iterate_rankings() -> Iterator[Ranking]:
            for side in np.unique(self.sides[sources]).tolist():
                generator = self._get_generator(side)
                nodes = generator.sort_sources(sources[self.sides[sources] == side])
                for chunk in np.split(nodes.astype(np.int32), range(step, len(nodes), step)):
                    targets = generator.generate_candidates(chunk, request)
                    targets.sort(axis=1)
                    rows, columns = np.nonzero(np.diff(targets, prepend=-1) > 0)
                    pairs = np.stack([chunk[rows], targets[rows, columns]])
                    yield rank_pairs(pairs, self.scorer.score_pairs(pairs))

        return merge_top_k(iterate_rankings(), k)

    def _get_generator(self, side: int) -> _CandidateGenerator:
        if side not in self._generators:
            is_indexed = self.is_large and self.scorer.vectors is not None and abs(side) <= 1
            generator_class = _IndexedCandidateGenerator if is_indexed else _CandidateGenerator
            self._generators[side] = generator_class(self, side)
        return self._generators[side]


class IVFIndex:
    """An inverted-file index: about 2√N centroids from spherical k-means on a sample of N keys.

    Attributes:
        order: The rows of the keys, grouped by cluster and ascending within each.
        offsets: The start of each cluster in ``order``, then the end of the last.
    """

    def __init__(self, keys: Tensor) -> None:
        count = min(int(_CLUSTERS_PER_ROOT * len(keys) ** 0.5), len(keys))
        rows = np.random.default_rng(0).permutation(len(keys))[: count * _SAMPLES_PER_CLUSTER]
        sample = normalize(keys[torch.from_numpy(rows)])
        self.centroids = sample[:count]
        for _ in range(_KMEANS_ITERATIONS):
            clusters = torch.from_numpy(self.find_clusters(sample, 1)[:, 0])
            # The old centroid counts as a member, so that an empty cluster does not move.
            sums = self.centroids.cpu().index_add(0, clusters, sample.cpu())
            self.centroids = normalize(sums).to(keys.device)
        assignments = self.find_clusters(keys, 1)[:, 0]
        non_empty, sizes = np.unique(assignments, return_counts=True)
        self.centroids = self.centroids[torch.from_numpy(non_empty)]
        self.order = np.argsort(assignments, kind="stable")
        self.offsets = np.append(0, sizes.cumsum())

    def find_clusters(self, queries: Tensor, count: int) -> np.ndarray:
        """Return up to ``count`` clusters for each query, the nearest first."""
        out = np.empty((len(queries), min(count, len(self.centroids))), np.int32)
        for rows in iterate_chunks(len(queries), 4 * len(self.centroids)):
            products = queries[rows] @ self.centroids.T
            if count == 1:
                out[rows, 0] = get_backend(products.device).find_row_maxima(products)
            else:
                out[rows] = products.topk(out.shape[1]).indices.numpy(force=True)
        return out


class _Request(NamedTuple):
    """``size`` candidates per generator, which is ``scale`` times the default."""

    k: int
    size: int
    scale: int
    excluded: SortedGraph


class _CandidateGenerator:
    """Candidates for the sources of one side: by walks, by degree and by vector similarity."""

    def __init__(self, retriever: Retriever, side: int) -> None:
        self.scorer, self.sides, self.backend = retriever.scorer, retriever.sides, retriever.backend
        self.is_local = abs(side) > 1
        targets = np.flatnonzero(self.sides == -side).astype(np.int32)
        self.targets = targets[np.argsort(-retriever.graph.degrees[targets], kind="stable")]

    def sort_sources(self, sources: np.ndarray) -> np.ndarray:
        """Return ``sources`` in the order in which their candidates are cheapest to generate."""
        return sources

    def generate_candidates(self, sources: np.ndarray, request: _Request) -> np.ndarray:
        """Return a row of nodes for each source. It may have duplicates, and -1 as padding."""
        if self.is_local:  # Only walks are sure to stay within a component.
            return self._select_by_walks(sources, request)
        is_exact = request.size == len(self.sides)
        if self.scorer.is_dot_product:
            return self._select_by_vectors(sources, request.k, request, is_exact)
        if is_exact:
            return self._select_by_degree(sources, request.size, request.excluded)
        lists = [self._select_by_walks(sources, request), self._select_hubs(sources, request)]
        if self.scorer.vectors is not None:
            lists.append(self._select_by_vectors(sources, request.size, request, is_exact))
            if request.scale > 1:  # What the default candidates miss most often: similar hubs.
                hubs = self.targets[: _HUB_COUNT * request.scale // 4]
                lists.append(self._search_vectors(sources, hubs, request.size, request.excluded))
        return np.hstack(lists)

    @cached_property
    def keys(self) -> Tensor:
        return self._gather_vectors(self.targets)

    def _gather_vectors(self, nodes: np.ndarray) -> Tensor:
        assert self.scorer.vectors is not None
        return self.scorer.vectors[torch.from_numpy(nodes)]

    def _search_vectors(
        self, sources: np.ndarray, targets: np.ndarray, count: int, excluded: SortedGraph
    ) -> np.ndarray:
        queries, keys = self._gather_vectors(sources), self._gather_vectors(targets)
        top = TopK.allocate(len(sources), count)
        self.backend.select_top_k(queries, keys, sources, targets, excluded, top)
        return top.nodes

    def _select_by_walks(self, sources: np.ndarray, request: _Request) -> np.ndarray:
        top, graph = TopK.allocate(len(sources), request.size), request.excluded
        thread_count = get_thread_count(64 * top.nodes.size)
        shape = thread_count, len(self.sides) + 1
        scratch = np.zeros(shape, np.float32), np.empty(shape, np.int32)
        arrays = graph.indptr, graph.indices, self.sides, sources
        push_walk_probabilities(thread_count, *arrays, *scratch, *top)
        return top.nodes

    def _select_hubs(self, sources: np.ndarray, request: _Request) -> np.ndarray:
        count = request.k if request.scale == 1 else request.size // 2
        return self._select_by_degree(sources, count, request.excluded)

    def _select_by_degree(
        self, sources: np.ndarray, count: int, excluded: SortedGraph
    ) -> np.ndarray:
        targets = self.targets[: excluded.degrees[sources].max() + count + 1]
        keys = -torch.arange(len(targets), dtype=torch.float32, device=self.backend.device)[:, None]
        top = TopK.allocate(len(sources), count)
        queries = keys.new_ones(len(sources), 1)
        self.backend.select_top_k(queries, keys, sources, targets, excluded, top)
        return top.nodes

    def _select_by_vectors(
        self, sources: np.ndarray, count: int, request: _Request, is_exact: bool
    ) -> np.ndarray:
        queries, top = self._gather_vectors(sources), TopK.allocate(len(sources), count)
        self.backend.select_top_k(queries, self.keys, sources, self.targets, request.excluded, top)
        return top.nodes


@final
class _IndexedCandidateGenerator(_CandidateGenerator):
    """For a large graph: similar vectors are searched only in the clusters nearest to a source.

    A score also grows with the target's degree or vector norm, which clusters by direction do not
    capture. So the targets with the largest degree or norm are considered too.
    """

    def __init__(self, retriever: Retriever, side: int) -> None:
        super().__init__(retriever, side)
        keys = self._gather_vectors(self.targets)
        self.index, self._hubs = IVFIndex(keys), self.targets
        if self.scorer.is_dot_product:
            self._hubs = self.targets[keys.norm(dim=1).argsort(descending=True).numpy(force=True)]
        del keys
        self._members = self.targets[self.index.order]
        self._member_keys = self._gather_vectors(self._members)
        sources = np.flatnonzero(self.sides == side).astype(np.int32)
        self._clusters = np.zeros(len(self.sides), np.int32)
        self._clusters[sources] = self.index.find_clusters(self._gather_vectors(sources), 1)[:, 0]
        sizes = np.bincount(self._clusters[sources])[:, None]
        offsets = sizes * np.arange(_REPRESENTATIVE_COUNT) // _REPRESENTATIVE_COUNT
        self._representatives = self.sort_sources(sources)[sizes.cumsum(0) - sizes + offsets]

    @override
    def sort_sources(self, sources: np.ndarray) -> np.ndarray:
        return sources[np.argsort(self._clusters[sources], kind="stable")]

    @override
    def _select_hubs(self, sources: np.ndarray, request: _Request) -> np.ndarray:
        """Select the hubs that score highest for the representatives of each source's cluster."""
        clusters, groups = np.unique(self._clusters[sources], return_inverse=True)
        nodes, hubs = self._representatives[clusters], self._hubs[: _HUB_COUNT * request.scale]
        pairs = np.stack([nodes.repeat(len(hubs)), np.tile(hubs, nodes.size)])
        scores = self.scorer.score_pairs(pairs).reshape(*nodes.shape, -1).sum(1)[groups]
        top, graph = TopK.allocate(len(sources), request.size), request.excluded
        arrays = graph.indptr, graph.indices, sources, hubs, scores
        push_scores(get_thread_count(scores.size), *arrays, *top)
        return top.nodes

    @override
    def _select_by_vectors(
        self, sources: np.ndarray, count: int, request: _Request, is_exact: bool
    ) -> np.ndarray:
        if is_exact or len(self.sides) <= self.backend.max_exact_search_size:
            return super()._select_by_vectors(sources, count, request, is_exact)
        queries, top = self._gather_vectors(sources), TopK.allocate(len(sources), count)
        select_top_k, excluded = self.backend.select_top_k, request.excluded
        probes = self.index.find_clusters(queries, _PROBE_COUNT * request.scale)
        order = np.argsort(probes, None, kind="stable")
        clusters, starts = np.unique(probes.ravel()[order], return_index=True)
        groups = np.split(order // probes.shape[1], starts[1:])
        for cluster, rows in zip(clusters, groups, strict=True):
            members = slice(*self.index.offsets[cluster : cluster + 2])
            heaps = TopK(top.scores[rows], top.nodes[rows])
            vectors = queries[torch.from_numpy(rows)], self._member_keys[members]
            select_top_k(*vectors, sources[rows], self._members[members], excluded, heaps)
            top.scores[rows], top.nodes[rows] = heaps
        if not self.scorer.is_dot_product:
            return top.nodes
        hubs = self._hubs[: 4 * _HUB_COUNT * request.scale]
        return np.hstack([self._search_vectors(sources, hubs, count, excluded), top.nodes])
