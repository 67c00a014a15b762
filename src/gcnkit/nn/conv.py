"""The graph convolution of Kipf and Welling."""

from typing import Any

import torch
from torch import Tensor

from gcnkit.backends.dispatch import disable_compilation, is_transform_active
from gcnkit.nn.adjacency import Adjacency, get_accumulation_dtype, propagate
from gcnkit.nn.adjacency_cache import CacheEntry, get_cached_adjacency
from gcnkit.nn.custom_op import aggregate
from gcnkit.nn.edges import check_flow
from gcnkit.nn.message_passing import list_normalized_edges, pass_messages
from gcnkit.nn.normalization import NormalizationScheme
from gcnkit.nn.projection import LazyProjection, Projection
from gcnkit.nn.pyg import MessagePassingAdapter

_UNSUPPORTED_OVERRIDES = "aggregate", "message_and_aggregate", "propagate", "edge_update"


class GCNConv(MessagePassingAdapter):
    """``Â x W + b`` with ``Â = D̃^-½ (A + I) D̃^-½``: a drop-in for PyTorch Geometric's layer.

    Args:
        in_channels: The width of ``x``, or -1 to take it from the first input.
        out_channels: The width of the output.
        improved: Give added self-loops the weight 2.
        cached: The normalized graph is always reused while the caller's tensor lives and is
            unchanged. With ``True`` the layer also keeps it, and so recognizes an equal copy.
        add_self_loops: Give a loop to each node that has none. By default, as ``normalize``.
        normalize: Scale by the weighted in-degrees. Otherwise the weights are used as they are.
        bias: Learn ``b``.
        flow: ``source_to_target`` if the first row of ``edge_index`` holds the sources.
        aggr: Only ``add`` (or ``sum``).
        node_dim: The dimension of ``x`` that counts nodes.

    Shapes:
        ``x`` is ``[N, in]``, dense or sparse, or ``[*, N, in]``; ``None`` stands for the identity
        matrix, with ``in_channels = N``. ``edge_index`` is ``[2, E]``, a sparse ``[target,
        source]`` matrix, or an ``Adjacency``, which is used as it is. The output is ``[*, N,
        out]``.

    A subclass may override ``message`` and ``update``, and then runs edge by edge on PyTorch's
    operators. Overriding another ``MessagePassing`` method raises ``TypeError``.

    Example:
        >>> conv = GCNConv(3, 2)
        >>> conv(torch.ones(4, 3), torch.tensor([[0, 1, 2], [1, 2, 3]])).shape
        torch.Size([4, 2])
    """

    _cache_entry: CacheEntry | None = None
    _has_custom_messages = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        defined = {
            name
            for base in cls.__mro__
            if base is not GCNConv and not base.__module__.startswith("torch_geometric")
            for name in vars(base)
        }
        for name in _UNSUPPORTED_OVERRIDES:
            if name in defined:
                raise TypeError(
                    f"{cls.__name__} defines {name}, which GCNConv never calls. Override message, "
                    "update or forward."
                )
        cls._has_custom_messages = bool(defined & {"message", "update"})

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("message", "update"):
            self._has_custom_messages = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        *,
        flow: str = "source_to_target",
        aggr: str = "add",
        node_dim: int = -2,
    ) -> None:
        super().__init__()
        if add_self_loops and not normalize:
            raise ValueError("add_self_loops=True needs normalize=True, or add the loops yourself.")
        if aggr not in ("add", "sum"):
            raise ValueError(
                f"GCNConv sums over neighbors, so aggr={aggr!r} is not supported. For a mean, "
                "pass it normalize_adjacency(edge_index, normalization='mean')."
            )
        check_flow(flow)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.flow, self.aggr, self.node_dim = flow, aggr, node_dim
        self.lin: Projection = (
            Projection(in_channels, out_channels)
            if in_channels > 0
            else LazyProjection(out_channels)
        )
        self.bias: torch.nn.Parameter | None
        self.register_parameter(
            "bias", torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        )
        # This draws the weights a second time, as PyTorch Geometric does: one seed gives both
        # layers the same weights and leaves the generator in the same state.
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)
        self._cache_entry = None

    def forward(
        self, x: Tensor | None, edge_index: Tensor | Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        self._check_features(x)
        if self._has_custom_messages:
            return self._forward_by_edge(x, edge_index, edge_weight)
        if not (
            torch.compiler.is_compiling()
            and isinstance(edge_index, Tensor)
            and edge_index.layout == torch.strided
            and (edge_weight is None or not edge_weight.requires_grad)
            and not (self.explain or is_transform_active())
        ):
            return self._forward_eagerly(x, edge_index, edge_weight)
        h = self._project_features(x)
        rows = self._to_rows(h)
        out = aggregate(rows, edge_index, edge_weight, self.flow, *self._build_scheme(), False)
        return self._restore_shape(out, h)

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        """Return each edge's message, from its source's projected features and its weight in Â."""
        return (edge_weight * x_j.movedim(self.node_dim, -1)).movedim(-1, self.node_dim)

    def update(self, inputs: Tensor) -> Tensor:
        """Return each node's output before the bias, from the sum of its messages."""
        return inputs

    @disable_compilation
    def _forward_by_edge(
        self, x: Tensor | None, graph: Tensor | Adjacency, weights: Tensor | None
    ) -> Tensor:
        if self.explain:
            raise TypeError("GCNConv cannot apply an edge mask to a custom message or update.")
        h = self._project_features(x)
        rows = self._to_rows(h)
        if isinstance(graph, Adjacency):
            graph = self._get_adjacency(graph, weights, rows)
        edges = list_normalized_edges(graph, weights, rows, self.flow, self._build_scheme())
        out = pass_messages(self, h, edges[0], edges[1].to(h.dtype))
        return out if self.bias is None else out + self.bias

    @disable_compilation
    def _forward_eagerly(
        self, x: Tensor | None, graph: Tensor | Adjacency, weights: Tensor | None
    ) -> Tensor:
        h = self._project_features(x)
        rows = self._to_rows(h)
        adjacency = self._get_adjacency(graph, weights, rows)
        bias = self.bias
        can_fuse_bias = bias is None or (bias.dtype == h.dtype and bias.shape == (rows.shape[1],))
        if can_fuse_bias and h.dim() == 2 and h.dtype == rows.dtype:
            return propagate(adjacency, rows, bias)
        return self._restore_shape(propagate(adjacency, rows), h)

    def _check_features(self, x: Tensor | None) -> None:
        if x is None:
            if self.lin.in_channels < 0:
                raise ValueError("With x=None, in_channels must be the number of nodes, not -1.")
        elif not isinstance(x, Tensor):
            raise ValueError(
                f"x must be one tensor, but got {type(x).__name__}. GCNConv does not take the "
                "pair of a bipartite graph."
            )
        elif x.dim() < 2 or not (
            -x.dim() <= self.node_dim < -1 or 0 <= self.node_dim < x.dim() - 1
        ):
            raise ValueError(
                f"x must have nodes in node_dim={self.node_dim} and features in its last "
                f"dimension, but has shape {list(x.shape)}."
            )

    def _build_scheme(self) -> NormalizationScheme:
        return NormalizationScheme(
            "symmetric" if self.normalize else "sum",
            "missing" if self.add_self_loops else "none",
            2.0 if self.improved else 1.0,
        )

    def _project_features(self, x: Tensor | None) -> Tensor:
        return self.lin.weight.T if x is None else self.lin(x)

    def _to_rows(self, h: Tensor) -> Tensor:
        """Return one row for each node, with any batch dimensions side by side."""
        if h.dim() != 2:
            h = h.movedim(self.node_dim, 0).flatten(1)
        dtype = get_accumulation_dtype(h.dtype)
        return h if h.dtype == dtype else h.to(dtype)

    def _restore_shape(self, out: Tensor, h: Tensor) -> Tensor:
        """Undo ``_to_rows``, and add the bias."""
        if h.dim() != 2:
            out = out.unflatten(1, h.movedim(self.node_dim, 0).shape[1:]).movedim(0, self.node_dim)
        if self.bias is not None:
            out = out + self.bias
        return out.to(self.lin.weight.dtype).contiguous()

    def _get_adjacency(
        self, graph: Tensor | Adjacency, weights: Tensor | None, rows: Tensor
    ) -> Adjacency:
        if self.explain:
            graph = self._build_masked_adjacency(
                graph, weights, rows, self.flow, self._build_scheme()
            )
        elif not isinstance(graph, Adjacency):
            graph, entry = get_cached_adjacency(
                graph,
                weights,
                rows.shape[0],
                self.flow,
                self._build_scheme(),
                rows.dtype,
                self._cache_entry,
            )
            if self.cached:
                self._cache_entry = entry
        elif weights is not None:
            raise ValueError(
                "edge_weight cannot be given with an Adjacency. Pass it to normalize_adjacency."
            )
        graph.check_operand(rows)
        return graph if graph.values.dtype == rows.dtype else graph.to(rows.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cache_entry": None}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"
