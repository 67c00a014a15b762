"""A graph's links as unordered pairs, and their split into training, validation and test."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from gcnkit.backends import TorchBackend
from gcnkit.errors import InputError
from gcnkit.formatting import format_count
from gcnkit.graph import EdgeStore, GraphData
from gcnkit.io.reading.matrices import merge_edges
from gcnkit.preprocessing.bipartite import UNKNOWN_SIDE
from gcnkit.preprocessing.splits import validate_split_sizes
from gcnkit.sampling.negatives import NegativeSampler, build_symmetric_matrix, encode_pairs

_MAX_CORRUPTION_ATTEMPTS = 16


@dataclass(frozen=True, eq=False)
class Links:
    """Distinct ``[2, L]`` int32 pairs, the lower node first, with their weights and first times.

    Attributes:
        edges: The edges that were merged into these links. None for a selection of the links.
    """

    pairs: np.ndarray
    weights: np.ndarray
    node_count: int
    times: np.ndarray | None = None
    edges: EdgeStore | None = None

    @classmethod
    def from_graph(cls, graph: GraphData) -> Self:
        """Drop self-loops, and merge opposite edges with the larger weight and the earlier time."""
        edges = np.stack(graph.adjacency.tocoo().coords).astype(np.int32)
        weights, times = graph.adjacency.data, graph.edge_times
        rows = np.flatnonzero(edges[0] != edges[1] if graph.directed else edges[0] < edges[1])
        if not graph.directed or not len(rows):
            times = None if times is None else times[rows]
            return cls(edges.take(rows, 1), weights[rows], graph.num_nodes, times, graph.edge_store)
        edges.sort(axis=0)
        rows = rows[np.argsort(encode_pairs(edges[:, rows]))]
        starts = np.flatnonzero(np.diff(encode_pairs(edges[:, rows]), prepend=-1))
        times = None if times is None else np.minimum.reduceat(times[rows], starts)
        weights = np.maximum.reduceat(weights[rows], starts)
        return cls(edges.take(rows[starts], 1), weights, graph.num_nodes, times, graph.edge_store)

    def __len__(self) -> int:
        return len(self.weights)

    def select_rows(self, rows: np.ndarray) -> Self:
        return type(self)(self.pairs.take(rows, 1), self.weights[rows], self.node_count)

    def to_matrix(self) -> sp.csr_array:
        return build_symmetric_matrix(self.pairs, self.node_count, self.weights)


class LabeledPairs(NamedTuple):
    """Links and non-links.

    Attributes:
        unscored_count: The held-out links that are left out, as an endpoint has no earlier link.
    """

    links: np.ndarray
    non_links: np.ndarray
    unscored_count: int = 0

    @property
    def pairs(self) -> np.ndarray:
        return np.hstack([self.links, self.non_links])

    @property
    def link_count(self) -> int:
        return self.links.shape[1]

    @property
    def is_link(self) -> np.ndarray:
        return np.arange(self.link_count + self.non_links.shape[1]) < self.link_count


class TrainingLinks(NamedTuple):
    """``negatives`` excludes held-out links and non-links alike, and so reveals neither."""

    links: Links
    negatives: NegativeSampler


class LinkSplit(NamedTuple):
    train: TrainingLinks
    val: LabeledPairs
    test: LabeledPairs


def split_links(
    links: Links,
    sides: np.ndarray,
    val_size: float,
    test_size: float,
    seed: int,
    backend: TorchBackend,
    has_features: bool = False,
) -> LinkSplit:
    """Hold out random links, or the latest if they have times, with as many non-links.

    In a temporal split, a node without training links is *new*. Non-links are sampled among the
    other nodes, since a degree of 0 would otherwise reveal the label. A held-out link of a new node
    is scored only if ``has_features`` and its other endpoint is not new, against a non-link of the
    same new node. A training link has only the weight of the edges that precede all held-out links.
    """
    rng, fractions = np.random.default_rng(seed), np.array([val_size, test_size])
    validate_split_sizes(val_size, test_size, "links")
    if not len(links):
        raise InputError("The graph has no edge between two different nodes, so no link to learn.")
    sampler = _build_sampler(links, sides, backend)
    train_rows, *held_out_rows = _split_rows(links, fractions, rng)
    train = links.select_rows(np.sort(train_rows))
    held_out = [links.pairs.take(rows, 1) for rows in held_out_rows]
    is_new = np.zeros(links.node_count, bool)
    if links.times is not None:
        if links.edges is not None and len(train) < len(links):
            cutoff = links.times[np.concatenate(held_out_rows)].min()
            train = _drop_later_weights(train, links.edges, cutoff)
        is_new = np.bincount(train.pairs.ravel(), minlength=links.node_count) == 0
        sides = np.where(is_new, np.int8(UNKNOWN_SIDE), sides)
        sampler = _build_sampler(links, sides, backend)
    scored = [pairs[:, ~is_new[pairs].any(0)] for pairs in held_out]
    negatives = _sample_negatives(sampler, [pairs.shape[1] for pairs in scored], rng)

    parts = []
    for pairs, positives, non_links in zip(held_out, scored, negatives, strict=True):
        if has_features and is_new.any():
            cold = _corrupt_cold_links(pairs, is_new, sides, sampler, rng)
            positives = np.hstack([positives, cold.links])
            non_links = np.hstack([non_links, cold.non_links])
        parts.append(LabeledPairs(positives, non_links, pairs.shape[1] - positives.shape[1]))
    sampler = NegativeSampler(np.hstack([links.pairs, *negatives]), sides, backend)
    return LinkSplit(TrainingLinks(train, sampler), *parts)


def _drop_later_weights(links: Links, edges: EdgeStore, cutoff: float) -> Links:
    """Merge the weights of ``links`` again, from the ``edges`` that are dated before ``cutoff``."""
    if (rows := edges.rows) is not None:
        sources, targets, weights, times = rows.sources, rows.targets, rows.weights, rows.times
    elif edges.has_later_repeats:
        raise InputError(
            "The weights of this prepared graph may include repeated edges from the held-out "
            "period, and it stores only each edge's first time. Fit on the edge table itself, with "
            "`time`, or run gcnkit prepare again with the weight column in `ignore`."
        )
    elif edges.directed and edges.is_weighted:  # The opposite edge may be later and heavier.
        sources, targets = edges.adjacency.tocoo().coords
        weights, times = edges.adjacency.data, edges.times
    else:
        return links
    assert weights is not None
    assert times is not None
    mask = times < cutoff
    matrix = merge_edges(sources[mask], targets[mask], weights[mask], links.node_count, False, [])
    return replace(links, weights=matrix[*links.pairs])


def _build_sampler(links: Links, sides: np.ndarray, backend: TorchBackend) -> NegativeSampler:
    if not (sampler := NegativeSampler(links.pairs, sides, backend)).count:
        raise InputError(
            "The graph is complete: every pair that could be linked is. There are no non-edges to "
            "learn from or to recommend."
        )
    return sampler


def _split_rows(links: Links, fractions: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the rows of the training, validation and test links."""
    counts = np.rint(fractions * len(links)).astype(int)
    if counts.sum() >= len(links) or not counts[fractions > 0].all():
        raise InputError(
            f"The graph is too small to split: {format_count(len(links), 'link')} cannot give one "
            f"each to training, `val_size={fractions[0]}` and `test_size={fractions[1]}`. Give "
            "other fractions, or set both to 0 to train without a score."
        )
    boundaries = len(links) - np.array([counts.sum(), counts[1]])
    order = rng.permutation(len(links))
    if links.times is not None:
        order = np.argsort(links.times, kind="stable")
        boundaries = _align_boundaries(links.times[order], boundaries)
    return np.split(order, boundaries)


def _align_boundaries(times: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    """Move ``boundaries`` to where the sorted ``times`` change. Distinct ones stay distinct."""
    changes = np.flatnonzero(np.diff(times)) + 1
    inner = np.unique(boundaries[boundaries < len(times)])
    if len(changes) < len(inner):
        raise InputError(
            f"The links have only {format_count(len(changes) + 1, 'distinct time')}, and training, "
            "validation and test each need their own. Give finer times with `time`, or set "
            "`val_size=0`."
        )
    aligned = boundaries.copy()
    for earlier_count, boundary in reversed(list(enumerate(inner))):
        index = earlier_count + np.abs(changes[earlier_count:] - boundary).argmin()
        aligned[boundaries == boundary], changes = changes[index], changes[:index]
    return aligned


def _sample_negatives(
    sampler: NegativeSampler, link_counts: list[int], rng: np.random.Generator
) -> list[np.ndarray]:
    """Return disjoint non-links for validation and test, leaving at least one for training."""
    counts = np.array(link_counts)
    if counts.sum() >= sampler.count:
        counts = counts * (sampler.count - 1) // counts.sum()
        if np.count_nonzero(counts) < np.count_nonzero(link_counts):
            raise InputError(
                "The graph is nearly complete, and has too few non-edges to split: "
                f"{sampler.count}. Set `val_size=0` and `test_size=0` to train without a score."
            )
    return np.hsplit(sampler.sample_distinct_pairs(int(counts.sum()), rng), counts[:1])


def _corrupt_cold_links(
    pairs: np.ndarray,
    is_new: np.ndarray,
    sides: np.ndarray,
    sampler: NegativeSampler,
    rng: np.random.Generator,
) -> LabeledPairs:
    """Return the ``pairs`` with one new endpoint, each with a non-link that replaces the other."""
    pairs = pairs[:, is_new[pairs].sum(0) == 1]
    new_nodes, old_nodes = np.where(is_new[pairs[0]], pairs, pairs[::-1])
    replacements = np.full_like(old_nodes, -1)
    for side in np.unique(sides[old_nodes]):
        nodes, rows = np.flatnonzero(sides == side), np.flatnonzero(sides[old_nodes] == side)
        for _ in range(_MAX_CORRUPTION_ATTEMPTS):
            samples = rng.choice(nodes, len(rows))
            is_linked = sampler.excluded.matrix[new_nodes[rows], samples]
            replacements[rows[~is_linked]] = samples[~is_linked]
            if not len(rows := rows[is_linked]):
                break
    is_found = replacements >= 0
    return LabeledPairs(pairs[:, is_found], np.stack([new_nodes, replacements])[:, is_found])
