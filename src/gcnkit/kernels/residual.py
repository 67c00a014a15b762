"""``h + dropout(relu(layer_norm(z)))`` in one pass over the rows, and its backward pass.

``h`` is the last ``z.shape[1]`` columns of ``gathered``. ``affine`` holds the normalization's
scale and shift as its two rows.
"""

import numpy as np

from gcnkit.kernels.dropout import is_kept
from gcnkit.kernels.threads import ParallelKernel, split_range

LAYER_NORM_EPSILON = 1e-5


@ParallelKernel
def compute_residual(
    thread: int,
    thread_count: int,
    z: np.ndarray,
    gathered: np.ndarray,
    affine: np.ndarray,
    scale: float,
    seed: int,
    threshold: int,
    inverse_deviations: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the update to ``out``, and standardize ``z`` in place, for the backward pass."""
    width = z.shape[1]
    skip_offset = np.uint64(gathered.shape[1] - width)
    factor, zero = z.dtype.type(scale), z.dtype.type(0)
    inverse_width, epsilon = z.dtype.type(1 / width), z.dtype.type(LAYER_NORM_EPSILON)
    first, last = split_range(thread, thread_count, len(z))
    for row in range(np.uint64(first), np.uint64(last)):
        mean = variance = zero
        for j in range(width):
            mean += z[row, j]
        mean *= inverse_width
        for j in range(width):
            variance += (z[row, j] - mean) * (z[row, j] - mean)
        inverse = z.dtype.type(1) / np.sqrt(variance * inverse_width + epsilon)
        inverse_deviations[row] = inverse
        for j in range(width):
            z[row, j] = (z[row, j] - mean) * inverse
        start = np.int64(row) * width
        for j in range(width):
            value = z[row, j] * affine[0, j] + affine[1, j]
            value = zero if value <= zero else value
            value *= factor if is_kept(start + j, seed, threshold) else zero
            out[row, j] = gathered[row, skip_offset + np.uint64(j)] + value


@ParallelKernel
def backpropagate_residual(
    thread: int,
    thread_count: int,
    gradient: np.ndarray,
    z: np.ndarray,
    affine: np.ndarray,
    scale: float,
    seed: int,
    threshold: int,
    inverse_deviations: np.ndarray,
    affine_gradients: np.ndarray,
    out: np.ndarray,
) -> None:
    """``out`` is the gradient for ``z``. Each thread adds to its ``affine_gradients``."""
    width = z.shape[1]
    factor, zero, inverse_width = z.dtype.type(scale), z.dtype.type(0), z.dtype.type(1 / width)
    first, last = split_range(thread, thread_count, len(z))
    for row in range(np.uint64(first), np.uint64(last)):
        start = np.int64(row) * width
        for j in range(width):
            is_active = z[row, j] * affine[0, j] + affine[1, j] > zero
            multiplier = factor if is_kept(start + j, seed, threshold) & is_active else zero
            out[row, j] = gradient[row, j] * multiplier
        for j in range(width):
            affine_gradients[thread, 0, j] += out[row, j] * z[row, j]
            affine_gradients[thread, 1, j] += out[row, j]
        mean = slope = zero
        for j in range(width):
            mean += out[row, j] * affine[0, j]
            slope += out[row, j] * affine[0, j] * z[row, j]
        mean, slope, inverse = mean * inverse_width, slope * inverse_width, inverse_deviations[row]
        for j in range(width):
            out[row, j] = (out[row, j] * affine[0, j] - mean - z[row, j] * slope) * inverse
