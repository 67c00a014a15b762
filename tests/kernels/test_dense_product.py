"""The dense kernels, whichever processor runs the tests. Small integers sum exactly."""

import math

import numpy as np
import pytest

from gcnkit.kernels import dense_product

MARGIN = 160
SHAPES = [(0, 3), (1, 1), (5, 7), (6, 6), (13, 33), (97, 5), (200, 13)]


def allocate_guarded(*shape):
    """Return zeros, between margins of negative zeros that even adding 0 would change."""
    storage = np.full(math.prod(shape) + 2 * MARGIN, -0.0, np.float32)
    storage[MARGIN:-MARGIN] = 0
    return storage, storage[MARGIN:-MARGIN].reshape(shape)


def has_intact_margins(*storages):
    margins = np.concatenate([np.r_[storage[:MARGIN], storage[-MARGIN:]] for storage in storages])
    return np.signbit(margins).all() and not margins.any()


def draw_integers(rng, *shape):
    return rng.integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize(("rows", "depth"), SHAPES)
def test_multiply_dense_is_exact_at_every_width(rows, depth):
    rng = np.random.default_rng(0)
    for width in range(1, 141):
        x, weight, bias = (
            draw_integers(rng, rows, depth),
            draw_integers(rng, depth, width),
            draw_integers(rng, width),
        )
        thread_count = 1 + width % 3
        packed_storage, packed = allocate_guarded(
            *dense_product.allocate_panels(thread_count, depth, width).shape
        )
        out_storage, out = allocate_guarded(rows, width)
        dense_product.multiply_dense(thread_count, x, weight, bias, packed, out)
        assert np.array_equal(out, x @ weight + bias), width
        assert has_intact_margins(out_storage, packed_storage), width


@pytest.mark.parametrize(("rows", "height"), SHAPES)
def test_multiply_transposed_is_exact_at_every_width(rows, height):
    rng = np.random.default_rng(0)
    for width in range(1, 141):
        x, y, thread_count = (
            draw_integers(rng, rows, height),
            draw_integers(rng, rows, width),
            1 + width % 3,
        )
        shape = dense_product.allocate_panels(thread_count, dense_product.CHUNK_ROWS, width).shape
        (packed_storage, packed), (out_storage, out) = (
            allocate_guarded(*shape),
            allocate_guarded(thread_count, height, width),
        )
        dense_product.multiply_transposed(thread_count, x, y, packed, out)
        assert np.array_equal(out.sum(0), x.T @ y), width
        assert has_intact_margins(out_storage, packed_storage), width
