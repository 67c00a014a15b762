"""Integrated gradients (Sundararajan et al. 2017) of one network, on one node's neighborhood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gcnkit.models.node_networks import DiffusionNetwork, NodeNetwork
from gcnkit.nn.adjacency import Adjacency
from gcnkit.nn.random_streams import NO_DROPOUT
from gcnkit.sampling.receptive_field import ModelInput, ReceptiveField

# Maps a network's outputs for one node to the scalar that is explained.
type ScoreFunction = Callable[[Tensor], Tensor]

# The cost of a PyTorch call, an elementwise operation and a sparse product, in dense products.
_CALL_COST, _ELEMENT_COST, _SPARSE_COST = 1_500_000, 20, 4


class Neighborhood:
    """A nested receptive field around one node, which is ``nodes[0]``."""

    def __init__(self, field: ReceptiveField, channel_count: int) -> None:
        assert field.nodes is not None
        # Once a hop reaches no new node, the remaining blocks are equal and are shared.
        by_shape = {block.shape: block for block in field.blocks}
        self.blocks = tuple(by_shape[block.shape] for block in field.blocks)
        self.nodes, self._channel_count = field.nodes, channel_count

    @cached_property
    def distances(self) -> np.ndarray:
        """The number of hops to each of ``nodes``."""
        reached = [1, *(block.shape[1] for block in reversed(self.blocks))]
        return np.arange(len(reached)).repeat(np.diff(reached, prepend=0))

    @cached_property
    def message_weights(self) -> dict[Adjacency, Tensor]:
        """Each block's values, with 0 for self-loops and for edges from the explained node."""
        weights = {}
        for block in dict.fromkeys(self.blocks):
            sources = block.pattern.indices
            targets = block.pattern.compute_row_indices() // self._channel_count
            weights[block] = block.values * ((sources != targets) & (sources != 0))
        return weights


@dataclass(frozen=True, eq=False)
class Attribution:
    """Attributes a network's score for a node to its neighbors, or to its input values.

    Attributes:
        inputs: The network's input matrices, with a row for each node of ``neighborhood``.
    """

    network: NodeNetwork
    neighborhood: Neighborhood
    inputs: Sequence[Tensor | Adjacency]

    def compute_outputs(self) -> Tensor:
        """Return the ``[1, outputs]`` outputs of the explained node."""
        return self._run_network(self.neighborhood.blocks, self.inputs)

    def estimate_cost(self) -> int:
        """Return the cost of a forward pass, in dense multiplications."""
        hidden, blocks = self.network.config.hidden, self.neighborhood.blocks
        state_cost = _ELEMENT_COST + hidden * (not isinstance(self.network, DiffusionNetwork))
        cost = sum(
            _SPARSE_COST * len(x.values) * hidden
            if isinstance(x, Adjacency)
            else x.numel() * (hidden + _ELEMENT_COST)
            for x in self.inputs
        )
        for block in blocks:
            cost += len(block.values) * (_SPARSE_COST * hidden + _ELEMENT_COST)
            cost += block.shape[0] * hidden * state_cost
        return cost + _CALL_COST * (3 + len(blocks))

    def attribute_to_neighbors(self, compute_score: ScoreFunction, step_count: int) -> np.ndarray:
        """Return each node's attribution as all neighbors' messages are scaled from 0 to 1."""
        nodes, blocks = self.neighborhood.nodes, self.neighborhood.blocks
        total = torch.zeros(len(nodes), device=blocks[0].values.device)
        if len(nodes) == 1:
            return total.numpy(force=True)
        weights = self.neighborhood.message_weights

        def run_with_values(values: list[Tensor]) -> Tensor:
            scaled = {b: Adjacency(b.pattern, v) for b, v in zip(weights, values, strict=True)}
            return compute_score(self._run_network([scaled[b] for b in blocks], self.inputs)[0])

        ends, changes = [block.values for block in weights], list(weights.values())
        attributions = _integrate_gradients(run_with_values, ends, changes, step_count)
        for block, attribution in zip(weights, attributions, strict=True):
            total.index_add_(0, block.pattern.indices, attribution)
        return total.numpy(force=True)

    def attribute_to_inputs(
        self, compute_score: ScoreFunction, step_count: int, baselines: Sequence[Tensor | None]
    ) -> list[Tensor | Adjacency]:
        """Return each input value's attribution, in the layout of ``inputs``.

        Args:
            baselines: For each matrix, the row at which the path starts. None stands for zeros.
        """

        def run_with_values(values: list[Tensor]) -> Tensor:
            inputs = self._wrap_values(values)
            return compute_score(self._run_network(self.neighborhood.blocks, inputs)[0])

        ends = [x.values if isinstance(x, Adjacency) else x for x in self.inputs]
        changes = [x if row is None else x - row for x, row in zip(ends, baselines, strict=True)]
        return self._wrap_values(_integrate_gradients(run_with_values, ends, changes, step_count))

    def _wrap_values(self, values: Sequence[Tensor]) -> list[Tensor | Adjacency]:
        return [
            Adjacency(x.pattern, each) if isinstance(x, Adjacency) else each
            for x, each in zip(self.inputs, values, strict=True)
        ]

    def _run_network(
        self, blocks: Sequence[Adjacency], inputs: Sequence[Tensor | Adjacency]
    ) -> Tensor:
        field = ReceptiveField(tuple(blocks), self.neighborhood.nodes)
        return self.network(ModelInput(field, tuple(inputs), is_nested=True), NO_DROPOUT)


def _integrate_gradients(
    function: Callable[[list[Tensor]], Tensor],
    ends: Sequence[Tensor],
    changes: Sequence[Tensor],
    step_count: int,
) -> list[Tensor]:
    """Return the integrated gradients of ``function`` from ``ends - changes`` to ``ends``.

    The integral uses Gauss-Legendre quadrature with ``step_count`` points.
    """
    totals = [torch.zeros_like(change) for change in changes]
    points, weights = np.polynomial.legendre.leggauss(step_count)
    for offset, weight in zip(((points - 1) / 2).tolist(), (weights / 2).tolist(), strict=True):
        pairs = zip(ends, changes, strict=True)
        leaves = [end.add(change, alpha=offset).requires_grad_() for end, change in pairs]
        gradients = torch.autograd.grad(function(leaves), leaves)
        for total, gradient in zip(totals, gradients, strict=True):
            total.add_(gradient, alpha=weight)
    return [total.mul_(change) for total, change in zip(totals, changes, strict=True)]
