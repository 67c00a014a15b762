"""Dropout from a hash of each flat position: no mask is stored, and threads do not affect it.

Arrays are flat. An element is dropped when its hash is below ``threshold``.
"""

import numpy as np

from gcnkit.kernels.compilation import compile_inline
from gcnkit.kernels.threads import ParallelKernel, split_range


def compute_threshold(rate: float) -> int:
    """Return the threshold below which a fraction ``rate`` of all hashes lies."""
    return min(round(rate * 2**32), 2**32 - 1)


@compile_inline
def is_kept(position: int, seed: int, threshold: int) -> bool:
    """Two rounds of multiply and shift. Half the seed enters each, so streams do not overlap."""
    bits = np.uint32(np.uint32(position) + np.uint32(seed))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
    bits = np.uint32(bits ^ np.uint32(seed >> 32))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B))
    return bool(bits >= np.uint32(threshold))


@compile_inline
def apply_relu_dropout_at(
    first: int, values: np.ndarray, scale: float, seed: int, threshold: int
) -> None:
    """``apply_relu_dropout`` for a slice that starts at position ``first``."""
    factor, zero = values.dtype.type(scale), values.dtype.type(0)
    for k in range(len(values)):
        value = zero if values[k] <= zero else values[k]  # NaN stays NaN.
        values[k] = value * (factor if is_kept(first + k, seed, threshold) else zero)


@ParallelKernel
def apply_relu_dropout(
    thread: int, thread_count: int, x: np.ndarray, scale: float, seed: int, threshold: int
) -> None:
    """ReLU and dropout, in place."""
    first, last = split_range(thread, thread_count, len(x))
    apply_relu_dropout_at(first, x[first:last], scale, seed, threshold)


@ParallelKernel
def apply_dropout(
    thread: int,
    thread_count: int,
    x: np.ndarray,
    scale: float,
    seed: int,
    threshold: int,
    out: np.ndarray,
) -> None:
    """``out = dropout(x)``."""
    first, last = split_range(thread, thread_count, len(x))
    factor, zero = x.dtype.type(scale), x.dtype.type(0)
    source, target = x[first:last], out[first:last]
    for k in range(len(source)):
        target[k] = source[k] * (factor if is_kept(first + k, seed, threshold) else zero)


@ParallelKernel
def apply_permuted_dropout(
    thread: int,
    thread_count: int,
    x: np.ndarray,
    positions: np.ndarray,
    scale: float,
    seed: int,
    threshold: int,
    out: np.ndarray,
) -> None:
    """``apply_dropout`` in which element k takes the mask of ``positions[k]``."""
    first, last = split_range(thread, thread_count, len(x))
    factor, zero = x.dtype.type(scale), x.dtype.type(0)
    source, origin, target = x[first:last], positions[first:last], out[first:last]
    for k in range(len(source)):
        target[k] = source[k] * (factor if is_kept(origin[k], seed, threshold) else zero)


@ParallelKernel
def backpropagate_relu_dropout(
    thread: int, thread_count: int, output: np.ndarray, scale: float, gradient: np.ndarray
) -> None:
    """The backward pass of ReLU and dropout together, in place. The output is its own mask."""
    first, last = split_range(thread, thread_count, len(output))
    factor, zero = output.dtype.type(scale), output.dtype.type(0)
    source, target = output[first:last], gradient[first:last]
    for k in range(len(source)):
        target[k] = target[k] * (factor if source[k] > zero else zero)
