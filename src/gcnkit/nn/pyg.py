"""Compatibility with PyTorch Geometric's tools, without importing PyTorch Geometric.

Its explainers, ``to_hetero`` and ``get_num_hops`` look for instances of ``MessagePassing`` and
silently skip other modules, so an explanation would ignore its own edge mask.
"""

import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gcnkit.nn.adjacency import Adjacency
from gcnkit.nn.edges import gather_edges
from gcnkit.nn.normalization import NormalizationScheme


@cache
def _build_proxy_class(layer: type, base: type) -> type:
    """Return a subclass of both that behaves as ``layer`` if it is subclassed or called."""
    if issubclass(layer, base):
        return layer
    plain = {name: getattr(torch.nn.Module, name) for name in ("__init__", "__setstate__")}
    bases = layer, type(base.__name__, (base,), plain)
    return type(layer.__name__, bases, {"__module__": layer.__module__, "_real_class": layer})


def _get_real_class(layer_class: type) -> type:
    return vars(layer_class).get("_real_class", layer_class)


def _blank(layer: type) -> Any:
    """Return an uninitialized ``layer``. Files of ``torch.save`` refer to this name."""
    return object.__new__(layer)


class MessagePassingAdapter(torch.nn.Module):
    """Satisfies ``isinstance(layer, MessagePassing)``, and obeys the explainers' edge masks."""

    # PyTorch Geometric's set_masks and clear_masks write these, and _edge_mask.
    explain: bool | None = None
    _apply_sigmoid = True

    @property
    def __class__(self) -> type:
        """What ``isinstance`` falls back on, as for a proxy. ``type(layer)`` is unaffected."""
        base = getattr(sys.modules.get("torch_geometric.nn"), "MessagePassing", None)
        layer: type = type(self)
        return layer if base is None else _build_proxy_class(layer, base)

    @__class__.setter
    def __class__(self, layer_class: type) -> None:
        vars(object)["__class__"].__set__(self, _get_real_class(layer_class))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (_get_real_class(type(self)),), self.__getstate__()

    def _build_masked_adjacency(
        self,
        graph: Any,
        weights: Tensor | None,
        rows: Tensor,
        flow: str,
        scheme: NormalizationScheme,
    ) -> Adjacency:
        """Return Â with each message scaled by the edge mask, and the unmasked degrees."""
        mask = getattr(self, "_edge_mask", None)
        if mask is None or not isinstance(graph, Tensor) or graph.layout != torch.strided:
            raise ValueError(
                "GCNConv supports only explainers that set a mask on a [2, E] edge_index, such as "
                "GNNExplainer and PGExplainer."
            )
        edges = gather_edges(graph, weights, len(rows), flow)
        if mask.shape != edges.sources.shape:
            raise ValueError(
                f"The edge mask has shape {list(mask.shape)}, but there are {graph.shape[1]} edges."
            )
        mask = mask.sigmoid() if self._apply_sigmoid else mask
        if scheme.self_loops != "none":  # As in PyTorch Geometric, self-loops are never masked.
            mask = mask.masked_fill(edges.sources == edges.targets, 1)
        layout, plain = scheme.build_layout(edges), scheme._replace(normalization="sum")
        masked_edges = edges._replace(
            weights=mask if edges.weights is None else mask * edges.weights
        )
        masked = plain.build_adjacency(masked_edges, layout, rows.dtype)
        if scheme == plain:
            return masked
        unmasked = plain.build_adjacency(edges, layout, rows.dtype).values
        ratio = masked.values / unmasked.masked_fill(unmasked == 0, 1)
        return Adjacency(
            layout.pattern, scheme.build_adjacency(edges, layout, rows.dtype).values * ratio
        )
