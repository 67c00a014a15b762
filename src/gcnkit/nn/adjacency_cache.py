"""A cache that normalizes a graph once, however many layers and steps use it.

An entry lives as long as the caller's tensor. It is reused only if the edges and weights still
equal a private copy, since a tensor can be modified without changing its version counter.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gcnkit.backends.dispatch import is_transform_active
from gcnkit.nn.adjacency import Adjacency
from gcnkit.nn.edges import Edges, are_tensors_equal, gather_edges
from gcnkit.nn.normalization import NormalizationScheme
from gcnkit.nn.pattern import Layout

# Enough for the graphs of one training step, without copying a data set of many graphs.
_MAX_ENTRY_COUNT = 8


class CacheEntry(NamedTuple):
    """An adjacency, with a copy of everything that it was built from."""

    settings: tuple[Any, ...]
    edges: Edges
    layout: Layout
    adjacency: Adjacency | None


_entries: dict[tuple[Any, ...], tuple[weakref.ref[Any], CacheEntry]] = {}


def _store_entry(key: tuple[Any, ...], graph: Any, entry: CacheEntry) -> None:
    entries = _entries  # The callback may run after the module's globals are cleared.
    entries.pop(key, None)
    entries[key] = weakref.ref(graph, lambda _: entries.pop(key, None)), entry
    for oldest in list(entries)[:-_MAX_ENTRY_COUNT]:
        entries.pop(oldest, None)


def get_cached_adjacency(
    graph: Any,
    weights: Tensor | None,
    num_nodes: int | None,
    flow: str,
    scheme: NormalizationScheme,
    dtype: torch.dtype,
    previous: CacheEntry | None = None,
) -> tuple[Adjacency, CacheEntry | None]:
    """Return the normalized graph, and an entry that a later call may take as ``previous``."""
    if is_transform_active():  # A comparison would miss the tensors' tangents and batches.
        edges = gather_edges(graph, weights, num_nodes, flow)
        return scheme.build_adjacency(edges, scheme.build_layout(edges), dtype), previous
    # Tensors created in inference mode cannot be used in training later.
    request = (scheme, dtype, torch.is_inference_mode_enabled())
    key = (id(graph), flow, num_nodes, request)
    entry = _entries.get(key, (None, previous))[1]
    cached_edges = entry.edges if entry is not None and entry.settings[0] == request else None
    edges = gather_edges(graph, weights, num_nodes, flow, cached_edges)
    settings = (request, edges.shape, edges.targets.device)
    if not (
        entry is not None
        and entry.settings == settings
        and are_tensors_equal(entry.edges.sources, edges.sources)
        and are_tensors_equal(entry.edges.targets, edges.targets)
    ):
        indptr = None if edges.indptr is None else edges.indptr.clone()
        copy = Edges(edges.targets.clone(), edges.sources.clone(), None, edges.shape, indptr)
        entry = CacheEntry(settings, copy, scheme.build_layout(copy), None)

    if edges.weights is not None and edges.weights.requires_grad:
        adjacency = scheme.build_adjacency(edges, entry.layout, dtype)
    elif entry.adjacency is not None and are_tensors_equal(entry.edges.weights, edges.weights):
        adjacency = entry.adjacency
    else:
        adjacency = scheme.build_adjacency(edges, entry.layout, dtype)
        weights = None if edges.weights is None else edges.weights.clone()
        entry = CacheEntry(settings, entry.edges._replace(weights=weights), entry.layout, adjacency)
    _store_entry(key, graph, entry)
    return adjacency, entry
