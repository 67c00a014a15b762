"""Detection of bipartite graphs, such as users and items, and of each node's side.

``sides`` is an int8 array, and two nodes may be linked if their sides sum to 0. All sides are 0 in
a graph that is not bipartite, and 1 or -1 in one that is, apart from the two constants below.
"""

import numpy as np
import scipy.sparse as sp

from gcnkit.errors import InputError
from gcnkit.graph import GraphData
from gcnkit.parsing.cells import factorize_text
lazy from gcnkit.kernels.pairs import color_bipartite

# An isolated node whose side nothing determines.
UNKNOWN_SIDE = 2
# With either sign: a node whose side is known only relative to its own connected component.
LOCAL_SIDE = 3
# By chance, this many edges or cycles are all bipartite in about one graph in a million.
_MIN_EVIDENCE = 20
_PREFIX_SIZE = 4096


def infer_sides_from_edges(
    sources: np.ndarray, targets: np.ndarray, node_count: int
) -> np.ndarray | None:
    """Return 1 for sources, -1 for targets and 0 for other nodes, or None if a node is both."""
    sides = np.zeros(node_count, np.int8)
    for rows in (slice(_PREFIX_SIZE), slice(None)):
        sides[sources[rows]] = 1
        if (sides[targets[rows]] == 1).any():
            return None
    sides[targets] = -1
    return sides


def find_sides(graph: GraphData, links: sp.csr_array, two_sided: bool | None) -> np.ndarray:
    """Return each node's side.

    Args:
        links: The symmetric adjacency of ``graph``, without self-loops.
        two_sided: Whether the graph is bipartite. If None, it is inferred from the edges.
    """
    zeros = np.zeros(graph.num_nodes, np.int8)
    if two_sided is not None and not two_sided:
        if graph.id_spaces is not None:
            raise InputError(
                f"`two_sided=False` needs one id space, but {graph.id_spaces[0]!r} and "
                f'{graph.id_spaces[1]!r} were read as two. Read them with `id_spaces="shared"`.'
            )
        return zeros
    sides, colors, evidence = graph.partitions, zeros, links.nnz // 2
    if sides is None and graph.directed:
        edges = graph.adjacency.tocoo()
        sides = infer_sides_from_edges(edges.row, edges.col, graph.num_nodes)
    if sides is None:
        colors, queue, components = zeros.copy(), *np.empty((2, graph.num_nodes), np.int32)
        component_count = color_bipartite(links.indptr, links.indices, queue, colors, components)
        if component_count >= 0:
            sides = colors * (components == np.bincount(components).argmax())
            evidence += component_count - graph.num_nodes  # The number of independent cycles.
    if sides is None and two_sided:
        raise InputError(
            "The graph should be bipartite, but some of its edges join nodes of one side. If a "
            'user and an item can have the same id, read it with `id_spaces="separate"`. For a '
            "graph of one kind of node, fit with `two_sided=False`."
        )
    if sides is None or not (two_sided or graph.id_spaces or evidence >= _MIN_EVIDENCE):
        return zeros
    if not sides.all():
        sides = _extend_sides(graph, sides)
    has_color = (np.diff(links.indptr) > 0) & (colors != 0)
    undetermined = np.where(has_color, LOCAL_SIDE * colors, UNKNOWN_SIDE)
    return np.where(sides == 0, undetermined, sides).astype(np.int8)


def _extend_sides(graph: GraphData, sides: np.ndarray) -> np.ndarray:
    """Assign more nodes by a column whose values, or else missing values, separate the sides."""
    columns = [column for column in graph.nodes if not column.dtype.is_nested()]
    for encode in (lambda c: factorize_text(c)[1], lambda c: c.is_null().to_numpy()):
        for codes in map(encode, columns):
            first, second = np.unique(codes[sides == 1]), np.unique(codes[sides == -1])
            if len(first) == len(second) == 1 and first != second:
                return (codes == first).astype(np.int8) - (codes == second)
    return sides
