"""How kernels are compiled and cached."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_OPTIONS = {
    # Sums may be reordered and fused. NaN and infinity keep their meaning, to reach the loss.
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Kernels allocate nothing, so arrays need no reference counts.
    "_nrt": False,
}


class _DiskCache(FunctionCache):
    """Numba's disk cache, which loads without importing the compiler and survives damaged files.

    That import takes a third of a second and 50 MB, and compiled code does not need it.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            try:
                return self._load_overload(sig, target_context)
            except EOFError, pickle.UnpicklingError:
                # An empty index replaces the truncated one, and the function is compiled again.
                with suppress(OSError):
                    self.flush()
        return None


def enable_disk_cache(dispatcher: Any) -> Any:
    """Keep a function's machine code on disk, if some directory is writable."""
    with suppress(RuntimeError):
        dispatcher._cache = _DiskCache(dispatcher.py_func)
    return dispatcher


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile ``function`` on its first call, to run without the interpreter lock."""
    return enable_disk_cache(numba.njit(nogil=True, **_OPTIONS)(function))


def compile_inline(function: Callable[..., Any]) -> Any:
    """Compile a ``function`` that only kernels call. It is cached as part of each.

    It is always inlined. A process that had just compiled it would otherwise call its own copy,
    whose sums are ordered differently from the cached one's, and give other bits than later runs.
    """
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
