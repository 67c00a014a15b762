"""Softmax cross-entropy and its gradient in one pass, in float32."""

import numpy as np

from gcnkit.kernels.compilation import compile_inline
from gcnkit.kernels.threads import ParallelKernel, split_range

_CHUNK_SIZE = 2048


@compile_inline
def _exponentiate(x: np.ndarray) -> None:
    """exp(x) in place for x <= 0, to float32's precision, in a form that vectorizes."""
    float32 = np.float32
    for k in range(len(x)):
        # Far smaller results would only cause subnormal gradients. NaN stays NaN.
        value = float32(-60) if x[k] < float32(-60) else x[k]
        power = np.rint(value * float32(1.4426950409))
        r = value - power * float32(0.6931471806)
        series = float32(1 / 24) + r * (float32(1 / 120) + r * float32(1 / 720))
        series = float32(1) + r * (
            float32(1) + r * (float32(1 / 2) + r * (float32(1 / 6) + r * series))
        )
        x[k] = series * np.int32((np.int32(power) + np.int32(127)) << np.int32(23)).view(np.float32)


@ParallelKernel
def compute_cross_entropy(
    thread: int,
    thread_count: int,
    logits: np.ndarray,
    classes: np.ndarray,
    losses: np.ndarray,
) -> None:
    """The mean loss is the sum of ``losses``, and its gradient replaces the flat ``logits``."""
    count = len(classes)
    width = len(logits) // count
    first, last = split_range(thread, thread_count, count)
    inverse_count, step = np.float32(1 / count), _CHUNK_SIZE // width + 1
    loss = 0.0
    for start in range(first, last, step):
        stop = min(start + step, last)
        for row in range(start, stop):
            base, maximum = np.uint64(row * width), logits[row * width]
            for j in range(width):
                logit = logits[base + np.uint64(j)]
                maximum = logit if logit > maximum else maximum
            for j in range(width):
                logits[base + np.uint64(j)] -= maximum
            loss -= logits[row * width + classes[row]]
        _exponentiate(logits[start * width : stop * width])
        for row in range(start, stop):
            base, total = np.uint64(row * width), np.float32(0)
            for j in range(width):
                total += logits[base + np.uint64(j)]
            loss += np.log(total)
            factor = inverse_count / total
            for j in range(width):
                logits[base + np.uint64(j)] *= factor
            logits[row * width + classes[row]] -= inverse_count
    losses[thread] = loss / count
