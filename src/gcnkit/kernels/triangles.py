"""Counting the triangles at each node."""

import numpy as np

from gcnkit.kernels.compilation import compile_kernel


@compile_kernel
def count_triangles(
    indptr: np.ndarray, indices: np.ndarray, marks: np.ndarray, out: np.ndarray
) -> None:
    """Add each node's triangles to ``out``. ``marks`` is zeroed scratch, ``[N]``.

    The CSR arrays hold each edge once, from its endpoint of lower degree. That bounds the work by
    the number of edges to the power 1.5, whatever the hubs.
    """
    for first in range(len(indptr) - 1):
        for k in range(indptr[first], indptr[first + 1]):
            marks[indices[k]] = 1
        for k in range(indptr[first], indptr[first + 1]):
            second, count = indices[k], 0
            for m in range(indptr[second], indptr[second + 1]):
                third = np.uint32(indices[m])
                count += marks[third]
                out[third] += marks[third]
            out[first] += count
            out[second] += count
        for k in range(indptr[first], indptr[first + 1]):
            marks[indices[k]] = 0
