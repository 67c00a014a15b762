"""Edge-by-edge aggregation, for a layer whose ``message`` or ``update`` is overridden."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gcnkit.nn.adjacency import Adjacency, get_accumulation_dtype
from gcnkit.nn.edges import gather_edges
from gcnkit.nn.normalization import NormalizationScheme


def list_normalized_edges(
    graph: Any, weights: Tensor | None, h: Tensor, flow: str, scheme: NormalizationScheme
) -> tuple[Tensor, Tensor]:
    """Return ``[sources, targets]`` and the weights of Â, for the node features ``h``.

    Duplicate edges stay separate, and added self-loops come last, as in PyTorch Geometric.
    """
    if isinstance(graph, Adjacency):
        return graph.to_edges()
    edges = gather_edges(graph, weights, len(h), flow)
    layout = scheme.build_layout(edges)
    normalized = scheme.build_adjacency(edges, layout, h.dtype)
    totals = scheme._replace(normalization="sum").build_adjacency(edges, layout, h.dtype).values
    entries = torch.cat([layout.edge_entries, layout.loop_entries]).long()
    given = h.new_ones(len(edges.sources)) if edges.weights is None else edges.weights.to(h.dtype)
    weights = torch.cat([given, h.new_full(layout.loop_entries.shape, scheme.loop_weight)])
    if scheme.normalization != "sum":
        weights = weights * (normalized.values / totals.masked_fill(totals == 0, 1))[entries]
    return normalized.to_edges()[0][:, entries], weights


def pass_messages(layer: Any, h: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
    """Return ``layer.update`` of the sum of ``layer.message`` over each node's incoming edges.

    Each method receives the arguments that its signature names, as in PyTorch Geometric.
    """
    (sources, targets), node_dim = edge_index, layer.node_dim
    node_count = h.shape[node_dim]
    getters: dict[str, Callable[[], Any]] = {
        "x": lambda: h,
        "x_i": lambda: h.index_select(node_dim, targets),
        "x_j": lambda: h.index_select(node_dim, sources),
        "edge_weight": lambda: edge_weight,
        "edge_index": lambda: (
            edge_index if layer.flow == "source_to_target" else edge_index.flip(0)
        ),
        "edge_index_j": lambda: sources,
        "ptr": lambda: None,
        **dict.fromkeys(["edge_index_i", "index"], lambda: targets),
        **dict.fromkeys(["size_i", "size_j", "dim_size"], lambda: node_count),
    }
    messages = _call_with_named_arguments(layer.message, getters)
    messages = messages.to(get_accumulation_dtype(messages.dtype))
    shape = list(messages.shape)
    shape[node_dim] = node_count
    sums = messages.new_zeros(shape).index_add(node_dim, targets, messages)
    return _call_with_named_arguments(layer.update, getters, sums.to(h.dtype))


def _call_with_named_arguments(
    method: Callable[..., Tensor], getters: dict[str, Callable[[], Any]], *leading: Tensor
) -> Tensor:
    arguments = {}
    for name, parameter in list(inspect.signature(method).parameters.items())[len(leading) :]:
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name in getters:
            arguments[name] = getters[name]()
        elif parameter.default is parameter.empty and not is_variadic:
            raise TypeError(
                f"{method.__qualname__} takes {name!r}, but GCNConv supplies only "
                f"{', '.join(getters)}."
            )
    return method(*leading, **arguments)
