"""Output buffers for the kernels.

The first write to fresh memory costs more than a light kernel does. Large outputs therefore come
from NumPy, which requests huge pages, and a training loop reuses them. Outputs too small for huge
pages are always reused, from a few spare buffers.
"""

import ctypes
import math
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

_MIN_POOLED_BYTES = 1 << 17
_MAX_DEDICATED_BYTES = 1 << 20
_HUGE_PAGE_BYTES = 1 << 22
_MAX_SPARE_COUNT = 8
_CACHE_LINE_BYTES = 64
_MAX_SIZE_RATIO = 1.5
_CPU = torch.device("cpu")
_NUMPY_DTYPES: dict[torch.dtype, np.dtype] = {
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
}


@dataclass
class _Buffer:
    storage: np.ndarray
    # The array that was returned. Every view of it and tensor on it keeps it alive.
    array: weakref.ref[np.ndarray]


class _Pools(threading.local):
    def __init__(self) -> None:
        self.scoped: list[_Buffer] | None = None
        self.spare: list[_Buffer] = []


_pools = _Pools()


def release_freed_memory() -> None:
    """Return glibc's free heap pages to the system. Large outputs would not reuse them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@contextmanager
def reuse_buffers() -> Iterator[None]:
    """Within this block and thread, reuse the memory of an unreferenced output for a later one."""
    release_freed_memory()
    previous, _pools.scoped = _pools.scoped, []
    try:
        yield
    finally:
        _pools.scoped = previous


def _allocate_aligned(byte_count: int) -> np.ndarray:
    storage = np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -storage.ctypes.data % _CACHE_LINE_BYTES
    return storage[start : start + byte_count]


def _take_storage(buffers: list[_Buffer], byte_count: int) -> np.ndarray:
    """Remove the smallest free buffer that fits closely, or replace a slightly short one."""
    for index in reversed(range(len(buffers))):  # The latest is the likeliest to be in the cache.
        if buffers[index].array() is None and len(buffers[index].storage) == byte_count:
            return buffers.pop(index).storage
    candidates = [
        (len(buffer.storage), index)
        for index, buffer in enumerate(buffers)
        if buffer.array() is None
        and byte_count / _MAX_SIZE_RATIO <= len(buffer.storage) <= byte_count * _MAX_SIZE_RATIO
    ]
    if sufficient := [pair for pair in candidates if pair[0] >= byte_count]:
        return buffers.pop(min(sufficient)[1]).storage
    if candidates:
        del buffers[max(candidates)[1]]
    return _allocate_aligned(byte_count)


def allocate_tensor(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Return an uninitialized float32 or float64 CPU tensor that starts on a cache line."""
    byte_count = math.prod(shape) * dtype.itemsize
    if byte_count < _MIN_POOLED_BYTES:
        return torch.empty(*shape, dtype=dtype, device=_CPU)
    return torch.from_numpy(_allocate_pooled(shape, _NUMPY_DTYPES[dtype], byte_count))


def _allocate_pooled(shape: tuple[int, ...], dtype: np.dtype, byte_count: int) -> np.ndarray:
    is_spare = _pools.scoped is None and byte_count < _HUGE_PAGE_BYTES
    buffers = _pools.spare if is_spare else _pools.scoped
    storage = (
        _allocate_aligned(byte_count) if buffers is None else _take_storage(buffers, byte_count)
    )
    # Built from a memoryview, so that views refer to this array and not to the storage.
    array = np.frombuffer(storage.data, dtype, byte_count // dtype.itemsize)
    if buffers is not None:
        buffers.append(_Buffer(storage, weakref.ref(array)))
        del _pools.spare[:-_MAX_SPARE_COUNT]
    return array.reshape(shape)


class ReusableBuffer:
    """Supplies the float32 array for an output that each step computes anew.

    A small one is the same array every time. A large one shares memory with other outputs.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._byte_count = tuple(shape), 4 * math.prod(shape)
        self._array: np.ndarray | None = None

    def get_array(self) -> np.ndarray:
        if self._array is None:
            if self._byte_count >= _MAX_DEDICATED_BYTES:
                return _allocate_pooled(self._shape, _NUMPY_DTYPES[torch.float32], self._byte_count)
            self._array = _allocate_aligned(self._byte_count).view(np.float32).reshape(self._shape)
        return self._array
