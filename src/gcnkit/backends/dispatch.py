"""Calling kernels from PyTorch: arrays, thread counts, and the compiler's and transforms' state."""

import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

lazy from gcnkit.kernels import threads

# Below this many multiplications, waking a thread costs more than it saves.
_MIN_WORK_PER_THREAD = 1 << 16


def is_transform_active() -> bool:
    """Return whether ``torch.func`` or forward-mode differentiation is active."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


@cache
def _start_thread_pool() -> None:
    thread_count = torch.get_num_threads()
    threads.get_launcher_address()
    if torch.get_num_threads() != thread_count:
        torch.set_num_threads(thread_count)


def get_thread_count(work: int) -> int:
    """Return PyTorch's thread count, or 1 if ``work`` multiplications are too few to divide."""
    thread_count = torch.get_num_threads()
    if thread_count == 1 or work < _MIN_WORK_PER_THREAD * thread_count**0.5:
        return 1
    _start_thread_pool()
    return thread_count


def to_array(tensor: Tensor) -> np.ndarray:
    """Return a CPU tensor as a C-contiguous array, which shares its memory where it can."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


_get_disabled = cache(torch.compiler.disable)


def disable_compilation[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Hide ``function`` from ``torch.compile`` without importing the compiler, which takes 1 s."""

    @wraps(function)
    def call_eagerly(*arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*arguments, **options)
        target = _get_disabled(function) if "torch._dynamo" in sys.modules else function
        return target(*arguments, **options)

    return call_eagerly
