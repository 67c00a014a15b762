"""Co-occurrence of words in sliding windows, counted without enumerating the windows."""

import math

import numpy as np

from gcnkit.kernels.compilation import compile_kernel


@compile_kernel
def write_positive_pmi(
    words: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    positions: np.ndarray,
    offsets: np.ndarray,
    probabilities: np.ndarray,
    window_count: float,
    window: int,
    pair_counts: np.ndarray,
    neighbors: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> None:
    """Write each word's positive PMI with the other words as an unsorted CSR row.

    Position ``p`` is the first occurrence of its word in the windows that start in
    ``[starts[p], stops[p])``, so the overlaps of these ranges count each window once per pair.

    Args:
        words: The word at each position of the corpus.
        positions, offsets: The positions grouped by word, and the start of each word's group.
        probabilities: The fraction of the `window_count` windows that contain each word.
        pair_counts, neighbors: Scratch, one item per word. `pair_counts` is zero before and after.
        indices, values: If they are empty, only `indptr` is written.
    """
    entry_count = 0
    for word in range(len(probabilities)):
        neighbor_count = 0
        for k in range(offsets[word], offsets[word + 1]):
            p = positions[k]
            for q in range(max(p - window + 1, 0), min(p + window, len(words))):
                overlap = min(stops[p], stops[q]) - max(starts[p], starts[q])
                other = words[q]
                if overlap > 0 and other != word:
                    if pair_counts[other] == 0:
                        neighbors[neighbor_count] = other
                        neighbor_count += 1
                    pair_counts[other] += overlap
        for k in range(neighbor_count):
            other = neighbors[k]
            expected = window_count * (probabilities[word] * probabilities[other])
            ratio = pair_counts[other] / expected
            pair_counts[other] = 0
            if ratio > 1 + 1e-9:  # Rounding must not join independent words.
                if len(values):
                    indices[entry_count], values[entry_count] = other, math.log(ratio)
                entry_count += 1
        indptr[word + 1] = entry_count
