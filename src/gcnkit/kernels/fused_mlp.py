"""``dropout(relu(x first + bias)) second``, a chunk of rows at a time, in float32.

The hidden layer lives only in the core's cache, and the backward pass computes it again.
Each array of ``scratch`` has a row for each thread. A chunk is passed twice, as a matrix and
flat, and the packed arrays come from ``allocate_panels``.
"""

from typing import Any

import numpy as np

from gcnkit.kernels import dense_product, dropout
from gcnkit.kernels.compilation import compile_inline
from gcnkit.kernels.threads import ParallelKernel, split_range

HIDDEN_CHUNK_ROWS = 2 * dense_product.CHUNK_ROWS

# The first layer's weights and bias, then its dropout's scale, seed and threshold.
type Layer = tuple[np.ndarray, np.ndarray, float, int, int]

_multiply = dense_product.multiply_dense.body
_multiply_transposed = dense_product.multiply_transposed.body
_backpropagate_relu_dropout = dropout.backpropagate_relu_dropout.body


@compile_inline
def _compute_hidden(
    x: np.ndarray, layer: Layer, start: int, packed: np.ndarray, chunk: np.ndarray, flat: np.ndarray
) -> None:
    weight, bias, scale, seed, threshold = layer
    width = weight.shape[1]
    _multiply(0, 1, x, weight, bias, packed, chunk)
    dropout.apply_relu_dropout_at(start * width, flat[: len(x) * width], scale, seed, threshold)


@ParallelKernel
def compute_mlp(
    thread: int,
    thread_count: int,
    x: np.ndarray,
    layer: Layer,
    second: np.ndarray,
    zeros: np.ndarray,
    scratch: tuple[Any, ...],
    out: np.ndarray,
) -> None:
    """``scratch`` is a chunk of the hidden layer, and the two weights packed."""
    first, last = split_range(thread, thread_count, len(x))
    (chunk, flat), packed_first, packed_second = scratch
    thread_slice = slice(thread, thread + 1)
    for start in range(first, last, HIDDEN_CHUNK_ROWS):
        stop = min(start + HIDDEN_CHUNK_ROWS, last)
        hidden = chunk[thread, : stop - start]
        _compute_hidden(
            x[start:stop], layer, start, packed_first[thread_slice], hidden, flat[thread]
        )
        _multiply(0, 1, hidden, second, zeros, packed_second[thread_slice], out[start:stop])


@ParallelKernel
def backpropagate_mlp(
    thread: int,
    thread_count: int,
    x: np.ndarray,
    layer: Layer,
    second_transposed: np.ndarray,
    zeros: np.ndarray,
    gradient: np.ndarray,
    scratch: tuple[Any, ...],
    sums: tuple[np.ndarray, ...],
) -> None:
    """Add each thread's gradients to ``sums``: for the first weights, the bias and the second.

    ``scratch`` is a chunk of the hidden layer and one of its gradient, then packed: the two
    weights, a chunk of ``gradient`` and a chunk of the hidden layer.
    """
    first, last = split_range(thread, thread_count, len(x))
    (chunk, flat), (gradient_chunk, gradient_flat) = scratch[:2]
    packed_first, packed_second, packed_gradient, packed_hidden = scratch[2:]
    first_gradient, bias_gradient, second_gradient = sums
    thread_slice = slice(thread, thread + 1)
    for start in range(first, last, HIDDEN_CHUNK_ROWS):
        stop = min(start + HIDDEN_CHUNK_ROWS, last)
        hidden, hidden_gradient = (
            chunk[thread, : stop - start],
            gradient_chunk[thread, : stop - start],
        )
        rows, output_gradient = x[start:stop], gradient[start:stop]
        _compute_hidden(rows, layer, start, packed_first[thread_slice], hidden, flat[thread])
        _multiply(
            0,
            1,
            output_gradient,
            second_transposed,
            zeros,
            packed_second[thread_slice],
            hidden_gradient,
        )
        _multiply_transposed(
            0,
            1,
            hidden,
            output_gradient,
            packed_gradient[thread_slice],
            second_gradient[thread_slice],
        )
        _backpropagate_relu_dropout(
            0, 1, flat[thread, : hidden.size], layer[2], gradient_flat[thread]
        )
        _multiply_transposed(
            0, 1, rows, hidden_gradient, packed_hidden[thread_slice], first_gradient[thread_slice]
        )
        if bias_gradient.shape[1]:
            for row in range(stop - start):
                for j in range(hidden_gradient.shape[1]):
                    bias_gradient[thread, j] += hidden_gradient[row, j]
