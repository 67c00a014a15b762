"""Computing Â from A. No other module defines a normalization."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from gcnkit.backends import get_backend
from gcnkit.backends.dispatch import disable_compilation
from gcnkit.kernels import structure
from gcnkit.nn.adjacency import Adjacency, get_accumulation_dtype
from gcnkit.nn.edges import Edges, check_flow, check_indices, check_weights, gather_edges
from gcnkit.nn.pattern import Layout, build_layout

# The power of the degree that divides each entry's row, and whether it divides the column too.
_SCALINGS = {"sum": None, "mean": (1, False), "double": (1, True), "symmetric": (0.5, True)}
_LOOP_MODES = {
    "missing": structure.MISSING_LOOPS,
    "add": structure.ALL_LOOPS,
    "none": structure.NO_LOOPS,
}


class NormalizationScheme(NamedTuple):
    """The choices of ``normalize_adjacency``. The default leaves a matrix as it is."""

    normalization: str = "sum"
    self_loops: str = "none"
    loop_weight: float = 1.0

    def build_layout(self, edges: Edges) -> Layout:
        """Validate the indices of ``edges`` and build their pattern. No weight is read."""
        if edges.shape[0] != edges.shape[1] and self[:2] != NormalizationScheme()[:2]:
            raise ValueError(
                f"Only a square matrix can be normalized, but got shape {list(edges.shape)}."
            )
        check_indices(edges)
        return build_layout(edges.targets, edges.sources, edges.shape, _LOOP_MODES[self.self_loops])

    def build_adjacency(self, edges: Edges, layout: Layout, dtype: torch.dtype) -> Adjacency:
        """Fill ``layout`` with the normalized weights of ``edges``, differentiably."""
        pattern, scaling = layout.pattern, _SCALINGS[self.normalization]
        if scaling is not None:
            check_weights(edges)
        values = torch.zeros_like(pattern.indices, dtype=dtype)
        loop_weights = torch.full_like(layout.loop_entries, self.loop_weight, dtype=dtype)
        values.index_add_(0, layout.loop_entries, loop_weights)
        if edges.weights is None:
            weights = torch.ones_like(layout.edge_entries, dtype=dtype)
        else:
            weights = edges.weights.to(dtype)
        values.index_add_(0, layout.edge_entries, weights)
        if scaling is None:
            return Adjacency(pattern, values)

        (power, scales_columns), backend = scaling, get_backend(values.device)
        degrees = backend.sum_rows(pattern, values)
        if edges.weights is None and self.self_loops != "none" and self.loop_weight > 0:
            divisors = degrees.pow_(power)
        else:
            divisors = _compute_divisors(degrees, power)
        return Adjacency(pattern, backend.divide_entries(pattern, values, divisors, scales_columns))

    def compute_factors(self, sums: Tensor, has_loop: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the normalization as vectors, from each row's sum and whether it has a self-loop.

        They are each node's added loop weight, each row's factor, and each column's or none.
        """
        gains_loop = {"missing": ~has_loop, "add": has_loop | True, "none": has_loop & False}
        added = gains_loop[self.self_loops].to(sums.dtype) * self.loop_weight
        if (scaling := _SCALINGS[self.normalization]) is None:
            return added, torch.ones_like(sums), sums.new_zeros(0)
        left = 1 / _compute_divisors(sums + added, scaling[0])
        return added, left, left if scaling[1] else sums.new_zeros(0)


def _compute_divisors(degrees: Tensor, power: float) -> Tensor:
    if len(degrees) and degrees.detach().max().item() == math.inf:
        raise ValueError(
            f"The weights of the edges into node {int(degrees.argmax())} add up to more than "
            f"{degrees.dtype} holds. Scale the weights down."
        )
    # Masked before and after the power, so that a degree of 0 has a finite gradient too.
    is_isolated = degrees == 0
    return degrees.masked_fill(is_isolated, 1).pow(power).masked_fill(is_isolated, math.inf)


@disable_compilation
def normalize_adjacency(
    edge_index: Any,
    edge_weight: Tensor | None = None,
    num_nodes: int | None = None,
    *,
    normalization: Literal["sum", "mean", "double", "symmetric"] = "symmetric",
    self_loops: Literal["missing", "add", "none"] = "missing",
    loop_weight: float = 1.0,
    flow: str = "source_to_target",
    dtype: torch.dtype | None = None,
) -> Adjacency:
    """Add self-loops to a graph and scale it by its degrees, once.

    With Ã the adjacency after self-loops and D̃ its weighted in-degrees, the normalizations are
    ``sum``: Ã, ``mean``: D̃⁻¹ Ã, ``double``: D̃⁻¹ Ã D̃⁻¹ and ``symmetric``: D̃^-½ Ã D̃^-½.
    Repeated edges add up. The result multiplies features with ``@``, and ``GCNConv`` accepts it in
    place of ``edge_index``.

    Args:
        edge_index: Integers of shape ``[2, E]``, or a torch or SciPy sparse ``[target, source]``
            matrix.
        edge_weight: ``[E]`` weights, which may require gradients.
        num_nodes: By default, one more than the largest index.
        normalization: ``sum``, ``mean``, ``double`` or ``symmetric``.
        self_loops: ``missing`` gives a loop to each node that has none, ``add`` is the literal
            A + I, and ``none`` adds nothing.
        loop_weight: The weight of an added loop.
        flow: ``source_to_target`` if the first row of ``edge_index`` holds the sources.
        dtype: By default float64 if the weights are, and otherwise float32.

    Example:
        >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> normalize_adjacency(path) @ torch.tensor([[1.0], [2.0], [3.0]])
        tensor([[1.3165],
                [2.2997],
                [2.3165]])
    """
    for name, value, choices in (
        ("normalization", normalization, _SCALINGS),
        ("self_loops", self_loops, _LOOP_MODES),
    ):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, but got {value!r}.")
    if not 0 <= loop_weight < math.inf:
        raise ValueError(f"loop_weight must be finite and not negative, but got {loop_weight}.")
    check_flow(flow)
    edges = gather_edges(edge_index, edge_weight, num_nodes, flow)
    if dtype is None:
        dtype = torch.float32 if edges.weights is None else edges.weights.dtype
    scheme = NormalizationScheme(normalization, self_loops, loop_weight)
    return scheme.build_adjacency(edges, scheme.build_layout(edges), get_accumulation_dtype(dtype))
