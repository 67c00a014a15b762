"""The forces of the 2-D layout in the report."""

import numpy as np

from gcnkit.kernels.compilation import compile_kernel


@compile_kernel
def compute_repulsion(
    x: np.ndarray, y: np.ndarray, other_x: np.ndarray, other_y: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out[:, i]`` to the sum of d / (1 + |d|²)² over the offsets d of point i from others.

    All arrays are float32.
    """
    one = np.float32(1)
    for i in range(len(x)):
        force_x, force_y = np.float32(0), np.float32(0)
        for j in range(len(other_x)):
            dx, dy = x[i] - other_x[j], y[i] - other_y[j]
            similarity = one / (one + dx * dx + dy * dy)
            force_x += similarity * similarity * dx
            force_y += similarity * similarity * dy
        out[0, i], out[1, i] = force_x, force_y


@compile_kernel
def add_attraction(
    x: np.ndarray,
    y: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    stiffness: float,
    out: np.ndarray,
) -> None:
    """Add weight · d · (stiffness + 1 / (1 + |d|²)) to ``out``, for the offset d of each edge."""
    for edge in range(len(weights)):
        i, j = np.uint32(edges[0, edge]), np.uint32(edges[1, edge])
        dx, dy = x[j] - x[i], y[j] - y[i]
        scale = weights[edge] * (stiffness + 1 / (1 + dx * dx + dy * dy))
        out[0, i] += scale * dx
        out[1, i] += scale * dy
        out[0, j] -= scale * dx
        out[1, j] -= scale * dy
