"""Random numbers from a hash of a counter (SplitMix64), independent of the thread count."""

import numpy as np

from gcnkit.kernels.compilation import compile_inline, compile_kernel


@compile_inline
def hash_counter(state: int) -> int:
    """Return a 64-bit hash of ``state``."""
    bits = np.uint64(state) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@compile_inline
def draw_uniform(state: int) -> float:
    """Return a number in [0, 1). The next state is ``state + 1``."""
    return (hash_counter(state) & (2**53 - 1)) / 2**53


@compile_kernel
def fill_signs(text: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """Fill each row with ±1 that depend only on its name: the bytes of ``text`` up to its end."""
    start = 0
    for row in range(len(out)):
        state = 1
        for k in range(start, ends[row]):
            state = hash_counter(state + text[k])
        start = ends[row]
        for column in range(out.shape[1]):
            out[row, column] = (hash_counter(state + column) & 2) - 1


@compile_kernel
def fill_uniform(keys: np.ndarray, seed: int, out: np.ndarray) -> None:
    """Write a number in [0, 1) for each key, independent of the other keys."""
    for k in range(len(keys)):
        out[k] = draw_uniform(hash_counter(seed) + keys[k])
