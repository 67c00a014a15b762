"""Random walks on a graph, as DeepWalk and node2vec define them."""

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from gcnkit.backends.pair_operators import PairOperators, SortedGraph


class RandomWalkSampler:
    """Follows the edges of a ``[source, target]`` matrix in proportion to their weights.

    Args:
        p: Divides the weight of a step back to the previous node.
        q: Divides the weight of a step to a node that the previous node has no edge to.
    """

    def __init__(
        self, adjacency: sp.csr_array, backend: PairOperators, p: float = 1.0, q: float = 1.0
    ) -> None:
        self.graph, self.backend, self.p, self.q = SortedGraph(adjacency), backend, p, q

    def sample_walks(self, starts: Tensor, length: int, rng: np.random.Generator) -> Tensor:
        """Return ``[len(starts), length]`` nodes on the device, with -1 after a sink node."""
        seed = int(rng.integers(2**62))
        return self.backend.sample_walks(self.graph, starts, length, self.p, self.q, seed)
